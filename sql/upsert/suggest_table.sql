CREATE FUNCTION intake._guess_columns(records text, key jsonb, columns jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_guess_columns';

CREATE FUNCTION intake.suggest_table(name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(E'CREATE TABLE %s (\n    %s\n);',
        (SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident(suggest_table.name)) part),
        concat_ws(E',\n    ',
            string_agg(format('%I %s', c.name, c.type), E',\n    ' ORDER BY c.place),
            'PRIMARY KEY (' || string_agg(quote_ident(c.name), ', ' ORDER BY c.key_place)
                FILTER (WHERE c.key_place IS NOT NULL) || ')'))
    FROM ROWS FROM (jsonb_to_recordset(intake._guess_columns(records, to_jsonb(key), columns)) AS (name text, type text,
        key_place integer))
        WITH ORDINALITY c(name, type, key_place, place)
$$;
COMMENT ON FUNCTION intake.suggest_table IS 'A CREATE TABLE that fits the records, with a proposed key.';
