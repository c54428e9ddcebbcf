-- The columns behind an error's constraint name. With no name it is a row that fits no partition.
CREATE FUNCTION intake._constraint_columns(schema_name text, table_name text, constraint_name text) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.attname::text
    FROM pg_class t
    JOIN pg_namespace n ON n.oid = t.relnamespace,
    unnest(coalesce(
        (SELECT c.conkey FROM pg_constraint c WHERE c.conrelid = t.oid AND c.conname = constraint_name),
        (SELECT i.indkey[0:i.indnkeyatts - 1] FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
         WHERE i.indrelid = t.oid AND c.relname = constraint_name),
        (SELECT p.partattrs::smallint[] FROM pg_partitioned_table p WHERE p.partrelid = t.oid)
    )) WITH ORDINALITY k(number, place), pg_attribute a
    WHERE n.nspname = schema_name AND t.relname = table_name AND a.attrelid = t.oid AND a.attnum = k.number
    ORDER BY k.place
$$;
