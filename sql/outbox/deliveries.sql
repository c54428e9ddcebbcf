CREATE TYPE intake.event AS (
    id bigint, topic text, key text, payload jsonb, emitted_at timestamptz, attempts integer, token text
);
COMMENT ON TYPE intake.event IS 'An event to deliver, with the token to settle it by.';

-- Whether somebody has the sink, so that nobody else may take it.
CREATE FUNCTION intake._sink_is_taken(state intake._cursor) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state.nonce IS NULL OR state.lease_until IS NOT NULL THEN
        RETURN coalesce(state.in_flight <> '{}' AND state.lease_until > intake._now(), false);
    END IF;
    RETURN EXISTS (
        SELECT FROM intake._advisory_lock l
        WHERE l.is_pair AND (l.high, l.low) = (intake._lock_class('relay'), state.sink_id));
END
$$;

-- Locks the sink that a token is current for. NULL if it is stale.
CREATE FUNCTION intake._sink_of(token text) RETURNS intake._own_sink
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_sink;
BEGIN
    IF token IS NULL OR substr(token, 37, 1) <> ':' THEN
        PERFORM intake._fail('invalid_parameter_value', format('%s is not a token', quote_nullable(left(token, 100))),
            'Pass the token from intake.claim_events or intake.acquire_sink.');
    END IF;
    own := intake._lock_sink(substr(token, 38));
    RETURN CASE WHEN (own.state).nonce::text = left(token, 36) THEN own END;
END
$$;

CREATE FUNCTION intake._acquire_sink(sink text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_sink := intake._lock_sink(sink);
    state intake._cursor := own.state;
BEGIN
    IF intake._sink_is_taken(state) OR NOT pg_try_advisory_lock(intake._lock_class('relay'), state.sink_id) THEN
        PERFORM intake._end_frozen_consumer(own.sink);
        RETURN NULL;
    END IF;
    PERFORM intake._watch_connection(intake._lock_class('relay'), state.sink_id);
    PERFORM intake._end_session_after((intake._settings('sink', (own.sink).settings) ->> 'lease')::interval);
    state.nonce := gen_random_uuid();
    state.lease_until := NULL;
    state.in_flight := '{}';
    PERFORM intake._save_cursor(state);
    RETURN state.nonce || ':' || sink;
END
$$;

CREATE FUNCTION intake.acquire_sink(sink text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.acquire_sink
IS 'Takes a sink for as long as this session lives and keeps calling. Returns a token, or NULL if it is taken.';

CREATE FUNCTION intake._release_sink(token text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state intake._cursor := (intake._sink_of(token)).state;
BEGIN
    IF state.sink_id IS NULL THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_unlock(intake._lock_class('relay'), state.sink_id) FROM intake._advisory_lock l
    WHERE l.is_pair AND (l.pid, l.high, l.low) = (pg_backend_pid(), intake._lock_class('relay'), state.sink_id);
    IF FOUND AND NOT EXISTS (
        SELECT FROM intake._advisory_lock l
        WHERE l.is_pair AND (l.pid, l.high) = (pg_backend_pid(), intake._lock_class('relay')))
    THEN
        RESET idle_session_timeout;
        RESET idle_in_transaction_session_timeout;
    END IF;
    state.nonce := NULL;
    state.in_flight := '{}';
    PERFORM intake._save_cursor(state);
    RETURN true;
END
$$;

CREATE FUNCTION intake.release_sink(token text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.release_sink
IS 'Ends a token, and gives back its unsettled events at no cost. Returns whether it was current.';

-- The held events that may go. While a lane's failed event stands, only that one does. One that the sink's owner may no
-- longer get keeps its place.
CREATE FUNCTION intake._due_events(state intake._cursor, owner name, most integer) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := intake._now();
BEGIN
    RETURN ARRAY(
        SELECT h.event_id
        FROM (SELECT * FROM intake._held_lane d WHERE d.sink_id = state.sink_id AND d.due_at <= moment
            ORDER BY d.due_at) l, LATERAL (
            (SELECT l.head WHERE NOT state.in_flight @> l.head)
            UNION ALL
            (SELECT w.event_id FROM intake._held_event w
             WHERE l.head IS NULL AND (w.sink_id, w.lane) = (l.sink_id, l.lane) AND NOT state.in_flight @> w.event_id
             ORDER BY w.event_id LIMIT most)
        ) h(event_id)
        WHERE (SELECT intake._may_get(owner, e.target, e.writer) FROM intake._event e WHERE e.id = h.event_id)
        LIMIT most);
END
$$;

-- The first of the events, and those after it whose payloads fit with it.
CREATE FUNCTION intake._fitting_events(ids bigint[], max_bytes bigint) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sized CURSOR FOR
        SELECT e.* FROM unnest(intake._id_set(ids)) r, LATERAL (
            SELECT v.id, intake._payload_size(v.payload) + coalesce(octet_length(v.key), 0) AS bytes
            FROM intake._event v WHERE v.id >= lower(r) AND v.id < upper(r) ORDER BY v.id OFFSET 0) e;
    fitting bigint[] := '{}';
BEGIN
    FOR event IN sized LOOP
        max_bytes := max_bytes - event.bytes;
        EXIT WHEN max_bytes < 0 AND fitting <> '{}';
        fitting := fitting || event.id;
    END LOOP;
    RETURN fitting;
END
$$;

-- Each scan reads ids in order under one snapshot. An event that was committed before another was
-- emitted is then never found after it.
CREATE FUNCTION intake._claim_events(sink text, max_events integer, token text, max_bytes bigint)
RETURNS SETOF intake.event LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    own intake._own_sink := CASE WHEN token IS NULL THEN intake._lock_sink(sink) ELSE intake._sink_of(token) END;
    state intake._cursor := own.state;
    watched record;
    has_held boolean;
    claimed bigint[] := '{}'::bigint[];
    scan record;
    wanted integer;
BEGIN
    IF coalesce(max_events, -1) NOT BETWEEN 0 AND 10000 THEN
        PERFORM intake._fail('invalid_parameter_value', 'max_events must be from 0 to 10000', 'Claim fewer at a time.');
    ELSIF (own.sink).name IS DISTINCT FROM sink THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('the token is not current for sink "%s"', sink),
            'Drop its events, and start again.');
    ELSIF max_events = 0 OR state.paused_until > intake._now() OR token IS NULL AND intake._sink_is_taken(state) THEN
        RETURN;
    ELSIF token IS NULL THEN
        state.in_flight := '{}';
    END IF;
    watched := intake._watch_horizon(state);
    state := watched.state;
    state.pending := state.pending + intake._end_withholding(own.sink);
    has_held := EXISTS (SELECT FROM intake._held_lane l WHERE l.sink_id = state.sink_id);
    IF has_held THEN
        claimed := intake._due_events(state, (own.sink).owner, max_events);
        state.in_flight := state.in_flight + intake._id_set(claimed);
    END IF;
    LOOP
        wanted := max_events - cardinality(claimed);
        EXIT WHEN wanted = 0;
        SELECT count(*), max(e.id) AS last,
            array_agg(e.id) FILTER (WHERE e.is_taken AND e.may_go AND NOT e.waits) AS free,
            array_agg(e.id) FILTER (WHERE e.is_taken AND e.may_go AND e.waits) AS waiting,
            array_agg(e.id) FILTER (WHERE e.is_taken AND NOT e.may_go) AS barred,
            array_agg(e.id) FILTER (WHERE NOT e.is_taken) AS others
        INTO scan FROM (
            SELECT n.* FROM unnest(state.pending - state.in_flight) r, LATERAL (
                SELECT v.id, v.topic LIKE ANY ((own.sink).patterns) AS is_taken,
                    intake._may_get((own.sink).owner, v.target, v.writer) AS may_go,
                    has_held AND (
                        SELECT count(*) > 0 FROM intake._held_lane l
                        WHERE (l.sink_id, l.lane) = (state.sink_id, intake._lane(v.key, v.id))) AS waits
                FROM intake._event v WHERE v.id >= lower(r) AND v.id < upper(r) ORDER BY v.id LIMIT wanted
            ) n LIMIT wanted
        ) e;
        IF scan.waiting IS NOT NULL THEN
            INSERT INTO intake._held_event SELECT state.sink_id, intake._lane(v.key, v.id), v.id FROM intake._event v
            WHERE v.id = ANY (scan.waiting);
        END IF;
        IF scan.barred IS NOT NULL THEN
            PERFORM intake._withhold(state.sink_id, scan.barred);
        END IF;
        claimed := claimed || scan.free;
        state.in_flight := state.in_flight + intake._id_set(scan.free);
        -- Below both the horizon and the scan's end, what was not found will never be.
        state.pending := state.pending - intake._id_set(scan.waiting || scan.barred || scan.others)
            - (int8multirange(int8range(0,
                least(watched.final_below, CASE WHEN scan.count = wanted THEN scan.last END))) - state.in_flight);
        EXIT WHEN scan.count < wanted;
    END LOOP;

    IF max_bytes IS NOT NULL AND claimed <> '{}' THEN
        -- Those that do not fit are still pending, or held.
        state.in_flight := state.in_flight - intake._id_set(claimed);
        claimed := intake._fitting_events(claimed, greatest(max_bytes, 0));
        state.in_flight := state.in_flight + intake._id_set(claimed);
    END IF;
    IF claimed <> '{}' AND (token IS NULL OR state.lease_until IS NOT NULL) THEN
        state.lease_until := intake._now() + (intake._settings('sink', (own.sink).settings) ->> 'lease')::interval;
    END IF;
    IF token IS NULL AND state IS DISTINCT FROM own.state THEN
        state.nonce := CASE WHEN claimed <> '{}' THEN gen_random_uuid() END;
    END IF;
    IF state IS DISTINCT FROM own.state THEN
        PERFORM intake._save_cursor(state);
    END IF;
    token := state.nonce || ':' || sink;
    RETURN QUERY
    SELECT e.id, e.topic, e.key, e.payload, e.emitted_at,
        CASE WHEN has_held THEN coalesce(
            (SELECT l.attempts FROM intake._held_lane l
                WHERE (l.sink_id, l.lane, l.head) = (state.sink_id, intake._lane(e.key, e.id), e.id)), 0) ELSE 0 END,
        token
    FROM unnest(intake._id_set(claimed)) r, LATERAL (
        SELECT * FROM intake._event v WHERE v.id >= lower(r) AND v.id < upper(r) ORDER BY v.id OFFSET 0) e;
END
$$;

CREATE FUNCTION intake.claim_events(
    sink text, max_events integer DEFAULT 500, token text DEFAULT NULL, max_bytes bigint DEFAULT NULL
) RETURNS SETOF intake.event LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.claim_events
IS 'The next events for a sink, in the order in which each key''s must be sent. None while another caller has it.';
