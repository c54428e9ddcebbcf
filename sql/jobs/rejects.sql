CREATE TABLE intake._reject (
    run_id bigint NOT NULL,
    output text NOT NULL,
    partition text NOT NULL,
    position bigint NOT NULL,
    column_name text,
    value text,
    sqlstate text NOT NULL,
    reason text NOT NULL,
    record text NOT NULL,
    rejected_at timestamptz NOT NULL
);
CREATE INDEX ON intake._reject (run_id);

CREATE FUNCTION intake._keep_rejects(claimed intake._partition, output intake._page_output, rejects jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO intake._reject
    SELECT claimed.claimed_by, output.name, claimed.name, output.records_before + r.position, r.column, r.value,
        r.sqlstate, r.reason, r.record, intake._now()
    FROM jsonb_to_recordset(rejects) r(position bigint, "column" text, value text, sqlstate text, reason text,
        record text)
$$;

-- A record, and a reason that quotes it, are the target's data: only those who may read all of that see them.
CREATE VIEW intake.rejects WITH (security_barrier) AS
SELECT x.run_id AS run, j.name AS job, x.partition, o.target, x.position, x.column_name, x.sqlstate,
    CASE WHEN s.may_read THEN x.reason END AS reason, CASE WHEN s.may_read THEN x.value END AS value,
    CASE WHEN s.may_read THEN x.record END AS record, x.rejected_at
FROM intake._reject x JOIN intake._run r ON r.id = x.run_id JOIN intake._job j ON j.id = r.job_id
LEFT JOIN intake._output o ON (o.job_id, o.name) = (j.id, x.output),
LATERAL (SELECT j.owner = current_user
    OR pg_catalog.has_table_privilege(o.target, 'SELECT') AND NOT pg_catalog.row_security_active(o.target)) s(may_read);
COMMENT ON VIEW intake.rejects IS 'The records that jobs set aside, each with its reason.';
