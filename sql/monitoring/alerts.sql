CREATE VIEW intake.alerts AS
WITH failures AS (
    SELECT job, impact, count(*) AS partitions, min(partition) AS example, sum(missing) AS missing,
        sum(unpublished) AS unpublished
    FROM intake.open_failures GROUP BY job, impact
), alerts(place, weight, severity, subject, name, message) AS (
    SELECT 1, missing + unpublished, 'problem', 'job', job,
        format('%s missing and %s unpublished in %s partition(s)', missing, unpublished, partitions)
    FROM failures WHERE impact = 'loss'
    UNION ALL
    SELECT 2, 0, 'problem', 'job', job, format('run %s is %s: %s', last_run, last_outcome, last_reason)
    FROM intake.backlog WHERE last_outcome IN ('failed', 'abandoned')
    UNION ALL
    SELECT 3, deferred_in_a_row, CASE WHEN deferred_in_a_row >= 3 THEN 'problem' ELSE 'notice' END, 'job', job,
        format('%s run(s) in a row were deferred: %s', deferred_in_a_row, last_reason)
    FROM intake.backlog WHERE last_outcome = 'deferred'
    UNION ALL
    SELECT 4, count(*), 'problem', 'job', job, format('%s absent case(s) are held back as implausible', count(*))
    FROM intake.cases WHERE held GROUP BY job
    UNION ALL
    SELECT 5, 0, CASE status WHEN 'problem' THEN 'problem' ELSE 'unknown' END, 'site', site,
        coalesce(detail, 'its check has not finished')
    FROM intake.site_status WHERE status <> 'reachable'
    UNION ALL
    SELECT 4, partitions, CASE impact WHEN 'unknown' THEN 'unknown' ELSE 'notice' END, 'job', job,
        format('%s partition(s) failed, such as "%s", %s', partitions, example,
            CASE impact WHEN 'unknown' THEN 'with no audit since' ELSE 'and lost nothing' END)
    FROM failures WHERE impact <> 'loss'
    UNION ALL
    SELECT 6, 0, 'notice', 'job', job, format('run %s is %s: %s', last_run, last_outcome, last_reason)
    FROM intake.backlog WHERE last_outcome IN ('stopped', 'incomplete')
    UNION ALL
    SELECT 6, r.rejected, 'notice', 'job', b.job,
        format('run %s set aside %s of %s record(s); see intake.rejects', r.id, r.rejected, r.fetched)
    FROM intake.backlog b JOIN intake.runs r ON r.id = b.last_run WHERE r.rejected > 0
    UNION ALL
    SELECT 7, 0, 'notice', 'source', source,
        format('blocked until %s: %s', date_trunc('second', blocked_until), blocked_reason)
    FROM intake.sources WHERE blocked_until IS NOT NULL
    UNION ALL
    SELECT 2, o.backlog, m.severity, 'sink', coalesce(o.sink, '(none)'), m.message
    FROM intake.outbox_status o, LATERAL (VALUES
        (o.dead > 0, 'problem', format('%s dead letter(s) hold back their keys', o.dead)),
        (o.down, 'problem', format('it is down, with %s event(s) waiting: %s', o.backlog, o.last_error)),
        (o.sink IS NOT NULL AND o.dead = 0 AND NOT o.down
            AND o.oldest_emitted_at < intake._now() - interval '5 minutes', 'problem',
            format('%s event(s) are waiting, since %s', o.backlog, date_trunc('second', o.oldest_emitted_at))),
        (o.sink IS NULL, 'notice',
            format('no sink takes %s event(s) of: %s', o.backlog, array_to_string(o.topics[1:10], ', ')))
    ) m(holds, severity, message) WHERE m.holds
)
SELECT row_number() OVER (ORDER BY array_position('{problem,unknown,notice}', severity), place, weight DESC, name)
        AS rank,
    severity, subject, name, message
FROM alerts ORDER BY rank;
COMMENT ON VIEW intake.alerts IS 'What needs a look, worst first: each problem, then what is unknown, then notices.';
