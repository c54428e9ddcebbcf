-- What a deleted row takes with it. Foreign keys would break a parallel pg_restore, which loads an
-- extension's tables in any order with their constraints already in place.

-- Its arguments are the deleted rows' id column, then each table with its column that refers to that.
CREATE FUNCTION intake._cascade() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM deleted) THEN
        FOR i IN 1 .. TG_NARGS - 1 BY 2 LOOP
            EXECUTE format('DELETE FROM intake.%I WHERE %I IN (SELECT %I FROM deleted)', TG_ARGV[i], TG_ARGV[i + 1],
                TG_ARGV[0]);
        END LOOP;
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER cascade AFTER DELETE ON intake._job REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_output', 'job_id', '_partition', 'job_id', '_run', 'job_id', '_failure', 'job_id', '_audit', 'job_id', '_tracker',
    'job_id', '_case_request', 'job_id', '_audit_failure', 'job_id', '_written', 'job_id', '_since_crash', 'job_id',
    '_refresh_request', 'job_id');
CREATE TRIGGER cascade AFTER DELETE ON intake._partition REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('id',
    '_listing', 'partition_id', '_pending_deletion', 'partition_id', '_held_deletion', 'partition_id',
    '_scope', 'partition_id', '_candidate', 'partition_id');
CREATE TRIGGER cascade AFTER DELETE ON intake._run REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_page', 'run_id', '_probe', 'run_id', '_reject', 'run_id', '_tally', 'run_id', '_lot', 'run_id');
CREATE TRIGGER cascade AFTER DELETE ON intake._tracker REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('job_id',
    '_case', 'job_id', '_case_event', 'job_id', '_correction', 'job_id', '_hidden_row', 'job_id');
CREATE TRIGGER cascade AFTER DELETE ON intake._site REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_check', 'site_id');
CREATE TRIGGER cascade AFTER DELETE ON intake._check REFERENCING OLD TABLE deleted
EXECUTE FUNCTION intake._cascade('id',
    '_ping', 'check_id');
CREATE TRIGGER cascade AFTER DELETE ON intake._sink REFERENCING OLD TABLE deleted EXECUTE FUNCTION intake._cascade('id',
    '_cursor', 'sink_id', '_held_lane', 'sink_id', '_held_event', 'sink_id', '_withheld', 'sink_id');
