-- What is due, for a collector that stays up. It starts a job once in each period, and in between only to go on with
-- what failed, or for refreshes.

CREATE FUNCTION intake._retry_wait(failures bigint, longest interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN least(interval '1 second' * 2 ^ least(failures, 20), longest);

-- A job that rests longer than every is still started that often, to find its new partitions. Its period divides its
-- rest, so that a run falls on the end of that.
CREATE FUNCTION intake._period_end(settings jsonb, every interval, began timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    longest numeric := extract(epoch FROM every);
    rest numeric := coalesce(nullif(extract(epoch FROM (settings ->> 'refresh_every')::interval), 0), longest);
BEGIN
    RETURN CASE WHEN settings ->> 'schedule' IS NULL THEN began + make_interval(secs => rest / ceil(rest / longest))
        ELSE coalesce(intake._scheduled_time(settings, began, true), 'infinity') END;
END
$$;

CREATE FUNCTION intake._has_unread(job_id integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = job_id AND p.state = 'new' AND p.unlisted_at IS NULL AND p.refreshed_at IS NULL);
END
$$;

-- due_at is NULL while a run is going on. period_began_at is NULL if the next run begins a period.
CREATE FUNCTION intake._next_run(
    job intake._job, every interval, moment timestamptz, OUT due_at timestamptz, OUT period_began_at timestamptz,
    OUT has_failed boolean
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    last intake._run;
    failures bigint := 0;
    failed_at timestamptz;
    earlier intake._run;
BEGIN
    FOR earlier IN
        SELECT * FROM intake._run r WHERE r.job_id BETWEEN job.id AND job.id ORDER BY r.job_id DESC, r.id DESC
    LOOP
        IF earlier.is_refresh AND last.id IS NULL
            AND (earlier.outcome <> 'completed' OR earlier.followup = 'not_reached')
            AND (earlier.outcome <> 'running' OR NOT intake._is_live(earlier.id))
        THEN
            failed_at := coalesce(earlier.finished_at, earlier.seen_at);
        END IF;
        CONTINUE WHEN NOT intake._stands_for_job(earlier);
        IF earlier.outcome = 'running' AND intake._is_live(earlier.id) THEN
            RETURN;
        ELSIF last.id IS NULL THEN
            last := earlier;
        END IF;
        -- A run that could not start has no tick, and has begun no period.
        IF period_began_at IS NULL AND earlier.tick_at IS NOT NULL THEN
            period_began_at := coalesce(earlier.period_began_at, earlier.started_at);
        END IF;
        EXIT WHEN earlier.outcome = 'completed' OR failures = 20;
        failures := failures + 1;
    END LOOP;
    due_at := coalesce(intake._period_end(intake._settings('job', job.settings), every, period_began_at), moment);
    has_failed := failures > 0 OR failed_at IS NOT NULL;
    IF due_at <= moment THEN
        due_at := moment;
        period_began_at := NULL;
    ELSIF failures > 0 THEN
        due_at := least(due_at, coalesce(last.finished_at, last.seen_at) + intake._retry_wait(failures, every));
    ELSIF failed_at IS NOT NULL THEN
        due_at := least(due_at, failed_at + intake._retry_wait(1, every));
    -- Only after it has been reopened, or defined anew, are its partitions looked through.
    ELSIF job.schedule_met_at IS NULL AND intake._has_unread(job.id) THEN
        due_at := moment;
    END IF;
END
$$;

CREATE TYPE intake.due_job AS (job text, wait interval);
COMMENT ON TYPE intake.due_job IS 'How long until a job is to be started; NULL while a run of it is going on.';

CREATE FUNCTION intake._due_jobs(jobs text[], every interval) RETURNS SETOF intake.due_job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    moment timestamptz := intake._now();
BEGIN
    IF (every BETWEEN '1 millisecond' AND '10 years') IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'every must be from 1 millisecond to 10 years',
            'Leave it out for an hour.');
    END IF;
    RETURN QUERY
    SELECT n.job, CASE WHEN j.id IS NULL THEN '0' WHEN d.due_at <= moment THEN '0'
        WHEN d.due_at IS NOT NULL THEN least(d.due_at, moment + interval '10 years') - moment END
    FROM unnest(jobs) WITH ORDINALITY n(job, place)
    LEFT JOIN LATERAL (SELECT l.id, l FROM intake._job l WHERE l.name = n.job OFFSET 0) j(id, stored) ON true,
        intake._next_run(j.stored, every, moment) d
    ORDER BY n.place;
END
$$;

CREATE FUNCTION intake.due_jobs(jobs text[], every interval DEFAULT '1 hour') RETURNS SETOF intake.due_job
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.due_jobs IS 'When each of these jobs is next to be started, with the setting every.';

-- Refreshes wait only after runs that could not do their work at all.
CREATE FUNCTION intake._may_refresh(job intake._job) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    earlier intake._run;
    failures bigint := 0;
    failed_at timestamptz;
BEGIN
    FOR earlier IN
        SELECT * FROM intake._run r WHERE r.job_id BETWEEN job.id AND job.id AND r.outcome <> 'running'
        ORDER BY r.job_id DESC, r.id DESC LIMIT 6
    LOOP
        EXIT WHEN CASE WHEN earlier.outcome = 'completed' OR earlier.followup = 'failed' OR earlier.is_overlap THEN true
            WHEN earlier.outcome = 'incomplete'
                THEN earlier.outages_in_a_row < (intake._settings('job', job.settings) ->> 'breaker')::integer END;
        failures := failures + 1;
        failed_at := greatest(failed_at, earlier.finished_at);
    END LOOP;
    RETURN failures = 0 OR failed_at + intake._retry_wait(failures - 1, '1 minute') <= intake._now();
END
$$;

CREATE FUNCTION intake._due_refreshes() RETURNS text[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_id integer := 0;
    job intake._job;
    due text[] := '{}';
BEGIN
    LOOP
        job_id := intake._next_refreshed_job(job_id);
        EXIT WHEN job_id IS NULL;
        job := intake._stored_job(job_id);
        CONTINUE WHEN job.id IS NULL OR NOT intake._caller_acts_for(job.owner);
        IF (intake._has_requests(job.id) OR intake._has_refreshes(job.id)) AND intake._may_refresh(job) THEN
            due := due || job.name;
        END IF;
    END LOOP;
    RETURN due;
END
$$;

CREATE FUNCTION intake.due_refreshes() RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.due_refreshes IS 'The caller''s jobs for which a run with the setting refresh is due.';

CREATE FUNCTION intake._tables_before(targets regclass[], relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE earlier(id) AS (
            SELECT relation::oid WHERE relation IS NOT NULL
            UNION SELECT k.confrelid FROM pg_constraint k WHERE k.conrelid = ANY (targets::oid[]) AND k.contype = 'f'
            UNION SELECT b.id FROM earlier e, LATERAL (
                SELECT i.inhrelid FROM pg_inherits i WHERE i.inhparent = e.id
                UNION ALL SELECT d.refobjid FROM pg_rewrite w JOIN pg_depend d
                    ON (d.classid, d.objid, d.refclassid) = (w.tableoid, w.oid, 'pg_class'::regclass)
                WHERE w.ev_class = e.id AND w.ev_type = '1') b(id)
        )
        SELECT e.id::regclass FROM earlier e);
END
$$;

CREATE FUNCTION intake.tables_before(targets regclass[], relation regclass DEFAULT NULL) RETURNS regclass[]
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.tables_before
IS 'What is to be filled before a job: the tables that its targets refer to, and those behind its partitions.';
