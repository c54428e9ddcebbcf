CREATE TYPE intake.audit_result AS (
    listed bigint, missing bigint, unpublished bigint, unreadable bigint, unlisted bigint, reason text
);
COMMENT ON TYPE intake.audit_result
IS 'How many distinct keys an audit listed and what it found of them, or the reason why it was no audit.';

CREATE TYPE intake._comparison AS (
    listed bigint, missing bigint, unpublished bigint, unreadable bigint, missing_keys text, unpublished_keys text,
    received bigint, total bigint, has_rows boolean
);

CREATE FUNCTION intake._compare_listed(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, scope jsonb,
    published jsonb
) RETURNS intake._comparison LANGUAGE c AS 'MODULE_PATHNAME', 'intake_compare_listed';

CREATE TYPE intake._audited AS (
    target regclass, key text[], columns jsonb, settings jsonb, variables jsonb, scope jsonb
);

-- What an audit of the partition compares with. scope has its variables filled in.
CREATE FUNCTION intake._prepare_audit(job text, partition text, given jsonb) RETURNS intake._audited
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned intake._job := intake._own_job(job);
    scope jsonb := nullif(owned.settings -> 'audit_scope', 'null');
    audited intake._audited;
BEGIN
    PERFORM intake._require_name('partition', partition), intake._require_runnable(owned);
    IF jsonb_typeof(given) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'variables must be a JSON object',
            'For example: {"court": "B000210"}');
    END IF;
    SELECT o.target, o.key, coalesce(nullif(o.columns, 'null'), '{}'), o.settings INTO audited FROM intake._output o
    WHERE (o.job_id, o.name) = (owned.id, '');
    IF NOT FOUND THEN
        PERFORM intake._fail('object_not_in_prerequisite_state', format('job "%s" has no table to audit', job),
            'Give it one with intake.define_job.');
    END IF;
    audited.variables := jsonb_build_object('partition', partition) || coalesce(given, '{}')
        || coalesce((
            SELECT p.variables FROM intake._partition p WHERE (p.job_id, p.name) = (owned.id, partition)), '{}');
    -- The driver names a variable by its template.
    audited.variables := (SELECT jsonb_object_agg('{' || v.key || '}', v.value) FROM jsonb_each(audited.variables) v)
        || audited.variables;
    IF jsonb_typeof(scope) = 'string' THEN
        scope := jsonb_build_object(scope #>> '{}', '{partition}');
    END IF;
    PERFORM intake._fail('undefined_object',
        format('audit_scope needs %s, which partition "%s" does not have', s.value, partition),
        'Use {partition}, or {partition.COLUMN} with a column of intake.define_partitions.')
    FROM jsonb_each_text(scope) s WHERE s.value LIKE '{%}' AND NOT audited.variables ? s.value;
    SELECT jsonb_object_agg(s.key, CASE WHEN s.value #>> '{}' LIKE '{%}' THEN audited.variables -> (s.value #>> '{}')
        ELSE s.value END)
    INTO audited.scope FROM jsonb_each(scope) s;
    -- A key column that no record names can come from the scope.
    audited.columns := coalesce((
        SELECT jsonb_object_agg(s.key, jsonb_build_object('value', s.value)) FROM jsonb_each(audited.scope) s
        WHERE jsonb_typeof(s.value) <> 'array'
          AND s.key IN (SELECT unnest(intake._key_columns(audited.target, audited.key, NULL, NULL, NULL)))
    ), '{}') || audited.columns;
    RETURN audited;
END
$$;

-- Keeps other audits of the partition waiting until the transaction ends.
CREATE FUNCTION intake._begin_audit(job text, partition text) RETURNS intake._partition
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    owned integer := (intake._own_job(job)).id;
    audited intake._partition := (SELECT p FROM intake._partition p WHERE (p.job_id, p.name) = (owned, partition));
BEGIN
    -- A new name would be crawled by the next run, unless the job's partitions are only those that were reported.
    IF audited.id IS NULL AND EXISTS (
        SELECT FROM intake._partition p
        WHERE p.job_id = owned AND p.unlisted_at IS NULL AND p.place <> 0 AND p.variables <> '{}')
    THEN
        PERFORM intake._fail('undefined_object', format('job "%s" has no partition "%s"', job, partition),
            'The view intake.partitions lists them.');
    ELSIF audited.id IS NULL THEN
        audited := intake._outside_partition(job, partition);
    END IF;
    PERFORM pg_advisory_xact_lock(intake._lock_class('audit'), intake._lock_key(audited.id));
    RETURN audited;
END
$$;

CREATE FUNCTION intake._record_audit_failure(job text, partition text, reason text, url text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    audited intake._partition := intake._begin_audit(job, partition);
BEGIN
    INSERT INTO intake._audit_failure
    VALUES (audited.job_id, audited.name, coalesce(left(reason, 2000), 'no reason was given'), intake._link(url),
        intake._now())
    ON CONFLICT ON CONSTRAINT _audit_failure_pkey DO UPDATE
    SET reason = excluded.reason, url = excluded.url, failed_at = excluded.failed_at;
END
$$;

CREATE FUNCTION intake.record_audit_failure(job text, partition text, reason text, url text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.record_audit_failure
IS 'Records that a partition could not be listed, which leaves it unknown until an audit succeeds.';

CREATE FUNCTION intake._store_audit(job text, partition text, depth integer, compared intake._comparison, doubt text)
RETURNS intake.audit_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    audited intake._partition := intake._begin_audit(job, partition);
    last intake._audit;
    unlisted bigint := 0;
    result intake.audit_result;
BEGIN
    IF depth < 1 THEN
        PERFORM intake._fail('invalid_parameter_value', 'depth must be at least 1',
            'Give the number of pages that were listed, or NULL for the whole list.');
    END IF;
    -- A list that has changed its form looks just like one that is empty.
    IF compared.received = 0 AND compared.total IS DISTINCT FROM 0 AND (compared.has_rows OR EXISTS (
        SELECT FROM intake._audit a
        WHERE (a.job_id, a.partition) = (audited.job_id, partition) AND a.is_newest AND a.missing > 0))
    THEN
        result.reason := 'the listing is empty, the partition is not, and the source gives no total of 0';
        PERFORM intake.record_audit_failure(job, partition, result.reason);
        RETURN result;
    END IF;
    DELETE FROM intake._audit_failure f WHERE (f.job_id, f.partition) = (audited.job_id, partition);
    UPDATE intake._audit a SET is_newest = false, missing_keys = NULL, unpublished_keys = NULL
    WHERE (a.job_id, a.partition) = (audited.job_id, partition) AND a.is_newest RETURNING * INTO last;
    -- If the source sent as many records as its total, and two audits found the same total and number of keys, then its
    -- total includes repeats and no key is unlisted.
    IF compared.received < compared.total
        OR (last.total, last.listed) IS DISTINCT FROM (compared.total, compared.listed)
    THEN
        unlisted := greatest(compared.total - compared.listed - compared.unreadable, 0);
    END IF;
    INSERT INTO intake._audit
    VALUES (DEFAULT, audited.job_id, partition, depth, compared.listed, compared.missing, compared.unpublished,
        compared.unreadable, intake._now(), true, compared.missing_keys::json, compared.unpublished_keys::json,
        compared.total, unlisted, left(doubt, 1000));
    RETURN (compared.listed, compared.missing, compared.unpublished, compared.unreadable, unlisted, NULL::text);
END
$$;

-- Why a list may go on after its last page, or NULL.
CREATE FUNCTION intake._sign_of_more(envelope jsonb, records bigint, pages bigint, ignored text[]) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'intake_sign_of_more';

CREATE FUNCTION intake._record_audit(
    job text, partition text, records text, depth integer, variables jsonb, total bigint, doubt text, envelope jsonb
) RETURNS intake.audit_result LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a intake._audited := intake._prepare_audit(job, partition, variables);
    compared intake._comparison := intake._compare_listed(
        a.target, records, a.key, a.columns, a.settings, a.variables, a.scope, a.settings -> 'audit_published');
    result intake.audit_result;
BEGIN
    IF total NOT BETWEEN 0 AND 1e15 THEN
        PERFORM intake._fail('invalid_parameter_value', format('total is %s, which is no number of records', total),
            'Give NULL if the source has not counted them.');
    END IF;
    result.reason := intake._sign_of_more(envelope, compared.received, greatest(depth, 1),
        ARRAY(SELECT jsonb_array_elements_text(nullif(a.settings -> 'paging_ignore', 'null'))));
    IF result.reason IS NOT NULL AND compared.received > 0 AND (total BETWEEN 1 AND compared.received) IS NOT TRUE THEN
        PERFORM intake.record_audit_failure(job, partition, result.reason);
        RETURN result;
    END IF;
    compared.total := total;
    RETURN intake._store_audit(job, partition, depth, compared, doubt);
END
$$;

CREATE FUNCTION intake.record_audit(
    job text, partition text, records text, depth integer DEFAULT NULL, variables jsonb DEFAULT NULL,
    total bigint DEFAULT NULL, doubt text DEFAULT NULL, envelope jsonb DEFAULT NULL
) RETURNS intake.audit_result LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.record_audit
IS 'Compares the keys of the records that a source lists with the job''s table, and records what is lost.';

CREATE TYPE intake.auditable AS (partition text, variables jsonb);
COMMENT ON TYPE intake.auditable IS 'A partition to audit, with the variables of its requests.';

CREATE FUNCTION intake._partitions_to_audit(job text) RETURNS SETOF intake.auditable
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.name, p.variables || intake._full_since_variable(j.settings)
    FROM intake._own_job(job) j JOIN intake._partition p ON p.job_id = j.id AND p.unlisted_at IS NULL
    LEFT JOIN intake._audit a ON (a.job_id, a.partition) = (p.job_id, p.name) AND a.is_newest
    LEFT JOIN intake._audit_failure f ON (f.job_id, f.partition) = (p.job_id, p.name),
    -- A failed audit counts as a try, so that partitions which always fail do not use up each day's budget.
    greatest(a.audited_at, f.failed_at, '-infinity') tried_at
    ORDER BY p.state = 'failed' AND p.settled_at > tried_at DESC, tried_at, p.place
$$;

CREATE FUNCTION intake.partitions_to_audit(job text) RETURNS SETOF intake.auditable
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_for_operator';
COMMENT ON FUNCTION intake.partitions_to_audit
IS 'A job''s partitions: first those that failed since the last attempt at an audit, then the longest untried.';

-- Locks the partition with the most loss. One that was read again since its audit comes after the others.
CREATE FUNCTION intake._next_repair(run intake._run) RETURNS intake._partition
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = on AS $$
    SELECT p.* FROM intake._audit a JOIN intake._partition p ON (p.job_id, p.name) = (a.job_id, a.partition)
    WHERE a.job_id = run.job_id AND a.is_newest AND a.missing + a.unpublished > 0 AND p.unlisted_at IS NULL
      AND p.claimed_by IS NULL
      AND coalesce(p.settled_at < run.started_at, true)
    ORDER BY p.state = 'complete' AND coalesce(p.pass_started_at > a.audited_at, false), a.missing + a.unpublished DESC,
        p.place
    LIMIT 1 FOR NO KEY UPDATE OF p SKIP LOCKED
$$;
