CREATE VIEW intake._judged_failure AS
SELECT j.name AS job, p.id AS partition_id, p.unlisted_at,
    CASE WHEN j.is_own THEN x.partition ELSE intake._public_name(p.id, p.name, p.variables, j.settings) END AS shown,
    x.kind, CASE WHEN i.impact <> 'unknown' THEN x.missing END AS missing,
    CASE WHEN i.impact <> 'unknown' THEN x.unpublished END AS unpublished,
    x.audited_at, i.impact, x.detail, x.failed_at, x.resolved_at, x.run_id, x.url, x.request, x.status, x.host
FROM intake._seen_job j CROSS JOIN LATERAL (
    SELECT * FROM (SELECT * FROM intake._seen_failure l WHERE l.job_id BETWEEN j.id AND j.id) f
    FULL JOIN (
        SELECT l.partition, l.missing, l.unpublished, l.unreadable, l.unlisted, l.audited_at FROM intake._audit l
        WHERE l.job_id BETWEEN j.id AND j.id AND l.is_newest
    ) a USING (partition)
    WHERE f.id IS NOT NULL OR a.missing + a.unpublished > 0 OFFSET 0
) x LEFT JOIN LATERAL (
    SELECT * FROM intake._partition l WHERE (l.job_id, l.name) = (j.id, x.partition) OFFSET 0) p ON true,
LATERAL (SELECT intake._impact(x.missing + x.unpublished, x.unreadable + x.unlisted,
    x.audited_at >= x.failed_at AND NOT intake._has_lapsed(x.audited_at, j.resolved, p.is_final, p.final_after)
    AND NOT EXISTS (SELECT FROM intake._audit_failure l WHERE (l.job_id, l.partition) = (j.id, x.partition) OFFSET 0)
)) i(impact);

CREATE VIEW intake.failures AS
SELECT job, shown AS partition, kind, missing, unpublished, audited_at, impact, detail, failed_at, resolved_at,
    run_id AS run, url, request, status, host
FROM intake._judged_failure;
COMMENT ON VIEW intake.failures
IS 'Each failure beside its partition''s newest audit, and each loss that has no failure.';

CREATE VIEW intake.open_failures AS
SELECT DISTINCT ON (job, shown, partition_id) job, shown AS partition, kind, missing, unpublished, audited_at, impact,
    detail, failed_at, resolved_at, run_id AS run, url, request, status, host
FROM intake._judged_failure
WHERE partition_id IS NOT NULL AND unlisted_at IS NULL AND (resolved_at IS NULL OR impact = 'loss')
ORDER BY job, shown, partition_id, failed_at DESC;
COMMENT ON VIEW intake.open_failures
IS 'The newest row of intake.failures for each partition that still fails or has loss.';
