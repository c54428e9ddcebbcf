//! When the database says that a job is due.

use super::*;
use crate::jobs::{apply, claim, defined};

/// In whole minutes or, if that is less than one, in seconds.
fn wait(db: &mut Database) -> String {
    db.run(
        "SELECT CASE WHEN s > 90 THEN round(s / 60) || 'min' ELSE ceil(s) || 's' END
         FROM intake.due_jobs('{j}'), extract(epoch FROM wait) s",
    )
}

fn start(db: &mut Database, settings: &str) -> Option<i64> {
    db.run(&format!(r#"SELECT intake.start_run('j', '{{"every": "1h" {settings}}}')"#)).parse().ok()
}

/// Gives the partitions that it took. Those named `failing` fail.
fn serve(db: &mut Database, failing: &str) -> String {
    let (run, mut taken) = (start(db, "").expect("it is due"), Vec::new());
    while let Some((name, token)) =
        db.run(&format!("SELECT partition, token FROM intake.claim_partition({run})")).split_once('|')
    {
        if name == failing {
            db.run(&format!("SELECT intake.record_failure('{token}', 'http'), intake.complete_partition('{token}')"));
        } else {
            apply(db, token, "[]", ", last => true");
        }
        taken.push(name.to_owned());
    }
    db.run(&format!("SELECT intake.finish_run({run})"));
    taken.sort();
    taken.join(" ")
}

#[test]
fn a_job_is_due_once_in_each_period() {
    for (settings, expected) in [
        ("{}", "60min"),
        (r#"{"refresh_every": "10min"}"#, "10min"),
        (r#"{"refresh_every": "90min"}"#, "45min"),
        (r#"{"refresh_every": "never"}"#, "60min"),
        (r#"{"schedule": "0 3 * * *", "time_zone": "Asia/Seoul"}"#, "540min"),
    ] {
        let mut db = defined(settings);
        db.set_clock("timestamptz '2026-03-02 09:00:01Z'");
        assert_eq!([wait(&mut db), serve(&mut db, ""), wait(&mut db)], ["0s", "default", expected], "{settings}");
        assert_eq!((start(&mut db, ""), start(&mut db, r#", "at_once": true"#)), (None, None));
        db.advance_clock("1 year");
        assert_eq!(
            [wait(&mut db), serve(&mut db, "")],
            ["0s", if settings.contains("never") { "" } else { "default" }]
        );
        db.run("SELECT intake.reopen('j')");
        assert_eq!([wait(&mut db), serve(&mut db, "")], ["0s", "default"]);
    }
}

#[test]
fn what_failed_is_tried_again_alone_after_a_growing_wait() {
    for settings in ["{}", r#"{"schedule": "0 * * * *"}"#] {
        let mut db = defined(settings);
        db.set_clock("timestamptz '2026-03-02 09:00:01Z'");
        db.run(r#"SELECT intake.define_partitions('j', '["a", "b", "c"]')"#);
        assert_eq!(serve(&mut db, "b"), "a b c");
        for seconds in [2.0, 4.0, 8.0, 16.0, 32.0, 64.0] {
            let waited =
                "SELECT round(extract(epoch FROM intake._now() + wait - (SELECT max(finished_at) FROM intake.runs)))
                FROM intake.due_jobs('{j}') WHERE wait > '0'";
            let waited = db.run(waited);
            // A slow machine may have used up the first waits.
            assert!(
                waited.is_empty() && seconds < 16.0 || (waited.parse::<f64>().unwrap() - seconds).abs() <= 1.0,
                "{waited}"
            );
            db.advance_clock(&format!("{seconds} s"));
            assert_eq!(serve(&mut db, "b"), "b");
        }
        assert_eq!(start(&mut db, ""), None);
        let run = start(&mut db, r#", "at_once": true"#).unwrap();
        db.run(&format!("SELECT intake.finish_run({run}, 'stopped')"));
        db.advance_clock("1 hour");
        assert_eq!([serve(&mut db, ""), wait(&mut db)[2..].into()], ["a b c", "min"]);
    }
}

#[test]
fn of_two_hosts_one_starts_it_and_the_other_takes_over_if_that_dies() {
    let mut db = defined("{}");
    let mut other = db.connect();
    let run = other.number(r#"SELECT intake.start_run('j', '{"every": "1h"}')"#);
    claim(&mut other, run);
    assert_eq!((wait(&mut db), start(&mut db, r#", "at_once": true"#)), (String::new(), None));
    drop(other);
    db.until("SELECT wait FROM intake.due_jobs('{j}')", "00:00:00");
    assert_eq!(serve(&mut db, ""), "default");
    db.refuses("SELECT intake.due_jobs('{j}', '0')", "22023", "every");
    db.refuses(r#"SELECT intake.start_run('j', '{"repair": true, "refresh": true}')"#, "22023", "repair");
}
