-- Made by scripts/write-upgrade from sql/upgrade and the other files of sql/. Do not edit it.

-- Public objects are replaced in place, which keeps the views and grants that users have on them. Private functions,
-- views and row types are made anew, so the old ones are first moved out of the way. So are the public functions whose
-- arguments have changed.

-- So that definitions are spelled with their schemas.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TABLE intake._before_update AS
SELECT d.classid, d.objid, n.name,
    n.name = ANY ('{apply_correction, apply_page, claim_events, define_partitions_from, owed_cases, record_audit,
        record_failure, report, suggest_table, suggest_tables}') AS is_reshaped
FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (d.classid, d.objid)
LEFT JOIN pg_class v ON (v.tableoid, v.oid, v.relkind) = (d.classid, d.objid, 'v')
LEFT JOIN pg_type t ON (t.tableoid, t.oid) = (d.classid, d.objid)
LEFT JOIN pg_class c ON (c.oid, c.relkind) = (t.typrelid, 'c'),
LATERAL (SELECT coalesce(p.proname, v.relname, c.relname)) n(name)
WHERE d.refclassid = 'pg_extension'::regclass AND d.deptype = 'e' AND e.extname = 'pg_intake';

-- The public functions that each role was granted, which show its level. An operator had some dozens.
CREATE TABLE intake._granted_before_update AS
SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee,
    array_agg(DISTINCT b.name::text) AS functions
FROM intake._before_update b JOIN pg_proc p ON (p.tableoid, p.oid) = (b.classid, b.objid), aclexplode(p.proacl) a
WHERE a.grantee <> p.proowner AND NOT starts_with(b.name, '_') GROUP BY a.grantee;

CREATE TABLE intake._level_before_update AS
SELECT g.grantee, l.level FROM intake._granted_before_update g, LATERAL (VALUES
    ('reader', g.functions && '{metrics,figures_between}'), ('emitter', 'emit' = ANY (g.functions)),
    ('operator', cardinality(g.functions) > 20)) l(level, is_held)
WHERE l.is_held;

DO $$
DECLARE
    odd record;
BEGIN
    FOR odd IN
        SELECT g.grantee, o.is_operator, string_agg(DISTINCT b.name::text, ', ') AS functions
        FROM intake._granted_before_update g, intake._before_update b,
            LATERAL (SELECT (g.grantee, 'operator') IN (TABLE intake._level_before_update)) o(is_operator)
        WHERE b.classid = 'pg_proc'::regclass AND NOT starts_with(b.name, '_')
          AND b.name <> ALL ('{grant_access, revoke_access, emit, listed_labels, metrics, figures_between, version}')
          AND o.is_operator <> (b.name = ANY (g.functions))
        GROUP BY 1, 2
    LOOP
        RAISE WARNING 'role % can % call: %', odd.grantee,
            CASE WHEN odd.is_operator THEN 'now also' ELSE 'no longer' END, odd.functions
            USING DETAIL = 'Functions now go by levels, and its grants were not just those of a level.',
                HINT = 'To change its level, call intake.revoke_access or intake.grant_access.';
    END LOOP;
END
$$;

-- Users' views and functions that are bound to a reshaped function. Stating them again binds them to its successor.
CREATE TABLE intake._restated_by_update AS
WITH bound AS (
    SELECT d.classid, d.objid FROM pg_depend d
    JOIN intake._before_update b ON (b.classid, b.objid) = (d.refclassid, d.refobjid) WHERE b.is_reshaped
)
SELECT 'VIEW ' || v.oid::regclass AS object, v.relowner AS owner,
    format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
        'WITH (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid)) AS statement
FROM pg_rewrite r JOIN pg_class v ON (v.oid, v.relkind) = (r.ev_class, 'v') WHERE (r.tableoid, r.oid) IN (TABLE bound)
UNION ALL
SELECT 'ROUTINE ' || p.oid::regprocedure, p.proowner, pg_get_functiondef(p.oid) FROM pg_proc p
WHERE (p.tableoid, p.oid) IN (TABLE bound EXCEPT SELECT classid, objid FROM intake._before_update);

DO $$
DECLARE
    renaming text;
BEGIN
    FOR renaming IN
        SELECT format('ALTER %s %s RENAME TO %I', o.type, o.identity, '_old_' || b.name)
        FROM intake._before_update b, pg_identify_object(b.classid, b.objid, 0) o
        WHERE b.is_reshaped OR starts_with(b.name, '_') AND b.name NOT IN ('_read_table_id', '_spell_table_id')
        -- A function's identity names the types of its arguments.
        ORDER BY b.classid <> 'pg_proc'::regclass
    LOOP
        EXECUTE renaming;
    END LOOP;
END
$$;

-- A table cannot gain a column with a default while a function with an SQL-standard body, like these, uses its row
-- type.
DROP FUNCTION intake._old__token, intake._old__case_variables;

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

-- A table cannot gain a column with a default while an old function uses its row type, so defaults are set afterwards.

CREATE TYPE intake._list_kind AS ENUM ('array', 'relation');
ALTER TABLE intake._job
    ADD COLUMN found text[],
    ADD COLUMN forgotten text,
    ADD COLUMN left_out text,
    ADD COLUMN listed_from intake._list_kind;
UPDATE intake._job SET found = '{list}';
ALTER TABLE intake._job ALTER COLUMN found SET DEFAULT '{list}', ALTER COLUMN found SET NOT NULL;

ALTER TABLE intake._output ADD COLUMN storage bigint, ADD COLUMN witnesses jsonb, ADD COLUMN witnessed_at timestamptz;

ALTER TABLE intake._partition ADD COLUMN was_final boolean, ADD COLUMN peaks jsonb, ADD COLUMN refreshed_at timestamptz;
CREATE INDEX ON intake._partition (job_id, refreshed_at) WHERE refreshed_at IS NOT NULL;
UPDATE intake._partition SET was_final = false;
ALTER TABLE intake._partition ALTER COLUMN was_final SET DEFAULT false, ALTER COLUMN was_final SET NOT NULL;

ALTER TABLE intake._run
    ADD COLUMN outdated bigint,
    ADD COLUMN weights jsonb,
    ADD COLUMN unproven jsonb,
    ADD COLUMN trial_case text[] COLLATE "C",
    ADD COLUMN is_refresh boolean,
    ADD COLUMN refreshes_after timestamptz,
    ADD COLUMN period_began_at timestamptz;
UPDATE intake._run SET outdated = 0, is_refresh = false;
ALTER TABLE intake._run ALTER COLUMN is_refresh SET DEFAULT false, ALTER COLUMN is_refresh SET NOT NULL;
ALTER TABLE intake._run ALTER COLUMN outdated SET DEFAULT 0, ALTER COLUMN outdated SET NOT NULL;

ALTER TABLE intake._case_request ADD COLUMN has_answered boolean NOT NULL DEFAULT false;

-- On the way from 0.1.0 these two do not exist yet, and are made later with all of their columns.
ALTER TABLE IF EXISTS intake._tally ADD COLUMN outdated bigint NOT NULL DEFAULT 0;
CREATE TYPE intake._hold_cause AS ENUM ('itself', 'run', 'shared');
ALTER TABLE IF EXISTS intake._held_deletion
    ADD COLUMN held_by bigint,
    ADD COLUMN cause intake._hold_cause NOT NULL DEFAULT 'itself';

ALTER TYPE intake.page_result ADD ATTRIBUTE outdated bigint;
DO $$
BEGIN
    -- On the way from 0.1.0 these are made later.
    IF to_regtype('intake.pages_result') IS NOT NULL THEN
        ALTER TYPE intake.pages_result ADD ATTRIBUTE token text;
        ALTER TYPE intake.suggestion ADD ATTRIBUTE key text[], ADD ATTRIBUTE objection text;
    END IF;
END
$$;

ALTER TABLE intake._failure ADD COLUMN status integer, ADD COLUMN place text;
ALTER TABLE intake._source ADD COLUMN blocked_by name;
ALTER TABLE intake._budget ADD COLUMN asked_by name;

ALTER TABLE intake._event ADD COLUMN target intake._table_id, ADD COLUMN writer text;
UPDATE intake._event e SET (target, writer) = (o.target, j.owner)
FROM intake._output o JOIN intake._job j ON j.id = o.job_id
WHERE e.payload ->> 'table' = o.target::regclass::text
  AND e.topic IN (o.settings ->> 'emit_changes', j.settings ->> 'emit_changes');

ALTER TABLE intake._sink ADD COLUMN is_reserved boolean;
UPDATE intake._sink SET is_reserved = false;
ALTER TABLE intake._sink ALTER COLUMN is_reserved SET DEFAULT false, ALTER COLUMN is_reserved SET NOT NULL;

CREATE OR REPLACE FUNCTION intake._fail(code text, message text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = message, HINT = hint;
END
$$;

CREATE OR REPLACE FUNCTION intake._now() RETURNS timestamptz LANGUAGE sql RETURN pg_catalog.clock_timestamp();

CREATE OR REPLACE FUNCTION intake._caller() RETURNS regrole LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_caller';

CREATE OR REPLACE FUNCTION intake._caller_acts_for(owner name) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_has_role(intake._caller(), coalesce(to_regrole(quote_ident(owner))::oid, 4294967295), 'USAGE');

CREATE OR REPLACE FUNCTION intake._settings(subject text, settings jsonb) RETURNS jsonb
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_settings';

CREATE OR REPLACE FUNCTION intake._require_name(argument text, given text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(octet_length(given), 0) NOT BETWEEN 1 AND 1000 THEN
        PERFORM intake._fail('invalid_parameter_value', format('%s must be a name of 1 to 1000 bytes', argument),
            format('Give %s a short name.', argument));
    END IF;
END
$$;

COMMENT ON TYPE intake.verdict IS 'What to do next: continue, wait (and ask again) or stop.';

CREATE OR REPLACE FUNCTION intake.version() RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_version';

COMMENT ON FUNCTION intake.version IS 'The version of the loaded library.';

CREATE OR REPLACE FUNCTION intake._lock_class(kind text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN x'69746b00'::integer + CASE kind
    WHEN 'run' THEN 1 WHEN 'permit' THEN 2 WHEN 'permit name' THEN 3 WHEN 'definition' THEN 4 WHEN 'probe' THEN 5
    WHEN 'audit' THEN 6 WHEN 'sink' THEN 7 WHEN 'relay' THEN 8 WHEN 'event ids' THEN 9
    WHEN 'reservation' THEN 10 WHEN 'job' THEN 11 WHEN 'sink name' THEN 12 WHEN 'refresh' THEN 13
    WHEN 'alerts' THEN 14 END;

CREATE OR REPLACE FUNCTION intake._lock_key(id bigint) RETURNS integer LANGUAGE sql IMMUTABLE RETURN (id & 2147483647)::integer;

CREATE OR REPLACE VIEW intake._advisory_lock AS
SELECT l.pid, l.objsubid = 2 AS is_pair, l.classid::bigint AS high, l.objid::bigint AS low
FROM pg_catalog.pg_locks l
WHERE l.locktype = 'advisory' AND l.granted
  AND l.database = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = pg_catalog.current_database());

CREATE OR REPLACE FUNCTION intake._watch_connection(class integer, key integer) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_watch_connection';

CREATE OR REPLACE FUNCTION intake._safe_wait() RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_safe_wait';

CREATE OR REPLACE FUNCTION intake._end_session_after(silence interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    milliseconds text := least(extract(epoch FROM silence) * 1000, 2147483647)::integer;
BEGIN
    PERFORM set_config('idle_session_timeout', milliseconds, false),
        set_config('idle_in_transaction_session_timeout', milliseconds, false);
END
$$;

CREATE OR REPLACE FUNCTION intake._column_type(target regclass, column_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format_type(a.atttypid, -1) FROM pg_attribute a
        WHERE (a.attrelid, a.attname) = (target, column_name::name) AND a.attnum > 0);
END
$$;

CREATE OR REPLACE FUNCTION intake._read_table_id(name cstring) RETURNS intake._table_id
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'intake_read_table_id';

CREATE OR REPLACE FUNCTION intake._spell_table_id(intake._table_id) RETURNS cstring
LANGUAGE internal STABLE STRICT AS 'regclassout';

CREATE OR REPLACE FUNCTION intake._invoker() RETURNS regrole LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_invoker';

CREATE OR REPLACE FUNCTION intake._query_as_invoker(query text, argument text[] DEFAULT NULL) RETURNS text[]
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_query_as_invoker';

CREATE OR REPLACE FUNCTION intake._execute_as_invoker(statement text, first text[] DEFAULT NULL, second text[] DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_execute_as_invoker';

CREATE OR REPLACE VIEW intake._reader AS SELECT WHERE false;

CREATE OR REPLACE VIEW intake._emitter AS SELECT WHERE false;

CREATE OR REPLACE VIEW intake._operator AS SELECT WHERE false;

CREATE OR REPLACE FUNCTION intake._execute_outside_script(statement text, role oid DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_execute_outside_script';

CREATE OR REPLACE FUNCTION intake._privileges() RETURNS TABLE (privilege text, relation regclass, levels text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'REFERENCES', ('intake._' || l)::regclass, ARRAY[l, 'operator']
    FROM unnest('{reader,emitter,operator}'::text[]) l
    UNION ALL
    SELECT 'SELECT', c.oid, '{reader,operator}'
    FROM pg_class c WHERE c.relnamespace = 'intake'::regnamespace AND c.relkind = 'v' AND left(c.relname, 1) <> '_'
$$;

CREATE OR REPLACE FUNCTION intake._revoke_functions(role regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted regprocedure;
BEGIN
    FOR granted IN
        SELECT p.oid FROM pg_proc p, aclexplode(p.proacl) a
        WHERE p.pronamespace = 'intake'::regnamespace AND a.grantee = role AND p.proowner <> role
    LOOP
        EXECUTE format('REVOKE ALL ON ROUTINE %s FROM %s CASCADE', granted, role);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION intake.grant_access(role regrole, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF role IS NULL OR level IS NULL OR level NOT IN ('reader', 'emitter', 'operator') THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('cannot grant level %s to role %s', quote_nullable(level), quote_nullable(role)),
            'Give a role, and reader, emitter or operator.');
    END IF;
    PERFORM intake._revoke_functions(role),
        intake._execute_outside_script(format('GRANT USAGE ON SCHEMA intake TO %s', role));
    PERFORM intake._execute_outside_script(format('GRANT %s ON %s TO %s', p.privilege, p.relation, role))
    FROM intake._privileges() p WHERE level = ANY (p.levels);
END
$$;

COMMENT ON FUNCTION intake.grant_access IS 'Lets a role use the extension as a reader, an emitter or an operator.';

CREATE OR REPLACE FUNCTION intake.revoke_access(role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._revoke_functions(role),
        intake._execute_outside_script(format('REVOKE USAGE ON SCHEMA intake FROM %s', role));
    PERFORM intake._execute_outside_script(format('REVOKE %s ON %s FROM %s', p.privilege, p.relation, role))
    FROM intake._privileges() p;
END
$$;

COMMENT ON FUNCTION intake.revoke_access IS 'Takes every level from a role.';

CREATE OR REPLACE FUNCTION intake._is_own(owner name) RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_is_own';

CREATE OR REPLACE FUNCTION intake._may_read(target oid, role name DEFAULT NULL) RETURNS boolean
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_may_read';

CREATE OR REPLACE FUNCTION intake._shown(may_see boolean, said text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN may_see THEN said WHEN said IS NOT NULL THEN '(hidden)' END;

CREATE OR REPLACE FUNCTION intake._shown_failure(may_see boolean, said text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN may_see THEN said
    ELSE coalesce(substring(said, 'HTTP [1-5][0-9][0-9]') || ' ', '') || intake._shown(false, said) END;

COMMENT ON TYPE intake.upsert_result
IS 'What an upsert did: received = inserted + updated + unchanged + duplicates + rejected + skipped + deleted.';

CREATE OR REPLACE FUNCTION intake.upsert(
    target regclass, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert';

COMMENT ON FUNCTION intake.upsert(regclass, text, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE OR REPLACE FUNCTION intake.upsert(
    target regclass, records json, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert';

COMMENT ON FUNCTION intake.upsert(regclass, json, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE OR REPLACE FUNCTION intake.upsert(
    target regclass, records jsonb, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert_jsonb';

COMMENT ON FUNCTION intake.upsert(regclass, jsonb, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE OR REPLACE FUNCTION intake._constraint_columns(schema_name text, table_name text, constraint_name text) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.attname::text
    FROM pg_class t
    JOIN pg_namespace n ON n.oid = t.relnamespace,
    unnest(coalesce(
        (SELECT c.conkey FROM pg_constraint c WHERE c.conrelid = t.oid AND c.conname = constraint_name),
        (SELECT i.indkey[0:i.indnkeyatts - 1] FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
         WHERE i.indrelid = t.oid AND c.relname = constraint_name),
        (SELECT p.partattrs::smallint[] FROM pg_partitioned_table p WHERE p.partrelid = t.oid)
    )) WITH ORDINALITY k(number, place), pg_attribute a
    WHERE n.nspname = schema_name AND t.relname = table_name AND a.attrelid = t.oid AND a.attnum = k.number
    ORDER BY k.place
$$;

CREATE OR REPLACE FUNCTION intake._find_function(name text, target oid, OUT function oid, OUT argument oid)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := parse_ident(name);
    schemas name[] := CASE cardinality(parts) WHEN 2 THEN parts[1:1]::name[] WHEN 1 THEN ARRAY(
        SELECT 'pg_catalog' UNION ALL
        SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = target) END;
    best record;
BEGIN
    SELECT p.oid, p.proargtypes[0] AS argument, p.provolatile, p.pronamespace,
        count(*) OVER (PARTITION BY n.oid) > 1 AND p.proargtypes[0] <> 'text'::regtype AS is_ambiguous
    INTO best
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    JOIN pg_type a ON a.oid = p.proargtypes[0] JOIN pg_type r ON r.oid = p.prorettype
    WHERE n.nspname = ANY (schemas) AND p.proname = parts[cardinality(parts)]::name AND p.pronargs = 1
      AND p.prokind = 'f' AND NOT p.proretset AND a.typtype NOT IN ('p', 'd') AND r.typtype <> 'p'
    ORDER BY array_position(schemas, n.nspname), p.proargtypes[0] <> 'text'::regtype LIMIT 1;
    IF NOT FOUND THEN
        RAISE undefined_function USING MESSAGE = format('function %s of one argument does not exist', name),
            HINT = 'Name one of PostgreSQL''s own, or one in the table''s schema, or give its schema. It must take and '
                'give one value of a fixed type, and take no domain.';
    ELSIF best.is_ambiguous THEN
        RAISE ambiguous_function USING MESSAGE = format('function %s exists for several types, and not for text', name),
            HINT = 'Wrap the one that you mean in a function of your own.';
    ELSIF best.provolatile <> 'i' THEN
        RAISE invalid_function_definition USING MESSAGE = format('function %s is not immutable', name),
            HINT = 'The same record must always give the same row. Declare it IMMUTABLE if it does.';
    ELSIF NOT (has_function_privilege(best.oid, 'EXECUTE') AND has_schema_privilege(best.pronamespace, 'USAGE')) THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for function %s', name),
            HINT = 'Grant EXECUTE on it, and USAGE on its schema.';
    END IF;
    function := best.oid;
    argument := best.argument;
END
$$;

CREATE OR REPLACE FUNCTION intake._propose_table(
    name text[], records text, key text[], columns jsonb, settings jsonb, variables jsonb
) RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_propose_table';

CREATE OR REPLACE FUNCTION intake._suggest_table(
    name text, records text, key text[], columns jsonb, settings jsonb, variables jsonb
) RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._propose_table(parse_ident(name), records, key, columns, settings, variables)
$$;

CREATE OR REPLACE FUNCTION intake.suggest_table(
    name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL
) RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.suggest_table
IS 'A CREATE TABLE that stores the records as they are, with a key if names and values agree on one.';

CREATE UNLOGGED SEQUENCE intake._event_ids CACHE 1 MAXVALUE 9007199254740991;

CREATE OR REPLACE FUNCTION intake._id_at(moment timestamptz) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN extract(epoch FROM moment - timestamptz '2000-01-01 00:00+00') * 1000000;

CREATE OR REPLACE FUNCTION intake.emit(topic text, key text, payload jsonb) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_emit';

COMMENT ON FUNCTION intake.emit IS 'Writes an event in the caller''s transaction, and returns its id.';

CREATE OR REPLACE FUNCTION intake._lane(key text, id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN coalesce(hashtextextended(key COLLATE "C", 0), id);

CREATE OR REPLACE FUNCTION intake._id_set(ids bigint[]) RETURNS int8multirange
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_id_set';

CREATE OR REPLACE FUNCTION intake._emitters() RETURNS xid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(array_agg(l.transactionid)
            FILTER (WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock' AND l.granted))
        FROM pg_lock_status() l WHERE l.pid IS DISTINCT FROM pg_backend_pid() GROUP BY l.virtualtransaction
        HAVING bool_or(l.relation = 'intake._event'::regclass AND l.mode = 'RowExclusiveLock'
            -- In a copy of the database, the table has the same OID.
            AND l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database())));
END
$$;

CREATE OR REPLACE FUNCTION intake._ids_are_stored() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_ids_are_stored';

CREATE OR REPLACE FUNCTION intake._may_have_event(first bigint, past bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_may_have_event';

CREATE OR REPLACE FUNCTION intake._payload_size(payload jsonb) RETURNS bigint
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_payload_size';

CREATE OR REPLACE FUNCTION intake._emit_change(target intake._table_id, topic text, key text, payload jsonb) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_emit_change';

CREATE OR REPLACE FUNCTION intake._may_get(owner name, target oid, writer text) RETURNS boolean LANGUAGE sql STABLE
RETURN target IS NULL OR writer = owner::text COLLATE "default" OR intake._may_read(target, owner);

CREATE OR REPLACE FUNCTION intake._as_json(value anyelement) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET datestyle = iso SET intervalstyle = postgres
SET extra_float_digits = 1 SET bytea_output = hex SET quote_all_identifiers = off AS $$
DECLARE
    locale text := current_setting('lc_monetary');
    part name;
    spelled jsonb;
    result jsonb;
BEGIN
    -- Under a locale with other than two decimals, the same stored money is another amount.
    IF locale <> 'C' AND scale(0::money::numeric) = 2 THEN
        PERFORM set_config('lc_monetary', 'C', true);
    END IF;
    BEGIN
        result := to_jsonb(value);
    -- A type's own cast to json may refuse a value, as PostGIS does a curve. That part is then given as its text.
    EXCEPTION WHEN internal_error OR feature_not_supported OR data_exception THEN
        FOR part IN
            SELECT a.attname FROM pg_type t JOIN pg_attribute a ON a.attrelid = t.typrelid
            WHERE t.oid = pg_typeof(value) AND a.attnum > 0 AND NOT a.attisdropped
        LOOP
            EXECUTE format('SELECT intake._as_json($1.%I)', part) INTO spelled USING value;
            result := coalesce(result, '{}') || jsonb_build_object(part, spelled);
        END LOOP;
        result := coalesce(result, to_jsonb(format('%s', value)));
    END;
    PERFORM set_config('lc_monetary', locale, true) WHERE locale <> current_setting('lc_monetary');
    RETURN result;
END
$$;

CREATE TABLE intake._withheld (
    sink_id integer,
    first_id bigint,
    target intake._table_id NOT NULL,
    writer text NOT NULL,
    ids int8multirange NOT NULL,
    PRIMARY KEY (sink_id, first_id)
);

CREATE OR REPLACE VIEW intake._sink_state AS
SELECT s.name, s.owner, s.topics, s.patterns, c.*
FROM intake._sink s, LATERAL (SELECT * FROM intake._cursor l WHERE l.sink_id = s.id ORDER BY l.version DESC LIMIT 1) c;

CREATE TYPE intake._own_sink AS (sink intake._sink, state intake._cursor);

CREATE OR REPLACE FUNCTION intake._end_frozen_consumer(sink intake._sink) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_terminate_backend(a.pid) FROM pg_stat_activity a
    WHERE a.wait_event = 'ClientWrite'
      AND a.query_start < clock_timestamp() - (intake._settings('sink', sink.settings) ->> 'lease')::interval
      AND a.pid IN (
          SELECT l.pid FROM intake._advisory_lock l
          WHERE l.is_pair AND l.high IN (intake._lock_class('sink'), intake._lock_class('relay')) AND l.low = sink.id);
END
$$;

CREATE OR REPLACE FUNCTION intake._wait_for_sink(sink_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1500ms' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(intake._lock_class('sink'), sink_id);
EXCEPTION WHEN lock_not_available THEN
END
$$;

CREATE OR REPLACE FUNCTION intake._lock_sink(name text) RETURNS intake._own_sink
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
DECLARE
    sink intake._sink;
BEGIN
    SELECT * INTO sink FROM intake._sink s WHERE s.name = _lock_sink.name;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('sink "%s" does not exist', name),
            'Define it with intake.define_sink.');
    ELSIF NOT intake._caller_acts_for(sink.owner) THEN
        PERFORM intake._fail('insufficient_privilege', format('sink "%s" belongs to role "%s"', name, sink.owner),
            'Act as that role, or use another name.');
    ELSIF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM intake._fail('invalid_transaction_state', 'a sink can be used only at isolation level read committed',
            'An older snapshot could pass over events.');
    END IF;
    WHILE NOT pg_try_advisory_xact_lock(intake._lock_class('sink'), sink.id) LOOP
        PERFORM intake._end_frozen_consumer(sink);
        IF current_setting('lock_timeout') = '0' THEN
            PERFORM intake._wait_for_sink(sink.id);
        ELSE
            PERFORM pg_advisory_xact_lock(intake._lock_class('sink'), sink.id);
        END IF;
    END LOOP;
    -- Its topics may have changed during the wait.
    SELECT * INTO sink FROM intake._sink s WHERE s.id = sink.id;
    IF NOT FOUND THEN
        RETURN intake._lock_sink(name);
    END IF;
    RETURN (sink, (SELECT c FROM intake._cursor c WHERE c.sink_id = sink.id ORDER BY c.version DESC LIMIT 1));
END
$$;

CREATE OR REPLACE FUNCTION intake._save_cursor(state intake._cursor) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM intake._cursor c WHERE (c.sink_id, c.version) = (state.sink_id, state.version);
    state.version := state.version + 1;
    INSERT INTO intake._cursor SELECT state.*;
END
$$;

CREATE OR REPLACE FUNCTION intake._define_sink(sink text, topics text[], settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    patterns text[] := ARRAY(
        SELECT replace(replace(replace(replace(t, E'\\', E'\\\\'), '%', E'\\%'), '_', E'\\_'), '*', '%')
        FROM unnest(coalesce(topics, '{*}')) t);
    own intake._own_sink;
    state intake._cursor;
BEGIN
    settings := coalesce(nullif(settings, 'null'), '{}');
    PERFORM intake._require_name('sink', sink), intake._settings('sink', settings);
    PERFORM intake._require_name('topic', t) FROM unnest(coalesce(nullif(patterns, '{}'), ARRAY[NULL])) t;
    -- Or of two relays that start together, one could reserve the sink that the other has just defined.
    PERFORM pg_advisory_xact_lock(intake._lock_class('sink name'), hashtext(sink));
    WITH added AS (
        INSERT INTO intake._sink (name, owner, topics, patterns, settings)
        SELECT sink, pg_get_userbyid(intake._caller()), topics, patterns, settings
        WHERE NOT EXISTS (SELECT FROM intake._sink s WHERE s.name = sink)
        ON CONFLICT DO NOTHING RETURNING id
    )
    INSERT INTO intake._cursor SELECT a.id, 0, '{[0,9223372036854775807)}', '{}', 0, '{}', NULL, NULL, '{}', 0, NULL,
        NULL, 0, NULL FROM added a;
    UPDATE intake._sink s SET owner = pg_get_userbyid(intake._caller()), is_reserved = false
    WHERE s.name = sink AND s.is_reserved;
    own := intake._lock_sink(sink);
    IF (own.sink).patterns <> patterns THEN
        -- The stored events of its new topics are owed too, although the cursor has passed them.
        state := own.state;
        state.pending := state.pending + intake._id_set(ARRAY(
            SELECT e.id FROM intake._event e
            WHERE e.topic LIKE ANY (patterns) AND NOT e.topic LIKE ANY ((own.sink).patterns)
            EXCEPT SELECT h.event_id FROM intake._held_event h WHERE h.sink_id = state.sink_id));
        -- The next claim sorts these anew.
        WITH released AS (DELETE FROM intake._withheld w WHERE w.sink_id = state.sink_id RETURNING w.ids)
        SELECT state.pending + coalesce(range_agg(r.ids), '{}') INTO state.pending FROM released r;
        PERFORM intake._save_cursor(state);
    END IF;
    UPDATE intake._sink s SET (topics, patterns, settings) = (topics, patterns, settings)
    WHERE s.name = sink AND (s.topics, s.patterns, s.settings) IS DISTINCT FROM (topics, patterns, settings);
END
$$;

CREATE OR REPLACE FUNCTION intake.define_sink(sink text, topics text[] DEFAULT NULL, settings jsonb DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.define_sink
IS 'Creates or changes a receiver of events. A new one is owed every stored event of its topics.';

CREATE OR REPLACE FUNCTION intake._reserve_sink(sink text, topics text[], settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._sink;
BEGIN
    PERFORM pg_advisory_xact_lock(intake._lock_class('sink name'), hashtext(sink));
    SELECT * INTO stored FROM intake._sink s WHERE s.name = sink;
    IF NOT FOUND OR stored.is_reserved OR intake._caller_acts_for(stored.owner) THEN
        PERFORM intake._define_sink(sink, topics, settings);
        UPDATE intake._sink s SET is_reserved = true WHERE s.name = sink AND stored.is_reserved IS NOT FALSE;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake.reserve_sink(sink text, topics text[] DEFAULT NULL, settings jsonb DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.reserve_sink
IS 'Like define_sink, for a sink that another role may serve. A new one belongs to whoever first defines it.';

CREATE OR REPLACE FUNCTION intake._drop_sink(sink text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_sink := intake._lock_sink(sink);
BEGIN
    DELETE FROM intake._sink s WHERE s.id = (own.sink).id;
END
$$;

CREATE OR REPLACE FUNCTION intake.drop_sink(sink text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.drop_sink IS 'Forgets a sink. The events that only it was owed stay until they are pruned.';

CREATE OR REPLACE VIEW intake._owed_event AS
SELECT s.sink_id, e.id, e.emitted_at FROM intake._sink_state s, unnest(s.pending) r,
    LATERAL (
        SELECT * FROM intake._event l
        WHERE l.id >= lower(r) AND l.id < upper(r) AND l.topic LIKE ANY (s.patterns) OFFSET 0) e
UNION ALL
SELECT h.sink_id, e.id, e.emitted_at FROM intake._held_event h JOIN intake._event e ON e.id = h.event_id
UNION ALL
SELECT w.sink_id, e.id, e.emitted_at FROM intake._withheld w, unnest(w.ids) r,
    LATERAL (SELECT * FROM intake._event l WHERE l.id >= lower(r) AND l.id < upper(r) OFFSET 0) e;

CREATE OR REPLACE FUNCTION intake._forget_events(sink_id integer, ids int8multirange) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    other record;
    span int8range;
BEGIN
    FOR other IN SELECT s.id FROM intake._sink s WHERE s.id <> sink_id LOOP
        -- Without this lock, two sinks could each leave an event for the other to delete.
        PERFORM pg_advisory_xact_lock(intake._lock_class('sink'), 0);
        ids := ids - intake._id_set(ARRAY(
            SELECT e.id FROM intake._sink_state s, unnest(ids * s.pending) r,
                LATERAL (
                    SELECT l.id FROM intake._event l
                    WHERE l.id >= lower(r) AND l.id < upper(r) AND l.topic LIKE ANY (s.patterns) OFFSET 0) e
            WHERE s.sink_id = other.id
            UNION ALL
            SELECT h.event_id FROM intake._held_event h
            WHERE h.sink_id = other.id AND h.event_id >= lower(ids) AND h.event_id < upper(ids)));
        ids := ids - coalesce((SELECT range_agg(w.ids) FROM intake._withheld w WHERE w.sink_id = other.id), '{}');
    END LOOP;
    FOR span IN SELECT unnest(ids) LOOP
        DELETE FROM intake._event e WHERE e.id >= lower(span) AND e.id < upper(span);
    END LOOP;
END
$$;

CREATE OR REPLACE VIEW intake.outbox_status AS
SELECT s.name AS sink, s.topics, coalesce(o.events, 0) AS backlog, o.oldest AS oldest_emitted_at,
    (SELECT coalesce(sum(upper(r) - lower(r)), 0)::bigint FROM unnest(s.in_flight) r) AS in_flight,
    (SELECT count(*) FROM intake._held_event h WHERE h.sink_id = s.sink_id) AS held,
    (SELECT count(*) FROM intake._held_lane l WHERE l.sink_id = s.sink_id AND l.due_at IS NULL) AS dead,
    s.delivered, s.delivered_at AS last_delivered_at,
    (SELECT min(l.pid) FROM intake._advisory_lock l
        WHERE l.is_pair AND (l.high, l.low) = (intake._lock_class('relay'), s.sink_id)) AS relay,
    s.outages > 0 AS down, intake._shown_failure(intake._is_own(s.owner), s.last_error) AS last_error
FROM intake._sink_state s
LEFT JOIN (SELECT sink_id, count(*) AS events, min(emitted_at) AS oldest FROM intake._owed_event GROUP BY sink_id) o
    USING (sink_id)
UNION ALL
SELECT NULL, array_agg(t.topic ORDER BY t.topic), sum(t.events)::bigint, min(t.oldest), 0, 0, 0, 0, NULL, NULL, false,
    NULL
FROM (SELECT e.topic, count(*) AS events, min(e.emitted_at) AS oldest FROM intake._event e GROUP BY e.topic) t
WHERE NOT EXISTS (SELECT FROM intake._sink s WHERE t.topic LIKE ANY (s.patterns)) HAVING count(*) > 0;

COMMENT ON VIEW intake.outbox_status
IS 'Each sink: what it is owed and how it fares. A row with no sink counts the events that none takes.';

CREATE OR REPLACE FUNCTION intake._later_event_id(id bigint, least_id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    BEGIN
        PERFORM pg_advisory_xact_lock(intake._lock_class('event ids'), 0);
        IF nextval('intake._event_ids') < least_id THEN
            -- What is stored counts too, in case a clock was wrong. The margin is for ids that are taken meanwhile.
            PERFORM setval('intake._event_ids', 1000000 + greatest(least_id, intake._id_at(clock_timestamp()),
                (SELECT max(e.id) FROM intake._event e), (SELECT max(s.horizon) FROM intake._sink_state s)));
        END IF;
        -- The rollback frees the lock, which a long transaction would keep. The sequence stays where it is.
        RAISE SQLSTATE 'ITK00';
    EXCEPTION WHEN SQLSTATE 'ITK00' THEN
    END;
    RETURN nextval('intake._event_ids');
END
$$;

CREATE OR REPLACE FUNCTION intake._next_event_id() RETURNS bigint LANGUAGE sql
RETURN coalesce(pg_sequence_last_value('intake._event_ids'), 0) + 1;

CREATE OR REPLACE FUNCTION intake._notice_foreign_id() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    taken bigint;
BEGIN
    IF TG_TABLE_NAME = '_event' THEN
        taken := NEW.id;
    ELSE
        taken := NEW.horizon - 1;
    END IF;
    IF intake._next_event_id() BETWEEN intake._id_at(pg_postmaster_start_time()) AND taken THEN
        PERFORM setval('intake._event_ids', 1);
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER foreign_id AFTER INSERT ON intake._event FOR EACH ROW EXECUTE FUNCTION intake._notice_foreign_id();

ALTER TABLE intake._event ENABLE REPLICA TRIGGER foreign_id;

CREATE OR REPLACE TRIGGER foreign_id AFTER INSERT OR UPDATE ON intake._cursor
FOR EACH ROW EXECUTE FUNCTION intake._notice_foreign_id();

ALTER TABLE intake._cursor ENABLE ALWAYS TRIGGER foreign_id;

CREATE OR REPLACE FUNCTION intake._without_void_gaps(pending int8multirange, next_id bigint) RETURNS int8multirange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT count(*) FROM unnest(pending)) < 16 THEN
        RETURN pending;
    END IF;
    FOR attempt IN 1 .. 5 LOOP
        IF intake._ids_are_stored() THEN
            RETURN (
                SELECT range_agg(r) FROM unnest(pending) r
                WHERE CASE WHEN upper(r) > next_id THEN true ELSE intake._may_have_event(lower(r), upper(r)) END);
        END IF;
    END LOOP;
    RETURN pending;
END
$$;

CREATE OR REPLACE FUNCTION intake._watch_horizon(INOUT state intake._cursor, OUT final_below bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    next_id bigint := intake._next_event_id();
    emitters xid[];
BEGIN
    IF next_id < state.horizon THEN
        PERFORM intake._later_event_id(next_id, state.horizon);
        next_id := intake._next_event_id();
    END IF;
    -- In this order: whoever took a lower id has either ended or is among the emitters.
    emitters := intake._emitters();
    final_below := 0;
    IF state.emitters && emitters THEN
        state.pending := intake._without_void_gaps(state.pending, next_id);
    ELSE
        final_below := CASE WHEN emitters = '{}' THEN next_id ELSE state.horizon END;
        state.horizon := next_id;
        state.emitters := emitters;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._withhold(sink_id integer, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    barred record;
BEGIN
    FOR barred IN
        SELECT e.target::oid, e.writer, intake._id_set(array_agg(e.id)) AS ids FROM intake._event e
        WHERE e.id = ANY (ids) GROUP BY 1, 2
    LOOP
        -- Every claim reads the rows, and a large one would be slow to add to.
        UPDATE intake._withheld w SET ids = w.ids + barred.ids
        WHERE (w.sink_id, w.target::oid, w.writer) = (sink_id, barred.target, barred.writer)
          AND octet_length(multirange_send(w.ids)) < 1500;
        IF NOT FOUND THEN
            INSERT INTO intake._withheld
            VALUES (sink_id, lower(barred.ids), barred.target::regclass, barred.writer, barred.ids);
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION intake._end_withholding(sink intake._sink) RETURNS int8multirange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed int8multirange;
BEGIN
    WITH released AS (
        DELETE FROM intake._withheld w WHERE w.sink_id = sink.id AND intake._may_get(sink.owner, w.target, w.writer)
        RETURNING w.ids)
    SELECT coalesce(range_agg(r.ids), '{}') INTO allowed FROM released r;
    RETURN allowed;
END
$$;

CREATE OR REPLACE FUNCTION intake._move_changes(gone oid, successor regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._event e SET target = successor WHERE e.target::oid = gone AND intake._caller_acts_for(e.writer);
    UPDATE intake._withheld w SET target = successor WHERE w.target::oid = gone AND intake._caller_acts_for(w.writer);
$$;

COMMENT ON TYPE intake.event IS 'An event to deliver, with the token to settle it by.';

CREATE OR REPLACE FUNCTION intake._sink_is_taken(state intake._cursor) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state.nonce IS NULL OR state.lease_until IS NOT NULL THEN
        RETURN coalesce(state.in_flight <> '{}' AND state.lease_until > intake._now(), false);
    END IF;
    RETURN EXISTS (
        SELECT FROM intake._advisory_lock l
        WHERE l.is_pair AND (l.high, l.low) = (intake._lock_class('relay'), state.sink_id));
END
$$;

CREATE OR REPLACE FUNCTION intake._sink_of(token text) RETURNS intake._own_sink
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_sink;
BEGIN
    IF token IS NULL OR substr(token, 37, 1) <> ':' THEN
        PERFORM intake._fail('invalid_parameter_value', format('%s is not a token', quote_nullable(left(token, 100))),
            'Pass the token from intake.claim_events or intake.acquire_sink.');
    END IF;
    own := intake._lock_sink(substr(token, 38));
    RETURN CASE WHEN (own.state).nonce::text = left(token, 36) THEN own END;
END
$$;

CREATE OR REPLACE FUNCTION intake._acquire_sink(sink text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_sink := intake._lock_sink(sink);
    state intake._cursor := own.state;
BEGIN
    IF intake._sink_is_taken(state) OR NOT pg_try_advisory_lock(intake._lock_class('relay'), state.sink_id) THEN
        PERFORM intake._end_frozen_consumer(own.sink);
        RETURN NULL;
    END IF;
    PERFORM intake._watch_connection(intake._lock_class('relay'), state.sink_id);
    PERFORM intake._end_session_after((intake._settings('sink', (own.sink).settings) ->> 'lease')::interval);
    state.nonce := gen_random_uuid();
    state.lease_until := NULL;
    state.in_flight := '{}';
    PERFORM intake._save_cursor(state);
    RETURN state.nonce || ':' || sink;
END
$$;

CREATE OR REPLACE FUNCTION intake.acquire_sink(sink text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.acquire_sink
IS 'Takes a sink for as long as this session lives and keeps calling. Returns a token, or NULL if it is taken.';

CREATE OR REPLACE FUNCTION intake._release_sink(token text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state intake._cursor := (intake._sink_of(token)).state;
BEGIN
    IF state.sink_id IS NULL THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_unlock(intake._lock_class('relay'), state.sink_id) FROM intake._advisory_lock l
    WHERE l.is_pair AND (l.pid, l.high, l.low) = (pg_backend_pid(), intake._lock_class('relay'), state.sink_id);
    IF FOUND AND NOT EXISTS (
        SELECT FROM intake._advisory_lock l
        WHERE l.is_pair AND (l.pid, l.high) = (pg_backend_pid(), intake._lock_class('relay')))
    THEN
        RESET idle_session_timeout;
        RESET idle_in_transaction_session_timeout;
    END IF;
    state.nonce := NULL;
    state.in_flight := '{}';
    PERFORM intake._save_cursor(state);
    RETURN true;
END
$$;

CREATE OR REPLACE FUNCTION intake.release_sink(token text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.release_sink
IS 'Ends a token, and gives back its unsettled events at no cost. Returns whether it was current.';

CREATE OR REPLACE FUNCTION intake._due_events(state intake._cursor, owner name, most integer) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := intake._now();
BEGIN
    RETURN ARRAY(
        SELECT h.event_id
        FROM (SELECT * FROM intake._held_lane d WHERE d.sink_id = state.sink_id AND d.due_at <= moment
            ORDER BY d.due_at) l, LATERAL (
            (SELECT l.head WHERE NOT state.in_flight @> l.head)
            UNION ALL
            (SELECT w.event_id FROM intake._held_event w
             WHERE l.head IS NULL AND (w.sink_id, w.lane) = (l.sink_id, l.lane) AND NOT state.in_flight @> w.event_id
             ORDER BY w.event_id LIMIT most)
        ) h(event_id)
        WHERE (SELECT intake._may_get(owner, e.target, e.writer) FROM intake._event e WHERE e.id = h.event_id)
        LIMIT most);
END
$$;

CREATE OR REPLACE FUNCTION intake._fitting_events(ids bigint[], max_bytes bigint) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sized CURSOR FOR
        SELECT e.* FROM unnest(intake._id_set(ids)) r, LATERAL (
            SELECT v.id, intake._payload_size(v.payload) + coalesce(octet_length(v.key), 0) AS bytes
            FROM intake._event v WHERE v.id >= lower(r) AND v.id < upper(r) ORDER BY v.id OFFSET 0) e;
    fitting bigint[] := '{}';
BEGIN
    FOR event IN sized LOOP
        max_bytes := max_bytes - event.bytes;
        EXIT WHEN max_bytes < 0 AND fitting <> '{}';
        fitting := fitting || event.id;
    END LOOP;
    RETURN fitting;
END
$$;

CREATE OR REPLACE FUNCTION intake._claim_events(sink text, max_events integer, token text, max_bytes bigint)
RETURNS SETOF intake.event LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    own intake._own_sink := CASE WHEN token IS NULL THEN intake._lock_sink(sink) ELSE intake._sink_of(token) END;
    state intake._cursor := own.state;
    watched record;
    has_held boolean;
    claimed bigint[] := '{}'::bigint[];
    scan record;
    wanted integer;
BEGIN
    IF coalesce(max_events, -1) NOT BETWEEN 0 AND 10000 THEN
        PERFORM intake._fail('invalid_parameter_value', 'max_events must be from 0 to 10000', 'Claim fewer at a time.');
    ELSIF (own.sink).name IS DISTINCT FROM sink THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('the token is not current for sink "%s"', sink),
            'Drop its events, and start again.');
    ELSIF max_events = 0 OR state.paused_until > intake._now() OR token IS NULL AND intake._sink_is_taken(state) THEN
        RETURN;
    ELSIF token IS NULL THEN
        state.in_flight := '{}';
    END IF;
    watched := intake._watch_horizon(state);
    state := watched.state;
    state.pending := state.pending + intake._end_withholding(own.sink);
    has_held := EXISTS (SELECT FROM intake._held_lane l WHERE l.sink_id = state.sink_id);
    IF has_held THEN
        claimed := intake._due_events(state, (own.sink).owner, max_events);
        state.in_flight := state.in_flight + intake._id_set(claimed);
    END IF;
    LOOP
        wanted := max_events - cardinality(claimed);
        EXIT WHEN wanted = 0;
        SELECT count(*), max(e.id) AS last,
            array_agg(e.id) FILTER (WHERE e.is_taken AND e.may_go AND NOT e.waits) AS free,
            array_agg(e.id) FILTER (WHERE e.is_taken AND e.may_go AND e.waits) AS waiting,
            array_agg(e.id) FILTER (WHERE e.is_taken AND NOT e.may_go) AS barred,
            array_agg(e.id) FILTER (WHERE NOT e.is_taken) AS others
        INTO scan FROM (
            SELECT n.* FROM unnest(state.pending - state.in_flight) r, LATERAL (
                SELECT v.id, v.topic LIKE ANY ((own.sink).patterns) AS is_taken,
                    intake._may_get((own.sink).owner, v.target, v.writer) AS may_go,
                    has_held AND (
                        SELECT count(*) > 0 FROM intake._held_lane l
                        WHERE (l.sink_id, l.lane) = (state.sink_id, intake._lane(v.key, v.id))) AS waits
                FROM intake._event v WHERE v.id >= lower(r) AND v.id < upper(r) ORDER BY v.id LIMIT wanted
            ) n LIMIT wanted
        ) e;
        IF scan.waiting IS NOT NULL THEN
            INSERT INTO intake._held_event SELECT state.sink_id, intake._lane(v.key, v.id), v.id FROM intake._event v
            WHERE v.id = ANY (scan.waiting);
        END IF;
        IF scan.barred IS NOT NULL THEN
            PERFORM intake._withhold(state.sink_id, scan.barred);
        END IF;
        claimed := claimed || scan.free;
        state.in_flight := state.in_flight + intake._id_set(scan.free);
        -- Below both the horizon and the scan's end, what was not found will never be.
        state.pending := state.pending - intake._id_set(scan.waiting || scan.barred || scan.others)
            - (int8multirange(int8range(0,
                least(watched.final_below, CASE WHEN scan.count = wanted THEN scan.last END))) - state.in_flight);
        EXIT WHEN scan.count < wanted;
    END LOOP;

    IF max_bytes IS NOT NULL AND claimed <> '{}' THEN
        -- Those that do not fit are still pending, or held.
        state.in_flight := state.in_flight - intake._id_set(claimed);
        claimed := intake._fitting_events(claimed, greatest(max_bytes, 0));
        state.in_flight := state.in_flight + intake._id_set(claimed);
    END IF;
    IF claimed <> '{}' AND (token IS NULL OR state.lease_until IS NOT NULL) THEN
        state.lease_until := intake._now() + (intake._settings('sink', (own.sink).settings) ->> 'lease')::interval;
    END IF;
    IF token IS NULL AND state IS DISTINCT FROM own.state THEN
        state.nonce := CASE WHEN claimed <> '{}' THEN gen_random_uuid() END;
    END IF;
    IF state IS DISTINCT FROM own.state THEN
        PERFORM intake._save_cursor(state);
    END IF;
    token := state.nonce || ':' || sink;
    RETURN QUERY
    SELECT e.id, e.topic, e.key, e.payload, e.emitted_at,
        CASE WHEN has_held THEN coalesce(
            (SELECT l.attempts FROM intake._held_lane l
                WHERE (l.sink_id, l.lane, l.head) = (state.sink_id, intake._lane(e.key, e.id), e.id)), 0) ELSE 0 END,
        token
    FROM unnest(intake._id_set(claimed)) r, LATERAL (
        SELECT * FROM intake._event v WHERE v.id >= lower(r) AND v.id < upper(r) ORDER BY v.id OFFSET 0) e;
END
$$;

CREATE OR REPLACE FUNCTION intake.claim_events(
    sink text, max_events integer DEFAULT 500, token text DEFAULT NULL, max_bytes bigint DEFAULT NULL
) RETURNS SETOF intake.event LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.claim_events
IS 'The next events for a sink, in the order in which each key''s must be sent. None while another caller has it.';

CREATE OR REPLACE FUNCTION intake._backoff(settings jsonb, failures integer) RETURNS interval LANGUAGE sql STABLE
RETURN least((settings ->> 'backoff')::interval * 2 ^ least(failures - 1, 16), (settings ->> 'backoff_max')::interval);

CREATE OR REPLACE FUNCTION intake._free_events(sink_id integer, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    lanes bigint[];
BEGIN
    WITH freed AS (
        DELETE FROM intake._held_event h WHERE h.sink_id = sink_id AND h.event_id = ANY (ids) RETURNING h.lane)
    SELECT array_agg(DISTINCT f.lane) INTO lanes FROM freed f;
    DELETE FROM intake._held_lane l WHERE l.sink_id = sink_id AND l.lane = ANY (lanes)
      AND NOT EXISTS (SELECT FROM intake._held_event h WHERE (h.sink_id, h.lane) = (l.sink_id, l.lane));
    UPDATE intake._held_lane l SET head = NULL, attempts = 0, failures = 0, error = NULL, due_at = intake._now()
    WHERE l.sink_id = sink_id AND l.lane = ANY (lanes) AND l.head = ANY (ids);
END
$$;

CREATE TYPE intake._failed_event AS (id bigint, lane bigint, outcome text, error text, retry_after interval);

CREATE OR REPLACE FUNCTION intake._read_failures(state intake._cursor, failures jsonb) RETURNS intake._failed_event[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(failures) <> 'array' OR EXISTS (
        SELECT FROM jsonb_array_elements(failures) f
        WHERE jsonb_typeof(f -> 'id') IS NULL OR f ->> 'outcome' NOT IN ('refused', 'failed', 'unavailable')
            OR CASE WHEN jsonb_typeof(f) = 'object' THEN f - '{id,outcome,error,retry_after}'::text[] <> '{}' END)
    THEN
        PERFORM intake._fail('invalid_parameter_value', format('invalid failures: %s', left(failures::text, 200)),
            'Give an array of objects with "id" and optionally "error", "retry_after" and "outcome": refused, failed '
            'or unavailable.');
    END IF;
    RETURN ARRAY(
        SELECT DISTINCT ON (l.lane) (f.id, l.lane, coalesce(f.outcome, 'refused'), left(f.error, 1000),
            CASE WHEN f.retry_after > interval '1 day' THEN interval '1 day'
                ELSE f.retry_after END)::intake._failed_event
        FROM jsonb_to_recordset(failures) f(id bigint, outcome text, error text, retry_after interval)
        JOIN intake._event e ON e.id = f.id, intake._lane(e.key, e.id) l(lane)
        WHERE state.in_flight @> f.id ORDER BY l.lane, f.id);
END
$$;

CREATE OR REPLACE FUNCTION intake._hold_failures(
    state intake._cursor, settings jsonb, failed intake._failed_event[], has_delivered boolean
) RETURNS intake._cursor
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := intake._now();
    is_down boolean;
    held int8multirange;
    overtaken bigint;
BEGIN
    -- A server's error is the event's fault, unless several keys meet one and nothing gets through.
    IF NOT has_delivered THEN
        state.failing_lanes := ARRAY(
            SELECT unnest(state.failing_lanes)
            UNION SELECT f.lane FROM unnest(failed) f WHERE f.outcome = 'failed' LIMIT 3);
    END IF;
    is_down := cardinality(state.failing_lanes) = 3;
    INSERT INTO intake._held_lane
    SELECT state.sink_id, f.lane, f.id, n.attempts, n.failures, f.error, moment,
        CASE WHEN n.attempts < (settings ->> 'max_attempts')::integer
            THEN moment + greatest(intake._backoff(settings, n.failures), f.retry_after) END
    FROM unnest(failed) f
    LEFT JOIN intake._held_lane l ON (l.sink_id, l.lane, l.head) = (state.sink_id, f.lane, f.id), LATERAL (
        SELECT coalesce(l.attempts, 0) + (f.outcome = 'refused' OR f.outcome = 'failed' AND NOT is_down)::integer,
            coalesce(l.failures, 0) + 1
    ) n(attempts, failures)
    ON CONFLICT ON CONSTRAINT _held_lane_pkey DO UPDATE
    SET (head, attempts, failures, error, failed_at, due_at)
        = (excluded.head, excluded.attempts, excluded.failures, excluded.error, moment, excluded.due_at);

    WITH waiting AS (
        SELECT e.* FROM unnest(state.in_flight) r,
            LATERAL (
                SELECT intake._lane(v.key, v.id) AS lane, v.id FROM intake._event v
                WHERE v.id >= lower(r) AND v.id < upper(r) OFFSET 0) e
        WHERE e.lane IN (SELECT f.lane FROM unnest(failed) f)
    ), added AS (
        INSERT INTO intake._held_event SELECT state.sink_id, w.lane, w.id FROM waiting w ON CONFLICT DO NOTHING
    )
    SELECT intake._id_set(array_agg(w.id)), min(w.id) FILTER (WHERE w.id < f.id) INTO held, overtaken
    FROM waiting w JOIN unnest(failed) f USING (lane);
    IF overtaken IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('event %s is unsettled, and a later one of its key has failed', overtaken),
            'Settle the events that were delivered before a failure no later than that failure.');
    END IF;
    state.pending := state.pending - held;
    state.in_flight := state.in_flight - held;
    state.last_error := coalesce(failed[1].error, failed[1].outcome);
    IF EXISTS (
        SELECT FROM unnest(failed) f
        WHERE f.outcome = 'unavailable' AND (NOT has_delivered OR f.retry_after IS NOT NULL)
           OR f.outcome = 'failed' AND is_down
    ) AND coalesce(state.paused_until <= moment, true)
    THEN
        state.outages := state.outages + 1;
        state.paused_until := moment + greatest(
            least(intake._backoff(settings, state.outages), '30 seconds'),
            (SELECT max(f.retry_after) FROM unnest(failed) f));
    END IF;
    RETURN state;
END
$$;

CREATE OR REPLACE FUNCTION intake._settle_events(token text, delivered bigint[], failures jsonb) RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own intake._own_sink := intake._sink_of(token);
    state intake._cursor := own.state;
    done int8multirange := intake._id_set(delivered) * state.in_flight;
    failed intake._failed_event[];
BEGIN
    IF state.sink_id IS NULL THEN
        RETURN ('stale'::text, NULL::interval, 'the token is no longer current'::text);
    END IF;
    IF done <> '{}' THEN
        IF NOT state.pending @> done THEN
            PERFORM intake._free_events(state.sink_id, ARRAY(SELECT d FROM unnest(delivered) d WHERE done @> d));
        END IF;
        state.pending := state.pending - done;
        state.in_flight := state.in_flight - done;
        state.delivered := state.delivered + (SELECT sum(upper(r) - lower(r)) FROM unnest(done) r);
        state.delivered_at := intake._now();
        state.failing_lanes := '{}'::bigint[];
        state.outages := 0;
        PERFORM intake._forget_events(state.sink_id, done);
    END IF;
    IF failures NOT IN ('[]', 'null') THEN
        failed := intake._read_failures(state, failures);
    END IF;
    IF cardinality(failed) > 0 THEN
        state := intake._hold_failures(state, intake._settings('sink', (own.sink).settings), failed, done <> '{}');
    END IF;
    IF state.lease_until IS NOT NULL AND state.in_flight <> '{}' THEN
        state.lease_until := intake._now() + (intake._settings('sink', (own.sink).settings) ->> 'lease')::interval;
    END IF;
    PERFORM intake._save_cursor(state);
    IF state.paused_until > intake._now() THEN
        RETURN ('wait'::text, state.paused_until - intake._now(), state.last_error);
    END IF;
    RETURN ('continue'::text, NULL::interval, NULL::text);
END
$$;

CREATE OR REPLACE FUNCTION intake.settle_events(token text, delivered bigint[], failures jsonb DEFAULT NULL) RETURNS intake.verdict
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.settle_events
IS 'Records which claimed events were delivered and which failed. A stale token changes nothing.';

CREATE OR REPLACE VIEW intake.dead_letters AS
SELECT s.name AS sink, e.id, e.topic, intake._shown(o.may_see, e.key) AS key,
    CASE WHEN o.may_see THEN e.payload END AS payload, e.emitted_at, l.attempts,
    intake._shown_failure(o.may_see, l.error) AS error, l.failed_at,
    (SELECT count(*) - 1 FROM intake._held_event h WHERE (h.sink_id, h.lane) = (l.sink_id, l.lane)) AS waiting
FROM intake._held_lane l JOIN intake._sink s ON s.id = l.sink_id JOIN intake._event e ON e.id = l.head,
    LATERAL (SELECT intake._is_own(s.owner) AND intake._may_get(s.owner, e.target, e.writer)) o(may_see)
WHERE l.due_at IS NULL;

COMMENT ON VIEW intake.dead_letters
IS 'Each event that a sink has refused too often, and how many of its key wait behind it.';

CREATE OR REPLACE FUNCTION intake._dead_letters(sink_id integer, ids bigint[]) RETURNS bigint[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT l.head FROM intake._held_lane l
        WHERE l.sink_id = _dead_letters.sink_id AND l.due_at IS NULL AND (ids IS NULL OR l.head = ANY (ids)))
$$;

CREATE OR REPLACE FUNCTION intake._replay_dead_letters(sink text, ids bigint[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := ((intake._lock_sink(sink)).sink).id;
    dead bigint[] := intake._dead_letters(owned, ids);
BEGIN
    UPDATE intake._held_lane l SET attempts = 0, failures = 0, due_at = intake._now()
    WHERE l.sink_id = owned AND l.head IN (SELECT unnest(dead));
    RETURN cardinality(dead);
END
$$;

CREATE OR REPLACE FUNCTION intake.replay_dead_letters(sink text, ids bigint[] DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.replay_dead_letters
IS 'Gives the named dead letters, or all of a sink''s, their attempts again. Returns how many.';

CREATE OR REPLACE FUNCTION intake._discard_dead_letters(sink text, ids bigint[]) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := ((intake._lock_sink(sink)).sink).id;
    dead bigint[] := intake._dead_letters(owned, ids);
BEGIN
    PERFORM intake._free_events(owned, dead);
    PERFORM intake._forget_events(owned, intake._id_set(dead));
    RETURN cardinality(dead);
END
$$;

CREATE OR REPLACE FUNCTION intake.discard_dead_letters(sink text, ids bigint[]) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.discard_dead_letters
IS 'Gives up on the named dead letters, so that their keys go on. Returns how many.';

CREATE OR REPLACE FUNCTION intake._name_permit(permit text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT current_setting('transaction_read_only')::boolean
        AND pg_try_advisory_xact_lock(intake._lock_class('permit name'), hashtext(permit))
    THEN
        INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
    END IF;
EXCEPTION WHEN serialization_failure THEN
END
$$;

CREATE OR REPLACE FUNCTION intake._permit_state(
    permit text, OUT holder integer, OUT since timestamptz, OUT waiters bigint, OUT is_kept boolean
) LANGUAGE c AS 'MODULE_PATHNAME', 'intake_permit_state';

CREATE OR REPLACE FUNCTION intake._ask_permit(permit text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_ask_permit';

CREATE OR REPLACE FUNCTION intake._give_up_permit(permit text, only_a_turn boolean) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_give_up_permit';

CREATE OR REPLACE FUNCTION intake._acquire_permit(permit text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_name('permit', permit);
    RETURN intake._ask_permit(permit);
END
$$;

CREATE OR REPLACE FUNCTION intake.acquire_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.acquire_permit
IS 'Takes the permit for this session, or else a place in its line. Answers at once.';

CREATE OR REPLACE FUNCTION intake._release_permit(permit text) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._give_up_permit(permit, false)
$$;

CREATE OR REPLACE FUNCTION intake.release_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.release_permit IS 'Releases the permit, or leaves its line. Returns whether it was held.';

CREATE OR REPLACE FUNCTION intake._lift_pause(permit text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._permit p SET paused_until = NULL WHERE p.name = permit AND p.paused_until > intake._now();
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION intake.lift_pause(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.lift_pause IS 'Ends the permit''s present pause. Returns whether it had one.';

CREATE OR REPLACE PROCEDURE intake._commit_and_sleep(milliseconds integer)
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_commit_and_sleep';

CREATE OR REPLACE FUNCTION intake._guard_reason(run bigint) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT p.stop_reason FROM intake._probe p WHERE p.run_id = run AND p.stop_reason IS NOT NULL
        ORDER BY p.number LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION intake._probe_problem(endpoint text, latency interval, problem text, settings jsonb) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed interval := intake._settings('probe', settings) ->> 'limit';
BEGIN
    PERFORM intake._require_name('endpoint', endpoint);
    IF (latency BETWEEN interval '0' AND interval '1 year') IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'latency must be an interval of zero to a year',
            'Give the time to the last byte, or to the failure.');
    END IF;
    RETURN CASE WHEN latency >= allowed
        THEN format('it did not answer within %s s', trim_scale(extract(epoch FROM allowed)))
        ELSE left(problem, 1000) END;
END
$$;

CREATE OR REPLACE FUNCTION intake._judge_probe(endpoint text, latency interval, problem text, settings jsonb)
RETURNS intake.verdict LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN p IS NULL THEN 'continue' ELSE 'stop' END, NULL::interval,
        'the probe of ' || endpoint || ' was bad: ' || p
    FROM intake._probe_problem(endpoint, latency, problem, settings) p
$$;

CREATE OR REPLACE FUNCTION intake.judge_probe(
    endpoint text, latency interval, problem text DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.judge_probe IS 'Whether work that has no run, such as an audit, may go on. Records nothing.';

CREATE OR REPLACE FUNCTION intake._store_probe(
    run bigint, has_begun boolean, endpoint text, latency interval, problem text, settings jsonb
) RETURNS intake.verdict LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    resolved jsonb := intake._settings('probe', settings);
    number bigint;
    bad_in_a_row integer := 0;
    stop text;
BEGIN
    problem := intake._probe_problem(endpoint, latency, problem, settings);
    PERFORM pg_advisory_xact_lock(intake._lock_class('probe'), intake._lock_key(run));
    IF problem IS NOT NULL THEN
        bad_in_a_row := 1 + coalesce(
            (SELECT p.bad_in_a_row FROM intake._probe p WHERE (p.run_id, p.endpoint) = (run, endpoint)
                ORDER BY p.number DESC LIMIT 1), 0);
        IF NOT has_begun THEN
            stop := format('the probe of %s was bad before the start: %s', endpoint, problem);
        ELSIF bad_in_a_row >= (resolved ->> 'failures')::integer THEN
            stop := format('%s probes in a row of %s were bad: %s', bad_in_a_row, endpoint, problem);
        END IF;
    END IF;

    number := 1 + coalesce((SELECT max(p.number) FROM intake._probe p WHERE p.run_id = run), 0);
    INSERT INTO intake._probe VALUES (run, number, endpoint, latency,
        (SELECT percentile_disc(0.25) WITHIN GROUP (ORDER BY g.latency)
         FROM (SELECT p.latency FROM intake._probe p WHERE p.endpoint = endpoint AND p.problem IS NULL
             ORDER BY p.probed_at DESC LIMIT 200) g),
        problem, bad_in_a_row, stop, intake._now());
    DELETE FROM intake._probe p WHERE (p.run_id, p.number) = (run, number - 1000) AND p.stop_reason IS NULL;
    stop := intake._guard_reason(run);
    RETURN (CASE WHEN stop IS NULL THEN 'continue' ELSE 'stop' END, NULL::interval, stop);
END
$$;

CREATE OR REPLACE FUNCTION intake._strain(
    since timestamptz, collectors integer[], waiters integer[],
    OUT blocked bigint, OUT busy bigint, OUT replica_lag interval
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    invoker regrole := intake._invoker();
    sees_all boolean := pg_has_role(invoker, 'pg_read_all_stats', 'USAGE');
    -- A driver that was given another application_name says so here.
    driver_name text := nullif(current_setting('intake.driver_name', true), '');
    has_replicas boolean;
BEGIN
    blocked := 0;
    replica_lag := '0';
    IF waiters <> '{}' THEN
        SELECT count(*) INTO blocked FROM unnest(waiters) pid WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid));
    END IF;

    SELECT CASE WHEN count(*) FILTER (WHERE a.datid IS NOT NULL
            AND (a.state = 'disabled' OR NOT (sees_all OR pg_has_role(invoker, a.usesysid, 'USAGE')))) = 0
        THEN count(*)
            FILTER (WHERE a.backend_type = 'client backend' AND (a.state = 'active' OR a.state_change >= since)) END,
        bool_or(a.backend_type = 'walsender')
    INTO busy, has_replicas FROM pg_stat_get_activity(NULL) a
    WHERE a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid() AND a.pid <> ALL (collectors)
      AND a.application_name <> 'pg-intake' AND a.application_name IS DISTINCT FROM driver_name;

    IF has_replicas THEN
        -- An archiver or a backup replays nothing, and its replay_lag only grows.
        SELECT CASE WHEN sees_all THEN coalesce(max(w.replay_lag), '0') END
        INTO replica_lag FROM pg_stat_get_wal_senders() w WHERE w.replay_lsn IS NOT NULL;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._pause_permit(permit text, run bigint, pause interval, reason text, took interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    newest tid;
BEGIN
    LOOP
        SELECT p.ctid INTO newest FROM intake._permit p WHERE p.name BETWEEN permit AND permit
        ORDER BY p.name DESC LIMIT 1 FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
    END LOOP;
    UPDATE intake._permit p
    SET (paused_until, pause_reason, cycle, paused_by) = (intake._now() + pause, reason, took + pause, run)
    WHERE p.ctid = newest;
END
$$;

CREATE OR REPLACE VIEW intake.sources AS
SELECT s.name AS source, s.settings, s.owner,
    CASE WHEN s.blocked_until > intake._now() THEN s.blocked_until END AS blocked_until,
    CASE WHEN s.blocked_until > intake._now()
        THEN intake._shown_failure(intake._is_own(coalesce(s.blocked_by, s.owner)), s.blocked_reason)
    END AS blocked_reason
FROM intake._source s;

COMMENT ON VIEW intake.sources IS 'Each remote site: its limits, and the block that it is under.';

CREATE OR REPLACE VIEW intake.budgets AS
SELECT b.source,
    CASE WHEN b.path = '' THEN NULL WHEN intake._is_own(coalesce(b.asked_by, s.owner)) THEN b.path
        ELSE '#' || row_number() OVER (PARTITION BY b.source ORDER BY b.path) END AS path,
    b.used,
    CASE WHEN b.is_exhausted THEN 0 ELSE greatest((s.settings ->> 'budget')::integer - b.used, 0) END AS remaining,
        b.resets_at
FROM intake._budget b JOIN intake._source s ON s.name = b.source
WHERE b.resets_at > intake._now();

COMMENT ON VIEW intake.budgets IS 'The requests that each source, or path, has used and has left today.';

CREATE OR REPLACE FUNCTION intake._existing_source(source text) RETURNS intake._source
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    stored intake._source;
BEGIN
    -- See jobs/newest.sql.
    SELECT * INTO stored FROM intake._source s WHERE s.name BETWEEN source AND source ORDER BY s.name DESC LIMIT 1;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('source "%s" does not exist', source),
            'Define it with intake.define_source.');
    END IF;
    RETURN stored;
END
$$;

CREATE OR REPLACE FUNCTION intake._require_source_owner(source intake._source) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('source "%s" belongs to role "%s"', source.name, source.owner),
        'Use it with the settings that intake.sources shows, or act as that role.')
    WHERE NOT intake._caller_acts_for(source.owner)
$$;

CREATE OR REPLACE FUNCTION intake._define_source(source text, settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._source;
BEGIN
    PERFORM intake._require_name('source', source), intake._settings('source', settings);
    settings := jsonb_strip_nulls(coalesce(nullif(settings, 'null'), '{}'));
    INSERT INTO intake._source (name, owner, settings) VALUES (source, pg_get_userbyid(intake._caller()), settings)
    ON CONFLICT DO NOTHING;
    stored := intake._existing_source(source);
    IF stored.settings <> settings THEN
        PERFORM intake._require_source_owner(stored);
        UPDATE intake._source s SET settings = settings WHERE s.name = source;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake.define_source(source text, settings jsonb DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.define_source
IS 'Creates or changes a source: the rate, daily budget and blocks that its jobs share.';

CREATE OR REPLACE FUNCTION intake._unblock_source(source text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_source_owner(intake._existing_source(source));
    UPDATE intake._source s SET blocked_until = NULL, blocked_reason = NULL, next_request_at = NULL
    WHERE s.name = _unblock_source.source;
    UPDATE intake._budget b SET is_exhausted = false WHERE b.source = _unblock_source.source;
$$;

CREATE OR REPLACE FUNCTION intake.unblock_source(source text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.unblock_source IS 'Forgets a source''s block and its word that the quota is used up.';

CREATE OR REPLACE FUNCTION intake._block_reason(source text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format('source "%s" is blocked until %s: %s', s.source, date_trunc('second', s.blocked_until),
            s.blocked_reason)
        FROM intake.sources s WHERE s.source = _block_reason.source AND s.blocked_until IS NOT NULL);
END
$$;

CREATE OR REPLACE FUNCTION intake._todays_budget(source text, path text, settings jsonb) RETURNS intake._budget
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    zone text := settings ->> 'reset_zone';
    reset time := settings ->> 'reset_time';
    budget intake._budget;
BEGIN
    path := CASE settings ->> 'budget_per' WHEN 'path' THEN left(coalesce(path, ''), 500) ELSE '' END;
    SELECT * INTO budget FROM intake._budget b
    WHERE (b.source, b.path) = (source, path) AND b.resets_at > intake._now();
    IF NOT FOUND THEN
        DELETE FROM intake._budget b WHERE b.source = source AND b.resets_at <= intake._now();
        INSERT INTO intake._budget
        VALUES (source, path,
            (((intake._now() AT TIME ZONE zone) - reset::interval)::date + 1 + reset) AT TIME ZONE zone, 0, false,
            pg_get_userbyid(intake._caller()))
        RETURNING * INTO budget;
    END IF;
    RETURN budget;
END
$$;

CREATE TYPE intake.slots AS (action text, wait interval, reason text, slots integer, spacing interval, lasts interval);

COMMENT ON TYPE intake.slots
IS 'With continue: how many requests may begin, how far apart at least, and within what time from now.';

CREATE OR REPLACE FUNCTION intake._request_slots(source text, path text, waiting integer, expected integer) RETURNS intake.slots
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    -- Slots are given out only this far ahead, so a caller soon hears of a block and cannot keep others out for long.
    horizon constant interval := '100 milliseconds';
    stored intake._source := intake._existing_source(source);
    settings jsonb := intake._settings('source', stored.settings);
    spacing interval := coalesce(settings ->> 'spacing', '0');
    slots bigint := greatest(waiting, expected, 1);
    newest tid;
    budget intake._budget;
    moment timestamptz;
BEGIN
    -- A source with no limit costs no write.
    IF stored.settings ?| '{rate,budget}' AND coalesce(stored.next_request_at <= intake._now(), true) THEN
        SELECT s.ctid INTO newest FROM intake._source s WHERE s.name BETWEEN source AND source
        ORDER BY s.name DESC LIMIT 1 FOR NO KEY UPDATE;
        SELECT * INTO stored FROM intake._source s WHERE s.ctid = newest;
    END IF;
    moment := intake._now();
    IF stored.blocked_until > moment THEN
        RETURN ('stop', NULL, intake._block_reason(source), 0, NULL, NULL)::intake.slots;
    ELSIF stored.next_request_at > moment OR newest IS NULL AND stored.settings ?| '{rate,budget}' THEN
        -- No slot is reserved, so a caller that dies while it waits wastes none.
        RETURN ('wait', greatest(stored.next_request_at - moment, '0'), 'the source''s rate', 0, NULL, NULL
            )::intake.slots;
    END IF;
    IF spacing > '0' THEN
        slots := least(slots, ceil(extract(epoch FROM horizon) / extract(epoch FROM spacing)));
    END IF;
    IF stored.settings ? 'budget' THEN
        budget := intake._todays_budget(source, path, settings);
        IF budget.is_exhausted OR budget.used >= (settings ->> 'budget')::integer THEN
            RETURN ('stop', NULL, format('the %s of source "%s" is used up%s until %s',
                CASE WHEN budget.is_exhausted THEN 'quota' ELSE 'budget' END, source,
                    ' for ' || nullif(budget.path, ''), budget.resets_at), 0, NULL, NULL)::intake.slots;
        END IF;
        -- A budget is spent only on requests that are ready to go, and the others may be for other paths.
        slots := least(slots, CASE WHEN budget.path = '' THEN greatest(waiting, 1) ELSE 1 END,
            (settings ->> 'budget')::integer - budget.used);
        UPDATE intake._budget b SET used = b.used + slots WHERE (b.source, b.path) = (budget.source, budget.path);
    END IF;
    IF stored.settings ? 'rate' THEN
        UPDATE intake._source s SET next_request_at = moment + spacing * slots WHERE s.ctid = newest;
    END IF;
    RETURN ('continue', NULL, NULL, slots, spacing, CASE WHEN spacing > '0' THEN spacing * (slots - 1) ELSE horizon END
        )::intake.slots;
END
$$;

CREATE OR REPLACE FUNCTION intake.request_slots(
    source text, path text DEFAULT NULL, waiting integer DEFAULT 1, expected integer DEFAULT 0
) RETURNS intake.slots LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.request_slots
IS 'Asks for the requests that are waiting, and those expected in the next tenth of a second, and counts them.';

CREATE OR REPLACE FUNCTION intake._request_slot(source text, path text) RETURNS intake.verdict
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.action, s.wait, s.reason FROM intake.request_slots(source, path) s
$$;

CREATE OR REPLACE FUNCTION intake.request_slot(source text, path text DEFAULT NULL) RETURNS intake.verdict
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.request_slot IS 'Asks whether one request may go to a source now, and counts it if so.';

CREATE OR REPLACE FUNCTION intake._record_refusal(source text, refusal text, path text, retry_after interval, detail text)
RETURNS intake.verdict LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    settings jsonb := intake._settings('source', (intake._existing_source(source)).settings);
    budget intake._budget;
BEGIN
    IF refusal IS NULL OR refusal NOT IN ('retry', 'quota', 'blocked') THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown refusal %s', quote_nullable(refusal)),
            'Give retry, quota or blocked.');
    END IF;
    PERFORM FROM intake._source s WHERE s.name = source FOR NO KEY UPDATE;
    detail := left(coalesce(detail, refusal), 1000);
    -- A wrong header must not silence a source for good.
    retry_after := CASE WHEN retry_after > interval '7 days' THEN '7 days' ELSE retry_after END;
    IF refusal = 'retry' AND coalesce(retry_after <= (settings ->> 'longest_wait')::interval, true) THEN
        UPDATE intake._source s SET next_request_at = greatest(s.next_request_at, intake._now() + retry_after)
        WHERE s.name = source;
        RETURN ('wait'::text, coalesce(retry_after, '0'), detail);
    ELSIF refusal = 'quota' AND retry_after IS NULL THEN
        -- Without a budget there is no telling when the quota returns, so the next run tries.
        IF settings ->> 'budget' IS NOT NULL THEN
            budget := intake._todays_budget(source, path, settings);
            UPDATE intake._budget b SET is_exhausted = true WHERE (b.source, b.path) = (budget.source, budget.path);
        END IF;
        RETURN ('stop'::text, NULL::interval, format('the quota of source "%s" is used up: %s', source, detail));
    END IF;
    UPDATE intake._source s
    SET blocked_until = greatest(s.blocked_until,
        intake._now() + coalesce(retry_after, (settings ->> 'blocked_for')::interval)),
        blocked_reason = detail, blocked_by = pg_get_userbyid(intake._caller())
    WHERE s.name = source;
    RETURN ('stop'::text, NULL::interval, coalesce(intake._block_reason(source), detail));
END
$$;

CREATE OR REPLACE FUNCTION intake.record_refusal(
    source text, refusal text, path text DEFAULT NULL, retry_after interval DEFAULT NULL, detail text DEFAULT NULL
) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.record_refusal
IS 'Records that a source asked us to wait, ran out of quota or blocked us, for all of its jobs.';

CREATE TABLE intake._sealed_token (
    key_id text PRIMARY KEY,
    source text NOT NULL,
    owner name NOT NULL,
    sealed bytea,
    -- The session that is renewing it.
    renewer integer,
    renewing_until timestamptz
);

CREATE OR REPLACE FUNCTION intake._own_token(source text, key_id text) RETURNS intake._sealed_token
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._sealed_token;
BEGIN
    PERFORM intake._require_name('source', source), intake._require_name('key_id', key_id);
    INSERT INTO intake._sealed_token (source, key_id, owner) VALUES (source, key_id, pg_get_userbyid(intake._caller()))
    ON CONFLICT DO NOTHING;
    SELECT * INTO stored FROM intake._sealed_token t WHERE t.key_id = key_id FOR NO KEY UPDATE;
    IF NOT intake._caller_acts_for(stored.owner) THEN
        PERFORM intake._fail('insufficient_privilege',
            format('the token of source "%s" belongs to role "%s"', source, stored.owner), 'Act as that role.');
    END IF;
    RETURN stored;
END
$$;

CREATE TYPE intake.taken_token AS (taken boolean, sealed bytea);

COMMENT ON TYPE intake.taken_token IS 'Whether this session may renew a token, and the token as it was last stored.';

CREATE OR REPLACE FUNCTION intake._take_token(source text, key_id text, lease interval) RETURNS intake.taken_token
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._sealed_token := intake._own_token(source, key_id);
BEGIN
    IF stored.renewer <> pg_backend_pid() AND stored.renewing_until > intake._now()
        AND EXISTS (SELECT FROM pg_stat_get_activity(stored.renewer))
    THEN
        RETURN (false, stored.sealed);
    END IF;
    UPDATE intake._sealed_token t SET renewer = pg_backend_pid(), renewing_until = intake._now() + lease
    WHERE t.key_id = stored.key_id;
    RETURN (true, stored.sealed);
END
$$;

CREATE OR REPLACE FUNCTION intake.take_token(source text, key_id text, lease interval DEFAULT '2 minutes')
RETURNS intake.taken_token LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.take_token
IS 'Lets one session at a time renew a source''s token, until it stores one, ends or outlasts the lease.';

CREATE OR REPLACE FUNCTION intake._store_token(source text, key_id text, sealed bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._sealed_token := intake._own_token(source, key_id);
BEGIN
    IF length(sealed) > 1e6 THEN
        PERFORM intake._fail('program_limit_exceeded', 'a sealed token may have at most 1 MB', 'Store only the token.');
    END IF;
    -- The token before it is spent, so losing this commit would lock the collector out.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    UPDATE intake._sealed_token t
    SET sealed = coalesce(_store_token.sealed, t.sealed), renewer = nullif(t.renewer, pg_backend_pid())
    WHERE t.key_id = stored.key_id;
    DELETE FROM intake._sealed_token t WHERE t.key_id = stored.key_id AND t.sealed = '';
END
$$;

CREATE OR REPLACE FUNCTION intake.store_token(source text, key_id text, sealed bytea DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.store_token
IS 'Stores a sealed token, if one is given, and lets other sessions renew it. An empty one forgets it.';

CREATE OR REPLACE FUNCTION intake._require_owner(job intake._job) RETURNS intake._job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT intake._caller_acts_for(job.owner) THEN
        PERFORM intake._fail('insufficient_privilege', format('job "%s" belongs to role "%s"', job.name, job.owner),
            format('Act as that role, or have a superuser run: SELECT intake.transfer_job(%L, %L);', job.name,
                intake._caller()::regrole));
    END IF;
    RETURN job;
END
$$;

CREATE OR REPLACE FUNCTION intake._named_job(job text) RETURNS intake._job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    stored intake._job;
BEGIN
    -- See newest.sql.
    SELECT * INTO stored FROM intake._job j WHERE j.name BETWEEN job AND job ORDER BY j.name DESC LIMIT 1;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" does not exist', job),
            'Run it once with the driver, or call intake.define_job; the view intake.jobs lists those that exist.');
    END IF;
    RETURN stored;
END
$$;

CREATE OR REPLACE FUNCTION intake._own_job(job text) RETURNS intake._job LANGUAGE sql
RETURN intake._require_owner(intake._named_job(job));

CREATE OR REPLACE FUNCTION intake._share_job(job_id integer) RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock_shared(intake._lock_class('job'), job_id);

CREATE OR REPLACE FUNCTION intake._lock_partitions(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(intake._lock_class('definition'), job_id);
    PERFORM intake._share_job(job_id);
END
$$;

CREATE OR REPLACE FUNCTION intake._lock_job(job_id integer) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._lock_partitions(job_id);
    SELECT pg_advisory_xact_lock(intake._lock_class('job'), job_id);
$$;

CREATE OR REPLACE FUNCTION intake._drop_job(job text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped integer := (intake._own_job(job)).id;
BEGIN
    PERFORM intake._lock_job(dropped);
    DELETE FROM intake._job j WHERE j.id = dropped;
END
$$;

CREATE OR REPLACE FUNCTION intake.drop_job(job text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.drop_job IS 'Forgets a job and its history. Its tables stay.';

CREATE OR REPLACE VIEW intake._seen_job AS
SELECT j.name, j.target_name, j.settings, s.*
FROM intake._job j, LATERAL (
    SELECT j.id, intake._settings('job', j.settings) AS resolved, intake._is_own(j.owner) AS is_own,
        intake._is_own(j.owner) OR EXISTS (
            SELECT FROM intake._output o WHERE (o.job_id, o.name) = (j.id, '') AND intake._may_read(o.target)
        ) AS reads_target
    OFFSET 0
) s;

CREATE OR REPLACE FUNCTION intake._shown_settings(may_see boolean, settings jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN CASE WHEN may_see THEN settings ELSE settings - '{delete_when,null_if,question,since,skip_when}'::text[] END;

CREATE OR REPLACE VIEW intake.jobs AS
SELECT j.name AS job, o.target::regclass, o.key, CASE WHEN intake._is_own(j.owner) THEN o.columns END AS columns,
    intake._shown_settings(intake._is_own(j.owner), j.settings) AS settings, j.owner, o.batch_size, j.found
FROM intake._job j LEFT JOIN intake._output o ON (o.job_id, o.name) = (j.id, '');

COMMENT ON VIEW intake.jobs IS 'Each job as it was defined, and what it has learned.';

CREATE OR REPLACE FUNCTION intake._scope_of(settings jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN nullif(intake._settings('deleting', settings) -> 'scope', 'null');

CREATE OR REPLACE FUNCTION intake._public_name(id bigint, name text, variables jsonb, settings jsonb) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN settings ->> 'each_case' IS NULL AND NOT variables @? '$.keyvalue().key ? (@ starts with "partition.")'
    THEN name ELSE '#' || id::text END;

CREATE OR REPLACE VIEW intake._public_names AS
SELECT p.job_id, p.name, intake._public_name(p.id, p.name, p.variables,
    (SELECT j.settings FROM intake._job j WHERE j.id = p.job_id)) AS shown
FROM intake._partition p;

CREATE OR REPLACE FUNCTION intake._partition_id(job_id integer, partition text) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN p.id FROM intake._partition p WHERE (p.job_id, p.name) = (job_id, partition) AND p.unlisted_at IS NULL;
END
$$;

CREATE OR REPLACE FUNCTION intake._require_partition(job_id integer, job text, partition text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF partition IS NOT NULL AND intake._partition_id(job_id, partition) IS NULL THEN
        PERFORM intake._fail('undefined_object', format('job "%s" has no partition "%s"', job, partition),
            'The view intake.partitions lists them.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._next_revision(revision integer) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN revision % 1000000000 + 1;

CREATE TYPE intake._named AS (id bigint, name text);

CREATE OR REPLACE FUNCTION intake._begun_partitions(job_id integer) RETURNS intake._named[] LANGUAGE sql
RETURN ARRAY(
    SELECT (p.id, p.name)::intake._named FROM intake._partition p
    WHERE p.job_id = _begun_partitions.job_id AND p.unlisted_at IS NULL AND p.state <> 'new');

CREATE OR REPLACE FUNCTION intake._spell_time(moment timestamptz, zone text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_char(moment AT TIME ZONE zone, 'YYYY-MM-DD"T"HH24:MI:SS')
        || CASE WHEN east < interval '0' THEN '-' ELSE '+' END || to_char(greatest(east, -east), 'HH24:MI')
    FROM (SELECT (moment AT TIME ZONE zone) - (moment AT TIME ZONE 'UTC')) offsets(east)
$$;

CREATE OR REPLACE FUNCTION intake._window_bound(given text, zone text, OUT moment timestamptz, OUT wall timestamp)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF given ~* ':[0-9]{2}([.][0-9]+)? *(z|[-+][0-9][0-9:]*)$' THEN
        moment := given::timestamptz;
        wall := moment AT TIME ZONE zone;
    ELSE
        wall := given::timestamp;
        moment := wall AT TIME ZONE zone;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._windows(windows jsonb, zone text)
RETURNS TABLE (name text, place bigint, variables jsonb, during tstzrange, final_after timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most constant integer := 100000;
    settings jsonb;
    origin record;
    finish record;
    now timestamptz := intake._now();
    step interval;
    latest timestamp;
BEGIN
    IF windows IS NULL THEN
        RETURN QUERY SELECT NULL, 0::bigint, '{}'::jsonb, NULL::tstzrange, NULL::timestamptz;
        RETURN;
    END IF;
    settings := intake._settings('windows', windows);
    origin := intake._window_bound(settings ->> 'from', zone);
    finish := intake._window_bound(settings ->> 'until', zone);
    step := settings ->> 'step';
    latest := least(now AT TIME ZONE zone, finish.wall - interval '1 microsecond');
    IF origin.wall IS NULL OR step IS NULL OR step < interval '1 minute' THEN
        PERFORM intake._fail('invalid_parameter_value', 'windows need "from" and a "step" of at least a minute',
            'For example: {"from": "2026-01-01", "step": "1 month"}');
    ELSIF extract(epoch FROM latest - origin.wall) > most * extract(epoch FROM step) THEN
        PERFORM intake._fail('program_limit_exceeded', format('there would be more than %s windows', most),
            'Take a longer step, or begin later.');
    END IF;
    RETURN QUERY
    WITH walls AS (
        -- Counted from the origin, so that months do not drift from the 31st to the 28th. It runs two days over, to
        -- pass any change of the clocks.
        SELECT n, origin.wall + n * step AS wall FROM generate_series(0,
            (extract(epoch FROM latest - origin.wall + '2 days') / extract(epoch FROM step) * 1.1)::integer + 2) n
    ), bounds AS (
        -- A time that the clocks skip would lie after times that follow it.
        SELECT w.n, w.wall, CASE w.n WHEN 0 THEN origin.moment
            ELSE greatest(origin.moment, min(w.wall AT TIME ZONE zone) OVER (ORDER BY w.n DESC)) END AS starts
        FROM walls w
    ), spans AS (
        SELECT b.*, least(lead(b.starts, 1, b.starts) OVER (ORDER BY b.n), finish.moment) AS ends FROM bounds b
    )
    SELECT to_char(s.wall, CASE WHEN s.wall::time = '00:00' AND step >= interval '1 day' THEN 'YYYY-MM-DD'
            ELSE 'YYYY-MM-DD"T"HH24:MI' END),
        (CASE settings ->> 'order' WHEN 'newest' THEN -s.n ELSE s.n END)::bigint,
        jsonb_build_object(
            'window.start', intake._spell_time(s.starts, zone),
            'window.end', intake._spell_time(s.ends, zone),
            'window.last', intake._spell_time(s.ends - interval '1 second', zone)),
        tstzrange(s.starts, s.ends), s.ends + coalesce((settings ->> 'lookback')::interval, least(step, '24 hours'))
    FROM spans s WHERE s.starts <= now AND s.starts < s.ends;
END
$$;

CREATE INDEX ON intake._run (job_id, id) WHERE notice IS NOT NULL;

CREATE OR REPLACE VIEW intake._live_run AS
SELECT r.id, r.job_id, r.pid FROM intake._run r
WHERE r.outcome = 'running' AND CASE
    WHEN pg_catalog.pg_is_in_recovery() THEN NOT r.has_lease OR r.seen_at > intake._now() - interval '10 minutes'
    ELSE intake._lock_key(r.id) IN (
        SELECT l.low FROM intake._advisory_lock l WHERE l.is_pair AND l.high = intake._lock_class('run'))
END;

CREATE OR REPLACE FUNCTION intake._is_live(run bigint) RETURNS boolean LANGUAGE sql
RETURN EXISTS (SELECT FROM intake._live_run l WHERE l.id = run);

CREATE OR REPLACE FUNCTION intake._crowding(job intake._job) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own_runs bigint := (SELECT count(*) FROM intake._live_run l WHERE l.job_id = job.id AND l.pid <> pg_backend_pid());
    most integer := job.settings ->> 'max_runs';
    connections integer;
    all_runs bigint;
BEGIN
    IF own_runs = 0 OR most IS NOT NULL THEN
        RETURN CASE WHEN own_runs >= most
            THEN format('%s run(s) of the job are going on, which is its max_runs', own_runs) END;
    END IF;
    SELECT least(current_setting('max_connections')::integer, nullif(d.datconnlimit, -1)) INTO connections
    FROM pg_database d WHERE d.datname = current_database();
    SELECT count(DISTINCT l.pid) INTO all_runs FROM pg_locks l
    WHERE l.locktype = 'advisory' AND l.objsubid = 2 AND l.classid = intake._lock_class('run')::oid;
    RETURN CASE WHEN all_runs >= connections / 10 THEN
        format('%s run(s) of the job are going on, and %s in all, on a server with %s connections; see max_runs',
            own_runs, all_runs, connections) END;
END
$$;

CREATE OR REPLACE FUNCTION intake._round_start(run intake._run) RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN coalesce(run.round_started_at, run.started_at);

CREATE OR REPLACE FUNCTION intake._stands_for_job(run intake._run) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN NOT (run.is_repair OR run.is_refresh OR run.is_early)
    AND (NOT run.is_overlap OR run.has_begun OR run.outcome = 'failed');

CREATE OR REPLACE FUNCTION intake._unproven(run intake._run, job intake._job) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN nullif(run.unproven - job.found, '{}');

CREATE OR REPLACE FUNCTION intake._give_reason(run bigint, reason text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._run r SET reason = _give_reason.reason WHERE r.id = run AND r.reason IS NULL
$$;

CREATE OR REPLACE FUNCTION intake._require_runnable(job intake._job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unknown text := (
        SELECT min(f) FROM jsonb_array_elements_text(nullif(job.settings -> 'follows', 'null')) f
        WHERE NOT EXISTS (SELECT FROM intake._job j WHERE j.name = f));
    lost_child text := (
        SELECT min(o.name) FROM intake._output o
        WHERE o.job_id = job.id AND o.parent IS NOT NULL
          AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = o.target));
BEGIN
    IF job.target_name IS NOT NULL
        AND NOT EXISTS (
            SELECT FROM intake._output o JOIN pg_class c ON c.oid = o.target WHERE (o.job_id, o.name) = (job.id, ''))
    THEN
        PERFORM intake._fail('undefined_table',
            format('table %s, the target of job "%s", no longer exists', job.target_name, job.name),
            'Create it and call intake.define_job again, or call intake.drop_job.');
    ELSIF lost_child IS NOT NULL THEN
        PERFORM intake._fail('undefined_table',
            format('the table of child "%s" of job "%s" no longer exists', lost_child, job.name),
            'Create it and call intake.define_child again, or call intake.drop_child.');
    ELSIF unknown IS NOT NULL THEN
        PERFORM intake._fail('undefined_object',
            format('job "%s" follows "%s", which does not exist', job.name, unknown),
            'Define that job first.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._stored_job(wanted integer) RETURNS intake._job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT j FROM intake._job j WHERE j.id BETWEEN wanted AND wanted ORDER BY j.id DESC LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION intake._stored_run(wanted bigint) RETURNS intake._run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT r FROM intake._run r WHERE r.id BETWEEN wanted AND wanted ORDER BY r.id DESC LIMIT 1);
END
$$;

CREATE TABLE intake._lot (
    nonce uuid PRIMARY KEY,
    job_id integer NOT NULL,
    run_id bigint NOT NULL,
    reserved_at timestamptz NOT NULL,
    partitions bigint[] NOT NULL,
    revisions integer[] NOT NULL
);

CREATE INDEX ON intake._lot (job_id);

CREATE OR REPLACE VIEW intake._reservation AS
SELECT l.nonce, l.job_id, l.run_id, l.reserved_at, r.partition_id, r.revision
FROM intake._lot l, ROWS FROM (pg_catalog.unnest(l.partitions), pg_catalog.unnest(l.revisions))
    r(partition_id, revision);

CREATE OR REPLACE VIEW intake._holding AS
SELECT p.job_id, p.claimed_by AS run_id, p.name, p.state FROM intake._partition p WHERE p.claimed_by IS NOT NULL
UNION ALL
SELECT r.job_id, r.run_id, p.name, p.state FROM intake._reservation r, LATERAL (
    SELECT s.name, s.state FROM intake._partition s WHERE (s.id, s.revision) = (r.partition_id, r.revision) OFFSET 0) p;

CREATE OR REPLACE FUNCTION intake._reservations(nonces uuid[]) RETURNS intake._lot[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT l FROM intake._lot l WHERE l.nonce = ANY (nonces));
END
$$;

CREATE OR REPLACE FUNCTION intake._reserve(reservation intake._lot) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM intake._lot l WHERE (l.job_id, l.run_id) = (reservation.job_id, reservation.run_id) AND NOT EXISTS (
        SELECT FROM unnest(l.partitions, l.revisions) r(id, revision), LATERAL (
            SELECT FROM intake._partition p WHERE (p.id, p.revision) = (r.id, r.revision) OFFSET 0) holds);
    INSERT INTO intake._lot SELECT reservation.*;
END
$$;

CREATE TABLE intake._refresh_request (
    job_id integer NOT NULL,
    id uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid(),
    partition text,
    asked_at timestamptz NOT NULL,
    PRIMARY KEY (job_id, id)
);

CREATE OR REPLACE FUNCTION intake._refresh(job text, partition text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted intake._job := intake._named_job(job);
BEGIN
    IF wanted.target_name IS NULL THEN
        PERFORM intake._fail('feature_not_supported', format('job "%s" has no table', job),
            'Refresh a job that reads a source.');
    ELSIF partition IS NOT NULL AND wanted.settings ->> 'each_case' IS NOT NULL THEN
        PERFORM intake._fail('feature_not_supported', format('job "%s" asks case by case', job),
            'Refresh the whole job.');
    ELSIF octet_length(partition) NOT BETWEEN 1 AND 1100 THEN
        PERFORM intake._fail('invalid_parameter_value', 'partition must have 1 to 1100 bytes', 'Give NULL for all.');
    ELSIF wanted.listed_from IS DISTINCT FROM 'relation' THEN
        PERFORM intake._require_partition(wanted.id, job, partition);
    END IF;
    INSERT INTO intake._refresh_request (job_id, partition, asked_at) VALUES (wanted.id, partition, intake._now());
    -- Transactions that notify commit one after another, and cannot be prepared. So only one at a time does, and a
    -- collector finds the requests of the others at its next look.
    IF current_setting('max_prepared_transactions') = '0'
        AND pg_try_advisory_xact_lock(intake._lock_class('refresh'), 0)
    THEN
        PERFORM pg_notify('intake_refresh', '');
    END IF;
    IF partition IS NOT NULL THEN
        RETURN 1;
    END IF;
    RETURN count(*) FROM intake._partition p WHERE p.job_id = wanted.id AND p.unlisted_at IS NULL AND NOT p.is_final;
END
$$;

CREATE OR REPLACE FUNCTION intake.refresh(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_emitter';

COMMENT ON FUNCTION intake.refresh
IS 'Makes one partition, or all of a job''s, due once this transaction commits. Returns how many that are.';

CREATE OR REPLACE FUNCTION intake._has_requests(job_id integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM intake._refresh_request r WHERE r.job_id = job_id);
END
$$;

CREATE OR REPLACE FUNCTION intake._take_requests(job_id integer) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    names text[];
BEGIN
    WITH taken AS (DELETE FROM intake._refresh_request r WHERE r.job_id = job_id RETURNING r.partition)
    SELECT ARRAY(SELECT DISTINCT t.partition FROM taken t) INTO names;
    RETURN names;
END
$$;

CREATE OR REPLACE FUNCTION intake._has_met_refresh(p intake._partition) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN p.unlisted_at IS NOT NULL
    OR p.state IN ('complete', 'failed') AND coalesce(p.pass_started_at BETWEEN p.refreshed_at AND p.settled_at, false);

CREATE OR REPLACE FUNCTION intake._awaits_refresh(p intake._partition) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN NOT (intake._has_met_refresh(p) OR p.state = 'failed' AND p.settled_at >= p.refreshed_at);

CREATE OR REPLACE FUNCTION intake._refreshed_ids(run intake._run) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT p.id FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.refreshed_at > run.refreshes_after AND p.refreshed_at <= run.started_at
          AND intake._awaits_refresh(p)
        ORDER BY p.job_id, p.refreshed_at);
END
$$;

CREATE OR REPLACE FUNCTION intake._refreshes_taken_until(job_id integer) RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN coalesce(max(r.started_at), '-infinity') FROM intake._run r
    WHERE r.job_id = job_id AND r.outcome = 'running' AND CASE WHEN r.is_refresh THEN intake._is_live(r.id) END;
END
$$;

CREATE OR REPLACE FUNCTION intake._has_refreshes(job_id integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    after timestamptz := intake._refreshes_taken_until(job_id);
BEGIN
    PERFORM FROM intake._partition p
    WHERE p.job_id = job_id AND p.refreshed_at > after AND intake._awaits_refresh(p)
      AND (p.claimed_by IS NULL OR NOT intake._is_live(p.claimed_by)) AND (p.id, p.revision) NOT IN (
          SELECT r.partition_id, r.revision FROM intake._reservation r
          WHERE r.job_id = job_id AND r.run_id IN (SELECT l.id FROM intake._live_run l))
    ORDER BY p.job_id, p.refreshed_at LIMIT 1;
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION intake._next_refreshed_job(after integer) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
BEGIN
    RETURN least(
        (SELECT r.job_id FROM intake._refresh_request r WHERE r.job_id > after ORDER BY r.job_id LIMIT 1),
        (SELECT p.job_id FROM intake._partition p WHERE p.job_id > after AND p.refreshed_at IS NOT NULL
         ORDER BY p.job_id, p.refreshed_at LIMIT 1));
END
$$;

CREATE OR REPLACE FUNCTION intake._cron_time(schedule text, zone text, moment timestamptz, is_next boolean) RETURNS timestamptz
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'intake_cron_time';

CREATE OR REPLACE FUNCTION intake._scheduled_time(settings jsonb, moment timestamptz, is_next boolean) RETURNS timestamptz
LANGUAGE sql STABLE RETURN intake._cron_time(settings ->> 'schedule', settings ->> 'zone', moment, is_next);

CREATE OR REPLACE FUNCTION intake._less_slack(period interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN period - least(period / 10, interval '5 minutes');

CREATE OR REPLACE FUNCTION intake._due_cutoff(settings jsonb, moment timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN least(moment, moment - intake._less_slack((settings ->> 'refresh_every')::interval),
        intake._scheduled_time(settings, moment, false));
END
$$;

CREATE OR REPLACE FUNCTION intake._refresh_interval(version text, refresh_every interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN coalesce(refresh_every, CASE WHEN version IS NULL THEN interval '0' END);

CREATE OR REPLACE VIEW intake._seen_partition AS
SELECT j.name AS job, j.target_name, j.resolved, j.is_own, j.reads_target, p.*,
    CASE WHEN j.is_own THEN p.name ELSE intake._public_name(p.id, p.name, p.variables, j.settings) END AS shown
FROM intake._seen_job j, LATERAL (
    SELECT *, (SELECT (j.resolved ->> 'refresh_every')::interval) AS refresh_every,
        (SELECT intake._due_cutoff(j.resolved, intake._now())) AS cutoff
    FROM intake._partition l WHERE l.job_id BETWEEN j.id AND j.id AND l.unlisted_at IS NULL OFFSET 0
) p;

CREATE OR REPLACE VIEW intake._next_due AS
SELECT j.id AS job_id, CASE WHEN s.settings ->> 'schedule' IS NULL OR j.schedule_met_at IS NULL THEN d.due
    ELSE intake._scheduled_time(s.settings,
        greatest(j.schedule_met_at, CASE WHEN s.refresh_every IS NOT NULL THEN d.due END), true) END AS due_at
FROM intake._job j, LATERAL (
    SELECT r, (r ->> 'refresh_every')::interval FROM intake._settings('job', j.settings) r OFFSET 0
) s(settings, refresh_every), LATERAL (
    SELECT min(CASE WHEN p.state <> 'complete' OR p.is_due_again THEN coalesce(p.settled_at, j.defined_at)
        WHEN NOT p.is_final AND coalesce(s.refresh_every < interval '100 years', true)
        THEN coalesce(p.rested_from, p.settled_at)
            + intake._less_slack(intake._refresh_interval(p.version, s.refresh_every)) END)
    FROM intake._partition p WHERE p.job_id BETWEEN j.id AND j.id AND p.unlisted_at IS NULL
) d(due);

CREATE OR REPLACE FUNCTION intake._not_due_until(settings jsonb, due timestamptz) RETURNS text LANGUAGE sql STABLE
RETURN 'not due until ' || intake._spell_time(due, settings ->> 'zone');

CREATE OR REPLACE FUNCTION intake._retry_wait(failures bigint, longest interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN least(interval '1 second' * 2 ^ least(failures, 20), longest);

CREATE OR REPLACE FUNCTION intake._period_end(settings jsonb, every interval, began timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    longest numeric := extract(epoch FROM every);
    rest numeric := coalesce(nullif(extract(epoch FROM (settings ->> 'refresh_every')::interval), 0), longest);
BEGIN
    RETURN CASE WHEN settings ->> 'schedule' IS NULL THEN began + make_interval(secs => rest / ceil(rest / longest))
        ELSE coalesce(intake._scheduled_time(settings, began, true), 'infinity') END;
END
$$;

CREATE OR REPLACE FUNCTION intake._has_unread(job_id integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = job_id AND p.state = 'new' AND p.unlisted_at IS NULL AND p.refreshed_at IS NULL);
END
$$;

CREATE OR REPLACE FUNCTION intake._next_run(
    job intake._job, every interval, moment timestamptz, OUT due_at timestamptz, OUT period_began_at timestamptz,
    OUT has_failed boolean
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    last intake._run;
    failures bigint := 0;
    failed_at timestamptz;
    earlier intake._run;
BEGIN
    FOR earlier IN
        SELECT * FROM intake._run r WHERE r.job_id BETWEEN job.id AND job.id ORDER BY r.job_id DESC, r.id DESC
    LOOP
        IF earlier.is_refresh AND last.id IS NULL
            AND (earlier.outcome <> 'completed' OR earlier.followup = 'not_reached')
            AND (earlier.outcome <> 'running' OR NOT intake._is_live(earlier.id))
        THEN
            failed_at := coalesce(earlier.finished_at, earlier.seen_at);
        END IF;
        CONTINUE WHEN NOT intake._stands_for_job(earlier);
        IF earlier.outcome = 'running' AND intake._is_live(earlier.id) THEN
            RETURN;
        ELSIF last.id IS NULL THEN
            last := earlier;
        END IF;
        -- A run that could not start has no tick, and has begun no period.
        IF period_began_at IS NULL AND earlier.tick_at IS NOT NULL THEN
            period_began_at := coalesce(earlier.period_began_at, earlier.started_at);
        END IF;
        EXIT WHEN earlier.outcome = 'completed' OR failures = 20;
        failures := failures + 1;
    END LOOP;
    due_at := coalesce(intake._period_end(intake._settings('job', job.settings), every, period_began_at), moment);
    has_failed := failures > 0 OR failed_at IS NOT NULL;
    IF due_at <= moment THEN
        due_at := moment;
        period_began_at := NULL;
    ELSIF failures > 0 THEN
        due_at := least(due_at, coalesce(last.finished_at, last.seen_at) + intake._retry_wait(failures, every));
    ELSIF failed_at IS NOT NULL THEN
        due_at := least(due_at, failed_at + intake._retry_wait(1, every));
    -- Only after it has been reopened, or defined anew, are its partitions looked through.
    ELSIF job.schedule_met_at IS NULL AND intake._has_unread(job.id) THEN
        due_at := moment;
    END IF;
END
$$;

CREATE TYPE intake.due_job AS (job text, wait interval);

COMMENT ON TYPE intake.due_job IS 'How long until a job is to be started; NULL while a run of it is going on.';

CREATE OR REPLACE FUNCTION intake._due_jobs(jobs text[], every interval) RETURNS SETOF intake.due_job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    moment timestamptz := intake._now();
BEGIN
    IF (every BETWEEN '1 millisecond' AND '10 years') IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'every must be from 1 millisecond to 10 years',
            'Leave it out for an hour.');
    END IF;
    RETURN QUERY
    SELECT n.job, CASE WHEN j.id IS NULL THEN '0' WHEN d.due_at <= moment THEN '0'
        WHEN d.due_at IS NOT NULL THEN least(d.due_at, moment + interval '10 years') - moment END
    FROM unnest(jobs) WITH ORDINALITY n(job, place)
    LEFT JOIN LATERAL (SELECT l.id, l FROM intake._job l WHERE l.name = n.job OFFSET 0) j(id, stored) ON true,
        intake._next_run(j.stored, every, moment) d
    ORDER BY n.place;
END
$$;

CREATE OR REPLACE FUNCTION intake.due_jobs(jobs text[], every interval DEFAULT '1 hour') RETURNS SETOF intake.due_job
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.due_jobs IS 'When each of these jobs is next to be started, with the setting every.';

CREATE OR REPLACE FUNCTION intake._may_refresh(job intake._job) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    earlier intake._run;
    failures bigint := 0;
    failed_at timestamptz;
BEGIN
    FOR earlier IN
        SELECT * FROM intake._run r WHERE r.job_id BETWEEN job.id AND job.id AND r.outcome <> 'running'
        ORDER BY r.job_id DESC, r.id DESC LIMIT 6
    LOOP
        EXIT WHEN CASE WHEN earlier.outcome = 'completed' OR earlier.followup = 'failed' OR earlier.is_overlap THEN true
            WHEN earlier.outcome = 'incomplete'
                THEN earlier.outages_in_a_row < (intake._settings('job', job.settings) ->> 'breaker')::integer END;
        failures := failures + 1;
        failed_at := greatest(failed_at, earlier.finished_at);
    END LOOP;
    RETURN failures = 0 OR failed_at + intake._retry_wait(failures - 1, '1 minute') <= intake._now();
END
$$;

CREATE OR REPLACE FUNCTION intake._due_refreshes() RETURNS text[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_id integer := 0;
    job intake._job;
    due text[] := '{}';
BEGIN
    LOOP
        job_id := intake._next_refreshed_job(job_id);
        EXIT WHEN job_id IS NULL;
        job := intake._stored_job(job_id);
        CONTINUE WHEN job.id IS NULL OR NOT intake._caller_acts_for(job.owner);
        IF (intake._has_requests(job.id) OR intake._has_refreshes(job.id)) AND intake._may_refresh(job) THEN
            due := due || job.name;
        END IF;
    END LOOP;
    RETURN due;
END
$$;

CREATE OR REPLACE FUNCTION intake.due_refreshes() RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.due_refreshes IS 'The caller''s jobs for which a run with the setting refresh is due.';

CREATE OR REPLACE FUNCTION intake._tables_before(targets regclass[], relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE earlier(id) AS (
            SELECT relation::oid WHERE relation IS NOT NULL
            UNION SELECT k.confrelid FROM pg_constraint k WHERE k.conrelid = ANY (targets::oid[]) AND k.contype = 'f'
            UNION SELECT b.id FROM earlier e, LATERAL (
                SELECT i.inhrelid FROM pg_inherits i WHERE i.inhparent = e.id
                UNION ALL SELECT d.refobjid FROM pg_rewrite w JOIN pg_depend d
                    ON (d.classid, d.objid, d.refclassid) = (w.tableoid, w.oid, 'pg_class'::regclass)
                WHERE w.ev_class = e.id AND w.ev_type = '1') b(id)
        )
        SELECT e.id::regclass FROM earlier e);
END
$$;

CREATE OR REPLACE FUNCTION intake.tables_before(targets regclass[], relation regclass DEFAULT NULL) RETURNS regclass[]
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.tables_before
IS 'What is to be filled before a job: the tables that its targets refer to, and those behind its partitions.';

CREATE OR REPLACE FUNCTION intake._full_since_variable(settings jsonb) RETURNS jsonb
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_full_since_variable';

CREATE OR REPLACE FUNCTION intake._spell_mark(mark jsonb) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT CASE WHEN mark -> 'is_time' = 'true'
        THEN to_jsonb(to_timestamp(div(point, 1000000)) + mod(point, 1000000) * interval '1 microsecond') #>> '{}'
        ELSE point::text END
    FROM (SELECT (mark ->> 'level')::numeric) m(point)
$$;

CREATE OR REPLACE FUNCTION intake._mark_basis(settings jsonb, columns jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_array(since -> 'column', since -> 'next', since -> 'start', columns -> (since ->> 'column'))
    FROM (SELECT intake._settings('job', settings) -> 'since' WHERE settings ->> 'since' IS NOT NULL) s(since)
$$;

CREATE TABLE intake._pending_deletion (
    partition_id bigint,
    id bigint GENERATED BY DEFAULT AS IDENTITY,
    output text NOT NULL,
    -- The names and types of the key and scope columns when the rows were found.
    shape text NOT NULL,
    rows text[] NOT NULL,
    total integer NOT NULL,
    done integer NOT NULL DEFAULT 0,
    PRIMARY KEY (partition_id, id)
);

CREATE OR REPLACE FUNCTION intake._forget_listings(partitions bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM intake._listing l WHERE l.partition_id = ANY (partitions) AND l.output NOT LIKE E'%\n$unsettled';
    DELETE FROM intake._pending_deletion d WHERE d.partition_id = ANY (partitions);
END
$$;

CREATE OR REPLACE FUNCTION intake._settle_listings(partition_id bigint) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM intake._listing l WHERE l.partition_id = $1 AND l.output LIKE E'%\n$unsettled'
$$;

CREATE OR REPLACE FUNCTION intake._keep_listings(listings intake._listing[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO intake._listing (partition_id, output, scopes, digests, scope_digests, is_rereading, old_digests)
    SELECT l.partition_id, l.output, l.scopes, l.digests, l.scope_digests, l.is_rereading, l.old_digests
    FROM unnest(listings) l;
END
$$;

CREATE OR REPLACE FUNCTION intake._listed_keys(partition_id bigint, output text, OUT first bytea, OUT second bytea, OUT old bytea)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    SELECT string_agg(l.digests, '') FILTER (WHERE NOT l.is_rereading),
        string_agg(l.digests, '') FILTER (WHERE l.is_rereading), string_agg(l.old_digests, '')
    INTO first, second, old FROM intake._listing l WHERE (l.partition_id, l.output) = (partition_id, output);
END
$$;

CREATE OR REPLACE FUNCTION intake._listed_scopes(partition_id bigint, output text, OUT by_page json, OUT digests bigint[])
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH pages AS (SELECT l.scopes, l.scope_digests FROM intake._listing l WHERE (l.partition_id, l.output) = ($1, $2))
    SELECT to_json(ARRAY(SELECT p.scopes FROM pages p)), ARRAY(SELECT DISTINCT unnest(p.scope_digests) FROM pages p)
$$;

CREATE OR REPLACE FUNCTION intake._listed_after(
    partition_id bigint, output text, is_rereading boolean, after bigint,
    OUT goes_on boolean, OUT last_id bigint, OUT digests bytea
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    goes_on := EXISTS (SELECT FROM intake._listing l WHERE (l.partition_id, l.id) = (partition_id, after));
    after := CASE WHEN goes_on THEN after ELSE 0 END;
    SELECT coalesce(max(l.id), after), string_agg(l.digests, '') INTO last_id, digests FROM intake._listing l
    WHERE (l.partition_id, l.output, l.is_rereading) = (partition_id, output, is_rereading) AND l.id > after;
END
$$;

CREATE OR REPLACE FUNCTION intake._note_outside(partition_id bigint, has_failed boolean) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_note_outside';

CREATE OR REPLACE FUNCTION intake._release_claims(run bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL, revision = intake._next_revision(p.revision)
    WHERE p.claimed_by = run;
    DELETE FROM intake._lot l WHERE l.run_id = run;
END
$$;

CREATE OR REPLACE FUNCTION intake._reset_partitions(job_id integer, ids bigint[], is_full boolean DEFAULT true) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    listed bigint;
BEGIN
    WITH reset AS (
        UPDATE intake._partition p
        SET state = 'new', is_final = false, was_final = p.was_final OR p.is_final,
            checkpoint = NULL, claimed_by = NULL, nonce = NULL, failures = 0,
            records_by_output = '{}', pass_stage = NULL, pass_variables = NULL, pass_evidence = NULL,
            pass_verdict = NULL, resumed_at = NULL, pass_since = NULL, edition = NULL, pass_edition = NULL,
            full_pass_at = CASE WHEN NOT is_full THEN p.full_pass_at END, revision = intake._next_revision(p.revision)
        WHERE p.job_id = job_id AND p.id = ANY (ids)
        RETURNING p.unlisted_at
    )
    SELECT count(*) INTO listed FROM reset WHERE unlisted_at IS NULL;
    PERFORM intake._forget_listings(ids);
    IF is_full AND listed > 0 THEN
        UPDATE intake._job j SET schedule_met_at = NULL WHERE j.id = job_id AND j.schedule_met_at IS NOT NULL;
    END IF;
    RETURN listed;
END
$$;

CREATE OR REPLACE FUNCTION intake._forget_marks(job_id integer) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET mark = NULL WHERE p.job_id = _forget_marks.job_id AND p.mark IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION intake._unsettle_windows(ids bigint[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET is_final = false, was_final = true
    WHERE p.id = ANY (ids) AND p.is_final AND (p.pass_started_at >= p.final_after) IS NOT TRUE
$$;

CREATE OR REPLACE FUNCTION intake._allow_deleting(windows bigint[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET was_final = false WHERE p.id = ANY (windows) AND p.was_final
$$;

CREATE OR REPLACE FUNCTION intake._forget_peaks(ids bigint[], output text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET peaks = p.peaks - output WHERE p.id = ANY (ids) AND p.peaks ? output
$$;

CREATE OR REPLACE FUNCTION intake._mark_refreshed(job_id integer, names text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := intake._now();
BEGIN
    IF array_position(names, NULL) IS NOT NULL THEN
        UPDATE intake._partition p SET refreshed_at = moment
        WHERE p.job_id = job_id AND p.unlisted_at IS NULL AND NOT p.is_final;
    END IF;
    UPDATE intake._partition p SET refreshed_at = moment, is_final = false, was_final = p.was_final OR p.is_final
    WHERE p.id = ANY (ARRAY(SELECT intake._partition_id(job_id, n) FROM unnest(names) n));
END
$$;

CREATE OR REPLACE FUNCTION intake._close_refreshes(run intake._run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE intake._partition c SET refreshed_at = NULL WHERE c.id = ANY (ARRAY(
        SELECT p.id FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.refreshed_at > coalesce(run.refreshes_after, '-infinity')
          AND p.claimed_by IS NULL AND intake._has_met_refresh(p)
        ORDER BY p.job_id, p.refreshed_at FOR NO KEY UPDATE SKIP LOCKED));
END
$$;

CREATE TABLE intake._written (
    job_id integer,
    -- Pages take turns, so their ids are committed in order.
    id bigint GENERATED BY DEFAULT AS IDENTITY,
    run_id bigint NOT NULL,
    output text NOT NULL,
    written_at timestamptz NOT NULL,
    words bytea NOT NULL,
    PRIMARY KEY (job_id, id)
);

ALTER TABLE intake._written ALTER COLUMN words SET STORAGE EXTERNAL;

CREATE OR REPLACE FUNCTION intake._note_written(job_id integer, run bigint, output text, words bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO intake._written VALUES (job_id, DEFAULT, run, output, intake._now(), words);
END
$$;

CREATE OR REPLACE FUNCTION intake._written_elsewhere(
    job_id integer, run bigint, output text, after_id bigint, OUT last_id bigint, OUT words bytea
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    SELECT max(w.id), string_agg(w.words, '') FILTER (WHERE w.run_id <> run AND w.output = output) INTO last_id, words
    FROM intake._written w WHERE w.job_id = job_id AND w.id > after_id;
END
$$;

CREATE OR REPLACE FUNCTION intake._forget_run(run bigint) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_forget_run';

CREATE OR REPLACE FUNCTION intake._forget_written(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    DELETE FROM intake._written w
    WHERE w.job_id = job_id AND (w.written_at < intake._now() - interval '7 days' OR NOT EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = job_id AND p.unlisted_at IS NULL
          AND (p.checkpoint IS NOT NULL OR p.during IS NOT NULL AND p.state <> 'complete')));
END
$$;

CREATE OR REPLACE FUNCTION intake._forget_progress(job_id integer, why text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._job j SET forgotten = why WHERE j.id = job_id AND EXISTS (
        SELECT FROM intake._partition p WHERE p.job_id = job_id
          AND (p.is_final OR num_nonnulls(p.mark, p.pass_version, p.edition, p.checkpoint) > 0));
    PERFORM intake._forget_marks(job_id);
    PERFORM intake._reset_partitions(job_id, ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = job_id));
    DELETE FROM intake._written w WHERE w.job_id = job_id;
END
$$;

CREATE OR REPLACE FUNCTION intake._forget_unless_kept(job_id integer, why text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._forget_progress(job_id, why)
    WHERE NOT (intake._stored_job(job_id)).settings @> '{"keep_progress": true}'
$$;

CREATE OR REPLACE FUNCTION intake._has_progress(job_id integer) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM intake._partition p JOIN intake._job j ON j.id = p.job_id
        WHERE j.id = _has_progress.job_id AND (p.is_final OR num_nonnulls(p.mark, p.pass_version, p.checkpoint) > 0
            OR p.state = 'complete' AND j.settings ->> 'refresh_every' IS NOT NULL))
$$;

CREATE OR REPLACE FUNCTION intake._witnesses(job_id integer, output text) RETURNS jsonb LANGUAGE sql
RETURN (SELECT o.witnesses FROM intake._output o WHERE (o.job_id, o.name) = (_witnesses.job_id, output));

CREATE OR REPLACE FUNCTION intake._note_testimony(
    job_id integer, output text, storage bigint, is_lost boolean, witnesses jsonb, moment timestamptz
) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._output o
    SET storage = coalesce(storage, o.storage),
        witnesses = coalesce(witnesses, CASE WHEN NOT is_lost THEN o.witnesses END),
        witnessed_at = CASE WHEN witnesses IS NOT NULL THEN moment WHEN NOT is_lost THEN o.witnessed_at END
    WHERE (o.job_id, o.name) = (job_id, output) AND (is_lost AND storage = o.storage) IS NOT TRUE;
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION intake._find_loss(job intake._job, has_crashed boolean) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_find_loss';

CREATE UNLOGGED TABLE intake._since_crash (job_id integer PRIMARY KEY);

CREATE OR REPLACE FUNCTION intake._check_tables(job intake._job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    has_crashed boolean;
BEGIN
    INSERT INTO intake._since_crash
    WITH RECURSIVE tables(id) AS (
        SELECT o.target::oid FROM intake._output o WHERE o.job_id = job.id
        UNION SELECT i.inhrelid FROM tables t JOIN pg_inherits i ON i.inhparent = t.id
    )
    SELECT job.id FROM tables t WHERE (SELECT c.relpersistence FROM pg_class c WHERE c.oid = t.id) = 'u' LIMIT 1
    ON CONFLICT DO NOTHING;
    has_crashed := FOUND;
    PERFORM intake._forget_unless_kept(job.id, why) FROM intake._find_loss(job, has_crashed) why WHERE why IS NOT NULL;
END
$$;

CREATE TABLE intake._candidate (
    partition_id bigint,
    case_key text COLLATE "C",
    output text,
    -- The names and types of the key and scope columns when the rows were found.
    shape text NOT NULL,
    digests bytea NOT NULL,
    PRIMARY KEY (partition_id, case_key, output)
);

CREATE OR REPLACE FUNCTION intake._candidates(partition_id bigint, case_key text) RETURNS intake._candidate[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT c FROM intake._candidate c WHERE (c.partition_id, c.case_key) = ($1, $2 COLLATE "C"))
$$;

CREATE OR REPLACE FUNCTION intake._keep_candidates(candidates intake._candidate[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM intake._candidate c USING unnest(candidates) n
    WHERE (c.partition_id, c.case_key) = (n.partition_id, n.case_key);
    INSERT INTO intake._candidate SELECT * FROM unnest(candidates);
$$;

CREATE OR REPLACE FUNCTION intake._has_budget(source text) RETURNS boolean LANGUAGE sql
RETURN EXISTS (SELECT FROM intake._source s WHERE s.name = source AND s.settings ->> 'budget' IS NOT NULL);

CREATE OR REPLACE FUNCTION intake._reap_runs(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    dead bigint;
BEGIN
    FOR dead IN
        UPDATE intake._run r SET outcome = 'abandoned', reason = 'its connection is gone', finished_at = r.seen_at
        WHERE r.job_id = job_id AND r.outcome = 'running' AND r.id NOT IN (SELECT l.id FROM intake._live_run l)
        RETURNING r.id
    LOOP
        PERFORM intake._release_claims(dead);
    END LOOP;
END
$$;

CREATE TYPE intake._own_run AS (run intake._run, job intake._job, settings jsonb);

CREATE OR REPLACE FUNCTION intake._goes_on(run intake._run) RETURNS boolean LANGUAGE sql
RETURN coalesce(run.outcome = 'running' AND (run.pid = pg_backend_pid() OR intake._is_live(run.id)), false);

CREATE OR REPLACE FUNCTION intake._running(run bigint) RETURNS intake._own_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._run := intake._stored_run(run);
    job intake._job;
BEGIN
    IF stored.id IS NULL THEN
        PERFORM intake._fail('undefined_object', format('run %s does not exist', coalesce(run::text, 'NULL')),
            'Start one with intake.start_run.');
    END IF;
    job := intake._require_owner(intake._stored_job(stored.job_id));
    PERFORM intake._share_job(job.id);
    IF NOT intake._goes_on(stored) THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('run %s is over: it is %s', run, coalesce(nullif(stored.outcome, 'running'), 'abandoned')),
            'Start another with intake.start_run, and keep that session open until intake.finish_run.');
    END IF;
    RETURN (stored, job, intake._settings('job', job.settings));
END
$$;

CREATE OR REPLACE FUNCTION intake._heartbeat(run bigint) RETURNS interval
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lease interval := (intake._running(run)).settings ->> 'lease';
BEGIN
    PERFORM intake._end_session_after(lease);
    UPDATE intake._run r SET has_lease = true, seen_at = intake._now() WHERE r.id = run;
    RETURN least(lease / 4, interval '1 minute');
END
$$;

CREATE OR REPLACE FUNCTION intake.heartbeat(run bigint) RETURNS interval LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.heartbeat
IS 'Has the server end this session if it is silent for the job''s lease. Returns when to call again.';

CREATE OR REPLACE FUNCTION intake._listed_partitions(partitions jsonb, is_checked boolean DEFAULT true)
RETURNS TABLE (name text, place bigint, variables jsonb, version text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wrong jsonb;
BEGIN
    IF partitions IS NULL THEN
        RETURN QUERY SELECT NULL, 1::bigint, '{}'::jsonb, NULL;
        RETURN;
    END IF;
    IF jsonb_typeof(partitions) <> 'array' THEN
        wrong := partitions;
    ELSIF is_checked THEN
        SELECT e INTO wrong FROM jsonb_array_elements(partitions) e
        WHERE jsonb_typeof(coalesce(e -> 'name', e)) NOT IN ('string', 'number')
           OR octet_length(coalesce(e -> 'name', e) #>> '{}') NOT BETWEEN 1 AND 1000
           OR jsonb_typeof(e -> 'columns') <> 'object'
           OR CASE WHEN jsonb_typeof(e) = 'object' THEN e - '{name,columns,version}'::text[] <> '{}' END
        LIMIT 1;
    END IF;
    IF wrong IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value', format('invalid partition: %s', left(wrong::text, 200)),
            'Give an array of names of 1 to 1000 bytes, or of objects with "name" and optionally "columns" and '
            '"version".');
    END IF;
    RETURN QUERY
    SELECT DISTINCT ON (n.name) n.name, e.place,
        jsonb_build_object('partition', n.name)
            || coalesce((
                SELECT jsonb_object_agg('partition.' || c.key, c.value) FROM jsonb_each(e.item -> 'columns') c), '{}'),
        e.item ->> 'version'
    FROM jsonb_array_elements(partitions) WITH ORDINALITY e(item, place),
        LATERAL (SELECT coalesce(e.item -> 'name', e.item) #>> '{}') n(name)
    ORDER BY n.name, e.place;
END
$$;

CREATE OR REPLACE FUNCTION intake._partitions_query(
    relation regclass, key text[], version text, columns text[], condition text DEFAULT 'true'
) RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing text := (
        SELECT min(c) FROM unnest(key || columns || version) c
        WHERE NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = relation AND a.attname = c AND a.attnum > 0));
    key_list text := (SELECT string_agg(format('r.%I', k), ', ') FROM unnest(key) k);
BEGIN
    IF relation IS NULL OR key_list IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'partitions_from needs a relation and a key',
            HINT = 'Name the columns that tell its rows apart.';
    ELSIF missing IS NOT NULL THEN
        RAISE undefined_column USING MESSAGE = format('column "%s" of relation %s does not exist', missing, relation),
            HINT = 'Check its spelling and case.';
    END IF;
    -- Escaping keeps ("a/b", "c") apart from ("a", "b/c").
    RETURN format(
        $q$SELECT DISTINCT ON (%1$s)
            ARRAY[jsonb_build_object('name', concat_ws('/', %2$s), 'columns', %3$s, 'version', %4$s)::text]
        FROM %5$s r WHERE num_nulls(%1$s) = 0 AND concat(%1$s) <> '' AND (%7$s) ORDER BY %1$s %6$s$q$,
        key_list,
        (SELECT string_agg(format(CASE WHEN cardinality(key) = 1 THEN $e$to_jsonb(r.%I) #>> '{}'$e$
            ELSE $e$replace(replace(to_jsonb(r.%I) #>> '{}', '%%', '%%25'), '/', '%%2F')$e$ END, k), ', ')
            FROM unnest(key) k),
        (SELECT string_agg(DISTINCT format('jsonb_build_object(%L, r.%I)', c, c), ' || ')
            FROM unnest(key || columns) c),
        CASE WHEN version IS NULL THEN 'NULL' ELSE format($e$coalesce(to_jsonb(r.%I) #>> '{}', '')$e$, version) END,
        relation,
        CASE WHEN version IS NOT NULL THEN format(', r.%I DESC NULLS LAST', version) END, condition);
END
$$;

CREATE OR REPLACE FUNCTION intake._key_condition(relation regclass, key text[], names text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
DECLARE
    condition text;
    conditions text[] := '{false}';
BEGIN
    FOR condition IN
        SELECT (SELECT string_agg(format('r.%I = %L', u.name, u.part), ' AND ') FROM unnest(key, s.parts) u(name, part))
        FROM unnest(names) n, LATERAL (SELECT CASE WHEN cardinality(key) = 1 THEN ARRAY[n] ELSE ARRAY(
            SELECT replace(replace(e, '%2F', '/'), '%25', '%') FROM unnest(string_to_array(n, '/')) e) END) s(parts)
        WHERE cardinality(s.parts) = cardinality(key)
    LOOP
        BEGIN
            PERFORM intake._query_as_invoker(
                format('SELECT NULL::text[] FROM %s r WHERE false AND %s', relation, condition));
            conditions := conditions || condition;
        EXCEPTION WHEN data_exception THEN
            CONTINUE;
        END;
    END LOOP;
    RETURN array_to_string(conditions, ' OR ');
END
$$;

CREATE OR REPLACE FUNCTION intake._queried_items(query text) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT ('[' || array_to_string(intake._query_as_invoker(query), ',') || ']')::jsonb
$$;

CREATE OR REPLACE FUNCTION intake._queried_partitions(query text)
RETURNS TABLE (name text, place bigint, variables jsonb, version text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp ROWS 100000 AS $$
DECLARE
    before bigint := 0;
    items jsonb;
BEGIN
    PERFORM intake._queried_items('DECLARE intake_partitions NO SCROLL CURSOR FOR ' || query);
    LOOP
        items := intake._queried_items('FETCH 2000 FROM intake_partitions');
        EXIT WHEN items = '[]';
        RETURN QUERY SELECT l.name, before + l.place, l.variables, l.version
        FROM intake._listed_partitions(items, false) l;
        before := before + jsonb_array_length(items);
    END LOOP;
    PERFORM intake._queried_items('CLOSE intake_partitions');
END
$$;

CREATE OR REPLACE FUNCTION intake._partitions_from(relation regclass, key text[], version text, columns text[]) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
    SELECT intake._queried_items(intake._partitions_query(relation, key, version, columns))
$$;

CREATE OR REPLACE FUNCTION intake.partitions_from(
    relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL
) RETURNS jsonb LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.partitions_from
IS 'The rows of a table or view, as the partitions argument of define_partitions.';

CREATE OR REPLACE FUNCTION intake._first_partitions_from(relation regclass, key text[], version text, columns text[])
RETURNS jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._queried_items(intake._partitions_query(relation, key, version, columns) || ' LIMIT 10')
$$;

CREATE OR REPLACE FUNCTION intake.first_partitions_from(
    relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL
) RETURNS jsonb LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.first_partitions_from IS 'The first ten of partitions_from, for a preview.';

CREATE TABLE intake._held_deletion (
    partition_id bigint,
    case_key text[] COLLATE "C",
    output text,
    unlisted bigint NOT NULL,
    in_scope bigint NOT NULL,
    reason text NOT NULL,
    held_at timestamptz NOT NULL,
    is_released boolean NOT NULL DEFAULT false,
    held_by bigint,
    cause intake._hold_cause NOT NULL DEFAULT 'itself',
    CONSTRAINT _held_deletion_pkey PRIMARY KEY (partition_id, case_key, output)
);

CREATE OR REPLACE VIEW intake.held_deletions AS
SELECT p.job, p.shown AS partition,
    CASE WHEN p.is_own OR intake._may_read(o.target) THEN nullif(h.case_key, '{}') END COLLATE "default" AS case_key,
    o.target::regclass, h.unlisted, h.in_scope, h.reason, h.held_at, h.is_released AS released
FROM intake._seen_partition p,
    LATERAL (SELECT * FROM intake._held_deletion l WHERE l.partition_id = p.id OFFSET 0) h,
    LATERAL (SELECT l.target FROM intake._output l WHERE (l.job_id, l.name) = (p.job_id, h.output) OFFSET 0) o
-- Mostly there are none, and no partition need be read.
WHERE EXISTS (SELECT FROM intake._held_deletion);

COMMENT ON VIEW intake.held_deletions IS 'The rows that a pass would have deleted, and did not, by table.';

CREATE OR REPLACE FUNCTION intake._release_deletions(job text, partition text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    released bigint;
BEGIN
    PERFORM intake._require_partition(owned, job, partition);
    WITH marked AS (
        UPDATE intake._held_deletion h SET is_released = true FROM intake._partition p
        WHERE p.id = h.partition_id AND p.job_id = owned AND p.unlisted_at IS NULL
          AND p.name = coalesce(partition, p.name)
        RETURNING h.unlisted
    )
    SELECT coalesce(sum(m.unlisted), 0) INTO released FROM marked m;
    RETURN released;
END
$$;

CREATE OR REPLACE FUNCTION intake.release_deletions(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.release_deletions
IS 'Lets the next whole pass delete the rows that are held. Returns how many.';

CREATE TYPE intake._held AS (
    output text, unlisted bigint, in_scope bigint, is_released boolean, is_shared boolean, is_of_this_run boolean,
    run jsonb
);

CREATE OR REPLACE FUNCTION intake._holds(run bigint, partition_id bigint, case_key text) RETURNS intake._held[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT (h.output, h.unlisted, h.in_scope, h.is_released, h.cause = 'shared', (h.held_by = run) IS TRUE,
            CASE WHEN h.cause = 'run' THEN (intake._stored_run(h.held_by)).weights -> h.output END)::intake._held
        FROM intake._held_deletion h WHERE (h.partition_id, h.case_key) = ($2, $3::text[]))
$$;

CREATE OR REPLACE FUNCTION intake._hold_deletion(
    run bigint, partition_id bigint, case_key text, output text, unlisted bigint, in_scope bigint, reason text,
    cause intake._hold_cause, adds boolean
) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM intake._held_deletion h
    WHERE (h.partition_id, h.case_key, h.output) = ($2, $3::text[], $4) AND (adds AND h.held_by = run) IS NOT TRUE;
    INSERT INTO intake._held_deletion AS h
    VALUES (partition_id, case_key::text[], output, unlisted, in_scope, reason, intake._now(), false, run, cause)
    ON CONFLICT ON CONSTRAINT _held_deletion_pkey DO UPDATE
    SET (unlisted, in_scope, cause)
        = (h.unlisted + excluded.unlisted, h.in_scope + excluded.in_scope, greatest(h.cause, excluded.cause));
$$;

CREATE OR REPLACE FUNCTION intake._lessen_hold(run bigint, partition_id bigint, case_key text, output text, gone bigint)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._held_deletion h SET unlisted = greatest(h.unlisted - gone, 0)
    WHERE (h.partition_id, h.case_key, h.output) = ($2, $3::text[], $4) AND (h.is_released OR h.held_by <> run)
$$;

CREATE TYPE intake._redefinition AS (
    id bigint, name text, place bigint, variables jsonb, version text, during tstzrange, final_after timestamptz,
    is_outdated boolean
);

CREATE OR REPLACE FUNCTION intake._redefine(job_id integer, changes intake._redefinition[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    INSERT INTO intake._partition (job_id, name, place, variables, version, during, final_after)
    SELECT job_id, c.name, c.place, c.variables, c.version, c.during, c.final_after
    FROM unnest(changes) c WHERE c.id IS NULL;
    changes := ARRAY(SELECT c FROM unnest(changes) c WHERE c.id IS NOT NULL);
    IF cardinality(changes) = 0 THEN
        RETURN;
    END IF;
    -- One that returns to its list is read again, in full.
    PERFORM intake._reset_partitions(job_id, ARRAY(
        SELECT p.id FROM intake._partition p JOIN unnest(changes) c USING (id)
        WHERE c.name IS NOT NULL AND p.unlisted_at IS NOT NULL));
    UPDATE intake._partition p
    SET (place, variables, version, during, final_after, unlisted_at, revision)
        = (c.place, c.variables, c.version, c.during, c.final_after, NULL, intake._next_revision(p.revision))
    FROM unnest(changes) c WHERE p.id = c.id AND c.name IS NOT NULL;
    UPDATE intake._partition p SET unlisted_at = intake._now(), revision = intake._next_revision(p.revision)
    FROM unnest(changes) c WHERE p.id = c.id AND c.name IS NULL;
    PERFORM intake._unsettle_windows(ARRAY(SELECT c.id FROM unnest(changes) c WHERE c.during IS NOT NULL));
    PERFORM intake._reset_partitions(job_id, ARRAY(
        SELECT c.id FROM unnest(changes) c WHERE c.name IS NOT NULL AND c.is_outdated), false);
END
$$;

CREATE OR REPLACE FUNCTION intake._set_partitions(owned intake._job, partitions jsonb, query text, windows jsonb, among text[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan SET cursor_tuple_fraction = 1 SET jit = off AS $$
DECLARE
    kind intake._list_kind := CASE WHEN query IS NOT NULL OR among IS NOT NULL THEN 'relation'
        WHEN partitions IS NOT NULL OR windows IS NOT NULL THEN 'array' END;
    change intake._redefinition;
    changes intake._redefinition[] := '{}';
    too_long text;
BEGIN
    FOR change IN
        WITH listed AS (
            SELECT * FROM intake._listed_partitions(partitions) WHERE query IS NULL
            UNION ALL
            SELECT * FROM intake._queried_partitions(query) WHERE query IS NOT NULL
        ), wanted AS (
            SELECT coalesce(l.name || '/' || w.name, l.name, w.name, 'default') AS name,
                w.place * 4294967296 + l.place AS place, l.variables || w.variables AS variables, l.version, w.during,
                w.final_after
            FROM listed l, intake._windows(windows, intake._settings('job', owned.settings) ->> 'zone') w
        )
        SELECT p.id, w.name, w.place, w.variables, w.version, w.during, w.final_after,
            p.during IS DISTINCT FROM w.during OR p.state = 'complete' AND p.version IS DISTINCT FROM w.version
                -- Its rows may have gone with the row that listed it.
                OR p.unlisted_at IS NOT NULL
                -- A pass that 0.1.0 began has not kept its variables.
                OR p.checkpoint IS NOT NULL AND p.pass_stage IS NULL AND p.variables <> w.variables
        FROM wanted w FULL JOIN (
            SELECT * FROM intake._partition s WHERE s.job_id = owned.id AND among IS NULL
            UNION ALL SELECT s.* FROM unnest(among) a, LATERAL (
                SELECT * FROM intake._partition l WHERE (l.job_id, l.name) = (owned.id, a) OFFSET 0) s
        ) p ON p.name = w.name
        WHERE CASE WHEN w.name IS NULL THEN p.unlisted_at IS NULL
            ELSE (p.variables, p.version, p.during, p.final_after, p.unlisted_at)
                    IS DISTINCT FROM (w.variables, w.version, w.during, w.final_after, NULL)
                OR p.place <> w.place AND (p.place = 0 OR kind IS DISTINCT FROM 'relation'
                    AND p.state IN ('new', 'open')) END
        ORDER BY w.place
    LOOP
        IF octet_length(change.variables ->> 'partition') > 1000 THEN
            too_long := format('a row is left out of its partitions, since its key is over 1000 bytes: "%s..."',
                left(change.name, 60));
            CONTINUE;
        END IF;
        changes := changes || change;
        IF cardinality(changes) = 5000 THEN
            PERFORM intake._redefine(owned.id, changes);
            changes := '{}';
        END IF;
    END LOOP;
    PERFORM intake._redefine(owned.id, changes) WHERE cardinality(changes) > 0;
    UPDATE intake._job j SET (left_out, listed_from) = (too_long, kind)
    WHERE j.id = owned.id AND among IS NULL AND (owned.left_out, owned.listed_from) IS DISTINCT FROM (too_long, kind);
END
$$;

CREATE OR REPLACE FUNCTION intake._count_partitions(job_id integer) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT count(*) FROM intake._partition p WHERE p.job_id = _count_partitions.job_id AND p.unlisted_at IS NULL);
END
$$;

CREATE OR REPLACE FUNCTION intake._define_partitions(job text, partitions jsonb, windows jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    requested text[];
BEGIN
    -- Two drivers that start together would otherwise insert the same rows in different orders.
    PERFORM intake._lock_partitions(owned.id);
    requested := intake._take_requests(owned.id);
    -- Most jobs have no list and never had one, and comparing lists takes a plan of its own.
    IF num_nonnulls(partitions, windows, owned.listed_from) > 0 OR ARRAY['default'] <> ARRAY(
        SELECT p.name FROM intake._partition p WHERE p.job_id = owned.id AND p.unlisted_at IS NULL LIMIT 2)
    THEN
        PERFORM intake._set_partitions(owned, partitions, NULL, windows, NULL);
    END IF;
    PERFORM intake._mark_refreshed(owned.id, requested) WHERE requested <> '{}';
    RETURN intake._count_partitions(owned.id);
END
$$;

CREATE OR REPLACE FUNCTION intake.define_partitions(job text, partitions jsonb DEFAULT NULL, windows jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.define_partitions
IS 'Sets a job''s partitions: each of a list, in each date window up to now.';

CREATE OR REPLACE FUNCTION intake._define_partitions_from(
    job text, relation regclass, key text[], version text, columns text[], windows jsonb, refreshed boolean
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    longest_wait interval := intake._settings('job', owned.settings) ->> 'lock_timeout';
    query text := intake._partitions_query(relation, key, version, columns);
    requested text[];
    found_rows jsonb;
BEGIN
    PERFORM set_config('lock_timeout', least(extract(epoch FROM longest_wait) * 1000, 2147483647)::integer::text, true);
    PERFORM intake._lock_partitions(owned.id);
    requested := intake._take_requests(owned.id);
    IF refreshed AND windows IS NULL AND cardinality(requested) <= 1000 AND array_position(requested, NULL) IS NULL THEN
        found_rows := intake._queried_items(intake._partitions_query(
            relation, key, version, columns, intake._key_condition(relation, key, requested)));
        -- A key may have been spelled another way, such as a uuid in capitals.
        requested := ARRAY(SELECT unnest(requested) UNION SELECT r ->> 'name' FROM jsonb_array_elements(found_rows) r);
        PERFORM intake._set_partitions(owned, found_rows, NULL, NULL, requested);
    ELSE
        PERFORM intake._set_partitions(owned, NULL, query, windows, NULL);
    END IF;
    PERFORM intake._mark_refreshed(owned.id, requested) WHERE requested <> '{}';
    RETURN coalesce(jsonb_array_length(found_rows), intake._count_partitions(owned.id));
END
$$;

CREATE OR REPLACE FUNCTION intake.define_partitions_from(
    job text, relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL,
    windows jsonb DEFAULT NULL, refreshed boolean DEFAULT false
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.define_partitions_from
IS 'Sets a job''s partitions to the rows of a table or view, however many those are.';

CREATE OR REPLACE FUNCTION intake._reopen(job text, partition text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
    ids bigint[] := ARRAY(
        SELECT p.id FROM intake._partition p WHERE p.job_id = owned AND (partition IS NULL OR p.name = partition));
    listed bigint;
BEGIN
    PERFORM intake._lock_partitions(owned), intake._require_partition(owned, job, partition);
    listed := intake._reset_partitions(owned, ids);
    PERFORM intake._allow_deleting(ids);
    -- If all are read in one round, that shows anew which lines they share.
    DELETE FROM intake._held_deletion h
    WHERE h.partition_id = ANY (ids) AND h.cause = 'shared' AND NOT h.is_released AND partition IS NULL;
    RETURN listed;
END
$$;

CREATE OR REPLACE FUNCTION intake.reopen(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.reopen IS 'Makes one partition, or all of a job''s, start again from the first page.';

CREATE OR REPLACE FUNCTION intake._reopen_windows(job text, from_time timestamp, until_time timestamp, deleting boolean)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    zone text := intake._settings('job', owned.settings) ->> 'zone';
    ids bigint[];
BEGIN
    PERFORM intake._lock_partitions(owned.id);
    IF (from_time < until_time) IS NOT FALSE THEN
        ids := ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = owned.id AND p.unlisted_at IS NULL
            AND p.during && tstzrange(from_time AT TIME ZONE zone, until_time AT TIME ZONE zone));
    END IF;
    IF coalesce(cardinality(ids), 0) = 0 THEN
        PERFORM intake._fail('invalid_parameter_value', format('job "%s" has no window in that time', job),
            'The first time must lie before the second. The view intake.partitions has each window_start.');
    END IF;
    PERFORM intake._reset_partitions(owned.id, ids);
    PERFORM intake._allow_deleting(ids) WHERE deleting;
    RETURN cardinality(ids);
END
$$;

CREATE OR REPLACE FUNCTION intake.reopen_windows(
    job text, from_time timestamp DEFAULT NULL, until_time timestamp DEFAULT NULL, deleting boolean DEFAULT false
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.reopen_windows
IS 'Has the windows that overlap a time, in the job''s zone, read again. With deleting, final ones may lose rows.';

CREATE OR REPLACE FUNCTION intake._link(url text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN length(url) <= 2000 AND url COLLATE "C" ~* '^https?://'
    THEN regexp_replace(url, '^([^/]*//)[^/?#]*@', E'\\1') END;

CREATE OR REPLACE VIEW intake._seen_failure AS
SELECT f.id, f.job_id, f.partition, f.run_id, f.kind, f.failed_at, f.resolved_at, p.status, p.host,
    CASE WHEN j.is_own THEN f.partition
        ELSE (SELECT n.shown FROM intake._public_names n WHERE (n.job_id, n.name) = (f.job_id, f.partition))
    END AS shown,
    CASE WHEN j.is_own THEN f.detail || coalesce(CASE f.kind WHEN 'write' THEN ' It came from ' || f.place END, '')
        WHEN f.kind IN ('write', 'key')
            AND (SELECT bool_and(intake._may_read(o.target)) FROM intake._output o WHERE o.job_id = f.job_id)
        THEN f.detail
        ELSE concat_ws(', ', f.kind, p.host, 'HTTP ' || p.status) || ' ' || intake._shown(false, f.detail)
    END AS detail,
    CASE WHEN j.is_own THEN f.url END AS url, CASE WHEN j.is_own THEN f.request END AS request
FROM intake._failure f,
    LATERAL (SELECT intake._is_own(l.owner) FROM intake._job l WHERE l.id = f.job_id OFFSET 0) j(is_own),
    LATERAL (
        SELECT coalesce(f.status, substring(f.detail, 'answered HTTP ([1-5][0-9][0-9])')::integer),
            substring(intake._link(coalesce(f.place, f.url)), '//([^/?#]*)')
    ) p(status, host);

CREATE OR REPLACE FUNCTION intake._describe_failures(run intake._run) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('partition "%s"%s failed: %s', f.shown,
        CASE WHEN run.partitions_failed > 1 THEN format(' and %s more', run.partitions_failed - 1) END,
            coalesce(f.detail, f.kind))
    FROM intake._seen_failure f WHERE f.run_id = run.id ORDER BY f.id LIMIT 1
$$;

CREATE OR REPLACE FUNCTION intake._note_failures(job_id integer, run bigint, failures intake._failure[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    INSERT INTO intake._failure (job_id, partition, run_id, kind, detail, failed_at, url, request, status, place)
    SELECT job_id, f.partition, run, f.kind, left(f.detail, 2000), intake._now(), intake._link(f.url),
        left(f.request, 20000), f.status, coalesce(intake._link(left(f.place, 2000)), left(f.place, 2000))
    FROM unnest(failures) f;
END
$$;

CREATE OR REPLACE FUNCTION intake._breaker_has_tripped(run bigint) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT (own.run).outages_in_a_row >= (own.settings ->> 'breaker')::integer FROM intake._running(run) own
$$;

CREATE OR REPLACE FUNCTION intake.breaker_has_tripped(run bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.breaker_has_tripped IS 'Whether a run is to leave the partitions that it has not begun.';

COMMENT ON TYPE intake.claim IS 'A partition to work on, the token for its next page, and the place to resume.';

CREATE OR REPLACE FUNCTION intake._all_complete(job_id integer, as_of timestamptz DEFAULT 'infinity') RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = _all_complete.job_id AND (p.refreshed_at > as_of) IS NOT TRUE
          AND (p.unlisted_at IS NULL AND p.state <> 'complete' OR p.claimed_by IS NOT NULL OR (p.id, p.revision) IN (
              SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = _all_complete.job_id)));
END
$$;

CREATE OR REPLACE FUNCTION intake._run_cutoff(run intake._run, settings jsonb) RETURNS timestamptz LANGUAGE sql STABLE
RETURN least(intake._due_cutoff(settings, intake._round_start(run)), run.period_began_at);

CREATE OR REPLACE FUNCTION intake._urgency(
    p intake._partition, round_start timestamptz, cutoff timestamptz, refresh_every interval
) RETURNS integer LANGUAGE sql STABLE
RETURN CASE WHEN p.unlisted_at IS NOT NULL OR p.claimed_by IS NOT NULL THEN NULL
    WHEN p.state = 'open' THEN 1
    WHEN p.state = 'new' THEN CASE WHEN (p.refreshed_at > round_start) IS NOT TRUE THEN 2 END
    WHEN p.state = 'failed' THEN
        CASE WHEN NOT p.is_final AND p.settled_at < round_start THEN CASE WHEN p.failed_runs < 2 THEN 3 ELSE 5 END END
    WHEN p.refreshed_at <= round_start AND NOT intake._has_met_refresh(p) THEN 0
    WHEN p.completed_at >= round_start THEN NULL
    WHEN p.is_due_again THEN 4
    WHEN NOT p.is_final AND p.settled_at < round_start AND coalesce(p.rested_from, p.settled_at) < cutoff
        AND intake._refresh_interval(p.version, refresh_every) IS NOT NULL THEN 5 END;

CREATE OR REPLACE FUNCTION intake._still_due(run bigint, candidates bigint[], locks boolean)
RETURNS intake._partition[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    stored intake._run := intake._stored_run(run);
    job_id integer := stored.job_id;
    settings jsonb := intake._settings('job', (intake._stored_job(job_id)).settings);
    round_start timestamptz := intake._round_start(stored);
    refresh_every interval := settings ->> 'refresh_every';
    cutoff timestamptz := intake._run_cutoff(stored, settings);
BEGIN
    IF locks THEN
        candidates := ARRAY(
            SELECT p.id FROM unnest(candidates) c(id), LATERAL (
                SELECT s.id FROM intake._partition s WHERE s.id = c.id FOR NO KEY UPDATE SKIP LOCKED) p);
    END IF;
    RETURN ARRAY(
        SELECT p.pass FROM (
            SELECT u.id, min(u.place) FROM unnest(candidates) WITH ORDINALITY u(id, place) GROUP BY u.id
        ) c(id, place), LATERAL (
            SELECT s.revision, s FROM intake._partition s
            WHERE s.id = c.id AND intake._urgency(s, round_start, cutoff, refresh_every) IS NOT NULL OFFSET 0
        ) p(revision, pass)
        WHERE (c.id, p.revision) NOT IN (
            SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = job_id)
        ORDER BY c.place);
END
$$;

CREATE OR REPLACE FUNCTION intake._due(run intake._run) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    settings jsonb;
    round_start timestamptz := intake._round_start(run);
    refresh_every interval;
    cutoff timestamptz;
BEGIN
    IF run.is_refresh THEN
        RETURN intake._refreshed_ids(run);
    END IF;
    settings := intake._settings('job', (intake._stored_job(run.job_id)).settings);
    refresh_every := settings ->> 'refresh_every';
    cutoff := intake._run_cutoff(run, settings);
    RETURN ARRAY(
        SELECT p.id FROM intake._partition p, LATERAL (
            SELECT intake._urgency(p, round_start, cutoff, refresh_every)) u(urgency)
        WHERE p.job_id = run.job_id AND u.urgency IS NOT NULL AND (p.id, p.revision) NOT IN (
            SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = run.job_id)
        ORDER BY u.urgency, CASE WHEN u.urgency <= 2 THEN p.place END, p.settled_at, p.id);
END
$$;

CREATE OR REPLACE FUNCTION intake._first_due(run intake._run) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT p.name FROM unnest(intake._due(run)) id, unnest(intake._still_due(run.id, ARRAY[id], true)) p LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION intake._look_for_due(run bigint) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._run := intake._stored_run(run);
BEGIN
    PERFORM intake._reap_runs(stored.job_id) WHERE EXISTS (
        SELECT FROM intake._run r WHERE r.job_id = stored.job_id AND r.outcome = 'running' AND r.id <> run);
    RETURN intake._due(stored);
END
$$;

CREATE OR REPLACE VIEW intake.partitions AS
SELECT p.job, p.shown AS partition, CASE WHEN p.is_final THEN 'final' ELSE p.state::text END AS state,
    CASE WHEN p.is_own THEN p.checkpoint END AS checkpoint,
    CASE WHEN coalesce(p.claimed_by, r.run_id) IN (SELECT l.id FROM intake._live_run l)
        THEN coalesce(p.claimed_by, r.run_id) END AS claimed_by,
    p.failures,
    CASE WHEN p.state = 'failed' THEN (
        SELECT coalesce(f.detail, f.kind) FROM intake._seen_failure f
        WHERE (f.job_id, f.partition) = (p.job_id, p.name) ORDER BY f.id DESC LIMIT 1)
    END AS last_failure,
    p.completed_at,
    p.state <> 'complete' OR p.is_due_again OR p.refreshed_at IS NOT NULL
        OR (p.job_id, p.name) IN (SELECT q.job_id, q.partition FROM intake._refresh_request q)
        OR NOT p.is_final AND p.job_id IN (SELECT q.job_id FROM intake._refresh_request q WHERE q.partition IS NULL)
        OR NOT p.is_final
        AND intake._refresh_interval(p.version, p.refresh_every) IS NOT NULL
        AND coalesce(coalesce(p.rested_from, p.settled_at) <= p.cutoff, false) AS due,
    pg_catalog.lower(p.during) AS window_start, pg_catalog.upper(p.during) AS window_end,
    intake._shown(p.is_own, p.version) AS version, p.unsteady,
    CASE WHEN p.pass_stage = 'deleting' THEN (
        SELECT pg_catalog.sum(d.total - d.done) FROM intake._pending_deletion d WHERE d.partition_id = p.id)
    WHEN p.pass_stage IS DISTINCT FROM 'weighing' THEN 0 END AS pending_deletions,
    p.quiet_since,
    coalesce(intake._shown(p.is_own, p.mark ->> 'text'), intake._shown(p.reads_target, intake._spell_mark(p.mark)))
        AS mark,
    p.full_pass_at
FROM intake._seen_partition p
LEFT JOIN (
    SELECT partition_id, revision, pg_catalog.min(run_id) AS run_id FROM intake._reservation GROUP BY 1, 2
) r ON (r.partition_id, r.revision) = (p.id, p.revision);

COMMENT ON VIEW intake.partitions IS 'Each piece of a job''s work: its state, its checkpoint and who holds it.';

CREATE TABLE intake._scope (
    job_id integer,
    output text,
    digest bigint,
    partition_id bigint,
    case_key text[] COLLATE "C",
    PRIMARY KEY (job_id, output, digest, partition_id, case_key)
);

CREATE INDEX ON intake._scope (partition_id, case_key);

CREATE TYPE intake._scope_variable AS (name text, format text);

CREATE OR REPLACE FUNCTION intake._scope_variables(o intake._output) RETURNS intake._scope_variable[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rule jsonb;
    named intake._scope_variable[];
    variables intake._scope_variable[] := '{}';
BEGIN
    FOR rule IN SELECT o.columns -> c FROM jsonb_array_elements_text(intake._scope_of(o.settings)) c LOOP
        IF jsonb_typeof(rule) IS DISTINCT FROM 'object' OR NOT rule ?| '{value,variable}' THEN
            RETURN NULL;
        ELSIF rule ? 'variable' THEN
            -- The driver names a variable by its template.
            named := ARRAY(
                SELECT (m[1], m[2])::intake._scope_variable
                FROM regexp_matches(rule ->> 'variable', '[{]([^{}:]+)(?::([^{}]*))?', 'g') m);
            variables := variables
                || coalesce(nullif(named, '{}'), ARRAY[(rule ->> 'variable', NULL)::intake._scope_variable]);
        END IF;
    END LOOP;
    IF EXISTS (SELECT FROM unnest(variables) v WHERE v.name !~ '^(partition$|partition[.]|window[.]|case[.])') THEN
        RETURN NULL;
    END IF;
    RETURN variables;
END
$$;

CREATE OR REPLACE FUNCTION intake._shown_value(variable intake._scope_variable, value text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN NOT starts_with(variable.name, 'window.') THEN value
    WHEN variable.format ~ '^([^%]|%[-_0]?[Yy])+$' THEN left(value, 4)
    WHEN variable.format ~ '^([^%]|%[-_0]?[YymbBh])+$' THEN left(value, 7)
    WHEN variable.format ~ '^([^%]|%[-_0]?[YymbBhdejFD])+$' THEN left(value, 10)
    ELSE value END;

CREATE OR REPLACE FUNCTION intake._require_sole_replacer(own intake._output) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scope jsonb := intake._scope_of(own.settings);
BEGIN
    IF scope IS NULL THEN
        RETURN;
    END IF;
    PERFORM intake._fail('invalid_parameter_value',
        format('job "%s" already replaces rows of %s', j.name, own.target::regclass),
        format('Give both a scope with a column that is another constant in each, or run: SELECT intake.drop_job(%L);',
            j.name))
    FROM intake._output o JOIN intake._job j ON j.id = o.job_id
    WHERE o.job_id <> own.job_id AND o.target::oid = own.target::oid
      AND intake._scope_of(o.settings) IS NOT NULL AND NOT EXISTS (
          SELECT FROM jsonb_array_elements_text(scope) c
          WHERE intake._scope_of(o.settings) ? c AND own.columns -> c ->> 'value' <> o.columns -> c ->> 'value');
END
$$;

CREATE OR REPLACE FUNCTION intake._require_own_scopes(job intake._job, shared_by_cases text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    o intake._output;
    deciding intake._scope_variable[];
    names text[];
    sharing text;
BEGIN
    FOR o IN SELECT * FROM intake._output a WHERE a.job_id = job.id AND intake._scope_of(a.settings) IS NOT NULL LOOP
        PERFORM intake._require_sole_replacer(o);
        deciding := intake._scope_variables(o);
        CONTINUE WHEN deciding IS NULL;
        IF o.name <> '' AND job.settings #>> '{since,start}' IS NOT NULL THEN
            PERFORM intake._fail('invalid_parameter_value',
                format('job "%s" lists nothing from before its start, and would delete that from %s', job.name,
                    o.target),
                'Make the table a child, or give replace a scope that comes from the records.');
        END IF;
        names := ARRAY(SELECT v.name FROM unnest(deciding) v);
        IF shared_by_cases IS NOT NULL THEN
            SELECT 'case' INTO sharing
            WHERE NOT EXISTS (SELECT FROM unnest(names) n WHERE starts_with(n, 'case.') AND n <> ALL (shared_by_cases));
        ELSE
            -- A variable that a partition lacks comes from the collector.
            SELECT format('partition, such as "%s" and "%s"', min(p.name), max(p.name)) INTO sharing
            FROM intake._partition p WHERE p.job_id = job.id AND p.unlisted_at IS NULL AND p.variables ?& names
            GROUP BY ARRAY(SELECT intake._shown_value(v, p.variables ->> v.name) FROM unnest(deciding) v)
            HAVING count(*) > 1 LIMIT 1;
        END IF;
        IF sharing IS NOT NULL THEN
            PERFORM intake._fail('invalid_parameter_value',
                format('job "%s" replaces the same rows of %s for more than one %s', job.name, o.target, sharing),
                format('Give replace a scope: the columns that tell the rows of one from those of another, as in '
                    'replace = ["shop"] with columns.shop.value = "{%s}".',
                    CASE sharing WHEN 'case' THEN 'case.COLUMN' ELSE 'partition' END));
        END IF;
    END LOOP;
END
$$;

CREATE TYPE intake._scopes AS (partition_id bigint, case_key text, output text, digests bigint[], is_whole boolean);

CREATE OR REPLACE FUNCTION intake._note_scopes(job_id integer, listed intake._scopes[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    old intake._scope;
BEGIN
    INSERT INTO intake._scope
    SELECT job_id, l.output, d, l.partition_id, l.case_key::text[] FROM unnest(listed) l, unnest(l.digests) d
    WHERE NOT l.is_whole ON CONFLICT DO NOTHING;
    FOR old IN
        SELECT s.* FROM unnest(listed) l, LATERAL (
            SELECT * FROM intake._scope o
            WHERE (o.partition_id, o.case_key, o.output) = (l.partition_id, l.case_key::text[], l.output) OFFSET 0) s
        WHERE l.is_whole
        EXCEPT
        SELECT job_id, l.output, d, l.partition_id, l.case_key::text[] FROM unnest(listed) l, unnest(l.digests) d
        WHERE l.is_whole
    LOOP
        DELETE FROM intake._scope s
        WHERE (s.job_id, s.output, s.digest, s.partition_id, s.case_key)
            = (job_id, old.output, old.digest, old.partition_id, old.case_key);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION intake._scope_rival(partition_id bigint, case_key text, output text, digests bigint[])
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    job integer := (SELECT p.job_id FROM intake._partition p WHERE p.id = partition_id);
    rival text;
    resting bigint[];
BEGIN
    SELECT min(coalesce('case ' || array_to_string(nullif(s.case_key, '{}'), '/'), format('partition "%s"', p.name))),
        array_agg(DISTINCT p.id) FILTER (WHERE s.case_key = '{}' AND p.state = 'complete' AND p.claimed_by IS NULL)
    INTO rival, resting
    FROM unnest(digests) d, LATERAL (
        SELECT * FROM intake._scope l WHERE (l.job_id, l.output, l.digest) = (job, output, d) OFFSET 0) s
    JOIN intake._partition p ON p.id = s.partition_id AND p.unlisted_at IS NULL
    WHERE s.case_key <> case_key::text[] OR s.case_key = '{}' AND s.partition_id <> partition_id;
    IF resting IS NOT NULL THEN
        PERFORM intake._reset_partitions(job, resting);
    END IF;
    RETURN rival;
END
$$;

CREATE OR REPLACE FUNCTION intake._validate_output(target regclass, key text[], columns jsonb, settings jsonb, parent jsonb)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_validate_output';

CREATE OR REPLACE FUNCTION intake._key_columns(target regclass, key text[], columns jsonb, settings jsonb, parent jsonb)
RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'intake_key_columns';

CREATE OR REPLACE FUNCTION intake._history_table(target regclass, key text[], columns jsonb, settings jsonb, parent jsonb)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'intake_history_table';

CREATE OR REPLACE FUNCTION intake._with_digested_columns(target regclass, columns jsonb, before intake._output) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((
        SELECT jsonb_set(columns, ARRAY[c.name], jsonb_build_object('from', '$digest', 'of', coalesce(
            CASE WHEN before.target = target THEN jsonb_path_query_first(before.columns, '$.*.of') END,
            (SELECT jsonb_agg(a.attname ORDER BY a.attnum) FROM pg_attribute a
             WHERE a.attrelid = target AND a.attnum > 0 AND NOT a.attisdropped AND a.attname <> c.name))))
        FROM jsonb_each(nullif(columns, 'null')) c(name, rule) WHERE c.rule IN ('"$digest"', '{"from": "$digest"}')
    ), columns)
$$;

CREATE OR REPLACE FUNCTION intake._store_output(
    job_id integer, name text, target regclass, key text[], columns jsonb, settings jsonb
)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    before intake._output;
    stored intake._output;
    partitions bigint[];
BEGIN
    SELECT * INTO before FROM intake._output o WHERE (o.job_id, o.name) = (job_id, name);
    IF strpos(columns::text, '"$digest"') > 0 THEN
        columns := intake._with_digested_columns(target, columns, before);
        -- One of them may have been dropped.
        PERFORM intake._key_columns(target, key, columns, settings, before.link) WHERE before.columns = columns
            AND (before.target, before.key) IS NOT DISTINCT FROM (target, key);
    END IF;
    IF settings ->> 'history' IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('tables %s and %s have the same history, and would end each other''s versions',
                o.target::regclass, target),
            'Give each table a history of its own.')
        FROM intake._output o JOIN pg_class other ON other.oid = o.target, pg_class own
        WHERE o.settings ->> 'history' = settings ->> 'history' AND own.oid = target
          AND o.target <> target AND (o.job_id, o.name) <> (job_id, name)
          AND (own.relnamespace = other.relnamespace OR strpos(settings ->> 'history', '.') > 0);
    END IF;
    IF (before.target, before.key, before.columns, before.settings)
        IS NOT DISTINCT FROM (target, key, columns, settings)
    THEN
        RETURN;
    END IF;
    PERFORM intake._lock_job(job_id);
    SELECT * INTO before FROM intake._output o WHERE (o.job_id, o.name) = (job_id, name);
    PERFORM intake._move_changes(before.target, target)
    WHERE before.target IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = before.target);
    -- What a reserved partition was asked for follows from the definition.
    DELETE FROM intake._lot l WHERE l.job_id = job_id;
    IF intake._mark_basis(before.settings, before.columns) IS DISTINCT FROM intake._mark_basis(settings, columns) THEN
        PERFORM intake._forget_marks(job_id);
        PERFORM intake._reset_partitions(job_id, ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = job_id));
    END IF;
    -- What was read for another table, key or scope says nothing about this one.
    IF (before.target, before.key, intake._scope_of(before.settings))
        IS DISTINCT FROM (target, key, intake._scope_of(settings))
    THEN
        partitions := ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = job_id);
        PERFORM intake._reset_partitions(job_id, partitions);
        DELETE FROM intake._scope s WHERE (s.job_id, s.output) = (job_id, name);
        DELETE FROM intake._held_deletion h WHERE h.partition_id = ANY (partitions) AND h.output = name;
        DELETE FROM intake._candidate c WHERE c.partition_id = ANY (partitions) AND c.output = name;
        PERFORM intake._forget_peaks(partitions, name);
    ELSIF before.settings -> 'replace' IS DISTINCT FROM settings -> 'replace' THEN
        -- What is pending was weighed against another brake.
        PERFORM intake._reset_partitions(job_id, ARRAY(
            SELECT p.id FROM intake._partition p WHERE p.job_id = job_id AND p.pass_stage = 'deleting'));
    END IF;
    INSERT INTO intake._output AS o (job_id, name, place, target, key, columns, settings)
    VALUES (job_id, name, (
        SELECT coalesce(max(e.place) + 1, 0) FROM intake._output e WHERE e.job_id = job_id),
        target, key, columns, settings)
    ON CONFLICT ON CONSTRAINT _output_pkey DO UPDATE
    SET (target, key, columns, settings) = (target, key, columns, settings),
        (batch_size, fields, fields_since, storage, witnesses, witnessed_at) = (
            SELECT o.batch_size, o.fields, o.fields_since, o.storage, o.witnesses, o.witnessed_at
            WHERE o.target = target)
    RETURNING * INTO stored;
    PERFORM intake._require_sole_replacer(stored);
END
$$;

CREATE OR REPLACE FUNCTION intake._require_free_name(job intake._job, name text, is_child boolean) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_name('name', name);
    SELECT intake._fail('duplicate_object',
        format('job "%s" has a %s named "%s"', job.name, CASE WHEN is_child THEN 'table of also' ELSE 'child' END,
            o.name),
        'Choose another name.')
    FROM intake._output o
    WHERE (o.job_id, o.name) = (job.id, _require_free_name.name) AND (o.parent IS NULL) = is_child;
$$;

CREATE OR REPLACE FUNCTION intake._define_also(job text, name text, target regclass, key text[], columns jsonb, settings jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._validate_output(target, key, columns, settings, NULL);
    SELECT intake._require_free_name(intake._own_job(job), name, false), intake._settings('also', settings);
    SELECT intake._store_output((intake._own_job(job)).id, name, target, key, columns,
        coalesce(nullif(settings, 'null'), '{}'));
$$;

CREATE OR REPLACE FUNCTION intake.define_also(
    job text, name text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL,
    settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.define_also IS 'Gives a job one more table, which apply_page writes in the same commit.';

CREATE OR REPLACE FUNCTION intake._definition_digest(job_id integer) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT hashtextextended(coalesce(jsonb_agg(jsonb_build_array(o.name, o.key, o.columns,
            o.settings - '{question,keep_progress}'::text[], o.records, o.link, ARRAY(
                SELECT format('%s %s %s', a.attname, a.atttypid, a.atttypmod) FROM pg_attribute a
                WHERE a.attrelid = o.target AND a.attnum > 0 ORDER BY a.attnum)) ORDER BY o.place), '[]')::text, 0)
        FROM intake._output o WHERE o.job_id = job_id);
END
$$;

CREATE OR REPLACE FUNCTION intake._take_batch_size(target regclass) RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_take_batch_size';

CREATE OR REPLACE FUNCTION intake._save_batch_sizes(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH learned AS MATERIALIZED (
        SELECT o.name, intake._take_batch_size(o.target) AS size FROM intake._output o
        WHERE o.job_id = _save_batch_sizes.job_id
    )
    UPDATE intake._output o SET batch_size = l.size FROM learned l
    WHERE (o.job_id, o.name) = (_save_batch_sizes.job_id, l.name) AND l.size <> coalesce(o.batch_size, 0);
END
$$;

COMMENT ON TYPE intake.page_result IS 'What a page did, and what to do next: continue, wait, stop or stale.';

CREATE OR REPLACE VIEW intake.pages AS
SELECT p.run_id AS run, j.name AS job, p.number,
    CASE WHEN intake._is_own(j.owner) THEN p.partition
        ELSE (SELECT n.shown FROM intake._public_names n WHERE (n.job_id, n.name) = (j.id, p.partition))
    END AS partition,
    p.received, p.written, p.batch_size, p.timeouts, p.took, p.pause, p.pause_reason, p.applied_at
FROM intake._page p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id
WHERE p.number > r.pages - 1000;

COMMENT ON VIEW intake.pages IS 'The timing of the last 1,000 pages of each recent run.';

CREATE OR REPLACE FUNCTION intake._forget_pages(run bigint, first bigint, last bigint) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM intake._page p WHERE p.run_id = run AND p.number BETWEEN first AND last
$$;

CREATE TABLE intake._tally (
    run_id bigint,
    output text,
    inserted bigint NOT NULL DEFAULT 0,
    updated bigint NOT NULL DEFAULT 0,
    unchanged bigint NOT NULL DEFAULT 0,
    duplicates bigint NOT NULL DEFAULT 0,
    rejected bigint NOT NULL DEFAULT 0,
    skipped bigint NOT NULL DEFAULT 0,
    deleted bigint NOT NULL DEFAULT 0,
    outdated bigint NOT NULL DEFAULT 0,
    CONSTRAINT _tally_pkey PRIMARY KEY (run_id, output)
) WITH (fillfactor = 50);

CREATE TYPE intake._counts AS (
    inserted bigint, updated bigint, unchanged bigint, duplicates bigint, rejected bigint, skipped bigint,
    deleted bigint, tombstones bigint, batches bigint, timeouts bigint, outdated bigint
);

CREATE OR REPLACE FUNCTION intake._add_tally(run bigint, output text, counts intake._counts) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    newest tid;
BEGIN
    -- See newest.sql.
    LOOP
        SELECT t.ctid INTO newest FROM intake._tally t WHERE t.run_id = run AND t.output BETWEEN output AND output
        ORDER BY t.output DESC LIMIT 1 FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO intake._tally (run_id, output) VALUES (run, output) ON CONFLICT DO NOTHING;
    END LOOP;
    UPDATE intake._tally t
    SET inserted = t.inserted + counts.inserted, updated = t.updated + counts.updated,
        unchanged = t.unchanged + counts.unchanged, duplicates = t.duplicates + counts.duplicates,
        rejected = t.rejected + counts.rejected, skipped = t.skipped + counts.skipped,
        deleted = t.deleted + counts.deleted, outdated = t.outdated + counts.outdated
    WHERE t.ctid = newest;
END
$$;

CREATE OR REPLACE VIEW intake.run_tables AS
SELECT r.id AS run, j.name AS job, nullif(t.output, '') AS name, o.target::regclass, t.inserted::bigint,
    t.updated::bigint, t.unchanged::bigint, t.duplicates::bigint, t.rejected::bigint, t.skipped::bigint,
    t.deleted::bigint, t.outdated::bigint
FROM intake._run r JOIN intake._job j ON j.id = r.job_id CROSS JOIN LATERAL (
    SELECT l.output, l.inserted, l.updated, l.unchanged, l.duplicates, l.rejected, l.skipped, l.deleted, l.outdated
    FROM intake._tally l WHERE l.run_id = r.id
    UNION ALL
    SELECT '', r.inserted - coalesce(sum(l.inserted), 0), r.updated - coalesce(sum(l.updated), 0),
        r.unchanged - coalesce(sum(l.unchanged), 0), r.duplicates - coalesce(sum(l.duplicates), 0),
        r.rejected - coalesce(sum(l.rejected), 0), r.skipped - coalesce(sum(l.skipped), 0),
        r.deleted - coalesce(sum(l.deleted), 0), r.outdated - coalesce(sum(l.outdated), 0)
    FROM intake._tally l WHERE l.run_id = r.id
) t LEFT JOIN intake._output o ON (o.job_id, o.name) = (j.id, t.output)
-- 0.1.0 did not count by table.
WHERE r.tick_at IS NOT NULL;

COMMENT ON VIEW intake.run_tables IS 'What each run did to each of its job''s tables.';

CREATE INDEX ON intake._reject (job_id, output, digest) WHERE is_open;

CREATE INDEX ON intake._reject (job_id, id) WHERE is_open;

CREATE INDEX ON intake._reject (job_id, partition) WHERE is_open;

CREATE OR REPLACE FUNCTION intake._note_rejects(job_id integer, output text, relisted bigint[], rejects intake._reject[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    WITH earlier AS (
        SELECT x.*, row_number() OVER (PARTITION BY x.digest, x.record) AS copy
        FROM (SELECT DISTINCT unnest(relisted)) l(digest), LATERAL (
            SELECT e.ctid AS address, e.digest, e.record COLLATE "C" FROM intake._reject e
            WHERE (e.job_id, e.output) = (job_id, output) AND e.is_open AND e.digest BETWEEN l.digest AND l.digest
            ORDER BY e.digest OFFSET 0) x
    ), listed AS (
        SELECT r.*, row_number() OVER (PARTITION BY r.digest, r.record COLLATE "C", r.is_open) AS copy
        FROM unnest(rejects) WITH ORDINALITY r
    ), paired AS MATERIALIZED (
        SELECT e.address, l.* FROM earlier e
        FULL JOIN listed l ON (l.digest, l.record, l.copy) = (e.digest, e.record, e.copy) AND l.is_open
    ), closed AS (
        UPDATE intake._reject x SET is_open = false
        WHERE x.ctid = ANY (ARRAY(SELECT p.address FROM paired p WHERE p.run_id IS NULL))
    ), moved AS (
        UPDATE intake._reject x
        SET (run_id, partition, position, column_name, value, sqlstate, reason, rejected_at, circumstances) = (p.run_id,
            p.partition, p.position, p.column_name, p.value, p.sqlstate, p.reason, intake._now(), p.circumstances)
        FROM paired p WHERE x.ctid = p.address AND p.run_id IS NOT NULL
    )
    INSERT INTO intake._reject (run_id, output, partition, position, column_name, value, sqlstate, reason, record,
        rejected_at, job_id, is_open, digest, circumstances)
    SELECT p.run_id, output, p.partition, p.position, p.column_name, p.value, p.sqlstate, p.reason, p.record,
        intake._now(), job_id, p.is_open, p.digest, p.circumstances
    FROM paired p WHERE p.address IS NULL ORDER BY p.ordinality;
END
$$;

CREATE OR REPLACE FUNCTION intake._open_rejects_with(job_id integer, output text, digests bigint[]) RETURNS intake._reject[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
    SELECT ARRAY(
        SELECT x.reject FROM (SELECT DISTINCT unnest(digests)) l(digest), LATERAL (
            SELECT e FROM intake._reject e
            WHERE (e.job_id, e.output) = ($1, $2) AND e.is_open AND e.digest BETWEEN l.digest AND l.digest
            ORDER BY e.digest OFFSET 0) x(reject))
$$;

CREATE OR REPLACE FUNCTION intake._amend_rejects(job_id integer, amended intake._reject[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._reject x SET (is_open, circumstances) = (a.is_open, a.circumstances)
    FROM unnest(amended) a WHERE (x.run_id, x.id, x.job_id) = (a.run_id, a.id, $1) AND x.is_open
$$;

CREATE OR REPLACE FUNCTION intake._close_unlisted_rejects(job_id integer, partition text, outputs text[], began timestamptz)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._reject x SET is_open = false WHERE x.ctid = ANY (ARRAY(
        SELECT e.ctid FROM intake._reject e
        WHERE e.job_id = job_id AND e.is_open AND e.partition BETWEEN partition AND partition
          AND e.output = ANY (outputs) AND e.rejected_at < began
        ORDER BY e.partition));
END
$$;

CREATE OR REPLACE FUNCTION intake._close_rejects_of(job_id integer, output text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._reject x SET is_open = false
    WHERE (x.job_id, x.output) = (_close_rejects_of.job_id, _close_rejects_of.output) AND x.is_open
$$;

CREATE OR REPLACE FUNCTION intake._discard_rejects(job text, id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    discarded bigint;
BEGIN
    UPDATE intake._reject x SET is_open = false WHERE x.job_id = owned AND x.is_open AND x.id = coalesce(id, x.id);
    GET DIAGNOSTICS discarded = ROW_COUNT;
    RETURN discarded;
END
$$;

CREATE OR REPLACE FUNCTION intake.discard_rejects(job text, id bigint DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.discard_rejects IS 'Gives up on one open reject, or on all of a job''s. Returns how many.';

CREATE OR REPLACE VIEW intake.rejects AS
SELECT x.run_id AS run, j.name AS job,
    CASE WHEN intake._is_own(j.owner) THEN x.partition
        ELSE (SELECT n.shown FROM intake._public_names n WHERE (n.job_id, n.name) = (j.id, x.partition))
    END AS partition,
    o.target::regclass, x.position, x.column_name, x.sqlstate,
    CASE WHEN s.may_read THEN x.reason END AS reason, CASE WHEN s.may_read THEN x.value END AS value,
    CASE WHEN s.may_read THEN x.record END AS record, x.rejected_at, x.id, x.is_open AS open
FROM intake._reject x JOIN intake._run r ON r.id = x.run_id JOIN intake._job j ON j.id = r.job_id
LEFT JOIN intake._output o ON (o.job_id, o.name) = (j.id, x.output),
LATERAL (SELECT intake._is_own(j.owner) OR intake._may_read(o.target)) s(may_read);

COMMENT ON VIEW intake.rejects IS 'The records that jobs set aside, each with its reason.';

CREATE OR REPLACE VIEW intake.children AS
SELECT j.name AS job, o.name, o.target::regclass, o.records, o.link AS parent, nullif(o.parent, '') AS "of", o.key,
    CASE WHEN intake._is_own(j.owner) THEN o.columns END AS columns,
    intake._shown_settings(intake._is_own(j.owner), o.settings) AS settings
FROM intake._output o JOIN intake._job j ON j.id = o.job_id WHERE o.parent IS NOT NULL;

COMMENT ON VIEW intake.children IS 'Each child table as it was defined.';

CREATE OR REPLACE FUNCTION intake._require_parent(job intake._job, child text, parent text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deepest constant integer := 8;
    above text := parent;
BEGIN
    IF NOT EXISTS (SELECT FROM intake._output o WHERE (o.job_id, o.name) = (job.id, above)) THEN
        PERFORM intake._fail('undefined_object',
            format('job "%s" has no table%s for child "%s"', job.name, ' named "' || nullif(parent, '') || '"', child),
            'Define the parent first.');
    END IF;
    FOR depth IN 1 .. deepest LOOP
        EXIT WHEN above = child;
        SELECT o.parent INTO above FROM intake._output o WHERE (o.job_id, o.name) = (job.id, above);
        IF above IS NULL THEN
            RETURN;
        END IF;
    END LOOP;
    PERFORM intake._fail('invalid_parameter_value',
        format('child "%s" would lie below itself, or more than %s levels deep', child, deepest), 'Correct its "of".');
END
$$;

CREATE OR REPLACE FUNCTION intake._validate_link(
    target regclass, key text[], columns jsonb, settings jsonb, child text, link jsonb
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_validate_link';

CREATE OR REPLACE FUNCTION intake._define_child(
    job text, name text, target regclass, records text, parent jsonb, key text[], columns jsonb, settings jsonb,
    "of" text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    above text := coalesce("of", '');
BEGIN
    PERFORM intake._require_free_name(owned, name, true), intake._require_name('records', records),
        intake._require_parent(owned, name, above), intake._settings('child', settings);
    IF jsonb_typeof(parent) IS DISTINCT FROM 'object' OR parent = '{}'
        OR parent @? 'strict $.* ? (@.type() != "string")'
    THEN
        PERFORM intake._fail('invalid_parameter_value', format('invalid parent for child "%s"', name),
            'Give each of the child''s columns with the parent''s that feeds it, such as {"order_id": "id"}.');
    END IF;
    settings := coalesce(nullif(settings, 'null'), '{}');
    IF records ~ '^[$][.[]' THEN
        PERFORM intake._fail('invalid_parameter_value', format('the records of child "%s" cannot be a JSONPath', name),
            'Give the list''s field or JSON Pointer, and leave lines out with the setting skip_when.');
    END IF;
    PERFORM intake._validate_output(target, key, columns, settings, parent);
    PERFORM intake._store_output(owned.id, name, target, key, columns, settings);
    PERFORM intake._lock_job(owned.id) FROM intake._output o
    WHERE (o.job_id, o.name) = (owned.id, name)
      AND (o.parent, o.records, o.link) IS DISTINCT FROM (above, records, parent);
    IF FOUND THEN
        UPDATE intake._output o SET (parent, records, link, fields) = (above, records, parent, NULL)
        WHERE (o.job_id, o.name) = (owned.id, name);
        PERFORM intake._reset_partitions(owned.id, ARRAY(
            SELECT p.id FROM intake._partition p WHERE p.job_id = owned.id));
        PERFORM intake._close_rejects_of(owned.id, name);
        UPDATE intake._job j SET found = array_remove(j.found, 'list ' || name) WHERE j.id = owned.id;
    END IF;
    PERFORM intake._validate_link(o.target, o.key, o.columns, o.settings, name, parent)
    FROM intake._output o WHERE (o.job_id, o.name) = (owned.id, above);
END
$$;

CREATE OR REPLACE FUNCTION intake.define_child(
    job text, name text, target regclass, records text, parent jsonb, key text[] DEFAULT NULL,
    columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL, "of" text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.define_child
IS 'Gives a job a table that mirrors a list inside each record, and is written in the same commit.';

CREATE OR REPLACE FUNCTION intake._drop_child(job text, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM intake._lock_job(owned);
    DELETE FROM intake._output o WHERE (o.job_id, o.name) = (owned, name) AND o.parent IS NOT NULL;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" has no child "%s"', job, name),
            'The view intake.children lists them.');
    END IF;
    PERFORM intake._close_rejects_of(owned, name);
    PERFORM intake.drop_child(job, o.name) FROM intake._output o WHERE (o.job_id, o.parent) = (owned, name);
END
$$;

CREATE OR REPLACE FUNCTION intake.drop_child(job text, name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.drop_child IS 'Makes a job forget a child, and those below it. Their tables stay.';

CREATE OR REPLACE FUNCTION intake._save_fields(job_id integer, output text, fields jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._output o SET fields = fields, fields_since = coalesce(o.fields_since, intake._now())
    WHERE (o.job_id, o.name) = (job_id, output);
END
$$;

CREATE OR REPLACE FUNCTION intake._is_shared(job_id integer, output text, target oid) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (
        SELECT FROM intake._output o
        WHERE o.target::oid = target AND (o.job_id, o.name) <> (job_id, output) AND o.fields IS NOT NULL);
END
$$;

CREATE OR REPLACE FUNCTION intake._previewed_output(target oid, source text, OUT fields jsonb, OUT is_shared boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_agg(o.fields) FILTER (WHERE is_own) -> 0, count(*) > bool_or(is_own)::integer IS TRUE
    FROM intake._output o JOIN intake._job j ON j.id = o.job_id,
        LATERAL (SELECT o.name = '' AND j.settings ->> 'source' IS NOT DISTINCT FROM $2) own(is_own)
    WHERE o.target::oid = $1 AND o.fields IS NOT NULL
$$;

CREATE OR REPLACE VIEW intake.drift AS
SELECT j.name AS job, o.target::regclass, k.kind,
    intake._shown(k.kind = 'missing' OR intake._is_own(j.owner), d.key) AS name, d.value::timestamptz AS noticed_at
FROM intake._job j JOIN intake._output o ON o.job_id = j.id, (VALUES ('new'), ('missing')) k(kind),
    pg_catalog.jsonb_each_text(o.fields -> k.kind) d
WHERE (k.kind = 'missing') = (pg_catalog.lower(pg_catalog.replace(d.key, '_', '')) = ANY (ARRAY(
    SELECT pg_catalog.lower(pg_catalog.replace(a.attname::text COLLATE "default", '_', ''))
    FROM pg_catalog.pg_attribute a WHERE a.attrelid = o.target AND a.attnum > 0)));

COMMENT ON VIEW intake.drift IS 'Each field that is new and has no column, and each column that is no longer fed.';

CREATE OR REPLACE FUNCTION intake._accept_drift(job text, name text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    accepted bigint := (SELECT count(*) FROM intake.drift d WHERE d.job = job AND d.name = coalesce(name, d.name));
    released jsonb := jsonb_build_object(coalesce(name, ''), (extract(epoch FROM intake._now()) * 1e6)::bigint);
BEGIN
    IF name IS NULL THEN
        -- A page that failed on drift has recorded none, so the baseline is taken anew.
        UPDATE intake._output o
        SET fields_since = NULL, fields = o.fields - ARRAY['always', 'sometimes', 'missing']
            || jsonb_build_object('new', '{}'::jsonb, 'released', released,
                'known', o.fields -> 'known' || jsonb_path_query_array(o.fields, '$.new.keyvalue().key'))
        WHERE o.job_id = owned AND o.fields IS NOT NULL;
    ELSE
        UPDATE intake._output o
        SET fields = o.fields #- ARRAY['new', name] #- ARRAY['missing', name] #- ARRAY['sometimes', name]
            || jsonb_build_object('known', (o.fields -> 'known') - name || to_jsonb(name),
                'always', coalesce((o.fields -> 'always') - name, '[]'),
                'released', coalesce(o.fields -> 'released', '{}') || released)
        WHERE o.job_id = owned AND o.fields IS NOT NULL;
    END IF;
    RETURN accepted;
END
$$;

CREATE OR REPLACE FUNCTION intake.accept_drift(job text, name text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.accept_drift
IS 'Settles the drift of one field or column, or all of a job''s, and lets held values go. Returns how many.';

CREATE TYPE intake._settled AS (
    partition_id bigint, case_key text, partition text, is_weighed boolean, replaced text[], began timestamptz
);

CREATE OR REPLACE FUNCTION intake._note_settled(job_id integer, settled intake._settled[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._failure f SET resolved_at = intake._now()
    WHERE f.job_id = job_id AND f.resolved_at IS NULL
      AND f.partition = ANY (ARRAY(SELECT s.partition FROM unnest(settled) s));
    -- Every pass weighs its lines, and a partition cannot complete while any are held.
    DELETE FROM intake._held_deletion h USING unnest(settled) s
    WHERE h.partition_id = s.partition_id AND h.case_key = coalesce(s.case_key::text[], h.case_key)
      AND (s.is_weighed OR EXISTS (
          SELECT FROM intake._output o WHERE (o.job_id, o.name) = (job_id, h.output) AND o.parent IS NOT NULL));
    DELETE FROM intake._candidate c USING unnest(settled) s
    WHERE (c.partition_id, c.case_key) = (s.partition_id, coalesce(s.case_key, '{}')) AND s.is_weighed;
    PERFORM intake._close_unlisted_rejects(job_id, s.partition, s.replaced, s.began) FROM unnest(settled) s
    WHERE s.replaced <> '{}' AND EXISTS (SELECT FROM intake._reject x WHERE x.job_id = job_id AND x.is_open);
END
$$;

CREATE OR REPLACE FUNCTION intake._keep_unlisted(partition_id bigint, output text, shape text, rows text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO intake._pending_deletion (partition_id, output, shape, rows, total)
    VALUES (partition_id, output, shape, rows, cardinality(rows));
END
$$;

CREATE TYPE intake._deletions AS (output text, shape text, rows text, is_whole boolean);

CREATE OR REPLACE FUNCTION intake._next_deletions(partition_id bigint, at_once boolean) RETURNS intake._deletions
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    head intake._pending_deletion;
BEGIN
    SELECT * INTO head FROM intake._pending_deletion d WHERE d.partition_id = partition_id ORDER BY d.id LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- Rows that refer to each other can only go together.
    at_once := at_once OR EXISTS (
        SELECT FROM intake._partition p JOIN intake._output o ON (o.job_id, o.name) = (p.job_id, head.output)
        JOIN pg_constraint c ON c.conrelid = o.target AND c.confrelid = o.target AND c.confdeltype IN ('a', 'r')
        WHERE p.id = partition_id AND intake._settings('deleting', o.settings) -> 'is_soft' = 'false');
    RETURN (head.output, head.shape, (
        SELECT '[' || string_agg(array_to_string(d.rows[d.done + 1:], ','), ',') || ']' FROM intake._pending_deletion d
        WHERE (d.partition_id, d.output) = (partition_id, head.output)
          AND d.id <= CASE WHEN at_once THEN 9223372036854775807 ELSE head.id END
    ), at_once);
END
$$;

CREATE OR REPLACE FUNCTION intake._forget_deletions(partition_id bigint, taken bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    head record;
BEGIN
    WHILE taken > 0 LOOP
        SELECT d.id, d.total - d.done AS rest INTO STRICT head FROM intake._pending_deletion d
        WHERE d.partition_id = partition_id ORDER BY d.id LIMIT 1;
        IF taken < head.rest THEN
            UPDATE intake._pending_deletion d SET done = d.done + taken
            WHERE (d.partition_id, d.id) = (partition_id, head.id);
        ELSE
            DELETE FROM intake._pending_deletion d WHERE (d.partition_id, d.id) = (partition_id, head.id);
        END IF;
        taken := taken - head.rest;
    END LOOP;
    RETURN EXISTS (SELECT FROM intake._pending_deletion d WHERE d.partition_id = partition_id);
END
$$;

CREATE OR REPLACE VIEW intake.permits AS
SELECT p.name AS permit, h.holder, h.since, h.waiters,
    (SELECT j.name FROM intake._live_run r JOIN intake._job j ON j.id = r.job_id WHERE r.pid = h.holder LIMIT 1)
        AS job,
    CASE WHEN s.is_paused THEN p.paused_until END AS paused_until,
    CASE WHEN s.is_paused THEN p.pause_reason END AS pause_reason
FROM intake._permit p, intake._permit_state(p.name) h,
    -- A longer one does not count; see the extension's protection/permit.rs.
    LATERAL (SELECT p.paused_until BETWEEN intake._now() AND intake._now() + interval '10 minutes') s(is_paused);

COMMENT ON VIEW intake.permits IS 'Each permit: the process that holds it, since when, and how many wait.';

CREATE OR REPLACE FUNCTION intake._describe_holder(permit text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('permit "%s" is %s', permit, coalesce(
        (SELECT coalesce('held by job "' || p.job || '" (process ' || p.holder || ')', 'held by process ' || p.holder,
            'paused: ' || p.pause_reason)
         FROM intake.permits p WHERE p.permit = _describe_holder.permit),
        'taken by others'))
$$;

CREATE OR REPLACE PROCEDURE intake.await_permit(permit text DEFAULT 'default', timeout interval DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    deadline pg_catalog.timestamptz := intake._now() OPERATOR(pg_catalog.+) timeout;
BEGIN
    WHILE NOT intake.acquire_permit(permit) LOOP
        IF intake._now() OPERATOR(pg_catalog.>=) deadline THEN
            PERFORM intake.release_permit(permit);
            RAISE lock_not_available USING MESSAGE = intake._describe_holder(permit),
                HINT = 'Try again later, or with a longer timeout.';
        END IF;
        CALL intake._commit_and_sleep(25);
    END LOOP;
END
$$;

COMMENT ON PROCEDURE intake.await_permit
IS 'Waits in line for the permit, holding no snapshot. Call it outside a transaction block.';

CREATE OR REPLACE FUNCTION intake.take_turn(run bigint) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_take_turn';

COMMENT ON FUNCTION intake.take_turn IS 'Asks for the job''s permit on behalf of a run. Answers at once.';

CREATE OR REPLACE FUNCTION intake._end_turn(run bigint) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._give_up_permit(own.settings ->> 'permit', true) FROM intake._running(run) own
    WHERE own.settings -> 'exclusive' = 'false';
END
$$;

CREATE OR REPLACE FUNCTION intake.end_turn(run bigint) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.end_turn IS 'Gives back a turn that no page used. An exclusive run keeps it.';

CREATE OR REPLACE VIEW intake.probes AS
SELECT p.run_id AS run, j.name AS job, intake._shown(intake._is_own(j.owner), p.endpoint) AS endpoint, p.latency,
    p.baseline, intake._shown_failure(intake._is_own(j.owner), p.problem) AS problem, p.bad_in_a_row, p.probed_at
FROM intake._probe p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id;

COMMENT ON VIEW intake.probes IS 'The last 1,000 probes of the service in each recent run.';

CREATE OR REPLACE FUNCTION intake._record_probe(run bigint, endpoint text, latency interval, problem text, settings jsonb)
RETURNS intake.verdict LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN intake._store_probe(run, ((intake._running(run)).run).has_begun, endpoint, latency, problem, settings);
END
$$;

CREATE OR REPLACE FUNCTION intake.record_probe(
    run bigint, endpoint text, latency interval, problem text DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.record_probe IS 'Records one probe of the service, and says whether the run must stop.';

CREATE OR REPLACE VIEW intake._owed_followup AS
SELECT j.id AS job_id, m.mark, j.settings @> '{"followup": true}' AND j.followup_mark <> m.mark AS is_owed
FROM intake._job j, LATERAL (
    SELECT j.completions + coalesce(sum((SELECT f.changes FROM intake._job f WHERE f.name = n.name)), 0)::bigint
    FROM (SELECT DISTINCT pg_catalog.jsonb_array_elements_text(nullif(j.settings -> 'follows', 'null'))) n(name)
) m(mark);

CREATE OR REPLACE FUNCTION intake._followup_mark(job integer) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT f.mark FROM intake._owed_followup f WHERE f.job_id = job);

CREATE OR REPLACE FUNCTION intake._owes_followup(job intake._job) RETURNS boolean LANGUAGE sql STABLE
RETURN job.settings @> '{"followup": true}' AND (SELECT f.is_owed FROM intake._owed_followup f WHERE f.job_id = job.id);

CREATE OR REPLACE FUNCTION intake._note_outside_change(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._job j SET completions = j.completions + 1, changes = j.changes + 1
    WHERE j.id = job_id AND (j.settings @> '{"followup": true}' OR EXISTS (
        SELECT FROM intake._job f WHERE f.settings -> 'follows' ? j.name));
END
$$;

CREATE OR REPLACE FUNCTION intake._awaited_job(job intake._job) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(f.name) FROM intake._job f
    WHERE job.settings -> 'follows' ? f.name AND EXISTS (SELECT FROM intake._run r WHERE r.job_id = f.id) AND (
        EXISTS (
            SELECT FROM intake._partition p
            WHERE p.job_id = f.id AND p.unlisted_at IS NULL AND p.state IN ('open', 'new'))
        OR EXISTS (
            SELECT FROM intake._live_run l JOIN intake._holding h ON h.run_id = l.id
            WHERE l.job_id = f.id AND h.state <> 'failed'))
$$;

CREATE OR REPLACE FUNCTION intake._followup_is_due(run bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
    awaited text;
BEGIN
    PERFORM intake._reap_runs((own.job).id);
    IF (own.run).is_early OR NOT (intake._owes_followup(own.job) AND intake._all_complete((own.job).id)) THEN
        RETURN false;
    END IF;
    awaited := intake._awaited_job(own.job);
    IF awaited IS NULL OR coalesce(intake._now() - (own.job).followup_waits_since, '0')
        >= (own.settings ->> 'follows_wait')::interval
    THEN
        RETURN true;
    END IF;
    UPDATE intake._job j SET followup_waits_since = intake._now()
    WHERE j.id = (own.job).id AND j.followup_waits_since IS NULL;
    PERFORM intake._give_reason(run, format('the follow-up waits for job "%s" to finish its read', awaited));
    RETURN false;
END
$$;

CREATE OR REPLACE FUNCTION intake.followup_is_due(run bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.followup_is_due
IS 'Whether the job owes its follow-up, its partitions are complete, and no job that it follows is half read.';

CREATE OR REPLACE FUNCTION intake._start_followup(run bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF NOT (intake._permit_state(own.settings ->> 'permit')).is_kept THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('run %s does not hold its permit', run),
            'Call intake.take_turn until it answers continue.');
    END IF;
    -- Another run may have done it while this one waited.
    IF NOT intake.followup_is_due(run) THEN
        PERFORM intake.end_turn(run);
        RETURN false;
    END IF;
    UPDATE intake._run r SET has_begun = true, worked_at = intake._now(),
        followup_mark = intake._followup_mark(r.job_id) WHERE r.id = run;
    RETURN true;
END
$$;

CREATE OR REPLACE FUNCTION intake.start_followup(run bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.start_followup
IS 'Notes what the follow-up is about to cover; false if it is not due. The run must have its turn.';

CREATE OR REPLACE FUNCTION intake._followup_is_in_the_way(run bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    follower integer := ((intake._running(run)).run).pid;
BEGIN
    -- Only a wait for a table lock counts. Nobody queues behind other kinds of wait, and cancelling those of CREATE
    -- INDEX CONCURRENTLY would leave an invalid index.
    RETURN EXISTS (
        WITH waiting AS MATERIALIZED (SELECT l.pid, l.locktype FROM pg_locks l WHERE NOT l.granted)
        SELECT FROM waiting own, waiting other
        WHERE (own.pid, own.locktype) = (follower, 'relation') AND follower = ANY (pg_blocking_pids(other.pid)));
END
$$;

CREATE OR REPLACE FUNCTION intake.followup_is_in_the_way(run bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.followup_is_in_the_way
IS 'Whether the run''s session waits for a table''s lock while others queue behind it. Call it from a second session.';

CREATE OR REPLACE FUNCTION intake._finish_followup(run bigint, error text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF (own.run).followup_mark IS NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('run %s has not started its follow-up', run),
            'Call intake.start_followup first.');
    ELSIF error IS NULL THEN
        UPDATE intake._run r SET followup = 'done' WHERE r.id = run;
        UPDATE intake._job j SET followup_mark = (own.run).followup_mark, followup_waits_since = NULL
        WHERE j.id = (own.job).id;
    ELSE
        UPDATE intake._run r SET followup = 'failed', reason = 'the follow-up failed: ' || left(error, 2000)
        WHERE r.id = run;
    END IF;
    PERFORM intake.end_turn(run);
END
$$;

CREATE OR REPLACE FUNCTION intake.finish_followup(run bigint, error text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.finish_followup
IS 'Records the follow-up as done, or as failed and so still owed, and ends the turn.';

CREATE OR REPLACE VIEW intake.runs AS
SELECT r.id, j.name AS job, CASE WHEN s.is_gone THEN 'abandoned' ELSE r.outcome::text END AS outcome,
    CASE WHEN s.is_gone OR r.outcome = 'abandoned' THEN 'its connection is gone'
        WHEN s.is_own THEN r.reason
        ELSE coalesce((
            SELECT format('partition "%s" failed: %s', f.shown, coalesce(f.detail, f.kind))
            FROM intake._seen_failure f WHERE f.run_id = r.id ORDER BY f.id LIMIT 1
        ), r.deferral, intake._shown_failure(false, r.reason)) END AS reason,
    r.pages,
    r.inserted + r.updated + r.unchanged + r.outdated + r.duplicates + r.rejected + r.skipped + r.tombstones AS fetched,
    r.inserted, r.updated, r.unchanged, r.duplicates, r.rejected,
    CASE WHEN s.is_own THEN r.unknown_fields END AS unknown_fields, r.followup::text,
    r.started_at, CASE WHEN s.is_gone THEN r.seen_at ELSE r.finished_at END AS finished_at,
    r.deleted, r.partitions_completed, r.partitions_failed, r.is_repair AS repair, r.masked,
    ARRAY(SELECT intake._shown(s.is_own, d.value) FROM pg_catalog.jsonb_each_text(r.doubts) d
        WHERE d.value IS NOT NULL ORDER BY d.key) AS warnings,
    r.pending, r.skipped, r.outdated, r.is_refresh AS refresh
FROM intake._run r JOIN intake._job j ON j.id = r.job_id, LATERAL (
    SELECT r.outcome = 'running' AND r.id NOT IN (SELECT l.id FROM intake._live_run l), intake._is_own(j.owner)
) s(is_gone, is_own);

COMMENT ON VIEW intake.runs IS 'Each attempt at a job: how far it got, and why it ended.';

CREATE OR REPLACE FUNCTION intake._forget_old_details(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    old bigint[];
    uneventful bigint[];
BEGIN
    SELECT array_agg(r.id), array_agg(r.id) FILTER (WHERE r.is_refresh AND r.outcome = 'completed' AND r.rejected = 0)
    INTO old, uneventful
    FROM (SELECT * FROM intake._run l WHERE l.job_id = job_id ORDER BY l.id DESC OFFSET 99 LIMIT 20) r
    WHERE r.outcome <> 'running';
    IF old IS NULL THEN
        RETURN;
    ELSIF cardinality(uneventful) >= 10 OR uneventful[cardinality(uneventful)] = old[20] THEN
        DELETE FROM intake._run r WHERE r.id = ANY (uneventful)
          AND NOT EXISTS (SELECT FROM intake._reject x WHERE x.run_id = r.id AND x.is_open);
    END IF;
    DELETE FROM intake._page p WHERE p.run_id = ANY (old);
    DELETE FROM intake._probe p WHERE p.run_id = ANY (old);
END
$$;

CREATE OR REPLACE VIEW intake.backlog AS
SELECT j.name AS job, p.total AS partitions, p.unfinished, p.failed, p.due,
    (SELECT f.is_owed FROM intake._owed_followup f WHERE f.job_id = j.id) AS followup_owed,
    -- A job that is only reported on has no run to note it.
    CASE WHEN r.id IS NULL AND p.unfinished = 0 THEN p.oldest ELSE j.completed_at END AS last_completed_at,
    (SELECT pg_catalog.count(*) FROM intake._run d
     WHERE d.job_id = j.id AND d.outcome = 'deferred' AND intake._stands_for_job(d) AND d.id > coalesce(
         (SELECT pg_catalog.max(b.id) FROM intake._run b
             WHERE b.job_id = j.id AND NOT (b.is_repair OR b.is_refresh)
               AND (b.has_begun OR b.outcome = 'completed')), 0)
    ) AS deferred_in_a_row,
    r.id AS last_run, r.outcome AS last_outcome, r.reason AS last_reason, r.deleted AS last_deleted,
    (SELECT coalesce(pg_catalog.sum(h.unlisted), 0)::bigint FROM intake.held_deletions h WHERE h.job = j.name)
        AS held_deletions,
    coalesce(p.pending_deletions, 0) AS pending_deletions, p.unsteady,
    (SELECT pg_catalog.count(*) FROM intake._run f
     WHERE f.job_id = j.id AND NOT (f.is_repair OR f.is_refresh)
       AND (f.outcome IN ('failed', 'abandoned')
           OR f.outcome = 'incomplete' AND (f.partitions_failed > 0 OR f.unproven IS NOT NULL))
       AND f.id > coalesce(
           (SELECT pg_catalog.max(c.id) FROM intake._run c
            WHERE c.job_id = j.id AND NOT (c.is_repair OR c.is_refresh) AND c.outcome = 'completed'), 0)
    ) AS failed_in_a_row,
    j.changed_at AS last_changed_at, (SELECT n.due_at FROM intake._next_due n WHERE n.job_id = j.id) AS next_due_at,
    (SELECT pg_catalog.count(*) FROM intake._reject x WHERE x.job_id BETWEEN j.id AND j.id AND x.is_open)
        AS open_rejects
FROM intake._job j
CROSS JOIN LATERAL (
    SELECT pg_catalog.count(*) AS total,
        pg_catalog.count(*) FILTER (WHERE state IN ('new', 'open', 'failed')) AS unfinished,
        pg_catalog.count(*) FILTER (WHERE state = 'failed') AS failed, pg_catalog.count(*) FILTER (WHERE due) AS due,
        pg_catalog.min(completed_at) AS oldest,
        pg_catalog.sum(pending_deletions)::bigint AS pending_deletions, pg_catalog.count(unsteady) AS unsteady
    FROM intake.partitions WHERE job = j.name
) p
LEFT JOIN LATERAL (
    SELECT * FROM intake.runs l WHERE l.id = (
        SELECT pg_catalog.max(m.id) FROM intake._run m
        WHERE m.job_id = j.id AND intake._stands_for_job(m))
    OFFSET 0
) r ON true;

COMMENT ON VIEW intake.backlog
IS 'For each job: what is left, when it was last complete, and how many runs in a row were deferred or failed.';

COMMENT ON TYPE intake.preview_result IS 'What an upsert would do, and what would feed each column.';

CREATE OR REPLACE FUNCTION intake.preview(
    target regclass, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL
) RETURNS intake.preview_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_preview';

COMMENT ON FUNCTION intake.preview IS 'Converts and compares records as upsert would, and writes nothing.';

CREATE OR REPLACE FUNCTION intake._preview_partitions(partitions jsonb, windows jsonb, settings jsonb, at_most integer)
RETURNS SETOF jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT l.variables || w.variables || intake._full_since_variable(settings)
    FROM intake._listed_partitions(partitions) l,
        intake._windows(windows, intake._settings('job', settings) ->> 'zone') w
    ORDER BY w.place, l.place LIMIT at_most
$$;

CREATE OR REPLACE FUNCTION intake.preview_partitions(
    partitions jsonb, windows jsonb, settings jsonb DEFAULT NULL, at_most integer DEFAULT 10
) RETURNS SETOF jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.preview_partitions
IS 'The variables of the first partitions that define_partitions would make.';

CREATE OR REPLACE FUNCTION intake._preview_partition(partitions jsonb, windows jsonb, settings jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake.preview_partitions(partitions, windows, settings, 1)
$$;

CREATE OR REPLACE FUNCTION intake.preview_partition(partitions jsonb, windows jsonb, settings jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.preview_partition
IS 'The variables of the first partition that define_partitions would make.';

CREATE OR REPLACE FUNCTION intake._preview_source(settings jsonb) RETURNS interval
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((intake._settings('source', settings) ->> 'spacing')::interval, '0')
$$;

CREATE OR REPLACE FUNCTION intake.preview_source(settings jsonb) RETURNS interval
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.preview_source IS 'The time between two requests to a source with these settings.';

CREATE TYPE intake.suggestion AS (target text, present boolean, records bigint, sql text, key text[], objection text);

COMMENT ON TYPE intake.suggestion
IS 'A table, and the SQL that it needs for sample records. An objection says why that SQL wants a review.';

CREATE OR REPLACE FUNCTION intake._propose_tables(own jsonb, records text, children jsonb, variables jsonb, variable_types jsonb)
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'intake_suggest_tables';

CREATE OR REPLACE FUNCTION intake._suggest_tables(
    name text, records text, key text[], columns jsonb, settings jsonb, variables jsonb, children jsonb,
    schema jsonb, origin regclass, origin_columns jsonb
) RETURNS SETOF intake.suggestion LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms'
AS $$
BEGIN
    PERFORM intake._require_name('name', name), intake._settings('job', settings);
    IF jsonb_typeof(children) <> 'array' OR children @? '$[*] ? (!exists(@.table) || !exists(@.records))' THEN
        PERFORM intake._fail('invalid_parameter_value', 'children must be an array of objects with table and records',
            'For example: [{"table": "order_lines", "records": "/lines", "parent": {"order_id": "id"}}]');
    ELSIF jsonb_typeof(origin_columns) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'origin_columns must be an object',
            'Give each variable its column of origin: {"partition": "id"}');
    END IF;
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::intake.suggestion, intake._propose_tables(
        jsonb_build_object('table', parse_ident(name), 'key', key, 'columns', columns, 'settings', settings,
            'schema', schema),
        records, (
            SELECT coalesce(jsonb_agg(c || jsonb_build_object(
                'name', coalesce(c ->> 'name', c ->> 'table'), 'table', parse_ident(c ->> 'table'))), '[]')
            FROM jsonb_array_elements(children) c),
        variables, (
            SELECT coalesce(jsonb_object_agg(c.key, format_type(a.atttypid, a.atttypmod)), '{}')
            FROM jsonb_each_text(origin_columns) c
            JOIN pg_attribute a ON a.attrelid = origin AND a.attname = c.value AND a.attnum > 0)));
END
$$;

CREATE OR REPLACE FUNCTION intake.suggest_tables(
    name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL, children jsonb DEFAULT NULL, schema jsonb DEFAULT NULL, origin regclass DEFAULT NULL,
    origin_columns jsonb DEFAULT NULL
) RETURNS SETOF intake.suggestion LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.suggest_tables
IS 'The CREATE TABLE or ALTER TABLE ... ADD COLUMN that a job''s table and each child need for these records.';

COMMENT ON TYPE intake.finding
IS 'An error, which would make a run fail, or a warning; with what to do about it, and the code of an error that '
'define_job would raise.';

CREATE OR REPLACE FUNCTION intake._unfed_columns(
    target regclass, fields text[], key text[], columns jsonb, settings jsonb, parent jsonb
) RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'intake_unfed_columns';

CREATE OR REPLACE FUNCTION intake._spread(target regclass, OUT engine text, OUT has_row_locks boolean)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_spread';

CREATE OR REPLACE FUNCTION intake._diagnose_heirs(target regclass, key text[]) RETURNS SETOF intake.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH heirs(id) AS (
        SELECT i.inhrelid::regclass FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
        WHERE i.inhparent = target AND NOT c.relispartition
    )
    SELECT 'warning',
        format('no trigger or rule of table %s sends rows to its children, such as %s, so they are left alone', target,
            min(id::text)),
        'If they are its partitions, give it a BEFORE INSERT trigger that inserts into them and returns NULL.', NULL
    FROM heirs HAVING count(*) > 0 AND (intake._spread(target)).engine IS NULL
    UNION ALL
    SELECT 'warning',
        format('%s child(ren) of table %s have no unique index on the key, so each page scans them, and two writers '
            'could store a key twice', count(*), target),
        format('For each, run the like of: CREATE UNIQUE INDEX ON %s (%s);', min(id::text),
            (SELECT string_agg(quote_ident(k), ', ') FROM unnest(key) k)), NULL
    FROM heirs WHERE NOT EXISTS (
        SELECT FROM pg_index i WHERE i.indrelid = id AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
          AND i.indkey[0:i.indnkeyatts - 1]
              <@ ARRAY(SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = id AND a.attname = ANY (key)))
    HAVING count(*) > 0 AND (intake._spread(target)).engine = 'inheritance'
$$;

CREATE OR REPLACE FUNCTION intake._diagnose_unfed(
    target regclass, fields text[], key text[], columns jsonb, settings jsonb, parent jsonb
) RETURNS SETOF intake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Only a warning, since a job may be meant to change stored rows alone.
    RETURN QUERY
    SELECT 'warning',
        format('nothing feeds column "%s" of table %s, which is NOT NULL, so every new record will be bad', c, target),
        'Give it a rule in columns, or a default.', NULL
    FROM unnest(intake._unfed_columns(target, fields, key, columns, settings, parent)) c
    -- A trigger before each inserted row may fill it.
    WHERE NOT EXISTS (SELECT FROM pg_trigger g WHERE g.tgrelid = target AND g.tgtype & 7 = 7);
END
$$;

CREATE OR REPLACE FUNCTION intake._diagnose_fields(target regclass, fields text[], key text[], columns jsonb, settings jsonb)
RETURNS SETOF intake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM intake._diagnose_unfed(target, fields, key, columns, settings, NULL)
$$;

CREATE OR REPLACE FUNCTION intake.diagnose_fields(
    target regclass, fields text[], key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS SETOF intake.finding LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.diagnose_fields
IS 'Warns of each column that records with just these fields would leave NULL.';

CREATE OR REPLACE FUNCTION intake._diagnose_child(target regclass, parent jsonb, key text[], columns jsonb, settings jsonb)
RETURNS SETOF intake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    invoker regrole := intake._invoker();
    deletes boolean := false;
    history regclass;
    hint text;
BEGIN
    IF target IS NULL AND settings IS NULL THEN
        IF pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean THEN
            RETURN NEXT ('error'::text, 'the connection is read-only'::text,
                'Connect to the primary, with default_transaction_read_only off.'::text, NULL::text);
        END IF;
        IF NOT pg_has_role(invoker, 'pg_read_all_stats', 'USAGE') THEN
            RETURN NEXT ('warning'::text,
                format('role %s cannot see whether other sessions are busy or replicas lag, so every page is followed '
                'by a pause', invoker),
                format('Run: GRANT pg_read_all_stats TO %s;', invoker), NULL::text);
        END IF;
        RETURN;
    END IF;

    BEGIN
        PERFORM intake._settings(CASE WHEN parent IS NULL THEN 'job' ELSE 'child' END, settings);
        deletes := (intake._scope_of(settings) IS NOT NULL OR settings ->> 'delete_when' IS NOT NULL
            OR parent IS NOT NULL AND (settings -> 'mirror' = 'false') IS NOT TRUE)
            AND intake._settings('deleting', settings) -> 'is_soft' = 'false';
        IF target IS NOT NULL THEN
            PERFORM intake._validate_output(target, key, columns, settings, parent);
            history := intake._history_table(target, key, columns, settings, parent);
            RETURN QUERY SELECT * FROM intake._diagnose_unfed(target, NULL, key, columns, settings, parent);
            RETURN QUERY
            SELECT * FROM intake._diagnose_heirs(target, intake._key_columns(target, key, columns, settings, parent));
        END IF;
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        RETURN NEXT ('error'::text, SQLERRM, coalesce(nullif(hint, ''), 'Correct the job''s definition.'), SQLSTATE);
    END;
    RETURN QUERY
    SELECT 'error', format('role %s lacks %s on table %s', invoker, m.missing, w.written),
        format('Run: GRANT %s ON %s TO %s;', m.missing, w.written, invoker), NULL
    FROM unnest(ARRAY[target, history]) w(written), LATERAL (
        SELECT string_agg(p, ', ') FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
        WHERE NOT CASE p
            WHEN 'DELETE' THEN has_table_privilege(invoker, written, p) OR NOT deletes OR written <> target
            WHEN 'SELECT'
                THEN has_table_privilege(invoker, written, p) OR has_column_privilege(invoker, written, 'ctid', p)
            ELSE has_any_column_privilege(invoker, written, p) END) m(missing)
    WHERE m.missing IS NOT NULL;
    RETURN QUERY
    SELECT 'error', format('role %s cannot use sequence %s, which a default of table %s needs', invoker,
        s.oid::regclass, target),
        format('Run: GRANT USAGE ON SEQUENCE %s TO %s;', s.oid::regclass, invoker), NULL
    FROM pg_attrdef a
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_attrdef'::regclass, a.oid, 'pg_class'::regclass)
    JOIN pg_class s ON s.oid = d.refobjid
    WHERE a.adrelid = target
      AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(invoker, s.oid, 'USAGE, UPDATE') END;

    RETURN QUERY
    SELECT 'error', format('table %s is published and has no replica identity, so no row can be changed', target),
        format('Give it a primary key, or run: ALTER TABLE %s REPLICA IDENTITY USING INDEX <its key>;', target), NULL
    FROM pg_class c WHERE c.oid = target AND c.relkind = 'r' AND c.relreplident <> 'f' AND NOT EXISTS (
        SELECT FROM pg_index i
        WHERE i.indrelid = target AND (i.indisreplident OR i.indisprimary AND c.relreplident = 'd')
    ) AND EXISTS (
        SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
        WHERE p.pubupdate AND t.relid = target);
END
$$;

CREATE OR REPLACE FUNCTION intake._diagnose(target regclass, key text[], columns jsonb, settings jsonb)
RETURNS SETOF intake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM intake._diagnose_child(target, NULL, key, columns, settings)
$$;

CREATE OR REPLACE FUNCTION intake.diagnose(
    target regclass DEFAULT NULL, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS SETOF intake.finding LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.diagnose
IS 'What would keep the caller from running such a job; with no arguments, any job.';

CREATE OR REPLACE FUNCTION intake.diagnose_child(
    target regclass, parent jsonb, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS SETOF intake.finding LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.diagnose_child IS 'What would keep the caller from writing such a child table.';

CREATE OR REPLACE FUNCTION intake._diagnose_time_zone(settings jsonb) RETURNS SETOF intake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning',
        format('time_zone is not set, so windows and due dates are in UTC, and a value that names no zone is bad '
            'in this session''s %s', current_setting('TimeZone')),
        'Set time_zone in the job''s settings to the zone that the source uses.', NULL
    WHERE settings ->> 'time_zone' IS NULL
      AND (extract(timezone FROM now()), extract(timezone FROM now() + interval '6 months')) <> (0, 0)
$$;

CREATE OR REPLACE FUNCTION intake.diagnose_time_zone(settings jsonb) RETURNS SETOF intake.finding
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.diagnose_time_zone
IS 'Warns if a job has no time zone, and the session is not in UTC.';

CREATE OR REPLACE FUNCTION intake._diagnose_refresh(view regclass, is_concurrent boolean) RETURNS SETOF intake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', f.problem, f.remedy, NULL
    FROM pg_class c, intake._invoker() invoker, LATERAL (VALUES
        (c.relkind <> 'm', format('%s is not a materialized view, so it cannot be refreshed', view),
            'Take the statement out.'),
        (NOT CASE WHEN current_setting('server_version_num')::integer < 170000
            THEN pg_has_role(invoker, c.relowner, 'USAGE') ELSE has_table_privilege(invoker, view, 'MAINTAIN') END,
            format('role %s cannot refresh %s, which belongs to role %s', invoker, view, c.relowner::regrole),
            format('Run: ALTER MATERIALIZED VIEW %s OWNER TO %s;', view, invoker)),
        (is_concurrent AND NOT EXISTS (
            SELECT FROM pg_index i
            WHERE i.indrelid = view AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL),
            format('%s has no unique index, so it cannot be refreshed concurrently', view),
            'Create one on plain columns.')
    ) f(holds, problem, remedy) WHERE c.oid = view AND f.holds
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION intake.diagnose_refresh(view regclass, is_concurrent boolean DEFAULT false) RETURNS SETOF intake.finding
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.diagnose_refresh IS 'What would keep the caller from refreshing a materialized view.';

CREATE INDEX ON intake._case (job_id, case_group) WHERE is_listed;

CREATE INDEX ON intake._case (job_id, state, changed_at) WHERE state <> 'active';

CREATE OR REPLACE VIEW intake.cases AS
SELECT j.name AS job, CASE WHEN j.reads_target THEN c.key END AS case_key, c.state::text,
    intake._shown(j.reads_target, c.case_group) AS case_group, CASE WHEN j.reads_target THEN c.due END AS due,
    c.hold = 'held' AS held, c.changed_at, c.pending::text, c.is_listed AS listed
FROM intake._case c JOIN intake._seen_job j ON j.id = c.job_id;

COMMENT ON VIEW intake.cases IS 'Each tracked case and its state.';

CREATE OR REPLACE VIEW intake.case_events AS
SELECT e.id, j.name AS job, CASE WHEN j.reads_target THEN e.key END AS case_key, e.from_state::text, e.to_state::text,
    e.evidence, intake._shown(j.is_own, e.detail) AS detail, e.happened_at
FROM intake._case_event e JOIN intake._seen_job j ON j.id = e.job_id;

COMMENT ON VIEW intake.case_events IS 'Every transition of a case, with its evidence.';

CREATE TYPE intake._tracking AS (
    job_id integer, job text, target regclass, case_key text[], status_column name, due_column name, group_column name,
    settings jsonb
);

CREATE OR REPLACE FUNCTION intake._resolve_labels(labels jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_resolve_labels';

CREATE OR REPLACE FUNCTION intake._tracking_of(owned intake._job) RETURNS intake._tracking
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking;
BEGIN
    SELECT owned.id, owned.name, o.target, t.case_key, t.status_column, t.due_column,
        coalesce(t.settings ->> 'group', CASE WHEN cardinality(t.case_key) > 1 THEN t.case_key[1] END),
        intake._settings('cases', t.settings) || intake._resolve_labels(t.labels)
            || jsonb_build_object('zone', intake._settings('job', owned.settings) -> 'zone', 'emit_changes',
                owned.settings -> 'emit_changes')
            -- Where a request can tell whether a case has gone, a correction only says why.
            || CASE WHEN t.settings ->> 'corrections_hide' IS NULL AND EXISTS (
                SELECT FROM intake._job asking
                WHERE asking.settings ->> 'each_case' = owned.name AND pg_has_role(
                    to_regrole(quote_ident(asking.owner)), to_regrole(quote_ident(owned.owner)), 'USAGE')
            ) THEN '{"corrections_hide": "absent"}'::jsonb ELSE '{}' END
    INTO tracking FROM intake._tracker t JOIN intake._output o ON (o.job_id, o.name) = (t.job_id, '')
    WHERE t.job_id = owned.id;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" tracks no cases', owned.name),
            'Call intake.track_cases first.');
    END IF;
    PERFORM intake._require_tracked_columns(tracking);
    RETURN tracking;
END
$$;

CREATE OR REPLACE FUNCTION intake._tracked(job text) RETURNS intake._tracking LANGUAGE sql
RETURN intake._tracking_of(intake._own_job(job));

CREATE OR REPLACE FUNCTION intake._require_tracked_columns(tracking intake._tracking) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._fail('undefined_column',
        format('column "%s", which job "%s" tracks, is not in table %s', c, tracking.job, tracking.target),
        'Call intake.track_cases with the table''s columns.')
    FROM unnest(tracking.case_key || ARRAY[tracking.status_column, tracking.due_column,
        coalesce(tracking.group_column, tracking.due_column)]::text[]) c
    WHERE intake._column_type(tracking.target, c) IS NULL;
END
$$;

CREATE OR REPLACE FUNCTION intake._tracker_of(target regclass) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT j.name FROM intake._tracker t, LATERAL (
            SELECT l.name, l.owner FROM intake._job l JOIN intake._output o ON (o.job_id, o.name) = (l.id, '')
            WHERE l.id = t.job_id AND o.target = _tracker_of.target OFFSET 0) j
        WHERE intake._caller_acts_for(j.owner) LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION intake._listed_labels(job text) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    listed text[];
BEGIN
    SELECT (t.labels ->> 'active') || ARRAY(
        SELECT unnest(t.other_labels) EXCEPT SELECT l.value FROM jsonb_each_text(t.labels) l ORDER BY 1)
    INTO listed FROM intake._tracker t JOIN intake._job j ON j.id = t.job_id WHERE j.name = job;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" tracks no cases', job),
            'Call intake.track_cases first.');
    END IF;
    RETURN listed;
END
$$;

CREATE OR REPLACE FUNCTION intake.listed_labels(job text) RETURNS text[]
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'intake_for_any_level';

COMMENT ON FUNCTION intake.listed_labels IS 'The labels of rows that belong in a listing: an allow-list for readers.';

CREATE TYPE intake._case_rows AS (key text[], case_group text, due date, labels text[], hidden_row intake._case_state);

CREATE OR REPLACE FUNCTION intake._rows_of_case(tracking intake._tracking, key text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('t.%I OPERATOR(pg_catalog.=) (%s)[%s]::%s', k.name, key, k.place,
        intake._column_type(tracking.target, k.name)), ' AND ')
    FROM unnest(tracking.case_key) WITH ORDINALITY k(name, place)
$$;

CREATE OR REPLACE FUNCTION intake._key_of_row(tracking intake._tracking) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ARRAY[%s]', string_agg(format('pg_catalog.to_jsonb(t.%I) OPERATOR(pg_catalog.#>>) ''{}''', k), ', '))
    FROM unnest(tracking.case_key) k
$$;

CREATE OR REPLACE FUNCTION intake._canonical_keys(tracking intake._tracking, keys text[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    RETURN intake._query_as_invoker(format(
        'SELECT array_agg(DISTINCT (%s)::text COLLATE "C") FROM (SELECT %s FROM unnest($1) k) t WHERE t IS NOT NULL',
        intake._key_of_row(tracking),
        (SELECT string_agg(format('(k::text[])[%s]::%s AS %I', c.place, intake._column_type(tracking.target, c.name),
            c.name), ', ')
         FROM unnest(tracking.case_key) WITH ORDINALITY c(name, place))), keys);
END
$$;

CREATE OR REPLACE FUNCTION intake._read_cases(tracking intake._tracking, keys text[], condition text) RETURNS intake._case_rows[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET timezone = 'UTC' SET array_nulls = on AS $$
BEGIN
    -- For the cast of a timestamptz to its day. The SET clause undoes it.
    PERFORM set_config('timezone', tracking.settings ->> 'zone', true);
    RETURN intake._query_as_invoker(format(
        $q$SELECT ARRAY(
            SELECT (k::text[], coalesce(nullif(min(%s), ''), 'default'),
                max(t.%I::date) FILTER (WHERE isfinite(t.%2$I)), array_agg(DISTINCT t.%I::text), NULL)::text
            FROM unnest($1) k JOIN %s t ON %s AND %s GROUP BY k)$q$,
        CASE WHEN tracking.group_column IS NULL THEN ''''''
            ELSE format('to_jsonb(t.%I) #>> ''{}''', tracking.group_column) END,
        tracking.due_column, tracking.status_column, tracking.target, intake._rows_of_case(tracking, 'k::text[]'),
        condition), keys)::intake._case_rows[];
END
$$;

CREATE OR REPLACE FUNCTION intake._find_cases(tracking intake._tracking, condition text, argument text[]) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._query_as_invoker(format('SELECT ARRAY(SELECT DISTINCT (%s)::text COLLATE "C" FROM %s t WHERE %s)',
        intake._key_of_row(tracking), tracking.target, condition), argument)
$$;

CREATE OR REPLACE FUNCTION intake._note_relabelled(
    target regclass, key text[], columns jsonb, settings jsonb, before text[], after text[]
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_note_relabelled';

CREATE OR REPLACE FUNCTION intake._relabel(
    tracking intake._tracking, key text[], condition text, old_labels text[], new_label text
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    own intake._output := (SELECT o FROM intake._output o WHERE (o.job_id, o.name) = (tracking.job_id, ''));
    -- Wait only if the whole lock_timeout above fits into the time that is safe from deadlocks.
    waiting text := CASE WHEN intake._safe_wait() < 250 THEN 'NOWAIT' END;
    spelling text := format('SELECT ARRAY(SELECT (t.*)::text FROM %s t WHERE %s)', tracking.target,
        intake._rows_of_case(tracking, '$1'));
    before text[];
    after text[];
    relabelled bigint;
BEGIN
    condition := format(
        '%s AND %s AND pg_catalog.array_position($2, t.%I::pg_catalog.text COLLATE "default") IS NOT NULL',
        intake._rows_of_case(tracking, '$1'), condition, tracking.status_column);
    PERFORM intake._execute_as_invoker(
        format('SELECT FROM %s t WHERE %s FOR NO KEY UPDATE %s', tracking.target, condition, waiting), key, old_labels);
    before := CASE WHEN own.settings ->> 'history' IS NOT NULL THEN intake._query_as_invoker(spelling, key) END;
    relabelled := intake._execute_as_invoker(
        format('UPDATE %s t SET %I = %L%s WHERE %s', tracking.target, tracking.status_column, new_label,
            ', ' || quote_ident(own.settings ->> 'changed_at') || ' = pg_catalog.statement_timestamp()', condition),
        key, old_labels);
    IF before IS NOT NULL AND relabelled > 0 THEN
        after := intake._query_as_invoker(spelling, key);
        PERFORM intake._note_relabelled(tracking.target, own.key, own.columns, own.settings,
            ARRAY(SELECT unnest(before) EXCEPT SELECT unnest(after)),
            ARRAY(SELECT unnest(after) EXCEPT SELECT unnest(before)));
    END IF;
    RETURN relabelled;
END
$$;

CREATE OR REPLACE FUNCTION intake._owe_followups(tracking intake._tracking) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._note_outside_change(writer.id) FROM (
        SELECT DISTINCT j.id FROM intake._output o JOIN intake._job j ON j.id = o.job_id
        WHERE o.target = tracking.target AND intake._caller_acts_for(j.owner) ORDER BY 1) writer;
END
$$;

CREATE TABLE intake._hidden_row (
    job_id integer,
    key text[] COLLATE "C",
    -- Columns and their values, spelled as in JSON.
    case_row jsonb,
    state intake._case_state NOT NULL,
    -- The row's due date when it was hidden. A later due date brings the row back.
    due date,
    correction text NOT NULL,
    corrected_on date NOT NULL,
    hidden_at timestamptz NOT NULL,
    CONSTRAINT _hidden_row_pkey PRIMARY KEY (job_id, key, case_row)
);

CREATE OR REPLACE FUNCTION intake._is_row(tracking intake._tracking, case_row jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(%s)', string_agg(CASE WHEN type IS NULL THEN 'false'
        ELSE format('t.%I OPERATOR(pg_catalog.=) %L::%s', r.key, r.value, type) END, ' AND '))
    FROM jsonb_each_text(case_row) r, intake._column_type(tracking.target, r.key) type
$$;

CREATE OR REPLACE FUNCTION intake._is_no_hidden_row(tracking intake._tracking, key text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN coalesce(string_agg(intake._is_row(tracking, h.case_row) || ' IS NOT TRUE', ' AND '), 'true')
    FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, key);
END
$$;

CREATE OR REPLACE FUNCTION intake._canonical_row(tracking intake._tracking, case_row jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    by_row intake._tracking := tracking;
    given text[];
BEGIN
    IF jsonb_typeof(case_row) <> 'object' OR case_row = '{}'
        OR case_row @? 'strict $.* ? (@.type() != "string" && @.type() != "number")'
    THEN
        PERFORM intake._fail('invalid_parameter_value', 'case_row must be a JSON object of columns and their values',
            'For example: {"lot_no": 3}');
    END IF;
    SELECT array_agg(r.key), array_agg(r.value) INTO by_row.case_key, given FROM jsonb_each_text(case_row) r;
    PERFORM intake._fail('undefined_column',
        format('column "%s", by which a correction names its row, is not in table %s', c, tracking.target),
        'Check its spelling and case.')
    FROM unnest(by_row.case_key) c WHERE intake._column_type(tracking.target, c) IS NULL;
    BEGIN
        RETURN jsonb_object(by_row.case_key, (intake._canonical_keys(by_row, ARRAY[given::text]))[1]::text[]);
    EXCEPTION WHEN data_exception OR check_violation THEN
        RETURN NULL;
    END;
END
$$;

CREATE OR REPLACE FUNCTION intake._read_rows(tracking intake._tracking, key text[], condition text) RETURNS intake._case_rows
LANGUAGE sql RETURN (intake._read_cases(tracking, ARRAY[key::text], condition))[1];

CREATE OR REPLACE FUNCTION intake._unsold_labels(tracking intake._tracking, rows intake._case_rows) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT l FROM unnest(rows.labels) l WHERE (l = tracking.settings #>> '{labels,sold}') IS NOT TRUE);

CREATE OR REPLACE FUNCTION intake._emit_row_transition(
    tracking intake._tracking, hidden intake._hidden_row, from_state text, to_state text, evidence text
) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT intake._emit_change(tracking.target::intake._table_id, topic, array_to_string(hidden.key, '/'),
        jsonb_build_object('table', tracking.target::text, 'change', 'row_transition', 'case_key', hidden.key,
            'case_row', hidden.case_row, 'from_state', from_state, 'to_state', to_state, 'evidence', evidence))
    FROM jsonb_extract_path_text(tracking.settings, 'emit_changes') topic
    WHERE topic IS NOT NULL AND from_state <> to_state
$$;

CREATE OR REPLACE FUNCTION intake._hide_row(tracking intake._tracking, hidden intake._hidden_row, unsold text[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    label text := tracking.settings -> 'labels' ->> hidden.state::text;
    previous text;
BEGIN
    DELETE FROM intake._hidden_row h WHERE (h.job_id, h.key, h.case_row) = (hidden.job_id, hidden.key, hidden.case_row)
    RETURNING h.state INTO previous;
    INSERT INTO intake._hidden_row SELECT hidden.*;
    PERFORM intake._emit_row_transition(
        tracking, hidden, coalesce(previous, 'active'), hidden.state::text, 'correction');
    RETURN intake._relabel(
        tracking, hidden.key, intake._is_row(tracking, hidden.case_row), array_remove(unsold, label), label);
END
$$;

CREATE OR REPLACE FUNCTION intake._show_row(tracking intake._tracking, hidden intake._hidden_row, evidence text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM intake._hidden_row h WHERE (h.job_id, h.key, h.case_row) = (hidden.job_id, hidden.key, hidden.case_row);
    PERFORM intake._emit_row_transition(tracking, hidden, hidden.state::text, 'active', evidence);
    RETURN intake._relabel(tracking, hidden.key, intake._is_row(tracking, hidden.case_row),
        ARRAY(SELECT jsonb_array_elements_text(tracking.settings -> 'hidden_labels')),
        tracking.settings #>> '{labels,active}');
END
$$;

CREATE OR REPLACE FUNCTION intake._review_hidden_rows(tracking intake._tracking, key text[], evidence text, relabels boolean)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    shows_all boolean := evidence = 'restored' OR evidence = 'present' AND intake._unsold_labels(
        tracking, intake._read_rows(tracking, key, intake._is_no_hidden_row(tracking, key))) = '{}';
    hidden intake._hidden_row;
    stored intake._case_rows;
    relabelled bigint := 0;
BEGIN
    FOR hidden IN SELECT * FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, key) LOOP
        stored := intake._read_rows(tracking, key, intake._is_row(tracking, hidden.case_row));
        IF relabels AND (shows_all OR stored.due > coalesce(hidden.due, hidden.corrected_on)) THEN
            relabelled := relabelled
                + intake._show_row(tracking, hidden, CASE WHEN shows_all THEN evidence ELSE 'announced' END);
        ELSIF (tracking.settings -> 'hidden_labels' ?| stored.labels) IS NOT TRUE THEN
            DELETE FROM intake._hidden_row h
            WHERE (h.job_id, h.key, h.case_row) = (hidden.job_id, key, hidden.case_row);
        END IF;
    END LOOP;
    RETURN relabelled;
END
$$;

CREATE OR REPLACE FUNCTION intake._without_hidden_rows(tracking intake._tracking, rows intake._case_rows)
RETURNS intake._case_rows LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT h.state INTO rows.hidden_row FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, rows.key)
    ORDER BY h.corrected_on DESC, h.hidden_at DESC LIMIT 1;
    IF FOUND THEN
        rows.labels := coalesce(
            (intake._read_rows(tracking, rows.key, intake._is_no_hidden_row(tracking, rows.key))).labels, '{}');
    END IF;
    RETURN rows;
END
$$;

CREATE INDEX ON intake._correction USING hash (key);

CREATE OR REPLACE VIEW intake.corrections AS
SELECT j.name AS job, CASE WHEN j.reads_target THEN c.key END AS case_key,
    intake._shown(j.is_own, c.correction) AS correction, c.published_on, c.effect::text, c.recorded_at,
    CASE WHEN j.reads_target THEN c.case_row END AS case_row
FROM intake._correction c JOIN intake._seen_job j ON j.id = c.job_id;

COMMENT ON VIEW intake.corrections IS 'Each correction and its effect. Those that are unmatched fit neither pattern.';

CREATE OR REPLACE FUNCTION intake._awaited_correction(hidden intake._case) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF hidden.is_by_row THEN
        RETURN h.correction FROM intake._hidden_row h WHERE (h.job_id, h.key) = (hidden.job_id, hidden.key)
        ORDER BY h.corrected_on DESC, h.hidden_at DESC LIMIT 1;
    END IF;
    RETURN c.correction FROM intake._correction c
    WHERE (c.job_id, c.key, c.effect) = (hidden.job_id, hidden.key COLLATE "default", 'pending')
    ORDER BY c.published_on DESC, c.recorded_at DESC LIMIT 1;
END
$$;

CREATE OR REPLACE FUNCTION intake._settle_pending_corrections(settled intake._case) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._correction c SET recorded_at = intake._now(), effect = CASE
        WHEN settled.state NOT IN ('withdrawn', 'postponed', 'sold') THEN 'overruled'
        WHEN c.published_on < settled.corrected_on THEN 'outdated' ELSE settled.state::text
    END::intake._correction_effect
    WHERE (c.job_id, c.key, c.effect) = (settled.job_id, settled.key COLLATE "default", 'pending');
END
$$;

CREATE OR REPLACE VIEW intake.hidden_cases AS
SELECT j.name AS job, CASE WHEN j.reads_target THEN h.key END COLLATE "default" AS case_key,
    CASE WHEN j.reads_target THEN h.case_row END AS case_row, h.state::text,
    intake._shown(j.reads_target, h.case_group) COLLATE "default" AS case_group, h.evidence,
    intake._shown(j.is_own, h.detail) AS detail, h.hidden_at
FROM (
    SELECT c.job_id, c.key, NULL::jsonb, c.state, c.case_group, e.evidence, e.detail, c.changed_at
    FROM intake._case c LEFT JOIN LATERAL (
        SELECT * FROM intake._case_event l WHERE (l.job_id, l.key) = (c.job_id, c.key COLLATE "default")
        ORDER BY l.id DESC LIMIT 1) e ON e.to_state = c.state
    WHERE c.state IN ('vanished', 'withdrawn', 'postponed', 'retired')
    UNION ALL
    SELECT r.job_id, r.key, r.case_row, r.state, c.case_group, 'correction', r.correction, r.hidden_at
    FROM intake._hidden_row r JOIN intake._case c USING (job_id, key)
) h(job_id, key, case_row, state, case_group, evidence, detail, hidden_at)
JOIN intake._seen_job j ON j.id = h.job_id;

COMMENT ON VIEW intake.hidden_cases IS 'Each hidden case, and each row that is hidden by itself, with the reason.';

COMMENT ON TYPE intake.case_result
IS 'What evidence did to a case, or in note why it did nothing. state is NULL if the table has no such case.';

CREATE OR REPLACE FUNCTION intake._lock_cases(job text, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM FROM unnest(keys) k, LATERAL (
        SELECT FROM intake._case c WHERE (c.job_id, c.key) = (owned, k::text[]) FOR NO KEY UPDATE) locked;
END
$$;

CREATE OR REPLACE FUNCTION intake._states_of_absence(tracking intake._tracking) RETURNS intake._case_state[] LANGUAGE sql IMMUTABLE
RETURN CASE tracking.settings ->> 'corrections_hide' WHEN 'absent'
    THEN '{vanished,withdrawn,postponed}'::intake._case_state[] ELSE '{vanished}' END;

CREATE OR REPLACE FUNCTION intake._absence_is_implausible(tracking intake._tracking, case_group text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    since timestamptz := intake._now() - interval '1 day';
    percent integer := tracking.settings ->> 'absent_percent';
    absent bigint := (
        SELECT count(*) FROM intake._case c
        WHERE c.job_id = tracking.job_id AND (case_group IS NULL OR c.case_group = case_group) AND c.state <> 'active'
          AND (c.state = 'suspected' OR c.state = ANY (intake._states_of_absence(tracking)) AND c.changed_at > since));
    enough bigint := ceil(absent * (100 - percent) / percent::numeric);
BEGIN
    RETURN absent >= (tracking.settings ->> 'absent_minimum')::integer AND enough > (
        SELECT count(*)
        FROM (SELECT FROM intake._case c
            WHERE (c.job_id, c.state) = (tracking.job_id, 'active')
              AND (case_group IS NULL OR c.case_group = case_group)
            LIMIT enough) a);
END
$$;

CREATE OR REPLACE FUNCTION intake._transitions(rules jsonb, evidence jsonb, cases text) RETURNS text
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_transitions';

CREATE TYPE intake._decision AS (key text[], previous text, state text, note text, new_label text, old_labels text[]);

CREATE TYPE intake._decided_case AS (
    stored intake._case, is_new boolean, differs boolean, previous intake._case_state, cause text, note text,
    labels text[], new_label text, old_labels text[], was_pending boolean
);

CREATE OR REPLACE FUNCTION intake._apply_rules(
    tracking intake._tracking, rows intake._case_rows[], evidence jsonb, moment timestamptz
) RETURNS SETOF intake._decided_case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    epoch constant date := '1970-01-01';
    rules jsonb := tracking.settings || jsonb_build_object('now', extract(epoch FROM moment),
        'today', (moment AT TIME ZONE (tracking.settings ->> 'zone'))::date - epoch,
        'confirm_after', extract(epoch FROM (tracking.settings ->> 'confirm_after')::interval),
        'reach_in_days', ceil(extract(epoch FROM (tracking.settings ->> 'corrections_reach')::interval) / 86400));
BEGIN
    RETURN QUERY
    WITH given AS MATERIALIZED (
        SELECT r.*, s.stored FROM unnest(rows) WITH ORDINALITY r
        LEFT JOIN LATERAL (
            SELECT c FROM intake._case c WHERE (c.job_id, c.key) = (tracking.job_id, r.key) OFFSET 0
        ) s(stored) ON true
    ), spelled(cases) AS (
        SELECT json_agg(json_build_object('labels', g.labels, 'due', g.due - epoch, 'hidden_row', g.hidden_row,
            'stored', CASE WHEN s.state IS NOT NULL THEN json_build_object(
                'state', s.state, 'due', s.due - epoch, 'suspected_at', extract(epoch FROM s.suspected_at),
                'hold', s.hold, 'announced_on', s.announced_on - epoch, 'corrected_on', s.corrected_on - epoch,
                'revived_on', s.revived_on - epoch, 'pending', s.pending,
                'pending_since', extract(epoch FROM s.pending_since), 'outdated_through', s.outdated_through - epoch,
                'is_listed', s.is_listed, 'is_by_row', s.is_by_row) END) ORDER BY g.ordinality)::text
        FROM given g, LATERAL (SELECT (g.stored).*) s
    )
    SELECT (tracking.job_id, g.key, g.case_group, d.state, epoch + d.due, to_timestamp(d.suspected_at), d.hold,
            epoch + d.announced_on, epoch + d.corrected_on, epoch + d.revived_on,
            CASE WHEN d.state = (g.stored).state THEN (g.stored).changed_at ELSE moment END,
            d.pending, to_timestamp(d.pending_since), epoch + d.outdated_through, d.is_listed, d.is_by_row
        )::intake._case,
        (g.stored).state IS NULL, d.differs OR g.case_group <> (g.stored).case_group, d.previous, d.cause, d.note,
        g.labels, d.new_label, d.old_labels, (g.stored).pending IS NOT NULL
    FROM ROWS FROM (json_to_recordset(intake._transitions(rules, evidence, (TABLE spelled))::json) AS (
        previous intake._case_state, state intake._case_state, due integer, suspected_at float8, hold intake._hold,
        announced_on integer, corrected_on integer, revived_on integer, pending intake._case_state,
        pending_since float8, outdated_through integer, is_listed boolean, is_by_row boolean, differs boolean,
        cause text, note text, new_label text, old_labels text[])
    ) WITH ORDINALITY d
    JOIN given g USING (ordinality);
END
$$;

CREATE OR REPLACE FUNCTION intake._store_cases(decided intake._decided_case[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO intake._case SELECT (d.stored).* FROM unnest(decided) d WHERE d.is_new ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS added = ROW_COUNT;
    IF added < (SELECT count(*) FROM unnest(decided) d WHERE d.is_new) THEN
        PERFORM intake._fail('serialization_failure', 'another session met the same new case',
            'The transaction might succeed if retried.');
    END IF;
    UPDATE intake._case c
    SET (case_group, state, due, suspected_at, hold, announced_on, corrected_on, revived_on, changed_at, pending,
            pending_since, outdated_through, is_listed, is_by_row)
        = (n.case_group, n.state, n.due, n.suspected_at, n.hold, n.announced_on, n.corrected_on, n.revived_on,
            n.changed_at, n.pending, n.pending_since, n.outdated_through, n.is_listed, n.is_by_row)
    FROM (SELECT (d.stored).* FROM unnest(decided) d WHERE NOT d.is_new AND d.differs) n
    WHERE (c.job_id, c.key) = (n.job_id, n.key);
END
$$;

CREATE OR REPLACE FUNCTION intake._record_transitions(
    tracking intake._tracking, decided intake._decided_case[], detail text, moment timestamptz
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    topic text := tracking.settings ->> 'emit_changes';
    moved intake._decided_case[] := ARRAY(SELECT d FROM unnest(decided) d WHERE d.previous <> (d.stored).state);
BEGIN
    IF cardinality(moved) = 0 THEN
        RETURN;
    END IF;
    INSERT INTO intake._case_event (job_id, key, from_state, to_state, evidence, detail, happened_at)
    SELECT tracking.job_id, (m.stored).key, m.previous, (m.stored).state, m.cause,
        CASE m.cause WHEN 'restored' THEN detail
            WHEN 'correction' THEN coalesce(detail, intake._awaited_correction(m.stored)) END, moment
    FROM unnest(moved) m;
    PERFORM intake._emit_change(tracking.target::intake._table_id, topic, array_to_string((m.stored).key, '/'),
        jsonb_build_object('table', tracking.target::text, 'change', 'transition', 'case_key', (m.stored).key,
            'from_state', m.previous, 'to_state', (m.stored).state, 'evidence', m.cause))
    FROM unnest(moved) m WHERE topic IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION intake._note_other_labels(tracking intake._tracking, decided intake._decided_case[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen text[] := ARRAY(
        SELECT l FROM unnest(decided) d, unnest(d.labels) l
        WHERE (d.stored).state IN ('active', 'suspected') AND l IS NOT NULL
        EXCEPT SELECT n.value FROM jsonb_each_text(tracking.settings -> 'labels') n);
BEGIN
    UPDATE intake._tracker t SET other_labels = ARRAY(SELECT DISTINCT unnest(t.other_labels || seen))
    WHERE t.job_id = tracking.job_id AND NOT t.other_labels @> seen;
END
$$;

CREATE OR REPLACE FUNCTION intake._decide_cases(job text, keys text[], rows intake._case_rows[], evidence jsonb)
RETURNS SETOF intake._decision LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    moment timestamptz := intake._now();
    decided intake._decided_case[];
BEGIN
    IF evidence ->> 'kind' = 'absent' THEN
        evidence := evidence || jsonb_build_object('is_implausible',
            intake._absence_is_implausible(tracking, rows[1].case_group)
                OR intake._absence_is_implausible(tracking, NULL));
    END IF;
    IF cardinality(rows) < cardinality(keys) THEN
        DELETE FROM intake._case c WHERE c.job_id = tracking.job_id
          AND c.key IN (SELECT k::text[] FROM unnest(keys) k EXCEPT SELECT r.key FROM unnest(rows) r);
    END IF;
    decided := ARRAY(SELECT d FROM intake._apply_rules(tracking, rows, evidence, moment) d);
    PERFORM intake._store_cases(decided);
    PERFORM intake._record_transitions(tracking, decided, evidence ->> 'text', moment);
    PERFORM intake._settle_pending_corrections(d.stored) FROM unnest(decided) d
    WHERE d.was_pending AND (d.stored).pending IS NULL;
    PERFORM intake._note_other_labels(tracking, decided);
    RETURN QUERY
    SELECT (d.stored).key COLLATE "default", d.previous::text, (d.stored).state::text, d.note, d.new_label, d.old_labels
    FROM unnest(decided) d;
END
$$;

CREATE OR REPLACE FUNCTION intake._advance_cases(job text, keys text[], evidence jsonb, relabels boolean)
RETURNS SETOF intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    with_hidden_rows text[];
    -- For each case in with_hidden_rows, how many of its rows came back.
    shown jsonb;
    rows intake._case_rows[];
    decision intake._decision;
    relabelled bigint;
    has_relabelled boolean := false;
BEGIN
    keys := intake._canonical_keys(tracking, keys);
    PERFORM intake._lock_cases(job, keys);
    with_hidden_rows := ARRAY(
        SELECT k FROM unnest(keys) k, LATERAL (
            SELECT FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, k::text[]) LIMIT 1) h);
    SELECT jsonb_object_agg(k, intake._review_hidden_rows(tracking, k::text[], evidence ->> 'kind', relabels))
    INTO shown FROM unnest(with_hidden_rows) k;
    rows := intake._read_cases(tracking, keys, 'true');
    IF shown IS NOT NULL THEN
        rows := ARRAY(
            SELECT CASE WHEN shown ? r.key::text THEN intake._without_hidden_rows(tracking, r) ELSE r END
            FROM unnest(rows) r);
    END IF;
    FOREACH decision IN ARRAY ARRAY(SELECT d FROM intake._decide_cases(job, keys, rows, evidence) d) LOOP
        relabelled := coalesce((shown ->> decision.key::text)::bigint, 0);
        IF relabels AND decision.new_label IS NOT NULL THEN
            relabelled := relabelled + intake._relabel(tracking, decision.key,
                intake._is_no_hidden_row(tracking, decision.key), decision.old_labels, decision.new_label);
        END IF;
        has_relabelled := has_relabelled OR relabelled > 0;
        RETURN NEXT (decision.key, decision.previous, decision.state, relabelled, decision.note)::intake.case_result;
    END LOOP;
    IF has_relabelled THEN
        PERFORM intake._owe_followups(tracking);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._advance_all(job text, keys text[], evidence jsonb, relabels boolean)
RETURNS SETOF intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    chunk text[];
BEGIN
    PERFORM intake._tracked(job);
    FOR chunk IN
        SELECT array_agg(n.key) FROM (
            SELECT d.key, (row_number() OVER () - 1) / 5000 AS chunk
            FROM (SELECT DISTINCT k COLLATE "C" FROM unnest(keys) k ORDER BY 1) d(key)) n
        GROUP BY n.chunk
    LOOP
        RETURN QUERY SELECT * FROM intake._advance_cases(job, chunk, evidence, relabels);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION intake._require_case_key(tracking intake._tracking, case_key text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF array_dims(case_key) IS DISTINCT FROM array_dims(tracking.case_key) THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('%s is not a case key of job "%s"', quote_nullable(case_key), tracking.job),
            format('Give one value for each of: %s.', array_to_string(tracking.case_key, ', ')));
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._advance_one(job text, case_key text[], evidence jsonb, relabels boolean)
RETURNS intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result intake.case_result;
BEGIN
    PERFORM intake._require_case_key(intake._tracked(job), case_key);
    SELECT * INTO result FROM intake._advance_cases(job, ARRAY[case_key::text], evidence, relabels);
    RETURN CASE WHEN FOUND THEN result ELSE (case_key, NULL, NULL, 0, 'unknown case')::intake.case_result END;
END
$$;

CREATE OR REPLACE FUNCTION intake._observe_case(job text, case_key text[], evidence text) RETURNS intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF evidence IS NULL OR evidence NOT IN ('present', 'absent') THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown evidence %s', quote_nullable(evidence)),
            'Give present or absent. A failed request is not evidence.');
    END IF;
    RETURN intake._advance_one(job, case_key, jsonb_build_object('kind', evidence), true);
END
$$;

CREATE OR REPLACE FUNCTION intake.observe_case(job text, case_key text[], evidence text) RETURNS intake.case_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.observe_case
IS 'Records that a case answered (present), or that the source said in good form that there is none (absent).';

CREATE OR REPLACE FUNCTION intake._restore_case(job text, case_key text[], reason text) RETURNS intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen intake.case_result := intake._advance_one(job, case_key, '{"kind": "rows"}', true);
    owned integer := (intake._own_job(job)).id;
BEGIN
    RETURN intake._advance_one(job, case_key, jsonb_build_object('kind', 'restored', 'text', left(reason, 2000),
        'row_corrected_on', (
            SELECT max(h.corrected_on) - date '1970-01-01' FROM intake._hidden_row h
            WHERE (h.job_id, h.key) = (owned, seen.case_key))), true);
END
$$;

CREATE OR REPLACE FUNCTION intake.restore_case(job text, case_key text[], reason text DEFAULT NULL) RETURNS intake.case_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.restore_case
IS 'Makes a case active, with its rows, and can undo its sale. The evidence that hid it cannot hide it again.';

CREATE OR REPLACE FUNCTION intake._retirement_day(job text) RETURNS date
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT (
        (coalesce(min(p.completed_at) FILTER (WHERE NOT p.is_final),
            max(p.completed_at)) - (t.settings ->> 'retire_after')::interval)
        AT TIME ZONE (t.settings ->> 'zone'))::date
    FROM intake._tracked(job) t JOIN intake._partition p ON p.job_id = t.job_id AND p.unlisted_at IS NULL
    GROUP BY t.settings HAVING bool_and(p.completed_at IS NOT NULL AND p.state <> 'failed' AND NOT p.is_due_again)
$$;

CREATE OR REPLACE FUNCTION intake._retire_overdue(job text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    tracking intake._tracking := intake._tracked(job);
    day date := intake._retirement_day(job);
BEGIN
    IF day IS NULL THEN
        RETURN 0;
    END IF;
    -- The table is searched too, for rows that something else has written.
    RETURN count(*) FROM intake._advance_all(job,
        intake._find_cases(tracking,
            format('t.%I < %L::date + 1 AND array_position($1, t.%I::text COLLATE "default") IS NULL',
                tracking.due_column, to_char(day, 'YYYY-MM-DD'), tracking.status_column),
            ARRAY(SELECT jsonb_array_elements_text(tracking.settings -> 'hidden_labels')
                UNION SELECT tracking.settings #>> '{labels,sold}' EXCEPT SELECT NULL))
        || ARRAY(SELECT c.case_key::text FROM intake.cases c
            WHERE c.job = job AND c.due < day AND c.state NOT IN ('sold', 'withdrawn', 'retired')),
        jsonb_build_object('kind', 'overdue', 'before', day - date '1970-01-01'), true) r
    WHERE r.state = 'retired' AND r.previous <> 'retired';
END
$$;

CREATE OR REPLACE FUNCTION intake.retire_overdue(job text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.retire_overdue
IS 'Retires the cases of which completed crawls have brought no news for retire_after. Returns how many.';

CREATE OR REPLACE FUNCTION intake._release_cases(job text, case_group text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FROM intake._advance_all(job,
        ARRAY(SELECT c.case_key::text FROM intake.cases c
            WHERE c.job = _release_cases.job AND c.state = 'suspected'
              AND c.case_group = coalesce(_release_cases.case_group, c.case_group)),
        '{"kind": "release"}', true) r
    WHERE r.previous = 'suspected' AND r.state IN ('vanished', 'withdrawn', 'postponed')
$$;

CREATE OR REPLACE FUNCTION intake.release_cases(job text, case_group text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.release_cases
IS 'Accepts that the suspected cases may really be gone. Returns how many held ones were hidden.';

CREATE OR REPLACE FUNCTION intake._rescan_cases(job text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FROM intake._advance_all(job,
        intake._find_cases(intake._tracked(job), 'true', NULL)
            || ARRAY(SELECT c.case_key::text FROM intake.cases c WHERE c.job = _rescan_cases.job),
        '{"kind": "rows"}', false)
$$;

CREATE OR REPLACE FUNCTION intake.rescan_cases(job text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.rescan_cases
IS 'Reads every case from the table again, after something else has written it. Changes no row.';

CREATE OR REPLACE FUNCTION intake._correction_evidence(tracking intake._tracking, given intake._correction) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    readings text[] := ARRAY[normalize(given.correction)];
BEGIN
    -- The patterns look for words such as "sale". In a correction to one row, "lot 3" is read as such a word too.
    IF given.case_row IS NOT NULL THEN
        readings := readings || regexp_replace(
            regexp_replace(readings[1], E'\\mlot(\\s+(no[.]?\\s*)?\\d+)?\\M', 'sale', 'gi'),
            E'(\\d+\\s*번\\s*)?물건\\s*(번호)?\\s*\\d*\\s*번?', '사건 ', 'g');
    END IF;
    RETURN jsonb_build_object('kind', 'correction', 'text', given.correction,
        'on', given.published_on - date '1970-01-01',
        'withdraws', bool_or(r ~* (tracking.settings ->> 'withdrawn_pattern')),
        'postpones', bool_or(r ~* (tracking.settings ->> 'postponed_pattern')))
    FROM unnest(readings) r;
END
$$;

CREATE OR REPLACE FUNCTION intake._correct_row(
    tracking intake._tracking, given intake._correction, OUT result intake.case_result, OUT effect text
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    evidence jsonb := intake._correction_evidence(tracking, given);
    is_row text := intake._is_row(tracking, given.case_row);
    stored intake._case_rows := intake._read_rows(tracking, given.key, is_row);
    unsold text[] := intake._unsold_labels(tracking, stored);
    is_last boolean := intake._unsold_labels(tracking, intake._read_rows(tracking, given.key,
        format('%s IS NOT TRUE AND %s', is_row, intake._is_no_hidden_row(tracking, given.key)))) = '{}';
    relabelled bigint;
BEGIN
    result := intake._advance_one(tracking.job, given.key, evidence || '{"kind": "row_correction"}', true);
    result.note := CASE WHEN stored.key IS NULL THEN 'unknown row' WHEN result.note IS NOT NULL THEN result.note
        WHEN unsold = '{}' THEN 'sold'
        WHEN given.published_on < (
            SELECT h.corrected_on FROM intake._hidden_row h
            WHERE (h.job_id, h.key, h.case_row) = (given.job_id, given.key COLLATE "C", given.case_row))
        THEN 'outdated' END;
    IF result.note IS NOT NULL THEN
        effect := result.note;
    ELSIF is_last AND tracking.settings ->> 'corrections_hide' = 'absent' THEN
        -- To hide the last row is to hide the case.
        result := intake._advance_one(tracking.job, given.key, evidence, true);
        effect := coalesce(result.note, result.state);
    ELSE
        effect := CASE WHEN evidence -> 'postpones' = 'true' THEN 'postponed' ELSE 'withdrawn' END;
        relabelled := intake._hide_row(tracking, (given.job_id, given.key, given.case_row, effect, stored.due,
            given.correction, given.published_on, intake._now())::intake._hidden_row, unsold);
        PERFORM intake._owe_followups(tracking) WHERE relabelled > 0;
        result := intake._advance_one(tracking.job, given.key, '{"kind": "rows"}', true);
        result.relabelled := result.relabelled + relabelled;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._apply_correction(
    job text, case_key text[], correction text, published_on date, case_row jsonb
) RETURNS intake.case_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    tracking intake._tracking := intake._tracked(job);
    canonical_row jsonb;
    given intake._correction;
    known intake._correction_effect;
    corrected record;
    result intake.case_result;
BEGIN
    IF correction IS NULL OR NOT coalesce(isfinite(published_on), false) THEN
        PERFORM intake._fail('invalid_parameter_value', 'a correction needs its text and its date',
            'Give the day on which the source published it.');
    ELSIF case_row <> 'null' THEN
        canonical_row := intake._canonical_row(tracking, case_row);
    END IF;
    -- This also locks the case, so that two sessions cannot both find the correction new.
    result := intake._advance_one(job, case_key, '{"kind": "rows"}', true);
    given := (tracking.job_id, NULL, result.case_key, correction, published_on, NULL, intake._now(),
        coalesce(canonical_row, nullif(case_row, 'null')));
    given.digest := sha256(convert_to(
        (jsonb_build_array(given.key, published_on, correction) || coalesce(given.case_row, '[]'))::text, 'UTF8'));
    SELECT c.effect INTO known FROM intake._correction c WHERE (c.job_id, c.digest) = (given.job_id, given.digest);
    IF known IN ('withdrawn', 'postponed', 'overruled')
        OR known = 'pending' AND tracking.settings ->> 'corrections_hide' = 'absent'
    THEN
        result.note := 'already applied';
        RETURN result;
    END IF;

    IF given.case_row IS NULL OR result.state IS NULL THEN
        result := intake._advance_one(job, case_key, intake._correction_evidence(tracking, given), true);
        given.effect := coalesce(result.note, result.state);
    ELSIF canonical_row IS NULL THEN
        result.note := 'unknown row';
        given.effect := result.note;
    ELSE
        corrected := intake._correct_row(tracking, given);
        result := corrected.result;
        given.effect := corrected.effect;
    END IF;
    IF given.effect IS DISTINCT FROM known THEN
        INSERT INTO intake._correction SELECT given.*
        ON CONFLICT ON CONSTRAINT _correction_pkey DO UPDATE
        SET effect = excluded.effect, recorded_at = excluded.recorded_at;
    END IF;
    RETURN result;
END
$$;

CREATE OR REPLACE FUNCTION intake.apply_correction(
    job text, case_key text[], correction text, published_on date, case_row jsonb DEFAULT NULL
) RETURNS intake.case_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.apply_correction
IS 'Withdraws or postpones a case, or one row of it, by the text of its own correction.';

CREATE OR REPLACE FUNCTION intake._apply_listed_correction(job text, given jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._apply_correction(job, g.case_key, g.correction, g.published_on, g.case_row)
    FROM jsonb_to_record(given) g(case_key text[], correction text, published_on date, case_row jsonb);
END
$$;

CREATE OR REPLACE FUNCTION intake._page_revives(job text, keys text[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN count(*) > 0 FROM intake._advance_cases(job, keys, '{"kind": "rows"}', true) r
    WHERE r.state = 'active' AND r.relabelled > 0;
END
$$;

CREATE OR REPLACE FUNCTION intake._note_listed(job text, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
BEGIN
    keys := ARRAY(
        SELECT k FROM unnest(intake._canonical_keys(tracking, keys)) k, LATERAL (
            SELECT * FROM intake._case l WHERE (l.job_id, l.key) = (tracking.job_id, k::text[]) OFFSET 0) c
        WHERE c.state = ANY (intake._states_of_absence(tracking)) AND NOT c.is_listed AND NOT c.is_by_row);
    IF keys <> '{}' THEN
        PERFORM intake._advance_cases(tracking.job, keys, '{"kind": "listed"}', true);
    END IF;
END
$$;

CREATE TYPE intake._page_tracking AS (
    job text, case_key text, status_column text, due_column text, sold text, hidden text[]
);

CREATE OR REPLACE FUNCTION intake._tracking_for(target oid) RETURNS intake._page_tracking
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracker text := intake._tracker_of(target);
    t intake._tracking;
BEGIN
    IF tracker IS NULL THEN
        RETURN NULL;
    END IF;
    t := intake._tracked(tracker);
    RETURN (tracker, intake._key_of_row(t), t.status_column::text, t.due_column::text, t.settings #>> '{labels,sold}',
        ARRAY(SELECT jsonb_array_elements_text(t.settings -> 'hidden_labels')));
END
$$;

CREATE OR REPLACE VIEW intake.case_requests AS
SELECT j.name AS job, CASE WHEN j.is_own OR t.reads_target THEN r.key END AS case_key, r.answer::text, r.asked_at
FROM intake._case_request r JOIN intake._seen_job j ON j.id = r.job_id
LEFT JOIN intake._seen_job t ON t.name = j.settings ->> 'each_case';

COMMENT ON VIEW intake.case_requests IS 'The last answer for each case of a job that asks case by case.';

CREATE OR REPLACE FUNCTION intake._is_asked_about(tracked intake._case) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN tracked.state IN ('active', 'suspected') OR tracked.is_listed;

CREATE OR REPLACE FUNCTION intake._next_asking(hidden_at timestamptz, asked_at timestamptz, confirm_after interval)
RETURNS timestamptz LANGUAGE sql STABLE
RETURN (
    SELECT hidden_at + h.hidden_for + least(
        4 * confirm_after + h.hidden_for, greatest(interval '23 hours', h.hidden_for / 4), interval '168 hours')
    FROM (SELECT greatest(extract(epoch FROM asked_at - hidden_at), 0) * interval '1 second') h(hidden_for));

CREATE OR REPLACE FUNCTION intake._owed(own intake._own_run, partition intake._partition, most integer) RETURNS SETOF intake._case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(own.settings ->> 'each_case');
    started timestamptz := intake._round_start(own.run);
    moment timestamptz := intake._now();
    confirm_after interval := tracking.settings ->> 'confirm_after';
    fresh timestamptz := greatest(partition.pass_started_at,
        started - nullif((own.settings ->> 'refresh_every')::interval, '0'));
BEGIN
    RETURN QUERY
    SELECT c.* FROM intake._case c
    LEFT JOIN LATERAL (
        SELECT * FROM intake._case_request q WHERE (q.job_id, q.key) = (partition.job_id, c.key) OFFSET 0) r ON true
    WHERE (c.job_id, c.case_group) = (tracking.job_id, partition.name) AND intake._is_asked_about(c) AND CASE
        WHEN r.asked_at >= started THEN false
        WHEN c.key = (own.run).trial_case THEN true
        WHEN c.is_listed THEN intake._next_asking(c.changed_at, r.asked_at, confirm_after) <= moment
        WHEN c.state = 'suspected' THEN c.suspected_at <= moment - confirm_after
        ELSE r.answer IS DISTINCT FROM 'done' OR r.asked_at < greatest(fresh, c.pending_since) END
    ORDER BY r.answer IS NOT DISTINCT FROM 'failed', r.asked_at NULLS FIRST, c.key LIMIT most;
END
$$;

CREATE OR REPLACE FUNCTION intake._open_case_groups(own intake._own_run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracker integer := (intake._tracked(own.settings ->> 'each_case')).job_id;
    cutoff timestamptz := intake._run_cutoff(own.run, own.settings);
    resting intake._partition;
BEGIN
    PERFORM intake.define_partitions((own.job).name, to_jsonb(ARRAY(
        SELECT DISTINCT c.case_group FROM intake._case c WHERE c.job_id = tracker AND intake._is_asked_about(c)
        ORDER BY 1)));
    FOR resting IN
        SELECT * FROM intake._partition p
        WHERE p.job_id = (own.job).id AND p.state = 'complete' AND p.unlisted_at IS NULL AND p.claimed_by IS NULL
          AND CASE WHEN p.job_id = (own.job).id AND coalesce(p.rested_from, p.settled_at) >= cutoff
              THEN EXISTS (SELECT FROM intake._owed(own, p, 1)) END
        FOR NO KEY UPDATE
    LOOP
        PERFORM intake._note_outside(resting.id, NULL);
    END LOOP;
    -- A case that is no longer asked about cannot give up its scopes itself.
    DELETE FROM intake._scope s WHERE s.job_id = (own.job).id AND NOT EXISTS (
        SELECT FROM intake._case c
        WHERE (c.job_id, c.key) = (tracker, s.case_key) AND c.state IN ('active', 'suspected'));
END
$$;

COMMENT ON TYPE intake.owed_case IS 'A case to ask about, with its key, group and due date as case.COLUMN variables.';

CREATE OR REPLACE FUNCTION intake._shared_case_variables(tracker text) RETURNS text[]
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT 'case.' || c FROM intake._tracked(tracker) t, unnest(ARRAY[t.group_column, t.due_column]) c
        WHERE ARRAY[c::text] <> t.case_key::text[] AND c IS NOT NULL)
$$;

CREATE OR REPLACE FUNCTION intake._case_variables(tracking intake._tracking, asked intake._case) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('partition', asked.case_group,
    'case.' || coalesce(tracking.group_column, tracking.due_column), asked.case_group,
        'case.' || tracking.due_column, asked.due)
    || jsonb_object(ARRAY(SELECT 'case.' || k FROM unnest(tracking.case_key) k), asked.key COLLATE "default");

CREATE OR REPLACE FUNCTION intake._preview_case(job text) RETURNS jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._case_variables(t, c)
    FROM intake._tracked(job) t JOIN intake._case c ON c.job_id = t.job_id AND c.state = 'active' LIMIT 1
$$;

CREATE OR REPLACE FUNCTION intake.preview_case(job text) RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.preview_case IS 'The variables of one active case that the job tracks.';

CREATE OR REPLACE FUNCTION intake._begin_asking(token text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_begin_asking';

CREATE OR REPLACE FUNCTION intake._owed_cases(token text, at_most integer) RETURNS SETOF intake.owed_case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asking bigint := intake._begin_asking(token);
    claimed intake._partition := (SELECT p FROM intake._partition p WHERE p.id = asking);
    own intake._own_run;
    tracking intake._tracking;
BEGIN
    IF (at_most BETWEEN 1 AND 100000) IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'at_most must be 1 to 100000', 'Leave it out for 1000.');
    ELSIF asking IS NULL THEN
        RETURN;
    END IF;
    own := intake._running(claimed.claimed_by);
    tracking := intake._tracked(own.settings ->> 'each_case');
    RETURN QUERY
    SELECT c.key COLLATE "default", intake._case_variables(tracking, c) FROM intake._owed(own, claimed, at_most) c;
END
$$;

CREATE OR REPLACE FUNCTION intake.owed_cases(token text, at_most integer DEFAULT 1000) RETURNS SETOF intake.owed_case
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.owed_cases
IS 'Cases of a claim that are still owed a request. Call it until there are none.';

CREATE OR REPLACE FUNCTION intake._owes_cases(run bigint, partition_id bigint) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM intake._partition p, intake._owed(intake._running(run), p, 1) WHERE p.id = partition_id)
$$;

CREATE TYPE intake._asked_case AS (
    key text, name text, is_hidden boolean, is_near_due boolean, is_held boolean, has_failed boolean
);

CREATE OR REPLACE FUNCTION intake._asked_cases(run intake._run, tracking intake._tracking, keys text[], near daterange)
RETURNS intake._asked_case[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT (k.key::text, array_to_string(k.key, '/'), c.is_listed IS TRUE, (c.due <@ near) IS TRUE,
            (c.hold = 'held') IS TRUE, (r.answer = 'failed' AND r.asked_at >= run.started_at) IS TRUE
        )::intake._asked_case
        FROM unnest(keys) WITH ORDINALITY g(given, place) CROSS JOIN LATERAL (
            SELECT coalesce(
                (SELECT s.key FROM intake._case s WHERE (s.job_id, s.key) = (tracking.job_id, g.given::text[])),
                (intake._canonical_keys(tracking, ARRAY[g.given]))[1]::text[], g.given::text[]) OFFSET 0) k(key)
        LEFT JOIN LATERAL (
            SELECT * FROM intake._case s WHERE (s.job_id, s.key) = (tracking.job_id, k.key) OFFSET 0) c ON true
        LEFT JOIN LATERAL (
            SELECT * FROM intake._case_request q WHERE (q.job_id, q.key) = (run.job_id, k.key) OFFSET 0) r ON true
        ORDER BY g.place);
END
$$;

CREATE OR REPLACE FUNCTION intake._advance_asked(run bigint, keys text[], evidence text) RETURNS intake._asked_case[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
    tracking intake._tracking := intake._tracked(own.settings ->> 'each_case');
    today date := intake._now() AT TIME ZONE (tracking.settings ->> 'zone');
    pending_days integer := own.settings ->> 'pending_days';
BEGIN
    PERFORM intake._require_case_key(tracking, k::text[]) FROM unnest(keys) k;
    PERFORM FROM intake._advance_cases(tracking.job, keys, jsonb_build_object('kind', evidence), evidence <> 'rows');
    RETURN intake._asked_cases(own.run, tracking, keys, daterange(today - pending_days, today + pending_days, '[]'));
END
$$;

CREATE OR REPLACE FUNCTION intake._note_answers(job_id integer, keys text[], answer intake._answer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := intake._now();
    asked_before text[];
    addresses tid[];
BEGIN
    SELECT array_agg(k), array_agg(r.ctid) INTO asked_before, addresses FROM unnest(keys) k, LATERAL (
        SELECT q.ctid FROM intake._case_request q WHERE (q.job_id, q.key) = (job_id, k::text[]) OFFSET 0) r;
    UPDATE intake._case_request r
    SET answer = answer, asked_at = moment, has_answered = r.has_answered OR r.answer = 'done'
    WHERE r.ctid = ANY (addresses);
    INSERT INTO intake._case_request
    SELECT job_id, k::text[], answer, moment FROM (SELECT unnest(keys) EXCEPT SELECT unnest(asked_before)) n(k);
END
$$;

CREATE OR REPLACE FUNCTION intake._is_all_pending(run intake._run) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF run.pending = 0 THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM intake._case_request r
        WHERE r.job_id = run.job_id AND r.answer <> 'pending' AND r.asked_at >= intake._round_start(run));
END
$$;

CREATE OR REPLACE FUNCTION intake._open_trial_case(run bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
    trial record;
BEGIN
    IF (own.run).trial_case IS NOT NULL OR NOT intake._is_all_pending(own.run)
        OR EXISTS (SELECT FROM intake._holding h WHERE h.run_id = run)
    THEN
        RETURN;
    END IF;
    SELECT c.key, p.id INTO trial FROM intake._tracked(own.settings ->> 'each_case') t
    JOIN intake._case c ON c.job_id = t.job_id AND c.state = 'active'
    JOIN intake._case_request r ON (r.job_id, r.key, r.answer) = ((own.job).id, c.key, 'done')
    JOIN intake._partition p ON (p.job_id, p.name, p.state) = (r.job_id, c.case_group, 'complete')
    WHERE p.claimed_by IS NULL AND p.unlisted_at IS NULL
    ORDER BY abs(c.due - intake._now()::date) DESC, c.key LIMIT 1 FOR NO KEY UPDATE OF p SKIP LOCKED;
    IF FOUND THEN
        UPDATE intake._run r SET trial_case = trial.key WHERE r.id = run;
        PERFORM intake._note_outside(trial.id, NULL);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._note_if_all_pending(own intake._own_run) RETURNS intake._own_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run intake._run := own.run;
    remark text := format('found all %s case(s) pending', run.pending);
BEGIN
    IF NOT intake._is_all_pending(run) THEN
        RETURN own;
    ELSIF EXISTS (
        SELECT FROM intake._case_request r
        WHERE r.job_id = run.job_id AND r.asked_at >= intake._round_start(run) AND r.has_answered)
    THEN
        UPDATE intake._run r SET unproven = coalesce(r.unproven, '{}') || jsonb_build_object('cases', remark
            || ', even those that used to answer, so the source is failing; the next run asks again')
        WHERE r.id = run.id;
    ELSE
        remark := remark || ', so the source may be failing';
        PERFORM intake._give_reason(run.id, remark);
        UPDATE intake._run r SET notice = coalesce(r.notice, remark) WHERE r.id = run.id;
    END IF;
    RETURN intake._running(run.id);
END
$$;

CREATE OR REPLACE FUNCTION intake.record_case(token text, case_key text[], answer text, detail text DEFAULT NULL)
RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_record_case';

COMMENT ON FUNCTION intake.record_case IS 'Records a case''s request that brought no page, and says what to do next.';

CREATE OR REPLACE FUNCTION intake._labels_in_constraint(expression text, column_name name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    token constant text := $r$"(?:[^"]|"")*"|'(?:[^']|'')*'$r$;
    -- Each quoted name and string becomes a question mark, and casts and parentheses go.
    shape text := regexp_replace(regexp_replace(expression, token, '?', 'g'),
        '::(text|character varying|bpchar)([[][]])?|[()]', '', 'g');
    subject text := CASE WHEN quote_ident(column_name) = column_name THEN column_name ELSE '[?]' END;
    strings text[] := ARRAY(
        SELECT replace(substr(m[1], 2, length(m[1]) - 2), '''''', '''') FROM regexp_matches(expression, token, 'g') m
        WHERE m[1] LIKE '''%');
BEGIN
    shape := regexp_replace(shape, format('^%1$s IS NULL OR | OR %1$s IS NULL$', subject), '');
    RETURN CASE
        WHEN shape ~ format('^%1$s = (ANY ARRAY[[][?](, [?])*[]]|[?]( OR %1$s = [?])*)$', subject) THEN strings
        WHEN shape ~ format('^%s = ANY [?]$', subject) THEN strings[1]::text[] END;
END
$$;

CREATE OR REPLACE FUNCTION intake._label_constraints(target regclass, column_name name)
RETURNS TABLE (
    id oid, relation regclass, name name, expression text, other_columns text, is_valid boolean, no_inherit boolean
)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET quote_all_identifiers = off SET datestyle = iso SET extra_float_digits = 1 AS $$
    SELECT c.oid, c.conrelid, c.conname, pg_get_expr(c.conbin, c.conrelid),
        (SELECT string_agg(format(', NULL::%s AS %I', format_type(coalesce(nullif(t.typbasetype, 0), t.oid), -1),
            o.attname), '')
         FROM pg_attribute o JOIN pg_type t ON t.oid = o.atttypid
         WHERE o.attrelid = c.conrelid AND o.attnum = ANY (c.conkey) AND o.attnum <> a.attnum),
        c.convalidated, c.connoinherit
    FROM (SELECT target UNION SELECT p.relid FROM pg_partition_tree(target) p) r(id)
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (r.id, column_name)
    JOIN pg_constraint c
        ON c.conrelid = r.id AND c.contype = 'c' AND a.attnum = ANY (c.conkey) AND (c.coninhcount = 0 OR r.id = target)
    ORDER BY c.conrelid, c.conname
$$;

CREATE OR REPLACE FUNCTION intake._allowed_labels(target regclass, column_name name) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(intake._labels_in_constraint(c.expression, column_name))
    FROM intake._label_constraints(target, column_name) c
    UNION
    SELECT e.enumlabel::text COLLATE "default" FROM pg_attribute a JOIN pg_enum e ON e.enumtypid = a.atttypid
    WHERE (a.attrelid, a.attname) = (target, column_name)
    EXCEPT SELECT NULL
$$;

CREATE OR REPLACE FUNCTION intake._case_labels(tracking intake._tracking) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT DISTINCT l.value FROM jsonb_each_text(tracking.settings -> 'labels') l
        WHERE l.value IS NOT NULL ORDER BY 1)
$$;

CREATE OR REPLACE FUNCTION intake._require_label_type(tracking intake._tracking) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type record;
    label text;
    fits boolean;
    refused text[];
    domain_constraint text;
BEGIN
    SELECT t.oid::regtype AS name, format_type(a.atttypid, a.atttypmod) AS spelled, e.oid::regtype AS enum INTO type
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_type e ON e.oid IN (t.oid, t.typbasetype) AND e.typtype = 'e'
    WHERE (a.attrelid, a.attname) = (tracking.target, tracking.status_column);
    FOREACH label IN ARRAY intake._case_labels(tracking) LOOP
        BEGIN
            fits := intake._query_as_invoker(format('SELECT ARRAY[$1[1]::%s::text]', type.spelled), ARRAY[label])
                = ARRAY[label];
        EXCEPTION
            WHEN check_violation THEN
                GET STACKED DIAGNOSTICS domain_constraint = CONSTRAINT_NAME;
                fits := false;
            WHEN data_exception THEN
                fits := false;
        END;
        IF NOT fits THEN
            refused := refused || label;
        END IF;
    END LOOP;
    IF refused IS NOT NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('type %s of column "%s" does not take the labels %s', type.spelled, tracking.status_column, refused),
            CASE WHEN domain_constraint IS NOT NULL THEN
                format('Run: ALTER DOMAIN %1$s DROP CONSTRAINT %2$I; ALTER DOMAIN %1$s ADD CONSTRAINT %2$I CHECK '
                    '((%3$s) OR VALUE::text = ANY (%4$L)) NOT VALID;',
                    type.name, domain_constraint, (
                        SELECT pg_get_expr(c.conbin, 0) FROM pg_constraint c
                        WHERE c.contypid = type.name AND c.conname = domain_constraint), refused)
            WHEN type.enum IS NOT NULL THEN 'Run: ' || (
                SELECT string_agg(format('ALTER TYPE %s ADD VALUE %L;', type.enum, l), ' ') FROM unnest(refused) l)
            ELSE format('Run: ALTER TABLE %s ALTER COLUMN %I TYPE text;', tracking.target, tracking.status_column) END);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._wider_name(name name) RETURNS name LANGUAGE sql IMMUTABLE
RETURN ('intake_wider_' || left(md5(name), 12))::name;

CREATE OR REPLACE FUNCTION intake._narrow_constraints(tracking intake._tracking) RETURNS TABLE (id oid, name name, refused text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    declared record;
BEGIN
    PERFORM intake._require_label_type(tracking);
    FOR declared IN
        SELECT * FROM intake._label_constraints(tracking.target, tracking.status_column) c
        WHERE NOT starts_with(c.name, 'intake_wider_')
    LOOP
        refused := intake._query_as_invoker(
            format('SELECT array_agg(l) FROM unnest($1) l WHERE (SELECT %s FROM (SELECT l::%s AS %I%s) t) IS FALSE',
                declared.expression, intake._column_type(tracking.target, tracking.status_column),
                tracking.status_column, declared.other_columns),
            intake._case_labels(tracking));
        -- Other columns were taken as NULL, which may be all that such a constraint objects to. We never write the sold
        -- label.
        IF declared.other_columns IS NOT NULL THEN
            refused := CASE WHEN tracking.settings #>> '{labels,active}' <> ALL (refused)
                THEN array_remove(refused, tracking.settings #>> '{labels,sold}') END;
        END IF;
        IF cardinality(refused) > 0 THEN
            id := declared.id;
            name := declared.name;
            RETURN NEXT;
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION intake._require_labels(job text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('object_not_in_prerequisite_state',
        format('constraint "%s" of table %s does not allow the labels %s', n.name, t.target, n.refused),
        format('Run%s: CALL intake.widen_status_check(%L);', CASE WHEN NOT pg_has_role(intake._caller(), c.relowner,
            'USAGE') THEN format(' as role %s, which owns the table', c.relowner::regrole) END, job))
    FROM intake._tracked(job) t JOIN pg_class c ON c.oid = t.target, intake._narrow_constraints(t) n
$$;

CREATE OR REPLACE FUNCTION intake._widen_status_check_sql(job text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Only the table's owner can run the statements, so it need not own the job too.
    tracking intake._tracking := intake._tracking_of(coalesce((
        SELECT j FROM intake._job j JOIN intake._output o ON (o.job_id, o.name) = (j.id, '')
        JOIN pg_class c ON c.oid = o.target WHERE j.name = job AND pg_has_role(intake._caller(), c.relowner, 'USAGE')
    ), intake._own_job(job)));
    narrow record;
    labels text[];
    wider name;
BEGIN
    FOR narrow IN
        SELECT c.*, n.refused FROM intake._narrow_constraints(tracking) n
        JOIN intake._label_constraints(tracking.target, tracking.status_column) c USING (id)
    LOOP
        labels := CASE WHEN narrow.other_columns IS NULL
            THEN intake._labels_in_constraint(narrow.expression, tracking.status_column) END;
        IF labels IS NULL THEN
            PERFORM intake._fail('feature_not_supported',
                format('constraint "%s" of table %s is more than a list of labels, and cannot be widened safely',
                    narrow.name, narrow.relation),
                format('If this keeps its meaning, run: ALTER TABLE %1$s DROP CONSTRAINT %2$I, ADD CONSTRAINT %2$I '
                    'CHECK (%3$s OR %4$I::text = ANY (%5$L)) NOT VALID; '
                    'ALTER TABLE %1$s VALIDATE CONSTRAINT %2$I;', narrow.relation, narrow.name, narrow.expression,
                    tracking.status_column, narrow.refused));
        END IF;
        -- The old constraint stays until the new one is valid, and an attempt that was cut short leaves only a copy to
        -- drop.
        wider := intake._wider_name(narrow.name);
        RETURN NEXT format(
            'ALTER TABLE %s DROP CONSTRAINT IF EXISTS %2$I, ADD CONSTRAINT %2$I CHECK (%3$I IN (%4$s))%5$s NOT VALID;',
            narrow.relation, wider, tracking.status_column,
            (SELECT string_agg(quote_nullable(l), ', ') FROM unnest(labels || narrow.refused) l),
            CASE WHEN narrow.no_inherit THEN ' NO INHERIT' END);
        IF narrow.is_valid THEN
            RETURN NEXT format('ALTER TABLE %s VALIDATE CONSTRAINT %I;', narrow.relation, wider);
        END IF;
        RETURN NEXT format('ALTER TABLE %1$s DROP CONSTRAINT %2$I; ALTER TABLE %1$s RENAME CONSTRAINT %3$I TO %2$I;',
            narrow.relation, narrow.name, wider)
            || coalesce(format(' COMMENT ON CONSTRAINT %I ON %s IS ', narrow.name, narrow.relation)
                || quote_literal(obj_description(narrow.id, 'pg_constraint')) || ';', '');
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION intake.widen_status_check_sql(job text) RETURNS SETOF text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.widen_status_check_sql IS 'What widen_status_check would run: a row for each transaction.';

CREATE OR REPLACE PROCEDURE intake.widen_status_check(job text, lock_timeout interval DEFAULT '250ms') LANGUAGE plpgsql AS $$
DECLARE
    statements pg_catalog.text[] := ARRAY(SELECT intake.widen_status_check_sql(job));
    statement pg_catalog.text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        -- First, so that inside a transaction block it fails before it has taken a lock.
        COMMIT;
        SET LOCAL search_path = pg_catalog, pg_temp;
        SET LOCAL client_min_messages = warning;
        PERFORM set_config('lock_timeout', greatest(date_part('epoch', lock_timeout) * 1000, 1)::integer::text, true);
        BEGIN
            EXECUTE statement;
        EXCEPTION
            WHEN lock_not_available THEN
                RAISE lock_not_available
                    USING MESSAGE = 'gave up widening the check, because another transaction is using the table',
                        HINT = 'Nothing is harmed. Call it again when that transaction has ended.';
            WHEN insufficient_privilege THEN
                RAISE insufficient_privilege USING MESSAGE = SQLERRM,
                    HINT = 'Call it as the table''s owner, which needs the level operator but not the job.';
        END;
    END LOOP;
END
$$;

COMMENT ON PROCEDURE intake.widen_status_check
IS 'Adds the missing labels to the status column''s CHECK, with no long lock. Call it outside a transaction block.';

CREATE OR REPLACE FUNCTION intake._store_tracker(
    job text, case_key text[], status_column name, due_column name, labels jsonb, settings jsonb
)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    target regclass := (SELECT o.target FROM intake._output o WHERE (o.job_id, o.name) = (owned.id, ''));
    before intake._tracker;
BEGIN
    settings := coalesce(nullif(settings, 'null'), '{}');
    IF target IS NULL OR coalesce(cardinality(case_key), 0) = 0 OR num_nulls(status_column, due_column) > 0
        OR status_column = ANY (case_key)
    THEN
        PERFORM intake._fail('invalid_parameter_value',
            'tracking needs a job with a table, a case key, a status column outside it, and a due column',
            'For example: intake.track_cases(''lots'', ''{court,case_no}'', ''status'', ''sale_date'', ...)');
    ELSIF intake._tracker_of(target) <> job THEN
        PERFORM intake._fail('duplicate_object',
            format('job "%s" already tracks table %s', intake._tracker_of(target), target),
            'Its tracking covers the pages of all your jobs that write this table.');
    END IF;
    PERFORM intake._resolve_labels(labels), '' ~* (s ->> 'withdrawn_pattern'), '' ~* (s ->> 'postponed_pattern')
    FROM intake._settings('cases', settings) s;

    SELECT * INTO before FROM intake._tracker t WHERE t.job_id = owned.id;
    IF (before.case_key, before.status_column, before.due_column, before.labels, before.settings)
        = (case_key, status_column, due_column, labels, settings)
    THEN
        RETURN false;
    ELSIF (before.case_key, before.status_column, before.due_column) = (case_key, status_column, due_column) THEN
        UPDATE intake._tracker t SET (labels, settings) = (labels, settings) WHERE t.job_id = owned.id;
        RETURN (before.labels, before.settings -> 'group') IS DISTINCT FROM (labels, settings -> 'group');
    END IF;
    DELETE FROM intake._tracker t WHERE t.job_id = owned.id;
    INSERT INTO intake._tracker VALUES (owned.id, case_key, status_column, due_column, labels, settings, ARRAY(
        SELECT intake._allowed_labels(target, status_column) EXCEPT SELECT l.value FROM jsonb_each_text(labels) l));
    RETURN true;
END
$$;

CREATE OR REPLACE FUNCTION intake._missing_case_index(tracking intake._tracking) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE INDEX %sON %s (%s);', CASE WHEN c.relkind = 'r' THEN 'CONCURRENTLY ' END, tracking.target,
        (SELECT string_agg(quote_ident(k), ', ') FROM unnest(tracking.case_key) k))
    FROM pg_class c WHERE c.oid = tracking.target AND NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am m ON m.oid = x.relam
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL AND m.amname = 'btree'
          AND i.indkey[0:least(cardinality(tracking.case_key), i.indnkeyatts) - 1]
              @> ARRAY(
                  SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attname = ANY (tracking.case_key)))
$$;

COMMENT ON TYPE intake.tracking_result IS 'How many cases were read from the table, and the index that it still needs.';

CREATE OR REPLACE FUNCTION intake._track_cases(
    job text, case_key text[], status_column name, due_column name, labels jsonb, settings jsonb
) RETURNS intake.tracking_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_new boolean := intake._store_tracker(job, case_key, status_column, due_column, labels, settings);
    tracking intake._tracking := intake._tracked(job);
    result intake.tracking_result := (0, intake._missing_case_index(tracking));
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE (a.attrelid, a.attname) = (tracking.target, due_column)
          AND ARRAY[t.oid, t.typbasetype] && '{date,timestamp,timestamptz}'::regtype[]::oid[])
    THEN
        PERFORM intake._fail('datatype_mismatch', format('due column "%s" is not a date or timestamp', due_column),
            'Add a date column, and feed it from the same field in the job''s columns.');
    END IF;
    PERFORM intake._fail('feature_not_supported',
        format('cases cannot be tracked in table %s, since %s cannot lock all of a case''s rows there', tracking.target,
            s.engine),
        'Track them in a table that is neither distributed nor compressed.')
    FROM intake._spread(tracking.target) s WHERE s.engine = 'Citus' OR NOT s.has_row_locks;
    IF result.missing_index IS NOT NULL THEN
        RAISE WARNING 'every observation will scan table %, for want of an index on the case key', tracking.target
            USING HINT = 'Run: ' || result.missing_index;
    END IF;
    IF is_new THEN
        result.cases_read := intake._rescan_cases(job);
    END IF;
    RETURN result;
END
$$;

CREATE OR REPLACE FUNCTION intake.track_cases(
    job text, case_key text[], status_column name, due_column name, labels jsonb, settings jsonb DEFAULT NULL
) RETURNS intake.tracking_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.track_cases
IS 'Tracks the cases in a job''s table, including those already there. Changes no row.';

CREATE OR REPLACE FUNCTION intake._untrack_cases(job text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    DELETE FROM intake._tracker t WHERE t.job_id = owned;
END
$$;

CREATE OR REPLACE FUNCTION intake.untrack_cases(job text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.untrack_cases IS 'Forgets a job''s cases. The rows keep their labels.';

CREATE TABLE intake._audit_failure (
    job_id integer,
    partition text,
    reason text NOT NULL,
    url text,
    failed_at timestamptz NOT NULL,
    CONSTRAINT _audit_failure_pkey PRIMARY KEY (job_id, partition)
);

CREATE OR REPLACE VIEW intake.audits AS
SELECT j.name AS job,
    CASE WHEN j.is_own THEN a.partition
        ELSE (SELECT n.shown FROM intake._public_names n WHERE (n.job_id, n.name) = (j.id, a.partition))
    END AS partition,
    a.depth, a.listed, a.missing, a.unpublished, a.unreadable, a.audited_at, a.is_newest AS newest, a.total, a.unlisted,
    intake._shown(j.is_own, a.doubt) AS doubt
FROM intake._audit a JOIN intake._seen_job j ON j.id = a.job_id;

COMMENT ON VIEW intake.audits IS 'Each comparison of the keys that a source lists with the target.';

CREATE OR REPLACE VIEW intake.lost_keys AS
SELECT j.name AS job,
    CASE WHEN j.is_own THEN a.partition
        ELSE (SELECT n.shown FROM intake._public_names n WHERE (n.job_id, n.name) = (j.id, a.partition))
    END AS partition,
    l.loss, CASE WHEN j.reads_target THEN k.key::jsonb END AS key, a.audited_at
FROM intake._audit a JOIN intake._seen_job j ON j.id = a.job_id,
    LATERAL (VALUES ('missing', a.missing_keys), ('unpublished', a.unpublished_keys)) l(loss, keys),
        json_array_elements(l.keys) k(key)
WHERE a.is_newest;

COMMENT ON VIEW intake.lost_keys IS 'The keys that each partition''s newest audit found missing or unpublished.';

CREATE OR REPLACE FUNCTION intake._outside_partition(job text, partition text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM intake._require_name('partition', partition);
    IF NOT EXISTS (SELECT FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition)) THEN
        -- Every new job has a partition named default. Such a crawler never reads it, so it would stay unfinished.
        DELETE FROM intake._partition p WHERE (p.job_id, p.name, p.variables) = (owned, 'default', '{}')
            AND p.pass_started_at IS NULL AND p.settled_at IS NULL
          AND NOT EXISTS (SELECT FROM intake._audit a WHERE (a.job_id, a.partition) = (owned, p.name));
        INSERT INTO intake._partition (job_id, name, place, variables)
        VALUES (owned, partition, 0, jsonb_build_object('partition', partition))
        ON CONFLICT DO NOTHING;
    END IF;
    UPDATE intake._partition p SET unlisted_at = NULL
    WHERE (p.job_id, p.name) = (owned, partition) AND p.unlisted_at IS NOT NULL;
    RETURN (SELECT p FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition));
END
$$;

CREATE OR REPLACE FUNCTION intake._report(job text, partition text, failure text, detail text, url text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    named intake._partition := intake._outside_partition(job, partition);
    moment timestamptz := intake._now();
BEGIN
    IF named.claimed_by IS NOT NULL THEN
        PERFORM intake._reap_runs(named.job_id);
    END IF;
    PERFORM intake._require_name('failure', failure) WHERE failure IS NOT NULL;
    -- A run that holds the partition settles it itself.
    PERFORM FROM intake._partition p WHERE p.id = named.id AND p.claimed_by IS NULL FOR NO KEY UPDATE;
    IF FOUND THEN
        PERFORM intake._note_outside(named.id, failure IS NOT NULL);
    END IF;
    IF failure IS NOT NULL THEN
        INSERT INTO intake._failure (job_id, partition, kind, detail, failed_at, url)
        VALUES (named.job_id, partition, failure, left(detail, 2000), moment, intake._link(url));
        RETURN;
    END IF;
    UPDATE intake._failure f SET resolved_at = moment
    WHERE (f.job_id, f.partition) = (named.job_id, partition) AND f.resolved_at IS NULL;
    PERFORM intake._note_outside_change(named.job_id);
END
$$;

CREATE OR REPLACE FUNCTION intake.report(
    job text, partition text, failure text DEFAULT NULL, detail text DEFAULT NULL, url text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.report
IS 'Records that a partition was crawled, or the kind of failure that it met, with no run or claim.';

COMMENT ON TYPE intake.audit_result
IS 'How many distinct keys an audit listed and what it found of them, or the reason why it was no audit.';

CREATE TYPE intake._comparison AS (
    listed bigint, missing bigint, unpublished bigint, unreadable bigint, missing_keys text, unpublished_keys text,
    received bigint, total bigint, has_rows boolean
);

CREATE OR REPLACE FUNCTION intake._compare_listed(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, scope jsonb,
    published jsonb
) RETURNS intake._comparison LANGUAGE c AS 'MODULE_PATHNAME', 'intake_compare_listed';

CREATE TYPE intake._audited AS (
    target regclass, key text[], columns jsonb, settings jsonb, variables jsonb, scope jsonb
);

CREATE OR REPLACE FUNCTION intake._prepare_audit(job text, partition text, given jsonb) RETURNS intake._audited
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    scope jsonb := nullif(owned.settings -> 'audit_scope', 'null');
    audited intake._audited;
BEGIN
    PERFORM intake._require_name('partition', partition), intake._require_runnable(owned);
    IF jsonb_typeof(given) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'variables must be a JSON object',
            'For example: {"court": "B000210"}');
    END IF;
    SELECT o.target, o.key, coalesce(nullif(o.columns, 'null'), '{}'), o.settings INTO audited FROM intake._output o
    WHERE (o.job_id, o.name) = (owned.id, '');
    IF NOT FOUND THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('job "%s" has no table to audit', job),
            'Give it one with intake.define_job.');
    END IF;
    audited.variables := jsonb_build_object('partition', partition) || coalesce(given, '{}')
        || coalesce((
            SELECT p.variables FROM intake._partition p WHERE (p.job_id, p.name) = (owned.id, partition)), '{}');
    -- The driver names a variable by its template.
    audited.variables := (SELECT jsonb_object_agg('{' || v.key || '}', v.value) FROM jsonb_each(audited.variables) v)
        || audited.variables;
    IF jsonb_typeof(scope) = 'string' THEN
        scope := jsonb_build_object(scope #>> '{}', '{partition}');
    END IF;
    PERFORM intake._fail('undefined_object',
        format('audit_scope needs %s, which partition "%s" does not have', s.value, partition),
        'Use {partition}, or {partition.COLUMN} with a column of intake.define_partitions.')
    FROM jsonb_each_text(scope) s WHERE s.value LIKE '{%}' AND NOT audited.variables ? s.value;
    SELECT jsonb_object_agg(s.key, CASE WHEN s.value #>> '{}' LIKE '{%}' THEN audited.variables -> (s.value #>> '{}')
        ELSE s.value END)
    INTO audited.scope FROM jsonb_each(scope) s;
    -- A key column that no record names can come from the scope.
    audited.columns := coalesce((
        SELECT jsonb_object_agg(s.key, jsonb_build_object('value', s.value)) FROM jsonb_each(audited.scope) s
        WHERE jsonb_typeof(s.value) <> 'array'
          AND s.key IN (SELECT unnest(intake._key_columns(audited.target, audited.key, NULL, NULL, NULL)))
    ), '{}') || audited.columns;
    RETURN audited;
END
$$;

CREATE OR REPLACE FUNCTION intake._begin_audit(job text, partition text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    audited intake._partition := (SELECT p FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition));
BEGIN
    -- A new name would be crawled by the next run, unless the job's partitions are only those that were reported.
    IF audited.id IS NULL AND EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = owned AND p.unlisted_at IS NULL AND p.place <> 0 AND p.variables <> '{}')
    THEN
        PERFORM intake._fail('undefined_object', format('job "%s" has no partition "%s"', job, partition),
            'The view intake.partitions lists them.');
    ELSIF audited.id IS NULL THEN
        audited := intake._outside_partition(job, partition);
    END IF;
    PERFORM pg_advisory_xact_lock(intake._lock_class('audit'), intake._lock_key(audited.id));
    RETURN audited;
END
$$;

CREATE OR REPLACE FUNCTION intake._record_audit_failure(job text, partition text, reason text, url text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    audited intake._partition := intake._begin_audit(job, partition);
BEGIN
    INSERT INTO intake._audit_failure
    VALUES (audited.job_id, audited.name, coalesce(left(reason, 2000), 'no reason was given'), intake._link(url),
        intake._now())
    ON CONFLICT ON CONSTRAINT _audit_failure_pkey DO UPDATE
    SET reason = excluded.reason, url = excluded.url, failed_at = excluded.failed_at;
END
$$;

CREATE OR REPLACE FUNCTION intake.record_audit_failure(job text, partition text, reason text, url text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.record_audit_failure
IS 'Records that a partition could not be listed, which leaves it unknown until an audit succeeds.';

CREATE OR REPLACE FUNCTION intake._store_audit(job text, partition text, depth integer, compared intake._comparison, doubt text)
RETURNS intake.audit_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    audited intake._partition := intake._begin_audit(job, partition);
    last intake._audit;
    unlisted bigint := 0;
    result intake.audit_result;
BEGIN
    IF depth < 1 THEN
        PERFORM intake._fail('invalid_parameter_value', 'depth must be at least 1',
            'Give the number of pages that were listed, or NULL for the whole list.');
    END IF;
    -- A list that has changed its form looks just like one that is empty.
    IF compared.received = 0 AND compared.total IS DISTINCT FROM 0 AND (compared.has_rows OR EXISTS (
        SELECT FROM intake._audit a
        WHERE (a.job_id, a.partition) = (audited.job_id, partition) AND a.is_newest AND a.missing > 0))
    THEN
        result.reason := 'the listing is empty, the partition is not, and the source gives no total of 0';
        PERFORM intake.record_audit_failure(job, partition, result.reason);
        RETURN result;
    END IF;
    DELETE FROM intake._audit_failure f WHERE (f.job_id, f.partition) = (audited.job_id, partition);
    UPDATE intake._audit a SET is_newest = false, missing_keys = NULL, unpublished_keys = NULL
    WHERE (a.job_id, a.partition) = (audited.job_id, partition) AND a.is_newest RETURNING * INTO last;
    -- If the source sent as many records as its total, and two audits found the same total and number of keys, then its
    -- total includes repeats and no key is unlisted.
    IF compared.received < compared.total
        OR (last.total, last.listed) IS DISTINCT FROM (compared.total, compared.listed)
    THEN
        unlisted := greatest(compared.total - compared.listed - compared.unreadable, 0);
    END IF;
    INSERT INTO intake._audit
    VALUES (DEFAULT, audited.job_id, partition, depth, compared.listed, compared.missing, compared.unpublished,
        compared.unreadable, intake._now(), true, compared.missing_keys::json, compared.unpublished_keys::json,
        compared.total, unlisted, left(doubt, 1000));
    RETURN (compared.listed, compared.missing, compared.unpublished, compared.unreadable, unlisted, NULL::text);
END
$$;

CREATE OR REPLACE FUNCTION intake._sign_of_more(envelope jsonb, records bigint, pages bigint, ignored text[]) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'intake_sign_of_more';

CREATE OR REPLACE FUNCTION intake._record_audit(
    job text, partition text, records text, depth integer, variables jsonb, total bigint, doubt text, envelope jsonb
) RETURNS intake.audit_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a intake._audited := intake._prepare_audit(job, partition, variables);
    compared intake._comparison := intake._compare_listed(
        a.target, records, a.key, a.columns, a.settings, a.variables, a.scope, a.settings -> 'audit_published');
    result intake.audit_result;
BEGIN
    IF total NOT BETWEEN 0 AND 1e15 THEN
        PERFORM intake._fail('invalid_parameter_value', format('total is %s, which is no number of records', total),
            'Give NULL if the source has not counted them.');
    END IF;
    result.reason := intake._sign_of_more(envelope, compared.received, greatest(depth, 1),
        ARRAY(SELECT jsonb_array_elements_text(nullif(a.settings -> 'paging_ignore', 'null'))));
    IF result.reason IS NOT NULL AND compared.received > 0 AND (total BETWEEN 1 AND compared.received) IS NOT TRUE THEN
        PERFORM intake.record_audit_failure(job, partition, result.reason);
        RETURN result;
    END IF;
    compared.total := total;
    RETURN intake._store_audit(job, partition, depth, compared, doubt);
END
$$;

CREATE OR REPLACE FUNCTION intake.record_audit(
    job text, partition text, records text, depth integer DEFAULT NULL, variables jsonb DEFAULT NULL,
    total bigint DEFAULT NULL, doubt text DEFAULT NULL, envelope jsonb DEFAULT NULL
) RETURNS intake.audit_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.record_audit
IS 'Compares the keys of the records that a source lists with the job''s table, and records what is lost.';

COMMENT ON TYPE intake.auditable IS 'A partition to audit, with the variables of its requests.';

CREATE OR REPLACE FUNCTION intake._partitions_to_audit(job text) RETURNS SETOF intake.auditable
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.name, p.variables || intake._full_since_variable(j.settings)
    FROM intake._own_job(job) j JOIN intake._partition p ON p.job_id = j.id AND p.unlisted_at IS NULL
    LEFT JOIN intake._audit a ON (a.job_id, a.partition) = (p.job_id, p.name) AND a.is_newest
    LEFT JOIN intake._audit_failure f ON (f.job_id, f.partition) = (p.job_id, p.name),
    -- A failed audit counts as a try, so that partitions which always fail do not use up each day's budget.
    greatest(a.audited_at, f.failed_at, '-infinity') tried_at
    ORDER BY p.state = 'failed' AND p.settled_at > tried_at DESC, tried_at, p.place
$$;

CREATE OR REPLACE FUNCTION intake.partitions_to_audit(job text) RETURNS SETOF intake.auditable
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.partitions_to_audit
IS 'A job''s partitions: first those that failed since the last attempt at an audit, then the longest untried.';

CREATE OR REPLACE FUNCTION intake._next_repair(run intake._run) RETURNS intake._partition
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = on AS $$
    SELECT p.* FROM intake._audit a JOIN intake._partition p ON (p.job_id, p.name) = (a.job_id, a.partition)
    WHERE a.job_id = run.job_id AND a.is_newest AND a.missing + a.unpublished > 0 AND p.unlisted_at IS NULL
      AND p.claimed_by IS NULL
      AND coalesce(p.settled_at < run.started_at, true)
    ORDER BY p.state = 'complete' AND coalesce(p.pass_started_at > a.audited_at, false), a.missing + a.unpublished DESC,
        p.place
    LIMIT 1 FOR NO KEY UPDATE OF p SKIP LOCKED
$$;

CREATE OR REPLACE FUNCTION intake._impact(lost bigint, unknown bigint, is_current boolean) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN lost > 0 THEN 'loss' WHEN is_current AND unknown = 0 THEN 'none' ELSE 'unknown' END;

CREATE OR REPLACE FUNCTION intake._has_lapsed(audited_at timestamptz, resolved jsonb, is_final boolean, final_after timestamptz)
RETURNS boolean LANGUAGE sql
RETURN audited_at < intake._now() - (resolved ->> 'audit_stale_after')::interval
    AND (is_final AND audited_at >= final_after) IS NOT TRUE;

CREATE OR REPLACE VIEW intake._coverage AS
SELECT p.job, p.shown AS partition, p.state, i.impact,
    CASE WHEN i.impact <> 'unknown' THEN a.missing END AS missing,
    CASE WHEN i.impact <> 'unknown' THEN a.unpublished END AS unpublished,
    a.unlisted, a.unreadable, a.audited_at, g.gap,
    intake._shown_failure(p.is_own, coalesce(f.reason, a.doubt)) AS detail, CASE WHEN p.is_own THEN f.url END AS url
FROM intake._seen_partition p
LEFT JOIN LATERAL (
    SELECT * FROM intake._audit l WHERE (l.job_id, l.partition) = (p.job_id, p.name) AND l.is_newest OFFSET 0) a ON true
LEFT JOIN LATERAL (
    SELECT * FROM intake._audit_failure l WHERE (l.job_id, l.partition) = (p.job_id, p.name) OFFSET 0) f ON true,
LATERAL (SELECT CASE
    WHEN f.failed_at IS NOT NULL THEN 'audit failed'
    WHEN a.audited_at IS NULL THEN 'never audited'
    WHEN p.state = 'failed' AND p.settled_at > a.audited_at THEN 'crawl failed'
    WHEN intake._has_lapsed(a.audited_at, p.resolved, p.is_final, p.final_after) THEN 'lapsed'
    WHEN a.unreadable + a.unlisted > 0 THEN 'partial' END) g(gap),
LATERAL (SELECT intake._impact(a.missing + a.unpublished, 0, g.gap IS NULL)) i(impact)
WHERE p.target_name IS NOT NULL AND p.resolved ->> 'each_case' IS NULL;

CREATE OR REPLACE VIEW intake.coverage AS
SELECT job, partition, impact, missing, unpublished, audited_at, gap, detail, url FROM intake._coverage;

COMMENT ON VIEW intake.coverage
IS 'Each partition that can be audited: what it is known to have lost, or the gap in what is known.';

CREATE OR REPLACE VIEW intake._judged_failure AS
SELECT j.name AS job, p.id AS partition_id, p.unlisted_at,
    CASE WHEN j.is_own THEN x.partition ELSE intake._public_name(p.id, p.name, p.variables, j.settings) END AS shown,
    x.kind, CASE WHEN i.impact <> 'unknown' THEN x.missing END AS missing,
    CASE WHEN i.impact <> 'unknown' THEN x.unpublished END AS unpublished,
    x.audited_at, i.impact, x.detail, x.failed_at, x.resolved_at, x.run_id, x.url, x.request, x.status, x.host
FROM intake._seen_job j CROSS JOIN LATERAL (
    SELECT * FROM (SELECT * FROM intake._seen_failure l WHERE l.job_id BETWEEN j.id AND j.id) f
    FULL JOIN (
        SELECT l.partition, l.missing, l.unpublished, l.unreadable, l.unlisted, l.audited_at FROM intake._audit l
        WHERE l.job_id BETWEEN j.id AND j.id AND l.is_newest
    ) a USING (partition)
    WHERE f.id IS NOT NULL OR a.missing + a.unpublished > 0 OFFSET 0
) x LEFT JOIN LATERAL (
    SELECT * FROM intake._partition l WHERE (l.job_id, l.name) = (j.id, x.partition) OFFSET 0) p ON true,
LATERAL (SELECT intake._impact(x.missing + x.unpublished, x.unreadable + x.unlisted,
    x.audited_at >= x.failed_at AND NOT intake._has_lapsed(x.audited_at, j.resolved, p.is_final, p.final_after)
    AND NOT EXISTS (SELECT FROM intake._audit_failure l WHERE (l.job_id, l.partition) = (j.id, x.partition) OFFSET 0)
)) i(impact);

CREATE OR REPLACE VIEW intake.failures AS
SELECT job, shown AS partition, kind, missing, unpublished, audited_at, impact, detail, failed_at, resolved_at,
    run_id AS run, url, request, status, host
FROM intake._judged_failure;

COMMENT ON VIEW intake.failures
IS 'Each failure beside its partition''s newest audit, and each loss that has no failure.';

CREATE OR REPLACE VIEW intake.open_failures AS
SELECT DISTINCT ON (job, shown, partition_id) job, shown AS partition, kind, missing, unpublished, audited_at, impact,
    detail, failed_at, resolved_at, run_id AS run, url, request, status, host
FROM intake._judged_failure
WHERE partition_id IS NOT NULL AND unlisted_at IS NULL AND (resolved_at IS NULL OR impact = 'loss')
ORDER BY job, shown, partition_id, failed_at DESC;

COMMENT ON VIEW intake.open_failures
IS 'The newest row of intake.failures for each partition that still fails or has loss.';

CREATE OR REPLACE FUNCTION intake._require_site_owner(site intake._site) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('site "%s" belongs to role "%s"', site.name, site.owner),
        'Act as that role, or use another name.')
    WHERE NOT intake._caller_acts_for(site.owner)
$$;

CREATE OR REPLACE FUNCTION intake._start_check(site text, routes text[], settings jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    resolved jsonb := intake._settings('check', settings);
    stale_after interval := resolved ->> 'stale_after';
    moment timestamptz := intake._now();
    stored intake._site;
    started bigint;
BEGIN
    PERFORM intake._require_name('site', site);
    PERFORM intake._require_name('route', r) FROM unnest(coalesce(nullif(routes, '{}'), '{NULL}')) r;
    IF NOT EXISTS (SELECT FROM intake._site s WHERE s.name = site) THEN
        INSERT INTO intake._site (name, owner, stale_after)
        VALUES (site, pg_get_userbyid(intake._caller()), stale_after) ON CONFLICT DO NOTHING;
    END IF;
    SELECT * INTO stored FROM intake._site s WHERE s.name = site;
    PERFORM intake._require_site_owner(stored);
    UPDATE intake._site s SET stale_after = stale_after WHERE s.id = stored.id AND s.stale_after <> stale_after;
    INSERT INTO intake._check (site_id, round, routes, started_at)
    VALUES (stored.id, date_bin((resolved ->> 'round')::interval, moment, 'epoch'), ARRAY(
        SELECT DISTINCT unnest(routes) ORDER BY 1), moment)
    RETURNING id INTO started;
    RETURN started;
END
$$;

CREATE OR REPLACE FUNCTION intake.start_check(site text, routes text[] DEFAULT '{direct}', settings jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.start_check
IS 'Notes that a site is about to be pinged, which leaves it unconfirmed until the pings are recorded.';

CREATE OR REPLACE FUNCTION intake._record_ping(check_id bigint, route text, result text, detail text, latency interval)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    started intake._check;
BEGIN
    SELECT * INTO started FROM intake._check c WHERE c.id = check_id AND route = ANY (c.routes);
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object',
            format('there is no check %s with a route %s', quote_nullable(check_id), quote_nullable(route)),
            'Pass what intake.start_check returned, and one of the routes that it was given.');
    ELSIF result IS NULL OR result <> ALL (enum_range(NULL::intake._ping_result)::text[]) THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown result %s', quote_nullable(result)),
            'Give ok, problem or timeout.');
    END IF;
    PERFORM intake._require_site_owner(s) FROM intake._site s WHERE s.id = started.site_id;
    INSERT INTO intake._ping VALUES (check_id, route, result::intake._ping_result, left(detail, 1000), latency)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION intake.record_ping(
    check_id bigint, route text, result text, detail text DEFAULT NULL, latency interval DEFAULT NULL
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.record_ping IS 'Records what one route of a check found. The first report stands.';

CREATE OR REPLACE FUNCTION intake._drop_site(site text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_site_owner(s) FROM intake._site s WHERE s.name = site;
    DELETE FROM intake._site s WHERE s.name = site;
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION intake.drop_site(site text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.drop_site IS 'Forgets a site and its checks. Returns whether there was one.';

CREATE OR REPLACE VIEW intake._judged_check AS
SELECT c.id, c.site_id, c.round, c.started_at, j.*
FROM intake._check c, LATERAL (
    SELECT CASE WHEN bool_or(p.result = 'problem') THEN 'problem'
            WHEN count(*) FILTER (WHERE p.result = 'ok') = count(*) THEN 'reachable' ELSE 'unconfirmed' END AS status,
        jsonb_object_agg(r.route, coalesce(p.result::text, 'unfinished')) AS routes,
        string_agg(r.route || ': ' || p.detail, '; ' ORDER BY r.route) AS detail, max(p.latency) AS latency
    FROM unnest(c.routes) r(route) LEFT JOIN LATERAL (
        SELECT * FROM intake._ping l WHERE (l.check_id, l.route) = (c.id, r.route) OFFSET 0) p ON true
) j;

CREATE OR REPLACE VIEW intake.checks AS
SELECT s.name AS site, c.round, c.status, c.started_at AS checked_at, c.routes,
    intake._shown_failure(intake._is_own(s.owner), c.detail) AS detail, c.latency
FROM intake._site s, LATERAL (SELECT max(a.id) FROM intake._check a WHERE a.site_id = s.id GROUP BY a.round) latest(id)
JOIN intake._judged_check c ON c.id = latest.id;

COMMENT ON VIEW intake.checks IS 'Each site in each round, as the round''s latest attempt found it.';

CREATE OR REPLACE VIEW intake._current_ping AS
SELECT s.id AS site_id, s.owner, r.route, p.result, p.detail,
    pg_catalog.bool_or(p.result = 'ok') OVER (PARTITION BY s.id) AS is_reached
FROM intake._site s
CROSS JOIN LATERAL (SELECT * FROM intake._check l WHERE l.site_id = s.id ORDER BY l.id DESC LIMIT 1) c
CROSS JOIN pg_catalog.unnest(c.routes) r(route)
LEFT JOIN intake._ping p ON (p.check_id, p.route) = (c.id, r.route)
WHERE c.started_at >= intake._now() - s.stale_after;

CREATE OR REPLACE VIEW intake.route_status AS
SELECT route, owner, count(*) AS sites, count(*) FILTER (WHERE result = 'ok') AS ok,
    count(*) FILTER (WHERE result <> 'ok') AS failed,
    count(*) FILTER (WHERE result = 'ok') = 0 AND 2 * count(result) > count(*)
        AND (count(result) >= 3 OR count(result) FILTER (WHERE is_reached) >= 2) AS down,
    intake._shown_failure(intake._is_own(owner), mode() WITHIN GROUP (ORDER BY detail) FILTER (WHERE result <> 'ok'))
        AS detail
FROM intake._current_ping GROUP BY route, owner;

COMMENT ON VIEW intake.route_status IS 'Each route over the newest checks. One that is down says nothing about a site.';

CREATE OR REPLACE VIEW intake._cut_off_site AS
SELECT p.site_id, min(p.route) FILTER (WHERE r.down) AS route,
    coalesce(bool_or(p.result = 'problem') FILTER (WHERE NOT r.down), false) AS has_own_problem,
    coalesce(bool_or(p.result IS DISTINCT FROM 'ok') FILTER (WHERE NOT r.down), false) AS has_own_trouble
FROM intake._current_ping p JOIN intake.route_status r USING (route, owner)
GROUP BY p.site_id HAVING bool_or(r.down);

CREATE OR REPLACE VIEW intake.site_status AS
SELECT s.name AS site, CASE WHEN a.is_stale OR a.is_cut_off THEN 'unconfirmed' ELSE c.status END AS status,
    c.started_at AS checked_at, c.routes,
    CASE WHEN a.is_stale THEN 'the last check is too old to trust'
        WHEN a.is_cut_off THEN concat_ws('; ', format('route %s is down for every site', o.route), a.detail)
        ELSE a.detail END AS detail,
    (v.confirmed).status AS last_confirmed, (v.confirmed).started_at AS last_confirmed_at
FROM intake._site s LEFT JOIN intake._cut_off_site o ON o.site_id = s.id
CROSS JOIN LATERAL (SELECT * FROM intake._judged_check l WHERE l.site_id = s.id ORDER BY l.id DESC LIMIT 1) c
CROSS JOIN LATERAL (
    SELECT c.started_at < intake._now() - s.stale_after, o.has_own_problem IS FALSE,
        intake._shown_failure(intake._is_own(s.owner), c.detail)
) a(is_stale, is_cut_off, detail)
-- As an expression, it costs nothing where its columns are not read. The OFFSET keeps it from running once for each.
CROSS JOIN LATERAL (SELECT (
    SELECT l FROM intake._judged_check l
    WHERE l.site_id = s.id AND l.status <> 'unconfirmed' AND NOT (a.is_cut_off AND l.id = c.id)
    ORDER BY l.id DESC LIMIT 1) OFFSET 0) v(confirmed);

COMMENT ON VIEW intake.site_status
IS 'Each site: reachable, problem or unconfirmed, with each route''s result and the last confirmed verdict.';

CREATE OR REPLACE VIEW intake._last_check AS
SELECT s.name AS site, c.routes, c.started_at, f.is_finished,
    NOT f.is_finished AND c.started_at > intake._now() - interval '10 minutes' AS may_go_on
FROM intake._site s,
    LATERAL (SELECT * FROM intake._check l WHERE l.site_id = s.id ORDER BY l.id DESC LIMIT 1) c,
    LATERAL (SELECT count(*) = cardinality(c.routes) FROM intake._ping p WHERE p.check_id = c.id) f(is_finished);

CREATE OR REPLACE FUNCTION intake._checks_due_in(sites text[], every interval) RETURNS interval
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT greatest('0', coalesce(min(coalesce(
        c.started_at + CASE WHEN c.is_finished THEN every ELSE least(every, '10 minutes') END - intake._now(), '0')),
        every))
    FROM unnest(sites) n LEFT JOIN intake._last_check c ON c.site = n
$$;

CREATE OR REPLACE FUNCTION intake.checks_due_in(sites text[], every interval DEFAULT '1 hour') RETURNS interval
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.checks_due_in IS 'How long until one of these sites is to be checked again.';

COMMENT ON TYPE intake.figure IS 'A share, with the cases that are left out of it because nothing is known of them.';

CREATE OR REPLACE FUNCTION intake._figures_between(since timestamptz, until timestamptz) RETURNS SETOF intake.figure
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH checks AS (
        SELECT c.*, min(c.id) FILTER (WHERE c.status <> 'unconfirmed') OVER later AS next_verdict,
            min(c.id) FILTER (WHERE c.status = 'problem') OVER later AS next_problem
        FROM intake._judged_check c WHERE c.started_at >= since
        WINDOW later AS (PARTITION BY c.site_id ORDER BY c.id DESC)
    ), timeouts AS (
        -- A ping that never reported ran out of time too.
        SELECT DISTINCT ON (site_id, round) next_verdict = coalesce(next_problem, 0) AS holds
        FROM checks WHERE status = 'unconfirmed' AND started_at < until ORDER BY site_id, round, id DESC
    ), failures AS (
        -- The first audit after a failure, since a later one may follow the repair.
        SELECT f.kind,
            nullif(intake._impact(a.missing + a.unpublished, a.unreadable + a.unlisted, true), 'unknown') AS impact,
            a.id IS NULL AS is_unaudited
        FROM intake._failure f LEFT JOIN LATERAL (
            SELECT * FROM intake._audit l WHERE (l.job_id, l.partition) = (f.job_id, f.partition)
                AND l.audited_at >= f.failed_at ORDER BY l.audited_at LIMIT 1
        ) a ON true
        WHERE f.failed_at >= since AND f.failed_at < until
    ), counts(figure, kind, part, whole, total) AS (
        SELECT 'timeouts_confirmed', NULL, count(*) FILTER (WHERE holds), count(holds), count(*) FROM timeouts
        UNION ALL (
            SELECT 'failures_with_loss', kind, count(*) FILTER (WHERE impact = 'loss'), count(impact), count(*)
            FROM failures GROUP BY kind ORDER BY kind)
        UNION ALL SELECT 'failures_unaudited', NULL, count(*) FILTER (WHERE is_unaudited), count(*), count(*)
        FROM failures
    )
    SELECT figure, kind, part, whole, round(part::numeric / nullif(whole, 0), 4), total - whole FROM counts
$$;

CREATE OR REPLACE FUNCTION intake.figures_between(since timestamptz, until timestamptz DEFAULT 'infinity')
RETURNS SETOF intake.figure LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'intake_for_reader';

COMMENT ON FUNCTION intake.figures_between
IS 'Of a period: the timeouts that proved problems, the failures with loss by kind, and those with no audit.';

CREATE OR REPLACE VIEW intake.figures AS
SELECT p.period, f.*
FROM unnest('{1 day,7 days,30 days}'::interval[]) p(period), intake.figures_between(intake._now() - p.period) f;

COMMENT ON VIEW intake.figures IS 'intake.figures_between for the last day, week and 30 days.';

CREATE OR REPLACE VIEW intake._loss_alert(kind, place, weight, severity, name, message) AS
WITH coverage AS MATERIALIZED (
    SELECT c.* FROM intake._job j, LATERAL (SELECT * FROM intake._coverage l WHERE l.job = j.name OFFSET 0) c
    WHERE j.id IN (SELECT job_id FROM intake._audit WHERE is_newest)
       OR j.id IN (SELECT job_id FROM intake._audit_failure)
), failures AS (
    SELECT job, impact, count(*) AS partitions, min(partition) AS example, sum(missing) AS missing,
        sum(unpublished) AS unpublished
    FROM intake.open_failures WHERE impact = 'loss' OR kind <> 'held' GROUP BY job, impact
)
SELECT 'loss', 1, f.missing + f.unpublished, 'problem', f.job,
    format('%s missing and %s unpublished in %s partition(s)%s', f.missing, f.unpublished, f.partitions, (
        SELECT '; ' || nullif(count(c.missing), count(*)) || ' of ' || count(*) || ' have a current audit'
        FROM intake._coverage c WHERE c.job = f.job))
FROM failures f WHERE f.impact = 'loss'
UNION ALL
SELECT 'partitions', 4, f.partitions, CASE f.impact WHEN 'unknown' THEN 'unknown' ELSE 'notice' END, f.job,
    CASE WHEN j.settings ->> 'each_case' IS NOT NULL THEN
        format('requests for cases failed in %s group(s), such as "%s"; the next run asks again', f.partitions,
            f.example)
    ELSE format('%s partition(s) failed, such as "%s"%s', f.partitions, f.example,
        CASE WHEN f.impact = 'none' THEN ', and lost nothing'
            WHEN j.target_name IS NOT NULL THEN ', with no audit since' END)
    END
FROM failures f, LATERAL (SELECT * FROM intake._job l WHERE l.name = f.job OFFSET 0) j WHERE f.impact <> 'loss'
UNION ALL
SELECT 'audit', 4, count(*), 'unknown', job,
    format('the audit of %s partition(s) failed, such as %s', count(*), min(format('"%s": %s', partition, detail)))
FROM coverage WHERE gap = 'audit failed' GROUP BY job
UNION ALL
SELECT 'audit', 4, count(*), 'unknown', job,
    format('the audit of %s partition(s), such as "%s", is too old to trust', count(*), min(partition))
FROM coverage WHERE gap = 'lapsed' GROUP BY job
UNION ALL
SELECT 'audit', 4, count(*), 'unknown', job,
    format('the audit of %s partition(s), such as "%s", %s', count(*), min(partition), concat_ws(', and ',
        'did not see ' || nullif(sum(unlisted), 0) || ' key(s) that the source counts',
        'could not read ' || nullif(sum(unreadable), 0) || ' key(s)'))
FROM coverage WHERE gap = 'partial' GROUP BY job
UNION ALL
SELECT 'audit', 6, count(*), 'notice', job,
    format('the audit of %s partition(s) is in doubt, such as %s', count(*), min(format('"%s": %s', partition, detail)))
FROM coverage WHERE detail IS NOT NULL AND gap IS DISTINCT FROM 'audit failed' GROUP BY job
UNION ALL
SELECT 'audit', 6, count(unaudited), 'notice', job,
    format('%s of %s partitions were never audited, such as "%s"', count(unaudited), count(*), min(unaudited))
FROM coverage, LATERAL (SELECT CASE WHEN gap = 'never audited' AND state <> 'failed' THEN partition END) u(unaudited)
GROUP BY job HAVING count(unaudited) > 0 AND count(audited_at) > 0;

CREATE OR REPLACE VIEW intake._run_alert(kind, place, weight, severity, name, message) AS
SELECT m.kind, m.place, m.weight, m.severity, b.job, m.message
FROM intake._job j, LATERAL (SELECT * FROM intake.backlog l WHERE l.job = j.name OFFSET 0) b,
    LATERAL (SELECT intake._settings('job', j.settings), intake._now(),
        format('run %s is %s: %s', b.last_run, b.last_outcome, b.last_reason)) s(settings, now, last_run),
    LATERAL (VALUES
        (b.failed_in_a_row >= 3, 'failed', 2, b.failed_in_a_row, 'problem',
            format('%s runs in a row failed; %s', b.failed_in_a_row, CASE WHEN b.last_outcome = 'running'
                THEN 'another is going on' ELSE s.last_run END)),
        (b.failed_in_a_row < 3 AND b.last_outcome IN ('failed', 'abandoned'), 'failed', 2, 0, 'problem', s.last_run),
        (b.failed_in_a_row < 3 AND b.last_outcome IN ('stopped', 'incomplete'),
            'unfinished', 6, 0, 'notice', s.last_run),
        (b.last_outcome = 'deferred', 'deferred', 3, b.deferred_in_a_row,
            CASE WHEN b.deferred_in_a_row >= 3 THEN 'problem' ELSE 'notice' END,
            format('%s run(s) in a row were deferred: %s', b.deferred_in_a_row, b.last_reason)),
        (coalesce(b.last_completed_at, j.defined_at) < s.now - (s.settings ->> 'expect_every')::interval,
            'late', 2, 0, 'problem',
            format('it should complete every %s, and %s', j.settings ->> 'expect_every',
                coalesce('last did at ' || date_trunc('second', b.last_completed_at), 'never has'))),
        (coalesce(j.changed_at, j.defined_at) < s.now - (s.settings ->> 'expect_changes_every')::interval,
            'quiet', 3, 0, 'problem',
            format('it should change a row every %s, and has not since %s', j.settings ->> 'expect_changes_every',
                date_trunc('second', coalesce(j.changed_at, j.defined_at))))
    ) m(holds, kind, place, weight, severity, message)
WHERE m.holds
UNION ALL
-- A window or an edition is not expected to change, and a job that is quiet as a whole has its alert above.
SELECT 'quiet', 6, q.partitions, 'notice', j.name,
    format('%s partition(s) have brought no change for %s, such as "%s"', q.partitions,
        j.settings ->> 'expect_changes_every', q.example)
FROM intake._job j,
    LATERAL (
        SELECT intake._now() - (intake._settings('job', j.settings) ->> 'expect_changes_every')::interval) s(since),
    LATERAL (
        SELECT count(*), min(p.shown) FROM intake._seen_partition p
        WHERE j.changed_at >= s.since AND p.job = j.name AND p.quiet_since < s.since
          AND num_nonnulls(p.during, p.version) = 0
    ) q(partitions, example)
WHERE q.partitions > 0
UNION ALL
SELECT 'pending', 6, 0, 'notice', j.name, format('run %s %s', r.id, r.notice)
FROM intake._job j, LATERAL (
    SELECT * FROM intake._run l WHERE l.job_id = j.id AND l.notice IS NOT NULL ORDER BY l.id DESC LIMIT 1) r
WHERE r.seen_at > intake._now() - interval '3 days'
UNION ALL
SELECT 'warnings', 6, m.weight, 'notice', r.job, format('run %s %s', r.id, m.message)
-- A run that read nothing says nothing about these.
FROM intake._job j, LATERAL (
    SELECT * FROM intake.runs n WHERE n.id = (
        SELECT max(l.id) FROM intake._run l
        WHERE l.job_id = j.id AND (l.pages > 0 OR jsonb_strip_nulls(l.doubts) <> '{}')
          AND NOT (l.is_repair OR l.is_refresh))
    OFFSET 0
) r, LATERAL (VALUES
    (r.masked, format('masked %s credential(s) in its records', r.masked)),
    (cardinality(r.warnings), 'warns: ' || array_to_string(r.warnings[1:5], '. '))
) m(weight, message) WHERE m.weight > 0
UNION ALL
SELECT 'refreshes', 3, count(*), 'problem', (SELECT j.name FROM intake._job j WHERE j.id = q.job_id),
    format('%s refresh(es) have waited for a run since %s', count(*), date_trunc('second', min(q.asked_at)))
FROM intake._refresh_request q WHERE q.job_id IN (SELECT j.id FROM intake._job j)
GROUP BY q.job_id HAVING min(q.asked_at) < intake._now() - interval '5 minutes';

CREATE OR REPLACE VIEW intake._record_alert(kind, place, weight, severity, name, message) AS
SELECT 'rejects', 6, count(*), 'notice', (SELECT j.name FROM intake._job j WHERE j.id = x.job_id),
    format('%s record(s) were set aside%s; see intake.rejects and intake.retry_rejects', count(*),
        ', such as for column "' || min(x.column_name) || '"')
FROM intake._reject x WHERE x.is_open GROUP BY x.job_id
UNION ALL
SELECT 'drift', 6, count(*), 'notice', d.job,
    format(CASE d.kind WHEN 'new' THEN '%s new field(s) have no column in %s: %s; see intake.drift'
        ELSE '%s column(s) of %s are no longer fed: %s; see intake.drift' END,
        count(*), d.target, array_to_string((array_agg(d.name ORDER BY d.name))[1:10], ', '))
FROM intake.drift d GROUP BY d.job, d.target, d.kind;

CREATE OR REPLACE VIEW intake._hold_alert(kind, place, weight, severity, name, message) AS
SELECT 'deletions', 2, sum(unlisted), CASE WHEN released THEN 'notice' ELSE 'problem' END, job,
    format('%s of %s rows of %s were not listed, and %s', sum(unlisted), sum(in_scope), target,
        CASE WHEN released THEN 'the next whole pass will delete them'
            ELSE format('are held (%s); see intake.held_deletions and intake.release_deletions', min(reason)) END)
FROM intake.held_deletions GROUP BY job, target, released
UNION ALL
SELECT 'unsteady', 3, count(*), CASE WHEN p.unsteady_runs >= 3 THEN 'problem' ELSE 'notice' END, p.job,
    format('%s partition(s) were unsteady%s, such as %s', count(*),
        CASE WHEN p.unsteady_runs >= 3 THEN ' in three runs or more' END,
        min(format('"%s": %s', p.shown, p.unsteady)))
FROM intake._seen_partition p WHERE p.unsteady IS NOT NULL GROUP BY p.job, p.unsteady_runs >= 3
UNION ALL
SELECT 'cases', 4, count(*), 'problem', (SELECT j.name FROM intake._job j WHERE j.id = c.job_id),
    format('%s absent case(s) are held back as implausible', count(*))
FROM intake._case c WHERE c.hold = 'held' GROUP BY c.job_id;

CREATE OR REPLACE VIEW intake._sink_alert(kind, place, weight, severity, name, message) AS
SELECT m.kind, 2, o.backlog, m.severity, coalesce(o.sink, '(none)'), m.message
FROM intake.outbox_status o LEFT JOIN LATERAL (
    SELECT format('nothing is accepted: %s key(s) were refused, such as with "%s"; check the secret and the address',
        count(*), o.last_error)
    FROM intake._sink s JOIN intake._held_lane l ON l.sink_id = s.id
    WHERE s.name = o.sink AND l.attempts > 0 AND l.failed_at > coalesce(o.last_delivered_at, '-infinity')
    HAVING count(*) >= CASE WHEN o.delivered = 0 THEN 1 ELSE 3 END
) r(refusals) ON true, LATERAL (VALUES
    (o.dead > 0, 'dead', 'problem',
        concat_ws('; ', format('%s dead letter(s) hold back their keys', o.dead), r.refusals)),
    (o.dead = 0 AND NOT o.down AND r.refusals IS NOT NULL, 'refused', 'notice', r.refusals),
    (o.down, 'down', 'problem', format('it is down, with %s event(s) waiting: %s', o.backlog, o.last_error)),
    (o.sink IS NOT NULL AND o.dead = 0 AND NOT o.down
        AND o.oldest_emitted_at < intake._now() - interval '5 minutes', 'late', 'problem',
        format('%s event(s) are waiting, since %s', o.backlog, date_trunc('second', o.oldest_emitted_at))),
    (o.sink IS NULL, 'untaken', 'notice',
        format('no sink takes %s event(s) of: %s', o.backlog, array_to_string(o.topics[1:10], ', ')))
) m(holds, kind, severity, message) WHERE m.holds
UNION ALL
SELECT 'withheld', 2, 0, 'problem', s.name, CASE WHEN c.oid IS NULL
    THEN 'the changes of a table that is gone are withheld, until their job is defined with its new table'
    ELSE format('the changes of %s are withheld; %I needs SELECT on it, USAGE on its schema, and no row security there',
        c.oid::regclass, s.owner::text COLLATE "default") END
FROM (
    SELECT sink_id, target::oid, writer FROM intake._withheld
    UNION SELECT h.sink_id, e.target::oid, e.writer FROM intake._held_event h JOIN intake._event e ON e.id = h.event_id
) w JOIN intake._sink s ON s.id = w.sink_id LEFT JOIN pg_catalog.pg_class c ON c.oid = w.target
WHERE NOT intake._may_get(s.owner, w.target, w.writer) GROUP BY s.id, c.oid;

CREATE OR REPLACE VIEW intake._slot_alert(kind, place, weight, severity, name, message) AS
SELECT 'wal', 2, coalesce(h.bytes, 0),
    CASE WHEN s.wal_status IN ('unreserved', 'lost') AND s.database = current_database() THEN 'problem'
        ELSE 'notice' END,
    s.slot_name::text COLLATE "default",
    CASE s.wal_status
        WHEN 'lost' THEN 'the WAL that it needs is gone, so its subscriber or replica must be made anew'
        ELSE format('%s, and it holds back %s of WAL; %s',
            CASE WHEN s.active THEN 'its reader is behind' ELSE 'nothing reads it' END, pg_size_pretty(h.bytes),
            CASE WHEN s.safe_wal_size IS NULL THEN 'that can fill the disk, since max_slot_wal_keep_size is not set'
                WHEN s.safe_wal_size <= 0 THEN 'the next checkpoint will give it up'
                ELSE format('it is given up after %s more', pg_size_pretty(s.safe_wal_size)) END)
    END
FROM pg_catalog.pg_replication_slots s, LATERAL (
    SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
        - s.restart_lsn)::bigint
) h(bytes)
WHERE s.wal_status <> 'reserved' OR s.wal_status = 'reserved' AND NOT s.active;

CREATE OR REPLACE VIEW intake._alert AS
WITH alerts(subject, kind, place, weight, severity, name, message) AS (
    SELECT 'job', * FROM intake._loss_alert
    UNION ALL
    SELECT 'job', * FROM intake._hold_alert
    UNION ALL
    SELECT 'job', * FROM intake._run_alert
    UNION ALL
    SELECT 'job', * FROM intake._record_alert
    UNION ALL
    SELECT 'sink', * FROM intake._sink_alert
    UNION ALL
    SELECT 'slot', * FROM intake._slot_alert
    UNION ALL
    SELECT 'route', 'down', 2, failed, 'problem', route,
        format('it reaches none of its %s sites, so they are unconfirmed%s', sites, ': ' || detail)
    FROM intake.route_status WHERE down
    UNION ALL
    SELECT 'site', 'check', 5, 0, CASE status WHEN 'problem' THEN 'problem' ELSE 'unknown' END, site,
        coalesce(detail, 'its check has not finished')
    FROM intake.site_status WHERE status <> 'reachable' AND site NOT IN (
        SELECT s.name FROM intake._cut_off_site o JOIN intake._site s ON s.id = o.site_id WHERE NOT o.has_own_trouble)
    UNION ALL
    SELECT 'source', 'blocked', 7, 0, 'notice', source,
        format('blocked until %s: %s', date_trunc('second', blocked_until), blocked_reason)
    FROM intake.sources WHERE blocked_until IS NOT NULL
)
SELECT row_number() OVER (
        ORDER BY array_position('{problem,unknown,notice}', severity), place, weight DESC, name, message) AS rank,
    severity, subject, name, message, kind
FROM alerts;

CREATE TYPE intake._ranked_alert AS (rank bigint, severity text, subject text, name text, message text, kind text);

CREATE OR REPLACE FUNCTION intake.__alerts() RETURNS SETOF intake._ranked_alert LANGUAGE sql SET jit = off
RETURN unnest(ARRAY(SELECT ROW(a.*)::intake._ranked_alert FROM intake._alert a ORDER BY a.rank));

CREATE OR REPLACE FUNCTION intake._alerts() RETURNS SETOF intake._ranked_alert
LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME', 'intake_for_view';

CREATE OR REPLACE VIEW intake.alerts AS SELECT * FROM intake._alerts();

COMMENT ON VIEW intake.alerts IS 'What needs a look, worst first: each problem, then what is unknown, then notices.';

CREATE TABLE intake._announced (
    subject text,
    name text,
    kind text,
    severity text,
    message text NOT NULL,
    began_at timestamptz NOT NULL,
    PRIMARY KEY (subject, name, kind, severity)
);

CREATE OR REPLACE VIEW intake._undecided_alert(subject, name, kind) AS
SELECT 'job', j.name, pg_catalog.unnest('{failed,unfinished,deferred}'::text[])
FROM intake._live_run l JOIN intake._run r USING (id) JOIN intake._job j ON j.id = l.job_id WHERE NOT r.is_refresh
UNION ALL
SELECT 'site', c.site, 'check' FROM intake._last_check c WHERE c.may_go_on
UNION ALL
SELECT DISTINCT 'route', pg_catalog.unnest(c.routes), 'down' FROM intake._last_check c WHERE c.may_go_on;

CREATE OR REPLACE FUNCTION intake._announce_alerts() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET intake.as_reader = on AS $$
DECLARE
    moment timestamptz := intake._now();
    change record;
    sent bigint := 0;
BEGIN
    IF NOT EXISTS (SELECT FROM intake._sink s WHERE 'intake.alert' LIKE ANY (s.patterns))
        OR NOT pg_try_advisory_xact_lock(intake._lock_class('alerts'), 0)
    THEN
        RETURN 0;
    END IF;
    FOR change IN
        SELECT subject, name, kind, severity, coalesce(n.message, a.message) AS message,
            coalesce(a.began_at, moment) AS began_at,
            CASE WHEN a.began_at IS NULL THEN 'began' ELSE 'ended' END AS state
        FROM (
            SELECT l.subject, l.name, l.kind, l.severity, string_agg(l.message, '. ' ORDER BY l.rank) AS message
            FROM intake._alert l GROUP BY 1, 2, 3, 4
        ) n FULL JOIN intake._announced a USING (subject, name, kind, severity)
        WHERE (n.message IS NULL OR a.message IS NULL) AND (subject, name, kind) NOT IN (TABLE intake._undecided_alert)
        ORDER BY state DESC, subject, name, kind
    LOOP
        IF change.state = 'began' THEN
            INSERT INTO intake._announced
            VALUES (change.subject, change.name, change.kind, change.severity, change.message, moment);
        ELSE
            DELETE FROM intake._announced a
            WHERE (a.subject, a.name, a.kind, a.severity) = (change.subject, change.name, change.kind, change.severity);
        END IF;
        PERFORM intake.emit('intake.alert', change.subject || '/' || change.name, to_jsonb(change));
        sent := sent + 1;
    END LOOP;
    RETURN sent;
END
$$;

CREATE OR REPLACE FUNCTION intake.announce_alerts() RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.announce_alerts
IS 'Emits each alert that has begun or ended on the topic intake.alert, if a sink takes that. Returns how many.';

CREATE OR REPLACE VIEW intake._sample(metric, labels, value) AS
SELECT m.name, jsonb_build_object('job_name', b.job), m.value::numeric
FROM intake.backlog b, LATERAL (VALUES
    ('partitions', b.partitions), ('partitions_unfinished', b.unfinished), ('partitions_failed', b.failed),
    ('partitions_unsteady', b.unsteady), ('last_run_deleted', b.last_deleted),
    ('deletions_held', b.held_deletions), ('deletions_pending', b.pending_deletions),
    ('followup_owed', b.followup_owed::integer), ('runs_deferred_in_a_row', b.deferred_in_a_row),
    ('runs_failed_in_a_row', b.failed_in_a_row), ('rejects_open', b.open_rejects),
    ('last_changed_timestamp_seconds', extract(epoch FROM b.last_changed_at)),
    ('last_completed_timestamp_seconds', extract(epoch FROM b.last_completed_at))) m(name, value)
UNION ALL
SELECT 'last_run_outcome', jsonb_build_object('job_name', b.job, 'outcome', o), (b.last_outcome = o::text)::integer
FROM intake.backlog b, unnest(enum_range(NULL::intake._outcome)) o
UNION ALL
SELECT 'last_run_records', jsonb_build_object('job_name', b.job, 'result', m.name), m.value
FROM intake.backlog b JOIN intake._run r ON r.id = b.last_run, LATERAL (VALUES
    ('inserted', r.inserted), ('updated', r.updated), ('unchanged', r.unchanged), ('duplicate', r.duplicates),
    ('rejected', r.rejected), ('skipped', r.skipped)) m(name, value)
UNION ALL
SELECT 'open_failures', jsonb_build_object('job_name', j.name, 'impact', i), cardinality(array_positions(f.impacts, i))
FROM intake._job j,
    LATERAL (SELECT coalesce(array_agg(l.impact), '{}') FROM intake.open_failures l WHERE l.job = j.name) f(impacts),
    unnest('{loss,unknown,none}'::text[]) i
WHERE i <> 'loss' OR i = ANY (f.impacts)
   OR j.name IN (SELECT c.job FROM intake.coverage c WHERE c.impact <> 'unknown')
UNION ALL
SELECT 'partitions_audited', jsonb_build_object('job_name', job), count(*) FILTER (WHERE impact <> 'unknown')
FROM intake.coverage GROUP BY job
UNION ALL
SELECT m.name, jsonb_build_object('job_name', c.job, 'partition', c.partition), m.value
FROM intake.coverage c, LATERAL (VALUES
    ('audit_missing', c.missing), ('audit_unpublished', c.unpublished),
    ('audit_timestamp_seconds', extract(epoch FROM c.audited_at))) m(name, value)
UNION ALL
SELECT 'route_down', jsonb_build_object('route', route), bool_or(down)::integer FROM intake.route_status GROUP BY route
UNION ALL
SELECT 'site_status', jsonb_build_object('site', s.site, 'status', v), (s.status = v)::integer
FROM intake.site_status s, unnest('{reachable,problem,unconfirmed}'::text[]) v
UNION ALL
SELECT 'site_checked_timestamp_seconds', jsonb_build_object('site', site), extract(epoch FROM checked_at)
FROM intake.site_status
UNION ALL
SELECT 'cases', jsonb_build_object('job_name', job, 'state', state), count(*) FROM intake.cases GROUP BY job, state
UNION ALL
SELECT 'cases_held', jsonb_build_object('job_name', job), count(*) FILTER (WHERE held) FROM intake.cases GROUP BY job
UNION ALL
SELECT 'source_blocked', jsonb_build_object('source', source), (blocked_until IS NOT NULL)::integer FROM intake.sources
UNION ALL
SELECT 'budget_remaining', jsonb_build_object('source', source, 'path', coalesce(path, '')), remaining
FROM intake.budgets
UNION ALL
SELECT 'permit_waiters', jsonb_build_object('permit', permit), waiters FROM intake.permits
UNION ALL
SELECT m.name, jsonb_build_object('sink', coalesce(o.sink, '')), m.value FROM intake.outbox_status o, LATERAL (VALUES
    ('outbox_backlog', o.backlog), ('outbox_held', o.held), ('outbox_dead_letters', o.dead),
    ('outbox_delivered_total', o.delivered),
    ('outbox_sink_down', o.down::integer), ('outbox_relay_active', (o.relay IS NOT NULL)::integer),
    ('outbox_oldest_timestamp_seconds', extract(epoch FROM o.oldest_emitted_at))) m(name, value);

CREATE OR REPLACE FUNCTION intake._metrics() RETURNS text LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH lines AS (
        SELECT s.metric, format(E'intake_%s{%s} %s\n', s.metric, (
            SELECT string_agg(format('%s="%s"', l.key,
                replace(replace(replace(l.value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n')), ',' ORDER BY l.key)
            FROM jsonb_each_text(s.labels) l), trim_scale(s.value)) AS line
        FROM intake._sample s WHERE s.value IS NOT NULL
    )
    SELECT coalesce(string_agg(format(E'# HELP intake_%1$s %2$s\n# TYPE intake_%1$s %3$s\n%4$s', m.metric, m.help,
        CASE WHEN m.metric LIKE '%total' THEN 'counter' ELSE 'gauge' END, l.lines), '' ORDER BY m.metric), '')
    FROM (SELECT metric, string_agg(line, '' ORDER BY line) AS lines FROM lines GROUP BY metric) l JOIN (VALUES
        ('partitions', 'Partitions of the job.'),
        ('partitions_unfinished', 'Partitions that are new, half read or failed.'),
        ('partitions_failed', 'Partitions whose last read failed.'),
        ('partitions_unsteady', 'Partitions whose list moved under both readings of their last pass.'),
        ('last_run_deleted', 'Rows that the newest run deleted or marked as deleted, repairs aside.'),
        ('deletions_held', 'Unlisted rows that the brake holds.'),
        ('deletions_pending', 'Unlisted rows that a pass has yet to delete.'),
        ('followup_owed', 'Whether the follow-up is owed.'),
        ('runs_deferred_in_a_row', 'Runs that were deferred since one last began.'),
        ('runs_failed_in_a_row', 'Runs that failed, in whole or in part, since one last completed.'),
        ('rejects_open', 'Rejected records that have not been written, replaced or discarded.'),
        ('last_changed_timestamp_seconds', 'When a page last wrote or deleted a row.'),
        ('last_completed_timestamp_seconds', 'When all partitions were last complete.'),
        ('last_run_outcome', 'Whether the newest run, repairs aside, has this outcome.'),
        ('last_run_records', 'Records of the newest run, repairs aside.'),
        ('open_failures', 'Partitions that still fail or have loss.'),
        ('partitions_audited', 'Partitions whose loss is known, which are all that the figures of loss cover.'),
        ('audit_missing', 'Listed keys that are not stored.'),
        ('audit_unpublished', 'Listed keys that are stored and not shown to users.'),
        ('audit_timestamp_seconds', 'When the partition was last audited.'),
        ('route_down', 'Whether the route fails for every site.'),
        ('site_status', 'Whether the site has this status.'),
        ('site_checked_timestamp_seconds', 'When the site was last checked.'),
        ('cases', 'Tracked cases.'),
        ('cases_held', 'Absent cases that are held back as implausible.'),
        ('source_blocked', 'Whether the source has blocked us.'),
        ('budget_remaining', 'Requests that are left today.'),
        ('permit_waiters', 'Sessions in line for the permit.'),
        ('outbox_backlog', 'Events that the sink has yet to get. With no sink, those that none takes.'),
        ('outbox_held', 'Events that failed, or wait behind one that did.'),
        ('outbox_dead_letters', 'Events that were refused too often.'),
        ('outbox_delivered_total', 'Events that were delivered.'),
        ('outbox_sink_down', 'Whether the sink is down.'),
        ('outbox_relay_active', 'Whether a relay has the sink.'),
        ('outbox_oldest_timestamp_seconds', 'When the oldest event of the backlog was emitted.')
    ) m(metric, help) USING (metric)
$$;

CREATE OR REPLACE FUNCTION intake.metrics() RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_reader';

COMMENT ON FUNCTION intake.metrics
IS 'The state of everything, in the text format of Prometheus. What is not known has no sample.';

COMMENT ON TYPE intake.pruned IS 'How many rows of one kind of history were deleted.';

CREATE OR REPLACE FUNCTION intake._prune(older_than interval) RETURNS SETOF intake.pruned
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := intake._now() - older_than;
    jobs integer[] := ARRAY(SELECT j.id FROM intake._job j WHERE intake._caller_acts_for(j.owner));
    deleted bigint;
BEGIN
    PERFORM intake._reap_runs(job) FROM unnest(jobs) job;

    -- The newest run, open failure, audit, check and verdict describe the current state, so they are kept however old.
    -- So is a run with an open reject.
    DELETE FROM intake._run r WHERE r.job_id = ANY (jobs) AND r.finished_at < cutoff AND EXISTS (
        SELECT FROM intake._run n WHERE n.job_id = r.job_id AND n.id > r.id AND NOT n.is_early
          AND (r.is_repair OR r.is_refresh OR NOT (n.is_repair OR n.is_refresh)))
      AND NOT EXISTS (SELECT FROM intake._reject x WHERE x.run_id = r.id AND x.is_open);
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('runs'::text, deleted);

    DELETE FROM intake._failure f WHERE f.job_id = ANY (jobs) AND f.failed_at < cutoff
      AND (f.resolved_at IS NOT NULL OR EXISTS (
          SELECT FROM intake._failure n WHERE (n.job_id, n.partition) = (f.job_id, f.partition) AND n.id > f.id));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('failures'::text, deleted);

    DELETE FROM intake._partition p WHERE p.job_id = ANY (jobs) AND p.unlisted_at < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('unlisted partitions'::text, deleted);

    DELETE FROM intake._case_event e WHERE e.job_id = ANY (jobs) AND e.happened_at < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('case events'::text, deleted);

    -- A correction that a case still rests on is kept, so that it is known if it comes again.
    DELETE FROM intake._correction c WHERE c.job_id = ANY (jobs) AND c.recorded_at < cutoff AND NOT EXISTS (
        SELECT FROM intake._case k WHERE (k.job_id, k.key, k.corrected_on) = (c.job_id, c.key, c.published_on))
      AND NOT EXISTS (
          SELECT FROM intake._hidden_row h WHERE (h.job_id, h.key, h.corrected_on) = (c.job_id, c.key, c.published_on));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('corrections'::text, deleted);

    DELETE FROM intake._case_request q WHERE q.job_id = ANY (jobs) AND q.asked_at < cutoff AND NOT EXISTS (
        SELECT FROM intake._job j
        JOIN intake._job t ON t.name = j.settings ->> 'each_case' JOIN intake._case k ON k.job_id = t.id
        WHERE j.id = q.job_id AND k.key = q.key AND intake._is_asked_about(k));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('case requests'::text, deleted);

    DELETE FROM intake._audit a WHERE a.job_id = ANY (jobs) AND a.audited_at < cutoff
      AND (NOT a.is_newest OR NOT EXISTS (
          SELECT FROM intake._partition p
          WHERE (p.job_id, p.name) = (a.job_id, a.partition) AND p.unlisted_at IS NULL));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('audits'::text, deleted);
    DELETE FROM intake._audit_failure f WHERE f.job_id = ANY (jobs) AND NOT EXISTS (
        SELECT FROM intake._partition p WHERE (p.job_id, p.name) = (f.job_id, f.partition));

    WITH kept AS MATERIALIZED (
        SELECT s.id AS site_id, (SELECT max(n.id) FROM intake._check n WHERE n.site_id = s.id) AS newest, (
            SELECT v.id FROM intake._judged_check v WHERE v.site_id = s.id AND v.status <> 'unconfirmed'
            ORDER BY v.id DESC LIMIT 1) AS verdict
        FROM intake._site s WHERE intake._caller_acts_for(s.owner)
    )
    DELETE FROM intake._check c USING kept k
    WHERE c.site_id = k.site_id AND c.started_at < cutoff AND c.id < k.newest AND c.id IS DISTINCT FROM k.verdict;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('checks'::text, deleted);

    -- Events have no owner, so only a superuser gives up on those that no sink takes.
    DELETE FROM intake._event e WHERE intake._caller_acts_for(NULL) AND e.emitted_at < cutoff
      AND NOT EXISTS (SELECT FROM intake._owed_event o WHERE o.id = e.id);
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('events with no sink'::text, deleted);
END
$$;

CREATE OR REPLACE FUNCTION intake.prune(older_than interval DEFAULT '90 days') RETURNS SETOF intake.pruned
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.prune
IS 'Deletes the old history of what the caller owns. A run takes its pages, probes and closed rejects with it.';

CREATE OR REPLACE FUNCTION intake._define_job(job text, target regclass, key text[], columns jsonb, settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._job;
BEGIN
    PERFORM intake._validate_output(target, key, columns, settings, NULL) WHERE target IS NOT NULL;
    PERFORM intake._require_name('job', job);
    settings := coalesce(nullif(settings, 'null'), '{}');
    PERFORM intake._settings('job', settings);
    IF settings ->> 'since' IS NOT NULL AND settings ->> 'each_case' IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value', format('job "%s" has both since and each_case', job),
            'Give since to the job that lists the cases.');
    END IF;
    IF NOT EXISTS (SELECT FROM intake._job j WHERE j.name = job) THEN
        INSERT INTO intake._job (name, owner, settings, defined_at, found)
        VALUES (job, pg_get_userbyid(intake._caller()), settings, intake._now(), '{}')
        ON CONFLICT DO NOTHING;
    END IF;
    stored := intake._own_job(job);
    PERFORM intake._lock_job(stored.id) FROM intake._output o
    WHERE (o.job_id, o.name) = (stored.id, '') AND o.target::regclass IS DISTINCT FROM target;
    IF target IS NULL THEN
        DELETE FROM intake._output o WHERE o.job_id = stored.id;
        DELETE FROM intake._partition p WHERE p.job_id = stored.id AND stored.target_name IS NOT NULL;
    ELSE
        -- Its cases were those of the old table.
        DELETE FROM intake._tracker t USING intake._output o
        WHERE t.job_id = stored.id AND (o.job_id, o.name) = (stored.id, '') AND o.target <> target;
        PERFORM intake._store_output(stored.id, '', target, key, columns, settings);
        IF stored.target_name IS NULL THEN
            PERFORM intake.define_partitions(job);
        END IF;
    END IF;
    IF stored.settings ->> 'question' <> settings ->> 'question' AND NOT settings @> '{"keep_progress": true}' THEN
        PERFORM intake._forget_progress(stored.id, 'the job asks its source something else');
        UPDATE intake._job j SET found = '{}' WHERE j.id = stored.id;
    END IF;
    UPDATE intake._job j SET (target_name, settings) = (target::text, settings)
    WHERE j.id = stored.id AND (j.target_name, j.settings) IS DISTINCT FROM (target::text, settings);
END
$$;

CREATE OR REPLACE FUNCTION intake.define_job(
    job text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.define_job IS 'Creates or changes a job: a target table with the arguments of an upsert.';

CREATE OR REPLACE FUNCTION intake._with_job_renamed(settings jsonb, job text, new_name text) RETURNS jsonb
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT settings || coalesce(jsonb_object_agg(s.key, CASE
        WHEN s.key = 'source' THEN to_jsonb('job:' || new_name)
        WHEN jsonb_typeof(s.value) = 'array' THEN (s.value - job) || to_jsonb(new_name)
        ELSE to_jsonb(new_name) END), '{}')
    FROM jsonb_each(settings) s
    WHERE s.key IN ('follows', 'each_case', 'corrects') AND s.value ? job
       OR s.key = 'source' AND s.value ? ('job:' || job)
$$;

CREATE OR REPLACE FUNCTION intake._rename_job(job text, new_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    renamed integer := (intake._own_job(job)).id;
    source text := 'job:' || job;
BEGIN
    PERFORM intake._require_name('new_name', new_name), intake._lock_job(renamed);
    PERFORM intake._reap_runs(renamed);
    IF EXISTS (SELECT FROM intake._job j WHERE j.name = new_name) THEN
        PERFORM intake._fail('duplicate_object', format('job "%s" exists already', new_name),
            'Choose another name, or first drop that job with intake.drop_job.');
    ELSIF EXISTS (SELECT FROM intake._run r WHERE r.job_id = renamed AND r.outcome = 'running') THEN
        PERFORM intake._fail('object_in_use', format('job "%s" is running', job), 'Rename it between two runs.');
    END IF;
    UPDATE intake._job j SET name = new_name WHERE j.id = renamed;
    -- A job that names no source has one of its own name, with its budget and its refresh token.
    IF EXISTS (SELECT FROM intake._source s WHERE s.name = source AND intake._caller_acts_for(s.owner)) THEN
        DELETE FROM intake._source s WHERE s.name = 'job:' || new_name AND intake._caller_acts_for(s.owner);
        DELETE FROM intake._budget b WHERE b.source = 'job:' || new_name;
        UPDATE intake._source s SET name = 'job:' || new_name WHERE s.name = source;
        UPDATE intake._budget b SET source = 'job:' || new_name WHERE b.source = source;
        UPDATE intake._sealed_token t SET source = 'job:' || new_name WHERE t.source = source;
    END IF;
    UPDATE intake._job j SET settings = intake._with_job_renamed(j.settings, job, new_name)
    WHERE j.settings <> intake._with_job_renamed(j.settings, job, new_name);
    UPDATE intake._output o SET settings = intake._with_job_renamed(o.settings, job, new_name)
    WHERE o.settings <> intake._with_job_renamed(o.settings, job, new_name);
END
$$;

CREATE OR REPLACE FUNCTION intake.rename_job(job text, new_name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.rename_job IS 'Gives a job another name, and keeps its marks, cases and history.';

CREATE OR REPLACE FUNCTION intake._validate_definition(job text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
BEGIN
    PERFORM intake._require_runnable(owned);
    PERFORM intake._require_own_scopes(owned, intake._shared_case_variables(owned.settings ->> 'each_case'));
    RETURN QUERY SELECT intake._tracker_of(o.target) FROM intake._output o WHERE o.job_id = owned.id
    UNION SELECT unnest(ARRAY[owned.settings ->> 'each_case', owned.settings ->> 'corrects'])
    EXCEPT SELECT NULL;
END
$$;

CREATE OR REPLACE FUNCTION intake._check_job(job text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_labels(tracker) FROM intake._validate_definition(job) tracker;
END
$$;

CREATE OR REPLACE FUNCTION intake.check_job(job text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.check_job IS 'Raises the error that start_run would, and starts nothing.';

CREATE OR REPLACE FUNCTION intake._is_following_up(run intake._run) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN run.outcome = 'running' AND run.followup = 'not_reached' AND run.followup_mark IS NOT NULL;

CREATE OR REPLACE FUNCTION intake._is_in_mid_round(run intake._run) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF run.outcome <> 'running' OR run.is_repair OR run.is_refresh OR NOT run.has_begun THEN
        RETURN false;
    ELSIF intake._is_following_up(run) OR EXISTS (SELECT FROM intake._holding h WHERE h.run_id = run.id) THEN
        RETURN true;
    END IF;
    RETURN intake._first_due(run) IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION intake._start_run(job text, settings jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    asked jsonb := intake._settings('run', settings);
    is_repair boolean := asked -> 'repair' = 'true';
    is_refresh boolean := asked -> 'refresh' = 'true';
    every interval := asked ->> 'every';
    resolved jsonb := intake._settings('job', owned.settings);
    asks_by_case boolean := owned.settings ->> 'each_case' IS NOT NULL;
    moment timestamptz;
    is_early boolean := false;
    deferral text;
    period_began_at timestamptz;
    next record;
    round record;
    run bigint;
BEGIN
    PERFORM intake._lock_partitions(owned.id) WHERE asks_by_case OR is_refresh OR every IS NOT NULL;
    PERFORM intake._share_job(owned.id), intake._check_job(job);
    PERFORM intake._reap_runs(owned.id);
    PERFORM intake._check_tables(owned);
    owned := intake._stored_job(owned.id);
    -- The requests for a job with a list are taken when that is read.
    IF (owned.listed_from IS NULL OR asks_by_case OR owned.target_name IS NULL) AND intake._has_requests(owned.id) THEN
        PERFORM intake._mark_refreshed(owned.id, intake._take_requests(owned.id));
    END IF;
    moment := intake._now();
    IF is_refresh THEN
        IF NOT intake._has_refreshes(owned.id) THEN
            RETURN NULL;
        END IF;
    ELSIF every IS NOT NULL THEN
        next := intake._next_run(owned, every, moment);
        IF next.due_at IS NULL OR next.due_at > moment
            AND NOT (asked -> 'at_once' = 'true' AND (next.has_failed OR intake._has_unread(owned.id)))
        THEN
            RETURN NULL;
        END IF;
        period_began_at := coalesce(next.period_began_at, moment);
    ELSIF intake._scheduled_time(resolved, owned.schedule_met_at, true) > moment AND NOT is_repair THEN
        is_refresh := intake._has_refreshes(owned.id);
        is_early := NOT is_refresh;
    END IF;
    -- A timer that ticks each minute would fill the history with early runs, so only the latest is kept.
    IF is_early THEN
        DELETE FROM intake._run r
        WHERE r.id = (SELECT max(l.id) FROM intake._run l WHERE l.job_id = owned.id) AND r.is_early
          AND r.outcome <> 'running';
        deferral := (
            SELECT intake._not_due_until(resolved, n.due_at) FROM intake._next_due n WHERE n.job_id = owned.id);
    END IF;
    PERFORM intake._forget_old_details(owned.id);
    -- Runs that overlap share one round.
    SELECT min(intake._round_start(r)) AS started_at,
        coalesce(max(coalesce(r.worked_at, r.started_at)) > moment - interval '1 hour', false) AS is_getting_on
    INTO round FROM intake._run r
    WHERE r.job_id = owned.id AND r.outcome = 'running' AND NOT (is_repair OR is_refresh)
      AND intake._is_in_mid_round(r);
    PERFORM intake._forget_written(owned.id) WHERE round.started_at IS NULL AND NOT is_refresh;
    INSERT INTO intake._run (
        job_id, pid, is_repair, followup, started_at, seen_at, round_started_at, is_overlap, deferral, tick_at,
        is_early, unproven, is_refresh, refreshes_after, period_began_at)
    VALUES (owned.id, pg_backend_pid(), is_repair,
        CASE WHEN owned.settings -> 'followup' = 'true' THEN 'not_reached' ELSE 'none' END::intake._followup,
        moment, moment, round.started_at, round.is_getting_on,
        CASE WHEN is_early THEN deferral ELSE intake._crowding(owned) END,
        moment - (asked ->> 'late_by')::interval, is_early,
        CASE WHEN owned.left_out IS NOT NULL AND NOT is_refresh THEN jsonb_build_object('left out', owned.left_out) END,
        is_refresh, CASE WHEN is_refresh THEN intake._refreshes_taken_until(owned.id) END, period_began_at)
    RETURNING id INTO run;
    IF asks_by_case AND NOT is_early THEN
        PERFORM intake._open_case_groups(intake._running(run));
    END IF;
    PERFORM pg_advisory_lock(intake._lock_class('run'), intake._lock_key(run)),
        intake._watch_connection(intake._lock_class('run'), intake._lock_key(run));
    RETURN run;
END
$$;

CREATE OR REPLACE FUNCTION intake.start_run(job text, settings jsonb DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.start_run
IS 'Starts a run, which lives no longer than this session. With every or refresh, NULL unless one is due.';

CREATE OR REPLACE FUNCTION intake._record_failed_start(job text, reason text, deferred boolean) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := intake._now();
BEGIN
    INSERT INTO intake._run (job_id, pid, outcome, reason, is_repair, followup, started_at, seen_at, finished_at)
    SELECT j.id, pg_backend_pid(), CASE WHEN deferred THEN 'deferred' ELSE 'failed' END::intake._outcome,
        left(concat_ws(': ', 'it could not start', reason), 4000), false, 'none', moment, moment, moment
    FROM intake._job j WHERE j.name = job AND intake._caller_acts_for(j.owner);
    RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION intake.record_failed_start(job text, reason text, deferred boolean DEFAULT false) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.record_failed_start
IS 'Records a failed or deferred run for a job that could not be started. False if the caller has no such job.';

CREATE OR REPLACE FUNCTION intake._judge_run(own intake._own_run, OUT outcome intake._outcome, OUT reason text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run intake._run := own.run;
    open_claim text := (SELECT min(h.name) FROM intake._holding h WHERE h.run_id = run.id);
    rival bigint;
    follower bigint := (
        SELECT min(r.id) FROM intake._run r
        WHERE r.job_id = run.job_id AND r.outcome = 'running' AND intake._is_following_up(r));
    untaken text := CASE WHEN run.is_repair THEN (intake._next_repair(run)).name ELSE intake._first_due(run) END;
BEGIN
    IF NOT (run.is_refresh OR run.has_begun) THEN
        SELECT min(h.run_id) INTO rival FROM intake._holding h
        WHERE h.job_id = run.job_id AND h.run_id <> run.id AND NOT (intake._stored_run(h.run_id)).is_refresh;
    END IF;
    IF run.deferral IS NOT NULL THEN
        outcome := CASE WHEN run.is_early THEN 'completed' ELSE 'deferred' END;
        reason := run.deferral;
    ELSIF run.followup = 'failed' THEN
        outcome := 'failed';
    ELSIF run.partitions_failed > 0 THEN
        outcome := 'incomplete';
        reason := concat(CASE WHEN intake._breaker_has_tripped(run.id)
            THEN format('the breaker ended the run after %s partitions in a row could not reach the source; ',
                run.outages_in_a_row) END, intake._describe_failures(run));
    ELSIF intake._unproven(run, own.job) IS NOT NULL THEN
        outcome := 'incomplete';
        SELECT string_agg(u.value, '. ') INTO reason FROM jsonb_each_text(intake._unproven(run, own.job)) u;
    ELSIF open_claim IS NOT NULL THEN
        outcome := 'incomplete';
        reason := format('partition "%s" is still open', open_claim);
    ELSIF untaken IS NOT NULL THEN
        outcome := 'incomplete';
        reason := format('partition "%s" is due and was not taken', untaken);
    ELSIF run.is_refresh THEN
        outcome := 'completed';
    ELSIF rival IS NOT NULL THEN
        outcome := 'deferred';
        reason := format('run %s holds the partitions that are due', rival);
    ELSIF follower IS NOT NULL AND run.round_started_at IS NOT NULL AND NOT run.has_begun THEN
        outcome := 'deferred';
        reason := format('run %s is doing this round''s follow-up', follower);
    ELSIF NOT run.is_repair AND EXISTS (SELECT FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.state = 'failed' AND p.unlisted_at IS NULL AND NOT p.is_final
          AND p.name NOT IN (SELECT h.name FROM intake._holding h WHERE h.job_id = run.job_id))
    THEN
        outcome := 'incomplete';
        reason := 'a partition failed in another run';
    ELSIF run.partitions_completed > 0 AND run.pages = 0 AND run.deleted = 0
        AND EXISTS (SELECT FROM intake._partition p WHERE p.job_id = run.job_id AND p.edition IS NOT NULL)
    THEN
        outcome := 'completed';
        reason := 'no file has changed';
    ELSE
        outcome := 'completed';
        SELECT intake._not_due_until(own.settings, n.due_at) INTO reason FROM intake._next_due n
        WHERE n.job_id = run.job_id AND NOT run.has_begun AND NOT run.is_repair AND n.due_at > intake._now();
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake._finish_run(run bigint, outcome text, reason text) RETURNS intake.runs
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    own intake._own_run := intake._note_if_all_pending(intake._running(run));
    judged record := intake._judge_run(own);
    guard text := intake._guard_reason(run);
    forgotten text := 'it was read from the start, because ' || (own.job).forgotten;
BEGIN
    IF outcome NOT IN ('completed', 'incomplete', 'deferred', 'stopped', 'failed') THEN
        PERFORM intake._fail('invalid_parameter_value', format('a run cannot be finished as "%s"', outcome),
            'Give completed, incomplete, deferred, stopped or failed, or NULL to let the record decide.');
    ELSIF outcome = 'completed' AND judged.outcome <> 'completed' THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('run %s is not completed: %s', run, coalesce(judged.reason, (own.run).reason)),
            'Finish its partitions first, or pass NULL as the outcome.');
    ELSIF (own.run).is_early AND outcome IS DISTINCT FROM 'failed' THEN
        outcome := judged.outcome;
        reason := judged.reason;
    ELSIF outcome IS NULL AND guard IS NOT NULL
        AND (judged.outcome <> 'completed' OR (own.run).followup = 'not_reached')
    THEN
        outcome := 'stopped';
        reason := coalesce(reason, guard);
    ELSIF outcome IS NULL THEN
        outcome := judged.outcome;
        reason := coalesce(reason, judged.reason);
    END IF;
    IF outcome IN ('deferred', 'stopped') THEN
        outcome := CASE WHEN (own.run).has_begun THEN 'stopped' ELSE 'deferred' END;
        reason := nullif(concat_ws('; ', reason, intake._describe_failures(own.run)), '');
    END IF;

    PERFORM intake._release_claims(run);
    PERFORM intake._forget_run(run);
    IF forgotten IS NOT NULL THEN
        UPDATE intake._job j SET forgotten = NULL WHERE j.id = (own.job).id;
    END IF;
    UPDATE intake._run r
    SET outcome = outcome::intake._outcome,
        reason = left(nullif(concat_ws('; ', reason, r.reason, forgotten), ''), 4000),
        finished_at = intake._now(), doubts = jsonb_strip_nulls(r.doubts), unproven = intake._unproven(r, own.job),
        followup = CASE WHEN r.followup = 'not_reached' AND outcome = 'completed' AND NOT intake._owes_followup(own.job)
            THEN 'none' ELSE r.followup END
    WHERE r.id = run;
    PERFORM intake._save_batch_sizes((own.job).id);
    PERFORM intake._close_refreshes(own.run);
    IF (own.run).is_refresh THEN
        DELETE FROM intake._written w WHERE (w.job_id, w.run_id) = ((own.job).id, run);
    ELSIF outcome = 'completed' AND NOT ((own.run).is_repair OR (own.run).is_early)
        AND intake._all_complete((own.job).id, intake._round_start(own.run))
    THEN
        UPDATE intake._job j SET completed_at = intake._now(), schedule_met_at = intake._round_start(own.run)
        WHERE j.id = (own.job).id;
        PERFORM intake._forget_written((own.job).id);
    END IF;

    IF (own.run).pid = pg_backend_pid() THEN
        -- Kept to the end of the transaction, or the run would look abandoned until the commit.
        PERFORM pg_advisory_xact_lock(intake._lock_class('run'), intake._lock_key(run));
        PERFORM pg_advisory_unlock(intake._lock_class('run'), intake._lock_key(run));
        PERFORM intake._give_up_permit(own.settings ->> 'permit', true);
        IF (own.run).has_lease THEN
            RESET idle_session_timeout;
            RESET idle_in_transaction_session_timeout;
        END IF;
    END IF;
    RETURN (SELECT r FROM intake.runs r WHERE r.id = run);
END
$$;

CREATE OR REPLACE FUNCTION intake.finish_run(run bigint, outcome text DEFAULT NULL, reason text DEFAULT NULL) RETURNS intake.runs
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.finish_run IS 'Ends a run and frees its claims. It cannot be called completed unless it is.';

CREATE TYPE intake._lossy AS (id bigint, audited_at timestamptz);

CREATE OR REPLACE FUNCTION intake._lock_lossy(run bigint) RETURNS intake._lossy
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._reap_runs((intake._stored_run(run)).job_id);
    SELECT p.id, a.audited_at FROM intake._next_repair(intake._stored_run(run)) p
    JOIN intake._audit a ON (a.job_id, a.partition) = (p.job_id, p.name) AND a.is_newest;
$$;

CREATE OR REPLACE FUNCTION intake._claim(run bigint, at_most integer) RETURNS intake.claim[]
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_claim';

CREATE OR REPLACE FUNCTION intake._claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp ROWS 1 AS $$
BEGIN
    RETURN QUERY SELECT * FROM unnest(intake._claim(run, 1));
END
$$;

CREATE OR REPLACE FUNCTION intake.claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.claim_partition IS 'Claims the next partition that is due; no row when there is none.';

CREATE OR REPLACE FUNCTION intake._claim_partitions(run bigint, at_most integer) RETURNS SETOF intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp ROWS 100 AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF (at_most BETWEEN 1 AND 1000) IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'at_most must be 1 to 1000',
            'Take what you can read in a second, so that other runs get their share.');
    END IF;
    -- A reservation locks no row, so without this lock two runs could reserve the same partitions.
    PERFORM pg_advisory_xact_lock(intake._lock_class('reservation'), (own.job).id);
    RETURN QUERY SELECT * FROM unnest(intake._claim(run, at_most));
END
$$;

CREATE OR REPLACE FUNCTION intake.claim_partitions(run bigint, at_most integer) RETURNS SETOF intake.claim
LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.claim_partitions
IS 'Claims up to so many partitions that are due, at little more than the cost of one; no row when there is none.';

CREATE OR REPLACE FUNCTION intake.apply_page(
    token text, records text, checkpoint jsonb DEFAULT NULL, last boolean DEFAULT false,
    variables jsonb DEFAULT NULL, also text DEFAULT NULL, case_key text[] DEFAULT NULL,
    total bigint DEFAULT NULL, at_total boolean DEFAULT false, delete_later boolean DEFAULT false,
    doubts jsonb DEFAULT NULL, masked bigint DEFAULT 0, from_record bigint DEFAULT NULL, part_size bigint DEFAULT NULL,
    source_time timestamptz DEFAULT NULL, edition text DEFAULT NULL, envelope jsonb DEFAULT NULL,
    places jsonb DEFAULT NULL, replies integer DEFAULT 1, page_zero boolean DEFAULT false,
    corrections jsonb DEFAULT NULL, mark text DEFAULT NULL
) RETURNS intake.page_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_apply_page';

COMMENT ON FUNCTION intake.apply_page
IS 'Writes a page of records and moves the checkpoint, in one transaction and under the job''s permit.';

CREATE TYPE intake.pages_result AS (
    action text, wait interval, reason text, applied boolean[], received bigint, inserted bigint, updated bigint,
    unchanged bigint, skipped bigint, deleted bigint, token text
);

COMMENT ON TYPE intake.pages_result IS 'Which of the pages were written, what they did, and what to do next.';

CREATE OR REPLACE FUNCTION intake.apply_pages(run bigint, records text[], pages jsonb, doubts jsonb DEFAULT NULL)
RETURNS intake.pages_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_apply_pages';

COMMENT ON FUNCTION intake.apply_pages
IS 'Writes whole partitions or cases, or the next pages of a list, in one transaction. Give the rest to apply_page.';

CREATE OR REPLACE FUNCTION intake.delete_batch(token text) RETURNS intake.page_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_delete_batch';

COMMENT ON FUNCTION intake.delete_batch
IS 'Deletes the next batch of the rows that a pass did not list, under the job''s permit. The last one completes it.';

CREATE OR REPLACE FUNCTION intake.complete_partition(token text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_complete_partition';

COMMENT ON FUNCTION intake.complete_partition
IS 'Ends a claim. Returns complete, failed, stale, or open if the partition is to be claimed again.';

CREATE OR REPLACE FUNCTION intake.complete_unchanged(token text, edition text DEFAULT NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_complete_unchanged';

COMMENT ON FUNCTION intake.complete_unchanged
IS 'Completes a partition whose file still has the claim''s edition, and may give that a new name. Deletes nothing.';

CREATE OR REPLACE FUNCTION intake.judge_error(sqlstate text, attempt integer DEFAULT 1) RETURNS intake.verdict
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_judge_error';

COMMENT ON FUNCTION intake.judge_error
IS 'After a call of this session has raised an error, says whether to wait and make it again, or to skip it.';

CREATE OR REPLACE FUNCTION intake.record_failure(
    token text, kind text, detail text DEFAULT NULL, restart boolean DEFAULT false, status integer DEFAULT NULL,
    url text DEFAULT NULL, request text DEFAULT NULL, place text DEFAULT NULL
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_record_failure';

COMMENT ON FUNCTION intake.record_failure
IS 'Records a failure, after which this claim can neither move its checkpoint nor complete.';

CREATE OR REPLACE FUNCTION intake.keep_values(token text, kept jsonb) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_keep_values';

COMMENT ON FUNCTION intake.keep_values
IS 'Stores values, such as an export''s id, with a pass. A claim that resumes it has each as before.NAME.';

CREATE OR REPLACE FUNCTION intake.start_over(token text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_start_over';

COMMENT ON FUNCTION intake.start_over
IS 'Ends a claim whose checkpoint is of no use. The partition comes back, to be read from its first page.';

CREATE TYPE intake.retry_result AS (retried bigint, written bigint, outdated bigint, rejected bigint, last_id bigint);

COMMENT ON TYPE intake.retry_result
IS 'What became of the rejects that were tried: retried = written + outdated + rejected. last_id is the last one''s.';

CREATE OR REPLACE FUNCTION intake._has_parent(child intake._output, parents_values jsonb) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT cardinality(intake._query_as_invoker(
        format('SELECT ARRAY(SELECT 1::text FROM %s t WHERE %s LIMIT 1)', parent.target::regclass, (
            SELECT string_agg(format('($1[%s] IS NULL OR t.%I = $1[%1$s]::%3$s)', l.place, l.name,
                intake._column_type(parent.target, l.name)), ' AND ')
            FROM (
                SELECT c.value, row_number() OVER (ORDER BY c.key COLLATE "C") FROM jsonb_each_text(child.link) c
            ) l(name, place))),
        ARRAY(SELECT jsonb_array_elements_text(parents_values)))) > 0
    FROM intake._output parent WHERE (parent.job_id, parent.name) = (child.job_id, child.parent)
$$;

CREATE OR REPLACE FUNCTION intake._newest_reject(job_id integer) RETURNS bigint LANGUAGE sql SET enable_sort = off
RETURN (SELECT x.id FROM intake._reject x WHERE x.job_id = $1 AND x.is_open ORDER BY x.id DESC LIMIT 1);

CREATE OR REPLACE FUNCTION intake._reject_addresses(job_id integer, ids bigint[]) RETURNS tid[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT ARRAY(
        SELECT x.address FROM unnest(ids) i, LATERAL (
            SELECT e.ctid FROM intake._reject e WHERE e.job_id = $1 AND e.is_open AND e.id BETWEEN i AND i
            ORDER BY e.id LIMIT 1) x(address))
$$;

CREATE OR REPLACE FUNCTION intake._open_rejects(
    job_id integer, after_id bigint, newest bigint, most bigint, OUT ids bigint[], OUT outputs text[]
) LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
    WITH open AS (
        SELECT x.id, x.output FROM intake._reject x
        WHERE x.job_id = $1 AND x.is_open AND x.id > coalesce(after_id, 0) AND x.id <= newest ORDER BY x.id LIMIT most
    )
    SELECT ARRAY(SELECT x.id FROM open x ORDER BY x.id), ARRAY(
        SELECT o.name FROM intake._output o WHERE o.job_id = $1 AND o.name IN (SELECT x.output FROM open x)
        ORDER BY o.name <> '', o.place)
$$;

CREATE OR REPLACE FUNCTION intake._rejects_to_retry(
    job_id integer, output text, ids bigint[], OUT count bigint, OUT rejects intake._reject[], OUT last_writer bigint
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    child intake._output := (
        SELECT o FROM intake._output o WHERE (o.job_id, o.name) = (job_id, output) AND o.parent IS NOT NULL);
    addresses tid[] := intake._reject_addresses(job_id, ids);
BEGIN
    addresses := ARRAY(SELECT x.ctid FROM intake._reject x WHERE x.ctid = ANY (addresses) AND x.output = output);
    count := cardinality(addresses);
    UPDATE intake._reject x SET is_open = false
    WHERE x.ctid = ANY (addresses) AND child.name IS NOT NULL
      AND NOT intake._has_parent(child, x.circumstances #> '{family,link}');
    rejects := ARRAY(SELECT x FROM intake._reject x WHERE x.ctid = ANY (addresses) ORDER BY x.id);
    last_writer := max(r.id) FROM intake._run r WHERE r.job_id = job_id AND r.inserted + r.updated + r.unchanged > 0;
END
$$;

CREATE OR REPLACE FUNCTION intake._note_retried(job_id integer, tried bigint[], again intake._reject[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    UPDATE intake._reject x SET is_open = false
    WHERE x.ctid = ANY (ARRAY(SELECT unnest(
        intake._reject_addresses($1, ARRAY(SELECT unnest(tried) EXCEPT SELECT a.id FROM unnest(again) a)))));
    UPDATE intake._reject x
    SET (column_name, value, sqlstate, reason) = (a.column_name, a.value, a.sqlstate, a.reason)
    FROM unnest(again) a, unnest(intake._reject_addresses($1, ARRAY[a.id])) address WHERE x.ctid = address;
$$;

CREATE OR REPLACE FUNCTION intake.retry_rejects(job text, after_id bigint DEFAULT NULL, at_most integer DEFAULT NULL)
RETURNS intake.retry_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_retry_rejects';

COMMENT ON FUNCTION intake.retry_rejects
IS 'Writes a job''s open rejects again, under its permit: all of them, or at_most of those after an id.';

CREATE OR REPLACE FUNCTION intake._require_member(role name) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('must be a member of role %I', role),
        'Ask a superuser to do it.')
    WHERE NOT intake._caller_acts_for(role)
$$;

CREATE OR REPLACE FUNCTION intake._transfer_job(job text, role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    transferred intake._job := intake._own_job(job);
    heir name := pg_get_userbyid(role);
BEGIN
    PERFORM intake._require_member(heir);
    UPDATE intake._job j SET owner = heir WHERE j.id = transferred.id;
    UPDATE intake._source s SET owner = heir
    WHERE (s.name, s.owner) = (transferred.settings ->> 'source', transferred.owner)
      AND NOT EXISTS (SELECT FROM intake._job j WHERE (j.settings ->> 'source', j.owner) = (s.name, s.owner));
    UPDATE intake._sealed_token t SET owner = heir
    WHERE FOUND AND (t.source, t.owner) = (transferred.settings ->> 'source', transferred.owner);
END
$$;

CREATE OR REPLACE FUNCTION intake.transfer_job(job text, role regrole) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.transfer_job
IS 'Gives a job another owner, and its source too once the old owner has no job that uses it.';

CREATE OR REPLACE FUNCTION intake._reassign_owned(old_role name, new_role regrole) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    heir name := pg_get_userbyid(new_role);
    owned regclass;
    moved bigint;
    total bigint := 0;
BEGIN
    PERFORM intake._require_member(old_role), intake._require_member(heir);
    FOREACH owned IN ARRAY '{intake._job,intake._source,intake._site,intake._sink}'::regclass[] LOOP
        EXECUTE format('UPDATE %s SET owner = $1 WHERE owner = $2', owned) USING heir, old_role;
        GET DIAGNOSTICS moved = ROW_COUNT;
        total := total + moved;
    END LOOP;
    UPDATE intake._sealed_token t SET owner = heir WHERE t.owner = old_role;
    RETURN total;
END
$$;

CREATE OR REPLACE FUNCTION intake.reassign_owned(old_role name, new_role regrole) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';

COMMENT ON FUNCTION intake.reassign_owned
IS 'Gives all of a role''s jobs, sources, sites and sinks to another, and counts them. The old role may be gone.';

CREATE OR REPLACE FUNCTION intake._cascade() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM deleted) THEN
        FOR i IN 1 .. TG_NARGS - 1 BY 2 LOOP
            EXECUTE format('DELETE FROM intake.%I WHERE %I IN (SELECT %I FROM deleted)', TG_ARGV[i], TG_ARGV[i + 1],
                TG_ARGV[0]);
        END LOOP;
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._job REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_output', 'job_id', '_partition', 'job_id', '_run', 'job_id', '_failure', 'job_id', '_audit', 'job_id', '_tracker',
    'job_id', '_case_request', 'job_id', '_audit_failure', 'job_id', '_written', 'job_id', '_since_crash', 'job_id',
    '_refresh_request', 'job_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._partition REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('id',
    '_listing', 'partition_id', '_pending_deletion', 'partition_id', '_held_deletion', 'partition_id',
    '_scope', 'partition_id', '_candidate', 'partition_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._run REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_page', 'run_id', '_probe', 'run_id', '_reject', 'run_id', '_tally', 'run_id', '_lot', 'run_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._tracker REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('job_id',
    '_case', 'job_id', '_case_event', 'job_id', '_correction', 'job_id', '_hidden_row', 'job_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._site REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_check', 'site_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._check REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('id',
    '_ping', 'check_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._sink REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_cursor', 'sink_id', '_held_lane', 'sink_id', '_held_event', 'sink_id', '_withheld', 'sink_id');

SELECT pg_catalog.pg_extension_config_dump('intake._lot', '');

SELECT pg_catalog.pg_extension_config_dump('intake._listing_id_seq', '');

SELECT pg_catalog.pg_extension_config_dump('intake._pending_deletion', '');

SELECT pg_catalog.pg_extension_config_dump('intake._pending_deletion_id_seq', '');

SELECT pg_catalog.pg_extension_config_dump('intake._held_deletion', '');

SELECT pg_catalog.pg_extension_config_dump('intake._scope', '');

SELECT pg_catalog.pg_extension_config_dump('intake._candidate', '');

SELECT pg_catalog.pg_extension_config_dump('intake._written', '');

SELECT pg_catalog.pg_extension_config_dump('intake._written_id_seq', '');

SELECT pg_catalog.pg_extension_config_dump('intake._reject_id_seq', '');

SELECT pg_catalog.pg_extension_config_dump('intake._tally', '');

SELECT pg_catalog.pg_extension_config_dump('intake._sealed_token', '');

SELECT pg_catalog.pg_extension_config_dump('intake._hidden_row', '');

SELECT pg_catalog.pg_extension_config_dump('intake._audit_failure', '');

SELECT pg_catalog.pg_extension_config_dump('intake._withheld', '');

SELECT pg_catalog.pg_extension_config_dump('intake._refresh_request', '');

SELECT pg_catalog.pg_extension_config_dump('intake._announced', '');

CREATE OR REPLACE FUNCTION intake._set_first_privileges(kept oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- What the views call, and what upsert, emit_changes and await_permit call as the operator.
    open constant name[] := '{_now, _settings, _lock_class, _lock_key, _refresh_interval, _permit_state, _impact,
        _due_cutoff, _less_slack, _scheduled_time, _cron_time, _spell_mark, _has_lapsed, _link, _alerts,
        _is_own, _may_read, _may_get, _shown, _shown_failure, _shown_settings, _public_name,
        _constraint_columns, _find_function, _emit_change, _as_json, _describe_holder, _commit_and_sleep,
        _stands_for_job}';
    closed constant name[] := '{grant_access, revoke_access}';
    statement text;
BEGIN
    FOR statement IN
        WITH objects(kind, name, owner, acl, is_open) AS (
            SELECT 'ROUTINE', p.oid::regprocedure::text, p.proowner, p.proacl,
                p.proname = ANY (open) OR left(p.proname, 1) <> '_' AND p.proname <> ALL (closed), p.tableoid, p.oid
            FROM pg_proc p WHERE p.pronamespace = 'intake'::regnamespace
            UNION ALL
            SELECT 'TABLE', c.oid::regclass::text, c.relowner, c.relacl, false, c.tableoid, c.oid FROM pg_class c
            WHERE c.relnamespace = 'intake'::regnamespace AND c.relkind IN ('r', 'v', 'S') AND c.oid <> ALL (kept)
        ), own AS (
            SELECT o.* FROM objects o
            JOIN pg_depend d ON (d.classid, d.objid, d.objsubid, d.deptype) = (o.tableoid, o.oid, 0, 'e')
        )
        SELECT format('REVOKE ALL ON %s %s FROM %s CASCADE;', o.kind, string_agg(o.name, ', '), (
                SELECT concat_ws(', ', 'PUBLIC', string_agg(DISTINCT a.grantee::regrole::text, ', '))
                FROM own g, aclexplode(g.acl) a WHERE a.grantee NOT IN (0, g.owner)))
            || CASE WHEN o.is_open THEN format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', string_agg(o.name, ', '))
                ELSE '' END
        FROM own o GROUP BY o.kind, o.is_open
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

-- Reading a definition can run its owner's code, so that must not have our rights.
DO $$
DECLARE
    bound record;
BEGIN
    FOR bound IN TABLE intake._restated_by_update LOOP
        PERFORM intake._execute_outside_script(bound.statement, bound.owner);
    END LOOP;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE EXCEPTION '% calls a function that has changed, and its owner % cannot define it again: %', bound.object,
        bound.owner::regrole, SQLERRM
        USING ERRCODE = 'insufficient_privilege', HINT = format(
            'Grant that, or if you trust the definition, run before the update: ALTER %s OWNER TO CURRENT_USER;',
            bound.object);
END
$$;

-- Drops the old objects. They depend on each other, and CASCADE could take a user's object too.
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
            SELECT format('DROP %s %s', o.type, o.identity)
            FROM intake._before_update k, pg_identify_object(k.classid, k.objid, 0) o
            WHERE starts_with(o.identity, 'intake._old_') AND NOT o.identity LIKE '%[]'
              AND NOT EXISTS (
                  SELECT FROM pg_depend d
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
            RAISE EXCEPTION 'an object depends on a part of pg_intake that this version has replaced'
                USING ERRCODE = 'dependent_objects_still_exist', DETAIL = replace(obstacle, '_old_', ''),
                    HINT = 'Drop it and update again. It cannot come back if it uses a name with an underscore first.';
        END IF;
    END LOOP;
END
$$;

-- The steps from 0.1.0 leave this, since the old views rested on it.
ALTER TABLE intake._output DROP COLUMN IF EXISTS old_target;

SELECT intake._set_first_privileges(
    ARRAY(SELECT b.objid FROM intake._before_update b WHERE b.classid = 'pg_class'::regclass));

-- Each level gets the relations that are new. The others have the grants that their users chose.
SELECT intake._execute_outside_script(format('GRANT %s ON %s TO %s', p.privilege, p.relation, l.grantee))
FROM intake._level_before_update l JOIN intake._privileges() p ON l.level = ANY (p.levels)
WHERE ('pg_class'::regclass, p.relation) NOT IN (SELECT b.classid, b.objid FROM intake._before_update b);

DROP TABLE intake._before_update, intake._granted_before_update, intake._level_before_update,
    intake._restated_by_update;
