-- The mark grows whenever the job completes a partition, or a job that it follows changes rows.
CREATE VIEW intake._owed_followup AS
SELECT j.id AS job_id, m.mark, j.settings @> '{"followup": true}' AND j.followup_mark <> m.mark AS is_owed
FROM intake._job j, LATERAL (
    SELECT j.completions + coalesce(sum((SELECT f.changes FROM intake._job f WHERE f.name = n.name)), 0)::bigint
    FROM (SELECT DISTINCT pg_catalog.jsonb_array_elements_text(nullif(j.settings -> 'follows', 'null'))) n(name)
) m(mark);

CREATE FUNCTION intake._followup_mark(job integer) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT f.mark FROM intake._owed_followup f WHERE f.job_id = job);

CREATE FUNCTION intake._owes_followup(job intake._job) RETURNS boolean LANGUAGE sql STABLE
RETURN job.settings @> '{"followup": true}' AND (SELECT f.is_owed FROM intake._owed_followup f WHERE f.job_id = job.id);

-- The job's table was changed outside its runs. If no follow-up depends on it, the job's row is left alone, so that
-- writers do not queue for it.
CREATE FUNCTION intake._note_outside_change(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._job j SET completions = j.completions + 1, changes = j.changes + 1
    WHERE j.id = job_id AND (j.settings @> '{"followup": true}' OR EXISTS (
        SELECT FROM intake._job f WHERE f.settings -> 'follows' ? j.name));
END
$$;

-- A job that this one follows, and that is in the middle of a read. A partition that has failed may stay so for ever,
-- and so may those of a job that has never run.
CREATE FUNCTION intake._awaited_job(job intake._job) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(f.name) FROM intake._job f
    WHERE job.settings -> 'follows' ? f.name AND EXISTS (SELECT FROM intake._run r WHERE r.job_id = f.id) AND (
        EXISTS (
            SELECT FROM intake._partition p
            WHERE p.job_id = f.id AND p.unlisted_at IS NULL AND p.state IN ('open', 'new'))
        OR EXISTS (
            SELECT FROM intake._live_run l JOIN intake._holding h ON h.run_id = l.id
            WHERE l.job_id = f.id AND h.state <> 'failed'))
$$;

CREATE FUNCTION intake._followup_is_due(run bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
    awaited text;
BEGIN
    PERFORM intake._reap_runs((own.job).id);
    IF (own.run).is_early OR NOT (intake._owes_followup(own.job) AND intake._all_complete((own.job).id)) THEN
        RETURN false;
    END IF;
    awaited := intake._awaited_job(own.job);
    IF awaited IS NULL OR coalesce(intake._now() - (own.job).followup_waits_since, '0')
        >= (own.settings ->> 'follows_wait')::interval
    THEN
        RETURN true;
    END IF;
    UPDATE intake._job j SET followup_waits_since = intake._now()
    WHERE j.id = (own.job).id AND j.followup_waits_since IS NULL;
    PERFORM intake._give_reason(run, format('the follow-up waits for job "%s" to finish its read', awaited));
    RETURN false;
END
$$;

CREATE FUNCTION intake.followup_is_due(run bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.followup_is_due
IS 'Whether the job owes its follow-up, its partitions are complete, and no job that it follows is half read.';

CREATE FUNCTION intake._start_followup(run bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF NOT (intake._permit_state(own.settings ->> 'permit')).is_kept THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('run %s does not hold its permit', run),
            'Call intake.take_turn until it answers continue.');
    END IF;
    -- Another run may have done it while this one waited.
    IF NOT intake.followup_is_due(run) THEN
        PERFORM intake.end_turn(run);
        RETURN false;
    END IF;
    UPDATE intake._run r SET has_begun = true, worked_at = intake._now(),
        followup_mark = intake._followup_mark(r.job_id) WHERE r.id = run;
    RETURN true;
END
$$;

CREATE FUNCTION intake.start_followup(run bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.start_followup
IS 'Notes what the follow-up is about to cover; false if it is not due. The run must have its turn.';

CREATE FUNCTION intake._followup_is_in_the_way(run bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    follower integer := ((intake._running(run)).run).pid;
BEGIN
    -- Only a wait for a table lock counts. Nobody queues behind other kinds of wait, and cancelling those of CREATE
    -- INDEX CONCURRENTLY would leave an invalid index.
    RETURN EXISTS (
        WITH waiting AS MATERIALIZED (SELECT l.pid, l.locktype FROM pg_locks l WHERE NOT l.granted)
        SELECT FROM waiting own, waiting other
        WHERE (own.pid, own.locktype) = (follower, 'relation') AND follower = ANY (pg_blocking_pids(other.pid)));
END
$$;

CREATE FUNCTION intake.followup_is_in_the_way(run bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.followup_is_in_the_way
IS 'Whether the run''s session waits for a table''s lock while others queue behind it. Call it from a second session.';

CREATE FUNCTION intake._finish_followup(run bigint, error text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF (own.run).followup_mark IS NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('run %s has not started its follow-up', run),
            'Call intake.start_followup first.');
    ELSIF error IS NULL THEN
        UPDATE intake._run r SET followup = 'done' WHERE r.id = run;
        UPDATE intake._job j SET followup_mark = (own.run).followup_mark, followup_waits_since = NULL
        WHERE j.id = (own.job).id;
    ELSE
        UPDATE intake._run r SET followup = 'failed', reason = 'the follow-up failed: ' || left(error, 2000)
        WHERE r.id = run;
    END IF;
    PERFORM intake.end_turn(run);
END
$$;

CREATE FUNCTION intake.finish_followup(run bigint, error text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.finish_followup
IS 'Records the follow-up as done, or as failed and so still owed, and ends the turn.';
