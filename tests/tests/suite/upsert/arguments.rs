//! The signature, the result and the settings.

use super::*;

#[test]
fn records_may_be_text_json_or_jsonb() {
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v numeric)");
    let records = r#"'[{"id": 1, "v": 12345678901234567890.123456789}]'"#;
    assert_eq!(db.run(&format!("SELECT * FROM intake.upsert('t', {records})")), "1|1|0|0|0|0|1|0|{}|[]|0|0");
    for cast in ["text", "json", "jsonb"] {
        assert_eq!(
            db.run(&format!("SELECT * FROM intake.upsert('t', {records}::{cast})")),
            "1|0|0|1|0|0|1|0|{}|[]|0|0"
        );
    }
    assert_eq!(db.run("SELECT * FROM intake.upsert('t', '[]')"), "0|0|0|0|0|0|0|0|{}|[]|0|0");
}

#[test]
fn a_mistaken_argument_is_named_with_a_hint() {
    let mut db = Database::new(&format!("{PLAIN} CREATE VIEW w AS TABLE t; CREATE TABLE bare (id int)"));
    for (arguments, code, words) in [
        ("NULL, '[]'", "22004", "target"),
        ("'t', NULL", "22004", "records"),
        ("'t', '{}'", "22P02", "JSON array"),
        ("'t', '[{'", "22P02", "JSON array"),
        ("'t', '[] []'", "22P02", "JSON array"),
        ("'w', '[]'", "42809", "not a table"),
        ("'t_pkey', '[]'", "42809", "not a table"),
        ("4000000000::oid, '[]'", "42P01", "no longer exists"),
        ("'bare', '[]'", "42P10", "no primary key"),
        ("'t', '[]', '{v}'", "42P10", "CREATE UNIQUE INDEX"),
        ("'t', '[]', '{}'", "42P10", "names no column"),
        ("'t', '[]', '{nope}'", "42703", "nope"),
        ("'t', '[]', '{id,NULL}'", "42703", "NULL"),
        ("'t', '[]', columns => '[]'", "22023", "columns"),
        (r#"'t', '[]', columns => '{"idd": "x"}'"#, "42703", r#"Did you mean "id""#),
        (r#"'t', '[]', columns => '{"v": 1}'"#, "22023", "invalid rule"),
        (r#"'t', '[]', columns => '{"v": {"form": "x"}}'"#, "22023", "Did you mean"),
        (r#"'t', '[]', columns => '{"v": {"from": "x", "value": 1}}'"#, "22023", "invalid rule"),
        (r#"'t', '[]', columns => '{"v": {"format": "YYYY"}}'"#, "22023", "takes no format"),
        (r#"'t', '[]', columns => '{"v": {"extract": "("}}'"#, "2201B", r#"column "v""#),
        ("'t', '[]', settings => '1'", "22023", "settings"),
    ] {
        let sql = format!("SELECT intake.upsert({arguments})");
        db.refuses(&sql, code, words);
        assert!(db.error(&sql).hint().is_some(), "{sql}");
    }
}

#[test]
fn a_mistaken_setting_is_refused() {
    let mut db = Database::new(PLAIN);
    for (members, words) in [
        (r#""batch_maxx": 1"#, r#"Did you mean "batch_max""#),
        (r#""batch_max": 0"#, "batch_max"),
        (r#""batch_max": "5""#, "whole number"),
        (r#""batch_min": 9, "batch_max": 8"#, "out of order"),
        (r#""batch_timeout": 5"#, "with its unit"),
        (r#""lock_timeout": "0s""#, "at least 1ms"),
        (r#""on_bad_record": "skip""#, r#""fail" or "reject""#),
        (r#""time_zone": "Asia/Soul""#, "time zone"),
        (r#""time_zone": "UTC+9""#, "time zone"),
        (r#""time_zone": """#, "time zone"),
    ] {
        db.refuses(&call("[]", &settings(members)), "22023", words);
    }
}
