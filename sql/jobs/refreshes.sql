-- A refresh is first a request, which its caller only inserts, and so waits for nobody. A collector turns it into the
-- partition's refreshed_at, and it is met by a pass that begins after that.

-- A partition of NULL stands for all.
CREATE TABLE intake._refresh_request (
    job_id integer NOT NULL,
    id uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid(),
    partition text,
    asked_at timestamptz NOT NULL,
    PRIMARY KEY (job_id, id)
);

CREATE FUNCTION intake._refresh(job text, partition text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted intake._job := intake._named_job(job);
BEGIN
    IF wanted.target_name IS NULL THEN
        PERFORM intake._fail('feature_not_supported', format('job "%s" has no table', job),
            'Refresh a job that reads a source.');
    ELSIF partition IS NOT NULL AND wanted.settings ->> 'each_case' IS NOT NULL THEN
        PERFORM intake._fail('feature_not_supported', format('job "%s" asks case by case', job),
            'Refresh the whole job.');
    ELSIF octet_length(partition) NOT BETWEEN 1 AND 1100 THEN
        PERFORM intake._fail('invalid_parameter_value', 'partition must have 1 to 1100 bytes', 'Give NULL for all.');
    ELSIF wanted.listed_from IS DISTINCT FROM 'relation' THEN
        PERFORM intake._require_partition(wanted.id, job, partition);
    END IF;
    INSERT INTO intake._refresh_request (job_id, partition, asked_at) VALUES (wanted.id, partition, intake._now());
    -- Transactions that notify commit one after another, and cannot be prepared. So only one at a time does, and a
    -- collector finds the requests of the others at its next look.
    IF current_setting('max_prepared_transactions') = '0'
        AND pg_try_advisory_xact_lock(intake._lock_class('refresh'), 0)
    THEN
        PERFORM pg_notify('intake_refresh', '');
    END IF;
    IF partition IS NOT NULL THEN
        RETURN 1;
    END IF;
    RETURN count(*) FROM intake._partition p WHERE p.job_id = wanted.id AND p.unlisted_at IS NULL AND NOT p.is_final;
END
$$;

CREATE FUNCTION intake.refresh(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_emitter';
COMMENT ON FUNCTION intake.refresh
IS 'Makes one partition, or all of a job''s, due once this transaction commits. Returns how many that are.';

CREATE FUNCTION intake._has_requests(job_id integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM intake._refresh_request r WHERE r.job_id = job_id);
END
$$;

-- Comes before the job's list is read, so that the list is no older than these requests.
CREATE FUNCTION intake._take_requests(job_id integer) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    names text[];
BEGIN
    WITH taken AS (DELETE FROM intake._refresh_request r WHERE r.job_id = job_id RETURNING r.partition)
    SELECT ARRAY(SELECT DISTINCT t.partition FROM taken t) INTO names;
    RETURN names;
END
$$;

-- Whatever completes a failed pass that began after the refresh will meet it.
CREATE FUNCTION intake._has_met_refresh(p intake._partition) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN p.unlisted_at IS NOT NULL
    OR p.state IN ('complete', 'failed') AND coalesce(p.pass_started_at BETWEEN p.refreshed_at AND p.settled_at, false);

-- One that has failed since is left to the job's retries.
CREATE FUNCTION intake._awaits_refresh(p intake._partition) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN NOT (intake._has_met_refresh(p) OR p.state = 'failed' AND p.settled_at >= p.refreshed_at);

-- The functions below ask for the order that only the index of refreshed partitions gives; see rejects.sql.

CREATE FUNCTION intake._refreshed_ids(run intake._run) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT p.id FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.refreshed_at > run.refreshes_after AND p.refreshed_at <= run.started_at
          AND intake._awaits_refresh(p)
        ORDER BY p.job_id, p.refreshed_at);
END
$$;

-- The refreshes up to this time belong to a run that is going on.
CREATE FUNCTION intake._refreshes_taken_until(job_id integer) RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN coalesce(max(r.started_at), '-infinity') FROM intake._run r
    WHERE r.job_id = job_id AND r.outcome = 'running' AND CASE WHEN r.is_refresh THEN intake._is_live(r.id) END;
END
$$;

-- Whether a partition awaits a refresh that no run has taken, and can be claimed.
CREATE FUNCTION intake._has_refreshes(job_id integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    after timestamptz := intake._refreshes_taken_until(job_id);
BEGIN
    PERFORM FROM intake._partition p
    WHERE p.job_id = job_id AND p.refreshed_at > after AND intake._awaits_refresh(p)
      AND (p.claimed_by IS NULL OR NOT intake._is_live(p.claimed_by)) AND (p.id, p.revision) NOT IN (
          SELECT r.partition_id, r.revision FROM intake._reservation r
          WHERE r.job_id = job_id AND r.run_id IN (SELECT l.id FROM intake._live_run l))
    ORDER BY p.job_id, p.refreshed_at LIMIT 1;
    RETURN FOUND;
END
$$;

-- The next job, by id, that has a request or a refreshed partition.
CREATE FUNCTION intake._next_refreshed_job(after integer) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
BEGIN
    RETURN least(
        (SELECT r.job_id FROM intake._refresh_request r WHERE r.job_id > after ORDER BY r.job_id LIMIT 1),
        (SELECT p.job_id FROM intake._partition p WHERE p.job_id > after AND p.refreshed_at IS NOT NULL
         ORDER BY p.job_id, p.refreshed_at LIMIT 1));
END
$$;
