-- A permit is made of advisory locks; see the extension's protection/permit.rs. Only its pause is stored.

CREATE TABLE intake._permit (
    name text CONSTRAINT _permit_pkey PRIMARY KEY,
    paused_until timestamptz,
    pause_reason text,
    -- The last pause with the page before it, by which waiters can tell when to ask again.
    cycle interval,
    -- The run whose page set the pause.
    paused_by bigint
) WITH (fillfactor = 20);

-- The row only gives the permit a name in the view, and is not worth waiting for.
CREATE FUNCTION intake._name_permit(permit text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT current_setting('transaction_read_only')::boolean
        AND pg_try_advisory_xact_lock(intake._lock_class('permit name'), hashtext(permit))
    THEN
        INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
    END IF;
EXCEPTION WHEN serialization_failure THEN
END
$$;

-- is_kept says whether this session holds it beyond a page's transaction.
CREATE FUNCTION intake._permit_state(
    permit text, OUT holder integer, OUT since timestamptz, OUT waiters bigint, OUT is_kept boolean
) LANGUAGE c AS 'MODULE_PATHNAME', 'intake_permit_state';

CREATE FUNCTION intake._ask_permit(permit text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_ask_permit';

-- Leaves the line too.
CREATE FUNCTION intake._give_up_permit(permit text, only_a_turn boolean) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_give_up_permit';

CREATE FUNCTION intake._acquire_permit(permit text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_name('permit', permit);
    RETURN intake._ask_permit(permit);
END
$$;

CREATE FUNCTION intake.acquire_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.acquire_permit
IS 'Takes the permit for this session, or else a place in its line. Answers at once.';

CREATE FUNCTION intake._release_permit(permit text) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._give_up_permit(permit, false)
$$;

CREATE FUNCTION intake.release_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.release_permit IS 'Releases the permit, or leaves its line. Returns whether it was held.';

CREATE FUNCTION intake._lift_pause(permit text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._permit p SET paused_until = NULL WHERE p.name = permit AND p.paused_until > intake._now();
    RETURN FOUND;
END
$$;

CREATE FUNCTION intake.lift_pause(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.lift_pause IS 'Ends the permit''s present pause. Returns whether it had one.';

-- Commits, then sleeps with no snapshot, which pg_sleep would hold.
CREATE PROCEDURE intake._commit_and_sleep(milliseconds integer)
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_commit_and_sleep';
