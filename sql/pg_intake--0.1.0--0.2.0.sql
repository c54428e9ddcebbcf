-- Made by scripts/write-upgrade from sql/upgrade/from-0.1.0.sql and the other files of sql/. Do not edit it.

-- Public objects are replaced in place, which keeps the views and grants that users have on them. Private
-- functions, views and row types are made anew, so the old ones are first moved out of the way.

-- So that names are spelled with their schema, as intake._privileges spells them.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TABLE intake._kept_by_update AS
SELECT d.classid, d.objid
FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid
WHERE d.refclassid = 'pg_catalog.pg_extension'::regclass AND d.deptype = 'e' AND e.extname = 'pg_intake';

-- Who has which level, by a function that only intake.grant_access would have given.
CREATE TABLE intake._level_before_update AS
SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee, m.level
FROM (VALUES ('intake._now'::regproc, 'reader'), ('intake._begin_page', 'operator')) m(marker, level)
JOIN pg_catalog.pg_proc p ON p.oid = m.marker, pg_catalog.aclexplode(p.proacl) a
WHERE a.grantee <> p.proowner;

DO $$
DECLARE
    renaming text;
BEGIN
    FOR renaming IN
        SELECT pg_catalog.format('ALTER %s %s RENAME TO %I', o.type, o.identity, '_old' || n.name)
        FROM intake._kept_by_update k
        LEFT JOIN pg_catalog.pg_proc p ON (p.tableoid, p.oid) = (k.classid, k.objid)
        LEFT JOIN pg_catalog.pg_class v ON (v.tableoid, v.oid, v.relkind) = (k.classid, k.objid, 'v')
        LEFT JOIN pg_catalog.pg_type t ON (t.tableoid, t.oid) = (k.classid, k.objid)
        LEFT JOIN pg_catalog.pg_class c ON (c.oid, c.relkind) = (t.typrelid, 'c'),
        LATERAL (SELECT coalesce(p.proname, v.relname, c.relname)) n(name),
        pg_catalog.pg_identify_object(k.classid, k.objid, 0) o
        WHERE pg_catalog.starts_with(n.name, '_')
        -- A function's identity names the types of its arguments.
        ORDER BY p.oid IS NULL
    LOOP
        EXECUTE renaming;
    END LOOP;
END
$$;

CREATE FUNCTION intake._fail(code text, message text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = message, HINT = hint;
END
$$;

CREATE FUNCTION intake._now() RETURNS timestamptz LANGUAGE sql RETURN pg_catalog.clock_timestamp();

CREATE FUNCTION intake._caller() RETURNS regrole LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_caller';

CREATE FUNCTION intake._caller_acts_for(owner name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A superuser has the privileges of every role, and so of one that is gone.
    RETURN pg_has_role(intake._caller(), coalesce(to_regrole(quote_ident(owner))::oid, 4294967295), 'USAGE');
END
$$;

CREATE FUNCTION intake._settings(subject text, settings jsonb) RETURNS jsonb
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_settings';

CREATE FUNCTION intake._require_name(argument text, given text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('invalid_parameter_value', format('%s must be a name of 1 to 1000 bytes', argument),
        format('Give %s a short name.', argument))
    WHERE coalesce(octet_length(given), 0) NOT BETWEEN 1 AND 1000
$$;

COMMENT ON TYPE intake.verdict IS 'What to do next: continue, wait (and ask again) or stop.';

CREATE OR REPLACE FUNCTION intake.version() RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_version';

COMMENT ON FUNCTION intake.version IS 'The version of the loaded library.';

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

CREATE FUNCTION intake._watch_connection() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(set_config(name, value, false))
    FROM (VALUES ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '4'),
        ('tcp_user_timeout', '35000'), ('client_connection_check_interval', '1000')) wanted(name, value)
    WHERE current_setting('client_connection_check_interval') <> '1s'
$$;

CREATE FUNCTION intake._end_session_after(silence interval) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(set_config(name, least(extract(epoch FROM silence) * 1000, 2147483647)::integer::text, false))
    FROM unnest('{idle_session_timeout,idle_in_transaction_session_timeout}'::text[]) name
$$;

CREATE FUNCTION intake._column_type(target regclass, column_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format_type(a.atttypid, -1) FROM pg_attribute a
        WHERE (a.attrelid, a.attname) = (target, column_name::name) AND a.attnum > 0);
END
$$;

CREATE FUNCTION intake._find_relation(name text, search_path text) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_catalog.set_config('search_path', search_path, true);
    RETURN pg_catalog.to_regclass(name);
END
$$;

COMMENT ON TYPE intake.upsert_result
IS 'What an upsert did: received = inserted + updated + unchanged + duplicates + rejected.';

CREATE OR REPLACE FUNCTION intake.upsert(
    target regclass, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert';

COMMENT ON FUNCTION intake.upsert(regclass, text, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE OR REPLACE FUNCTION intake.upsert(
    target regclass, records json, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert';

COMMENT ON FUNCTION intake.upsert(regclass, json, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE OR REPLACE FUNCTION intake.upsert(
    target regclass, records jsonb, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.upsert_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_upsert_jsonb';

COMMENT ON FUNCTION intake.upsert(regclass, jsonb, text[], jsonb, jsonb)
IS 'Writes the new and changed records of a JSON array to a table.';

CREATE FUNCTION intake._key_parts(target regclass, key text[])
RETURNS TABLE (
    column_name text, equals text, collate_clause text, may_be_null boolean, comparison oid, collation_id oid,
    index_name text, cast_clause text, index_id oid
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    numbers smallint[];
    chosen pg_index;
    missing text;
    enum_type regtype;
BEGIN
    IF (SELECT relkind FROM pg_class WHERE oid = target) NOT IN ('r', 'p') THEN
        PERFORM intake._fail('wrong_object_type', format('%s is not a table', target),
            'Write to a plain or partitioned table.');
    END IF;
    IF cardinality(key) = 0 THEN
        PERFORM intake._fail('invalid_column_reference', 'key names no column',
            'Leave key out to use the primary key.');
    ELSIF key IS NOT NULL THEN
        SELECT array_agg(a.attnum), min(coalesce(k, 'NULL')) FILTER (WHERE a.attnum IS NULL) INTO numbers, missing
        FROM unnest(key) k LEFT JOIN pg_attribute a ON a.attrelid = target AND a.attname = k AND a.attnum > 0;
        IF missing IS NOT NULL THEN
            PERFORM intake._fail('undefined_column',
                format('key column "%s" of table %s does not exist', missing, target),
                'Give key the names of columns, not of fields.');
        END IF;
    END IF;

    SELECT * INTO chosen FROM pg_index i
    WHERE i.indrelid = target AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL
      AND i.indnkeyatts = (SELECT count(DISTINCT k) FROM unnest(i.indkey[0:i.indnkeyatts - 1]) k)
      AND CASE WHEN key IS NULL THEN i.indisprimary
          ELSE i.indkey[0:i.indnkeyatts - 1] @> numbers AND i.indkey[0:i.indnkeyatts - 1] <@ numbers END
    ORDER BY i.indnullsnotdistinct DESC, i.indexrelid LIMIT 1;
    IF NOT FOUND AND key IS NULL THEN
        PERFORM intake._fail('invalid_column_reference',
            format('table %s has no primary key to use as the key', target),
            'Give key the columns of a unique index, or add a primary key that is not deferrable.');
    ELSIF NOT FOUND THEN
        PERFORM intake._fail('invalid_column_reference',
            format('table %s has no unique index on exactly (%s)', target, array_to_string(key, ', ')),
            format('Run: CREATE UNIQUE INDEX ON %s (%s);', target, (
                SELECT string_agg(quote_ident(k), ', ') FROM unnest(key) k)));
    END IF;

    index_id := chosen.indexrelid;
    FOR part IN 0 .. chosen.indnkeyatts - 1 LOOP
        SELECT a.attname, format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname),
            (SELECT format(' COLLATE %s.%I', c.collnamespace::regnamespace, c.collname)
             FROM pg_collation c WHERE c.oid = chosen.indcollation[part] AND c.oid <> a.attcollation),
            chosen.indnullsnotdistinct AND NOT a.attnotnull,
            CASE WHEN p.amproc::oid <> ALL (
                '{btint2cmp,btint4cmp,btint8cmp,date_cmp,timestamp_cmp,timestamptz_cmp,bttextcmp}'::regproc[]::oid[])
                OR (SELECT NOT c.collisdeterministic FROM pg_collation c WHERE c.oid = chosen.indcollation[part])
                THEN p.amproc::oid END,
            chosen.indcollation[part], (SELECT relname FROM pg_class WHERE oid = chosen.indexrelid),
            CASE WHEN c.opcintype = 'anyenum'::regtype THEN a.atttypid END
        INTO column_name, equals, collate_clause, may_be_null, comparison, collation_id, index_name, enum_type
        FROM pg_attribute a, pg_opclass c
        JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype, m.amopstrategy)
            = (c.opcfamily, c.opcintype, c.opcintype, 3)
        JOIN pg_operator o ON o.oid = m.amopopr
        JOIN pg_amproc p ON (p.amprocfamily, p.amproclefttype, p.amprocrighttype, p.amprocnum)
            = (c.opcfamily, c.opcintype, c.opcintype, 1)
        WHERE a.attrelid = target AND a.attnum = chosen.indkey[part] AND c.oid = chosen.indclass[part];
        IF NOT FOUND THEN
            PERFORM intake._fail('feature_not_supported',
                format('index %s is not a B-tree on plain columns', chosen.indexrelid::regclass),
                'Give key the columns of an ordinary unique index.');
        END IF;
        cast_clause := NULL;
        WHILE enum_type IS NOT NULL LOOP
            SELECT nullif(typbasetype, 0) INTO enum_type FROM pg_type WHERE oid = enum_type;
            cast_clause := coalesce('::' || enum_type, cast_clause);
        END LOOP;
        RETURN NEXT;
    END LOOP;
END
$$;

CREATE FUNCTION intake._constraint_columns(schema_name text, table_name text, constraint_name text) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.attname::text
    FROM pg_class t
    JOIN pg_namespace n ON n.oid = t.relnamespace,
    unnest(coalesce(
        (SELECT c.conkey FROM pg_constraint c WHERE c.conrelid = t.oid AND c.conname = constraint_name),
        (SELECT i.indkey[0:i.indnkeyatts - 1] FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
         WHERE i.indrelid = t.oid AND c.relname = constraint_name),
        (SELECT p.partattrs::smallint[] FROM pg_partitioned_table p WHERE p.partrelid = t.oid)
    )) WITH ORDINALITY k(number, place), pg_attribute a
    WHERE n.nspname = schema_name AND t.relname = table_name AND a.attrelid = t.oid AND a.attnum = k.number
    ORDER BY k.place
$$;

CREATE FUNCTION intake._guess_columns(records text, key jsonb, columns jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_guess_columns';

CREATE OR REPLACE FUNCTION intake.suggest_table(name text, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(E'CREATE TABLE %s (\n    %s\n);',
        (SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident(suggest_table.name)) part),
        concat_ws(E',\n    ',
            string_agg(format('%I %s', c.name, c.type), E',\n    ' ORDER BY c.place),
            'PRIMARY KEY (' || string_agg(quote_ident(c.name), ', ' ORDER BY c.key_place)
                FILTER (WHERE c.key_place IS NOT NULL) || ')'))
    FROM ROWS FROM (jsonb_to_recordset(intake._guess_columns(records, to_jsonb(key), columns)) AS (name text, type text,
        key_place integer))
        WITH ORDINALITY c(name, type, key_place, place)
$$;

COMMENT ON FUNCTION intake.suggest_table IS 'A CREATE TABLE that fits the records, with a proposed key.';

CREATE OR REPLACE FUNCTION intake.emit(topic text, key text, payload jsonb) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_emit';

COMMENT ON FUNCTION intake.emit IS 'Writes an event in the caller''s transaction, and returns its id.';

CREATE FUNCTION intake._lane(key text, id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN coalesce(hashtextextended(key COLLATE "C", 0), id);

CREATE FUNCTION intake._id_set(ids bigint[]) RETURNS int8multirange
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_id_set';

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

CREATE VIEW intake._sink_state AS
SELECT s.name, s.owner, s.topics, s.patterns, c.*
FROM intake._sink s, LATERAL (SELECT * FROM intake._cursor l WHERE l.sink_id = s.id ORDER BY l.version DESC LIMIT 1) c;

CREATE TYPE intake._own_sink AS (sink intake._sink, state intake._cursor);

CREATE FUNCTION intake._lock_sink(name text) RETURNS intake._own_sink
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
DECLARE
    sink intake._sink;
BEGIN
    SELECT * INTO sink FROM intake._sink s WHERE s.name = _lock_sink.name;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('sink "%s" does not exist', name),
            'Define it with intake.define_sink.');
    ELSIF NOT intake._caller_acts_for(sink.owner) THEN
        PERFORM intake._fail('insufficient_privilege', format('sink "%s" belongs to role "%s"', name, sink.owner),
            'Act as that role, or use another name.');
    ELSIF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM intake._fail('invalid_transaction_state', 'a sink can be used only at isolation level read committed',
            'An older snapshot could pass over events.');
    END IF;
    PERFORM pg_advisory_xact_lock(intake._lock_class('sink'), sink.id);
    -- Its topics may have changed during the wait.
    SELECT * INTO STRICT sink FROM intake._sink s WHERE s.id = sink.id;
    RETURN (sink, (SELECT c FROM intake._cursor c WHERE c.sink_id = sink.id ORDER BY c.version DESC LIMIT 1));
END
$$;

CREATE FUNCTION intake._save_cursor(state intake._cursor) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM intake._cursor c WHERE (c.sink_id, c.version) = (state.sink_id, state.version);
    state.version := state.version + 1;
    INSERT INTO intake._cursor SELECT state.*;
END
$$;

CREATE OR REPLACE FUNCTION intake.define_sink(sink text, topics text[] DEFAULT NULL, settings jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    patterns text[] := ARRAY(
        SELECT replace(regexp_replace(t, '([\\%_])', '\\\1', 'g'), '*', '%') FROM unnest(coalesce(topics, '{*}')) t);
    own intake._own_sink;
    state intake._cursor;
BEGIN
    settings := coalesce(nullif(settings, 'null'), '{}');
    PERFORM intake._require_name('sink', sink), intake._settings('sink', settings);
    PERFORM intake._require_name('topic', t) FROM unnest(coalesce(nullif(patterns, '{}'), '{NULL}')) t;
    WITH added AS (
        INSERT INTO intake._sink (name, owner, topics, patterns, settings)
        SELECT sink, pg_get_userbyid(intake._caller()), topics, patterns, settings
        WHERE NOT EXISTS (SELECT FROM intake._sink s WHERE s.name = sink)
        ON CONFLICT DO NOTHING RETURNING id
    )
    INSERT INTO intake._cursor SELECT a.id, 0, '{[0,9223372036854775807)}', '{}', 0, '{}', NULL, NULL, '{}', 0, NULL,
        NULL, 0, NULL FROM added a;
    own := intake._lock_sink(sink);
    IF (own.sink).patterns <> patterns THEN
        -- The stored events of its new topics are owed too, although the cursor has passed them.
        state := own.state;
        state.pending := state.pending + intake._id_set(ARRAY(
            SELECT e.id FROM intake._event e
            WHERE e.topic LIKE ANY (patterns) AND NOT e.topic LIKE ANY ((own.sink).patterns)
            EXCEPT SELECT h.event_id FROM intake._held_event h WHERE h.sink_id = state.sink_id));
        PERFORM intake._save_cursor(state);
    END IF;
    UPDATE intake._sink s SET (topics, patterns, settings) = (topics, patterns, settings)
    WHERE s.name = sink AND (s.topics, s.settings) IS DISTINCT FROM (topics, settings);
END
$$;

COMMENT ON FUNCTION intake.define_sink
IS 'Creates or changes a receiver of events. A new one is owed every stored event of its topics.';

CREATE OR REPLACE FUNCTION intake.drop_sink(sink text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_sink := intake._lock_sink(sink);
BEGIN
    DELETE FROM intake._sink s WHERE s.id = (own.sink).id;
END
$$;

COMMENT ON FUNCTION intake.drop_sink IS 'Forgets a sink. The events that only it was owed stay until they are pruned.';

CREATE VIEW intake._owed_event AS
SELECT s.sink_id, e.id, e.emitted_at FROM intake._sink_state s, unnest(s.pending) r,
    LATERAL (
        SELECT * FROM intake._event l
        WHERE l.id >= lower(r) AND l.id < upper(r) AND l.topic LIKE ANY (s.patterns) OFFSET 0) e
UNION ALL
SELECT h.sink_id, e.id, e.emitted_at FROM intake._held_event h JOIN intake._event e ON e.id = h.event_id;

CREATE FUNCTION intake._forget_events(sink_id integer, ids int8multirange) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    other record;
    span int8range;
BEGIN
    FOR other IN SELECT s.id FROM intake._sink s WHERE s.id <> sink_id LOOP
        -- Or two sinks could each leave an event to the other.
        PERFORM pg_advisory_xact_lock(intake._lock_class('sink'), 0);
        ids := ids - intake._id_set(ARRAY(
            SELECT e.id FROM intake._sink_state s, unnest(ids * s.pending) r,
                LATERAL (
                    SELECT l.id FROM intake._event l
                    WHERE l.id >= lower(r) AND l.id < upper(r) AND l.topic LIKE ANY (s.patterns) OFFSET 0) e
            WHERE s.sink_id = other.id
            UNION ALL
            SELECT h.event_id FROM intake._held_event h
            WHERE h.sink_id = other.id AND h.event_id >= lower(ids) AND h.event_id < upper(ids)));
    END LOOP;
    FOR span IN SELECT unnest(ids) LOOP
        DELETE FROM intake._event e WHERE e.id >= lower(span) AND e.id < upper(span);
    END LOOP;
END
$$;

CREATE OR REPLACE VIEW intake.outbox_status AS
SELECT s.name AS sink, s.topics, coalesce(o.events, 0) AS backlog, o.oldest AS oldest_emitted_at,
    (SELECT coalesce(sum(upper(r) - lower(r)), 0)::bigint FROM unnest(s.in_flight) r) AS in_flight,
    (SELECT count(*) FROM intake._held_event h WHERE h.sink_id = s.sink_id) AS held,
    (SELECT count(*) FROM intake._held_lane l WHERE l.sink_id = s.sink_id AND l.due_at IS NULL) AS dead,
    s.delivered, s.delivered_at AS last_delivered_at,
    (SELECT min(l.pid) FROM intake._advisory_lock l
        WHERE l.is_pair AND (l.high, l.low) = (intake._lock_class('relay'), s.sink_id)) AS relay,
    s.outages > 0 AS down, s.last_error
FROM intake._sink_state s
LEFT JOIN (SELECT sink_id, count(*) AS events, min(emitted_at) AS oldest FROM intake._owed_event GROUP BY sink_id) o
    USING (sink_id)
UNION ALL
SELECT NULL, array_agg(t.topic ORDER BY t.topic), sum(t.events)::bigint, min(t.oldest), 0, 0, 0, 0, NULL, NULL, false,
    NULL
FROM (SELECT e.topic, count(*) AS events, min(e.emitted_at) AS oldest FROM intake._event e GROUP BY e.topic) t
WHERE NOT EXISTS (SELECT FROM intake._sink s WHERE t.topic LIKE ANY (s.patterns)) HAVING count(*) > 0;

COMMENT ON VIEW intake.outbox_status
IS 'Each sink: what it is owed and how it fares. A row with no sink counts the events that none takes.';

COMMENT ON TYPE intake.event IS 'An event to deliver, with the token to settle it by.';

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

CREATE OR REPLACE FUNCTION intake.acquire_sink(sink text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_sink := intake._lock_sink(sink);
    state intake._cursor := own.state;
BEGIN
    PERFORM intake._watch_connection();
    IF intake._sink_is_taken(state) OR NOT pg_try_advisory_lock(intake._lock_class('relay'), state.sink_id) THEN
        RETURN NULL;
    END IF;
    PERFORM intake._end_session_after((intake._settings('sink', (own.sink).settings) ->> 'lease')::interval);
    state.nonce := gen_random_uuid();
    state.lease_until := NULL;
    state.in_flight := '{}';
    PERFORM intake._save_cursor(state);
    RETURN state.nonce || ':' || sink;
END
$$;

COMMENT ON FUNCTION intake.acquire_sink
IS 'Takes a sink for as long as this session lives and keeps calling. Returns a token, or NULL if it is taken.';

CREATE OR REPLACE FUNCTION intake.release_sink(token text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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

COMMENT ON FUNCTION intake.release_sink
IS 'Ends a token, and gives back its unsettled events at no cost. Returns whether it was current.';

CREATE FUNCTION intake._watch_horizon(INOUT state intake._cursor, OUT final_below bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- In this order: whoever took a lower id has either ended or is among the emitters.
    next_id bigint := coalesce(pg_sequence_last_value('intake._event_id_seq'), 0) + 1;
    emitters xid[] := intake._emitters();
BEGIN
    final_below := 0;
    IF NOT state.emitters && emitters THEN
        final_below := CASE WHEN emitters = '{}' THEN next_id ELSE state.horizon END;
        state.horizon := next_id;
        state.emitters := emitters;
    END IF;
END
$$;

CREATE FUNCTION intake._due_events(state intake._cursor, most integer) RETURNS bigint[]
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
        ) h(event_id) LIMIT most);
END
$$;

CREATE OR REPLACE FUNCTION intake.claim_events(sink text, max_events integer DEFAULT 500, token text DEFAULT NULL)
RETURNS SETOF intake.event
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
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
    has_held := EXISTS (SELECT FROM intake._held_lane l WHERE l.sink_id = state.sink_id);
    IF has_held THEN
        claimed := intake._due_events(state, max_events);
        state.in_flight := state.in_flight + intake._id_set(claimed);
    END IF;
    LOOP
        wanted := max_events - cardinality(claimed);
        EXIT WHEN wanted = 0;
        SELECT count(*), max(e.id) AS last, array_agg(e.id) FILTER (WHERE e.is_taken AND NOT e.waits) AS free,
            array_agg(e.id) FILTER (WHERE e.is_taken AND e.waits) AS waiting,
            array_agg(e.id) FILTER (WHERE NOT e.is_taken) AS others
        INTO scan FROM (
            SELECT n.* FROM unnest(state.pending - state.in_flight) r, LATERAL (
                SELECT v.id, v.topic LIKE ANY ((own.sink).patterns) AS is_taken,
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
        claimed := claimed || scan.free;
        state.in_flight := state.in_flight + intake._id_set(scan.free);
        -- Below both the horizon and the scan's end, what was not found will never be.
        state.pending := state.pending - intake._id_set(scan.waiting || scan.others)
            - (int8multirange(int8range(0,
                least(watched.final_below, CASE WHEN scan.count = wanted THEN scan.last END))) - state.in_flight);
        EXIT WHEN scan.count < wanted;
    END LOOP;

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

COMMENT ON FUNCTION intake.claim_events
IS 'The next events for a sink, in the order in which each key''s must be sent. None while another caller has it.';

CREATE FUNCTION intake._backoff(settings jsonb, failures integer) RETURNS interval LANGUAGE sql STABLE
RETURN least((settings ->> 'backoff')::interval * 2 ^ least(failures - 1, 16), (settings ->> 'backoff_max')::interval);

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

CREATE OR REPLACE FUNCTION intake.settle_events(token text, delivered bigint[], failures jsonb DEFAULT NULL) RETURNS intake.verdict
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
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

COMMENT ON FUNCTION intake.settle_events
IS 'Records which claimed events were delivered and which failed. A stale token changes nothing.';

CREATE OR REPLACE VIEW intake.dead_letters WITH (security_barrier) AS
SELECT s.name AS sink, e.id, e.topic, e.key, CASE WHEN o.may_read THEN e.payload END AS payload, e.emitted_at,
    l.attempts, l.error, l.failed_at,
    (SELECT count(*) - 1 FROM intake._held_event h WHERE (h.sink_id, h.lane) = (l.sink_id, l.lane)) AS waiting
FROM intake._held_lane l JOIN intake._sink s ON s.id = l.sink_id
JOIN intake._event e ON e.id = l.head, intake._caller_acts_for(s.owner) o(may_read)
WHERE l.due_at IS NULL;

COMMENT ON VIEW intake.dead_letters
IS 'Each event that a sink has refused too often, and how many of its key wait behind it.';

CREATE FUNCTION intake._dead_letters(sink_id integer, ids bigint[]) RETURNS bigint[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT l.head FROM intake._held_lane l
        WHERE l.sink_id = _dead_letters.sink_id AND l.due_at IS NULL AND (ids IS NULL OR l.head = ANY (ids)))
$$;

CREATE OR REPLACE FUNCTION intake.replay_dead_letters(sink text, ids bigint[] DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := ((intake._lock_sink(sink)).sink).id;
    dead bigint[] := intake._dead_letters(owned, ids);
BEGIN
    UPDATE intake._held_lane l SET attempts = 0, failures = 0, due_at = intake._now()
    WHERE l.sink_id = owned AND l.head IN (SELECT unnest(dead));
    RETURN cardinality(dead);
END
$$;

COMMENT ON FUNCTION intake.replay_dead_letters
IS 'Gives the named dead letters, or all of a sink''s, their attempts again. Returns how many.';

CREATE OR REPLACE FUNCTION intake.discard_dead_letters(sink text, ids bigint[]) RETURNS bigint
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := ((intake._lock_sink(sink)).sink).id;
    dead bigint[] := intake._dead_letters(owned, ids);
BEGIN
    PERFORM intake._free_events(owned, dead);
    PERFORM intake._forget_events(owned, intake._id_set(dead));
    RETURN cardinality(dead);
END
$$;

COMMENT ON FUNCTION intake.discard_dead_letters
IS 'Gives up on the named dead letters, so that their keys go on. Returns how many.';

CREATE FUNCTION intake._stamp_kinds() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{arrived,asked,call,turn,page}'::text[];

CREATE FUNCTION intake._permit_key(permit text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN hashtext(permit) & 2147483647;

CREATE FUNCTION intake._stamp(permit text, kind text) RETURNS bigint LANGUAGE sql
RETURN ((intake._permit_key(permit) & 262143)::bigint << 45) | (
    array_position(intake._stamp_kinds(), kind)::bigint << 42)
    | (date_part('epoch', intake._now()) * 1000)::bigint;

CREATE TYPE intake._permit_stamp AS (pid integer, kind text, at timestamptz, key bigint);

CREATE FUNCTION intake._permit_stamps(permit text) RETURNS SETOF intake._permit_stamp
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan ROWS 5 AS $$
BEGIN
    RETURN QUERY
    SELECT l.pid, (intake._stamp_kinds())[(s.key >> 42) & 7], to_timestamp((s.key & 4398046511103) / 1000::float8),
        s.key
    FROM intake._advisory_lock l, LATERAL (SELECT (l.high << 32) | l.low) s(key)
    WHERE NOT l.is_pair AND s.key >> 45 = intake._permit_key(permit) & 262143;
END
$$;

CREATE FUNCTION intake._permit_line(stamps intake._permit_stamp[]) RETURNS TABLE (pid integer, arrived timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan ROWS 5 AS $$
BEGIN
    RETURN QUERY SELECT s.pid, min(s.at) FROM unnest(stamps) s GROUP BY s.pid
    HAVING bool_or(s.kind = 'asked' AND s.at > intake._now() - interval '5 seconds');
END
$$;

CREATE FUNCTION intake._ask_permit(
    permit text, kind text, OUT waited interval, OUT ahead bigint, OUT pause interval, OUT cycle interval
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    stamps intake._permit_stamp[] := ARRAY(SELECT intake._permit_stamps(permit));
    me integer := pg_backend_pid();
    mine intake._permit_stamp[] := '{}';
    held text[] := '{}';
    arrived timestamptz;
    has_lock boolean;
BEGIN
    ahead := 0;
    IF cardinality(stamps) > 0 THEN
        SELECT coalesce(array_agg(s), '{}'), coalesce(array_agg(s.kind), '{}') INTO mine, held FROM unnest(stamps) s
        WHERE s.pid = me;
        IF NOT held && '{call,turn}' THEN
            arrived := (SELECT l.arrived FROM intake._permit_line(mine) l);
            SELECT count(*) INTO ahead FROM intake._permit_line(stamps) l
            WHERE arrived IS NULL OR (l.arrived, l.pid) < (arrived, me);
        END IF;
    END IF;
    IF NOT held && '{call,turn}' AND (ahead = 0 OR 'page' = ANY (held)) THEN
        has_lock := pg_try_advisory_lock(intake._lock_class('permit'), intake._permit_key(permit));
    END IF;
    -- Read after the lock is taken, since its last holder may have only just committed a pause.
    SELECT greatest(p.paused_until - intake._now(), '0'),
        CASE WHEN intake._now() < p.paused_until + 2 * p.cycle THEN p.cycle END
    INTO pause, cycle FROM intake._permit p WHERE p.name = permit;
    -- The row only gives the permit a name in the view, and is not worth waiting for.
    IF NOT FOUND AND NOT current_setting('transaction_read_only')::boolean
        AND pg_try_advisory_xact_lock(intake._lock_class('permit name'), intake._permit_key(permit))
    THEN
        INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
    END IF;
    pause := nullif(pause, '0');
    IF held && '{call,turn}' THEN
        RETURN;
    END IF;

    IF has_lock AND pause IS NULL THEN
        PERFORM pg_advisory_lock_shared(intake._stamp(permit, kind));
        PERFORM pg_advisory_unlock_shared(s.key) FROM unnest(mine) s WHERE s.kind <> 'page';
        RETURN;
    ELSIF has_lock THEN
        PERFORM pg_advisory_unlock(intake._lock_class('permit'), intake._permit_key(permit));
    END IF;
    IF arrived IS NULL THEN
        PERFORM pg_advisory_unlock_shared(s.key) FROM unnest(mine) s WHERE s.kind <> 'page';
        PERFORM pg_advisory_lock_shared(intake._stamp(permit, k)) FROM unnest('{arrived,asked}'::text[]) k;
    ELSE
        PERFORM pg_advisory_lock_shared(intake._stamp(permit, 'asked')), pg_advisory_unlock_shared(s.key)
        FROM unnest(mine) s WHERE s.kind = 'asked' AND s.at < intake._now() - interval '100 milliseconds';
    END IF;
    waited := coalesce(intake._now() - arrived, '0');
END
$$;

CREATE FUNCTION intake._give_up_permit(permit text, kind text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    stamp intake._permit_stamp;
    released boolean := false;
BEGIN
    FOR stamp IN SELECT * FROM intake._permit_stamps(permit) s WHERE s.pid = pg_backend_pid() AND s.kind <> 'page' LOOP
        IF stamp.kind IN ('call', 'turn') THEN
            CONTINUE WHEN stamp.kind <> kind;
            released := pg_advisory_unlock(intake._lock_class('permit'), intake._permit_key(permit));
        END IF;
        PERFORM pg_advisory_unlock_shared(stamp.key);
    END LOOP;
    RETURN released;
END
$$;

CREATE OR REPLACE FUNCTION intake.acquire_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_name('permit', permit), intake._watch_connection();
    RETURN (intake._ask_permit(permit, 'call')).waited IS NULL;
END
$$;

COMMENT ON FUNCTION intake.acquire_permit
IS 'Takes the permit for this session, or else a place in its line. Answers at once.';

CREATE OR REPLACE FUNCTION intake.release_permit(permit text DEFAULT 'default') RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._give_up_permit(permit, NULL)
$$;

COMMENT ON FUNCTION intake.release_permit IS 'Releases the permit, or leaves its line. Returns whether it was held.';

CREATE PROCEDURE intake._commit_and_sleep(milliseconds integer)
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_commit_and_sleep';

CREATE FUNCTION intake._guard_reason(run bigint) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT p.stop_reason FROM intake._probe p WHERE p.run_id = run AND p.stop_reason IS NOT NULL
        ORDER BY p.number LIMIT 1);
END
$$;

CREATE FUNCTION intake._probe_latencies(run bigint) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT DISTINCT ON (p.endpoint)
            jsonb_build_object('latency', date_part('epoch', p.latency), 'baseline', date_part('epoch', p.baseline),
                'is_bad', p.problem IS NOT NULL)
        FROM (SELECT * FROM intake._probe l WHERE l.run_id = run ORDER BY l.number DESC LIMIT 20) p
        ORDER BY p.endpoint, p.number DESC));
END
$$;

CREATE FUNCTION intake._store_probe(
    run bigint, has_begun boolean, endpoint text, latency interval, problem text, settings jsonb
) RETURNS intake.verdict LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    resolved jsonb := intake._settings('probe', settings);
    allowed interval := resolved ->> 'limit';
    number bigint;
    bad_in_a_row integer := 0;
    stop text;
BEGIN
    PERFORM intake._require_name('endpoint', endpoint);
    IF latency IS NULL OR latency < interval '0' THEN
        PERFORM intake._fail('invalid_parameter_value', 'latency must be an interval of zero or more',
            'Give the time to the last byte, or to the failure.');
    END IF;
    PERFORM pg_advisory_xact_lock(intake._lock_class('probe'), intake._lock_key(run));
    IF latency >= allowed THEN
        problem := format('it did not answer within %s s', date_part('epoch', allowed));
    END IF;
    IF problem IS NOT NULL THEN
        bad_in_a_row := 1 + coalesce(
            (SELECT p.bad_in_a_row FROM intake._probe p WHERE (p.run_id, p.endpoint) = (run, endpoint)
                ORDER BY p.number DESC LIMIT 1), 0);
        IF NOT has_begun THEN
            stop := format('the probe of %s was bad before the start: %s', endpoint, left(problem, 1000));
        ELSIF bad_in_a_row >= (resolved ->> 'failures')::integer THEN
            stop := format('%s probes in a row of %s were bad: %s', bad_in_a_row, endpoint, left(problem, 1000));
        END IF;
    END IF;

    number := 1 + coalesce((SELECT max(p.number) FROM intake._probe p WHERE p.run_id = run), 0);
    INSERT INTO intake._probe VALUES (run, number, endpoint, latency,
        (SELECT percentile_disc(0.25) WITHIN GROUP (ORDER BY g.latency)
         FROM (SELECT p.latency FROM intake._probe p WHERE p.endpoint = endpoint AND p.problem IS NULL
             ORDER BY p.probed_at DESC LIMIT 200) g),
        left(problem, 1000), bad_in_a_row, stop, intake._now());
    DELETE FROM intake._probe p WHERE (p.run_id, p.number) = (run, number - 1000) AND p.stop_reason IS NULL;
    stop := intake._guard_reason(run);
    RETURN (CASE WHEN stop IS NULL THEN 'continue' ELSE 'stop' END, NULL::interval, stop);
END
$$;

CREATE FUNCTION intake._strain(since timestamptz) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    collectors integer[];
    blocked bigint;
    busy bigint;
    replica_lag float8 := 0;
    has_replicas boolean;
BEGIN
    SELECT array_agg(l.pid) FILTER (WHERE l.granted),
        count(*) FILTER (WHERE NOT l.granted AND pg_backend_pid() = ANY (pg_blocking_pids(l.pid)))
    INTO collectors, blocked FROM pg_lock_status() l
    WHERE NOT l.granted OR l.locktype = 'advisory' AND l.classid = intake._lock_class('run')::oid;

    PERFORM pg_stat_clear_snapshot();
    SELECT CASE WHEN count(*) FILTER (WHERE a.datid IS NOT NULL AND coalesce(a.state, 'disabled') = 'disabled') = 0
        THEN count(*)
            FILTER (WHERE a.backend_type = 'client backend' AND (a.state = 'active' OR a.state_change >= since)) END,
        bool_or(coalesce(a.backend_type, 'walsender') = 'walsender')
    INTO busy, has_replicas FROM pg_stat_get_activity(NULL) a
    WHERE a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid() AND a.pid <> ALL (coalesce(collectors, '{}'))
      AND a.application_name <> 'pg-intake';

    IF has_replicas THEN
        SELECT CASE WHEN count(*) = count(w.state) THEN coalesce(date_part('epoch', max(w.replay_lag)), 0) END
        INTO replica_lag FROM pg_stat_get_wal_senders() w;
    END IF;
    RETURN jsonb_build_object('blocked', blocked, 'busy', busy, 'replica_lag', replica_lag);
END
$$;

CREATE FUNCTION intake._pause(signals jsonb, settings jsonb, OUT microseconds bigint, OUT reason text)
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_pause';

CREATE FUNCTION intake._set_pace(run bigint, permit text, settings jsonb, took interval, timeouts bigint, strain jsonb)
RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pause record := intake._pause(
        strain || jsonb_build_object('took', date_part('epoch', took), 'timeouts', timeouts, 'probes',
            intake._probe_latencies(run)),
        settings);
    wait interval := pause.microseconds * interval '1 microsecond';
BEGIN
    IF pause.reason IS NULL THEN
        RETURN ('continue'::text, NULL::interval, NULL::text);
    END IF;
    INSERT INTO intake._permit VALUES (permit, intake._now() + wait, pause.reason, took + wait)
    ON CONFLICT ON CONSTRAINT _permit_pkey DO UPDATE
    SET (paused_until, pause_reason, cycle) = (excluded.paused_until, excluded.pause_reason, excluded.cycle);
    RETURN ('wait'::text, wait, pause.reason);
END
$$;

CREATE OR REPLACE VIEW intake.sources AS
SELECT s.name AS source, s.settings, s.owner,
    CASE WHEN s.blocked_until > intake._now() THEN s.blocked_until END AS blocked_until,
    CASE WHEN s.blocked_until > intake._now() THEN s.blocked_reason END AS blocked_reason
FROM intake._source s;

COMMENT ON VIEW intake.sources IS 'Each remote site: its limits, and the block that it is under.';

CREATE OR REPLACE VIEW intake.budgets AS
SELECT b.source, nullif(b.path, '') AS path, b.used,
    CASE WHEN b.is_exhausted THEN 0 ELSE greatest((s.settings ->> 'budget')::integer - b.used, 0) END AS remaining,
        b.resets_at
FROM intake._budget b JOIN intake._source s ON s.name = b.source
WHERE b.resets_at > intake._now();

COMMENT ON VIEW intake.budgets IS 'The requests that each source, or path, has used and has left today.';

CREATE FUNCTION intake._existing_source(source text) RETURNS intake._source
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._source;
BEGIN
    SELECT * INTO stored FROM intake._source s WHERE s.name = source;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('source "%s" does not exist', source),
            'Define it with intake.define_source.');
    END IF;
    RETURN stored;
END
$$;

CREATE FUNCTION intake._require_source_owner(source intake._source) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('source "%s" belongs to role "%s"', source.name, source.owner),
        'Use it with the settings that intake.sources shows, or act as that role.')
    WHERE NOT intake._caller_acts_for(source.owner)
$$;

CREATE OR REPLACE FUNCTION intake.define_source(source text, settings jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._source;
BEGIN
    PERFORM intake._require_name('source', source), intake._settings('source', settings);
    settings := jsonb_strip_nulls(coalesce(nullif(settings, 'null'), '{}'));
    INSERT INTO intake._source (name, owner, settings) VALUES (source, pg_get_userbyid(intake._caller()), settings)
    ON CONFLICT DO NOTHING;
    stored := intake._existing_source(source);
    IF stored.settings <> settings THEN
        PERFORM intake._require_source_owner(stored);
        UPDATE intake._source s SET settings = settings WHERE s.name = source;
    END IF;
END
$$;

COMMENT ON FUNCTION intake.define_source
IS 'Creates or changes a source: the rate, daily budget and blocks that its jobs share.';

CREATE OR REPLACE FUNCTION intake.unblock_source(source text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_source_owner(intake._existing_source(source));
    UPDATE intake._source s SET blocked_until = NULL, blocked_reason = NULL, next_request_at = NULL
    WHERE s.name = unblock_source.source;
    UPDATE intake._budget b SET is_exhausted = false WHERE b.source = unblock_source.source;
$$;

COMMENT ON FUNCTION intake.unblock_source IS 'Forgets a source''s block and its word that the quota is used up.';

CREATE FUNCTION intake._block_reason(source text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('source "%s" is blocked until %s: %s', s.name, date_trunc('second', s.blocked_until),
        s.blocked_reason)
    FROM intake._source s WHERE s.name = source AND s.blocked_until > intake._now()
$$;

CREATE FUNCTION intake._todays_budget(source text, path text, settings jsonb) RETURNS intake._budget
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    zone text := settings ->> 'reset_zone';
    reset time := settings ->> 'reset_time';
    budget intake._budget;
BEGIN
    path := CASE settings ->> 'budget_per' WHEN 'path' THEN left(coalesce(path, ''), 500) ELSE '' END;
    SELECT * INTO budget FROM intake._budget b
    WHERE (b.source, b.path) = (source, path) AND b.resets_at > intake._now();
    IF NOT FOUND THEN
        DELETE FROM intake._budget b WHERE b.source = source AND b.resets_at <= intake._now();
        INSERT INTO intake._budget
        VALUES (source, path,
            (((intake._now() AT TIME ZONE zone) - reset::interval)::date + 1 + reset) AT TIME ZONE zone, 0, false)
        RETURNING * INTO budget;
    END IF;
    RETURN budget;
END
$$;

CREATE OR REPLACE FUNCTION intake.request_slot(source text, path text DEFAULT NULL) RETURNS intake.verdict
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._source := intake._existing_source(source);
    settings jsonb := intake._settings('source', stored.settings);
    budget intake._budget;
    moment timestamptz;
BEGIN
    -- A source with no limit costs no write.
    IF stored.settings ?| '{rate,budget}' AND coalesce(stored.next_request_at <= intake._now(), true) THEN
        SELECT * INTO stored FROM intake._source s WHERE s.name = source FOR NO KEY UPDATE;
    END IF;
    moment := intake._now();
    IF stored.blocked_until > moment THEN
        RETURN ('stop'::text, NULL::interval, intake._block_reason(source));
    ELSIF stored.next_request_at > moment THEN
        -- No slot is reserved, so a caller that dies while it waits wastes none.
        RETURN ('wait'::text, stored.next_request_at - moment, 'the source''s rate'::text);
    END IF;
    IF stored.settings ? 'budget' THEN
        budget := intake._todays_budget(source, path, settings);
        IF budget.is_exhausted OR budget.used >= (settings ->> 'budget')::integer THEN
            RETURN ('stop'::text, NULL::interval, format('the %s of source "%s" is used up%s until %s',
                CASE WHEN budget.is_exhausted THEN 'quota' ELSE 'budget' END, source,
                    ' for ' || nullif(budget.path, ''), budget.resets_at));
        END IF;
        UPDATE intake._budget b SET used = b.used + 1 WHERE (b.source, b.path) = (budget.source, budget.path);
    END IF;
    IF stored.settings ? 'rate' THEN
        UPDATE intake._source s SET next_request_at = moment + (settings ->> 'spacing')::interval WHERE s.name = source;
    END IF;
    RETURN ('continue'::text, NULL::interval, NULL::text);
END
$$;

COMMENT ON FUNCTION intake.request_slot IS 'Asks whether one request may go to a source now, and counts it if so.';

CREATE OR REPLACE FUNCTION intake.record_refusal(
    source text, refusal text, path text DEFAULT NULL, retry_after interval DEFAULT NULL, detail text DEFAULT NULL
)
RETURNS intake.verdict LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    settings jsonb := intake._settings('source', (intake._existing_source(source)).settings);
    budget intake._budget;
BEGIN
    IF refusal IS NULL OR refusal NOT IN ('retry', 'quota', 'blocked') THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown refusal %s', quote_nullable(refusal)),
            'Give retry, quota or blocked.');
    END IF;
    PERFORM FROM intake._source s WHERE s.name = source FOR NO KEY UPDATE;
    detail := left(coalesce(detail, refusal), 1000);
    -- A wrong header must not silence a source for good.
    retry_after := CASE WHEN retry_after > interval '7 days' THEN '7 days' ELSE retry_after END;
    IF refusal = 'retry' AND coalesce(retry_after <= (settings ->> 'longest_wait')::interval, true) THEN
        UPDATE intake._source s SET next_request_at = greatest(s.next_request_at, intake._now() + retry_after)
        WHERE s.name = source;
        RETURN ('wait'::text, coalesce(retry_after, '0'), detail);
    ELSIF refusal = 'quota' AND retry_after IS NULL THEN
        -- Without a budget there is no telling when the quota returns, so the next run tries.
        IF settings ->> 'budget' IS NOT NULL THEN
            budget := intake._todays_budget(source, path, settings);
            UPDATE intake._budget b SET is_exhausted = true WHERE (b.source, b.path) = (budget.source, budget.path);
        END IF;
        RETURN ('stop'::text, NULL::interval, format('the quota of source "%s" is used up: %s', source, detail));
    END IF;
    UPDATE intake._source s
    SET blocked_until = greatest(s.blocked_until,
        intake._now() + coalesce(retry_after, (settings ->> 'blocked_for')::interval)), blocked_reason = detail
    WHERE s.name = source;
    RETURN ('stop'::text, NULL::interval, coalesce(intake._block_reason(source), detail));
END
$$;

COMMENT ON FUNCTION intake.record_refusal
IS 'Records that a source asked for patience, ran out of quota or blocked us, for all of its jobs.';

CREATE FUNCTION intake._require_owner(job intake._job) RETURNS intake._job
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT intake._caller_acts_for(job.owner) THEN
        PERFORM intake._fail('insufficient_privilege', format('job "%s" belongs to role "%s"', job.name, job.owner),
            format('Act as that role, or have a superuser run: SELECT intake.transfer_job(%L, %L);', job.name,
                intake._caller()::regrole));
    END IF;
    RETURN job;
END
$$;

CREATE FUNCTION intake._own_job(job text) RETURNS intake._job
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._job;
BEGIN
    SELECT * INTO stored FROM intake._job j WHERE j.name = job;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" does not exist', job),
            'Run it once with the driver, or call intake.define_job; the view intake.jobs lists those that exist.');
    END IF;
    RETURN intake._require_owner(stored);
END
$$;

CREATE OR REPLACE FUNCTION intake.drop_job(job text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped integer := (intake._own_job(job)).id;
BEGIN
    DELETE FROM intake._job j WHERE j.id = dropped;
END
$$;

COMMENT ON FUNCTION intake.drop_job IS 'Forgets a job and its history. Its tables stay.';

CREATE OR REPLACE VIEW intake.jobs AS
SELECT j.name AS job, o.target, o.key, o.columns, j.settings, j.owner, o.batch_size
FROM intake._job j LEFT JOIN intake._output o ON (o.job_id, o.name) = (j.id, '');

COMMENT ON VIEW intake.jobs IS 'Each job as it was defined, and the batch size that it has learned.';

CREATE FUNCTION intake._reset_partitions(job_id integer, ids bigint[]) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH reset AS (
        UPDATE intake._partition p
        SET state = 'new', is_final = false, checkpoint = NULL, claimed_by = NULL, nonce = NULL, failures = 0
        WHERE p.job_id = _reset_partitions.job_id AND p.id = ANY (ids)
        RETURNING p.unlisted_at
    )
    SELECT count(*) FROM reset WHERE unlisted_at IS NULL
$$;

CREATE OR REPLACE FUNCTION intake.reopen(job text, partition text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
    reopened bigint := intake._reset_partitions(owned,
        ARRAY(SELECT p.id FROM intake._partition p
            WHERE p.job_id = owned AND (partition IS NULL OR p.name = partition)));
BEGIN
    IF reopened = 0 AND partition IS NOT NULL THEN
        PERFORM intake._fail('undefined_object', format('job "%s" has no partition "%s"', job, partition),
            'The view intake.partitions lists them.');
    END IF;
    RETURN reopened;
END
$$;

COMMENT ON FUNCTION intake.reopen IS 'Makes one partition, or all of a job''s, start again from the first page.';

CREATE FUNCTION intake._listed_partitions(partitions jsonb)
RETURNS TABLE (name text, place bigint, variables jsonb, version text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wrong jsonb;
BEGIN
    IF partitions IS NULL THEN
        RETURN QUERY SELECT NULL, 1::bigint, '{}'::jsonb, NULL;
        RETURN;
    END IF;
    IF jsonb_typeof(partitions) <> 'array' THEN
        wrong := partitions;
    ELSE
        SELECT e INTO wrong FROM jsonb_array_elements(partitions) e
        WHERE jsonb_typeof(coalesce(e -> 'name', e)) NOT IN ('string', 'number')
           OR octet_length(coalesce(e -> 'name', e) #>> '{}') NOT BETWEEN 1 AND 1000
           OR jsonb_typeof(e -> 'columns') <> 'object'
           OR CASE WHEN jsonb_typeof(e) = 'object' THEN e - '{name,columns,version}'::text[] <> '{}' END
        LIMIT 1;
    END IF;
    IF wrong IS NOT NULL THEN
        PERFORM intake._fail('invalid_parameter_value', format('invalid partition: %s', left(wrong::text, 200)),
            'Give an array of names of 1 to 1000 bytes, or of objects with "name" and optionally "columns" and '
            '"version".');
    END IF;
    RETURN QUERY
    SELECT DISTINCT ON (n.name) n.name, e.place,
        jsonb_build_object('partition', n.name)
            || coalesce((
                SELECT jsonb_object_agg('partition.' || c.key, c.value) FROM jsonb_each(e.item -> 'columns') c), '{}'),
        e.item ->> 'version'
    FROM jsonb_array_elements(partitions) WITH ORDINALITY e(item, place),
        LATERAL (SELECT coalesce(e.item -> 'name', e.item) #>> '{}') n(name)
    ORDER BY n.name, e.place;
END
$$;

CREATE OR REPLACE FUNCTION intake.define_partitions(job text, partitions jsonb DEFAULT NULL, windows jsonb DEFAULT NULL)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan
SET jit = off AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    total bigint;
    outdated bigint[];
BEGIN
    -- Two drivers that start together would otherwise insert the same rows in different orders.
    PERFORM pg_advisory_xact_lock(intake._lock_class('definition'), owned.id);
    WITH wanted AS MATERIALIZED (
        SELECT coalesce(l.name || '/' || w.name, l.name, w.name, 'default') AS name,
            w.place * 4294967296 + l.place AS place,
            l.variables || w.variables AS variables, l.version, w.during, w.final_after
        FROM intake._listed_partitions(partitions) l,
            intake._windows(windows, intake._settings('job', owned.settings) ->> 'zone') w
    ), paired AS MATERIALIZED (
        SELECT w.*, p.id,
            (p.place, p.variables, p.version, p.final_after, p.unlisted_at)
                IS DISTINCT FROM (w.place, w.variables, w.version, w.final_after, NULL) AS differs,
            p.during IS DISTINCT FROM w.during OR p.state = 'complete'
                AND p.version IS DISTINCT FROM w.version AS is_outdated,
            p.unlisted_at IS NULL AS was_listed
        FROM wanted w FULL JOIN (SELECT * FROM intake._partition s WHERE s.job_id = owned.id) p ON p.name = w.name
    ), added AS (
        INSERT INTO intake._partition (job_id, name, place, variables, version, during, final_after)
        SELECT owned.id, n.name, n.place, n.variables, n.version, n.during, n.final_after FROM paired n
        WHERE n.id IS NULL ORDER BY n.place
    ), changed AS (
        UPDATE intake._partition p
        SET (place, variables, version, during, final_after, unlisted_at)
            = (n.place, n.variables, n.version, n.during, n.final_after, NULL),
            is_final = p.is_final AND coalesce(p.pass_started_at >= n.final_after, false)
        FROM paired n WHERE p.id = n.id AND n.name IS NOT NULL AND n.differs
    ), unlisted AS (
        UPDATE intake._partition p SET unlisted_at = intake._now() FROM paired n
        WHERE p.id = n.id AND n.name IS NULL AND n.was_listed
    )
    SELECT count(n.name), array_agg(n.id) FILTER (WHERE n.name IS NOT NULL AND n.id IS NOT NULL AND n.is_outdated)
    INTO total, outdated
    FROM paired n;
    PERFORM intake._reset_partitions(owned.id, outdated);
    RETURN total;
END
$$;

COMMENT ON FUNCTION intake.define_partitions
IS 'Sets a job''s partitions: each of a list, in each date window up to now.';

CREATE OR REPLACE FUNCTION intake.partitions_from(
    relation regclass, key text[], version text DEFAULT NULL, columns text[] DEFAULT NULL
)
RETURNS jsonb LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
DECLARE
    missing text := (
        SELECT min(c) FROM unnest(key || columns || version) c
        WHERE NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = relation AND a.attname = c AND a.attnum > 0));
    key_list text := (SELECT string_agg(format('r.%I', k), ', ') FROM unnest(key) k);
    partitions jsonb;
BEGIN
    IF relation IS NULL OR key_list IS NULL THEN
        PERFORM intake._fail('invalid_parameter_value', 'partitions_from needs a relation and a key',
            'Name the columns that tell its rows apart.');
    ELSIF missing IS NOT NULL THEN
        PERFORM intake._fail('undefined_column', format('column "%s" of relation %s does not exist', missing, relation),
            'Check its spelling and case.');
    END IF;
    -- Values are spelled as in JSON, which no session setting changes. Escaping keeps ("a/b", "c") apart from ("a",
    -- "b/c").
    EXECUTE format(
        $q$SELECT coalesce(jsonb_agg(item), '[]') FROM (
            SELECT DISTINCT ON (%1$s) jsonb_build_object('name', concat_ws('/', %2$s), 'columns', %3$s, 'version',
                %4$s) AS item
            FROM %5$s r WHERE num_nulls(%1$s) = 0 AND concat(%1$s) <> '' ORDER BY %1$s %6$s) listed$q$,
        key_list,
        (SELECT string_agg(format(CASE WHEN cardinality(key) = 1 THEN $e$to_jsonb(r.%I) #>> '{}'$e$
            ELSE $e$replace(replace(to_jsonb(r.%I) #>> '{}', '%%', '%%25'), '/', '%%2F')$e$ END, k), ', ')
            FROM unnest(key) k),
        (SELECT string_agg(DISTINCT format('jsonb_build_object(%L, r.%I)', c, c), ' || ')
            FROM unnest(key || columns) c),
        CASE WHEN version IS NULL THEN 'NULL' ELSE format($e$coalesce(to_jsonb(r.%I) #>> '{}', '')$e$, version) END,
        relation,
        CASE WHEN version IS NOT NULL THEN format(', r.%I DESC NULLS LAST', version) END)
    INTO partitions;
    RETURN partitions;
END
$$;

COMMENT ON FUNCTION intake.partitions_from
IS 'The rows of a table or view, as the partitions argument of define_partitions.';

CREATE FUNCTION intake._spell_time(moment timestamptz, zone text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_char(moment AT TIME ZONE zone, 'YYYY-MM-DD"T"HH24:MI:SS')
        || CASE WHEN east < interval '0' THEN '-' ELSE '+' END || to_char(greatest(east, -east), 'HH24:MI')
    FROM (SELECT (moment AT TIME ZONE zone) - (moment AT TIME ZONE 'UTC')) offsets(east)
$$;

CREATE FUNCTION intake._window_bound(given text, zone text) RETURNS timestamp LANGUAGE sql STABLE
RETURN CASE WHEN given ~* ':[0-9]{2}([.][0-9]+)? *(z|[-+][0-9][0-9:]*)$' THEN given::timestamptz AT TIME ZONE zone
    ELSE given::timestamp END;

CREATE FUNCTION intake._windows(windows jsonb, zone text)
RETURNS TABLE (name text, place bigint, variables jsonb, during tstzrange, final_after timestamptz)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most constant integer := 100000;
    settings jsonb;
    origin timestamp;
    finish timestamp;
    step interval;
    latest timestamp;
BEGIN
    IF windows IS NULL THEN
        RETURN QUERY SELECT NULL, 0::bigint, '{}'::jsonb, NULL::tstzrange, NULL::timestamptz;
        RETURN;
    END IF;
    settings := intake._settings('windows', windows);
    origin := intake._window_bound(settings ->> 'from', zone);
    finish := intake._window_bound(settings ->> 'until', zone);
    step := settings ->> 'step';
    latest := least(intake._now() AT TIME ZONE zone, finish - interval '1 microsecond');
    IF origin IS NULL OR step IS NULL OR step < interval '1 minute' THEN
        PERFORM intake._fail('invalid_parameter_value', 'windows need "from" and a "step" of at least a minute',
            'For example: {"from": "2026-01-01", "step": "1 month"}');
    ELSIF extract(epoch FROM latest - origin) > most * extract(epoch FROM step) THEN
        PERFORM intake._fail('program_limit_exceeded', format('there would be more than %s windows', most),
            'Take a longer step, or begin later.');
    END IF;
    -- Counted from the origin, so that months do not drift from the 31st to the 28th.
    RETURN QUERY
    SELECT to_char(l.starts, CASE WHEN l.starts::time = '00:00' AND step >= interval '1 day' THEN 'YYYY-MM-DD'
        ELSE 'YYYY-MM-DD"T"HH24:MI' END),
        (CASE settings ->> 'order' WHEN 'newest' THEN -n ELSE n END)::bigint,
        jsonb_build_object('window.start', intake._spell_time(m.starts, zone), 'window.end',
            intake._spell_time(m.ends, zone),
            'window.last', intake._spell_time(m.ends - interval '1 second', zone)),
        tstzrange(m.starts, m.ends), m.ends + (settings ->> 'lookback')::interval
    FROM generate_series(0, (extract(epoch FROM latest - origin) / extract(epoch FROM step) * 1.1)::integer + 1) n,
        LATERAL (SELECT origin + n * step, least(origin + (n + 1) * step, finish)) l(starts, ends),
        LATERAL (SELECT l.starts AT TIME ZONE zone, l.ends AT TIME ZONE zone) m(starts, ends)
    WHERE l.starts <= latest AND m.starts < m.ends;
END
$$;

CREATE VIEW intake._live_run AS
SELECT r.id, r.job_id, r.pid FROM intake._run r
WHERE r.outcome = 'running' AND CASE
    WHEN pg_catalog.pg_is_in_recovery() THEN NOT r.has_lease OR r.seen_at > intake._now() - interval '10 minutes'
    ELSE intake._lock_key(r.id) IN (
        SELECT l.low FROM intake._advisory_lock l WHERE l.is_pair AND l.high = intake._lock_class('run'))
END;

CREATE FUNCTION intake._is_live(run bigint) RETURNS boolean LANGUAGE sql
RETURN EXISTS (SELECT FROM intake._live_run l WHERE l.id = run);

CREATE OR REPLACE VIEW intake.runs AS
SELECT r.id, j.name AS job, CASE WHEN s.is_gone THEN 'abandoned' ELSE r.outcome::text END AS outcome,
    CASE WHEN s.is_gone THEN 'its connection is gone' ELSE r.reason END AS reason,
    r.pages, r.inserted + r.updated + r.unchanged + r.duplicates + r.rejected AS fetched,
    r.inserted, r.updated, r.unchanged, r.duplicates, r.rejected, r.unknown_fields, r.followup::text,
    r.started_at, CASE WHEN s.is_gone THEN r.seen_at ELSE r.finished_at END AS finished_at,
    r.deleted, r.partitions_completed, r.partitions_failed, r.is_repair AS repair
FROM intake._run r JOIN intake._job j ON j.id = r.job_id,
    LATERAL (SELECT r.outcome = 'running' AND r.id NOT IN (SELECT l.id FROM intake._live_run l)) s(is_gone);

COMMENT ON VIEW intake.runs IS 'Each attempt at a job: how far it got, and why it ended.';

CREATE FUNCTION intake._reap_runs(job_id integer) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH dead AS (
        UPDATE intake._run r SET outcome = 'abandoned', reason = 'its connection is gone', finished_at = r.seen_at
        WHERE r.job_id = _reap_runs.job_id AND r.outcome = 'running' AND r.id NOT IN (
            SELECT l.id FROM intake._live_run l)
        RETURNING r.id
    )
    UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL FROM dead WHERE p.claimed_by = dead.id
$$;

CREATE TYPE intake._own_run AS (run intake._run, job intake._job, settings jsonb);

CREATE FUNCTION intake._running(run bigint) RETURNS intake._own_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored intake._run;
    job intake._job;
BEGIN
    SELECT * INTO stored FROM intake._run r WHERE r.id = run;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('run %s does not exist', coalesce(run::text, 'NULL')),
            'Start one with intake.start_run.');
    END IF;
    SELECT * INTO job FROM intake._job j WHERE j.id = stored.job_id;
    PERFORM intake._require_owner(job);
    IF stored.outcome <> 'running' OR stored.pid <> pg_backend_pid() AND NOT intake._is_live(run) THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('run %s is over: it is %s', run, (SELECT r.outcome FROM intake.runs r WHERE r.id = run)),
            'Start another with intake.start_run, and keep that session open until intake.finish_run.');
    END IF;
    RETURN (stored, job, intake._settings('job', job.settings));
END
$$;

CREATE FUNCTION intake._require_runnable(job intake._job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unknown text := (
        SELECT min(f) FROM jsonb_array_elements_text(nullif(job.settings -> 'follows', 'null')) f
        WHERE NOT EXISTS (SELECT FROM intake._job j WHERE j.name = f));
BEGIN
    IF job.target_name IS NOT NULL
        AND NOT EXISTS (
            SELECT FROM intake._output o JOIN pg_class c ON c.oid = o.target WHERE (o.job_id, o.name) = (job.id, ''))
    THEN
        PERFORM intake._fail('undefined_table',
            format('table %s, the target of job "%s", no longer exists', job.target_name, job.name),
            'Create it and call intake.define_job again, or call intake.drop_job.');
    ELSIF unknown IS NOT NULL THEN
        PERFORM intake._fail('undefined_object',
            format('job "%s" follows "%s", which does not exist', job.name, unknown),
            'Define that job first.');
    ELSIF EXISTS (SELECT FROM intake._output o WHERE o.job_id = job.id AND o.settings -> 'replace' = '[]')
        AND EXISTS (SELECT FROM intake._partition p WHERE p.job_id = job.id AND p.unlisted_at IS NULL OFFSET 1)
    THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('job "%s" replaces a whole table, and has more than one partition', job.name),
            'Give replace the columns that tell the partitions'' rows apart.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake.heartbeat(run bigint) RETURNS interval
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lease interval := (intake._running(run)).settings ->> 'lease';
BEGIN
    PERFORM intake._end_session_after(lease);
    UPDATE intake._run r SET has_lease = true, seen_at = intake._now() WHERE r.id = run;
    RETURN least(lease / 4, interval '1 minute');
END
$$;

COMMENT ON FUNCTION intake.heartbeat
IS 'Has the server end this session if it is silent for the job''s lease. Returns when to call again.';

COMMENT ON TYPE intake.claim IS 'A partition to work on, the token for its next page, and the place to resume.';

CREATE FUNCTION intake._describe_failures(run intake._run) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('partition "%s"%s failed: %s', f.partition,
        CASE WHEN run.partitions_failed > 1 THEN format(' and %s more', run.partitions_failed - 1) END,
            coalesce(f.detail, f.kind))
    FROM intake._failure f WHERE f.run_id = run.id ORDER BY f.id LIMIT 1
$$;

CREATE FUNCTION intake._all_complete(job_id integer) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = _all_complete.job_id AND p.unlisted_at IS NULL
          AND (p.state <> 'complete' OR p.claimed_by IS NOT NULL))
$$;

CREATE FUNCTION intake._refresh_interval(version text, refresh_every interval) RETURNS interval LANGUAGE sql IMMUTABLE
RETURN coalesce(refresh_every, CASE WHEN version IS NULL THEN interval '0' END);

CREATE FUNCTION intake._token(claimed intake._partition) RETURNS text LANGUAGE sql STABLE
RETURN claimed.id::text || ':' || claimed.nonce::text;

CREATE FUNCTION intake._claimed(token text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition;
    run intake._run;
BEGIN
    IF token IS NULL OR token !~ '^[0-9]{1,18}:[-0-9a-f]{36}$' THEN
        PERFORM intake._fail('invalid_parameter_value', format('%s is not a token', quote_nullable(left(token, 100))),
            'Pass the token from intake.claim_partition, or from the last page that was applied.');
    END IF;
    SELECT * INTO claimed FROM intake._partition p
    WHERE p.id = split_part(token, ':', 1)::bigint AND p.nonce::text = split_part(token, ':', 2) FOR NO KEY UPDATE;
    SELECT * INTO run FROM intake._run r WHERE r.id = claimed.claimed_by;
    IF NOT FOUND OR run.pid <> pg_backend_pid() AND NOT intake._is_live(run.id) THEN
        RETURN NULL;
    END IF;
    PERFORM intake._require_owner(j) FROM intake._job j WHERE j.id = claimed.job_id;
    RETURN claimed;
END
$$;

CREATE OR REPLACE FUNCTION intake.record_failure(token text, kind text, detail text DEFAULT NULL, restart boolean DEFAULT false)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    PERFORM intake._require_name('kind', kind);
    IF claimed.id IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO intake._failure (job_id, partition, run_id, kind, detail, failed_at)
    VALUES (claimed.job_id, claimed.name, claimed.claimed_by, kind, left(detail, 2000), intake._now());
    UPDATE intake._partition p
    SET state = 'failed', settled_at = intake._now(), failures = p.failures + 1,
        checkpoint = CASE WHEN restart THEN NULL ELSE p.checkpoint END
    WHERE p.id = claimed.id;
    UPDATE intake._run r
    SET partitions_failed = r.partitions_failed + (claimed.failures = 0)::integer, seen_at = intake._now()
    WHERE r.id = claimed.claimed_by;
    PERFORM intake._save_batch_sizes(claimed.job_id);
    RETURN true;
END
$$;

COMMENT ON FUNCTION intake.record_failure
IS 'Records a failure, after which this claim can neither move its checkpoint nor complete.';

CREATE OR REPLACE VIEW intake.partitions AS
SELECT j.name AS job, p.name AS partition, CASE WHEN p.is_final THEN 'final' ELSE p.state::text END AS state,
    p.checkpoint,
    CASE WHEN p.claimed_by IN (SELECT l.id FROM intake._live_run l) THEN p.claimed_by END AS claimed_by,
    p.failures,
    CASE WHEN p.state = 'failed' THEN
        (SELECT coalesce(f.detail, f.kind) FROM intake._failure f WHERE (f.job_id, f.partition) = (p.job_id, p.name)
            ORDER BY f.id DESC LIMIT 1)
    END AS last_failure,
    p.completed_at,
    p.state <> 'complete' OR NOT p.is_final
        AND coalesce(p.settled_at + intake._refresh_interval(p.version, j.refresh_every) <= j.now, false) AS due,
    pg_catalog.lower(p.during) AS window_start, pg_catalog.upper(p.during) AS window_end, p.version
FROM (
    SELECT id, name, (intake._settings('job', settings) ->> 'refresh_every')::interval AS refresh_every,
        intake._now() AS now FROM intake._job
) j JOIN intake._partition p ON p.job_id = j.id
WHERE p.unlisted_at IS NULL;

COMMENT ON VIEW intake.partitions IS 'Each piece of a job''s work: its state, its checkpoint and who holds it.';

CREATE FUNCTION intake._validate_output(target regclass, records text, key text[], columns jsonb, settings jsonb)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_validate_output';

CREATE FUNCTION intake._store_output(
    job_id integer, name text, target regclass, key text[], columns jsonb, settings jsonb
)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    before intake._output;
BEGIN
    SELECT * INTO before FROM intake._output o WHERE (o.job_id, o.name) = (job_id, name);
    IF (before.target, before.key, before.columns, before.settings)
        IS NOT DISTINCT FROM (target, key, columns, settings)
    THEN
        RETURN;
    END IF;
    -- What was read for another table, key or scope says nothing about this one.
    IF (before.target, before.key, before.settings -> 'replace')
        IS DISTINCT FROM (target, key, settings -> 'replace')
    THEN
        PERFORM intake._reset_partitions(job_id, ARRAY(SELECT p.id FROM intake._partition p WHERE p.job_id = job_id));
    END IF;
    INSERT INTO intake._output AS o (job_id, name, place, target, key, columns, settings)
    VALUES (job_id, name, (
        SELECT count(*) FROM intake._output e WHERE e.job_id = job_id), target, key, columns, settings)
    ON CONFLICT ON CONSTRAINT _output_pkey DO UPDATE
    SET (target, key, columns, settings, batch_size)
        = (target, key, columns, settings, CASE WHEN o.target = target THEN o.batch_size END);
END
$$;

CREATE FUNCTION intake._store_also(job text, name text, target regclass, key text[], columns jsonb, settings jsonb)
RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_name('name', name), intake._settings('also', settings);
    SELECT intake._store_output((intake._own_job(job)).id, name, target, key, columns,
        coalesce(nullif(settings, 'null'), '{}'));
$$;

CREATE OR REPLACE FUNCTION intake.define_also(
    job text, name text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL,
    settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._validate_output(target, '[]', key, columns, settings);
    SELECT intake._store_also(job, name, target, key, columns, settings);
$$;

COMMENT ON FUNCTION intake.define_also IS 'Gives a job one more table, which apply_page writes in the same commit.';

COMMENT ON TYPE intake.page_result IS 'What a page did, and what to do next: continue, wait, stop or stale.';

CREATE OR REPLACE VIEW intake.pages AS
SELECT p.run_id AS run, j.name AS job, p.number, p.partition, p.received, p.written, p.batch_size, p.timeouts, p.took,
    p.pause, p.pause_reason, p.applied_at
FROM intake._page p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id;

COMMENT ON VIEW intake.pages IS 'The timing of the last 1,000 pages of each recent run.';

CREATE TYPE intake._page_output AS (
    name text, target regclass, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint,
    batch_size integer,
    -- Its place in the also argument.
    member integer,
    replaces boolean,
    -- The job that tracks the table's cases, and what the writer needs to know of that.
    tracker text, tracking jsonb
);

CREATE TYPE intake._admission AS (
    refusal intake.page_result, outputs intake._page_output[], is_whole boolean, each_case text
);

CREATE TYPE intake._write AS (
    received bigint, inserted bigint, updated bigint, unchanged bigint, duplicates bigint, rejected bigint,
    batches bigint, timeouts bigint,
    unknown_fields text[], rejects jsonb, listed_keys text, listed_scopes text, batch_size integer, written integer[],
    written_cases text[]
);

CREATE FUNCTION intake._write_output(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint,
    batch_size integer,
    tracking jsonb
) RETURNS intake._write LANGUAGE c AS 'MODULE_PATHNAME', 'intake_write_tracked';

CREATE FUNCTION intake._write_records(output intake._page_output, records text) RETURNS intake._write LANGUAGE sql
RETURN intake._write_output(output.target, records, output.key, output.columns, output.settings, output.variables,
    output.records_before,
    output.batch_size, output.tracking);

CREATE FUNCTION intake._members(object text, OUT names text[], OUT lists text[])
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_members';

CREATE FUNCTION intake._take_batch_size(target regclass) RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_take_batch_size';

CREATE FUNCTION intake._save_batch_sizes(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH learned AS MATERIALIZED (
        SELECT o.name, intake._take_batch_size(o.target) AS size FROM intake._output o
        WHERE o.job_id = _save_batch_sizes.job_id
    )
    UPDATE intake._output o SET batch_size = l.size FROM learned l
    WHERE (o.job_id, o.name) = (_save_batch_sizes.job_id, l.name) AND l.size <> coalesce(o.batch_size, 0);
END
$$;

CREATE FUNCTION intake._require_variables(variables jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(variables) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'variables must be a JSON object',
            'For example: {"court": "B000210"}');
    END IF;
END
$$;

CREATE FUNCTION intake._keep_listing(token text, output text, keys text, scopes text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    INSERT INTO intake._listing VALUES (claimed.id, output, keys::json, scopes::json);
END
$$;

CREATE FUNCTION intake._listing_is_whole(token text, output text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    IF NOT EXISTS (
        SELECT FROM intake._listing l WHERE (l.partition_id, l.output) = (claimed.id, output) AND l.keys IS NULL)
    THEN
        RETURN true;
    END IF;
    UPDATE intake._run r
    SET reason = coalesce(r.reason,
        format('nothing was deleted in partition "%s", because a rejected record has no readable key', claimed.name))
    WHERE r.id = claimed.claimed_by;
    RETURN false;
END
$$;

CREATE FUNCTION intake._listed(token text, output text) RETURNS TABLE (keys json, scopes json)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 2 AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    RETURN QUERY SELECT l.keys, l.scopes FROM intake._listing l WHERE (l.partition_id, l.output) = (claimed.id, output);
END
$$;

CREATE FUNCTION intake._forget_listing(token text, output text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    DELETE FROM intake._listing l WHERE (l.partition_id, l.output) = (claimed.id, output);
END
$$;

CREATE FUNCTION intake._delete_unlisted(
    target regclass, token text, key text[], columns jsonb, settings jsonb, output text
) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_delete_unlisted';

CREATE FUNCTION intake._keep_rejects(claimed intake._partition, output intake._page_output, rejects jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO intake._reject
    SELECT claimed.claimed_by, output.name, claimed.name, output.records_before + r.position, r.column, r.value,
        r.sqlstate, r.reason, r.record, intake._now()
    FROM jsonb_to_recordset(rejects) r(position bigint, "column" text, value text, sqlstate text, reason text,
        record text)
$$;

CREATE OR REPLACE VIEW intake.rejects WITH (security_barrier) AS
SELECT x.run_id AS run, j.name AS job, x.partition, o.target, x.position, x.column_name, x.sqlstate,
    CASE WHEN s.may_read THEN x.reason END AS reason, CASE WHEN s.may_read THEN x.value END AS value,
    CASE WHEN s.may_read THEN x.record END AS record, x.rejected_at
FROM intake._reject x JOIN intake._run r ON r.id = x.run_id JOIN intake._job j ON j.id = r.job_id
LEFT JOIN intake._output o ON (o.job_id, o.name) = (j.id, x.output),
LATERAL (SELECT j.owner = current_user
    OR pg_catalog.has_table_privilege(o.target, 'SELECT') AND NOT pg_catalog.row_security_active(o.target)) s(may_read);

COMMENT ON VIEW intake.rejects IS 'The records that jobs set aside, each with its reason.';

CREATE OR REPLACE VIEW intake.permits AS
SELECT p.name AS permit, h.pid AS holder, h.at AS since,
    (SELECT pg_catalog.count(*) FROM intake._permit_line(s.stamps)) AS waiters,
    (SELECT j.name FROM intake._live_run r JOIN intake._job j ON j.id = r.job_id WHERE r.pid = h.pid LIMIT 1) AS job,
    CASE WHEN p.paused_until > intake._now() THEN p.paused_until END AS paused_until,
    CASE WHEN p.paused_until > intake._now() THEN p.pause_reason END AS pause_reason
FROM intake._permit p
CROSS JOIN LATERAL (SELECT ARRAY(SELECT intake._permit_stamps(p.name))) s(stamps)
LEFT JOIN LATERAL (
    SELECT t.pid, t.at FROM pg_catalog.unnest(s.stamps) t WHERE t.kind IN ('call', 'turn', 'page') ORDER BY t.at LIMIT 1
) h ON true;

COMMENT ON VIEW intake.permits IS 'Each permit: the process that holds it, since when, and how many wait.';

CREATE FUNCTION intake._describe_holder(permit text) RETURNS text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('permit "%s" is %s', permit, coalesce(
        (SELECT coalesce('held by job "' || p.job || '" (process ' || p.holder || ')', 'held by process ' || p.holder,
            'paused: ' || p.pause_reason)
         FROM intake.permits p WHERE p.permit = _describe_holder.permit),
        'taken by others'))
$$;

CREATE OR REPLACE PROCEDURE intake.await_permit(permit text DEFAULT 'default', timeout interval DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    deadline pg_catalog.timestamptz := intake._now() OPERATOR(pg_catalog.+) timeout;
BEGIN
    WHILE NOT intake.acquire_permit(permit) LOOP
        IF intake._now() OPERATOR(pg_catalog.>=) deadline THEN
            PERFORM intake.release_permit(permit);
            PERFORM intake._fail('lock_not_available', intake._describe_holder(permit),
                'Try again later, or with a longer timeout.');
        END IF;
        CALL intake._commit_and_sleep(25);
    END LOOP;
END
$$;

COMMENT ON PROCEDURE intake.await_permit
IS 'Waits in line for the permit, holding no snapshot. Call it outside a transaction block.';

CREATE FUNCTION intake._take_turn(own intake._own_run) RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    permit text := own.settings ->> 'permit';
    stop text := intake._guard_reason((own.run).id);
    asked record;
BEGIN
    IF stop IS NULL AND NOT (own.run).has_begun THEN
        stop := intake._block_reason(own.settings ->> 'source');
    END IF;
    IF stop IS NULL THEN
        asked := intake._ask_permit(permit, 'turn');
        IF asked.pause IS NOT NULL THEN
            RETURN ('wait'::text, least(asked.pause + coalesce(asked.ahead * asked.cycle * 0.8, '0'), '1 second'),
                'the permit is paused'::text);
        ELSIF asked.waited IS NULL THEN
            RETURN ('continue'::text, NULL::interval, NULL::text);
        ELSIF asked.waited < (own.settings ->> 'permit_wait')::interval THEN
            -- Asking costs the database too. Under strain, each waiter sleeps through the turns before its own.
            RETURN ('wait'::text,
                least(greatest(asked.waited / 10, (asked.ahead * 0.5 + 0.3) * coalesce(asked.cycle, '10 ms')),
                    '250 ms'),
                'the permit is taken'::text);
        END IF;
        stop := intake._describe_holder(permit);
    END IF;
    PERFORM intake._give_up_permit(permit, 'turn');
    RETURN ('stop'::text, NULL::interval, stop);
END
$$;

CREATE OR REPLACE FUNCTION intake.take_turn(run bigint) RETURNS intake.verdict
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN intake._take_turn(intake._running(run));
END
$$;

COMMENT ON FUNCTION intake.take_turn IS 'Asks for the job''s permit on behalf of a run. Answers at once.';

CREATE OR REPLACE FUNCTION intake.end_turn(run bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._give_up_permit(own.settings ->> 'permit', 'turn') FROM intake._running(run) own
    WHERE own.settings -> 'exclusive' = 'false';
END
$$;

COMMENT ON FUNCTION intake.end_turn IS 'Gives back a turn that no page used. An exclusive run keeps it.';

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

CREATE OR REPLACE VIEW intake.probes AS
SELECT p.run_id AS run, j.name AS job, p.endpoint, p.latency, p.baseline, p.problem, p.bad_in_a_row, p.probed_at
FROM intake._probe p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id;

COMMENT ON VIEW intake.probes IS 'The last 1,000 probes of the service in each recent run.';

CREATE OR REPLACE FUNCTION intake.record_probe(
    run bigint, endpoint text, latency interval, problem text DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS intake.verdict LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN intake._store_probe(run, ((intake._running(run)).run).has_begun, endpoint, latency, problem, settings);
END
$$;

COMMENT ON FUNCTION intake.record_probe IS 'Records one probe of the service, and says whether the run must stop.';

CREATE FUNCTION intake._followup_mark(job_id integer) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT j.completions + (
        SELECT coalesce(sum(f.changes), 0) FROM intake._job f WHERE j.settings -> 'follows' ? f.name)
    FROM intake._job j WHERE j.id = job_id
$$;

CREATE FUNCTION intake._owes_followup(job intake._job) RETURNS boolean LANGUAGE sql STABLE
RETURN job.settings @> '{"followup": true}' AND job.followup_mark <> intake._followup_mark(job.id);

CREATE OR REPLACE FUNCTION intake.followup_is_due(run bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    PERFORM intake._reap_runs((own.job).id);
    RETURN intake._owes_followup(own.job) AND intake._all_complete((own.job).id);
END
$$;

COMMENT ON FUNCTION intake.followup_is_due
IS 'Whether the job owes its follow-up and all of its partitions are complete.';

CREATE OR REPLACE FUNCTION intake.start_followup(run bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF NOT EXISTS (
        SELECT FROM intake._permit_stamps(own.settings ->> 'permit') s
        WHERE s.pid = pg_backend_pid() AND s.kind IN ('call', 'turn'))
    THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('run %s does not hold its permit', run),
            'Call intake.take_turn until it answers continue.');
    END IF;
    -- Another run may have done it while this one waited.
    IF NOT intake.followup_is_due(run) THEN
        PERFORM intake.end_turn(run);
        RETURN false;
    END IF;
    UPDATE intake._run r SET has_begun = true, followup_mark = intake._followup_mark(r.job_id) WHERE r.id = run;
    RETURN true;
END
$$;

COMMENT ON FUNCTION intake.start_followup
IS 'Notes what the follow-up is about to cover; false if it is not due. The run must have its turn.';

CREATE OR REPLACE FUNCTION intake.finish_followup(run bigint, error text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF (own.run).followup_mark IS NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('run %s has not started its follow-up', run),
            'Call intake.start_followup first.');
    ELSIF error IS NULL THEN
        UPDATE intake._run r SET followup = 'done' WHERE r.id = run;
        UPDATE intake._job j SET followup_mark = (own.run).followup_mark WHERE j.id = (own.job).id;
    ELSE
        UPDATE intake._run r SET followup = 'failed', reason = 'the follow-up failed: ' || left(error, 2000)
        WHERE r.id = run;
    END IF;
    PERFORM intake.end_turn(run);
END
$$;

COMMENT ON FUNCTION intake.finish_followup
IS 'Records the follow-up as done, or as failed and so still owed, and ends the turn.';

CREATE FUNCTION intake._forget_old_details(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    old bigint[] := ARRAY(
        SELECT r.id FROM (SELECT * FROM intake._run l WHERE l.job_id = job_id ORDER BY l.id DESC OFFSET 99 LIMIT 20) r
        WHERE r.outcome <> 'running');
BEGIN
    DELETE FROM intake._page p WHERE p.run_id = ANY (old);
    DELETE FROM intake._probe p WHERE p.run_id = ANY (old);
END
$$;

CREATE OR REPLACE VIEW intake.backlog AS
SELECT j.name AS job, coalesce(p.total, 0) AS partitions, coalesce(p.unfinished, 0) AS unfinished,
    coalesce(p.failed, 0) AS failed,
    coalesce(p.due, 0) AS due, intake._owes_followup(j) AS followup_owed,
    -- A job that is only reported on has no run to note it.
    CASE WHEN r.id IS NULL AND p.unfinished = 0 THEN p.oldest ELSE j.completed_at END AS last_completed_at,
    (SELECT pg_catalog.count(*) FROM intake._run d
     WHERE d.job_id = j.id AND d.outcome = 'deferred' AND NOT d.is_repair AND d.id > coalesce(
         (SELECT pg_catalog.max(b.id) FROM intake._run b
             WHERE b.job_id = j.id AND NOT b.is_repair AND (b.has_begun OR b.outcome = 'completed')), 0)
    ) AS deferred_in_a_row,
    r.id AS last_run, r.outcome AS last_outcome, r.reason AS last_reason
FROM intake._job j
LEFT JOIN (
    SELECT job, pg_catalog.count(*) AS total,
        pg_catalog.count(*) FILTER (WHERE state IN ('new', 'open', 'failed')) AS unfinished,
        pg_catalog.count(*) FILTER (WHERE state = 'failed') AS failed, pg_catalog.count(*) FILTER (WHERE due) AS due,
        pg_catalog.min(completed_at) AS oldest
    FROM intake.partitions GROUP BY job
) p ON p.job = j.name
LEFT JOIN LATERAL (
    SELECT * FROM intake.runs l
    WHERE l.id = (SELECT pg_catalog.max(m.id) FROM intake._run m WHERE m.job_id = j.id AND NOT m.is_repair)
) r ON true;

COMMENT ON VIEW intake.backlog
IS 'For each job: what is left, when it was last complete, and how many runs in a row were deferred.';

COMMENT ON TYPE intake.preview_result IS 'What an upsert would do, and what would feed each column.';

CREATE OR REPLACE FUNCTION intake.preview(
    target regclass, records text, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL,
    variables jsonb DEFAULT NULL
) RETURNS intake.preview_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_preview';

COMMENT ON FUNCTION intake.preview IS 'Converts and compares records as upsert would, and writes nothing.';

CREATE OR REPLACE FUNCTION intake.preview_partition(partitions jsonb, windows jsonb, settings jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT l.variables || w.variables
    FROM intake._listed_partitions(partitions) l,
        intake._windows(windows, intake._settings('job', settings) ->> 'zone') w
    ORDER BY w.place, l.place LIMIT 1
$$;

COMMENT ON FUNCTION intake.preview_partition
IS 'The variables of the first partition that define_partitions would make.';

COMMENT ON TYPE intake.finding
IS 'An error, which would make a run fail, or a warning; with what to do about it, and the code of an error that '
'define_job would raise.';

CREATE OR REPLACE FUNCTION intake.diagnose(
    target regclass DEFAULT NULL, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
)
RETURNS SETOF intake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing text;
    hint text;
BEGIN
    IF target IS NULL AND settings IS NULL THEN
        IF pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean THEN
            RETURN NEXT ('error'::text, 'the connection is read-only'::text,
                'Connect to the primary, with default_transaction_read_only off.'::text, NULL::text);
        END IF;
        IF NOT pg_has_role('pg_read_all_stats', 'USAGE') THEN
            RETURN NEXT ('warning'::text,
                format('role %I cannot see whether other sessions are busy or replicas lag, so every page is followed '
                'by a pause', current_user),
                format('Run: GRANT pg_read_all_stats TO %I;', current_user), NULL::text);
        END IF;
        RETURN;
    END IF;

    BEGIN
        PERFORM intake._settings('job', settings);
        PERFORM intake._validate_output(target, '[]', key, columns, settings) WHERE target IS NOT NULL;
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        RETURN NEXT ('error'::text, SQLERRM, coalesce(nullif(hint, ''), 'Correct the job''s definition.'), SQLSTATE);
    END;
    SELECT string_agg(p, ', ') INTO missing FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
    WHERE NOT CASE p WHEN 'DELETE' THEN has_table_privilege(target, p) OR NOT coalesce(settings ? 'replace', false)
        WHEN 'SELECT' THEN has_table_privilege(target, p) OR has_column_privilege(target, 'ctid', p)
        ELSE has_any_column_privilege(target, p) END;
    IF missing IS NOT NULL THEN
        RETURN NEXT ('error'::text, format('role %I lacks %s on table %s', current_user, missing, target),
            format('Run: GRANT %s ON %s TO %I;', missing, target, current_user), NULL::text);
    END IF;
    RETURN QUERY
    SELECT 'error', format('role %I cannot use sequence %s, which a default of table %s needs', current_user,
        s.oid::regclass, target),
        format('Run: GRANT USAGE ON SEQUENCE %s TO %I;', s.oid::regclass, current_user), NULL
    FROM pg_attrdef a
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_attrdef'::regclass, a.oid, 'pg_class'::regclass)
    JOIN pg_class s ON s.oid = d.refobjid
    WHERE a.adrelid = target AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END;
END
$$;

COMMENT ON FUNCTION intake.diagnose
IS 'What would keep the caller from running such a job; with no arguments, any job.';

CREATE OR REPLACE VIEW intake.cases AS
SELECT j.name AS job, c.key AS case_key, c.state::text, c.case_group, c.due, c.hold = 'held' AS held, c.changed_at
FROM intake._case c JOIN intake._job j ON j.id = c.job_id;

COMMENT ON VIEW intake.cases IS 'Each tracked case and its state.';

CREATE OR REPLACE VIEW intake.case_events AS
SELECT e.id, j.name AS job, e.key AS case_key, e.from_state::text, e.to_state::text, e.evidence, e.detail, e.happened_at
FROM intake._case_event e JOIN intake._job j ON j.id = e.job_id;

COMMENT ON VIEW intake.case_events IS 'Every transition of a case, with its evidence.';

CREATE TYPE intake._tracking AS (
    job_id integer, job text, target regclass, case_key text[], status_column name, due_column name, group_column name,
    settings jsonb
);

CREATE FUNCTION intake._resolve_labels(labels jsonb) RETURNS jsonb
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_resolve_labels';

CREATE FUNCTION intake._tracked(job text) RETURNS intake._tracking
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    tracking intake._tracking;
BEGIN
    SELECT owned.id, owned.name, o.target, t.case_key, t.status_column, t.due_column,
        coalesce(t.settings ->> 'group', CASE WHEN cardinality(t.case_key) > 1 THEN t.case_key[1] END),
        intake._settings('cases', t.settings) || intake._resolve_labels(t.labels)
            || jsonb_build_object('zone', intake._settings('job', owned.settings) -> 'zone', 'emit_changes',
                owned.settings -> 'emit_changes')
    INTO tracking FROM intake._tracker t JOIN intake._output o ON (o.job_id, o.name) = (t.job_id, '')
    WHERE t.job_id = owned.id;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" tracks no cases', job),
            'Call intake.track_cases first.');
    END IF;
    PERFORM intake._require_tracked_columns(tracking);
    RETURN tracking;
END
$$;

CREATE FUNCTION intake._require_tracked_columns(tracking intake._tracking) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._fail('undefined_column',
        format('column "%s", which job "%s" tracks, is not in table %s', c, tracking.job, tracking.target),
        'Call intake.track_cases with the table''s columns.')
    FROM unnest(tracking.case_key || ARRAY[tracking.status_column, tracking.due_column,
        coalesce(tracking.group_column, tracking.due_column)]::text[]) c
    WHERE intake._column_type(tracking.target, c) IS NULL;
END
$$;

CREATE FUNCTION intake._tracker_of(target regclass) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT j.name FROM intake._tracker t JOIN intake._output o ON (o.job_id, o.name) = (t.job_id, '')
        JOIN intake._job j ON j.id = t.job_id
        WHERE o.target = _tracker_of.target AND intake._caller_acts_for(j.owner) LIMIT 1);
END
$$;

CREATE FUNCTION intake._store_tracker(
    job text, case_key text[], status_column name, due_column name, labels jsonb, settings jsonb
)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    target regclass := (SELECT o.target FROM intake._output o WHERE (o.job_id, o.name) = (owned.id, ''));
    before intake._tracker;
BEGIN
    settings := coalesce(nullif(settings, 'null'), '{}');
    IF target IS NULL OR coalesce(cardinality(case_key), 0) = 0 OR num_nulls(status_column, due_column) > 0
        OR status_column = ANY (case_key)
    THEN
        PERFORM intake._fail('invalid_parameter_value',
            'tracking needs a job with a table, a case key, a status column outside it, and a due column',
            'For example: intake.track_cases(''lots'', ''{court,case_no}'', ''status'', ''sale_date'', ...)');
    ELSIF intake._tracker_of(target) <> job THEN
        PERFORM intake._fail('duplicate_object',
            format('job "%s" already tracks table %s', intake._tracker_of(target), target),
            'Its tracking covers the pages of all your jobs that write this table.');
    END IF;
    PERFORM intake._resolve_labels(labels), '' ~* (s ->> 'withdrawn_pattern'), '' ~* (s ->> 'postponed_pattern')
    FROM intake._settings('cases', settings) s;

    SELECT * INTO before FROM intake._tracker t WHERE t.job_id = owned.id;
    IF (before.case_key, before.status_column, before.due_column, before.labels, before.settings)
        = (case_key, status_column, due_column, labels, settings)
    THEN
        RETURN false;
    ELSIF (before.case_key, before.status_column, before.due_column) = (case_key, status_column, due_column) THEN
        UPDATE intake._tracker t SET (labels, settings) = (labels, settings) WHERE t.job_id = owned.id;
        RETURN (before.labels, before.settings -> 'group') IS DISTINCT FROM (labels, settings -> 'group');
    END IF;
    DELETE FROM intake._tracker t WHERE t.job_id = owned.id;
    INSERT INTO intake._tracker VALUES (owned.id, case_key, status_column, due_column, labels, settings, ARRAY(
        SELECT intake._allowed_labels(target, status_column) EXCEPT SELECT l.value FROM jsonb_each_text(labels) l));
    RETURN true;
END
$$;

CREATE FUNCTION intake._missing_case_index(tracking intake._tracking) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE INDEX %sON %s (%s);', CASE WHEN c.relkind = 'r' THEN 'CONCURRENTLY ' END, tracking.target,
        (SELECT string_agg(quote_ident(k), ', ') FROM unnest(tracking.case_key) k))
    FROM pg_class c WHERE c.oid = tracking.target AND NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am m ON m.oid = x.relam
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL AND m.amname = 'btree'
          AND i.indkey[0:least(cardinality(tracking.case_key), i.indnkeyatts) - 1]
              @> ARRAY(
                  SELECT a.attnum FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attname = ANY (tracking.case_key)))
$$;

COMMENT ON TYPE intake.tracking_result IS 'How many cases were read from the table, and the index that it still needs.';

CREATE OR REPLACE FUNCTION intake.track_cases(
    job text, case_key text[], status_column name, due_column name, labels jsonb, settings jsonb DEFAULT NULL
)
RETURNS intake.tracking_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_new boolean := intake._store_tracker(job, case_key, status_column, due_column, labels, settings);
    tracking intake._tracking := intake._tracked(job);
    result intake.tracking_result := (0, intake._missing_case_index(tracking));
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE (a.attrelid, a.attname) = (tracking.target, due_column)
          AND ARRAY[t.oid, t.typbasetype] && '{date,timestamp,timestamptz}'::regtype[]::oid[])
    THEN
        PERFORM intake._fail('datatype_mismatch', format('due column "%s" is not a date or timestamp', due_column),
            'Add a date column, and feed it from the same field in the job''s columns.');
    END IF;
    IF result.missing_index IS NOT NULL THEN
        RAISE WARNING 'every observation will scan table %, for want of an index on the case key', tracking.target
            USING HINT = 'Run: ' || result.missing_index;
    END IF;
    IF is_new THEN
        result.cases_read := intake.rescan_cases(job);
    END IF;
    RETURN result;
END
$$;

COMMENT ON FUNCTION intake.track_cases
IS 'Tracks the cases in a job''s table, including those already there. Changes no row.';

CREATE OR REPLACE FUNCTION intake.untrack_cases(job text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    DELETE FROM intake._tracker t WHERE t.job_id = owned;
END
$$;

COMMENT ON FUNCTION intake.untrack_cases IS 'Forgets a job''s cases. The rows keep their labels.';

CREATE OR REPLACE FUNCTION intake.listed_labels(job text) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    listed text[];
BEGIN
    SELECT (t.labels ->> 'active') || ARRAY(
        SELECT unnest(t.other_labels) EXCEPT SELECT l.value FROM jsonb_each_text(t.labels) l ORDER BY 1)
    INTO listed FROM intake._tracker t JOIN intake._job j ON j.id = t.job_id WHERE j.name = job;
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object', format('job "%s" tracks no cases', job),
            'Call intake.track_cases first.');
    END IF;
    RETURN listed;
END
$$;

COMMENT ON FUNCTION intake.listed_labels IS 'The labels of rows that belong in a listing: an allow-list for readers.';

COMMENT ON TYPE intake.case_result
IS 'What evidence did to a case, or in note why it did nothing. state is NULL if the table has no such case.';

CREATE TYPE intake._case_rows AS (key text[], case_group text, due date, labels text[]);

CREATE FUNCTION intake._rows_of_case(tracking intake._tracking, key text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('t.%I OPERATOR(pg_catalog.=) (%s)[%s]::%s', k.name, key, k.place,
        intake._column_type(tracking.target, k.name)), ' AND ')
    FROM unnest(tracking.case_key) WITH ORDINALITY k(name, place)
$$;

CREATE FUNCTION intake._key_of_row(tracking intake._tracking) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ARRAY[%s]', string_agg(format('pg_catalog.to_jsonb(t.%I) OPERATOR(pg_catalog.#>>) ''{}''', k), ', '))
    FROM unnest(tracking.case_key) k
$$;

CREATE FUNCTION intake._canonical_keys(tracking intake._tracking, keys text[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    EXECUTE format(
        'SELECT array_agg(DISTINCT (%s)::text COLLATE "C") FROM (SELECT %s FROM unnest($1) k) t WHERE t IS NOT NULL',
        intake._key_of_row(tracking),
        (SELECT string_agg(format('(k::text[])[%s]::%s AS %I', c.place, intake._column_type(tracking.target, c.name),
            c.name), ', ')
         FROM unnest(tracking.case_key) WITH ORDINALITY c(name, place)))
    INTO keys USING keys;
    RETURN coalesce(keys, '{}');
END
$$;

CREATE FUNCTION intake._read_cases(tracking intake._tracking, keys text[]) RETURNS intake._case_rows[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET timezone = 'UTC' AS $$
DECLARE
    result intake._case_rows[];
BEGIN
    -- For the cast of a timestamptz to its day. The SET clause undoes it.
    PERFORM set_config('timezone', tracking.settings ->> 'zone', true);
    EXECUTE format(
        $q$SELECT ARRAY(
            SELECT (k::text[], coalesce(nullif(min(%s), ''), 'default'),
                max(t.%I::date) FILTER (WHERE isfinite(t.%2$I)), array_agg(DISTINCT t.%I::text))::intake._case_rows
            FROM unnest($1) k JOIN %s t ON %s GROUP BY k)$q$,
        CASE WHEN tracking.group_column IS NULL THEN ''''''
            ELSE format('to_jsonb(t.%I) #>> ''{}''', tracking.group_column) END,
        tracking.due_column, tracking.status_column, tracking.target, intake._rows_of_case(tracking, 'k::text[]'))
    INTO result USING keys;
    RETURN result;
END
$$;

CREATE FUNCTION intake._lock_cases(job text, keys text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM FROM unnest(keys) k, LATERAL (
        SELECT FROM intake._case c WHERE (c.job_id, c.key) = (owned, k::text[]) FOR NO KEY UPDATE) locked;
END
$$;

CREATE FUNCTION intake._absence_is_implausible(tracking intake._tracking, case_group text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    since timestamptz := intake._now() - interval '1 day';
    percent integer := tracking.settings ->> 'absent_percent';
    absent bigint := (
        SELECT count(*) FROM intake._case c
        WHERE (c.job_id, c.case_group, c.state) = (tracking.job_id, case_group, 'suspected'))
        + (SELECT count(*) FROM intake._case c WHERE (c.job_id, c.case_group, c.state)
            = (tracking.job_id, case_group, 'vanished') AND c.changed_at > since);
    enough bigint := ceil(absent * (100 - percent) / percent::numeric);
BEGIN
    RETURN absent >= (tracking.settings ->> 'absent_minimum')::integer AND enough > (
        SELECT count(*)
        FROM (SELECT FROM intake._case c
            WHERE (c.job_id, c.case_group, c.state) = (tracking.job_id, case_group, 'active') LIMIT enough) a);
END
$$;

CREATE FUNCTION intake._transitions(rules jsonb, evidence jsonb, cases text) RETURNS text
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_transitions';

CREATE TYPE intake._decision AS (key text[], previous text, state text, note text, new_label text, old_labels text[]);

CREATE TYPE intake._decided_case AS (
    stored intake._case, is_new boolean, differs boolean, previous intake._case_state, cause text, note text,
    labels text[], new_label text, old_labels text[]
);

CREATE FUNCTION intake._apply_rules(
    tracking intake._tracking, rows intake._case_rows[], evidence jsonb, moment timestamptz
) RETURNS SETOF intake._decided_case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    epoch constant date := '1970-01-01';
    rules jsonb := tracking.settings || jsonb_build_object('now', date_part('epoch', moment),
        'today', (moment AT TIME ZONE (tracking.settings ->> 'zone'))::date - epoch,
        'confirm_after', date_part('epoch', (tracking.settings ->> 'confirm_after')::interval));
BEGIN
    RETURN QUERY
    WITH given AS MATERIALIZED (
        SELECT r.*, s.stored FROM unnest(rows) WITH ORDINALITY r
        LEFT JOIN LATERAL (
            SELECT c FROM intake._case c WHERE (c.job_id, c.key) = (tracking.job_id, r.key) OFFSET 0
        ) s(stored) ON true
    ), spelled(cases) AS (
        SELECT json_agg(
            json_build_array(g.labels, g.due - epoch, CASE WHEN (g.stored).state IS NOT NULL THEN json_build_array(
                (g.stored).state, (g.stored).due - epoch, date_part('epoch', (g.stored).suspected_at), (g.stored).hold,
                (g.stored).announced_on - epoch, (g.stored).corrected_on - epoch, (g.stored).revived_on - epoch) END)
            ORDER BY g.ordinality)::text
        FROM given g
    )
    SELECT (tracking.job_id, g.key, g.case_group, d.state, epoch + d.due, to_timestamp(d.suspected_at), d.hold,
            epoch + d.announced_on, epoch + d.corrected_on, epoch + d.revived_on,
            CASE WHEN d.state = (g.stored).state THEN (g.stored).changed_at ELSE moment END)::intake._case,
        (g.stored).state IS NULL, d.differs OR g.case_group <> (g.stored).case_group, d.previous, d.cause, d.note,
        g.labels, d.new_label, d.old_labels
    FROM ROWS FROM (json_to_recordset(intake._transitions(rules, evidence, (TABLE spelled))::json) AS (
        previous intake._case_state, state intake._case_state, due integer, suspected_at float8, hold intake._hold,
        announced_on integer, corrected_on integer, revived_on integer, differs boolean, cause text, note text,
        new_label text, old_labels text[])
    ) WITH ORDINALITY d
    JOIN given g USING (ordinality);
END
$$;

CREATE FUNCTION intake._store_cases(decided intake._decided_case[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added bigint;
BEGIN
    INSERT INTO intake._case SELECT (d.stored).* FROM unnest(decided) d WHERE d.is_new ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS added = ROW_COUNT;
    IF added < (SELECT count(*) FROM unnest(decided) d WHERE d.is_new) THEN
        PERFORM intake._fail('serialization_failure', 'another session met the same new case',
            'The transaction might succeed if retried.');
    END IF;
    UPDATE intake._case c
    SET (case_group, state, due, suspected_at, hold, announced_on, corrected_on, revived_on, changed_at)
        = (n.case_group, n.state, n.due, n.suspected_at, n.hold, n.announced_on, n.corrected_on, n.revived_on,
            n.changed_at)
    FROM (SELECT (d.stored).* FROM unnest(decided) d WHERE NOT d.is_new AND d.differs) n
    WHERE (c.job_id, c.key) = (n.job_id, n.key);
END
$$;

CREATE FUNCTION intake._record_transitions(
    tracking intake._tracking, decided intake._decided_case[], correction text, moment timestamptz
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    topic text := tracking.settings ->> 'emit_changes';
    moved intake._decided_case[] := ARRAY(SELECT d FROM unnest(decided) d WHERE d.previous <> (d.stored).state);
BEGIN
    IF cardinality(moved) = 0 THEN
        RETURN;
    END IF;
    INSERT INTO intake._case_event (job_id, key, from_state, to_state, evidence, detail, happened_at)
    SELECT tracking.job_id, (m.stored).key, m.previous, (m.stored).state, m.cause,
        CASE WHEN m.cause = 'correction' THEN correction END, moment
    FROM unnest(moved) m;
    PERFORM intake.emit(topic, array_to_string((m.stored).key, '/'), jsonb_build_object(
        'table', tracking.target::text, 'change', 'transition', 'case_key', (m.stored).key,
        'from_state', m.previous, 'to_state', (m.stored).state, 'evidence', m.cause))
    FROM unnest(moved) m WHERE topic IS NOT NULL;
END
$$;

CREATE FUNCTION intake._note_other_labels(tracking intake._tracking, decided intake._decided_case[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen text[] := ARRAY(
        SELECT l FROM unnest(decided) d, unnest(d.labels) l
        WHERE (d.stored).state IN ('active', 'suspected') AND l IS NOT NULL
        EXCEPT SELECT n.value FROM jsonb_each_text(tracking.settings -> 'labels') n);
BEGIN
    UPDATE intake._tracker t SET other_labels = ARRAY(SELECT DISTINCT unnest(t.other_labels || seen))
    WHERE t.job_id = tracking.job_id AND NOT t.other_labels @> seen;
END
$$;

CREATE FUNCTION intake._decide_cases(job text, keys text[], rows intake._case_rows[], evidence jsonb)
RETURNS SETOF intake._decision LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    moment timestamptz := intake._now();
    decided intake._decided_case[];
BEGIN
    IF evidence ->> 'kind' = 'absent' THEN
        evidence := evidence
            || jsonb_build_object('is_implausible', intake._absence_is_implausible(tracking, rows[1].case_group));
    END IF;
    IF cardinality(rows) < cardinality(keys) THEN
        DELETE FROM intake._case c WHERE c.job_id = tracking.job_id
          AND c.key IN (SELECT k::text[] FROM unnest(keys) k EXCEPT SELECT r.key FROM unnest(rows) r);
    END IF;
    decided := ARRAY(SELECT d FROM intake._apply_rules(tracking, rows, evidence, moment) d);
    PERFORM intake._store_cases(decided);
    PERFORM intake._record_transitions(tracking, decided, evidence ->> 'text', moment);
    PERFORM intake._note_other_labels(tracking, decided);
    RETURN QUERY
    SELECT (d.stored).key COLLATE "default", d.previous::text, (d.stored).state::text, d.note, d.new_label, d.old_labels
    FROM unnest(decided) d;
END
$$;

CREATE FUNCTION intake._relabel(tracking intake._tracking, decision intake._decision, search_path text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    condition text :=
    format('%s AND pg_catalog.array_position($2, t.%I::pg_catalog.text COLLATE "default") IS NOT NULL',
        intake._rows_of_case(tracking, '$1'), tracking.status_column);
    locking text := format('SELECT FROM %s t WHERE %s FOR NO KEY UPDATE NOWAIT', tracking.target, condition);
    updating text := format('UPDATE %s t SET %I = %L WHERE %s', tracking.target, tracking.status_column,
        decision.new_label, condition);
    relabelled bigint;
BEGIN
    PERFORM set_config('search_path', search_path, true);
    EXECUTE locking USING decision.key, decision.old_labels;
    EXECUTE updating USING decision.key, decision.old_labels;
    GET DIAGNOSTICS relabelled = ROW_COUNT;
    RETURN relabelled;
END
$$;

CREATE FUNCTION intake._advance_cases(job text, keys text[], evidence jsonb, search_path text)
RETURNS SETOF intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    decision intake._decision;
BEGIN
    keys := intake._canonical_keys(tracking, keys);
    PERFORM intake._lock_cases(job, keys);
    FOR decision IN SELECT * FROM intake._decide_cases(job, keys, intake._read_cases(tracking, keys), evidence) LOOP
        RETURN NEXT (decision.key, decision.previous, decision.state,
            CASE WHEN decision.new_label IS NULL OR search_path IS NULL THEN 0
                ELSE intake._relabel(tracking, decision, search_path) END,
            decision.note)::intake.case_result;
    END LOOP;
END
$$;

CREATE FUNCTION intake._advance_all(job text, condition text, also text[], evidence jsonb, search_path text)
RETURNS SETOF intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    keys text[];
BEGIN
    FOR keys IN EXECUTE format(
        $q$SELECT array_agg(key) FROM (
            SELECT key, (row_number() OVER () - 1) / 5000 AS chunk
            FROM (SELECT (%s)::text COLLATE "C" FROM %s t WHERE %s
                UNION SELECT unnest($1) ORDER BY 1) found(key)) numbered
        GROUP BY chunk$q$, intake._key_of_row(tracking), tracking.target, condition) USING also
    LOOP
        RETURN QUERY SELECT * FROM intake._advance_cases(job, keys, evidence, search_path);
    END LOOP;
END
$$;

CREATE FUNCTION intake._advance_one(job text, case_key text[], evidence jsonb, search_path text)
RETURNS intake.case_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns text[] := (intake._tracked(job)).case_key;
    result intake.case_result;
BEGIN
    IF array_dims(case_key) IS DISTINCT FROM array_dims(columns) THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('%s is not a case key of job "%s"', quote_nullable(case_key), job),
            format('Give one value for each of: %s.', array_to_string(columns, ', ')));
    END IF;
    SELECT * INTO result FROM intake._advance_cases(job, ARRAY[case_key::text], evidence, search_path);
    RETURN CASE WHEN FOUND THEN result ELSE (case_key, NULL, NULL, 0, 'unknown case')::intake.case_result END;
END
$$;

CREATE FUNCTION intake._observation(evidence text) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('invalid_parameter_value', format('unknown evidence %s', quote_nullable(evidence)),
        'Give present or absent. A failed request is not evidence.')
    WHERE evidence IS NULL OR evidence NOT IN ('present', 'absent');
    SELECT jsonb_build_object('kind', evidence);
$$;

CREATE OR REPLACE FUNCTION intake.observe_case(job text, case_key text[], evidence text) RETURNS intake.case_result LANGUAGE sql
RETURN intake._advance_one(job, case_key, intake._observation(evidence), current_setting('search_path'));

COMMENT ON FUNCTION intake.observe_case
IS 'Records that a case answered (present), or that the source said in good form that there is none (absent).';

CREATE OR REPLACE VIEW intake.corrections AS
SELECT j.name AS job, c.key AS case_key, c.correction, c.published_on, c.effect::text, c.recorded_at
FROM intake._correction c JOIN intake._job j ON j.id = c.job_id;

COMMENT ON VIEW intake.corrections IS 'Each correction and its effect. Those that are unmatched fit neither pattern.';

CREATE FUNCTION intake._note_correction(job text, key text[], correction text, published_on date, effect text)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    digest bytea := sha256(convert_to(jsonb_build_array(key, published_on, correction)::text, 'UTF8'));
    known intake._correction_effect := (
        SELECT c.effect FROM intake._correction c WHERE (c.job_id, c.digest) = (owned, digest));
BEGIN
    IF effect <> coalesce(known::text, '') THEN
        INSERT INTO intake._correction
        VALUES (owned, digest, key, correction, published_on, effect::intake._correction_effect, intake._now())
        ON CONFLICT ON CONSTRAINT _correction_pkey DO UPDATE
        SET effect = excluded.effect, recorded_at = excluded.recorded_at;
    END IF;
    RETURN coalesce(known IN ('withdrawn', 'postponed'), false);
END
$$;

CREATE FUNCTION intake._apply_correction(
    job text, case_key text[], correction text, published_on date, search_path text
)
RETURNS intake.case_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings jsonb := (intake._tracked(job)).settings;
    result intake.case_result;
BEGIN
    IF correction IS NULL OR NOT coalesce(isfinite(published_on), false) THEN
        PERFORM intake._fail('invalid_parameter_value', 'a correction needs its text and its date',
            'Give the day on which the source published it.');
    END IF;
    -- This also locks the case, so that two sessions cannot both find the correction new.
    result := intake._advance_one(job, case_key, '{"kind": "rows"}', search_path);
    IF intake._note_correction(job, result.case_key, correction, published_on, NULL) THEN
        result.note := 'already applied';
        RETURN result;
    END IF;
    result := intake._advance_one(job, case_key, jsonb_build_object(
        'kind', 'correction', 'text', correction, 'on', published_on - date '1970-01-01',
        'withdraws', normalize(correction) ~* (settings ->> 'withdrawn_pattern'),
        'postpones', normalize(correction) ~* (settings ->> 'postponed_pattern')), search_path);
    PERFORM intake._note_correction(job, result.case_key, correction, published_on,
        coalesce(result.note, result.state));
    RETURN result;
END
$$;

CREATE OR REPLACE FUNCTION intake.apply_correction(job text, case_key text[], correction text, published_on date)
RETURNS intake.case_result LANGUAGE sql
RETURN intake._apply_correction(job, case_key, correction, published_on, current_setting('search_path'));

COMMENT ON FUNCTION intake.apply_correction IS 'Withdraws or postpones a case by the text of its own correction.';

CREATE FUNCTION intake._retirement_day(job text) RETURNS date
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT (
        (coalesce(min(p.completed_at) FILTER (WHERE NOT p.is_final),
            max(p.completed_at)) - (t.settings ->> 'retire_after')::interval)
        AT TIME ZONE (t.settings ->> 'zone'))::date
    FROM intake._tracked(job) t JOIN intake._partition p ON p.job_id = t.job_id AND p.unlisted_at IS NULL
    GROUP BY t.settings HAVING bool_and(p.completed_at IS NOT NULL AND p.state <> 'failed')
$$;

CREATE FUNCTION intake._retire_overdue(job text, search_path text) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    tracking intake._tracking := intake._tracked(job);
    day date := intake._retirement_day(job);
BEGIN
    IF day IS NULL THEN
        RETURN 0;
    END IF;
    -- The table is searched too, for rows that something else has written.
    RETURN count(*) FROM intake._advance_all(job,
        format('t.%I < %L::date + 1 AND array_position(%L::text[], t.%I::text COLLATE "default") IS NULL',
            tracking.due_column, to_char(day, 'YYYY-MM-DD'),
            ARRAY(SELECT jsonb_array_elements_text(tracking.settings -> 'hidden_labels')
                UNION SELECT tracking.settings #>> '{labels,sold}' EXCEPT SELECT NULL),
            tracking.status_column),
        ARRAY(SELECT c.case_key::text FROM intake.cases c
            WHERE c.job = job AND c.due < day AND c.state NOT IN ('sold', 'withdrawn', 'retired')),
        jsonb_build_object('kind', 'overdue', 'before', day - date '1970-01-01'), search_path) r
    WHERE r.state = 'retired' AND r.previous <> 'retired';
END
$$;

CREATE OR REPLACE FUNCTION intake.retire_overdue(job text) RETURNS bigint LANGUAGE sql
RETURN intake._retire_overdue(job, current_setting('search_path'));

COMMENT ON FUNCTION intake.retire_overdue
IS 'Retires the cases of which completed crawls have brought no news for retire_after. Returns how many.';

CREATE OR REPLACE FUNCTION intake.release_cases(job text, case_group text DEFAULT NULL) RETURNS bigint LANGUAGE sql
RETURN (
    SELECT count(*) FROM intake._advance_all(job, 'false',
        ARRAY(SELECT c.case_key::text FROM intake.cases c
            WHERE c.job = release_cases.job AND c.state = 'suspected'
              AND c.case_group = coalesce(release_cases.case_group, c.case_group)),
        '{"kind": "release"}', current_setting('search_path')) r
    WHERE r.state = 'vanished');

COMMENT ON FUNCTION intake.release_cases
IS 'Accepts that the suspected cases may really be gone. Returns how many held ones vanished.';

CREATE OR REPLACE FUNCTION intake.rescan_cases(job text) RETURNS bigint LANGUAGE sql
RETURN (
    SELECT count(*) FROM intake._advance_all(job, 'true',
        ARRAY(SELECT c.case_key::text FROM intake.cases c WHERE c.job = rescan_cases.job), '{"kind": "rows"}', NULL));

COMMENT ON FUNCTION intake.rescan_cases
IS 'Reads every case from the table again, after something else has written it. Changes no row.';

CREATE FUNCTION intake._page_tracking(job text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
BEGIN
    RETURN jsonb_build_object('status_column', tracking.status_column, 'due_column', tracking.due_column, 'case_key',
        intake._key_of_row(tracking),
        'sold', tracking.settings #> '{labels,sold}', 'hidden', tracking.settings -> 'hidden_labels');
END
$$;

CREATE FUNCTION intake._page_revives(job text, keys text[], search_path text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(cardinality(keys), 0) = 0 THEN
        RETURN false;
    END IF;
    RETURN count(*) > 0 FROM intake._advance_cases(job, keys, '{"kind": "rows"}', search_path) r
    WHERE r.state = 'active' AND r.relabelled > 0;
END
$$;

CREATE FUNCTION intake._add_rewrite(first intake._write, second intake._write) RETURNS intake._write
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    more bigint := least((SELECT count(*) FROM (SELECT unnest(second.written) EXCEPT SELECT unnest(first.written)) s),
        second.updated, first.unchanged);
BEGIN
    first.updated := first.updated + more;
    first.unchanged := first.unchanged - more;
    RETURN first;
END
$$;

CREATE FUNCTION intake._write_tracked_records(output intake._page_output, records text) RETURNS intake._write
LANGUAGE plpgsql AS $$
DECLARE
    write intake._write := intake._write_records(output, records);
BEGIN
    -- A case that is announced again no longer hides its rows from the page's own labels.
    IF intake._page_revives(output.tracker, write.written_cases, pg_catalog.current_setting('search_path')) THEN
        RETURN intake._add_rewrite(write, intake._write_records(output, records));
    END IF;
    RETURN write;
END
$$;

CREATE OR REPLACE VIEW intake.case_requests AS
SELECT j.name AS job, r.key AS case_key, r.answer::text, r.asked_at
FROM intake._case_request r JOIN intake._job j ON j.id = r.job_id;

COMMENT ON VIEW intake.case_requests IS 'The last answer for each case of a job that asks case by case.';

CREATE FUNCTION intake._owed(own intake._own_run, partition intake._partition, most integer) RETURNS SETOF intake._case
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(own.settings ->> 'each_case');
    started timestamptz := (own.run).started_at;
    confirmable timestamptz := intake._now() - (tracking.settings ->> 'confirm_after')::interval;
    fresh timestamptz := greatest(partition.pass_started_at,
        started - nullif((own.settings ->> 'refresh_every')::interval, '0'));
BEGIN
    RETURN QUERY
    SELECT c.* FROM intake._case c
    LEFT JOIN LATERAL (
        SELECT * FROM intake._case_request q WHERE (q.job_id, q.key) = (partition.job_id, c.key) OFFSET 0) r ON true
    WHERE (c.job_id, c.case_group) = (tracking.job_id, partition.name) AND c.state IN ('active', 'suspected') AND CASE
        WHEN r.asked_at >= started THEN false
        WHEN c.state = 'suspected' THEN c.suspected_at <= confirmable
        ELSE r.answer IS DISTINCT FROM 'done' OR r.asked_at < fresh END
    ORDER BY r.answer IS NOT DISTINCT FROM 'failed', r.asked_at NULLS FIRST, c.key LIMIT most;
END
$$;

CREATE FUNCTION intake._open_case_groups(own intake._own_run) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracker integer := (intake._tracked(own.settings ->> 'each_case')).job_id;
BEGIN
    PERFORM intake.define_partitions((own.job).name, to_jsonb(ARRAY(
        SELECT DISTINCT c.case_group FROM intake._case c WHERE c.job_id = tracker AND c.state IN ('active', 'suspected')
        ORDER BY 1)));
    UPDATE intake._partition p SET state = 'open', checkpoint = '{}'
    WHERE p.job_id = (own.job).id AND p.state = 'complete' AND p.unlisted_at IS NULL AND p.claimed_by IS NULL
      AND CASE WHEN p.job_id = (own.job).id
          AND p.settled_at >= (own.run).started_at - coalesce((own.settings ->> 'refresh_every')::interval, '0')
          THEN EXISTS (SELECT FROM intake._owed(own, p, 1)) END;
END
$$;

COMMENT ON TYPE intake.owed_case IS 'A case to ask about, with its key, group and due date as case.COLUMN variables.';

CREATE FUNCTION intake._case_variables(tracking intake._tracking, asked intake._case) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('partition', asked.case_group,
    'case.' || coalesce(tracking.group_column, tracking.due_column), asked.case_group,
        'case.' || tracking.due_column, asked.due)
    || jsonb_object(ARRAY(SELECT 'case.' || k FROM unnest(tracking.case_key) k), asked.key COLLATE "default");

CREATE OR REPLACE FUNCTION intake.preview_case(job text) RETURNS jsonb
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._case_variables(t, c)
    FROM intake._tracked(job) t JOIN intake._case c ON c.job_id = t.job_id AND c.state = 'active' LIMIT 1
$$;

COMMENT ON FUNCTION intake.preview_case IS 'The variables of one active case that the job tracks.';

CREATE FUNCTION intake._asking_run(claimed intake._partition) RETURNS intake._own_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own intake._own_run := intake._running(claimed.claimed_by);
BEGIN
    IF own.settings ->> 'each_case' IS NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('job "%s" does not ask case by case', (own.job).name),
            'Give it the setting each_case.');
    END IF;
    RETURN own;
END
$$;

CREATE OR REPLACE FUNCTION intake.owed_cases(token text) RETURNS SETOF intake.owed_case
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
    tracking intake._tracking;
BEGIN
    IF claimed.id IS NULL THEN
        RETURN;
    END IF;
    own := intake._asking_run(claimed);
    tracking := intake._tracked(own.settings ->> 'each_case');
    -- With a checkpoint, the pass goes on in the next run and does not begin again.
    UPDATE intake._partition p SET checkpoint = '{}', state = CASE WHEN p.failures = 0 THEN 'open' ELSE p.state END
    WHERE p.id = claimed.id AND p.checkpoint IS NULL;
    RETURN QUERY
    SELECT c.key COLLATE "default", intake._case_variables(tracking, c) FROM intake._owed(own, claimed, 1000) c;
END
$$;

COMMENT ON FUNCTION intake.owed_cases
IS 'Up to 1,000 cases of a claim that are still owed a request. Call it until there are none.';

CREATE FUNCTION intake._admit_answer(token text, answer text, OUT tracker text, OUT verdict intake.verdict)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
BEGIN
    IF answer IS NULL OR answer NOT IN ('error', 'absent', 'alive', 'failed') THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown answer %s', quote_nullable(answer)),
            'Give error, absent, alive or failed.');
    ELSIF claimed.id IS NULL THEN
        verdict := ('stale', NULL, 'the token is no longer current');
        RETURN;
    END IF;
    own := intake._asking_run(claimed);
    verdict := CASE WHEN answer = 'absent' THEN intake._take_turn(own)
        ELSE ('continue', NULL, NULL)::intake.verdict END;
    IF verdict.action = 'continue' THEN
        tracker := own.settings ->> 'each_case';
        PERFORM intake._hold_for_transaction(own.settings) WHERE answer = 'absent';
    END IF;
END
$$;

CREATE FUNCTION intake._note_answer(token text, key text[], answer text, detail text) RETURNS intake.verdict
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run := intake._asking_run(claimed);
    tracking intake._tracking := intake._tracked(own.settings ->> 'each_case');
    asked intake._case;
    has_failed boolean;
    stored intake._answer := CASE answer WHEN 'error' THEN 'pending' WHEN 'alive' THEN 'failed' ELSE answer END;
BEGIN
    SELECT * INTO asked FROM intake._case c WHERE (c.job_id, c.key) = (tracking.job_id, key);
    IF answer = 'error' AND NOT coalesce(
        abs((intake._now() AT TIME ZONE (tracking.settings ->> 'zone'))::date - asked.due)
            <= (own.settings ->> 'pending_days')::integer, false)
    THEN
        RETURN ('verify'::text, NULL::interval, 'the case is not near its due date'::text);
    END IF;
    has_failed := EXISTS (
        SELECT FROM intake._case_request r
        WHERE (r.job_id, r.key, r.answer) = (claimed.job_id, key, 'failed') AND r.asked_at >= (own.run).started_at);
    INSERT INTO intake._case_request VALUES (claimed.job_id, key, stored, intake._now())
    ON CONFLICT ON CONSTRAINT _case_request_pkey DO UPDATE SET answer = excluded.answer, asked_at = excluded.asked_at;
    IF asked.hold = 'held' THEN
        UPDATE intake._run r
        SET reason = format('implausibly many cases of "%s" are absent, and none is hidden until intake.release_cases',
            claimed.name)
        WHERE r.id = claimed.claimed_by AND r.reason IS NULL;
    END IF;

    IF stored = 'failed' AND NOT has_failed THEN
        PERFORM intake.record_failure(token, 'case', concat_ws(': ', 'case ' || array_to_string(key, '/'), detail));
        UPDATE intake._partition p SET failures_in_a_row = p.failures_in_a_row + 1 WHERE p.id = claimed.id RETURNING *
        INTO claimed;
    ELSIF stored IN ('done', 'absent') AND claimed.failures_in_a_row > 0 THEN
        UPDATE intake._partition p SET failures_in_a_row = 0 WHERE p.id = claimed.id RETURNING * INTO claimed;
    END IF;
    IF claimed.failures_in_a_row >= (own.settings ->> 'breaker')::integer THEN
        RETURN ('skip'::text, NULL::interval, format('%s cases in a row failed', claimed.failures_in_a_row));
    END IF;
    RETURN ('continue'::text, NULL::interval, NULL::text);
END
$$;

CREATE FUNCTION intake._record_case(token text, case_key text[], answer text, detail text, search_path text)
RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    admission record := intake._admit_answer(token, answer);
    evidence text := CASE answer WHEN 'absent' THEN 'absent' WHEN 'alive' THEN 'present' ELSE 'rows' END;
BEGIN
    IF admission.tracker IS NULL THEN
        RETURN admission.verdict;
    END IF;
    case_key := (intake._advance_one(admission.tracker, case_key, jsonb_build_object('kind', evidence),
        CASE WHEN evidence <> 'rows' THEN search_path END)).case_key;
    RETURN intake._note_answer(token, case_key, answer, detail);
END
$$;

CREATE OR REPLACE FUNCTION intake.record_case(token text, case_key text[], answer text, detail text DEFAULT NULL)
RETURNS intake.verdict LANGUAGE sql
RETURN intake._record_case(token, case_key, answer, detail, current_setting('search_path'));

COMMENT ON FUNCTION intake.record_case IS 'Records a case''s request that brought no page, and says what to do next.';

CREATE FUNCTION intake._labels_in_constraint(expression text, column_name name) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    token constant text := $r$"(?:[^"]|"")*"|'(?:[^']|'')*'$r$;
    -- Each quoted name and string becomes a question mark, and casts and parentheses go.
    shape text := regexp_replace(regexp_replace(expression, token, '?', 'g'),
        '::(text|character varying|bpchar)(\[\])?|[()]', '', 'g');
    subject text := CASE WHEN quote_ident(column_name) = column_name THEN column_name ELSE '\?' END;
    strings text[] := ARRAY(
        SELECT replace(substr(m[1], 2, length(m[1]) - 2), '''''', '''') FROM regexp_matches(expression, token, 'g') m
        WHERE m[1] LIKE '''%');
BEGIN
    shape := regexp_replace(shape, format('^%1$s IS NULL OR | OR %1$s IS NULL$', subject), '');
    RETURN CASE
        WHEN shape ~ format('^%1$s = (ANY ARRAY\[\?(, \?)*\]|\?( OR %1$s = \?)*)$', subject) THEN strings
        WHEN shape ~ format('^%s = ANY \?$', subject) THEN strings[1]::text[] END;
END
$$;

CREATE FUNCTION intake._label_constraints(target regclass, column_name name)
RETURNS TABLE (
    id oid, relation regclass, name name, expression text, other_columns text, is_valid boolean, no_inherit boolean
)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET quote_all_identifiers = off AS $$
    SELECT c.oid, c.conrelid, c.conname, pg_get_expr(c.conbin, c.conrelid),
        (SELECT string_agg(format(', NULL::%s AS %I', format_type(coalesce(nullif(t.typbasetype, 0), t.oid), -1),
            o.attname), '')
         FROM pg_attribute o JOIN pg_type t ON t.oid = o.atttypid
         WHERE o.attrelid = c.conrelid AND o.attnum = ANY (c.conkey) AND o.attnum <> a.attnum),
        c.convalidated, c.connoinherit
    FROM (SELECT target UNION SELECT p.relid FROM pg_partition_tree(target) p) r(id)
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (r.id, column_name)
    JOIN pg_constraint c
        ON c.conrelid = r.id AND c.contype = 'c' AND a.attnum = ANY (c.conkey) AND (c.coninhcount = 0 OR r.id = target)
    ORDER BY c.conrelid, c.conname
$$;

CREATE FUNCTION intake._allowed_labels(target regclass, column_name name) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(intake._labels_in_constraint(c.expression, column_name))
    FROM intake._label_constraints(target, column_name) c
    UNION
    SELECT e.enumlabel::text COLLATE "default" FROM pg_attribute a JOIN pg_enum e ON e.enumtypid = a.atttypid
    WHERE (a.attrelid, a.attname) = (target, column_name)
    EXCEPT SELECT NULL
$$;

CREATE FUNCTION intake._case_labels(tracking intake._tracking) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT DISTINCT l.value FROM jsonb_each_text(tracking.settings -> 'labels') l
        WHERE l.value IS NOT NULL ORDER BY 1)
$$;

CREATE FUNCTION intake._require_label_type(tracking intake._tracking) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type record;
    label text;
    fits boolean;
    refused text[];
    domain_constraint text;
BEGIN
    SELECT t.oid::regtype AS name, format_type(a.atttypid, a.atttypmod) AS spelled, e.oid::regtype AS enum INTO type
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_type e ON e.oid IN (t.oid, t.typbasetype) AND e.typtype = 'e'
    WHERE (a.attrelid, a.attname) = (tracking.target, tracking.status_column);
    FOREACH label IN ARRAY intake._case_labels(tracking) LOOP
        BEGIN
            EXECUTE format('SELECT $1::%s::text = $1', type.spelled) INTO fits USING label;
        EXCEPTION
            WHEN check_violation THEN
                GET STACKED DIAGNOSTICS domain_constraint = CONSTRAINT_NAME;
                fits := false;
            WHEN data_exception THEN
                fits := false;
        END;
        IF NOT fits THEN
            refused := refused || label;
        END IF;
    END LOOP;
    IF refused IS NOT NULL THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('type %s of column "%s" does not take the labels %s', type.spelled, tracking.status_column, refused),
            CASE WHEN domain_constraint IS NOT NULL THEN
                format('Run: ALTER DOMAIN %1$s DROP CONSTRAINT %2$I; ALTER DOMAIN %1$s ADD CONSTRAINT %2$I CHECK '
                    '((%3$s) OR VALUE::text = ANY (%4$L)) NOT VALID;',
                    type.name, domain_constraint, (
                        SELECT pg_get_expr(c.conbin, 0) FROM pg_constraint c
                        WHERE c.contypid = type.name AND c.conname = domain_constraint), refused)
            WHEN type.enum IS NOT NULL THEN 'Run: ' || (
                SELECT string_agg(format('ALTER TYPE %s ADD VALUE %L;', type.enum, l), ' ') FROM unnest(refused) l)
            ELSE format('Run: ALTER TABLE %s ALTER COLUMN %I TYPE text;', tracking.target, tracking.status_column) END);
    END IF;
END
$$;

CREATE FUNCTION intake._wider_name(name name) RETURNS name LANGUAGE sql IMMUTABLE
RETURN ('intake_wider_' || left(md5(name), 12))::name;

CREATE FUNCTION intake._narrow_constraints(tracking intake._tracking) RETURNS TABLE (id oid, name name, refused text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    declared record;
BEGIN
    PERFORM intake._require_label_type(tracking);
    FOR declared IN
        SELECT * FROM intake._label_constraints(tracking.target, tracking.status_column) c
        WHERE c.name NOT LIKE 'intake\_wider\_%'
    LOOP
        EXECUTE format('SELECT array_agg(l) FROM unnest($1) l WHERE (SELECT %s FROM (SELECT l::%s AS %I%s) t) IS FALSE',
            declared.expression, intake._column_type(tracking.target, tracking.status_column), tracking.status_column,
            declared.other_columns)
        INTO refused USING intake._case_labels(tracking);
        -- Other columns were taken as NULL, which may be all that such a constraint objects to. We never write the sold
        -- label.
        IF declared.other_columns IS NOT NULL THEN
            refused := CASE WHEN tracking.settings #>> '{labels,active}' <> ALL (refused)
                THEN array_remove(refused, tracking.settings #>> '{labels,sold}') END;
        END IF;
        IF cardinality(refused) > 0 THEN
            id := declared.id;
            name := declared.name;
            RETURN NEXT;
        END IF;
    END LOOP;
END
$$;

CREATE FUNCTION intake._require_labels(job text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('object_not_in_prerequisite_state',
        format('constraint "%s" of table %s does not allow the labels %s', n.name, t.target, n.refused),
        format('Run: CALL intake.widen_status_check(%L);', job))
    FROM intake._tracked(job) t, intake._narrow_constraints(t) n
$$;

CREATE OR REPLACE FUNCTION intake.widen_status_check_sql(job text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracking intake._tracking := intake._tracked(job);
    narrow record;
    labels text[];
    wider name;
BEGIN
    FOR narrow IN
        SELECT c.*, n.refused FROM intake._narrow_constraints(tracking) n
        JOIN intake._label_constraints(tracking.target, tracking.status_column) c USING (id)
    LOOP
        labels := CASE WHEN narrow.other_columns IS NULL
            THEN intake._labels_in_constraint(narrow.expression, tracking.status_column) END;
        IF labels IS NULL THEN
            PERFORM intake._fail('feature_not_supported',
                format('constraint "%s" of table %s is more than a list of labels, and cannot be widened safely',
                    narrow.name, narrow.relation),
                format('If this keeps its meaning, run: ALTER TABLE %1$s DROP CONSTRAINT %2$I, ADD CONSTRAINT %2$I '
                    'CHECK (%3$s OR %4$I::text = ANY (%5$L)) NOT VALID; '
                    'ALTER TABLE %1$s VALIDATE CONSTRAINT %2$I;', narrow.relation, narrow.name, narrow.expression,
                    tracking.status_column, narrow.refused));
        END IF;
        -- The old constraint stays until the new one is valid, and an attempt that was cut short leaves only a copy to
        -- drop.
        wider := intake._wider_name(narrow.name);
        RETURN NEXT format(
            'ALTER TABLE %s DROP CONSTRAINT IF EXISTS %2$I, ADD CONSTRAINT %2$I CHECK (%3$I IN (%4$s))%5$s NOT VALID;',
            narrow.relation, wider, tracking.status_column,
            (SELECT string_agg(quote_nullable(l), ', ') FROM unnest(labels || narrow.refused) l),
            CASE WHEN narrow.no_inherit THEN ' NO INHERIT' END);
        IF narrow.is_valid THEN
            RETURN NEXT format('ALTER TABLE %s VALIDATE CONSTRAINT %I;', narrow.relation, wider);
        END IF;
        RETURN NEXT format('ALTER TABLE %1$s DROP CONSTRAINT %2$I; ALTER TABLE %1$s RENAME CONSTRAINT %3$I TO %2$I;',
            narrow.relation, narrow.name, wider)
            || coalesce(format(' COMMENT ON CONSTRAINT %I ON %s IS ', narrow.name, narrow.relation)
                || quote_literal(obj_description(narrow.id, 'pg_constraint')) || ';', '');
    END LOOP;
END
$$;

COMMENT ON FUNCTION intake.widen_status_check_sql IS 'What widen_status_check would run: a row for each transaction.';

CREATE FUNCTION intake._alter_briefly(statement text, lock_timeout interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', greatest(date_part('epoch', lock_timeout) * 1000, 1)::integer::text, true);
    EXECUTE statement;
EXCEPTION WHEN lock_not_available THEN
    PERFORM intake._fail('lock_not_available',
        'gave up widening the check, because another transaction is using the table',
        'Nothing is harmed. Call it again when that transaction has ended.');
END
$$;

CREATE OR REPLACE PROCEDURE intake.widen_status_check(job text, lock_timeout interval DEFAULT '250ms') LANGUAGE plpgsql AS $$
DECLARE
    statements pg_catalog.text[] := ARRAY(SELECT intake.widen_status_check_sql(job));
    statement pg_catalog.text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        -- First, so that inside a transaction block it fails before it has taken a lock.
        COMMIT;
        PERFORM intake._alter_briefly(statement, lock_timeout);
    END LOOP;
END
$$;

COMMENT ON PROCEDURE intake.widen_status_check
IS 'Adds the missing labels to the status column''s CHECK, with no long lock. Call it outside a transaction block.';

CREATE FUNCTION intake._outside_partition(job text, partition text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
BEGIN
    PERFORM intake._require_name('partition', partition);
    IF NOT EXISTS (SELECT FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition)) THEN
        -- The one that every new job has would stay unfinished for ever.
        DELETE FROM intake._partition p WHERE (p.job_id, p.name, p.variables) = (owned, 'default', '{}')
            AND p.pass_started_at IS NULL AND p.settled_at IS NULL
          AND NOT EXISTS (SELECT FROM intake._audit a WHERE (a.job_id, a.partition) = (owned, p.name));
        INSERT INTO intake._partition (job_id, name, place, variables)
        VALUES (owned, partition, 0, jsonb_build_object('partition', partition))
        ON CONFLICT DO NOTHING;
    END IF;
    UPDATE intake._partition p SET unlisted_at = NULL
    WHERE (p.job_id, p.name) = (owned, partition) AND p.unlisted_at IS NOT NULL;
    RETURN (SELECT p FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition));
END
$$;

CREATE OR REPLACE FUNCTION intake.report(job text, partition text, failure text DEFAULT NULL, detail text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    named intake._partition := intake._outside_partition(job, partition);
    moment timestamptz := intake._now();
BEGIN
    IF named.claimed_by IS NOT NULL THEN
        PERFORM intake._reap_runs(named.job_id);
    END IF;
    -- A run that holds the partition settles it itself.
    IF failure IS NOT NULL THEN
        PERFORM intake._require_name('failure', failure);
        UPDATE intake._partition p
        SET state = 'failed', settled_at = moment, failures = p.failures + 1, is_final = false
        WHERE p.id = named.id AND p.claimed_by IS NULL;
        INSERT INTO intake._failure (job_id, partition, kind, detail, failed_at)
        VALUES (named.job_id, partition, failure, left(detail, 2000), moment);
        RETURN;
    END IF;
    UPDATE intake._partition p
    SET state = 'complete', settled_at = moment, completed_at = moment, failures = 0, checkpoint = NULL
    WHERE p.id = named.id AND p.claimed_by IS NULL;
    UPDATE intake._failure f SET resolved_at = moment
    WHERE (f.job_id, f.partition) = (named.job_id, partition) AND f.resolved_at IS NULL;
    -- Otherwise the crawler's threads would queue for the job's row in vain.
    UPDATE intake._job j SET completions = j.completions + 1, changes = j.changes + 1
    WHERE j.id = named.job_id AND (j.settings @> '{"followup": true}' OR EXISTS (
        SELECT FROM intake._job f WHERE f.settings -> 'follows' ? job));
END
$$;

COMMENT ON FUNCTION intake.report
IS 'Records that a partition was crawled, or the kind of failure that it met, with no run or claim.';

CREATE OR REPLACE VIEW intake.audits AS
SELECT j.name AS job, a.partition, a.depth, a.listed, a.missing, a.unpublished, a.unreadable, a.audited_at,
    a.is_newest AS newest
FROM intake._audit a JOIN intake._job j ON j.id = a.job_id;

COMMENT ON VIEW intake.audits IS 'Each comparison of the keys that a source lists with the target.';

CREATE OR REPLACE VIEW intake.lost_keys AS
SELECT j.name AS job, a.partition, l.loss, k.key::jsonb, a.audited_at
FROM intake._audit a JOIN intake._job j ON j.id = a.job_id,
    LATERAL (VALUES ('missing', a.missing_keys), ('unpublished', a.unpublished_keys)) l(loss, keys),
        json_array_elements(l.keys) k(key)
WHERE a.is_newest;

COMMENT ON VIEW intake.lost_keys IS 'The keys that each partition''s newest audit found missing or unpublished.';

COMMENT ON TYPE intake.audit_result IS 'How many distinct keys an audit listed, and what it found of them.';

CREATE TYPE intake._comparison AS (
    listed bigint, missing bigint, unpublished bigint, unreadable bigint, missing_keys text, unpublished_keys text
);

CREATE FUNCTION intake._compare_keys(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, in_scope text,
    is_published text
) RETURNS intake._comparison LANGUAGE c AS 'MODULE_PATHNAME', 'intake_compare_keys';

CREATE TYPE intake._audited AS (
    target regclass, key text[], columns jsonb, settings jsonb, variables jsonb, scope jsonb
);

CREATE FUNCTION intake._prepare_audit(job text, partition text, given jsonb) RETURNS intake._audited
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    scope jsonb := nullif(owned.settings -> 'audit_scope', 'null');
    audited intake._audited;
BEGIN
    PERFORM intake._require_name('partition', partition), intake._require_variables(given),
        intake._require_runnable(owned);
    SELECT o.target, o.key, coalesce(nullif(o.columns, 'null'), '{}'), o.settings INTO audited FROM intake._output o
    WHERE (o.job_id, o.name) = (owned.id, '');
    IF NOT FOUND THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('job "%s" has no table to audit', job),
            'Give it one with intake.define_job.');
    END IF;
    audited.variables := jsonb_build_object('partition', partition) || coalesce(given, '{}')
        || coalesce((
            SELECT p.variables FROM intake._partition p WHERE (p.job_id, p.name) = (owned.id, partition)), '{}');
    -- The driver names a variable by its template.
    audited.variables := (SELECT jsonb_object_agg('{' || v.key || '}', v.value) FROM jsonb_each(audited.variables) v)
        || audited.variables;
    IF jsonb_typeof(scope) = 'string' THEN
        scope := jsonb_build_object(scope #>> '{}', '{partition}');
    END IF;
    PERFORM intake._fail('undefined_object',
        format('audit_scope needs %s, which partition "%s" does not have', s.value, partition),
        'Use {partition}, or {partition.COLUMN} with a column of intake.define_partitions.')
    FROM jsonb_each_text(scope) s WHERE s.value LIKE '{%}' AND NOT audited.variables ? s.value;
    SELECT jsonb_object_agg(s.key, CASE WHEN s.value #>> '{}' LIKE '{%}' THEN audited.variables -> (s.value #>> '{}')
        ELSE s.value END)
    INTO audited.scope FROM jsonb_each(scope) s;
    -- A key column that no record names can come from the scope.
    audited.columns := coalesce((
        SELECT jsonb_object_agg(s.key, jsonb_build_object('value', s.value)) FROM jsonb_each(audited.scope) s
        JOIN intake._key_parts(audited.target, audited.key) k ON k.column_name = s.key
        WHERE jsonb_typeof(s.value) <> 'array'), '{}') || audited.columns;
    RETURN audited;
END
$$;

CREATE FUNCTION intake._has_values(target regclass, setting text, wanted jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._fail('undefined_column',
        format('column "%s" in setting "%s" is not in table %s', c, setting, target), 'Check its spelling and case.')
    FROM jsonb_object_keys(wanted) c WHERE intake._column_type(target, c) IS NULL;
    RETURN coalesce((
        SELECT string_agg(format('(%s)', (
            SELECT coalesce(string_agg(CASE WHEN v IS NULL THEN format('t.%I IS NULL', w.key)
                ELSE format('pg_catalog.array_position(ARRAY[%L::%s], t.%I::%2$s) IS NOT NULL', v,
                    intake._column_type(target, w.key), w.key) END, ' OR '), 'false')
            FROM jsonb_array_elements_text(CASE jsonb_typeof(w.value) WHEN 'array' THEN w.value
                ELSE jsonb_build_array(w.value) END) v)), ' AND ')
        FROM jsonb_each(wanted) w), 'true');
END
$$;

CREATE FUNCTION intake._same_key(target regclass, records text, key text[], columns jsonb, settings jsonb) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_same_key';

CREATE FUNCTION intake._is_published(audited intake._audited, search_path text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    published jsonb := nullif(audited.settings -> 'audit_published', 'null');
    relation regclass;
BEGIN
    IF jsonb_typeof(published) IS DISTINCT FROM 'string' THEN
        RETURN intake._has_values(audited.target, 'audit_published', published);
    END IF;
    relation := intake._find_relation(published #>> '{}', search_path);
    IF relation IS NULL THEN
        PERFORM intake._fail('undefined_table',
            format('setting "audit_published" names %s, which is no view', published),
            'Name a view of the rows that users see, or give columns and their values, such as {"visible": true}.');
    END IF;
    RETURN format('EXISTS (SELECT FROM %s v WHERE %s)', relation,
        intake._same_key(audited.target, NULL, audited.key, NULL, audited.settings));
END
$$;

CREATE FUNCTION intake._store_audit(job text, partition text, depth integer, compared intake._comparison)
RETURNS intake.audit_result
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    audited intake._partition := (SELECT p FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition));
BEGIN
    -- A new name would be crawled by the next run, unless the job's partitions are only those that were reported.
    IF audited.id IS NULL AND EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = owned AND p.unlisted_at IS NULL AND p.place <> 0 AND p.variables <> '{}')
    THEN
        PERFORM intake._fail('undefined_object', format('job "%s" has no partition "%s"', job, partition),
            'The view intake.partitions lists them.');
    ELSIF audited.id IS NULL THEN
        audited := intake._outside_partition(job, partition);
    END IF;
    IF depth < 1 THEN
        PERFORM intake._fail('invalid_parameter_value', 'depth must be at least 1',
            'Give the number of pages that were listed, or NULL for the whole list.');
    END IF;
    PERFORM pg_advisory_xact_lock(intake._lock_class('audit'), intake._lock_key(audited.id));
    UPDATE intake._audit a SET is_newest = false, missing_keys = NULL, unpublished_keys = NULL
    WHERE (a.job_id, a.partition) = (audited.job_id, partition) AND a.is_newest;
    INSERT INTO intake._audit
    VALUES (DEFAULT, audited.job_id, partition, depth, compared.listed, compared.missing, compared.unpublished,
        compared.unreadable, intake._now(), true, compared.missing_keys::json, compared.unpublished_keys::json);
    RETURN (compared.listed, compared.missing, compared.unpublished, compared.unreadable);
END
$$;

CREATE OR REPLACE FUNCTION intake.record_audit(
    job text, partition text, records text, depth integer DEFAULT NULL, variables jsonb DEFAULT NULL
)
RETURNS intake.audit_result LANGUAGE plpgsql AS $$
DECLARE
    a intake._audited := intake._prepare_audit(job, partition, variables);
BEGIN
    RETURN intake._store_audit(job, partition, depth,
        intake._compare_keys(a.target, records, a.key, a.columns, a.settings, a.variables,
        intake._has_values(a.target, 'audit_scope', a.scope),
        intake._is_published(a, pg_catalog.current_setting('search_path'))));
END
$$;

COMMENT ON FUNCTION intake.record_audit
IS 'Compares the keys of the records that a source lists with the job''s table, and records what is lost.';

COMMENT ON TYPE intake.auditable IS 'A partition to audit, with the variables of its requests.';

CREATE OR REPLACE FUNCTION intake.partitions_to_audit(job text) RETURNS SETOF intake.auditable
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.name, p.variables
    FROM intake._own_job(job) j JOIN intake._partition p ON p.job_id = j.id AND p.unlisted_at IS NULL
    LEFT JOIN intake._audit a ON (a.job_id, a.partition) = (p.job_id, p.name) AND a.is_newest
    ORDER BY p.state = 'failed' AND p.settled_at > coalesce(a.audited_at, '-infinity') DESC, a.audited_at NULLS FIRST,
        p.place
$$;

COMMENT ON FUNCTION intake.partitions_to_audit
IS 'A job''s partitions: first those that failed since their last audit, then the longest unaudited.';

CREATE FUNCTION intake._next_repair(run intake._run) RETURNS intake._partition
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = on AS $$
    SELECT p.* FROM intake._audit a JOIN intake._partition p ON (p.job_id, p.name) = (a.job_id, a.partition)
    WHERE a.job_id = run.job_id AND a.is_newest AND a.missing + a.unpublished > 0 AND p.unlisted_at IS NULL
      AND p.claimed_by IS NULL
      AND coalesce(p.settled_at < run.started_at, true)
    ORDER BY p.state = 'complete' AND coalesce(p.pass_started_at > a.audited_at, false), a.missing + a.unpublished DESC,
        p.place
    LIMIT 1 FOR NO KEY UPDATE OF p SKIP LOCKED
$$;

CREATE FUNCTION intake._impact(lost bigint, unreadable bigint, is_current boolean) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN lost > 0 THEN 'loss' WHEN is_current AND unreadable = 0 THEN 'none' ELSE 'unknown' END;

CREATE OR REPLACE VIEW intake.failures AS
SELECT j.name AS job, coalesce(f.partition, a.partition) AS partition, f.kind, a.missing, a.unpublished, a.audited_at,
    intake._impact(a.missing + a.unpublished, a.unreadable, a.audited_at >= f.failed_at) AS impact,
    f.detail, f.failed_at, f.resolved_at, f.run_id AS run
FROM intake._failure f
FULL JOIN (SELECT * FROM intake._audit n WHERE n.is_newest) a ON (a.job_id, a.partition) = (f.job_id, f.partition)
JOIN intake._job j ON j.id = coalesce(f.job_id, a.job_id)
WHERE f.id IS NOT NULL OR a.missing + a.unpublished > 0;

COMMENT ON VIEW intake.failures
IS 'Each failure beside its partition''s newest audit, and each loss that has no failure.';

CREATE OR REPLACE VIEW intake.open_failures AS
SELECT DISTINCT ON (f.job, f.partition) f.*
FROM intake.failures f JOIN intake._job j ON j.name = f.job
JOIN intake._partition p ON (p.job_id, p.name) = (j.id, f.partition)
WHERE p.unlisted_at IS NULL AND (f.resolved_at IS NULL OR f.impact = 'loss')
ORDER BY f.job, f.partition, f.failed_at DESC;

COMMENT ON VIEW intake.open_failures
IS 'The newest row of intake.failures for each partition that still fails or has loss.';

CREATE FUNCTION intake._require_site_owner(site intake._site) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('site "%s" belongs to role "%s"', site.name, site.owner),
        'Act as that role, or use another name.')
    WHERE NOT intake._caller_acts_for(site.owner)
$$;

CREATE OR REPLACE FUNCTION intake.start_check(site text, routes text[] DEFAULT '{direct}', settings jsonb DEFAULT NULL)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    resolved jsonb := intake._settings('check', settings);
    stale_after interval := resolved ->> 'stale_after';
    moment timestamptz := intake._now();
    stored intake._site;
    started bigint;
BEGIN
    PERFORM intake._require_name('site', site);
    PERFORM intake._require_name('route', r) FROM unnest(coalesce(nullif(routes, '{}'), '{NULL}')) r;
    IF NOT EXISTS (SELECT FROM intake._site s WHERE s.name = site) THEN
        INSERT INTO intake._site (name, owner, stale_after)
        VALUES (site, pg_get_userbyid(intake._caller()), stale_after) ON CONFLICT DO NOTHING;
    END IF;
    SELECT * INTO stored FROM intake._site s WHERE s.name = site;
    PERFORM intake._require_site_owner(stored);
    UPDATE intake._site s SET stale_after = stale_after WHERE s.id = stored.id AND s.stale_after <> stale_after;
    INSERT INTO intake._check (site_id, round, routes, started_at)
    VALUES (stored.id, date_bin((resolved ->> 'round')::interval, moment, 'epoch'), ARRAY(
        SELECT DISTINCT unnest(routes) ORDER BY 1), moment)
    RETURNING id INTO started;
    RETURN started;
END
$$;

COMMENT ON FUNCTION intake.start_check
IS 'Notes that a site is about to be pinged, which leaves it unconfirmed until the pings are recorded.';

CREATE OR REPLACE FUNCTION intake.record_ping(
    check_id bigint, route text, result text, detail text DEFAULT NULL, latency interval DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    started intake._check;
BEGIN
    SELECT * INTO started FROM intake._check c WHERE c.id = check_id AND route = ANY (c.routes);
    IF NOT FOUND THEN
        PERFORM intake._fail('undefined_object',
            format('there is no check %s with a route %s', quote_nullable(check_id), quote_nullable(route)),
            'Pass what intake.start_check returned, and one of the routes that it was given.');
    ELSIF result IS NULL OR result <> ALL (enum_range(NULL::intake._ping_result)::text[]) THEN
        PERFORM intake._fail('invalid_parameter_value', format('unknown result %s', quote_nullable(result)),
            'Give ok, problem or timeout.');
    END IF;
    PERFORM intake._require_site_owner(s) FROM intake._site s WHERE s.id = started.site_id;
    INSERT INTO intake._ping VALUES (check_id, route, result::intake._ping_result, left(detail, 1000), latency)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

COMMENT ON FUNCTION intake.record_ping IS 'Records what one route of a check found. The first report stands.';

CREATE OR REPLACE FUNCTION intake.drop_site(site text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._require_site_owner(s) FROM intake._site s WHERE s.name = site;
    DELETE FROM intake._site s WHERE s.name = site;
    RETURN FOUND;
END
$$;

COMMENT ON FUNCTION intake.drop_site IS 'Forgets a site and its checks. Returns whether there was one.';

CREATE VIEW intake._judged_check AS
SELECT c.id, c.site_id, c.round, c.started_at, j.*
FROM intake._check c, LATERAL (
    SELECT CASE WHEN bool_or(p.result = 'problem') THEN 'problem'
            WHEN count(*) FILTER (WHERE p.result = 'ok') = count(*) THEN 'reachable' ELSE 'unconfirmed' END AS status,
        jsonb_object_agg(r.route, coalesce(p.result::text, 'unfinished')) AS routes,
        string_agg(r.route || ': ' || p.detail, '; ' ORDER BY r.route) AS detail, max(p.latency) AS latency,
        coalesce(bool_or(p.result = 'timeout'), false) AS has_timeout
    FROM unnest(c.routes) r(route) LEFT JOIN LATERAL (
        SELECT * FROM intake._ping l WHERE (l.check_id, l.route) = (c.id, r.route) OFFSET 0) p ON true
) j;

CREATE OR REPLACE VIEW intake.checks AS
SELECT s.name AS site, c.round, c.status, c.started_at AS checked_at, c.routes, c.detail, c.latency
FROM intake._site s, LATERAL (SELECT max(a.id) FROM intake._check a WHERE a.site_id = s.id GROUP BY a.round) latest(id)
JOIN intake._judged_check c ON c.id = latest.id;

COMMENT ON VIEW intake.checks IS 'Each site in each round, as the round''s latest attempt found it.';

CREATE OR REPLACE VIEW intake.site_status AS
SELECT s.name AS site, CASE WHEN a.is_stale THEN 'unconfirmed' ELSE c.status END AS status, c.started_at AS checked_at,
    c.routes,
    CASE WHEN a.is_stale THEN 'the last check is too old to trust' ELSE c.detail END AS detail,
    v.status AS last_confirmed, v.started_at AS last_confirmed_at
FROM intake._site s
CROSS JOIN LATERAL (SELECT * FROM intake._judged_check l WHERE l.site_id = s.id ORDER BY l.id DESC LIMIT 1) c
CROSS JOIN LATERAL (SELECT c.started_at < intake._now() - s.stale_after) a(is_stale)
LEFT JOIN LATERAL (
    SELECT * FROM intake._judged_check l WHERE l.site_id = s.id AND l.status <> 'unconfirmed'
    ORDER BY l.id DESC LIMIT 1) v ON true;

COMMENT ON VIEW intake.site_status
IS 'Each site: reachable, problem or unconfirmed, with each route''s result and the last confirmed verdict.';

COMMENT ON TYPE intake.figure IS 'A share, with the cases that are left out of it because nothing is known of them.';

CREATE OR REPLACE FUNCTION intake.figures_between(since timestamptz, until timestamptz DEFAULT 'infinity')
RETURNS SETOF intake.figure
LANGUAGE sql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH timeouts AS (
        SELECT (SELECT v.status = 'problem' FROM intake._judged_check v
            WHERE v.site_id = c.site_id AND v.id > c.id AND v.status <> 'unconfirmed' ORDER BY v.id LIMIT 1) AS holds
        FROM intake._judged_check c
        WHERE c.started_at >= since AND c.started_at < until AND c.status = 'unconfirmed' AND c.id IN (
            SELECT DISTINCT ON (t.site_id, t.round) t.id
            FROM intake._check t JOIN intake._ping p ON p.check_id = t.id AND p.result = 'timeout'
            ORDER BY t.site_id, t.round, t.id DESC)
    ), failures AS (
        -- The first audit after a failure, since a later one may follow the repair.
        SELECT f.kind, nullif(intake._impact(a.missing + a.unpublished, a.unreadable, true), 'unknown') AS impact,
            a.id IS NULL AS is_unaudited
        FROM intake._failure f LEFT JOIN LATERAL (
            SELECT * FROM intake._audit l WHERE (l.job_id, l.partition) = (f.job_id, f.partition)
                AND l.audited_at >= f.failed_at ORDER BY l.audited_at LIMIT 1
        ) a ON true
        WHERE f.failed_at >= since AND f.failed_at < until
    ), counts(figure, kind, part, whole, total) AS (
        SELECT 'timeouts_confirmed', NULL, count(*) FILTER (WHERE holds), count(holds), count(*) FROM timeouts
        UNION ALL (
            SELECT 'failures_with_loss', kind, count(*) FILTER (WHERE impact = 'loss'), count(impact), count(*)
            FROM failures GROUP BY kind ORDER BY kind)
        UNION ALL SELECT 'failures_unaudited', NULL, count(*) FILTER (WHERE is_unaudited), count(*), count(*)
        FROM failures
    )
    SELECT figure, kind, part, whole, round(part::numeric / nullif(whole, 0), 4), total - whole FROM counts
$$;

COMMENT ON FUNCTION intake.figures_between
IS 'Of a period: the timeouts that proved problems, the failures with loss by kind, and those with no audit.';

CREATE OR REPLACE VIEW intake.figures AS
SELECT p.period, f.*
FROM unnest('{1 day,7 days,30 days}'::interval[]) p(period), intake.figures_between(intake._now() - p.period) f;

COMMENT ON VIEW intake.figures IS 'intake.figures_between for the last day, week and 30 days.';

CREATE OR REPLACE VIEW intake.alerts AS
WITH failures AS (
    SELECT job, impact, count(*) AS partitions, min(partition) AS example, sum(missing) AS missing,
        sum(unpublished) AS unpublished
    FROM intake.open_failures GROUP BY job, impact
), alerts(place, weight, severity, subject, name, message) AS (
    SELECT 1, missing + unpublished, 'problem', 'job', job,
        format('%s missing and %s unpublished in %s partition(s)', missing, unpublished, partitions)
    FROM failures WHERE impact = 'loss'
    UNION ALL
    SELECT 2, 0, 'problem', 'job', job, format('run %s is %s: %s', last_run, last_outcome, last_reason)
    FROM intake.backlog WHERE last_outcome IN ('failed', 'abandoned')
    UNION ALL
    SELECT 3, deferred_in_a_row, CASE WHEN deferred_in_a_row >= 3 THEN 'problem' ELSE 'notice' END, 'job', job,
        format('%s run(s) in a row were deferred: %s', deferred_in_a_row, last_reason)
    FROM intake.backlog WHERE last_outcome = 'deferred'
    UNION ALL
    SELECT 4, count(*), 'problem', 'job', job, format('%s absent case(s) are held back as implausible', count(*))
    FROM intake.cases WHERE held GROUP BY job
    UNION ALL
    SELECT 5, 0, CASE status WHEN 'problem' THEN 'problem' ELSE 'unknown' END, 'site', site,
        coalesce(detail, 'its check has not finished')
    FROM intake.site_status WHERE status <> 'reachable'
    UNION ALL
    SELECT 4, partitions, CASE impact WHEN 'unknown' THEN 'unknown' ELSE 'notice' END, 'job', job,
        format('%s partition(s) failed, such as "%s", %s', partitions, example,
            CASE impact WHEN 'unknown' THEN 'with no audit since' ELSE 'and lost nothing' END)
    FROM failures WHERE impact <> 'loss'
    UNION ALL
    SELECT 6, 0, 'notice', 'job', job, format('run %s is %s: %s', last_run, last_outcome, last_reason)
    FROM intake.backlog WHERE last_outcome IN ('stopped', 'incomplete')
    UNION ALL
    SELECT 6, r.rejected, 'notice', 'job', b.job,
        format('run %s set aside %s of %s record(s); see intake.rejects', r.id, r.rejected, r.fetched)
    FROM intake.backlog b JOIN intake.runs r ON r.id = b.last_run WHERE r.rejected > 0
    UNION ALL
    SELECT 7, 0, 'notice', 'source', source,
        format('blocked until %s: %s', date_trunc('second', blocked_until), blocked_reason)
    FROM intake.sources WHERE blocked_until IS NOT NULL
    UNION ALL
    SELECT 2, o.backlog, m.severity, 'sink', coalesce(o.sink, '(none)'), m.message
    FROM intake.outbox_status o, LATERAL (VALUES
        (o.dead > 0, 'problem', format('%s dead letter(s) hold back their keys', o.dead)),
        (o.down, 'problem', format('it is down, with %s event(s) waiting: %s', o.backlog, o.last_error)),
        (o.sink IS NOT NULL AND o.dead = 0 AND NOT o.down
            AND o.oldest_emitted_at < intake._now() - interval '5 minutes', 'problem',
            format('%s event(s) are waiting, since %s', o.backlog, date_trunc('second', o.oldest_emitted_at))),
        (o.sink IS NULL, 'notice',
            format('no sink takes %s event(s) of: %s', o.backlog, array_to_string(o.topics[1:10], ', ')))
    ) m(holds, severity, message) WHERE m.holds
)
SELECT row_number() OVER (ORDER BY array_position('{problem,unknown,notice}', severity), place, weight DESC, name)
        AS rank,
    severity, subject, name, message
FROM alerts ORDER BY rank;

COMMENT ON VIEW intake.alerts IS 'What needs a look, worst first: each problem, then what is unknown, then notices.';

CREATE VIEW intake._sample(metric, labels, value) AS
SELECT m.name, jsonb_build_object('job_name', b.job), m.value::numeric
FROM intake.backlog b, LATERAL (VALUES
    ('partitions', b.partitions), ('partitions_unfinished', b.unfinished), ('partitions_failed', b.failed),
    ('followup_owed', b.followup_owed::integer), ('runs_deferred_in_a_row', b.deferred_in_a_row),
    ('last_completed_timestamp_seconds', extract(epoch FROM b.last_completed_at))) m(name, value)
UNION ALL
SELECT 'last_run_outcome', jsonb_build_object('job_name', b.job, 'outcome', o), (b.last_outcome = o::text)::integer
FROM intake.backlog b, unnest(enum_range(NULL::intake._outcome)) o
UNION ALL
SELECT 'last_run_records', jsonb_build_object('job_name', b.job, 'result', m.name), m.value
FROM intake.backlog b JOIN intake._run r ON r.id = b.last_run, LATERAL (VALUES
    ('inserted', r.inserted), ('updated', r.updated), ('unchanged', r.unchanged), ('duplicate', r.duplicates),
    ('rejected', r.rejected)) m(name, value)
UNION ALL
SELECT 'open_failures', jsonb_build_object('job_name', j.name, 'impact', i), count(f.job)
FROM intake._job j CROSS JOIN unnest('{loss,unknown,none}'::text[]) i
LEFT JOIN intake.open_failures f ON (f.job, f.impact) = (j.name, i) GROUP BY j.name, i
UNION ALL
SELECT m.name, jsonb_build_object('job_name', a.job, 'partition', a.partition), m.value
FROM intake.audits a JOIN intake.partitions p USING (job, partition) LEFT JOIN intake.open_failures f
    USING (job, partition), LATERAL (VALUES
    ('audit_missing', CASE WHEN f.impact IS DISTINCT FROM 'unknown' THEN a.missing END),
    ('audit_unpublished', CASE WHEN f.impact IS DISTINCT FROM 'unknown' THEN a.unpublished END),
    ('audit_timestamp_seconds', extract(epoch FROM a.audited_at))) m(name, value)
WHERE a.newest
UNION ALL
SELECT 'site_status', jsonb_build_object('site', s.site, 'status', v), (s.status = v)::integer
FROM intake.site_status s, unnest('{reachable,problem,unconfirmed}'::text[]) v
UNION ALL
SELECT 'site_checked_timestamp_seconds', jsonb_build_object('site', site), extract(epoch FROM checked_at)
FROM intake.site_status
UNION ALL
SELECT 'cases', jsonb_build_object('job_name', job, 'state', state), count(*) FROM intake.cases GROUP BY job, state
UNION ALL
SELECT 'cases_held', jsonb_build_object('job_name', job), count(*) FILTER (WHERE held) FROM intake.cases GROUP BY job
UNION ALL
SELECT 'source_blocked', jsonb_build_object('source', source), (blocked_until IS NOT NULL)::integer FROM intake.sources
UNION ALL
SELECT 'budget_remaining', jsonb_build_object('source', source, 'path', coalesce(path, '')), remaining
FROM intake.budgets
UNION ALL
SELECT 'permit_waiters', jsonb_build_object('permit', permit), waiters FROM intake.permits
UNION ALL
SELECT m.name, jsonb_build_object('sink', coalesce(o.sink, '')), m.value FROM intake.outbox_status o, LATERAL (VALUES
    ('outbox_backlog', o.backlog), ('outbox_held', o.held), ('outbox_dead_letters', o.dead),
    ('outbox_delivered_total', o.delivered),
    ('outbox_sink_down', o.down::integer), ('outbox_relay_active', (o.relay IS NOT NULL)::integer),
    ('outbox_oldest_timestamp_seconds', extract(epoch FROM o.oldest_emitted_at))) m(name, value);

CREATE OR REPLACE FUNCTION intake.metrics() RETURNS text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH lines AS (
        SELECT s.metric, format(E'intake_%s{%s} %s\n', s.metric, (
            SELECT string_agg(format('%s="%s"', l.key,
                replace(replace(replace(l.value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n')), ',' ORDER BY l.key)
            FROM jsonb_each_text(s.labels) l), trim_scale(s.value)) AS line
        FROM intake._sample s WHERE s.value IS NOT NULL
    )
    SELECT coalesce(string_agg(format(E'# HELP intake_%1$s %2$s\n# TYPE intake_%1$s %3$s\n%4$s', m.metric, m.help,
        CASE WHEN m.metric LIKE '%total' THEN 'counter' ELSE 'gauge' END, l.lines), '' ORDER BY m.metric), '')
    FROM (SELECT metric, string_agg(line, '' ORDER BY line) AS lines FROM lines GROUP BY metric) l JOIN (VALUES
        ('partitions', 'Partitions of the job.'),
        ('partitions_unfinished', 'Partitions that are new, half read or failed.'),
        ('partitions_failed', 'Partitions whose last read failed.'),
        ('followup_owed', 'Whether the follow-up is owed.'),
        ('runs_deferred_in_a_row', 'Runs that were deferred since one last began.'),
        ('last_completed_timestamp_seconds', 'When all partitions were last complete.'),
        ('last_run_outcome', 'Whether the newest run, repairs aside, has this outcome.'),
        ('last_run_records', 'Records of the newest run, repairs aside.'),
        ('open_failures', 'Partitions that still fail or have loss.'),
        ('audit_missing', 'Listed keys that are not stored.'),
        ('audit_unpublished', 'Listed keys that are stored and not shown to users.'),
        ('audit_timestamp_seconds', 'When the partition was last audited.'),
        ('site_status', 'Whether the site has this status.'),
        ('site_checked_timestamp_seconds', 'When the site was last checked.'),
        ('cases', 'Tracked cases.'),
        ('cases_held', 'Absent cases that are held back as implausible.'),
        ('source_blocked', 'Whether the source has blocked us.'),
        ('budget_remaining', 'Requests that are left today.'),
        ('permit_waiters', 'Sessions in line for the permit.'),
        ('outbox_backlog', 'Events that the sink has yet to get. With no sink, those that none takes.'),
        ('outbox_held', 'Events that failed, or wait behind one that did.'),
        ('outbox_dead_letters', 'Events that were refused too often.'),
        ('outbox_delivered_total', 'Events that were delivered.'),
        ('outbox_sink_down', 'Whether the sink is down.'),
        ('outbox_relay_active', 'Whether a relay has the sink.'),
        ('outbox_oldest_timestamp_seconds', 'When the oldest event of the backlog was emitted.')
    ) m(metric, help) USING (metric)
$$;

COMMENT ON FUNCTION intake.metrics
IS 'The state of everything, in the text format of Prometheus. What is not known has no sample.';

COMMENT ON TYPE intake.pruned IS 'How many rows of one kind of history were deleted.';

CREATE OR REPLACE FUNCTION intake.prune(older_than interval DEFAULT '90 days') RETURNS SETOF intake.pruned
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := intake._now() - older_than;
    jobs integer[] := ARRAY(SELECT j.id FROM intake._job j WHERE intake._caller_acts_for(j.owner));
    deleted bigint;
BEGIN
    PERFORM intake._reap_runs(job) FROM unnest(jobs) job;

    -- The newest run, open failure, audit, check and verdict are the present, however old.
    DELETE FROM intake._run r WHERE r.job_id = ANY (jobs) AND r.finished_at < cutoff AND EXISTS (
        SELECT FROM intake._run n WHERE n.job_id = r.job_id AND n.id > r.id AND (r.is_repair OR NOT n.is_repair));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('runs'::text, deleted);

    DELETE FROM intake._failure f WHERE f.job_id = ANY (jobs) AND f.failed_at < cutoff
      AND (f.resolved_at IS NOT NULL OR EXISTS (
          SELECT FROM intake._failure n WHERE (n.job_id, n.partition) = (f.job_id, f.partition) AND n.id > f.id));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('failures'::text, deleted);

    DELETE FROM intake._partition p WHERE p.job_id = ANY (jobs) AND p.unlisted_at < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('unlisted partitions'::text, deleted);

    DELETE FROM intake._case_event e WHERE e.job_id = ANY (jobs) AND e.happened_at < cutoff;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('case events'::text, deleted);

    -- One that a case still rests on is kept, so that it is known if it comes again.
    DELETE FROM intake._correction c WHERE c.job_id = ANY (jobs) AND c.recorded_at < cutoff AND NOT EXISTS (
        SELECT FROM intake._case k WHERE (k.job_id, k.key, k.corrected_on) = (c.job_id, c.key, c.published_on));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('corrections'::text, deleted);

    DELETE FROM intake._case_request q WHERE q.job_id = ANY (jobs) AND q.asked_at < cutoff AND NOT EXISTS (
        SELECT FROM intake._job j
        JOIN intake._job t ON t.name = j.settings ->> 'each_case' JOIN intake._case k ON k.job_id = t.id
        WHERE j.id = q.job_id AND k.key = q.key AND k.state IN ('active', 'suspected'));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('case requests'::text, deleted);

    DELETE FROM intake._audit a WHERE a.job_id = ANY (jobs) AND a.audited_at < cutoff
      AND (NOT a.is_newest OR NOT EXISTS (
          SELECT FROM intake._partition p
          WHERE (p.job_id, p.name) = (a.job_id, a.partition) AND p.unlisted_at IS NULL));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('audits'::text, deleted);

    DELETE FROM intake._check c USING intake._site s
    WHERE s.id = c.site_id AND intake._caller_acts_for(s.owner) AND c.started_at < cutoff
      AND c.id < (SELECT max(n.id) FROM intake._check n WHERE n.site_id = s.id)
      AND c.id IS DISTINCT FROM (
          SELECT v.id FROM intake._judged_check v WHERE v.site_id = s.id AND v.status <> 'unconfirmed'
          ORDER BY v.id DESC LIMIT 1);
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('checks'::text, deleted);

    -- Events have no owner, so only a superuser gives up on those that no sink takes.
    DELETE FROM intake._event e WHERE intake._caller_acts_for(NULL) AND e.emitted_at < cutoff
      AND NOT EXISTS (SELECT FROM intake._owed_event o WHERE o.id = e.id);
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN NEXT ('events with no sink'::text, deleted);
END
$$;

COMMENT ON FUNCTION intake.prune
IS 'Deletes the old history of what the caller owns. A run takes its pages, probes and rejects with it.';

CREATE FUNCTION intake._store_job(job text, target regclass, key text[], columns jsonb, settings jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stored intake._job;
BEGIN
    PERFORM intake._require_name('job', job);
    settings := coalesce(nullif(settings, 'null'), '{}');
    PERFORM intake._settings('job', settings);
    IF NOT EXISTS (SELECT FROM intake._job j WHERE j.name = job) THEN
        INSERT INTO intake._job (name, owner, settings) VALUES (job, pg_get_userbyid(intake._caller()), settings)
        ON CONFLICT DO NOTHING;
    END IF;
    stored := intake._own_job(job);
    IF target IS NULL THEN
        DELETE FROM intake._output o WHERE o.job_id = stored.id;
        DELETE FROM intake._partition p WHERE p.job_id = stored.id AND stored.target_name IS NOT NULL;
    ELSE
        -- Its cases were those of the old table.
        DELETE FROM intake._tracker t USING intake._output o
        WHERE t.job_id = stored.id AND (o.job_id, o.name) = (stored.id, '') AND o.target <> target;
        PERFORM intake._store_output(stored.id, '', target, key, columns, settings);
        IF stored.target_name IS NULL THEN
            PERFORM intake.define_partitions(job);
        END IF;
    END IF;
    UPDATE intake._job j SET (target_name, settings) = (target::text, settings)
    WHERE j.id = stored.id AND (j.target_name, j.settings) IS DISTINCT FROM (target::text, settings);
END
$$;

CREATE OR REPLACE FUNCTION intake.define_job(
    job text, target regclass, key text[] DEFAULT NULL, columns jsonb DEFAULT NULL, settings jsonb DEFAULT NULL
) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._validate_output(target, '[]', key, columns, settings) WHERE target IS NOT NULL;
    SELECT intake._store_job(job, target, key, columns, settings);
$$;

COMMENT ON FUNCTION intake.define_job IS 'Creates or changes a job: a target table with the arguments of an upsert.';

CREATE FUNCTION intake._validate_definition(job text) RETURNS SETOF text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_runnable(intake._own_job(job));
    SELECT intake._tracker_of(o.target) FROM intake._own_job(job) j JOIN intake._output o ON o.job_id = j.id
    UNION SELECT unnest(ARRAY[j.settings ->> 'each_case', j.settings ->> 'corrects']) FROM intake._own_job(job) j
    EXCEPT SELECT NULL;
$$;

CREATE OR REPLACE FUNCTION intake.check_job(job text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._require_labels(tracker) FROM intake._validate_definition(job) tracker
$$;

COMMENT ON FUNCTION intake.check_job IS 'Raises the error that start_run would, and starts nothing.';

CREATE FUNCTION intake._start_run(job text, settings jsonb) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned intake._job := intake._own_job(job);
    moment timestamptz := intake._now();
    run bigint;
BEGIN
    PERFORM intake._reap_runs(owned.id);
    PERFORM intake._forget_old_details(owned.id);
    PERFORM intake._watch_connection();
    INSERT INTO intake._run (job_id, pid, is_repair, followup, started_at, seen_at)
    VALUES (owned.id, pg_backend_pid(), intake._settings('run', settings) -> 'repair' = 'true',
        CASE WHEN owned.settings -> 'followup' = 'true' THEN 'not_reached' ELSE 'none' END::intake._followup, moment,
            moment)
    RETURNING id INTO run;
    IF owned.settings ->> 'each_case' IS NOT NULL THEN
        PERFORM intake._open_case_groups(intake._running(run));
    END IF;
    PERFORM pg_advisory_lock(intake._lock_class('run'), intake._lock_key(run));
    RETURN run;
END
$$;

CREATE OR REPLACE FUNCTION intake.start_run(job text, settings jsonb DEFAULT NULL) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake.check_job(job);
    SELECT intake._start_run(job, settings);
$$;

COMMENT ON FUNCTION intake.start_run IS 'Starts a run, which lives no longer than this session.';

CREATE FUNCTION intake._judge_run(own intake._own_run, OUT outcome intake._outcome, OUT reason text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run intake._run := own.run;
    open_claim text := (SELECT min(p.name) FROM intake._partition p WHERE p.claimed_by = run.id);
    rival bigint := (
        SELECT min(p.claimed_by) FROM intake._partition p WHERE p.job_id = run.job_id AND p.claimed_by <> run.id);
    untaken text := (intake._next_partition(own)).name;
BEGIN
    IF run.followup = 'failed' THEN
        outcome := 'failed';
    ELSIF run.partitions_failed > 0 THEN
        outcome := 'incomplete';
        reason := intake._describe_failures(run);
    ELSIF open_claim IS NOT NULL THEN
        outcome := 'incomplete';
        reason := format('partition "%s" is still open', open_claim);
    ELSIF untaken IS NOT NULL THEN
        outcome := 'incomplete';
        reason := format('partition "%s" is due and was not taken', untaken);
    ELSIF rival IS NOT NULL AND NOT run.has_begun THEN
        outcome := 'deferred';
        reason := format('run %s holds the partitions that are due', rival);
    ELSIF NOT run.is_repair AND EXISTS (SELECT FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.state = 'failed' AND p.unlisted_at IS NULL AND NOT p.is_final
          AND p.claimed_by IS NULL)
    THEN
        outcome := 'incomplete';
        reason := 'a partition failed in another run';
    ELSE
        outcome := 'completed';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION intake.finish_run(run bigint, outcome text DEFAULT NULL, reason text DEFAULT NULL) RETURNS intake.runs
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    own intake._own_run := intake._running(run);
    judged record := intake._judge_run(own);
    guard text := intake._guard_reason(run);
BEGIN
    IF outcome NOT IN ('completed', 'incomplete', 'deferred', 'stopped', 'failed') THEN
        PERFORM intake._fail('invalid_parameter_value', format('a run cannot be finished as "%s"', outcome),
            'Give completed, incomplete, deferred, stopped or failed, or NULL to let the record decide.');
    ELSIF outcome = 'completed' AND judged.outcome <> 'completed' THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('run %s is not completed: %s', run, coalesce(judged.reason, (own.run).reason)),
            'Finish its partitions first, or pass NULL as the outcome.');
    ELSIF outcome IS NULL AND guard IS NOT NULL
        AND (judged.outcome <> 'completed' OR (own.run).followup = 'not_reached')
    THEN
        outcome := 'stopped';
        reason := coalesce(reason, guard);
    ELSIF outcome IS NULL THEN
        outcome := judged.outcome;
        reason := coalesce(reason, judged.reason);
    END IF;
    IF outcome IN ('deferred', 'stopped') THEN
        outcome := CASE WHEN (own.run).has_begun THEN 'stopped' ELSE 'deferred' END;
        reason := nullif(concat_ws('; ', reason, intake._describe_failures(own.run)), '');
    END IF;

    UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL WHERE p.claimed_by = run;
    UPDATE intake._run r
    SET outcome = outcome::intake._outcome, reason = left(nullif(concat_ws('; ', reason, r.reason), ''), 4000),
        finished_at = intake._now(),
        followup = CASE WHEN r.followup = 'not_reached' AND outcome = 'completed' AND NOT intake._owes_followup(own.job)
            THEN 'none' ELSE r.followup END
    WHERE r.id = run;
    PERFORM intake._save_batch_sizes((own.job).id);
    IF outcome = 'completed' AND NOT (own.run).is_repair AND intake._all_complete((own.job).id) THEN
        UPDATE intake._job j SET completed_at = intake._now() WHERE j.id = (own.job).id;
    END IF;

    IF (own.run).pid = pg_backend_pid() THEN
        -- Kept to the end of the transaction, or the run would look abandoned until the commit.
        PERFORM pg_advisory_xact_lock(intake._lock_class('run'), intake._lock_key(run));
        PERFORM pg_advisory_unlock(intake._lock_class('run'), intake._lock_key(run));
        PERFORM intake._give_up_permit(own.settings ->> 'permit', 'turn');
        IF (own.run).has_lease THEN
            RESET idle_session_timeout;
            RESET idle_in_transaction_session_timeout;
        END IF;
    END IF;
    RETURN (SELECT r FROM intake.runs r WHERE r.id = run);
END
$$;

COMMENT ON FUNCTION intake.finish_run IS 'Ends a run and frees its claims. It cannot be called completed unless it is.';

CREATE FUNCTION intake._next_partition(own intake._own_run) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    run intake._run := own.run;
    refresh_every interval := own.settings ->> 'refresh_every';
    due intake._partition;
BEGIN
    IF run.is_repair THEN
        RETURN intake._next_repair(run);
    END IF;
    SELECT * INTO due FROM intake._partition p
    WHERE p.job_id = run.job_id AND p.unlisted_at IS NULL AND p.state IN ('open', 'new') AND p.claimed_by IS NULL
    ORDER BY p.state, p.place LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        SELECT * INTO due FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.unlisted_at IS NULL AND p.state = 'failed' AND NOT p.is_final
          AND p.claimed_by IS NULL
          AND p.settled_at < run.started_at
        ORDER BY p.settled_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    IF NOT FOUND THEN
        SELECT * INTO due FROM intake._partition p
        WHERE p.job_id = run.job_id AND p.unlisted_at IS NULL AND p.state = 'complete' AND NOT p.is_final
          AND p.claimed_by IS NULL
          AND p.settled_at < run.started_at - coalesce(refresh_every, '0') AND p.completed_at < run.started_at
          AND intake._refresh_interval(p.version, refresh_every) IS NOT NULL
        ORDER BY p.settled_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    END IF;
    RETURN due;
END
$$;

CREATE OR REPLACE FUNCTION intake.claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 1 AS $$
DECLARE
    own intake._own_run := intake._running(run);
    claimed intake._partition;
BEGIN
    IF intake._guard_reason(run) IS NOT NULL THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM intake._run r WHERE r.job_id = (own.job).id AND r.outcome = 'running' AND r.id <> run) THEN
        PERFORM intake._reap_runs((own.job).id);
    END IF;
    claimed := intake._next_partition(own);
    IF claimed.id IS NULL THEN
        RETURN;
    END IF;
    -- What is lost may lie on a page that was read before the audit.
    IF (own.run).is_repair AND (claimed.state = 'complete' OR claimed.pass_started_at < (
        SELECT a.audited_at FROM intake._audit a
        WHERE (a.job_id, a.partition) = (claimed.job_id, claimed.name) AND a.is_newest))
    THEN
        PERFORM intake._reset_partitions(claimed.job_id, ARRAY[claimed.id]);
        claimed.checkpoint := NULL;
    END IF;
    IF claimed.checkpoint IS NULL THEN
        claimed.pass_started_at := intake._now();
        claimed.pass_version := claimed.version;
        claimed.records_by_output := '{}';
        DELETE FROM intake._listing l WHERE l.partition_id = claimed.id;
    END IF;
    UPDATE intake._partition p
    SET claimed_by = run, nonce = gen_random_uuid(), failures = 0, failures_in_a_row = 0,
        (pass_started_at, pass_version, records_by_output)
            = (claimed.pass_started_at, claimed.pass_version, claimed.records_by_output)
    WHERE p.id = claimed.id RETURNING * INTO claimed;
    UPDATE intake._run r SET has_begun = true WHERE r.id = run AND NOT r.has_begun;
    RETURN NEXT (claimed.name, intake._token(claimed), claimed.checkpoint, claimed.variables)::intake.claim;
END
$$;

COMMENT ON FUNCTION intake.claim_partition IS 'Claims the next partition that is due; no row when there is none.';

CREATE FUNCTION intake._settle(claimed intake._partition) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := intake._now();
    own intake._own_run := intake._running(claimed.claimed_by);
    is_by_case boolean := own.settings ->> 'each_case' IS NOT NULL;
BEGIN
    IF claimed.failures > 0 THEN
        UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL WHERE p.id = claimed.id;
        RETURN 'failed';
    ELSIF is_by_case AND EXISTS (SELECT FROM intake._owed(own, claimed, 1)) THEN
        UPDATE intake._partition p SET claimed_by = NULL, nonce = NULL, state = 'open', checkpoint = '{}'
        WHERE p.id = claimed.id;
        RETURN 'open';
    END IF;
    -- Pages read before the window had settled may be out of date, so the whole pass must come after.
    UPDATE intake._partition p
    SET state = CASE WHEN p.version IS DISTINCT FROM p.pass_version THEN 'new'
        ELSE 'complete' END::intake._partition_state,
        is_final = coalesce(p.pass_started_at >= p.final_after, false)
            AND p.version IS NOT DISTINCT FROM p.pass_version,
        -- Going back for a few cases must not put off the next whole pass.
        settled_at = CASE WHEN is_by_case THEN p.pass_started_at ELSE moment END,
        completed_at = moment, checkpoint = NULL, claimed_by = NULL, nonce = NULL
    WHERE p.id = claimed.id;
    DELETE FROM intake._listing l WHERE l.partition_id = claimed.id;
    UPDATE intake._failure f SET resolved_at = moment
    WHERE (f.job_id, f.partition) = (claimed.job_id, claimed.name) AND f.resolved_at IS NULL;
    UPDATE intake._run r SET partitions_completed = r.partitions_completed + 1, seen_at = moment
    WHERE r.id = claimed.claimed_by;
    UPDATE intake._job j SET completions = j.completions + 1 WHERE j.id = claimed.job_id;
    RETURN 'complete';
END
$$;

CREATE OR REPLACE FUNCTION intake.complete_partition(token text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    IF claimed.id IS NULL THEN
        RETURN 'stale';
    ELSIF claimed.failures = 0 AND EXISTS (SELECT FROM intake._listing l WHERE l.partition_id = claimed.id) THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('partition "%s" has rows to replace', claimed.name),
            'End it with intake.apply_page(token, ''[]'', last => true), which deletes them under the permit.');
    END IF;
    RETURN intake._settle(claimed);
END
$$;

COMMENT ON FUNCTION intake.complete_partition
IS 'Ends a claim. Returns complete, or failed if it had any failure, open if cases are owed, or stale.';

CREATE FUNCTION intake._begin_page(token text, last boolean, variables jsonb, also text[], is_case boolean)
RETURNS intake._admission
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
    turn intake.verdict := ('stale', NULL, 'the token is no longer current');
    refusal intake.page_result;
    outputs intake._page_output[];
BEGIN
    PERFORM intake._require_variables(variables);
    IF claimed.id IS NOT NULL THEN
        own := CASE WHEN is_case THEN intake._asking_run(claimed) ELSE intake._running(claimed.claimed_by) END;
        outputs := ARRAY(
            SELECT (o.name, o.target, o.key, o.columns, (own.job).settings - 'replace' || o.settings,
                claimed.variables || coalesce(variables, '{}'),
                CASE WHEN is_case THEN 0 ELSE coalesce((claimed.records_by_output ->> o.name)::bigint, 0) END,
                o.batch_size, array_position(also, nullif(o.name, '')),
                jsonb_typeof(o.settings -> 'replace') IS NOT DISTINCT FROM 'array',
                tracker, CASE WHEN tracker IS NOT NULL THEN intake._page_tracking(tracker) END)::intake._page_output
            FROM intake._output o, intake._tracker_of(o.target) tracker
            WHERE o.job_id = claimed.job_id AND (o.name = '' OR o.name = ANY (also))
            ORDER BY o.name <> '', o.place);
        IF cardinality(outputs) <> cardinality(also) + 1 THEN
            PERFORM intake._fail('undefined_object',
                format('also must name tables of job "%s", each once, and names: %s', (own.job).name,
                    array_to_string(also, ', ')),
                'Define each with intake.define_also.');
        END IF;
        turn := intake._take_turn(own);
    END IF;
    IF turn.action <> 'continue' THEN
        SELECT turn.action, turn.wait, turn.reason, false INTO refusal;
        RETURN (refusal, NULL::intake._page_output[], false, NULL::text);
    END IF;
    PERFORM intake._hold_for_transaction(own.settings);
    RETURN (NULL::intake.page_result, outputs, is_case OR last AND claimed.failures = 0, own.settings ->> 'each_case');
END
$$;

CREATE FUNCTION intake._end_page(
    token text, checkpoint jsonb, last boolean, outputs intake._page_output[], writes intake._write[], deleted bigint,
    took interval, strain jsonb
) RETURNS intake.page_result LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run := intake._running(claimed.claimed_by);
    result intake.page_result;
    page_number bigint;
    pace intake.verdict;
BEGIN
    SELECT 'continue', NULL, NULL, true, NULL, sum(w.received), sum(w.inserted), sum(w.updated), sum(w.unchanged),
        sum(w.duplicates),
        sum(w.rejected), deleted, sum(w.batches), sum(w.timeouts), '{}'
    INTO result FROM unnest(writes) w;
    FOR i IN 1 .. cardinality(writes) LOOP
        IF writes[i].rejected > 0 THEN
            PERFORM intake._keep_rejects(claimed, outputs[i], writes[i].rejects);
        END IF;
        result.unknown_fields := result.unknown_fields || CASE WHEN i = 1 THEN writes[i].unknown_fields
            ELSE ARRAY(SELECT outputs[i].name || '.' || f FROM unnest(writes[i].unknown_fields) f) END;
        IF claimed.failures = 0 THEN
            claimed.records_by_output := claimed.records_by_output
                || jsonb_build_object(outputs[i].name, outputs[i].records_before + writes[i].received);
        END IF;
    END LOOP;

    IF last THEN
        PERFORM intake._settle(claimed);
    ELSE
        -- After a failure the checkpoint stays, so that the next run reads what was missed.
        UPDATE intake._partition p
        SET nonce = gen_random_uuid(), records_by_output = claimed.records_by_output,
            state = CASE WHEN p.failures = 0 THEN 'open' ELSE p.state END,
            checkpoint = CASE WHEN p.failures = 0 THEN coalesce(checkpoint, p.checkpoint) ELSE p.checkpoint END
        WHERE p.id = claimed.id RETURNING intake._token(p) INTO result.token;
    END IF;
    UPDATE intake._run r
    SET pages = r.pages + (result.received > 0)::integer, inserted = r.inserted + result.inserted,
        updated = r.updated + result.updated,
        unchanged = r.unchanged + result.unchanged, duplicates = r.duplicates + result.duplicates,
        rejected = r.rejected + result.rejected,
        deleted = r.deleted + deleted, seen_at = intake._now(),
        unknown_fields = CASE WHEN r.unknown_fields @> result.unknown_fields THEN r.unknown_fields
            ELSE ARRAY(
                SELECT DISTINCT left(f, 200) FROM unnest(r.unknown_fields || result.unknown_fields) f
                ORDER BY 1 LIMIT 1000) END
    WHERE r.id = claimed.claimed_by RETURNING r.pages INTO page_number;
    IF result.inserted + result.updated + deleted > 0 THEN
        UPDATE intake._job j SET changes = j.changes + 1 WHERE j.id = claimed.job_id;
    END IF;
    PERFORM intake._save_batch_sizes(claimed.job_id);

    pace := intake._set_pace(claimed.claimed_by, own.settings ->> 'permit', (own.job).settings, took, result.timeouts,
        strain);
    IF result.received > 0 THEN
        INSERT INTO intake._page VALUES (claimed.claimed_by, page_number, claimed.name, result.received,
            result.inserted + result.updated + deleted, writes[1].batch_size, result.timeouts, took,
            coalesce(pace.wait, '0'), pace.reason, intake._now());
        DELETE FROM intake._page p WHERE (p.run_id, p.number) = (claimed.claimed_by, page_number - 1000);
    END IF;
    result.reason := intake._guard_reason(claimed.claimed_by);
    IF result.reason IS NOT NULL THEN
        result.action := 'stop';
    ELSE
        result.action := pace.action;
        result.wait := pace.wait;
        result.reason := pace.reason;
    END IF;
    RETURN result;
END
$$;

CREATE OR REPLACE FUNCTION intake.apply_page(
    token text, records text, checkpoint jsonb DEFAULT NULL, last boolean DEFAULT false, variables jsonb DEFAULT NULL,
    also text DEFAULT NULL,
    case_key text[] DEFAULT NULL
) RETURNS intake.page_result LANGUAGE plpgsql AS $$
DECLARE
    members record := intake._members(also);
    admission intake._admission := intake._begin_page(token, last IS TRUE, variables, members.names,
        case_key IS NOT NULL);
    started pg_catalog.timestamptz := pg_catalog.clock_timestamp();
    output intake._page_output;
    write intake._write;
    writes intake._write[];
    replaced intake._page_output[] := '{}';
    deleted pg_catalog.int8 := 0;
BEGIN
    IF admission.outputs IS NULL THEN
        RETURN admission.refusal;
    END IF;
    SET CONSTRAINTS ALL IMMEDIATE;
    FOREACH output IN ARRAY admission.outputs LOOP
        write := CASE WHEN output.tracker IS NULL
            THEN intake._write_records(output, coalesce(members.lists[output.member], records))
            ELSE intake._write_tracked_records(output, coalesce(members.lists[output.member], records)) END;
        writes := pg_catalog.array_append(writes, write);
        IF output.replaces THEN
            PERFORM intake._keep_listing(token, output.name, write.listed_keys, write.listed_scopes);
            -- In reverse, since a later table may refer to an earlier one.
            replaced := pg_catalog.array_prepend(output, replaced);
        END IF;
    END LOOP;
    IF admission.is_whole THEN
        FOREACH output IN ARRAY replaced LOOP
            IF intake._listing_is_whole(token, output.name) THEN
                deleted := deleted OPERATOR(pg_catalog.+) intake._delete_unlisted(output.target, token, output.key,
                    output.columns, output.settings, output.name);
            END IF;
            PERFORM intake._forget_listing(token, output.name);
        END LOOP;
    END IF;
    IF case_key IS NOT NULL THEN
        PERFORM intake._note_answer(token, (intake.observe_case(admission.each_case, case_key, 'present')).case_key,
            'done', NULL);
    END IF;
    RETURN intake._end_page(token, checkpoint, last IS TRUE, admission.outputs, writes, deleted,
        pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) started, intake._strain(started));
END
$$;

COMMENT ON FUNCTION intake.apply_page
IS 'Writes a page of records and moves the checkpoint, in one transaction and under the job''s permit.';

CREATE FUNCTION intake._require_member(role name) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._fail('insufficient_privilege', format('must be a member of role %I', role),
        'Ask a superuser to do it.')
    WHERE NOT intake._caller_acts_for(role)
$$;

CREATE OR REPLACE FUNCTION intake.transfer_job(job text, role regrole) RETURNS void
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    transferred intake._job := intake._own_job(job);
    heir name := pg_get_userbyid(role);
BEGIN
    PERFORM intake._require_member(heir);
    UPDATE intake._job j SET owner = heir WHERE j.id = transferred.id;
    UPDATE intake._source s SET owner = heir
    WHERE (s.name, s.owner) = (transferred.settings ->> 'source', transferred.owner)
      AND NOT EXISTS (SELECT FROM intake._job j WHERE (j.settings ->> 'source', j.owner) = (s.name, s.owner));
END
$$;

COMMENT ON FUNCTION intake.transfer_job
IS 'Gives a job another owner, and its source too once the old owner has no job that uses it.';

CREATE OR REPLACE FUNCTION intake.reassign_owned(old_role name, new_role regrole) RETURNS bigint
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    heir name := pg_get_userbyid(new_role);
    owned regclass;
    moved bigint;
    total bigint := 0;
BEGIN
    PERFORM intake._require_member(old_role), intake._require_member(heir);
    FOREACH owned IN ARRAY '{intake._job,intake._source,intake._site,intake._sink}'::regclass[] LOOP
        EXECUTE format('UPDATE %s SET owner = $1 WHERE owner = $2', owned) USING heir, old_role;
        GET DIAGNOSTICS moved = ROW_COUNT;
        total := total + moved;
    END LOOP;
    RETURN total;
END
$$;

COMMENT ON FUNCTION intake.reassign_owned
IS 'Gives all of a role''s jobs, sources, sites and sinks to another, and counts them. The old role may be gone.';

CREATE FUNCTION intake._cascade() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM deleted) THEN
        FOR i IN 1 .. TG_NARGS - 1 BY 2 LOOP
            EXECUTE format('DELETE FROM intake.%I WHERE %I IN (SELECT %I FROM deleted)', TG_ARGV[i], TG_ARGV[i + 1],
                TG_ARGV[0]);
        END LOOP;
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._job REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_output', 'job_id', '_partition', 'job_id', '_run', 'job_id', '_failure', 'job_id', '_audit', 'job_id', '_tracker',
    'job_id', '_case_request', 'job_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._partition REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('id',
    '_listing', 'partition_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._run REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_page', 'run_id', '_probe', 'run_id', '_reject', 'run_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._tracker REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('job_id',
    '_case', 'job_id', '_case_event', 'job_id', '_correction', 'job_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._site REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_check', 'site_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._check REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('id',
    '_ping', 'check_id');

CREATE OR REPLACE TRIGGER cascade AFTER DELETE ON intake._sink REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_cursor', 'sink_id', '_held_lane', 'sink_id', '_held_event', 'sink_id');

CREATE TYPE intake._share AS ();

CREATE FUNCTION intake._check_definition(text)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._check_output(regclass, text, text[], jsonb, jsonb)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._check_labels(text)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._check_label_type(intake._tracking)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._status_checks(regclass, name)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._narrow_checks(intake._tracking)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._labels_in_check(text, name)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._write_share(regclass, text, text[], jsonb, jsonb, jsonb, bigint, integer, jsonb)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._write_records(intake._share, text)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._end_page(text, jsonb, boolean, intake._share[], intake._write[], bigint, interval, jsonb)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION intake._privileges() RETURNS TABLE (privilege text, levels text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'USAGE ON SCHEMA intake', '{reader,emitter,operator}'::text[]
    UNION ALL
    SELECT format('SELECT ON %s', c.oid::regclass), '{reader,operator}'
    FROM pg_class c WHERE c.relnamespace = 'intake'::regnamespace AND c.relkind = 'v' AND c.relname NOT LIKE '\_%'
    UNION ALL
    SELECT format('EXECUTE ON ROUTINE %s', p.oid::regprocedure), g.levels
    FROM pg_proc p JOIN (VALUES
        ('{reader,emitter,operator}'::text[], '{version, listed_labels}'::name[]),
        ('{reader,operator}', '{metrics, figures_between}'),
        ('{emitter,operator}', '{emit}'),
        -- What the views call.
        ('{reader,operator}',
            '{_now, _settings, _lock_class, _lock_key, _refresh_interval, _owes_followup, _followup_mark,
            _permit_stamps, _permit_line, _impact, _caller, _caller_acts_for}'),
        ('{operator}',
            '{upsert, preview, define_job, define_also, define_partitions, partitions_from, drop_job, reopen, prune,
            transfer_job, reassign_owned, start_run, heartbeat, claim_partition, apply_page, record_failure,
            complete_partition, finish_run,
            followup_is_due, start_followup, finish_followup, acquire_permit, await_permit, release_permit, take_turn,
            end_turn,
            record_probe, define_source, unblock_source, request_slot, record_refusal, diagnose, check_job,
            suggest_table,
            preview_partition, track_cases, untrack_cases, rescan_cases, observe_case, apply_correction, retire_overdue,
            release_cases,
            preview_case, owed_cases, record_case, widen_status_check, widen_status_check_sql,
            start_check, record_ping, drop_site, report, record_audit, partitions_to_audit,
            define_sink, drop_sink, acquire_sink, release_sink, claim_events, settle_events, replay_dead_letters,
            discard_dead_letters}'),
        -- What those call as the operator. Each that reaches our tables checks the job's owner.
        ('{operator}',
            '{_fail, _key_parts, _constraint_columns, _validate_output, _store_job, _store_also, _members, '
            '_begin_page, _write_output,
            _keep_listing, _listing_is_whole, _listed, _delete_unlisted, _end_page, _strain, _describe_holder,
            _commit_and_sleep,
            _guess_columns, _forget_listing, _write_records, _validate_definition, _start_run, _tracked, _column_type,
            _store_tracker,
            _missing_case_index, _rows_of_case, _key_of_row, _canonical_keys, _read_cases, _lock_cases, _decide_cases,
            _relabel,
            _advance_cases, _advance_all, _advance_one, _write_tracked_records, _page_revives, _add_rewrite,
            _observation, _note_correction, _apply_correction,
            _retirement_day, _retire_overdue, _admit_answer, _note_answer, _record_case, _labels_in_constraint,
            _label_constraints, _case_labels,
            _require_label_type, _wider_name, _narrow_constraints, _require_labels, _alter_briefly,
            _prepare_audit, _has_values, _is_published, _same_key, _find_relation, _compare_keys, _store_audit}')
    ) g(levels, names) ON p.proname = ANY (g.names)
    WHERE p.pronamespace = 'intake'::regnamespace
$$;

CREATE OR REPLACE FUNCTION intake.grant_access(role regrole, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted text;
BEGIN
    IF role IS NULL OR level IS NULL OR level NOT IN ('reader', 'emitter', 'operator') THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('cannot grant level %s to role %s', quote_nullable(level), quote_nullable(role)),
            'Give a role, and reader, emitter or operator.');
    END IF;
    FOR granted IN SELECT p.privilege FROM intake._privileges() p WHERE level = ANY (p.levels) LOOP
        EXECUTE format('GRANT %s TO %s', granted, role);
    END LOOP;
END
$$;

COMMENT ON FUNCTION intake.grant_access IS 'Lets a role use the extension as a reader, an emitter or an operator.';

CREATE OR REPLACE FUNCTION intake.revoke_access(role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted text;
BEGIN
    FOR granted IN SELECT p.privilege FROM intake._privileges() p LOOP
        EXECUTE format('REVOKE %s FROM %s', granted, role);
    END LOOP;
END
$$;

COMMENT ON FUNCTION intake.revoke_access IS 'Takes every level from a role.';

-- Drops the old private objects. They depend on each other, and CASCADE could take a user's object too.
DO $$
DECLARE
    dropping text;
    left_over bigint;
    has_dropped boolean;
    obstacle text;
BEGIN
    LOOP
        left_over := 0;
        has_dropped := false;
        FOR dropping IN
            SELECT pg_catalog.format('DROP %s %s', o.type, o.identity)
            FROM intake._kept_by_update k, pg_catalog.pg_identify_object(k.classid, k.objid, 0) o
            WHERE pg_catalog.starts_with(o.identity, 'intake._old_') AND NOT o.identity LIKE '%[]'
              AND NOT EXISTS (
                  SELECT FROM pg_catalog.pg_depend d
                  WHERE (d.classid, d.objid, d.deptype) = (k.classid, k.objid, 'i'))
        LOOP
            BEGIN
                EXECUTE dropping;
                has_dropped := true;
            EXCEPTION WHEN dependent_objects_still_exist THEN
                GET STACKED DIAGNOSTICS obstacle = PG_EXCEPTION_DETAIL;
                left_over := left_over + 1;
            END;
        END LOOP;
        EXIT WHEN left_over = 0;
        IF NOT has_dropped THEN
            RAISE EXCEPTION 'an object depends on a private part of pg_intake 0.1.0'
                USING ERRCODE = 'dependent_objects_still_exist', DETAIL = replace(obstacle, '_old_', '_'),
                    HINT = 'Rewrite it without the names that begin with an underscore, and update again.';
        END IF;
    END LOOP;
END
$$;

-- A new object starts closed, whatever the default privileges, and then goes to the levels that need it.
DO $$
DECLARE
    added record;
    grantee text;
BEGIN
    FOR added IN
        SELECT o.* FROM (
            SELECT p.tableoid, p.oid, p.proowner, coalesce(p.proacl, pg_catalog.acldefault('f', p.proowner)),
                'ROUTINE ' || p.oid::regprocedure, 'EXECUTE ON ROUTINE ' || p.oid::regprocedure
            FROM pg_catalog.pg_proc p WHERE p.pronamespace = 'intake'::regnamespace
            UNION ALL
            SELECT c.tableoid, c.oid, c.relowner, c.relacl, c.oid::regclass::text, 'SELECT ON ' || c.oid::regclass
            FROM pg_catalog.pg_class c WHERE c.relnamespace = 'intake'::regnamespace AND c.relkind IN ('r', 'v', 'S')
        ) o(classid, objid, owner, acl, name, privilege)
        JOIN pg_catalog.pg_depend d ON (d.classid, d.objid, d.deptype) = (o.classid, o.objid, 'e')
        WHERE (o.classid, o.objid) NOT IN (TABLE intake._kept_by_update)
    LOOP
        FOR grantee IN
            SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
            FROM pg_catalog.aclexplode(added.acl) a WHERE a.grantee <> added.owner
            UNION SELECT 'PUBLIC'
        LOOP
            EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s', added.name, grantee);
        END LOOP;
        FOR grantee IN
            SELECT DISTINCT l.grantee FROM intake._level_before_update l
            JOIN intake._privileges() p ON p.privilege = added.privilege AND l.level = ANY (p.levels)
        LOOP
            EXECUTE pg_catalog.format('GRANT %s TO %s', added.privilege, grantee);
        END LOOP;
        -- PostgreSQL takes what a script grants for part of the extension, and pg_dump would leave it out.
        UPDATE pg_catalog.pg_init_privs i
        SET initprivs = ARRAY(
            SELECT item FROM pg_catalog.unnest(i.initprivs) item
            WHERE added.owner IN (SELECT a.grantee FROM pg_catalog.aclexplode(ARRAY[item]) a))
        WHERE (i.classoid, i.objoid) = (added.classid, added.objid);
        DELETE FROM pg_catalog.pg_shdepend s
        WHERE (s.classid, s.objid, s.deptype) = (added.classid, added.objid, 'i')
          AND s.dbid = (SELECT b.oid FROM pg_catalog.pg_database b WHERE b.datname = pg_catalog.current_database());
    END LOOP;
END
$$;

DROP TABLE intake._kept_by_update, intake._level_before_update;
