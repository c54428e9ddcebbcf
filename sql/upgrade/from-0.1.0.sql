-- Public objects are replaced in place, which keeps the views and grants that users have on them. Private
-- functions, views and row types are made anew, so the old ones are first moved out of the way.

-- So that names are spelled with their schema, as intake._privileges spells them.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TABLE intake._kept_by_update AS
SELECT d.classid, d.objid
FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid
WHERE d.refclassid = 'pg_catalog.pg_extension'::regclass AND d.deptype = 'e' AND e.extname = 'pg_intake';

-- Who has which level, by a function that only intake.grant_access would have given.
CREATE TABLE intake._level_before_update AS
SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee, m.level
FROM (VALUES ('intake._now'::regproc, 'reader'), ('intake._begin_page', 'operator')) m(marker, level)
JOIN pg_catalog.pg_proc p ON p.oid = m.marker, pg_catalog.aclexplode(p.proacl) a
WHERE a.grantee <> p.proowner;

DO $$
DECLARE
    renaming text;
BEGIN
    FOR renaming IN
        SELECT pg_catalog.format('ALTER %s %s RENAME TO %I', o.type, o.identity, '_old' || n.name)
        FROM intake._kept_by_update k
        LEFT JOIN pg_catalog.pg_proc p ON (p.tableoid, p.oid) = (k.classid, k.objid)
        LEFT JOIN pg_catalog.pg_class v ON (v.tableoid, v.oid, v.relkind) = (k.classid, k.objid, 'v')
        LEFT JOIN pg_catalog.pg_type t ON (t.tableoid, t.oid) = (k.classid, k.objid)
        LEFT JOIN pg_catalog.pg_class c ON (c.oid, c.relkind) = (t.typrelid, 'c'),
        LATERAL (SELECT coalesce(p.proname, v.relname, c.relname)) n(name),
        pg_catalog.pg_identify_object(k.classid, k.objid, 0) o
        WHERE pg_catalog.starts_with(n.name, '_')
        -- A function's identity names the types of its arguments.
        ORDER BY p.oid IS NULL
    LOOP
        EXECUTE renaming;
    END LOOP;
END
$$;

-- A table cannot gain a column with a default while a function with an SQL-standard body, like these, uses its row
-- type.
DROP FUNCTION intake._old_token, intake._old_case_variables;

-- A public view needs such a function for this table, so that cannot be dropped yet. The default is set afterwards.
ALTER TABLE intake._job
    ADD COLUMN followup_waits_since timestamptz,
    ADD COLUMN defined_at timestamptz,
    ADD COLUMN changed_at timestamptz,
    ADD COLUMN schedule_met_at timestamptz;
UPDATE intake._job SET defined_at = pg_catalog.now();
ALTER TABLE intake._job ALTER COLUMN defined_at SET DEFAULT pg_catalog.now(), ALTER COLUMN defined_at SET NOT NULL;

ALTER TABLE intake._failure ADD COLUMN url text, ADD COLUMN request text;

CREATE TYPE intake._pass_stage AS ENUM ('reading', 'rereading', 'asking', 'weighing', 'deleting');
ALTER TABLE intake._partition
    ADD COLUMN pass_stage intake._pass_stage,
    ADD COLUMN pass_variables jsonb,
    ADD COLUMN pass_evidence jsonb,
    ADD COLUMN pass_verdict jsonb,
    ADD COLUMN resumed_at timestamptz,
    ADD COLUMN failed_runs integer NOT NULL DEFAULT 0,
    ADD COLUMN is_due_again boolean NOT NULL DEFAULT false,
    ADD COLUMN unsteady text,
    ADD COLUMN unsteady_runs integer NOT NULL DEFAULT 0,
    ADD COLUMN weak_keys bigint,
    ADD COLUMN quiet_since timestamptz,
    ADD COLUMN rested_from timestamptz,
    ADD COLUMN mark jsonb,
    ADD COLUMN full_pass_at timestamptz,
    ADD COLUMN pass_since jsonb,
    ADD COLUMN edition jsonb,
    ADD COLUMN pass_edition jsonb,
    ADD COLUMN revision integer NOT NULL DEFAULT 0,
    SET (fillfactor = 40);
DROP INDEX intake._partition_job_id_state_place_idx, intake._partition_job_id_state_settled_at_idx;

ALTER TABLE intake._run
    ADD COLUMN round_started_at timestamptz,
    ADD COLUMN is_overlap boolean NOT NULL DEFAULT false,
    ADD COLUMN worked_at timestamptz,
    ADD COLUMN outages_in_a_row integer NOT NULL DEFAULT 0,
    ADD COLUMN notice text,
    ADD COLUMN doubts jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN masked bigint NOT NULL DEFAULT 0,
    ADD COLUMN deferral text,
    ADD COLUMN pending bigint NOT NULL DEFAULT 0,
    ADD COLUMN skipped bigint NOT NULL DEFAULT 0,
    ADD COLUMN tombstones bigint NOT NULL DEFAULT 0,
    ADD COLUMN tick_at timestamptz,
    ADD COLUMN is_early boolean NOT NULL DEFAULT false;

CREATE TYPE intake._table_id;
CREATE FUNCTION intake._read_table_id(cstring) RETURNS intake._table_id
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'intake_read_table_id';
CREATE FUNCTION intake._spell_table_id(intake._table_id) RETURNS cstring
LANGUAGE internal STABLE STRICT AS 'regclassout';
CREATE TYPE intake._table_id (INPUT = intake._read_table_id, OUTPUT = intake._spell_table_id, LIKE = regclass);
CREATE CAST (intake._table_id AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (intake._table_id AS regclass) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (regclass AS intake._table_id) WITHOUT FUNCTION AS ASSIGNMENT;

-- Public views rest on the old column until they are replaced.
ALTER TABLE intake._output RENAME COLUMN target TO old_target;
ALTER TABLE intake._output ADD COLUMN target intake._table_id;
UPDATE intake._output SET target = old_target;
ALTER TABLE intake._output ALTER COLUMN old_target DROP NOT NULL, ALTER COLUMN target SET NOT NULL;
ALTER TABLE intake._output
    ADD COLUMN parent text,
    ADD COLUMN records text,
    ADD COLUMN link jsonb,
    ADD COLUMN fields jsonb,
    ADD COLUMN fields_since timestamptz;

ALTER TABLE intake._permit ADD COLUMN paused_by bigint;

DROP INDEX intake._reject_run_id_idx;
ALTER TABLE intake._reject
    ADD COLUMN id bigint GENERATED BY DEFAULT AS IDENTITY,
    ADD COLUMN job_id integer,
    ADD COLUMN is_open boolean NOT NULL DEFAULT false,
    ADD COLUMN digest bigint,
    ADD COLUMN circumstances jsonb,
    ADD PRIMARY KEY (run_id, id);

DROP INDEX intake._listing_partition_id_idx;
ALTER TABLE intake._listing
    ADD COLUMN id bigint GENERATED BY DEFAULT AS IDENTITY,
    ADD COLUMN digests bytea,
    ADD COLUMN scope_digests bigint[],
    ADD COLUMN is_rereading boolean NOT NULL DEFAULT false,
    ADD COLUMN old_digests bytea,
    ADD PRIMARY KEY (partition_id, id);

ALTER TABLE intake._case
    ADD COLUMN pending intake._case_state,
    ADD COLUMN pending_since timestamptz,
    ADD COLUMN outdated_through date,
    ADD COLUMN is_listed boolean NOT NULL DEFAULT false,
    ADD COLUMN is_by_row boolean NOT NULL DEFAULT false;

ALTER TYPE intake._correction_effect ADD VALUE 'pending';
ALTER TYPE intake._correction_effect ADD VALUE 'overruled';
ALTER TYPE intake._correction_effect ADD VALUE 'unknown row';
ALTER TABLE intake._correction ADD COLUMN case_row jsonb;

ALTER TABLE intake._audit ADD COLUMN total bigint, ADD COLUMN unlisted bigint NOT NULL DEFAULT 0, ADD COLUMN doubt text;

ALTER TYPE intake.claim ADD ATTRIBUTE deleting boolean, ADD ATTRIBUTE last_checkpoint jsonb, ADD ATTRIBUTE edition text;
ALTER TYPE intake.page_result
    ADD ATTRIBUTE deleting boolean, ADD ATTRIBUTE next_record bigint, ADD ATTRIBUTE skipped bigint;
ALTER TYPE intake.upsert_result ADD ATTRIBUTE skipped bigint, ADD ATTRIBUTE deleted bigint;
ALTER TYPE intake.audit_result ADD ATTRIBUTE unlisted bigint, ADD ATTRIBUTE reason text;
ALTER TYPE intake.preview_result
    ADD ATTRIBUTE warnings text[], ADD ATTRIBUTE skipped bigint, ADD ATTRIBUTE deleted bigint;

-- @definitions

-- Drops the old private objects. They depend on each other, and CASCADE could take a user's object too.
DO $$
DECLARE
    dropping text;
    left_over bigint;
    has_dropped boolean;
    obstacle text;
BEGIN
    LOOP
        left_over := 0;
        has_dropped := false;
        FOR dropping IN
            SELECT pg_catalog.format('DROP %s %s', o.type, o.identity)
            FROM intake._kept_by_update k, pg_catalog.pg_identify_object(k.classid, k.objid, 0) o
            WHERE pg_catalog.starts_with(o.identity, 'intake._old_') AND NOT o.identity LIKE '%[]'
              AND NOT EXISTS (
                  SELECT FROM pg_catalog.pg_depend d
                  WHERE (d.classid, d.objid, d.deptype) = (k.classid, k.objid, 'i'))
        LOOP
            BEGIN
                EXECUTE dropping;
                has_dropped := true;
            EXCEPTION WHEN dependent_objects_still_exist THEN
                GET STACKED DIAGNOSTICS obstacle = PG_EXCEPTION_DETAIL;
                left_over := left_over + 1;
            END;
        END LOOP;
        EXIT WHEN left_over = 0;
        IF NOT has_dropped THEN
            RAISE EXCEPTION 'an object depends on a private part of pg_intake 0.1.0'
                USING ERRCODE = 'dependent_objects_still_exist', DETAIL = replace(obstacle, '_old_', '_'),
                    HINT = 'Rewrite it without the names that begin with an underscore, and update again.';
        END IF;
    END LOOP;
END
$$;

ALTER TABLE intake._output DROP COLUMN old_target;

-- A new object starts closed, whatever the default privileges, and then goes to the levels that need it.
DO $$
DECLARE
    added record;
    grantee text;
BEGIN
    FOR added IN
        SELECT o.* FROM (
            SELECT p.tableoid, p.oid, p.proowner, coalesce(p.proacl, pg_catalog.acldefault('f', p.proowner)),
                'ROUTINE ' || p.oid::regprocedure, 'EXECUTE ON ROUTINE ' || p.oid::regprocedure
            FROM pg_catalog.pg_proc p WHERE p.pronamespace = 'intake'::regnamespace
            UNION ALL
            SELECT c.tableoid, c.oid, c.relowner, c.relacl, c.oid::regclass::text, 'SELECT ON ' || c.oid::regclass
            FROM pg_catalog.pg_class c WHERE c.relnamespace = 'intake'::regnamespace AND c.relkind IN ('r', 'v', 'S')
        ) o(classid, objid, owner, acl, name, privilege)
        JOIN pg_catalog.pg_depend d ON (d.classid, d.objid, d.deptype) = (o.classid, o.objid, 'e')
        WHERE (o.classid, o.objid) NOT IN (TABLE intake._kept_by_update)
    LOOP
        FOR grantee IN
            SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
            FROM pg_catalog.aclexplode(added.acl) a WHERE a.grantee <> added.owner
            UNION SELECT 'PUBLIC'
        LOOP
            EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s', added.name, grantee);
        END LOOP;
        FOR grantee IN
            SELECT DISTINCT l.grantee FROM intake._level_before_update l
            JOIN intake._privileges() p ON p.privilege = added.privilege AND l.level = ANY (p.levels)
        LOOP
            EXECUTE pg_catalog.format('GRANT %s TO %s', added.privilege, grantee);
        END LOOP;
        -- PostgreSQL takes what a script grants for part of the extension, and pg_dump would leave it out.
        UPDATE pg_catalog.pg_init_privs i
        SET initprivs = ARRAY(
            SELECT item FROM pg_catalog.unnest(i.initprivs) item
            WHERE added.owner IN (SELECT a.grantee FROM pg_catalog.aclexplode(ARRAY[item]) a))
        WHERE (i.classoid, i.objoid) = (added.classid, added.objid);
        DELETE FROM pg_catalog.pg_shdepend s
        WHERE (s.classid, s.objid, s.deptype) = (added.classid, added.objid, 'i')
          AND s.dbid = (SELECT b.oid FROM pg_catalog.pg_database b WHERE b.datname = pg_catalog.current_database());
    END LOOP;
END
$$;

DROP TABLE intake._kept_by_update, intake._level_before_update;
