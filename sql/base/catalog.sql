-- A column's type without its length, since a cast to varchar(n) would silently cut a value.
CREATE FUNCTION intake._column_type(target regclass, column_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format_type(a.atttypid, -1) FROM pg_attribute a
        WHERE (a.attrelid, a.attname) = (target, column_name::name) AND a.attnum > 0);
END
$$;

-- A regclass that reads the name of a missing table as no table, so that a dump which leaves one out still restores.
CREATE TYPE intake._table_id;
CREATE FUNCTION intake._read_table_id(name cstring) RETURNS intake._table_id
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'intake_read_table_id';
CREATE FUNCTION intake._spell_table_id(intake._table_id) RETURNS cstring
LANGUAGE internal STABLE STRICT AS 'regclassout';
CREATE TYPE intake._table_id (INPUT = intake._read_table_id, OUTPUT = intake._spell_table_id, LIKE = regclass);
CREATE CAST (intake._table_id AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (intake._table_id AS regclass) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (regclass AS intake._table_id) WITHOUT FUNCTION AS ASSIGNMENT;
