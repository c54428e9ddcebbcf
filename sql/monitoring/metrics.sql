-- Every sample. One whose value is not known is NULL.
CREATE VIEW intake._sample(metric, labels, value) AS
SELECT m.name, jsonb_build_object('job_name', b.job), m.value::numeric
FROM intake.backlog b, LATERAL (VALUES
    ('partitions', b.partitions), ('partitions_unfinished', b.unfinished), ('partitions_failed', b.failed),
    ('partitions_unsteady', b.unsteady), ('last_run_deleted', b.last_deleted),
    ('deletions_held', b.held_deletions), ('deletions_pending', b.pending_deletions),
    ('followup_owed', b.followup_owed::integer), ('runs_deferred_in_a_row', b.deferred_in_a_row),
    ('runs_failed_in_a_row', b.failed_in_a_row), ('rejects_open', b.open_rejects),
    ('last_changed_timestamp_seconds', extract(epoch FROM b.last_changed_at)),
    ('last_completed_timestamp_seconds', extract(epoch FROM b.last_completed_at))) m(name, value)
UNION ALL
SELECT 'last_run_outcome', jsonb_build_object('job_name', b.job, 'outcome', o), (b.last_outcome = o::text)::integer
FROM intake.backlog b, unnest(enum_range(NULL::intake._outcome)) o
UNION ALL
SELECT 'last_run_records', jsonb_build_object('job_name', b.job, 'result', m.name), m.value
FROM intake.backlog b JOIN intake._run r ON r.id = b.last_run, LATERAL (VALUES
    ('inserted', r.inserted), ('updated', r.updated), ('unchanged', r.unchanged), ('duplicate', r.duplicates),
    ('rejected', r.rejected), ('skipped', r.skipped)) m(name, value)
UNION ALL
SELECT 'open_failures', jsonb_build_object('job_name', j.name, 'impact', i), cardinality(array_positions(f.impacts, i))
FROM intake._job j,
    LATERAL (SELECT coalesce(array_agg(l.impact), '{}') FROM intake.open_failures l WHERE l.job = j.name) f(impacts),
    unnest('{loss,unknown,none}'::text[]) i
WHERE i <> 'loss' OR i = ANY (f.impacts)
   OR j.name IN (SELECT c.job FROM intake.coverage c WHERE c.impact <> 'unknown')
UNION ALL
SELECT 'partitions_audited', jsonb_build_object('job_name', job), count(*) FILTER (WHERE impact <> 'unknown')
FROM intake.coverage GROUP BY job
UNION ALL
SELECT m.name, jsonb_build_object('job_name', c.job, 'partition', c.partition), m.value
FROM intake.coverage c, LATERAL (VALUES
    ('audit_missing', c.missing), ('audit_unpublished', c.unpublished),
    ('audit_timestamp_seconds', extract(epoch FROM c.audited_at))) m(name, value)
UNION ALL
SELECT 'route_down', jsonb_build_object('route', route), bool_or(down)::integer FROM intake.route_status GROUP BY route
UNION ALL
SELECT 'site_status', jsonb_build_object('site', s.site, 'status', v), (s.status = v)::integer
FROM intake.site_status s, unnest('{reachable,problem,unconfirmed}'::text[]) v
UNION ALL
SELECT 'site_checked_timestamp_seconds', jsonb_build_object('site', site), extract(epoch FROM checked_at)
FROM intake.site_status
UNION ALL
SELECT 'cases', jsonb_build_object('job_name', job, 'state', state), count(*) FROM intake.cases GROUP BY job, state
UNION ALL
SELECT 'cases_held', jsonb_build_object('job_name', job), count(*) FILTER (WHERE held) FROM intake.cases GROUP BY job
UNION ALL
SELECT 'source_blocked', jsonb_build_object('source', source), (blocked_until IS NOT NULL)::integer FROM intake.sources
UNION ALL
SELECT 'budget_remaining', jsonb_build_object('source', source, 'path', coalesce(path, '')), remaining
FROM intake.budgets
UNION ALL
SELECT 'permit_waiters', jsonb_build_object('permit', permit), waiters FROM intake.permits
UNION ALL
SELECT m.name, jsonb_build_object('sink', coalesce(o.sink, '')), m.value FROM intake.outbox_status o, LATERAL (VALUES
    ('outbox_backlog', o.backlog), ('outbox_held', o.held), ('outbox_dead_letters', o.dead),
    ('outbox_delivered_total', o.delivered),
    ('outbox_sink_down', o.down::integer), ('outbox_relay_active', (o.relay IS NOT NULL)::integer),
    ('outbox_oldest_timestamp_seconds', extract(epoch FROM o.oldest_emitted_at))) m(name, value);

CREATE FUNCTION intake._metrics() RETURNS text LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH lines AS (
        SELECT s.metric, format(E'intake_%s{%s} %s\n', s.metric, (
            SELECT string_agg(format('%s="%s"', l.key,
                replace(replace(replace(l.value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n')), ',' ORDER BY l.key)
            FROM jsonb_each_text(s.labels) l), trim_scale(s.value)) AS line
        FROM intake._sample s WHERE s.value IS NOT NULL
    )
    SELECT coalesce(string_agg(format(E'# HELP intake_%1$s %2$s\n# TYPE intake_%1$s %3$s\n%4$s', m.metric, m.help,
        CASE WHEN m.metric LIKE '%total' THEN 'counter' ELSE 'gauge' END, l.lines), '' ORDER BY m.metric), '')
    FROM (SELECT metric, string_agg(line, '' ORDER BY line) AS lines FROM lines GROUP BY metric) l JOIN (VALUES
        ('partitions', 'Partitions of the job.'),
        ('partitions_unfinished', 'Partitions that are new, half read or failed.'),
        ('partitions_failed', 'Partitions whose last read failed.'),
        ('partitions_unsteady', 'Partitions whose list moved under both readings of their last pass.'),
        ('last_run_deleted', 'Rows that the newest run deleted or marked as deleted, repairs aside.'),
        ('deletions_held', 'Unlisted rows that the brake holds.'),
        ('deletions_pending', 'Unlisted rows that a pass has yet to delete.'),
        ('followup_owed', 'Whether the follow-up is owed.'),
        ('runs_deferred_in_a_row', 'Runs that were deferred since one last began.'),
        ('runs_failed_in_a_row', 'Runs that failed, in whole or in part, since one last completed.'),
        ('rejects_open', 'Rejected records that have not been written, replaced or discarded.'),
        ('last_changed_timestamp_seconds', 'When a page last wrote or deleted a row.'),
        ('last_completed_timestamp_seconds', 'When all partitions were last complete.'),
        ('last_run_outcome', 'Whether the newest run, repairs aside, has this outcome.'),
        ('last_run_records', 'Records of the newest run, repairs aside.'),
        ('open_failures', 'Partitions that still fail or have loss.'),
        ('partitions_audited', 'Partitions whose loss is known, which are all that the figures of loss cover.'),
        ('audit_missing', 'Listed keys that are not stored.'),
        ('audit_unpublished', 'Listed keys that are stored and not shown to users.'),
        ('audit_timestamp_seconds', 'When the partition was last audited.'),
        ('route_down', 'Whether the route fails for every site.'),
        ('site_status', 'Whether the site has this status.'),
        ('site_checked_timestamp_seconds', 'When the site was last checked.'),
        ('cases', 'Tracked cases.'),
        ('cases_held', 'Absent cases that are held back as implausible.'),
        ('source_blocked', 'Whether the source has blocked us.'),
        ('budget_remaining', 'Requests that are left today.'),
        ('permit_waiters', 'Sessions in line for the permit.'),
        ('outbox_backlog', 'Events that the sink has yet to get. With no sink, those that none takes.'),
        ('outbox_held', 'Events that failed, or wait behind one that did.'),
        ('outbox_dead_letters', 'Events that were refused too often.'),
        ('outbox_delivered_total', 'Events that were delivered.'),
        ('outbox_sink_down', 'Whether the sink is down.'),
        ('outbox_relay_active', 'Whether a relay has the sink.'),
        ('outbox_oldest_timestamp_seconds', 'When the oldest event of the backlog was emitted.')
    ) m(metric, help) USING (metric)
$$;

CREATE FUNCTION intake.metrics() RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_reader';
COMMENT ON FUNCTION intake.metrics
IS 'The state of everything, in the text format of Prometheus. What is not known has no sample.';
