-- The advisory locks that stand for things that end with a session.

-- The first key of each kind of lock. The high bytes spell "itk". Rust has those of a permit and a job too.
CREATE FUNCTION intake._lock_class(kind text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN x'69746b00'::integer + CASE kind
    WHEN 'run' THEN 1 WHEN 'permit' THEN 2 WHEN 'permit name' THEN 3 WHEN 'definition' THEN 4 WHEN 'probe' THEN 5
    WHEN 'audit' THEN 6 WHEN 'sink' THEN 7 WHEN 'relay' THEN 8 WHEN 'event ids' THEN 9
    WHEN 'reservation' THEN 10 WHEN 'job' THEN 11 WHEN 'sink name' THEN 12 WHEN 'refresh' THEN 13
    WHEN 'alerts' THEN 14 END;

CREATE FUNCTION intake._lock_key(id bigint) RETURNS integer LANGUAGE sql IMMUTABLE RETURN (id & 2147483647)::integer;

CREATE VIEW intake._advisory_lock AS
SELECT l.pid, l.objsubid = 2 AS is_pair, l.classid::bigint AS high, l.objid::bigint AS low
FROM pg_catalog.pg_locks l
WHERE l.locktype = 'advisory' AND l.granted
  AND l.database = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = pg_catalog.current_database());

-- Has the server notice soon if the client is gone, for as long as the session holds this lock.
CREATE FUNCTION intake._watch_connection(class integer, key integer) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_watch_connection';

-- How many milliseconds this transaction can wait for a row, and be sure to lose any deadlock itself.
CREATE FUNCTION intake._safe_wait() RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'intake_safe_wait';

-- A frozen client keeps its connection, so only its silence gives it away.
CREATE FUNCTION intake._end_session_after(silence interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    milliseconds text := least(extract(epoch FROM silence) * 1000, 2147483647)::integer;
BEGIN
    PERFORM set_config('idle_session_timeout', milliseconds, false),
        set_config('idle_in_transaction_session_timeout', milliseconds, false);
END
$$;
