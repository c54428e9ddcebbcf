-- An audit is a verdict, and holds only until something puts it in doubt.

-- The counts are NULL if there was no audit, which gives 'unknown'.
CREATE FUNCTION intake._impact(lost bigint, unknown bigint, is_current boolean) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN lost > 0 THEN 'loss' WHEN is_current AND unknown = 0 THEN 'none' ELSE 'unknown' END;

-- What a final window lists no longer changes. resolved is the job's settings.
CREATE FUNCTION intake._has_lapsed(audited_at timestamptz, resolved jsonb, is_final boolean, final_after timestamptz)
RETURNS boolean LANGUAGE sql
RETURN audited_at < intake._now() - (resolved ->> 'audit_stale_after')::interval
    AND (is_final AND audited_at >= final_after) IS NOT TRUE;

CREATE VIEW intake._coverage AS
SELECT p.job, p.shown AS partition, p.state, i.impact,
    CASE WHEN i.impact <> 'unknown' THEN a.missing END AS missing,
    CASE WHEN i.impact <> 'unknown' THEN a.unpublished END AS unpublished,
    a.unlisted, a.unreadable, a.audited_at, g.gap,
    intake._shown_failure(p.is_own, coalesce(f.reason, a.doubt)) AS detail, CASE WHEN p.is_own THEN f.url END AS url
FROM intake._seen_partition p
LEFT JOIN LATERAL (
    SELECT * FROM intake._audit l WHERE (l.job_id, l.partition) = (p.job_id, p.name) AND l.is_newest OFFSET 0) a ON true
LEFT JOIN LATERAL (
    SELECT * FROM intake._audit_failure l WHERE (l.job_id, l.partition) = (p.job_id, p.name) OFFSET 0) f ON true,
LATERAL (SELECT CASE
    WHEN f.failed_at IS NOT NULL THEN 'audit failed'
    WHEN a.audited_at IS NULL THEN 'never audited'
    WHEN p.state = 'failed' AND p.settled_at > a.audited_at THEN 'crawl failed'
    WHEN intake._has_lapsed(a.audited_at, p.resolved, p.is_final, p.final_after) THEN 'lapsed'
    WHEN a.unreadable + a.unlisted > 0 THEN 'partial' END) g(gap),
LATERAL (SELECT intake._impact(a.missing + a.unpublished, 0, g.gap IS NULL)) i(impact)
WHERE p.target_name IS NOT NULL AND p.resolved ->> 'each_case' IS NULL;

CREATE VIEW intake.coverage AS
SELECT job, partition, impact, missing, unpublished, audited_at, gap, detail, url FROM intake._coverage;
COMMENT ON VIEW intake.coverage
IS 'Each partition that can be audited: what it is known to have lost, or the gap in what is known.';
