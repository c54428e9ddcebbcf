-- When a job, and each of its complete partitions, is due again. settings are a job's, with their defaults.

-- The first scheduled time after a wall-clock time if is_next, and otherwise the last one up to it.
CREATE FUNCTION intake._scheduled_wall_time(schedule text, wall timestamp, is_next boolean) RETURNS timestamp
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'intake_scheduled_wall_time';

CREATE FUNCTION intake._scheduled_time(settings jsonb, moment timestamptz, is_next boolean) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN intake._scheduled_wall_time(settings ->> 'schedule', moment AT TIME ZONE (settings ->> 'zone'), is_next)
    AT TIME ZONE (settings ->> 'zone');

-- A timer's ticks are not exactly a period apart, and one that comes a little early must not be passed over.
CREATE FUNCTION intake._less_slack(period interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN period - least(period / 10, interval '5 minutes');

-- A complete partition is due at the given moment if its rested_from is before the time that this returns.
CREATE FUNCTION intake._due_cutoff(settings jsonb, moment timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN least(moment, moment - intake._less_slack((settings ->> 'refresh_every')::interval),
        intake._scheduled_time(settings, moment, false));
END
$$;

-- When a complete partition is read again. One with a version waits for that to change, unless told otherwise.
CREATE FUNCTION intake._refresh_interval(version text, refresh_every interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN coalesce(refresh_every, CASE WHEN version IS NULL THEN interval '0' END);

-- In the past for a job that is due. NULL if, with its present partitions, it never will be.
CREATE FUNCTION intake._next_due_at(job_id integer) RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    job intake._job := (SELECT j FROM intake._job j WHERE j.id = job_id);
    settings jsonb := intake._settings('job', job.settings);
    refresh_every interval := settings ->> 'refresh_every';
    due timestamptz;
BEGIN
    SELECT min(CASE WHEN p.state <> 'complete' OR p.is_due_again THEN coalesce(p.settled_at, job.defined_at)
        WHEN NOT p.is_final AND coalesce(refresh_every < interval '100 years', true)
        THEN coalesce(p.rested_from, p.settled_at)
            + intake._less_slack(intake._refresh_interval(p.version, refresh_every)) END)
    INTO due FROM intake._partition p WHERE p.job_id = job_id AND p.unlisted_at IS NULL;
    IF settings ->> 'schedule' IS NULL OR job.schedule_met_at IS NULL THEN
        RETURN due;
    END IF;
    -- The job skips a scheduled time only if refresh_every has not passed by then.
    RETURN intake._scheduled_time(
        settings, greatest(job.schedule_met_at, CASE WHEN refresh_every IS NOT NULL THEN due END), true);
END
$$;

CREATE FUNCTION intake._not_due_until(settings jsonb, due timestamptz) RETURNS text LANGUAGE sql STABLE
RETURN 'not due until ' || intake._spell_time(due, settings ->> 'zone');
