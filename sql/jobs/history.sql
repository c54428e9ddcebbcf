-- Timings and probes are kept for a job's last 100 runs.
CREATE FUNCTION intake._forget_old_details(job_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    old bigint[] := ARRAY(
        SELECT r.id FROM (SELECT * FROM intake._run l WHERE l.job_id = job_id ORDER BY l.id DESC OFFSET 99 LIMIT 20) r
        WHERE r.outcome <> 'running');
BEGIN
    DELETE FROM intake._page p WHERE p.run_id = ANY (old);
    DELETE FROM intake._probe p WHERE p.run_id = ANY (old);
END
$$;
