-- Whether a request may go to a source, and what its refusals mean for the next.

-- Locks the budget that a request to the path draws on, renewed if its day is over.
CREATE FUNCTION intake._todays_budget(source text, path text, settings jsonb) RETURNS intake._budget
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    zone text := settings ->> 'reset_zone';
    reset time := settings ->> 'reset_time';
    budget intake._budget;
BEGIN
    path := CASE settings ->> 'budget_per' WHEN 'path' THEN left(coalesce(path, ''), 500) ELSE '' END;
    SELECT * INTO budget FROM intake._budget b
    WHERE (b.source, b.path) = (source, path) AND b.resets_at > intake._now();
    IF NOT FOUND THEN
        DELETE FROM intake._budget b WHERE b.source = source AND b.resets_at <= intake._now();
        INSERT INTO intake._budget
        VALUES (source, path,
            (((intake._now() AT TIME ZONE zone) - reset::interval)::date + 1 + reset) AT TIME ZONE zone, 0, false,
            pg_get_userbyid(intake._caller()))
        RETURNING * INTO budget;
    END IF;
    RETURN budget;
END
$$;

CREATE TYPE intake.slots AS (action text, wait interval, reason text, slots integer, spacing interval, lasts interval);
COMMENT ON TYPE intake.slots
IS 'With continue: how many requests may begin, how far apart at least, and within what time from now.';

CREATE FUNCTION intake._request_slots(source text, path text, waiting integer, expected integer) RETURNS intake.slots
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    -- Slots are given out only this far ahead, so a caller soon hears of a block and cannot keep others out for long.
    horizon constant interval := '100 milliseconds';
    stored intake._source := intake._existing_source(source);
    settings jsonb := intake._settings('source', stored.settings);
    spacing interval := coalesce(settings ->> 'spacing', '0');
    slots bigint := greatest(waiting, expected, 1);
    newest tid;
    budget intake._budget;
    moment timestamptz;
BEGIN
    -- A source with no limit costs no write.
    IF stored.settings ?| '{rate,budget}' AND coalesce(stored.next_request_at <= intake._now(), true) THEN
        SELECT s.ctid INTO newest FROM intake._source s WHERE s.name BETWEEN source AND source
        ORDER BY s.name DESC LIMIT 1 FOR NO KEY UPDATE;
        SELECT * INTO stored FROM intake._source s WHERE s.ctid = newest;
    END IF;
    moment := intake._now();
    IF stored.blocked_until > moment THEN
        RETURN ('stop', NULL, intake._block_reason(source), 0, NULL, NULL)::intake.slots;
    ELSIF stored.next_request_at > moment OR newest IS NULL AND stored.settings ?| '{rate,budget}' THEN
        -- No slot is reserved, so a caller that dies while it waits wastes none.
        RETURN ('wait', greatest(stored.next_request_at - moment, '0'), 'the source''s rate', 0, NULL, NULL
            )::intake.slots;
    END IF;
    IF spacing > '0' THEN
        slots := least(slots, ceil(extract(epoch FROM horizon) / extract(epoch FROM spacing)));
    END IF;
    IF stored.settings ? 'budget' THEN
        budget := intake._todays_budget(source, path, settings);
        IF budget.is_exhausted OR budget.used >= (settings ->> 'budget')::integer THEN
            RETURN ('stop', NULL, format('the %s of source "%s" is used up%s until %s',
                CASE WHEN budget.is_exhausted THEN 'quota' ELSE 'budget' END, source,
                    ' for ' || nullif(budget.path, ''), budget.resets_at), 0, NULL, NULL)::intake.slots;
        END IF;
        -- A budget is spent only on requests that are ready to go, and the others may be for other paths.
        slots := least(slots, CASE WHEN budget.path = '' THEN greatest(waiting, 1) ELSE 1 END,
            (settings ->> 'budget')::integer - budget.used);
        UPDATE intake._budget b SET used = b.used + slots WHERE (b.source, b.path) = (budget.source, budget.path);
    END IF;
    IF stored.settings ? 'rate' THEN
        UPDATE intake._source s SET next_request_at = moment + spacing * slots WHERE s.ctid = newest;
    END IF;
    RETURN ('continue', NULL, NULL, slots, spacing, CASE WHEN spacing > '0' THEN spacing * (slots - 1) ELSE horizon END
        )::intake.slots;
END
$$;

CREATE FUNCTION intake.request_slots(
    source text, path text DEFAULT NULL, waiting integer DEFAULT 1, expected integer DEFAULT 0
) RETURNS intake.slots LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.request_slots
IS 'Asks for the requests that are waiting, and those expected in the next tenth of a second, and counts them.';

CREATE FUNCTION intake._request_slot(source text, path text) RETURNS intake.verdict
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.action, s.wait, s.reason FROM intake.request_slots(source, path) s
$$;

CREATE FUNCTION intake.request_slot(source text, path text DEFAULT NULL) RETURNS intake.verdict
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.request_slot IS 'Asks whether one request may go to a source now, and counts it if so.';

CREATE FUNCTION intake._record_refusal(source text, refusal text, path text, retry_after interval, detail text)
RETURNS intake.verdict LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    settings jsonb := intake._settings('source', (intake._existing_source(source)).settings);
    budget intake._budget;
BEGIN
    IF refusal IS NULL OR refusal NOT IN ('retry', 'quota', 'blocked') THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown refusal %s', quote_nullable(refusal)),
            'Give retry, quota or blocked.');
    END IF;
    PERFORM FROM intake._source s WHERE s.name = source FOR NO KEY UPDATE;
    detail := left(coalesce(detail, refusal), 1000);
    -- A wrong header must not silence a source for good.
    retry_after := CASE WHEN retry_after > interval '7 days' THEN '7 days' ELSE retry_after END;
    IF refusal = 'retry' AND coalesce(retry_after <= (settings ->> 'longest_wait')::interval, true) THEN
        UPDATE intake._source s SET next_request_at = greatest(s.next_request_at, intake._now() + retry_after)
        WHERE s.name = source;
        RETURN ('wait'::text, coalesce(retry_after, '0'), detail);
    ELSIF refusal = 'quota' AND retry_after IS NULL THEN
        -- Without a budget there is no telling when the quota returns, so the next run tries.
        IF settings ->> 'budget' IS NOT NULL THEN
            budget := intake._todays_budget(source, path, settings);
            UPDATE intake._budget b SET is_exhausted = true WHERE (b.source, b.path) = (budget.source, budget.path);
        END IF;
        RETURN ('stop'::text, NULL::interval, format('the quota of source "%s" is used up: %s', source, detail));
    END IF;
    UPDATE intake._source s
    SET blocked_until = greatest(s.blocked_until,
        intake._now() + coalesce(retry_after, (settings ->> 'blocked_for')::interval)),
        blocked_reason = detail, blocked_by = pg_get_userbyid(intake._caller())
    WHERE s.name = source;
    RETURN ('stop'::text, NULL::interval, coalesce(intake._block_reason(source), detail));
END
$$;

CREATE FUNCTION intake.record_refusal(
    source text, refusal text, path text DEFAULT NULL, retry_after interval DEFAULT NULL, detail text DEFAULT NULL
) RETURNS intake.verdict LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.record_refusal
IS 'Records that a source asked us to wait, ran out of quota or blocked us, for all of its jobs.';
