//! Work is counted in rows read and functions called, which a busy machine does not change.

use super::*;

/// How many rows of our tables `work` has read.
fn rows_read(session: &mut Session, tables: &str, work: impl FnOnce(&mut Session)) -> i64 {
    let read = format!(
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
         WHERE relnamespace = 'intake'::regnamespace AND relname ~ '^_({tables})'"
    );
    let before = session.number(&format!("BEGIN; {read}"));
    work(session);
    let after = session.number(&read);
    session.run("COMMIT");
    after - before
}

fn bad_records(ids: std::ops::Range<usize>) -> serde_json::Value {
    ids.map(|id| json!({"id": id, "n": "many"})).collect()
}

fn rejecting(settings: &str) -> Database {
    Database::new(&format!(
        r#"CREATE TABLE t (id int PRIMARY KEY, shop text, n int); ALTER TABLE intake._reject SET (autovacuum_enabled = off);
        SELECT intake.define_job('j', 't', NULL, '{{"shop": {{"variable": "partition"}}}}', '{{"on_bad_record": "reject", "pause_max": 0{settings}}}');
        SELECT intake.define_partitions('j', '["a", "b"]')"#
    ))
}

#[test]
fn the_state_of_everything_costs_what_the_jobs_and_partitions_do_under_any_statistics() {
    let mut db = defined("{}");
    db.run("SELECT intake.define_partitions('j', (SELECT jsonb_agg(n) FROM generate_series(1, 3000) n)); ANALYZE");
    db.run("SELECT intake.record_audit('j', '1', '[{\"id\": 1}]'), intake.report('j', '2', 'http')");
    db.run("SELECT intake.define_job('job' || n, 't') FROM generate_series(1, 300) n");
    let everything = "SELECT count(a::text) FROM intake.alerts a; SELECT count(b::text) FROM intake.backlog b;
        SELECT count(c::text) FROM intake.coverage c; SELECT length(intake.metrics())";
    for statistics in ["", "ANALYZE", "DELETE FROM pg_statistic WHERE starelid::regclass::text LIKE 'intake.%'"] {
        db.run(statistics);
        db.reconnect();
        db.run("SET track_functions = 'all'; SET jit = off");
        let calls = "SELECT pg_stat_get_xact_function_calls('intake._settings'::regproc)";
        let read = rows_read(&mut db, "partition|job|output", |db| {
            let resolved: i64 = db.run(&format!("{everything}; {calls}")).lines().last().unwrap().parse().unwrap();
            assert!(resolved < 40 * 300, "{resolved} after {statistics}");
        });
        assert!(read < 50 * 3300, "{read} after {statistics}");
    }
}

#[test]
fn a_page_reads_only_the_rejects_of_its_keys_and_a_partitions_end_only_its_own() {
    let mut db = rejecting(r#", "replace": ["shop"]"#);
    let run = start(&mut db);
    let (mut token, other) = (claim(&mut db, run), claim(&mut db, run));
    for page in 0..12 {
        let records = bad_records(page * 200..page * 200 + 200).to_string();
        let read = rows_read(&mut db, "reject", |db| token = apply(db, &token, &records, ", '1'"));
        assert!(read < 50, "page {page} read {read}");
    }
    let read = rows_read(&mut db, "reject", |db| drop(apply(db, &other, r#"[{"id": -1}]"#, ", last => true")));
    assert!(read < 50, "{read}");
    let retry = "SELECT retried FROM intake.retry_rejects('j', NULL, 10)";
    let read = rows_read(&mut db, "reject", |db| assert_eq!(db.run(retry), "10"));
    assert!(read < 200, "{read}");
}

#[test]
fn a_reject_that_comes_again_is_stored_once_and_belongs_to_the_newest_run() {
    let mut db = rejecting(r#", "replace": ["shop"]"#);
    db.run(r#"SELECT intake.define_partitions('j', '["a"]')"#);
    let rejects = "SELECT count(*), count(*) FILTER (WHERE open), min(run) FILTER (WHERE open) FROM intake.rejects";
    let mut records = Vec::from_iter(
        bad_records(0..100).as_array().unwrap().iter().cloned().chain([json!({"n": 1}), json!({"n": 1})]),
    );
    for run in 1..4 {
        read_page(&mut db, json!(records), "");
        assert_eq!(db.run(rejects), format!("102|102|{run}"));
    }
    records[0]["n"] = "more".into();
    records[1]["n"] = 1.into();
    records.pop();
    read_page(&mut db, json!(records), "");
    assert_eq!(db.run(rejects), "103|100|4");
}

#[test]
fn a_page_with_seventy_children_keeps_fewer_transaction_ids_than_slow_the_service() {
    let mut db = defined(r#"{"on_bad_record": "reject"}"#);
    for child in 0..70 {
        db.run(&format!(
            r#"CREATE TABLE c{child} (t bigint, no int, v int CHECK (v > 0), PRIMARY KEY (t, no));
            SELECT intake.define_child('j', 'c{child}', 'c{child}', '/lines', '{{"t": "id"}}')"#
        ));
    }
    let rows = String::from_iter((0..70).map(|child| format!(" UNION ALL SELECT xmin::text, no, v FROM c{child}")));
    for (lines, stored) in [(json!([[1, 1], [2, 1]]), "{1:1,2:1}"), (json!([[2, 2], [3, -1], [4, 1]]), "{2:2,4:1}")] {
        let lines = Vec::from_iter(lines.as_array().unwrap().iter().map(|line| json!({"no": line[0], "v": line[1]})));
        assert_eq!(read_page(&mut db, json!([{"id": 1, "lines": lines}]), ""), "completed");
        let found = format!(
            "SELECT count(DISTINCT x) < 64, count(*), array_agg(DISTINCT no || ':' || v) FROM ({}) r(x, no, v)",
            &rows[11..]
        );
        assert_eq!(db.run(&found), format!("t|140|{stored}"));
    }
    assert_eq!(db.number("SELECT count(*) FROM intake.rejects"), 70);
}

/// The trigger stands in for TimescaleDB's limit on the rows that a transaction may decompress.
#[test]
fn a_page_that_is_over_a_limit_of_the_servers_is_written_in_smaller_parts() {
    let limited =
        "CREATE TABLE counted (xact xid8); CREATE FUNCTION limited() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO counted VALUES (pg_current_xact_id());
            IF (SELECT count(*) FROM counted WHERE xact = pg_current_xact_id()) > 30 THEN
                RAISE configuration_limit_exceeded;
            END IF;
            RETURN NEW;
        END $$; CREATE TRIGGER limited BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION limited()";
    saying(&(items::TABLE.to_owned() + limited), "", items::records(0..200)).run(0).says("200 inserted");
}

#[test]
fn a_download_that_never_ends_is_ended_once() {
    let site = Site::new(|_| {
        Reply::streamed(|out| {
            loop {
                out.write_all("1,a\n".repeat(1000).as_bytes())?
            }
        })
    });
    for format in ["csv", "jsonl"] {
        let (_db, driver) =
            crate::sources::bare(&site, &format!("reply = {{ format = '{format}', max_download = '1 MiB' }}"));
        driver.run(&["run"]).exits(1).says("reply.max_download");
        assert_eq!(site.take_requests().len(), 1);
    }
}
