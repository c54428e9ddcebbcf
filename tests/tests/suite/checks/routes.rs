//! What a ping cannot tell by its status alone.

use super::*;

const STATUSES: &str = "SELECT string_agg(site || ' ' || status, ', ' ORDER BY site) FROM intake.site_status";

#[test]
fn a_page_that_lacks_its_text_is_a_problem() {
    let site = Site::new(|request| match request.path() {
        "/blocked" => Reply::new(200, "접근이 차단되었습니다"),
        _ => Reply::new(200, &b"\xc7\xd0\xb1\xb3 home"[..]).header("Content-Type", "text/html; charset=euc-kr"),
    });
    let url = &site.url;
    let mut db = Database::new(&format!(
        "CREATE VIEW schools(name, url, contains) AS VALUES ('c', '{url}', NULL), ('d', '{url}', 'elsewhere')"
    ));
    let config = format!(
        "[checks.all]\ncontains = '학교'\nfrom = 'schools'\nsites = {{ a = '{url}/blocked', b = {{ url = '{url}/blocked', contains = '접근' }} }}"
    );
    Driver::new(&db, &config).run(&["check"]).exits(0).says("its page lacks \"학교\"");
    assert_eq!(db.run(STATUSES), "a problem, b reachable, c reachable, d problem");
    Driver::new(&db, &config.replace("contains = '접근'", "contain = 'x'")).run(&["check"]).exits(2).says("contains");
}

#[test]
fn a_route_that_fails_for_every_site_is_one_alert() {
    let site = Site::new(|request| Reply::new(if request.path() == "/broken" { 500 } else { 200 }, ""));
    let mut db = Database::new("");
    let sites: String =
        ["a", "b", "broken", "c"].map(|name| format!("sites.{name} = '{}/{name}'\n", site.url)).concat();
    let driver = Driver::new(&db, &format!("[checks.all]\n{sites}routes = {{ direct = '', proxy = '${{PROXY}}' }}"));
    let driver = driver.env("PROXY", &format!("http://127.0.0.1:{}", free_port()));
    driver.run(&["check"]).exits(0);
    assert_eq!(db.run(STATUSES), "a unconfirmed, b unconfirmed, broken problem, c unconfirmed");
    assert_eq!(db.run("SELECT severity, subject, name FROM intake.alerts"), "problem|route|proxy\nproblem|site|broken");
    assert!(db.run("SELECT intake.metrics()").contains("intake_route_down{route=\"proxy\"} 1"));

    let proxy = Proxy::start("127.0.0.1");
    driver.env("PROXY", &format!("http://127.0.0.1:{}", proxy.1)).run(&["check"]).exits(0);
    assert_eq!(db.run("SELECT subject, name FROM intake.alerts"), "site|broken");
}

#[test]
fn a_ping_that_never_reports_counts_as_a_timeout() {
    let mut db = Database::new("SELECT intake.start_check('one')");
    let figure =
        "SELECT part, whole, unknown FROM intake.figures_between('-infinity') WHERE figure = 'timeouts_confirmed'";
    assert_eq!(db.run(figure), "0|0|1");
    ping(&mut db, "one", "problem");
    assert_eq!(db.run(figure), "1|1|0");
}

#[test]
fn a_site_that_only_times_out_costs_no_more_than_its_checks() {
    let pings_read = |checks: usize| {
        let mut db = Database::new(&format!(
            "SELECT count(intake.record_ping(intake.start_check('slow'), 'direct', 'timeout')) FROM generate_series(1, {checks}); ANALYZE"
        ));
        db.reconnect();
        db.run("BEGIN; TABLE intake.figures; TABLE intake.alerts");
        assert_eq!(db.number("SELECT deleted FROM intake.prune('0') WHERE history = 'checks'"), checks as i64 - 1);
        db.number(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_all_tables WHERE relid = 'intake._ping'::regclass",
        )
    };
    assert!(pings_read(2000) < 3 * pings_read(1000));
}
