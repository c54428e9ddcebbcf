//! The end of a list.

use super::*;

const REPLACING: &str = "replace = true\nreply.records = '/data'\n";
const BY_CURSOR: &str = "request.query.after = '{cursor}'\npaging.style = 'cursor'\npaging.next = '/next'\n";

fn forty_beside(mut envelope: Value) -> Value {
    envelope["data"] = records(0..40);
    envelope
}

#[test]
fn a_sign_of_more_deletes_nothing_until_it_is_ignored() {
    let mut scene = saying(items::TABLE, "", Value::Null);
    for (envelope, keys) in [
        (json!({"nextPageToken": "CgwI4"}), ""),
        (json!({"bookmark": "g1AAAAB"}), ""),
        (json!({"last_seq": "40-g1AAAA"}), ""),
        (json!({"meta": {"total": 60}}), ""),
        (json!({"estimatedTotalHits": 60}), ""),
        (json!({"page": 1, "total_pages": 2}), ""),
        (json!({"links": [{"rel": "next", "href": "/?offset=40"}]}), ""),
        (json!({"response_metadata": {"next_cursor": "dGVh"}, "paging": {"pages": 2}}), ""),
        (json!({"next": null, "meta": {"page": {"has_more": true}}}), BY_CURSOR),
        (json!({}), "request.query.per_page = '40'"),
    ] {
        scene.db.run(&format!("DROP TABLE t; {}", filled(60)));
        let failed = scene.set(forty_beside(envelope.clone())).configure(&format!("{REPLACING}{keys}")).run(1);
        assert_eq!((scene.rows("t"), last_run(&mut scene.db, "outcome")), (60, "incomplete".into()), "{envelope}");
        scene.add(&advice(&failed, "paging.ignore")).run(0).says("20 deleted");
    }
}

#[test]
fn the_cursor_or_the_total_that_a_failure_names_reads_the_rest() {
    let answer = |request: &Request, name: &mut &str| {
        let start = request.query("after").map_or(0, |at| at.trim_start_matches("at-").parse().unwrap());
        let more = if *name == "count" { json!(60) } else { json!((start == 0).then_some("at-40")) };
        Reply::json(json!({"data": records(start..60.min(start + 40)), "meta": {*name: more}}))
    };
    for (name, key, paging) in [("resume", "paging.next", "cursor"), ("count", "reply.total", "offset")] {
        let mut scene = Scene::new(items::TABLE, REPLACING, name, answer);
        let line = advice(&scene.run(1), key);
        scene.add(&format!("{line}paging.style = '{paging}'\nrequest.query.after = '{{{paging}}}'")).run(0);
        assert_eq!(scene.rows("t"), 60);
    }
}

#[test]
fn a_full_page_with_a_cursor_that_the_job_does_not_find_is_not_the_end() {
    for name in ["resume", "ptr"] {
        let keys = format!("{REPLACING}{BY_CURSOR}paging.size = 40\nrequest.query.n = '{{size}}'");
        let mut scene = saying(&filled(60), &keys, forty_beside(json!({name: "b2Zmc2V0"})));
        scene.run(1).says("paging.next");
        assert_eq!(scene.rows("t"), 60);
    }
}

#[test]
fn a_graphql_page_of_just_the_size_that_was_asked_for_is_not_the_end() {
    let edges = Vec::from_iter((0..40).map(|id| json!({"node": {"id": id}})));
    let keys = "replace = true\nreply.records = '/data/items/edges/*/node'
        request.body.query = '{{ items(first: 40) {{ edges {{ node {{ id }} }} }} }}'";
    let mut scene = saying(&filled(60), keys, json!({"data": {"items": {"edges": edges}}}));
    scene.run(1).says("just the 40 records of request:first");
    assert_eq!(scene.rows("t"), 60);
    scene.configure(&keys.replace("40", "100")).run(0).says("20 deleted");
}

#[test]
fn a_list_that_begins_at_page_0_is_found_out_and_any_other_costs_one_request_once() {
    let from_zero = |request: &Request, rows: &mut usize| {
        Reply::json(records((0..*rows).skip(request.number("page") * 10).take(10)))
    };
    for rows in [30, 7] {
        let mut scene = Scene::new(&filled(rows), &format!("replace = true\n{NUMBERED}"), rows, from_zero);
        scene.run(1).says("page 0 has").says("write paging.first = 0");
        assert_eq!(scene.rows("t"), rows as i64);
        scene.add("paging.first = 0").run(0).says(&format!("{rows} unchanged"));
    }
    for status in [200, 400, 500] {
        let answer = |request: &Request, status: &mut u16| match request.number("page") {
            0 if *status != 200 => Reply::new(*status, ""),
            _ => Reply::json(records(page_of(&Vec::from_iter(0..15), request))),
        };
        let scene = Scene::new(&filled(15), &format!("replace = true\n{NUMBERED}"), status, answer);
        for pages in [&[1, 2, 3, 0][..], &[1, 2, 3]] {
            scene.run(0).says("15 fetched");
            assert_eq!(scene.site.take_numbers("page"), pages);
        }
    }
}

#[test]
fn a_list_in_a_new_order_for_each_request_is_partial() {
    let shuffled = |request: &Request, random: &mut fastrand::Rng| {
        let mut ids = Vec::from_iter(0..100);
        random.shuffle(&mut ids);
        Reply::json(json!({"data": records(page_of(&ids, request)), "total": 100}))
    };
    let keys = format!("{REPLACING}{NUMBERED}reply.total = '/total'");
    let mut scene = Scene::new(&filled(100), &keys, fastrand::Rng::with_seed(56), shuffled);
    scene.run(1).says("its total is 100").says("sort the list by a unique field");
    assert_eq!(scene.rows("t"), 100);
}

#[test]
fn a_new_job_that_finds_nothing_has_not_completed() {
    let html = "<table><tr class=post><td>1</td></tr></table>";
    let keys = "reply = { format = 'html', envelope = 'table', records = 'tr.row', fields.id = 'td' }";
    let mut scene = Scene::new(items::TABLE, keys, html, |_, html| Reply::new(200, *html));
    scene.run(1).says("reply.records has never found anything at tr.row");
    scene.configure(&keys.replace("tr.row", "tr.post")).run(0).says("1 inserted");
    scene.set("<table></table>").run(0);

    let job = "[jobs.files]\ntable = 't'\nrequest.file = 'in/*.csv'\nreply.format = 'csv'\n";
    let driver = Driver::new(&scene.db, job);
    driver.write("in/march.tsv", "id\tv\n2\tb\n");
    let failed = driver.run(&["run"]).exits(1).says("request.file has never found anything at in/*.csv");
    for mended in [format!("{job}{}", advice(&failed, "paging.ignore")), job.replace("*.csv", "*.tsv")] {
        driver.write("intake.toml", mended);
        driver.run(&["run"]).exits(0);
    }
    assert_eq!(scene.rows("t"), 2);
}

#[test]
fn a_partial_pass_moves_no_mark_and_closes_no_window() {
    let newest = json!({"data": records(20..60), "total": 60});
    let mut scene = saying(items::TABLE, "reply.records = '/data'\nsince = 'id'\nrequest.query.s = '{since}'", newest);
    scene.run(1).says("a total of 60 at /total");
    assert_eq!((scene.db.run("SELECT mark FROM intake.partitions"), scene.rows("t")), (String::new(), 40));
    scene.configure(&format!("reply.records = '/data'\n{}", crate::jobs::PAST_WINDOW)).run(1);
    assert_eq!(scene.db.run("SELECT state FROM intake.partitions"), "failed");
}

#[test]
fn an_audit_of_a_partial_list_knows_nothing() {
    let mut scene = saying(&filled(40), "reply.records = '/data'", forty_beside(json!({"total": 60})));
    scene.driver.run(&["audit", "t"]).exits(1).says("a total of 60");
    let impact = "SELECT severity FROM intake.alerts";
    assert_eq!(scene.db.run(impact), "unknown");
    scene.set(forty_beside(json!({"total": 40}))).driver.run(&["audit", "t"]).exits(0);
    assert!(!scene.db.run(impact).contains("unknown"));
}

#[test]
fn a_collector_in_sql_gets_the_same_verdict() {
    let mut db = crate::jobs::defined(r#"{"replace": true}"#);
    db.run("INSERT INTO t VALUES (9)");
    for (envelope, outcome, rows) in
        [(r#"{"meta": {"next_cursor": "a"}}"#, "incomplete", 2), (r#"{"meta": {"next_cursor": null}}"#, "completed", 1)]
    {
        assert_eq!(crate::jobs::read_page(&mut db, records([1]), &format!(", envelope => '{envelope}'")), outcome);
        assert_eq!(db.number("SELECT count(*) FROM t"), rows);
    }
}
