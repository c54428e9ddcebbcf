-- How a run holds its job's permit: for a page or a follow-up, or with exclusive for all of its life.

-- Whether the permit rests after a page of this very run, which is no wait for somebody else.
CREATE FUNCTION intake._has_paused(own intake._own_run) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM intake._permit p
        WHERE (p.name, p.paused_by) = (own.settings ->> 'permit', (own.run).id) AND p.paused_until > intake._now());
END
$$;

CREATE FUNCTION intake._take_turn(own intake._own_run) RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    permit text := own.settings ->> 'permit';
    stop text := intake._guard_reason((own.run).id);
    asked record;
BEGIN
    IF stop IS NULL AND NOT (own.run).has_begun THEN
        stop := coalesce((own.run).deferral, intake._block_reason(own.settings ->> 'source'));
    END IF;
    IF stop IS NULL THEN
        asked := intake._ask_permit(permit, 'turn');
        IF asked.waited >= (own.settings ->> 'permit_wait')::interval AND NOT intake._has_paused(own) THEN
            stop := intake._describe_holder(permit);
        ELSIF asked.pause IS NOT NULL THEN
            RETURN ('wait'::text, least(asked.pause + coalesce(asked.ahead * asked.cycle * 0.4, '0'), '1 second'),
                'the permit is paused'::text);
        ELSIF asked.waited IS NULL THEN
            RETURN ('continue'::text, NULL::interval, NULL::text);
        ELSE
            -- Asking costs the database too. Under strain, each waiter sleeps through a part of the turns before
            -- its own. They vary, and one that overslept would leave the permit idle.
            RETURN ('wait'::text,
                least(greatest(asked.waited / 10, (asked.ahead * 0.4 + 0.15) * coalesce(asked.cycle, '10 ms')),
                    '250 ms'),
                'the permit is taken'::text);
        END IF;
    END IF;
    PERFORM intake._give_up_permit(permit, 'turn');
    RETURN ('stop'::text, NULL::interval, stop);
END
$$;

CREATE FUNCTION intake.take_turn(run bigint) RETURNS intake.verdict
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN intake._take_turn(intake._running(run));
END
$$;
COMMENT ON FUNCTION intake.take_turn IS 'Asks for the job''s permit on behalf of a run. Answers at once.';

CREATE FUNCTION intake.end_turn(run bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._give_up_permit(own.settings ->> 'permit', 'turn') FROM intake._running(run) own
    WHERE own.settings -> 'exclusive' = 'false';
END
$$;
COMMENT ON FUNCTION intake.end_turn IS 'Gives back a turn that no page used. An exclusive run keeps it.';

-- Lets the turn end with the page's transaction, whether that commits or not.
CREATE FUNCTION intake._hold_for_transaction(settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    permit text := settings ->> 'permit';
BEGIN
    PERFORM pg_advisory_xact_lock(intake._lock_class('permit'), intake._permit_key(permit)),
        pg_advisory_xact_lock_shared(intake._stamp(permit, 'page'));
    IF settings -> 'exclusive' = 'false' THEN
        PERFORM intake._give_up_permit(permit, 'turn');
    END IF;
END
$$;

-- Takes the turn, for the rest of the transaction. With nobody in line, that is one lock and one stamp.
CREATE FUNCTION intake._turn_for_transaction(own intake._own_run) RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    permit text := own.settings ->> 'permit';
    turn intake.verdict := ('continue', NULL, NULL);
BEGIN
    IF own.settings -> 'exclusive' = 'false' AND (own.run).has_begun AND intake._guard_reason((own.run).id) IS NULL
        AND intake._take_unwanted_permit(permit)
    THEN
        RETURN turn;
    END IF;
    turn := intake._take_turn(own);
    IF turn.action = 'continue' THEN
        PERFORM intake._hold_for_transaction(own.settings);
    END IF;
    RETURN turn;
END
$$;
