-- Public objects are replaced in place, which keeps the views and grants that users have on them. Private functions,
-- views and row types are made anew, so the old ones are first moved out of the way. So are the public functions whose
-- arguments have changed.

-- So that definitions are spelled with their schemas.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TABLE intake._before_update AS
SELECT d.classid, d.objid, n.name,
    n.name = ANY (
        '{apply_correction, apply_page, claim_events, owed_cases, record_audit, record_failure, report, suggest_table}')
    AS is_reshaped
FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (d.classid, d.objid)
LEFT JOIN pg_class v ON (v.tableoid, v.oid, v.relkind) = (d.classid, d.objid, 'v')
LEFT JOIN pg_type t ON (t.tableoid, t.oid) = (d.classid, d.objid)
LEFT JOIN pg_class c ON (c.oid, c.relkind) = (t.typrelid, 'c'),
LATERAL (SELECT coalesce(p.proname, v.relname, c.relname)) n(name)
WHERE d.refclassid = 'pg_extension'::regclass AND d.deptype = 'e' AND e.extname = 'pg_intake';

-- Who has which level, by a function that intake.grant_access gave with it.
CREATE TABLE intake._level_before_update AS
SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee, m.level
FROM (VALUES ('intake.metrics'::regproc, 'reader'), ('intake.emit', 'emitter'), ('intake.start_run', 'operator'))
    m(marker, level)
JOIN pg_proc p ON p.oid = m.marker, aclexplode(p.proacl) a
WHERE a.grantee <> p.proowner;

-- Users' views and functions that are bound to a reshaped function. Stating them again binds them to its successor.
CREATE TABLE intake._restated_by_update AS
WITH bound AS (
    SELECT d.classid, d.objid FROM pg_depend d
    JOIN intake._before_update b ON (b.classid, b.objid) = (d.refclassid, d.refobjid) WHERE b.is_reshaped
)
SELECT v.relowner AS owner, format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
    'WITH (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid)) AS statement
FROM pg_rewrite r JOIN pg_class v ON (v.oid, v.relkind) = (r.ev_class, 'v') WHERE (r.tableoid, r.oid) IN (TABLE bound)
UNION ALL
SELECT p.proowner, pg_get_functiondef(p.oid) FROM pg_proc p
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
