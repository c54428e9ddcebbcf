-- What apply_page does for the page of one case.

-- The page of a case is a pass by itself, which cannot be read again.
CREATE FUNCTION intake._judge_case_page(
    own intake._own_run, claimed intake._partition, case_key text[], outputs intake._page_output[],
    writes intake._write[], total bigint
) RETURNS intake._noted_page LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verdict jsonb := intake._judge_pass(
        intake._add_evidence('{}', intake._page_evidence(outputs, writes, total)),
        jsonb_build_object('replaced', intake._replaced_outputs(claimed), 'keys',
            intake._count_keys(writes[1].digests, NULL, NULL) + writes[1].received - length(writes[1].digests) / 8));
    noted intake._noted_page;
    note text := CASE verdict ->> 'step' WHEN 'read_again'
        THEN format('listed fewer distinct keys than its total of %s, so nothing was deleted for it', total)
        ELSE verdict ->> 'note' END;
BEGIN
    noted.failure := verdict ->> 'reason';
    IF note IS NOT NULL THEN
        PERFORM intake._give_reason(claimed.claimed_by, format('case %s %s', array_to_string(case_key, '/'), note));
    END IF;
    IF verdict -> 'replacements' <> '[]' THEN
        PERFORM intake._store_listings(claimed, outputs, writes, false);
        PERFORM intake._drop_old_scopes(claimed, case_key, verdict);
        noted.replacements := intake._replacements(own, claimed, verdict);
        DELETE FROM intake._listing l WHERE l.partition_id = claimed.id;
    END IF;
    RETURN noted;
END
$$;

-- Gives the token for the next page.
CREATE FUNCTION intake._end_case_page(token text, case_key text[], failure text, last boolean) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._note_answer(token, case_key, CASE WHEN failure IS NULL THEN 'done' ELSE 'failed' END, failure);
    IF last THEN
        PERFORM intake.complete_partition(token);
        RETURN NULL;
    END IF;
    RETURN token;
END
$$;
