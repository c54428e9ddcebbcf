-- When a job, and each of its complete partitions, is due again. settings are a job's, with their defaults.

-- The first scheduled time after the moment if is_next, and otherwise the last one up to it.
CREATE FUNCTION intake._cron_time(schedule text, zone text, moment timestamptz, is_next boolean) RETURNS timestamptz
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'intake_cron_time';

CREATE FUNCTION intake._scheduled_time(settings jsonb, moment timestamptz, is_next boolean) RETURNS timestamptz
LANGUAGE sql STABLE RETURN intake._cron_time(settings ->> 'schedule', settings ->> 'zone', moment, is_next);

-- A timer's ticks are not exactly a period apart, and one that comes a little early must not be passed over.
CREATE FUNCTION intake._less_slack(period interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN period - least(period / 10, interval '5 minutes');

-- A complete partition is due at the given moment if its rested_from is before the time that this returns.
CREATE FUNCTION intake._due_cutoff(settings jsonb, moment timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN least(moment, moment - intake._less_slack((settings ->> 'refresh_every')::interval),
        intake._scheduled_time(settings, moment, false));
END
$$;

-- When a complete partition is read again. One with a version waits for that to change, unless told otherwise.
CREATE FUNCTION intake._refresh_interval(version text, refresh_every interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN coalesce(refresh_every, CASE WHEN version IS NULL THEN interval '0' END);

-- The partitions that are listed. A subquery that names only the job is run once for it.
CREATE VIEW intake._seen_partition AS
SELECT j.name AS job, j.target_name, j.resolved, j.is_own, j.reads_target, p.*,
    CASE WHEN j.is_own THEN p.name ELSE intake._public_name(p.id, p.name, p.variables, j.settings) END AS shown
FROM intake._seen_job j, LATERAL (
    SELECT *, (SELECT (j.resolved ->> 'refresh_every')::interval) AS refresh_every,
        (SELECT intake._due_cutoff(j.resolved, intake._now())) AS cutoff
    FROM intake._partition l WHERE l.job_id BETWEEN j.id AND j.id AND l.unlisted_at IS NULL OFFSET 0
) p;

-- due_at is in the past for a job that is due, and NULL if, with its present partitions, it never will be. A job skips
-- a scheduled time only if refresh_every has not passed by then.
CREATE VIEW intake._next_due AS
SELECT j.id AS job_id, CASE WHEN s.settings ->> 'schedule' IS NULL OR j.schedule_met_at IS NULL THEN d.due
    ELSE intake._scheduled_time(s.settings,
        greatest(j.schedule_met_at, CASE WHEN s.refresh_every IS NOT NULL THEN d.due END), true) END AS due_at
FROM intake._job j, LATERAL (
    SELECT r, (r ->> 'refresh_every')::interval FROM intake._settings('job', j.settings) r OFFSET 0
) s(settings, refresh_every), LATERAL (
    SELECT min(CASE WHEN p.state <> 'complete' OR p.is_due_again THEN coalesce(p.settled_at, j.defined_at)
        WHEN NOT p.is_final AND coalesce(s.refresh_every < interval '100 years', true)
        THEN coalesce(p.rested_from, p.settled_at)
            + intake._less_slack(intake._refresh_interval(p.version, s.refresh_every)) END)
    FROM intake._partition p WHERE p.job_id BETWEEN j.id AND j.id AND p.unlisted_at IS NULL
) d(due);

CREATE FUNCTION intake._not_due_until(settings jsonb, due timestamptz) RETURNS text LANGUAGE sql STABLE
RETURN 'not due until ' || intake._spell_time(due, settings ->> 'zone');
