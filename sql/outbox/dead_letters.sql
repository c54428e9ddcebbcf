CREATE VIEW intake.dead_letters AS
SELECT s.name AS sink, e.id, e.topic, intake._shown(o.may_see, e.key) AS key,
    CASE WHEN o.may_see THEN e.payload END AS payload, e.emitted_at, l.attempts,
    intake._shown_failure(o.may_see, l.error) AS error, l.failed_at,
    (SELECT count(*) - 1 FROM intake._held_event h WHERE (h.sink_id, h.lane) = (l.sink_id, l.lane)) AS waiting
FROM intake._held_lane l JOIN intake._sink s ON s.id = l.sink_id JOIN intake._event e ON e.id = l.head,
    LATERAL (SELECT intake._is_own(s.owner) AND intake._may_get(s.owner, e.target, e.writer)) o(may_see)
WHERE l.due_at IS NULL;
COMMENT ON VIEW intake.dead_letters
IS 'Each event that a sink has refused too often, and how many of its key wait behind it.';

CREATE FUNCTION intake._dead_letters(sink_id integer, ids bigint[]) RETURNS bigint[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT l.head FROM intake._held_lane l
        WHERE l.sink_id = _dead_letters.sink_id AND l.due_at IS NULL AND (ids IS NULL OR l.head = ANY (ids)))
$$;

CREATE FUNCTION intake._replay_dead_letters(sink text, ids bigint[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := ((intake._lock_sink(sink)).sink).id;
    dead bigint[] := intake._dead_letters(owned, ids);
BEGIN
    UPDATE intake._held_lane l SET attempts = 0, failures = 0, due_at = intake._now()
    WHERE l.sink_id = owned AND l.head IN (SELECT unnest(dead));
    RETURN cardinality(dead);
END
$$;

CREATE FUNCTION intake.replay_dead_letters(sink text, ids bigint[] DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.replay_dead_letters
IS 'Gives the named dead letters, or all of a sink''s, their attempts again. Returns how many.';

CREATE FUNCTION intake._discard_dead_letters(sink text, ids bigint[]) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := ((intake._lock_sink(sink)).sink).id;
    dead bigint[] := intake._dead_letters(owned, ids);
BEGIN
    PERFORM intake._free_events(owned, dead);
    PERFORM intake._forget_events(owned, intake._id_set(dead));
    RETURN cardinality(dead);
END
$$;

CREATE FUNCTION intake.discard_dead_letters(sink text, ids bigint[]) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.discard_dead_letters
IS 'Gives up on the named dead letters, so that their keys go on. Returns how many.';
