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

-- A pause that would last longer than any may was set by 0.1.0, or before the clock was put back.
CREATE VIEW intake._permit_pause AS
SELECT p.name, p.paused_by, p.paused_until - n.now AS rest,
    coalesce(p.paused_until > n.now AND p.paused_until <= n.now + interval '10 minutes', false) AS is_paused,
    CASE WHEN n.now < p.paused_until + 2 * p.cycle THEN p.cycle END AS cycle
FROM intake._permit p, intake._now() n(now);

-- Reads the newest version; see jobs/newest.sql. rest is NULL unless the permit is paused.
CREATE FUNCTION intake._pause_of(permit text, OUT rest interval, OUT cycle interval, OUT paused_by bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    SELECT CASE WHEN p.is_paused THEN p.rest END, p.cycle, p.paused_by INTO rest, cycle, paused_by
    FROM intake._permit_pause p WHERE p.name BETWEEN permit AND permit ORDER BY p.name DESC LIMIT 1;
    -- The row only gives the permit a name in the view, and is not worth waiting for.
    IF NOT FOUND AND NOT current_setting('transaction_read_only')::boolean
        AND pg_try_advisory_xact_lock(intake._lock_class('permit name'), hashtext(permit))
    THEN
        BEGIN
            INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
        EXCEPTION WHEN serialization_failure THEN
        END;
    END IF;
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
    PERFORM intake._require_name('permit', permit), intake._watch_connection();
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
