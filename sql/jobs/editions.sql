-- An edition is the collector's name for the contents of a file. One that was read whole need not be read again.

-- Pairs an edition with a digest of all that decides which rows a file gives. The digest includes each table's file
-- node, which TRUNCATE changes.
CREATE FUNCTION intake._stamp_edition(job_id integer, edition text) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    IF octet_length(edition) > 10000 THEN
        PERFORM intake._fail('invalid_parameter_value', 'edition is longer than 10000 bytes', 'Give a digest of it.');
    END IF;
    RETURN jsonb_build_object('edition', edition, 'definition', (
        SELECT hashtextextended(jsonb_agg(jsonb_build_array(o.name, o.key, o.columns, o.settings, o.records, o.link,
            pg_relation_filenode(o.target), ARRAY(
                SELECT format('%s %s %s', a.attname, a.atttypid, a.atttypmod) FROM pg_attribute a
                WHERE a.attrelid = o.target AND a.attnum > 0 ORDER BY a.attnum)) ORDER BY o.place)::text, 0)
        FROM intake._output o WHERE o.job_id = job_id));
END
$$;

CREATE FUNCTION intake._stored_edition(p intake._partition) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN p.edition = intake._stamp_edition(p.job_id, p.edition ->> 'edition') THEN p.edition ->> 'edition' END;

CREATE FUNCTION intake.complete_unchanged(token text, edition text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    stored text := intake._stored_edition(claimed);
BEGIN
    IF claimed.id IS NULL THEN
        RETURN 'stale';
    ELSIF stored IS NULL OR claimed.failures > 0 THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('partition "%s" has no edition that it could be unchanged from', claimed.name),
            'Read it, unless the claim has an edition and the source has that very one.');
    END IF;
    PERFORM intake._settle(intake._running(claimed.claimed_by),
        intake._with_edition(claimed, intake._stamp_edition(claimed.job_id, coalesce(edition, stored))),
        jsonb_build_object('is_whole', true, 'is_final', true, 'is_due_again', false, 'note', 'is unchanged'));
    RETURN 'complete';
END
$$;
COMMENT ON FUNCTION intake.complete_unchanged
IS 'Completes a partition whose file still has the claim''s edition, and may give that a new name. Deletes nothing.';
