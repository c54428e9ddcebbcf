-- A doubt is about a place, a rule or a pattern that has found nothing. One page may lack a thing by chance, so a run
-- warns only of what no page of its own has cleared. Doubts are a JSON object: for each subject the warning, or null
-- once it is cleared.

-- The doubts about column rules. Those of any table but the job's own have the table's name in front.
CREATE FUNCTION intake._column_doubts(outputs intake._page_output[], writes intake._write[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    doubts jsonb := coalesce(writes[1].doubts, '{}');
BEGIN
    FOR i IN 2 .. cardinality(writes) LOOP
        CONTINUE WHEN writes[i].doubts IS NULL;
        SELECT doubts || jsonb_object_agg(outputs[i].name || '.' || d.key, outputs[i].name || ': ' || d.value)
        INTO doubts FROM jsonb_each_text(writes[i].doubts) d;
    END LOOP;
    RETURN doubts;
END
$$;

CREATE FUNCTION intake._require_remarks(doubts jsonb, masked bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(doubts) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'doubts must be a JSON object',
            'For example: {"total": "the reply has no total", "title": null}');
    ELSIF masked NOT BETWEEN 0 AND 1e9 THEN
        PERFORM intake._fail('invalid_parameter_value', format('masked is %s, which is no count', masked),
            'Give the number of credentials that were taken out of the page''s records.');
    END IF;
END
$$;

-- Most pages bring nothing new, and then write nothing.
CREATE FUNCTION intake._note_remarks(run intake._run, given jsonb, masked bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    newest tid;
BEGIN
    IF masked = 0 AND run.doubts @> given THEN
        RETURN;
    END IF;
    SELECT coalesce(jsonb_object_agg(left(d.key, 200), left(d.value, 1000)), '{}') INTO given
    FROM jsonb_each_text(given) d
    WHERE CASE WHEN run.doubts ? left(d.key, 200) THEN d.value IS NULL AND run.doubts ->> left(d.key, 200) IS NOT NULL
        ELSE pg_column_size(run.doubts) < 1e6 END;
    IF masked > 0 OR given <> '{}' THEN
        newest := intake._lock_run(run.id);
        UPDATE intake._run r SET doubts = r.doubts || given, masked = r.masked + masked WHERE r.ctid = newest;
    END IF;
END
$$;
