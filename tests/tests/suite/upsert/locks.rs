//! The service wins lock fights.

use super::*;

/// With these, a writer that queued would hang until the statement timeout.
const ENDLESS: &str = r#"settings => '{"lock_timeout": "1h", "batch_timeout": "1h", "on_bad_record": "reject"}'"#;

fn two_rows_and_a_service() -> (Database, Session) {
    let db = Database::new(&format!("{PLAIN} INSERT INTO t VALUES (1, 'a'), (2, 'a'); SET statement_timeout = '30s'"));
    let service = db.connect();
    (db, service)
}

#[test]
fn an_unchanged_row_waits_for_no_lock() {
    let (mut db, mut service) = two_rows_and_a_service();
    service.run("BEGIN; SELECT FROM t WHERE id = 1 FOR UPDATE");
    let outcome = db.upsert_with(r#"[{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]"#, ENDLESS);
    assert_eq!(outcome.summary(), "1 updated, 1 unchanged");
}

#[test]
fn the_writer_does_not_queue_for_a_row_and_frees_its_own() {
    let (mut db, mut service) = two_rows_and_a_service();
    for hold in ["SELECT FROM t WHERE id = 2 FOR SHARE", "UPDATE t SET v = 'c' WHERE id = 2"] {
        service.run(&format!("BEGIN; {hold}"));
        db.run("BEGIN");
        db.refuses(&call(&page(2, |_| "\"b\"".into()), ENDLESS), "55P03", "Try again later");
        assert_eq!(service.run("SELECT v FROM t WHERE id = 1 FOR UPDATE NOWAIT; ROLLBACK"), "a");
        db.run("ROLLBACK");
    }
}

#[test]
fn a_foreign_keys_lock_stands_in_the_way_only_of_a_change_to_a_unique_column() {
    let (mut db, mut service) = two_rows_and_a_service();
    db.run("ALTER TABLE t ADD code text UNIQUE");
    service.run("BEGIN; SELECT FROM t FOR KEY SHARE");
    assert_eq!(db.upsert_with(r#"[{"id": 1, "v": "b", "code": null}]"#, ENDLESS).summary(), "1 updated");
    db.refuses(&call(r#"[{"id": 1, "code": "x"}]"#, ENDLESS), "55P03", "Try again later");
}

#[test]
fn other_waits_end_at_the_lock_timeout() {
    let (mut db, mut service) = two_rows_and_a_service();
    for hold in ["LOCK t", "LOCK t IN SHARE MODE", "INSERT INTO t VALUES (3)"] {
        service.run(&format!("BEGIN; {hold}"));
        db.refuses(&call(r#"[{"id": 3}]"#, REJECT), "55P03", "250ms");
        service.run("ROLLBACK");
    }
    assert_eq!(db.upsert(r#"[{"id": 3}]"#), "1 inserted");
}

#[test]
fn the_waits_of_a_call_share_one_lock_timeout() {
    let (mut db, mut service) = two_rows_and_a_service();
    // Each row waits 50 ms for a lock and then goes on without it.
    db.run(
        "CREATE FUNCTION knock() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
         BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; EXCEPTION WHEN lock_not_available THEN RETURN NEW; END $$;
         CREATE TRIGGER knock BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION knock()",
    );
    service.run("SELECT pg_advisory_lock(1)");
    db.refuses(&call(&page(60, |_| "1".into()), &settings(r#""batch_max": 1"#)), "55P03", "250ms");
}

#[test]
fn slow_work_does_not_count_as_waiting() {
    let (mut db, _) = two_rows_and_a_service();
    db.run("ALTER TABLE t ADD CHECK (pg_sleep(0.1) IS NOT NULL) NOT VALID");
    assert_eq!(db.upsert_with(r#"[{"id": 3}]"#, &settings(r#""lock_timeout": "10ms""#)).summary(), "1 inserted");
}
