//! Runs that overlap, and jobs that follow others.

use super::*;

fn follows_up(session: &mut Session, run: i64) -> bool {
    let is_due = session.run(&format!("SELECT intake.followup_is_due({run})")) == "t";
    if is_due {
        session.until(&format!("SELECT action FROM intake.take_turn({run})"), "continue");
        session.run(&format!("SELECT intake.start_followup({run}); SELECT intake.finish_followup({run})"));
    }
    is_due
}

fn complete(session: &mut Session, token: &str) {
    assert_eq!(session.run(&format!("SELECT intake.complete_partition('{token}')")), "complete");
}

#[test]
fn runs_that_overlap_share_a_round_and_the_follow_up_comes_after_each() {
    let mut db = defined(r#"{"followup": true}"#);
    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]')"#);
    let mut later = db.connect();
    for _ in 0..3 {
        let first = start(&mut db);
        let a = claim(&mut db, first);
        complete(&mut db, &a);
        let second = start(&mut later);
        let b = claim(&mut later, second);
        assert_eq!(
            (claim(&mut later, second), follows_up(&mut db, first), finish(&mut db, first)),
            (String::new(), false, "completed".into())
        );
        // It overlaps only with the second, and is still of the first one's round.
        let third = start(&mut db);
        complete(&mut later, &b);
        assert_eq!((claim(&mut later, second), claim(&mut db, third)), Default::default());
        assert!(follows_up(&mut later, second) && !follows_up(&mut db, third));
        assert_eq!([finish(&mut later, second), finish(&mut db, third)], ["completed"; 2]);
    }
}

#[test]
fn overlaps_of_a_run_that_gets_on_raise_nothing_and_those_of_one_that_is_stuck_do() {
    let mut db = defined("{}");
    let mut cron = db.connect();
    let long = start(&mut db);
    let token = claim(&mut db, long);
    let mut overlap = || {
        (0..3).for_each(|_| {
            assert_eq!(cron.run("SELECT outcome FROM intake.finish_run(intake.start_run('j'))"), "deferred")
        })
    };
    overlap();
    assert_eq!((alerts(&mut db), db.run("SELECT last_outcome FROM intake.backlog")), (String::new(), "running".into()));
    db.advance_clock("2 hours");
    overlap();
    assert!(alerts(&mut db).starts_with("problem|3 run(s) in a row were deferred"));
    apply(&mut db, &token, "[]", ", last => true");
}

#[test]
fn an_overlap_does_not_hide_how_the_long_run_ended() {
    let mut db = defined("{}");
    let long = start(&mut db);
    claim(&mut db, long);
    db.connect().run("SELECT intake.finish_run(intake.start_run('j'))");
    db.run(&format!("SELECT intake.finish_run({long}, 'failed', 'out of disk')"));
    assert_eq!(alerts(&mut db), "problem|run 1 is failed: out of disk");
}

#[test]
fn a_run_that_only_waits_keeps_no_round_going() {
    let mut db = defined("{}");
    let mut waiting = db.connect();
    let first = start(&mut db);
    let token = claim(&mut db, first);
    start(&mut waiting);
    complete(&mut db, &token);
    finish(&mut db, first);
    assert_eq!(run_through(&mut db), "default");
}

#[test]
fn a_run_that_has_done_everything_and_is_never_finished_keeps_no_round_going() {
    let mut db = defined("{}");
    let mut idle = db.connect();
    for _ in 0..2 {
        let run = start(&mut idle);
        let token = claim(&mut idle, run);
        complete(&mut idle, &token);
        assert_eq!(run_through(&mut db), "default");
    }
}

#[test]
fn a_run_that_begins_during_the_follow_up_is_deferred() {
    let mut db = defined(r#"{"followup": true}"#);
    let run = start(&mut db);
    let token = claim(&mut db, run);
    complete(&mut db, &token);
    db.until(&format!("SELECT action FROM intake.take_turn({run})"), "continue");
    db.run(&format!("SELECT intake.start_followup({run})"));
    assert_eq!(
        db.connect().run("SELECT outcome, reason FROM intake.finish_run(intake.start_run('j'))"),
        "deferred|run 1 is doing this round's follow-up"
    );
}

#[test]
fn a_follower_waits_for_a_half_read_job_unless_that_has_failed_or_a_day_has_passed() {
    let mut db = defined("{}");
    db.run(r#"SELECT intake.define_job('sums', NULL, settings => '{"followup": true, "follows": ["j"]}')"#);
    let follower = |db: &mut Database| {
        let run = db.number("SELECT intake.start_run('sums')");
        follows_up(db, run);
        db.run(&format!("SELECT outcome, followup, reason FROM intake.finish_run({run})"))
    };
    let read = |db: &mut Database, id: usize, more: &str, then: &str| {
        let run = start(db);
        let token = claim(db, run);
        let token = apply(db, &token, &items::records([id]).to_string(), more);
        db.run(&then.replace('@', &literal(&token)));
        finish(db, run);
    };
    let waits = r#"completed|not_reached|the follow-up waits for job "j" to finish its read"#;
    read(&mut db, 1, ", '1'", "");
    assert_eq!(follower(&mut db), waits);
    db.advance_clock("23 hours");
    assert_eq!(follower(&mut db), waits);
    db.advance_clock("2 hours");
    assert_eq!(follower(&mut db), "completed|done|");
    read(&mut db, 2, ", '2'", "");
    assert_eq!(follower(&mut db), waits);
    read(&mut db, 3, ", '3'", "SELECT intake.record_failure(@, 'http')");
    assert_eq!(follower(&mut db), "completed|done|");

    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]')"#);
    read(&mut db, 4, ", last => true", "");
    assert_eq!(follower(&mut db), waits, "stopped between two partitions");
    db.run(r#"SELECT intake.define_job('sums', NULL, settings => '{"followup": true, "follows": ["j"], "follows_wait": 0}')"#);
    assert_eq!(follower(&mut db), "completed|done|");
}
