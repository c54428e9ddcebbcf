-- What the pings say about sites and routes.

CREATE VIEW intake._judged_check AS
SELECT c.id, c.site_id, c.round, c.started_at, j.*
FROM intake._check c, LATERAL (
    SELECT CASE WHEN bool_or(p.result = 'problem') THEN 'problem'
            WHEN count(*) FILTER (WHERE p.result = 'ok') = count(*) THEN 'reachable' ELSE 'unconfirmed' END AS status,
        jsonb_object_agg(r.route, coalesce(p.result::text, 'unfinished')) AS routes,
        string_agg(r.route || ': ' || p.detail, '; ' ORDER BY r.route) AS detail, max(p.latency) AS latency
    FROM unnest(c.routes) r(route) LEFT JOIN LATERAL (
        SELECT * FROM intake._ping l WHERE (l.check_id, l.route) = (c.id, r.route) OFFSET 0) p ON true
) j;

CREATE VIEW intake.checks AS
SELECT s.name AS site, c.round, c.status, c.started_at AS checked_at, c.routes,
    intake._shown_failure(intake._is_own(s.owner), c.detail) AS detail, c.latency
FROM intake._site s, LATERAL (SELECT max(a.id) FROM intake._check a WHERE a.site_id = s.id GROUP BY a.round) latest(id)
JOIN intake._judged_check c ON c.id = latest.id;
COMMENT ON VIEW intake.checks IS 'Each site in each round, as the round''s latest attempt found it.';

-- Each route of each site's newest check, if that can still be trusted. result is NULL for a ping that is unfinished.
CREATE VIEW intake._current_ping AS
SELECT s.id AS site_id, s.owner, r.route, p.result, p.detail,
    pg_catalog.bool_or(p.result = 'ok') OVER (PARTITION BY s.id) AS is_reached
FROM intake._site s
CROSS JOIN LATERAL (SELECT * FROM intake._check l WHERE l.site_id = s.id ORDER BY l.id DESC LIMIT 1) c
CROSS JOIN pg_catalog.unnest(c.routes) r(route)
LEFT JOIN intake._ping p ON (p.check_id, p.route) = (c.id, r.route)
WHERE c.started_at >= intake._now() - s.stale_after;

-- A route is down if it reaches no site and most have failed. That takes three failed sites, since two may fail by
-- chance, or two that another route reaches.
CREATE VIEW intake.route_status AS
SELECT route, owner, count(*) AS sites, count(*) FILTER (WHERE result = 'ok') AS ok,
    count(*) FILTER (WHERE result <> 'ok') AS failed,
    count(*) FILTER (WHERE result = 'ok') = 0 AND 2 * count(result) > count(*)
        AND (count(result) >= 3 OR count(result) FILTER (WHERE is_reached) >= 2) AS down,
    intake._shown_failure(intake._is_own(owner), mode() WITHIN GROUP (ORDER BY detail) FILTER (WHERE result <> 'ok'))
        AS detail
FROM intake._current_ping GROUP BY route, owner;
COMMENT ON VIEW intake.route_status IS 'Each route over the newest checks. One that is down says nothing about a site.';

-- The sites that are checked over a route that is down, and what their other routes found.
CREATE VIEW intake._cut_off_site AS
SELECT p.site_id, min(p.route) FILTER (WHERE r.down) AS route,
    coalesce(bool_or(p.result = 'problem') FILTER (WHERE NOT r.down), false) AS has_own_problem,
    coalesce(bool_or(p.result IS DISTINCT FROM 'ok') FILTER (WHERE NOT r.down), false) AS has_own_trouble
FROM intake._current_ping p JOIN intake.route_status r USING (route, owner)
GROUP BY p.site_id HAVING bool_or(r.down);

CREATE VIEW intake.site_status AS
SELECT s.name AS site, CASE WHEN a.is_stale OR a.is_cut_off THEN 'unconfirmed' ELSE c.status END AS status,
    c.started_at AS checked_at, c.routes,
    CASE WHEN a.is_stale THEN 'the last check is too old to trust'
        WHEN a.is_cut_off THEN concat_ws('; ', format('route %s is down for every site', o.route), a.detail)
        ELSE a.detail END AS detail,
    (v.confirmed).status AS last_confirmed, (v.confirmed).started_at AS last_confirmed_at
FROM intake._site s LEFT JOIN intake._cut_off_site o ON o.site_id = s.id
CROSS JOIN LATERAL (SELECT * FROM intake._judged_check l WHERE l.site_id = s.id ORDER BY l.id DESC LIMIT 1) c
CROSS JOIN LATERAL (
    SELECT c.started_at < intake._now() - s.stale_after, o.has_own_problem IS FALSE,
        intake._shown_failure(intake._is_own(s.owner), c.detail)
) a(is_stale, is_cut_off, detail)
-- As an expression, it costs nothing where its columns are not read. The OFFSET keeps it from running once for each.
CROSS JOIN LATERAL (SELECT (
    SELECT l FROM intake._judged_check l
    WHERE l.site_id = s.id AND l.status <> 'unconfirmed' AND NOT (a.is_cut_off AND l.id = c.id)
    ORDER BY l.id DESC LIMIT 1) OFFSET 0) v(confirmed);
COMMENT ON VIEW intake.site_status
IS 'Each site: reachable, problem or unconfirmed, with each route''s result and the last confirmed verdict.';

-- A check that has not finished is taken to go on for ten minutes.
CREATE VIEW intake._last_check AS
SELECT s.name AS site, c.routes, c.started_at, f.is_finished,
    NOT f.is_finished AND c.started_at > intake._now() - interval '10 minutes' AS may_go_on
FROM intake._site s,
    LATERAL (SELECT * FROM intake._check l WHERE l.site_id = s.id ORDER BY l.id DESC LIMIT 1) c,
    LATERAL (SELECT count(*) = cardinality(c.routes) FROM intake._ping p WHERE p.check_id = c.id) f(is_finished);

CREATE FUNCTION intake._checks_due_in(sites text[], every interval) RETURNS interval
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT greatest('0', coalesce(min(coalesce(
        c.started_at + CASE WHEN c.is_finished THEN every ELSE least(every, '10 minutes') END - intake._now(), '0')),
        every))
    FROM unnest(sites) n LEFT JOIN intake._last_check c ON c.site = n
$$;

CREATE FUNCTION intake.checks_due_in(sites text[], every interval DEFAULT '1 hour') RETURNS interval
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.checks_due_in IS 'How long until one of these sites is to be checked again.';
