//! Replacing compares keys as their index does, whatever the session's settings.

use super::*;

const ODD_SETTINGS: &str =
    "SET extra_float_digits = -3; SET datestyle = 'SQL, DMY'; SET timezone = 'Asia/Seoul'; SET bytea_output = escape;
    SET intervalstyle = sql_standard";

/// Stores `kept` and `gone`, lists `listed` in one session, and ends the pass in another. Only `kept` may be left.
fn replaces(schema: &str, [kept, gone]: [&str; 2], listed: &str, scope: &str) {
    let mut db = Database::new(&format!(
        r#"{schema}; INSERT INTO t (k) VALUES ({kept}); CREATE TABLE kept AS SELECT k FROM t; INSERT INTO t (k) VALUES ({gone});
        SELECT intake.define_job('j', 't', '{{k}}', settings => '{{"replace": {{"scope": [{scope}]}}}}'); {ODD_SETTINGS}"#
    ));
    let run = start(&mut db);
    let token = claim(&mut db, run);
    apply(&mut db, &token, &format!("[{listed}]"), ", '1'");
    finish(&mut db, run);
    db.reconnect();
    assert_eq!(read_page(&mut db, "[]", ""), "incomplete", "{schema}: a second reading is owed");
    assert_eq!(read_page(&mut db, format!("[{listed}]"), ""), "completed", "{schema}");
    assert_eq!(db.run("SELECT sum(inserted), sum(deleted) FROM intake.runs"), "0|1", "{schema}");
    assert_eq!(db.run("SELECT k FROM t"), db.run("TABLE kept"), "{schema}");

    // Now the odd session is the one that finds and deletes.
    db.run(&format!("INSERT INTO t (k) VALUES ({gone}); {ODD_SETTINGS}"));
    assert_eq!(read_page(&mut db, format!("[{listed}]"), ""), "completed");
    assert_eq!(count(&mut db), 1, "{schema}");
}

#[test]
fn a_listed_key_stays_and_its_neighbour_goes_in_every_type() {
    for (column, stored, listed) in [
        ("float8", ["0.30000000000000004", "0.3"], "0.30000000000000004"),
        ("float4", ["'0'", "'1e-40'"], "-0.0"),
        ("numeric", ["1.50", "-1.5"], "1.5"),
        ("char(4)", ["'a'", "'b'"], r#""a ""#),
        ("citext", ["'Key'", "'Keys'"], r#""KEY""#),
        ("hstore", ["'a=>1'", "'a=>2'"], r#""a=>1""#),
        ("jsonb", [r#"'{"a": 1.0}'"#, r#"'{"a": 2}'"#], r#"{"a": 1}"#),
        ("interval", ["'-1 day 1 hour'", "'-1 day -1 hour'"], r#""-23 hours""#),
        ("timestamptz[]", ["'{2026-03-04 00:00Z}'", "'{2026-04-03 00:00Z}'"], r#"["2026-03-04T00:00Z"]"#),
        ("date", ["'2026-03-04'", "'2026-04-03'"], r#""20260304""#),
        ("bytea", [r"'\x00ff'", r"'\x00'"], r#""\\x00ff""#),
        (
            "uuid",
            ["'00000000-0000-0000-0000-00000000000a'", "'00000000-0000-0000-0000-00000000000b'"],
            r#""0000000000000000000000000000000A""#,
        ),
        ("money", ["1.5::money", "15::money"], "1.5"),
        ("smallint", ["-1", "255"], "-1"),
        ("feeling", ["'good'", "'bad'"], r#""good""#),
    ] {
        let types = "CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('good', 'bad'); CREATE DOMAIN feeling AS mood";
        replaces(
            &format!("{types}; CREATE TABLE t (k {column} PRIMARY KEY)"),
            stored,
            &format!(r#"{{"k": {listed}}}"#),
            "",
        );
    }
}

#[test]
fn a_null_is_a_key_where_the_index_says_so() {
    let table = "CREATE TABLE t (k text UNIQUE NULLS NOT DISTINCT)";
    replaces(table, ["NULL", "''"], r#"{"k": null}"#, "");
    replaces(table, ["''", "NULL"], r#"{"k": ""}"#, "");
}

#[test]
fn a_scope_is_compared_by_its_own_type() {
    let citext = "CREATE EXTENSION citext; CREATE TABLE t (k int PRIMARY KEY, shop citext DEFAULT 'Main')";
    replaces(citext, ["1", "2"], r#"{"k": 1, "shop": "MAIN"}"#, r#""shop""#);
    let float = "CREATE TABLE t (k int PRIMARY KEY, rate float8 DEFAULT 0.30000000000000004)";
    replaces(float, ["1", "2"], r#"{"k": 1, "rate": 0.30000000000000004}"#, r#""rate""#);
    let domain = "CREATE TYPE mood AS ENUM ('good'); CREATE DOMAIN feeling AS mood; CREATE TABLE t (k int PRIMARY KEY, f feeling DEFAULT 'good')";
    replaces(domain, ["1", "2"], r#"{"k": 1, "f": "good"}"#, r#""f""#);
}

#[test]
#[cfg_attr(not(has_icu), ignore = "needs a server with ICU")]
fn the_collation_is_the_indexs_and_not_the_columns() {
    let caseless = "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
    let loose = format!("{caseless}; CREATE TABLE t (k text); CREATE UNIQUE INDEX ON t (k COLLATE caseless)");
    replaces(&loose, ["'Key'", "'Keys'"], r#"{"k": "KEY"}"#, "");
    let strict =
        format!(r#"{caseless}; CREATE TABLE t (k text COLLATE caseless); CREATE UNIQUE INDEX ON t (k COLLATE "C")"#);
    replaces(&strict, ["'Key'", "'KEY'"], r#"{"k": "Key"}"#, "");
}

#[test]
fn a_key_column_that_is_swapped_for_another_deletes_nothing_that_is_listed() {
    for (new_type, is_in_mid_pass) in [("bigint", false), ("bigint", true), ("text", true)] {
        let mut db = Database::new(&format!(
            r#"CREATE TABLE t (id int PRIMARY KEY, v text, id_new {new_type}); SELECT intake.define_job('j', 't', settings => '{{"replace": true}}')"#
        ));
        let audit =
            "SELECT FROM intake.record_audit('j', 'default', '[{\"id\": 9}]'); SELECT key FROM intake.lost_keys";
        read_page(&mut db, items::records(0..4), "");
        db.run(audit);
        let run = start(&mut db);
        let mut token = claim(&mut db, run);
        if is_in_mid_pass {
            token = apply(&mut db, &token, &items::records(0..2).to_string(), ", '1'");
        }
        db.connect().run(
            "UPDATE t SET id_new = id; ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER id DROP NOT NULL, ADD PRIMARY KEY (id_new);
             ALTER TABLE t RENAME id TO id_old; ALTER TABLE t RENAME id_new TO id",
        );
        if is_in_mid_pass {
            apply(&mut db, &token, &items::records(2..3).to_string(), ", last => true");
            assert_eq!(count(&mut db), 4);
            token = claim(&mut db, run);
        }
        // The rows have been written since the list was asked for, so it is read twice.
        while !token.is_empty() {
            apply(&mut db, &token, &items::records(0..3).to_string(), ", last => true");
            token = claim(&mut db, run);
        }
        assert_eq!((finish(&mut db, run), count(&mut db)), ("completed".into(), 3));
        assert!(db.run(audit).contains('9'));
    }
}
