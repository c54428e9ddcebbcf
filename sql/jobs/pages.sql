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
    unknown_fields text[]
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
    batch_size integer,
    -- Its place in the also argument.
    member integer,
    replaces boolean,
    -- The job that tracks the table's cases, and what the writer needs to know of that.
    tracker text, tracking jsonb
);

CREATE TYPE intake._admission AS (
    refusal intake.page_result, outputs intake._page_output[], is_whole boolean, each_case text
);

CREATE TYPE intake._write AS (
    received bigint, inserted bigint, updated bigint, unchanged bigint, duplicates bigint, rejected bigint,
    batches bigint, timeouts bigint,
    unknown_fields text[], rejects jsonb, listed_keys text, listed_scopes text, batch_size integer, written integer[],
    written_cases text[]
);

CREATE FUNCTION intake._write_output(
    target regclass, records text, key text[], columns jsonb, settings jsonb, variables jsonb, records_before bigint,
    batch_size integer,
    tracking jsonb
) RETURNS intake._write LANGUAGE c AS 'MODULE_PATHNAME', 'intake_write_tracked';

CREATE FUNCTION intake._write_records(output intake._page_output, records text) RETURNS intake._write LANGUAGE sql
RETURN intake._write_output(output.target, records, output.key, output.columns, output.settings, output.variables,
    output.records_before,
    output.batch_size, output.tracking);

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
