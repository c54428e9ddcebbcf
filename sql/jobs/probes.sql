CREATE VIEW intake.probes AS
SELECT p.run_id AS run, j.name AS job, intake._shown(intake._is_own(j.owner), p.endpoint) AS endpoint, p.latency,
    p.baseline, intake._shown_failure(intake._is_own(j.owner), p.problem) AS problem, p.bad_in_a_row, p.probed_at
FROM intake._probe p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id;
COMMENT ON VIEW intake.probes IS 'The last 1,000 probes of the service in each recent run.';

CREATE FUNCTION intake._record_probe(run bigint, endpoint text, latency interval, problem text, settings jsonb)
RETURNS intake.verdict LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN intake._store_probe(run, ((intake._running(run)).run).has_begun, endpoint, latency, problem, settings);
END
$$;

CREATE FUNCTION intake.record_probe(
    run bigint, endpoint text, latency interval, problem text DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.record_probe IS 'Records one probe of the service, and says whether the run must stop.';
