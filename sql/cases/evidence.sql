-- The evidence about a case.

CREATE FUNCTION intake._require_case_key(tracking intake._tracking, case_key text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF array_dims(case_key) IS DISTINCT FROM array_dims(tracking.case_key) THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('%s is not a case key of job "%s"', quote_nullable(case_key), tracking.job),
            format('Give one value for each of: %s.', array_to_string(tracking.case_key, ', ')));
    END IF;
END
$$;

CREATE FUNCTION intake._advance_one(job text, case_key text[], evidence jsonb, relabels boolean)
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

CREATE FUNCTION intake._observe_case(job text, case_key text[], evidence text) RETURNS intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF evidence IS NULL OR evidence NOT IN ('present', 'absent') THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown evidence %s', quote_nullable(evidence)),
            'Give present or absent. A failed request is not evidence.');
    END IF;
    RETURN intake._advance_one(job, case_key, jsonb_build_object('kind', evidence), true);
END
$$;

CREATE FUNCTION intake.observe_case(job text, case_key text[], evidence text) RETURNS intake.case_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.observe_case
IS 'Records that a case answered (present), or that the source said in good form that there is none (absent).';

CREATE FUNCTION intake._restore_case(job text, case_key text[], reason text) RETURNS intake.case_result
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

CREATE FUNCTION intake.restore_case(job text, case_key text[], reason text DEFAULT NULL) RETURNS intake.case_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.restore_case
IS 'Makes a case active, with its rows, and can undo its sale. The evidence that hid it cannot hide it again.';

-- The day before which a case must have had its last news to be retired; NULL unless the crawl is whole.
CREATE FUNCTION intake._retirement_day(job text) RETURNS date
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT (
        (coalesce(min(p.completed_at) FILTER (WHERE NOT p.is_final),
            max(p.completed_at)) - (t.settings ->> 'retire_after')::interval)
        AT TIME ZONE (t.settings ->> 'zone'))::date
    FROM intake._tracked(job) t JOIN intake._partition p ON p.job_id = t.job_id AND p.unlisted_at IS NULL
    GROUP BY t.settings HAVING bool_and(p.completed_at IS NOT NULL AND p.state <> 'failed' AND NOT p.is_due_again)
$$;

CREATE FUNCTION intake._retire_overdue(job text) RETURNS bigint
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

CREATE FUNCTION intake.retire_overdue(job text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.retire_overdue
IS 'Retires the cases of which completed crawls have brought no news for retire_after. Returns how many.';

CREATE FUNCTION intake._release_cases(job text, case_group text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FROM intake._advance_all(job,
        ARRAY(SELECT c.case_key::text FROM intake.cases c
            WHERE c.job = _release_cases.job AND c.state = 'suspected'
              AND c.case_group = coalesce(_release_cases.case_group, c.case_group)),
        '{"kind": "release"}', true) r
    WHERE r.previous = 'suspected' AND r.state IN ('vanished', 'withdrawn', 'postponed')
$$;

CREATE FUNCTION intake.release_cases(job text, case_group text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.release_cases
IS 'Accepts that the suspected cases may really be gone. Returns how many held ones were hidden.';

CREATE FUNCTION intake._rescan_cases(job text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FROM intake._advance_all(job,
        intake._find_cases(intake._tracked(job), 'true', NULL)
            || ARRAY(SELECT c.case_key::text FROM intake.cases c WHERE c.job = _rescan_cases.job),
        '{"kind": "rows"}', false)
$$;

CREATE FUNCTION intake.rescan_cases(job text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.rescan_cases
IS 'Reads every case from the table again, after something else has written it. Changes no row.';
