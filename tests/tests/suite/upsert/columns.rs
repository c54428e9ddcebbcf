//! How fields find columns, by name and by the `columns` argument.

use serde_json::json;

use super::*;

#[test]
fn a_field_finds_its_column_ignoring_case_and_underscores() {
    let mut db = Database::new("CREATE TABLE t (bid_ntce_no text PRIMARY KEY, ntce_nm text)");
    let outcome = db.upsert_with(r#"[{"bidNtceNo": "a", "new": 1}, {"BID_NTCE_NO": "b", "ntceNm": "x", "더": 1}]"#, "");
    assert_eq!(outcome.0["unknown_fields"], json!(["new", "더"]));
    assert_eq!(db.rows(), "a|\nb|x");
}

#[test]
fn awkward_names_each_keep_their_own_value() {
    let mut db = Database::new(
        r#"CREATE TABLE t (id int PRIMARY KEY, "userId" int, userid int, "order" int, "낙찰 금액" int, "a""b" int,
                           t int, s int, number int, address int, changed int, c0 int)"#,
    );
    let names = ["userId", "userid", "order", "낙찰 금액", "a\"b", "t", "s", "number", "address", "changed", "c0"];
    for start in [10, 50] {
        let mut record = json!({"id": 1});
        names.iter().zip(start..).for_each(|(name, value)| record[name] = value.into());
        db.upsert(&json!([record]).to_string());
        assert_eq!(db.run("SELECT to_jsonb(t.*) FROM t").parse::<Value>().unwrap(), record);
    }
    db.refuses(&call(r#"[{"id": 1, "USER_ID": 1}]"#, ""), "42702", "USER_ID");
}

#[test]
fn of_two_fields_for_one_column_the_exact_one_wins_and_a_tie_is_bad() {
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, a_b int)");
    let records = r#"[{"id": 1, "aB": 1, "a_b": 2}, {"id": 2, "aB": 1, "AB": 2}, {"id": 3, "aB": 3, "AB": 3}]"#;
    let outcome = db.upsert_with(records, REJECT);
    assert_eq!(outcome.rejects(), ["2 a_b - 42702"]);
    assert_eq!(outcome.0["unknown_fields"], json!(["aB"]));
    assert_eq!(db.rows(), "1|2\n3|3");
}

#[test]
fn an_absent_field_keeps_the_stored_value_and_null_clears_it() {
    let mut db = Database::new(&format!("{PLAIN} INSERT INTO t VALUES (1, 'a'), (2, 'a')"));
    assert_eq!(db.upsert(r#"[{"id": 1}, {"id": 2, "v": "b"}]"#), "1 updated, 1 unchanged");
    assert_eq!(db.rows(), "1|a\n2|b");
    assert_eq!(db.upsert(r#"[{"id": 1, "v": null}]"#), "1 updated");
    assert_eq!(db.run("SELECT id FROM t WHERE v IS NULL"), "1");
}

#[test]
fn an_absent_field_is_the_default_on_insert() {
    let mut db = Database::new(
        "CREATE DOMAIN label AS text DEFAULT 'none';
         CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT 7, b label, n serial)",
    );
    db.upsert(r#"[{"id": 1}, {"id": 2, "a": null, "b": "x"}, {"id": 3, "b": null, "n": 9}, {"id": 4, "a": 1}]"#);
    assert_eq!(db.rows(), "1|7|none|1\n2||x|2\n3|7||9\n4|1|none|3");
}

#[test]
fn generated_columns_are_skipped() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v int, twice int GENERATED ALWAYS AS (v * 2) STORED,
                         n int GENERATED ALWAYS AS IDENTITY UNIQUE)",
    );
    for (v, summary) in [(1, "1 inserted"), (1, "1 unchanged"), (2, "1 updated")] {
        assert_eq!(db.upsert(&format!(r#"[{{"id": 1, "v": {v}, "twice": "junk", "n": 9}}]"#)), summary);
    }
    assert_eq!(db.rows(), "1|2|4|1");
    db.refuses(&call("[]", r#"columns => '{"twice": "v"}'"#), "428C9", "twice");
    db.refuses(&call("[]", "'{n}'"), "428C9", "generated");
}

#[test]
fn every_form_of_rule_feeds_its_column() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, amount int, city text, raw jsonb, place int, lot int, due timestamp,
                         site text, note text DEFAULT 'ours')",
    );
    let rules = r#"columns => '{
        "id": "no", "amount": "sucsfbidAmt", "city": "/where/a~1b/1", "raw": "$record", "place": "$ordinal",
        "lot": {"from": "title", "extract": "lot (\\d+)"}, "due": {"from": "at", "format": "YYYYMMDDHH24MI"},
        "site": {"value": "g2b"}, "note": false}'"#;
    let record = r#"{"no": 5, "sucsfbidAmt": "1,200", "where": {"a/b": ["x", "서울"]}, "title": "case 9, lot 12",
                     "at": "202603041030", "note": "theirs", "amount": 1}"#;
    let outcome = db.upsert_with(&format!(r#"[{{"no": 4}}, {record}]"#), rules);
    assert_eq!(outcome.0["unknown_fields"], json!(["amount"]));
    assert_eq!(
        db.run("SELECT id, amount, city, place, lot, due, site, note FROM t ORDER BY id"),
        "4|||1|||g2b|ours\n5|1200|서울|2|12|2026-03-04 10:30:00|g2b|ours"
    );
    assert_eq!(db.run(&format!("SELECT id FROM t WHERE raw = '{record}'")), "5");
}

#[test]
fn a_pointer_to_nothing_keeps_the_value_and_one_through_null_clears_it() {
    let mut db = Database::new(&format!("{PLAIN} INSERT INTO t VALUES (1, 'a'), (2, 'a')"));
    db.upsert_with(r#"[{"id": 1, "o": {}}, {"id": 2, "o": null}]"#, r#"columns => '{"v": "/o/v"}'"#);
    assert_eq!(db.rows(), "1|a\n2|");
}

#[test]
fn a_pattern_that_does_not_match_makes_a_bad_record() {
    let cases = [(r#""1,200원""#, "1200"), (r#""미정""#, "bad"), (r#""""#, "NULL"), ("null", "NULL"), ("7", "7")];
    assert_stores(&mut Database::new(""), "int", r#""extract": "[0-9,]+""#, "", &cases);
}

#[test]
fn a_rule_that_finds_nothing_in_any_record_is_named() {
    let mut db = Database::new(PLAIN);
    let records = r#"[{"id": 1, "user": null, "note": null}, {"id": 2, "user": {"name": "a"}}]"#;
    for (rule, count) in [
        ("/user/name", 0),
        ("note", 0),
        ("/user/nmae", 1),
        ("$.user.name", 0),
        ("$.user.nmae", 1),
        ("$.user[*].nmae", 1),
    ] {
        let warnings = db.run(&format!(
            r#"SELECT unnest(warnings) FROM intake.preview('t', '{records}', columns => '{{"v": "{rule}"}}')"#
        ));
        assert_eq!(warnings.matches(&format!("found nothing at \"{rule}\"")).count(), count);
    }
}
