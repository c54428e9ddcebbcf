CREATE TYPE intake.preview_result AS (
    received bigint,
    inserted bigint,
    updated bigint,
    unchanged bigint,
    duplicates bigint,
    rejected bigint,
    unknown_fields text[],
    rejects jsonb,
    columns jsonb
);
COMMENT ON TYPE intake.preview_result IS 'What an upsert would do, and what would feed each column.';

CREATE FUNCTION intake.preview(
    target regclass, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL, variables jsonb DEFAULT NULL
) RETURNS intake.preview_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_preview';
COMMENT ON FUNCTION intake.preview IS 'Converts and compares records as upsert would, and writes nothing.';

CREATE FUNCTION intake.preview_partition(partitions jsonb, windows jsonb, settings jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT l.variables || w.variables
    FROM intake._listed_partitions(partitions) l, intake._windows(windows, intake._settings('job', settings) ->> 'zone') w
    ORDER BY w.place, l.place LIMIT 1
$$;
COMMENT ON FUNCTION intake.preview_partition IS 'The variables of the first partition that define_partitions would make.';

CREATE FUNCTION intake._guess_columns(records text, key jsonb, columns jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_guess_columns';

CREATE FUNCTION intake.suggest_table(name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(E'CREATE TABLE %s (\n    %s\n);',
        (SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident(suggest_table.name)) part),
        concat_ws(E',\n    ',
            string_agg(format('%I %s', c.name, c.type), E',\n    ' ORDER BY c.place),
            'PRIMARY KEY (' || string_agg(quote_ident(c.name), ', ' ORDER BY c.key_place) FILTER (WHERE c.key_place IS NOT NULL) || ')'))
    FROM ROWS FROM (jsonb_to_recordset(intake._guess_columns(records, to_jsonb(key), columns)) AS (name text, type text, key_place integer))
        WITH ORDINALITY c(name, type, key_place, place)
$$;
COMMENT ON FUNCTION intake.suggest_table IS 'A CREATE TABLE that fits the records, with a proposed key.';
