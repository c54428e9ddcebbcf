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

#[test]
fn only_a_true_credential_is_masked_in_a_record_and_the_run_counts_it() {
    let site = Site::new(|_| {
        Reply::json(r#"[{"id": "PLATF0RM-1", "platform": "a"}, {"id": "2", "platform": "PLATF0RM PLATF0RM"}]"#)
    });
    let mut db = Database::new("CREATE TABLE t (id text PRIMARY KEY, platform text)");
    let job = |keys: &str| format!("[jobs.t]\ntable = 't'\nreplace = []\nrequest.url = '{}'\n{keys}", site.url);
    let run = |db: &Database, config: &str| {
        Driver::new(db, config).env("PROJECT_KEY", "PLATF0RM").env("PGPASSWORD", "PLATF0RM").run(&["run", "t"]).exits(0)
    };
    for config in [
        job("request.query.projectKey = 'PLATF0RM'"),
        job("request.query.projectKey = '${PROJECT_KEY}'"),
        job("request.query = { key = 'PLATF0RM', sortKey = 'PLATF0RM', sellToken = 'PLATF0RM' }"),
        job("").replace(&site.url, &format!("{}?issue_key=PLATF0RM", site.url)),
        // Neither of these ever goes to this job's source.
        format!("database.url = 'password=${{PGPASSWORD}}'\n{}", job("")),
        job("[jobs.u]\ntable = 't'\nrequest = { url = 'http://127.0.0.1:1', auth.bearer = '${PGPASSWORD}' }"),
    ] {
        assert!(!run(&db, &config).stdout.contains("masked"));
        assert_eq!(db.run("TABLE t ORDER BY id"), "2|PLATF0RM PLATF0RM\nPLATF0RM-1|a", "{config}");
    }
    for (keys, label) in [
        ("request.query.apiKey = 'PLATF0RM'", "<apiKey>"),
        ("request.headers.Authorization = 'Token PLATF0RM'", "<Authorization>"),
        ("request.auth.api_key = { query = 'projectKey', value = '${PROJECT_KEY}' }", "${PROJECT_KEY}"),
    ] {
        run(&db, &job(keys)).says("3 masked");
        assert_eq!(db.run("SELECT platform FROM t WHERE id = '2'"), format!("{label} {label}"));
        assert!(db.run("SELECT message FROM intake.alerts").contains("masked 3 credential(s)"));
    }
}

#[test]
fn a_generated_key_from_the_environment_is_a_credential_under_any_name_that_ends_in_key() {
    let site = Site::new(|request| Reply::json(json!([{"id": 1, "v": request.target}, {"id": request.target}])));
    let keys = "request.query.crtfc_key = '${DART_KEY}'\nsettings.on_bad_record = 'reject'";
    let (db, driver) = crate::sources::bare(&site, keys);
    let driver = driver.env("DART_KEY", "CANARY0123456789abcdef");
    for arguments in [&["run"][..], &["preview", "t"]] {
        assert_clean(&db, &driver.run(arguments).exits(0));
    }
}

#[test]
fn a_resumed_link_gets_its_own_jobs_value_of_a_parameter() {
    let broken = Switch::on();
    let switch = broken.clone();
    let site = Site::new(move |request| match request.query("after") {
        None => Reply::json(r#"[{"id": 1}]"#).header("Link", &format!("<{}&after=1>; rel=next", request.target)),
        Some(_) if broken.is_on() => Reply::new(400, ""),
        Some(_) => Reply::json("[]"),
    });
    let job = |name: &str| {
        format!("[jobs.{name}]\ntable = 't'\npaging.style = 'link'\nrequest.url = '{}/?projectKey={name}'\n", site.url)
    };
    let db = Database::new(items::TABLE);
    let driver = Driver::new(&db, &(job("first") + &job("second")));
    driver.run(&["run"]).exits(1);
    switch.set(false);
    site.take_requests();
    driver.run(&["run"]).exits(0);
    let targets: Vec<_> = site.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(targets, ["/?projectKey=first&after=1", "/?projectKey=second&after=1"]);
}
