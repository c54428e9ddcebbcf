CREATE TYPE intake.pruned AS (history text, deleted bigint);
COMMENT ON TYPE intake.pruned IS 'How many rows of one kind of history were deleted.';

CREATE FUNCTION intake._prune(older_than interval) RETURNS SETOF intake.pruned
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := intake._now() - older_than;
    jobs integer[] := ARRAY(SELECT j.id FROM intake._job j WHERE intake._caller_acts_for(j.owner));
    deleted bigint;
BEGIN
    PERFORM intake._reap_runs(job) FROM unnest(jobs) job;

    -- The newest run, open failure, audit, check and verdict describe the current state, so they are kept however old.
    -- So is a run with an open reject.
    DELETE FROM intake._run r WHERE r.job_id = ANY (jobs) AND r.finished_at < cutoff AND EXISTS (
        SELECT FROM intake._run n WHERE n.job_id = r.job_id AND n.id > r.id AND NOT n.is_early
          AND (r.is_repair OR r.is_refresh OR NOT (n.is_repair OR n.is_refresh)))
      AND NOT EXISTS (SELECT FROM intake._reject x WHERE x.run_id = r.id AND x.is_open);
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('runs'::text, deleted);

    DELETE FROM intake._failure f WHERE f.job_id = ANY (jobs) AND f.failed_at < cutoff
      AND (f.resolved_at IS NOT NULL OR EXISTS (
          SELECT FROM intake._failure n WHERE (n.job_id, n.partition) = (f.job_id, f.partition) AND n.id > f.id));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('failures'::text, deleted);

    DELETE FROM intake._partition p WHERE p.job_id = ANY (jobs) AND p.unlisted_at < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('unlisted partitions'::text, deleted);

    DELETE FROM intake._case_event e WHERE e.job_id = ANY (jobs) AND e.happened_at < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('case events'::text, deleted);

    -- A correction that a case still rests on is kept, so that it is known if it comes again.
    DELETE FROM intake._correction c WHERE c.job_id = ANY (jobs) AND c.recorded_at < cutoff AND NOT EXISTS (
        SELECT FROM intake._case k WHERE (k.job_id, k.key, k.corrected_on) = (c.job_id, c.key, c.published_on))
      AND NOT EXISTS (
          SELECT FROM intake._hidden_row h WHERE (h.job_id, h.key, h.corrected_on) = (c.job_id, c.key, c.published_on));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('corrections'::text, deleted);

    DELETE FROM intake._case_request q WHERE q.job_id = ANY (jobs) AND q.asked_at < cutoff AND NOT EXISTS (
        SELECT FROM intake._job j
        JOIN intake._job t ON t.name = j.settings ->> 'each_case' JOIN intake._case k ON k.job_id = t.id
        WHERE j.id = q.job_id AND k.key = q.key AND intake._is_asked_about(k));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('case requests'::text, deleted);

    DELETE FROM intake._audit a WHERE a.job_id = ANY (jobs) AND a.audited_at < cutoff
      AND (NOT a.is_newest OR NOT EXISTS (
          SELECT FROM intake._partition p
          WHERE (p.job_id, p.name) = (a.job_id, a.partition) AND p.unlisted_at IS NULL));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('audits'::text, deleted);
    DELETE FROM intake._audit_failure f WHERE f.job_id = ANY (jobs) AND NOT EXISTS (
        SELECT FROM intake._partition p WHERE (p.job_id, p.name) = (f.job_id, f.partition));

    WITH kept AS MATERIALIZED (
        SELECT s.id AS site_id, (SELECT max(n.id) FROM intake._check n WHERE n.site_id = s.id) AS newest, (
            SELECT v.id FROM intake._judged_check v WHERE v.site_id = s.id AND v.status <> 'unconfirmed'
            ORDER BY v.id DESC LIMIT 1) AS verdict
        FROM intake._site s WHERE intake._caller_acts_for(s.owner)
    )
    DELETE FROM intake._check c USING kept k
    WHERE c.site_id = k.site_id AND c.started_at < cutoff AND c.id < k.newest AND c.id IS DISTINCT FROM k.verdict;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('checks'::text, deleted);

    -- Events have no owner, so only a superuser gives up on those that no sink takes.
    DELETE FROM intake._event e WHERE intake._caller_acts_for(NULL) AND e.emitted_at < cutoff
      AND NOT EXISTS (SELECT FROM intake._owed_event o WHERE o.id = e.id);
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('events with no sink'::text, deleted);
END
$$;

CREATE FUNCTION intake.prune(older_than interval DEFAULT '90 days') RETURNS SETOF intake.pruned
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.prune
IS 'Deletes the old history of what the caller owns. A run takes its pages, probes and closed rejects with it.';
