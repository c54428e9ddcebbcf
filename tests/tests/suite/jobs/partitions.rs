use super::*;

#[test]
fn unfinished_partitions_come_first_then_those_due_and_a_broken_one_delays_none() {
    let mut db = defined(r#"{"refresh_every": "1 day"}"#);
    db.run(r#"SELECT intake.define_partitions('j', '["broken", "a"]')"#);
    let run = start(&mut db);
    let broken = claim(&mut db, run);
    db.run(&format!("SELECT intake.record_failure('{broken}', 'http'), intake.complete_partition('{broken}')"));
    let token = claim(&mut db, run);
    db.run(&format!("SELECT intake.complete_partition('{token}')"));
    assert_eq!(finish(&mut db, run), "incomplete");

    db.advance_clock("25 hours");
    db.run(r#"SELECT intake.define_partitions('j', '["broken", "a", "new"]')"#);
    assert_eq!(run_through(&mut db), "new broken a");
    assert_eq!(run_through(&mut db), "");
    assert_eq!(db.run("SELECT intake.reopen('j', 'a')"), "1");
    assert_eq!(run_through(&mut db), "a");
    db.run(r#"SELECT intake.define_partitions('j', '["a"]'), intake.reopen('j')"#);
    assert_eq!(run_through(&mut db), "a");
    db.refuses(r#"SELECT intake.define_partitions('j', '[{"nmae": "a"}]')"#, "22023", "invalid partition");
}

#[test]
fn a_window_is_final_once_it_has_been_read_after_its_lookback() {
    let mut db = defined(r#"{"time_zone": "+09:00"}"#);
    let define = r#"SELECT intake.define_partitions('j', NULL, '{"from": "2026-01-01", "step": "1 month", "lookback": "3 days", "order": "newest"}')"#;
    db.set_clock("timestamptz '2026-03-02 00:00+09'");
    assert_eq!(db.run(define), "3");
    assert_eq!(run_through(&mut db), "2026-03-01 2026-02-01 2026-01-01");
    assert_eq!(
        db.run("SELECT state, window_start FROM intake.partitions WHERE partition = '2026-01-01'"),
        "final|2025-12-31 15:00:00+00"
    );
    db.advance_clock("3 days");
    db.run(define);
    assert_eq!(run_through(&mut db), "2026-03-01 2026-02-01");
    let run = start(&mut db);
    let next_window = format!("SELECT variables ->> 'window.last' FROM intake.claim_partition({run})");
    assert_eq!(db.run(&next_window), "2026-03-31T23:59:59+09:00");
    assert_eq!(db.run(&next_window), "", "only one window is still open");
    assert_eq!(db.run("SELECT partition FROM intake.partitions WHERE state <> 'final'"), "2026-03-01");
}

#[test]
fn windows_tile_time_whatever_the_zone_and_step() {
    let mut db = defined(r#"{"time_zone": "America/New_York"}"#);
    for (from, step) in
        [("2025-01-31", "1 month"), ("2025/3/1", "1d"), ("2025-03-08 22:00", "1 hour"), ("20251020", "2 weeks")]
    {
        db.run(&format!(r#"SELECT intake.define_partitions('j', NULL, '{{"from": "{from}", "until": "2025-11-10", "step": "{step}"}}')"#));
        let tiling = "SELECT bool_and(coalesce(next = window_end, true)), max(window_end)
            FROM (SELECT *, lead(window_start) OVER (ORDER BY window_start) AS next FROM intake.partitions) p";
        assert_eq!(db.run(tiling), "t|2025-11-10 05:00:00+00", "{from} by {step}");
    }
    db.refuses(
        r#"SELECT intake.define_partitions('j', NULL, '{"from": "03/04/2026", "step": "1d"}')"#,
        "22007",
        "year first",
    );
    db.refuses(
        r#"SELECT intake.define_partitions('j', NULL, '{"from": "2000-01-01", "step": "1min"}')"#,
        "54000",
        "windows",
    );
    db.refuses(
        r#"SELECT intake.define_partitions('j', NULL, '{"from": "2026-01-01", "step": "1m"}')"#,
        "22023",
        "step",
    );
}

#[test]
fn a_relations_row_is_due_again_only_when_its_version_changes() {
    let mut db = defined("{}");
    let define =
        r#"SELECT intake.define_partitions('j', intake.partitions_from('parents', '{a,"b c"}', 'edition', '{label}'))"#;
    db.run(r#"CREATE TABLE parents (a text, "b c" text, edition int, label text); INSERT INTO parents VALUES ('x/y', 'z', 1, 'one'), ('x', 'y/z', 1, 'two')"#);
    db.run(define);
    assert_eq!(run_through(&mut db), "x/y%2Fz x%2Fy/z");
    db.run(&format!("UPDATE parents SET edition = 2 WHERE label = 'two'; {define}"));
    let run = start(&mut db);
    let claimed = db.run(&format!("SELECT variables ->> 'partition.label', token FROM intake.claim_partition({run})"));
    let (label, token) = claimed.split_once('|').unwrap();
    assert_eq!(label, "two");
    db.run(&format!(
        "UPDATE parents SET edition = 3 WHERE label = 'two'; {define}; SELECT intake.complete_partition('{token}')"
    ));
    finish(&mut db, run);
    assert_eq!(run_through(&mut db), "x/y%2Fz", "it changed while it was read");
    assert_eq!(run_through(&mut db), "");
    db.refuses("SELECT intake.partitions_from('parents', '{nope}')", "42703", "nope");
}

#[test]
fn short_windows_tile_across_a_change_of_the_clocks() {
    let mut db = Database::new(items::TABLE);
    for (zone, from, until, span) in [
        ("America/New_York", "2025-03-09 00:00", "2025-03-09 06:00", "2025-03-09 05:00|2025-03-09 10:00"),
        ("America/New_York", "2025-03-09 02:30", "2025-03-09 06:00", "2025-03-09 07:30|2025-03-09 10:00"),
        ("America/New_York", "2025-11-02 00:00", "2025-11-02 04:00", "2025-11-02 04:00|2025-11-02 09:00"),
        ("America/New_York", "2025-11-02T01:30:00-04:00", "2025-11-02 04:00", "2025-11-02 05:30|2025-11-02 09:00"),
        ("America/New_York", "2025-11-02T01:30:00-05:00", "2025-11-02 04:00", "2025-11-02 06:30|2025-11-02 09:00"),
        ("America/New_York", "2025-11-02 00:00", "2025-11-02T01:30:00-04:00", "2025-11-02 04:00|2025-11-02 05:30"),
        ("Australia/Lord_Howe", "2025-10-05 01:00", "2025-10-05 04:00", "2025-10-04 14:30|2025-10-04 17:00"),
        ("Pacific/Apia", "2011-12-29 22:00", "2011-12-31 02:00", "2011-12-30 08:00|2011-12-30 12:00"),
    ] {
        for step in ["15 minutes", "7 minutes", "45 minutes", "1 hour", "1 day"] {
            db.run(&format!(
                r#"SELECT intake.define_job('j', 't', settings => '{{"time_zone": "{zone}"}}');
                SELECT intake.define_partitions('j', NULL, '{{"from": "{from}", "until": "{until}", "step": "{step}"}}')"#
            ));
            let tiling = "SELECT bool_and(coalesce(next = window_end, true)), left(min(window_start)::text, 16), left(max(window_end)::text, 16)
                FROM (SELECT *, lead(window_start) OVER (ORDER BY window_start) AS next FROM intake.partitions) p";
            assert_eq!(db.run(tiling), format!("t|{span}"), "{from} by {step}");
        }
    }
}

#[test]
fn a_window_may_still_change_for_one_step_and_at_most_a_day() {
    for (windows, wait) in [
        (r#""step": "1 day""#, Some("24 hours")),
        (r#""step": "1 month""#, Some("24 hours")),
        (r#""step": "6 hours""#, Some("6 hours")),
        (r#""step": "1 day", "lookback": 0"#, None),
    ] {
        let mut db = defined("{}");
        db.run(&format!(r#"SELECT intake.define_partitions('j', windows => '{{"from": "2020-01-01", "until": "2020-01-01 06:00", {windows}}}')"#));
        db.set_clock("timestamptz '2020-01-01 06:01Z'");
        if let Some(wait) = wait {
            db.advance_clock(&format!("{wait} -2 minutes"));
            read_page(&mut db, "[]", "");
            assert_eq!(state(&mut db), "complete", "{windows}");
            db.advance_clock("2 minutes");
        }
        read_page(&mut db, r#"[{"id": 1}]"#, "");
        assert_eq!((&*state(&mut db), count(&mut db)), ("final", 1), "{windows}");
    }
}
