-- Marks, final windows, versions and editions belong to one question and one table. See also the extension's
-- jobs/witnesses.rs.

CREATE FUNCTION intake._forget_progress(job_id integer, why text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._job j SET forgotten = why WHERE j.id = job_id AND EXISTS (
        SELECT FROM intake._partition p WHERE p.job_id = job_id
          AND (p.is_final OR num_nonnulls(p.mark, p.pass_version, p.edition, p.checkpoint) > 0));
    PERFORM intake._forget_marks(job_id);
    PERFORM intake._reset_partitions(job_id, ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = job_id));
    DELETE FROM intake._written w WHERE w.job_id = job_id;
END
$$;

CREATE FUNCTION intake._forget_unless_kept(job_id integer, why text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._forget_progress(job_id, why)
    WHERE NOT (intake._stored_job(job_id)).settings @> '{"keep_progress": true}'
$$;

-- Whether the job has read records that it does not mean to read again soon.
CREATE FUNCTION intake._has_progress(job_id integer) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM intake._partition p JOIN intake._job j ON j.id = p.job_id
        WHERE j.id = _has_progress.job_id AND (p.is_final OR num_nonnulls(p.mark, p.pass_version, p.checkpoint) > 0
            OR p.state = 'complete' AND j.settings ->> 'refresh_every' IS NOT NULL))
$$;

CREATE FUNCTION intake._witnesses(job_id integer, output text) RETURNS jsonb LANGUAGE sql
RETURN (SELECT o.witnesses FROM intake._output o WHERE (o.job_id, o.name) = (_witnesses.job_id, output));

-- What is NULL stays as it is. False if another run has only just noted the same loss, and so has dealt with it.
CREATE FUNCTION intake._note_testimony(
    job_id integer, output text, storage bigint, is_lost boolean, witnesses jsonb, moment timestamptz
) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    UPDATE intake._output o
    SET storage = coalesce(storage, o.storage),
        witnesses = coalesce(witnesses, CASE WHEN NOT is_lost THEN o.witnesses END),
        witnessed_at = CASE WHEN witnesses IS NOT NULL THEN moment WHEN NOT is_lost THEN o.witnessed_at END
    WHERE (o.job_id, o.name) = (job_id, output) AND (is_lost AND storage = o.storage) IS NOT TRUE;
    RETURN FOUND;
END
$$;

-- Says which table of the job's has lost its rows, or is NULL.
CREATE FUNCTION intake._find_loss(job intake._job, has_crashed boolean) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_find_loss';

-- The jobs that have looked at their unlogged tables since the last crash, which empties this one too.
CREATE UNLOGGED TABLE intake._since_crash (job_id integer PRIMARY KEY);

CREATE FUNCTION intake._check_tables(job intake._job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    has_crashed boolean;
BEGIN
    INSERT INTO intake._since_crash
    WITH RECURSIVE tables(id) AS (
        SELECT o.target::oid FROM intake._output o WHERE o.job_id = job.id
        UNION SELECT i.inhrelid FROM tables t JOIN pg_inherits i ON i.inhparent = t.id
    )
    SELECT job.id FROM tables t WHERE (SELECT c.relpersistence FROM pg_class c WHERE c.oid = t.id) = 'u' LIMIT 1
    ON CONFLICT DO NOTHING;
    has_crashed := FOUND;
    PERFORM intake._forget_unless_kept(job.id, why) FROM intake._find_loss(job, has_crashed) why WHERE why IS NOT NULL;
END
$$;
