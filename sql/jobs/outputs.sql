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
    IF intake._mark_basis(before.settings, before.columns) IS DISTINCT FROM intake._mark_basis(settings, columns) THEN
        PERFORM intake._forget_marks(job_id);
        PERFORM intake._reset_partitions(job_id, ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = job_id));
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
        SELECT coalesce(max(e.place) + 1, 0) FROM intake._output e WHERE e.job_id = job_id),
        target, key, columns, settings)
    ON CONFLICT ON CONSTRAINT _output_pkey DO UPDATE
    SET (target, key, columns, settings) = (target, key, columns, settings),
        (batch_size, fields, fields_since) = (SELECT o.batch_size, o.fields, o.fields_since WHERE o.target = target);
END
$$;

-- The tables of define_also and the child tables share one namespace within a job.
CREATE FUNCTION intake._require_free_name(job intake._job, name text, is_child boolean) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_name('name', name);
    SELECT intake._fail('duplicate_object',
        format('job "%s" has a %s named "%s"', job.name, CASE WHEN is_child THEN 'table of also' ELSE 'child' END,
            o.name),
        'Choose another name.')
    FROM intake._output o
    WHERE (o.job_id, o.name) = (job.id, _require_free_name.name) AND (o.parent IS NULL) = is_child;
$$;

CREATE FUNCTION intake._define_also(job text, name text, target regclass, key text[], columns jsonb, settings jsonb)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._validate_output(target, '[]', key, columns, settings);
    SELECT intake._require_free_name(intake._own_job(job), name, false), intake._settings('also', settings);
    SELECT intake._store_output((intake._own_job(job)).id, name, target, key, columns,
        coalesce(nullif(settings, 'null'), '{}'));
$$;

CREATE FUNCTION intake.define_also(
    job text, name text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL,
    settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.define_also IS 'Gives a job one more table, which apply_page writes in the same commit.';

-- The settings of a job that are about its own table, and that its other tables do not inherit.
CREATE FUNCTION intake._own_settings() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{replace,since,skip_when,delete_when,soft_delete}'::text[];

-- The settings that one table is written with. context is for the extension's jobs/context.rs.
CREATE FUNCTION intake._output_settings(job intake._job, o intake._output, context jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    children jsonb;
BEGIN
    SELECT coalesce(jsonb_agg(jsonb_build_object('name', c.name, 'target', c.target::oid::bigint, 'records', c.records,
        'parent', c.link, 'key', c.key, 'columns', c.columns, 'settings', intake._output_settings(job, c, '{}'))
        ORDER BY c.place), '[]')
    INTO children FROM intake._output c WHERE (c.job_id, c.parent) = (o.job_id, o.name);
    RETURN job.settings - intake._own_settings() || o.settings
        || jsonb_build_object('context',
            context || jsonb_build_object('children', children, 'parent', coalesce(o.link, '{}')));
END
$$;
