-- refusal has no action if the work may go ahead.
CREATE TYPE intake._admission AS (
    refusal intake.page_result, own intake._own_run, claimed intake._partition, outputs intake._page_output[],
    children intake._page_output[], replacements intake._replacement[]
);

-- Takes the permit for the rest of the transaction.
CREATE FUNCTION intake._admit(own intake._own_run, claimed intake._partition) RETURNS intake._admission
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    turn intake.verdict := ('stale', NULL, 'the token is no longer current');
    admission intake._admission;
    refusal intake.page_result;
BEGIN
    IF claimed.id IS NOT NULL THEN
        turn := intake._turn_for_transaction(own);
    END IF;
    IF turn.action <> 'continue' THEN
        SELECT turn.action, turn.wait, turn.reason, false INTO refusal;
    END IF;
    admission.refusal := refusal;
    admission.own := own;
    admission.claimed := claimed;
    RETURN admission;
END
$$;

CREATE FUNCTION intake._admit_page(
    token text, variables jsonb, also text[], is_case boolean, total bigint, source_time timestamptz
) RETURNS intake._admission LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
    admission intake._admission;
    outputs intake._page_output[];
    children intake._page_output[];
BEGIN
    PERFORM intake._require_variables(variables);
    IF total NOT BETWEEN 0 AND 1e15 THEN
        PERFORM intake._fail('invalid_parameter_value', format('total is %s, which is no number of records', total),
            'Give NULL if the source has not counted them.');
    ELSIF NOT isfinite(source_time) THEN
        PERFORM intake._fail('invalid_parameter_value', 'source_time is not finite', 'Give NULL if it is not known.');
    ELSIF claimed.id IS NULL THEN
        RETURN intake._admit(NULL, claimed);
    END IF;
    own := CASE WHEN is_case THEN intake._asking_run(claimed) ELSE intake._running(claimed.claimed_by) END;
    IF claimed.pass_stage IN ('weighing', 'deleting') THEN
        claimed := intake._begin_again(own, claimed);
    END IF;
    variables := coalesce(claimed.pass_variables, claimed.variables) || coalesce(variables, '{}');
    SELECT array_agg(l.output ORDER BY l.name <> '', l.place) FILTER (WHERE l.parent IS NULL),
        array_agg(l.output) FILTER (WHERE l.parent IS NOT NULL)
    INTO outputs, children FROM (
        SELECT o.name, o.place, o.parent, intake._page_output_of(own.job, o, variables,
            CASE WHEN is_case THEN 0 ELSE coalesce((claimed.records_by_output ->> o.name)::bigint, 0) END,
            jsonb_build_object('drift', intake._drift_watch(own.job, o), 'is_partial', intake._is_partial(claimed),
                'has_open_rejects', intake._has_open_rejects(o), 'bounds', intake._since_bounds(claimed, source_time))
        ) AS output
        FROM intake._output o
        WHERE o.job_id = claimed.job_id AND (o.name = '' OR o.name = ANY (also) OR o.parent IS NOT NULL)
    ) l;
    IF cardinality(outputs) IS DISTINCT FROM cardinality(also) + 1 THEN
        PERFORM intake._fail('undefined_object',
            format('also must name tables of job "%s", each once, and names: %s', (own.job).name,
                array_to_string(also, ', ')),
            'Define each with intake.define_also.');
    END IF;
    admission := intake._admit(own, claimed);
    admission.outputs := outputs;
    admission.children := children;
    RETURN admission;
END
$$;

-- Sets the page's only output to be written from from_record on. A page that cannot be split is written whole, or
-- refused if the caller asked for less than all of it.
CREATE FUNCTION intake._as_part(outputs intake._page_output[], is_case boolean, from_record bigint, part_size bigint)
RETURNS intake._page_output[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    obstacle text := CASE WHEN is_case THEN 'it is that of a case'
        WHEN cardinality(outputs) > 1 THEN 'it also writes other tables'
        WHEN lower(outputs[1].settings ->> 'on_key_clash') = 'reject' THEN 'on_key_clash is "reject"' END;
BEGIN
    IF from_record < 0 OR part_size < 1 OR from_record IS NULL THEN
        PERFORM intake._fail('invalid_parameter_value', 'a part needs a from_record of 0 or more, and a part_size of 1 '
            'or more', 'Begin with from_record => 0, and go on with the next_record that each part returns.');
    ELSIF obstacle IS NULL THEN
        outputs[1].from_record := from_record;
        outputs[1].part_size := part_size;
    ELSIF from_record > 0 OR part_size IS NOT NULL THEN
        PERFORM intake._fail('feature_not_supported', format('the page cannot be written in parts, as %s', obstacle),
            'Ask the source for smaller pages, or allow a statement more time.');
    END IF;
    RETURN outputs;
END
$$;

-- Moves the pass on by a page, and ends it if that was the last.
CREATE FUNCTION intake._turn_page(
    own intake._own_run, claimed intake._partition, checkpoint jsonb, last boolean, at_total boolean, total bigint,
    outputs intake._page_output[], writes intake._write[]
) RETURNS intake._partition LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    token text := intake._token(claimed);
    records bigint;
    watches_repeats boolean;
    keys bigint;
    has_grown boolean;
BEGIN
    claimed := intake._with_page(claimed, checkpoint, intake._page_evidence(outputs, writes, total));
    IF claimed.failures > 0 THEN
        RETURN CASE WHEN last OR at_total THEN intake._release_claim(claimed) ELSE intake._go_on(claimed) END;
    END IF;
    records := claimed.records_by_output ->> '';
    watches_repeats := claimed.pass_evidence #> '{reading,totals}' <> 'null' OR claimed.pass_since IS NOT NULL;
    keys := records;
    IF watches_repeats AND (last OR at_total) THEN
        SELECT * INTO keys, has_grown FROM intake._distinct_keys(claimed, token, writes[1].digests, NOT last);
    END IF;
    -- Repeats push records past the total, so there the list goes on until a page brings nothing new.
    last := last OR at_total AND NOT (keys < records AND has_grown);
    IF last AND at_total THEN
        -- The session need not keep its keys any longer.
        PERFORM intake._count_keys('', intake._token(claimed), NULL);
    END IF;
    -- The keys of a one-page list that reaches its total need not be stored.
    PERFORM intake._store_listings(claimed, outputs, writes, watches_repeats AND NOT (last
        AND records = writes[1].received AND keys >= coalesce(total, 0) AND NOT claimed.pass_evidence ? 'earlier'));
    RETURN CASE WHEN last THEN intake._end_reading(own, claimed, keys) ELSE intake._go_on(claimed) END;
END
$$;

-- listed has the tables that the collector gave lists for, and written has their children too.
CREATE FUNCTION intake._note_page(
    own intake._own_run, claimed intake._partition, checkpoint jsonb, last boolean, at_total boolean, total bigint,
    case_key text[], listed intake._written, written intake._written, finds_later boolean, doubts jsonb, masked bigint,
    edition text
) RETURNS intake._noted_page LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    outputs intake._page_output[] := listed.outputs;
    writes intake._write[] := listed.writes;
    noted intake._noted_page;
BEGIN
    PERFORM intake._require_remarks(doubts, masked);
    PERFORM intake._note_remarks(
        own.run, coalesce(doubts, '{}') || intake._column_doubts(written.outputs, written.writes),
        CASE WHEN writes[1].next_record IS NULL THEN coalesce(masked, 0) ELSE 0 END);
    PERFORM intake._note_scopes(claimed, coalesce(case_key, '{}'), outputs, writes);
    PERFORM intake._note_writes(claimed.job_id, claimed.claimed_by, claimed.name, written);
    claimed := intake._with_writes(claimed, writes[1].inserted + writes[1].updated + writes[1].deleted > 0);
    IF edition IS NOT NULL THEN
        claimed := intake._with_edition(claimed, intake._stamp_edition(claimed.job_id, edition));
    END IF;
    IF writes[1].next_record IS NOT NULL THEN
        -- Only the last part is evidence of anything, so a page that is read again counts once.
        claimed := intake._go_on(intake._with_page(claimed, NULL, NULL));
    ELSIF case_key IS NOT NULL THEN
        noted := intake._judge_case_page(own, claimed, case_key, outputs, writes, total);
        claimed := intake._go_on(intake._with_page(claimed, checkpoint, NULL));
    ELSE
        claimed := intake._turn_page(own, claimed, checkpoint, last, at_total, total, outputs, writes);
        IF claimed.pass_stage = 'weighing' AND NOT finds_later THEN
            noted.replacements := intake._replacements(own, claimed, claimed.pass_verdict);
        END IF;
        noted.is_deleting := claimed.pass_stage = 'weighing';
    END IF;
    noted.token := intake._token(claimed);
    noted.unknown_fields := intake._unknown_fields(written);
    RETURN noted;
END
$$;

CREATE FUNCTION intake._apply_page(
    token varchar, records text, checkpoint jsonb, last boolean, variables jsonb, also text, case_key text[],
    total bigint, at_total boolean, delete_later boolean, doubts jsonb, masked bigint, from_record bigint,
    part_size bigint, source_time timestamptz, edition text
) RETURNS intake.page_result LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    members record := intake._members(also);
    admission intake._admission
        := intake._admit_page(token, variables, members.names, case_key IS NOT NULL, total, source_time);
    started timestamptz := clock_timestamp();
    o intake._page_output;
    tree intake._written;
    listed intake._written;
    written intake._written;
    has_locked_rows boolean;
    noted intake._noted_page;
    result intake.page_result;
BEGIN
    IF (admission.refusal).action IS NOT NULL THEN
        RETURN admission.refusal;
    END IF;
    IF from_record IS NOT NULL OR part_size IS NOT NULL THEN
        admission.outputs := intake._as_part(admission.outputs, case_key IS NOT NULL, from_record, part_size);
    END IF;
    PERFORM intake._execute_as_invoker('SET CONSTRAINTS ALL IMMEDIATE');
    FOR i IN 1 .. cardinality(admission.outputs) LOOP
        o := admission.outputs[i];
        -- The CASE is inline because assigning it to a variable would copy the records.
        tree := intake._write_tree(o,
            CASE i WHEN 1 THEN records ELSE members.lists[array_position(members.names, o.name)] END,
            admission.children);
        listed := (admission.outputs, listed.writes || tree.writes[1]);
        written := (written.outputs || tree.outputs, written.writes || tree.writes);
    END LOOP;
    has_locked_rows := EXISTS (SELECT FROM unnest(written.writes) w WHERE w.updated + w.deleted + w.unlisted > 0);
    IF case_key IS NOT NULL THEN
        case_key := (intake._advance_one(
            (admission.own).settings ->> 'each_case', case_key, '{"kind": "answered"}', true)).case_key;
    END IF;

    -- Finding the unlisted rows reads the whole scope, and the page's own locks must not wait for that.
    noted := intake._note_page(admission.own, admission.claimed, checkpoint, last IS TRUE, at_total IS TRUE, total,
        case_key, listed, written, delete_later IS TRUE AND has_locked_rows, doubts, masked, edition);
    IF noted.replacements IS NOT NULL THEN
        result := intake._replace(
            noted.token, noted.replacements, case_key, delete_later IS NOT TRUE OR case_key IS NOT NULL);
        noted.failure := result.reason;
    END IF;
    IF case_key IS NOT NULL THEN
        result.token := intake._end_case_page(noted.token, case_key, noted.failure, last IS TRUE);
    ELSIF noted.is_deleting THEN
        result.deleting := intake._is_still_deleting(noted.token);
        result.token := CASE WHEN result.deleting THEN noted.token END;
    ELSE
        result.token := noted.token;
    END IF;
    result.unknown_fields := noted.unknown_fields;
    result.next_record := listed.writes[1].next_record;
    RETURN intake._account_for(admission.own, (admission.claimed).name, written.writes, result,
        clock_timestamp() - started, intake._strain(started));
END
$$;

-- The varchar tells it from the function below; see installation/old_dumps.sql.
CREATE FUNCTION intake.apply_page(
    token varchar, records text, checkpoint jsonb DEFAULT NULL, last boolean DEFAULT false,
    variables jsonb DEFAULT NULL, also text DEFAULT NULL, case_key text[] DEFAULT NULL,
    total bigint DEFAULT NULL, at_total boolean DEFAULT false, delete_later boolean DEFAULT false,
    doubts jsonb DEFAULT NULL, masked bigint DEFAULT 0, from_record bigint DEFAULT NULL, part_size bigint DEFAULT NULL,
    source_time timestamptz DEFAULT NULL, edition text DEFAULT NULL
) RETURNS intake.page_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.apply_page(varchar, text, jsonb, boolean, jsonb, text, text[], bigint, boolean, boolean,
    jsonb, bigint, bigint, bigint, timestamptz, text)
IS 'Writes a page of records and moves the checkpoint, in one transaction and under the job''s permit.';

-- The subquery keeps the planner from inlining it, which would copy the records several times.
CREATE FUNCTION intake.apply_page(
    token text, records text, checkpoint jsonb DEFAULT NULL, last boolean DEFAULT false, variables jsonb DEFAULT NULL,
    also text DEFAULT NULL, case_key text[] DEFAULT NULL
) RETURNS intake.page_result LANGUAGE sql
RETURN (SELECT intake.apply_page(token::varchar, records, checkpoint, last, variables, also, case_key, total => NULL));
COMMENT ON FUNCTION intake.apply_page(text, text, jsonb, boolean, jsonb, text, text[]) IS 'The same, with no total.';
