//! Adaptive batches, their timeout, and subtransaction ids.

use super::*;

/// Logs the size of each INSERT that lands, counts every try, and sleeps for `seconds`, an
/// expression of the size.
fn slow_table(seconds: &str) -> Database {
    Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v > 0));
         CREATE TABLE sizes (place serial, size int); CREATE SEQUENCE tries;
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
         DECLARE size int := (SELECT count(*) FROM batch);
         BEGIN
             PERFORM nextval('tries'), pg_sleep({seconds});
             INSERT INTO sizes (size) VALUES (size);
             RETURN NULL;
         END $$;
         CREATE TRIGGER dawdle AFTER INSERT ON t REFERENCING NEW TABLE AS batch EXECUTE FUNCTION dawdle()"
    ))
}

const SIZES: &str = "SELECT string_agg(size::text, ' ' ORDER BY place) FROM sizes";
const PATIENT: &str = r#""batch_target": "1h", "batch_timeout": "1h""#;

fn ones(count: usize) -> String {
    page(count, |_| "1".into())
}

#[test]
fn batches_that_beat_the_target_grow_to_the_most() {
    let mut db = slow_table("0");
    assert_eq!(db.upsert_with(&ones(1800), &settings(PATIENT)).count("batches"), 6);
    assert_eq!(db.run(SIZES), "100 200 400 500 500 100");
}

#[test]
fn batches_that_miss_the_target_shrink_to_the_least() {
    let mut db = slow_table("0.01");
    assert_eq!(db.upsert_with(&ones(175), &settings(r#""batch_target": "1ms""#)).count("timeouts"), 0);
    assert_eq!(db.run(SIZES), "100 25 25 25");
}

#[test]
fn batches_that_wrote_nothing_teach_nothing() {
    let mut db = slow_table("0");
    db.run("INSERT INTO t SELECT generate_series(1, 1000), 1; TRUNCATE sizes");
    db.upsert_with(&ones(1300), &settings(PATIENT));
    assert_eq!(db.run(SIZES), "100 200");
}

#[test]
fn a_batch_past_its_timeout_is_halved_and_the_call_lands() {
    let mut db = slow_table("CASE WHEN size > 30 THEN 600 ELSE 0 END");
    let outcome = db.upsert_with(&ones(150), &settings(r#""batch_timeout": "700ms""#));
    assert_eq!(outcome.summary(), "150 inserted");
    assert!(outcome.count("timeouts") >= 2);
    assert_eq!(db.run(SIZES), "25 25 25 25 25 25");
}

#[test]
fn a_timeout_late_in_a_large_call_loses_nothing() {
    let mut db = slow_table("CASE WHEN size > 2 AND EXISTS (SELECT FROM batch WHERE id = 315) THEN 600 ELSE 0 END");
    let limits = settings(r#""batch_min": 1, "batch_max": 4, "batch_timeout": "700ms""#);
    assert_eq!(db.upsert_with(&ones(800), &limits).summary(), "800 inserted");
    assert_eq!(db.run("SELECT count(*) FROM t; SELECT sum(size), min(size) <= 2 FROM sizes"), "800\n800|t");
}

#[test]
fn retries_are_bounded_and_a_call_is_all_or_nothing() {
    let mut db = slow_table("CASE WHEN EXISTS (SELECT FROM batch WHERE id > 100) THEN 600 ELSE 0 END");
    db.refuses(&call(&ones(300), &settings(r#""batch_timeout": "300ms""#)), "57014", "tried 4 times");
    let once = settings(r#""batch_timeout": "300ms", "batch_retries": 0"#);
    db.refuses(&call(&ones(300), &once), "57014", "batch_timeout");
    assert_eq!(db.run("SELECT count(*) FROM t; SELECT pg_sleep(0.4)"), "0\n");
}

#[test]
fn a_constraint_error_is_not_retried() {
    let mut db = slow_table("0");
    db.run("ALTER TABLE t ALTER v SET DEFAULT -nextval('tries')");
    db.refuses(&call(r#"[{"id": 1}]"#, ""), "23514", "position 1");
    assert_eq!(db.run("SELECT last_value FROM tries"), "1");
}

#[test]
fn the_callers_statement_timeout_passes_through() {
    let mut db = slow_table("600");
    db.run("SET statement_timeout = '300ms'");
    db.refuses(&call(&ones(100), REJECT), "57014", "statement timeout");
    assert_eq!(db.run("RESET statement_timeout; SELECT last_value FROM tries"), "1");
}

#[test]
fn the_callers_cancel_passes_through() {
    let mut db = slow_table("600");
    let writer = Background::waiting(&mut db, "Timeout", call(&ones(100), &settings(PATIENT)));
    db.run(&format!("SELECT pg_cancel_backend({})", writer.pid));
    assert_eq!(writer.finish().err().unwrap().message(), "canceling statement due to user request");
    assert_eq!(db.run("SELECT last_value FROM tries"), "1");
}

#[test]
fn a_terminated_writer_takes_no_other_session_with_it() {
    let mut db = slow_table("600");
    let mut session = db.connect();
    let pid = session.number("SELECT pg_backend_pid()");
    let writer = std::thread::spawn(move || session.0.simple_query(&call(&ones(100), &settings(PATIENT))).is_err());
    db.until(&format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {pid}"), "PgSleep");
    assert_eq!(db.run(&format!("SELECT pg_terminate_backend({pid}, 60000)")), "t");
    assert!(writer.join().unwrap());
    assert_eq!(db.rows(), "");
}

#[test]
fn a_call_keeps_at_most_64_subtransaction_ids() {
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v > 0))");
    for (every, summary) in
        [(9999, "3000 inserted"), (10, "2700 inserted, 300 rejected"), (2, "1500 inserted, 1500 rejected")]
    {
        let records = page(3000, |id| (id % every).to_string());
        let outcome = db.upsert_with(&records, &settings(r#""batch_max": 5, "on_bad_record": "reject""#));
        assert_eq!(outcome.summary(), summary);
        assert_eq!(db.number("SELECT count(*) FROM t"), outcome.count("inserted") as i64);
        assert!(db.number("SELECT count(DISTINCT xmin::text) FROM t; TRUNCATE t") <= 64);
    }
}

#[test]
fn several_calls_in_a_transaction_share_the_ids() {
    let mut db = Database::new(PLAIN);
    db.run(
        r#"SELECT intake.upsert('t', (SELECT json_agg(json_build_object('id', n * 1000 + id)) FROM generate_series(1, 200) id),
                                settings => '{"batch_max": 2}')
           FROM generate_series(1, 20) n"#,
    );
    assert_eq!(db.run("SELECT count(*), count(DISTINCT xmin::text) <= 64 FROM t"), "4000|t");
}
