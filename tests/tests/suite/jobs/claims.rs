use super::*;

#[test]
fn a_page_and_its_checkpoint_commit_together_or_not_at_all() {
    let mut db = defined("{}");
    db.run("CREATE TABLE known (v text PRIMARY KEY); INSERT INTO known VALUES ('a');");
    db.run("ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES known DEFERRABLE INITIALLY DEFERRED");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let token = apply(&mut db, &token, r#"[{"id":1,"v":"a"}]"#, ", '1'");
    db.until("SELECT count(paused_until) FROM intake.permits", "0");
    let page = format!(r#"SELECT intake.apply_page('{token}', '[{{"id":2,"v":"a"}}, {{"id":3,"v":"b"}}]', '2')"#);
    db.refuses(&page, "23503", "position 2");
    assert_eq!(db.run("SELECT array_agg(id), (SELECT checkpoint FROM intake.partitions) FROM t"), "{1}|1");
    assert_eq!(db.run("SELECT pages, inserted, (SELECT holder FROM intake.permits) FROM intake.runs"), "1|1|");
    apply(&mut db, &token, r#"[{"id":2,"v":"a"}]"#, ", last => true");
    assert_eq!(finish(&mut db, run), "completed");
    assert_eq!(db.run("SELECT state, checkpoint FROM intake.partitions"), "complete|");
}

#[test]
fn an_old_token_changes_nothing() {
    let mut db = defined("{}");
    let run = start(&mut db);
    let old = claim(&mut db, run);
    let new = apply(&mut db, &old, r#"[{"id":1}]"#, ", '1'");
    assert_eq!(
        db.run(&format!(r#"SELECT action, applied FROM intake.apply_page('{old}', '[{{"id":2}}]', '9')"#)),
        "stale|f"
    );
    assert_eq!(
        db.run(&format!("SELECT intake.record_failure('{old}', 'x'), intake.complete_partition('{old}')")),
        "f|stale"
    );
    assert_eq!(db.run("SELECT state, checkpoint, (SELECT count(*) FROM t) FROM intake.partitions"), "open|1|1");
    db.run("SELECT intake.reopen('j')");
    assert_eq!(db.run(&format!("SELECT action FROM intake.apply_page('{new}', '[]')")), "stale");
    assert_eq!(db.run("SELECT state, checkpoint FROM intake.partitions"), "new|");
    db.refuses("SELECT intake.apply_page(NULL, '[]')", "22023", "not a token");
    db.refuses("SELECT intake.reopen('j', 'nowhere')", "42704", "no partition");
}

#[test]
fn one_failure_freezes_the_checkpoint_and_forbids_completion() {
    let mut db = defined("{}");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let token = apply(&mut db, &token, r#"[{"id":1}]"#, ", '1'");
    db.run(&format!("SELECT intake.record_failure('{token}', 'http', 'page 2 gave 500')"));
    apply(&mut db, &token, r#"[{"id":3}]"#, ", '3', last => true");
    assert_eq!(claim(&mut db, run), "");
    db.refuses(&format!("SELECT intake.finish_run({run}, 'completed')"), "55000", "page 2 gave 500");
    assert_eq!(finish(&mut db, run), "incomplete");
    assert_eq!(db.run("SELECT state, checkpoint, last_failure FROM intake.partitions"), "failed|1|page 2 gave 500");
    assert_eq!(run_through(&mut db), "default");
}

#[test]
fn a_dead_sessions_claim_passes_on_with_its_checkpoint() {
    let mut db = defined("{}");
    let mut doomed = db.connect();
    let first = start(&mut doomed);
    let token = claim(&mut doomed, first);
    let token = apply(&mut doomed, &token, r#"[{"id":1}]"#, r#", '{"page":2}'"#);
    let waiting = start(&mut db);
    assert_eq!(claim(&mut db, waiting), "");
    assert_eq!(finish(&mut db, waiting), "deferred");

    drop(doomed);
    db.until(&format!("SELECT outcome FROM intake.runs WHERE id = {first}"), "abandoned");
    assert_eq!(db.run(&format!("SELECT action FROM intake.apply_page('{token}', '[]')")), "stale");
    db.refuses(&format!("SELECT intake.claim_partition({first})"), "55000", "abandoned");
    let next = start(&mut db);
    assert_eq!(db.run(&format!("SELECT checkpoint FROM intake.claim_partition({next})")), r#"{"page": 2}"#);
}

#[test]
fn rejects_are_kept_with_their_place_and_are_not_failures() {
    let mut db = defined(r#"{"on_bad_record": "reject"}"#);
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let token = apply(&mut db, &token, r#"[{"id":1,"extra":1},{"id":1}]"#, ", '1'");
    apply(&mut db, &token, r#"[{"id":2},{"id":"x\u0000"}]"#, ", last => true");
    assert_eq!(finish(&mut db, run), "completed");
    assert_eq!(
        db.run("SELECT fetched, inserted, duplicates, rejected, unknown_fields FROM intake.runs"),
        "4|2|1|1|{extra}"
    );
    assert_eq!(db.run("SELECT job, position, column_name, record FROM intake.rejects"), r#"j|4|id|{"id":"x\u0000"}"#);
}

#[test]
fn the_batch_size_learned_on_a_failed_page_is_kept() {
    let mut db = defined(r#"{"batch_timeout": "20ms", "batch_retries": 1}"#);
    db.run(&crate::before_insert("t", "PERFORM pg_sleep(30)"));
    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.refuses(&format!("SELECT intake.apply_page('{token}', '{}')", items::records(0..200)), "57014", "batch_timeout");
    db.run(&format!("SELECT intake.record_failure('{token}', 'write')"));
    db.reconnect();
    assert_eq!(db.run("SELECT batch_size FROM intake.jobs"), "25");
}
