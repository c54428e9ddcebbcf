CREATE TABLE intake._probe (
    run_id bigint,
    number bigint,
    endpoint text NOT NULL,
    latency interval NOT NULL,
    -- What this endpoint usually takes, as known at the time.
    baseline interval,
    problem text,
    bad_in_a_row integer NOT NULL,
    stop_reason text,
    probed_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, number),
    CONSTRAINT a_bad_probe_has_a_problem CHECK ((problem IS NULL) = (bad_in_a_row = 0))
);
CREATE INDEX ON intake._probe (endpoint, probed_at);
CREATE INDEX ON intake._probe (run_id, number) WHERE stop_reason IS NOT NULL;

-- The verdict lives with the probes, so that giving it never waits for a row that a page has locked.
CREATE FUNCTION intake._guard_reason(run bigint) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT p.stop_reason FROM intake._probe p WHERE p.run_id = run AND p.stop_reason IS NOT NULL
        ORDER BY p.number LIMIT 1);
END
$$;

-- What was wrong with a probe, counting its time.
CREATE FUNCTION intake._probe_problem(endpoint text, latency interval, problem text, settings jsonb) RETURNS text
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

CREATE FUNCTION intake._judge_probe(endpoint text, latency interval, problem text, settings jsonb)
RETURNS intake.verdict LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN p IS NULL THEN 'continue' ELSE 'stop' END, NULL::interval,
        'the probe of ' || endpoint || ' was bad: ' || p
    FROM intake._probe_problem(endpoint, latency, problem, settings) p
$$;

CREATE FUNCTION intake.judge_probe(
    endpoint text, latency interval, problem text DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.judge_probe IS 'Whether work that has no run, such as an audit, may go on. Records nothing.';

CREATE FUNCTION intake._store_probe(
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
