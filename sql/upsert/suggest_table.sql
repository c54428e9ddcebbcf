CREATE FUNCTION intake._propose_table(
    name jsonb, records text, key jsonb, columns jsonb, settings jsonb, variables jsonb
) RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_propose_table';

-- The varchar tells it from the function below; see installation/old_dumps.sql.
CREATE FUNCTION intake.suggest_table(
    name varchar, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL
) RETURNS text LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._propose_table(to_jsonb(parse_ident(name)), records, to_jsonb(key), columns, settings, variables)
$$;
COMMENT ON FUNCTION intake.suggest_table(varchar, text, text[], jsonb, jsonb, jsonb)
IS 'A CREATE TABLE that stores the records as they are, with a key if names and values agree on one.';

CREATE FUNCTION intake.suggest_table(name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE
RETURN intake.suggest_table(name::varchar, records, key, columns, NULL, NULL);
COMMENT ON FUNCTION intake.suggest_table(text, text, text[], jsonb) IS 'The same, with no settings or variables.';
