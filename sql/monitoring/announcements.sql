-- The alerts whose beginning has been an event, and whose end has not.
CREATE TABLE intake._announced (
    subject text,
    name text,
    kind text,
    severity text,
    message text NOT NULL,
    began_at timestamptz NOT NULL,
    PRIMARY KEY (subject, name, kind, severity)
);

-- Until a run or a check has ended, it is not known whether the trouble has.
CREATE VIEW intake._undecided_alert(subject, name, kind) AS
SELECT 'job', j.name, pg_catalog.unnest('{failed,unfinished,deferred}'::text[])
FROM intake._live_run l JOIN intake._run r USING (id) JOIN intake._job j ON j.id = l.job_id WHERE NOT r.is_refresh
UNION ALL
SELECT 'site', c.site, 'check' FROM intake._last_check c WHERE c.may_go_on
UNION ALL
SELECT DISTINCT 'route', pg_catalog.unnest(c.routes), 'down' FROM intake._last_check c WHERE c.may_go_on;

-- Any operator's sink may take these events, so they say only what every reader may see.
CREATE FUNCTION intake._announce_alerts() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET intake.as_reader = on AS $$
DECLARE
    moment timestamptz := intake._now();
    change record;
    sent bigint := 0;
BEGIN
    IF NOT EXISTS (SELECT FROM intake._sink s WHERE 'intake.alert' LIKE ANY (s.patterns))
        OR NOT pg_try_advisory_xact_lock(intake._lock_class('alerts'), 0)
    THEN
        RETURN 0;
    END IF;
    FOR change IN
        SELECT subject, name, kind, severity, coalesce(n.message, a.message) AS message,
            coalesce(a.began_at, moment) AS began_at,
            CASE WHEN a.began_at IS NULL THEN 'began' ELSE 'ended' END AS state
        FROM (
            SELECT l.subject, l.name, l.kind, l.severity, string_agg(l.message, '. ' ORDER BY l.rank) AS message
            FROM intake._alert l GROUP BY 1, 2, 3, 4
        ) n FULL JOIN intake._announced a USING (subject, name, kind, severity)
        WHERE (n.message IS NULL OR a.message IS NULL) AND (subject, name, kind) NOT IN (TABLE intake._undecided_alert)
        ORDER BY state DESC, subject, name, kind
    LOOP
        IF change.state = 'began' THEN
            INSERT INTO intake._announced
            VALUES (change.subject, change.name, change.kind, change.severity, change.message, moment);
        ELSE
            DELETE FROM intake._announced a
            WHERE (a.subject, a.name, a.kind, a.severity) = (change.subject, change.name, change.kind, change.severity);
        END IF;
        PERFORM intake.emit('intake.alert', change.subject || '/' || change.name, to_jsonb(change));
        sent := sent + 1;
    END LOOP;
    RETURN sent;
END
$$;

CREATE FUNCTION intake.announce_alerts() RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.announce_alerts
IS 'Emits each alert that has begun or ended on the topic intake.alert, if a sink takes that. Returns how many.';
