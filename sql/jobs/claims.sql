-- While deleting there is no checkpoint, so that a collector that only reads begins at the first page. last_checkpoint
-- is then the last page's, by which a collector can tell that its request has changed. edition is that of the
-- file whose rows are stored, if it need not be read again.
CREATE TYPE intake.claim AS (
    partition text, token text, checkpoint jsonb, variables jsonb, deleting boolean, last_checkpoint jsonb,
    edition text
);
COMMENT ON TYPE intake.claim IS 'A partition to work on, the token for its next page, and the place to resume.';

CREATE FUNCTION intake._all_complete(job_id integer) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = _all_complete.job_id AND p.unlisted_at IS NULL
          AND (p.state <> 'complete' OR p.claimed_by IS NOT NULL))
$$;

-- A token names its partition, so that the nonce needs no index and a page's update stays on its heap page.
CREATE FUNCTION intake._token(claimed intake._partition) RETURNS text LANGUAGE sql STABLE
RETURN claimed.id::text || ':' || claimed.nonce::text;

-- Locks the partition that a token is current for. All of its fields are NULL if the token is stale.
CREATE FUNCTION intake._claimed(token text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition;
    run intake._run;
BEGIN
    IF token IS NULL OR token !~ '^[0-9]{1,18}:[-0-9a-f]{36}$' THEN
        PERFORM intake._fail('invalid_parameter_value', format('%s is not a token', quote_nullable(left(token, 100))),
            'Pass the token from intake.claim_partition, or from the last page that was applied.');
    END IF;
    SELECT * INTO claimed FROM intake._partition p
    WHERE p.id = split_part(token, ':', 1)::bigint AND p.nonce::text = split_part(token, ':', 2) FOR NO KEY UPDATE;
    SELECT * INTO run FROM intake._run r WHERE r.id = claimed.claimed_by;
    IF NOT FOUND OR run.pid <> pg_backend_pid() AND NOT intake._is_live(run.id) THEN
        RETURN NULL;
    END IF;
    PERFORM intake._require_owner(j) FROM intake._job j WHERE j.id = claimed.job_id;
    RETURN claimed;
END
$$;

-- Locks the partition that an ordinary run should take next. What has settled since the round began is left for the
-- next one. Each query follows an index, so a claim costs the same however many there are.
CREATE FUNCTION intake._next_due(own intake._own_run) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    job integer := (own.job).id;
    round_start timestamptz := intake._round_start(own.run);
    refresh_every interval := own.settings ->> 'refresh_every';
    cutoff timestamptz := intake._due_cutoff(own.settings, round_start);
    failed intake._partition;
    due intake._partition;
BEGIN
    SELECT * INTO due FROM intake._partition p
    WHERE p.job_id = job AND p.unlisted_at IS NULL AND p.state IN ('open', 'new') AND p.claimed_by IS NULL
    ORDER BY p.state, p.place LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        RETURN due;
    END IF;
    SELECT * INTO failed FROM intake._partition p
    WHERE p.job_id = job AND p.unlisted_at IS NULL AND p.state = 'failed' AND NOT p.is_final AND p.claimed_by IS NULL
      AND p.settled_at < round_start
    ORDER BY p.settled_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF failed.failed_runs < 2 THEN
        RETURN failed;
    END IF;
    SELECT * INTO due FROM intake._partition p
    WHERE p.job_id = job AND p.is_due_again AND p.unlisted_at IS NULL AND p.state = 'complete' AND p.claimed_by IS NULL
      AND p.completed_at < round_start
    ORDER BY p.completed_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        SELECT * INTO due FROM intake._partition p
        WHERE p.job_id = job AND p.unlisted_at IS NULL AND p.state = 'complete' AND NOT p.is_final
          AND p.claimed_by IS NULL AND p.settled_at < round_start AND coalesce(p.rested_from, p.settled_at) < cutoff
          AND p.completed_at < round_start AND intake._refresh_interval(p.version, refresh_every) IS NOT NULL
        ORDER BY p.settled_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    -- One that keeps failing waits its turn, or such partitions could use up every run.
    RETURN CASE WHEN failed.id IS NULL OR due.settled_at < failed.settled_at THEN due ELSE failed END;
END
$$;

CREATE VIEW intake.partitions AS
SELECT j.name AS job, p.name AS partition, CASE WHEN p.is_final THEN 'final' ELSE p.state::text END AS state,
    p.checkpoint,
    CASE WHEN p.claimed_by IN (SELECT l.id FROM intake._live_run l) THEN p.claimed_by END AS claimed_by,
    p.failures,
    CASE WHEN p.state = 'failed' THEN
        (SELECT coalesce(f.detail, f.kind) FROM intake._failure f WHERE (f.job_id, f.partition) = (p.job_id, p.name)
            ORDER BY f.id DESC LIMIT 1)
    END AS last_failure,
    p.completed_at,
    p.state <> 'complete' OR p.is_due_again OR NOT p.is_final
        AND intake._refresh_interval(p.version, j.refresh_every) IS NOT NULL
        AND coalesce(coalesce(p.rested_from, p.settled_at) <= j.cutoff, false) AS due,
    pg_catalog.lower(p.during) AS window_start, pg_catalog.upper(p.during) AS window_end, p.version,
    p.unsteady,
    CASE WHEN p.pass_stage = 'deleting' THEN (
        SELECT pg_catalog.sum(d.total - d.done) FROM intake._pending_deletion d WHERE d.partition_id = p.id)
    WHEN p.pass_stage IS DISTINCT FROM 'weighing' THEN 0 END AS pending_deletions,
    p.quiet_since, intake._spell_mark(p.mark) AS mark, p.full_pass_at
FROM (
    SELECT id, name, (intake._settings('job', settings) ->> 'refresh_every')::interval AS refresh_every,
        intake._due_cutoff(intake._settings('job', settings), intake._now()) AS cutoff FROM intake._job
) j JOIN intake._partition p ON p.job_id = j.id
WHERE p.unlisted_at IS NULL;
COMMENT ON VIEW intake.partitions IS 'Each piece of a job''s work: its state, its checkpoint and who holds it.';
