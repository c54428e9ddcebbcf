use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Site, Switch};
use intake_tests::sites::items;

use super::assert_drivers_hold_nothing;
use crate::{before_insert, collector, last_run};

/// Tables a, b and c, whose writes take a while and are logged.
fn three_tables() -> Database {
    let table = |name: &str| {
        let logged = "DECLARE began timestamptz := clock_timestamp(); BEGIN PERFORM pg_sleep(0.02);
            INSERT INTO writes VALUES (TG_TABLE_NAME, tstzrange(began, clock_timestamp())); END";
        format!("CREATE TABLE {name} (id bigint PRIMARY KEY, v text); {}", before_insert(name, logged))
    };
    Database::new(&format!("CREATE TABLE writes (job text, during tstzrange); {}", ["a", "b", "c"].map(table).concat()))
}

const OVERLAPS: &str = "SELECT count(*) FROM writes x, writes y WHERE x.job < y.job AND x.during && y.during";

#[test]
fn three_jobs_take_turns_and_a_short_one_does_not_wait_for_a_long_one() {
    let site = Site::new(|request| items::page(request, if request.path() == "/c" { 30 } else { 300 }));
    let mut db = three_tables();
    let driver = Driver::new(&db, &["a", "b", "c"].map(|name| items::job(name, &site, "")).concat());
    db.run("SELECT intake.acquire_permit()");
    let running = ["a", "b", "c"].map(|name| driver.start(&["run", name]));
    db.until("SELECT waiters FROM intake.permits", "3");
    assert_drivers_hold_nothing(&mut db);
    db.run("SELECT intake.release_permit()");
    running.into_iter().for_each(|running| drop(running.finish().exits(0)));
    assert_eq!(db.run("SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b), count(*) FROM c"), "300|300|30");
    assert_eq!(db.number(OVERLAPS), 0);
    assert_eq!(db.run("SELECT job FROM intake.runs ORDER BY finished_at LIMIT 1"), "c");
    let changes =
        "SELECT count(*) FROM (SELECT job <> lag(job) OVER (ORDER BY during) AS changed FROM writes) w WHERE changed";
    assert!(db.number(changes) > 30);
}

#[test]
fn exclusive_jobs_run_whole_in_order_of_arrival() {
    let site = items::site(40);
    let mut db = three_tables();
    let driver =
        Driver::new(&db, &["a", "b", "c"].map(|name| items::job(name, &site, "settings.exclusive = true")).concat());
    db.run("SELECT intake.acquire_permit()");
    let mut running = Vec::new();
    for name in ["b", "c", "a"] {
        running.push(driver.start(&["run", name]));
        db.until("SELECT waiters FROM intake.permits", &running.len().to_string());
    }
    assert!(site.requests().is_empty());
    db.run("SELECT intake.release_permit()");
    running.into_iter().for_each(|running| drop(running.finish().exits(0)));
    assert_eq!(db.run("SELECT string_agg(job, '' ORDER BY during) FROM writes"), "bbbbccccaaaa");
}

#[test]
fn a_job_that_cannot_get_the_permit_is_deferred_and_names_the_holder() {
    let (site, stall): (Site, Switch) = crate::driver::collecting::stalling();
    let mut db = three_tables();
    let config =
        items::job("a", &site, "settings.exclusive = true") + &items::job("b", &site, "settings.permit_wait = '200ms'");
    let driver = Driver::new(&db, &config);
    let holder = driver.start(&["run", "a"]);
    db.until("SELECT count(*) FROM a", "20");
    db.until("SELECT count(paused_until) FROM intake.permits", "0");
    driver.run(&["run", "b"]).exits(75).says("deferred").says("held by job \"a\"");
    assert!(site.requests().iter().all(|request| request.path() == "/a"));
    stall.set(false);
    holder.finish().exits(0);
}

#[test]
fn a_follower_runs_once_whenever_a_job_that_it_follows_has_changed_rows() {
    let site = items::site(20);
    let (mut db, driver) = collector(&site, "");
    let follower = "[jobs.totals]\nfollows = ['t']\nafter = 'INSERT INTO totals SELECT count(*), (SELECT job FROM intake.permits) FROM t'\n";
    driver.write("intake.toml", follower.to_owned() + &items::job("t", &site, ""));
    db.run("CREATE TABLE totals (n int, holder text)");
    for expected in ["totals|done", "totals|none"] {
        driver.run(&["run"]).exits(0);
        assert_eq!(last_run(&mut db, "job, followup"), expected);
    }
    db.run("DELETE FROM t WHERE id = 1");
    driver.run(&["run", "t"]).exits(0);
    assert_eq!(db.run("SELECT job FROM intake.backlog WHERE followup_owed"), "totals");
    driver.run(&["run", "totals"]).exits(0);
    assert_eq!(db.run("TABLE totals"), "20|totals\n20|totals");
}
