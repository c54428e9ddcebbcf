-- Locks the partition that a repair takes next. NULL if there is none.
CREATE TYPE intake._lossy AS (id bigint, audited_at timestamptz);

CREATE FUNCTION intake._lock_lossy(run bigint) RETURNS intake._lossy
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._reap_runs((intake._stored_run(run)).job_id);
    SELECT p.id, a.audited_at FROM intake._next_repair(intake._stored_run(run)) p
    JOIN intake._audit a ON (a.job_id, a.partition) = (p.job_id, p.name) AND a.is_newest;
$$;

CREATE FUNCTION intake._claim(run bigint, at_most integer) RETURNS intake.claim[]
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_claim';

CREATE FUNCTION intake._claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp ROWS 1 AS $$
BEGIN
    RETURN QUERY SELECT * FROM unnest(intake._claim(run, 1));
END
$$;

CREATE FUNCTION intake.claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.claim_partition IS 'Claims the next partition that is due; no row when there is none.';

CREATE FUNCTION intake._claim_partitions(run bigint, at_most integer) RETURNS SETOF intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp ROWS 100 AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF (at_most BETWEEN 1 AND 1000) IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'at_most must be 1 to 1000',
            'Take what you can read in a second, so that other runs get their share.');
    END IF;
    -- A reservation locks no row, so without this lock two runs could reserve the same partitions.
    PERFORM pg_advisory_xact_lock(intake._lock_class('reservation'), (own.job).id);
    RETURN QUERY SELECT * FROM unnest(intake._claim(run, at_most));
END
$$;

CREATE FUNCTION intake.claim_partitions(run bigint, at_most integer) RETURNS SETOF intake.claim
LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.claim_partitions
IS 'Claims up to so many partitions that are due, at little more than the cost of one; no row when there is none.';
