-- Beginning and ending the tracking of a table.

-- Returns whether the rows have to be read.
CREATE FUNCTION intake._store_tracker(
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

-- The statement that makes the index which finds a case's rows, if there is none.
CREATE FUNCTION intake._missing_case_index(tracking intake._tracking) RETURNS text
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

CREATE TYPE intake.tracking_result AS (cases_read bigint, missing_index text);
COMMENT ON TYPE intake.tracking_result IS 'How many cases were read from the table, and the index that it still needs.';

CREATE FUNCTION intake._track_cases(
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

CREATE FUNCTION intake.track_cases(
    job text, case_key text[], status_column name, due_column name, labels jsonb, settings jsonb DEFAULT NULL
) RETURNS intake.tracking_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.track_cases
IS 'Tracks the cases in a job''s table, including those already there. Changes no row.';

CREATE FUNCTION intake._untrack_cases(job text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    DELETE FROM intake._tracker t WHERE t.job_id = owned;
END
$$;

CREATE FUNCTION intake.untrack_cases(job text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.untrack_cases IS 'Forgets a job''s cases. The rows keep their labels.';
