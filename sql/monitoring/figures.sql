CREATE TYPE intake.figure AS (figure text, kind text, part bigint, whole bigint, share numeric, unknown bigint);
COMMENT ON TYPE intake.figure IS 'A share, with the cases that are left out of it because nothing is known of them.';

CREATE FUNCTION intake._figures_between(since timestamptz, until timestamptz) RETURNS SETOF intake.figure
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH checks AS (
        SELECT c.*, min(c.id) FILTER (WHERE c.status <> 'unconfirmed') OVER later AS next_verdict,
            min(c.id) FILTER (WHERE c.status = 'problem') OVER later AS next_problem
        FROM intake._judged_check c WHERE c.started_at >= since
        WINDOW later AS (PARTITION BY c.site_id ORDER BY c.id DESC)
    ), timeouts AS (
        -- A ping that never reported ran out of time too.
        SELECT DISTINCT ON (site_id, round) next_verdict = coalesce(next_problem, 0) AS holds
        FROM checks WHERE status = 'unconfirmed' AND started_at < until ORDER BY site_id, round, id DESC
    ), failures AS (
        -- The first audit after a failure, since a later one may follow the repair.
        SELECT f.kind,
            nullif(intake._impact(a.missing + a.unpublished, a.unreadable + a.unlisted, true), 'unknown') AS impact,
            a.id IS NULL AS is_unaudited
        FROM intake._failure f LEFT JOIN LATERAL (
            SELECT * FROM intake._audit l WHERE (l.job_id, l.partition) = (f.job_id, f.partition)
                AND l.audited_at >= f.failed_at ORDER BY l.audited_at LIMIT 1
        ) a ON true
        WHERE f.failed_at >= since AND f.failed_at < until
    ), counts(figure, kind, part, whole, total) AS (
        SELECT 'timeouts_confirmed', NULL, count(*) FILTER (WHERE holds), count(holds), count(*) FROM timeouts
        UNION ALL (
            SELECT 'failures_with_loss', kind, count(*) FILTER (WHERE impact = 'loss'), count(impact), count(*)
            FROM failures GROUP BY kind ORDER BY kind)
        UNION ALL SELECT 'failures_unaudited', NULL, count(*) FILTER (WHERE is_unaudited), count(*), count(*)
        FROM failures
    )
    SELECT figure, kind, part, whole, round(part::numeric / nullif(whole, 0), 4), total - whole FROM counts
$$;

CREATE FUNCTION intake.figures_between(since timestamptz, until timestamptz DEFAULT 'infinity')
RETURNS SETOF intake.figure LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'intake_for_reader';
COMMENT ON FUNCTION intake.figures_between
IS 'Of a period: the timeouts that proved problems, the failures with loss by kind, and those with no audit.';

CREATE VIEW intake.figures AS
SELECT p.period, f.*
FROM unnest('{1 day,7 days,30 days}'::interval[]) p(period), intake.figures_between(intake._now() - p.period) f;
COMMENT ON VIEW intake.figures IS 'intake.figures_between for the last day, week and 30 days.';
