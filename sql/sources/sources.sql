CREATE TABLE intake._source (
    name text PRIMARY KEY,
    owner name NOT NULL,
    settings jsonb NOT NULL,
    next_request_at timestamptz,
    blocked_until timestamptz,
    blocked_reason text,
    -- Whose request was refused. The reason quotes the reply to it.
    blocked_by name
) WITH (fillfactor = 20);

-- The requests of the present day. The path is '' where the budget is for the whole source.
CREATE TABLE intake._budget (
    source text,
    path text,
    resets_at timestamptz NOT NULL,
    used integer NOT NULL,
    -- The source said so, whatever we counted.
    is_exhausted boolean NOT NULL,
    -- Who first asked for the path.
    asked_by name,
    CONSTRAINT _budget_pkey PRIMARY KEY (source, path)
) WITH (fillfactor = 50);

CREATE VIEW intake.sources AS
SELECT s.name AS source, s.settings, s.owner,
    CASE WHEN s.blocked_until > intake._now() THEN s.blocked_until END AS blocked_until,
    CASE WHEN s.blocked_until > intake._now()
        THEN intake._shown_failure(intake._is_own(coalesce(s.blocked_by, s.owner)), s.blocked_reason)
    END AS blocked_reason
FROM intake._source s;
COMMENT ON VIEW intake.sources IS 'Each remote site: its limits, and the block that it is under.';

CREATE VIEW intake.budgets AS
SELECT b.source,
    CASE WHEN b.path = '' THEN NULL WHEN intake._is_own(coalesce(b.asked_by, s.owner)) THEN b.path
        ELSE '#' || row_number() OVER (PARTITION BY b.source ORDER BY b.path) END AS path,
    b.used,
    CASE WHEN b.is_exhausted THEN 0 ELSE greatest((s.settings ->> 'budget')::integer - b.used, 0) END AS remaining,
        b.resets_at
FROM intake._budget b JOIN intake._source s ON s.name = b.source
WHERE b.resets_at > intake._now();
COMMENT ON VIEW intake.budgets IS 'The requests that each source, or path, has used and has left today.';

CREATE FUNCTION intake._existing_source(source text) RETURNS intake._source
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    stored intake._source;
BEGIN
    -- See jobs/newest.sql.
    SELECT * INTO stored FROM intake._source s WHERE s.name BETWEEN source AND source ORDER BY s.name DESC LIMIT 1;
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

CREATE FUNCTION intake._define_source(source text, settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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

CREATE FUNCTION intake.define_source(source text, settings jsonb DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.define_source
IS 'Creates or changes a source: the rate, daily budget and blocks that its jobs share.';

CREATE FUNCTION intake._unblock_source(source text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_source_owner(intake._existing_source(source));
    UPDATE intake._source s SET blocked_until = NULL, blocked_reason = NULL, next_request_at = NULL
    WHERE s.name = _unblock_source.source;
    UPDATE intake._budget b SET is_exhausted = false WHERE b.source = _unblock_source.source;
$$;

CREATE FUNCTION intake.unblock_source(source text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.unblock_source IS 'Forgets a source''s block and its word that the quota is used up.';

CREATE FUNCTION intake._block_reason(source text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format('source "%s" is blocked until %s: %s', s.source, date_trunc('second', s.blocked_until),
            s.blocked_reason)
        FROM intake.sources s WHERE s.source = _block_reason.source AND s.blocked_until IS NOT NULL);
END
$$;
