-- Takes cases through a piece of evidence: locks them, reads their rows as the invoker, decides, and
-- writes the labels as the invoker. A list of keys is an array of the keys' array literals.

CREATE TYPE intake.case_result AS (case_key text[], previous text, state text, relabelled bigint, note text);
COMMENT ON TYPE intake.case_result
IS 'What evidence did to a case, or in note why it did nothing. state is NULL if the table has no such case.';

CREATE TYPE intake._case_rows AS (key text[], case_group text, due date, labels text[]);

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

-- Spells each key the one way, so that "007" and "7" are one case in an integer column.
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

CREATE FUNCTION intake._read_cases(tracking intake._tracking, keys text[]) RETURNS intake._case_rows[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET timezone = 'UTC' SET array_nulls = on AS $$
BEGIN
    -- For the cast of a timestamptz to its day. The SET clause undoes it.
    PERFORM set_config('timezone', tracking.settings ->> 'zone', true);
    RETURN intake._query_as_invoker(format(
        $q$SELECT ARRAY(
            SELECT (k::text[], coalesce(nullif(min(%s), ''), 'default'),
                max(t.%I::date) FILTER (WHERE isfinite(t.%2$I)), array_agg(DISTINCT t.%I::text))::text
            FROM unnest($1) k JOIN %s t ON %s GROUP BY k)$q$,
        CASE WHEN tracking.group_column IS NULL THEN ''''''
            ELSE format('to_jsonb(t.%I) #>> ''{}''', tracking.group_column) END,
        tracking.due_column, tracking.status_column, tracking.target, intake._rows_of_case(tracking, 'k::text[]')),
        keys)::intake._case_rows[];
END
$$;

CREATE FUNCTION intake._lock_cases(job text, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM FROM unnest(keys) k, LATERAL (
        SELECT FROM intake._case c WHERE (c.job_id, c.key) = (owned, k::text[]) FOR NO KEY UPDATE) locked;
END
$$;

-- Whether more of a case's group has lately turned absent than could really have gone.
CREATE FUNCTION intake._absence_is_implausible(tracking intake._tracking, case_group text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    since timestamptz := intake._now() - interval '1 day';
    percent integer := tracking.settings ->> 'absent_percent';
    absent bigint := (
        SELECT count(*) FROM intake._case c
        WHERE (c.job_id, c.case_group, c.state) = (tracking.job_id, case_group, 'suspected'))
        + (SELECT count(*) FROM intake._case c WHERE (c.job_id, c.case_group, c.state)
            = (tracking.job_id, case_group, 'vanished') AND c.changed_at > since);
    enough bigint := ceil(absent * (100 - percent) / percent::numeric);
BEGIN
    RETURN absent >= (tracking.settings ->> 'absent_minimum')::integer AND enough > (
        SELECT count(*)
        FROM (SELECT FROM intake._case c
            WHERE (c.job_id, c.case_group, c.state) = (tracking.job_id, case_group, 'active') LIMIT enough) a);
END
$$;

-- Days are counted, and seconds measured, from 1970.
CREATE FUNCTION intake._transitions(rules jsonb, evidence jsonb, cases text) RETURNS text
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_transitions';

CREATE TYPE intake._decision AS (key text[], previous text, state text, note text, new_label text, old_labels text[]);

-- A case as it is to be stored, with how it got there.
CREATE TYPE intake._decided_case AS (
    stored intake._case, is_new boolean, differs boolean, previous intake._case_state, cause text, note text,
    labels text[], new_label text, old_labels text[]
);

CREATE FUNCTION intake._apply_rules(
    tracking intake._tracking, rows intake._case_rows[], evidence jsonb, moment timestamptz
) RETURNS SETOF intake._decided_case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    epoch constant date := '1970-01-01';
    rules jsonb := tracking.settings || jsonb_build_object('now', extract(epoch FROM moment),
        'today', (moment AT TIME ZONE (tracking.settings ->> 'zone'))::date - epoch,
        'confirm_after', extract(epoch FROM (tracking.settings ->> 'confirm_after')::interval));
BEGIN
    RETURN QUERY
    WITH given AS MATERIALIZED (
        SELECT r.*, s.stored FROM unnest(rows) WITH ORDINALITY r
        LEFT JOIN LATERAL (
            SELECT c FROM intake._case c WHERE (c.job_id, c.key) = (tracking.job_id, r.key) OFFSET 0
        ) s(stored) ON true
    ), spelled(cases) AS (
        SELECT json_agg(
            json_build_array(g.labels, g.due - epoch, CASE WHEN (g.stored).state IS NOT NULL THEN json_build_array(
                (g.stored).state, (g.stored).due - epoch, extract(epoch FROM (g.stored).suspected_at),
                (g.stored).hold, (g.stored).announced_on - epoch, (g.stored).corrected_on - epoch,
                (g.stored).revived_on - epoch) END)
            ORDER BY g.ordinality)::text
        FROM given g
    )
    SELECT (tracking.job_id, g.key, g.case_group, d.state, epoch + d.due, to_timestamp(d.suspected_at), d.hold,
            epoch + d.announced_on, epoch + d.corrected_on, epoch + d.revived_on,
            CASE WHEN d.state = (g.stored).state THEN (g.stored).changed_at ELSE moment END)::intake._case,
        (g.stored).state IS NULL, d.differs OR g.case_group <> (g.stored).case_group, d.previous, d.cause, d.note,
        g.labels, d.new_label, d.old_labels
    FROM ROWS FROM (json_to_recordset(intake._transitions(rules, evidence, (TABLE spelled))::json) AS (
        previous intake._case_state, state intake._case_state, due integer, suspected_at float8, hold intake._hold,
        announced_on integer, corrected_on integer, revived_on integer, differs boolean, cause text, note text,
        new_label text, old_labels text[])
    ) WITH ORDINALITY d
    JOIN given g USING (ordinality);
END
$$;

CREATE FUNCTION intake._store_cases(decided intake._decided_case[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO intake._case SELECT (d.stored).* FROM unnest(decided) d WHERE d.is_new ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS added = ROW_COUNT;
    IF added < (SELECT count(*) FROM unnest(decided) d WHERE d.is_new) THEN
        PERFORM intake._fail('serialization_failure', 'another session met the same new case',
            'The transaction might succeed if retried.');
    END IF;
    UPDATE intake._case c
    SET (case_group, state, due, suspected_at, hold, announced_on, corrected_on, revived_on, changed_at)
        = (n.case_group, n.state, n.due, n.suspected_at, n.hold, n.announced_on, n.corrected_on, n.revived_on,
            n.changed_at)
    FROM (SELECT (d.stored).* FROM unnest(decided) d WHERE NOT d.is_new AND d.differs) n
    WHERE (c.job_id, c.key) = (n.job_id, n.key);
END
$$;

CREATE FUNCTION intake._record_transitions(
    tracking intake._tracking, decided intake._decided_case[], correction text, moment timestamptz
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    topic text := tracking.settings ->> 'emit_changes';
    moved intake._decided_case[] := ARRAY(SELECT d FROM unnest(decided) d WHERE d.previous <> (d.stored).state);
BEGIN
    IF cardinality(moved) = 0 THEN
        RETURN;
    END IF;
    INSERT INTO intake._case_event (job_id, key, from_state, to_state, evidence, detail, happened_at)
    SELECT tracking.job_id, (m.stored).key, m.previous, (m.stored).state, m.cause,
        CASE WHEN m.cause = 'correction' THEN correction END, moment
    FROM unnest(moved) m;
    PERFORM intake.emit(topic, array_to_string((m.stored).key, '/'), jsonb_build_object(
        'table', tracking.target::text, 'change', 'transition', 'case_key', (m.stored).key,
        'from_state', m.previous, 'to_state', (m.stored).state, 'evidence', m.cause))
    FROM unnest(moved) m WHERE topic IS NOT NULL;
END
$$;

-- Remembers the labels that live cases have beside the tracker's own.
CREATE FUNCTION intake._note_other_labels(tracking intake._tracking, decided intake._decided_case[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen text[] := ARRAY(
        SELECT l FROM unnest(decided) d, unnest(d.labels) l
        WHERE (d.stored).state IN ('active', 'suspected') AND l IS NOT NULL
        EXCEPT SELECT n.value FROM jsonb_each_text(tracking.settings -> 'labels') n);
BEGIN
    UPDATE intake._tracker t SET other_labels = ARRAY(SELECT DISTINCT unnest(t.other_labels || seen))
    WHERE t.job_id = tracking.job_id AND NOT t.other_labels @> seen;
END
$$;

CREATE FUNCTION intake._decide_cases(job text, keys text[], rows intake._case_rows[], evidence jsonb)
RETURNS SETOF intake._decision LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    moment timestamptz := intake._now();
    decided intake._decided_case[];
BEGIN
    IF evidence ->> 'kind' = 'absent' THEN
        evidence := evidence
            || jsonb_build_object('is_implausible', intake._absence_is_implausible(tracking, rows[1].case_group));
    END IF;
    IF cardinality(rows) < cardinality(keys) THEN
        DELETE FROM intake._case c WHERE c.job_id = tracking.job_id
          AND c.key IN (SELECT k::text[] FROM unnest(keys) k EXCEPT SELECT r.key FROM unnest(rows) r);
    END IF;
    decided := ARRAY(SELECT d FROM intake._apply_rules(tracking, rows, evidence, moment) d);
    PERFORM intake._store_cases(decided);
    PERFORM intake._record_transitions(tracking, decided, evidence ->> 'text', moment);
    PERFORM intake._note_other_labels(tracking, decided);
    RETURN QUERY
    SELECT (d.stored).key COLLATE "default", d.previous::text, (d.stored).state::text, d.note, d.new_label, d.old_labels
    FROM unnest(decided) d;
END
$$;

CREATE FUNCTION intake._relabel(tracking intake._tracking, decision intake._decision) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    condition text := format(
        '%s AND pg_catalog.array_position($2, t.%I::pg_catalog.text COLLATE "default") IS NOT NULL',
        intake._rows_of_case(tracking, '$1'), tracking.status_column);
    -- As long as the lock_timeout of the function below.
    waiting text := CASE WHEN intake._patience() < 250 THEN 'NOWAIT' END;
BEGIN
    PERFORM intake._execute_as_invoker(
        format('SELECT FROM %s t WHERE %s FOR NO KEY UPDATE %s', tracking.target, condition, waiting),
        decision.key, decision.old_labels);
    RETURN intake._execute_as_invoker(
        format('UPDATE %s t SET %I = %L WHERE %s', tracking.target, tracking.status_column, decision.new_label,
            condition),
        decision.key, decision.old_labels);
END
$$;

CREATE FUNCTION intake._advance_cases(job text, keys text[], evidence jsonb, relabels boolean)
RETURNS SETOF intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    decision intake._decision;
BEGIN
    keys := intake._canonical_keys(tracking, keys);
    PERFORM intake._lock_cases(job, keys);
    FOREACH decision IN ARRAY ARRAY(
        SELECT d FROM intake._decide_cases(job, keys, intake._read_cases(tracking, keys), evidence) d)
    LOOP
        RETURN NEXT (decision.key, decision.previous, decision.state,
            CASE WHEN relabels AND decision.new_label IS NOT NULL THEN intake._relabel(tracking, decision) ELSE 0 END,
            decision.note)::intake.case_result;
    END LOOP;
END
$$;

-- The keys of the cases whose rows meet the condition, which may use $1.
CREATE FUNCTION intake._find_cases(tracking intake._tracking, condition text, argument text[]) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._query_as_invoker(format('SELECT ARRAY(SELECT DISTINCT (%s)::text COLLATE "C" FROM %s t WHERE %s)',
        intake._key_of_row(tracking), tracking.target, condition), argument)
$$;

-- Advances any number of cases, a few thousand at a time.
CREATE FUNCTION intake._advance_all(job text, keys text[], evidence jsonb, relabels boolean)
RETURNS SETOF intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    chunk text[];
BEGIN
    PERFORM intake._tracked(job);
    FOR chunk IN
        SELECT array_agg(n.key) FROM (
            SELECT d.key, (row_number() OVER () - 1) / 5000 AS chunk
            FROM (SELECT DISTINCT k COLLATE "C" FROM unnest(keys) k ORDER BY 1) d(key)) n
        GROUP BY n.chunk
    LOOP
        RETURN QUERY SELECT * FROM intake._advance_cases(job, chunk, evidence, relabels);
    END LOOP;
END
$$;
