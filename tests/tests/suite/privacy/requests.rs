//! What a request carries: where that goes, and what is stored of it.

use super::*;
use crate::scene::Scene;
use crate::sources::{bare, bare_job, saying};

#[test]
fn a_value_that_the_file_writes_is_not_stored_even_where_the_source_says_it_back() {
    let keys = format!(
        "paging.style = 'link'\nrequest.query = {{ appid = '{KEY}', state = 'wide open' }}\nrequest.headers.X-Pin = '4711'"
    );
    let mut scene = Scene::new(items::TABLE, &keys, true, |request, fails| match request.query("page") {
        None => Reply::json(items::records([1])).header("Link", &format!("<?appid={KEY}&page=2>; rel=next")),
        Some(_) if *fails => Reply::new(400, format!("bad appid {KEY} in ?state=wide+open")),
        Some(_) => Reply::json(items::records([2])),
    });
    scene.run(1).says("bad appid <appid>");
    let stored = all_stored(&mut scene.db);
    assert!(
        stored.contains("?appid=***&page=2") && ![KEY, "wide", "x-pin: 4711"].iter().any(|it| stored.contains(it)),
        "{stored}"
    );
    scene.set(false).run(0);
    let last = scene.site.requests().pop().unwrap();
    assert_eq!((last.query("appid").unwrap(), scene.site.requests().len(), scene.rows("t")), (KEY.into(), 3, 2));
}

#[test]
fn nothing_from_the_environment_follows_a_redirect_to_another_origin() {
    let stranger = saying(items::records([1]));
    let there = stranger.url.clone();
    let site = Site::new(move |request| Reply::new(307, "").header("Location", &format!("{there}{}", request.target)));
    let login = format!("request.auth.login = {{ url = '{}/login', body.name = 'me' }}", site.url);
    for keys in
        ["request.body.account = '${SHOP}'", "request.form.a = '${N}'", "request.query.shop = '${SHOP}'", &login]
    {
        let (_db, driver) = bare(&site, keys);
        driver.env("SHOP", "acme").env("N", "7").run(&["run"]).exits(1).says("a secret would go to another origin");
        assert_eq!(stranger.requests().len(), 0, "{keys}");
    }
    let (_db, driver) = bare(&site, "request.body.account = 'acme'\nrequest.headers.User-Agent = 'bot of ${SHOP}'");
    driver.env("SHOP", "acme").run(&["run"]).exits(0);
    let [arrived] = &stranger.requests()[..] else { panic!() };
    assert!(arrived.body.contains("acme") && !arrived.header("User-Agent").unwrap().contains("acme"));
}

#[test]
fn a_second_opinion_from_another_origin_gets_only_its_own_credentials() {
    let site = Site::new(|request| if request.path() == "/lots" { Reply::json("[]") } else { Reply::new(500, "") });
    let elsewhere = Site::new(|_| Reply::new(404, ""));
    for (verifier, own, sent) in [
        (&elsewhere, "", [None, None]),
        (&elsewhere, ", auth.bearer = 'its own', headers.X-Shop = 'other'", [Some("Bearer its own"), Some("other")]),
        (&site, "", [Some("Bearer the job's"), Some("acme")]),
    ] {
        let db = Database::new(&format!(
            "{} CREATE TABLE lots (no int PRIMARY KEY, status text, due date); INSERT INTO lots VALUES (1, 'open', '2099-01-01')",
            items::TABLE
        ));
        let lots = format!(
            "[jobs.lots]\ntable = 'lots'\nrequest.url = '{}/lots'\n\
             cases = {{ case_key = 'no', status_column = 'status', due_column = 'due', labels = {{ active = 'open', vanished = 'gone' }} }}\n",
            site.url
        );
        let keys = format!(
            "each_case.of = 'lots'\nrequest.query.no = '{{case.no}}'\nrequest.retries = 0\n\
             request.auth.bearer = \"the job's\"\nrequest.headers.X-Shop = '${{SHOP}}'\n\
             verify.request = {{ url = '{}/verify/{{case.no}}'{own} }}\nverify.reply.rules = [{{ status = 404, then = 'absent' }}]",
            verifier.url
        );
        Driver::new(&db, &(lots + &bare_job(&site, &keys))).env("SHOP", "acme").run(&["run"]);
        let asked = verifier.take_requests().into_iter().rfind(|request| request.path() == "/verify/1").unwrap();
        assert_eq!(["Authorization", "X-Shop"].map(|name| asked.header(name)), sent, "{own}");
    }
}

#[test]
fn a_record_loses_a_credential_only_if_that_cannot_be_a_word() {
    for (keys, variable, value, is_masked) in [
        ("request.query.appid = '${WEATHER_APPID}'", "WEATHER_APPID", KEY, true),
        ("request.query.appid = '${APP}'", "APP", "a1b2c3d4-e5f6-4a7b-8c9d-0e1f2a3b4c5d", true),
        ("request.headers.X-Licence = '${LICENCE}'", "LICENCE", KEY, true),
        ("request.query.of = '${TENANT}'", "TENANT", KEY, false),
        ("request.query.account_id = '${WHOSE}'", "WHOSE", KEY, false),
        ("request.query.region = '${REGION}'", "REGION", "eu-central-1", false),
        ("request.auth.basic = { user = 'me', password = '${PW}' }", "PW", "sunshine", false),
        ("request.auth.basic = { user = 'me', password = '${PW}' }", "PW", "Open Sesame", false),
        ("request.auth.basic = { user = 'me', password = '${PW}' }", "PW", "sunSh1ne", true),
    ] {
        let text = format!("/city/1?appid={value}");
        let site = saying(json!([{"id": 1, "v": text}]));
        let (mut db, driver) = bare(&site, keys);
        driver.env(variable, value).run(&["run"]).exits(0);
        let expected = if is_masked { format!("/city/1?appid=${{{variable}}}") } else { text };
        assert_eq!(db.run("SELECT v FROM t"), expected, "{keys}");
    }
}
