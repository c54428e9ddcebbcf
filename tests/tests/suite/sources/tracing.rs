//! What `-v`, `-vv` and a failure's request show.

use intake_tests::http::{Reply, Site};
use serde_json::json;

use super::bare;

#[test]
fn secrets_that_only_the_source_knows_are_masked_and_a_cursor_is_not() {
    let site = Site::new(|request| match request.path() {
        "/login" => Reply::json(json!({"a": "CANARY-other"}))
            .header("X-Session", "CANARY-session")
            .header("Set-Cookie", "s=CANARY-cookie"),
        "/list" => Reply::json(json!({"items": [{"id": 1}], "api_secret": "CANARY-in-body"}))
            .header("Link", "</next?pageToken=p2&X-Amz-Signature=CANARY-signed&q=$%7BPW%7D'>; rel=next"),
        _ => Reply::new(503, "no entry for CANARY-session"),
    });
    let login =
        format!("url = '{}/login', form.pin = '${{PW}}', token = 'header:X-Session', header = 'X-Session'", site.url);
    let keys = format!(
        "request.auth.login = {{ {login} }}\nrequest.retries = 1\nreply.records = '/items'\npaging.style = 'link'"
    );
    let (mut db, driver) = bare(&site, &keys);
    let log = driver
        .env("PW", "123")
        .run(&["run", "-vv"])
        .exits(1)
        .says("-> 503, 27 B")
        .says("attempt 2")
        .says(r#"  < {"api_secret":"***","items""#)
        .output();
    let kept = db.run("SELECT request FROM intake.failures");
    assert!([&log, &kept].iter().all(|text| !text.contains("CANARY") && !text.contains("pin=")), "{log}\n{kept}");
    assert!(
        kept.contains("pageToken=p2&X-Amz-Signature=***") && kept.ends_with("-H 'x-session: ''<access token>'"),
        "{kept}"
    );
    assert_eq!(site.requests()[1].header("X-Session"), Some("CANARY-session"));
}
