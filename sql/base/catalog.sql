-- With no length, which a cast would enforce by cutting.
CREATE FUNCTION intake._column_type(target regclass, column_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format_type(a.atttypid, -1) FROM pg_attribute a
        WHERE (a.attrelid, a.attname) = (target, column_name::name) AND a.attnum > 0);
END
$$;

CREATE FUNCTION intake._find_relation(name text, search_path text) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_catalog.set_config('search_path', search_path, true);
    RETURN pg_catalog.to_regclass(name);
END
$$;
