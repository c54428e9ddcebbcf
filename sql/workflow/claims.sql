-- Locks the partition that a run should take next. What has settled since the run began is left
-- for the next one. Each query follows an index, so a claim costs the same however many there are.
CREATE FUNCTION intake._next_partition(own intake._own_run) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    run intake._run := own.run;
    refresh_every interval := own.settings ->> 'refresh_every';
    due intake._partition;
BEGIN
    IF run.is_repair THEN
        RETURN intake._next_repair(run);
    END IF;
    SELECT * INTO due FROM intake._partition p
    WHERE p.job_id = run.job_id AND p.unlisted_at IS NULL AND p.state IN ('open', 'new') AND p.claimed_by IS NULL
    ORDER BY p.state, p.place LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        SELECT * INTO due FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.unlisted_at IS NULL AND p.state = 'failed' AND NOT p.is_final
          AND p.claimed_by IS NULL
          AND p.settled_at < run.started_at
        ORDER BY p.settled_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    IF NOT FOUND THEN
        SELECT * INTO due FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.unlisted_at IS NULL AND p.state = 'complete' AND NOT p.is_final
          AND p.claimed_by IS NULL
          AND p.settled_at < run.started_at - coalesce(refresh_every, '0') AND p.completed_at < run.started_at
          AND intake._refresh_interval(p.version, refresh_every) IS NOT NULL
        ORDER BY p.settled_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    RETURN due;
END
$$;

CREATE FUNCTION intake.claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 1 AS $$
DECLARE
    own intake._own_run := intake._running(run);
    claimed intake._partition;
BEGIN
    IF intake._guard_reason(run) IS NOT NULL THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM intake._run r WHERE r.job_id = (own.job).id AND r.outcome = 'running' AND r.id <> run) THEN
        PERFORM intake._reap_runs((own.job).id);
    END IF;
    claimed := intake._next_partition(own);
    IF claimed.id IS NULL THEN
        RETURN;
    END IF;
    -- What is lost may lie on a page that was read before the audit.
    IF (own.run).is_repair AND (claimed.state = 'complete' OR claimed.pass_started_at < (
        SELECT a.audited_at FROM intake._audit a
        WHERE (a.job_id, a.partition) = (claimed.job_id, claimed.name) AND a.is_newest))
    THEN
        PERFORM intake._reset_partitions(claimed.job_id, ARRAY[claimed.id]);
        claimed.checkpoint := NULL;
    END IF;
    IF claimed.checkpoint IS NULL THEN
        claimed.pass_started_at := intake._now();
        claimed.pass_version := claimed.version;
        claimed.records_by_output := '{}';
        DELETE FROM intake._listing l WHERE l.partition_id = claimed.id;
    END IF;
    UPDATE intake._partition p
    SET claimed_by = run, nonce = gen_random_uuid(), failures = 0, failures_in_a_row = 0,
        (pass_started_at, pass_version, records_by_output)
            = (claimed.pass_started_at, claimed.pass_version, claimed.records_by_output)
    WHERE p.id = claimed.id RETURNING * INTO claimed;
    UPDATE intake._run r SET has_begun = true WHERE r.id = run AND NOT r.has_begun;
    RETURN NEXT (claimed.name, intake._token(claimed), claimed.checkpoint, claimed.variables)::intake.claim;
END
$$;
COMMENT ON FUNCTION intake.claim_partition IS 'Claims the next partition that is due; no row when there is none.';

-- Ends a claim, and gives the state that it leaves.
CREATE FUNCTION intake._settle(claimed intake._partition) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := intake._now();
    own intake._own_run := intake._running(claimed.claimed_by);
    is_by_case boolean := own.settings ->> 'each_case' IS NOT NULL;
BEGIN
    IF claimed.failures > 0 THEN
        UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL WHERE p.id = claimed.id;
        RETURN 'failed';
    ELSIF is_by_case AND EXISTS (SELECT FROM intake._owed(own, claimed, 1)) THEN
        UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL, state = 'open', checkpoint = '{}'
        WHERE p.id = claimed.id;
        RETURN 'open';
    END IF;
    -- Pages read before the window had settled may be out of date, so the whole pass must come after.
    UPDATE intake._partition p
    SET state = CASE WHEN p.version IS DISTINCT FROM p.pass_version THEN 'new'
        ELSE 'complete' END::intake._partition_state,
        is_final = coalesce(p.pass_started_at >= p.final_after, false)
            AND p.version IS NOT DISTINCT FROM p.pass_version,
        -- Going back for a few cases must not put off the next whole pass.
        settled_at = CASE WHEN is_by_case THEN p.pass_started_at ELSE moment END,
        completed_at = moment, checkpoint = NULL, claimed_by = NULL, nonce = NULL
    WHERE p.id = claimed.id;
    DELETE FROM intake._listing l WHERE l.partition_id = claimed.id;
    UPDATE intake._failure f SET resolved_at = moment
    WHERE (f.job_id, f.partition) = (claimed.job_id, claimed.name) AND f.resolved_at IS NULL;
    UPDATE intake._run r SET partitions_completed = r.partitions_completed + 1, seen_at = moment
    WHERE r.id = claimed.claimed_by;
    UPDATE intake._job j SET completions = j.completions + 1 WHERE j.id = claimed.job_id;
    RETURN 'complete';
END
$$;

CREATE FUNCTION intake.complete_partition(token text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    IF claimed.id IS NULL THEN
        RETURN 'stale';
    ELSIF claimed.failures = 0 AND EXISTS (SELECT FROM intake._listing l WHERE l.partition_id = claimed.id) THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('partition "%s" has rows to replace', claimed.name),
            'End it with intake.apply_page(token, ''[]'', last => true), which deletes them under the permit.');
    END IF;
    RETURN intake._settle(claimed);
END
$$;
COMMENT ON FUNCTION intake.complete_partition
IS 'Ends a claim. Returns complete, or failed if it had any failure, open if cases are owed, or stale.';
