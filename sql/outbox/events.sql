CREATE TABLE intake._event (
    id bigint PRIMARY KEY,
    emitted_at timestamptz NOT NULL,
    topic text NOT NULL,
    key text,
    payload jsonb,
    -- Of a job's change: the table that it quotes, and the role that wrote that.
    target intake._table_id,
    writer text
) WITH (autovacuum_vacuum_scale_factor = 0.05);
-- No id comes from this sequence. It exists because a dump of 0.1.0 sets it, and intake.emit uses it as a lock while
-- taking an id and writing its row.
CREATE SEQUENCE intake._event_id_seq CACHE 1 OWNED BY intake._event.id;

-- After a crash, a failover or a restore, ids may have been delivered of which this database knows nothing. This
-- sequence is unlogged and not dumped, so each of those sets it back to 1. An id that is less than the server's start,
-- in microseconds since 2000, is not used: the sequence jumps to the present, which ids never catch up with.
--
-- Ids must be handed out in order, so it caches none.
CREATE UNLOGGED SEQUENCE intake._event_ids CACHE 1 MAXVALUE 9007199254740991;

CREATE FUNCTION intake._id_at(moment timestamptz) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN extract(epoch FROM moment - timestamptz '2000-01-01 00:00+00') * 1000000;

CREATE FUNCTION intake.emit(topic text, key text, payload jsonb) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_emit';
COMMENT ON FUNCTION intake.emit IS 'Writes an event in the caller''s transaction, and returns its id.';

-- Events of one lane keep their order. One with no key has a lane to itself.
CREATE FUNCTION intake._lane(key text, id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN coalesce(hashtextextended(key COLLATE "C", 0), id);

CREATE FUNCTION intake._id_set(ids bigint[]) RETURNS int8multirange
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_id_set';

-- The running transactions that may hold an event's id. emit locks the table and takes a transaction id before it takes
-- an event id.
CREATE FUNCTION intake._emitters() RETURNS xid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(array_agg(l.transactionid)
            FILTER (WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock' AND l.granted))
        FROM pg_lock_status() l WHERE l.pid IS DISTINCT FROM pg_backend_pid() GROUP BY l.virtualtransaction
        HAVING bool_or(l.relation = 'intake._event'::regclass AND l.mode = 'RowExclusiveLock'
            -- In a copy of the database, the table has the same OID.
            AND l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database())));
END
$$;

-- Whether every id that has been handed out so far has its row, or never will.
CREATE FUNCTION intake._ids_are_stored() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'intake_ids_are_stored';

-- Whether an event has one of these ids, even in a transaction that is still open.
CREATE FUNCTION intake._may_have_event(first bigint, past bigint) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_may_have_event';

CREATE FUNCTION intake._payload_size(payload jsonb) RETURNS bigint
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_payload_size';
