CREATE TYPE intake.page_result AS (
    action text,
    wait interval,
    reason text,
    applied boolean,
    token text,
    received bigint,
    inserted bigint,
    updated bigint,
    unchanged bigint,
    duplicates bigint,
    rejected bigint,
    deleted bigint,
    batches bigint,
    timeouts bigint,
    unknown_fields text[]
);
COMMENT ON TYPE intake.page_result IS 'What a page did, and what to do next: continue, wait, stop or stale.';

CREATE TABLE intake._page (
    run_id bigint,
    number bigint,
    partition text NOT NULL,
    received bigint NOT NULL,
    written bigint NOT NULL,
    batch_size integer NOT NULL,
    timeouts bigint NOT NULL,
    took interval NOT NULL,
    pause interval NOT NULL,
    pause_reason text,
    applied_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, number)
);

CREATE VIEW intake.pages AS
SELECT p.run_id AS run, j.name AS job, p.number, p.partition, p.received, p.written, p.batch_size, p.timeouts, p.took,
    p.pause, p.pause_reason, p.applied_at
FROM intake._page p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id;
COMMENT ON VIEW intake.pages IS 'The timing of the last 1,000 pages of each recent run.';

-- One table's share of a page.
CREATE TYPE intake._share AS (
    output text, target regclass, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint, batch_size integer,
    -- Its place in the also argument.
    member integer,
    replaces boolean,
    -- The job that tracks the table's cases, and what the writer needs to know of that.
    tracker text, tracking jsonb
);

CREATE TYPE intake._admission AS (refusal intake.page_result, shares intake._share[], is_whole boolean, each_case text);

CREATE TYPE intake._write AS (
    received bigint, inserted bigint, updated bigint, unchanged bigint, duplicates bigint, rejected bigint, batches bigint, timeouts bigint,
    unknown_fields text[], rejects jsonb, listed_keys text, listed_scopes text, batch_size integer, written integer[], written_cases text[]
);

CREATE FUNCTION intake._write_share(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint, batch_size integer,
    tracking jsonb
) RETURNS intake._write LANGUAGE c AS 'MODULE_PATHNAME', 'intake_write_share';

CREATE FUNCTION intake._write_records(share intake._share, records text) RETURNS intake._write LANGUAGE sql
RETURN intake._write_share(share.target, records, share.key, share.columns, share.settings, share.variables, share.records_before,
    share.batch_size, share.tracking);

-- The names, then the values, of a JSON object. json_each would refuse a \u0000 anywhere in it.
CREATE FUNCTION intake._members(object text, OUT names text[], OUT lists text[])
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_members';

-- What this session last learned about the table. It is kept outside the transaction, which a failed page loses.
CREATE FUNCTION intake._take_batch_size(target regclass) RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'intake_take_batch_size';

CREATE FUNCTION intake._save_batch_sizes(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH learned AS MATERIALIZED (
        SELECT o.name, intake._take_batch_size(o.target) AS size FROM intake._output o WHERE o.job_id = _save_batch_sizes.job_id
    )
    UPDATE intake._output o SET batch_size = l.size FROM learned l
    WHERE (o.job_id, o.name) = (_save_batch_sizes.job_id, l.name) AND l.size <> coalesce(o.batch_size, 0);
END
$$;

CREATE FUNCTION intake._check_variables(variables jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(variables) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'variables must be a JSON object', 'For example: {"court": "B000210"}');
    END IF;
END
$$;

CREATE FUNCTION intake._begin_page(token text, last boolean, variables jsonb, also text[], is_case boolean) RETURNS intake._admission
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
    turn intake.verdict := ('stale', NULL, 'the token is no longer current');
    refusal intake.page_result;
    shares intake._share[];
BEGIN
    PERFORM intake._check_variables(variables);
    IF claimed.id IS NOT NULL THEN
        own := CASE WHEN is_case THEN intake._asking_run(claimed) ELSE intake._running(claimed.claimed_by) END;
        shares := ARRAY(
            SELECT (o.name, o.target, o.key, o.columns, (own.job).settings - 'replace' || o.settings, claimed.variables || coalesce(variables, '{}'),
                CASE WHEN is_case THEN 0 ELSE coalesce((claimed.records_by_output ->> o.name)::bigint, 0) END,
                o.batch_size, array_position(also, nullif(o.name, '')),
                jsonb_typeof(o.settings -> 'replace') IS NOT DISTINCT FROM 'array',
                tracker, CASE WHEN tracker IS NOT NULL THEN intake._page_tracking(tracker) END)::intake._share
            FROM intake._output o, intake._tracker_of(o.target) tracker WHERE o.job_id = claimed.job_id AND (o.name = '' OR o.name = ANY (also))
            ORDER BY o.name <> '', o.place);
        IF cardinality(shares) <> cardinality(also) + 1 THEN
            PERFORM intake._fail('undefined_object',
                format('also must name tables of job "%s", each once, and names: %s', (own.job).name, array_to_string(also, ', ')),
                'Define each with intake.define_also.');
        END IF;
        turn := intake._take_turn(own);
    END IF;
    IF turn.action <> 'continue' THEN
        SELECT turn.action, turn.wait, turn.reason, false INTO refusal;
        RETURN (refusal, NULL::intake._share[], false, NULL::text);
    END IF;
    PERFORM intake._hold_for_transaction(own.settings);
    RETURN (NULL::intake.page_result, shares, is_case OR last AND claimed.failures = 0, own.settings ->> 'each_case');
END
$$;

CREATE FUNCTION intake._end_page(
    token text, checkpoint jsonb, last boolean, shares intake._share[], writes intake._write[], deleted bigint, took interval, strain jsonb
) RETURNS intake.page_result LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run := intake._running(claimed.claimed_by);
    result intake.page_result;
    page_number bigint;
    pace intake.verdict;
BEGIN
    SELECT 'continue', NULL, NULL, true, NULL, sum(w.received), sum(w.inserted), sum(w.updated), sum(w.unchanged), sum(w.duplicates),
        sum(w.rejected), deleted, sum(w.batches), sum(w.timeouts), '{}'
    INTO result FROM unnest(writes) w;
    FOR i IN 1 .. cardinality(writes) LOOP
        IF writes[i].rejected > 0 THEN
            PERFORM intake._keep_rejects(claimed, shares[i], writes[i].rejects);
        END IF;
        result.unknown_fields := result.unknown_fields || CASE WHEN i = 1 THEN writes[i].unknown_fields
            ELSE ARRAY(SELECT shares[i].output || '.' || f FROM unnest(writes[i].unknown_fields) f) END;
        IF claimed.failures = 0 THEN
            claimed.records_by_output := claimed.records_by_output
                || jsonb_build_object(shares[i].output, shares[i].records_before + writes[i].received);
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
    SET pages = r.pages + (result.received > 0)::integer, inserted = r.inserted + result.inserted, updated = r.updated + result.updated,
        unchanged = r.unchanged + result.unchanged, duplicates = r.duplicates + result.duplicates, rejected = r.rejected + result.rejected,
        deleted = r.deleted + deleted, seen_at = intake._now(),
        unknown_fields = CASE WHEN r.unknown_fields @> result.unknown_fields THEN r.unknown_fields
            ELSE ARRAY(SELECT DISTINCT left(f, 200) FROM unnest(r.unknown_fields || result.unknown_fields) f ORDER BY 1 LIMIT 1000) END
    WHERE r.id = claimed.claimed_by RETURNING r.pages INTO page_number;
    IF result.inserted + result.updated + deleted > 0 THEN
        UPDATE intake._job j SET changes = j.changes + 1 WHERE j.id = claimed.job_id;
    END IF;
    PERFORM intake._save_batch_sizes(claimed.job_id);

    pace := intake._set_pace(own, took, result.timeouts, strain);
    IF result.received > 0 THEN
        INSERT INTO intake._page VALUES (claimed.claimed_by, page_number, claimed.name, result.received,
            result.inserted + result.updated + deleted, writes[1].batch_size, result.timeouts, took, coalesce(pace.wait, '0'), pace.reason, intake._now());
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
    token text, records text, checkpoint jsonb DEFAULT NULL, last boolean DEFAULT false, variables jsonb DEFAULT NULL, also text DEFAULT NULL,
    case_key text[] DEFAULT NULL
) RETURNS intake.page_result LANGUAGE plpgsql AS $$
DECLARE
    members record := intake._members(also);
    admission intake._admission := intake._begin_page(token, last IS TRUE, variables, members.names, case_key IS NOT NULL);
    started pg_catalog.timestamptz := pg_catalog.clock_timestamp();
    share intake._share;
    write intake._write;
    writes intake._write[];
    replaced intake._share[] := '{}';
    deleted pg_catalog.int8 := 0;
BEGIN
    IF admission.shares IS NULL THEN
        RETURN admission.refusal;
    END IF;
    SET CONSTRAINTS ALL IMMEDIATE;
    FOREACH share IN ARRAY admission.shares LOOP
        write := intake._write_records(share, coalesce(members.lists[share.member], records));
        -- A case that is announced again no longer hides its rows from the page's own labels.
        IF intake._page_revives(share.tracker, write.written_cases, pg_catalog.current_setting('search_path')) THEN
            write := intake._add_rewrite(write, intake._write_records(share, coalesce(members.lists[share.member], records)));
        END IF;
        writes := pg_catalog.array_append(writes, write);
        IF share.replaces THEN
            PERFORM intake._keep_listing(token, share.output, write.listed_keys, write.listed_scopes);
            -- In reverse, since a later table may refer to an earlier one.
            replaced := pg_catalog.array_prepend(share, replaced);
        END IF;
    END LOOP;
    IF admission.is_whole THEN
        FOREACH share IN ARRAY replaced LOOP
            IF intake._listing_is_whole(token, share.output) THEN
                deleted := deleted OPERATOR(pg_catalog.+) intake._delete_unlisted(share.target, token, share.key, share.columns, share.settings, share.output);
            END IF;
            PERFORM intake._forget_listing(token, share.output);
        END LOOP;
    END IF;
    IF case_key IS NOT NULL THEN
        PERFORM intake._note_answer(token, (intake.observe_case(admission.each_case, case_key, 'present')).case_key, 'done', NULL);
    END IF;
    RETURN intake._end_page(token, checkpoint, last IS TRUE, admission.shares, writes, deleted,
        pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) started, intake._strain(started));
END
$$;
COMMENT ON FUNCTION intake.apply_page IS 'Writes a page of records and moves the checkpoint, in one transaction and under the job''s permit.';
