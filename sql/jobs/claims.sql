-- While deleting there is no checkpoint, so that a collector that only reads begins at the first page. last_checkpoint
-- is then the last page's, by which a collector can tell that its request has changed. edition is that of the
-- file whose rows are stored, if it need not be read again.
CREATE TYPE intake.claim AS (
    partition text, token text, checkpoint jsonb, variables jsonb, deleting boolean, last_checkpoint jsonb,
    edition text
);
COMMENT ON TYPE intake.claim IS 'A partition to work on, the token for its next page, and the place to resume.';

-- It passes over the partitions that were refreshed after the given time.
CREATE FUNCTION intake._all_complete(job_id integer, as_of timestamptz DEFAULT 'infinity') RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = _all_complete.job_id AND (p.refreshed_at > as_of) IS NOT TRUE
          AND (p.unlisted_at IS NULL AND p.state <> 'complete' OR p.claimed_by IS NOT NULL OR (p.id, p.revision) IN (
              SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = _all_complete.job_id)));
END
$$;

-- A complete partition is due for the run if its rested_from is before this time.
CREATE FUNCTION intake._run_cutoff(run intake._run, settings jsonb) RETURNS timestamptz LANGUAGE sql STABLE
RETURN least(intake._due_cutoff(settings, intake._round_start(run)), run.period_began_at);

-- A partition's rank in a run's order, or NULL if it is not due. What has settled since the round began is left for the
-- next one, as is what has been refreshed since. One that keeps failing waits among the complete ones, or such
-- partitions could use up every run.
CREATE FUNCTION intake._urgency(
    p intake._partition, round_start timestamptz, cutoff timestamptz, refresh_every interval
) RETURNS integer LANGUAGE sql STABLE
RETURN CASE WHEN p.unlisted_at IS NOT NULL OR p.claimed_by IS NOT NULL THEN NULL
    WHEN p.state = 'open' THEN 1
    WHEN p.state = 'new' THEN CASE WHEN (p.refreshed_at > round_start) IS NOT TRUE THEN 2 END
    WHEN p.state = 'failed' THEN
        CASE WHEN NOT p.is_final AND p.settled_at < round_start THEN CASE WHEN p.failed_runs < 2 THEN 3 ELSE 5 END END
    WHEN p.refreshed_at <= round_start AND NOT intake._has_met_refresh(p) THEN 0
    WHEN p.completed_at >= round_start THEN NULL
    WHEN p.is_due_again THEN 4
    WHEN NOT p.is_final AND p.settled_at < round_start AND coalesce(p.rested_from, p.settled_at) < cutoff
        AND intake._refresh_interval(p.version, refresh_every) IS NOT NULL THEN 5 END;

-- Those of the candidates that are due, in their order. With locks, they are locked, and those that another session is
-- claiming are left out.
CREATE FUNCTION intake._still_due(run bigint, candidates bigint[], locks boolean)
RETURNS intake._partition[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    stored intake._run := intake._stored_run(run);
    job_id integer := stored.job_id;
    settings jsonb := intake._settings('job', (intake._stored_job(job_id)).settings);
    round_start timestamptz := intake._round_start(stored);
    refresh_every interval := settings ->> 'refresh_every';
    cutoff timestamptz := intake._run_cutoff(stored, settings);
BEGIN
    IF locks THEN
        candidates := ARRAY(
            SELECT p.id FROM unnest(candidates) c(id), LATERAL (
                SELECT s.id FROM intake._partition s WHERE s.id = c.id FOR NO KEY UPDATE SKIP LOCKED) p);
    END IF;
    RETURN ARRAY(
        SELECT p.pass FROM (
            SELECT u.id, min(u.place) FROM unnest(candidates) WITH ORDINALITY u(id, place) GROUP BY u.id
        ) c(id, place), LATERAL (
            SELECT s.revision, s FROM intake._partition s
            WHERE s.id = c.id AND intake._urgency(s, round_start, cutoff, refresh_every) IS NOT NULL OFFSET 0
        ) p(revision, pass)
        WHERE (c.id, p.revision) NOT IN (
            SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = job_id)
        ORDER BY c.place);
END
$$;

-- The ids of the partitions that a run should take, in order, unless it is a repair.
CREATE FUNCTION intake._due(run intake._run) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    settings jsonb;
    round_start timestamptz := intake._round_start(run);
    refresh_every interval;
    cutoff timestamptz;
BEGIN
    IF run.is_refresh THEN
        RETURN intake._refreshed_ids(run);
    END IF;
    settings := intake._settings('job', (intake._stored_job(run.job_id)).settings);
    refresh_every := settings ->> 'refresh_every';
    cutoff := intake._run_cutoff(run, settings);
    RETURN ARRAY(
        SELECT p.id FROM intake._partition p, LATERAL (
            SELECT intake._urgency(p, round_start, cutoff, refresh_every)) u(urgency)
        WHERE p.job_id = run.job_id AND u.urgency IS NOT NULL AND (p.id, p.revision) NOT IN (
            SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = run.job_id)
        ORDER BY u.urgency, CASE WHEN u.urgency <= 2 THEN p.place END, p.settled_at, p.id);
END
$$;

-- The name of the first partition that is due, and that no other session is claiming.
CREATE FUNCTION intake._first_due(run intake._run) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT p.name FROM unnest(intake._due(run)) id, unnest(intake._still_due(run.id, ARRAY[id], true)) p LIMIT 1);
END
$$;

-- What a dead run held is due too.
CREATE FUNCTION intake._look_for_due(run bigint) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._run := intake._stored_run(run);
BEGIN
    PERFORM intake._reap_runs(stored.job_id) WHERE EXISTS (
        SELECT FROM intake._run r WHERE r.job_id = stored.job_id AND r.outcome = 'running' AND r.id <> run);
    RETURN intake._due(stored);
END
$$;

CREATE VIEW intake.partitions AS
SELECT p.job, p.shown AS partition, CASE WHEN p.is_final THEN 'final' ELSE p.state::text END AS state,
    CASE WHEN p.is_own THEN p.checkpoint END AS checkpoint,
    CASE WHEN coalesce(p.claimed_by, r.run_id) IN (SELECT l.id FROM intake._live_run l)
        THEN coalesce(p.claimed_by, r.run_id) END AS claimed_by,
    p.failures,
    CASE WHEN p.state = 'failed' THEN (
        SELECT coalesce(f.detail, f.kind) FROM intake._seen_failure f
        WHERE (f.job_id, f.partition) = (p.job_id, p.name) ORDER BY f.id DESC LIMIT 1)
    END AS last_failure,
    p.completed_at,
    p.state <> 'complete' OR p.is_due_again OR p.refreshed_at IS NOT NULL
        OR (p.job_id, p.name) IN (SELECT q.job_id, q.partition FROM intake._refresh_request q)
        OR NOT p.is_final AND p.job_id IN (SELECT q.job_id FROM intake._refresh_request q WHERE q.partition IS NULL)
        OR NOT p.is_final
        AND intake._refresh_interval(p.version, p.refresh_every) IS NOT NULL
        AND coalesce(coalesce(p.rested_from, p.settled_at) <= p.cutoff, false) AS due,
    pg_catalog.lower(p.during) AS window_start, pg_catalog.upper(p.during) AS window_end,
    intake._shown(p.is_own, p.version) AS version, p.unsteady,
    CASE WHEN p.pass_stage = 'deleting' THEN (
        SELECT pg_catalog.sum(d.total - d.done) FROM intake._pending_deletion d WHERE d.partition_id = p.id)
    WHEN p.pass_stage IS DISTINCT FROM 'weighing' THEN 0 END AS pending_deletions,
    p.quiet_since,
    coalesce(intake._shown(p.is_own, p.mark ->> 'text'), intake._shown(p.reads_target, intake._spell_mark(p.mark)))
        AS mark,
    p.full_pass_at
FROM intake._seen_partition p
LEFT JOIN (
    SELECT partition_id, revision, pg_catalog.min(run_id) AS run_id FROM intake._reservation GROUP BY 1, 2
) r ON (r.partition_id, r.revision) = (p.id, p.revision);
COMMENT ON VIEW intake.partitions IS 'Each piece of a job''s work: its state, its checkpoint and who holds it.';
