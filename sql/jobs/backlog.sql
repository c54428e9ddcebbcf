CREATE VIEW intake.backlog AS
SELECT j.name AS job, p.total AS partitions, p.unfinished, p.failed, p.due,
    (SELECT f.is_owed FROM intake._owed_followup f WHERE f.job_id = j.id) AS followup_owed,
    -- A job that is only reported on has no run to note it.
    CASE WHEN r.id IS NULL AND p.unfinished = 0 THEN p.oldest ELSE j.completed_at END AS last_completed_at,
    (SELECT pg_catalog.count(*) FROM intake._run d
     WHERE d.job_id = j.id AND d.outcome = 'deferred' AND intake._stands_for_job(d) AND d.id > coalesce(
         (SELECT pg_catalog.max(b.id) FROM intake._run b
             WHERE b.job_id = j.id AND NOT (b.is_repair OR b.is_refresh)
               AND (b.has_begun OR b.outcome = 'completed')), 0)
    ) AS deferred_in_a_row,
    r.id AS last_run, r.outcome AS last_outcome, r.reason AS last_reason, r.deleted AS last_deleted,
    (SELECT coalesce(pg_catalog.sum(h.unlisted), 0)::bigint FROM intake.held_deletions h WHERE h.job = j.name)
        AS held_deletions,
    coalesce(p.pending_deletions, 0) AS pending_deletions, p.unsteady,
    (SELECT pg_catalog.count(*) FROM intake._run f
     WHERE f.job_id = j.id AND NOT (f.is_repair OR f.is_refresh)
       AND (f.outcome IN ('failed', 'abandoned')
           OR f.outcome = 'incomplete' AND (f.partitions_failed > 0 OR f.unproven IS NOT NULL))
       AND f.id > coalesce(
           (SELECT pg_catalog.max(c.id) FROM intake._run c
            WHERE c.job_id = j.id AND NOT (c.is_repair OR c.is_refresh) AND c.outcome = 'completed'), 0)
    ) AS failed_in_a_row,
    j.changed_at AS last_changed_at, (SELECT n.due_at FROM intake._next_due n WHERE n.job_id = j.id) AS next_due_at,
    (SELECT pg_catalog.count(*) FROM intake._reject x WHERE x.job_id BETWEEN j.id AND j.id AND x.is_open)
        AS open_rejects
FROM intake._job j
CROSS JOIN LATERAL (
    SELECT pg_catalog.count(*) AS total,
        pg_catalog.count(*) FILTER (WHERE state IN ('new', 'open', 'failed')) AS unfinished,
        pg_catalog.count(*) FILTER (WHERE state = 'failed') AS failed, pg_catalog.count(*) FILTER (WHERE due) AS due,
        pg_catalog.min(completed_at) AS oldest,
        pg_catalog.sum(pending_deletions)::bigint AS pending_deletions, pg_catalog.count(unsteady) AS unsteady
    FROM intake.partitions WHERE job = j.name
) p
LEFT JOIN LATERAL (
    SELECT * FROM intake.runs l WHERE l.id = (
        SELECT pg_catalog.max(m.id) FROM intake._run m
        WHERE m.job_id = j.id AND intake._stands_for_job(m))
    OFFSET 0
) r ON true;
COMMENT ON VIEW intake.backlog
IS 'For each job: what is left, when it was last complete, and how many runs in a row were deferred or failed.';
