use super::*;

const ROWS: &str = "SELECT string_agg(scope || n, ' ' ORDER BY scope, n) FROM r";

fn scoped(partitioning: &str, columns: &str) -> Database {
    Database::new(&format!(
        r#"CREATE DOMAIN word AS text NOT NULL DEFAULT 'w';
        CREATE TABLE r (scope text, n int, v word, PRIMARY KEY (scope, n)) {partitioning};
        INSERT INTO r SELECT s, n FROM unnest('{{a,b}}'::text[]) s, generate_series(1, 3) n;
        SELECT intake.define_job('j', 'r', NULL, '{columns}', '{{"replace": ["scope"], "on_bad_record": "reject"}}');
        SELECT intake.define_partitions('j', '["a"]')"#
    ))
}

fn read(db: &mut Database, records: &str) {
    assert_eq!(read_page(db, records, ""), "completed");
}

#[test]
fn what_a_whole_read_did_not_list_is_deleted_even_across_runs() {
    let partitioned = "PARTITION BY LIST (scope); CREATE TABLE ra PARTITION OF r FOR VALUES IN ('a'); CREATE TABLE rb PARTITION OF r DEFAULT";
    for partitioning in ["", partitioned] {
        let mut db = scoped(partitioning, r#"{"scope": {"variable": "partition"}, "n": "$ordinal"}"#);
        let run = start(&mut db);
        let token = claim(&mut db, run);
        let token = apply(&mut db, &token, "[{}]", ", '1'");
        db.refuses(&format!("SELECT intake.complete_partition('{token}')"), "55000", "last => true");
        finish(&mut db, run);
        assert_eq!(db.run(ROWS), "a1 a2 a3 b1 b2 b3");
        assert_eq!(read_page(&mut db, "[{}]", ""), "incomplete", "a second reading is owed");
        assert_eq!(db.run(ROWS), "a1 a2 a3 b1 b2 b3");
        read(&mut db, "[{}, {}]");
        assert_eq!(db.run(ROWS), "a1 a2 b1 b2 b3");
        read(&mut db, "[]");
        assert_eq!(db.run(ROWS), "b1 b2 b3");
        assert_eq!(db.run("SELECT sum(deleted) FROM intake.runs"), "3");
    }
}

#[test]
fn a_rejected_record_is_never_the_cause_of_a_deletion() {
    let mut db = scoped("", "{}");
    read(&mut db, r#"[{"scope": "b", "n": 1}, {"scope": "b", "n": "two"}]"#);
    assert_eq!(db.run(ROWS), "a1 a2 a3 b1 b2 b3");
    assert!(crate::last_run(&mut db, "reason").contains("nothing was deleted"));
    read(&mut db, r#"[{"scope": "b", "n": 1}, {"scope": "b", "n": 2, "v": null}]"#);
    assert_eq!(db.run(ROWS), "a1 a2 a3 b1 b2");
}

#[test]
fn a_deletion_gives_way_to_a_lock_and_a_whole_table_has_one_partition() {
    let mut db = scoped("", "{}");
    let mut service = db.connect();
    service.run("BEGIN; SELECT FROM r WHERE scope = 'a' AND n = 3 FOR SHARE");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.refuses(
        &format!(r#"SELECT intake.apply_page('{token}', '[{{"scope": "a", "n": 1}}]', last => true)"#),
        "55P03",
        "lock",
    );
    service.run("ROLLBACK");
    finish(&mut db, run);

    db.run(r#"SELECT intake.define_job('j', 'r', settings => '{"replace": []}')"#);
    read(&mut db, r#"[{"scope": "a", "n": 1}]"#);
    assert_eq!(db.run(ROWS), "a1");
    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]')"#);
    db.refuses("SELECT intake.start_run('j')", "22023", "more than one partition");
    db.refuses("SELECT intake.start_run('j')", "22023", r#"columns.shop.value = "{partition}""#);
}

#[test]
fn a_further_table_is_replaced_if_any_page_named_it_and_left_alone_if_none_did() {
    let mut db = defined("{}");
    db.run(
        r#"CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1), (2);
        SELECT intake.define_also('j', 'notes', 'notes', settings => '{"replace": true}')"#,
    );
    read(&mut db, r#"[{"id": 1}]"#);
    assert_eq!(db.run("TABLE notes"), "1\n2");
    let run = start(&mut db);
    for _reading in 0..2 {
        let token = claim(&mut db, run);
        let token = apply(&mut db, &token, r#"[{"id": 1}]"#, r#", '1', also => '{"notes": [{"id": 1}]}'"#);
        apply(&mut db, &token, "[]", ", last => true");
    }
    assert_eq!((finish(&mut db, run), db.run("TABLE notes")), ("completed".into(), "1".into()));
}

#[test]
fn a_soft_deletion_marks_once_and_a_record_that_is_listed_again_clears_it() {
    for (column, marked) in
        [("timestamptz", "gone IS NOT NULL"), ("timestamp", "gone IS NOT NULL"), ("boolean", "gone")]
    {
        let mut db = Database::new(&format!(
            r#"CREATE TABLE t (id int PRIMARY KEY, v text, gone {column}); INSERT INTO t SELECT n, 'item ' || n FROM generate_series(1, 4) n;
            SELECT intake.define_job('j', 't', settings => '{{"replace": {{"soft_delete": "gone"}}, "emit_changes": "t"}}')"#
        ));
        let (role, _) = access::with_level(&mut db, "marker", "operator");
        db.run(&format!(
            "GRANT SELECT, INSERT, UPDATE ON t TO {role}; SELECT intake.transfer_job('j', '{role}'); SET ROLE {role}"
        ));
        assert_eq!(db.run("SELECT d.* FROM intake.jobs, intake.diagnose(target, settings => settings) d"), "");
        let mut pass = |ids: &[usize]| {
            read(&mut db, &items::records(ids.iter().copied()).to_string());
            let marks = db.run(&format!("SELECT array_agg(id ORDER BY id) FILTER (WHERE {marked}), count(*) FROM t"));
            format!("{marks} {}", last_run(&mut db, "updated, deleted"))
        };
        assert_eq!(pass(&[1, 2]), "{3,4}|4 0|2", "{column}");
        assert_eq!(pass(&[1, 2]), "{3,4}|4 0|0");
        assert_eq!(pass(&[1, 3]), "{2,4}|4 1|1");
        let audit = r#"SELECT missing, unpublished FROM intake.record_audit('j', 'default', '[{"id": 1}, {"id": 2}]')"#;
        assert_eq!(db.run(audit), "0|1");
        assert_eq!(db.run("RESET ROLE; SELECT count(*), min(payload ->> 'change') FROM intake._event"), "4|update");
    }
}

#[test]
fn a_typo_in_replace_is_refused_with_its_name() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, shop text, doc json, gone date, off boolean, at timestamptz NOT NULL)",
    );
    for (replace, code, words) in [
        (r#"{"scopes": ["shop"]}"#, "22023", r#"Did you mean "scope""#),
        (r#"{"scope": ["shp"]}"#, "42703", r#"Did you mean "shop""#),
        (r#"{"scope": "doc"}"#, "42883", "no equality"),
        (r#"{"at_most": 0.2}"#, "22023", "20%"),
        (r#"{"at_most": "120%"}"#, "22023", "at_most"),
        (r#"{"soft_delete": "of"}"#, "42703", r#"Did you mean "off""#),
        (r#"{"soft_delete": "gone"}"#, "42804", "timestamp"),
        (r#"{"soft_delete": "at"}"#, "42804", "may be NULL"),
        (r#"{"soft_delete": "off", "scope": ["off"]}"#, "22023", "of its own"),
        (r#""yes""#, "22023", "true for the whole table"),
    ] {
        db.refuses(
            &format!(r#"SELECT intake.define_job('j', 't', settings => '{{"replace": {replace}}}')"#),
            code,
            words,
        );
    }
    let ruled =
        r#"SELECT intake.define_job('j', 't', NULL, '{"off": "isOff"}', '{"replace": {"soft_delete": "off"}}')"#;
    db.refuses(ruled, "22023", "records cannot supply it");
}

#[test]
fn giving_a_job_a_brake_keeps_what_it_has_read_and_false_replaces_nothing() {
    let mut db = defined(r#"{"replace": ["v"], "refresh_every": "1 day"}"#);
    read(&mut db, r#"[{"id": 1, "v": "a"}]"#);
    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"replace": {"scope": "v", "at_most": 5}, "refresh_every": "1 day"}')"#);
    assert_eq!(state(&mut db), "complete");
    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"replace": false}')"#);
    read(&mut db, r#"[{"id": 2, "v": "a"}]"#);
    assert_eq!(count(&mut db), 2);
}
