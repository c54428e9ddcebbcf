CREATE FUNCTION intake._next_partition(own intake._own_run) RETURNS intake._partition LANGUAGE sql
RETURN CASE WHEN (own.run).is_repair THEN intake._next_repair(own.run) ELSE intake._next_due(own) END;

CREATE FUNCTION intake.claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 1 AS $$
DECLARE
    own intake._own_run := intake._running(run);
    claimed intake._partition;
    afresh boolean := false;
    is_deleting boolean;
BEGIN
    IF coalesce((own.run).deferral, intake._guard_reason(run)) IS NOT NULL OR intake._breaker_has_tripped(own) THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM intake._run r WHERE r.job_id = (own.job).id AND r.outcome = 'running' AND r.id <> run) THEN
        PERFORM intake._reap_runs((own.job).id);
    END IF;
    claimed := intake._next_partition(own);
    IF claimed.id IS NULL THEN
        RETURN;
    ELSIF (own.run).is_repair THEN
        -- What is lost may lie on a page that was read before the audit.
        SELECT claimed.state = 'complete' OR (claimed.pass_started_at < a.audited_at) IS TRUE
            OR intake._is_partial(claimed) OR claimed.edition IS NOT NULL INTO afresh
        FROM intake._audit a WHERE (a.job_id, a.partition) = (claimed.job_id, claimed.name) AND a.is_newest;
    END IF;
    claimed := intake._claim(own, claimed, afresh);
    UPDATE intake._run r SET has_begun = true WHERE r.id = run AND NOT r.has_begun;
    is_deleting := claimed.pass_stage IN ('weighing', 'deleting');
    RETURN NEXT (claimed.name, intake._token(claimed), CASE WHEN NOT is_deleting THEN claimed.checkpoint END,
        claimed.variables || intake._since_variable(claimed.pass_since), is_deleting, claimed.checkpoint,
        intake._stored_edition(claimed))::intake.claim;
END
$$;
COMMENT ON FUNCTION intake.claim_partition IS 'Claims the next partition that is due; no row when there is none.';

-- Ends the reading that a claim has done. keys is how many distinct ones it listed.
CREATE FUNCTION intake._end_reading(own intake._own_run, claimed intake._partition, keys bigint)
RETURNS intake._partition LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF claimed.failures > 0 THEN
        RETURN intake._release_claim(claimed);
    ELSIF own.settings ->> 'each_case' IS NOT NULL THEN
        IF EXISTS (SELECT FROM intake._owed(own, claimed, 1)) THEN
            RETURN intake._release_claim(intake._keep_asking(claimed));
        END IF;
    END IF;
    RETURN intake._end_pass(own, claimed, keys);
END
$$;

CREATE FUNCTION intake.complete_partition(token text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    keys bigint := 0;
BEGIN
    IF claimed.id IS NULL THEN
        RETURN 'stale';
    ELSIF claimed.failures = 0 AND claimed.pass_evidence IS NOT NULL THEN
        IF claimed.pass_evidence #> '{reading,lists}'
            ?| ARRAY(SELECT jsonb_array_elements_text(intake._replaced_outputs(claimed)))
        THEN
            PERFORM intake._fail('object_not_in_prerequisite_state',
                format('partition "%s" has rows to replace', claimed.name),
                CASE WHEN claimed.pass_stage IN ('weighing', 'deleting')
                    THEN 'Call intake.delete_batch until it is done.'
                    ELSE 'End it with intake.apply_page(token, ''[]'', last => true), which deletes them under the '
                    'permit.' END);
        END IF;
        keys := (intake._distinct_keys(claimed, token, '', false)).keys;
    END IF;
    claimed := intake._end_reading(intake._running(claimed.claimed_by), claimed, keys);
    RETURN CASE WHEN claimed.state = 'failed' THEN 'failed'
        WHEN claimed.completed_at >= claimed.pass_started_at AND claimed.pass_stage IS NULL THEN 'complete'
        ELSE 'open' END;
END
$$;
COMMENT ON FUNCTION intake.complete_partition
IS 'Ends a claim. Returns complete, failed, stale, or open if the partition is to be claimed again.';
