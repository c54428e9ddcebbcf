-- An audit is a verdict, and holds only until something puts it in doubt.

-- The counts are NULL if there was no audit, which gives 'unknown'.
CREATE FUNCTION intake._impact(lost bigint, unknown bigint, is_current boolean) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN lost > 0 THEN 'loss' WHEN is_current AND unknown = 0 THEN 'none' ELSE 'unknown' END;

-- Each partition's newest audit.
CREATE VIEW intake._verdict AS
SELECT a.job_id, a.partition, a.missing, a.unpublished, a.unreadable, a.unlisted, a.doubt, a.audited_at,
    f.failed_at IS NOT NULL AS has_failed_since,
    -- What a final window lists no longer changes.
    a.audited_at < j.oldest_trusted AND (p.is_final AND a.audited_at >= p.final_after) IS NOT TRUE AS has_lapsed
FROM intake._audit a
JOIN (
    SELECT id, intake._now() - (intake._settings('job', settings) ->> 'audit_stale_after')::interval FROM intake._job
) j(id, oldest_trusted) ON j.id = a.job_id
LEFT JOIN intake._partition p ON (p.job_id, p.name) = (a.job_id, a.partition)
LEFT JOIN intake._audit_failure f ON (f.job_id, f.partition) = (a.job_id, a.partition)
WHERE a.is_newest;

CREATE VIEW intake.coverage AS
SELECT j.name AS job, p.name AS partition, i.impact,
    CASE WHEN i.impact <> 'unknown' THEN v.missing END AS missing,
    CASE WHEN i.impact <> 'unknown' THEN v.unpublished END AS unpublished,
    v.audited_at, g.gap, coalesce(f.reason, v.doubt) AS detail, f.url
FROM intake._job j JOIN intake._partition p ON p.job_id = j.id AND p.unlisted_at IS NULL
LEFT JOIN intake._verdict v ON (v.job_id, v.partition) = (p.job_id, p.name)
LEFT JOIN intake._audit_failure f ON (f.job_id, f.partition) = (p.job_id, p.name),
LATERAL (SELECT CASE
    WHEN f.failed_at IS NOT NULL THEN 'audit failed'
    WHEN v.audited_at IS NULL THEN 'never audited'
    WHEN p.state = 'failed' AND p.settled_at > v.audited_at THEN 'crawl failed'
    WHEN v.has_lapsed THEN 'lapsed'
    WHEN v.unreadable + v.unlisted > 0 THEN 'partial' END) g(gap),
LATERAL (SELECT intake._impact(v.missing + v.unpublished, 0, g.gap IS NULL)) i(impact)
WHERE j.target_name IS NOT NULL AND j.settings ->> 'each_case' IS NULL;
COMMENT ON VIEW intake.coverage
IS 'Each partition that can be audited: what it is known to have lost, or the gap in what is known.';
