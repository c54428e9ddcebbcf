CREATE TYPE intake.suggestion AS (target text, present boolean, records bigint, sql text, key text[], objection text);
COMMENT ON TYPE intake.suggestion
IS 'A table, and the SQL that it needs for sample records. An objection says why that SQL wants a review.';

CREATE FUNCTION intake._propose_tables(own jsonb, records text, children jsonb, variables jsonb, variable_types jsonb)
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'intake_suggest_tables';

CREATE FUNCTION intake._suggest_tables(
    name text, records text, key text[], columns jsonb, settings jsonb, variables jsonb, children jsonb,
    schema jsonb, origin regclass, origin_columns jsonb
) RETURNS SETOF intake.suggestion LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms'
AS $$
BEGIN
    PERFORM intake._require_name('name', name), intake._settings('job', settings);
    IF jsonb_typeof(children) <> 'array' OR children @? '$[*] ? (!exists(@.table) || !exists(@.records))' THEN
        PERFORM intake._fail('invalid_parameter_value', 'children must be an array of objects with table and records',
            'For example: [{"table": "order_lines", "records": "/lines", "parent": {"order_id": "id"}}]');
    ELSIF jsonb_typeof(origin_columns) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'origin_columns must be an object',
            'Give each variable its column of origin: {"partition": "id"}');
    END IF;
    RETURN QUERY SELECT * FROM jsonb_populate_recordset(NULL::intake.suggestion, intake._propose_tables(
        jsonb_build_object('table', parse_ident(name), 'key', key, 'columns', columns, 'settings', settings,
            'schema', schema),
        records, (
            SELECT coalesce(jsonb_agg(c || jsonb_build_object(
                'name', coalesce(c ->> 'name', c ->> 'table'), 'table', parse_ident(c ->> 'table'))), '[]')
            FROM jsonb_array_elements(children) c),
        variables, (
            SELECT coalesce(jsonb_object_agg(c.key, format_type(a.atttypid, a.atttypmod)), '{}')
            FROM jsonb_each_text(origin_columns) c
            JOIN pg_attribute a ON a.attrelid = origin AND a.attname = c.value AND a.attnum > 0)));
END
$$;

CREATE FUNCTION intake.suggest_tables(
    name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL, children jsonb DEFAULT NULL, schema jsonb DEFAULT NULL, origin regclass DEFAULT NULL,
    origin_columns jsonb DEFAULT NULL
) RETURNS SETOF intake.suggestion LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.suggest_tables
IS 'The CREATE TABLE or ALTER TABLE ... ADD COLUMN that a job''s table and each child need for these records.';
