CREATE FUNCTION intake._begin_page(token text, last boolean, variables jsonb, also text[], is_case boolean)
RETURNS intake._admission
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
    turn intake.verdict := ('stale', NULL, 'the token is no longer current');
    refusal intake.page_result;
    outputs intake._page_output[];
BEGIN
    PERFORM intake._require_variables(variables);
    IF claimed.id IS NOT NULL THEN
        own := CASE WHEN is_case THEN intake._asking_run(claimed) ELSE intake._running(claimed.claimed_by) END;
        outputs := ARRAY(
            SELECT (o.name, o.target, o.key, o.columns, (own.job).settings - 'replace' || o.settings,
                claimed.variables || coalesce(variables, '{}'),
                CASE WHEN is_case THEN 0 ELSE coalesce((claimed.records_by_output ->> o.name)::bigint, 0) END,
                o.batch_size, array_position(also, nullif(o.name, '')),
                jsonb_typeof(o.settings -> 'replace') IS NOT DISTINCT FROM 'array',
                tracker, CASE WHEN tracker IS NOT NULL THEN intake._page_tracking(tracker) END)::intake._page_output
            FROM intake._output o, intake._tracker_of(o.target) tracker
            WHERE o.job_id = claimed.job_id AND (o.name = '' OR o.name = ANY (also))
            ORDER BY o.name <> '', o.place);
        IF cardinality(outputs) <> cardinality(also) + 1 THEN
            PERFORM intake._fail('undefined_object',
                format('also must name tables of job "%s", each once, and names: %s', (own.job).name,
                    array_to_string(also, ', ')),
                'Define each with intake.define_also.');
        END IF;
        turn := intake._take_turn(own);
    END IF;
    IF turn.action <> 'continue' THEN
        SELECT turn.action, turn.wait, turn.reason, false INTO refusal;
        RETURN (refusal, NULL::intake._page_output[], false, NULL::text);
    END IF;
    PERFORM intake._hold_for_transaction(own.settings);
    RETURN (NULL::intake.page_result, outputs, is_case OR last AND claimed.failures = 0, own.settings ->> 'each_case');
END
$$;

CREATE FUNCTION intake._end_page(
    token text, checkpoint jsonb, last boolean, outputs intake._page_output[], writes intake._write[], deleted bigint,
    took interval, strain jsonb
) RETURNS intake.page_result LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run := intake._running(claimed.claimed_by);
    result intake.page_result;
    page_number bigint;
    pace intake.verdict;
BEGIN
    SELECT 'continue', NULL, NULL, true, NULL, sum(w.received), sum(w.inserted), sum(w.updated), sum(w.unchanged),
        sum(w.duplicates),
        sum(w.rejected), deleted, sum(w.batches), sum(w.timeouts), '{}'
    INTO result FROM unnest(writes) w;
    FOR i IN 1 .. cardinality(writes) LOOP
        IF writes[i].rejected > 0 THEN
            PERFORM intake._keep_rejects(claimed, outputs[i], writes[i].rejects);
        END IF;
        result.unknown_fields := result.unknown_fields || CASE WHEN i = 1 THEN writes[i].unknown_fields
            ELSE ARRAY(SELECT outputs[i].name || '.' || f FROM unnest(writes[i].unknown_fields) f) END;
        IF claimed.failures = 0 THEN
            claimed.records_by_output := claimed.records_by_output
                || jsonb_build_object(outputs[i].name, outputs[i].records_before + writes[i].received);
        END IF;
    END LOOP;

    IF last THEN
        PERFORM intake._settle(claimed);
    ELSE
        -- After a failure the checkpoint stays, so that the next run reads what was missed.
        UPDATE intake._partition p
        SET nonce = gen_random_uuid(), records_by_output = claimed.records_by_output,
            state = CASE WHEN p.failures = 0 THEN 'open' ELSE p.state END,
            checkpoint = CASE WHEN p.failures = 0 THEN coalesce(checkpoint, p.checkpoint) ELSE p.checkpoint END
        WHERE p.id = claimed.id RETURNING intake._token(p) INTO result.token;
    END IF;
    UPDATE intake._run r
    SET pages = r.pages + (result.received > 0)::integer, inserted = r.inserted + result.inserted,
        updated = r.updated + result.updated,
        unchanged = r.unchanged + result.unchanged, duplicates = r.duplicates + result.duplicates,
        rejected = r.rejected + result.rejected,
        deleted = r.deleted + deleted, seen_at = intake._now(),
        unknown_fields = CASE WHEN r.unknown_fields @> result.unknown_fields THEN r.unknown_fields
            ELSE ARRAY(
                SELECT DISTINCT left(f, 200) FROM unnest(r.unknown_fields || result.unknown_fields) f
                ORDER BY 1 LIMIT 1000) END
    WHERE r.id = claimed.claimed_by RETURNING r.pages INTO page_number;
    IF result.inserted + result.updated + deleted > 0 THEN
        UPDATE intake._job j SET changes = j.changes + 1 WHERE j.id = claimed.job_id;
    END IF;
    PERFORM intake._save_batch_sizes(claimed.job_id);

    pace := intake._set_pace(claimed.claimed_by, own.settings ->> 'permit', (own.job).settings, took, result.timeouts,
        strain);
    IF result.received > 0 THEN
        INSERT INTO intake._page VALUES (claimed.claimed_by, page_number, claimed.name, result.received,
            result.inserted + result.updated + deleted, writes[1].batch_size, result.timeouts, took,
            coalesce(pace.wait, '0'), pace.reason, intake._now());
        DELETE FROM intake._page p WHERE (p.run_id, p.number) = (claimed.claimed_by, page_number - 1000);
    END IF;
    result.reason := intake._guard_reason(claimed.claimed_by);
    IF result.reason IS NOT NULL THEN
        result.action := 'stop';
    ELSE
        result.action := pace.action;
        result.wait := pace.wait;
        result.reason := pace.reason;
    END IF;
    RETURN result;
END
$$;

-- Runs as the caller and under the caller's search_path, which the target's triggers may need. So
-- every name and operator here is qualified.
CREATE FUNCTION intake.apply_page(
    token text, records text, checkpoint jsonb DEFAULT NULL, last boolean DEFAULT false, variables jsonb DEFAULT NULL,
    also text DEFAULT NULL,
    case_key text[] DEFAULT NULL
) RETURNS intake.page_result LANGUAGE plpgsql AS $$
DECLARE
    members record := intake._members(also);
    admission intake._admission := intake._begin_page(token, last IS TRUE, variables, members.names,
        case_key IS NOT NULL);
    started pg_catalog.timestamptz := pg_catalog.clock_timestamp();
    output intake._page_output;
    write intake._write;
    writes intake._write[];
    replaced intake._page_output[] := '{}';
    deleted pg_catalog.int8 := 0;
BEGIN
    IF admission.outputs IS NULL THEN
        RETURN admission.refusal;
    END IF;
    SET CONSTRAINTS ALL IMMEDIATE;
    FOREACH output IN ARRAY admission.outputs LOOP
        write := CASE WHEN output.tracker IS NULL
            THEN intake._write_records(output, coalesce(members.lists[output.member], records))
            ELSE intake._write_tracked_records(output, coalesce(members.lists[output.member], records)) END;
        writes := pg_catalog.array_append(writes, write);
        IF output.replaces THEN
            PERFORM intake._keep_listing(token, output.name, write.listed_keys, write.listed_scopes);
            -- In reverse, since a later table may refer to an earlier one.
            replaced := pg_catalog.array_prepend(output, replaced);
        END IF;
    END LOOP;
    IF admission.is_whole THEN
        FOREACH output IN ARRAY replaced LOOP
            IF intake._listing_is_whole(token, output.name) THEN
                deleted := deleted OPERATOR(pg_catalog.+) intake._delete_unlisted(output.target, token, output.key,
                    output.columns, output.settings, output.name);
            END IF;
            PERFORM intake._forget_listing(token, output.name);
        END LOOP;
    END IF;
    IF case_key IS NOT NULL THEN
        PERFORM intake._note_answer(token, (intake.observe_case(admission.each_case, case_key, 'present')).case_key,
            'done', NULL);
    END IF;
    RETURN intake._end_page(token, checkpoint, last IS TRUE, admission.outputs, writes, deleted,
        pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) started, intake._strain(started));
END
$$;
COMMENT ON FUNCTION intake.apply_page
IS 'Writes a page of records and moves the checkpoint, in one transaction and under the job''s permit.';
