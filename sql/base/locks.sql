-- The advisory locks that stand for things that end with a session.

-- The first key of each kind of lock. The high bytes spell "itk".
CREATE FUNCTION intake._lock_class(kind text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN x'69746b00'::integer + CASE kind
    WHEN 'run' THEN 1 WHEN 'permit' THEN 2 WHEN 'permit name' THEN 3 WHEN 'definition' THEN 4 WHEN 'probe' THEN 5
    WHEN 'audit' THEN 6 WHEN 'sink' THEN 7 WHEN 'relay' THEN 8 END;

CREATE FUNCTION intake._lock_key(id bigint) RETURNS integer LANGUAGE sql IMMUTABLE RETURN (id & 2147483647)::integer;

CREATE VIEW intake._advisory_lock AS
SELECT l.pid, l.objsubid = 2 AS is_pair, l.classid::bigint AS high, l.objid::bigint AS low
FROM pg_catalog.pg_locks l
WHERE l.locktype = 'advisory' AND l.granted
  AND l.database = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = pg_catalog.current_database());

-- Left alone, the server keeps a vanished host's locks for two hours, and a killed client's until
-- its statement ends.
CREATE FUNCTION intake._watch_connection() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(set_config(name, value, false))
    FROM (VALUES ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '4'),
        ('tcp_user_timeout', '35000'), ('client_connection_check_interval', '1000')) wanted(name, value)
    WHERE current_setting('client_connection_check_interval') <> '1s'
$$;

-- A frozen client keeps its connection, so only its silence gives it away.
CREATE FUNCTION intake._end_session_after(silence interval) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(set_config(name, least(extract(epoch FROM silence) * 1000, 2147483647)::integer::text, false))
    FROM unnest('{idle_session_timeout,idle_in_transaction_session_timeout}'::text[]) name
$$;
