-- What a page shows about its pass, and what the pass amounts to at its end.

CREATE FUNCTION intake._page_evidence(outputs intake._page_output[], writes intake._write[], total bigint)
RETURNS jsonb LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lists jsonb := '{}';
BEGIN
    FOR i IN 1 .. cardinality(outputs) LOOP
        lists := lists || jsonb_build_object(outputs[i].name, jsonb_build_object(
            'records', writes[i].received, 'unreadable', writes[i].received - length(writes[i].digests) / 8,
            'is_weak', NOT writes[i].has_list, 'shape', writes[i].shape));
    END LOOP;
    RETURN jsonb_build_object('total', total, 'lists', lists, 'levels', writes[1].levels,
        'began', outputs[1].settings #> '{context,bounds,began}');
END
$$;

-- Keeps the keys of the tables that are replaced and, if watches_repeats, those of the job's own.
CREATE FUNCTION intake._store_listings(
    claimed intake._partition, outputs intake._page_output[], writes intake._write[], watches_repeats boolean
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR i IN 1 .. cardinality(outputs) LOOP
        CONTINUE WHEN writes[i].shape IS NULL AND NOT (i = 1 AND watches_repeats AND writes[i].digests <> '');
        INSERT INTO intake._listing (partition_id, output, scopes, digests, scope_digests, is_rereading, old_digests)
        VALUES (claimed.id, outputs[i].name, writes[i].scopes::json, writes[i].digests, writes[i].scope_digests,
            (claimed.pass_evidence ? 'earlier') IS TRUE, writes[i].old_digests);
    END LOOP;
END
$$;

-- How many of a reading's records have no digest. Each counts as a key of its own.
CREATE FUNCTION intake._unwatched(reading jsonb) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN coalesce((reading #>> '{lists,"",records}')::bigint - coalesce((reading ->> 'watched')::bigint, 0), 0);

-- The distinct keys of the present reading, with a page whose digests are not stored yet, and whether that page brought
-- a new one. claimed has the page's evidence, and the token that follows the one given.
CREATE FUNCTION intake._distinct_keys(
    claimed intake._partition, token text, digests bytea, may_go_on boolean, OUT keys bigint, OUT has_grown boolean
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reading jsonb := claimed.pass_evidence -> 'reading';
    before bigint := intake._count_keys('', token, token);
    stored bytea := '';
BEGIN
    IF before IS NULL THEN
        IF (reading ->> 'watched')::bigint > length(digests) / 8 THEN
            stored := intake._listed_digests(claimed.id, '', claimed.pass_evidence ? 'earlier');
        END IF;
        before := intake._count_keys(stored, NULL, token);
    END IF;
    keys := intake._count_keys(digests, token, CASE WHEN may_go_on THEN intake._token(claimed) END);
    has_grown := keys > before;
    keys := keys + intake._unwatched(reading);
END
$$;

CREATE FUNCTION intake._replaced_outputs(claimed intake._partition) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT o.name FROM intake._output o
        WHERE o.job_id = claimed.job_id AND intake._scope_of(o.settings) IS NOT NULL
          AND NOT intake._is_partial(claimed)));
END
$$;

-- The keys of a second reading that the first lacked, although they had not changed since it began.
CREATE FUNCTION intake._missed_keys(claimed intake._partition) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT intake._count_keys(first || old, NULL, NULL) - intake._count_keys(first, NULL, NULL)
    FROM intake._listed_digests(claimed.id, '', false) first, (
        SELECT coalesce(string_agg(l.old_digests, ''), '') FROM intake._listing l WHERE l.partition_id = claimed.id
    ) o(old)
$$;

CREATE FUNCTION intake._count_completions(own intake._own_run, completed bigint, reason text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    newest tid := intake._lock_run((own.run).id);
BEGIN
    UPDATE intake._run r
    SET partitions_completed = r.partitions_completed + completed, seen_at = intake._now(),
        reason = coalesce(r.reason, reason)
    WHERE r.ctid = newest;
    newest := intake._lock_job((own.job).id);
    UPDATE intake._job j SET completions = j.completions + completed WHERE j.ctid = newest;
END
$$;

-- Records that a pass has done all that it had to.
CREATE FUNCTION intake._settle(own intake._own_run, claimed intake._partition, verdict jsonb) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE intake._failure f SET resolved_at = intake._now()
    WHERE (f.job_id, f.partition) = (claimed.job_id, claimed.name) AND f.resolved_at IS NULL;
    -- Rows stay held until a pass has weighed them, or has found that it replaces nothing.
    IF verdict ->> 'unsteady' IS NULL AND NOT intake._is_partial(claimed) THEN
        DELETE FROM intake._held_deletion h WHERE h.partition_id = claimed.id;
    END IF;
    IF verdict -> 'replacements' <> '[]' THEN
        PERFORM intake._close_unlisted_rejects(claimed.job_id, r ->> 'name', claimed.name, claimed.pass_started_at)
        FROM jsonb_array_elements(verdict -> 'replacements') r WHERE r -> 'is_weak' = 'false';
    END IF;
    PERFORM intake._count_completions(own, 1, 'partition "' || claimed.name || '" ' || (verdict ->> 'note'));
    RETURN intake._complete_pass(own, claimed, verdict);
END
$$;

-- Whether a complete partition is not read again in the ordinary way.
CREATE FUNCTION intake._is_read_once(version text, settings jsonb) RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce(
    intake._refresh_interval(version, (settings ->> 'refresh_every')::interval) >= interval '100 years', true);

-- Judges a pass that has had its last page and no failure. The claim ends, unless there are rows to replace.
CREATE FUNCTION intake._end_pass(own intake._own_run, claimed intake._partition, keys bigint) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    evidence jsonb := coalesce(claimed.pass_evidence, '{}');
    pooled_keys bigint := keys;
    missed_keys bigint := 0;
    verdict jsonb;
BEGIN
    IF evidence ? 'earlier' THEN
        -- Records with no known key may be the same ones twice.
        pooled_keys := intake._count_keys(intake._listed_digests(claimed.id, '', NULL), NULL, NULL)
            + greatest(intake._unwatched(evidence -> 'reading'), intake._unwatched(evidence #> '{earlier,reading}'));
        missed_keys := CASE WHEN claimed.pass_since IS NULL THEN 0 ELSE intake._missed_keys(claimed) END;
    END IF;
    verdict := intake._judge_pass(evidence, jsonb_build_object(
        'keys', keys, 'pooled_keys', pooled_keys, 'replaced', intake._replaced_outputs(claimed),
        'missed_keys', missed_keys, 'mark', claimed.mark, 'is_partial', intake._is_partial(claimed),
        -- Pages read before the window had settled may be out of date, so the whole pass must come after.
        'is_past', (claimed.pass_started_at >= claimed.final_after) IS TRUE,
        'is_read_once', intake._is_read_once(claimed.version, own.settings), 'weak_keys', claimed.weak_keys));
    IF verdict ->> 'step' = 'fail' THEN
        RETURN intake._release_claim(intake._record_failure(claimed, 'key', verdict ->> 'reason', true, NULL, NULL));
    ELSIF verdict ->> 'step' = 'read_again' THEN
        RETURN intake._read_again(claimed, verdict -> 'pass');
    ELSIF verdict -> 'replacements' <> '[]' THEN
        PERFORM intake._drop_old_scopes(claimed, '{}', verdict);
        RETURN intake._begin_weighing(claimed, verdict);
    END IF;
    RETURN intake._settle(own, claimed, verdict);
END
$$;
