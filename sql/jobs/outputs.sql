-- Checks the key, the column rules and the settings against the table, as the invoker. Only a child has a parent.
CREATE FUNCTION intake._validate_output(target regclass, key text[], columns jsonb, settings jsonb, parent jsonb)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_validate_output';

CREATE FUNCTION intake._key_columns(target regclass, key text[], columns jsonb, settings jsonb, parent jsonb)
RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME', 'intake_key_columns';

CREATE FUNCTION intake._history_table(target regclass, key text[], columns jsonb, settings jsonb, parent jsonb)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'intake_history_table';

-- A rule "$digest" keeps the columns that its table had at first, so that a new column changes no key.
CREATE FUNCTION intake._with_digested_columns(target regclass, columns jsonb, before intake._output) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((
        SELECT jsonb_set(columns, ARRAY[c.name], jsonb_build_object('from', '$digest', 'of', coalesce(
            CASE WHEN before.target = target THEN jsonb_path_query_first(before.columns, '$.*.of') END,
            (SELECT jsonb_agg(a.attname ORDER BY a.attnum) FROM pg_attribute a
             WHERE a.attrelid = target AND a.attnum > 0 AND NOT a.attisdropped AND a.attname <> c.name))))
        FROM jsonb_each(nullif(columns, 'null')) c(name, rule) WHERE c.rule IN ('"$digest"', '{"from": "$digest"}')
    ), columns)
$$;

CREATE FUNCTION intake._store_output(
    job_id integer, name text, target regclass, key text[], columns jsonb, settings jsonb
)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    before intake._output;
    stored intake._output;
    partitions bigint[];
BEGIN
    SELECT * INTO before FROM intake._output o WHERE (o.job_id, o.name) = (job_id, name);
    IF strpos(columns::text, '"$digest"') > 0 THEN
        columns := intake._with_digested_columns(target, columns, before);
        -- One of them may have been dropped.
        PERFORM intake._key_columns(target, key, columns, settings, before.link) WHERE before.columns = columns
            AND (before.target, before.key) IS NOT DISTINCT FROM (target, key);
    END IF;
    IF settings ->> 'history' IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('tables %s and %s have the same history, and would end each other''s versions',
                o.target::regclass, target),
            'Give each table a history of its own.')
        FROM intake._output o JOIN pg_class other ON other.oid = o.target, pg_class own
        WHERE o.settings ->> 'history' = settings ->> 'history' AND own.oid = target
          AND o.target <> target AND (o.job_id, o.name) <> (job_id, name)
          AND (own.relnamespace = other.relnamespace OR strpos(settings ->> 'history', '.') > 0);
    END IF;
    IF (before.target, before.key, before.columns, before.settings)
        IS NOT DISTINCT FROM (target, key, columns, settings)
    THEN
        RETURN;
    END IF;
    PERFORM intake._lock_job(job_id);
    SELECT * INTO before FROM intake._output o WHERE (o.job_id, o.name) = (job_id, name);
    PERFORM intake._move_changes(before.target, target)
    WHERE before.target IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = before.target);
    -- What a reserved partition was asked for follows from the definition.
    DELETE FROM intake._lot l WHERE l.job_id = job_id;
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
        DELETE FROM intake._candidate c WHERE c.partition_id = ANY (partitions) AND c.output = name;
        PERFORM intake._forget_peaks(partitions, name);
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
        (batch_size, fields, fields_since, storage, witnesses, witnessed_at) = (
            SELECT o.batch_size, o.fields, o.fields_since, o.storage, o.witnesses, o.witnessed_at
            WHERE o.target = target)
    RETURNING * INTO stored;
    PERFORM intake._require_sole_replacer(stored);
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
    SELECT intake._validate_output(target, key, columns, settings, NULL);
    SELECT intake._require_free_name(intake._own_job(job), name, false), intake._settings('also', settings);
    SELECT intake._store_output((intake._own_job(job)).id, name, target, key, columns,
        coalesce(nullif(settings, 'null'), '{}'));
$$;

CREATE FUNCTION intake.define_also(
    job text, name text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL,
    settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.define_also IS 'Gives a job one more table, which apply_page writes in the same commit.';

-- A digest of all that decides which rows a file gives.
CREATE FUNCTION intake._definition_digest(job_id integer) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT hashtextextended(coalesce(jsonb_agg(jsonb_build_array(o.name, o.key, o.columns,
            o.settings - '{question,keep_progress}'::text[], o.records, o.link, ARRAY(
                SELECT format('%s %s %s', a.attname, a.atttypid, a.atttypmod) FROM pg_attribute a
                WHERE a.attrelid = o.target AND a.attnum > 0 ORDER BY a.attnum)) ORDER BY o.place), '[]')::text, 0)
        FROM intake._output o WHERE o.job_id = job_id);
END
$$;

-- What this session last learned about the table. It is kept outside the transaction, which a failed page loses.
CREATE FUNCTION intake._take_batch_size(target regclass) RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_take_batch_size';

CREATE FUNCTION intake._save_batch_sizes(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH learned AS MATERIALIZED (
        SELECT o.name, intake._take_batch_size(o.target) AS size FROM intake._output o
        WHERE o.job_id = _save_batch_sizes.job_id
    )
    UPDATE intake._output o SET batch_size = l.size FROM learned l
    WHERE (o.job_id, o.name) = (_save_batch_sizes.job_id, l.name) AND l.size <> coalesce(o.batch_size, 0);
END
$$;
