CREATE TYPE intake.finding AS (severity text, problem text, remedy text, sqlstate text);
COMMENT ON TYPE intake.finding
IS 'An error, which would make a run fail, or a warning; with what to do about it, and the code of an error that '
'define_job would raise.';

CREATE FUNCTION intake.diagnose(
    target regclass DEFAULT NULL, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
)
RETURNS SETOF intake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing text;
    hint text;
BEGIN
    IF target IS NULL AND settings IS NULL THEN
        IF pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean THEN
            RETURN NEXT ('error'::text, 'the connection is read-only'::text,
                'Connect to the primary, with default_transaction_read_only off.'::text, NULL::text);
        END IF;
        IF NOT pg_has_role('pg_read_all_stats', 'USAGE') THEN
            RETURN NEXT ('warning'::text,
                format('role %I cannot see whether other sessions are busy or replicas lag, so every page is followed '
                'by a pause', current_user),
                format('Run: GRANT pg_read_all_stats TO %I;', current_user), NULL::text);
        END IF;
        RETURN;
    END IF;

    BEGIN
        PERFORM intake._settings('job', settings);
        PERFORM intake._validate_output(target, '[]', key, columns, settings) WHERE target IS NOT NULL;
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        RETURN NEXT ('error'::text, SQLERRM, coalesce(nullif(hint, ''), 'Correct the job''s definition.'), SQLSTATE);
    END;
    SELECT string_agg(p, ', ') INTO missing FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
    WHERE NOT CASE p WHEN 'DELETE' THEN has_table_privilege(target, p) OR intake._scope_of(settings) IS NULL
            OR settings #>> '{replace,soft_delete}' IS NOT NULL
        WHEN 'SELECT' THEN has_table_privilege(target, p) OR has_column_privilege(target, 'ctid', p)
        ELSE has_any_column_privilege(target, p) END;
    IF missing IS NOT NULL THEN
        RETURN NEXT ('error'::text, format('role %I lacks %s on table %s', current_user, missing, target),
            format('Run: GRANT %s ON %s TO %I;', missing, target, current_user), NULL::text);
    END IF;
    RETURN QUERY
    SELECT 'error', format('role %I cannot use sequence %s, which a default of table %s needs', current_user,
        s.oid::regclass, target),
        format('Run: GRANT USAGE ON SEQUENCE %s TO %I;', s.oid::regclass, current_user), NULL
    FROM pg_attrdef a
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_attrdef'::regclass, a.oid, 'pg_class'::regclass)
    JOIN pg_class s ON s.oid = d.refobjid
    WHERE a.adrelid = target AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END;

    IF jsonb_typeof(settings -> 'replace') = 'array' THEN
        RETURN NEXT ('warning'::text,
            'replace is an array, which has no brake: one wrong reply could delete every row'::text,
            CASE WHEN settings -> 'replace' = '[]' THEN 'Write replace = true.'
                ELSE format('Write replace = { scope = %s }.', settings -> 'replace') END, NULL::text);
    END IF;
    RETURN QUERY
    SELECT 'warning',
        format('table %s is unlogged: a crash empties it, and what was read into it stays complete', c.oid::regclass),
        format('Run: ALTER TABLE %s SET LOGGED; or, after each crash, run the job with --full.', c.oid::regclass), NULL
    FROM (SELECT target UNION SELECT t.relid FROM pg_partition_tree(target) t) r(id) JOIN pg_class c ON c.oid = r.id
    WHERE c.relpersistence = 'u' AND c.relkind = 'r';
END
$$;
COMMENT ON FUNCTION intake.diagnose
IS 'What would keep the caller from running such a job; with no arguments, any job.';

CREATE FUNCTION intake.diagnose_time_zone(settings jsonb) RETURNS SETOF intake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning',
        format('time_zone is not set, so windows and due dates are in UTC, and values that name no zone are in this '
            'session''s %s', current_setting('TimeZone')),
        'Set time_zone in the job''s settings to the zone that the source uses.', NULL
    WHERE settings ->> 'time_zone' IS NULL
      AND (extract(timezone FROM now()), extract(timezone FROM now() + interval '6 months')) <> (0, 0)
$$;
COMMENT ON FUNCTION intake.diagnose_time_zone
IS 'Warns if a job with windows or cases would keep them in one time zone, and read its values in another.';
