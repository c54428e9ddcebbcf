CREATE FUNCTION intake._propose_table(
    name text[], records text, key text[], columns jsonb, settings jsonb, variables jsonb
) RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_propose_table';

CREATE FUNCTION intake._suggest_table(
    name text, records text, key text[], columns jsonb, settings jsonb, variables jsonb
) RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._propose_table(parse_ident(name), records, key, columns, settings, variables)
$$;

CREATE FUNCTION intake.suggest_table(
    name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL
) RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.suggest_table
IS 'A CREATE TABLE that stores the records as they are, with a key if names and values agree on one.';
