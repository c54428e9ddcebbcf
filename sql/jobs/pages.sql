CREATE TYPE intake.page_result AS (
    action text,
    wait interval,
    reason text,
    applied boolean,
    token text,
    received bigint,
    inserted bigint,
    updated bigint,
    unchanged bigint,
    duplicates bigint,
    rejected bigint,
    deleted bigint,
    batches bigint,
    timeouts bigint,
    unknown_fields text[],
    deleting boolean,
    next_record bigint,
    skipped bigint
);
COMMENT ON TYPE intake.page_result IS 'What a page did, and what to do next: continue, wait, stop or stale.';

CREATE TABLE intake._page (
    run_id bigint,
    number bigint,
    partition text NOT NULL,
    received bigint NOT NULL,
    written bigint NOT NULL,
    batch_size integer NOT NULL,
    timeouts bigint NOT NULL,
    took interval NOT NULL,
    pause interval NOT NULL,
    pause_reason text,
    applied_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, number)
);

CREATE VIEW intake.pages AS
SELECT p.run_id AS run, j.name AS job, p.number, p.partition, p.received, p.written, p.batch_size, p.timeouts, p.took,
    p.pause, p.pause_reason, p.applied_at
FROM intake._page p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id;
COMMENT ON VIEW intake.pages IS 'The timing of the last 1,000 pages of each recent run.';

-- These two are described by the extension's jobs/counts.rs and jobs/ledger.rs.
CREATE TYPE intake._counts AS (
    inserted bigint, updated bigint, unchanged bigint, duplicates bigint, rejected bigint, skipped bigint,
    deleted bigint, tombstones bigint, batches bigint, timeouts bigint
);

CREATE TYPE intake._work AS (
    counts intake._counts, pages bigint, masked bigint, pending bigint, completed bigint, failed bigint,
    outages_in_a_row integer, unknown_fields text[], reason text, has_begun boolean, has_worked boolean
);

CREATE FUNCTION intake._first_names(names text[]) RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT DISTINCT left(n, 200) FROM unnest(names) n ORDER BY 1 LIMIT 1000);

-- Adds a call's work to its run and its job. Gives how many pages the run then has.
CREATE FUNCTION intake._count_work(run bigint, work intake._work, warnings jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    newest tid := intake._lock_run(run);
    moment timestamptz := intake._now();
    c intake._counts := work.counts;
    has_changed boolean := c.inserted + c.updated + c.deleted > 0;
    job integer;
    total bigint;
BEGIN
    UPDATE intake._run r
    SET pages = r.pages + work.pages, inserted = r.inserted + c.inserted, updated = r.updated + c.updated,
        unchanged = r.unchanged + c.unchanged, duplicates = r.duplicates + c.duplicates,
        rejected = r.rejected + c.rejected, skipped = r.skipped + c.skipped, deleted = r.deleted + c.deleted,
        tombstones = r.tombstones + c.tombstones, masked = r.masked + work.masked, pending = r.pending + work.pending,
        partitions_completed = r.partitions_completed + work.completed,
        partitions_failed = r.partitions_failed + work.failed, outages_in_a_row = work.outages_in_a_row,
        reason = coalesce(r.reason, work.reason), has_begun = r.has_begun OR work.has_begun, seen_at = moment,
        worked_at = CASE WHEN work.has_worked THEN moment ELSE r.worked_at END,
        doubts = CASE WHEN warnings = '{}' THEN r.doubts ELSE r.doubts || warnings END,
        unknown_fields = CASE WHEN r.unknown_fields @> work.unknown_fields THEN r.unknown_fields
            ELSE intake._first_names(r.unknown_fields || work.unknown_fields) END
    WHERE r.ctid = newest RETURNING r.job_id, r.pages INTO job, total;
    IF has_changed OR work.completed > 0 THEN
        newest := intake._lock_job(job);
        UPDATE intake._job j
        SET completions = j.completions + work.completed, changes = j.changes + has_changed::integer,
            changed_at = CASE WHEN has_changed THEN moment ELSE j.changed_at END
        WHERE j.ctid = newest;
    END IF;
    RETURN total;
END
$$;

-- Pages that were written together have one row, with the number of the last.
CREATE FUNCTION intake._log_page(
    run bigint, number bigint, partition text, work intake._work, batch_size integer, took interval, pause interval,
    pause_reason text
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    c intake._counts := work.counts;
BEGIN
    INSERT INTO intake._page VALUES (run, number, partition,
        c.inserted + c.updated + c.unchanged + c.duplicates + c.rejected + c.skipped + c.tombstones,
        c.inserted + c.updated + c.deleted, batch_size, c.timeouts, took, coalesce(pause, '0'), pause_reason,
        intake._now());
    IF number > 1000 THEN
        DELETE FROM intake._page p
        WHERE p.run_id = run AND p.number BETWEEN number - work.pages - 999 AND number - 1000;
    END IF;
END
$$;
