-- Like emit, for an event that only some sinks may get.
CREATE FUNCTION intake._emit_change(target intake._table_id, topic text, key text, payload jsonb) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_emit_change';

CREATE FUNCTION intake._may_get(owner name, target oid, writer text) RETURNS boolean LANGUAGE sql STABLE
RETURN target IS NULL OR writer = owner::text COLLATE "default" OR intake._may_read(target, owner);

-- A value or row of emit_changes as JSON, whatever the session's settings. It runs as the writer.
CREATE FUNCTION intake._as_json(value anyelement) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET datestyle = iso SET intervalstyle = postgres
SET extra_float_digits = 1 SET bytea_output = hex SET quote_all_identifiers = off AS $$
DECLARE
    locale text := current_setting('lc_monetary');
    part name;
    spelled jsonb;
    result jsonb;
BEGIN
    -- Under a locale with other than two decimals, the same stored money is another amount.
    IF locale <> 'C' AND scale(0::money::numeric) = 2 THEN
        PERFORM set_config('lc_monetary', 'C', true);
    END IF;
    BEGIN
        result := to_jsonb(value);
    -- A type's own cast to json may refuse a value, as PostGIS does a curve. That part is then given as its text.
    EXCEPTION WHEN internal_error OR feature_not_supported OR data_exception THEN
        FOR part IN
            SELECT a.attname FROM pg_type t JOIN pg_attribute a ON a.attrelid = t.typrelid
            WHERE t.oid = pg_typeof(value) AND a.attnum > 0 AND NOT a.attisdropped
        LOOP
            EXECUTE format('SELECT intake._as_json($1.%I)', part) INTO spelled USING value;
            result := coalesce(result, '{}') || jsonb_build_object(part, spelled);
        END LOOP;
        result := coalesce(result, to_jsonb(format('%s', value)));
    END;
    PERFORM set_config('lc_monetary', locale, true) WHERE locale <> current_setting('lc_monetary');
    RETURN result;
END
$$;
