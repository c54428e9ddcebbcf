-- The rows of a case in the user's table, which are read and labelled as the invoker. A list of keys is an array of the
-- keys' array literals.

-- The labels leave out rows that are hidden by themselves, and hidden_row is the state of the latest of those.
CREATE TYPE intake._case_rows AS (key text[], case_group text, due date, labels text[], hidden_row intake._case_state);

-- The condition that t is a row of the case whose key the expression gives.
CREATE FUNCTION intake._rows_of_case(tracking intake._tracking, key text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('t.%I OPERATOR(pg_catalog.=) (%s)[%s]::%s', k.name, key, k.place,
        intake._column_type(tracking.target, k.name)), ' AND ')
    FROM unnest(tracking.case_key) WITH ORDINALITY k(name, place)
$$;

-- The key of row t, spelled as in JSON.
CREATE FUNCTION intake._key_of_row(tracking intake._tracking) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ARRAY[%s]', string_agg(format('pg_catalog.to_jsonb(t.%I) OPERATOR(pg_catalog.#>>) ''{}''', k), ', '))
    FROM unnest(tracking.case_key) k
$$;

-- Gives each key in canonical spelling, so that "007" and "7" are one case in an integer column.
CREATE FUNCTION intake._canonical_keys(tracking intake._tracking, keys text[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    RETURN intake._query_as_invoker(format(
        'SELECT array_agg(DISTINCT (%s)::text COLLATE "C") FROM (SELECT %s FROM unnest($1) k) t WHERE t IS NOT NULL',
        intake._key_of_row(tracking),
        (SELECT string_agg(format('(k::text[])[%s]::%s AS %I', c.place, intake._column_type(tracking.target, c.name),
            c.name), ', ')
         FROM unnest(tracking.case_key) WITH ORDINALITY c(name, place))), keys);
END
$$;

-- Of each case, the rows t that meet the condition.
CREATE FUNCTION intake._read_cases(tracking intake._tracking, keys text[], condition text) RETURNS intake._case_rows[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET timezone = 'UTC' SET array_nulls = on AS $$
BEGIN
    -- For the cast of a timestamptz to its day. The SET clause undoes it.
    PERFORM set_config('timezone', tracking.settings ->> 'zone', true);
    RETURN intake._query_as_invoker(format(
        $q$SELECT ARRAY(
            SELECT (k::text[], coalesce(nullif(min(%s), ''), 'default'),
                max(t.%I::date) FILTER (WHERE isfinite(t.%2$I)), array_agg(DISTINCT t.%I::text), NULL)::text
            FROM unnest($1) k JOIN %s t ON %s AND %s GROUP BY k)$q$,
        CASE WHEN tracking.group_column IS NULL THEN ''''''
            ELSE format('to_jsonb(t.%I) #>> ''{}''', tracking.group_column) END,
        tracking.due_column, tracking.status_column, tracking.target, intake._rows_of_case(tracking, 'k::text[]'),
        condition), keys)::intake._case_rows[];
END
$$;

-- The keys of the cases whose rows meet the condition, which may use $1.
CREATE FUNCTION intake._find_cases(tracking intake._tracking, condition text, argument text[]) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._query_as_invoker(format('SELECT ARRAY(SELECT DISTINCT (%s)::text COLLATE "C" FROM %s t WHERE %s)',
        intake._key_of_row(tracking), tracking.target, condition), argument)
$$;

-- Keeps the versions of rows in a table's history. Each row is its text.
CREATE FUNCTION intake._note_relabelled(
    target regclass, key text[], columns jsonb, settings jsonb, before text[], after text[]
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_note_relabelled';

-- Gives the new label to the case's rows t that have one of the old ones and meet the condition.
CREATE FUNCTION intake._relabel(
    tracking intake._tracking, key text[], condition text, old_labels text[], new_label text
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    own intake._output := (SELECT o FROM intake._output o WHERE (o.job_id, o.name) = (tracking.job_id, ''));
    -- Wait only if the whole lock_timeout above fits into the time that is safe from deadlocks.
    waiting text := CASE WHEN intake._safe_wait() < 250 THEN 'NOWAIT' END;
    spelling text := format('SELECT ARRAY(SELECT (t.*)::text FROM %s t WHERE %s)', tracking.target,
        intake._rows_of_case(tracking, '$1'));
    before text[];
    after text[];
    relabelled bigint;
BEGIN
    condition := format(
        '%s AND %s AND pg_catalog.array_position($2, t.%I::pg_catalog.text COLLATE "default") IS NOT NULL',
        intake._rows_of_case(tracking, '$1'), condition, tracking.status_column);
    PERFORM intake._execute_as_invoker(
        format('SELECT FROM %s t WHERE %s FOR NO KEY UPDATE %s', tracking.target, condition, waiting), key, old_labels);
    before := CASE WHEN own.settings ->> 'history' IS NOT NULL THEN intake._query_as_invoker(spelling, key) END;
    relabelled := intake._execute_as_invoker(
        format('UPDATE %s t SET %I = %L%s WHERE %s', tracking.target, tracking.status_column, new_label,
            ', ' || quote_ident(own.settings ->> 'changed_at') || ' = pg_catalog.statement_timestamp()', condition),
        key, old_labels);
    IF before IS NOT NULL AND relabelled > 0 THEN
        after := intake._query_as_invoker(spelling, key);
        PERFORM intake._note_relabelled(tracking.target, own.key, own.columns, own.settings,
            ARRAY(SELECT unnest(before) EXCEPT SELECT unnest(after)),
            ARRAY(SELECT unnest(after) EXCEPT SELECT unnest(before)));
    END IF;
    RETURN relabelled;
END
$$;

-- What is computed from the table is stale after a change of label, as after a page.
CREATE FUNCTION intake._owe_followups(tracking intake._tracking) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._note_outside_change(writer.id) FROM (
        SELECT DISTINCT j.id FROM intake._output o JOIN intake._job j ON j.id = o.job_id
        WHERE o.target = tracking.target AND intake._caller_acts_for(j.owner) ORDER BY 1) writer;
END
$$;
