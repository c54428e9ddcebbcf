CREATE FUNCTION intake._backoff(settings jsonb, failures integer) RETURNS interval LANGUAGE sql STABLE
RETURN least((settings ->> 'backoff')::interval * 2 ^ least(failures - 1, 16), (settings ->> 'backoff_max')::interval);

-- Takes events out of their held lanes, which then go on with the next.
CREATE FUNCTION intake._free_events(sink_id integer, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    lanes bigint[];
BEGIN
    WITH freed AS (
        DELETE FROM intake._held_event h WHERE h.sink_id = sink_id AND h.event_id = ANY (ids) RETURNING h.lane)
    SELECT array_agg(DISTINCT f.lane) INTO lanes FROM freed f;
    DELETE FROM intake._held_lane l WHERE l.sink_id = sink_id AND l.lane = ANY (lanes)
      AND NOT EXISTS (SELECT FROM intake._held_event h WHERE (h.sink_id, h.lane) = (l.sink_id, l.lane));
    UPDATE intake._held_lane l SET head = NULL, attempts = 0, failures = 0, error = NULL, due_at = intake._now()
    WHERE l.sink_id = sink_id AND l.lane = ANY (lanes) AND l.head = ANY (ids);
END
$$;

CREATE TYPE intake._failed_event AS (id bigint, lane bigint, outcome text, error text, retry_after interval);

-- The first failed event of each lane, of those in flight.
CREATE FUNCTION intake._read_failures(state intake._cursor, failures jsonb) RETURNS intake._failed_event[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(failures) <> 'array' OR EXISTS (
        SELECT FROM jsonb_array_elements(failures) f
        WHERE jsonb_typeof(f -> 'id') IS NULL OR f ->> 'outcome' NOT IN ('refused', 'failed', 'unavailable')
            OR CASE WHEN jsonb_typeof(f) = 'object' THEN f - '{id,outcome,error,retry_after}'::text[] <> '{}' END)
    THEN
        PERFORM intake._fail('invalid_parameter_value', format('invalid failures: %s', left(failures::text, 200)),
            'Give an array of objects with "id" and optionally "error", "retry_after" and "outcome": refused, failed '
            'or unavailable.');
    END IF;
    RETURN ARRAY(
        SELECT DISTINCT ON (l.lane) (f.id, l.lane, coalesce(f.outcome, 'refused'), left(f.error, 1000),
            CASE WHEN f.retry_after > interval '1 day' THEN interval '1 day'
                ELSE f.retry_after END)::intake._failed_event
        FROM jsonb_to_recordset(failures) f(id bigint, outcome text, error text, retry_after interval)
        JOIN intake._event e ON e.id = f.id, intake._lane(e.key, e.id) l(lane)
        WHERE state.in_flight @> f.id ORDER BY l.lane, f.id);
END
$$;

-- Holds the failed events with all that follow them, and pauses a sink that is down.
CREATE FUNCTION intake._hold_failures(
    state intake._cursor, settings jsonb, failed intake._failed_event[], has_delivered boolean
) RETURNS intake._cursor
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := intake._now();
    is_down boolean;
    held int8multirange;
    overtaken bigint;
BEGIN
    -- A server's error is the event's fault, unless several keys meet one and nothing gets through.
    IF NOT has_delivered THEN
        state.failing_lanes := ARRAY(
            SELECT unnest(state.failing_lanes)
            UNION SELECT f.lane FROM unnest(failed) f WHERE f.outcome = 'failed' LIMIT 3);
    END IF;
    is_down := cardinality(state.failing_lanes) = 3;
    INSERT INTO intake._held_lane
    SELECT state.sink_id, f.lane, f.id, n.attempts, n.failures, f.error, moment,
        CASE WHEN n.attempts < (settings ->> 'max_attempts')::integer
            THEN moment + greatest(intake._backoff(settings, n.failures), f.retry_after) END
    FROM unnest(failed) f
    LEFT JOIN intake._held_lane l ON (l.sink_id, l.lane, l.head) = (state.sink_id, f.lane, f.id), LATERAL (
        SELECT coalesce(l.attempts, 0) + (f.outcome = 'refused' OR f.outcome = 'failed' AND NOT is_down)::integer,
            coalesce(l.failures, 0) + 1
    ) n(attempts, failures)
    ON CONFLICT ON CONSTRAINT _held_lane_pkey DO UPDATE
    SET (head, attempts, failures, error, failed_at, due_at)
        = (excluded.head, excluded.attempts, excluded.failures, excluded.error, moment, excluded.due_at);

    WITH waiting AS (
        SELECT e.* FROM unnest(state.in_flight) r,
            LATERAL (
                SELECT intake._lane(v.key, v.id) AS lane, v.id FROM intake._event v
                WHERE v.id >= lower(r) AND v.id < upper(r) OFFSET 0) e
        WHERE e.lane IN (SELECT f.lane FROM unnest(failed) f)
    ), added AS (
        INSERT INTO intake._held_event SELECT state.sink_id, w.lane, w.id FROM waiting w ON CONFLICT DO NOTHING
    )
    SELECT intake._id_set(array_agg(w.id)), min(w.id) FILTER (WHERE w.id < f.id) INTO held, overtaken
    FROM waiting w JOIN unnest(failed) f USING (lane);
    IF overtaken IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('event %s is unsettled, and a later one of its key has failed', overtaken),
            'Settle the events that were delivered before a failure no later than that failure.');
    END IF;
    state.pending := state.pending - held;
    state.in_flight := state.in_flight - held;
    state.last_error := coalesce(failed[1].error, failed[1].outcome);
    IF EXISTS (
        SELECT FROM unnest(failed) f
        WHERE f.outcome = 'unavailable' AND (NOT has_delivered OR f.retry_after IS NOT NULL)
           OR f.outcome = 'failed' AND is_down
    ) AND coalesce(state.paused_until <= moment, true)
    THEN
        state.outages := state.outages + 1;
        state.paused_until := moment + greatest(
            least(intake._backoff(settings, state.outages), '30 seconds'),
            (SELECT max(f.retry_after) FROM unnest(failed) f));
    END IF;
    RETURN state;
END
$$;

CREATE FUNCTION intake._settle_events(token text, delivered bigint[], failures jsonb) RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own intake._own_sink := intake._sink_of(token);
    state intake._cursor := own.state;
    done int8multirange := intake._id_set(delivered) * state.in_flight;
    failed intake._failed_event[];
BEGIN
    IF state.sink_id IS NULL THEN
        RETURN ('stale'::text, NULL::interval, 'the token is no longer current'::text);
    END IF;
    IF done <> '{}' THEN
        IF NOT state.pending @> done THEN
            PERFORM intake._free_events(state.sink_id, ARRAY(SELECT d FROM unnest(delivered) d WHERE done @> d));
        END IF;
        state.pending := state.pending - done;
        state.in_flight := state.in_flight - done;
        state.delivered := state.delivered + (SELECT sum(upper(r) - lower(r)) FROM unnest(done) r);
        state.delivered_at := intake._now();
        state.failing_lanes := '{}'::bigint[];
        state.outages := 0;
        PERFORM intake._forget_events(state.sink_id, done);
    END IF;
    IF failures NOT IN ('[]', 'null') THEN
        failed := intake._read_failures(state, failures);
    END IF;
    IF cardinality(failed) > 0 THEN
        state := intake._hold_failures(state, intake._settings('sink', (own.sink).settings), failed, done <> '{}');
    END IF;
    IF state.lease_until IS NOT NULL AND state.in_flight <> '{}' THEN
        state.lease_until := intake._now() + (intake._settings('sink', (own.sink).settings) ->> 'lease')::interval;
    END IF;
    PERFORM intake._save_cursor(state);
    IF state.paused_until > intake._now() THEN
        RETURN ('wait'::text, state.paused_until - intake._now(), state.last_error);
    END IF;
    RETURN ('continue'::text, NULL::interval, NULL::text);
END
$$;

CREATE FUNCTION intake.settle_events(token text, delivered bigint[], failures jsonb DEFAULT NULL) RETURNS intake.verdict
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.settle_events
IS 'Records which claimed events were delivered and which failed. A stale token changes nothing.';
