-- Checks what the extension's own tables can tell, and gives the jobs whose labels this one may write.
CREATE FUNCTION intake._validate_definition(job text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
BEGIN
    PERFORM intake._require_runnable(owned);
    PERFORM intake._require_own_scopes(owned, intake._shared_case_variables(owned.settings ->> 'each_case'));
    RETURN QUERY SELECT intake._tracker_of(o.target) FROM intake._output o WHERE o.job_id = owned.id
    UNION SELECT unnest(ARRAY[owned.settings ->> 'each_case', owned.settings ->> 'corrects'])
    EXCEPT SELECT NULL;
END
$$;

CREATE FUNCTION intake._check_job(job text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_labels(tracker) FROM intake._validate_definition(job) tracker;
END
$$;

CREATE FUNCTION intake.check_job(job text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.check_job IS 'Raises the error that start_run would, and starts nothing.';

CREATE FUNCTION intake._is_following_up(run intake._run) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN run.outcome = 'running' AND run.followup = 'not_reached' AND run.followup_mark IS NOT NULL;

-- Only a run that has begun passes its round on, or runs that wait for the permit could keep an old one going for
-- ever. So could a run that has done everything and is never finished.
CREATE FUNCTION intake._is_in_mid_round(run intake._run) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF run.outcome <> 'running' OR run.is_repair OR run.is_refresh OR NOT run.has_begun THEN
        RETURN false;
    ELSIF intake._is_following_up(run) OR EXISTS (SELECT FROM intake._holding h WHERE h.run_id = run.id) THEN
        RETURN true;
    END IF;
    RETURN intake._first_due(run) IS NOT NULL;
END
$$;

CREATE FUNCTION intake._start_run(job text, settings jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    asked jsonb := intake._settings('run', settings);
    is_repair boolean := asked -> 'repair' = 'true';
    is_refresh boolean := asked -> 'refresh' = 'true';
    every interval := asked ->> 'every';
    resolved jsonb := intake._settings('job', owned.settings);
    asks_by_case boolean := owned.settings ->> 'each_case' IS NOT NULL;
    moment timestamptz;
    is_early boolean := false;
    deferral text;
    period_began_at timestamptz;
    next record;
    round record;
    run bigint;
BEGIN
    PERFORM intake._lock_partitions(owned.id) WHERE asks_by_case OR is_refresh OR every IS NOT NULL;
    PERFORM intake._share_job(owned.id), intake._check_job(job);
    PERFORM intake._reap_runs(owned.id);
    PERFORM intake._check_tables(owned);
    owned := intake._stored_job(owned.id);
    -- The requests for a job with a list are taken when that is read.
    IF (owned.listed_from IS NULL OR asks_by_case OR owned.target_name IS NULL) AND intake._has_requests(owned.id) THEN
        PERFORM intake._mark_refreshed(owned.id, intake._take_requests(owned.id));
    END IF;
    moment := intake._now();
    IF is_refresh THEN
        IF NOT intake._has_refreshes(owned.id) THEN
            RETURN NULL;
        END IF;
    ELSIF every IS NOT NULL THEN
        next := intake._next_run(owned, every, moment);
        IF next.due_at IS NULL OR next.due_at > moment
            AND NOT (asked -> 'at_once' = 'true' AND (next.has_failed OR intake._has_unread(owned.id)))
        THEN
            RETURN NULL;
        END IF;
        period_began_at := coalesce(next.period_began_at, moment);
    ELSIF intake._scheduled_time(resolved, owned.schedule_met_at, true) > moment AND NOT is_repair THEN
        is_refresh := intake._has_refreshes(owned.id);
        is_early := NOT is_refresh;
    END IF;
    -- A timer that ticks each minute would fill the history with early runs, so only the latest is kept.
    IF is_early THEN
        DELETE FROM intake._run r
        WHERE r.id = (SELECT max(l.id) FROM intake._run l WHERE l.job_id = owned.id) AND r.is_early
          AND r.outcome <> 'running';
        deferral := (
            SELECT intake._not_due_until(resolved, n.due_at) FROM intake._next_due n WHERE n.job_id = owned.id);
    END IF;
    PERFORM intake._forget_old_details(owned.id);
    -- Runs that overlap share one round.
    SELECT min(intake._round_start(r)) AS started_at,
        coalesce(max(coalesce(r.worked_at, r.started_at)) > moment - interval '1 hour', false) AS is_getting_on
    INTO round FROM intake._run r
    WHERE r.job_id = owned.id AND r.outcome = 'running' AND NOT (is_repair OR is_refresh)
      AND intake._is_in_mid_round(r);
    PERFORM intake._forget_written(owned.id) WHERE round.started_at IS NULL AND NOT is_refresh;
    INSERT INTO intake._run (
        job_id, pid, is_repair, followup, started_at, seen_at, round_started_at, is_overlap, deferral, tick_at,
        is_early, unproven, is_refresh, refreshes_after, period_began_at)
    VALUES (owned.id, pg_backend_pid(), is_repair,
        CASE WHEN owned.settings -> 'followup' = 'true' THEN 'not_reached' ELSE 'none' END::intake._followup,
        moment, moment, round.started_at, round.is_getting_on,
        CASE WHEN is_early THEN deferral ELSE intake._crowding(owned) END,
        moment - (asked ->> 'late_by')::interval, is_early,
        CASE WHEN owned.left_out IS NOT NULL AND NOT is_refresh THEN jsonb_build_object('left out', owned.left_out) END,
        is_refresh, CASE WHEN is_refresh THEN intake._refreshes_taken_until(owned.id) END, period_began_at)
    RETURNING id INTO run;
    IF asks_by_case AND NOT is_early THEN
        PERFORM intake._open_case_groups(intake._running(run));
    END IF;
    PERFORM pg_advisory_lock(intake._lock_class('run'), intake._lock_key(run)),
        intake._watch_connection(intake._lock_class('run'), intake._lock_key(run));
    RETURN run;
END
$$;

CREATE FUNCTION intake.start_run(job text, settings jsonb DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.start_run
IS 'Starts a run, which lives no longer than this session. With every or refresh, NULL unless one is due.';

CREATE FUNCTION intake._record_failed_start(job text, reason text, deferred boolean) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    moment timestamptz := intake._now();
BEGIN
    INSERT INTO intake._run (job_id, pid, outcome, reason, is_repair, followup, started_at, seen_at, finished_at)
    SELECT j.id, pg_backend_pid(), CASE WHEN deferred THEN 'deferred' ELSE 'failed' END::intake._outcome,
        left(concat_ws(': ', 'it could not start', reason), 4000), false, 'none', moment, moment, moment
    FROM intake._job j WHERE j.name = job AND intake._caller_acts_for(j.owner);
    RETURN FOUND;
END
$$;

CREATE FUNCTION intake.record_failed_start(job text, reason text, deferred boolean DEFAULT false) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.record_failed_start
IS 'Records a failed or deferred run for a job that could not be started. False if the caller has no such job.';

-- How a run has ended by its own record, if nobody stopped it.
CREATE FUNCTION intake._judge_run(own intake._own_run, OUT outcome intake._outcome, OUT reason text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run intake._run := own.run;
    open_claim text := (SELECT min(h.name) FROM intake._holding h WHERE h.run_id = run.id);
    rival bigint;
    follower bigint := (
        SELECT min(r.id) FROM intake._run r
        WHERE r.job_id = run.job_id AND r.outcome = 'running' AND intake._is_following_up(r));
    untaken text := CASE WHEN run.is_repair THEN (intake._next_repair(run)).name ELSE intake._first_due(run) END;
BEGIN
    IF NOT (run.is_refresh OR run.has_begun) THEN
        SELECT min(h.run_id) INTO rival FROM intake._holding h
        WHERE h.job_id = run.job_id AND h.run_id <> run.id AND NOT (intake._stored_run(h.run_id)).is_refresh;
    END IF;
    IF run.deferral IS NOT NULL THEN
        outcome := CASE WHEN run.is_early THEN 'completed' ELSE 'deferred' END;
        reason := run.deferral;
    ELSIF run.followup = 'failed' THEN
        outcome := 'failed';
    ELSIF run.partitions_failed > 0 THEN
        outcome := 'incomplete';
        reason := concat(CASE WHEN intake._breaker_has_tripped(run.id)
            THEN format('the breaker ended the run after %s partitions in a row could not reach the source; ',
                run.outages_in_a_row) END, intake._describe_failures(run));
    ELSIF intake._unproven(run, own.job) IS NOT NULL THEN
        outcome := 'incomplete';
        SELECT string_agg(u.value, '. ') INTO reason FROM jsonb_each_text(intake._unproven(run, own.job)) u;
    ELSIF open_claim IS NOT NULL THEN
        outcome := 'incomplete';
        reason := format('partition "%s" is still open', open_claim);
    ELSIF untaken IS NOT NULL THEN
        outcome := 'incomplete';
        reason := format('partition "%s" is due and was not taken', untaken);
    ELSIF run.is_refresh THEN
        outcome := 'completed';
    ELSIF rival IS NOT NULL THEN
        outcome := 'deferred';
        reason := format('run %s holds the partitions that are due', rival);
    ELSIF follower IS NOT NULL AND run.round_started_at IS NOT NULL AND NOT run.has_begun THEN
        outcome := 'deferred';
        reason := format('run %s is doing this round''s follow-up', follower);
    ELSIF NOT run.is_repair AND EXISTS (SELECT FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.state = 'failed' AND p.unlisted_at IS NULL AND NOT p.is_final
          AND p.name NOT IN (SELECT h.name FROM intake._holding h WHERE h.job_id = run.job_id))
    THEN
        outcome := 'incomplete';
        reason := 'a partition failed in another run';
    ELSIF run.partitions_completed > 0 AND run.pages = 0 AND run.deleted = 0
        AND EXISTS (SELECT FROM intake._partition p WHERE p.job_id = run.job_id AND p.edition IS NOT NULL)
    THEN
        outcome := 'completed';
        reason := 'no file has changed';
    ELSE
        outcome := 'completed';
        SELECT intake._not_due_until(own.settings, n.due_at) INTO reason FROM intake._next_due n
        WHERE n.job_id = run.job_id AND NOT run.has_begun AND NOT run.is_repair AND n.due_at > intake._now();
    END IF;
END
$$;

CREATE FUNCTION intake._finish_run(run bigint, outcome text, reason text) RETURNS intake.runs
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    own intake._own_run := intake._note_if_all_pending(intake._running(run));
    judged record := intake._judge_run(own);
    guard text := intake._guard_reason(run);
    forgotten text := 'it was read from the start, because ' || (own.job).forgotten;
BEGIN
    IF outcome NOT IN ('completed', 'incomplete', 'deferred', 'stopped', 'failed') THEN
        PERFORM intake._fail('invalid_parameter_value', format('a run cannot be finished as "%s"', outcome),
            'Give completed, incomplete, deferred, stopped or failed, or NULL to let the record decide.');
    ELSIF outcome = 'completed' AND judged.outcome <> 'completed' THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('run %s is not completed: %s', run, coalesce(judged.reason, (own.run).reason)),
            'Finish its partitions first, or pass NULL as the outcome.');
    ELSIF (own.run).is_early AND outcome IS DISTINCT FROM 'failed' THEN
        outcome := judged.outcome;
        reason := judged.reason;
    ELSIF outcome IS NULL AND guard IS NOT NULL
        AND (judged.outcome <> 'completed' OR (own.run).followup = 'not_reached')
    THEN
        outcome := 'stopped';
        reason := coalesce(reason, guard);
    ELSIF outcome IS NULL THEN
        outcome := judged.outcome;
        reason := coalesce(reason, judged.reason);
    END IF;
    IF outcome IN ('deferred', 'stopped') THEN
        outcome := CASE WHEN (own.run).has_begun THEN 'stopped' ELSE 'deferred' END;
        reason := nullif(concat_ws('; ', reason, intake._describe_failures(own.run)), '');
    END IF;

    PERFORM intake._release_claims(run);
    PERFORM intake._forget_run(run);
    IF forgotten IS NOT NULL THEN
        UPDATE intake._job j SET forgotten = NULL WHERE j.id = (own.job).id;
    END IF;
    UPDATE intake._run r
    SET outcome = outcome::intake._outcome,
        reason = left(nullif(concat_ws('; ', reason, r.reason, forgotten), ''), 4000),
        finished_at = intake._now(), doubts = jsonb_strip_nulls(r.doubts), unproven = intake._unproven(r, own.job),
        followup = CASE WHEN r.followup = 'not_reached' AND outcome = 'completed' AND NOT intake._owes_followup(own.job)
            THEN 'none' ELSE r.followup END
    WHERE r.id = run;
    PERFORM intake._save_batch_sizes((own.job).id);
    PERFORM intake._close_refreshes(own.run);
    IF (own.run).is_refresh THEN
        DELETE FROM intake._written w WHERE (w.job_id, w.run_id) = ((own.job).id, run);
    ELSIF outcome = 'completed' AND NOT ((own.run).is_repair OR (own.run).is_early)
        AND intake._all_complete((own.job).id, intake._round_start(own.run))
    THEN
        UPDATE intake._job j SET completed_at = intake._now(), schedule_met_at = intake._round_start(own.run)
        WHERE j.id = (own.job).id;
        PERFORM intake._forget_written((own.job).id);
    END IF;

    IF (own.run).pid = pg_backend_pid() THEN
        -- Kept to the end of the transaction, or the run would look abandoned until the commit.
        PERFORM pg_advisory_xact_lock(intake._lock_class('run'), intake._lock_key(run));
        PERFORM pg_advisory_unlock(intake._lock_class('run'), intake._lock_key(run));
        PERFORM intake._give_up_permit(own.settings ->> 'permit', true);
        IF (own.run).has_lease THEN
            RESET idle_session_timeout;
            RESET idle_in_transaction_session_timeout;
        END IF;
    END IF;
    RETURN (SELECT r FROM intake.runs r WHERE r.id = run);
END
$$;

CREATE FUNCTION intake.finish_run(run bigint, outcome text DEFAULT NULL, reason text DEFAULT NULL) RETURNS intake.runs
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.finish_run IS 'Ends a run and frees its claims. It cannot be called completed unless it is.';
