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
    let run = start(db);
    let token = claim(db, run);
    apply(db, &token, records, ", last => true");
    assert_eq!(finish(db, run), "completed");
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
        read(&mut db, "[{}]");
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
}
