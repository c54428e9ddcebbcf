//! Jobs that have stopped, and nobody has noticed.

use super::*;
use crate::jobs::{apply, claim, finish, start};

const PROBLEMS: &str = "SELECT message FROM intake.alerts WHERE severity = 'problem'";

/// A run whose partitions list these records, in their order.
fn read(db: &mut Database, lists: &[&str]) {
    let run = start(db);
    for records in lists {
        let token = claim(db, run);
        apply(db, &token, records, ", last => true");
    }
    assert_eq!(finish(db, run), "completed");
}

#[test]
fn a_job_that_does_not_complete_in_time_is_a_problem() {
    let mut db = defined(r#"{"expect_every": "26h"}"#);
    assert_eq!(db.run(PROBLEMS), "");
    db.advance_clock("27 hours");
    assert_eq!(db.run(PROBLEMS), "it should complete every 26h, and never has");
    read(&mut db, &["[]"]);
    assert_eq!(db.run(PROBLEMS), "");
    db.advance_clock("30 days");
    assert!(db.run(PROBLEMS).contains("last did at"));
    db.refuses(r#"SELECT intake.define_job('j', 't', settings => '{"expect_every": 26}')"#, "22023", "expect_every");
}

#[test]
fn a_job_that_changes_nothing_is_a_problem_and_one_quiet_partition_a_notice() {
    let mut db = defined(r#"{"expect_changes_every": "7 days", "pause_max": 0}"#);
    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]')"#);
    read(&mut db, &[r#"[{"id": 1}]"#, r#"[{"id": 2}]"#]);
    db.advance_clock("8 days");
    read(&mut db, &[r#"[{"id": 1}]"#, r#"[{"id": 2}]"#]);
    assert!(db.run(PROBLEMS).starts_with("it should change a row every 7 days"));
    read(&mut db, &[r#"[{"id": 3}]"#, r#"[{"id": 2}]"#]);
    assert_eq!(
        db.run("SELECT severity, message FROM intake.alerts"),
        r#"notice|1 partition(s) have brought no change for 7 days, such as "b""#
    );
}

#[test]
fn three_failed_runs_in_a_row_are_a_problem() {
    let mut db = defined("{}");
    for failed in 1..=3 {
        assert_eq!(db.run(PROBLEMS), "");
        let run = start(&mut db);
        let token = claim(&mut db, run);
        db.run(&format!("SELECT intake.record_failure('{token}', 'http'), intake.finish_run({run})"));
        db.run("SELECT intake.finish_run(intake.start_run('j'), 'deferred', 'busy')");
        assert_eq!(db.number("SELECT failed_in_a_row FROM intake.backlog"), failed);
    }
    assert!(db.run(PROBLEMS).starts_with("3 runs in a row failed"));
    read(&mut db, &["[]"]);
    assert_eq!(db.run("TABLE intake.alerts"), "");
}

#[test]
fn the_alerts_of_a_new_installation_are_too_cheap_to_be_compiled() {
    let mut db = defined("{}");
    let plan = db.run("SELECT intake.define_sink('s'); EXPLAIN (FORMAT JSON) TABLE intake.alerts");
    let plan: serde_json::Value = serde_json::from_str(&plan).unwrap();
    assert!(plan[0]["Plan"]["Total Cost"].as_f64().unwrap() < 100_000.0, "{}", plan[0]["Plan"]["Total Cost"]);
}
