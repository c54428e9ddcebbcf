-- The signs of strain since a page began, as the invoker may read them. NULL is unknown. collectors are the sessions
-- that have a run, and waiters those that wait for a lock.
CREATE FUNCTION intake._strain(
    since timestamptz, collectors integer[], waiters integer[],
    OUT blocked bigint, OUT busy bigint, OUT replica_lag interval
) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    invoker regrole := intake._invoker();
    sees_all boolean := pg_has_role(invoker, 'pg_read_all_stats', 'USAGE');
    -- A driver that was given another application_name says so here.
    driver_name text := nullif(current_setting('intake.driver_name', true), '');
    has_replicas boolean;
BEGIN
    blocked := 0;
    replica_lag := '0';
    IF waiters <> '{}' THEN
        SELECT count(*) INTO blocked FROM unnest(waiters) pid WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid));
    END IF;

    SELECT CASE WHEN count(*) FILTER (WHERE a.datid IS NOT NULL
            AND (a.state = 'disabled' OR NOT (sees_all OR pg_has_role(invoker, a.usesysid, 'USAGE')))) = 0
        THEN count(*)
            FILTER (WHERE a.backend_type = 'client backend' AND (a.state = 'active' OR a.state_change >= since)) END,
        bool_or(a.backend_type = 'walsender')
    INTO busy, has_replicas FROM pg_stat_get_activity(NULL) a
    WHERE a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid() AND a.pid <> ALL (collectors)
      AND a.application_name <> 'pg-intake' AND a.application_name IS DISTINCT FROM driver_name;

    IF has_replicas THEN
        -- An archiver or a backup replays nothing, and its replay_lag only grows.
        SELECT CASE WHEN sees_all THEN coalesce(max(w.replay_lag), '0') END
        INTO replica_lag FROM pg_stat_get_wal_senders() w WHERE w.replay_lsn IS NOT NULL;
    END IF;
END
$$;

-- The caller holds the permit.
CREATE FUNCTION intake._pause_permit(permit text, run bigint, pause interval, reason text, took interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    newest tid;
BEGIN
    LOOP
        SELECT p.ctid INTO newest FROM intake._permit p WHERE p.name BETWEEN permit AND permit
        ORDER BY p.name DESC LIMIT 1 FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
    END LOOP;
    UPDATE intake._permit p
    SET (paused_until, pause_reason, cycle, paused_by) = (intake._now() + pause, reason, took + pause, run)
    WHERE p.ctid = newest;
END
$$;
