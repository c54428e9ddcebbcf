//! No-op means no write.

use super::*;

const VERSIONS: &str = "SELECT id, xmin, xmax, ctid FROM t ORDER BY id";

#[test]
fn a_replay_keeps_every_version_and_takes_no_transaction_id() {
    let mut db = Database::new(PLAIN);
    let records = page(1200, |id| format!("\"공고 {id}\""));
    assert_eq!(db.upsert(&records), "1200 inserted");
    let before = db.run(VERSIONS);
    db.run("BEGIN READ ONLY");
    assert_eq!(db.upsert(&records), "1200 unchanged");
    assert_eq!(db.run("SELECT pg_current_xact_id_if_assigned()"), "");
    db.run("COMMIT");
    assert_eq!(db.run(VERSIONS), before);
}

#[test]
fn the_neighbours_of_a_changed_row_keep_their_versions() {
    let mut db = Database::new(PLAIN);
    db.upsert(&page(3, |_| "0".into()));
    let neighbours = "SELECT xmin, xmax, ctid FROM t WHERE id IN (1, 3) ORDER BY id";
    let before = db.run(neighbours);
    assert_eq!(db.upsert(&page(4, |id| (1 - id % 2).to_string())), "1 inserted, 1 updated, 2 unchanged");
    assert_eq!(db.run(neighbours), before);
}

#[test]
fn only_a_write_fires_triggers() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE TABLE fired (what text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO fired VALUES (TG_LEVEL || ' ' || TG_OP); RETURN NEW; END $$;
         CREATE TRIGGER each_row BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note();
         CREATE TRIGGER once AFTER INSERT OR UPDATE ON t EXECUTE FUNCTION note()"
    ));
    for (v, fired) in [(1, "ROW INSERT\nSTATEMENT INSERT"), (1, ""), (2, "ROW UPDATE\nSTATEMENT UPDATE")] {
        db.upsert(&page(1, |_| v.to_string()));
        assert_eq!(db.run("DELETE FROM fired RETURNING what"), fired);
    }
}

#[test]
fn a_row_that_a_trigger_suppresses_counts_as_unchanged() {
    let mut db = Database::new(&format!(
        "{PLAIN} INSERT INTO t VALUES (1, 'a'), (2, 'a');
         CREATE FUNCTION suppress() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
         CREATE TRIGGER odd BEFORE INSERT OR UPDATE ON t FOR EACH ROW WHEN (NEW.id % 2 = 1) EXECUTE FUNCTION suppress()"
    ));
    assert_eq!(db.upsert(&page(4, |_| "\"b\"".into())), "1 inserted, 1 updated, 2 unchanged");
    assert_eq!(db.rows(), "1|a\n2|b\n4|b");
}

#[test]
fn values_are_compared_before_triggers() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN NEW.v := upper(NEW.v); RETURN NEW; END $$;
         CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shout()"
    ));
    db.upsert(r#"[{"id": 1, "v": "a"}]"#);
    assert_eq!(db.upsert(r#"[{"id": 1, "v": "a"}]"#), "1 updated");
    assert_eq!(db.upsert(r#"[{"id": 1, "v": "A"}]"#), "1 unchanged");
}

#[test]
fn no_sequence_value_is_burnt() {
    let mut db = Database::new("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, ext text UNIQUE, v int)");
    for v in 0..=100 {
        db.upsert_with(&format!(r#"[{{"ext": "x", "v": {v}}}]"#), "'{ext}'");
    }
    db.upsert_with(r#"[{"ext": "x", "v": 100}, {"ext": "y"}]"#, "'{ext}'");
    assert_eq!(db.rows(), "1|x|100\n2|y|");
}

#[test]
fn a_large_value_is_not_rewritten_beside_a_change() {
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, large text, v int)");
    let mut random = fastrand::Rng::with_seed(1);
    let large: String = (0..100_000).map(|_| random.alphanumeric()).collect();
    // The second row's change puts the column in the batch's UPDATE.
    let records = |v| format!(r#"[{{"id": 1, "large": "{large}", "v": {v}}}, {{"id": 2, "large": "{v}"}}]"#);
    db.upsert(&records(1));
    let toast = db.run("SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass");
    let chunks = format!("SELECT chunk_id, xmin, count(*) FROM {toast} GROUP BY 1, 2");
    let before = db.run(&chunks);
    assert_ne!(before, "");
    assert_eq!(db.upsert(&records(1)), "2 unchanged");
    assert_eq!(db.upsert(&records(2)), "2 updated");
    assert_eq!(db.run(&chunks), before);
}

#[test]
fn a_compressed_value_is_compared_by_its_contents() {
    let mut db = Database::new(PLAIN);
    let records = |end| page(2, |id| format!("\"{}{end}\"", "가".repeat([5_000, 500_000][id - 1])));
    assert_eq!([1, 1, 2].map(|end| db.upsert(&records(end))), ["2 inserted", "2 unchanged", "2 updated"]);
}

#[test]
fn every_type_is_compared_after_conversion_even_with_no_equality() {
    let mut db = Database::new("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a int, b text)");
    for (column, first, respelled, other) in [
        ("json", r#"{"a": 1}"#, r#"{"a": 1}"#, r#"{"a": 2}"#),
        ("jsonb", r#"{"a": 1, "b": 2}"#, r#"{"b":2,"a":1}"#, r#"{"a": 2}"#),
        ("point", r#""(1,2)""#, r#""1.0, 2""#, r#""(2,1)""#),
        ("box", r#""(0,0),(1,4)""#, r#""(1,4),(0,0)""#, r#""(0,0),(2,2)""#),
        ("numeric(6,2)", "1.5", r#""1.499""#, "1.51"),
        ("smallint", "-1", r#""-01""#, "1"),
        ("real", "-0.1", r#""-1e-1""#, "0.1"),
        ("float8", r#""NaN""#, r#""nan""#, "0"),
        ("boolean", "true", r#""Y""#, r#""N""#),
        ("char(4)", r#""ab""#, r#""ab ""#, r#""abc""#),
        ("varchar(2)", r#""가나""#, r#""가나  ""#, r#""가""#),
        ("date", r#""1999-03-04""#, "19990304", r#""1999-03-05""#),
        ("timestamptz(0)", r#""2026-03-04 00:00:00.4""#, r#""2026-03-04T09:00+09:00""#, r#""2026-03-05""#),
        ("timetz", r#""10:00+09""#, r#""10:00:00+09:00""#, r#""10:00+08""#),
        ("interval", r#""1 day""#, r#""P1D""#, r#""24 hours""#),
        ("inet", r#""10.0.0.1""#, r#""10.0.0.1/32""#, r#""10.0.0.2""#),
        ("bytea", r#""ab""#, r#""\\x6162""#, r#""b""#),
        ("int4range", r#""[1,2]""#, r#""[1,3)""#, r#""[1,4)""#),
        ("tsvector", r#""a b""#, r#""b a""#, r#""c""#),
        ("text[]", r#"["a", null]"#, r#""{a,NULL}""#, r#"["a"]"#),
        ("numeric(3,1)[]", "[1, 2.04]", r#""{1,2}""#, "[]"),
        ("mood", r#""sad""#, r#"" sad ""#, r#""glad""#),
        ("pair", r#"{"a": 1, "b": "x"}"#, r#""(1,x)""#, r#"{"a": 1}"#),
    ] {
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v {column})"));
        let outcomes = [first, respelled, other].map(|v| db.upsert(&page(1, |_| v.into())));
        assert_eq!(outcomes, ["1 inserted", "1 unchanged", "1 updated"], "{column}");
    }
}

#[test]
fn a_dead_version_beside_the_last_row_is_not_taken_for_the_stored_one() {
    let mut db = Database::new(PLAIN);
    let page = r#"[{"id": 1, "v": "a"}, {"id": 2, "v": "b"}, {"id": 3, "v": "c"}, {"id": 4, "v": "d"}]"#;
    db.run(&call(page, ""));
    db.run("UPDATE t SET v = 'x' WHERE id = 2; DELETE FROM t WHERE id = 4");
    assert_eq!(db.run(&format!("SELECT inserted, updated, unchanged FROM intake.upsert('t', '{page}')")), "1|1|2");
}
