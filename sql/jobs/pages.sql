CREATE TYPE intake.page_result AS (
    action text,
    wait interval,
    reason text,
    applied boolean,
    token text,
    received bigint,
    inserted bigint,
    updated bigint,
    unchanged bigint,
    duplicates bigint,
    rejected bigint,
    deleted bigint,
    batches bigint,
    timeouts bigint,
    unknown_fields text[],
    deleting boolean,
    next_record bigint,
    skipped bigint
);
COMMENT ON TYPE intake.page_result IS 'What a page did, and what to do next: continue, wait, stop or stale.';

CREATE TABLE intake._page (
    run_id bigint,
    number bigint,
    partition text NOT NULL,
    received bigint NOT NULL,
    written bigint NOT NULL,
    batch_size integer NOT NULL,
    timeouts bigint NOT NULL,
    took interval NOT NULL,
    pause interval NOT NULL,
    pause_reason text,
    applied_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, number)
);

CREATE VIEW intake.pages AS
SELECT p.run_id AS run, j.name AS job, p.number, p.partition, p.received, p.written, p.batch_size, p.timeouts, p.took,
    p.pause, p.pause_reason, p.applied_at
FROM intake._page p JOIN intake._run r ON r.id = p.run_id JOIN intake._job j ON j.id = r.job_id;
COMMENT ON VIEW intake.pages IS 'The timing of the last 1,000 pages of each recent run.';

-- One table's part of a page.
CREATE TYPE intake._page_output AS (
    name text, target regclass, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint,
    batch_size integer, from_record bigint, part_size bigint, families text
);

CREATE FUNCTION intake._page_output_of(
    job intake._job, o intake._output, variables jsonb, records_before bigint, context jsonb DEFAULT '{}'
) RETURNS intake._page_output LANGUAGE sql STABLE
RETURN (o.name, o.target, o.key, o.columns, intake._output_settings(job, o, context), variables, records_before,
    o.batch_size, NULL, NULL, NULL)::intake._page_output;

-- The result of writing one table's part of a page. received counts the whole page, even if only a part was written.
-- written has the positions of the written records, for a tracked table or for pages written as one list. Only the
-- former has written_cases and hidden_cases, and only the latter has repeated, the positions of records that share a
-- key. Removed rows count as deleted (by a tombstone), unlisted (gone from their parent's list) or cascaded (in child
-- tables, by name).
CREATE TYPE intake._write AS (
    received bigint, inserted bigint, updated bigint, unchanged bigint, duplicates bigint, rejected bigint,
    batches bigint, timeouts bigint, unknown_fields text[], rejects jsonb, batch_size integer,
    has_list boolean, digests bytea, scopes text, scope_digests bigint[], shape text,
    written integer[], written_cases text[], hidden_cases text[], doubts jsonb, next_record bigint,
    skipped bigint, deleted bigint, unlisted bigint, cascaded jsonb, fields jsonb, levels jsonb, old_digests bytea,
    relisted bigint[], key_shape text, child_records text[], child_families text[], repeated integer[],
    scope_pages integer[]
);

CREATE FUNCTION intake._write_output(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint,
    batch_size integer, from_record bigint, part_size bigint, families text
) RETURNS intake._write LANGUAGE c AS 'MODULE_PATHNAME', 'intake_write_output';

CREATE FUNCTION intake._sum_of(counts jsonb) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(sum(c.value::bigint), 0) FROM jsonb_each(counts) c);
END
$$;

CREATE FUNCTION intake._removed_by(w intake._write) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN w.deleted + w.unlisted + coalesce(intake._sum_of(w.cascaded), 0);

-- The names, then the values, of a JSON object. json_each would refuse a \u0000 anywhere in it.
CREATE FUNCTION intake._members(object text, OUT names text[], OUT lists text[])
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'intake_members';

-- What this session last learned about the table. It is kept outside the transaction, which a failed page loses.
CREATE FUNCTION intake._take_batch_size(target regclass) RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'intake_take_batch_size';

CREATE FUNCTION intake._save_batch_sizes(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH learned AS MATERIALIZED (
        SELECT o.name, intake._take_batch_size(o.target) AS size FROM intake._output o
        WHERE o.job_id = _save_batch_sizes.job_id
    )
    UPDATE intake._output o SET batch_size = l.size FROM learned l
    WHERE (o.job_id, o.name) = (_save_batch_sizes.job_id, l.name) AND l.size <> coalesce(o.batch_size, 0);
END
$$;

CREATE FUNCTION intake._require_variables(variables jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(variables) <> 'object' THEN
        PERFORM intake._fail('invalid_parameter_value', 'variables must be a JSON object',
            'For example: {"court": "B000210"}');
    END IF;
END
$$;

-- Adds a page, or a batch of deletions, to its run's record, and sets the pace. result has the rest of the answer.
-- pages is how many the writes stand for, if they have any record.
CREATE FUNCTION intake._account_for(
    own intake._own_run, partition text, writes intake._write[], result intake.page_result, took interval,
    strain jsonb, pages bigint DEFAULT 1
) RETURNS intake.page_result LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    run bigint := (own.run).id;
    newest tid := intake._lock_run(run);
    page_number bigint;
    tombstones bigint;
    pace intake.verdict;
BEGIN
    SELECT true,
        coalesce(sum(w.inserted + w.updated + w.unchanged + w.duplicates + w.rejected + w.skipped + w.deleted), 0),
        coalesce(sum(w.inserted), 0), coalesce(sum(w.updated), 0),
        coalesce(sum(w.unchanged), 0), coalesce(sum(w.duplicates), 0), coalesce(sum(w.rejected), 0),
        coalesce(result.deleted, 0) + coalesce(sum(intake._removed_by(w)), 0),
        coalesce(sum(w.batches), 0) + coalesce(result.batches, 0),
        coalesce(sum(w.timeouts), 0) + coalesce(result.timeouts, 0), coalesce(result.unknown_fields, '{}'),
        result.deleting IS TRUE, coalesce(sum(w.skipped), 0), coalesce(sum(w.deleted), 0)
    INTO result.applied, result.received, result.inserted, result.updated, result.unchanged, result.duplicates,
        result.rejected, result.deleted, result.batches, result.timeouts, result.unknown_fields, result.deleting,
        result.skipped, tombstones
    FROM unnest(writes) w;
    pages := CASE WHEN result.received > 0 AND result.next_record IS NULL THEN pages ELSE 0 END;
    UPDATE intake._run r
    SET pages = r.pages + pages, inserted = r.inserted + result.inserted,
        updated = r.updated + result.updated, unchanged = r.unchanged + result.unchanged,
        duplicates = r.duplicates + result.duplicates, rejected = r.rejected + result.rejected,
        skipped = r.skipped + result.skipped, tombstones = r.tombstones + tombstones,
        deleted = r.deleted + result.deleted, seen_at = intake._now(), worked_at = intake._now(),
        outages_in_a_row = CASE WHEN intake._breaker_has_tripped(own) THEN r.outages_in_a_row ELSE 0 END,
        unknown_fields = CASE WHEN r.unknown_fields @> result.unknown_fields THEN r.unknown_fields ELSE ARRAY(
            SELECT DISTINCT left(f, 200) FROM unnest(r.unknown_fields || result.unknown_fields) f ORDER BY 1 LIMIT 1000)
        END
    WHERE r.ctid = newest RETURNING r.pages INTO page_number;
    IF result.inserted + result.updated + result.deleted > 0 THEN
        newest := intake._lock_job((own.job).id);
        UPDATE intake._job j SET changes = j.changes + 1, changed_at = intake._now() WHERE j.ctid = newest;
    END IF;
    PERFORM intake._save_batch_sizes((own.job).id);

    pace := intake._set_pace(run, own.settings ->> 'permit', (own.job).settings, took, result.timeouts, strain);
    IF pages > 0 THEN
        INSERT INTO intake._page
        VALUES (run, page_number, partition, result.received, result.inserted + result.updated + result.deleted,
            writes[1].batch_size, result.timeouts, took, coalesce(pace.wait, '0'), pace.reason, intake._now());
        DELETE FROM intake._page p
        WHERE p.run_id = run AND p.number BETWEEN page_number - pages - 999 AND page_number - 1000;
    END IF;
    result.reason := intake._guard_reason(run);
    IF result.reason IS NOT NULL THEN
        result.action := 'stop';
    ELSE
        result.action := pace.action;
        result.wait := pace.wait;
        result.reason := pace.reason;
    END IF;
    RETURN result;
END
$$;
