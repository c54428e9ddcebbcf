//! When an audit says nothing, or no longer does.

use intake_tests::http::Switch;

use super::*;

const COVERAGE: &str = "SELECT concat_ws(' ', impact, missing, gap) FROM intake.coverage ORDER BY partition";

#[test]
fn an_empty_listing_is_no_audit_of_a_partition_that_has_rows() {
    let mut db = stored("{}", "1");
    assert_eq!([audit(&mut db, "a", 1..=2), audit(&mut db, "a", [])], ["2|1|0", "||"]);
    assert_eq!(db.run(COVERAGE), "loss 1 audit failed");
    audit(&mut db, "a", [1]);
    assert!(db.run("SELECT reason FROM intake.record_audit('j', 'a', '[]')").contains("listing is empty"));
    assert_eq!([db.run(COVERAGE), db.run("SELECT severity FROM intake.alerts")], ["unknown audit failed", "unknown"]);
    db.run("SELECT intake.record_audit('j', 'a', '[]', total => 0)");
    assert_eq!([db.run(COVERAGE), db.run("TABLE intake.alerts")], ["none 0", ""]);
}

#[test]
fn the_rows_of_other_partitions_do_not_count() {
    for definition in
        [r#"settings => '{"audit_scope": "board"}'"#, r#"columns => '{"board": {"variable": "partition"}}'"#]
    {
        let mut db = Database::new(&format!(
            "CREATE TABLE posts (board text, id int, PRIMARY KEY (board, id)); INSERT INTO posts VALUES ('full', 1);
             SELECT intake.define_job('j', 'posts', {definition})"
        ));
        assert_eq!([audit(&mut db, "empty", []), audit(&mut db, "full", [])], ["0|0|0", "||"]);
        assert_eq!([audit(&mut db, "lost", [1]), audit(&mut db, "lost", [])], ["1|1|0", "||"]);
    }
}

#[test]
fn a_clean_audit_lapses_and_loss_does_not() {
    let mut db = stored("{}", "1");
    db.run("SELECT intake.report('j', 'clean', 'timeout')");
    audit(&mut db, "clean", [1]);
    audit(&mut db, "lost", [2]);
    db.advance_clock("7 days");
    assert_eq!(db.run(COVERAGE), "none 0\nloss 1");
    db.advance_clock("2 days");
    assert_eq!(db.run(COVERAGE), "unknown lapsed\nloss 1 lapsed");
    assert_eq!(db.run(FAILURES), "clean|timeout|||unknown|f\nlost||1|0|loss|f");
    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"audit_stale_after": "never"}')"#);
    assert_eq!(db.run(COVERAGE), "none 0\nloss 1");
}

#[test]
fn the_audit_of_a_final_window_holds_for_good() {
    let site = items::site(3);
    let mut db = Database::new(items::TABLE);
    db.set_clock("timestamptz '2026-02-15'");
    let more = "windows = { from = '2026-01-01', step = '1 month' }\nrequest.query.from = '{window.start}'\naudit.stale_after = '1 day'";
    let driver = Driver::new(&db, &items::job("t", &site, more));
    driver.run(&["run"]).exits(0);
    driver.run(&["audit"]).exits(0);
    db.advance_clock("2 days");
    assert_eq!(db.run(COVERAGE), "none 0\nunknown lapsed");
}

#[test]
fn login_pages_make_a_clean_partition_unknown_until_an_audit_succeeds() {
    let (asks_login, items) = (Switch::default(), items::site(3));
    let (switch, target) = (asks_login.clone(), items.url.clone());
    let site = Site::new(move |request| match switch.is_on() {
        true => intake_tests::sites::school::login_page(),
        false => Reply::new(307, "").header("Location", &format!("{target}/?page={}&size=10", request.number("page"))),
    });
    let mut db = Database::new(items::TABLE);
    let more = "audit = {}\nrequest.query.api_key = 'written-in-the-file'\nrequest.query.who = '${WHO}'";
    let driver = Driver::new(&db, &items::job("t", &site, more)).env("WHO", "from-the-environment");
    driver.run(&["run"]).exits(0);
    driver.run(&["audit"]).exits(0);
    driver.run(&["status", "--check"]).exits(0).says("records lost: 0 in 1 of 1 partitions");
    asks_login.set(true);
    driver.run(&["audit"]).exits(1);
    driver
        .run(&["status", "--check"])
        .exits(1)
        .says("records lost: unknown")
        .says("the audit of 1 partition(s) failed");
    driver.run(&["run"]).exits(1);
    for link in db.run("SELECT url FROM intake.coverage; SELECT url FROM intake.failures").split('\n') {
        assert!(link.starts_with(&site.url) && link.contains("page=1") && !link.contains("-the-"), "{link}");
    }
    asks_login.set(false);
    driver.run(&["audit"]).exits(0);
    assert_eq!(db.run(COVERAGE), "none 0");
}

#[test]
fn a_board_that_ignores_the_page_number_gets_a_notice() {
    for (posts, notices) in [(10, 2), (7, 0)] {
        let site = Site::new(move |_| Reply::json(items::records(1..=posts)));
        let mut db = Database::new(items::TABLE);
        let job = format!(
            "[jobs.t]\ntable = 't'\naudit = {{}}\nrequest.url = '{}/?page={{page}}'\npaging = {{ style = 'page', on_repeat = 'end' }}",
            site.url
        );
        let driver = Driver::new(&db, &job);
        driver.run(&["run"]).exits(0);
        driver.run(&["audit"]).exits(0);
        assert_eq!(
            db.number("SELECT count(*) FROM intake.alerts WHERE severity = 'notice' AND message ~ 'page 2 .* repeats'"),
            notices
        );
    }
}

#[test]
fn an_audit_is_deferred_while_the_service_suffers() {
    let (site, suffers) = (items::site(3), Switch::on());
    let switch = suffers.clone();
    let service = Site::new(move |_| Reply::new(if switch.is_on() { 503 } else { 200 }, ""));
    let mut db = Database::new(items::TABLE);
    let driver = Driver::new(
        &db,
        &(format!("guard.probes = [{{ url = '{}' }}]\n", service.url) + &items::job("t", &site, "audit = {}")),
    );
    driver.run(&["audit"]).exits(75).says("deferred").says("HTTP 503");
    assert_eq!((site.requests().len(), db.run("TABLE intake.audits")), (0, String::new()));
    suffers.set(false);
    driver.run(&["audit"]).exits(0).says("3 listed");
}

#[test]
fn an_audit_stops_when_the_service_begins_to_suffer() {
    let (is_asked, stalls) = (Switch::default(), Switch::on());
    let (asked, suffers, stalled) = (is_asked.clone(), is_asked, stalls.clone());
    let site = Site::new(move |_| {
        asked.set(true);
        stalled.wait_while_on();
        Reply::json("[]")
    });
    let service = Site::new(move |_| Reply::new(if suffers.is_on() { 503 } else { 200 }, ""));
    let mut db = Database::new(items::TABLE);
    let guard = format!("guard = {{ every = '20ms', probes = [{{ url = '{}' }}] }}\n", service.url);
    Driver::new(&db, &(guard + &items::job("t", &site, "audit = {}"))).run(&["audit"]).exits(75).says("deferred");
    stalls.set(false);
    assert_eq!(db.run(COVERAGE), "unknown never audited");
}
