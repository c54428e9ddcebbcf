-- The lists that partitions are made from: an array, or the rows of a relation.

-- Reads the partitions argument. NULL stands for one partition with no name of its own.
CREATE FUNCTION intake._listed_partitions(partitions jsonb, is_checked boolean DEFAULT true)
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
    ELSIF is_checked THEN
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

-- A query for the invoker to run, each of whose rows holds one partition in the form that _listed_partitions reads.
CREATE FUNCTION intake._partitions_query(
    relation regclass, key text[], version text, columns text[], condition text DEFAULT 'true'
) RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing text := (
        SELECT min(c) FROM unnest(key || columns || version) c
        WHERE NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = relation AND a.attname = c AND a.attnum > 0));
    key_list text := (SELECT string_agg(format('r.%I', k), ', ') FROM unnest(key) k);
BEGIN
    IF relation IS NULL OR key_list IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'partitions_from needs a relation and a key',
            HINT = 'Name the columns that tell its rows apart.';
    ELSIF missing IS NOT NULL THEN
        RAISE undefined_column USING MESSAGE = format('column "%s" of relation %s does not exist', missing, relation),
            HINT = 'Check its spelling and case.';
    END IF;
    -- Escaping keeps ("a/b", "c") apart from ("a", "b/c").
    RETURN format(
        $q$SELECT DISTINCT ON (%1$s)
            ARRAY[jsonb_build_object('name', concat_ws('/', %2$s), 'columns', %3$s, 'version', %4$s)::text]
        FROM %5$s r WHERE num_nulls(%1$s) = 0 AND concat(%1$s) <> '' AND (%7$s) ORDER BY %1$s %6$s$q$,
        key_list,
        (SELECT string_agg(format(CASE WHEN cardinality(key) = 1 THEN $e$to_jsonb(r.%I) #>> '{}'$e$
            ELSE $e$replace(replace(to_jsonb(r.%I) #>> '{}', '%%', '%%25'), '/', '%%2F')$e$ END, k), ', ')
            FROM unnest(key) k),
        (SELECT string_agg(DISTINCT format('jsonb_build_object(%L, r.%I)', c, c), ' || ')
            FROM unnest(key || columns) c),
        CASE WHEN version IS NULL THEN 'NULL' ELSE format($e$coalesce(to_jsonb(r.%I) #>> '{}', '')$e$, version) END,
        relation,
        CASE WHEN version IS NOT NULL THEN format(', r.%I DESC NULLS LAST', version) END, condition);
END
$$;

-- The condition that the row r is one of these partitions. A name that its key cannot hold is no row's.
CREATE FUNCTION intake._key_condition(relation regclass, key text[], names text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
DECLARE
    condition text;
    conditions text[] := '{false}';
BEGIN
    FOR condition IN
        SELECT (SELECT string_agg(format('r.%I = %L', u.name, u.part), ' AND ') FROM unnest(key, s.parts) u(name, part))
        FROM unnest(names) n, LATERAL (SELECT CASE WHEN cardinality(key) = 1 THEN ARRAY[n] ELSE ARRAY(
            SELECT replace(replace(e, '%2F', '/'), '%25', '%') FROM unnest(string_to_array(n, '/')) e) END) s(parts)
        WHERE cardinality(s.parts) = cardinality(key)
    LOOP
        BEGIN
            PERFORM intake._query_as_invoker(
                format('SELECT NULL::text[] FROM %s r WHERE false AND %s', relation, condition));
            conditions := conditions || condition;
        EXCEPTION WHEN data_exception THEN
            CONTINUE;
        END;
    END LOOP;
    RETURN array_to_string(conditions, ' OR ');
END
$$;

CREATE FUNCTION intake._queried_items(query text) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT ('[' || array_to_string(intake._query_as_invoker(query), ',') || ']')::jsonb
$$;

-- Reads them some at a time, so that memory does not grow with their number.
CREATE FUNCTION intake._queried_partitions(query text)
RETURNS TABLE (name text, place bigint, variables jsonb, version text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp ROWS 100000 AS $$
DECLARE
    before bigint := 0;
    items jsonb;
BEGIN
    PERFORM intake._queried_items('DECLARE intake_partitions NO SCROLL CURSOR FOR ' || query);
    LOOP
        items := intake._queried_items('FETCH 2000 FROM intake_partitions');
        EXIT WHEN items = '[]';
        RETURN QUERY SELECT l.name, before + l.place, l.variables, l.version
        FROM intake._listed_partitions(items, false) l;
        before := before + jsonb_array_length(items);
    END LOOP;
    PERFORM intake._queried_items('CLOSE intake_partitions');
END
$$;

CREATE FUNCTION intake._partitions_from(relation regclass, key text[], version text, columns text[]) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
    SELECT intake._queried_items(intake._partitions_query(relation, key, version, columns))
$$;

CREATE FUNCTION intake.partitions_from(
    relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL
) RETURNS jsonb LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.partitions_from
IS 'The rows of a table or view, as the partitions argument of define_partitions.';

CREATE FUNCTION intake._first_partitions_from(relation regclass, key text[], version text, columns text[])
RETURNS jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._queried_items(intake._partitions_query(relation, key, version, columns) || ' LIMIT 10')
$$;

CREATE FUNCTION intake.first_partitions_from(
    relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL
) RETURNS jsonb LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.first_partitions_from IS 'The first ten of partitions_from, for a preview.';
