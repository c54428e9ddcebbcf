CREATE FUNCTION intake._next_partition(own intake._own_run) RETURNS intake._partition LANGUAGE sql
RETURN CASE WHEN (own.run).is_repair THEN intake._next_repair(own.run) ELSE intake._next_due(own) END;

CREATE FUNCTION intake._as_claim(p intake._partition) RETURNS intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_deleting boolean := p.pass_stage IN ('weighing', 'deleting');
BEGIN
    RETURN (p.name, intake._token(p), CASE WHEN NOT is_deleting THEN p.checkpoint END,
        p.variables || intake._since_variable(p.pass_since), is_deleting, p.checkpoint, intake._stored_edition(p)
        )::intake.claim;
END
$$;

CREATE FUNCTION intake._claim_for_repair(own intake._own_run) RETURNS SETOF intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lossy intake._partition := intake._next_repair(own.run);
BEGIN
    -- What is lost may lie on a page that was read before the audit.
    RETURN QUERY
    SELECT c.* FROM intake._audit a, intake._as_claim(intake._claim(own, lossy,
        lossy.state = 'complete' OR (lossy.pass_started_at < a.audited_at) IS TRUE OR intake._is_partial(lossy)
            OR lossy.edition IS NOT NULL)) c
    WHERE (a.job_id, a.partition) = (lossy.job_id, lossy.name) AND a.is_newest;
END
$$;

-- Takes the given partitions. If there are several, those whose first request needs only their variables are reserved
-- as one lot. The others are claimed one by one.
CREATE FUNCTION intake._take_partitions(own intake._own_run, ids bigint[]) RETURNS SETOF intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    lot intake._lot := (gen_random_uuid(), (own.job).id, (own.run).id, intake._now(), '{}', '{}')::intake._lot;
    reserved intake._partition[] := '{}';
    other bigint;
    due intake._partition;
BEGIN
    IF cardinality(ids) > 1 AND coalesce(own.settings ->> 'since', own.settings ->> 'each_case') IS NULL THEN
        reserved := ARRAY(
            SELECT p FROM unnest(ids) i, LATERAL (SELECT s FROM intake._partition s WHERE s.id = i OFFSET 0) l(p)
            WHERE intake._is_at_its_start(p) AND (p).claimed_by IS NULL AND (p).edition IS NULL);
    END IF;
    FOR other IN
        SELECT i FROM unnest(ids) i WHERE i NOT IN (SELECT r.id FROM unnest(reserved) r)
    LOOP
        due := intake._lock_first_due(own, ARRAY[other]);
        CONTINUE WHEN due.id IS NULL;
        RETURN NEXT intake._as_claim(intake._claim(own, due, false));
    END LOOP;
    IF cardinality(reserved) > 0 THEN
        SELECT array_agg(r.id), array_agg(r.revision) INTO lot.partitions, lot.revisions FROM unnest(reserved) r;
        PERFORM intake._drop_used_lots(own);
        INSERT INTO intake._lot SELECT lot.*;
        RETURN QUERY
        SELECT r.name, r.id || ':' || lot.nonce, NULL::jsonb, r.variables, false, NULL::jsonb, NULL::text
        FROM unnest(reserved) r;
    END IF;
END
$$;

CREATE FUNCTION intake._claim_due(own intake._own_run, at_most integer) RETURNS intake.claim[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run bigint := (own.run).id;
    has_looked boolean := false;
    candidates bigint[];
    claims intake.claim[] := '{}';
BEGIN
    WHILE cardinality(claims) = 0 LOOP
        candidates := intake._dequeue(run, at_most);
        IF cardinality(candidates) > 0 THEN
            claims := ARRAY(SELECT c FROM intake._take_partitions(own, intake._due(own, candidates)) c);
            CONTINUE;
        END IF;
        EXIT WHEN has_looked;
        PERFORM intake._reap_runs((own.job).id) WHERE EXISTS (
            SELECT FROM intake._run r WHERE r.job_id = (own.job).id AND r.outcome = 'running' AND r.id <> run);
        PERFORM intake._queue_first(run, intake._due(own, NULL));
        has_looked := true;
    END LOOP;
    RETURN claims;
END
$$;

CREATE FUNCTION intake._claim_some(own intake._own_run, at_most integer) RETURNS SETOF intake.claim
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce((own.run).deferral, intake._guard_reason((own.run).id)) IS NOT NULL
        OR intake._breaker_has_tripped(own)
    THEN
        RETURN;
    ELSIF (own.run).is_repair THEN
        PERFORM intake._reap_runs((own.job).id);
        RETURN QUERY SELECT * FROM intake._claim_for_repair(own);
    ELSE
        RETURN QUERY SELECT * FROM unnest(intake._claim_due(own, at_most));
    END IF;
    IF FOUND AND NOT (own.run).has_begun THEN
        UPDATE intake._run r SET has_begun = true WHERE r.id = (own.run).id;
    END IF;
END
$$;

CREATE FUNCTION intake.claim_partition(run bigint) RETURNS SETOF intake.claim
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 1 AS $$
BEGIN
    RETURN QUERY SELECT * FROM intake._claim_some(intake._running(run), 1);
END
$$;
COMMENT ON FUNCTION intake.claim_partition IS 'Claims the next partition that is due; no row when there is none.';

CREATE FUNCTION intake.claim_partitions(run bigint, at_most integer) RETURNS SETOF intake.claim
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp ROWS 100 AS $$
DECLARE
    own intake._own_run := intake._running(run);
BEGIN
    IF (at_most BETWEEN 1 AND 1000) IS NOT TRUE THEN
        PERFORM intake._fail('invalid_parameter_value', 'at_most must be 1 to 1000',
            'Take what you can read in a second, so that other runs get their share.');
    END IF;
    -- A reservation locks no row, so without this lock two runs could reserve the same partitions.
    PERFORM pg_advisory_xact_lock(intake._lock_class('lot'), (own.job).id);
    RETURN QUERY SELECT * FROM intake._claim_some(own, at_most);
END
$$;
COMMENT ON FUNCTION intake.claim_partitions
IS 'Claims up to so many partitions that are due, at little more than the cost of one; no row when there is none.';

-- Ends the reading that a claim has done. keys is how many distinct ones it listed.
CREATE FUNCTION intake._end_reading(own intake._own_run, claimed intake._partition, keys bigint)
RETURNS intake._partition LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF claimed.failures > 0 THEN
        RETURN intake._release_claim(claimed);
    ELSIF own.settings ->> 'each_case' IS NOT NULL THEN
        IF EXISTS (SELECT FROM intake._owed(own, claimed, 1)) THEN
            PERFORM intake._queue_first(claimed.claimed_by, ARRAY[claimed.id]);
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
