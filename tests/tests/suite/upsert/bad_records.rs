//! Records that cannot be stored.

use super::*;

const CONSTRAINED: &str = "
    CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
    CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL DEFAULT 1 CHECK (v > 0), code text UNIQUE, up int REFERENCES parent);
    INSERT INTO t VALUES (100, 1, 'taken')";

#[test]
fn a_bad_record_fails_the_call_with_its_position_column_and_value() {
    let mut db = Database::new(PLAIN);
    let sql = call(r#"[{"id": 1}, {"id": 9223372036854775808}]"#, "");
    db.refuses(&sql, "22003", r#"position 2, column "id", value 9223372036854775808"#);
    db.refuses(&sql, "22003", "on_bad_record");
    assert_eq!(db.rows(), "");
}

#[test]
fn a_constraint_error_keeps_its_fields_and_undoes_earlier_batches() {
    let mut db = Database::new(CONSTRAINED);
    let error = db.error(&call(&page(900, |id| if id == 777 { "-5" } else { "2" }.into()), ""));
    assert_eq!(error.code().code(), "23514");
    assert!(error.message().contains(r#"position 777, column "v", value -5"#), "{error}");
    assert_eq!([error.table(), error.column(), error.constraint()], ["t", "v", "t_v_check"].map(Some));
    assert_eq!(db.rows(), "100|1|taken|");
}

#[test]
fn each_kind_is_set_aside_with_its_reason_and_the_rest_is_written() {
    let mut db = Database::new(CONSTRAINED);
    let records = r#"[
        {"id": 1}, {"id": "x"}, {"id": null}, {"v": 1}, 7, {"id": 6, "v": null}, {"id": 7, "v": 0},
        {"id": 8, "code": "taken"}, {"id": 9, "up": 2}, {"id": 100, "v": -1}, {"id": 11, "up": 1}]"#;
    let outcome = db.upsert_with(records, REJECT);
    let expected = [
        "2 id x 22P02",
        "3 id - 23502",
        "4 id - 23502",
        "5 - - 22P02",
        "6 v - 23502",
        "7 v 0 23514",
        "8 code taken 23505",
        "9 up 2 23503",
        "10 v -1 23514",
    ];
    assert_eq!(outcome.rejects(), expected);
    let reject = &outcome.0["rejects"][5];
    assert_eq!(reject["record"], r#"{"id": 7, "v": 0}"#);
    assert!(reject["reason"].as_str().unwrap().contains("t_v_check"));
    assert_eq!(db.rows(), "1|1||\n11|1||1\n100|1|taken|");
}

#[test]
fn of_two_records_that_collide_the_later_is_bad() {
    let mut db = Database::new(CONSTRAINED);
    let outcome = db.upsert_with(r#"[{"id": 1, "code": "a"}, {"id": 2, "code": "a"}]"#, REJECT);
    assert_eq!(outcome.rejects(), ["2 code a 23505"]);
}

#[test]
fn a_key_too_large_for_its_index_is_a_bad_record() {
    let mut db = Database::new("CREATE TABLE t (id text PRIMARY KEY)");
    let mut random = fastrand::Rng::with_seed(1);
    let large: String = (0..20_000).map(|_| random.alphanumeric()).collect();
    let outcome = db.upsert_with(&format!(r#"[{{"id": "{large}"}}, {{"id": "a"}}]"#), REJECT);
    assert_eq!(outcome.summary(), "1 inserted, 1 rejected");
}

#[test]
fn an_error_that_is_not_about_data_passes_through_whole_and_is_not_retried() {
    let mut db = Database::new(&format!(
        "{PLAIN} CREATE SEQUENCE tries;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM nextval('tries');
             RAISE 'closed' USING ERRCODE = TG_ARGV[0], DETAIL = 'For today.', HINT = 'Come back.', CONSTRAINT = 'hours';
         END $$"
    ));
    for code in ["P0001", "ZZ123", "57014", "40001"] {
        db.run(&format!("CREATE OR REPLACE TRIGGER refuse BEFORE INSERT ON t EXECUTE FUNCTION refuse('{code}')"));
        let error = db.error(&call(&page(200, |_| "1".into()), REJECT));
        assert_eq!((error.code().code(), error.message()), (code, "closed"));
        assert_eq!([error.detail(), error.hint(), error.constraint()], ["For today.", "Come back.", "hours"].map(Some));
        assert!(error.where_().unwrap().contains("refuse()"));
    }
    assert_eq!(db.run("SELECT last_value FROM tries"), "4");
}

#[test]
fn a_caller_can_catch_a_failure_and_call_again() {
    let mut db = Database::new(CONSTRAINED);
    db.run(
        r#"DO $$ BEGIN FOR v IN -20..1 LOOP
               BEGIN PERFORM intake.upsert('t', format('[{"id": 1}, {"id": 2, "v": %s}]', v));
               EXCEPTION WHEN check_violation THEN ASSERT (SELECT count(*) FROM t) = 1; END;
           END LOOP; END $$"#,
    );
    assert_eq!(db.run("SELECT id FROM t ORDER BY 1"), "1\n2\n100");
}

#[test]
fn failed_batches_give_their_memory_back() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY CHECK (id % 10 > 0), v text); CREATE TABLE used (bytes numeric);
         CREATE FUNCTION measure() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO used SELECT sum(total_bytes) FROM pg_backend_memory_contexts; RETURN NULL; END $$;
         CREATE TRIGGER measure AFTER INSERT ON t FOR EACH ROW WHEN (NEW.id = 2001) EXECUTE FUNCTION measure()",
    );
    let outcome = db.upsert_with(&page(2001, |_| format!("\"{}\"", "x".repeat(1000))), REJECT);
    assert_eq!(outcome.summary(), "1801 inserted, 200 rejected");
    let bytes = db.number("SELECT max(bytes) FROM used");
    assert!(bytes < 30_000_000, "{bytes} bytes for a page of 2 MB");
}

#[test]
fn only_a_value_that_does_not_fit_its_type_is_told_of_another_type() {
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, price int CHECK (price > 0))");
    for (price, is_unfit) in [("400.99", true), ("3000000000", true), ("-1", false)] {
        let error = db.error(&format!(r#"SELECT intake.upsert('t', '[{{"id": 1, "price": {price}}}]')"#));
        let hint = error.hint().unwrap();
        assert_eq!((hint.contains("alter the column"), hint.contains("on_bad_record")), (is_unfit, true), "{price}");
    }
}
