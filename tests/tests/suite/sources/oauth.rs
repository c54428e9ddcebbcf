//! OAuth2's client credentials.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Request, Site};
use intake_tests::sites::items;
use serde_json::json;

use super::bare;

const PARALLEL: &str = "partitions = [1, 2, 3, 4, 5, 6, 7, 8]\nrequest.query.p = '{partition}'\nconcurrency = 4";

fn client(site: &Site, oauth: &str, extra: &str) -> (intake_tests::database::Database, Driver) {
    let auth = format!("token_url = '{}/token', client_id = 'id', client_secret = 'CANARY-secret'{oauth}", site.url);
    bare(site, &format!("request.auth.oauth2 = {{ {auth} }}\n{extra}"))
}

fn token(number: usize) -> Reply {
    Reply::json(
        json!({"access_token": format!("CANARY-token-{number}"), "token_type": "bearer", "expires_in": "3599.5"}),
    )
}

fn for_tokens(site: &Site) -> Vec<Request> {
    site.requests().into_iter().filter(|request| request.path() == "/token").collect()
}

#[test]
fn the_token_request_has_each_field_once_and_expanded() {
    let site = Site::new(|request| match request.path() {
        "/token" => token(1),
        _ => Reply::json(json!([{"id": 1, "v": "CANARY-token-1 CANARY-password acme"}])),
    });
    let oauth = ", scope = '${TENANT}/read', credentials_in_form = true, form = { grant_type = 'password', password = '${PW}', client_id = 'other' }";
    let (mut db, driver) = client(&site, oauth, "");
    driver.run(&["run"]).exits(2).says("is not set");
    driver.env("TENANT", "acme").env("PW", "CANARY-password").run(&["run"]).exits(0).says("2 masked");
    assert_eq!(
        for_tokens(&site)[0].body,
        "grant_type=password&client_id=other&client_secret=CANARY-secret&scope=acme%2Fread&password=CANARY-password"
    );
    assert_eq!(db.run("SELECT v FROM t"), "<access token> ${PW} acme");
}

#[test]
fn a_token_server_that_asks_for_patience_gets_it() {
    let refusing = |wait: Option<&'static str>, refusals: usize| {
        let asked = AtomicUsize::new(0);
        Site::new(move |request| match request.path() {
            "/token" if asked.fetch_add(1, Ordering::SeqCst) >= refusals => token(1),
            "/token" => wait.iter().fold(Reply::new(429, ""), |reply, wait| reply.header("Retry-After", wait)),
            _ => Reply::json(items::records([request.number("p")])),
        })
    };
    let site = refusing(Some("1"), 1);
    client(&site, "", PARALLEL).1.run(&["run"]).exits(0).says("8 inserted");
    let asked = for_tokens(&site);
    assert!(asked.len() == 2 && asked[1].at - asked[0].at >= Duration::from_secs(1));

    for (wait, requests, words) in [(Some("3600"), 1, "is blocked until"), (None, 4, "gave no access token (HTTP 429)")]
    {
        let site = refusing(wait, usize::MAX);
        client(&site, "", PARALLEL).1.run(&["run"]).exits(75).says(words);
        assert_eq!(site.requests().len(), requests);
    }
}

#[test]
fn a_bare_string_is_quoted_only_from_a_refusal() {
    for (status, is_quoted) in [(400, true), (200, false)] {
        let site = Site::new(move |_| Reply::new(status, r#""some words""#));
        let run = client(&site, "", "").1.run(&["run"]).exits(1).says("gave no access token");
        assert_eq!(run.output().contains("some words"), is_quoted);
    }
}

#[test]
fn requests_that_are_refused_together_share_one_renewal() {
    // A new token revokes the last. The first is refused to four requests at once, whose answers come one by one.
    let (issued, together, turn) = (AtomicUsize::new(0), Barrier::new(4), Mutex::new(()));
    let site = Site::new(move |request| match request.header("Authorization").unwrap() {
        _ if request.path() == "/token" => token(issued.fetch_add(1, Ordering::SeqCst) + 1),
        "Bearer CANARY-token-1" => {
            together.wait();
            let _turn = turn.lock().unwrap();
            std::thread::sleep(Duration::from_millis(100));
            Reply::new(401, "")
        }
        token if token.ends_with(&format!("-{}", issued.load(Ordering::SeqCst))) => {
            Reply::json(items::records([request.number("p")]))
        }
        _ => Reply::new(401, ""),
    });
    client(&site, "", PARALLEL).1.run(&["run"]).exits(0).says("8 inserted");
    assert_eq!(for_tokens(&site).len(), 2);
}
