CREATE TABLE intake._source (
    name text PRIMARY KEY,
    owner name NOT NULL,
    settings jsonb NOT NULL,
    next_request_at timestamptz,
    blocked_until timestamptz,
    blocked_reason text
) WITH (fillfactor = 20);

-- The requests of the present day. The path is '' where the budget is for the whole source.
CREATE TABLE intake._budget (
    source text,
    path text,
    resets_at timestamptz NOT NULL,
    used integer NOT NULL,
    -- The source said so, whatever we counted.
    is_exhausted boolean NOT NULL,
    CONSTRAINT _budget_pkey PRIMARY KEY (source, path)
) WITH (fillfactor = 50);

CREATE VIEW intake.sources AS
SELECT s.name AS source, s.settings, s.owner,
    CASE WHEN s.blocked_until > intake._now() THEN s.blocked_until END AS blocked_until,
    CASE WHEN s.blocked_until > intake._now() THEN s.blocked_reason END AS blocked_reason
FROM intake._source s;
COMMENT ON VIEW intake.sources IS 'Each remote site: its limits, and the block that it is under.';

CREATE VIEW intake.budgets AS
SELECT b.source, nullif(b.path, '') AS path, b.used,
    CASE WHEN b.is_exhausted THEN 0 ELSE greatest((s.settings ->> 'budget')::integer - b.used, 0) END AS remaining,
        b.resets_at
FROM intake._budget b JOIN intake._source s ON s.name = b.source
WHERE b.resets_at > intake._now();
COMMENT ON VIEW intake.budgets IS 'The requests that each source, or path, has used and has left today.';

CREATE FUNCTION intake._existing_source(source text) RETURNS intake._source
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._source;
BEGIN
    SELECT * INTO stored FROM intake._source s WHERE s.name = source;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('source "%s" does not exist', source),
            'Define it with intake.define_source.');
    END IF;
    RETURN stored;
END
$$;

CREATE FUNCTION intake._require_source_owner(source intake._source) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('source "%s" belongs to role "%s"', source.name, source.owner),
        'Use it with the settings that intake.sources shows, or act as that role.')
    WHERE NOT intake._caller_acts_for(source.owner)
$$;

CREATE FUNCTION intake.define_source(source text, settings jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._source;
BEGIN
    PERFORM intake._require_name('source', source), intake._settings('source', settings);
    settings := jsonb_strip_nulls(coalesce(nullif(settings, 'null'), '{}'));
    INSERT INTO intake._source (name, owner, settings) VALUES (source, pg_get_userbyid(intake._caller()), settings)
    ON CONFLICT DO NOTHING;
    stored := intake._existing_source(source);
    IF stored.settings <> settings THEN
        PERFORM intake._require_source_owner(stored);
        UPDATE intake._source s SET settings = settings WHERE s.name = source;
    END IF;
END
$$;
COMMENT ON FUNCTION intake.define_source
IS 'Creates or changes a source: the rate, daily budget and blocks that its jobs share.';

CREATE FUNCTION intake.unblock_source(source text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_source_owner(intake._existing_source(source));
    UPDATE intake._source s SET blocked_until = NULL, blocked_reason = NULL, next_request_at = NULL
    WHERE s.name = unblock_source.source;
    UPDATE intake._budget b SET is_exhausted = false WHERE b.source = unblock_source.source;
$$;
COMMENT ON FUNCTION intake.unblock_source IS 'Forgets a source''s block and its word that the quota is used up.';

CREATE FUNCTION intake._block_reason(source text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('source "%s" is blocked until %s: %s', s.name, date_trunc('second', s.blocked_until),
        s.blocked_reason)
    FROM intake._source s WHERE s.name = source AND s.blocked_until > intake._now()
$$;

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
            (((intake._now() AT TIME ZONE zone) - reset::interval)::date + 1 + reset) AT TIME ZONE zone, 0, false)
        RETURNING * INTO budget;
    END IF;
    RETURN budget;
END
$$;

CREATE FUNCTION intake.request_slot(source text, path text DEFAULT NULL) RETURNS intake.verdict
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._source := intake._existing_source(source);
    settings jsonb := intake._settings('source', stored.settings);
    budget intake._budget;
    moment timestamptz;
BEGIN
    -- A source with no limit costs no write.
    IF stored.settings ?| '{rate,budget}' AND coalesce(stored.next_request_at <= intake._now(), true) THEN
        SELECT * INTO stored FROM intake._source s WHERE s.name = source FOR NO KEY UPDATE;
    END IF;
    moment := intake._now();
    IF stored.blocked_until > moment THEN
        RETURN ('stop'::text, NULL::interval, intake._block_reason(source));
    ELSIF stored.next_request_at > moment THEN
        -- No slot is reserved, so a caller that dies while it waits wastes none.
        RETURN ('wait'::text, stored.next_request_at - moment, 'the source''s rate'::text);
    END IF;
    IF stored.settings ? 'budget' THEN
        budget := intake._todays_budget(source, path, settings);
        IF budget.is_exhausted OR budget.used >= (settings ->> 'budget')::integer THEN
            RETURN ('stop'::text, NULL::interval, format('the %s of source "%s" is used up%s until %s',
                CASE WHEN budget.is_exhausted THEN 'quota' ELSE 'budget' END, source,
                    ' for ' || nullif(budget.path, ''), budget.resets_at));
        END IF;
        UPDATE intake._budget b SET used = b.used + 1 WHERE (b.source, b.path) = (budget.source, budget.path);
    END IF;
    IF stored.settings ? 'rate' THEN
        UPDATE intake._source s SET next_request_at = moment + (settings ->> 'spacing')::interval WHERE s.name = source;
    END IF;
    RETURN ('continue'::text, NULL::interval, NULL::text);
END
$$;
COMMENT ON FUNCTION intake.request_slot IS 'Asks whether one request may go to a source now, and counts it if so.';

CREATE FUNCTION intake.record_refusal(
    source text, refusal text, path text DEFAULT NULL, retry_after interval DEFAULT NULL, detail text DEFAULT NULL
)
RETURNS intake.verdict LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
        intake._now() + coalesce(retry_after, (settings ->> 'blocked_for')::interval)), blocked_reason = detail
    WHERE s.name = source;
    RETURN ('stop'::text, NULL::interval, coalesce(intake._block_reason(source), detail));
END
$$;
COMMENT ON FUNCTION intake.record_refusal
IS 'Records that a source asked for patience, ran out of quota or blocked us, for all of its jobs.';
