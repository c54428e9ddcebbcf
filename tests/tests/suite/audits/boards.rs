//! examples/school-boards.

use intake_tests::examples;
use intake_tests::sites::school;

use super::*;

fn boards(site: &Site, edit: impl FnOnce(String) -> String) -> (Database, Driver) {
    let db = Database::new(&format!(
        "{} INSERT INTO schools VALUES ('한빛초', '{}/hanbit');
         INSERT INTO boards VALUES ('news', '한빛초', 'ntt', '1', '35'), ('meals', '한빛초', 'ntt', '2', '7'), ('letters', '한빛초', 'cnts', NULL, '25')",
        examples::schema("school-boards"),
        site.url
    ));
    let driver = Driver::new(&db, &edit(examples::config("school-boards", site))).env("SCHOOL_PROXY", "");
    driver.run(&["validate"]).exits(0);
    (db, driver)
}

const AUDITS: &str = "SELECT partition, depth, listed, missing, unpublished FROM intake.audits WHERE newest ORDER BY 1";

#[test]
fn pinned_posts_count_once_and_another_crawlers_table_is_audited_too() {
    let site = Site::new(school::answer);
    let (mut db, driver) = boards(&site, |config| config);
    driver.run(&["check"]).exits(0).says("한빛초: reachable");
    driver.run(&["run"]).exits(0).says("42 inserted");
    driver.run(&["run", "letters"]).exits(2).says("another crawler");
    driver.run(&["audit", "letters"]).exits(0).says("22 listed, 22 missing");
    db.run("INSERT INTO posts SELECT 'letters', generate_series(1, 22); SELECT intake.report('letters', 'letters', 'navigation timeout');
            UPDATE posts SET visible = false WHERE (board_id, post_id) = ('news', 2)");
    driver.run(&["audit"]).exits(0);
    assert_eq!(db.run(AUDITS), "letters|2|22|3|0\nmeals|2|7|0|0\nnews|2|22|0|1");
    assert_eq!(
        db.run("SELECT key ->> 'post_id' FROM intake.lost_keys WHERE key ->> 'board_id' = 'letters' ORDER BY 1"),
        "23\n24\n25"
    );
    assert_eq!(db.run("SELECT kind, impact FROM intake.failures ORDER BY job"), "navigation timeout|loss\n|loss");
}

#[test]
fn a_login_page_is_no_audit_even_after_a_good_first_page() {
    let site = Site::new(|request| match (request.query("bbsId").as_deref(), request.query("currPage").as_deref()) {
        (Some("7"), _) | (_, Some("2")) => school::login_page(),
        _ => school::answer(request),
    });
    let (mut db, driver) = boards(&site, |config| config);
    driver.run(&["run"]).exits(1);
    driver
        .run(&["audit"])
        .exits(1)
        .says("notices meals: no audit")
        .says("notices news: no audit")
        .says("lacks reply.envelope");
    assert_eq!(db.run(AUDITS), "letters|2|22|22|0");
    assert_eq!(db.run("SELECT missing, impact FROM intake.failures WHERE job = 'notices'"), "|unknown\n|unknown");
}

#[test]
fn an_audit_keeps_to_the_sources_budget_and_the_next_goes_on_with_the_rest() {
    let site = Site::new(school::answer);
    let (mut db, driver) = boards(&site, |config| config.replace("rate = '10000/1s'", "budget.requests = 3"));
    for audited in [1, 2] {
        driver.run(&["audit", "notices"]).exits(75).says("used up");
        assert_eq!((site.take_requests().len(), db.run(AUDITS).lines().count()), (3, audited));
        db.advance_clock("1 day");
    }
}
