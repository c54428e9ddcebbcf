-- Writes lists of records to a job's tables, and what is inside them to their children.

CREATE FUNCTION intake._write_list(o intake._page_output, list text) RETURNS intake._write
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tracker text := intake._tracker_of(o.target);
BEGIN
    IF tracker IS NOT NULL THEN
        RETURN intake._write_cases(tracker, o, list);
    END IF;
    RETURN intake._write_output(o.target, list, o.key, o.columns, o.settings, o.variables, o.records_before,
        o.batch_size, o.from_record, o.part_size, o.families);
END
$$;

-- Tables, each with what writing it did.
CREATE TYPE intake._written AS (outputs intake._page_output[], writes intake._write[]);

-- Writes a table and then, depth first, those of the children that its records have lists for.
CREATE FUNCTION intake._write_tree(o intake._page_output, list text, children intake._page_output[])
RETURNS intake._written LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    write intake._write := intake._write_list(o, list);
    lists text[] := write.child_records;
    families text[] := write.child_families;
    child intake._page_output;
    below intake._written;
    written intake._written;
BEGIN
    write.child_records := NULL;
    write.child_families := NULL;
    written := (ARRAY[o], ARRAY[write]);
    FOR i IN 1 .. cardinality(lists) LOOP
        CONTINUE WHEN families[i] = '';
        SELECT * INTO STRICT child FROM unnest(children) c
        WHERE c.name = o.settings #> '{context,children}' -> (i - 1) ->> 'name';
        child.families := families[i];
        below := intake._write_tree(child, lists[i], children);
        written := (written.outputs || below.outputs, written.writes || below.writes);
    END LOOP;
    RETURN written;
END
$$;

-- The fields that fed no column. Those of any table but the job's own have the table's name in front.
CREATE FUNCTION intake._unknown_fields(written intake._written) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fields text[] := written.writes[1].unknown_fields;
BEGIN
    FOR i IN 2 .. cardinality(written.writes) LOOP
        fields := fields
            || ARRAY(SELECT written.outputs[i].name || '.' || f FROM unnest(written.writes[i].unknown_fields) f);
    END LOOP;
    RETURN fields;
END
$$;

-- Keeps what the writing has shown of each table: its rejects, its fields and its counts.
CREATE FUNCTION intake._note_writes(job_id integer, run bigint, partition text, written intake._written) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    o intake._page_output;
    write intake._write;
BEGIN
    FOR i IN 1 .. cardinality(written.writes) LOOP
        o := written.outputs[i];
        write := written.writes[i];
        IF write.rejected > 0 OR write.relisted IS NOT NULL THEN
            PERFORM intake._note_rejects(job_id, run, partition, o, write);
        END IF;
        IF write.fields IS NOT NULL THEN
            PERFORM intake._save_fields(job_id, o.name, write.fields);
        END IF;
        IF o.name <> '' THEN
            PERFORM intake._add_tally(run, o.name, write);
        END IF;
        IF write.cascaded IS NOT NULL THEN
            PERFORM intake._add_deleted(run, write.cascaded);
        END IF;
    END LOOP;
END
$$;
