CREATE VIEW intake.runs AS
SELECT r.id, j.name AS job, CASE WHEN s.is_gone THEN 'abandoned' ELSE r.outcome::text END AS outcome,
    CASE WHEN s.is_gone OR r.outcome = 'abandoned' THEN 'its connection is gone'
        WHEN s.is_own THEN r.reason
        ELSE coalesce((
            SELECT format('partition "%s" failed: %s', f.shown, coalesce(f.detail, f.kind))
            FROM intake._seen_failure f WHERE f.run_id = r.id ORDER BY f.id LIMIT 1
        ), r.deferral, intake._shown_failure(false, r.reason)) END AS reason,
    r.pages,
    r.inserted + r.updated + r.unchanged + r.outdated + r.duplicates + r.rejected + r.skipped + r.tombstones AS fetched,
    r.inserted, r.updated, r.unchanged, r.duplicates, r.rejected,
    CASE WHEN s.is_own THEN r.unknown_fields END AS unknown_fields, r.followup::text,
    r.started_at, CASE WHEN s.is_gone THEN r.seen_at ELSE r.finished_at END AS finished_at,
    r.deleted, r.partitions_completed, r.partitions_failed, r.is_repair AS repair, r.masked,
    ARRAY(SELECT intake._shown(s.is_own, d.value) FROM pg_catalog.jsonb_each_text(r.doubts) d
        WHERE d.value IS NOT NULL ORDER BY d.key) AS warnings,
    r.pending, r.skipped, r.outdated, r.is_refresh AS refresh
FROM intake._run r JOIN intake._job j ON j.id = r.job_id, LATERAL (
    SELECT r.outcome = 'running' AND r.id NOT IN (SELECT l.id FROM intake._live_run l), intake._is_own(j.owner)
) s(is_gone, is_own);
COMMENT ON VIEW intake.runs IS 'Each attempt at a job: how far it got, and why it ended.';

-- Timings and probes are kept for a job's last 100 runs, and so are refreshes with nothing to tell. It is cheaper to
-- delete those by tens.
CREATE FUNCTION intake._forget_old_details(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    old bigint[];
    uneventful bigint[];
BEGIN
    SELECT array_agg(r.id), array_agg(r.id) FILTER (WHERE r.is_refresh AND r.outcome = 'completed' AND r.rejected = 0)
    INTO old, uneventful
    FROM (SELECT * FROM intake._run l WHERE l.job_id = job_id ORDER BY l.id DESC OFFSET 99 LIMIT 20) r
    WHERE r.outcome <> 'running';
    IF old IS NULL THEN
        RETURN;
    ELSIF cardinality(uneventful) >= 10 OR uneventful[cardinality(uneventful)] = old[20] THEN
        DELETE FROM intake._run r WHERE r.id = ANY (uneventful)
          AND NOT EXISTS (SELECT FROM intake._reject x WHERE x.run_id = r.id AND x.is_open);
    END IF;
    DELETE FROM intake._page p WHERE p.run_id = ANY (old);
    DELETE FROM intake._probe p WHERE p.run_id = ANY (old);
END
$$;
