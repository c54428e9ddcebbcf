-- The privileges that the extension's objects begin with, whatever ALTER DEFAULT PRIVILEGES has handed out. Relations
-- that an update has kept are left as they are, since they have their users' grants.
CREATE FUNCTION intake._set_first_privileges(kept oid[]) RETURNS void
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

DO $$
BEGIN
    PERFORM intake._set_first_privileges('{}');
END
$$;
