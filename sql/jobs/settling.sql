-- A partition that is complete, or with case_key a list that has been weighed; see the extension's jobs/ledger.rs.
CREATE TYPE intake._settled AS (
    partition_id bigint, case_key text, partition text, is_weighed boolean, replaced text[], began timestamptz
);

-- Closes the failures, holds, candidates and rejects that these have left behind.
CREATE FUNCTION intake._note_settled(job_id integer, settled intake._settled[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._failure f SET resolved_at = intake._now()
    WHERE f.job_id = job_id AND f.resolved_at IS NULL
      AND f.partition = ANY (ARRAY(SELECT s.partition FROM unnest(settled) s));
    -- Every pass weighs its lines, and a partition cannot complete while any are held.
    DELETE FROM intake._held_deletion h USING unnest(settled) s
    WHERE h.partition_id = s.partition_id AND h.case_key = coalesce(s.case_key::text[], h.case_key)
      AND (s.is_weighed OR EXISTS (
          SELECT FROM intake._output o WHERE (o.job_id, o.name) = (job_id, h.output) AND o.parent IS NOT NULL));
    DELETE FROM intake._candidate c USING unnest(settled) s
    WHERE (c.partition_id, c.case_key) = (s.partition_id, coalesce(s.case_key, '{}')) AND s.is_weighed;
    PERFORM intake._close_unlisted_rejects(job_id, s.partition, s.replaced, s.began) FROM unnest(settled) s
    WHERE s.replaced <> '{}' AND EXISTS (SELECT FROM intake._reject x WHERE x.job_id = job_id AND x.is_open);
END
$$;
