-- Many small pages in one transaction, each of which is the whole of a partition or of a case. Their records are
-- written as one list, so the cost is that of one page. A page that needs any word of its own, such as a reject or a
-- doubt about its pass, is left out, and the collector gives it to apply_page.

CREATE TYPE intake.pages_result AS (
    action text, wait interval, reason text, applied boolean[], received bigint, inserted bigint, updated bigint,
    unchanged bigint, skipped bigint, deleted bigint
);
COMMENT ON TYPE intake.pages_result IS 'Which of the pages were written, what they did, and what to do next.';

-- elements is the text between the list's brackets.
CREATE TYPE intake._small_page AS (
    place integer, partition_id bigint, partition text, case_key text[], elements text, count integer,
    variables jsonb, masked bigint, started_at timestamptz, is_final boolean
);

-- count is NULL if the records are neither a JSON array nor a source's way of saying nothing.
CREATE FUNCTION intake._open_list(records text, OUT elements text, OUT count integer, OUT has_list boolean)
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'intake_open_list';

-- Whether a pass of one such page, with distinct keys, would complete with nothing to remark.
CREATE FUNCTION intake._ends_plainly(
    count integer, has_list boolean, total bigint, is_past boolean, is_read_once boolean
) RETURNS boolean LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT verdict ->> 'step' = 'complete' AND verdict ->> 'note' IS NULL FROM intake._judge_pass(
        intake._add_evidence('{}', jsonb_build_object('total', total,
            'lists', jsonb_build_object('', jsonb_build_object('records', count, 'is_weak', NOT has_list)))),
        jsonb_build_object('keys', count, 'is_past', is_past, 'is_read_once', is_read_once)) verdict
$$;

-- Replacing and marks rest on each page's own keys, and a child could not tell whose variables to take.
CREATE FUNCTION intake._shares_pages(own intake._own_run) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN own.settings ->> 'since' IS NULL AND NOT EXISTS (
        SELECT FROM intake._output o WHERE o.job_id = (own.job).id
          AND (intake._scope_of(o.settings) IS NOT NULL OR o.parent IS NOT NULL AND o.columns @? '$.*.variable'));
END
$$;

CREATE FUNCTION intake._require_pages(records text[], pages jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fit boolean := false;
BEGIN
    IF jsonb_typeof(pages) = 'array' AND cardinality(records) BETWEEN 1 AND 1000 THEN
        fit := array_ndims(records) = 1 AND jsonb_array_length(pages) = cardinality(records) AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(pages) p
            WHERE CASE WHEN jsonb_typeof(p -> 'token') = 'string'
                THEN p - '{token,variables,total,case_key,masked}'::text[] <> '{}' ELSE true END);
    END IF;
    IF NOT fit THEN
        PERFORM intake._fail('invalid_parameter_value', 'pages must have an object for each of 1 to 1000 records',
            'Give each its "token", and optionally "variables", "total", "case_key" and "masked".');
    END IF;
    PERFORM intake._require_token(p ->> 'token') FROM jsonb_array_elements(pages) p;
END
$$;

-- Locks the partitions, and gives the pages that can be written together.
CREATE FUNCTION intake._plain_pages(own intake._own_run, records text[], pages jsonb) RETURNS intake._small_page[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run bigint := (own.run).id;
    tracker integer := CASE WHEN own.settings ->> 'each_case' IS NOT NULL
        THEN (intake._own_job(own.settings ->> 'each_case')).id END;
BEGIN
    RETURN ARRAY(
        WITH given AS MATERIALIZED (
            SELECT g.*, split_part(g.token, ':', 1)::bigint AS id, split_part(g.token, ':', 2)::uuid AS nonce
            FROM ROWS FROM (
                jsonb_to_recordset(pages)
                    AS (token text, variables jsonb, total bigint, case_key text[], masked bigint),
                unnest(records)
            ) WITH ORDINALITY g(token, variables, total, case_key, masked, records, place)
        ), locked AS MATERIALIZED (
            SELECT p.* FROM (SELECT DISTINCT g.id FROM given g) g, LATERAL (
                SELECT s.id, s.name, s.variables, s.version, s.final_after, s.revision, s.claimed_by, s.nonce,
                    s.pass_started_at, s.pass_stage, intake._is_at_its_start(s) AS is_at_its_start,
                    s.claimed_by IS NULL OR s.failures = 0 AND s.pass_variables = s.variables
                        AND s.pass_version IS NOT DISTINCT FROM s.version AS is_sound
                FROM intake._partition s WHERE s.id = g.id AND s.job_id = (own.job).id
                FOR NO KEY UPDATE SKIP LOCKED) p
        ), held AS MATERIALIZED (
            SELECT g.place, p.id, p.name, g.case_key, l.elements, l.count, l.has_list, g.total, g.masked,
                p.variables || coalesce(g.variables, '{}') AS variables, s.started_at,
                (s.started_at >= p.final_after) IS TRUE AS is_past,
                tracker IS NULL AND intake._is_read_once(p.version, own.settings) AS is_read_once,
                count(*) OVER (PARTITION BY p.id, g.case_key) AS repeats
            FROM given g JOIN locked p ON p.id = g.id
            LEFT JOIN (SELECT * FROM intake._reservation v WHERE v.job_id = (own.job).id AND v.run_id = run OFFSET 0) r
                ON (r.nonce, r.partition_id, r.revision) = (g.nonce, p.id, p.revision)
            CROSS JOIN LATERAL (SELECT coalesce(r.reserved_at, p.pass_started_at)) s(started_at)
            CROSS JOIN LATERAL intake._open_list(g.records) l
            WHERE (r.nonce IS NOT NULL OR (p.claimed_by, p.nonce) = (run, g.nonce)) AND l.count IS NOT NULL
              AND coalesce(g.total BETWEEN 0 AND l.count, true) AND coalesce(g.masked BETWEEN 0 AND 1e9, true)
              AND coalesce(jsonb_typeof(g.variables) = 'object', true)
              AND CASE WHEN tracker IS NULL THEN g.case_key IS NULL AND p.is_at_its_start AND p.is_sound
                  ELSE p.pass_stage = 'asking' AND (
                      SELECT c.hold <> 'held' FROM intake._case c WHERE (c.job_id, c.key) = (tracker, g.case_key)) END
        ), kinds AS MATERIALIZED (
            SELECT DISTINCT h.count, h.has_list, coalesce(h.total, -1) AS total, h.is_past, h.is_read_once FROM held h
        )
        SELECT (h.place, h.id, h.name, h.case_key, h.elements, h.count, h.variables, h.masked, h.started_at, h.is_past
            )::intake._small_page
        FROM held h
        WHERE h.repeats = 1 AND (h.count, h.has_list, coalesce(h.total, -1), h.is_past, h.is_read_once) NOT IN (
            SELECT * FROM kinds k
            WHERE NOT intake._ends_plainly(k.count, k.has_list, nullif(k.total, -1), k.is_past, k.is_read_once))
        ORDER BY h.place);
END
$$;

-- The places of the pages that have these records, which are counted from 0 over all of the pages.
CREATE FUNCTION intake._pages_with(pages intake._small_page[], records integer[]) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    starts integer[];
    places integer[];
BEGIN
    SELECT array_agg(s.start::integer), array_agg(s.place) INTO starts, places FROM (
        SELECT p.place, sum(p.count) OVER (ORDER BY p.place) - p.count AS start FROM unnest(pages) p WHERE p.count > 0
    ) s;
    RETURN ARRAY(SELECT DISTINCT places[width_bucket(r, starts)] FROM unnest(records) r);
END
$$;

-- Writes all of the pages, or else nothing and gives those that are to be left out.
CREATE FUNCTION intake._write_together(
    own intake._own_run, pages intake._small_page[], OUT written intake._written, OUT left_out integer[]
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    outputs intake._page_output[];
    own_table intake._page_output;
    list text;
    first intake._write;
BEGIN
    SELECT array_agg(intake._page_output_of(own.job, o, pages[1].variables, 0, jsonb_build_object(
        'drift', intake._drift_watch(own.job, o), 'has_open_rejects', intake._has_open_rejects(o), 'is_shared', true))
        ORDER BY o.name <> '')
    INTO outputs FROM intake._output o WHERE o.job_id = (own.job).id AND (o.name = '' OR o.parent IS NOT NULL);
    own_table := outputs[1];
    SELECT '[' || coalesce(string_agg(p.elements, ','), '') || ']',
        json_build_object('families', coalesce(json_agg(json_build_object('count', p.count, 'variables',
            CASE WHEN own_table.columns @? '$.*.variable' THEN p.variables END)), '[]'))
    INTO list, own_table.families FROM unnest(pages) p WHERE p.count > 0;
    own_table.settings := own_table.settings || '{"on_bad_record": "reject"}';
    BEGIN
        written := intake._write_tree(own_table, list, outputs[2:]);
        first := written.writes[1];
        IF first.repeated <> '{}' OR EXISTS (SELECT FROM unnest(written.writes) w WHERE w.rejected + w.duplicates > 0)
        THEN
            left_out := intake._pages_with(pages, first.repeated || ARRAY(
                SELECT (r ->> 'position')::integer - 1 FROM jsonb_array_elements(first.rejects) r));
            RAISE transaction_rollback;
        END IF;
    EXCEPTION WHEN transaction_rollback THEN
        IF left_out IS NULL THEN
            RAISE;
        END IF;
        written := NULL;
    END;
END
$$;

CREATE FUNCTION intake._settle_partitions(own intake._own_run, pages intake._small_page[], changed integer[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM intake._complete_plain_passes(own, ARRAY(
        SELECT (p.partition_id, p.started_at, p.is_final, p.place IN (SELECT unnest(changed)))::intake._plain_pass
        FROM unnest(pages) p));
    UPDATE intake._failure f SET resolved_at = intake._now()
    WHERE f.job_id = (own.job).id AND f.resolved_at IS NULL
      AND f.partition = ANY (ARRAY(SELECT p.partition FROM unnest(pages) p));
    DELETE FROM intake._held_deletion h WHERE h.partition_id = ANY (ARRAY(SELECT p.partition_id FROM unnest(pages) p));
    PERFORM intake._count_completions(own, cardinality(pages), NULL);
END
$$;

-- The tokens stay as they are, since a case's page bears repeating.
CREATE FUNCTION intake._settle_cases(own intake._own_run, pages intake._small_page[], changed integer[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._advance_cases(own.settings ->> 'each_case',
        ARRAY(SELECT p.case_key::text FROM unnest(pages) p), '{"kind": "answered"}', true);
    PERFORM intake._note_done((own.job).id, ARRAY(SELECT p.case_key::text FROM unnest(pages) p));
    PERFORM intake._count_answer(intake._with_writes(s.stored, g.has_written), false) FROM (
        SELECT p.partition_id, bool_or(p.place IN (SELECT unnest(changed))) FROM unnest(pages) p GROUP BY 1
    ) g(id, has_written), LATERAL (SELECT l FROM intake._partition l WHERE l.id = g.id OFFSET 0) s(stored);
END
$$;

CREATE FUNCTION intake._apply_pages(run bigint, records text[], pages jsonb, doubts jsonb) RETURNS intake.pages_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
    result intake.pages_result := ('continue', NULL, NULL, NULL, 0, 0, 0, 0, 0, 0)::intake.pages_result;
    turn intake.verdict;
    started timestamptz;
    plain intake._small_page[];
    attempt record;
    written intake._written;
    changed integer[];
    summary intake.page_result;
BEGIN
    PERFORM intake._require_pages(records, pages), intake._require_remarks(doubts, 0);
    result.applied := array_fill(false, ARRAY[cardinality(records)]);
    IF NOT intake._shares_pages(own) THEN
        RETURN result;
    END IF;
    turn := intake._take_turn(own);
    IF turn.action <> 'continue' THEN
        RETURN (turn.action, turn.wait, turn.reason, NULL, 0, 0, 0, 0, 0, 0)::intake.pages_result;
    END IF;
    PERFORM intake._hold_for_transaction(own.settings), intake._execute_as_invoker('SET CONSTRAINTS ALL IMMEDIATE');
    started := clock_timestamp();
    plain := intake._plain_pages(own, records, pages);
    FOR tries IN 1 .. 2 LOOP
        EXIT WHEN cardinality(plain) = 0;
        attempt := intake._write_together(own, plain);
        written := attempt.written;
        EXIT WHEN attempt.left_out IS NULL OR attempt.left_out = '{}';
        plain := ARRAY(SELECT p FROM unnest(plain) p WHERE p.place <> ALL (attempt.left_out));
    END LOOP;
    IF written.writes IS NULL THEN
        RETURN result;
    END IF;

    -- Nothing tells whose tombstone it was.
    changed := CASE WHEN written.writes[1].deleted > 0 THEN ARRAY(SELECT p.place FROM unnest(plain) p)
        ELSE intake._pages_with(plain, written.writes[1].written) END;
    PERFORM intake._note_remarks(own.run,
        coalesce(doubts, '{}') || intake._column_doubts(written.outputs, written.writes),
        (SELECT coalesce(sum(p.masked), 0)::bigint FROM unnest(plain) p));
    PERFORM intake._note_writes((own.job).id, run, plain[1].partition, written);
    IF own.settings ->> 'each_case' IS NULL THEN
        PERFORM intake._settle_partitions(own, plain, changed);
    ELSE
        PERFORM intake._settle_cases(own, plain, changed);
    END IF;
    summary.unknown_fields := intake._unknown_fields(written);
    summary := intake._account_for(own, plain[1].partition, written.writes, summary, clock_timestamp() - started,
        intake._strain(started), (SELECT count(*) FROM unnest(plain) p WHERE p.count > 0));
    RETURN (summary.action, summary.wait, summary.reason,
        ARRAY(SELECT n IN (SELECT p.place FROM unnest(plain) p) FROM generate_series(1, cardinality(records)) n),
        summary.received, summary.inserted, summary.updated, summary.unchanged, summary.skipped, summary.deleted
        )::intake.pages_result;
END
$$;

CREATE FUNCTION intake.apply_pages(run bigint, records text[], pages jsonb, doubts jsonb DEFAULT NULL)
RETURNS intake.pages_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.apply_pages
IS 'Writes many pages, each the whole of a partition or a case, in one transaction. Give the rest to apply_page.';
