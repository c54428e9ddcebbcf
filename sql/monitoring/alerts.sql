-- Alerts are ordered by severity, then by place, then by falling weight. The kind stays while a message's figures
-- change.

CREATE VIEW intake._loss_alert(kind, place, weight, severity, name, message) AS
WITH coverage AS MATERIALIZED (
    SELECT c.* FROM intake._job j, LATERAL (SELECT * FROM intake._coverage l WHERE l.job = j.name OFFSET 0) c
    WHERE j.id IN (SELECT job_id FROM intake._audit WHERE is_newest)
       OR j.id IN (SELECT job_id FROM intake._audit_failure)
), failures AS (
    SELECT job, impact, count(*) AS partitions, min(partition) AS example, sum(missing) AS missing,
        sum(unpublished) AS unpublished
    FROM intake.open_failures WHERE impact = 'loss' OR kind <> 'held' GROUP BY job, impact
)
SELECT 'loss', 1, f.missing + f.unpublished, 'problem', f.job,
    format('%s missing and %s unpublished in %s partition(s)%s', f.missing, f.unpublished, f.partitions, (
        SELECT '; ' || nullif(count(c.missing), count(*)) || ' of ' || count(*) || ' have a current audit'
        FROM intake._coverage c WHERE c.job = f.job))
FROM failures f WHERE f.impact = 'loss'
UNION ALL
SELECT 'partitions', 4, f.partitions, CASE f.impact WHEN 'unknown' THEN 'unknown' ELSE 'notice' END, f.job,
    CASE WHEN j.settings ->> 'each_case' IS NOT NULL THEN
        format('requests for cases failed in %s group(s), such as "%s"; the next run asks again', f.partitions,
            f.example)
    ELSE format('%s partition(s) failed, such as "%s"%s', f.partitions, f.example,
        CASE WHEN f.impact = 'none' THEN ', and lost nothing'
            WHEN j.target_name IS NOT NULL THEN ', with no audit since' END)
    END
FROM failures f, LATERAL (SELECT * FROM intake._job l WHERE l.name = f.job OFFSET 0) j WHERE f.impact <> 'loss'
UNION ALL
SELECT 'audit', 4, count(*), 'unknown', job,
    format('the audit of %s partition(s) failed, such as %s', count(*), min(format('"%s": %s', partition, detail)))
FROM coverage WHERE gap = 'audit failed' GROUP BY job
UNION ALL
SELECT 'audit', 4, count(*), 'unknown', job,
    format('the audit of %s partition(s), such as "%s", is too old to trust', count(*), min(partition))
FROM coverage WHERE gap = 'lapsed' GROUP BY job
UNION ALL
SELECT 'audit', 4, count(*), 'unknown', job,
    format('the audit of %s partition(s), such as "%s", %s', count(*), min(partition), concat_ws(', and ',
        'did not see ' || nullif(sum(unlisted), 0) || ' key(s) that the source counts',
        'could not read ' || nullif(sum(unreadable), 0) || ' key(s)'))
FROM coverage WHERE gap = 'partial' GROUP BY job
UNION ALL
SELECT 'audit', 6, count(*), 'notice', job,
    format('the audit of %s partition(s) is in doubt, such as %s', count(*), min(format('"%s": %s', partition, detail)))
FROM coverage WHERE detail IS NOT NULL AND gap IS DISTINCT FROM 'audit failed' GROUP BY job
UNION ALL
SELECT 'audit', 6, count(unaudited), 'notice', job,
    format('%s of %s partitions were never audited, such as "%s"', count(unaudited), count(*), min(unaudited))
FROM coverage, LATERAL (SELECT CASE WHEN gap = 'never audited' AND state <> 'failed' THEN partition END) u(unaudited)
GROUP BY job HAVING count(unaudited) > 0 AND count(audited_at) > 0;

CREATE VIEW intake._run_alert(kind, place, weight, severity, name, message) AS
SELECT m.kind, m.place, m.weight, m.severity, b.job, m.message
FROM intake._job j, LATERAL (SELECT * FROM intake.backlog l WHERE l.job = j.name OFFSET 0) b,
    LATERAL (SELECT intake._settings('job', j.settings), intake._now(),
        format('run %s is %s: %s', b.last_run, b.last_outcome, b.last_reason)) s(settings, now, last_run),
    LATERAL (VALUES
        (b.failed_in_a_row >= 3, 'failed', 2, b.failed_in_a_row, 'problem',
            format('%s runs in a row failed; %s', b.failed_in_a_row, CASE WHEN b.last_outcome = 'running'
                THEN 'another is going on' ELSE s.last_run END)),
        (b.failed_in_a_row < 3 AND b.last_outcome IN ('failed', 'abandoned'), 'failed', 2, 0, 'problem', s.last_run),
        (b.failed_in_a_row < 3 AND b.last_outcome IN ('stopped', 'incomplete'),
            'unfinished', 6, 0, 'notice', s.last_run),
        (b.last_outcome = 'deferred', 'deferred', 3, b.deferred_in_a_row,
            CASE WHEN b.deferred_in_a_row >= 3 THEN 'problem' ELSE 'notice' END,
            format('%s run(s) in a row were deferred: %s', b.deferred_in_a_row, b.last_reason)),
        (coalesce(b.last_completed_at, j.defined_at) < s.now - (s.settings ->> 'expect_every')::interval,
            'late', 2, 0, 'problem',
            format('it should complete every %s, and %s', j.settings ->> 'expect_every',
                coalesce('last did at ' || date_trunc('second', b.last_completed_at), 'never has'))),
        (coalesce(j.changed_at, j.defined_at) < s.now - (s.settings ->> 'expect_changes_every')::interval,
            'quiet', 3, 0, 'problem',
            format('it should change a row every %s, and has not since %s', j.settings ->> 'expect_changes_every',
                date_trunc('second', coalesce(j.changed_at, j.defined_at))))
    ) m(holds, kind, place, weight, severity, message)
WHERE m.holds
UNION ALL
-- A window or an edition is not expected to change, and a job that is quiet as a whole has its alert above.
SELECT 'quiet', 6, q.partitions, 'notice', j.name,
    format('%s partition(s) have brought no change for %s, such as "%s"', q.partitions,
        j.settings ->> 'expect_changes_every', q.example)
FROM intake._job j,
    LATERAL (
        SELECT intake._now() - (intake._settings('job', j.settings) ->> 'expect_changes_every')::interval) s(since),
    LATERAL (
        SELECT count(*), min(p.shown) FROM intake._seen_partition p
        WHERE j.changed_at >= s.since AND p.job = j.name AND p.quiet_since < s.since
          AND num_nonnulls(p.during, p.version) = 0
    ) q(partitions, example)
WHERE q.partitions > 0
UNION ALL
SELECT 'pending', 6, 0, 'notice', j.name, format('run %s %s', r.id, r.notice)
FROM intake._job j, LATERAL (
    SELECT * FROM intake._run l WHERE l.job_id = j.id AND l.notice IS NOT NULL ORDER BY l.id DESC LIMIT 1) r
WHERE r.seen_at > intake._now() - interval '3 days'
UNION ALL
SELECT 'warnings', 6, m.weight, 'notice', r.job, format('run %s %s', r.id, m.message)
-- A run that read nothing says nothing about these.
FROM intake._job j, LATERAL (
    SELECT * FROM intake.runs n WHERE n.id = (
        SELECT max(l.id) FROM intake._run l
        WHERE l.job_id = j.id AND (l.pages > 0 OR jsonb_strip_nulls(l.doubts) <> '{}')
          AND NOT (l.is_repair OR l.is_refresh))
    OFFSET 0
) r, LATERAL (VALUES
    (r.masked, format('masked %s credential(s) in its records', r.masked)),
    (cardinality(r.warnings), 'warns: ' || array_to_string(r.warnings[1:5], '. '))
) m(weight, message) WHERE m.weight > 0
UNION ALL
SELECT 'refreshes', 3, count(*), 'problem', (SELECT j.name FROM intake._job j WHERE j.id = q.job_id),
    format('%s refresh(es) have waited for a run since %s', count(*), date_trunc('second', min(q.asked_at)))
FROM intake._refresh_request q WHERE q.job_id IN (SELECT j.id FROM intake._job j)
GROUP BY q.job_id HAVING min(q.asked_at) < intake._now() - interval '5 minutes';

-- What a source sends, and its tables do not take.
CREATE VIEW intake._record_alert(kind, place, weight, severity, name, message) AS
SELECT 'rejects', 6, count(*), 'notice', (SELECT j.name FROM intake._job j WHERE j.id = x.job_id),
    format('%s record(s) were set aside%s; see intake.rejects and intake.retry_rejects', count(*),
        ', such as for column "' || min(x.column_name) || '"')
FROM intake._reject x WHERE x.is_open GROUP BY x.job_id
UNION ALL
SELECT 'drift', 6, count(*), 'notice', d.job,
    format(CASE d.kind WHEN 'new' THEN '%s new field(s) have no column in %s: %s; see intake.drift'
        ELSE '%s column(s) of %s are no longer fed: %s; see intake.drift' END,
        count(*), d.target, array_to_string((array_agg(d.name ORDER BY d.name))[1:10], ', '))
FROM intake.drift d GROUP BY d.job, d.target, d.kind;

-- What is held back until somebody looks, or the source steadies.
CREATE VIEW intake._hold_alert(kind, place, weight, severity, name, message) AS
SELECT 'deletions', 2, sum(unlisted), CASE WHEN released THEN 'notice' ELSE 'problem' END, job,
    format('%s of %s rows of %s were not listed, and %s', sum(unlisted), sum(in_scope), target,
        CASE WHEN released THEN 'the next whole pass will delete them'
            ELSE format('are held (%s); see intake.held_deletions and intake.release_deletions', min(reason)) END)
FROM intake.held_deletions GROUP BY job, target, released
UNION ALL
SELECT 'unsteady', 3, count(*), CASE WHEN p.unsteady_runs >= 3 THEN 'problem' ELSE 'notice' END, p.job,
    format('%s partition(s) were unsteady%s, such as %s', count(*),
        CASE WHEN p.unsteady_runs >= 3 THEN ' in three runs or more' END,
        min(format('"%s": %s', p.shown, p.unsteady)))
FROM intake._seen_partition p WHERE p.unsteady IS NOT NULL GROUP BY p.job, p.unsteady_runs >= 3
UNION ALL
SELECT 'cases', 4, count(*), 'problem', (SELECT j.name FROM intake._job j WHERE j.id = c.job_id),
    format('%s absent case(s) are held back as implausible', count(*))
FROM intake._case c WHERE c.hold = 'held' GROUP BY c.job_id;

CREATE VIEW intake._sink_alert(kind, place, weight, severity, name, message) AS
SELECT m.kind, 2, o.backlog, m.severity, coalesce(o.sink, '(none)'), m.message
FROM intake.outbox_status o LEFT JOIN LATERAL (
    SELECT format('nothing is accepted: %s key(s) were refused, such as with "%s"; check the secret and the address',
        count(*), o.last_error)
    FROM intake._sink s JOIN intake._held_lane l ON l.sink_id = s.id
    WHERE s.name = o.sink AND l.attempts > 0 AND l.failed_at > coalesce(o.last_delivered_at, '-infinity')
    HAVING count(*) >= CASE WHEN o.delivered = 0 THEN 1 ELSE 3 END
) r(refusals) ON true, LATERAL (VALUES
    (o.dead > 0, 'dead', 'problem',
        concat_ws('; ', format('%s dead letter(s) hold back their keys', o.dead), r.refusals)),
    (o.dead = 0 AND NOT o.down AND r.refusals IS NOT NULL, 'refused', 'notice', r.refusals),
    (o.down, 'down', 'problem', format('it is down, with %s event(s) waiting: %s', o.backlog, o.last_error)),
    (o.sink IS NOT NULL AND o.dead = 0 AND NOT o.down
        AND o.oldest_emitted_at < intake._now() - interval '5 minutes', 'late', 'problem',
        format('%s event(s) are waiting, since %s', o.backlog, date_trunc('second', o.oldest_emitted_at))),
    (o.sink IS NULL, 'untaken', 'notice',
        format('no sink takes %s event(s) of: %s', o.backlog, array_to_string(o.topics[1:10], ', ')))
) m(holds, kind, severity, message) WHERE m.holds
UNION ALL
SELECT 'withheld', 2, 0, 'problem', s.name, CASE WHEN c.oid IS NULL
    THEN 'the changes of a table that is gone are withheld, until their job is defined with its new table'
    ELSE format('the changes of %s are withheld; %I needs SELECT on it, USAGE on its schema, and no row security there',
        c.oid::regclass, s.owner::text COLLATE "default") END
FROM (
    SELECT sink_id, target::oid, writer FROM intake._withheld
    UNION SELECT h.sink_id, e.target::oid, e.writer FROM intake._held_event h JOIN intake._event e ON e.id = h.event_id
) w JOIN intake._sink s ON s.id = w.sink_id LEFT JOIN pg_catalog.pg_class c ON c.oid = w.target
WHERE NOT intake._may_get(s.owner, w.target, w.writer) GROUP BY s.id, c.oid;

-- The server keeps the WAL that a slot has not read, until max_slot_wal_keep_size makes it give the slot up.
CREATE VIEW intake._slot_alert(kind, place, weight, severity, name, message) AS
SELECT 'wal', 2, coalesce(h.bytes, 0),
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

CREATE VIEW intake._alert AS
WITH alerts(subject, kind, place, weight, severity, name, message) AS (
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
    SELECT 'route', 'down', 2, failed, 'problem', route,
        format('it reaches none of its %s sites, so they are unconfirmed%s', sites, ': ' || detail)
    FROM intake.route_status WHERE down
    UNION ALL
    SELECT 'site', 'check', 5, 0, CASE status WHEN 'problem' THEN 'problem' ELSE 'unknown' END, site,
        coalesce(detail, 'its check has not finished')
    FROM intake.site_status WHERE status <> 'reachable' AND site NOT IN (
        SELECT s.name FROM intake._cut_off_site o JOIN intake._site s ON s.id = o.site_id WHERE NOT o.has_own_trouble)
    UNION ALL
    SELECT 'source', 'blocked', 7, 0, 'notice', source,
        format('blocked until %s: %s', date_trunc('second', blocked_until), blocked_reason)
    FROM intake.sources WHERE blocked_until IS NOT NULL
)
SELECT row_number() OVER (
        ORDER BY array_position('{problem,unknown,notice}', severity), place, weight DESC, name, message) AS rank,
    severity, subject, name, message, kind
FROM alerts;

-- Not the view's own row type: for a user's view of alerts, pg_dump would follow every path through all that the view
-- reads, which takes minutes.
CREATE TYPE intake._ranked_alert AS (rank bigint, severity text, subject text, name text, message text, kind text);

-- The server would take seconds to compile so large a query, and only a function can tell it not to. Its names are
-- bound already, so the viewer's search_path only decides how a message spells a table.
CREATE FUNCTION intake.__alerts() RETURNS SETOF intake._ranked_alert LANGUAGE sql SET jit = off
RETURN unnest(ARRAY(SELECT ROW(a.*)::intake._ranked_alert FROM intake._alert a ORDER BY a.rank));

CREATE FUNCTION intake._alerts() RETURNS SETOF intake._ranked_alert
LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME', 'intake_for_view';

CREATE VIEW intake.alerts AS SELECT * FROM intake._alerts();
COMMENT ON VIEW intake.alerts IS 'What needs a look, worst first: each problem, then what is unknown, then notices.';

-- The planner takes a table that was never analyzed for hundreds of rows, and autovacuum passes over one with a few.
-- It would then compile the views of these too.
ANALYZE intake._job, intake._sink, intake._site;
