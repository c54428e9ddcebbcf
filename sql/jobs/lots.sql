-- A lot is partitions that a run has reserved together, at the cost of one row. It only keeps other runs from fetching
-- them too. A reservation lasts until its partition is written to, and its token becomes a claim's on first use.

CREATE TABLE intake._lot (
    nonce uuid PRIMARY KEY,
    job_id integer NOT NULL,
    run_id bigint NOT NULL,
    reserved_at timestamptz NOT NULL,
    partitions bigint[] NOT NULL,
    revisions integer[] NOT NULL
);
CREATE INDEX ON intake._lot (job_id);

-- A reservation is valid only while its partition still has the revision given here.
CREATE VIEW intake._reservation AS
SELECT l.nonce, l.job_id, l.run_id, l.reserved_at, r.partition_id, r.revision
FROM intake._lot l, ROWS FROM (pg_catalog.unnest(l.partitions), pg_catalog.unnest(l.revisions))
    r(partition_id, revision);

-- Each partition that a run has claimed or reserved.
CREATE VIEW intake._holding AS
SELECT p.job_id, p.claimed_by AS run_id, p.name, p.state FROM intake._partition p WHERE p.claimed_by IS NOT NULL
UNION ALL
SELECT r.job_id, r.run_id, p.name, p.state FROM intake._reservation r, LATERAL (
    SELECT s.name, s.state FROM intake._partition s WHERE (s.id, s.revision) = (r.partition_id, r.revision) OFFSET 0) p;

-- Whether no page of a pass has been applied.
CREATE FUNCTION intake._is_at_its_start(p intake._partition) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN p.checkpoint IS NULL AND p.pass_evidence IS NULL AND p.records_by_output = '{}'
    AND coalesce(p.pass_stage = 'reading', true);

CREATE FUNCTION intake._drop_used_lots(own intake._own_run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM intake._lot l WHERE (l.job_id, l.run_id) = ((own.job).id, (own.run).id) AND NOT EXISTS (
        SELECT FROM unnest(l.partitions, l.revisions) r(id, revision), LATERAL (
            SELECT FROM intake._partition p WHERE (p.id, p.revision) = (r.id, r.revision) OFFSET 0) holds);
END
$$;

-- A session finds all that is due for a run at once, and keeps the ids in order. They are only candidates: each is
-- looked at again when it is claimed.
CREATE FUNCTION intake._queue_first(run bigint, partitions bigint[]) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_queue_first';

CREATE FUNCTION intake._dequeue(run bigint, at_most integer) RETURNS bigint[]
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_dequeue';
