-- The database's signs of strain since a page began, as the invoker may read them. NULL is unknown.
CREATE FUNCTION intake._strain(since timestamptz) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    invoker regrole := intake._invoker();
    sees_all boolean := pg_has_role(invoker, 'pg_read_all_stats', 'USAGE');
    locks record := intake._lock_holders(true, intake._lock_class('run')::bigint << 32, -1::bigint << 32);
    -- A driver that was given another application_name says so here.
    driver_name text := nullif(current_setting('intake.driver_name', true), '');
    blocked bigint;
    busy bigint;
    replica_lag numeric := 0;
    has_replicas boolean;
BEGIN
    SELECT count(*) INTO blocked FROM unnest(locks.waiters) pid WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid));

    PERFORM pg_stat_clear_snapshot();
    SELECT CASE WHEN count(*) FILTER (WHERE a.datid IS NOT NULL
            AND (a.state = 'disabled' OR NOT (sees_all OR pg_has_role(invoker, a.usesysid, 'USAGE')))) = 0
        THEN count(*)
            FILTER (WHERE a.backend_type = 'client backend' AND (a.state = 'active' OR a.state_change >= since)) END,
        bool_or(a.backend_type = 'walsender')
    INTO busy, has_replicas FROM pg_stat_get_activity(NULL) a
    WHERE a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid() AND a.pid <> ALL (locks.pids)
      AND a.application_name <> 'pg-intake' AND a.application_name IS DISTINCT FROM driver_name;

    IF has_replicas THEN
        -- An archiver or a backup replays nothing, and its replay_lag only grows.
        SELECT CASE WHEN sees_all THEN coalesce(extract(epoch FROM max(w.replay_lag)), 0) END
        INTO replica_lag FROM pg_stat_get_wal_senders() w WHERE w.replay_lsn IS NOT NULL;
    END IF;
    RETURN jsonb_build_object('blocked', blocked, 'busy', busy, 'replica_lag', replica_lag);
END
$$;

CREATE FUNCTION intake._pause(signals jsonb, settings jsonb, OUT microseconds bigint, OUT reason text)
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'intake_pause';

-- Pauses the permit, which the caller holds, for as long as the signals ask. The settings are a job's, as given.
CREATE FUNCTION intake._set_pace(run bigint, permit text, settings jsonb, took interval, timeouts bigint, strain jsonb)
RETURNS intake.verdict
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    pause record := intake._pause(
        strain || jsonb_build_object('took', extract(epoch FROM took), 'timeouts', timeouts, 'probes',
            intake._probe_latencies(run)),
        settings);
    wait interval := pause.microseconds * interval '1 microsecond';
    newest tid;
BEGIN
    IF pause.reason IS NULL THEN
        RETURN ('continue'::text, NULL::interval, NULL::text);
    END IF;
    LOOP
        SELECT p.ctid INTO newest FROM intake._permit p WHERE p.name BETWEEN permit AND permit
        ORDER BY p.name DESC LIMIT 1 FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO intake._permit (name) VALUES (permit) ON CONFLICT DO NOTHING;
    END LOOP;
    UPDATE intake._permit p
    SET (paused_until, pause_reason, cycle, paused_by) = (intake._now() + wait, pause.reason, took + wait, run)
    WHERE p.ctid = newest;
    RETURN ('wait'::text, wait, pause.reason);
END
$$;
