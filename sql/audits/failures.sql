-- NULL counts are no audit.
CREATE FUNCTION intake._impact(lost bigint, unknown bigint, is_current boolean) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN lost > 0 THEN 'loss' WHEN is_current AND unknown = 0 THEN 'none' ELSE 'unknown' END;

CREATE VIEW intake.failures AS
SELECT j.name AS job, coalesce(f.partition, a.partition) AS partition, f.kind, a.missing, a.unpublished, a.audited_at,
    intake._impact(a.missing + a.unpublished, a.unreadable + a.unlisted, a.audited_at >= f.failed_at) AS impact,
    f.detail, f.failed_at, f.resolved_at, f.run_id AS run
FROM intake._failure f
FULL JOIN (SELECT * FROM intake._audit n WHERE n.is_newest) a ON (a.job_id, a.partition) = (f.job_id, f.partition)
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
