//! Each of examples/, against its simulator.

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::examples;
use intake_tests::http::Site;
use intake_tests::sites::{github, portal};

/// An example as it is, but for its host, its rate and what `edit` does.
pub fn example(name: &str, site: &Site, edit: impl FnOnce(String) -> String) -> (Database, Driver) {
    let (db, config) = (Database::new(&examples::schema(name)), edit(examples::config(name, site)));
    let driver = ["G2B_KEY", "PENSION_KEY", "INSURANCE_KEY"]
        .into_iter()
        .fold(Driver::new(&db, &config), |driver, name| driver.env(name, portal::KEY));
    driver.run(&["validate"]).exits(0);
    (db, driver)
}

fn portal() -> Site {
    Site::new(|request| portal::answer(request, 40))
}

#[test]
fn g2b() {
    let site = portal();
    let (mut db, driver) = example("g2b", &site, |config| config);
    db.set_clock("timestamptz '2026-02-20'");
    assert!(!driver.run(&["run"]).exits(0).says("follow-up: done").stdout.contains("no column"));
    assert_eq!(
        db.run("SELECT kind, month, count FROM monthly_totals ORDER BY 1, 2"),
        "awards|2026-01-01|1240\nawards|2026-02-01|1120\ncontracts|2026-01-01|1240\ncontracts|2026-02-01|1000"
    );
    assert_eq!(db.run("SELECT min(rgst_dt) FROM awards"), "2025-12-31 15:00:00+00");
}

#[test]
fn pension() {
    let site = portal();
    let (mut db, driver) = example("pension", &site, |config| config);
    driver.run(&["run"]).exits(0);
    assert_eq!(
        db.number("SELECT count(*) FROM workplace_details WHERE jnngp_cnt = seq * 3"),
        portal::WORKPLACES as i64
    );
    site.take_requests();
    db.run("UPDATE workplaces SET data_crt_ym = '202611' WHERE seq = 7");
    driver.run(&["run", "details"]).exits(0);
    assert_eq!(site.take_numbers("seq"), [7]);
}

#[test]
fn employment_insurance() {
    let site = portal();
    let (mut db, driver) = example("employment-insurance", &site, |config| config);
    driver.run(&["run"]).exits(0).says(&format!("{} inserted", portal::INSURED));
    assert_eq!(
        db.run("SELECT * FROM insured_workplaces ORDER BY 1 DESC LIMIT 1"),
        "0000000200|제200공장 & 상회|2019-03-01|0|"
    );
}

#[test]
fn github_issues() {
    let site = Site::new(github::answer);
    let (mut db, driver) = example("github-issues", &site, |config| config);
    driver.run(&["run"]).exits(0).says(&format!("3 pages, {} fetched", github::ISSUES));
    assert_eq!(
        db.run("SELECT author, labels -> 0 ->> 'name', created_at FROM issues WHERE number = 8"),
        "user-1|bug|2026-03-04 05:06:07+00"
    );
}

#[test]
fn the_readmes_job_loses_a_deleted_issue_and_stops_for_a_secondary_rate_limit() {
    let state = std::sync::Arc::new(std::sync::Mutex::new(None));
    let shared = state.clone();
    let site = Site::new(move |request| match *shared.lock().unwrap() {
        Some((status, body)) => intake_tests::http::Reply::new(status, body),
        None => github::answer(request),
    });
    let text = std::fs::read_to_string(intake_tests::driver::project_path("README.md")).unwrap();
    let job = text.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let mut db = Database::new("");
    let driver = Driver::new(&db, &job.replace("https://api.github.com", &site.url));
    db.run(&driver.run(&["preview", "--sql"]).exits(0).stdout);
    driver.run(&["run"]).exits(0);
    db.run("INSERT INTO issues (id, updated_at) VALUES (1, '2020-01-01')");
    db.advance_clock("8 days");
    driver.run(&["run"]).exits(0).says("1 deleted");
    *state.lock().unwrap() = Some((403, "You have exceeded a secondary rate limit"));
    driver.run(&["run"]).exits(75);
}

#[test]
fn the_readme_leads_from_a_url_to_tables_that_stay_current() {
    let (site, mut db) = (Site::new(github::answer), Database::new(""));
    let text = std::fs::read_to_string(intake_tests::driver::project_path("README.md")).unwrap();
    let text = text.replace("https://api.github.com", &site.url);
    let block = |language: &str| text.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    assert!(!block("sh").contains("https://") && !block("toml").contains("https://"));
    let driver = Driver::new(&db, "");
    for command in block("sh").lines().filter_map(|line| line.strip_prefix("pg-intake ")) {
        let words = command.split('#').next().unwrap().split_whitespace().map(|word| word.trim_matches('\''));
        driver.run(&Vec::from_iter(words)).exits(0);
    }
    assert_eq!(db.number("SELECT count(*) FROM issues WHERE state = 'closed'"), github::ISSUES as i64 / 3);

    driver.write("intake.toml", block("toml"));
    driver.run(&["run", "--create"]).exits(0);
    assert_eq!(db.number("SELECT count(*) FROM issue_labels"), github::ISSUES as i64);
    driver.run(&["run"]).exits(0);
    assert!(site.requests().iter().any(|request| request.query("since").is_some()));
}
