-- Timings and probes are kept for a job's last 100 runs.
CREATE FUNCTION intake._forget_old_details(job_id integer) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH old AS (
        SELECT r.id FROM (SELECT * FROM intake._run l WHERE l.job_id = _forget_old_details.job_id ORDER BY l.id DESC OFFSET 99 LIMIT 20) r
        WHERE r.outcome <> 'running'
    ), pages AS (
        DELETE FROM intake._page p WHERE p.run_id = ANY (ARRAY(TABLE old))
    )
    DELETE FROM intake._probe p WHERE p.run_id = ANY (ARRAY(TABLE old))
$$;

CREATE TYPE intake.pruned AS (history text, deleted bigint);
COMMENT ON TYPE intake.pruned IS 'How many rows of one kind of history were deleted.';

CREATE FUNCTION intake.prune(older_than interval DEFAULT '90 days') RETURNS SETOF intake.pruned
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := intake._now() - older_than;
    jobs integer[] := ARRAY(SELECT j.id FROM intake._job j WHERE intake._caller_acts_for(j.owner));
BEGIN
    PERFORM intake._reap_runs(job) FROM unnest(jobs) job;
    -- The newest run, open failure, audit, check and verdict are the present, however old.
    RETURN QUERY
    WITH runs AS (
        DELETE FROM intake._run r WHERE r.job_id = ANY (jobs) AND r.finished_at < cutoff
          AND EXISTS (SELECT FROM intake._run n WHERE n.job_id = r.job_id AND n.id > r.id AND (r.is_repair OR NOT n.is_repair))
        RETURNING 1
    ), failures AS (
        DELETE FROM intake._failure f WHERE f.job_id = ANY (jobs) AND f.failed_at < cutoff
          AND (f.resolved_at IS NOT NULL OR EXISTS (SELECT FROM intake._failure n WHERE (n.job_id, n.partition) = (f.job_id, f.partition) AND n.id > f.id))
        RETURNING 1
    ), partitions AS (
        DELETE FROM intake._partition p WHERE p.job_id = ANY (jobs) AND p.unlisted_at < cutoff RETURNING 1
    ), case_events AS (
        DELETE FROM intake._case_event e WHERE e.job_id = ANY (jobs) AND e.happened_at < cutoff RETURNING 1
    ), corrections AS (
        -- One that a case still rests on is kept, so that it is known if it comes again.
        DELETE FROM intake._correction c WHERE c.job_id = ANY (jobs) AND c.recorded_at < cutoff
          AND NOT EXISTS (SELECT FROM intake._case k WHERE (k.job_id, k.key, k.corrected_on) = (c.job_id, c.key, c.published_on))
        RETURNING 1
    ), case_requests AS (
        DELETE FROM intake._case_request q WHERE q.job_id = ANY (jobs) AND q.asked_at < cutoff AND NOT EXISTS (
            SELECT FROM intake._job j JOIN intake._job t ON t.name = j.settings ->> 'each_case' JOIN intake._case k ON k.job_id = t.id
            WHERE j.id = q.job_id AND k.key = q.key AND k.state IN ('active', 'suspected'))
        RETURNING 1
    ), audits AS (
        DELETE FROM intake._audit a WHERE a.job_id = ANY (jobs) AND a.audited_at < cutoff AND (NOT a.is_newest OR NOT EXISTS (
            SELECT FROM intake._partition p WHERE (p.job_id, p.name) = (a.job_id, a.partition) AND p.unlisted_at IS NULL))
        RETURNING 1
    ), checks AS (
        DELETE FROM intake._check c USING intake._site s
        WHERE s.id = c.site_id AND intake._caller_acts_for(s.owner) AND c.started_at < cutoff
          AND c.id < (SELECT max(n.id) FROM intake._check n WHERE n.site_id = s.id)
          AND c.id IS DISTINCT FROM (SELECT v.id FROM intake._judged_check v WHERE v.site_id = s.id AND v.status <> 'unconfirmed' ORDER BY v.id DESC LIMIT 1)
        RETURNING 1
    ), events AS (
        -- Events have no owner, so only a superuser gives up on those that no sink takes.
        DELETE FROM intake._event e WHERE intake._caller_acts_for(NULL) AND e.emitted_at < cutoff
          AND NOT EXISTS (SELECT FROM intake._owed_event o WHERE o.id = e.id)
        RETURNING 1
    )
    SELECT 'runs', count(*) FROM runs
    UNION ALL SELECT 'failures', count(*) FROM failures
    UNION ALL SELECT 'unlisted partitions', count(*) FROM partitions
    UNION ALL SELECT 'case events', count(*) FROM case_events
    UNION ALL SELECT 'corrections', count(*) FROM corrections
    UNION ALL SELECT 'case requests', count(*) FROM case_requests
    UNION ALL SELECT 'audits', count(*) FROM audits
    UNION ALL SELECT 'checks', count(*) FROM checks
    UNION ALL SELECT 'events with no sink', count(*) FROM events;
END
$$;
COMMENT ON FUNCTION intake.prune IS 'Deletes the old history of what the caller owns. A run takes its pages, probes and rejects with it.';
