-- Runs that are still going, and those that only seem to be.

CREATE FUNCTION intake._reap_runs(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    dead bigint;
BEGIN
    FOR dead IN
        UPDATE intake._run r SET outcome = 'abandoned', reason = 'its connection is gone', finished_at = r.seen_at
        WHERE r.job_id = job_id AND r.outcome = 'running' AND r.id NOT IN (SELECT l.id FROM intake._live_run l)
        RETURNING r.id
    LOOP
        PERFORM intake._release_claims(dead);
    END LOOP;
END
$$;

CREATE TYPE intake._own_run AS (run intake._run, job intake._job, settings jsonb);

CREATE FUNCTION intake._goes_on(run intake._run) RETURNS boolean LANGUAGE sql
RETURN coalesce(run.outcome = 'running' AND (run.pid = pg_backend_pid() OR intake._is_live(run.id)), false);

-- A run of the caller's that is still going, with its job and the job's settings.
CREATE FUNCTION intake._running(run bigint) RETURNS intake._own_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._run := intake._stored_run(run);
    job intake._job;
BEGIN
    IF stored.id IS NULL THEN
        PERFORM intake._fail('undefined_object', format('run %s does not exist', coalesce(run::text, 'NULL')),
            'Start one with intake.start_run.');
    END IF;
    job := intake._require_owner(intake._stored_job(stored.job_id));
    PERFORM intake._share_job(job.id);
    IF NOT intake._goes_on(stored) THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('run %s is over: it is %s', run, coalesce(nullif(stored.outcome, 'running'), 'abandoned')),
            'Start another with intake.start_run, and keep that session open until intake.finish_run.');
    END IF;
    RETURN (stored, job, intake._settings('job', job.settings));
END
$$;

CREATE FUNCTION intake._heartbeat(run bigint) RETURNS interval
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lease interval := (intake._running(run)).settings ->> 'lease';
BEGIN
    PERFORM intake._end_session_after(lease);
    UPDATE intake._run r SET has_lease = true, seen_at = intake._now() WHERE r.id = run;
    RETURN least(lease / 4, interval '1 minute');
END
$$;

CREATE FUNCTION intake.heartbeat(run bigint) RETURNS interval LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.heartbeat
IS 'Has the server end this session if it is silent for the job''s lease. Returns when to call again.';
