-- A run can reserve many partitions at the cost of one row. That only keeps other runs from fetching them too. A
-- reservation lasts until its partition is written to, and its token becomes a claim's on first use.

-- Dumps know it by this name.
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

CREATE FUNCTION intake._reservations(nonces uuid[]) RETURNS intake._lot[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT l FROM intake._lot l WHERE l.nonce = ANY (nonces));
END
$$;

-- Also drops those of the run's earlier ones that are used up.
CREATE FUNCTION intake._reserve(reservation intake._lot) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM intake._lot l WHERE (l.job_id, l.run_id) = (reservation.job_id, reservation.run_id) AND NOT EXISTS (
        SELECT FROM unnest(l.partitions, l.revisions) r(id, revision), LATERAL (
            SELECT FROM intake._partition p WHERE (p.id, p.revision) = (r.id, r.revision) OFFSET 0) holds);
    INSERT INTO intake._lot SELECT reservation.*;
END
$$;
