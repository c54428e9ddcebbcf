//! `schedule`, and `refresh_every` under a timer.

use super::*;

/// Whether a run at that time read anything.
fn reads_at(db: &mut Database, time: &str) -> bool {
    db.set_clock(&format!("timestamptz '{time}'"));
    !run_through(db).is_empty()
}

#[test]
fn a_job_is_due_once_after_each_of_its_times_in_its_zone() {
    let mut db = defined(r#"{"schedule": "0 3 * * *", "time_zone": "Asia/Seoul", "followup": true}"#);
    let ticks = ["01 12:00", "01 23:00", "02 02:59", "02 03:00", "02 03:01", "05 01:00", "05 02:00", "05 04:00"];
    let read = ticks.map(|tick| reads_at(&mut db, &format!("2026-03-{tick}+09")));
    assert_eq!(read, [true, false, false, true, false, true, false, true]);
    for _ in 0..3 {
        let run = start(&mut db);
        assert_eq!(
            db.run(&format!("SELECT intake.followup_is_due({run}), action FROM intake.take_turn({run})")),
            "f|stop"
        );
        assert_eq!(
            db.run(&format!("SELECT outcome, reason FROM intake.finish_run({run}, 'stopped')")),
            "completed|not due until 2026-03-06T03:00:00+09:00"
        );
    }
    let backlog = "SELECT next_due_at, due, last_run, date_trunc('minute', last_completed_at) FROM intake.backlog";
    assert_eq!(db.run(backlog), "2026-03-05 18:00:00+00|0|8|2026-03-04 19:00:00+00");
    assert_eq!(db.run("SELECT count(*) FROM intake.runs WHERE id > 8"), "1");
    db.run("SELECT intake.reopen('j')");
    assert_eq!(run_through(&mut db), "default");
}

#[test]
fn a_time_that_the_clocks_skip_or_repeat_comes_once() {
    for (schedule, day) in [("30 2 * * *", "2026-03-08"), ("30 1 * * *", "2026-11-01")] {
        let mut db = defined(&format!(r#"{{"schedule": "{schedule}", "time_zone": "America/New_York"}}"#));
        let reads = (0..40).filter(|tick| reads_at(&mut db, &format!("{day} {}:{}Z", tick / 4, tick % 4 * 15)));
        assert_eq!(reads.count(), 2);
    }
}

#[test]
fn a_schedule_with_a_star_runs_in_both_hours_and_a_fixed_time_once_even_beside_a_failure() {
    let time = |tick: usize| format!("2026-11-01 {}:{}Z", 4 + tick / 4, tick % 4 * 15);
    let mut db = defined(r#"{"schedule": "*/15 * * * *", "time_zone": "America/New_York"}"#);
    for tick in 0..14 {
        assert!(reads_at(&mut db, &time(tick)), "{}", time(tick));
        assert_eq!(db.run(&format!("SELECT next_due_at = '{}' FROM intake.backlog", time(tick + 1))), "t");
    }

    let mut db = defined(r#"{"schedule": "30 1 * * *", "time_zone": "America/New_York"}"#);
    db.run(r#"SELECT intake.define_partitions('j', '["good", "bad"]')"#);
    let reads_the_good_one = |tick: &usize| {
        db.set_clock(&format!("timestamptz '{}'", time(*tick)));
        let (run, mut has_read) = (start(&mut db), false);
        while let Some((name, token)) =
            db.run(&format!("SELECT partition, token FROM intake.claim_partition({run})")).split_once('|')
        {
            db.run(&format!("SELECT intake.record_failure('{token}', 'http') WHERE '{name}' = 'bad'"));
            db.run(&format!("SELECT intake.complete_partition('{token}')"));
            has_read |= name == "good";
        }
        finish(&mut db, run);
        has_read
    };
    assert_eq!(Vec::from_iter((0..14).filter(reads_the_good_one).map(time)), [time(0), time(6)]);
}

#[test]
fn a_day_of_the_month_or_of_the_week_will_do_unless_one_begins_with_a_star() {
    for (schedule, days) in
        [("0 0 */2 * 1", &[9, 23][..]), ("0 0 1,3 * 1", &[2, 3, 9, 16, 23]), ("0 0 1-7 * */3", &[4, 7])]
    {
        let mut db = defined(&format!(r#"{{"schedule": "{schedule}"}}"#));
        let read = Vec::from_iter((1..25).filter(|day| reads_at(&mut db, &format!("2026-03-{day} 00:01Z"))));
        assert_eq!(read[1..], *days, "{schedule}");
    }
}

#[test]
fn a_round_that_failed_goes_on_at_the_next_tick_with_what_is_left() {
    let mut db = defined(r#"{"schedule": "@daily"}"#);
    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]')"#);
    assert!(reads_at(&mut db, "2026-03-01 12:00Z"));
    db.advance_clock("1 day");
    let run = start(&mut db);
    let tokens = [claim(&mut db, run), claim(&mut db, run)];
    db.run(&format!(
        "SELECT intake.complete_partition('{}'), intake.record_failure('{}', 'http')",
        tokens[0], tokens[1]
    ));
    assert_eq!(finish(&mut db, run), "incomplete");
    assert_eq!([run_through(&mut db), run_through(&mut db)], ["b", ""]);
    for schedule in ["0 3 * *", "0 0 3 * * *", "0 0 30 2 *", "daily", "61 * * * *"] {
        db.refuses(
            &format!(r#"SELECT intake.define_job('j', 't', settings => '{{"schedule": "{schedule}"}}')"#),
            "22023",
            "five fields",
        );
    }
}

#[test]
fn refresh_every_equal_to_a_timers_period_skips_no_tick() {
    let (mut db, mut random) = (defined(r#"{"refresh_every": "1 hour"}"#), fastrand::Rng::with_seed(22));
    for hour in 0..12 {
        // The timer is not exact, earlier jobs take a while, and so does this one.
        let (jitter, late) = (random.u32(..120), random.u32(..1500));
        db.set_clock(&format!("timestamptz '2026-03-01 {hour}:00Z' + interval '{} seconds'", jitter + late));
        let run = db.number(&format!(r#"SELECT intake.start_run('j', '{{"late_by": "{late}s"}}')"#));
        let token = claim(&mut db, run);
        db.advance_clock("20 minutes");
        assert_eq!(db.run(&format!("SELECT intake.complete_partition('{token}')")), "complete");
        finish(&mut db, run);
    }
    assert!(!reads_at(&mut db, "2026-03-01 11:50Z"));
    assert!(last_run(&mut db, "reason").starts_with("not due until 2026-03-01T11:5"));
}

#[test]
fn the_driver_says_that_a_job_is_not_due_and_asks_nothing() {
    let site = items::site(1);
    let (_db, driver) = collector(&site, "schedule = '0 0 1 1 *'");
    driver.run(&["run"]).exits(0).says("1 inserted");
    site.take_requests();
    driver.run(&["run"]).exits(0).says("t: completed").says("not due until");
    assert!(site.requests().is_empty());
    driver.run(&["run", "--full"]).exits(0).says("1 unchanged");
}
