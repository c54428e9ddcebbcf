-- Checks the key, the column rules and the settings against the table, as the invoker.
CREATE FUNCTION intake._validate_output(target regclass, records text, key text[], columns jsonb, settings jsonb)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_validate_output';

CREATE FUNCTION intake._key_columns(target regclass, records text, key text[], columns jsonb, settings jsonb)
RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'intake_key_columns';

CREATE FUNCTION intake._store_output(
    job_id integer, name text, target regclass, key text[], columns jsonb, settings jsonb
)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    before intake._output;
    partitions bigint[];
BEGIN
    SELECT * INTO before FROM intake._output o WHERE (o.job_id, o.name) = (job_id, name);
    IF (before.target, before.key, before.columns, before.settings)
        IS NOT DISTINCT FROM (target, key, columns, settings)
    THEN
        RETURN;
    END IF;
    -- What was read for another table, key or scope says nothing about this one.
    IF (before.target, before.key, intake._scope_of(before.settings))
        IS DISTINCT FROM (target, key, intake._scope_of(settings))
    THEN
        partitions := ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = job_id);
        PERFORM intake._reset_partitions(job_id, partitions);
        DELETE FROM intake._scope s WHERE (s.job_id, s.output) = (job_id, name);
        DELETE FROM intake._held_deletion h WHERE h.partition_id = ANY (partitions) AND h.output = name;
    ELSIF before.settings -> 'replace' IS DISTINCT FROM settings -> 'replace' THEN
        -- What is pending was weighed against another brake.
        PERFORM intake._reset_partitions(job_id, ARRAY(
            SELECT p.id FROM intake._partition p WHERE p.job_id = job_id AND p.pass_stage = 'deleting'));
    END IF;
    INSERT INTO intake._output AS o (job_id, name, place, target, key, columns, settings)
    VALUES (job_id, name, (
        SELECT count(*) FROM intake._output e WHERE e.job_id = job_id), target, key, columns, settings)
    ON CONFLICT ON CONSTRAINT _output_pkey DO UPDATE
    SET (target, key, columns, settings, batch_size)
        = (target, key, columns, settings, CASE WHEN o.target = target THEN o.batch_size END);
END
$$;

CREATE FUNCTION intake._define_also(job text, name text, target regclass, key text[], columns jsonb, settings jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._validate_output(target, '[]', key, columns, settings);
    SELECT intake._require_name('name', name), intake._settings('also', settings);
    SELECT intake._store_output((intake._own_job(job)).id, name, target, key, columns,
        coalesce(nullif(settings, 'null'), '{}'));
$$;

CREATE FUNCTION intake.define_also(
    job text, name text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL,
    settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.define_also IS 'Gives a job one more table, which apply_page writes in the same commit.';
