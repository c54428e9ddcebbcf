-- intake.emit writes this table without the executor, and knows its columns and that its one index is plain.
CREATE TABLE intake._event (
    id bigint PRIMARY KEY,
    emitted_at timestamptz NOT NULL,
    topic text NOT NULL,
    key text,
    payload jsonb
) WITH (autovacuum_vacuum_scale_factor = 0.05);
-- Ids must be handed out in order, so it caches none.
CREATE SEQUENCE intake._event_id_seq CACHE 1 OWNED BY intake._event.id;

CREATE FUNCTION intake.emit(topic text, key text, payload jsonb) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_emit';
COMMENT ON FUNCTION intake.emit IS 'Writes an event in the caller''s transaction, and returns its id.';

-- Events of one lane keep their order. One with no key has a lane to itself.
CREATE FUNCTION intake._lane(key text, id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN coalesce(hashtextextended(key COLLATE "C", 0), id);

CREATE FUNCTION intake._id_set(ids bigint[]) RETURNS int8multirange
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_id_set';

-- The running transactions that may hold an event's id. emit locks the table and takes a transaction id before it takes
-- one.
CREATE FUNCTION intake._emitters() RETURNS xid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(array_agg(l.transactionid)
            FILTER (WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock' AND l.granted))
        FROM pg_lock_status() l WHERE l.pid IS DISTINCT FROM pg_backend_pid() GROUP BY l.virtualtransaction
        HAVING bool_or(l.relation = 'intake._event'::regclass AND l.mode = 'RowExclusiveLock'));
END
$$;
