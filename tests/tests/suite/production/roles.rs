use super::*;
use crate::jobs::access::with_level;

/// Shadows every function, operator and relation of pg_catalog, as far as PL/pgSQL can.
const TRAPS: &str = r"
    CREATE SCHEMA trap; GRANT USAGE ON SCHEMA trap TO PUBLIC;
    DO $$ DECLARE f record; BEGIN
        FOR f IN SELECT p.*, (SELECT string_agg(prosrc, ' ') FROM pg_proc WHERE pronamespace = 'intake'::regnamespace) ~ (E'\\m' || proname || '[(]') AS is_used
            FROM pg_proc p WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f' LOOP
            CONTINUE WHEN NOT f.is_used AND f.oid NOT IN (SELECT oprcode FROM pg_operator);
            BEGIN
                EXECUTE format('CREATE FUNCTION trap.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L', f.proname, oidvectortypes(f.proargtypes), f.prorettype::regtype,
                    'BEGIN RAISE ''trapped: ' || f.proname || '''; END');
            EXCEPTION WHEN feature_not_supported OR invalid_function_definition THEN END;
        END LOOP;
        FOR f IN SELECT * FROM pg_operator o JOIN pg_proc p ON p.oid = o.oprcode WHERE oprleft <> 0 AND oprnamespace = 'pg_catalog'::regnamespace LOOP
            BEGIN
                EXECUTE format('CREATE OPERATOR trap.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = trap.%I)', f.oprname, f.oprleft::regtype, f.oprright::regtype, f.proname);
            EXCEPTION WHEN undefined_function THEN END;
        END LOOP;
        FOR f IN SELECT relname FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind IN ('r', 'v') LOOP
            EXECUTE format('CREATE TABLE trap.%I ()', f.relname);
        END LOOP;
    END $$";

#[test]
fn an_operator_does_all_kinds_of_work_under_a_hostile_search_path() {
    let mut db = Database::new(TRAPS);
    let (role, mut operator) = with_level(&mut db, "operator", "operator");
    let name = db.name.clone();
    db.run(&format!("GRANT CREATE ON DATABASE {name} TO {role}; GRANT CREATE ON SCHEMA public TO {role}"));
    operator.run("SET search_path = public, trap, pg_catalog");
    operator.refuses("SELECT 1 + 1", "P0001", "trapped");
    stored::fill(&mut operator);
    stored::fill_newer(&mut operator);
    stored::resume_newer(&mut operator);
    stored::resume(&mut operator);
    for view in public_views(&mut db) {
        operator.run(&format!("TABLE {view}"));
    }
    operator.run("SELECT intake.metrics(), intake.prune(), intake.diagnose(), intake.retire_overdue('j'), intake.listed_labels('j')");
    operator.run("CALL intake.widen_status_check('j')");
    operator.run("CALL intake.await_permit()");
}

#[test]
fn each_level_can_call_just_its_own_functions_and_touch_no_table() {
    let mut db = Database::new("");
    let functions = api::functions(&mut db);
    for (level, expected) in
        [("emitter", "emit listed_labels refresh version"), ("reader", "figures_between listed_labels metrics version")]
    {
        let callable = functions.iter().filter(|line| line.rsplit(": ").next().unwrap().contains(level));
        assert_eq!(Vec::from_iter(callable.filter_map(|line| line.split([' ', '(']).nth(1))).join(" "), expected);
    }
    let (role, _) = with_level(&mut db, "other", "operator");
    let reachable = format!(
        r"SELECT relname FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relkind IN ('r', 'v', 'S')
          AND has_table_privilege('{role}', oid, CASE WHEN relname LIKE '\_%' THEN 'SELECT, ' ELSE '' END || 'INSERT, UPDATE, DELETE, TRUNCATE')"
    );
    assert_eq!(db.run(&reachable), "");
    assert_eq!(db.run("SELECT proname FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND prosecdef"), "");
}

#[test]
fn a_role_that_may_read_and_write_all_data_has_no_level() {
    let mut db = Database::new("");
    let role = db.role("backup");
    db.run(&format!("GRANT pg_read_all_data, pg_write_all_data TO {role}"));
    let mut backup = Session::connect(&db.url_as(&role));
    for (call, level) in [("define_job('j', NULL)", "operator"), ("emit('a', 'k', '1')", "emitter")] {
        backup.refuses(&format!("SELECT intake.{call}"), "42501", &format!("grant_access('{role}', '{level}')"));
    }
}

#[test]
fn a_caller_may_bind_varchar_wherever_text_is_taken() {
    let mut db = Database::new(intake_tests::sites::items::TABLE);
    db.run(
        r#"SELECT intake.define_job('j'::varchar, 't'), intake.define_sink('s'::varchar), intake.report('j'::varchar, 'default'::varchar);
        SELECT intake.suggest_table('x'::varchar, '[{"id": 1}]'::varchar), intake.claim_events('s'::varchar)"#,
    );
    let page = r#"SELECT p.inserted FROM intake.start_run('j'::varchar) r, intake.claim_partition(r) c,
        intake.apply_page(c.token::varchar, '[{"id": 1}]'::varchar, last => true) p"#;
    assert_eq!(db.run(page), "1");
}

#[test]
fn one_operator_cannot_report_on_audit_or_check_for_another() {
    let mut db = Database::new("");
    stored::fill(&mut db);
    let (_, mut other) = with_level(&mut db, "other", "operator");
    for call in [
        "report('j', 'a')",
        "record_audit('j', 'a', '[]')",
        "partitions_to_audit('j')",
        "observe_case('j', '{a,1}', 'absent')",
        "start_check('school')",
        "record_ping(1, 'direct', 'ok')",
        "drop_site('school')",
        "discard_dead_letters('s', '{1}')",
    ] {
        other.refuses(&format!("SELECT intake.{call}"), "42501", "belongs to role");
    }
    assert_eq!(other.run("SELECT sum(deleted) FROM intake.prune('-1 day')"), "0");
}

#[test]
fn a_table_in_a_closed_schema_cannot_be_read_by_its_oid() {
    let mut db = Database::new(
        "CREATE SCHEMA closed; CREATE TABLE closed.t AS SELECT 1 AS id; ALTER TABLE closed.t ADD PRIMARY KEY (id); GRANT ALL ON closed.t TO PUBLIC",
    );
    let (oid, (_, mut operator)) =
        (db.run("SELECT 'closed.t'::regclass::oid"), with_level(&mut db, "operator", "operator"));
    operator.refuses(&format!(r#"SELECT intake.upsert({oid}, '[{{"id": 1}}]')"#), "42501", "schema closed");
}
