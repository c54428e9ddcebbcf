use intake_tests::database::Database;

use crate::jobs::{apply, claim, defined, finish, start};

const ASK: &str = "SELECT intake.acquire_permit()";
const RELEASE: &str = "SELECT intake.release_permit()";

#[test]
fn the_permit_is_idempotent_and_goes_to_whoever_asked_first() {
    let mut db = Database::new("");
    let (mut second, mut third) = (db.connect(), db.connect());
    assert_eq!([db.run(ASK), db.run(ASK), second.run(ASK)], ["t", "t", "f"]);
    db.advance_clock("1 second");
    assert_eq!(third.run(&format!("BEGIN; {ASK}; ROLLBACK")), "f");
    assert_eq!(third.run("SELECT intake.acquire_permit('another')"), "t");
    assert_eq!(db.run("SELECT holder = pg_backend_pid(), since < intake._now(), waiters FROM intake.permits WHERE permit = 'default'"), "t|t|2");
    assert_eq!([db.run(RELEASE), db.run(RELEASE)], ["t", "f"]);
    db.advance_clock("1 second");
    assert_eq!([db.run(ASK), third.run(ASK), second.run(ASK)], ["f", "f", "t"]);
    drop(second);
    third.until(ASK, "t");
    assert_eq!(db.run(ASK), "f");
}

#[test]
fn a_waiter_keeps_its_place_only_while_it_asks() {
    let mut db = Database::new("");
    let (mut silent, mut asking) = (db.connect(), db.connect());
    assert_eq!([db.run(ASK), silent.run(ASK)], ["t", "f"]);
    db.advance_clock("1 second");
    assert_eq!([asking.run(ASK), db.run(RELEASE), asking.run(ASK)], ["f", "t", "f"]);
    db.advance_clock("5 seconds");
    assert_eq!([asking.run(ASK), silent.run(ASK)], ["t", "f"]);
    for _ in 0..50 {
        db.advance_clock("1 second");
        silent.run(ASK);
    }
    assert_eq!(silent.run("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"), "2");
}

#[test]
fn awaiting_holds_no_snapshot_and_ends_with_the_permit_or_the_holders_name() {
    let mut db = Database::new("");
    let mut waiter = db.connect();
    let (holder, pid) = (db.run("SELECT pg_backend_pid()"), waiter.run("SELECT pg_backend_pid()"));
    db.run(ASK);
    waiter.refuses("CALL intake.await_permit(timeout => '50ms')", "55P03", &format!("held by process {holder}"));
    assert_eq!(db.run("SELECT waiters FROM intake.permits"), "0");
    waiter.refuses("BEGIN; CALL intake.await_permit()", "25001", "transaction block");
    waiter.run("ROLLBACK");
    let waiting = std::thread::spawn(move || {
        waiter.run("CALL intake.await_permit()");
        waiter
    });
    db.until(&format!("SELECT wait_event, backend_xmin FROM pg_stat_activity WHERE pid = {pid}"), "Extension|");
    db.run(RELEASE);
    let _holding = waiting.join().unwrap();
    assert_eq!(db.run("SELECT holder FROM intake.permits"), pid);
}

#[test]
fn a_page_is_written_only_under_the_permit_and_leaves_a_callers_own_hold_alone() {
    let mut db = defined(r#"{"permit_wait": "3s", "pause_max": 0}"#);
    let mut other = db.connect();
    other.run(ASK);
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let page = format!(r#"SELECT action, applied, token, reason FROM intake.apply_page('{token}', '[{{"id": 1}}]')"#);
    assert_eq!(db.run(&page), "wait|f||the permit is taken");
    db.advance_clock("3100 ms");
    assert!(db.run(&page).starts_with("stop|f||permit \"default\" is held by process"));
    other.run(RELEASE);

    db.run("BEGIN");
    let token = apply(&mut db, &token, r#"[{"id": 1}]"#, "");
    assert_eq!([other.run(ASK), db.run("COMMIT"), other.run(ASK), other.run(RELEASE)], ["f", "", "t", "t"]);
    db.run(ASK);
    apply(&mut db, &token, "[]", ", last => true");
    assert_eq!([finish(&mut db, run), other.run(ASK)], ["completed", "f"]);
}
