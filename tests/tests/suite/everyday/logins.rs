//! Tokens that run out, tokens that work once, sessions, and what a failure shows of them.

use std::process::Command;

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::servers::Server;
use serde_json::Value;

use super::{counts, driver};

const TABLES: &str =
    "CREATE TABLE events (id int PRIMARY KEY, name text); CREATE TABLE coupons (LIKE events INCLUDING ALL)";
const JOBS: &str = "[jobs]
events = { source = 'shop', table = 'events', request.url = 'events/' }
coupons = { source = 'shop', table = 'coupons', request.url = 'coupons/' }";

fn shell(command: &str, variables: &[(&str, &str)]) -> String {
    let output = Command::new("sh").args(["-c", command]).env_clear().envs(variables.iter().copied()).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// All that the extension has stored, bytes included.
fn everything_stored(db: &mut Database) -> String {
    let tables =
        db.run("SELECT oid::regclass FROM pg_class WHERE relnamespace = 'intake'::regnamespace AND relkind = 'r'");
    db.run(&tables.lines().fold("SET bytea_output = escape".to_owned(), |sql, table| format!("{sql}; TABLE {table}")))
}

#[test]
fn a_token_of_five_seconds_lasts_through_two_runs_of_two_drivers() {
    let (shop, mut db) = (Server::shop(), Database::read_committed(TABLES));
    let driver = driver(&db, &shop, JOBS);
    // Three pages outlast a token.
    shop.turn("delay_ms", 1900);
    for _ in 0..2 {
        for running in ["events", "coupons"].map(|job| driver.start(&["run", job])) {
            running.finish().exits(0).says("25 fetched");
        }
    }
    assert_eq!(
        (&*counts(&mut db, "events coupons"), &*shop.sql("SELECT sum(status = 401) >= 4 FROM shop_visit")),
        ("25|25", "1")
    );
}

#[test]
fn a_single_use_refresh_token_lasts_through_a_preview_and_two_runs_of_two_drivers() {
    let (shop, mut db) = (Server::shop(), Database::read_committed(TABLES));
    let grant = "-u collector:CANARY-client-secret -d grant_type=password -d username=etl -d password=CANARY-password";
    let first: Value = serde_json::from_str(&shell(&format!("curl -s {grant} {}/o/token/", shop.url), &[])).unwrap();
    let config = format!(
        "[sources.shop]
        url = '{0}/api'
        defaults = {{ reply.records = '/results', paging = {{ style = 'link', next = '/next' }} }}
        [sources.shop.auth.oauth2]
        token_url = '{0}/o/token/'
        client_id = 'collector'
        client_secret = 'CANARY-client-secret'
        refresh_token = '${{REFRESH}}'
        {JOBS}",
        shop.url
    );
    let host = |token: &str| Driver::new(&db, &config).env("REFRESH", token);
    let (one, other, spent) = (
        host(first["refresh_token"].as_str().unwrap()),
        host(first["refresh_token"].as_str().unwrap()),
        host("CANARY-spent"),
    );
    let mut output = one.run(&["preview", "-vv"]).exits(0).output();
    shop.turn("delay_ms", 1900);
    for _ in 0..2 {
        for running in [one.start(&["run", "events", "-vv"]), other.start(&["run", "coupons", "-vv"])] {
            output += &running.finish().exits(0).says("25 fetched").output();
        }
    }
    // A token that was used twice would have been refused, and have revoked all the others.
    assert_eq!(shop.sql("SELECT count(*) > 3, sum(status <> 200) FROM shop_visit WHERE path = '/o/token/'"), "1|0");
    output += &everything_stored(&mut db);
    let tokens =
        shop.sql("SELECT token FROM oauth2_provider_refreshtoken UNION SELECT token FROM oauth2_provider_accesstoken");
    assert!(
        tokens.lines().filter(|token| !token.is_empty()).chain(["CANARY"]).all(|token| !output.contains(token)),
        "{output}"
    );

    shop.turn("delay_ms", 0);
    spent.run(&["run"]).exits(1).says("invalid_grant; put a new refresh_token");
    assert_eq!(shop.sql("SELECT sum(status <> 200) FROM shop_visit WHERE path = '/o/token/'"), "1");
    one.run(&["run"]).exits(0);
}

#[test]
fn a_session_in_a_cookie_is_renewed_and_a_wrong_password_is_tried_once() {
    let (shop, db) = (Server::shop(), Database::new(&TABLES.replace("name", "email")));
    let login = "request.auth.login = { url = 'login/', form = { user = 'etl', password = '${PW}' } }";
    let job =
        |name| format!("[jobs.{name}]\nsource = 'shop'\ntable = '{name}'\nrequest.url = 'by-session/'\n{login}\n");
    let driver = driver(&db, &shop, &[job("events"), job("coupons")].concat());
    shop.turn("delay_ms", 400);
    let running = driver.start(&["run", "-vv"]);
    intake_tests::eventually("a page is read", || shop.sql("SELECT count(*) > 1 FROM shop_visit") == "1");
    let session = shop.sql("DELETE FROM django_session RETURNING session_key");
    assert!(!running.finish().exits(0).says("-> 403").output().contains(&session));
    let logins = "SELECT group_concat(status) FROM shop_visit WHERE path = '/api/login/'";
    assert_eq!(shop.sql(logins), "204,204");
    driver.env("PW", "wrong").run(&["run"]).exits(1).says("gave no session (HTTP 400)");
    assert_eq!(shop.sql(logins), "204,204,400");
}

#[test]
fn a_failed_request_can_be_repeated_from_the_log_and_from_the_view() {
    let (shop, mut db) = (Server::shop(), Database::new(TABLES));
    let log_in = format!("curl -s -d username=etl -d password=CANARY-password {}/api/token/", shop.url);
    let token = || serde_json::from_str::<Value>(&shell(&log_in, &[])).unwrap()["access"].as_str().unwrap().to_owned();
    let job = "[jobs.events]\nsource = 'shop'\ntable = 'events'\nrequest.url = 'orders/'\npartitions = [\"it's $(false) `late`\"]\n\
               request.query = { updated_since = '{partition}', api_key = '${KEY}' }";
    let log = driver(&db, &shop, job).env("KEY", "CANARY-key").run(&["run", "-v"]).exits(1).stderr;
    assert!(log.contains("POST http://127.0.0.1") && log.contains("/api/token/ -> 200, "), "{log}");
    assert!(log.contains("api_key=${KEY} -> 400, ") && log.contains(" ms, attempt 1"), "{log}");
    let kept = db.run("SELECT request FROM intake.failures");
    assert!(log.contains(&format!("to repeat it: {kept}\n")), "{log}\n{kept}");
    let stored = everything_stored(&mut db);
    assert!([log, stored].iter().all(|text| !text.contains("CANARY") && !text.contains("eyJ")));
    let answer = shell(&kept.replace("<access token>", &token()), &[("KEY", "CANARY-key")]);
    assert!(answer.contains("Datetime has wrong format"), "{kept}: {answer}");
}
