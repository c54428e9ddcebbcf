use std::process::Command;

use intake_tests::cluster::{free_port, succeed};
use intake_tests::database::Database;
use intake_tests::driver::{Driver, Finished};
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::items;
use serde_json::json;

const KEY: &str = "CANARY+/=";

#[track_caller]
fn assert_clean(db: &Database, finished: &Finished) {
    let dump = succeed(Command::new("pg_dump").arg(db.url()));
    assert!(dump.contains("COPY intake._failure"));
    let leaks: Vec<_> =
        [dump, finished.output()].concat().lines().filter(|line| line.contains("CANARY")).map(str::to_owned).collect();
    assert_eq!(leaks, [""; 0]);
}

#[test]
fn a_key_that_an_error_echoes_is_in_no_output_and_no_table() {
    let site = Site::new(|request| {
        let key = request.query("key").unwrap_or_default();
        Reply::new(
            400,
            format!(
                "{} {key} {} {}",
                request.target,
                json!(key).to_string().replace('/', "\\/"),
                key.replace('+', " ")
            ),
        )
    });
    let db = Database::new(items::TABLE);
    let refused = format!("http://127.0.0.1:{}", free_port());
    let from_environment = items::job("t", &site, "request.query.key = '${API_KEY}'");
    for (config, code) in [
        (from_environment.clone(), 1),
        (items::job("t", &site, &format!("request.query.key = '{KEY}'")), 1),
        (items::job("t", &site, "").replace("/t\"", "/t?key=${API_KEY}\""), 1),
        (from_environment.replace(&site.url, &refused), 1),
        (from_environment.replace(&site.url, &format!("{refused}/${{API_KEY}}")), 1),
        (from_environment.replace(&site.url, "${API_KEY}"), 1),
        (items::job("t", &site, &format!("request.headers = 'key={KEY}'")), 2),
        (items::job("t", &site, &format!("request.query.key = \"{KEY}")), 2),
        (format!("database.url = 'postgresql://u:${{API_KEY}}@127.0.0.1:1/d'\n{from_environment}"), 1),
        (format!("database.url = 'password={KEY} {KEY}'\n{from_environment}"), 2),
    ] {
        let driver = Driver::new(&db, &config).env("API_KEY", KEY);
        for arguments in [&["run"][..], &["--json", "run"], &["preview", "t"]] {
            assert_clean(&db, &driver.run(arguments).exits(code));
        }
    }
    assert_eq!(site.requests()[0].query("key").unwrap(), KEY);
}

#[test]
fn a_next_link_that_holds_the_key_is_stored_without_it_and_still_resumes() {
    let broken = Switch::on();
    let switch = broken.clone();
    let site = Site::new(move |request| match request.query("after") {
        None => Reply::json(
            json!({"items": [{"id": 1, "v": request.target}], "next": format!("{}&after=1", request.target)}),
        ),
        Some(_) if broken.is_on() => Reply::new(400, request.target.clone()),
        Some(_) => Reply::json(json!({"items": [{"id": 2}]})),
    });
    let mut db = Database::new(items::TABLE);
    let config = format!(
        "[jobs.t]\ntable = 't'\nrequest = {{ url = '{}', query.key = '${{API_KEY}}' }}\nreply.records = '/items'\npaging = {{ style = 'link', next = '/next' }}",
        site.url
    );
    let driver = Driver::new(&db, &config).env("API_KEY", KEY);
    assert_clean(&db, &driver.run(&["run"]).exits(1));
    assert_eq!(db.run("SELECT v FROM t"), "/?key=${API_KEY}");
    switch.set(false);
    site.take_requests();
    driver.run(&["run"]).exits(0);
    assert_eq!(
        site.requests().iter().map(|request| &*request.target).collect::<Vec<_>>(),
        ["/?key=CANARY%2B%2F%3D&after=1"]
    );
}
