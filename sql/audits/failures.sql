CREATE VIEW intake.failures AS
SELECT j.name AS job, coalesce(f.partition, a.partition) AS partition, f.kind,
    CASE WHEN i.impact <> 'unknown' THEN a.missing END AS missing,
    CASE WHEN i.impact <> 'unknown' THEN a.unpublished END AS unpublished,
    a.audited_at, i.impact, f.detail, f.failed_at, f.resolved_at, f.run_id AS run, f.url, f.request
FROM intake._failure f
FULL JOIN intake._verdict a ON (a.job_id, a.partition) = (f.job_id, f.partition)
CROSS JOIN LATERAL (SELECT intake._impact(a.missing + a.unpublished, a.unreadable + a.unlisted,
    a.audited_at >= f.failed_at AND NOT a.has_lapsed AND NOT a.has_failed_since)) i(impact)
JOIN intake._job j ON j.id = coalesce(f.job_id, a.job_id)
WHERE f.id IS NOT NULL OR a.missing + a.unpublished > 0;
COMMENT ON VIEW intake.failures
IS 'Each failure beside its partition''s newest audit, and each loss that has no failure.';

CREATE VIEW intake.open_failures AS
SELECT DISTINCT ON (f.job, f.partition) f.*
FROM intake.failures f JOIN intake._job j ON j.name = f.job
JOIN intake._partition p ON (p.job_id, p.name) = (j.id, f.partition)
WHERE p.unlisted_at IS NULL AND (f.resolved_at IS NULL OR f.impact = 'loss')
ORDER BY f.job, f.partition, f.failed_at DESC;
COMMENT ON VIEW intake.open_failures
IS 'The newest row of intake.failures for each partition that still fails or has loss.';
