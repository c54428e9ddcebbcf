//! Two sessions, in each order that matters. Where one has to wait, the other goes on only once it does.

use super::*;

fn racing(settings: &str) -> Database {
    let mut db = defined(settings);
    db.reset(["default_transaction_isolation"]);
    db
}

#[test]
fn of_two_claims_one_gets_the_partition_and_a_rollback_frees_it() {
    for (ending, is_free) in [("COMMIT", false), ("ROLLBACK", true)] {
        let mut db = racing("{}");
        let mut other = db.connect();
        let (run, its_run) = (start(&mut db), start(&mut other));
        db.run("BEGIN");
        assert!(!claim(&mut db, run).is_empty() && claim(&mut other, its_run).is_empty());
        db.run(ending);
        assert_eq!(!claim(&mut other, its_run).is_empty(), is_free, "{ending}");
    }
}

#[test]
fn a_reopening_waits_for_a_claim_and_ends_it_and_a_claim_does_not_wait_for_a_reopening() {
    let mut db = racing("{}");
    let run = start(&mut db);
    db.run("BEGIN");
    let token = claim(&mut db, run);
    let reopening = waiting(&mut db, "SELECT intake.reopen('j')");
    db.run("COMMIT");
    assert_eq!(reopening.join().unwrap(), "1");
    assert_eq!(
        db.run(&format!("SELECT action, applied FROM intake.apply_page('{token}', '[{{\"id\": 1}}]')")),
        "stale|f"
    );

    let mut other = db.connect();
    other.run("BEGIN; SELECT intake.reopen('j')");
    assert_eq!(claim(&mut db, run), "");
    other.run("COMMIT");
    let token = claim(&mut db, run);
    apply(&mut db, &token, "[]", ", last => true");
    assert_eq!((&*finish(&mut db, run), db.number("SELECT count(*) FROM t")), ("completed", 0));
}

#[test]
fn a_deletion_gives_way_to_an_applications_write_and_spares_a_row_that_it_moved_or_added() {
    let mut db = Database::read_committed(
        r#"CREATE TABLE t (id int PRIMARY KEY, shop text); INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a');
        SELECT intake.define_job('j', 't', NULL, '{"shop": {"value": "a"}}', '{"replace": ["shop"], "pause_max": 0}')"#,
    );
    let (run, mut application) = (start(&mut db), db.connect());
    let token = claim(&mut db, run);
    let token = apply(&mut db, &token, r#"[{"id": 1}]"#, ", last => true, delete_later => true");
    application.run("BEGIN; UPDATE t SET shop = 'b' WHERE id = 2; INSERT INTO t VALUES (4, 'a')");
    let delete = format!("SELECT deleted, deleting FROM intake.delete_batch('{token}')");
    db.refuses(&delete, "55P03", "gave way");
    application.run("COMMIT");
    assert_eq!([db.run(&delete), db.run("TABLE t ORDER BY id")], ["1|f", "1|a\n2|b\n4|a"]);
}

#[test]
fn a_cursor_finds_an_event_that_commits_after_it_has_passed_whichever_looked_first() {
    for claims_in_between in [1, 3] {
        let mut db = Database::read_committed("SELECT intake.define_sink('s')");
        let (mut early, mut consumer) = (db.connect(), db.connect());
        let deliver = "SELECT string_agg(e.key, ' '), count(intake.settle_events(e.token, ARRAY[e.id])) FROM intake.claim_events('s') e";
        early.run("BEGIN; SELECT intake.emit('t', 'early', '1')");
        for _ in 0..claims_in_between {
            db.run("SELECT intake.emit('t', 'late', '1')");
            assert_eq!(consumer.run(deliver), "late|1");
        }
        // The commit falls between a claim and the commit of the cursor that it moved.
        assert_eq!(consumer.run(&format!("BEGIN; {deliver}")), "|0");
        early.run("COMMIT");
        consumer.run("COMMIT");
        assert_eq!([consumer.run(deliver), consumer.run(deliver)], ["early|1", "|0"]);
    }
}

#[test]
fn a_change_of_definition_waits_for_a_page() {
    for change in ["drop_job('j')", "define_job('j', NULL)", "define_job('j', 'lines')", "drop_child('j', 'lines')"] {
        let mut db = racing(r#"{"batch_timeout": "1min", "lock_timeout": "1min"}"#);
        db.run(r#"CREATE TABLE lines (t bigint, no int, PRIMARY KEY (t, no)); SELECT intake.define_child('j', 'lines', 'lines', '/lines', '{"t": "id"}')"#);
        db.run(&crate::before_insert("t", "PERFORM pg_advisory_xact_lock(1)"));
        let (mut collector, mut watcher) = (db.connect(), db.connect());
        let run = start(&mut collector);
        let token = claim(&mut collector, run);
        db.run("SELECT pg_advisory_lock(1)");
        std::thread::scope(|threads| {
            threads.spawn(|| apply(&mut collector, &token, r#"[{"id": 1, "lines": [{"no": 1}]}]"#, ", last => true"));
            watcher.until(WAITING, "1");
            let mut operator = db.connect();
            threads.spawn(move || operator.run(&format!("SELECT intake.{change}")));
            watcher.until(WAITING, "2");
            db.run("SELECT pg_advisory_unlock(1)");
        });
        assert_eq!(db.number("SELECT count(*) FROM lines"), 1, "{change}");
    }
}

#[test]
fn transactions_that_change_partitions_and_then_the_job_or_its_runs_wait_for_each_other() {
    let redefine = r#"SELECT intake.define_job('j', 't', settings => '{"since": "id"}')"#;
    for (first, other, then) in [
        (r#"SELECT intake.define_partitions('j', '["a"]')"#, redefine, "SELECT intake.start_run('j')"),
        ("SELECT intake.reopen('j')", &format!("SELECT intake.reopen('j'); {redefine}"), redefine),
    ] {
        let mut db = racing("{}");
        db.run(&format!("BEGIN; {first}"));
        let waiter = waiting(&mut db, &format!("{other}; SELECT 'done'"));
        db.run(&format!("{then}; COMMIT"));
        assert!(waiter.join().unwrap().ends_with("done"), "{first}");
    }
}
