-- The faces of the one path that a page takes; see the extension's workflow/apply.rs.

CREATE FUNCTION intake.apply_page(
    token text, records text, checkpoint jsonb DEFAULT NULL, last boolean DEFAULT false,
    variables jsonb DEFAULT NULL, also text DEFAULT NULL, case_key text[] DEFAULT NULL,
    total bigint DEFAULT NULL, at_total boolean DEFAULT false, delete_later boolean DEFAULT false,
    doubts jsonb DEFAULT NULL, masked bigint DEFAULT 0, from_record bigint DEFAULT NULL, part_size bigint DEFAULT NULL,
    source_time timestamptz DEFAULT NULL, edition text DEFAULT NULL, envelope jsonb DEFAULT NULL,
    places jsonb DEFAULT NULL, replies integer DEFAULT 1, page_zero boolean DEFAULT false,
    corrections jsonb DEFAULT NULL, mark text DEFAULT NULL
) RETURNS intake.page_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_apply_page';
COMMENT ON FUNCTION intake.apply_page
IS 'Writes a page of records and moves the checkpoint, in one transaction and under the job''s permit.';

CREATE TYPE intake.pages_result AS (
    action text, wait interval, reason text, applied boolean[], received bigint, inserted bigint, updated bigint,
    unchanged bigint, skipped bigint, deleted bigint, token text
);
COMMENT ON TYPE intake.pages_result IS 'Which of the pages were written, what they did, and what to do next.';

CREATE FUNCTION intake.apply_pages(run bigint, records text[], pages jsonb, doubts jsonb DEFAULT NULL)
RETURNS intake.pages_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_apply_pages';
COMMENT ON FUNCTION intake.apply_pages
IS 'Writes whole partitions or cases, or the next pages of a list, in one transaction. Give the rest to apply_page.';

CREATE FUNCTION intake.delete_batch(token text) RETURNS intake.page_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_delete_batch';
COMMENT ON FUNCTION intake.delete_batch
IS 'Deletes the next batch of the rows that a pass did not list, under the job''s permit. The last one completes it.';

CREATE FUNCTION intake.complete_partition(token text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_complete_partition';
COMMENT ON FUNCTION intake.complete_partition
IS 'Ends a claim. Returns complete, failed, stale, or open if the partition is to be claimed again.';

CREATE FUNCTION intake.complete_unchanged(token text, edition text DEFAULT NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_complete_unchanged';
COMMENT ON FUNCTION intake.complete_unchanged
IS 'Completes a partition whose file still has the claim''s edition, and may give that a new name. Deletes nothing.';

CREATE FUNCTION intake.judge_error(sqlstate text, attempt integer DEFAULT 1) RETURNS intake.verdict
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_judge_error';
COMMENT ON FUNCTION intake.judge_error
IS 'After a call of this session has raised an error, says whether to wait and make it again, or to skip it.';

CREATE FUNCTION intake.record_failure(
    token text, kind text, detail text DEFAULT NULL, restart boolean DEFAULT false, status integer DEFAULT NULL,
    url text DEFAULT NULL, request text DEFAULT NULL, place text DEFAULT NULL
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_record_failure';
COMMENT ON FUNCTION intake.record_failure
IS 'Records a failure, after which this claim can neither move its checkpoint nor complete.';

CREATE FUNCTION intake.keep_values(token text, kept jsonb) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_keep_values';
COMMENT ON FUNCTION intake.keep_values
IS 'Stores values, such as an export''s id, with a pass. A claim that resumes it has each as before.NAME.';

CREATE FUNCTION intake.start_over(token text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_start_over';
COMMENT ON FUNCTION intake.start_over
IS 'Ends a claim whose checkpoint is of no use. The partition comes back, to be read from its first page.';
