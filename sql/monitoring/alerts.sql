CREATE VIEW intake.alerts AS
WITH failures AS (
    SELECT job, impact, count(*) AS partitions, min(partition) AS example, sum(missing) AS missing,
        sum(unpublished) AS unpublished
    FROM intake.open_failures WHERE impact = 'loss' OR kind <> 'held' GROUP BY job, impact
), alerts(place, weight, severity, subject, name, message) AS (
    SELECT 1, missing + unpublished, 'problem', 'job', job,
        format('%s missing and %s unpublished in %s partition(s)', missing, unpublished, partitions)
    FROM failures WHERE impact = 'loss'
    UNION ALL
    SELECT 2, sum(unlisted), CASE WHEN released THEN 'notice' ELSE 'problem' END, 'job', job,
        format('%s of %s rows of %s were not listed, and %s', sum(unlisted), sum(in_scope), target,
            CASE WHEN released THEN 'the next whole pass will delete them'
                ELSE format('are held (%s); see intake.held_deletions and intake.release_deletions', min(reason)) END)
    FROM intake.held_deletions GROUP BY job, target, released
    UNION ALL
    SELECT 3, count(*), CASE WHEN p.unsteady_runs >= 3 THEN 'problem' ELSE 'notice' END, 'job', j.name,
        format('%s partition(s) were unsteady%s, such as %s', count(*),
            CASE WHEN p.unsteady_runs >= 3 THEN ' in three runs or more' END,
            min(format('"%s": %s', p.name, p.unsteady)))
    FROM intake._partition p JOIN intake._job j ON j.id = p.job_id
    WHERE p.unsteady IS NOT NULL AND p.unlisted_at IS NULL GROUP BY j.name, p.unsteady_runs >= 3
    UNION ALL
    SELECT 4, count(*), 'unknown', 'job', a.job,
        format('the audit of %s partition(s), such as "%s", did not see %s key(s) that the source counts', count(*),
            min(a.partition), sum(a.unlisted))
    FROM intake.audits a JOIN intake.partitions p USING (job, partition)
    WHERE a.newest AND a.unlisted > 0 GROUP BY a.job
    UNION ALL
    SELECT 6, 0, 'notice', 'job', j.name, format('run %s %s', r.id, r.notice)
    FROM intake._job j, LATERAL (
        SELECT * FROM intake._run l WHERE l.job_id = j.id AND l.notice IS NOT NULL ORDER BY l.id DESC LIMIT 1) r
    WHERE r.seen_at > intake._now() - interval '3 days'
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
    SELECT 6, m.weight, 'notice', 'job', r.job, format('run %s %s', r.id, m.message)
    -- A run that read nothing says nothing about these.
    FROM intake._job j JOIN intake.runs r ON r.id = (
        SELECT max(l.id) FROM intake._run l
        WHERE l.job_id = j.id AND (l.pages > 0 OR jsonb_strip_nulls(l.doubts) <> '{}') AND NOT l.is_repair),
    LATERAL (VALUES
        (r.rejected, format('set aside %s of %s record(s); see intake.rejects', r.rejected, r.fetched)),
        (r.masked, format('masked %s credential(s) in its records', r.masked)),
        (cardinality(r.warnings), 'warns: ' || array_to_string(r.warnings[1:5], '. '))
    ) m(weight, message) WHERE m.weight > 0
    UNION ALL
    SELECT 7, 0, 'notice', 'source', source,
        format('blocked until %s: %s', date_trunc('second', blocked_until), blocked_reason)
    FROM intake.sources WHERE blocked_until IS NOT NULL
    UNION ALL
    SELECT 2, o.backlog, m.severity, 'sink', coalesce(o.sink, '(none)'), m.message
    FROM intake.outbox_status o LEFT JOIN LATERAL (
        SELECT format(
            'nothing is accepted: %s key(s) were refused, such as with "%s"; check the secret and the address',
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
    ) m(holds, severity, message) WHERE m.holds
)
SELECT row_number() OVER (ORDER BY array_position('{problem,unknown,notice}', severity), place, weight DESC, name)
        AS rank,
    severity, subject, name, message
FROM alerts ORDER BY rank;
COMMENT ON VIEW intake.alerts IS 'What needs a look, worst first: each problem, then what is unknown, then notices.';
