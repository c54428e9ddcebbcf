use intake_tests::http::{Reply, Site};
use intake_tests::sites::items::{self, records};
use serde_json::json;

use super::{bare, bare_job};
use crate::{collector, last_run};

const BY_CURSOR: &str =
    "request.query.after = '{cursor}'\nreply.records = '/items'\npaging.style = 'cursor'\npaging.next = '/next'";

#[test]
fn a_silently_capped_page_is_not_the_end() {
    for (parameter, tells_total) in [("page", true), ("page", false), ("offset", true), ("offset", false)] {
        let site = Site::new(move |request| {
            let start =
                if parameter == "page" { request.number("at").saturating_sub(1) * 100 } else { request.number("at") };
            Reply::json(json!({"items": records(start..250.min(start + 100)), "total": tells_total.then_some("250")}))
        });
        let config = format!(
            "request.query = {{ at = '{{{parameter}}}', size = '{{size}}' }}\nreply = {{ records = '/items', total = '/total' }}\npaging = {{ style = '{parameter}', size = 999 }}"
        );
        bare(&site, &config).1.run(&["run"]).exits(0).says("3 pages, 250 fetched, 250 inserted");
        assert_eq!(site.requests().len(), if tells_total { 3 } else { 4 + usize::from(parameter == "page") });
    }
}

#[test]
fn cursors_are_followed_through_an_empty_page_to_a_null_one() {
    let site = Site::new(|request| match request.query("after").as_deref() {
        None => Reply::json(json!({"items": records(0..5), "next": "a b+/=&"})),
        Some("a b+/=&") => Reply::json(r#"{"items": [], "next": 123456789012345678901234567890}"#),
        Some("123456789012345678901234567890") => Reply::json(json!({"items": records(5..9), "next": "c"})),
        _ => Reply::json(json!({"items": null, "next": null})),
    });
    bare(&site, BY_CURSOR).1.run(&["run"]).exits(0).says("9 inserted");
    assert_eq!(site.requests().len(), 4);
}

#[test]
fn has_more_has_the_last_word() {
    let site = Site::new(|request| {
        let start = request.query("after").map_or(0, |id| id.parse::<usize>().unwrap() + 1);
        Reply::json(json!({"items": records(start..start + 5), "more": start < 10}))
    });
    bare(&site, &format!("{}\npaging.has_more = '/more'", BY_CURSOR.replace("/next", "/items/-1/id")))
        .1
        .run(&["run"])
        .exits(0)
        .says("15 inserted");
    assert_eq!(site.requests().len(), 3);
    bare(&site, &format!("{BY_CURSOR}\npaging.has_more = '/more'")).1.run(&["run"]).exits(1).says("gives no way to it");
}

#[test]
fn a_source_that_repeats_itself_leaves_the_partition_incomplete() {
    let cycle = Site::new(|request| {
        let next = if request.query("after").as_deref() == Some("A") { "B" } else { "A" };
        Reply::json(json!({"items": records([fastrand::usize(..1 << 40)]), "next": next}))
    });
    let (mut db, driver) = bare(&cycle, BY_CURSOR);
    driver.run(&["run"]).exits(1).says("repeats itself");
    assert_eq!((cycle.requests().len(), last_run(&mut db, "outcome, inserted")), (3, "incomplete|3".into()));

    let deaf = Site::new(|_| Reply::json(json!({"items": records(0..10), "total": 30})));
    let (mut db, driver) = collector(&deaf, "");
    for _ in 0..2 {
        driver.run(&["run"]).exits(1).says("same records again");
        assert_eq!(
            (deaf.take_numbers("page"), last_run(&mut db, "outcome, fetched")),
            (vec![1, 2], "incomplete|10".into())
        );
    }

    let board =
        Site::new(|request| Reply::json(json!({"items": records([request.number("page").min(3)]), "total": null})));
    collector(&board, "paging.on_repeat = 'end'\npaging.first = 1").1.run(&["run"]).exits(0).says("3 fetched");

    let endless = Site::new(|request| Reply::json(json!({"items": records([request.number("page")])})));
    collector(&endless, "paging.max_pages = 5").1.run(&["run"]).exits(1).says("max_pages");
    assert_eq!(endless.requests().len(), 5);
}

#[test]
fn a_source_that_ends_short_of_its_total_is_incomplete_and_its_rows_stay() {
    let site =
        Site::new(
            |request| {
                if request.number("page") < 3 { items::page(request, 35) } else { Reply::json(r#"{"items": []}"#) }
            },
        );
    let (mut db, driver) = collector(&site, "");
    driver.run(&["run"]).exits(1).says("after 20 records, short of its own total of 35");
    assert_eq!(db.run("SELECT state, (SELECT count(*) FROM t) FROM intake.partitions"), "failed|20");
}

#[test]
fn a_row_edited_with_the_same_timestamp_is_updated() {
    let edits = std::sync::atomic::AtomicUsize::new(0);
    let site = Site::new(move |_| {
        Reply::json(
            json!([{"id": 1, "v": edits.fetch_add(1, std::sync::atomic::Ordering::SeqCst), "updated_at": "2026-01-01T00:00:00Z"}]),
        )
    });
    let (mut db, driver) = bare(&site, "");
    driver.run(&["run"]).exits(0);
    driver.run(&["run"]).exits(0).says("1 updated");
    assert_eq!(db.run("SELECT v FROM t"), "1");
}

#[test]
fn a_next_link_is_ignored_only_on_the_jobs_word() {
    let site =
        Site::new(|_| Reply::json(r#"[{"id": 1}]"#).header("Link", r#"<http://127.0.0.1/list?page=2>; rel="next""#));
    let (mut db, driver) = bare(&site, "replace = []");
    db.run("INSERT INTO t VALUES (2)");
    driver.run(&["run"]).exits(1).says("incomplete").says(r#"write paging = { style = "link" }"#);
    assert_eq!(db.number("SELECT count(*) FROM t"), 2);
    driver.write("intake.toml", bare_job(&site, "replace = []\npaging.style = 'none'"));
    driver.run(&["run"]).exits(0).says("1 deleted");
}
