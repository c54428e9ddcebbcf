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
    AND NOT EXISTS (SELECT FROM intake._holding h WHERE h.job_id = _all_complete.job_id)
$$;

-- A token names its partition, so that the nonce needs no index and a page's update stays on its heap page.
CREATE FUNCTION intake._token(claimed intake._partition) RETURNS text LANGUAGE sql STABLE
RETURN claimed.id::text || ':' || claimed.nonce::text;

CREATE FUNCTION intake._require_token(token text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF token IS NULL OR token COLLATE "C" !~ '^[0-9]{1,18}:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN
        PERFORM intake._fail('invalid_parameter_value', format('%s is not a token', quote_nullable(left(token, 100))),
            'Pass the token from intake.claim_partition, or from the last page that was applied.');
    END IF;
END
$$;

-- Locks the partition that a token is current for. All of its fields are NULL if the token is stale.
CREATE FUNCTION intake._claimed(token text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    id bigint;
    nonce uuid;
    claimed intake._partition;
    lot intake._lot;
    run intake._run;
BEGIN
    PERFORM intake._require_token(token);
    id := split_part(token, ':', 1);
    nonce := split_part(token, ':', 2);
    SELECT * INTO claimed FROM intake._partition p WHERE p.id BETWEEN id AND id AND coalesce(p.nonce, nonce) = nonce
    ORDER BY p.id DESC LIMIT 1 FOR NO KEY UPDATE;
    IF claimed.claimed_by IS NULL THEN
        SELECT * INTO lot FROM intake._lot l
        WHERE l.nonce = nonce AND l.revisions[array_position(l.partitions, id)] = claimed.revision;
    END IF;
    run := intake._stored_run(coalesce(claimed.claimed_by, lot.run_id));
    IF run.id IS NULL OR run.pid <> pg_backend_pid() AND NOT intake._is_live(run.id) THEN
        RETURN NULL;
    END IF;
    PERFORM intake._require_owner(intake._stored_job(claimed.job_id));
    RETURN CASE WHEN lot.nonce IS NULL THEN claimed
        ELSE intake._claim(intake._running(run.id), claimed, false, lot) END;
END
$$;

-- A partition's rank in a run's order, or NULL if it is not due. What has settled since the round began is left for the
-- next one. One that keeps failing waits among the complete ones, or such partitions could use up every run.
CREATE FUNCTION intake._urgency(
    p intake._partition, round_start timestamptz, cutoff timestamptz, refresh_every interval
) RETURNS integer LANGUAGE sql STABLE
RETURN CASE WHEN p.unlisted_at IS NOT NULL OR p.claimed_by IS NOT NULL THEN NULL
    WHEN p.state = 'open' THEN 1
    WHEN p.state = 'new' THEN 2
    WHEN p.state = 'failed' THEN
        CASE WHEN NOT p.is_final AND p.settled_at < round_start THEN CASE WHEN p.failed_runs < 2 THEN 3 ELSE 5 END END
    WHEN p.completed_at >= round_start THEN NULL
    WHEN p.is_due_again THEN 4
    WHEN NOT p.is_final AND p.settled_at < round_start AND coalesce(p.rested_from, p.settled_at) < cutoff
        AND intake._refresh_interval(p.version, refresh_every) IS NOT NULL THEN 5 END;

-- The ids of the partitions that an ordinary run should take, in order: of the candidates, or else of all.
CREATE FUNCTION intake._due(own intake._own_run, candidates bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job integer := (own.job).id;
    round_start timestamptz := intake._round_start(own.run);
    refresh_every interval := own.settings ->> 'refresh_every';
    cutoff timestamptz := intake._due_cutoff(own.settings, round_start);
BEGIN
    IF candidates IS NOT NULL THEN
        RETURN ARRAY(
            SELECT p.id FROM unnest(candidates) WITH ORDINALITY c(id, place), LATERAL (
                SELECT s.id, s.revision FROM intake._partition s
                WHERE s.id = c.id AND s.job_id = job
                  AND intake._urgency(s, round_start, cutoff, refresh_every) IS NOT NULL OFFSET 0) p
            WHERE (p.id, p.revision) NOT IN (
                SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = job)
            ORDER BY c.place);
    END IF;
    RETURN ARRAY(
        SELECT p.id FROM intake._partition p, LATERAL (
            SELECT intake._urgency(p, round_start, cutoff, refresh_every)) u(urgency)
        WHERE p.job_id = job AND u.urgency IS NOT NULL AND (p.id, p.revision) NOT IN (
            SELECT r.partition_id, r.revision FROM intake._reservation r WHERE r.job_id = job)
        ORDER BY u.urgency, CASE WHEN u.urgency <= 2 THEN p.place END, p.settled_at, p.id);
END
$$;

-- Locks the first of these partitions that is still due, and that no other session is claiming.
CREATE FUNCTION intake._lock_first_due(own intake._own_run, ids bigint[]) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    wanted bigint;
    due intake._partition;
BEGIN
    FOREACH wanted IN ARRAY ids LOOP
        SELECT * INTO due FROM intake._partition p WHERE p.id = wanted FOR NO KEY UPDATE SKIP LOCKED;
        IF intake._urgency(due, intake._round_start(own.run),
            intake._due_cutoff(own.settings, intake._round_start(own.run)),
            (own.settings ->> 'refresh_every')::interval) IS NOT NULL
        THEN
            RETURN due;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

CREATE FUNCTION intake._next_due(own intake._own_run) RETURNS intake._partition LANGUAGE sql
RETURN intake._lock_first_due(own, intake._due(own, NULL));

CREATE VIEW intake.partitions AS
SELECT j.name AS job, p.name AS partition, CASE WHEN p.is_final THEN 'final' ELSE p.state::text END AS state,
    p.checkpoint,
    CASE WHEN coalesce(p.claimed_by, r.run_id) IN (SELECT l.id FROM intake._live_run l)
        THEN coalesce(p.claimed_by, r.run_id) END AS claimed_by,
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
LEFT JOIN (
    SELECT partition_id, revision, pg_catalog.min(run_id) AS run_id FROM intake._reservation GROUP BY 1, 2
) r ON (r.partition_id, r.revision) = (p.id, p.revision)
WHERE p.unlisted_at IS NULL;
COMMENT ON VIEW intake.partitions IS 'Each piece of a job''s work: its state, its checkpoint and who holds it.';
