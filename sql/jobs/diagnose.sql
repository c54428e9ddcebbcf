CREATE TYPE intake.finding AS (severity text, problem text, remedy text, sqlstate text);
COMMENT ON TYPE intake.finding
IS 'An error, which would make a run fail, or a warning; with what to do about it, and the code of an error that '
'define_job would raise.';

-- The NOT NULL columns with no default that none of the fields can feed. NULL stands for any field.
CREATE FUNCTION intake._unfed_columns(
    target regclass, fields text[], key text[], columns jsonb, settings jsonb, parent jsonb
) RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'intake_unfed_columns';

-- engine is Citus, TimescaleDB or inheritance if that keeps the table's rows outside its own heap and declared
-- partitions, and otherwise NULL.
CREATE FUNCTION intake._spread(target regclass, OUT engine text, OUT has_row_locks boolean)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_spread';

CREATE FUNCTION intake._diagnose_heirs(target regclass, key text[]) RETURNS SETOF intake.finding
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

CREATE FUNCTION intake._diagnose_unfed(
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

CREATE FUNCTION intake._diagnose_fields(target regclass, fields text[], key text[], columns jsonb, settings jsonb)
RETURNS SETOF intake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM intake._diagnose_unfed(target, fields, key, columns, settings, NULL)
$$;

CREATE FUNCTION intake.diagnose_fields(
    target regclass, fields text[], key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS SETOF intake.finding LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.diagnose_fields
IS 'Warns of each column that records with just these fields would leave NULL.';

-- parent is NULL for a table that is no child.
CREATE FUNCTION intake._diagnose_child(target regclass, parent jsonb, key text[], columns jsonb, settings jsonb)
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

CREATE FUNCTION intake._diagnose(target regclass, key text[], columns jsonb, settings jsonb)
RETURNS SETOF intake.finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM intake._diagnose_child(target, NULL, key, columns, settings)
$$;

CREATE FUNCTION intake.diagnose(
    target regclass DEFAULT NULL, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS SETOF intake.finding LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.diagnose
IS 'What would keep the caller from running such a job; with no arguments, any job.';

CREATE FUNCTION intake.diagnose_child(
    target regclass, parent jsonb, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS SETOF intake.finding LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.diagnose_child IS 'What would keep the caller from writing such a child table.';

CREATE FUNCTION intake._diagnose_time_zone(settings jsonb) RETURNS SETOF intake.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning',
        format('time_zone is not set, so windows and due dates are in UTC, and a value that names no zone is bad '
            'in this session''s %s', current_setting('TimeZone')),
        'Set time_zone in the job''s settings to the zone that the source uses.', NULL
    WHERE settings ->> 'time_zone' IS NULL
      AND (extract(timezone FROM now()), extract(timezone FROM now() + interval '6 months')) <> (0, 0)
$$;

CREATE FUNCTION intake.diagnose_time_zone(settings jsonb) RETURNS SETOF intake.finding
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.diagnose_time_zone
IS 'Warns if a job has no time zone, and the session is not in UTC.';

CREATE FUNCTION intake._diagnose_refresh(view regclass, is_concurrent boolean) RETURNS SETOF intake.finding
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

CREATE FUNCTION intake.diagnose_refresh(view regclass, is_concurrent boolean DEFAULT false) RETURNS SETOF intake.finding
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.diagnose_refresh IS 'What would keep the caller from refreshing a materialized view.';
