-- A run's counts by table. The job's own table has what is left of the run's totals, so most jobs store nothing here.

CREATE TABLE intake._tally (
    run_id bigint,
    output text,
    inserted bigint NOT NULL DEFAULT 0,
    updated bigint NOT NULL DEFAULT 0,
    unchanged bigint NOT NULL DEFAULT 0,
    duplicates bigint NOT NULL DEFAULT 0,
    rejected bigint NOT NULL DEFAULT 0,
    skipped bigint NOT NULL DEFAULT 0,
    deleted bigint NOT NULL DEFAULT 0,
    outdated bigint NOT NULL DEFAULT 0,
    CONSTRAINT _tally_pkey PRIMARY KEY (run_id, output)
) WITH (fillfactor = 50);

-- See the extension's jobs/counts.rs.
CREATE TYPE intake._counts AS (
    inserted bigint, updated bigint, unchanged bigint, duplicates bigint, rejected bigint, skipped bigint,
    deleted bigint, tombstones bigint, batches bigint, timeouts bigint, outdated bigint
);

CREATE FUNCTION intake._add_tally(run bigint, output text, counts intake._counts) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    newest tid;
BEGIN
    -- See newest.sql.
    LOOP
        SELECT t.ctid INTO newest FROM intake._tally t WHERE t.run_id = run AND t.output BETWEEN output AND output
        ORDER BY t.output DESC LIMIT 1 FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO intake._tally (run_id, output) VALUES (run, output) ON CONFLICT DO NOTHING;
    END LOOP;
    UPDATE intake._tally t
    SET inserted = t.inserted + counts.inserted, updated = t.updated + counts.updated,
        unchanged = t.unchanged + counts.unchanged, duplicates = t.duplicates + counts.duplicates,
        rejected = t.rejected + counts.rejected, skipped = t.skipped + counts.skipped,
        deleted = t.deleted + counts.deleted, outdated = t.outdated + counts.outdated
    WHERE t.ctid = newest;
END
$$;

CREATE VIEW intake.run_tables AS
SELECT r.id AS run, j.name AS job, nullif(t.output, '') AS name, o.target::regclass, t.inserted::bigint,
    t.updated::bigint, t.unchanged::bigint, t.duplicates::bigint, t.rejected::bigint, t.skipped::bigint,
    t.deleted::bigint, t.outdated::bigint
FROM intake._run r JOIN intake._job j ON j.id = r.job_id CROSS JOIN LATERAL (
    SELECT l.output, l.inserted, l.updated, l.unchanged, l.duplicates, l.rejected, l.skipped, l.deleted, l.outdated
    FROM intake._tally l WHERE l.run_id = r.id
    UNION ALL
    SELECT '', r.inserted - coalesce(sum(l.inserted), 0), r.updated - coalesce(sum(l.updated), 0),
        r.unchanged - coalesce(sum(l.unchanged), 0), r.duplicates - coalesce(sum(l.duplicates), 0),
        r.rejected - coalesce(sum(l.rejected), 0), r.skipped - coalesce(sum(l.skipped), 0),
        r.deleted - coalesce(sum(l.deleted), 0), r.outdated - coalesce(sum(l.outdated), 0)
    FROM intake._tally l WHERE l.run_id = r.id
) t LEFT JOIN intake._output o ON (o.job_id, o.name) = (j.id, t.output)
-- 0.1.0 did not count by table.
WHERE r.tick_at IS NOT NULL;
COMMENT ON VIEW intake.run_tables IS 'What each run did to each of its job''s tables.';
