-- The evidence about a case.

CREATE FUNCTION intake._advance_one(job text, case_key text[], evidence jsonb, relabels boolean)
RETURNS intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns text[] := (intake._tracked(job)).case_key;
    result intake.case_result;
BEGIN
    IF array_dims(case_key) IS DISTINCT FROM array_dims(columns) THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('%s is not a case key of job "%s"', quote_nullable(case_key), job),
            format('Give one value for each of: %s.', array_to_string(columns, ', ')));
    END IF;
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
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.observe_case
IS 'Records that a case answered (present), or that the source said in good form that there is none (absent).';

CREATE TYPE intake._correction_effect AS ENUM (
    'withdrawn', 'postponed', 'unmatched', 'outdated', 'sold', 'unknown case'
);

CREATE TABLE intake._correction (
    job_id integer,
    -- Of the key, the date and the text, which together may be too long for an index.
    digest bytea,
    key text[] NOT NULL,
    correction text NOT NULL,
    published_on date NOT NULL,
    effect intake._correction_effect NOT NULL,
    recorded_at timestamptz NOT NULL,
    CONSTRAINT _correction_pkey PRIMARY KEY (job_id, digest)
);

CREATE VIEW intake.corrections AS
SELECT j.name AS job, c.key AS case_key, c.correction, c.published_on, c.effect::text, c.recorded_at
FROM intake._correction c JOIN intake._job j ON j.id = c.job_id;
COMMENT ON VIEW intake.corrections IS 'Each correction and its effect. Those that are unmatched fit neither pattern.';

-- Stores a correction's effect or, given none, says whether it has been applied.
CREATE FUNCTION intake._note_correction(job text, key text[], correction text, published_on date, effect text)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    digest bytea := sha256(convert_to(jsonb_build_array(key, published_on, correction)::text, 'UTF8'));
    known intake._correction_effect := (
        SELECT c.effect FROM intake._correction c WHERE (c.job_id, c.digest) = (owned, digest));
BEGIN
    IF effect <> coalesce(known::text, '') THEN
        INSERT INTO intake._correction
        VALUES (owned, digest, key, correction, published_on, effect::intake._correction_effect, intake._now())
        ON CONFLICT ON CONSTRAINT _correction_pkey DO UPDATE
        SET effect = excluded.effect, recorded_at = excluded.recorded_at;
    END IF;
    RETURN coalesce(known IN ('withdrawn', 'postponed'), false);
END
$$;

CREATE FUNCTION intake._apply_correction(job text, case_key text[], correction text, published_on date)
RETURNS intake.case_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings jsonb := (intake._tracked(job)).settings;
    result intake.case_result;
BEGIN
    IF correction IS NULL OR NOT coalesce(isfinite(published_on), false) THEN
        PERFORM intake._fail('invalid_parameter_value', 'a correction needs its text and its date',
            'Give the day on which the source published it.');
    END IF;
    -- This also locks the case, so that two sessions cannot both find the correction new.
    result := intake._advance_one(job, case_key, '{"kind": "rows"}', true);
    IF intake._note_correction(job, result.case_key, correction, published_on, NULL) THEN
        result.note := 'already applied';
        RETURN result;
    END IF;
    result := intake._advance_one(job, case_key, jsonb_build_object(
        'kind', 'correction', 'text', correction, 'on', published_on - date '1970-01-01',
        'withdraws', normalize(correction) ~* (settings ->> 'withdrawn_pattern'),
        'postpones', normalize(correction) ~* (settings ->> 'postponed_pattern')), true);
    PERFORM intake._note_correction(job, result.case_key, correction, published_on,
        coalesce(result.note, result.state));
    RETURN result;
END
$$;

CREATE FUNCTION intake.apply_correction(job text, case_key text[], correction text, published_on date)
RETURNS intake.case_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.apply_correction IS 'Withdraws or postpones a case by the text of its own correction.';

-- The day before which a case must have had its last news to be retired; NULL unless the crawl is whole.
CREATE FUNCTION intake._retirement_day(job text) RETURNS date
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT (
        (coalesce(min(p.completed_at) FILTER (WHERE NOT p.is_final),
            max(p.completed_at)) - (t.settings ->> 'retire_after')::interval)
        AT TIME ZONE (t.settings ->> 'zone'))::date
    FROM intake._tracked(job) t JOIN intake._partition p ON p.job_id = t.job_id AND p.unlisted_at IS NULL
    GROUP BY t.settings HAVING bool_and(p.completed_at IS NOT NULL AND p.state <> 'failed')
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

CREATE FUNCTION intake.retire_overdue(job text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.retire_overdue
IS 'Retires the cases of which completed crawls have brought no news for retire_after. Returns how many.';

CREATE FUNCTION intake._release_cases(job text, case_group text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FROM intake._advance_all(job,
        ARRAY(SELECT c.case_key::text FROM intake.cases c
            WHERE c.job = _release_cases.job AND c.state = 'suspected'
              AND c.case_group = coalesce(_release_cases.case_group, c.case_group)),
        '{"kind": "release"}', true) r
    WHERE r.state = 'vanished'
$$;

CREATE FUNCTION intake.release_cases(job text, case_group text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.release_cases
IS 'Accepts that the suspected cases may really be gone. Returns how many held ones vanished.';

CREATE FUNCTION intake._rescan_cases(job text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FROM intake._advance_all(job,
        intake._find_cases(intake._tracked(job), 'true', NULL)
            || ARRAY(SELECT c.case_key::text FROM intake.cases c WHERE c.job = _rescan_cases.job),
        '{"kind": "rows"}', false)
$$;

CREATE FUNCTION intake.rescan_cases(job text) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.rescan_cases
IS 'Reads every case from the table again, after something else has written it. Changes no row.';
