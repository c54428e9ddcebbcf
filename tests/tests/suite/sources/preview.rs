use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sample;
use intake_tests::sites::portal;
use serde_json::json;

use super::{bare, bare_job};
use crate::examples::example;

#[test]
fn a_preview_shows_what_would_happen_and_writes_nothing() {
    let site = Site::new(|_| {
        Reply::json(json!([{"ID": 1, "name": "same"}, {"ID": 2, "name": "new"}, {"ID": 3, "odd": 1}, {"ID": "x"}]))
    });
    let (mut db, driver) = bare(&site, "columns.v = 'name'");
    db.run("ALTER TABLE t ADD unfed int; INSERT INTO t VALUES (1, 'same'), (2, 'old')");
    let driver = driver.env("PGOPTIONS", "-c default_transaction_read_only=on");
    let shown = driver
        .run(&["preview", "t"])
        .exits(0)
        .says("would insert 1, update 1 and leave 1 unchanged; 0 duplicates, 1 bad records");
    shown.says("fields with no column: odd").says("(nothing)").says("invalid input");
    let columns = driver.run(&["--json", "preview", "t"]).json().remove(0)["columns"].take();
    let described: Vec<_> = columns
        .as_array()
        .unwrap()
        .iter()
        .map(|column| json!([column["column"], column["from"], column["changes"]]))
        .collect();
    assert_eq!(described, [json!(["id", "ID", 0]), json!(["v", "name", 1]), json!(["unfed", null, 0])]);
    assert_eq!(site.requests().len(), 2);
}

#[test]
fn a_preview_warns_of_likely_mistakes_and_of_what_replace_would_delete() {
    let site = Site::new(|_| Reply::json(json!({"data": {"tags": ["a"], "items": [{"id": 1}], "total": 1}})));
    let (_db, driver) = bare(&site, "");
    let preview = |config: &str| {
        driver.write("intake.toml", bare_job(&site, config));
        driver.run(&["preview", "t"]).exits(0)
    };
    preview("").says(r#"set reply.records = "/data/items""#);
    preview("reply = { records = '/data/items', total = '/data/totl' }").says(r#"reply.total = "/data/total""#);
    preview("reply = { records = '/data/item', total = '/data/total' }").says(r#"reply.records = "/data/items""#);
    preview("reply = { records = '/data/item', envelope = '/data' }\nreplace = []")
        .says("delete every row of the table that no page listed");
    let sound = preview("reply = { records = '/data/items', total = '/data/total' }\nreplace = ['v']");
    assert_eq!(sound.says("every row with the same v").stderr, "");
}

#[test]
fn a_preview_shows_each_value_as_it_would_be_stored() {
    let site = super::saying(json!([{"id": 1, "at": null}, {"id": "002", "at": 1723939200, "v": "PLATFORM-1"}]));
    let config =
        "columns.at.format = 'epoch_ms'\nsettings.time_zone = 'Asia/Seoul'\nrequest.query.projectKey = 'PLATFORM'";
    let (mut db, driver) = bare(&site, config);
    db.run("ALTER TABLE t ADD at timestamptz");
    let shown = driver.run(&["preview", "t"]).exits(0).says("STORED AS").says("\"PLATFORM-1\"").stdout;
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("1723939200 1970-01-21 07:52:19.2+09"), "{shown}");
    db.run("DROP TABLE t");
    driver.run(&["preview", "t"]).exits(0).says("1723939200 is stored as 1970-01-21 07:52:19.2+09");
}

#[test]
fn the_proposed_table_takes_the_sources_records_as_they_are() {
    let site = Site::new(|request| portal::answer(request, 3));
    let (mut db, driver) = example("g2b", &site, |config| {
        config.replace("from = \"2026-01-01\"", "from = '2026-01-01', until = '2026-03-01'")
    });
    db.run("DROP TABLE awards CASCADE");
    let proposed = driver
        .run(&["preview", "awards"])
        .exits(0)
        .says("bid_ntce_ord text")
        .says("amount text")
        .says("or numeric, which drops");
    let proposed = proposed
        .says("rgst_dt timestamptz")
        .says("fnl_sucsf_date date")
        .says("bidwinnr_bizno text")
        .says("PRIMARY KEY (bid_ntce_no, bid_ntce_ord)");
    assert_eq!(site.requests()[0].query("inqryEndDt").unwrap(), "202602282359");
    db.run(&proposed.stdout);
    assert!(!driver.run(&["run", "awards"]).exits(0).says("177 inserted").stdout.contains("no column"));
}

fn proposed_table_takes(body: String, config: &str, inserted: &str) {
    let (site, mut db) = (Site::new(move |_| Reply::json(&body)), Database::new(""));
    let driver = Driver::new(&db, &bare_job(&site, config));
    db.run(&driver.run(&["preview", "t"]).exits(0).stdout);
    assert!(!driver.run(&["run"]).exits(0).says(inserted).stdout.contains("no column"));
}

#[test]
fn odd_fields_get_a_table_that_fits() {
    let odd = json!([{"order": "000", "낙찰 금액": "1,200", "a\"; DROP TABLE x; --": true, "userId": 7, "tags": ["a"], "none": null}]);
    proposed_table_takes(odd.to_string(), "", "1 inserted");
}

#[test]
#[cfg_attr(not(has_samples), ignore = "needs INTAKE_SAMPLES")]
fn real_notices_get_a_table_that_fits() {
    proposed_table_takes(sample("g2b_notices.json"), "preset = 'data-go-kr'", "783 inserted");
}
