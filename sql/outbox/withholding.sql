-- A sink gets a job's changes only while its owner may read them. Until then they stay owed, and the rest go on.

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

CREATE FUNCTION intake._withhold(sink_id integer, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    barred record;
BEGIN
    FOR barred IN
        SELECT e.target::oid, e.writer, min(e.id) AS first_id FROM intake._event e WHERE e.id = ANY (ids) GROUP BY 1, 2
    LOOP
        UPDATE intake._withheld w SET first_id = least(w.first_id, barred.first_id)
        WHERE (w.sink_id, w.target::oid, w.writer) = (sink_id, barred.target, barred.writer);
        IF NOT FOUND THEN
            INSERT INTO intake._withheld VALUES (sink_id, barred.first_id, barred.target::regclass, barred.writer);
        END IF;
    END LOOP;
END
$$;

-- Gives the withheld events that the sink may now get, and forgets that they were.
CREATE FUNCTION intake._end_withholding(sink intake._sink) RETURNS int8multirange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed bigint[] := ARRAY(
        SELECT w.first_id FROM intake._withheld w
        WHERE w.sink_id = sink.id AND intake._may_get(sink.owner, w.target, w.writer));
    ids int8multirange := '{}';
BEGIN
    IF allowed <> '{}' THEN
        ids := intake._id_set(ARRAY(
            SELECT e.id FROM intake._withheld_event e WHERE e.sink_id = sink.id AND e.first_id = ANY (allowed)
            EXCEPT SELECT h.event_id FROM intake._held_event h WHERE h.sink_id = sink.id));
        DELETE FROM intake._withheld w WHERE w.sink_id = sink.id AND w.first_id = ANY (allowed);
    END IF;
    RETURN ids;
END
$$;
