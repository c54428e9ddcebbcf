-- Takes cases through a piece of evidence: locks them, reads their rows as the invoker, decides, and
-- writes the labels as the invoker.

CREATE TYPE intake.case_result AS (case_key text[], previous text, state text, relabelled bigint, note text);
COMMENT ON TYPE intake.case_result
IS 'What evidence did to a case, or in note why it did nothing. state is NULL if the table has no such case.';

CREATE FUNCTION intake._lock_cases(job text, keys text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM FROM unnest(keys) k, LATERAL (
        SELECT FROM intake._case c WHERE (c.job_id, c.key) = (owned, k::text[]) FOR NO KEY UPDATE) locked;
END
$$;

-- The hidden states that an absence has led to.
CREATE FUNCTION intake._states_of_absence(tracking intake._tracking) RETURNS intake._case_state[] LANGUAGE sql IMMUTABLE
RETURN CASE tracking.settings ->> 'corrections_hide' WHEN 'absent'
    THEN '{vanished,withdrawn,postponed}'::intake._case_state[] ELSE '{vanished}' END;

-- Whether more of a group, or with NULL of the whole job, has lately turned absent than could really have gone.
CREATE FUNCTION intake._absence_is_implausible(tracking intake._tracking, case_group text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    since timestamptz := intake._now() - interval '1 day';
    percent integer := tracking.settings ->> 'absent_percent';
    absent bigint := (
        SELECT count(*) FROM intake._case c
        WHERE c.job_id = tracking.job_id AND (case_group IS NULL OR c.case_group = case_group) AND c.state <> 'active'
          AND (c.state = 'suspected' OR c.state = ANY (intake._states_of_absence(tracking)) AND c.changed_at > since));
    enough bigint := ceil(absent * (100 - percent) / percent::numeric);
BEGIN
    RETURN absent >= (tracking.settings ->> 'absent_minimum')::integer AND enough > (
        SELECT count(*)
        FROM (SELECT FROM intake._case c
            WHERE (c.job_id, c.state) = (tracking.job_id, 'active')
              AND (case_group IS NULL OR c.case_group = case_group)
            LIMIT enough) a);
END
$$;

-- Days are counted, and seconds measured, from 1970.
CREATE FUNCTION intake._transitions(rules jsonb, evidence jsonb, cases text) RETURNS text
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_transitions';

CREATE TYPE intake._decision AS (key text[], previous text, state text, note text, new_label text, old_labels text[]);

-- A case as it is to be stored, with how it got there.
CREATE TYPE intake._decided_case AS (
    stored intake._case, is_new boolean, differs boolean, previous intake._case_state, cause text, note text,
    labels text[], new_label text, old_labels text[], was_pending boolean
);

CREATE FUNCTION intake._apply_rules(
    tracking intake._tracking, rows intake._case_rows[], evidence jsonb, moment timestamptz
) RETURNS SETOF intake._decided_case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    epoch constant date := '1970-01-01';
    rules jsonb := tracking.settings || jsonb_build_object('now', extract(epoch FROM moment),
        'today', (moment AT TIME ZONE (tracking.settings ->> 'zone'))::date - epoch,
        'confirm_after', extract(epoch FROM (tracking.settings ->> 'confirm_after')::interval),
        'reach_in_days', ceil(extract(epoch FROM (tracking.settings ->> 'corrections_reach')::interval) / 86400));
BEGIN
    RETURN QUERY
    WITH given AS MATERIALIZED (
        SELECT r.*, s.stored FROM unnest(rows) WITH ORDINALITY r
        LEFT JOIN LATERAL (
            SELECT c FROM intake._case c WHERE (c.job_id, c.key) = (tracking.job_id, r.key) OFFSET 0
        ) s(stored) ON true
    ), spelled(cases) AS (
        SELECT json_agg(json_build_object('labels', g.labels, 'due', g.due - epoch, 'hidden_row', g.hidden_row,
            'stored', CASE WHEN s.state IS NOT NULL THEN json_build_object(
                'state', s.state, 'due', s.due - epoch, 'suspected_at', extract(epoch FROM s.suspected_at),
                'hold', s.hold, 'announced_on', s.announced_on - epoch, 'corrected_on', s.corrected_on - epoch,
                'revived_on', s.revived_on - epoch, 'pending', s.pending,
                'pending_since', extract(epoch FROM s.pending_since), 'outdated_through', s.outdated_through - epoch,
                'is_listed', s.is_listed, 'is_by_row', s.is_by_row) END) ORDER BY g.ordinality)::text
        FROM given g, LATERAL (SELECT (g.stored).*) s
    )
    SELECT (tracking.job_id, g.key, g.case_group, d.state, epoch + d.due, to_timestamp(d.suspected_at), d.hold,
            epoch + d.announced_on, epoch + d.corrected_on, epoch + d.revived_on,
            CASE WHEN d.state = (g.stored).state THEN (g.stored).changed_at ELSE moment END,
            d.pending, to_timestamp(d.pending_since), epoch + d.outdated_through, d.is_listed, d.is_by_row
        )::intake._case,
        (g.stored).state IS NULL, d.differs OR g.case_group <> (g.stored).case_group, d.previous, d.cause, d.note,
        g.labels, d.new_label, d.old_labels, (g.stored).pending IS NOT NULL
    FROM ROWS FROM (json_to_recordset(intake._transitions(rules, evidence, (TABLE spelled))::json) AS (
        previous intake._case_state, state intake._case_state, due integer, suspected_at float8, hold intake._hold,
        announced_on integer, corrected_on integer, revived_on integer, pending intake._case_state,
        pending_since float8, outdated_through integer, is_listed boolean, is_by_row boolean, differs boolean,
        cause text, note text, new_label text, old_labels text[])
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
    SET (case_group, state, due, suspected_at, hold, announced_on, corrected_on, revived_on, changed_at, pending,
            pending_since, outdated_through, is_listed, is_by_row)
        = (n.case_group, n.state, n.due, n.suspected_at, n.hold, n.announced_on, n.corrected_on, n.revived_on,
            n.changed_at, n.pending, n.pending_since, n.outdated_through, n.is_listed, n.is_by_row)
    FROM (SELECT (d.stored).* FROM unnest(decided) d WHERE NOT d.is_new AND d.differs) n
    WHERE (c.job_id, c.key) = (n.job_id, n.key);
END
$$;

CREATE FUNCTION intake._record_transitions(
    tracking intake._tracking, decided intake._decided_case[], detail text, moment timestamptz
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
        CASE m.cause WHEN 'restored' THEN detail
            WHEN 'correction' THEN coalesce(detail, intake._awaited_correction(m.stored)) END, moment
    FROM unnest(moved) m;
    PERFORM intake._emit_change(tracking.target::intake._table_id, topic, array_to_string((m.stored).key, '/'),
        jsonb_build_object('table', tracking.target::text, 'change', 'transition', 'case_key', (m.stored).key,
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
        evidence := evidence || jsonb_build_object('is_implausible',
            intake._absence_is_implausible(tracking, rows[1].case_group)
                OR intake._absence_is_implausible(tracking, NULL));
    END IF;
    IF cardinality(rows) < cardinality(keys) THEN
        DELETE FROM intake._case c WHERE c.job_id = tracking.job_id
          AND c.key IN (SELECT k::text[] FROM unnest(keys) k EXCEPT SELECT r.key FROM unnest(rows) r);
    END IF;
    decided := ARRAY(SELECT d FROM intake._apply_rules(tracking, rows, evidence, moment) d);
    PERFORM intake._store_cases(decided);
    PERFORM intake._record_transitions(tracking, decided, evidence ->> 'text', moment);
    PERFORM intake._settle_pending_corrections(d.stored) FROM unnest(decided) d
    WHERE d.was_pending AND (d.stored).pending IS NULL;
    PERFORM intake._note_other_labels(tracking, decided);
    RETURN QUERY
    SELECT (d.stored).key COLLATE "default", d.previous::text, (d.stored).state::text, d.note, d.new_label, d.old_labels
    FROM unnest(decided) d;
END
$$;

CREATE FUNCTION intake._advance_cases(job text, keys text[], evidence jsonb, relabels boolean)
RETURNS SETOF intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    with_hidden_rows text[];
    -- For each case in with_hidden_rows, how many of its rows came back.
    shown jsonb;
    rows intake._case_rows[];
    decision intake._decision;
    relabelled bigint;
    has_relabelled boolean := false;
BEGIN
    keys := intake._canonical_keys(tracking, keys);
    PERFORM intake._lock_cases(job, keys);
    with_hidden_rows := ARRAY(
        SELECT k FROM unnest(keys) k, LATERAL (
            SELECT FROM intake._hidden_row h WHERE (h.job_id, h.key) = (tracking.job_id, k::text[]) LIMIT 1) h);
    SELECT jsonb_object_agg(k, intake._review_hidden_rows(tracking, k::text[], evidence ->> 'kind', relabels))
    INTO shown FROM unnest(with_hidden_rows) k;
    rows := intake._read_cases(tracking, keys, 'true');
    IF shown IS NOT NULL THEN
        rows := ARRAY(
            SELECT CASE WHEN shown ? r.key::text THEN intake._without_hidden_rows(tracking, r) ELSE r END
            FROM unnest(rows) r);
    END IF;
    FOREACH decision IN ARRAY ARRAY(SELECT d FROM intake._decide_cases(job, keys, rows, evidence) d) LOOP
        relabelled := coalesce((shown ->> decision.key::text)::bigint, 0);
        IF relabels AND decision.new_label IS NOT NULL THEN
            relabelled := relabelled + intake._relabel(tracking, decision.key,
                intake._is_no_hidden_row(tracking, decision.key), decision.old_labels, decision.new_label);
        END IF;
        has_relabelled := has_relabelled OR relabelled > 0;
        RETURN NEXT (decision.key, decision.previous, decision.state, relabelled, decision.note)::intake.case_result;
    END LOOP;
    IF has_relabelled THEN
        PERFORM intake._owe_followups(tracking);
    END IF;
END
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
