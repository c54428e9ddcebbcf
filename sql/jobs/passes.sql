-- A partition's state is decided by the extension's jobs/passes/step.rs, and stored here. So are the changes to many
-- partitions at once that come from outside their passes: the end of a run, and a new definition.

CREATE TYPE intake._stored_pass AS (address tid, revision integer, stored intake._partition);

-- Reads the newest version, as does the next; see newest.sql. NULL if the partition has another token.
CREATE FUNCTION intake._lock_pass(id bigint, nonce uuid) RETURNS intake._stored_pass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT (p.ctid, p.revision, p)::intake._stored_pass FROM intake._partition p
        WHERE p.id BETWEEN id AND id AND coalesce(p.nonce, nonce) = nonce
        ORDER BY p.id DESC LIMIT 1 FOR NO KEY UPDATE);
END
$$;

-- Leaves out those that another session has locked.
CREATE FUNCTION intake._lock_passes(ids bigint[]) RETURNS intake._stored_pass[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT s.pass FROM (SELECT DISTINCT unnest(ids)) i(id), LATERAL (
            SELECT (p.ctid, p.revision, p)::intake._stored_pass FROM intake._partition p
            WHERE p.id BETWEEN i.id AND i.id ORDER BY p.id DESC LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED) s(pass));
END
$$;

-- The rows are locked, so only this transaction can have moved one from its address.
CREATE FUNCTION intake._save_passes(addresses tid[], passes intake._partition[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    saved bigint;
BEGIN
    UPDATE intake._partition s
    SET state = p.state, settled_at = p.settled_at, completed_at = p.completed_at, is_final = p.is_final,
        pass_started_at = p.pass_started_at, pass_version = p.pass_version, checkpoint = p.checkpoint,
        records_by_output = '{}', claimed_by = p.claimed_by, nonce = p.nonce, failures = p.failures,
        failures_in_a_row = p.failures_in_a_row, pass_stage = p.pass_stage, pass_variables = p.pass_variables,
        pass_evidence = p.pass_evidence, pass_verdict = p.pass_verdict, resumed_at = p.resumed_at,
        failed_runs = p.failed_runs, is_due_again = p.is_due_again, unsteady = p.unsteady,
        unsteady_runs = p.unsteady_runs, weak_keys = p.weak_keys, quiet_since = p.quiet_since,
        rested_from = p.rested_from, mark = p.mark, full_pass_at = p.full_pass_at, pass_since = p.pass_since,
        edition = p.edition, pass_edition = p.pass_edition, revision = intake._next_revision(s.revision)
    FROM unnest(addresses, passes) p(address) WHERE s.ctid = p.address;
    GET DIAGNOSTICS saved = ROW_COUNT;
    IF saved < cardinality(passes) THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', 'a partition was changed while its page was written',
            'A trigger must not reopen or define the job that is writing.');
    END IF;
END
$$;

-- A step of a partition that the caller has locked and no run holds. A crawler with no runs has read it, or has failed
-- to; with NULL, some of its cases are owed a request.
CREATE FUNCTION intake._note_outside(partition_id bigint, has_failed boolean) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_note_outside';

CREATE FUNCTION intake._release_claims(run bigint) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL, revision = intake._next_revision(p.revision)
    WHERE p.claimed_by = run;
    DELETE FROM intake._lot l WHERE l.run_id = run;
$$;

-- Makes partitions start over and, if is_full, be read in full by the next run. Returns how many of them are listed.
CREATE FUNCTION intake._reset_partitions(job_id integer, ids bigint[], is_full boolean DEFAULT true) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    listed bigint;
BEGIN
    WITH reset AS (
        UPDATE intake._partition p
        SET state = 'new', is_final = false, checkpoint = NULL, claimed_by = NULL, nonce = NULL, failures = 0,
            records_by_output = '{}', pass_stage = NULL, pass_variables = NULL, pass_evidence = NULL,
            pass_verdict = NULL, resumed_at = NULL, pass_since = NULL, edition = NULL, pass_edition = NULL,
            full_pass_at = CASE WHEN NOT is_full THEN p.full_pass_at END, revision = intake._next_revision(p.revision)
        WHERE p.job_id = job_id AND p.id = ANY (ids)
        RETURNING p.unlisted_at
    )
    SELECT count(*) INTO listed FROM reset WHERE unlisted_at IS NULL;
    PERFORM intake._forget_listings(ids);
    IF is_full AND listed > 0 THEN
        UPDATE intake._job j SET schedule_met_at = NULL WHERE j.id = job_id AND j.schedule_met_at IS NOT NULL;
    END IF;
    RETURN listed;
END
$$;

CREATE FUNCTION intake._forget_marks(job_id integer) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET mark = NULL WHERE p.job_id = _forget_marks.job_id AND p.mark IS NOT NULL
$$;

-- A window stays final only if its pass began after what is now its end plus lookback.
CREATE FUNCTION intake._unsettle_windows(ids bigint[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET is_final = false
    WHERE p.id = ANY (ids) AND p.is_final AND (p.pass_started_at >= p.final_after) IS NOT TRUE
$$;
