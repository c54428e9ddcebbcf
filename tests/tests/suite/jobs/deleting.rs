//! Deleting in batches.

use super::*;

/// Rows 0 to 999 of which one is listed, and the token of the pass that has the others yet to delete.
fn pending(schema: &str) -> (Database, i64, String) {
    let mut db = defined(r#"{"replace": {"scope": ["v"], "at_most": "100%"}, "batch_max": 100, "pause_max": 0}"#);
    db.run(&format!("INSERT INTO t SELECT generate_series(0, 999), 'a'; {schema}"));
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let token = apply(&mut db, &token, r#"[{"id": 0, "v": "a"}]"#, ", last => true, delete_later => true");
    assert_eq!(db.run("SELECT state, pending_deletions FROM intake.partitions"), "open|999");
    (db, run, token)
}

fn batch(session: &mut Session, token: &str) -> String {
    session.run(&format!("SELECT deleted, deleting FROM intake.delete_batch('{token}')"))
}

fn delete_all(session: &mut Session, token: &str) {
    while batch(session, token).ends_with("|t") {}
}

/// Kills the driver when it has deleted 400 of 1,000 rows.
fn kill_in_mid_deletion(db: &mut Database, driver: &Driver) {
    db.run(
        "INSERT INTO t SELECT generate_series(1, 1000); SELECT pg_advisory_lock(8);
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(8); RETURN OLD; END $$;
         CREATE TRIGGER stall BEFORE DELETE ON t FOR EACH ROW WHEN (OLD.id = 500) EXECUTE FUNCTION stall()",
    );
    let running = driver.start(&["run"]);
    db.until("SELECT count(*) FROM t", "600");
    drop(running);
    db.until("SELECT outcome FROM intake.runs", "abandoned");
    db.run("SELECT pg_advisory_unlock(8)");
}

#[test]
fn batches_commit_one_by_one_under_the_permit_and_resume_in_another_session() {
    let (mut db, run, token) = pending("");
    assert_eq!((batch(&mut db, &token), count(&mut db.connect())), ("100|t".into(), 900));
    let mut other = db.connect();
    other.run("SELECT intake.acquire_permit()");
    assert_eq!(db.run(&format!("SELECT action, applied FROM intake.delete_batch('{token}')")), "wait|f");
    db.refuses(&format!("SELECT intake.complete_partition('{token}')"), "55000", "delete_batch");
    db.refuses(&format!("SELECT intake.finish_run({run}, 'completed')"), "55000", "still open");
    assert!(db.run("SELECT intake.metrics()").contains("intake_deletions_pending{job_name=\"j\"} 899"));
    db.reconnect();
    db.until("SELECT outcome FROM intake.runs", "abandoned");

    let run = start(&mut other);
    let token = other.run(&format!("SELECT token FROM intake.claim_partition({run}) WHERE deleting"));
    delete_all(&mut other, &token);
    assert_eq!(
        (finish(&mut other, run), db.run("SELECT sum(deleted) FROM intake.runs")),
        ("completed".into(), "999".into())
    );
    assert_eq!(db.run(&format!("SELECT action FROM intake.delete_batch('{token}')")), "stale");
}

#[test]
fn a_new_pass_discards_what_is_pending() {
    for reopens in [true, false] {
        let (mut db, run, mut token) = pending("");
        batch(&mut db, &token);
        if reopens {
            db.run("SELECT intake.reopen('j')");
            token = claim(&mut db, run);
            db.refuses(&format!("SELECT intake.delete_batch('{token}')"), "55000", "nothing to delete");
        }
        let all: serde_json::Value = (0..1000).map(|id| json!({"id": id, "v": "a"})).collect();
        assert_eq!(apply(&mut db, &token, &all.to_string(), ", last => true, delete_later => true"), "");
        assert_eq!((finish(&mut db, run), count(&mut db)), ("completed".into(), 1000));
    }
}

#[test]
fn another_brake_discards_what_is_pending() {
    let (mut db, _, token) = pending("");
    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"replace": {"scope": ["v"], "at_most": 0}}')"#);
    assert_eq!(db.run(&format!("SELECT action FROM intake.delete_batch('{token}')")), "stale");
    assert_eq!(db.run("SELECT state, pending_deletions FROM intake.partitions"), "new|0");
}

#[test]
fn a_corrected_request_discards_what_is_pending() {
    let site = items::site(10);
    let config = "replace.at_most = '100%'\nsettings = { batch_max = 100, lock_timeout = '1min' }";
    let (mut db, driver) = collector(&site, config);
    kill_in_mid_deletion(&mut db, &driver);
    let whole = items::site(1000);
    Driver::new(&db, &items::job("t", &whole, config)).run(&["run"]).exits(0).says("400 inserted");
    assert_eq!((db.number("SELECT sum(deleted) FROM intake.runs"), count(&mut db)), (400, 1000));
}

#[test]
fn a_row_that_is_updated_meanwhile_goes_and_one_that_has_left_the_scope_stays() {
    let (mut db, run, token) = pending("ALTER TABLE t ADD views int DEFAULT 0");
    let mut service = db.connect();
    service.run("UPDATE t SET v = 'b' WHERE id = 500; BEGIN; UPDATE t SET views = 1 WHERE id IN (1, 900)");
    db.refuses(&format!("SELECT intake.delete_batch('{token}')"), "55P03", "lock");
    service.run("COMMIT");
    delete_all(&mut db, &token);
    assert_eq!((finish(&mut db, run), db.run("SELECT id FROM t ORDER BY id")), ("completed".into(), "0\n500".into()));
}

#[test]
fn a_row_that_is_updated_in_the_midst_of_one_statements_deletion_goes() {
    let mut db = defined(r#"{"replace": true}"#);
    // The policy stops the scan at row 1 until the other session has changed row 2.
    db.run(
        "INSERT INTO t VALUES (1), (2); ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT ALL ON t TO PUBLIC;
         CREATE POLICY slow ON t USING (id <> 1 OR pg_advisory_xact_lock_shared(7)::text = '')",
    );
    let (role, mut operator) = access::with_level(&mut db, "operator", "operator");
    db.run(&format!(
        r#"SELECT intake.define_job('j', 't', settings => '{{"replace": true, "lock_timeout": "1min"}}'), intake.transfer_job('j', '{role}'), pg_advisory_lock(7)"#
    ));
    operator.use_read_committed();
    let pass = std::thread::spawn(move || read_page(&mut operator, "[]", ""));
    db.until("SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database WHERE objid = 7 AND NOT granted AND datname = current_database()", "1");
    db.run("UPDATE t SET v = 'changed' WHERE id = 2");
    db.run("SELECT pg_advisory_unlock(7)");
    assert_eq!((pass.join().unwrap(), count(&mut db)), ("completed".into(), 0));
}

#[test]
fn a_slow_batch_is_halved() {
    let (mut db, _, token) = pending(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(30) FROM gone HAVING count(*) > 25; RETURN NULL; END $$;
         CREATE TRIGGER slow AFTER DELETE ON t REFERENCING OLD TABLE gone EXECUTE FUNCTION slow()",
    );
    db.run(
        r#"SELECT intake.define_job('j', 't', settings => settings || '{"batch_timeout": "500ms"}') FROM intake.jobs"#,
    );
    assert_eq!(db.run(&format!("SELECT deleted, timeouts FROM intake.delete_batch('{token}')")), "25|2");
}

#[test]
fn rows_that_refer_to_each_other_go_together() {
    let (mut db, _, token) =
        pending("ALTER TABLE t ADD parent bigint REFERENCES t; UPDATE t SET parent = id - 1 WHERE id > 0");
    assert_eq!(batch(&mut db, &token), "999|f");
}

#[test]
fn the_driver_resumes_a_deletion_after_a_kill_and_reads_again_after_one_that_fails() {
    let site = items::site(10);
    let (mut db, driver) =
        collector(&site, "replace.at_most = '100%'\nsettings = { batch_max = 100, lock_timeout = '1min' }");
    kill_in_mid_deletion(&mut db, &driver);
    driver.run(&["run"]).exits(0).says("590 deleted");
    assert_eq!((site.take_requests().len(), count(&mut db)), (1, 10));

    db.run("INSERT INTO t SELECT generate_series(11, 300); CREATE TABLE uses (id bigint REFERENCES t); INSERT INTO uses VALUES (300)");
    (0..2).for_each(|_| drop(driver.run(&["run"]).exits(1).says("foreign key")));
    assert_eq!(site.requests().len(), 2);
}
