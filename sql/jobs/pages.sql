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
    skipped bigint,
    outdated bigint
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
SELECT p.run_id AS run, j.name AS job, p.number,
    CASE WHEN intake._is_own(j.owner) THEN p.partition
        ELSE (SELECT n.shown FROM intake._public_names n WHERE (n.job_id, n.name) = (j.id, p.partition))
    END AS partition,
    p.received, p.written, p.batch_size, p.timeouts, p.took, p.pause, p.pause_reason, p.applied_at
FROM intake._page p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id
WHERE p.number > r.pages - 1000;
COMMENT ON VIEW intake.pages IS 'The timing of the last 1,000 pages of each recent run.';

CREATE FUNCTION intake._forget_pages(run bigint, first bigint, last bigint) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM intake._page p WHERE p.run_id = run AND p.number BETWEEN first AND last
$$;
