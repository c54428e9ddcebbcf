-- Checks that the status column allows the labels, and widens its constraints where it does not.

-- The labels of a constraint that is nothing but a list of them; NULL for any other.
CREATE FUNCTION intake._labels_in_constraint(expression text, column_name name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    token constant text := $r$"(?:[^"]|"")*"|'(?:[^']|'')*'$r$;
    -- Each quoted name and string becomes a question mark, and casts and parentheses go.
    shape text := regexp_replace(regexp_replace(expression, token, '?', 'g'),
        '::(text|character varying|bpchar)([[][]])?|[()]', '', 'g');
    subject text := CASE WHEN quote_ident(column_name) = column_name THEN column_name ELSE '[?]' END;
    strings text[] := ARRAY(
        SELECT replace(substr(m[1], 2, length(m[1]) - 2), '''''', '''') FROM regexp_matches(expression, token, 'g') m
        WHERE m[1] LIKE '''%');
BEGIN
    shape := regexp_replace(shape, format('^%1$s IS NULL OR | OR %1$s IS NULL$', subject), '');
    RETURN CASE
        WHEN shape ~ format('^%1$s = (ANY ARRAY[[][?](, [?])*[]]|[?]( OR %1$s = [?])*)$', subject) THEN strings
        WHEN shape ~ format('^%s = ANY [?]$', subject) THEN strings[1]::text[] END;
END
$$;

-- The constraints on a column, in a table and its partitions, each where it is declared.
CREATE FUNCTION intake._label_constraints(target regclass, column_name name)
RETURNS TABLE (
    id oid, relation regclass, name name, expression text, other_columns text, is_valid boolean, no_inherit boolean
)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET quote_all_identifiers = off SET datestyle = iso SET extra_float_digits = 1 AS $$
    SELECT c.oid, c.conrelid, c.conname, pg_get_expr(c.conbin, c.conrelid),
        (SELECT string_agg(format(', NULL::%s AS %I', format_type(coalesce(nullif(t.typbasetype, 0), t.oid), -1),
            o.attname), '')
         FROM pg_attribute o JOIN pg_type t ON t.oid = o.atttypid
         WHERE o.attrelid = c.conrelid AND o.attnum = ANY (c.conkey) AND o.attnum <> a.attnum),
        c.convalidated, c.connoinherit
    FROM (SELECT target UNION SELECT p.relid FROM pg_partition_tree(target) p) r(id)
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (r.id, column_name)
    JOIN pg_constraint c
        ON c.conrelid = r.id AND c.contype = 'c' AND a.attnum = ANY (c.conkey) AND (c.coninhcount = 0 OR r.id = target)
    ORDER BY c.conrelid, c.conname
$$;

CREATE FUNCTION intake._allowed_labels(target regclass, column_name name) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(intake._labels_in_constraint(c.expression, column_name))
    FROM intake._label_constraints(target, column_name) c
    UNION
    SELECT e.enumlabel::text COLLATE "default" FROM pg_attribute a JOIN pg_enum e ON e.enumtypid = a.atttypid
    WHERE (a.attrelid, a.attname) = (target, column_name)
    EXCEPT SELECT NULL
$$;

CREATE FUNCTION intake._case_labels(tracking intake._tracking) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT DISTINCT l.value FROM jsonb_each_text(tracking.settings -> 'labels') l
        WHERE l.value IS NOT NULL ORDER BY 1)
$$;

-- Refuses labels that the column's type cannot hold, with what to run.
CREATE FUNCTION intake._require_label_type(tracking intake._tracking) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type record;
    label text;
    fits boolean;
    refused text[];
    domain_constraint text;
BEGIN
    SELECT t.oid::regtype AS name, format_type(a.atttypid, a.atttypmod) AS spelled, e.oid::regtype AS enum INTO type
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_type e ON e.oid IN (t.oid, t.typbasetype) AND e.typtype = 'e'
    WHERE (a.attrelid, a.attname) = (tracking.target, tracking.status_column);
    FOREACH label IN ARRAY intake._case_labels(tracking) LOOP
        BEGIN
            fits := intake._query_as_invoker(format('SELECT ARRAY[$1[1]::%s::text]', type.spelled), ARRAY[label])
                = ARRAY[label];
        EXCEPTION
            WHEN check_violation THEN
                GET STACKED DIAGNOSTICS domain_constraint = CONSTRAINT_NAME;
                fits := false;
            WHEN data_exception THEN
                fits := false;
        END;
        IF NOT fits THEN
            refused := refused || label;
        END IF;
    END LOOP;
    IF refused IS NOT NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('type %s of column "%s" does not take the labels %s', type.spelled, tracking.status_column, refused),
            CASE WHEN domain_constraint IS NOT NULL THEN
                format('Run: ALTER DOMAIN %1$s DROP CONSTRAINT %2$I; ALTER DOMAIN %1$s ADD CONSTRAINT %2$I CHECK '
                    '((%3$s) OR VALUE::text = ANY (%4$L)) NOT VALID;',
                    type.name, domain_constraint, (
                        SELECT pg_get_expr(c.conbin, 0) FROM pg_constraint c
                        WHERE c.contypid = type.name AND c.conname = domain_constraint), refused)
            WHEN type.enum IS NOT NULL THEN 'Run: ' || (
                SELECT string_agg(format('ALTER TYPE %s ADD VALUE %L;', type.enum, l), ' ') FROM unnest(refused) l)
            ELSE format('Run: ALTER TABLE %s ALTER COLUMN %I TYPE text;', tracking.target, tracking.status_column) END);
    END IF;
END
$$;

-- The name under which a constraint's wider copy waits to replace it.
CREATE FUNCTION intake._wider_name(name name) RETURNS name LANGUAGE sql IMMUTABLE
RETURN ('intake_wider_' || left(md5(name), 12))::name;

CREATE FUNCTION intake._narrow_constraints(tracking intake._tracking) RETURNS TABLE (id oid, name name, refused text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    declared record;
BEGIN
    PERFORM intake._require_label_type(tracking);
    FOR declared IN
        SELECT * FROM intake._label_constraints(tracking.target, tracking.status_column) c
        WHERE NOT starts_with(c.name, 'intake_wider_')
    LOOP
        refused := intake._query_as_invoker(
            format('SELECT array_agg(l) FROM unnest($1) l WHERE (SELECT %s FROM (SELECT l::%s AS %I%s) t) IS FALSE',
                declared.expression, intake._column_type(tracking.target, tracking.status_column),
                tracking.status_column, declared.other_columns),
            intake._case_labels(tracking));
        -- Other columns were taken as NULL, which may be all that such a constraint objects to. We never write the sold
        -- label.
        IF declared.other_columns IS NOT NULL THEN
            refused := CASE WHEN tracking.settings #>> '{labels,active}' <> ALL (refused)
                THEN array_remove(refused, tracking.settings #>> '{labels,sold}') END;
        END IF;
        IF cardinality(refused) > 0 THEN
            id := declared.id;
            name := declared.name;
            RETURN NEXT;
        END IF;
    END LOOP;
END
$$;

CREATE FUNCTION intake._require_labels(job text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('object_not_in_prerequisite_state',
        format('constraint "%s" of table %s does not allow the labels %s', n.name, t.target, n.refused),
        format('Run%s: CALL intake.widen_status_check(%L);', CASE WHEN NOT pg_has_role(intake._caller(), c.relowner,
            'USAGE') THEN format(' as role %s, which owns the table', c.relowner::regrole) END, job))
    FROM intake._tracked(job) t JOIN pg_class c ON c.oid = t.target, intake._narrow_constraints(t) n
$$;

CREATE FUNCTION intake._widen_status_check_sql(job text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Only the table's owner can run the statements, so it need not own the job too.
    tracking intake._tracking := intake._tracking_of(coalesce((
        SELECT j FROM intake._job j JOIN intake._output o ON (o.job_id, o.name) = (j.id, '')
        JOIN pg_class c ON c.oid = o.target WHERE j.name = job AND pg_has_role(intake._caller(), c.relowner, 'USAGE')
    ), intake._own_job(job)));
    narrow record;
    labels text[];
    wider name;
BEGIN
    FOR narrow IN
        SELECT c.*, n.refused FROM intake._narrow_constraints(tracking) n
        JOIN intake._label_constraints(tracking.target, tracking.status_column) c USING (id)
    LOOP
        labels := CASE WHEN narrow.other_columns IS NULL
            THEN intake._labels_in_constraint(narrow.expression, tracking.status_column) END;
        IF labels IS NULL THEN
            PERFORM intake._fail('feature_not_supported',
                format('constraint "%s" of table %s is more than a list of labels, and cannot be widened safely',
                    narrow.name, narrow.relation),
                format('If this keeps its meaning, run: ALTER TABLE %1$s DROP CONSTRAINT %2$I, ADD CONSTRAINT %2$I '
                    'CHECK (%3$s OR %4$I::text = ANY (%5$L)) NOT VALID; '
                    'ALTER TABLE %1$s VALIDATE CONSTRAINT %2$I;', narrow.relation, narrow.name, narrow.expression,
                    tracking.status_column, narrow.refused));
        END IF;
        -- The old constraint stays until the new one is valid, and an attempt that was cut short leaves only a copy to
        -- drop.
        wider := intake._wider_name(narrow.name);
        RETURN NEXT format(
            'ALTER TABLE %s DROP CONSTRAINT IF EXISTS %2$I, ADD CONSTRAINT %2$I CHECK (%3$I IN (%4$s))%5$s NOT VALID;',
            narrow.relation, wider, tracking.status_column,
            (SELECT string_agg(quote_nullable(l), ', ') FROM unnest(labels || narrow.refused) l),
            CASE WHEN narrow.no_inherit THEN ' NO INHERIT' END);
        IF narrow.is_valid THEN
            RETURN NEXT format('ALTER TABLE %s VALIDATE CONSTRAINT %I;', narrow.relation, wider);
        END IF;
        RETURN NEXT format('ALTER TABLE %1$s DROP CONSTRAINT %2$I; ALTER TABLE %1$s RENAME CONSTRAINT %3$I TO %2$I;',
            narrow.relation, narrow.name, wider)
            || coalesce(format(' COMMENT ON CONSTRAINT %I ON %s IS ', narrow.name, narrow.relation)
                || quote_literal(obj_description(narrow.id, 'pg_constraint')) || ';', '');
    END LOOP;
END
$$;

CREATE FUNCTION intake.widen_status_check_sql(job text) RETURNS SETOF text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.widen_status_check_sql IS 'What widen_status_check would run: a row for each transaction.';

-- A procedure that commits can have no search_path of its own.
CREATE PROCEDURE intake.widen_status_check(job text, lock_timeout interval DEFAULT '250ms') LANGUAGE plpgsql AS $$
DECLARE
    statements pg_catalog.text[] := ARRAY(SELECT intake.widen_status_check_sql(job));
    statement pg_catalog.text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        -- First, so that inside a transaction block it fails before it has taken a lock.
        COMMIT;
        SET LOCAL search_path = pg_catalog, pg_temp;
        SET LOCAL client_min_messages = warning;
        PERFORM set_config('lock_timeout', greatest(date_part('epoch', lock_timeout) * 1000, 1)::integer::text, true);
        BEGIN
            EXECUTE statement;
        EXCEPTION
            WHEN lock_not_available THEN
                RAISE lock_not_available
                    USING MESSAGE = 'gave up widening the check, because another transaction is using the table',
                        HINT = 'Nothing is harmed. Call it again when that transaction has ended.';
            WHEN insufficient_privilege THEN
                RAISE insufficient_privilege USING MESSAGE = SQLERRM,
                    HINT = 'Call it as the table''s owner, which needs the level operator but not the job.';
        END;
    END LOOP;
END
$$;
COMMENT ON PROCEDURE intake.widen_status_check
IS 'Adds the missing labels to the status column''s CHECK, with no long lock. Call it outside a transaction block.';
