//! Whose token is whose, and when it is renewed.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use serde_json::json;

use super::bare;

/// Each refresh token works once. The list has one record, which says what its access token was asked for.
pub fn tenants(spent: usize) -> Site {
    let issued = Mutex::new(HashMap::new());
    Site::new(move |request| {
        let mut issued = issued.lock().unwrap();
        let number = spent + issued.len();
        match request.form("refresh_token") {
            Some(token) if token == format!("refresh-{number}") => {
                let purpose = ["tenant", "scope"].map(|name| request.form(name).unwrap_or_default()).concat();
                issued.insert(format!("Bearer access-{number}"), purpose);
                Reply::json(
                    json!({"access_token": format!("access-{number}"), "refresh_token": format!("refresh-{}", number + 1)}),
                )
            }
            Some(_) => Reply::new(400, r#"{"error": "invalid_grant"}"#),
            None => issued
                .get(request.header("Authorization").unwrap())
                .map_or(Reply::new(401, ""), |purpose| Reply::json(json!([{"id": 1, "v": purpose}]))),
        }
    })
}

/// An `auth`, with `more` keys.
pub fn of_client(site: &Site, secret: &str, more: &str) -> String {
    format!(
        "auth.oauth2 = {{ token_url = '{}/token', client_id = 'app', client_secret = '{secret}', refresh_token = 'refresh-0'{more} }}\n",
        site.url
    )
}

fn renewals(site: &Site) -> usize {
    site.requests().iter().filter(|request| request.path() == "/token").count()
}

#[test]
fn tenants_and_scopes_share_a_line_of_refresh_tokens_and_no_access_token() {
    for (place, field) in [("[sources.NAME]\n", "form.tenant"), ("request.", "scope")] {
        let site = tenants(0);
        let mut db =
            Database::new("CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL)");
        let job = |name: &str| {
            let source = if field == "scope" { "one" } else { name };
            let auth = of_client(&site, "first secret", &format!(", {field} = '{name}'"));
            format!(
                "[jobs.{name}]\nsource = '{source}'\ntable = '{name}'\nrequest.url = '{}/list'\n{}{auth}",
                site.url,
                place.replace("NAME", name)
            )
        };
        let driver = Driver::new(&db, &format!("[sources.one]\n{}{}", job("a"), job("b")));
        for _ in 0..2 {
            driver.run(&["run"]).exits(0);
            assert_eq!((&*db.run("SELECT v FROM a UNION ALL SELECT v FROM b"), renewals(&site)), ("a\nb", 2));
        }
        assert_eq!(db.number("SELECT count(*) FROM intake._sealed_token"), 1);
    }
}

#[test]
fn a_stored_refresh_token_outlives_a_new_client_secret() {
    let (site, db) = (tenants(0), Database::new(items::TABLE));
    for (secret, scope) in [("first secret", "a"), ("second secret", "b")] {
        super::run(&db, &site, &format!("request.{}", of_client(&site, secret, &format!(", scope = '{scope}'"))))
            .exits(0);
    }
    assert_eq!(renewals(&site), 2);
}

#[test]
fn a_rule_may_say_that_a_token_has_expired_and_it_is_renewed_once() {
    for (status, rule) in [(403, "status = 403"), (200, "at = '/errcode', is = 42001")] {
        for (good_from, code) in [(2, 0), (9, 1)] {
            let issued = AtomicUsize::new(0);
            let site =
                Site::new(move |request| match request.header("X-Access").and_then(|it| it.strip_prefix("Token t-")) {
                    None => Reply::json(json!({"access_token": format!("t-{}", issued.fetch_add(1, SeqCst) + 1)})),
                    Some(number) if request.number("page") == 1 || number.parse::<usize>().unwrap() >= good_from => {
                        items::page(request, 20)
                    }
                    Some(_) => Reply::new(status, r#"{"errcode": 42001}"#),
                });
            let auth = format!(
                "token_url = '{}/token', client_id = 'app', client_secret = 'a secret', header = 'X-Access', prefix = 'Token'",
                site.url
            );
            let (mut db, driver) = crate::collector(
                &site,
                &format!("request.auth.oauth2 = {{ {auth} }}\nreply.rules = [{{ {rule}, then = 'login' }}]"),
            );
            driver.run(&["run"]).exits(code);
            assert_eq!(
                (renewals(&site), &*db.run("SELECT kind FROM intake.failures")),
                (2, ["", "auth"][code as usize])
            );
        }
    }
    let (_db, driver) = bare(&tenants(0), "reply.rules = [{ status = 403, then = 'login' }]");
    driver.run(&["run"]).exits(2).says("needs auth.login or auth.oauth2");
}
