//! Numbers, times and keys that could be read in two ways.

use intake_tests::database::{Database, literal};
use intake_tests::http::Reply;
use serde_json::json;

use super::{CSV, WHOLE, serving, table_of};
use crate::scene::{Scene, saying};

/// What `intake.upsert` stores for the text, or its error and hint.
fn stored(db: &mut Database, kind: &str, text: &str, rule: serde_json::Value, settings: serde_json::Value) -> String {
    let [records, columns, settings] =
        [json!([{"id": 1, "v": text}]), json!({"v": rule}), settings].map(|it| literal(&it.to_string()));
    db.run(&format!("DROP TABLE IF EXISTS t; {} SET TimeZone = 'UTC'", table_of(kind)));
    match db
        .attempt(&format!("SELECT FROM intake.upsert('t', {records}, columns => {columns}, settings => {settings})"))
    {
        Ok(_) => db.run("SELECT v FROM t"),
        Err(error) => format!("{} {}", error.message(), error.hint().unwrap_or_default()),
    }
}

#[test]
fn a_column_settles_its_decimal_mark_and_what_stays_open_is_bad() {
    for (kind, text, rows) in [
        ("numeric", "id;v\n1;1,5", "1|1.5"),
        ("numeric", "id;v\n1;1,659\n2;1.200,50", "1|1.659\n2|1200.50"),
        ("numeric", "id;v\n1;1,659\n2;12.5", "1|1659\n2|12.5"),
        ("numeric", "id,v\n1,1.659", "1|1.659"),
        ("int", "id,v\n1,\"1,200\"", "1|1200"),
        ("int", "id;v\n1;1.000\n2;1.000.000", "1|1000\n2|1000000"),
    ] {
        serving(&table_of(kind), CSV, text).stores(rows);
    }
    for (kind, text, row) in [("numeric", "id;v\n1;1,659", "1|1.659"), ("int", "id;v\n1;1.000", "1|1000")] {
        for (paging, mark) in [("", "settings.decimal_mark"), (WHOLE, "columns.v.decimal_mark")] {
            let mut scene = serving(&table_of(kind), &format!("{CSV}{paging}"), text);
            scene.run(1).says("decimal_mark");
            scene.add(&format!("{mark} = ','")).driver.run(&["preview"]).says(&row[2..]);
            scene.stores(row);
        }
    }
    serving(&table_of("numeric"), CSV, "id;v\n1;1,5\n2;1.250\n3;2.5").run(1).says("line 3: bad record");
    let by_rows = format!("{CSV}paging.size = 1");
    serving(&table_of("numeric"), &by_rows, "id;v\n1;1,5\n2;2.5").run(1).says("line 3: bad record");
    serving(&table_of("date"), &by_rows, "id;v\n1;25/04/2026\n2;04/25/2026").run(1).says("format = ");
    saying(&table_of("numeric"), "", json!([{"id": 1, "v": "1,5"}])).run(1).says("decimal_mark");
    saying(&table_of("numeric"), "settings.decimal_mark = ','", json!([{"id": 1, "v": 1.25}, {"id": 2, "v": "1.250"}]))
        .stores("1|1.25\n2|1250");
    serving(&table_of("int"), "settings.decimal_mark = ';'", "[]").run(2).says(r#""." or ",""#);
}

#[test]
fn the_mark_holds_for_a_whole_file_and_not_for_the_next() {
    let mut scene = serving(&table_of("numeric"), &format!("{CSV}paging.size = 1"), "id;v\n1;1,5\n2;1,659");
    scene.stores("1|1.5\n2|1.659").set("id;v\n1;1.5\n2;1,659".into()).stores("1|1.5\n2|1659");
}

#[test]
fn a_source_that_has_had_decimal_commas_is_not_taken_for_one_with_points() {
    let mut scene = serving(&table_of("numeric"), CSV, "id,v\n1,\"1,5\"\n2,1.250");
    scene.stores("1|1.5\n2|1250").set("id,v\n2,1.250".into()).run(1).says("decimal_mark");
    assert_eq!(scene.table(), "1|1.5\n2|1250");
}

#[test]
fn a_reject_is_tried_again_as_its_file_was_read() {
    let schema = table_of("numeric") + "ALTER TABLE t ADD CONSTRAINT first CHECK (id = 1)";
    let keys = format!("{CSV}settings.on_bad_record = 'reject'");
    let mut scene = serving(&schema, &keys, "id;v\n1;1,5\n2;1.250\n3;1,250");
    scene.run(0);
    scene.set("id;v\n1;1.5\n4;1.250".into()).run(0);
    scene.db.run("ALTER TABLE t DROP CONSTRAINT first");
    scene.driver.run(&["retry"]).exits(0);
    assert_eq!(scene.table(), "1|1.5\n2|1250\n3|1.250\n4|1.250");
}

#[test]
fn a_new_decimal_mark_loads_an_unchanged_file_again() {
    let mut scene = serving(&table_of("numeric"), &format!("{CSV}settings.decimal_mark = '.'"), "id;v\n1;1,659");
    scene.stores("1|1659").configure(&format!("{CSV}settings.decimal_mark = ','")).stores("1|1.659");
}

#[test]
fn numbers_as_people_write_them() {
    let mut db = Database::new("");
    for (text, number) in [
        ("\u{2212}3.75", "-3.75"),
        ("１２.５", "12.5"),
        ("1\u{a0}234", "1234"),
        ("1'234.5", "1234.5"),
        ("12,34,567", "1234567"),
        ("(3.75)", "-3.75"),
        ("3.75-", "-3.75"),
        ("$12.50", "12.50"),
        ("-€1,200.50", "-1200.50"),
    ] {
        assert_eq!(stored(&mut db, "numeric", text, json!("v"), json!({})), number);
    }
    for (text, advice) in [("n/a", "null_if"), ("#DIV/0!", "null_if"), ("12 kg", "extract"), ("15%", "extract")] {
        let said = stored(&mut db, "numeric", text, json!("v"), json!({}));
        assert!(said.contains(advice), "{said}");
    }
    for text in ["(-3)", "-3-", "1 2", "1,2,3", "$1$"] {
        assert!(stored(&mut db, "numeric", text, json!("v"), json!({})).starts_with("bad record"), "{text}");
    }
    serving(&table_of("int"), CSV, "id,v\n1,#DIV/0!").follow("null_if").stores("1|");
}

#[test]
fn a_key_that_its_column_would_round_is_bad() {
    for (kind, first, second) in [("numeric(6,2)", "1.25", "1.254"), ("real", "16777216", "16777217")] {
        let schema = format!("CREATE TABLE t (id {kind} PRIMARY KEY, v text)");
        let mut scene = serving(&schema, "", format!(r#"[{{"id": {first}, "v": "first"}}]"#));
        scene.run(0);
        scene.set(format!(r#"[{{"id": {second}, "v": "second"}}]"#).into()).run(1).says("bad record").says("round");
        assert_eq!(scene.db.run("SELECT v FROM t"), "first");
    }
}

#[test]
fn a_zone_is_the_one_that_the_source_meant() {
    let mut db = Database::new("");
    for (kind, text, zone, expected) in [
        ("timestamptz", "2026-03-04 09:00:00 CST", "Asia/Shanghai", "2026-03-04 01:00:00+00"),
        ("timestamptz", "2026-03-04 09:00:00 CST", "America/Chicago", "2026-03-04 15:00:00+00"),
        ("timestamptz", "2026-03-04 09:00:00 IST", "Asia/Kolkata", "2026-03-04 03:30:00+00"),
        ("timestamptz", "Wed, 04 Mar 2026 09:00:00 CST", "UTC", "2026-03-04 15:00:00+00"),
        ("timestamptz", "2026-03-04 09:00:00 KST", "UTC", "2026-03-04 00:00:00+00"),
        ("timestamptz", "2026-03-04 09:00:00 CST", "UTC", "bad record"),
        ("time", "01:30:00Z", "Asia/Seoul", "10:30:00"),
        ("time", "01:30:00", "Asia/Seoul", "01:30:00"),
    ] {
        let said = stored(&mut db, kind, text, json!("v"), json!({"time_zone": zone}));
        assert!(said.starts_with(expected), "{text} in {zone}: {said}");
    }
}

#[test]
fn a_job_never_follows_the_zone_of_its_session() {
    let mut scene = saying(&table_of("timestamptz"), "", json!([{"id": 1, "v": "2026-03-04 09:00Z"}]));
    scene.driver = scene.driver.env("PGTZ", "America/New_York");
    scene.run(0);
    scene.set(json!([{"id": 1, "v": "2026-03-04 09:00"}])).run(1).says("time_zone");
    scene.add("settings.time_zone = 'Asia/Seoul'").run(0);
    assert_eq!(scene.db.run("SELECT v AT TIME ZONE 'UTC' FROM t"), "2026-03-04 00:00:00");
}

#[test]
fn a_format_must_fit_the_whole_value() {
    let mut db = Database::new("");
    for text in ["2026", "2026-03", "2026-03-04 and later"] {
        let said = stored(&mut db, "date", text, json!({"format": "YYYY-MM-DD"}), json!({}));
        assert!(said.starts_with("bad record"), "{text}: {said}");
    }
    assert!(stored(&mut db, "date", "46085", json!("v"), json!({})).contains("spreadsheet"));
    assert_eq!(stored(&mut db, "date", "46085", json!({"format": "spreadsheet"}), json!({})), "2026-03-04");
    let noon = stored(&mut db, "timestamp", "46085.5", json!({"format": "spreadsheet"}), json!({}));
    assert_eq!(noon, "2026-03-04 12:00:00");
}

#[test]
fn markup_whose_label_is_plainly_wrong_is_refused() {
    let answer = |_: &_, _: &mut ()| {
        Reply::new(200, "<a><i><id>1</id><v>café</v></i></a>").header("Content-Type", "text/xml; charset=ISO-8859-1")
    };
    let mut scene = Scene::new(&table_of("text"), "reply.format = 'xml'\nreply.records = '/a/i'", (), answer);
    scene.run(1).says("reply.charset");
    scene.add("reply.charset = 'utf-8'").stores("1|café");
}
