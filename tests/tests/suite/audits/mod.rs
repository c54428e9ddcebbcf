//! Audits, and the failures of other crawlers.

mod boards;
mod lapses;

use intake_tests::database::{Database, literal};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use crate::checks::ping;
use crate::jobs::defined;

/// Gives listed, missing and unpublished.
pub fn audit(db: &mut Database, partition: &str, ids: impl IntoIterator<Item = usize>) -> String {
    let (partition, records) = (literal(partition), items::records(ids));
    db.run(&format!("SELECT listed, missing, unpublished FROM intake.record_audit('j', {partition}, '{records}')"))
}

const FAILURES: &str = "SELECT partition, kind, missing, unpublished, impact, resolved_at IS NOT NULL FROM intake.failures ORDER BY 1, failed_at";

fn stored(settings: &str, ids: &str) -> Database {
    let mut db = defined(settings);
    db.run(&format!("INSERT INTO t SELECT unnest('{{{ids}}}'::int[]), 'shown'"));
    db
}

#[test]
fn no_audit_is_unknown_and_so_is_a_clean_one_older_than_the_failure() {
    let mut db = stored("{}", "1,2");
    audit(&mut db, "early", 1..=2);
    audit(&mut db, "early loss", 1..=3);
    audit(&mut db, "sound", 1..=2);
    db.run("SELECT intake.report('j', p, 'timeout') FROM unnest('{never,early,early loss,clean,lost}'::text[]) p");
    audit(&mut db, "clean", 1..=2);
    audit(&mut db, "lost", 1..=5);
    audit(&mut db, "silent", [9]);
    assert_eq!(
        db.run(FAILURES),
        "clean|timeout|0|0|none|f\nearly|timeout|||unknown|f\nearly loss|timeout|1|0|loss|f\nlost|timeout|3|0|loss|f\nnever|timeout|||unknown|f\nsilent||1|0|loss|f"
    );
    assert_eq!(
        db.run("SELECT severity, message FROM intake.alerts LIMIT 1"),
        "problem|5 missing and 0 unpublished in 3 partition(s); 5 of 7 have a current audit"
    );
    assert_eq!(db.run("SELECT severity FROM intake.alerts"), "problem\nunknown\nnotice");
    assert_eq!(db.run("SELECT partitions, failed FROM intake.backlog"), "7|5");
}

#[test]
fn a_retry_resolves_the_failure_and_leaves_the_audit_as_it_was() {
    let mut db = stored("{}", "1");
    db.run("SELECT intake.report('j', 'a', 'parse', 'no list')");
    audit(&mut db, "a", 1..=2);
    db.run("INSERT INTO t VALUES (2); SELECT intake.report('j', 'a')");
    assert_eq!(db.run(FAILURES), "a|parse|1|0|loss|t");
    assert_eq!(db.run("SELECT unfinished, last_completed_at IS NOT NULL FROM intake.backlog"), "0|t");
    audit(&mut db, "a", 1..=2);
    assert_eq!(db.run(FAILURES), "a|parse|0|0|none|t");
    assert_eq!(db.run("TABLE intake.open_failures; TABLE intake.alerts; TABLE intake.lost_keys"), "");
    assert_eq!(db.run("SELECT missing, newest FROM intake.audits ORDER BY audited_at"), "1|f\n0|t");
}

#[test]
fn keys_are_compared_once_each_in_their_own_type_whatever_else_is_wrong() {
    let mut db = stored(r#"{"on_key_clash": "reject"}"#, "7,1000");
    db.run("ALTER TABLE t ADD due date");
    let records = r#"[{"id": "007", "due": "soon"}, {"id": 7, "v": "x"}, {"ID": "1,000"}, {"id": 9007199254740993}, {"id": "9007199254740993"}]"#;
    assert_eq!(db.run(&format!("SELECT * FROM intake.record_audit('j', 'a', '{records}', 2)")), "3|1|0|0|0|");
    assert_eq!(db.run("SELECT loss, key FROM intake.lost_keys"), r#"missing|{"id": 9007199254740993}"#);
    db.refuses(r#"SELECT intake.record_audit('j', 'b', '[{"id": "pinned"}]')"#, "22P02", "pinned");
    db.refuses("SELECT intake.record_audit('j', 'b', '<html>')", "22P02", "JSON array");
    assert_eq!(db.run("SELECT partition, depth FROM intake.audits"), "a|2");

    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"on_bad_record": "reject"}'), intake.report('j', 'b', 'x')"#);
    assert_eq!(db.run(r#"SELECT * FROM intake.record_audit('j', 'b', '[{"id": 7}, {"id": "pinned"}]')"#), "1|0|0|1|0|");
    assert_eq!(db.run("SELECT impact FROM intake.failures WHERE partition = 'b'"), "unknown");
}

#[test]
fn scope_and_published_say_which_rows_count() {
    let mut db = Database::new(
        "CREATE SCHEMA app; CREATE TYPE app.state AS ENUM ('draft', 'live', 'pinned');
         CREATE TABLE t (id bigint PRIMARY KEY, board text, state app.state, deleted_on date);
         INSERT INTO t VALUES (1, 'it''s', 'live', NULL), (2, 'it''s', 'pinned', '2026-01-01'), (3, 'it''s', 'draft', NULL), (4, 'other', 'live', NULL), (5, 'it''s', NULL, NULL);
         CREATE VIEW app.shown AS SELECT id FROM t WHERE state = 'draft'; SET search_path = public, app",
    );
    for (settings, expected) in [
        ("{}", "6|1|0"),
        (r#"{"audit_scope": "board"}"#, "6|2|0"),
        (r#"{"audit_scope": {"board": "{partition}"}, "audit_published": {"state": ["live", "pinned"]}}"#, "6|2|2"),
        (r#"{"audit_published": {"state": ["live", "pinned"], "deleted_on": null}}"#, "6|1|3"),
        (r#"{"audit_published": "shown"}"#, "6|1|4"),
    ] {
        db.run(&format!("SELECT intake.define_job('j', 't', settings => '{settings}')"));
        assert_eq!(audit(&mut db, "it's", 1..=6), expected, "{settings}");
    }
    for (settings, code, words) in [
        (r#"{"audit_published": "true) OR (true"}"#, "42", ""),
        (r#"{"audit_published": "state"}"#, "42P01", "which is no view"),
        (r#"{"audit_scope": {"bord": 1}}"#, "42703", "\"bord\""),
        (r#"{"audit_scope": {"board": "{partition.x}"}}"#, "42704", "{partition.x}"),
    ] {
        db.run(&format!("SELECT intake.define_job('j', 't', settings => '{settings}')"));
        let error = db.error("SELECT intake.record_audit('j', 'a', '[]')");
        assert!(error.code().code().starts_with(code) && error.message().contains(words), "{error}");
    }
}

#[test]
fn the_three_figures_leave_out_what_is_not_known() {
    let mut db = stored("{}", "1");
    for (site, results) in [("a", "ok timeout problem"), ("b", "timeout timeout ok"), ("c", "problem timeout")] {
        results.split(' ').for_each(|result| ping(&mut db, site, result));
    }
    db.run("SELECT intake.report('j', p, k) FROM (VALUES ('a', 'timeout'), ('b', 'timeout'), ('c', 'timeout'), ('d', 'parse')) f(p, k)");
    audit(&mut db, "a", [2]);
    audit(&mut db, "a", [1]);
    audit(&mut db, "b", [1]);
    let figures = "SELECT figure, kind, part, whole, share, unknown FROM intake.figures WHERE period = '1 day'";
    assert_eq!(
        db.run(figures),
        "timeouts_confirmed||1|3|0.3333|1\nfailures_with_loss|parse|0|0||1\nfailures_with_loss|timeout|1|2|0.5000|1\nfailures_unaudited||2|4|0.5000|0"
    );
    db.advance_clock("2 days");
    assert_eq!(db.run(figures), "timeouts_confirmed||0|0||0\nfailures_unaudited||0|0||0");
}

#[test]
fn a_job_with_no_table_keeps_what_is_reported() {
    let mut db = Database::new(
        "SELECT intake.define_job('j', NULL); SELECT intake.report('j', 'a', 'timeout'); SELECT intake.define_job('j', NULL)",
    );
    assert_eq!(db.run("SELECT partition, state, last_failure FROM intake.partitions"), "a|failed|timeout");
    db.refuses("SELECT intake.record_audit('j', 'a', '[]')", "55000", "no table");
    db.refuses("SELECT intake.report('k', 'a')", "42704", "does not exist");
}

#[test]
fn a_repair_reads_the_partitions_with_loss_from_their_start_worst_first() {
    let site = Site::new(|request| {
        let first = request.number("part") * 100;
        Reply::json(items::records((first..first + 20).skip((request.number("page") - 1) * 10).take(10)))
    });
    let config = format!(
        "[jobs.t]\ntable = 't'\npartitions = [1, 2, 3]\nsettings.refresh_every = 'never'\naudit = {{}}
         request.url = '{}/?part={{partition}}&page={{page}}'\npaging.style = 'page'",
        site.url
    );
    let mut db = Database::new(items::TABLE);
    let driver = Driver::new(&db, &config);
    driver.run(&["run"]).exits(0);
    db.run("DELETE FROM t WHERE id IN (100, 301, 319)");
    driver.run(&["audit"]).exits(0).says("t 3: 20 listed, 2 missing");
    driver.run(&["status", "--check"]).exits(1).says("3 missing");
    site.take_requests();
    driver.run(&["run", "--repair"]).exits(0).says("3 inserted");
    assert_eq!(site.take_numbers("part"), [3, 3, 3, 1, 1, 1]);
    driver.run(&["audit"]).exits(0);
    driver.run(&["status", "--check"]).exits(0);
    driver.run(&["run", "--repair"]).exits(0).says("0 fetched");
}

#[test]
fn a_repair_does_not_hide_how_the_last_run_ended() {
    let mut db = defined("{}");
    let repair = r#"SELECT outcome FROM intake.finish_run(intake.start_run('j', '{"repair": true}'))"#;
    for outcome in ["deferred", "deferred", "deferred", "failed"] {
        db.run(&format!("SELECT intake.finish_run(intake.start_run('j'), '{outcome}', 'why')"));
        assert_eq!(db.run(repair), "completed");
    }
    assert_eq!(db.run("SELECT last_run, last_outcome, deferred_in_a_row FROM intake.backlog"), "7|failed|3");
    db.advance_clock("1 year");
    db.run("SELECT intake.prune()");
    assert_eq!(db.run("SELECT severity, message FROM intake.alerts"), "problem|run 7 is failed: why");
}

#[test]
fn an_audit_neither_adds_to_defined_partitions_nor_brings_one_back() {
    let mut db = defined("{}");
    db.run(r#"SELECT intake.define_partitions('j', '["a", "b"]'); SELECT intake.define_partitions('j', '["a"]')"#);
    audit(&mut db, "b", [1]);
    db.refuses("SELECT intake.record_audit('j', 'typo', '[]')", "42704", "no partition \"typo\"");
    assert_eq!(db.run("SELECT partition FROM intake.partitions"), "a");
}

#[test]
fn an_outage_past_the_total_leaves_an_audit_unmade() {
    // Two pages reach the total with one repeat, so the last key is on the third.
    let site = Site::new(|request| match request.number("page") {
        page @ (1 | 2) => {
            Reply::json(serde_json::json!({"items": items::records((page - 1) * 9 + 1..=page * 9 + 1), "total": 20}))
        }
        _ => Reply::new(503, ""),
    });
    let (mut db, driver) = crate::collector(&site, "");
    db.run("INSERT INTO t SELECT generate_series(1, 19)");
    driver.run(&["audit", "t"]).exits(1).says("no audit").says("HTTP 503");
    assert_eq!(db.run("SELECT unlisted FROM intake.audits WHERE newest"), "1");
}
