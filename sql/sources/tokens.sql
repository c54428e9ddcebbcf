-- A token that a source replaces each time it is used. The collector seals it, and the key never comes here.

-- key_id stands for the secrets that the key was made of. Sources that have the same secrets share the token.
CREATE TABLE intake._sealed_token (
    key_id text PRIMARY KEY,
    source text NOT NULL,
    owner name NOT NULL,
    sealed bytea,
    -- The session that is renewing it.
    renewer integer,
    renewing_until timestamptz
);

CREATE FUNCTION intake._own_token(source text, key_id text) RETURNS intake._sealed_token
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._sealed_token;
BEGIN
    PERFORM intake._require_name('source', source), intake._require_name('key_id', key_id);
    INSERT INTO intake._sealed_token (source, key_id, owner) VALUES (source, key_id, pg_get_userbyid(intake._caller()))
    ON CONFLICT DO NOTHING;
    SELECT * INTO stored FROM intake._sealed_token t WHERE t.key_id = key_id FOR NO KEY UPDATE;
    IF NOT intake._caller_acts_for(stored.owner) THEN
        PERFORM intake._fail('insufficient_privilege',
            format('the token of source "%s" belongs to role "%s"', source, stored.owner), 'Act as that role.');
    END IF;
    RETURN stored;
END
$$;

CREATE TYPE intake.taken_token AS (taken boolean, sealed bytea);
COMMENT ON TYPE intake.taken_token IS 'Whether this session may renew a token, and the token as it was last stored.';

CREATE FUNCTION intake._take_token(source text, key_id text, lease interval) RETURNS intake.taken_token
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._sealed_token := intake._own_token(source, key_id);
BEGIN
    IF stored.renewer <> pg_backend_pid() AND stored.renewing_until > intake._now()
        AND EXISTS (SELECT FROM pg_stat_get_activity(stored.renewer))
    THEN
        RETURN (false, stored.sealed);
    END IF;
    UPDATE intake._sealed_token t SET renewer = pg_backend_pid(), renewing_until = intake._now() + lease
    WHERE t.key_id = stored.key_id;
    RETURN (true, stored.sealed);
END
$$;

CREATE FUNCTION intake.take_token(source text, key_id text, lease interval DEFAULT '2 minutes')
RETURNS intake.taken_token LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.take_token
IS 'Lets one session at a time renew a source''s token, until it stores one, ends or outlasts the lease.';

CREATE FUNCTION intake._store_token(source text, key_id text, sealed bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._sealed_token := intake._own_token(source, key_id);
BEGIN
    IF length(sealed) > 1e6 THEN
        PERFORM intake._fail('program_limit_exceeded', 'a sealed token may have at most 1 MB', 'Store only the token.');
    END IF;
    -- The token before it is spent, so losing this commit would lock the collector out.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    UPDATE intake._sealed_token t
    SET sealed = coalesce(_store_token.sealed, t.sealed), renewer = nullif(t.renewer, pg_backend_pid())
    WHERE t.key_id = stored.key_id;
    DELETE FROM intake._sealed_token t WHERE t.key_id = stored.key_id AND t.sealed = '';
END
$$;

CREATE FUNCTION intake.store_token(source text, key_id text, sealed bytea DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.store_token
IS 'Stores a sealed token, if one is given, and lets other sessions renew it. An empty one forgets it.';
