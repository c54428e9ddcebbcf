-- What a correction does to its case, or to one row of it.

CREATE FUNCTION intake._correction_evidence(tracking intake._tracking, given intake._correction) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    readings text[] := ARRAY[normalize(given.correction)];
BEGIN
    -- The patterns look for words such as "sale". In a correction to one row, "lot 3" is read as such a word too.
    IF given.case_row IS NOT NULL THEN
        readings := readings || regexp_replace(
            regexp_replace(readings[1], E'\\mlot(\\s+(no[.]?\\s*)?\\d+)?\\M', 'sale', 'gi'),
            E'(\\d+\\s*번\\s*)?물건\\s*(번호)?\\s*\\d*\\s*번?', '사건 ', 'g');
    END IF;
    RETURN jsonb_build_object('kind', 'correction', 'text', given.correction,
        'on', given.published_on - date '1970-01-01',
        'withdraws', bool_or(r ~* (tracking.settings ->> 'withdrawn_pattern')),
        'postpones', bool_or(r ~* (tracking.settings ->> 'postponed_pattern')))
    FROM unnest(readings) r;
END
$$;

-- Applies a correction to one row. result says what became of the case, and effect what became of the row.
CREATE FUNCTION intake._correct_row(
    tracking intake._tracking, given intake._correction, OUT result intake.case_result, OUT effect text
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    evidence jsonb := intake._correction_evidence(tracking, given);
    is_row text := intake._is_row(tracking, given.case_row);
    stored intake._case_rows := intake._read_rows(tracking, given.key, is_row);
    unsold text[] := intake._unsold_labels(tracking, stored);
    is_last boolean := intake._unsold_labels(tracking, intake._read_rows(tracking, given.key,
        format('%s IS NOT TRUE AND %s', is_row, intake._is_no_hidden_row(tracking, given.key)))) = '{}';
    relabelled bigint;
BEGIN
    result := intake._advance_one(tracking.job, given.key, evidence || '{"kind": "row_correction"}', true);
    result.note := CASE WHEN stored.key IS NULL THEN 'unknown row' WHEN result.note IS NOT NULL THEN result.note
        WHEN unsold = '{}' THEN 'sold'
        WHEN given.published_on < (
            SELECT h.corrected_on FROM intake._hidden_row h
            WHERE (h.job_id, h.key, h.case_row) = (given.job_id, given.key COLLATE "C", given.case_row))
        THEN 'outdated' END;
    IF result.note IS NOT NULL THEN
        effect := result.note;
    ELSIF is_last AND tracking.settings ->> 'corrections_hide' = 'absent' THEN
        -- To hide the last row is to hide the case.
        result := intake._advance_one(tracking.job, given.key, evidence, true);
        effect := coalesce(result.note, result.state);
    ELSE
        effect := CASE WHEN evidence -> 'postpones' = 'true' THEN 'postponed' ELSE 'withdrawn' END;
        relabelled := intake._hide_row(tracking, (given.job_id, given.key, given.case_row, effect, stored.due,
            given.correction, given.published_on, intake._now())::intake._hidden_row, unsold);
        PERFORM intake._owe_followups(tracking) WHERE relabelled > 0;
        result := intake._advance_one(tracking.job, given.key, '{"kind": "rows"}', true);
        result.relabelled := result.relabelled + relabelled;
    END IF;
END
$$;

CREATE FUNCTION intake._apply_correction(
    job text, case_key text[], correction text, published_on date, case_row jsonb
) RETURNS intake.case_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    tracking intake._tracking := intake._tracked(job);
    canonical_row jsonb;
    given intake._correction;
    known intake._correction_effect;
    corrected record;
    result intake.case_result;
BEGIN
    IF correction IS NULL OR NOT coalesce(isfinite(published_on), false) THEN
        PERFORM intake._fail('invalid_parameter_value', 'a correction needs its text and its date',
            'Give the day on which the source published it.');
    ELSIF case_row <> 'null' THEN
        canonical_row := intake._canonical_row(tracking, case_row);
    END IF;
    -- This also locks the case, so that two sessions cannot both find the correction new.
    result := intake._advance_one(job, case_key, '{"kind": "rows"}', true);
    given := (tracking.job_id, NULL, result.case_key, correction, published_on, NULL, intake._now(),
        coalesce(canonical_row, nullif(case_row, 'null')));
    given.digest := sha256(convert_to(
        (jsonb_build_array(given.key, published_on, correction) || coalesce(given.case_row, '[]'))::text, 'UTF8'));
    SELECT c.effect INTO known FROM intake._correction c WHERE (c.job_id, c.digest) = (given.job_id, given.digest);
    IF known IN ('withdrawn', 'postponed', 'overruled')
        OR known = 'pending' AND tracking.settings ->> 'corrections_hide' = 'absent'
    THEN
        result.note := 'already applied';
        RETURN result;
    END IF;

    IF given.case_row IS NULL OR result.state IS NULL THEN
        result := intake._advance_one(job, case_key, intake._correction_evidence(tracking, given), true);
        given.effect := coalesce(result.note, result.state);
    ELSIF canonical_row IS NULL THEN
        result.note := 'unknown row';
        given.effect := result.note;
    ELSE
        corrected := intake._correct_row(tracking, given);
        result := corrected.result;
        given.effect := corrected.effect;
    END IF;
    IF given.effect IS DISTINCT FROM known THEN
        INSERT INTO intake._correction SELECT given.*
        ON CONFLICT ON CONSTRAINT _correction_pkey DO UPDATE
        SET effect = excluded.effect, recorded_at = excluded.recorded_at;
    END IF;
    RETURN result;
END
$$;

CREATE FUNCTION intake.apply_correction(
    job text, case_key text[], correction text, published_on date, case_row jsonb DEFAULT NULL
) RETURNS intake.case_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.apply_correction
IS 'Withdraws or postpones a case, or one row of it, by the text of its own correction.';

CREATE FUNCTION intake._apply_listed_correction(job text, given jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM intake._apply_correction(job, g.case_key, g.correction, g.published_on, g.case_row)
    FROM jsonb_to_record(given) g(case_key text[], correction text, published_on date, case_row jsonb);
END
$$;
