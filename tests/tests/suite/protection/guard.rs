use std::sync::atomic::{AtomicUsize, Ordering};

use intake_tests::driver::Driver;
use intake_tests::eventually;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::items;

use crate::driver::collecting::stalling;
use crate::jobs::{claim, defined, start};
use crate::{before_insert, collector, last_run};

fn guard(service: &Site, limit: &str) -> String {
    format!(
        "[guard]\nevery = '50ms'\nprobes = [{{ url = '{0}/' }}, {{ url = '{0}/detail', limit = '{limit}', contains = 'amount', headers.Cookie = '${{LOGIN}}' }}]",
        service.url
    )
}

fn guarded(driver: Driver) -> Driver {
    driver.env("LOGIN", "session=0123")
}

#[test]
fn a_bad_endpoint_behind_a_fast_home_page_defers_the_run() {
    let slow_body = || {
        Reply::streamed(|out| {
            out.write_all(b"amount")?;
            std::thread::sleep(std::time::Duration::from_secs(20));
            Ok(())
        })
    };
    type Answer = fn() -> Reply;
    let details: [(Answer, &str); 3] = [
        (slow_body, "did not answer within 1 s"),
        (|| Reply::new(500, "amount"), "HTTP 500"),
        (|| Reply::new(200, "please log in"), "lacks \"amount\""),
    ];
    for (detail, words) in details {
        let (site, service) = (
            items::site(10),
            Site::new(move |request| if request.path() == "/" { Reply::new(200, "home") } else { detail() }),
        );
        let (mut db, driver) = collector(&site, &guard(&service, "1s"));
        guarded(driver).run(&["run"]).exits(75).says(words);
        assert!(site.requests().is_empty());
        let run = last_run(&mut db, "outcome, reason");
        assert!(run.starts_with("deferred|") && run.contains("/detail") && run.contains(words), "{run}");
        assert_eq!(db.run("SELECT count(*), count(problem) FROM intake.probes"), "2|1");
    }
}

#[test]
fn a_bad_probe_that_stands_alone_stops_nothing() {
    let ((site, stall), calls) = (stalling(), AtomicUsize::new(0));
    let service = Site::new(move |request| match request.header("Cookie") {
        Some("session=0123") if calls.fetch_add(1, Ordering::SeqCst) % 2 == 1 => Reply::new(503, ""),
        Some("session=0123") => Reply::new(200, "amount"),
        _ => Reply::new(200, "home"),
    });
    let (mut db, driver) = collector(&site, &guard(&service, "30s").replace("50ms", "500ms"));
    let running = guarded(driver);
    let running = running.start(&["run"]);
    db.until("SELECT count(problem) >= 2 FROM intake.probes", "t");
    stall.set(false);
    running.finish().exits(0).says("50 inserted");
}

#[test]
fn two_bad_probes_stop_a_long_statement_and_the_next_run_resumes_and_aggregates_once() {
    let (site, suffering) = (items::site(50), Switch::default());
    let switch = suffering.clone();
    let service = Site::new(move |request| {
        Reply::new(if suffering.is_on() && request.path() != "/" { 503 } else { 200 }, "amount")
    });
    let extra = format!(
        "after = 'INSERT INTO totals SELECT count(*) FROM t'\nsettings.batch_timeout = '1h'\n{}",
        guard(&service, "30s")
    );
    let (mut db, driver) = collector(&site, &extra);
    db.run(&format!(
        "CREATE TABLE totals (n int); {}",
        before_insert("t", "PERFORM pg_sleep(3600) FROM t WHERE id = 20")
    ));
    let mut bystander = db.connect();
    db.run("SELECT pg_advisory_lock(8)");
    let bystander = std::thread::spawn(move || bystander.run("SELECT 'undisturbed' FROM pg_advisory_lock(8)"));

    let driver = guarded(driver);
    let running = driver.start(&["run"]);
    db.until(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        "1",
    );
    switch.set(true);
    running.finish().exits(75).says("2 probes in a row");
    assert_eq!(
        last_run(&mut db, "outcome, followup, pages, (SELECT count(*) FROM t), (SELECT count(*) FROM totals)"),
        "stopped|not_reached|2|20|0"
    );
    db.run("SELECT pg_advisory_unlock(8); DROP TRIGGER before_insert ON t");
    assert_eq!(bystander.join().unwrap(), "undisturbed");

    switch.set(false);
    site.take_requests();
    driver.run(&["run"]).exits(0);
    assert_eq!((site.take_numbers("page"), db.run("TABLE totals")), (vec![3, 4, 5], "50".into()));
}

#[test]
fn a_long_follow_up_is_stopped_too_and_stays_owed() {
    let (site, suffering) = (items::site(10), Switch::default());
    let switch = suffering.clone();
    let service = Site::new(move |_| Reply::new(200, if suffering.is_on() { "" } else { "amount" }));
    let (mut db, driver) = collector(&site, &format!("after = 'SELECT pg_sleep(3600)'\n{}", guard(&service, "30s")));
    let driver = guarded(driver);
    let running = driver.start(&["run"]);
    eventually("the follow-up runs", || {
        db.run("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") == "1"
    });
    switch.set(true);
    running.finish().exits(75);
    assert_eq!(
        last_run(&mut db, "outcome, followup, (SELECT followup_owed FROM intake.backlog)"),
        "stopped|not_reached|t"
    );
}

#[test]
fn the_verdict_counts_each_endpoint_alone_and_binds_only_its_own_run() {
    let mut db = defined("{}");
    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]')"#);
    let (run, other) = (start(&mut db), start(&mut db));
    let token = claim(&mut db, run);
    let mut probe = |endpoint: &str, latency: &str| {
        db.run(&format!(r#"SELECT action FROM intake.record_probe({run}, '{endpoint}', '{latency}', NULL, '{{"limit": "8s", "failures": 3}}')"#))
    };
    let verdicts =
        [probe("x", "9s"), probe("y", "9s"), probe("x", "9s"), probe("y", "1s"), probe("x", "9s"), probe("x", "1s")];
    assert_eq!(verdicts, ["continue", "continue", "continue", "continue", "stop", "stop"]);
    assert_eq!(db.run(&format!("SELECT action, applied FROM intake.apply_page('{token}', '[]')")), "stop|f");
    assert_eq!(db.run(&format!("SELECT outcome FROM intake.finish_run({run})")), "stopped");
    assert_eq!(db.run(&format!("SELECT action FROM intake.take_turn({other})")), "continue");
}
