-- A row that a correction hides by itself. Its case's transitions leave its label alone.

CREATE TABLE intake._hidden_row (
    job_id integer,
    key text[] COLLATE "C",
    -- Columns and their values, spelled as in JSON.
    case_row jsonb,
    state intake._case_state NOT NULL,
    -- The row's due date when it was hidden. A later due date brings the row back.
    due date,
    correction text NOT NULL,
    corrected_on date NOT NULL,
    hidden_at timestamptz NOT NULL,
    CONSTRAINT _hidden_row_pkey PRIMARY KEY (job_id, key, case_row)
);

-- The condition that t is that row. It never is once the table has lost one of the columns.
CREATE FUNCTION intake._is_row(tracking intake._tracking, case_row jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(%s)', string_agg(CASE WHEN type IS NULL THEN 'false'
        ELSE format('t.%I OPERATOR(pg_catalog.=) %L::%s', r.key, r.value, type) END, ' AND '))
    FROM jsonb_each_text(case_row) r, intake._column_type(tracking.target, r.key) type
$$;

-- The condition that t is none of the case's hidden rows.
CREATE FUNCTION intake._is_no_hidden_row(tracking intake._tracking, key text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN coalesce(string_agg(intake._is_row(tracking, h.case_row) || ' IS NOT TRUE', ' AND '), 'true')
    FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, key);
END
$$;

-- Gives case_row in canonical spelling, so that "007" and 7 name the same row. NULL if its columns cannot hold the
-- values.
CREATE FUNCTION intake._canonical_row(tracking intake._tracking, case_row jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    by_row intake._tracking := tracking;
    given text[];
BEGIN
    IF jsonb_typeof(case_row) <> 'object' OR case_row = '{}'
        OR case_row @? 'strict $.* ? (@.type() != "string" && @.type() != "number")'
    THEN
        PERFORM intake._fail('invalid_parameter_value', 'case_row must be a JSON object of columns and their values',
            'For example: {"lot_no": 3}');
    END IF;
    SELECT array_agg(r.key), array_agg(r.value) INTO by_row.case_key, given FROM jsonb_each_text(case_row) r;
    PERFORM intake._fail('undefined_column',
        format('column "%s", by which a correction names its row, is not in table %s', c, tracking.target),
        'Check its spelling and case.')
    FROM unnest(by_row.case_key) c WHERE intake._column_type(tracking.target, c) IS NULL;
    BEGIN
        RETURN jsonb_object(by_row.case_key, (intake._canonical_keys(by_row, ARRAY[given::text]))[1]::text[]);
    EXCEPTION WHEN data_exception OR check_violation THEN
        RETURN NULL;
    END;
END
$$;

-- Its key is NULL if the case has no such row.
CREATE FUNCTION intake._read_rows(tracking intake._tracking, key text[], condition text) RETURNS intake._case_rows
LANGUAGE sql RETURN (intake._read_cases(tracking, ARRAY[key::text], condition))[1];

CREATE FUNCTION intake._unsold_labels(tracking intake._tracking, rows intake._case_rows) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT l FROM unnest(rows.labels) l WHERE (l = tracking.settings #>> '{labels,sold}') IS NOT TRUE);

CREATE FUNCTION intake._emit_row_transition(
    tracking intake._tracking, hidden intake._hidden_row, from_state text, to_state text, evidence text
) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT intake._emit_change(tracking.target::intake._table_id, topic, array_to_string(hidden.key, '/'),
        jsonb_build_object('table', tracking.target::text, 'change', 'row_transition', 'case_key', hidden.key,
            'case_row', hidden.case_row, 'from_state', from_state, 'to_state', to_state, 'evidence', evidence))
    FROM jsonb_extract_path_text(tracking.settings, 'emit_changes') topic
    WHERE topic IS NOT NULL AND from_state <> to_state
$$;

-- Returns how many rows it relabelled, as do the next two.
CREATE FUNCTION intake._hide_row(tracking intake._tracking, hidden intake._hidden_row, unsold text[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    label text := tracking.settings -> 'labels' ->> hidden.state::text;
    previous text;
BEGIN
    DELETE FROM intake._hidden_row h WHERE (h.job_id, h.key, h.case_row) = (hidden.job_id, hidden.key, hidden.case_row)
    RETURNING h.state INTO previous;
    INSERT INTO intake._hidden_row SELECT hidden.*;
    PERFORM intake._emit_row_transition(
        tracking, hidden, coalesce(previous, 'active'), hidden.state::text, 'correction');
    RETURN intake._relabel(
        tracking, hidden.key, intake._is_row(tracking, hidden.case_row), array_remove(unsold, label), label);
END
$$;

CREATE FUNCTION intake._show_row(tracking intake._tracking, hidden intake._hidden_row, evidence text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM intake._hidden_row h WHERE (h.job_id, h.key, h.case_row) = (hidden.job_id, hidden.key, hidden.case_row);
    PERFORM intake._emit_row_transition(tracking, hidden, hidden.state::text, 'active', evidence);
    RETURN intake._relabel(tracking, hidden.key, intake._is_row(tracking, hidden.case_row),
        ARRAY(SELECT jsonb_array_elements_text(tracking.settings -> 'hidden_labels')),
        tracking.settings #>> '{labels,active}');
END
$$;

-- Shows the hidden rows of a case that the evidence or a later due date brings back, and forgets those that are gone
-- or have got another label.
CREATE FUNCTION intake._review_hidden_rows(tracking intake._tracking, key text[], evidence text, relabels boolean)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    shows_all boolean := evidence = 'restored' OR evidence = 'present' AND intake._unsold_labels(
        tracking, intake._read_rows(tracking, key, intake._is_no_hidden_row(tracking, key))) = '{}';
    hidden intake._hidden_row;
    stored intake._case_rows;
    relabelled bigint := 0;
BEGIN
    FOR hidden IN SELECT * FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, key) LOOP
        stored := intake._read_rows(tracking, key, intake._is_row(tracking, hidden.case_row));
        IF relabels AND (shows_all OR stored.due > coalesce(hidden.due, hidden.corrected_on)) THEN
            relabelled := relabelled
                + intake._show_row(tracking, hidden, CASE WHEN shows_all THEN evidence ELSE 'announced' END);
        ELSIF (tracking.settings -> 'hidden_labels' ?| stored.labels) IS NOT TRUE THEN
            DELETE FROM intake._hidden_row h
            WHERE (h.job_id, h.key, h.case_row) = (hidden.job_id, key, hidden.case_row);
        END IF;
    END LOOP;
    RETURN relabelled;
END
$$;

CREATE FUNCTION intake._without_hidden_rows(tracking intake._tracking, rows intake._case_rows)
RETURNS intake._case_rows LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT h.state INTO rows.hidden_row FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, rows.key)
    ORDER BY h.corrected_on DESC, h.hidden_at DESC LIMIT 1;
    IF FOUND THEN
        rows.labels := coalesce(
            (intake._read_rows(tracking, rows.key, intake._is_no_hidden_row(tracking, rows.key))).labels, '{}');
    END IF;
    RETURN rows;
END
$$;
