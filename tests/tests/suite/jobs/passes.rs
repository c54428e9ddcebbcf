//! A read is complete only on evidence.

use super::*;

#[test]
fn a_pass_whose_variables_have_changed_starts_over() {
    let broken = Switch::on();
    let switch = broken.clone();
    let site = Site::new(move |request| {
        let (first, page) = (request.number("from"), request.number("page"));
        if page == 3 && broken.is_on() {
            return Reply::new(500, "");
        }
        Reply::json(json!({"items": items::records((first..first + 40).skip((page - 1) * 10).take(10)), "total": 40}))
    });
    let (mut db, driver) =
        collector(&site, "partitions = { from = 'searches', key = 'code' }\nrequest.query.from = '{partition.first}'");
    db.run("CREATE TABLE searches AS SELECT 'a' AS code, 0 AS first");
    driver.run(&["run"]).exits(1);
    switch.set(false);
    db.run("UPDATE searches SET first = 100");
    driver.run(&["run"]).exits(0);
    assert_eq!(db.number("SELECT count(*) FROM t WHERE id >= 100"), 40);
}

#[test]
fn a_pass_keeps_its_variables_while_they_change_under_it() {
    let mut db = Database::new(items::TABLE);
    let define =
        |v: &str| format!(r#"SELECT intake.define_partitions('j', '[{{"name": "a", "columns": {{"v": "{v}"}}}}]');"#);
    db.run(&format!(
        r#"SELECT intake.define_job('j', 't', NULL, '{{"v": {{"variable": "partition.v"}}}}'); {}"#,
        define("old")
    ));
    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.run(&define("new"));
    apply(&mut db, &token, r#"[{"id": 1}]"#, ", last => true");
    assert_eq!(db.run("SELECT v FROM t"), "old");
}

#[test]
fn a_list_whose_order_varies_fails_and_closes_no_window() {
    let (varies, mut random) = (Switch::on(), fastrand::Rng::with_seed(44));
    let switch = varies.clone();
    let (site, _) = items::shifting(0..200, move |_, ids| {
        varies.is_on().then(|| random.shuffle(ids));
        None
    });
    let (mut db, driver) = collector(&site, &format!("{PAST_WINDOW}replace = []\nsettings.refresh_every = '1 day'"));
    db.run("INSERT INTO t SELECT generate_series(100, 200)");
    driver.run(&["run"]).exits(1).says("its total is 200, and it listed 1").says("sort the list by a unique field");
    assert_eq!(site.take_numbers("page").iter().filter(|&&page| page == 1).count(), 2);
    assert_eq!(db.run("SELECT state, (SELECT sum(deleted) FROM intake.runs) FROM intake.partitions"), "failed|0");
    driver.run(&["status", "--check"]).exits(1);
    driver.run(&["audit", "t"]).exits(1).says("unlisted");
    assert!(alerts(&mut db).contains("unknown|the audit of 1 partition(s)"));
    assert!(
        !db.run("SELECT intake.metrics()").contains("intake_audit_missing{job_name=\"t\",partition=\"2020-01-01\"} 0")
    );

    switch.set(false);
    driver.run(&["run"]).exits(0).says("1 deleted");
    driver.run(&["audit", "t"]).exits(0).says("200 listed, 0 missing");
    assert_eq!((state(&mut db), count(&mut db), alerts(&mut db)), ("final".into(), 200, String::new()));
}

#[test]
fn records_that_leave_in_mid_read_hide_no_others() {
    let (site, _) = items::shifting(0..40, |request, ids| {
        (request.number("page") == 2 && ids.len() == 40).then(|| ids.drain(..5));
        None
    });
    let (mut db, driver) = collector(&site, &format!("{PAST_WINDOW}replace = true"));
    db.run("INSERT INTO t VALUES (10), (11), (99)");
    // The first of three readings still had five that the others lacked.
    driver.run(&["run"]).exits(0).says("1 deleted").says("lacks 5 row(s), which go if its next pass lacks them too");
    assert_eq!((count(&mut db), state(&mut db)), (40, "complete".into()));
    driver.run(&["run"]).exits(0).says("5 deleted");
    assert_eq!((state(&mut db), count(&mut db), alerts(&mut db)), ("final".into(), 35, String::new()));
}

#[test]
fn a_pass_that_has_nothing_to_conclude_is_not_read_twice_unless_it_is_read_only_once() {
    for (extra, readings) in [
        ("", 1),
        ("settings.refresh_every = 'never'", 2),
        ("partitions = [{ name = 'a', version = '1' }]\nrequest.query.p = '{partition}'", 2),
    ] {
        let (site, _) = items::shifting(0..25, |request, ids| {
            (request.number("page") == 2 && ids.len() == 25).then(|| ids.remove(0));
            None
        });
        let (mut db, driver) = collector(&site, extra);
        driver.run(&["run"]).exits(0);
        assert_eq!((site.requests().len(), count(&mut db)), (3 * readings, 23 + readings as i64), "{extra}");
    }
}

#[test]
fn a_list_that_only_grows_is_read_once() {
    for is_at_head in [true, false] {
        let (site, _) = items::shifting(0..35, move |_, ids| {
            ids.insert(if is_at_head { 0 } else { ids.len() }, 100 + ids.len());
            None
        });
        let (mut db, driver) = collector(&site, PAST_WINDOW);
        driver.run(&["run"]).exits(0);
        assert!(site.take_numbers("page").is_sorted());
        assert_eq!((state(&mut db), db.number("SELECT count(*) FROM t WHERE id < 35")), ("final".into(), 35));
    }
    let by_cursor = Site::new(|request| {
        let start = request.query("after").map_or(0, |after| after.parse().unwrap());
        Reply::json(
            json!({"items": items::records(start..start + 10), "total": 20 + start, "next": (start == 0).then_some(10)}),
        )
    });
    let config = "request.query.after = '{cursor}'\nreply = { records = '/items', total = '/total' }\npaging = { style = 'cursor', next = '/next' }";
    crate::sources::bare(&by_cursor, config).1.run(&["run"]).exits(0).says("20 inserted");
}

#[test]
fn pinned_posts_do_not_end_the_list_at_its_total_however_the_source_answers_past_it() {
    let endings: [fn(usize) -> Reply; 4] = [
        |_| Reply::json(json!({"items": [], "total": 28})),
        |_| Reply::new(404, ""),
        |page| Reply::json(json!({"items": items::records([100, 101, 100 + page % 3]), "total": 28})),
        |_| Reply::json(json!({"items": items::records((100..103).chain(21..28)), "total": 28})),
    ];
    for ending in endings {
        let site = Site::new(move |request| match request.number("page") {
            page @ ..=4 => {
                Reply::json(json!({"items": items::records((100..103).chain(page * 7 - 7..page * 7)), "total": 28}))
            }
            page => ending(page),
        });
        let (mut db, driver) = collector(&site, &format!("{PAST_WINDOW}replace = true"));
        db.run("INSERT INTO t VALUES (27)");
        driver.run(&["run"]).exits(0);
        assert_eq!(
            (site.take_numbers("page"), count(&mut db), state(&mut db)),
            (vec![1, 2, 3, 4, 5], 31, "final".into())
        );
    }
}

#[test]
fn an_outage_past_the_total_ends_the_list_only_if_every_key_has_come() {
    // Three pinned posts and seven others on each page, 31 in all.
    for (status, broken_page, ended) in [(503, 5, "final"), (503, 4, "failed"), (401, 4, "failed")] {
        let site = Site::new(move |request| match request.number("page") {
            page if page >= broken_page => Reply::new(status, ""),
            page => {
                Reply::json(json!({"items": items::records((100..103).chain(page * 7 - 7..page * 7)), "total": 30}))
            }
        });
        let (mut db, driver) = collector(&site, &format!("{PAST_WINDOW}replace = true\nrequest.retries = 0"));
        db.run("INSERT INTO t VALUES (27)");
        driver.run(&["run"]).exits((ended != "final").into());
        assert_eq!((state(&mut db), db.number("SELECT count(*) FROM t WHERE id = 27")), (ended.into(), 1));
    }
}

#[test]
fn a_total_of_the_records_that_remain_is_believed_the_second_time() {
    let site = Site::new(|request| {
        let start = request.query("after").map_or(0, |after| after.parse().unwrap());
        let next = (start < 20).then_some(start + 10);
        Reply::json(json!({"items": items::records(start..start + 10), "total": 30 - start, "next": next}))
    });
    let config = "replace = true\nrequest.query.after = '{cursor}'\nreply = { records = '/items', total = '/total' }\npaging = { style = 'cursor', next = '/next' }";
    let (mut db, driver) = crate::sources::bare(&site, config);
    db.run("INSERT INTO t VALUES (99)");
    driver.run(&["run"]).exits(0).says("1 deleted");
    assert_eq!((site.requests().len(), count(&mut db), alerts(&mut db)), (6, 30, String::new()));
}

#[test]
fn a_source_that_counts_its_repeats_is_believed_the_second_time() {
    let (site, _) = items::shifting((0..24).chain([3]), |_, _| None);
    let (mut db, driver) = collector(&site, &format!("{PAST_WINDOW}replace = true"));
    db.run("INSERT INTO t VALUES (99)");
    driver.run(&["run"]).exits(0).says("1 deleted");
    assert_eq!(site.take_numbers("page"), [[1, 2, 3, 4]; 3].concat(), "the third reading is for the row that it lacks");
    driver.run(&["audit", "t"]).exits(0).says("24 listed, 0 missing");
    assert_eq!((state(&mut db), alerts(&mut db)), ("final".into(), String::new()));
}

#[test]
fn a_collector_that_stops_short_of_the_total_is_not_believed_however_often() {
    let mut db = defined(r#"{"replace": true, "on_bad_record": "reject"}"#);
    db.run("INSERT INTO t VALUES (9)");
    let run = start(&mut db);
    for _ in 0..2 {
        let token = claim(&mut db, run);
        apply(&mut db, &token, r#"[{"id": 1}, {"id": 2}]"#, ", last => true, total => 3");
    }
    assert_eq!((claim(&mut db, run), finish(&mut db, run), count(&mut db)), (String::new(), "incomplete".into(), 3));
    assert!(
        db.run("SELECT kind, detail FROM intake.failures")
            .starts_with("partial|the source ended after 2 records, short of its own total of 3")
    );
    // A rejected record counts as listed.
    db.run("ALTER TABLE t ADD CHECK (v <> 'bad')");
    assert_eq!(read_page(&mut db, r#"[{"id": 1}, {"id": 2}, {"id": 3, "v": "bad"}]"#, ", total => 3"), "completed");
    assert_eq!((db.run("SELECT unsteady FROM intake.partitions"), count(&mut db)), (String::new(), 2));
    let run = start(&mut db);
    let token = claim(&mut db, run);
    db.refuses(&format!("SELECT intake.apply_page('{token}', '[]', total => -1)"), "22023", "NULL if the source");
}

#[test]
fn keys_are_counted_across_sessions_and_rolled_back_pages() {
    let mut db = defined(r#"{"refresh_every": "never"}"#);
    let page = |ids: [usize; 2]| items::records(ids).to_string();
    let run = start(&mut db);
    let token = claim(&mut db, run);
    let token = apply(&mut db, &token, &page([1, 2]), ", '1', total => 4");
    let token = apply(&mut db, &token, &page([2, 3]), ", '2', total => 4, at_total => true");
    db.run("BEGIN");
    apply(&mut db, &token, &page([4, 5]), ", '3', total => 4, at_total => true");
    db.run("ROLLBACK");
    assert_ne!(apply(&mut db, &token, &page([2, 4]), ", '3', total => 4, at_total => true"), "");
    finish(&mut db, run);
    db.reconnect();
    let run = start(&mut db);
    let token = claim(&mut db, run);
    assert_eq!(apply(&mut db, &token, &page([1, 4]), ", '4', total => 4, at_total => true"), "");
    assert_eq!(finish(&mut db, run), "completed");
}

#[test]
fn a_checkpoint_that_the_source_no_longer_has_is_given_up() {
    let (site, ids) = items::shifting(0..30, |request, ids| match (request.number("page"), ids.len()) {
        (3, 30) => Some(Reply::new(503, "")),
        (3, _) => Some(Reply::new(404, "")),
        _ => None,
    });
    let (mut db, driver) = collector(&site, "request.retries = 0");
    for pages in [&[1, 2, 3][..], &[3]] {
        driver.run(&["run"]).exits(1);
        assert_eq!(site.take_numbers("page"), pages);
    }
    *ids.lock().unwrap() = (5..25).collect();
    driver.run(&["run"]).exits(0);
    assert_eq!((site.take_numbers("page"), state(&mut db)), (vec![3, 1, 2], "complete".into()));
}

#[test]
fn a_cursor_that_a_reply_keeps_refusing_is_given_up_after_a_day() {
    let mut db = defined("{}");
    let run = start(&mut db);
    let token = claim(&mut db, run);
    apply(&mut db, &token, r#"[{"id": 1}]"#, ", '1'");
    finish(&mut db, run);
    for left in ["failed|1", "failed|1", "new|"] {
        let run = start(&mut db);
        let token = claim(&mut db, run);
        db.run(&format!(
            "SELECT intake.record_failure('{token}', 'reply', 'cursor expired'), intake.finish_run({run})"
        ));
        assert_eq!(db.run("SELECT state, checkpoint FROM intake.partitions"), left);
        db.advance_clock("13 hours");
    }
}

#[test]
fn a_pass_with_no_readable_key_fails_and_an_idle_run_does_not_erase_rejects() {
    let renamed = |count: usize| (0..count).map(|id| json!({"identifier": id})).collect::<serde_json::Value>();
    let mut db = defined(r#"{"on_bad_record": "reject", "followup": true, "refresh_every": "1 day"}"#);
    assert_eq!(read_page(&mut db, renamed(10), ""), "incomplete");
    assert!(
        last_run(&mut db, "followup, reason")
            .starts_with("not_reached|partition \"default\" failed: none of its 10 records has a readable key")
    );
    assert_eq!(read_page(&mut db, renamed(9), ""), "completed");
    assert_eq!(run_through(&mut db), "");
    assert!(alerts(&mut db).contains("10 record(s) were set aside"));
}
