-- A job and a run as a call reads them, once; see the extension's jobs/job.rs and jobs/run.rs.

CREATE TYPE intake._output_state AS (
    name text, target oid, key text[], columns jsonb, settings jsonb, parent text, records text, link jsonb,
    batch_size integer, drift jsonb, has_open_rejects boolean
);

CREATE TYPE intake._job_state AS (id integer, name text, settings jsonb, outputs intake._output_state[]);

CREATE TYPE intake._run_state AS (
    id bigint, job intake._job_state, is_repair boolean, has_begun boolean, round_start timestamptz,
    tick_at timestamptz, deferral text, stop_reason text, outages_in_a_row integer, warnings jsonb
);

CREATE FUNCTION intake._state_of(job intake._job) RETURNS intake._job_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (job.id, job.name, job.settings, ARRAY(
        SELECT (o.name, o.target, o.key, o.columns, o.settings, o.parent, o.records, o.link, o.batch_size,
            intake._drift_watch(job, o),
            (SELECT true FROM intake._reject x WHERE (x.job_id, x.output) = (o.job_id, o.name) AND x.is_open LIMIT 1)
                IS NOT NULL)::intake._output_state
        FROM intake._output o WHERE o.job_id = job.id ORDER BY o.name <> '', o.place));
END
$$;

CREATE FUNCTION intake._own_job_state(job text) RETURNS intake._job_state LANGUAGE sql
RETURN intake._state_of(intake._own_job(job));

-- A run that is over is an error if it is required, and otherwise NULL.
CREATE FUNCTION intake._run_state(run bigint, is_required boolean) RETURNS intake._run_state
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r intake._run := intake._stored_run(run);
BEGIN
    IF NOT intake._goes_on(r) THEN
        PERFORM intake._running(run) WHERE is_required;
        RETURN NULL;
    END IF;
    RETURN (r.id, intake._state_of(intake._require_owner(intake._stored_job(r.job_id))), r.is_repair, r.has_begun,
        intake._round_start(r), r.tick_at, r.deferral, intake._guard_reason(run), r.outages_in_a_row, r.doubts);
END
$$;
