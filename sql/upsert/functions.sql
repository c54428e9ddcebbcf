-- The function that a column's rule calls, and the type of its argument. search_path has no say, so that every
-- session stores the same.
CREATE FUNCTION intake._find_function(name text, target oid, OUT function oid, OUT argument oid)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := parse_ident(name);
    schemas name[] := CASE cardinality(parts) WHEN 2 THEN parts[1:1]::name[] WHEN 1 THEN ARRAY(
        SELECT 'pg_catalog' UNION ALL
        SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = target) END;
    best record;
BEGIN
    SELECT p.oid, p.proargtypes[0] AS argument, p.provolatile, p.pronamespace,
        count(*) OVER (PARTITION BY n.oid) > 1 AND p.proargtypes[0] <> 'text'::regtype AS is_ambiguous
    INTO best
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    JOIN pg_type a ON a.oid = p.proargtypes[0] JOIN pg_type r ON r.oid = p.prorettype
    WHERE n.nspname = ANY (schemas) AND p.proname = parts[cardinality(parts)]::name AND p.pronargs = 1
      AND p.prokind = 'f' AND NOT p.proretset AND a.typtype NOT IN ('p', 'd') AND r.typtype <> 'p'
    ORDER BY array_position(schemas, n.nspname), p.proargtypes[0] <> 'text'::regtype LIMIT 1;
    IF NOT FOUND THEN
        RAISE undefined_function USING MESSAGE = format('function %s of one argument does not exist', name),
            HINT = 'Name one of PostgreSQL''s own, or one in the table''s schema, or give its schema. It must take and '
                'give one value of a fixed type, and take no domain.';
    ELSIF best.is_ambiguous THEN
        RAISE ambiguous_function USING MESSAGE = format('function %s exists for several types, and not for text', name),
            HINT = 'Wrap the one that you mean in a function of your own.';
    ELSIF best.provolatile <> 'i' THEN
        RAISE invalid_function_definition USING MESSAGE = format('function %s is not immutable', name),
            HINT = 'The same record must always give the same row. Declare it IMMUTABLE if it does.';
    ELSIF NOT (has_function_privilege(best.oid, 'EXECUTE') AND has_schema_privilege(best.pronamespace, 'USAGE')) THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for function %s', name),
            HINT = 'Grant EXECUTE on it, and USAGE on its schema.';
    END IF;
    function := best.oid;
    argument := best.argument;
END
$$;
