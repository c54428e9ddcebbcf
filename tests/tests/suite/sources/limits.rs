use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::{items, portal};

use crate::examples::example;
use crate::{collector, last_run};

#[test]
fn a_backfill_under_a_daily_budget_finishes_over_several_runs() {
    let site = Site::new(|request| portal::answer(request, 2));
    let (mut db, driver) = example("g2b", &site, |config| {
        config
            .replace("requests = 950", "requests = 50")
            .replace("2026-01-01", "2025-01-01")
            .replace("columns =", "paging.size = 10\ncolumns =")
    });
    db.set_clock("timestamptz '2026-12-20 09:00+09'");
    let mut asked = HashSet::new();
    for _ in 0..3 {
        driver.run(&["run", "awards"]).exits(75).says("budget");
        assert_eq!(last_run(&mut db, "outcome, pages"), "stopped|50");
        driver.run(&["run", "awards"]).exits(75).says("0 pages");
        let requests = site.take_requests();
        assert_eq!(requests.len(), 50);
        assert!(requests.into_iter().all(|request| asked.insert(request.target)));
        assert_eq!(db.run("SELECT used, remaining FROM intake.budgets"), "50|0");
        db.advance_clock("1 day");
    }
    driver.run(&["run", "awards"]).exits(0);
    let again: HashSet<_> = site
        .take_requests()
        .into_iter()
        .filter(|request| asked.contains(&request.target))
        .map(|request| request.query("inqryBgnDt").unwrap())
        .collect();
    assert_eq!(again, HashSet::from(["202612010000".into()]), "only the open window is read again");
    assert_eq!(db.run("SELECT count(*), (SELECT partitions FROM intake.backlog) FROM awards"), "1460|24");

    driver.run(&["run", "awards"]).exits(0).says("62 unchanged");
    assert!(site.take_requests().iter().all(|request| request.query("inqryBgnDt").unwrap() == "202612010000"));
}

#[test]
fn a_budget_is_kept_by_path_and_resets_in_its_own_zone() {
    let mut db = Database::new(
        r#"SELECT intake.define_source('s', '{"budget": 1, "budget_per": "path", "budget_resets": "06:30 +09:00"}')"#,
    );
    let ask = |db: &mut Database, path: &str| db.run(&format!("SELECT action FROM intake.request_slot('s', '{path}')"));
    db.set_clock("timestamptz '2026-05-05 06:00+09'");
    assert_eq!([ask(&mut db, "/a"), ask(&mut db, "/a")], ["continue", "stop"]);
    db.run("SELECT intake.record_refusal('s', 'quota', '/b')");
    assert_eq!([ask(&mut db, "/b"), ask(&mut db, "/c")], ["stop", "continue"]);
    db.advance_clock("31 minutes");
    assert_eq!([ask(&mut db, "/a"), ask(&mut db, "/b")], ["continue", "continue"]);
    assert_eq!(db.run("SELECT DISTINCT resets_at FROM intake.budgets"), "2026-05-05 21:30:00+00");
}

#[test]
fn two_drivers_split_a_job_and_together_keep_to_the_rate() {
    let site = Site::new(|request| Reply::json(items::records([request.number("p")])));
    let mut db = Database::new(items::TABLE);
    let config = format!(
        "source = 's'\npartitions = {:?}\nrequest.query.p = '{{partition}}'\n[sources.s]\nrate = '20/1s'",
        Vec::from_iter(0..40)
    );
    let driver = Driver::new(&db, &super::bare_job(&site, &config));
    db.run("SELECT intake.acquire_permit()");
    let running = [driver.start(&["run"]), driver.start(&["run"])];
    db.until("SELECT waiters FROM intake.permits", "2");
    let started = std::time::Instant::now();
    db.run("SELECT intake.release_permit()");
    running.into_iter().for_each(|running| drop(running.finish().exits(0)));
    assert_eq!(db.run("SELECT sum(inserted), sum(fetched), min(inserted) > 0 FROM intake.runs"), "40|40|t");
    // A request may arrive late, but never before its slot.
    for (earlier, request) in site.requests().iter().enumerate() {
        assert!(request.at - started >= Duration::from_millis(50) * earlier as u32);
    }
}

#[test]
fn partitions_are_fetched_side_by_side() {
    let waiting = Switch::on();
    let switch = waiting.clone();
    let site = Site::new(move |request| {
        waiting.wait_while_on();
        Reply::json(items::records([request.number("p")]))
    });
    let (_db, driver) =
        super::bare(&site, "partitions = [1, 2, 3, 4, 5]\nrequest.query.p = '{partition}'\nconcurrency = 3");
    let running = driver.start(&["run"]);
    intake_tests::eventually("three requests are open", || site.requests().len() == 3);
    switch.set(false);
    running.finish().exits(0).says("5 inserted");
}

#[test]
fn after_a_block_no_job_of_the_source_asks_until_it_ends() {
    let blocking = Switch::on();
    let switch = blocking.clone();
    let site = Site::new(move |request| {
        if blocking.is_on() && request.number("page") == 2 {
            Reply::new(200, "go away")
        } else {
            items::page(request, 30)
        }
    });
    let mut db = Database::new(&format!("{} CREATE TABLE u (LIKE t INCLUDING ALL)", items::TABLE));
    let job =
        |name| items::job(name, &site, "source = 's'\nreply.rules = [{ contains = 'go away', then = 'blocked' }]");
    let driver = Driver::new(&db, &format!("sources.s.blocked_for = '2h'\n{}{}", job("t"), job("u")));
    driver.run(&["run"]).exits(75).says("is blocked until");
    assert_eq!(
        (site.take_numbers("page"), db.run("SELECT outcome FROM intake.runs ORDER BY id")),
        (vec![1, 2], "stopped\ndeferred".into())
    );
    switch.set(false);
    db.advance_clock("119 minutes");
    driver.run(&["run"]).exits(75);
    driver.run(&["preview", "u"]).exits(75).says("blocked");
    assert!(site.requests().is_empty());
    db.advance_clock("2 minutes");
    driver.run(&["run"]).exits(0);
    assert_eq!(site.take_numbers("page"), [2, 3, 1, 2, 3]);
}

#[test]
fn a_short_retry_after_is_waited_out_and_a_long_one_stops_the_run() {
    let first = AtomicBool::new(true);
    let site = Site::new(move |request| match request.number("page") {
        1 if first.swap(false, Ordering::SeqCst) => Reply::new(429, "").header("Retry-After", "1"),
        2 => Reply::new(503, "")
            .header("Date", "Wed, 21 Oct 2015 07:28:00 GMT")
            .header("Retry-After", "Wed, 21 Oct 2015 08:28:00 GMT"),
        _ => items::page(request, 30),
    });
    let (mut db, driver) = collector(&site, "");
    driver.run(&["run"]).exits(75).says("10 inserted");
    let requests = site.take_requests();
    assert!(requests.len() == 3 && requests[1].at - requests[0].at >= Duration::from_secs(1));
    assert_eq!(db.run("SELECT blocked_until - now() BETWEEN '50 min' AND '60 min' FROM intake.sources"), "t");
    db.run("SELECT intake.unblock_source('job:t')");
    driver.run(&["run"]).exits(75);
    assert_eq!(site.take_numbers("page"), [2]);
}
