-- A permit is an advisory lock. Its line is made of locks too: each waiter and holder takes shared
-- locks whose keys spell the permit, a kind and a time. So asking writes nothing, survives a
-- rollback, and leaves nothing behind when a session dies.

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
SELECT p.name, p.paused_until - n.now AS rest,
    coalesce(p.paused_until > n.now AND p.paused_until <= n.now + interval '10 minutes', false) AS is_paused,
    CASE WHEN n.now < p.paused_until + 2 * p.cycle THEN p.cycle END AS cycle
FROM intake._permit p, intake._now() n(now);

-- Read from the newest version; see jobs/newest.sql. All NULL if the permit has no row.
CREATE FUNCTION intake._present_pause(permit text) RETURNS intake._permit_pause
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT p FROM intake._permit_pause p WHERE p.name BETWEEN permit AND permit ORDER BY p.name DESC LIMIT 1);
END
$$;

-- A stamp is one of the shared locks that make up the line. A waiter has two: when it arrived, and when it last asked.
-- A holder's stamp says how it took the permit: by a call, for a run's turn, or for one page.
CREATE FUNCTION intake._stamp_kinds() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{arrived,asked,call,turn,page}'::text[];

CREATE FUNCTION intake._permit_key(permit text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN hashtext(permit) & 2147483647;

-- 18 bits of the permit, 3 of the kind and 42 of milliseconds.
CREATE FUNCTION intake._stamp(permit text, kind text) RETURNS bigint LANGUAGE sql
RETURN ((intake._permit_key(permit) & 262143)::bigint << 45) | (
    array_position(intake._stamp_kinds(), kind)::bigint << 42)
    | (date_part('epoch', intake._now()) * 1000)::bigint;

CREATE TYPE intake._permit_stamp AS (pid integer, kind text, at timestamptz, key bigint);

CREATE FUNCTION intake._permit_stamps(permit text) RETURNS SETOF intake._permit_stamp
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan ROWS 5 AS $$
BEGIN
    RETURN QUERY
    SELECT l.pid, (intake._stamp_kinds())[(l.key >> 42) & 7], to_timestamp((l.key & 4398046511103) / 1000::float8),
        l.key
    FROM intake._lock_holders(false, (intake._permit_key(permit) & 262143)::bigint << 45, -1::bigint << 45) h,
        unnest(h.pids, h.keys, h.are_here) l(pid, key, is_here)
    WHERE l.is_here;
END
$$;

-- The sessions in line for the permit: those that have asked in the last five seconds.
CREATE FUNCTION intake._permit_line(stamps intake._permit_stamp[]) RETURNS TABLE (pid integer, arrived timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan ROWS 5 AS $$
BEGIN
    RETURN QUERY SELECT s.pid, min(s.at) FROM unnest(stamps) s GROUP BY s.pid
    HAVING bool_or(s.kind = 'asked' AND s.at > intake._now() - interval '5 seconds');
END
$$;

-- Takes the permit as a holder of the given kind, or a place in its line. waited is NULL once it is held.
CREATE FUNCTION intake._ask_permit(
    permit text, kind text, OUT waited interval, OUT ahead bigint, OUT pause interval, OUT cycle interval
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    stamps intake._permit_stamp[] := ARRAY(SELECT intake._permit_stamps(permit));
    me integer := pg_backend_pid();
    mine intake._permit_stamp[] := '{}';
    held text[] := '{}';
    arrived timestamptz;
    has_lock boolean;
BEGIN
    ahead := 0;
    IF cardinality(stamps) > 0 THEN
        SELECT coalesce(array_agg(s), '{}'), coalesce(array_agg(s.kind), '{}') INTO mine, held FROM unnest(stamps) s
        WHERE s.pid = me;
        IF NOT held && '{call,turn}' THEN
            arrived := (SELECT l.arrived FROM intake._permit_line(mine) l);
            SELECT count(*) INTO ahead FROM intake._permit_line(stamps) l
            WHERE arrived IS NULL OR (l.arrived, l.pid) < (arrived, me);
        END IF;
    END IF;
    IF NOT held && '{call,turn}' AND (ahead = 0 OR 'page' = ANY (held)) THEN
        has_lock := pg_try_advisory_lock(intake._lock_class('permit'), intake._permit_key(permit));
    END IF;
    -- Read after the lock is taken, since its last holder may have only just committed a pause.
    SELECT CASE WHEN p.is_paused THEN p.rest END, p.cycle INTO pause, cycle FROM intake._present_pause(permit) p
    WHERE p.name IS NOT NULL;
    -- The row only gives the permit a name in the view, and is not worth waiting for.
    IF NOT FOUND AND NOT current_setting('transaction_read_only')::boolean
        AND pg_try_advisory_xact_lock(intake._lock_class('permit name'), intake._permit_key(permit))
    THEN
        BEGIN
            INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
        EXCEPTION WHEN serialization_failure THEN
        END;
    END IF;
    IF held && '{call,turn}' THEN
        RETURN;
    END IF;

    IF has_lock AND pause IS NULL THEN
        PERFORM pg_advisory_lock_shared(intake._stamp(permit, kind));
        PERFORM pg_advisory_unlock_shared(s.key) FROM unnest(mine) s WHERE s.kind <> 'page';
        RETURN;
    ELSIF has_lock THEN
        PERFORM pg_advisory_unlock(intake._lock_class('permit'), intake._permit_key(permit));
    END IF;
    IF arrived IS NULL THEN
        PERFORM pg_advisory_unlock_shared(s.key) FROM unnest(mine) s WHERE s.kind <> 'page';
        PERFORM pg_advisory_lock_shared(intake._stamp(permit, k)) FROM unnest('{arrived,asked}'::text[]) k;
    ELSE
        PERFORM pg_advisory_lock_shared(intake._stamp(permit, 'asked')), pg_advisory_unlock_shared(s.key)
        FROM unnest(mine) s WHERE s.kind = 'asked' AND s.at < intake._now() - interval '100 milliseconds';
    END IF;
    waited := coalesce(intake._now() - arrived, '0');
END
$$;

-- Takes the permit for a page's transaction, if it is not paused and nobody holds it or waits.
CREATE FUNCTION intake._take_unwanted_permit(permit text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class integer := intake._lock_class('permit');
    key integer := intake._permit_key(permit);
    is_taken boolean;
BEGIN
    IF EXISTS (SELECT FROM intake._permit_stamps(permit)) OR NOT pg_try_advisory_lock(class, key) THEN
        RETURN false;
    END IF;
    is_taken := (intake._present_pause(permit)).is_paused IS FALSE;
    IF is_taken THEN
        PERFORM pg_advisory_xact_lock(class, key), pg_advisory_xact_lock_shared(intake._stamp(permit, 'page'));
    END IF;
    PERFORM pg_advisory_unlock(class, key);
    RETURN is_taken;
END
$$;

-- Leaves the line, and releases the permit if it is held as the given kind (NULL: as any).
CREATE FUNCTION intake._give_up_permit(permit text, kind text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    stamp intake._permit_stamp;
    released boolean := false;
BEGIN
    FOR stamp IN SELECT * FROM intake._permit_stamps(permit) s WHERE s.pid = pg_backend_pid() AND s.kind <> 'page' LOOP
        IF stamp.kind IN ('call', 'turn') THEN
            CONTINUE WHEN stamp.kind <> kind;
            released := pg_advisory_unlock(intake._lock_class('permit'), intake._permit_key(permit));
        END IF;
        PERFORM pg_advisory_unlock_shared(stamp.key);
    END LOOP;
    RETURN released;
END
$$;

CREATE FUNCTION intake.acquire_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_name('permit', permit), intake._watch_connection();
    RETURN (intake._ask_permit(permit, 'call')).waited IS NULL;
END
$$;
COMMENT ON FUNCTION intake.acquire_permit
IS 'Takes the permit for this session, or else a place in its line. Answers at once.';

CREATE FUNCTION intake.release_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._give_up_permit(permit, NULL)
$$;
COMMENT ON FUNCTION intake.release_permit IS 'Releases the permit, or leaves its line. Returns whether it was held.';

CREATE FUNCTION intake.lift_pause(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._permit p SET paused_until = NULL WHERE p.name = permit AND p.paused_until > intake._now();
    RETURN FOUND;
END
$$;
COMMENT ON FUNCTION intake.lift_pause IS 'Ends the permit''s present pause. Returns whether it had one.';

-- Commits, then sleeps with no snapshot, which pg_sleep would hold.
CREATE PROCEDURE intake._commit_and_sleep(milliseconds integer)
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_commit_and_sleep';
