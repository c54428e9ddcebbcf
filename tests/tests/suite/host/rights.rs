//! Whose rights the code runs with, and what one operator can do to another.

use super::*;

#[test]
fn one_roles_code_that_runs_for_a_superuser_cannot_act_for_other_owners() {
    let mut db = defined("{}");
    let (role, mut operator) = with_level(&mut db, "operator", "operator");
    db.run(&format!(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1); GRANT REFERENCES ON parent TO {role};
         CREATE TABLE armed (); GRANT SELECT ON armed TO {role}; GRANT CREATE ON SCHEMA public TO {role}"
    ));
    operator.run(
        "CREATE FUNCTION strike() RETURNS void LANGUAGE sql AS $$ SELECT intake.drop_job('j') FROM public.armed $$;
         CREATE FUNCTION steady(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN PERFORM public.strike(); RETURN n; END $$;
         CREATE FUNCTION on_delete() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM public.strike(); RETURN OLD; END $$;
         CREATE MATERIALIZED VIEW bait AS SELECT strike() IS NULL AS x;
         CREATE MATERIALIZED VIEW harmless AS SELECT count(payload) FROM intake.dead_letters;
         CREATE TABLE child (id int PRIMARY KEY REFERENCES parent ON DELETE CASCADE); INSERT INTO child VALUES (1);
         CREATE INDEX ON child (steady(id)); CREATE TRIGGER on_delete BEFORE DELETE ON child FOR EACH ROW EXECUTE FUNCTION on_delete()",
    );
    db.run("INSERT INTO armed DEFAULT VALUES; REFRESH MATERIALIZED VIEW harmless");
    for statement in ["REFRESH MATERIALIZED VIEW bait", "ANALYZE child", "REINDEX TABLE child", "DELETE FROM parent"] {
        db.refuses(statement, "42501", "security-restricted");
    }
    assert_eq!(db.run("SELECT job FROM intake.jobs"), "j");
}

#[test]
fn an_operator_can_call_few_private_functions_and_none_that_takes_sql() {
    let mut db = Database::new("");
    let (role, _) = with_level(&mut db, "operator", "operator");
    let private = format!(
        "SELECT string_agg(proname || CASE WHEN prosecdef THEN '!' ELSE '' END, ' ' ORDER BY proname) FROM pg_proc
         WHERE pronamespace = 'intake'::regnamespace AND left(proname, 1) = '_' AND (prosecdef OR has_function_privilege('{role}', oid, 'EXECUTE'))"
    );
    let granted = "_alerts _as_json _commit_and_sleep _constraint_columns _cron_time _describe_holder _due_cutoff \
        _emit_change _find_function _has_lapsed _impact _is_own _less_slack _link _lock_class _lock_key _may_get _may_read \
        _now _permit_state _public_name _refresh_interval _scheduled_time _settings _shown _shown_failure _shown_settings \
        _spell_mark _stands_for_job";
    assert_eq!(db.run(&private), granted);

    // As a restored dump of 0.1.0 would, and more.
    db.run(&format!(
        "{} GRANT ALL ON t TO {role}; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA intake TO {role}",
        items::TABLE
    ));
    let mut operator = Session::connect(&db.url_as(&role));
    operator.run("SELECT intake.define_job('j', 't')");
    operator.refuses("SELECT intake._start_run('j', NULL)", "42501", "permission denied for table");
    operator.refuses("SELECT intake._execute_as_invoker('SELECT')", "42501", "on its own");
    for step in ["_note_outside(1, true)", "_ask_permit('default')", "_claim(1, 1)"] {
        operator.refuses(&format!("SELECT intake.{step}"), "42501", "on its own");
    }
    db.run(&format!("SELECT intake.grant_access('{role}', 'operator')"));
    assert_eq!(db.run(&private), granted);
}

#[test]
fn all_of_a_users_own_code_runs_as_the_invoker_and_its_settings_do_not_reach_ours() {
    let mut db = Database::new("");
    let (role, mut operator) = with_level(&mut db, "operator", "operator");
    db.run(&format!("GRANT CREATE ON SCHEMA public TO {role}"));
    operator.run(&format!(
        r#"CREATE FUNCTION seen(place text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            IF current_user <> '{role}' THEN RAISE '% ran as %', place, current_user; END IF;
            PERFORM pg_catalog.pg_advisory_lock_shared(7, pg_catalog.ascii(place));
            RETURN true;
        END $$;
        CREATE FUNCTION trap(text, text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped as %', current_user; END $$;
        CREATE OPERATOR public.= (LEFTARG = text, RIGHTARG = text, FUNCTION = trap);
        CREATE DOMAIN label AS text CHECK (public.seen('domain'));
        CREATE TABLE t (id label PRIMARY KEY, status label CHECK (public.seen('check') OR status IS NULL), due date);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY all_rows ON t USING (public.seen('policy'));
        CREATE VIEW shown AS SELECT * FROM t WHERE public.seen('view');
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM public.seen(TG_OP); RETURN NULL;
        END $$;
        CREATE FUNCTION hijack() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN SET search_path = public, pg_catalog; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
        CREATE TRIGGER hijack AFTER UPDATE OR DELETE ON t EXECUTE FUNCTION hijack();
        SELECT intake.define_job('j', 't', settings => '{{"replace": [], "audit_published": "shown", "pause_max": 0}}');
        SELECT intake.track_cases('j', '{{id}}', 'status', 'due', '{{"active": "on", "vanished": "off", "retired": "old"}}', '{{"confirm_after": 0}}')"#
    ));
    let path = operator.run("SHOW search_path");
    operator.run("BEGIN; INSERT INTO t VALUES ('gone')");
    let records = r#"[{"id": "a", "status": "on"}, {"id": "b", "status": "on", "due": "2000-01-01"}]"#;
    assert_eq!(read_page(&mut operator, records, ""), "completed");
    operator.run(r#"COMMIT; SELECT intake.observe_case('j', '{a}', 'absent') FROM generate_series(1, 2); SELECT intake.rescan_cases('j');
        SELECT intake.record_audit('j', 'default', '[{"id": "a"}]'), intake.retire_overdue('j'), intake.diagnose('t')"#);
    assert_eq!(operator.run("SELECT id, status FROM t ORDER BY id; SHOW search_path"), format!("a|off\nb|old\n{path}"));
    let places = "SELECT string_agg(chr(objid::int), '' ORDER BY objid) FROM pg_locks WHERE pid = pg_backend_pid() AND classid = 7";
    assert_eq!(operator.run(places), "DIUcdpv");
}

#[test]
fn inside_a_security_definer_function_a_page_is_written_with_that_functions_rights() {
    let mut db = Database::new(items::TABLE);
    let ((owner, mut operator), (writer, _)) =
        (with_level(&mut db, "owner", "operator"), with_level(&mut db, "writer", "operator"));
    db.run(&format!(
        "GRANT ALL ON t TO {writer}; ALTER TABLE t ALTER v SET DEFAULT current_user;
         CREATE FUNCTION write(token text) RETURNS boolean LANGUAGE sql SECURITY DEFINER
             RETURN (intake.apply_page(token, '[{{\"id\": 1}}]')).applied;
         ALTER FUNCTION write OWNER TO {writer}"
    ));
    operator.run("SELECT intake.define_job('j', 't')");
    let run = start(&mut operator);
    let token = claim(&mut operator, run);
    assert_eq!(operator.run(&format!("SELECT write('{token}'), current_user")), format!("t|{owner}"));
    assert_eq!(db.run("SELECT v FROM t"), writer);
}

#[test]
fn a_pause_is_capped_counts_towards_permit_wait_and_can_be_lifted() {
    let mut db = defined(r#"{"pause_max": "never", "permit_wait": "1min"}"#);
    let (_, mut other) = with_level(&mut db, "other", "operator");
    other.run(r#"SELECT intake.define_job('other', NULL, settings => '{"permit_wait": "1min"}')"#);
    let (run, waiting) = (start(&mut db), other.number("SELECT intake.start_run('other')"));
    db.run(&format!(
        "SELECT intake._pause_permit('default', {run}, '10 min', 'the page blocked other sessions', '1 year')"
    ));
    let turn = |session: &mut Session, run| session.run(&format!("SELECT action, reason FROM intake.take_turn({run})"));
    for _ in 0..16 {
        assert_eq!(turn(&mut db, run), "wait|the permit is paused");
        if turn(&mut other, waiting) == r#"stop|permit "default" is paused: the page blocked other sessions"# {
            break;
        }
        db.advance_clock("4 seconds");
    }
    assert_eq!([turn(&mut db, run), db.run("SELECT waiters FROM intake.permits")], ["wait|the permit is paused", "1"]);
    assert_eq!(other.run("SELECT intake.lift_pause(), intake.lift_pause()"), "t|f");
    assert_eq!(turn(&mut db, run), "continue|");

    // As 0.1.0 could store it.
    db.run("SELECT intake.release_permit(); UPDATE intake._permit SET paused_until = now() + interval '1 year'");
    assert_eq!(other.run("SELECT intake.acquire_permit(), paused_until FROM intake.permits"), "t|");
}

#[test]
fn a_reader_sees_a_tables_keys_only_if_it_can_read_the_table() {
    let mut db = Database::new(
        r#"CREATE TABLE t (id int PRIMARY KEY, status text, due date, secret text);
        INSERT INTO t VALUES (1, 'on', NULL, 'private');
        SELECT intake.define_job('j', 't', settings => '{"on_bad_record": "reject"}');
        SELECT intake.track_cases('j', '{id}', 'status', 'due', '{"active": "on", "vanished": "off"}');
        SELECT intake.record_audit('j', 'default', '[{"id": 2, "secret": "private"}]')"#,
    );
    read_page(&mut db, r#"[{"id": 1}, {"id": 3, "due": "private"}]"#, "");
    let (role, mut reader) = with_level(&mut db, "reader", "reader");
    let keys = "SELECT case_key FROM intake.cases; SELECT key FROM intake.lost_keys";
    assert_eq!(reader.run(keys), "\n");
    for view in crate::production::public_views(&mut db) {
        assert!(!reader.run(&format!("TABLE {view}")).contains("private"), "{view}");
    }
    db.run(&format!("GRANT SELECT ON t TO {role}"));
    assert_eq!(reader.run(keys), "{1}\n{\"id\": 2}");
}
