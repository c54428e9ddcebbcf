-- Writes open rejects again, under the job's present definition.

CREATE TYPE intake.retry_result AS (retried bigint, written bigint, outdated bigint, rejected bigint, last_id bigint);
COMMENT ON TYPE intake.retry_result
IS 'What became of the rejects that were tried: retried = written + outdated + rejected. last_id is the last one''s.';

-- Whether the parent of a child's reject is still stored. Its values are in the order of the child's columns.
CREATE FUNCTION intake._has_parent(child intake._output, parents_values jsonb) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT cardinality(intake._query_as_invoker(
        format('SELECT ARRAY(SELECT 1::text FROM %s t WHERE %s LIMIT 1)', parent.target::regclass, (
            SELECT string_agg(format('($1[%s] IS NULL OR t.%I = $1[%1$s]::%3$s)', l.place, l.name,
                intake._column_type(parent.target, l.name)), ' AND ')
            FROM (
                SELECT c.value, row_number() OVER (ORDER BY c.key COLLATE "C") FROM jsonb_each_text(child.link) c
            ) l(name, place))),
        ARRAY(SELECT jsonb_array_elements_text(parents_values)))) > 0
    FROM intake._output parent WHERE (parent.job_id, parent.name) = (child.job_id, child.parent)
$$;

-- Writes rejects of one table that had the same variables, and closes those that are not rejected again.
CREATE FUNCTION intake._retry_alike(
    job intake._job, o intake._output, rejects intake._reject[], only_inserts boolean
) RETURNS intake._write LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    variables jsonb := rejects[1].circumstances -> 'variables';
    output intake._page_output
        := intake._page_output_of(job, o, variables, 0, jsonb_build_object('only_inserts', only_inserts));
    sets_aside constant jsonb := '{"on_bad_record": "reject", "on_key_clash": "last"}';
    children intake._page_output[] := ARRAY(
        SELECT intake._page_output_of(job, c, variables, 0, '{"has_open_rejects": true}')
        FROM intake._output c WHERE c.job_id = job.id AND c.parent IS NOT NULL);
    list text;
    written intake._written;
BEGIN
    output.settings := output.settings || sets_aside;
    SELECT '[' || string_agg(x.record, ',' ORDER BY x.id) || ']', jsonb_build_object('families', jsonb_agg(
        coalesce(x.circumstances -> 'family', jsonb_build_object('count', 1, 'before', x.position - 1)) ORDER BY x.id))
    INTO list, output.families FROM unnest(rejects) x;
    written := intake._write_tree(output, list, children);

    UPDATE intake._reject s
    SET is_open = r.position IS NOT NULL,
        column_name = CASE WHEN r.position IS NULL THEN s.column_name ELSE r.column END,
        value = CASE WHEN r.position IS NULL THEN s.value ELSE r.value END,
        sqlstate = coalesce(r.sqlstate, s.sqlstate), reason = coalesce(r.reason, s.reason)
    FROM (SELECT l.run_id, l.id, row_number() OVER (ORDER BY l.id) AS place FROM unnest(rejects) l) x
    LEFT JOIN jsonb_to_recordset(written.writes[1].rejects)
        r(position bigint, "column" text, value text, sqlstate text, reason text) ON r.position = x.place
    WHERE (s.run_id, s.id) = (x.run_id, x.id);
    FOR i IN 2 .. cardinality(written.writes) LOOP
        PERFORM intake._note_rejects(
            job.id, rejects[1].run_id, rejects[1].partition, written.outputs[i], written.writes[i]);
    END LOOP;
    IF EXISTS (SELECT FROM unnest(written.writes) w WHERE w.inserted + w.updated + intake._removed_by(w) > 0) THEN
        PERFORM intake._note_outside_change(job.id);
    END IF;
    RETURN written.writes[1];
END
$$;

-- Tries some rejects of one table.
CREATE FUNCTION intake._retry_output(job intake._job, o intake._output, rejects intake._reject[])
RETURNS intake.retry_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key_shape text := (intake._write_list(intake._page_output_of(job, o, rejects[1].circumstances -> 'variables', 0,
        '{"has_open_rejects": true}'), '[]')).key_shape;
    last_writer bigint := (
        SELECT max(r.id) FROM intake._run r WHERE r.job_id = job.id AND r.inserted + r.updated + r.unchanged > 0);
    has_variables boolean := coalesce(o.columns @? '$.*.variable', false);
    result intake.retry_result := (cardinality(rejects), 0, 0, 0, NULL);
    alike record;
    write intake._write;
BEGIN
    IF o.parent IS NOT NULL THEN
        WITH orphans AS (
            UPDATE intake._reject s SET is_open = false FROM unnest(rejects) x
            WHERE (s.run_id, s.id) = (x.run_id, x.id)
              AND NOT intake._has_parent(o, x.circumstances #> '{family,link}')
            RETURNING s.id
        )
        SELECT ARRAY(SELECT x FROM unnest(rejects) x WHERE x.id NOT IN (TABLE orphans)) INTO rejects;
    END IF;
    FOR alike IN
        SELECT array_agg(x ORDER BY x.id) AS rejects, s.only_inserts, s.still_clashes
        FROM unnest(rejects) x,
            LATERAL (SELECT x.circumstances ->> 'key_shape' IS NOT DISTINCT FROM key_shape) k(is_current),
            -- A reject with no digest of the current key is not closed by a newer record. So if a later run has
            -- written, the reject may only insert, and never overwrite a row.
            LATERAL (SELECT o.parent IS NULL AND NOT k.is_current AND (x.run_id < last_writer) IS TRUE,
                k.is_current AND x.circumstances -> 'is_clash' = 'true') s(only_inserts, still_clashes)
        GROUP BY s.only_inserts, s.still_clashes, CASE WHEN has_variables THEN x.circumstances -> 'variables' END
        ORDER BY min(x.id)
    LOOP
        IF alike.still_clashes THEN
            result.rejected := result.rejected + cardinality(alike.rejects);
        ELSE
            write := intake._retry_alike(job, o, alike.rejects, alike.only_inserts);
            result.rejected := result.rejected + write.rejected;
            result.written := result.written + write.inserted + write.updated + write.deleted + write.skipped
                + CASE WHEN alike.only_inserts THEN 0 ELSE write.unchanged END;
        END IF;
    END LOOP;
    result.outdated := result.retried - result.written - result.rejected;
    RETURN result;
END
$$;

CREATE FUNCTION intake._retry_rejects(job text, after_id bigint, at_most integer) RETURNS intake.retry_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    at_once constant integer := 1000;
    -- Long enough for a page or the pause after it. The caller's snapshot is held meanwhile.
    gives_up_at constant timestamptz := clock_timestamp() + interval '2 seconds';
    owned intake._job := intake._own_job(job);
    permit text := intake._settings('job', owned.settings) ->> 'permit';
    -- Retrying can add rejects for child records. Stopping at this id leaves those for the next call.
    newest bigint := (SELECT max(x.id) FROM intake._reject x WHERE x.job_id = owned.id AND x.is_open);
    total intake.retry_result := (0, 0, 0, 0, NULL);
    rejects intake._reject[];
    o intake._output;
    part intake.retry_result;
BEGIN
    IF at_most < 1 THEN
        PERFORM intake._fail('invalid_parameter_value', 'at_most must be at least 1', 'Give NULL for all.');
    ELSIF newest IS NULL THEN
        RETURN total;
    END IF;
    PERFORM intake._check_job(job);
    -- Without the permit, a page could bring a newer record in the middle of this.
    WHILE (intake._ask_permit(permit, 'turn')).waited IS NOT NULL LOOP
        IF clock_timestamp() > gives_up_at THEN
            PERFORM intake._give_up_permit(permit, 'turn');
            PERFORM intake._fail('lock_not_available', intake._describe_holder(permit),
                'Try again later, or wait with CALL intake.await_permit first.');
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
    PERFORM intake._hold_for_transaction(jsonb_build_object('permit', permit, 'exclusive', false));
    PERFORM intake._execute_as_invoker('SET CONSTRAINTS ALL IMMEDIATE');
    LOOP
        rejects := ARRAY(
            SELECT x FROM intake._reject x
            WHERE x.job_id = owned.id AND x.is_open AND x.id > coalesce(total.last_id, after_id, 0) AND x.id <= newest
            ORDER BY x.id LIMIT least(at_once, at_most - total.retried));
        EXIT WHEN cardinality(rejects) = 0;
        total.last_id := rejects[cardinality(rejects)].id;
        FOR o IN
            SELECT * FROM intake._output a
            WHERE a.job_id = owned.id AND a.name IN (SELECT x.output FROM unnest(rejects) x)
            ORDER BY a.name <> '', a.place
        LOOP
            -- Writing a parent may have closed some.
            rejects := ARRAY(
                SELECT s FROM unnest(rejects) x JOIN intake._reject s USING (run_id, id) WHERE s.is_open ORDER BY s.id);
            CONTINUE WHEN NOT EXISTS (SELECT FROM unnest(rejects) x WHERE x.output = o.name);
            part := intake._retry_output(owned, o, ARRAY(SELECT x FROM unnest(rejects) x WHERE x.output = o.name));
            total := (total.retried + part.retried, total.written + part.written, total.outdated + part.outdated,
                total.rejected + part.rejected, total.last_id);
        END LOOP;
    END LOOP;
    RETURN total;
END
$$;

CREATE FUNCTION intake.retry_rejects(job text, after_id bigint DEFAULT NULL, at_most integer DEFAULT NULL)
RETURNS intake.retry_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.retry_rejects
IS 'Writes a job''s open rejects again, under its permit: all of them, or at_most of those after an id.';
