-- The changes to many partitions at once that come from outside their passes: the end of a run, a new definition and a
-- refresh. Every other change of a partition's state is a step of the extension's jobs/passes/step.rs.

-- A step of a partition that the caller has locked and no run holds. A crawler with no runs has read it, or has failed
-- to; with NULL, some of its cases are owed a request.
CREATE FUNCTION intake._note_outside(partition_id bigint, has_failed boolean) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_note_outside';

CREATE FUNCTION intake._release_claims(run bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL, revision = intake._next_revision(p.revision)
    WHERE p.claimed_by = run;
    DELETE FROM intake._lot l WHERE l.run_id = run;
END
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
        SET state = 'new', is_final = false, was_final = p.was_final OR p.is_final,
            checkpoint = NULL, claimed_by = NULL, nonce = NULL, failures = 0,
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
    UPDATE intake._partition p SET is_final = false, was_final = true
    WHERE p.id = ANY (ids) AND p.is_final AND (p.pass_started_at >= p.final_after) IS NOT TRUE
$$;

CREATE FUNCTION intake._allow_deleting(windows bigint[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET was_final = false WHERE p.id = ANY (windows) AND p.was_final
$$;

CREATE FUNCTION intake._forget_peaks(ids bigint[], output text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._partition p SET peaks = p.peaks - output WHERE p.id = ANY (ids) AND p.peaks ? output
$$;

-- See refreshes.sql.
CREATE FUNCTION intake._mark_refreshed(job_id integer, names text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := intake._now();
BEGIN
    IF array_position(names, NULL) IS NOT NULL THEN
        UPDATE intake._partition p SET refreshed_at = moment
        WHERE p.job_id = job_id AND p.unlisted_at IS NULL AND NOT p.is_final;
    END IF;
    UPDATE intake._partition p SET refreshed_at = moment, is_final = false, was_final = p.was_final OR p.is_final
    WHERE p.id = ANY (ARRAY(SELECT intake._partition_id(job_id, n) FROM unnest(names) n));
END
$$;

CREATE FUNCTION intake._close_refreshes(run intake._run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE intake._partition c SET refreshed_at = NULL WHERE c.id = ANY (ARRAY(
        SELECT p.id FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.refreshed_at > coalesce(run.refreshes_after, '-infinity')
          AND p.claimed_by IS NULL AND intake._has_met_refresh(p)
        ORDER BY p.job_id, p.refreshed_at FOR NO KEY UPDATE SKIP LOCKED));
END
$$;
