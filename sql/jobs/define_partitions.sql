-- What a job's partitions are.

-- Reads the partitions argument. NULL stands for one partition with no name of its own.
CREATE FUNCTION intake._listed_partitions(partitions jsonb)
RETURNS TABLE (name text, place bigint, variables jsonb, version text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wrong jsonb;
BEGIN
    IF partitions IS NULL THEN
        RETURN QUERY SELECT NULL, 1::bigint, '{}'::jsonb, NULL;
        RETURN;
    END IF;
    IF jsonb_typeof(partitions) <> 'array' THEN
        wrong := partitions;
    ELSE
        SELECT e INTO wrong FROM jsonb_array_elements(partitions) e
        WHERE jsonb_typeof(coalesce(e -> 'name', e)) NOT IN ('string', 'number')
           OR octet_length(coalesce(e -> 'name', e) #>> '{}') NOT BETWEEN 1 AND 1000
           OR jsonb_typeof(e -> 'columns') <> 'object'
           OR CASE WHEN jsonb_typeof(e) = 'object' THEN e - '{name,columns,version}'::text[] <> '{}' END
        LIMIT 1;
    END IF;
    IF wrong IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value', format('invalid partition: %s', left(wrong::text, 200)),
            'Give an array of names of 1 to 1000 bytes, or of objects with "name" and optionally "columns" and '
            '"version".');
    END IF;
    RETURN QUERY
    SELECT DISTINCT ON (n.name) n.name, e.place,
        jsonb_build_object('partition', n.name)
            || coalesce((
                SELECT jsonb_object_agg('partition.' || c.key, c.value) FROM jsonb_each(e.item -> 'columns') c), '{}'),
        e.item ->> 'version'
    FROM jsonb_array_elements(partitions) WITH ORDINALITY e(item, place),
        LATERAL (SELECT coalesce(e.item -> 'name', e.item) #>> '{}') n(name)
    ORDER BY n.name, e.place;
END
$$;

-- A partition that is new (with no id), has changed, or has left the list (with no name).
CREATE TYPE intake._redefinition AS (
    id bigint, name text, place bigint, variables jsonb, version text, during tstzrange, final_after timestamptz,
    is_outdated boolean
);

CREATE FUNCTION intake.define_partitions(job text, partitions jsonb DEFAULT NULL, windows jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    total bigint;
    changes intake._redefinition[];
BEGIN
    -- Two drivers that start together would otherwise insert the same rows in different orders.
    PERFORM pg_advisory_xact_lock(intake._lock_class('definition'), owned.id);
    WITH wanted AS MATERIALIZED (
        SELECT coalesce(l.name || '/' || w.name, l.name, w.name, 'default') AS name,
            w.place * 4294967296 + l.place AS place, l.variables || w.variables AS variables, l.version, w.during,
            w.final_after
        FROM intake._listed_partitions(partitions) l,
            intake._windows(windows, intake._settings('job', owned.settings) ->> 'zone') w
    )
    SELECT count(w.name),
        array_agg((p.id, w.name, w.place, w.variables, w.version, w.during, w.final_after,
            p.during IS DISTINCT FROM w.during OR p.state = 'complete' AND p.version IS DISTINCT FROM w.version
                -- A pass that 0.1.0 began has not kept its variables.
                OR p.checkpoint IS NOT NULL AND p.pass_stage IS NULL AND p.variables <> w.variables
        )::intake._redefinition) FILTER (WHERE CASE WHEN w.name IS NULL THEN p.unlisted_at IS NULL
            ELSE (p.place, p.variables, p.version, p.during, p.final_after, p.unlisted_at)
                IS DISTINCT FROM (w.place, w.variables, w.version, w.during, w.final_after, NULL) END)
    INTO total, changes
    FROM wanted w FULL JOIN (SELECT * FROM intake._partition s WHERE s.job_id = owned.id) p ON p.name = w.name;
    IF changes IS NULL THEN
        RETURN total;
    END IF;

    INSERT INTO intake._partition (job_id, name, place, variables, version, during, final_after)
    SELECT owned.id, c.name, c.place, c.variables, c.version, c.during, c.final_after
    FROM unnest(changes) c WHERE c.id IS NULL ORDER BY c.place;
    UPDATE intake._partition p
    SET (place, variables, version, during, final_after, unlisted_at)
        = (c.place, c.variables, c.version, c.during, c.final_after, NULL)
    FROM unnest(changes) c WHERE p.id = c.id AND c.name IS NOT NULL;
    UPDATE intake._partition p SET unlisted_at = intake._now()
    FROM unnest(changes) c WHERE p.id = c.id AND c.name IS NULL;
    PERFORM intake._unsettle_windows(ARRAY(
        SELECT c.id FROM unnest(changes) c WHERE c.id IS NOT NULL AND c.during IS NOT NULL));
    PERFORM intake._reset_partitions(owned.id, ARRAY(
        SELECT c.id FROM unnest(changes) c WHERE c.id IS NOT NULL AND c.name IS NOT NULL AND c.is_outdated), false);
    RETURN total;
END
$$;
COMMENT ON FUNCTION intake.define_partitions
IS 'Sets a job''s partitions: each of a list, in each date window up to now.';

CREATE FUNCTION intake.partitions_from(
    relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL
)
RETURNS jsonb LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
SET datestyle = iso SET intervalstyle = postgres SET extra_float_digits = 1 SET bytea_output = hex AS $$
DECLARE
    missing text := (
        SELECT min(c) FROM unnest(key || columns || version) c
        WHERE NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = relation AND a.attname = c AND a.attnum > 0));
    key_list text := (SELECT string_agg(format('r.%I', k), ', ') FROM unnest(key) k);
    partitions jsonb;
BEGIN
    IF relation IS NULL OR key_list IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'partitions_from needs a relation and a key',
            HINT = 'Name the columns that tell its rows apart.';
    ELSIF missing IS NOT NULL THEN
        RAISE undefined_column USING MESSAGE = format('column "%s" of relation %s does not exist', missing, relation),
            HINT = 'Check its spelling and case.';
    END IF;
    -- Escaping keeps ("a/b", "c") apart from ("a", "b/c").
    EXECUTE format(
        $q$SELECT coalesce(jsonb_agg(item), '[]') FROM (
            SELECT DISTINCT ON (%1$s) jsonb_build_object('name', concat_ws('/', %2$s), 'columns', %3$s, 'version',
                %4$s) AS item
            FROM %5$s r WHERE num_nulls(%1$s) = 0 AND concat(%1$s) <> '' ORDER BY %1$s %6$s) listed$q$,
        key_list,
        (SELECT string_agg(format(CASE WHEN cardinality(key) = 1 THEN $e$to_jsonb(r.%I) #>> '{}'$e$
            ELSE $e$replace(replace(to_jsonb(r.%I) #>> '{}', '%%', '%%25'), '/', '%%2F')$e$ END, k), ', ')
            FROM unnest(key) k),
        (SELECT string_agg(DISTINCT format('jsonb_build_object(%L, r.%I)', c, c), ' || ')
            FROM unnest(key || columns) c),
        CASE WHEN version IS NULL THEN 'NULL' ELSE format($e$coalesce(to_jsonb(r.%I) #>> '{}', '')$e$, version) END,
        relation,
        CASE WHEN version IS NOT NULL THEN format(', r.%I DESC NULLS LAST', version) END)
    INTO partitions;
    RETURN partitions;
END
$$;
COMMENT ON FUNCTION intake.partitions_from
IS 'The rows of a table or view, as the partitions argument of define_partitions.';

CREATE FUNCTION intake.reopen(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM intake._require_partition(owned, job, partition);
    RETURN intake._reset_partitions(owned, ARRAY(
        SELECT p.id FROM intake._partition p WHERE p.job_id = owned AND (partition IS NULL OR p.name = partition)));
END
$$;
COMMENT ON FUNCTION intake.reopen IS 'Makes one partition, or all of a job''s, start again from the first page.';
