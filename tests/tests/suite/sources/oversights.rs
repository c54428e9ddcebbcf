//! A place that finds nothing is never passed over in silence.

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site, Switch};
use intake_tests::sites::items;
use serde_json::{Value, json};

use super::{bare_job, run, saying, take_rows};
use crate::last_run;

const CURSOR: &str = "request.query.after = '{cursor}'\npaging.style = 'cursor'";
const NUMBERED: &str = "request.query.page = '{page}'\npaging.style = 'page'\npaging.first = 1";

/// One record at `/items`, beside the members of `envelope`.
fn page(mut envelope: Value) -> Site {
    envelope["items"] = json!([{"id": 1}]);
    Site::new(move |request| match request.query("page").as_deref() {
        None | Some("1") => Reply::json(&envelope),
        _ => Reply::json(r#"{"items": []}"#),
    })
}

#[test]
fn a_place_that_the_reply_has_under_a_similar_name_is_a_failure_that_names_it() {
    let mut db = Database::new(&format!("{} INSERT INTO t VALUES (99)", items::TABLE));
    let link = "paging.style = 'link'";
    for (envelope, style, keys, words) in [
        (json!({"nextCursor": "a"}), CURSOR, "paging.next = '/next_cursor'", r#"next = "/nextCursor""#),
        (json!({"next": "/p?n=2"}), link, "paging.next = '/next_url'", r#"next = "/next""#),
        (json!({"links": {"next": {"href": "/p?n=2"}}}), link, "paging.next = '/next'", "at /links/next/href"),
        (
            json!({"pageInfo": {"endCursor": "a"}}),
            CURSOR,
            "paging.next = '/page_info/end_cursor'",
            "/pageInfo/endCursor",
        ),
        (json!({"@odata.nextLink": "Items?$skip=1"}), link, "paging.next = '/nextLink'", "at /@odata.nextLink"),
        (json!({"totalCount": 5}), NUMBERED, "reply.total = '/total'", "has /totalCount"),
        (json!({"total": "5"}), NUMBERED, "reply.total = '/totla'", "has /total;"),
        (json!({"next": "http://127.0.0.1:1/p2"}), "", "", "a next link at /next"),
        (json!({"next": "/p?n=2"}), link, "", "a next link at /next"),
        (json!({"has_more": true}), "", "", "a flag for more at /has_more"),
        (json!({"truncated": true}), "", "", "a flag for more at /truncated"),
        (json!({"after": "a"}), "", "paging.next = '/after'", "set paging.style"),
    ] {
        let config = format!("replace = []\nreply.records = '/items'\n{style}\n{keys}");
        run(&db, &page(envelope), &config).exits(1).says(words);
    }
    for (body, records, words) in [
        (json!({"ok": 1, "Items": [{"id": 1}]}), "/items", "has /Items"),
        (json!({"ok": 1, "data": {"items": [{"id": 1}]}}), "/data/item", "has /data/items"),
        (json!({"ok": 1, "data": {"items": [{"id": 1}]}}), "/items", "has /data/items"),
    ] {
        for envelope in ["", "reply.envelope = '/ok'"] {
            run(&db, &saying(&body), &format!("replace = []\nreply.records = '{records}'\n{envelope}"))
                .exits(1)
                .says(words);
        }
    }
    assert_eq!(db.number("SELECT count(*) FROM t WHERE id = 99"), 1);
}

#[test]
fn a_last_page_may_lack_the_place_and_have_its_neighbours() {
    let db = Database::new(items::TABLE);
    let by_token = format!("{CURSOR}\npaging.next = '/nextPageToken'");
    for (envelope, keys) in [
        (json!({"nextSyncToken": "a", "prevPageToken": "b"}), &*by_token),
        (json!({"next_page_token": ""}), &by_token),
        (json!({"next": "a", "more": false}), &format!("{by_token}\npaging.has_more = '/more'")),
        (json!({"total_pages": 1}), ""),
        (json!({"next": null, "has_more": false}), ""),
        (json!({"next": "/p?n=2", "has_more": true}), "paging.style = 'none'"),
    ] {
        run(&db, &page(envelope), &format!("reply.records = '/items'\n{keys}")).exits(0).says("1 fetched");
    }
    for (body, keys) in [
        (json!({"id": 1, "next": "/items/2", "lines": [{"n": 1}]}), ""),
        (json!({"id": 1, "lines": {"data": [{"n": 1}], "has_more": true}}), ""),
        (json!({"post": {"id": 1}, "links": {"next": "/posts/2"}}), "reply.records = '/post'"),
        (json!({"total": 0, "suggest": {"items": [{"id": 1}]}}), "reply = { records = '/items', total = '/total' }"),
    ] {
        assert!(!run(&db, &saying(body), keys).exits(0).stdout.contains("warning"));
    }
    let also = "reply.records = '/o'\nalso = [{ name = 'notes', table = 't', records = '/o/*/notes' }]\npaging.ignore = 'also.notes'";
    run(&db, &saying(json!({"o": [{"id": 1, "votes": [{"id": 2}]}]})), also).exits(0);
}

#[test]
fn a_list_that_ends_beside_a_sign_of_more_is_partial() {
    let db = Database::new(items::TABLE);
    let deaf = format!("{}\npaging.on_repeat = 'end'\npaging.size = 1", NUMBERED.replace("query.page", "query.p"));
    for (envelope, keys, words) in [
        (json!({"next": "/p?n=2"}), &*deaf, "may ignore the page number"),
        (json!({"next": "/p?n=2", "previous": null}), "paging = { style = 'link', next = '/previous' }", "at /next"),
        (json!({"has_more": true}), "paging.style = 'link'", "a flag for more"),
        (json!({"links": [{"rel": "self"}, {"rel": "next"}]}), "", "a next link at /links"),
        (json!({"resumptionToken": "a"}), "", "at /resumptionToken"),
    ] {
        run(&db, &page(envelope), &format!("reply.records = '/items'\n{keys}")).exits(1).says(words);
    }
    let two = saying(json!({"items": items::records(1..=2)}));
    run(&db, &two, "reply = { records = '/items', total = '/items/0/id' }").exits(0).says("so it is not heeded");
    let last = saying(json!({"data": {"pageInfo": {"hasPreviousPage": true}, "edges": [{"node": {"id": 1}}]}}));
    let keys = "reply.records = '/data/edges/*/node'\nrequest.body.query = '{{ data(last: 5) {{ id }} }}'";
    run(&db, &last, keys).exits(1).says("ask with first, not last");
}

#[test]
fn a_total_or_a_cursor_may_be_in_a_header() {
    let site = Site::new(|request| {
        let at = request.query("after").map_or(0, |at| at.parse().unwrap());
        let next = if at < 4 { (at + 2).to_string() } else { String::new() };
        Reply::json(items::records(at..at + 2)).header("x-total-count", "6").header("X-Next", &next)
    });
    let db = Database::new(items::TABLE);
    run(&db, &site, "").exits(1).says("a next link at header:x-next");
    run(&db, &site, "reply.total = 'header:X-Total-Count'")
        .exits(1)
        .says(r#"follow it with paging.next = "header:x-next""#);
    run(&db, &site, &format!("{CURSOR}\npaging.next = 'header:x-next'")).exits(0).says("6 fetched");
    run(&db, &site, &format!("{CURSOR}\npaging.next = 'header:x-nxt'")).exits(1).says(r#"next = "header:x-next""#);
    run(&db, &site, "reply.records = 'header:X-Next'").exits(2).says("not a JSON Pointer");
}

#[test]
fn a_misnamed_list_of_also_deletes_nothing() {
    let mut db =
        Database::new(&format!("{} CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u VALUES (9)", items::TABLE));
    let site = saying(json!({
        "orders": [{"id": 1}, {"id": 2, "lineItems": [{"id": 1}]}],
        "staff": {"a": {"rows": [{"id": 1}]}, "b": {"rows": [{"id": 2}]}},
    }));
    let also = |records: &str, extra: &str| {
        format!("reply.records = '/orders'\n[[jobs.t.also]]\ntable = 'u'\nrecords = '{records}'\n{extra}")
    };
    run(&db, &site, &also("/orders/*/line_items", "replace = []")).exits(1).says("has /orders/*/lineItems");
    run(&db, &site, &also("/staff/*/rows", "replace = []")).exits(1).says("has /staff/~*/rows");
    run(&db, &site, &also("/orders/*/lines", "")).exits(1).says("has a list at /orders/*/lineItems");
    assert_eq!(db.run("TABLE u"), "9|");
    run(&db, &site, &also("/staff/~*/rows", "replace = []\ncolumns.v = '$key'")).exits(0);
    assert_eq!(db.run("TABLE u ORDER BY id"), "1|a\n2|b");
}

#[test]
fn the_values_of_an_object_are_records_and_get_their_name_only_if_a_column_takes_it() {
    let (mut db, site) = (Database::new(items::TABLE), saying(r#"{"7": {"id": 1}, "8": { }, "9": null}"#));
    run(&db, &site, "reply.records = '/~*'\ncolumns.v = '$record'").exits(0);
    assert_eq!(take_rows(&mut db), r#"1|{"id": 1}"#);
    run(&db, &site, "reply.records = '/~*'\ncolumns = { id = '$key', v = 'id' }").exits(0);
    assert_eq!(take_rows(&mut db), "7|1\n8|");
}

#[test]
fn a_run_tells_what_a_preview_tells_and_still_completes() {
    let mut db = Database::new(&format!("{} SET jit = off", items::TABLE));
    let site = saying(json!({"items": [{"id": 1, "address": {"city": "Seoul"}}], "errorCode": 0, "next_cursor": "a"}));
    let items = |keys: &str| format!("reply.records = '/items'\npaging.style = 'none'\n{keys}");
    for (site, config, words) in [
        (
            &site,
            items("columns.v = 'address.city'"),
            r#"column "v" found nothing at "address.city"; for a nested value write "/address/city""#,
        ),
        (&site, items("columns.v = '../id'"), "a rule sees only its own record"),
        (&site, items("columns.v = '/address/town'"), r#"found nothing at "/address/town""#),
        (&site, items("columns.v = { extract = 'x' }"), r#"found nothing at "v""#),
        (&site, items("paging.has_more = '/last'"), "no flag at paging.has_more"),
        (&site, "columns.id = { value = 1 }\npaging.style = 'none'".into(), r#"set reply.records = "/items""#),
    ] {
        let driver = Driver::new(&db, &bare_job(site, &config));
        driver.run(&["preview", "t"]).exits(0).says(words);
        driver.run(&["run"]).exits(0).says(words);
        assert!(db.run("SELECT message FROM intake.alerts WHERE severity = 'notice'").contains(words), "{words}");
        driver.run(&["status", "--check"]).exits(0);
    }
    db.run("SELECT intake.accept_drift('t')");
    run(&db, &site, &items("columns.v = '/address/city'")).exits(0);
    assert_eq!((last_run(&mut db, "warnings"), db.run("TABLE intake.alerts")), ("{}".into(), String::new()));
}

#[test]
fn a_place_that_has_never_found_anything_leaves_the_run_incomplete_until_it_is_ignored() {
    let site = saying(json!({"items": [{"id": 1}], "errorCode": 0}));
    let html = saying("<ul><li data-id=1><b>x</b></ul>");
    let fields = "reply = { format = 'html', envelope = 'ul', records = 'li', fields = { id = '@data-id', v = 'i' } }";
    let items = |keys: &str| format!("reply.records = '/items'\n{keys}");
    for (site, config, words) in [
        (&site, items("reply.total = '/size'"), "reply.total has never found anything at /size"),
        (&site, items("reply.rules = [{ at = '/error_code', is = 1, then = 'fail' }]"), "the reply has /errorCode"),
        (&site, "reply = { records = '/rows', envelope = '/errorCode' }".into(), "a list at /items"),
        (&html, fields.into(), "reply.fields.v has never found anything at i"),
    ] {
        let db = Database::new(items::TABLE);
        let failed = run(&db, site, &config).exits(1).says(words);
        run(&db, site, &format!("{config}\n{}", crate::scene::advice(&failed, "paging.ignore"))).exits(0);
    }
}

#[test]
fn one_page_that_has_the_place_clears_the_doubt_for_the_run() {
    let mut db = Database::new(items::TABLE);
    for (has_it, warnings) in [(1, "0"), (2, "0"), (3, "0"), (4, "1")] {
        let site = Site::new(move |request| {
            let page = request.number("page");
            let user =
                [json!({"name": "a"}), Value::Null, json!({})][if page == has_it { 0 } else { page % 2 + 1 }].clone();
            Reply::json(if page <= 3 { json!([{"id": page, "user": user}]) } else { json!([]) })
        });
        run(&db, &site, &format!("{NUMBERED}\ncolumns.v = '/user/name'")).exits(0);
        assert_eq!(last_run(&mut db, "cardinality(warnings)"), warnings);
    }
}

#[test]
fn a_run_that_resumes_at_the_last_page_does_not_doubt_what_only_earlier_ones_have() {
    let broken = Switch::on();
    let switch = broken.clone();
    let site = Site::new(move |request| match request.query("after") {
        None => Reply::json(json!({"items": [{"id": 1}], "next": "a", "total": 2})),
        Some(_) if broken.is_on() => Reply::new(400, ""),
        Some(_) => Reply::json(json!({"items": [{"id": 2}]})),
    });
    let keys = format!("{CURSOR}\npaging.next = '/next'\nreply = {{ records = '/items', total = '/total' }}");
    let (mut db, driver) = super::bare(&site, &keys);
    driver.run(&["run"]).exits(1);
    switch.set(false);
    driver.run(&["run"]).exits(0);
    assert_eq!(last_run(&mut db, "fetched, warnings"), "1|{}");
}

#[test]
fn empty_pages_that_name_a_next_one_are_not_the_end() {
    let mut db = Database::new(items::TABLE);
    let site = Site::new(|request| {
        let at = request.query("after").map_or(0, |at| at.parse().unwrap());
        Reply::json(
            json!({"items": items::records([at].into_iter().filter(|at| at % 51 == 0)), "next": (at < 51).then_some(at + 1)}),
        )
    });
    let config = format!("{CURSOR}\npaging.next = '/next'\nreply.records = '/items'");
    run(&db, &site, &config).exits(0);
    assert_eq!(take_rows(&mut db), "0|item 0\n51|item 51");
    let config = config + "\npaging.max_empty_pages = 5";
    run(&db, &site, &config).exits(1).says("5 empty pages in a row");
    run(&db, &site, &(config + "\npaging.on_repeat = 'end'")).exits(0).says("1 fetched");
}
