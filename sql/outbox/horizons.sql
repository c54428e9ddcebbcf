-- Which ids are still to come: the next ones, and those of transactions that are open.

-- The id to use in place of one that is less than least_id. See events.sql.
CREATE FUNCTION intake._later_event_id(id bigint, least_id bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    BEGIN
        PERFORM pg_advisory_xact_lock(intake._lock_class('event ids'), 0);
        IF nextval('intake._event_ids') < least_id THEN
            -- What is stored counts too, in case a clock was wrong. The margin is for ids that are taken meanwhile.
            PERFORM setval('intake._event_ids', 1000000 + greatest(least_id, intake._id_at(clock_timestamp()),
                (SELECT max(e.id) FROM intake._event e), (SELECT max(s.horizon) FROM intake._sink_state s)));
        END IF;
        -- The rollback frees the lock, which a long transaction would keep. The sequence stays where it is.
        RAISE SQLSTATE 'ITK00';
    EXCEPTION WHEN SQLSTATE 'ITK00' THEN
    END;
    RETURN nextval('intake._event_ids');
END
$$;

CREATE FUNCTION intake._next_event_id() RETURNS bigint LANGUAGE sql
RETURN coalesce(pg_sequence_last_value('intake._event_ids'), 0) + 1;

-- Logical replication and restores bring in the ids of another server. If such an id is ahead of the sequence, the
-- sequence is reset, so that the next emit moves it past all stored ids. Otherwise a new event could get an id below a
-- cursor, or below an older event.
CREATE FUNCTION intake._notice_foreign_id() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    taken bigint;
BEGIN
    IF TG_TABLE_NAME = '_event' THEN
        taken := NEW.id;
    ELSE
        taken := NEW.horizon - 1;
    END IF;
    IF intake._next_event_id() BETWEEN intake._id_at(pg_postmaster_start_time()) AND taken THEN
        PERFORM setval('intake._event_ids', 1);
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER foreign_id AFTER INSERT ON intake._event FOR EACH ROW EXECUTE FUNCTION intake._notice_foreign_id();
ALTER TABLE intake._event ENABLE REPLICA TRIGGER foreign_id;
CREATE TRIGGER foreign_id AFTER INSERT OR UPDATE ON intake._cursor
FOR EACH ROW EXECUTE FUNCTION intake._notice_foreign_id();
ALTER TABLE intake._cursor ENABLE ALWAYS TRIGGER foreign_id;

-- While one emitter stays open the horizon cannot move, and each rollback leaves a gap. So where gaps are many, those
-- are dropped in which no transaction has an event.
CREATE FUNCTION intake._without_void_gaps(pending int8multirange, next_id bigint) RETURNS int8multirange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT count(*) FROM unnest(pending)) < 16 THEN
        RETURN pending;
    END IF;
    FOR attempt IN 1 .. 5 LOOP
        IF intake._ids_are_stored() THEN
            RETURN (
                SELECT range_agg(r) FROM unnest(pending) r
                WHERE CASE WHEN upper(r) > next_id THEN true ELSE intake._may_have_event(lower(r), upper(r)) END);
        END IF;
    END LOOP;
    RETURN pending;
END
$$;

-- Notes which ids have been handed out, and gives the id below which no new event can appear.
CREATE FUNCTION intake._watch_horizon(INOUT state intake._cursor, OUT final_below bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    next_id bigint := intake._next_event_id();
    emitters xid[];
BEGIN
    IF next_id < state.horizon THEN
        PERFORM intake._later_event_id(next_id, state.horizon);
        next_id := intake._next_event_id();
    END IF;
    -- In this order: whoever took a lower id has either ended or is among the emitters.
    emitters := intake._emitters();
    final_below := 0;
    IF state.emitters && emitters THEN
        state.pending := intake._without_void_gaps(state.pending, next_id);
    ELSE
        final_below := CASE WHEN emitters = '{}' THEN next_id ELSE state.horizon END;
        state.horizon := next_id;
        state.emitters := emitters;
    END IF;
END
$$;
