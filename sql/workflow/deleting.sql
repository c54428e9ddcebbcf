CREATE FUNCTION intake._admit_deletion(token text) RETURNS intake._admission
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    own intake._own_run;
    admission intake._admission;
BEGIN
    IF claimed.id IS NULL THEN
        RETURN intake._admit(NULL, claimed);
    ELSIF (claimed.pass_stage IN ('weighing', 'deleting')) IS NOT TRUE THEN
        PERFORM intake._fail('object_not_in_prerequisite_state',
            format('partition "%s" has nothing to delete', claimed.name),
            'Call intake.delete_batch only while a claim or a page says deleting.');
    END IF;
    own := intake._running(claimed.claimed_by);
    admission := intake._admit(own, claimed);
    IF (admission.refusal).action IS NULL AND claimed.pass_stage = 'weighing' THEN
        admission.replacements := intake._replacements(own, claimed, claimed.pass_verdict);
    END IF;
    RETURN admission;
END
$$;

CREATE FUNCTION intake._delete_batch(token text) RETURNS intake.page_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    admission intake._admission := intake._admit_deletion(token);
    started timestamptz := clock_timestamp();
    result intake.page_result;
BEGIN
    IF (admission.refusal).action IS NOT NULL THEN
        RETURN admission.refusal;
    END IF;
    PERFORM intake._execute_as_invoker('SET CONSTRAINTS ALL IMMEDIATE');
    result := CASE WHEN admission.replacements IS NULL THEN intake._delete_pending(token, false)
        ELSE intake._replace(token, admission.replacements, NULL, false) END;
    result.deleting := intake._is_still_deleting(token);
    result.token := CASE WHEN result.deleting THEN token END;
    RETURN intake._account_for(admission.own, (admission.claimed).name, '{}', result, clock_timestamp() - started,
        intake._strain(started));
END
$$;

CREATE FUNCTION intake.delete_batch(token text) RETURNS intake.page_result
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_as_owner';
COMMENT ON FUNCTION intake.delete_batch
IS 'Deletes the next batch of the rows that a pass did not list, under the job''s permit. The last one completes it.';
