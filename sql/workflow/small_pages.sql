-- Many small pages in one transaction, each of which is the whole of a partition or of a case. Their records are
-- written as one list, so the cost is that of one page. A page that needs handling of its own, such as a reject or a
-- doubt about its pass, is left out, and the collector gives it to apply_page.

CREATE TYPE intake.pages_result AS (
    action text, wait interval, reason text, applied boolean[], received bigint, inserted bigint, updated bigint,
    unchanged bigint, skipped bigint, deleted bigint
);
COMMENT ON TYPE intake.pages_result IS 'Which of the pages were written, what they did, and what to do next.';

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

-- The places of the pages that have rows to delete, or a scope in common. NULL if there is nothing of the kind.
CREATE FUNCTION intake._pages_to_weigh(pages intake._small_page[], o intake._page_output, write intake._write)
RETURNS integer[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    counted intake._unlisted := intake._count_unlisted(
        o.target, '[' || write.scopes || ']', o.key, o.columns, o.settings, write.shape, write.digests);
    places integer[];
BEGIN
    SELECT array_agg(pages[s.page].place) INTO places FROM (
        SELECT l.*, count(*) OVER (PARTITION BY l.digest) AS sharers
        FROM unnest(write.scope_digests, write.scope_pages) l(digest, page)) s
    WHERE s.sharers > 1 OR s.digest IN (SELECT unnest(counted.scope_digests));
    RETURN CASE WHEN counted.unlisted > 0 THEN coalesce(places, '{}') ELSE places END;
END
$$;

-- What _note_scopes, _drop_old_scopes and a weighing that finds nothing would do for each page.
CREATE FUNCTION intake._note_plain_scopes(job_id integer, pages intake._small_page[], write intake._write) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    listed intake._scope[] := ARRAY(
        SELECT (job_id, '', l.digest, p.partition_id, coalesce(p.case_key, '{}'))::intake._scope
        FROM unnest(write.scope_digests, write.scope_pages) l(digest, page)
        JOIN unnest(pages) WITH ORDINALITY p ON p.ordinality = l.page);
BEGIN
    DELETE FROM intake._scope old WHERE old.ctid = ANY (ARRAY(
        SELECT s.ctid FROM unnest(pages) p, LATERAL (
            SELECT l.ctid, l FROM intake._scope l
            WHERE (l.partition_id, l.case_key, l.output) = (p.partition_id, coalesce(p.case_key, '{}'), '') OFFSET 0
        ) s(ctid, stored) WHERE s.stored NOT IN (SELECT l FROM unnest(listed) l)));
    INSERT INTO intake._scope SELECT * FROM unnest(listed) ON CONFLICT DO NOTHING;
    DELETE FROM intake._held_deletion h
    WHERE h.partition_id = ANY (ARRAY(SELECT p.partition_id FROM unnest(pages) p))
      AND (h.partition_id, h.case_key) IN (SELECT p.partition_id, p.case_key FROM unnest(pages) p);
    IF write.relisted IS NOT NULL THEN
        PERFORM intake._close_unlisted_rejects(job_id, '', p.partition, p.started_at) FROM unnest(pages) p
        WHERE p.case_key IS NULL;
    END IF;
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
    SELECT '[' || coalesce(string_agg(p.elements, ',') FILTER (WHERE p.count > 0), '') || ']',
        json_build_object('families', coalesce(json_agg(json_build_object('count', p.count, 'variables',
            CASE WHEN own_table.columns @? '$.*.variable' THEN p.variables END)), '[]'))
    INTO list, own_table.families FROM unnest(pages) p;
    own_table.settings := own_table.settings || '{"on_bad_record": "reject"}';
    BEGIN
        written := intake._write_tree(own_table, list, outputs[2:]);
        first := written.writes[1];
        IF first.repeated <> '{}' OR EXISTS (SELECT FROM unnest(written.writes) w WHERE w.rejected + w.duplicates > 0)
        THEN
            left_out := intake._pages_with(pages, first.repeated || ARRAY(
                SELECT (r ->> 'position')::integer - 1 FROM jsonb_array_elements(first.rejects) r));
        END IF;
        IF first.shape IS NOT NULL THEN
            left_out := left_out || intake._pages_to_weigh(pages, own_table, first);
        END IF;
        IF left_out IS NOT NULL THEN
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

-- The tokens stay as they are, since applying a case's page twice does no harm.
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
    turn := intake._turn_for_transaction(own);
    IF turn.action <> 'continue' THEN
        RETURN (turn.action, turn.wait, turn.reason, NULL, 0, 0, 0, 0, 0, 0)::intake.pages_result;
    END IF;
    PERFORM intake._execute_as_invoker('SET CONSTRAINTS ALL IMMEDIATE');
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

    -- The result does not say which page deleted a row, so after any deletion all pages count as changed.
    changed := CASE WHEN written.writes[1].deleted > 0 THEN ARRAY(SELECT p.place FROM unnest(plain) p)
        ELSE intake._pages_with(plain, written.writes[1].written) END;
    PERFORM intake._note_remarks(own.run,
        coalesce(doubts, '{}') || intake._column_doubts(written.outputs, written.writes),
        (SELECT coalesce(sum(p.masked), 0)::bigint FROM unnest(plain) p));
    PERFORM intake._note_writes((own.job).id, run, plain[1].partition, written);
    IF written.writes[1].shape IS NOT NULL THEN
        PERFORM intake._note_plain_scopes((own.job).id, plain, written.writes[1]);
    END IF;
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
