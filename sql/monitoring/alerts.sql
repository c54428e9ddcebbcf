-- Alerts are ordered by severity, then by place, then by falling weight.

-- The planner takes each table for hundreds of drifting fields, and would compile all of intake.alerts for that.
CREATE FUNCTION intake._drift() RETURNS SETOF intake.drift
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off ROWS 5 AS 'TABLE intake.drift';

CREATE VIEW intake._loss_alert(place, weight, severity, name, message) AS
WITH coverage AS MATERIALIZED (TABLE intake.coverage), covered AS (
    SELECT job, count(*) AS partitions, count(*) FILTER (WHERE impact <> 'unknown') AS known, count(audited_at) AS ever
    FROM coverage GROUP BY job
), failures AS (
    SELECT job, impact, count(*) AS partitions, min(partition) AS example, sum(missing) AS missing,
        sum(unpublished) AS unpublished
    FROM intake.open_failures WHERE impact = 'loss' OR kind <> 'held' GROUP BY job, impact
)
SELECT 1, f.missing + f.unpublished, 'problem', job,
    format('%s missing and %s unpublished in %s partition(s)%s', f.missing, f.unpublished, f.partitions,
        '; ' || nullif(c.known, c.partitions) || ' of ' || c.partitions || ' have a current audit')
FROM failures f LEFT JOIN covered c USING (job) WHERE f.impact = 'loss'
UNION ALL
SELECT 4, f.partitions, CASE f.impact WHEN 'unknown' THEN 'unknown' ELSE 'notice' END, job,
    CASE WHEN j.settings ->> 'each_case' IS NOT NULL THEN
        format('requests for cases failed in %s group(s), such as "%s"; the next run asks again', f.partitions,
            f.example)
    ELSE format('%s partition(s) failed, such as "%s"%s', f.partitions, f.example,
        CASE WHEN f.impact = 'none' THEN ', and lost nothing'
            WHEN j.target IS NOT NULL THEN ', with no audit since' END)
    END
FROM failures f JOIN intake.jobs j USING (job) WHERE f.impact <> 'loss'
UNION ALL
SELECT 4, count(*), 'unknown', job,
    format('the audit of %s partition(s) failed, such as %s', count(*), min(format('"%s": %s', partition, detail)))
FROM coverage WHERE gap = 'audit failed' GROUP BY job
UNION ALL
SELECT 4, count(*), 'unknown', job,
    format('the audit of %s partition(s), such as "%s", is too old to trust', count(*), min(partition))
FROM coverage WHERE gap = 'lapsed' GROUP BY job
UNION ALL
SELECT 4, count(*), 'unknown', job,
    format('the audit of %s partition(s), such as "%s", %s', count(*), min(partition), concat_ws(', and ',
        'did not see ' || nullif(sum(a.unlisted), 0) || ' key(s) that the source counts',
        'could not read ' || nullif(sum(a.unreadable), 0) || ' key(s)'))
FROM coverage c JOIN intake.audits a USING (job, partition) WHERE c.gap = 'partial' AND a.newest GROUP BY job
UNION ALL
SELECT 6, count(*), 'notice', job,
    format('the audit of %s partition(s) is in doubt, such as %s', count(*), min(format('"%s": %s', partition, detail)))
FROM coverage WHERE detail IS NOT NULL AND gap IS DISTINCT FROM 'audit failed' GROUP BY job
UNION ALL
SELECT 6, count(*), 'notice', job,
    format('%s of %s partitions were never audited, such as "%s"', count(*), a.partitions, min(c.partition))
FROM coverage c JOIN covered a USING (job) JOIN intake.partitions p USING (job, partition)
WHERE c.gap = 'never audited' AND a.ever > 0 AND p.state <> 'failed' GROUP BY job, a.partitions;

CREATE VIEW intake._run_alert(place, weight, severity, name, message) AS
SELECT m.place, m.weight, m.severity, b.job, m.message
FROM intake._job j JOIN intake.backlog b ON b.job = j.name,
    LATERAL (SELECT intake._settings('job', j.settings), intake._now(),
        format('run %s is %s: %s', b.last_run, b.last_outcome, b.last_reason)) s(settings, now, last_run),
    LATERAL (VALUES
        (b.failed_in_a_row >= 3, 2, b.failed_in_a_row, 'problem',
            format('%s runs in a row failed; %s', b.failed_in_a_row, CASE WHEN b.last_outcome = 'running'
                THEN 'another is going on' ELSE s.last_run END)),
        (b.failed_in_a_row < 3 AND b.last_outcome IN ('failed', 'abandoned'), 2, 0, 'problem', s.last_run),
        (b.failed_in_a_row < 3 AND b.last_outcome IN ('stopped', 'incomplete'), 6, 0, 'notice', s.last_run),
        (b.last_outcome = 'deferred', 3, b.deferred_in_a_row,
            CASE WHEN b.deferred_in_a_row >= 3 THEN 'problem' ELSE 'notice' END,
            format('%s run(s) in a row were deferred: %s', b.deferred_in_a_row, b.last_reason)),
        (coalesce(b.last_completed_at, j.defined_at) < s.now - (s.settings ->> 'expect_every')::interval,
            2, 0, 'problem',
            format('it should complete every %s, and %s', j.settings ->> 'expect_every',
                coalesce('last did at ' || date_trunc('second', b.last_completed_at), 'never has'))),
        (coalesce(j.changed_at, j.defined_at) < s.now - (s.settings ->> 'expect_changes_every')::interval,
            3, 0, 'problem',
            format('it should change a row every %s, and has not since %s', j.settings ->> 'expect_changes_every',
                date_trunc('second', coalesce(j.changed_at, j.defined_at))))
    ) m(holds, place, weight, severity, message)
WHERE m.holds
UNION ALL
-- A window or an edition is not expected to change, and a job that is quiet as a whole has its alert above.
SELECT 6, count(*), 'notice', j.name,
    format('%s partition(s) have brought no change for %s, such as "%s"', count(*), j.expected, min(p.name))
FROM (
    SELECT id, name, changed_at, settings ->> 'expect_changes_every',
        intake._now() - (intake._settings('job', settings) ->> 'expect_changes_every')::interval
    FROM intake._job
) j(id, name, changed_at, expected, since) JOIN intake._partition p ON p.job_id = j.id
WHERE j.changed_at >= j.since AND p.quiet_since < j.since AND num_nonnulls(p.unlisted_at, p.during, p.version) = 0
GROUP BY j.name, j.expected
UNION ALL
SELECT 6, 0, 'notice', j.name, format('run %s %s', r.id, r.notice)
FROM intake._job j, LATERAL (
    SELECT * FROM intake._run l WHERE l.job_id = j.id AND l.notice IS NOT NULL ORDER BY l.id DESC LIMIT 1) r
WHERE r.seen_at > intake._now() - interval '3 days'
UNION ALL
SELECT 6, m.weight, 'notice', r.job, format('run %s %s', r.id, m.message)
-- A run that read nothing says nothing about these.
FROM intake._job j JOIN intake.runs r ON r.id = (
    SELECT max(l.id) FROM intake._run l
    WHERE l.job_id = j.id AND (l.pages > 0 OR jsonb_strip_nulls(l.doubts) <> '{}') AND NOT l.is_repair),
LATERAL (VALUES
    (r.masked, format('masked %s credential(s) in its records', r.masked)),
    (cardinality(r.warnings), 'warns: ' || array_to_string(r.warnings[1:5], '. '))
) m(weight, message) WHERE m.weight > 0;

-- What a source sends, and its tables do not take.
CREATE VIEW intake._record_alert(place, weight, severity, name, message) AS
SELECT 6, count(*), 'notice', j.name,
    format('%s record(s) were set aside%s; see intake.rejects and intake.retry_rejects', count(*),
        ', such as for column "' || min(x.column_name) || '"')
FROM intake._reject x JOIN intake._job j ON j.id = x.job_id WHERE x.is_open GROUP BY j.name
UNION ALL
SELECT 6, count(*), 'notice', d.job,
    format(CASE d.kind WHEN 'new' THEN '%s new field(s) have no column in %s: %s; see intake.drift'
        ELSE '%s column(s) of %s are no longer fed: %s; see intake.drift' END,
        count(*), d.target, array_to_string((array_agg(d.name ORDER BY d.name))[1:10], ', '))
FROM intake._drift() d GROUP BY d.job, d.target, d.kind;

-- What is held back until somebody looks, or the source steadies.
CREATE VIEW intake._hold_alert(place, weight, severity, name, message) AS
SELECT 2, sum(unlisted), CASE WHEN released THEN 'notice' ELSE 'problem' END, job,
    format('%s of %s rows of %s were not listed, and %s', sum(unlisted), sum(in_scope), target,
        CASE WHEN released THEN 'the next whole pass will delete them'
            ELSE format('are held (%s); see intake.held_deletions and intake.release_deletions', min(reason)) END)
FROM intake.held_deletions GROUP BY job, target, released
UNION ALL
SELECT 3, count(*), CASE WHEN p.unsteady_runs >= 3 THEN 'problem' ELSE 'notice' END, j.name,
    format('%s partition(s) were unsteady%s, such as %s', count(*),
        CASE WHEN p.unsteady_runs >= 3 THEN ' in three runs or more' END, min(format('"%s": %s', p.name, p.unsteady)))
FROM intake._partition p JOIN intake._job j ON j.id = p.job_id
WHERE p.unsteady IS NOT NULL AND p.unlisted_at IS NULL GROUP BY j.name, p.unsteady_runs >= 3
UNION ALL
SELECT 4, count(*), 'problem', job, format('%s absent case(s) are held back as implausible', count(*))
FROM intake.cases WHERE held GROUP BY job;

CREATE VIEW intake._sink_alert(place, weight, severity, name, message) AS
SELECT 2, o.backlog, m.severity, coalesce(o.sink, '(none)'), m.message
FROM intake.outbox_status o LEFT JOIN LATERAL (
    SELECT format('nothing is accepted: %s key(s) were refused, such as with "%s"; check the secret and the address',
        count(*), o.last_error)
    FROM intake._sink s JOIN intake._held_lane l ON l.sink_id = s.id
    WHERE s.name = o.sink AND l.attempts > 0 AND l.failed_at > coalesce(o.last_delivered_at, '-infinity')
    HAVING count(*) >= CASE WHEN o.delivered = 0 THEN 1 ELSE 3 END
) r(refusals) ON true, LATERAL (VALUES
    (o.dead > 0, 'problem', concat_ws('; ', format('%s dead letter(s) hold back their keys', o.dead), r.refusals)),
    (o.dead = 0 AND NOT o.down AND r.refusals IS NOT NULL, 'notice', r.refusals),
    (o.down, 'problem', format('it is down, with %s event(s) waiting: %s', o.backlog, o.last_error)),
    (o.sink IS NOT NULL AND o.dead = 0 AND NOT o.down
        AND o.oldest_emitted_at < intake._now() - interval '5 minutes', 'problem',
        format('%s event(s) are waiting, since %s', o.backlog, date_trunc('second', o.oldest_emitted_at))),
    (o.sink IS NULL, 'notice',
        format('no sink takes %s event(s) of: %s', o.backlog, array_to_string(o.topics[1:10], ', ')))
) m(holds, severity, message) WHERE m.holds;

-- The server keeps the WAL that a slot has not read, until max_slot_wal_keep_size makes it give the slot up.
CREATE VIEW intake._slot_alert(place, weight, severity, name, message) AS
SELECT 2, coalesce(h.bytes, 0),
    CASE WHEN s.wal_status IN ('unreserved', 'lost') AND s.database = current_database() THEN 'problem'
        ELSE 'notice' END,
    s.slot_name::text COLLATE "default",
    CASE s.wal_status
        WHEN 'lost' THEN 'the WAL that it needs is gone, so its subscriber or replica must be made anew'
        ELSE format('%s, and it holds back %s of WAL; %s',
            CASE WHEN s.active THEN 'its reader is behind' ELSE 'nothing reads it' END, pg_size_pretty(h.bytes),
            CASE WHEN s.safe_wal_size IS NULL THEN 'that can fill the disk, since max_slot_wal_keep_size is not set'
                WHEN s.safe_wal_size <= 0 THEN 'the next checkpoint will give it up'
                ELSE format('it is given up after %s more', pg_size_pretty(s.safe_wal_size)) END)
    END
FROM pg_catalog.pg_replication_slots s, LATERAL (
    SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
        - s.restart_lsn)::bigint
) h(bytes)
WHERE s.wal_status <> 'reserved' OR s.wal_status = 'reserved' AND NOT s.active;

CREATE VIEW intake.alerts AS
WITH alerts(subject, place, weight, severity, name, message) AS (
    SELECT 'job', * FROM intake._loss_alert
    UNION ALL
    SELECT 'job', * FROM intake._hold_alert
    UNION ALL
    SELECT 'job', * FROM intake._run_alert
    UNION ALL
    SELECT 'job', * FROM intake._record_alert
    UNION ALL
    SELECT 'sink', * FROM intake._sink_alert
    UNION ALL
    SELECT 'slot', * FROM intake._slot_alert
    UNION ALL
    SELECT 'route', 2, failed, 'problem', route,
        format('it reaches none of its %s sites, so they are unconfirmed%s', sites, ': ' || detail)
    FROM intake.route_status WHERE down
    UNION ALL
    SELECT 'site', 5, 0, CASE status WHEN 'problem' THEN 'problem' ELSE 'unknown' END, site,
        coalesce(detail, 'its check has not finished')
    FROM intake.site_status WHERE status <> 'reachable' AND site NOT IN (
        SELECT s.name FROM intake._cut_off_site o JOIN intake._site s ON s.id = o.site_id WHERE NOT o.has_own_trouble)
    UNION ALL
    SELECT 'source', 7, 0, 'notice', source,
        format('blocked until %s: %s', date_trunc('second', blocked_until), blocked_reason)
    FROM intake.sources WHERE blocked_until IS NOT NULL
)
SELECT row_number() OVER (
        ORDER BY array_position('{problem,unknown,notice}', severity), place, weight DESC, name, message) AS rank,
    severity, subject, name, message
FROM alerts ORDER BY rank;
COMMENT ON VIEW intake.alerts IS 'What needs a look, worst first: each problem, then what is unknown, then notices.';

-- The planner takes a table that was never analyzed for hundreds of rows, and autovacuum passes over one with a few.
-- It would then spend ten seconds on compiling the view above.
ANALYZE intake._sink, intake._site;
