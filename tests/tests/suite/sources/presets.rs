use std::sync::{Arc, Mutex};

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sample;
use intake_tests::sites::{items, portal};
use serde_json::{Value, json};

use super::{bare, bare_job};
use crate::last_run;

/// What becomes of a run whose source answers `body`: its outcome, its records and how often it asked.
fn result_of(db: &mut Database, preset: &str, status: u16, body: &str, extra: &str) -> String {
    let body = body.to_owned();
    let site =
        Site::new(
            move |request| {
                if request.path() == "/list" { Reply::new(status, body.clone()) } else { Reply::new(200, "") }
            },
        );
    let config = format!(
        "preset = '{preset}'\nsource = 's'\nrequest.retries = 1\ncolumns = {{ id = '$ordinal', v = '$record' }}\n{extra}\n[sources.s]\nrate = '1000/1s'"
    );
    Driver::new(db, &bare_job(&site, &config)).run(&["run", "--full"]);
    let blocked = db.run("SELECT ' blocked' FROM intake.sources WHERE blocked_until IS NOT NULL");
    db.run("SELECT intake.unblock_source('s')");
    let asked = site.requests().iter().filter(|request| request.path() == "/list").count();
    format!("{} x{asked}{blocked}", last_run(db, "outcome || ' ' || fetched"))
}

#[test]
#[cfg_attr(not(has_samples), ignore = "needs INTAKE_SAMPLES")]
fn every_recorded_reply_gets_its_class() {
    let mut db = Database::new(items::TABLE);
    let mut expected = vec![
        ("court_blocked.json", "stopped 0 x1 blocked"),
        ("court_case_not_found.json", "completed 0 x1"),
        ("court_error.json", "incomplete 0 x1"),
        ("court_notices_empty.json", "completed 0 x1"),
        ("court_notices_list.json", "completed 2 x1"),
        // It is one page of 37 records.
        ("court_search_page.json", "incomplete 2 x1"),
        // A request, so no page.
        ("court_search_request.json", "incomplete 0 x1"),
        ("datago_empty_items_null.json", "completed 0 x1"),
        ("datago_error_30_service_envelope.xml", "incomplete 0 x1"),
        ("datago_gateway_quota_22.xml", "stopped 0 x1"),
        ("datago_single_item.json", "completed 1 x1"),
        ("datago_string_numerics.json", "completed 1 x1"),
        ("g2b_notices.json", "completed 783 x1"),
    ];
    for (name, result) in &expected {
        let preset = if name.starts_with("court") { "court-auction" } else { "data-go-kr" };
        assert_eq!(result_of(&mut db, preset, 200, &sample(name), ""), *result, "{name}");
    }
    expected.push(("README.md", ""));
    assert_eq!(std::fs::read_dir(intake_tests::samples()).unwrap().count(), expected.len());
}

#[test]
fn every_code_of_the_portal_means_the_same_in_every_shape() {
    let mut db = Database::new(items::TABLE);
    let shapes = [
        r#"{"response": {"header": {"resultCode": "CODE"}}}"#,
        "<response><header><resultCode>CODE</resultCode></header><body/></response>",
        "<OpenAPI_ServiceResponse>\n<cmmMsgHeader><returnReasonCode> CODE </returnReasonCode></cmmMsgHeader></OpenAPI_ServiceResponse>",
        r#"{"OpenAPI_ServiceResponse": {"cmmMsgHeader": {"returnReasonCode": "CODE"}}}"#,
        r#"{"nkoneps.com.response.ResponseError": {"header": {"resultCode": "CODE"}}}"#,
    ];
    for (codes, result) in [
        ("03", "completed 0 x1"),
        ("22 -10", "stopped 0 x1"),
        ("01 02 04 05 23", "incomplete 0 x2"),
        ("06 07 08 10 11 12 20 30 31 32 99 00", "incomplete 0 x1"),
    ] {
        // Each code in one shape, and the first of each class in all of them.
        for (place, code) in codes.split(' ').enumerate() {
            for shape in shapes.iter().cycle().skip(place).take(if place == 0 { shapes.len() } else { 1 }) {
                assert_eq!(
                    result_of(&mut db, "data-go-kr", 200, &shape.replace("CODE", code), ""),
                    result,
                    "{code} in {shape}"
                );
            }
        }
    }
    let page = |body: Value| json!({"response": {"header": {"resultCode": "00"}, "body": body}}).to_string();
    for (status, body, result) in [
        (200, "API token quota exceeded".into(), "stopped 0 x1"),
        (429, "API token quota exceeded\n".into(), "stopped 0 x1"),
        (200, "API rate limit exceeded".into(), "incomplete 0 x2"),
        (401, "Unauthorized".into(), "incomplete 0 x1"),
        (200, "Forbidden".into(), "incomplete 0 x1"),
        (200, page(json!({"totalCount": 0})), "completed 0 x1"),
        (200, page(json!({"items": "", "totalCount": "0"})), "completed 0 x1"),
        (
            200,
            page(json!({"items": [{"title": "Forbidden: API token quota exceeded"}], "totalCount": 1})),
            "completed 1 x1",
        ),
    ] {
        assert_eq!(result_of(&mut db, "data-go-kr", status, &body, ""), result, "{body}");
    }
    let own_rule = "reply.rules = [{ at = '/response/header/resultCode', is = '22', then = 'empty' }]";
    assert_eq!(result_of(&mut db, "data-go-kr", 200, &shapes[0].replace("CODE", "22"), own_rule), "completed 0 x1");
}

#[test]
fn either_form_of_the_key_works_and_a_spent_quota_resumes_at_its_page() {
    for key in [portal::KEY, "Simulated%2BKey%2F0123%3D%3D"] {
        let spent = Switch::on();
        let switch = spent.clone();
        let site = Site::new(move |request| match request.number("pageNo") {
            _ if request.query("serviceKey").unwrap() != portal::KEY => portal::gateway_error("30"),
            2 if spent.is_on() => portal::gateway_error("22"),
            page => portal::envelope(items::records([page]), 3),
        });
        let driver = bare(&site, "preset = 'data-go-kr'\nrequest.query.serviceKey = '${KEY}'").1.env("KEY", key);
        driver.run(&["run"]).exits(75).says("stopped").says("quota");
        switch.set(false);
        driver.run(&["run"]).exits(0);
        assert_eq!(site.take_numbers("pageNo"), [1, 2, 2, 3]);
    }
}

#[test]
fn odcloud_tells_its_quota_and_its_faults_by_a_code_in_a_400() {
    let mut db = Database::new(items::TABLE);
    for (code, result) in [(-10, "stopped 0 x1"), (-1, "incomplete 0 x2"), (-4, "incomplete 0 x1")] {
        assert_eq!(result_of(&mut db, "odcloud", 400, &json!({"code": code, "msg": "x"}).to_string(), ""), result);
    }
}

#[test]
fn odcloud_ends_at_the_matching_count_and_a_user_can_bring_a_preset() {
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let seen = sizes.clone();
    let site = Site::new(move |request| {
        seen.lock().unwrap().push(request.number("perPage"));
        Reply::json(
            json!({"data": [{"id": request.number("page")}], "currentCount": 1, "matchCount": 2, "totalCount": 900}),
        )
    });
    let (_db, driver) = bare(&site, "preset = 'odcloud'");
    driver.run(&["run"]).exits(0).says("2 inserted");

    driver.write("intake.toml", bare_job(&site, "preset = 'mine.toml'\npaging.size = 7"));
    let preset = "request.query = { page = '{page}', perPage = '{size}' }\npaging = { style = 'page', size = 5 }\nreply = { records = '/data', total = '/matchCount' }";
    driver.write("mine.toml", preset);
    driver.run(&["run"]).exits(0).says("2 unchanged");
    assert_eq!(*sizes.lock().unwrap(), [1000, 1000, 7, 7]);
    driver.write("mine.toml", preset.replace("reply", "replay"));
    driver.run(&["run"]).exits(2).says("mine.toml, line 3");
}
