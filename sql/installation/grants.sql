-- Who may do what. A role with no level cannot even enter the schema.

-- Each object with the levels that may use it.
CREATE FUNCTION intake._privileges() RETURNS TABLE (privilege text, levels text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'USAGE ON SCHEMA intake', '{reader,emitter,operator}'::text[]
    UNION ALL
    SELECT format('SELECT ON %s', c.oid::regclass), '{reader,operator}'
    FROM pg_class c WHERE c.relnamespace = 'intake'::regnamespace AND c.relkind = 'v' AND left(c.relname, 1) <> '_'
    UNION ALL
    -- A restored dump of 0.1.0 grants private functions that no level needs.
    SELECT format('EXECUTE ON ROUTINE %s', p.oid::regprocedure), coalesce(g.levels, '{}')
    FROM pg_proc p LEFT JOIN (VALUES
        ('{reader,emitter,operator}'::text[], '{version, listed_labels}'::name[]),
        ('{reader,operator}', '{metrics, figures_between}'),
        ('{emitter,operator}', '{emit}'),
        -- What the views call.
        ('{reader,operator}',
            '{_now, _settings, _lock_class, _lock_key, _refresh_interval, _owes_followup, _followup_mark,
            _permit_stamps, _permit_line, _impact, _due_cutoff, _next_due_at, _spell_mark, _drift}'),
        ('{operator}', '{upsert, preview, define_job, define_also, define_partitions, partitions_from, drop_job,
            reopen, prune, transfer_job, reassign_owned, start_run, heartbeat, claim_partition, apply_page,
            delete_batch, release_deletions, record_failure, complete_partition, finish_run, followup_is_due,
            start_followup, finish_followup, acquire_permit, await_permit, release_permit, take_turn, end_turn,
            record_probe, define_source, unblock_source, request_slot, record_refusal, diagnose, check_job,
            suggest_table, preview_partition, track_cases, untrack_cases, rescan_cases, observe_case,
            apply_correction, retire_overdue, release_cases, preview_case, owed_cases, record_case,
            widen_status_check, widen_status_check_sql, start_check, record_ping, drop_site, report, record_audit,
            partitions_to_audit, define_sink, drop_sink, acquire_sink, release_sink, claim_events, settle_events,
            replay_dead_letters, discard_dead_letters, preview_source, diagnose_time_zone, diagnose_fields,
            diagnose_refresh, lift_pause, followup_is_in_the_way, restore_case, record_audit_failure, judge_probe,
            define_child, drop_child, accept_drift, retry_rejects, discard_rejects, complete_unchanged, suggest_tables,
            take_token, store_token, diagnose_child, preview_partitions, claim_partitions, apply_pages, request_slots,
            breaker_has_tripped, define_partitions_from, first_partitions_from}'),
        -- What upsert, emit_changes and await_permit call as the operator. None of them writes.
        ('{operator}', '{_constraint_columns, _find_function, _as_json, _describe_holder, _commit_and_sleep}')
    ) g(levels, names) ON p.proname = ANY (g.names)
    WHERE p.pronamespace = 'intake'::regnamespace AND (g.levels IS NOT NULL OR left(p.proname, 1) = '_')
$$;

CREATE FUNCTION intake.grant_access(role regrole, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted text;
BEGIN
    IF role IS NULL OR level IS NULL OR level NOT IN ('reader', 'emitter', 'operator') THEN
        PERFORM intake._fail('invalid_parameter_value',
            format('cannot grant level %s to role %s', quote_nullable(level), quote_nullable(role)),
            'Give a role, and reader, emitter or operator.');
    END IF;
    FOR granted IN SELECT p.privilege FROM intake._privileges() p WHERE level = ANY (p.levels) LOOP
        EXECUTE format('GRANT %s TO %s', granted, role);
    END LOOP;
    FOR granted IN
        SELECT p.privilege FROM intake._privileges() p
        JOIN pg_proc f ON p.privilege = format('EXECUTE ON ROUTINE %s', f.oid::regprocedure)
        WHERE p.levels = '{}' AND f.proowner <> role AND role IN (SELECT a.grantee FROM aclexplode(f.proacl) a)
    LOOP
        EXECUTE format('REVOKE %s FROM %s', granted, role);
    END LOOP;
END
$$;
COMMENT ON FUNCTION intake.grant_access IS 'Lets a role use the extension as a reader, an emitter or an operator.';

CREATE FUNCTION intake.revoke_access(role regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted text;
BEGIN
    FOR granted IN SELECT p.privilege FROM intake._privileges() p LOOP
        EXECUTE format('REVOKE %s FROM %s', granted, role);
    END LOOP;
END
$$;
COMMENT ON FUNCTION intake.revoke_access IS 'Takes every level from a role.';

-- ALTER DEFAULT PRIVILEGES may have handed out our tables as they were created.
DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT 'PUBLIC' UNION
        SELECT a.grantee::regrole::text FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) a
        WHERE a.grantee NOT IN (0, d.defaclrole) AND d.defaclrole::regrole::text = pg_catalog.quote_ident(current_user)
    LOOP
        EXECUTE pg_catalog.format(
            'REVOKE ALL ON ALL ROUTINES IN SCHEMA intake FROM %1$s; REVOKE ALL ON ALL TABLES IN SCHEMA intake FROM %1$s;
            REVOKE ALL ON ALL SEQUENCES IN SCHEMA intake FROM %1$s; REVOKE CREATE ON SCHEMA intake FROM %1$s', grantee);
    END LOOP;
END
$$;
