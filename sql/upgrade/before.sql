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
