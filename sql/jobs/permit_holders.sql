-- The parts of a permit that can name the job that holds it.

CREATE VIEW intake.permits AS
SELECT p.name AS permit, h.holder, h.since, h.waiters,
    (SELECT j.name FROM intake._live_run r JOIN intake._job j ON j.id = r.job_id WHERE r.pid = h.holder LIMIT 1)
        AS job,
    CASE WHEN s.is_paused THEN p.paused_until END AS paused_until,
    CASE WHEN s.is_paused THEN p.pause_reason END AS pause_reason
FROM intake._permit p, intake._permit_state(p.name) h,
    -- A longer one does not count; see the extension's protection/permit.rs.
    LATERAL (SELECT p.paused_until BETWEEN intake._now() AND intake._now() + interval '10 minutes') s(is_paused);
COMMENT ON VIEW intake.permits IS 'Each permit: the process that holds it, since when, and how many wait.';

CREATE FUNCTION intake._describe_holder(permit text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('permit "%s" is %s', permit, coalesce(
        (SELECT coalesce('held by job "' || p.job || '" (process ' || p.holder || ')', 'held by process ' || p.holder,
            'paused: ' || p.pause_reason)
         FROM intake.permits p WHERE p.permit = _describe_holder.permit),
        'taken by others'))
$$;

-- A procedure that commits can have no search_path of its own, so every name is qualified.
CREATE PROCEDURE intake.await_permit(permit text DEFAULT 'default', timeout interval DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    deadline pg_catalog.timestamptz := intake._now() OPERATOR(pg_catalog.+) timeout;
BEGIN
    WHILE NOT intake.acquire_permit(permit) LOOP
        IF intake._now() OPERATOR(pg_catalog.>=) deadline THEN
            PERFORM intake.release_permit(permit);
            RAISE lock_not_available USING MESSAGE = intake._describe_holder(permit),
                HINT = 'Try again later, or with a longer timeout.';
        END IF;
        CALL intake._commit_and_sleep(25);
    END LOOP;
END
$$;
COMMENT ON PROCEDURE intake.await_permit
IS 'Waits in line for the permit, holding no snapshot. Call it outside a transaction block.';
