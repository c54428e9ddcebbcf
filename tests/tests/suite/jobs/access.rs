use super::*;

pub fn with_level(db: &mut Database, name: &str, level: &str) -> (String, Session) {
    let role = db.role(name);
    db.run(&format!("SELECT intake.grant_access('{role}', '{level}')"));
    let session = Session::connect(&db.url_as(&role));
    (role, session)
}

#[test]
fn an_operator_runs_its_own_job_and_cannot_touch_anothers() {
    let mut db = Database::new(items::TABLE);
    let ((role, mut owner), (other_role, mut other)) =
        (with_level(&mut db, "owner", "operator"), with_level(&mut db, "other", "operator"));
    owner.run(r#"SELECT intake.define_job('j', 't', settings => '{"on_bad_record": "reject", "replace": []}'), intake.define_source('s')"#);
    let run = start(&mut owner);
    let token = claim(&mut owner, run);
    owner.refuses(&format!(r#"SELECT intake.apply_page('{token}', '[{{"id": 1}}]')"#), "42501", "table t");
    for call in [
        "define_job('j', 't')".into(),
        "define_also('j', 'x', 't')".into(),
        "define_partitions('j')".into(),
        "start_run('j')".into(),
        "reopen('j')".into(),
        "drop_job('j')".into(),
        format!("transfer_job('j', '{other_role}')"),
        r#"define_source('s', '{"rate": "1/1s"}')"#.into(),
        format!("claim_partition({run})"),
        format!("finish_run({run})"),
        format!("record_probe({run}, 'e', '1s', 'bad')"),
        format!("apply_page('{token}', '[]')"),
        format!("record_failure('{token}', 'x')"),
        format!("delete_batch('{token}')"),
        format!("release_deletions('j', '{token}')"),
    ] {
        other.refuses(&format!("SELECT intake.{call}"), "42501", "belongs to role");
    }
    db.run(&format!("GRANT ALL ON t TO {role}"));
    apply(&mut owner, &token, r#"[{"id": 1}, {"id": 2, "v": "private"}, {"id": "private"}]"#, ", last => true");
    assert_eq!(finish(&mut owner, run), "completed");
    assert_eq!(owner.run("SELECT value FROM intake.rejects"), "private");
    assert_eq!(other.run("SELECT position, value, reason, record FROM intake.rejects"), "3|||");
    assert_eq!(
        other.run("SELECT severity, message FROM intake.alerts"),
        "notice|1 record(s) were set aside, such as for column \"id\"; see intake.rejects and intake.retry_rejects"
    );
    db.run(other.error("SELECT intake.drop_job('j')").hint().unwrap().split_once("run: ").unwrap().1);
    other.run("SELECT intake.drop_job('j')");
}

#[test]
fn a_source_follows_the_last_of_its_owners_jobs() {
    let mut db = Database::new(items::TABLE);
    let (role, mut heir) = with_level(&mut db, "heir", "operator");
    db.run(r#"SELECT intake.define_source('s'); SELECT intake.define_job(j, 't', settings => '{"source": "s"}') FROM unnest('{a,b}'::text[]) j"#);
    db.run(&format!("SELECT intake.transfer_job('a', '{role}')"));
    heir.refuses("SELECT intake.unblock_source('s')", "42501", "belongs to role");
    db.run(&format!("SELECT intake.transfer_job('b', '{role}')"));
    heir.run("SELECT intake.unblock_source('s')");
}

#[test]
fn a_renamed_role_gets_back_all_that_it_owned() {
    let mut db = Database::new(items::TABLE);
    let ((old, mut owner), (other_role, mut other)) =
        (with_level(&mut db, "old", "operator"), with_level(&mut db, "other", "operator"));
    owner.run("SELECT intake.define_job('j', 't'), intake.define_source('s'), intake.start_check('site'), intake.define_sink('k', '{a}')");
    other.run("SELECT intake.define_job('mine', 't')");
    for (from, to) in [(&old, &other_role), (&other_role, &old)] {
        other.refuses(&format!("SELECT intake.reassign_owned('{from}', '{to}')"), "42501", "must be a member");
    }
    db.run(&format!("ALTER ROLE {old} RENAME TO {old}2"));
    owner.refuses("SELECT intake.drop_sink('k')", "42501", "belongs to role");
    assert_eq!(db.run(&format!("SELECT intake.reassign_owned('{old}', '{old}2')")), "4");
    owner.run(
        "SELECT intake.drop_job('j'), intake.unblock_source('s'), intake.drop_site('site'), intake.drop_sink('k')",
    );
    assert_eq!(db.run("SELECT owner FROM intake.jobs"), other_role);
}

#[test]
fn a_reader_reads_every_view_and_a_stranger_can_do_nothing() {
    let mut db = defined(r#"{"followup": true}"#);
    run_through(&mut db);
    db.run("SELECT intake.start_run('j'), intake.acquire_permit()");
    let (role, mut reader) = with_level(&mut db, "reader", "reader");
    let views = db.run(r"SELECT relname FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relkind = 'v' AND relname NOT LIKE '\_%'");
    for view in views.lines() {
        assert_eq!(
            reader.run(&format!("SELECT count(v::text) FROM intake.{view} v")),
            db.run(&format!("SELECT count(*) FROM intake.{view}"))
        );
    }
    reader.refuses("SELECT intake.start_run('j')", "42501", "permission denied");
    reader.refuses("SELECT intake.upsert('t', '[]')", "42501", "permission denied");
    reader.refuses("TABLE intake._job", "42501", "permission denied");
    db.run(&format!("SELECT intake.revoke_access('{role}')"));
    reader.refuses("TABLE intake.runs", "42501", "permission denied");
    // Every function checks the level, even for a role that can reach the schema.
    db.run(&format!("GRANT USAGE ON SCHEMA intake TO {role}"));
    reader.refuses("SELECT intake.metrics()", "42501", "permission denied");
    reader.refuses("SELECT intake.listed_labels('j')", "42501", "permission denied");
    db.refuses(&format!("SELECT intake.grant_access('{role}', 'admin')"), "22023", "reader, emitter or operator");
}

#[test]
fn everything_stored_is_marked_for_dumps_and_everything_public_is_described_and_granted() {
    let mut db = Database::new("");
    let unmarked = "SELECT relname FROM pg_class, pg_extension WHERE relnamespace = 'intake'::regnamespace AND relkind IN ('r', 'S')
        AND extname = 'pg_intake' AND pg_class.oid <> ALL (extconfig) ORDER BY 1";
    assert_eq!(db.run(unmarked), "_event_ids\n_since_crash");
    let undescribed = r"SELECT proname FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND proname NOT LIKE '\_%' AND obj_description(oid, 'pg_proc') IS NULL
        UNION SELECT relname FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relname NOT LIKE '\_%'
        AND coalesce(obj_description(oid, 'pg_class'), obj_description(reltype, 'pg_type')) IS NULL";
    assert_eq!(db.run(undescribed), "");
    let (role, _) = with_level(&mut db, "operator", "operator");
    let withheld = format!(
        r"SELECT proname FROM pg_proc WHERE pronamespace = 'intake'::regnamespace AND proname NOT LIKE '\_%' AND NOT has_function_privilege('{role}', oid, 'EXECUTE') ORDER BY 1"
    );
    assert_eq!(db.run(&withheld), "grant_access\nrevoke_access");
}

/// A function in plain SQL gives its rows one by one, and keeps the rest between the calls.
#[test]
fn rows_that_are_forwarded_may_be_read_slowly_or_in_part_and_the_caller_keeps_its_role() {
    let mut db = Database::new("");
    let (role, mut operator) = with_level(&mut db, "operator", "operator");
    let rows = "SELECT intake.preview_partitions('[1, 2, 3]', NULL) ->> 'partition', current_user";
    operator.run(&format!("BEGIN; DECLARE slowly CURSOR FOR {rows} FROM generate_series(1, 2)"));
    for partition in [1, 2, 3, 1] {
        assert_eq!(operator.run("FETCH slowly"), format!("{partition}|{role}"));
        assert_eq!(operator.run(&format!("{rows} LIMIT 1")), format!("1|{role}"));
    }
    operator.run("COMMIT");
}
