//! JSON values to column values, dates apart.

use super::*;

#[track_caller]
fn stores(db: &mut Database, column: &str, cases: &[(&str, &str)]) {
    assert_stores(db, column, "", "", cases);
}

#[test]
fn numbers_keep_every_digit() {
    let mut db = Database::new("CREATE TABLE t (id bigint PRIMARY KEY, v numeric)");
    db.upsert(r#"[{"id": 9007199254740992, "v": 12345678901234567890.123456789}, {"id": 9007199254740993}]"#);
    assert_eq!(db.rows(), "9007199254740992|12345678901234567890.123456789\n9007199254740993|");
    stores(&mut db, "jsonb", &[("[0.12345678901234567890123]", "[0.12345678901234567890123]")]);
    stores(&mut db, "text", &[("1.10", "1.10"), ("1e400", "1e400")]);
}

#[test]
fn an_integer_is_never_rounded_or_wrapped() {
    let cases = [
        ("-32768", "-32768"),
        ("32768", "bad"),
        ("12.0", "12"),
        ("1.2e3", "1200"),
        ("1.5", "bad"),
        (r#"" 007 ""#, "7"),
        ("true", "bad"),
        ("[1]", "bad"),
        ("1e99999999999", "bad"),
    ];
    stores(&mut Database::new(""), "smallint", &cases);
}

#[test]
fn only_a_well_formed_comma_is_a_thousands_separator() {
    let cases = [
        (r#""1,234,567.50""#, "1234567.50"),
        (r#""-1,234""#, "-1234"),
        (r#""1,5""#, "bad"),
        (r#""0,123""#, "bad"),
        (r#""1.234,56""#, "bad"),
    ];
    stores(&mut Database::new(""), "numeric", &cases);
}

#[test]
fn a_numeric_is_stored_as_the_cast_would_store_it() {
    let mut db = Database::new("");
    let mut random = fastrand::Rng::with_seed(8);
    for column in ["numeric", "numeric(30,4)", "numeric(9,0)", "numeric(7,3)", "numeric(5,-2)", "numeric(2,4)"] {
        let mut digits =
            |most| (0..random.usize(..=most)).map(|_| random.choice(['0', '0', '1', '5', '9', '9']).unwrap()).collect();
        let mut number = |index: usize| {
            let (whole, fraction): (String, String) = (digits([3, 24][index % 2]), digits(7));
            format!("\"{}{whole}{}{fraction}\"", ["", "-", "+"][index % 3], [".", ".", "", "e"][index / 6 % 4])
        };
        let numbers: Vec<_> = (0..1500).map(&mut number).collect();
        let records = page(numbers.len(), |id| numbers[id - 1].clone());
        let cast = db.number(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v {column});
             DO $$ DECLARE r jsonb; BEGIN FOR r IN SELECT jsonb_array_elements('{records}') LOOP
                 BEGIN INSERT INTO t VALUES ((r->>'id')::int, nullif(r->>'v', '')::{column});
                 EXCEPTION WHEN data_exception THEN NULL; END;
             END LOOP; END $$;
             SELECT count(*) FROM t"
        ));
        let outcome = db.upsert_with(&records, REJECT);
        assert_eq!(outcome.summary(), format!("{cast} unchanged, {} rejected", 1500 - cast), "{column}");
    }
}

#[test]
fn an_empty_string_is_null_except_in_text() {
    let mut db = Database::new("");
    for column in ["int", "numeric", "boolean", "date", "timestamptz", "uuid", "jsonb", "int[]", "point"] {
        stores(&mut db, column, &[(r#""""#, "NULL"), ("null", "NULL")]);
    }
    for column in ["text", "varchar(3)", "char(3)"] {
        stores(&mut db, column, &[(r#""""#, ""), ("null", "NULL")]);
    }
}

#[test]
fn text_is_kept_as_it_came_and_never_cut() {
    let mut db = Database::new("");
    stores(&mut db, "text", &[(r#"" a\n\ud83d\ude00""#, " a\n😀"), ("true", "true"), (r#"{"a": 1}"#, r#"{"a": 1}"#)]);
    stores(&mut db, "varchar(3)", &[(r#""가나다""#, "가나다"), (r#""가나다라""#, "bad"), (r#""abcd""#, "bad")]);
}

#[test]
fn what_postgres_cannot_store_becomes_the_replacement_character() {
    let mut db = Database::new("");
    let cases =
        [(r#""a\u0000b""#, "a\u{FFFD}b"), (r#""a\\u0000b""#, r"a\u0000b"), (r#""\udc00\ud800""#, "\u{FFFD}\u{FFFD}")];
    stores(&mut db, "text", &cases);
    for column in ["json", "jsonb"] {
        stores(&mut db, column, &[(r#"{"\u0000": "\ud800"}"#, "{\"\u{FFFD}\": \"\u{FFFD}\"}")]);
    }
    let outcome = db.upsert_with(r#"[{"id": "\u0000", "\u0000\ud800": 1}]"#, REJECT);
    assert_eq!(outcome.rejects(), ["1 id \u{FFFD} 22P02"]);
    assert_eq!(outcome.0["unknown_fields"][0], "\u{FFFD}\u{FFFD}");
}

#[test]
fn arrays_and_composites_convert_part_by_part() {
    let mut db =
        Database::new("CREATE TYPE lot AS (lot_no int, gone int, due date); ALTER TYPE lot DROP ATTRIBUTE gone");
    let cases = [
        (r#"[1, "1,000", null, ""]"#, "{1,1000,NULL,NULL}"),
        ("[[1, 2], [3, 4]]", "{{1,2},{3,4}}"),
        ("[]", "{}"),
        ("[[], []]", "{}"),
        ("[[1], [2, 3]]", "bad"),
        ("[[[[[[[1]]]]]]]", "bad"),
        ("1", "bad"),
    ];
    stores(&mut db, "int[]", &cases);
    stores(&mut db, "jsonb[]", &[("[[1], 2]", "{[1],2}")]);
    let cases =
        [(r#"[{"lotNo": 1, "due": "2026.3.4"}]"#, r#"{"(1,2026-03-04)"}"#), (r#"[{"due": "03/04/2026"}]"#, "bad")];
    stores(&mut db, "lot[]", &cases);
}

#[test]
fn a_domain_brings_its_modifier_and_constraints() {
    let mut db = Database::new("CREATE DOMAIN price AS numeric(5,1) NOT NULL CHECK (VALUE > 0)");
    stores(&mut db, "price", &[("1.26", "1.3"), ("-1", "bad"), ("null", "bad"), ("2", "2.0")]);
    assert_eq!(
        db.upsert_with(r#"[{"id": 1}, {"id": 9}, {"id": 4, "v": 3}]"#, REJECT).summary(),
        "1 updated, 1 unchanged, 1 rejected"
    );
    stores(&mut db, "price[]", &[("[1.26]", "{1.3}"), ("[0]", "bad")]);
}

#[test]
fn money_is_the_same_amount_under_any_locale() {
    let cluster = intake_tests::cluster::Cluster::speaking_german();
    let mut db = cluster.database("SET lc_monetary = 'de_DE.UTF-8'");
    let cases = [
        ("12.5", "12,50 €"),
        (r#""-1,200.50""#, "-1.200,50 €"),
        ("1.2e3", "1.200,00 €"),
        (r#""12 €""#, "12,00 €"),
        (r#""12.5 €""#, "12,50 €"),
        (r#""$12.50""#, "bad"),
        (r#""12,5""#, "bad"),
        (r#""€""#, "bad"),
    ];
    assert_stores(&mut db, "money", "", "", &cases);
    assert_stores(&mut db, "money[]", "", "", &[("[12.5]", r#"{"12,50 €"}"#)]);
    db.run("SET lc_monetary = 'C'");
    assert_stores(&mut db, "money", "", "", &[(r#""$12.50""#, "$12.50"), (r#""($0.5)""#, "-$0.50")]);
}
