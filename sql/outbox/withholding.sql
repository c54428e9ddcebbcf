-- A sink gets a job's changes only while its owner may read them. Until then they stay owed, and the rest go on.

CREATE FUNCTION intake._withhold(sink_id integer, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    barred record;
BEGIN
    FOR barred IN
        SELECT e.target::oid, e.writer, intake._id_set(array_agg(e.id)) AS ids FROM intake._event e
        WHERE e.id = ANY (ids) GROUP BY 1, 2
    LOOP
        -- Every claim reads the rows, and a large one would be slow to add to.
        UPDATE intake._withheld w SET ids = w.ids + barred.ids
        WHERE (w.sink_id, w.target::oid, w.writer) = (sink_id, barred.target, barred.writer)
          AND octet_length(multirange_send(w.ids)) < 1500;
        IF NOT FOUND THEN
            INSERT INTO intake._withheld
            VALUES (sink_id, lower(barred.ids), barred.target::regclass, barred.writer, barred.ids);
        END IF;
    END LOOP;
END
$$;

-- Gives the withheld events that the sink may now get, and forgets that they were.
CREATE FUNCTION intake._end_withholding(sink intake._sink) RETURNS int8multirange
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed int8multirange;
BEGIN
    WITH released AS (
        DELETE FROM intake._withheld w WHERE w.sink_id = sink.id AND intake._may_get(sink.owner, w.target, w.writer)
        RETURNING w.ids)
    SELECT coalesce(range_agg(r.ids), '{}') INTO allowed FROM released r;
    RETURN allowed;
END
$$;

-- For a job whose table has been dropped and made anew.
CREATE FUNCTION intake._move_changes(gone oid, successor regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE intake._event e SET target = successor WHERE e.target::oid = gone AND intake._caller_acts_for(e.writer);
    UPDATE intake._withheld w SET target = successor WHERE w.target::oid = gone AND intake._caller_acts_for(w.writer);
$$;
