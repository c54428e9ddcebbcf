-- Deletes the rows that a whole pass did not list: counts them, asks the brake, notes their keys, and then deletes by
-- those.

-- One table that a pass replaces, with all that its pages listed.
CREATE TYPE intake._replacement AS (
    output intake._page_output, shape text, is_weak boolean, digests bytea, scopes text
);

-- In reverse, since a later table may refer to an earlier one.
CREATE FUNCTION intake._replacements(own intake._own_run, claimed intake._partition, verdict jsonb)
RETURNS intake._replacement[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT (intake._page_output_of(own.job, o, NULL, 0), r.shape, r.is_weak,
            intake._listed_digests(claimed.id, o.name, NULL),
            (SELECT json_agg(l.scopes) FROM intake._listing l WHERE (l.partition_id, l.output) = (claimed.id, o.name))
        )::intake._replacement
        FROM jsonb_to_recordset(verdict -> 'replacements') r(name text, shape text, is_weak boolean)
        JOIN intake._output o ON (o.job_id, o.name) = (claimed.job_id, r.name)
        ORDER BY o.name = '', o.place DESC);
END
$$;

CREATE FUNCTION intake._count_unlisted(
    target regclass, scopes text, key text[], columns jsonb, settings jsonb, shape text, digests bytea
) RETURNS intake._unlisted LANGUAGE c AS 'MODULE_PATHNAME', 'intake_count_unlisted';

-- Hands the unlisted rows to intake._keep_unlisted.
CREATE FUNCTION intake._collect_unlisted(
    target regclass, scopes text, key text[], columns jsonb, settings jsonb, shape text, digests bytea, token text,
    output text
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'intake_collect_unlisted';

CREATE FUNCTION intake._keep_unlisted(token text, output text, shape text, rows text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    INSERT INTO intake._pending_deletion (partition_id, output, shape, rows, total)
    VALUES (claimed.id, output, shape, rows, cardinality(rows));
END
$$;

-- Decides whether the unlisted rows of every table may go, since it is all or none. failure says why not, and then a
-- pass has failed; a case's failure is for the caller to record.
CREATE FUNCTION intake._weigh_deletions(
    token text, case_key text[], counts intake._unlisted[], OUT failure text, OUT fit_one_batch boolean
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    claimed intake._partition := intake._claimed(token);
    whose text[] := coalesce(case_key, '{}');
    counted intake._unlisted;
    kind text := 'held';
    held text;
BEGIN
    FOR counted IN SELECT * FROM unnest(counts) LOOP
        failure := intake._scope_rival(claimed, whose, counted.output, counted.scope_digests)
            || ' lists rows of the same scope, so nothing was deleted; give replace a scope that tells them apart';
        IF failure IS NOT NULL THEN
            kind := 'scope';
            EXIT;
        END IF;
    END LOOP;
    FOR counted IN SELECT * FROM unnest(counts) WHERE kind = 'held' LOOP
        held := intake._apply_brake(claimed, whose, counted);
        failure := coalesce(failure, held);
    END LOOP;
    IF failure IS NOT NULL THEN
        PERFORM intake._release_claim(intake._record_failure(claimed, kind, failure, true, NULL, NULL))
        WHERE case_key IS NULL;
        RETURN;
    END IF;

    DELETE FROM intake._held_deletion h WHERE (h.partition_id, h.case_key) = (claimed.id, whose);
    SELECT sum(c.unlisted) <= min(coalesce(o.batch_size, 1)) INTO fit_one_batch
    FROM unnest(counts) c JOIN intake._output o ON (o.job_id, o.name) = (claimed.job_id, c.output);
    PERFORM intake._begin_deleting(claimed) WHERE case_key IS NULL;
END
$$;

-- Rows of one table that are to be deleted, as a JSON array. at_once has all of that table's, for one statement.
CREATE TYPE intake._deletions AS (output intake._page_output, shape text, rows text, at_once boolean);

-- rows is NULL once there are none.
CREATE FUNCTION intake._next_deletions(token text, at_once boolean) RETURNS intake._deletions
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    head intake._pending_deletion;
    o intake._output;
    rows text;
BEGIN
    SELECT * INTO head FROM intake._pending_deletion d WHERE d.partition_id = claimed.id ORDER BY d.id LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT * INTO o FROM intake._output a WHERE (a.job_id, a.name) = (claimed.job_id, head.output);
    -- Rows that refer to each other can only go together.
    at_once := at_once OR NOT intake._soft_deletes(o.settings) AND EXISTS (
        SELECT FROM pg_constraint c
        WHERE c.conrelid = o.target AND c.confrelid = o.target AND c.confdeltype IN ('a', 'r'));
    SELECT string_agg(array_to_string(d.rows[d.done + 1:], ','), ',') INTO rows FROM intake._pending_deletion d
    WHERE (d.partition_id, d.output) = (claimed.id, head.output)
      AND d.id <= CASE WHEN at_once THEN 9223372036854775807 ELSE head.id END;
    RETURN (intake._page_output_of((intake._running(claimed.claimed_by)).job, o, NULL, 0), head.shape,
        '[' || rows || ']', at_once);
END
$$;

-- Takes the first rows off what is pending.
CREATE FUNCTION intake._forget_deletions(token text, taken bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
    head record;
BEGIN
    WHILE taken > 0 LOOP
        SELECT d.id, d.total - d.done AS rest INTO STRICT head FROM intake._pending_deletion d
        WHERE d.partition_id = claimed.id ORDER BY d.id LIMIT 1;
        IF taken < head.rest THEN
            UPDATE intake._pending_deletion d SET done = d.done + taken
            WHERE (d.partition_id, d.id) = (claimed.id, head.id);
        ELSE
            DELETE FROM intake._pending_deletion d WHERE (d.partition_id, d.id) = (claimed.id, head.id);
        END IF;
        taken := taken - head.rest;
    END LOOP;
END
$$;

CREATE FUNCTION intake._delete_rows(
    target regclass, rows text, key text[], columns jsonb, settings jsonb, shape text, now timestamptz,
    at_once boolean, batch_size integer, OUT taken bigint, OUT deleted bigint, OUT timeouts bigint, OUT cascaded jsonb
) LANGUAGE c AS 'MODULE_PATHNAME', 'intake_delete_rows';

-- Completes a pass that has nothing left to delete. Returns whether it still has.
CREATE FUNCTION intake._is_still_deleting(token text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    claimed intake._partition := intake._claimed(token);
BEGIN
    IF claimed.pass_stage IS DISTINCT FROM 'deleting' THEN
        RETURN coalesce(claimed.pass_stage = 'weighing', false);
    ELSIF EXISTS (SELECT FROM intake._pending_deletion d WHERE d.partition_id = claimed.id) THEN
        RETURN true;
    END IF;
    PERFORM intake._settle(intake._running(claimed.claimed_by), claimed, claimed.pass_verdict);
    RETURN false;
END
$$;

-- Deletes one batch or, at_once, all that is pending. The result has the counts.
CREATE FUNCTION intake._delete_pending(token text, at_once boolean) RETURNS intake.page_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    next intake._deletions;
    done record;
    deleted jsonb;
    result intake.page_result;
BEGIN
    LOOP
        next := intake._next_deletions(token, at_once);
        EXIT WHEN next.rows IS NULL;
        done := intake._delete_rows((next.output).target, next.rows, (next.output).key, (next.output).columns,
            (next.output).settings, next.shape, intake._now(), next.at_once,
            (next.output).batch_size);
        PERFORM intake._forget_deletions(token, done.taken);
        deleted := done.cascaded || jsonb_build_object((next.output).name, done.deleted);
        PERFORM intake._add_deleted((intake._claimed(token)).claimed_by, deleted);
        result.deleted := coalesce(result.deleted, 0) + intake._sum_of(deleted);
        result.timeouts := done.timeouts;
        EXIT WHEN NOT at_once;
    END LOOP;
    RETURN result;
END
$$;

-- Finds what is to be deleted, and deletes it if at_once or if it is little. In the result, reason says why not.
CREATE FUNCTION intake._replace(token text, replacements intake._replacement[], case_key text[], at_once boolean)
RETURNS intake.page_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r intake._replacement;
    counted intake._unlisted;
    counts intake._unlisted[] := '{}';
    with_rows intake._replacement[] := '{}';
    weighed record;
    result intake.page_result;
BEGIN
    FOREACH r IN ARRAY replacements LOOP
        counted := intake._count_unlisted((r.output).target, r.scopes, (r.output).key, (r.output).columns,
            (r.output).settings, r.shape, r.digests);
        counted.output := (r.output).name;
        counted.is_weak := r.is_weak;
        IF counted.unlisted > 0 THEN
            counts := array_append(counts, counted);
            with_rows := array_append(with_rows, r);
        END IF;
    END LOOP;
    weighed := intake._weigh_deletions(token, case_key, counts);
    result.reason := weighed.failure;
    IF weighed.failure IS NOT NULL OR counts[1].output IS NULL THEN
        RETURN result;
    END IF;
    FOREACH r IN ARRAY with_rows LOOP
        PERFORM intake._collect_unlisted((r.output).target, r.scopes, (r.output).key, (r.output).columns,
            (r.output).settings, r.shape, r.digests, token, (r.output).name);
    END LOOP;
    IF at_once OR weighed.fit_one_batch THEN
        RETURN intake._delete_pending(token, true);
    END IF;
    RETURN result;
END
$$;

-- What is left to do for a page whose records are written. token is NULL if the claim has ended, and failure is that
-- of a case.
CREATE TYPE intake._noted_page AS (
    token text, unknown_fields text[], is_deleting boolean, replacements intake._replacement[], failure text
);
