//! Checks of sites.

mod routes;

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use intake_tests::cluster::free_port;
use intake_tests::database::{Database, literal};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};

/// One round of a site with one route.
pub fn ping(db: &mut Database, site: &str, result: &str) {
    db.advance_clock("10 minutes");
    db.run(&format!("SELECT intake.record_ping(intake.start_check({0}), 'direct', '{result}', {0})", literal(site)));
}

const STATUS: &str = "SELECT status, routes, last_confirmed FROM intake.site_status";

/// It does not answer while the switch is on.
fn stalling_site() -> (Site, Switch) {
    let stalls = Switch::default();
    let switch = stalls.clone();
    let site = Site::new(move |_| {
        switch.wait_while_on();
        Reply::new(200, "welcome")
    });
    (site, stalls)
}

fn checker(site: &Site, more: &str) -> (Database, Driver) {
    let mut db = Database::new("");
    db.set_clock("timestamptz '2026-03-02 09:00:00+00'");
    let driver = Driver::new(&db, &format!("[checks.schools]\nsites.one = '{}'\n{more}", site.url));
    (db, driver)
}

struct Proxy(Child, u16);

impl Proxy {
    fn start(allowed_client: &str) -> Self {
        let (port, config) = (free_port(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&config, format!("Port {port}\nListen 127.0.0.1\nTimeout 60\nAllow {allowed_client}\n"))
            .unwrap();
        let child = Command::new("tinyproxy")
            .args(["-d", "-c"])
            .arg(config.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        intake_tests::eventually("the proxy listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self(child.unwrap(), port)
    }

    fn routes(&self) -> String {
        format!("routes = {{ direct = '', proxy = 'http://127.0.0.1:{}' }}", self.1)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_timeout_after_an_ok_is_unconfirmed_and_has_its_own_time() {
    let (site, stalls) = stalling_site();
    let (mut db, driver) = checker(&site, "");
    driver.run(&["check"]).exits(0).says("one: reachable (direct ok)");
    driver.run(&["status", "--check"]).exits(0).says("1 reachable");
    db.advance_clock("1 day");
    stalls.set(true);
    driver.write("intake.toml", format!("checks.schools = {{ sites.one = '{}', deadline = '200ms' }}", site.url));
    driver.run(&["check"]).exits(0).says("one: unconfirmed (direct timeout)");
    assert_eq!(db.run(STATUS), r#"unconfirmed|{"direct": "timeout"}|reachable"#);
    assert_eq!(
        db.run("SELECT checked_at::date, last_confirmed_at::date FROM intake.site_status"),
        "2026-03-03|2026-03-02"
    );
    assert_eq!(db.run("SELECT status FROM intake.checks ORDER BY round"), "reachable\nunconfirmed");
    driver.run(&["status"]).exits(0).says("did not answer");
    driver.run(&["status", "--check"]).exits(1);
    stalls.set(false);
}

#[test]
fn a_driver_that_is_killed_or_stopped_leaves_its_sites_unconfirmed() {
    let (site, stalls) = stalling_site();
    let (mut db, driver) = checker(&site, "");
    for (signal, code) in [("KILL", None), ("TERM", Some(75))] {
        driver.run(&["check"]).exits(0);
        site.take_requests();
        stalls.set(true);
        let running = driver.start(&["check"]);
        intake_tests::eventually("the ping arrives", || !site.requests().is_empty());
        running.signal(signal);
        assert_eq!(running.finish().code, code);
        assert_eq!(db.run(STATUS), r#"unconfirmed|{"direct": "unfinished"}|reachable"#);
        stalls.set(false);
    }
}

#[test]
fn a_repeated_round_adds_no_row_and_an_old_verdict_lapses() {
    let (site, _) = stalling_site();
    let (mut db, driver) = checker(&site, "round = '1h'\nstale_after = '2 days'");
    for _ in 0..3 {
        driver.run(&["check"]).exits(0);
        db.advance_clock("15 minutes");
    }
    assert_eq!(db.run("SELECT round, status FROM intake.checks"), "2026-03-02 09:00:00+00|reachable");
    assert_eq!(db.run("SELECT intake.record_ping(3, 'direct', 'problem')"), "f");
    db.advance_clock("47 hours");
    assert_eq!(db.run(STATUS), r#"reachable|{"direct": "ok"}|reachable"#);
    db.advance_clock("2 hours");
    assert_eq!(db.run(STATUS), r#"unconfirmed|{"direct": "ok"}|reachable"#);
    assert_eq!(db.run("SELECT deleted FROM intake.prune('1 hour') WHERE history = 'checks'"), "2");
    db.refuses("SELECT intake.record_ping(3, 'direct', 'blocked')", "22023", "ok, problem or timeout");
    db.refuses("SELECT intake.record_ping(3, 'other', 'ok')", "42704", "route 'other'");
    assert_eq!(db.run("SELECT intake.drop_site('one'); TABLE intake.site_status"), "t");
}

#[test]
fn a_proxy_that_refuses_is_a_problem_although_the_direct_route_works() {
    let (site, _) = stalling_site();
    for (client, expected) in [
        ("127.0.0.1", r#"reachable|{"proxy": "ok", "direct": "ok"}|reachable"#),
        ("127.0.0.2", r#"problem|{"proxy": "problem", "direct": "ok"}|problem"#),
    ] {
        let proxy = Proxy::start(client);
        let (mut db, driver) = checker(&site, &proxy.routes());
        driver.run(&["check"]).exits(0);
        assert_eq!(db.run(STATUS), expected);
    }
    assert_eq!(site.requests().iter().filter(|request| request.header("Via").is_some()).count(), 1);
}

#[test]
fn the_row_shows_which_route_finished() {
    let ((site, _), (silent_proxy, stalls)) = (stalling_site(), stalling_site());
    stalls.set(true);
    let proxy = silent_proxy.url.replace("//", "//user:${PROXY_PASSWORD}@");
    let (mut db, driver) = checker(&site, &format!("timeout = '2s'\nroutes = {{ direct = '', proxy = '{proxy}' }}"));
    assert!(!driver.env("PROXY_PASSWORD", "CANARY").run(&["check"]).exits(0).output().contains("CANARY"));
    assert_eq!(db.run(STATUS), r#"unconfirmed|{"proxy": "timeout", "direct": "ok"}|"#);
    stalls.set(false);
}

#[test]
fn sites_of_a_view_are_pinged_side_by_side_within_the_bound() {
    let (site, stalls) = stalling_site();
    let mut db = Database::new(&format!(
        "CREATE VIEW schools AS SELECT 's' || n AS name, '{}/' || n AS url FROM generate_series(1, 30) n
         UNION VALUES ('closed', 'http://127.0.0.1:{}'), ('typo', 'htp:/x')",
        site.url,
        free_port()
    ));
    let driver = Driver::new(&db, "checks.all = { from = 'schools', concurrency = 20 }");
    stalls.set(true);
    let running = driver.start(&["check"]);
    intake_tests::eventually("twenty pings wait", || site.requests().len() >= 20);
    assert_eq!((db.number("SELECT count(*) FROM intake.checks"), site.requests().len()), (32, 20));
    stalls.set(false);
    running.finish().exits(0).says("its URL is not valid");
    assert_eq!(
        db.run("SELECT status, count(*) FROM intake.site_status GROUP BY 1 ORDER BY 1"),
        "problem|2\nreachable|30"
    );
    for (config, words) in [
        ("checks.all = { from = 'nothing' }", "\"nothing\" does not exist"),
        ("checks.all = { from = 'schools', round = 'daily' }", "setting \"round\""),
        ("checks.all = { sites.a = 'example.org' }", "must begin with http"),
        ("checks.a.from = 'schools'\nchecks.b.from = 'schools'", "in another [checks]"),
    ] {
        driver.write("intake.toml", config);
        driver.run(&["check"]).exits(2).says(words);
    }
}

#[test]
fn a_page_on_another_site_is_reachable_only_by_what_it_contains() {
    let elsewhere = Site::new(|_| Reply::new(200, "blocked by your network"));
    let there = elsewhere.url.clone();
    let site = Site::new(move |_| Reply::new(302, "").header("Location", &there));
    let moved = Site::new(|request| match request.path() {
        "/" => Reply::new(302, "").header("Location", "/home"),
        _ => Reply::new(200, "welcome"),
    });
    for (site, keys, status) in [
        (&site, "", "problem"),
        (&site, "contains = 'welcome'", "problem"),
        (&site, "contains = 'network'", "reachable"),
        (&moved, "", "reachable"),
    ] {
        checker(site, keys).1.run(&["check"]).exits(0).says(&format!("one: {status}"));
    }
}
