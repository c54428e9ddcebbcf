use std::sync::atomic::{AtomicUsize, Ordering};

use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use serde_json::json;

use super::bare;
use crate::collector;

const SECRET: &str = "CANARY+/=";

#[test]
fn each_kind_of_credential_arrives_and_none_follows_to_another_origin() {
    let elsewhere = Site::new(|_| Reply::json(r#"[{"id": 2}]"#));
    for (auth, header, expected) in [
        ("bearer = '${SECRET}'", "Authorization", "Bearer CANARY+/="),
        ("basic = { user = 'me', password = '${SECRET}' }", "Authorization", "Basic bWU6Q0FOQVJZKy89"),
        ("api_key = { header = 'X-Key', value = '${SECRET}' }", "X-Key", SECRET),
        ("api_key = { query = 'k', value = '${SECRET}' }", "", SECRET),
    ] {
        for redirects in [true, false] {
            let target = elsewhere.url.clone();
            let site = Site::new(move |request| match request.path() {
                "/list" => Reply::new(302, "")
                    .header("Location", &request.target.replace("/list", "/moved"))
                    .header("Set-Cookie", "id=1"),
                _ if redirects => Reply::new(307, "").header("Location", &target),
                _ => Reply::json(r#"[{"id": 1}]"#).header("Link", &format!("<{target}>; rel=next")),
            });
            let config = format!(
                "source = 's'\npaging.style = 'link'\nrequest.headers.X-Tenant = '${{SECRET}}'\n[sources.s]\nauth.{auth}"
            );
            bare(&site, &config).1.env("SECRET", SECRET).run(&["run"]).exits(0);
            let moved = site.requests().remove(1);
            assert_eq!(moved.header(header).map(str::to_owned).or(moved.query("k")).unwrap(), expected);
            assert_eq!(moved.header("Cookie"), Some("id=1"));
            let followed = elsewhere.take_requests().remove(0);
            let mut names: Vec<_> = followed.headers.iter().map(|(name, _)| name.to_lowercase()).collect();
            names.sort();
            assert_eq!((names.join(" "), &*followed.target), ("accept accept-encoding host user-agent".into(), "/"));
        }
    }
}

#[test]
fn a_redirect_that_would_carry_the_key_elsewhere_is_refused() {
    let elsewhere = Site::new(|_| Reply::json("[]"));
    let target = elsewhere.url.clone();
    let site = Site::new(move |request| Reply::new(307, "").header("Location", &format!("{target}{}", request.target)));
    for place in ["query", "form", "body"] {
        bare(&site, &format!("request.{place}.k = '${{SECRET}}'"))
            .1
            .env("SECRET", SECRET)
            .run(&["run"])
            .exits(1)
            .says("another origin");
    }
    assert!(elsewhere.requests().is_empty());
    let circle = Site::new(|_| Reply::new(302, "").header("Location", "/list"));
    bare(&circle, "").1.run(&["run"]).exits(1).says("more than 10 redirects");
}

#[test]
fn an_oauth2_token_is_kept_until_it_is_refused() {
    let issued = AtomicUsize::new(0);
    let site = Site::new(move |request| match (request.path(), request.header("Authorization").unwrap()) {
        ("/token", "Basic aWQ6Q0FOQVJZJTJCJTJGJTNE") => {
            assert_eq!(
                (request.form("grant_type").unwrap(), request.form("scope").unwrap()),
                ("client_credentials".into(), "a b".into())
            );
            Reply::json(
                json!({"access_token": format!("CANARY-token-{}", issued.fetch_add(1, Ordering::SeqCst)), "expires_in": 3600}),
            )
        }
        ("/token", _) => Reply::new(401, r#"{"error": "invalid_client"}"#),
        (_, "Bearer CANARY-token-0") if request.number("page") > 2 => Reply::new(401, "expired"),
        (_, token) if request.number("page") == 5 => Reply::new(401, format!("{token} is no good")),
        _ => items::page(request, 50),
    });
    let auth = format!(
        "request.auth.oauth2 = {{ token_url = '{}/token', client_id = 'id', client_secret = '${{SECRET}}', scope = 'a b' }}",
        site.url
    );
    let finished =
        collector(&site, &auth).1.env("SECRET", SECRET).run(&["run"]).exits(1).says("40 inserted").says("is no good");
    assert!(!finished.output().contains("CANARY"));
    let asked: Vec<_> = site.requests().iter().map(|request| request.query("page").unwrap_or("token".into())).collect();
    assert_eq!(asked.join(" "), "token 1 2 3 token 3 4 5 token 5");
    collector(&site, &auth).1.env("SECRET", "wrong").run(&["run"]).exits(1).says("invalid_client");
}

#[test]
fn a_warm_up_gets_the_cookies_once() {
    let site = Site::new(|request| match (request.path(), request.header("Cookie")) {
        ("/index", _) => Reply::new(200, "<html>").header("Set-Cookie", "session=1; Path=/"),
        (_, Some("session=1")) => items::page(request, 20),
        _ => Reply::new(403, ""),
    });
    collector(&site, "source = 's'\n[sources.s]\nwarm_up = '/index'").1.run(&["run"]).exits(0).says("20 inserted");
    assert_eq!(site.requests().len(), 3);
}
