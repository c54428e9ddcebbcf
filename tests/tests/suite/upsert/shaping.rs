//! `flatten`, `null_if`, `call`, `skip_when` and `delete_when`.

use intake_tests::database::{Database, Session};
use serde_json::json;

use super::{Outcome, PLAIN, call, settings};

/// Writes the records twice, and gives the first outcome.
#[track_caller]
fn twice(db: &mut Session, records: &str, arguments: &str) -> Outcome {
    let (first, versions) =
        (Outcome::parse(&db.run(&call(records, arguments))), "SELECT ctid, xmin, xmax FROM t ORDER BY 1");
    let before = db.run(versions);
    let replay = Outcome::parse(&db.run(&call(records, arguments)));
    assert_eq!((db.run(versions), ["inserted", "updated", "deleted"].map(|name| replay.count(name))), (before, [0; 3]));
    first
}

fn rows(db: &mut Session) -> String {
    db.run("SELECT * FROM t ORDER BY id")
}

#[test]
fn flatten_feeds_columns_from_nested_objects() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, home_address_city text, home_address__geo__lat numeric, shop_id int, status text, status_note text)",
    );
    let flatten = settings(r#""flatten": true"#);
    let full = r#"[{"id": 1, "homeAddress": {"City": "Seoul", "geo": {"lat": 37.50}, "zip": 1}, "shop": {"id": 7}, "other": {"a": 1}},
        {"id": 2, "shop": {"id": 7}, "shopId": 8}, {"id": 3, "shop_id": 8, "shop": null}]"#;
    assert_eq!(twice(&mut db, full, &flatten).0["unknown_fields"], json!(["other", "homeAddress__zip"]));
    db.run("UPDATE t SET status_note = 'ours'");
    assert_eq!(rows(&mut db), "1|Seoul|37.50|7||ours\n2|||8||ours\n3|||8||ours");
    twice(&mut db, r#"[{"id": 1, "homeAddress": {"geo": null}, "status": null}]"#, &flatten);
    assert!(rows(&mut db).starts_with("1|Seoul||7||ours"));
    twice(&mut db, r#"[{"id": 1, "homeAddress": null}]"#, &flatten);
    assert!(rows(&mut db).starts_with("1|||7||ours"));
    assert_eq!(twice(&mut db, r#"[{"id": 1, "shop": {"id": 9}}]"#, "").0["unknown_fields"], json!(["shop"]));
    let deep = format!(r#"[{{"id": 1, "shop": {}1{}}}]"#, r#"{"": "#.repeat(5000), "}".repeat(5000));
    assert_eq!(twice(&mut db, &deep, &flatten).summary(), "1 unchanged");
}

#[test]
fn a_proposal_that_flattens_takes_every_field_of_its_sample() {
    let mut db = Database::new("");
    let wide: serde_json::Map<_, _> = (0..60).map(|number| (format!("k{number}"), json!(1))).collect();
    let records = json!([
        {"id": 1, "a": {"b": 1, "c": {"d": "x"}}, "a_b": 2, "n": "n/a", "wide": wide, "mixed": 1, "l".repeat(60): {"long": 1}},
        {"id": 2, "a": null, "n": 5, "mixed": {"x": 1}},
    ]);
    let arguments = settings(r#""flatten": true, "null_if": "n/a""#);
    let sql = db.run(&format!("SELECT intake.suggest_table('t', '{records}', {arguments})"));
    assert!(
        ["a__b bigint", "a_b bigint", "a_c_d text", "n bigint", "wide jsonb", "mixed jsonb"]
            .iter()
            .all(|it| sql.contains(it)),
        "{sql}"
    );
    db.run(&sql);
    let outcome = twice(&mut db, &records.to_string(), &arguments);
    assert_eq!((outcome.summary(), &outcome.0["unknown_fields"]), ("2 inserted".into(), &json!([])));
    assert_eq!(db.run("SELECT a__b, a_b, a_c_d FROM t WHERE id = 1"), "1|2|x");
}

#[test]
fn null_if_is_the_jobs_unless_a_column_has_its_own() {
    let mut db = Database::new("CREATE TABLE t (id text PRIMARY KEY, n int, v text, raw jsonb, last text)");
    let arguments = r#"columns => '{"id": {"null_if": []}, "n": {"null_if": [-1, "-"]}, "raw": "$record", "last": "/l/-1"}',
        settings => '{"null_if": ["NA", ""]}'"#;
    twice(
        &mut db,
        r#"[{"id": "NA", "n": -1, "v": " NA ", "l": [1, 2]}, {"id": "b", "n": "-", "v": "na", "l": ["NA"]}]"#,
        arguments,
    );
    assert_eq!(db.run("SELECT id, n, v, raw ->> 'n', last FROM t ORDER BY raw ->> 'v'"), "NA|||-1|2\nb||na|-|");
    db.refuses(&call("[]", &settings(r#""null_if": [{}]"#)), "22023", "null_if");
}

#[test]
fn call_passes_each_value_through_an_immutable_function() {
    let mut db = Database::new(
        "CREATE TABLE t (id text PRIMARY KEY, v varchar(40), cents int, day date);
        CREATE FUNCTION cents(numeric) RETURNS numeric IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN IF $1 < 0 THEN RAISE 'below zero'; END IF; RETURN $1 * 100; END $$;
        CREATE FUNCTION broken(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN nowhere($1); END';
        CREATE FUNCTION lately(text) RETURNS text LANGUAGE sql RETURN now()::text;
        CREATE SCHEMA elsewhere; CREATE FUNCTION elsewhere.lower(text) RETURNS text IMMUTABLE LANGUAGE sql RETURN 'wrong'",
    );
    db.run("SET search_path = elsewhere, pg_catalog, public");
    let rules = r#"columns => '{"id": {"call": "lower"}, "v": {"call": "md5"}, "cents": {"from": "price", "extract": "[-0-9.]+", "call": "cents"},
        "day": {"call": "reverse", "format": "%d/%m/%Y"}}', settings => '{"on_bad_record": "reject"}'"#;
    let records = r#"[{"id": "A", "v": "a", "price": "$1.25", "day": "6202/30/40"}, {"id": "b", "v": null}, {"id": "c", "price": "-1"}]"#;
    assert_eq!(twice(&mut db, records, rules).0["rejects"][0]["reason"], "function cents: below zero");
    assert_eq!(rows(&mut db), "a|0cc175b9c0f1b6a831c399e269772661|125|2026-03-04\nb|||");
    for (function, code, words) in [
        ("lately", "42P13", "not immutable"),
        ("md6", "42883", "md6"),
        ("abs", "42725", "several types"),
        ("unnest", "42883", "one value"),
        ("broken", "38000", "nowhere"),
        ("md5(v); DROP TABLE t", "22023", "not a valid identifier"),
    ] {
        db.refuses(
            &call(r#"[{"id": "d", "v": "x"}]"#, &format!(r#"columns => '{{"v": {{"call": "{function}"}}}}'"#)),
            code,
            words,
        );
    }
    let role = db.role("caller");
    db.run(&format!("SELECT intake.grant_access('{role}', 'operator'); GRANT ALL ON t TO {role}; REVOKE ALL ON FUNCTION cents FROM PUBLIC; SET ROLE {role}"));
    db.refuses(&call("[]", r#"columns => '{"cents": {"call": "cents"}}'"#), "42501", "function cents");
}

#[test]
fn skip_when_and_delete_when_need_every_field_to_match() {
    let mut db = Database::new(&format!("{PLAIN} INSERT INTO t SELECT n, 'old' FROM generate_series(1, 6) n"));
    let arguments = settings(
        r#""skip_when": {"is_test": true, "/by/name": {"exists": true}}, "delete_when": {"status": ["void", 0]}"#,
    );
    let records = r#"[{"id": 1, "status": "void"}, {"id": 2, "status": "0", "v": {}}, {"id": 9, "status": "void"},
        {"id": 3, "v": "new", "isTest": "TRUE", "by": {"name": "a"}}, {"id": "no key", "is_test": true, "by": {"name": "a"}},
        {"id": 4, "v": "new", "is_test": true, "by": null},
        {"id": 5, "v": "new"}, {"id": 5, "status": "void"}, {"id": 6, "status": "void"}, {"id": 6, "v": "back"}]"#;
    let expected = "2 updated, 1 unchanged, 2 duplicates, 2 skipped, 3 deleted";
    let previewed = db.run(&call(records, &arguments).replace("intake.upsert", "intake.preview"));
    let outcome = twice(&mut db, records, &arguments);
    assert_eq!([outcome.summary(), Outcome::parse(&previewed).summary()], [expected; 2]);
    assert_eq!((rows(&mut db), &outcome.0["unknown_fields"]), ("3|old\n4|new\n6|back".into(), &json!([])));

    for condition in ["{}", r#"{"a": []}"#, r#"{"a": {"exist": true}}"#, r#""status""#] {
        db.refuses(&call("[]", &settings(&format!(r#""delete_when": {condition}"#))), "22023", "delete_when");
    }
    let typo = call(r#"[{"id": 3, "status": "void"}]"#, &settings(r#""delete_when": {"statsu": {"exists": false}}"#));
    assert_eq!(Outcome::parse(&db.run(&typo)).summary(), "1 unchanged");
    assert!(db.run(&typo.replace("intake.upsert", "intake.preview")).contains(r#"the records have \"status\""#));
}

#[test]
fn a_tombstone_that_cannot_be_obeyed_is_a_bad_record_and_a_soft_one_marks_once() {
    let mut db = Database::new(
        "CREATE TABLE t (id int, shop int, gone boolean, UNIQUE NULLS NOT DISTINCT (id, shop)) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd_ones PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO t SELECT n, nullif(n % 2, 0) FROM generate_series(1, 6) n;
        CREATE TABLE uses (id int, shop int, FOREIGN KEY (id, shop) REFERENCES t (id, shop)); INSERT INTO uses VALUES (3, 1)",
    )
    .ordinary();
    let records = r#"[{"id": 1, "shop": 1, "x": 1}, {"id": 2, "x": 1}, {"id": 3, "shop": 1, "x": 1}, {"id": 4, "shop": 1, "x": 1}]"#;
    let arguments = |more| format!(r#"'{{id,shop}}', {}"#, settings(&format!(r#""delete_when": {{"x": 1}}, {more}"#)));
    assert_eq!(twice(&mut db, records, &arguments(r#""soft_delete": "gone""#)).summary(), "1 unchanged, 3 deleted");
    assert_eq!(db.run("SELECT id FROM t WHERE gone ORDER BY id"), "1\n2\n3");
    let outcome = Outcome::parse(&db.run(&call(records, &arguments(r#""on_bad_record": "reject""#))));
    assert_eq!(
        (outcome.summary(), &outcome.0["rejects"][0]["sqlstate"]),
        ("1 unchanged, 1 rejected, 2 deleted".into(), &json!("23503"))
    );
    assert_eq!(db.run("SELECT id FROM t ORDER BY id"), "3\n4\n5\n6");
}
