-- The key's columns and how its unique index compares each. comparison is NULL where equal values
-- have equal bytes.
CREATE FUNCTION intake._key_parts(target regclass, key text[])
RETURNS TABLE (
    column_name text, equals text, collate_clause text, may_be_null boolean, comparison oid, collation_id oid,
    index_name text, cast_clause text, index_id oid
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    numbers smallint[];
    chosen pg_index;
    missing text;
    enum_type regtype;
BEGIN
    IF (SELECT relkind FROM pg_class WHERE oid = target) NOT IN ('r', 'p') THEN
        PERFORM intake._fail('wrong_object_type', format('%s is not a table', target),
            'Write to a plain or partitioned table.');
    END IF;
    IF cardinality(key) = 0 THEN
        PERFORM intake._fail('invalid_column_reference', 'key names no column',
            'Leave key out to use the primary key.');
    ELSIF key IS NOT NULL THEN
        SELECT array_agg(a.attnum), min(coalesce(k, 'NULL')) FILTER (WHERE a.attnum IS NULL) INTO numbers, missing
        FROM unnest(key) k LEFT JOIN pg_attribute a ON a.attrelid = target AND a.attname = k AND a.attnum > 0;
        IF missing IS NOT NULL THEN
            PERFORM intake._fail('undefined_column',
                format('key column "%s" of table %s does not exist', missing, target),
                'Give key the names of columns, not of fields.');
        END IF;
    END IF;

    SELECT * INTO chosen FROM pg_index i
    WHERE i.indrelid = target AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL
      AND i.indnkeyatts = (SELECT count(DISTINCT k) FROM unnest(i.indkey[0:i.indnkeyatts - 1]) k)
      AND CASE WHEN key IS NULL THEN i.indisprimary
          ELSE i.indkey[0:i.indnkeyatts - 1] @> numbers AND i.indkey[0:i.indnkeyatts - 1] <@ numbers END
    ORDER BY i.indnullsnotdistinct DESC, i.indexrelid LIMIT 1;
    IF NOT FOUND AND key IS NULL THEN
        PERFORM intake._fail('invalid_column_reference',
            format('table %s has no primary key to use as the key', target),
            'Give key the columns of a unique index, or add a primary key that is not deferrable.');
    ELSIF NOT FOUND THEN
        PERFORM intake._fail('invalid_column_reference',
            format('table %s has no unique index on exactly (%s)', target, array_to_string(key, ', ')),
            format('Run: CREATE UNIQUE INDEX ON %s (%s);', target, (
                SELECT string_agg(quote_ident(k), ', ') FROM unnest(key) k)));
    END IF;

    index_id := chosen.indexrelid;
    FOR part IN 0 .. chosen.indnkeyatts - 1 LOOP
        SELECT a.attname, format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname),
            (SELECT format(' COLLATE %s.%I', c.collnamespace::regnamespace, c.collname)
             FROM pg_collation c WHERE c.oid = chosen.indcollation[part] AND c.oid <> a.attcollation),
            chosen.indnullsnotdistinct AND NOT a.attnotnull,
            CASE WHEN p.amproc::oid <> ALL (
                '{btint2cmp,btint4cmp,btint8cmp,date_cmp,timestamp_cmp,timestamptz_cmp,bttextcmp}'::regproc[]::oid[])
                OR (SELECT NOT c.collisdeterministic FROM pg_collation c WHERE c.oid = chosen.indcollation[part])
                THEN p.amproc::oid END,
            chosen.indcollation[part], (SELECT relname FROM pg_class WHERE oid = chosen.indexrelid),
            CASE WHEN c.opcintype = 'anyenum'::regtype THEN a.atttypid END
        INTO column_name, equals, collate_clause, may_be_null, comparison, collation_id, index_name, enum_type
        FROM pg_attribute a, pg_opclass c
        JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype, m.amopstrategy)
            = (c.opcfamily, c.opcintype, c.opcintype, 3)
        JOIN pg_operator o ON o.oid = m.amopopr
        JOIN pg_amproc p ON (p.amprocfamily, p.amproclefttype, p.amprocrighttype, p.amprocnum)
            = (c.opcfamily, c.opcintype, c.opcintype, 1)
        WHERE a.attrelid = target AND a.attnum = chosen.indkey[part] AND c.oid = chosen.indclass[part];
        IF NOT FOUND THEN
            PERFORM intake._fail('feature_not_supported',
                format('index %s is not a B-tree on plain columns', chosen.indexrelid::regclass),
                'Give key the columns of an ordinary unique index.');
        END IF;
        cast_clause := NULL;
        WHILE enum_type IS NOT NULL LOOP
            SELECT nullif(typbasetype, 0) INTO enum_type FROM pg_type WHERE oid = enum_type;
            cast_clause := coalesce('::' || enum_type, cast_clause);
        END LOOP;
        RETURN NEXT;
    END LOOP;
END
$$;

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
