//! Keys, and records that share one.

use super::*;

#[test]
fn the_last_of_a_repeated_key_wins_at_any_batch_size() {
    let mut db = Database::new(PLAIN);
    for size in [1, 2, 500] {
        let outcome =
            db.upsert_with(r#"[{"id":1,"v":"a"},{"id":"01","v":"b"}]"#, &settings(&format!(r#""batch_max": {size}"#)));
        assert_eq!(outcome.summary(), "1 inserted, 1 duplicates");
        assert_eq!(db.run("DELETE FROM t RETURNING *"), "1|b");
    }
}

#[test]
fn keys_repeat_when_their_index_holds_them_equal() {
    let mut db = Database::new(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood;
         CREATE DOMAIN code AS varchar(5); CREATE TYPE pair AS (a int, b numeric)",
    );
    for (column, one, other) in [
        ("numeric", "1.0", "1.00"),
        ("float8", "0", "-0"),
        ("citext", r#""a""#, r#""A""#),
        ("bpchar", r#""a""#, r#""a ""#),
        ("interval", r#""1 day""#, r#""24 hours""#),
        ("uuid", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#, r#""A0EEBC999C0B4EF8BB6D6BB9BD380A11""#),
        ("jsonb", "[1.0]", "[1]"),
        ("numeric[]", "[1.0]", "[1]"),
        ("pair", r#"{"b": 1.0}"#, r#"{"b": 1}"#),
        ("code", r#""1""#, "1"),
        ("mood", r#""sad""#, r#""sad""#),
        ("feeling", r#""sad""#, r#""sad""#),
    ] {
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id {column} PRIMARY KEY, v int)"));
        let both = format!(r#"[{{"id": {one}, "v": 1}}, {{"id": {other}, "v": 2}}]"#);
        assert_eq!(db.upsert(&both), "1 inserted, 1 duplicates", "{column}");
        assert_eq!(db.upsert(&format!(r#"[{{"id": {one}, "v": 3}}]"#)), "1 updated", "{column}");
    }
}

#[test]
#[cfg_attr(not(has_icu), ignore = "needs a server with ICU")]
fn a_key_is_compared_under_the_collation_of_its_index() {
    let mut db = Database::new(
        "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE t (id text, v int); CREATE UNIQUE INDEX ON t (id COLLATE caseless) INCLUDE (v)",
    );
    assert_eq!(db.upsert_with(r#"[{"id": "a"}, {"id": "A"}]"#, "'{id}'").summary(), "1 inserted, 1 duplicates");
    assert_eq!(db.upsert_with(r#"[{"id": "a", "v": 1}]"#, "'{id}'").summary(), "1 updated");
    assert_eq!(db.rows(), "A|1");
}

#[test]
fn repeats_that_differ_can_be_bad_records() {
    let mut db = Database::new(PLAIN);
    let records = r#"[{"id": 1, "v": "a"}, {"id": 1, "v": "a"}, {"id": 1, "v": "b"}]"#;
    db.refuses(&call(records, &settings(r#""on_key_clash": "reject""#)), "23505", r#"position 3, column "v""#);
    let outcome = db.upsert_with(records, &settings(r#""on_key_clash": "reject", "on_bad_record": "reject""#));
    assert_eq!(outcome.summary(), "1 inserted, 1 duplicates, 1 rejected");
    assert_eq!(outcome.rejects(), ["3 v b 23505"]);
    assert_eq!(db.rows(), "1|a");
}

#[test]
fn a_bad_repeat_does_not_displace_a_good_one() {
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v > 0))");
    let records = r#"[{"id": 1, "v": 1}, {"id": 1, "v": 2}, {"id": 1, "v": -1}, {"id": 1, "v": "x"}]"#;
    assert_eq!(db.upsert_with(records, REJECT).summary(), "1 inserted, 1 duplicates, 2 rejected");
    assert_eq!(db.rows(), "1|2");
}

#[test]
fn a_null_in_a_key_never_makes_two_rows() {
    let mut db = Database::new("CREATE TABLE t (a int, b int, v int, UNIQUE (a, b))");
    let twice = r#"[{"a": 1, "b": null}, {"a": 1}]"#;
    let outcome = db.upsert_with(twice, &format!("'{{b,a}}', {REJECT}"));
    assert_eq!(outcome.rejects(), ["1 b - 23502", "2 b - 23502"]);

    db.run("CREATE UNIQUE INDEX ON t (a, b) NULLS NOT DISTINCT");
    assert_eq!(db.upsert_with(twice, "'{a,b}'").summary(), "1 inserted, 1 duplicates");
    let mixed = r#"[{"a": 1, "b": null, "v": 1}, {"a": 1, "b": 1}, {"a": null, "b": null}, {"a": null, "b": 1}]"#;
    assert_eq!(db.upsert_with(mixed, "'{a,b}'").summary(), "3 inserted, 1 updated");
    assert_eq!(db.upsert_with(mixed, "'{a,b}'").summary(), "4 unchanged");
}

#[test]
fn a_null_key_is_not_a_composite_of_nulls() {
    let mut db =
        Database::new("CREATE TYPE pair AS (a int); CREATE TABLE t (id pair UNIQUE NULLS NOT DISTINCT, v int)");
    db.upsert_with(r#"[{"id": {}, "v": 1}]"#, "'{id}'");
    assert_eq!(db.upsert_with(r#"[{"id": null, "v": 2}]"#, "'{id}'").summary(), "1 inserted");
}

#[test]
fn an_index_that_does_not_always_hold_is_no_key() {
    let mut db = Database::new(
        "CREATE TABLE t (a int UNIQUE DEFERRABLE, b int, c text, d int, e int, UNIQUE (d, e));
         CREATE UNIQUE INDEX ON t (b) WHERE b > 0; CREATE UNIQUE INDEX ON t (lower(c)); CREATE INDEX ON t (d)",
    );
    for key in ["a", "b", "c", "d", "c,d,e"] {
        db.refuses(&call("[]", &format!("'{{{key}}}'")), "42P10", "unique index");
    }
}

#[test]
fn a_session_follows_a_key_that_another_changes() {
    let mut db = Database::new("CREATE TABLE t (a int PRIMARY KEY, b int)");
    let mut other = db.connect();
    assert_eq!(db.upsert(r#"[{"a": 1, "b": 1}]"#), "1 inserted");
    other.run("REINDEX TABLE CONCURRENTLY t");
    assert_eq!(db.upsert(r#"[{"a": 1, "b": 2}]"#), "1 updated");
    other.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (b)");
    assert_eq!(db.upsert(r#"[{"a": 1, "b": 3}]"#), "1 inserted");

    db.run("BEGIN; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a, b)");
    assert_eq!(db.upsert(r#"[{"a": 2, "b": 3}]"#), "1 inserted");
    db.run("ROLLBACK");
    assert_eq!(db.upsert(r#"[{"a": 2, "b": 3}]"#), "1 updated");

    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    other.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)");
    let _with_the_old_key = db.attempt(&call("[]", "NULL"));
    db.run("ROLLBACK");
    assert_eq!(db.upsert(r#"[{"a": 2, "b": 4}]"#), "1 updated");
}
