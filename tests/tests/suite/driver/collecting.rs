use std::sync::atomic::{AtomicUsize, Ordering};

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::{items, portal};
use intake_tests::{eventually, sample};
use serde_json::Value;

use crate::{before_insert, collector, last_run};

/// 50 records, of which the third page waits while the switch is on.
pub fn stalling() -> (Site, Switch) {
    let stall = Switch::on();
    let switch = stall.clone();
    let site = Site::new(move |request| {
        if request.number("page") == 3 {
            stall.wait_while_on();
        }
        items::page(request, 50)
    });
    (site, switch)
}

#[test]
#[cfg_attr(not(has_samples), ignore = "needs INTAKE_SAMPLES")]
fn real_notices_survive_a_kill_and_a_replay_touches_no_row() {
    let recorded = sample("g2b_notices.json");
    let notices =
        serde_json::from_str::<Value>(&recorded).unwrap()["response"]["body"]["items"].as_array().unwrap().clone();
    let stall = Switch::on();
    let switch = stall.clone();
    let site = Site::new(move |request| {
        if request.number("pageNo") == 5 {
            stall.wait_while_on();
        }
        portal::envelope(portal::slice(request, &notices, 100).into(), notices.len())
    });
    let mut db = Database::new(
        "CREATE TABLE notices (bid_ntce_no text, bid_ntce_ord text, bid_ntce_nm text, ntce_kind_nm text, ntce_instt_nm text, dminstt_nm text,
            bid_ntce_dt timestamptz, rgst_dt timestamptz, bid_ntce_dtl_url text, bid_ntce_url text, asign_bdgt_amt bigint, presmpt_prce numeric,
            PRIMARY KEY (bid_ntce_no, bid_ntce_ord))",
    );
    let config = format!(
        "[jobs.notices]\npreset = 'data-go-kr'\ntable = 'notices'\nsettings.time_zone = 'Asia/Seoul'\nrequest.url = '{}'",
        site.url
    );
    let driver = Driver::new(&db, &config);
    let running = driver.start(&["run"]);
    db.until("SELECT count(*) FROM notices", "400");
    running.signal("KILL");
    db.until("SELECT outcome, pages FROM intake.runs", "abandoned|4");

    switch.set(false);
    site.take_requests();
    driver.run(&["run"]).exits(0).says("383 inserted");
    assert_eq!(site.take_numbers("pageNo"), [5, 6, 7, 8]);
    let first =
        "SELECT bid_ntce_dt, asign_bdgt_amt FROM notices WHERE bid_ntce_no = 'R26BK01693683' AND bid_ntce_ord = '001'";
    assert_eq!(db.run(first), "2026-08-22 04:30:22+00|32000000");

    let versions = "SELECT xmin, xmax, ctid FROM notices ORDER BY ctid";
    let before = db.run(versions);
    let row = driver.run(&["--json", "run"]).exits(0).json().remove(0);
    assert_eq!((&row["outcome"], &row["unchanged"], &row["fetched"]), (&"completed".into(), &783.into(), &783.into()));
    assert_eq!(db.run(versions), before);
}

#[test]
fn a_page_that_fails_leaves_nothing_and_is_not_retried() {
    let site = items::site(50);
    let (mut db, driver) = collector(&site, "");
    db.run("ALTER TABLE t ADD CONSTRAINT not_25 CHECK (id <> 25)");
    driver.run(&["run"]).exits(1).says("incomplete").says("position 5").says("not_25");
    assert_eq!(
        db.run("SELECT max(id), count(*), (SELECT checkpoint -> 'pages' FROM intake.partitions) FROM t"),
        "20|20|2"
    );
    assert_eq!(site.take_numbers("page").iter().filter(|&&page| page == 3).count(), 1);
    driver.run(&["status"]).exits(0).says("incomplete").says("not_25");
    db.run("ALTER TABLE t DROP CONSTRAINT not_25");
    driver.run(&["run"]).exits(0);
    assert_eq!(site.take_numbers("page"), [3, 4, 5]);
}

#[test]
fn a_slow_trigger_shrinks_the_batch_and_the_page_lands() {
    let site = items::site(300);
    let mut db = Database::new(&format!(
        "{} CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(30) FROM (SELECT count(*) FROM added) a WHERE count > 30; RETURN NULL; END $$;
         CREATE TRIGGER slow AFTER INSERT ON t REFERENCING NEW TABLE AS added EXECUTE FUNCTION slow()",
        items::TABLE
    ));
    let config = items::job("t", &site, "settings.batch_timeout = '500ms'").replace("size = 10", "size = 300");
    Driver::new(&db, &config).run(&["run"]).exits(0).says("300 inserted");
    assert_eq!(db.run("SELECT timeouts, p.batch_size, j.batch_size FROM intake.pages p, intake.jobs j"), "2|25|25");
}

#[test]
fn a_failing_request_is_retried_a_bounded_number_of_times() {
    let calls = AtomicUsize::new(0);
    let site = Site::new(move |request| match (request.number("page"), calls.fetch_add(1, Ordering::SeqCst)) {
        (1, 0) => Reply::new(503, "busy"),
        (1, 1) => Reply::new(200, "{").header("Content-Encoding", "gzip"),
        (2, _) => Reply::new(500, "broken"),
        _ => items::page(request, 30),
    });
    let (mut db, driver) = collector(&site, "request.retries = 2");
    driver.run(&["run"]).exits(1).says("HTTP 500 broken");
    assert_eq!(site.take_numbers("page"), [1, 1, 1, 2, 2, 2]);
    assert_eq!(last_run(&mut db, "outcome, inserted"), "incomplete|10");

    let refusing = Site::new(|_| Reply::new(404, "no such list"));
    collector(&refusing, "").1.run(&["run"]).exits(1).says("HTTP 404");
    assert_eq!(refusing.requests().len(), 1);

    let (silent, stall) = stalling();
    collector(&silent, "request.timeout = '1s'\nrequest.retries = 0")
        .1
        .run(&["run"])
        .exits(1)
        .says("did not answer within 1s");
    stall.set(false);
}

#[test]
fn the_next_page_and_no_more_is_fetched_while_one_is_written() {
    let site = items::site(50);
    let (mut db, driver) = collector(&site, "");
    db.run(&before_insert("t", "WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.01); END LOOP"));
    db.run("SELECT pg_advisory_lock(1)");
    let running = driver.start(&["run"]);
    eventually("the second page is asked for", || site.requests().len() >= 2);
    db.until(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        "1",
    );
    assert_eq!((db.number("SELECT count(*) FROM t"), site.requests().len()), (0, 2));
    db.run("SELECT pg_advisory_unlock(1)");
    running.finish().exits(0).says("50 inserted");
}

#[test]
fn a_page_gives_way_to_a_lock_and_lands_later() {
    let site = items::site(10);
    let (mut db, driver) = collector(&site, "");
    db.run("INSERT INTO t VALUES (5, 'old'); CREATE SEQUENCE attempts");
    db.run("CREATE DOMAIN counting AS text CHECK (nextval('attempts') > 0); ALTER TABLE t ALTER v TYPE counting");
    let mut service = db.connect();
    service.run("BEGIN; SELECT FROM t FOR UPDATE");
    let running = driver.start(&["run"]);
    db.until("SELECT last_value > 20 FROM attempts", "t");
    service.run("COMMIT");
    running.finish().exits(0).says("9 inserted, 1 updated");
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn a_signal_stops_the_run_cleanly_and_the_next_resumes() {
    for signal in ["INT", "TERM"] {
        let (site, stall) = stalling();
        let (mut db, driver) = collector(&site, "after = 'SELECT 1'");
        let running = driver.start(&["run"]);
        db.until("SELECT count(*) FROM t", "20");
        running.signal(signal);
        running.finish().exits(75).says(&format!("SIG{signal}"));
        assert_eq!(last_run(&mut db, "outcome, followup"), "stopped|not_reached");
        stall.set(false);
        driver.run(&["run"]).exits(0).says("30 inserted");
        assert_eq!(last_run(&mut db, "followup"), "done");
    }
}

#[test]
fn a_failed_follow_up_stays_owed() {
    let site = items::site(10);
    let (mut db, driver) = collector(
        &site,
        "after = ['BEGIN; INSERT INTO log VALUES (1); COMMIT', 'VACUUM log']\nsettings.refresh_every = '1h'",
    );
    driver.run(&["run"]).exits(1).says("\"log\" does not exist");
    assert_eq!(last_run(&mut db, "outcome, followup, (SELECT followup_owed FROM intake.backlog)"), "failed|failed|t");
    db.run("CREATE TABLE log (n int)");
    for expected in ["done|0", "none|0"] {
        driver.run(&["run"]).exits(0);
        assert_eq!(last_run(&mut db, "followup, pages"), expected);
    }
    assert_eq!(db.number("SELECT count(*) FROM log"), 1);
}

#[test]
fn a_checkpoint_is_not_used_for_another_request_and_full_starts_over() {
    let site =
        Site::new(|request| if request.number("page") == 3 { Reply::new(400, "") } else { items::page(request, 40) });
    let (mut db, driver) = collector(&site, "");
    driver.run(&["run"]).exits(1);
    site.take_requests();
    driver.run(&["run", "--full"]).exits(1);
    assert_eq!(site.take_numbers("page"), [1, 2, 3]);
    driver.write("intake.toml", items::job("t", &site, "").replace("size = 10", "size = 20"));
    driver.run(&["run"]).exits(0);
    assert_eq!((site.take_numbers("page"), db.number("SELECT count(*) FROM t")), (vec![1, 2], 40));
}

#[test]
fn progress_is_drawn_on_a_terminal_only() {
    let site = Site::new(|request| {
        std::thread::sleep(std::time::Duration::from_millis(150));
        items::page(request, 30)
    });
    let (_db, driver) = collector(&site, "");
    assert_eq!(driver.run(&["run"]).exits(0).stderr, "");
    let terminal = ["sh", "-c", r#"TERM=xterm script -qec "stty cols 100; $0 $1" /dev/null"#];
    driver.start_under(&terminal, &["run"]).finish().exits(0).says("/30 records");
}
