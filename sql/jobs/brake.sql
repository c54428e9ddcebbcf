-- Deletions that are held until an operator has looked at them.

-- What rows are held for: their own number, all that their run would delete, or being another partition's lines.
CREATE TYPE intake._hold_cause AS ENUM ('itself', 'run', 'shared');

-- case_key is empty for a partition's own pages.
CREATE TABLE intake._held_deletion (
    partition_id bigint,
    case_key text[] COLLATE "C",
    output text,
    unlisted bigint NOT NULL,
    in_scope bigint NOT NULL,
    reason text NOT NULL,
    held_at timestamptz NOT NULL,
    is_released boolean NOT NULL DEFAULT false,
    held_by bigint,
    cause intake._hold_cause NOT NULL DEFAULT 'itself',
    CONSTRAINT _held_deletion_pkey PRIMARY KEY (partition_id, case_key, output)
);

CREATE VIEW intake.held_deletions AS
SELECT p.job, p.shown AS partition,
    CASE WHEN p.is_own OR intake._may_read(o.target) THEN nullif(h.case_key, '{}') END COLLATE "default" AS case_key,
    o.target::regclass, h.unlisted, h.in_scope, h.reason, h.held_at, h.is_released AS released
FROM intake._seen_partition p,
    LATERAL (SELECT * FROM intake._held_deletion l WHERE l.partition_id = p.id OFFSET 0) h,
    LATERAL (SELECT l.target FROM intake._output l WHERE (l.job_id, l.name) = (p.job_id, h.output) OFFSET 0) o
-- Mostly there are none, and no partition need be read.
WHERE EXISTS (SELECT FROM intake._held_deletion);
COMMENT ON VIEW intake.held_deletions IS 'The rows that a pass would have deleted, and did not, by table.';

CREATE FUNCTION intake._release_deletions(job text, partition text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    released bigint;
BEGIN
    PERFORM intake._require_partition(owned, job, partition);
    WITH marked AS (
        UPDATE intake._held_deletion h SET is_released = true FROM intake._partition p
        WHERE p.id = h.partition_id AND p.job_id = owned AND p.unlisted_at IS NULL
          AND p.name = coalesce(partition, p.name)
        RETURNING h.unlisted
    )
    SELECT coalesce(sum(m.unlisted), 0) INTO released FROM marked m;
    RETURN released;
END
$$;

CREATE FUNCTION intake.release_deletions(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.release_deletions
IS 'Lets the next whole pass delete the rows that are held. Returns how many.';

-- See the extension's jobs/replace/brake.rs.
CREATE TYPE intake._held AS (
    output text, unlisted bigint, in_scope bigint, is_released boolean, is_shared boolean, is_of_this_run boolean,
    run jsonb
);

CREATE FUNCTION intake._holds(run bigint, partition_id bigint, case_key text) RETURNS intake._held[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT (h.output, h.unlisted, h.in_scope, h.is_released, h.cause = 'shared', (h.held_by = run) IS TRUE,
            CASE WHEN h.cause = 'run' THEN (intake._stored_run(h.held_by)).weights -> h.output END)::intake._held
        FROM intake._held_deletion h WHERE (h.partition_id, h.case_key) = ($2, $3::text[]))
$$;

CREATE FUNCTION intake._hold_deletion(
    run bigint, partition_id bigint, case_key text, output text, unlisted bigint, in_scope bigint, reason text,
    cause intake._hold_cause, adds boolean
) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM intake._held_deletion h
    WHERE (h.partition_id, h.case_key, h.output) = ($2, $3::text[], $4) AND (adds AND h.held_by = run) IS NOT TRUE;
    INSERT INTO intake._held_deletion AS h
    VALUES (partition_id, case_key::text[], output, unlisted, in_scope, reason, intake._now(), false, run, cause)
    ON CONFLICT ON CONSTRAINT _held_deletion_pkey DO UPDATE
    SET (unlisted, in_scope, cause)
        = (h.unlisted + excluded.unlisted, h.in_scope + excluded.in_scope, greatest(h.cause, excluded.cause));
$$;

CREATE FUNCTION intake._lessen_hold(run bigint, partition_id bigint, case_key text, output text, gone bigint)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._held_deletion h SET unlisted = greatest(h.unlisted - gone, 0)
    WHERE (h.partition_id, h.case_key, h.output) = ($2, $3::text[], $4) AND (h.is_released OR h.held_by <> run)
$$;
