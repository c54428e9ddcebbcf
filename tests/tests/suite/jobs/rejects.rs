//! Open rejects, and trying them again.

use super::*;

fn picky(settings: &str) -> Database {
    Database::new(&format!(
        r#"CREATE TABLE t (id int PRIMARY KEY, v int, place int, shop text);
        SELECT intake.define_job('j', 't', settings => '{{"on_bad_record": "reject"{settings}}}')"#
    ))
}

fn open(db: &mut Session) -> String {
    db.run("SELECT string_agg(value, ' ' ORDER BY id) FROM intake.rejects WHERE open")
}

fn retry(db: &mut Session) -> String {
    db.run("SELECT retried, written, outdated, rejected FROM intake.retry_rejects('j')")
}

#[test]
fn a_reject_is_open_until_a_newer_record_has_its_key() {
    let mut db = picky(r#", "skip_when": {"test": true}"#);
    let records = json!([{"id": 1, "v": "a"}, {"id": 2, "v": "b"}, {"id": 3, "v": "c"}, {"id": 3, "v": 3}, {"id": 4, "v": "d"}, {"id": "e"}]);
    read_page(&mut db, records, "");
    assert_eq!(open(&mut db), "a b d e");
    read_page(&mut db, json!([{"id": 1, "v": 1}, {"id": 2, "v": "newer"}, {"id": "e"}]), "");
    assert_eq!(open(&mut db), "d e newer");
    assert_eq!(retry(&mut db), "3|0|0|3");

    db.run("ALTER TABLE t ALTER v TYPE text");
    assert_eq!(retry(&mut db), "3|2|0|1");
    assert_eq!(db.run("SELECT string_agg(v, ' ' ORDER BY id) FROM t"), "1 newer 3 d");
    assert_eq!(db.run("SELECT open_rejects FROM intake.backlog"), "1");
    assert_eq!(db.run("SELECT intake.discard_rejects('j', 1), intake.discard_rejects('j')"), "0|1");
    assert_eq!([retry(&mut db), alerts(&mut db)], ["0|0|0|0", ""]);
}

#[test]
fn once_the_key_has_changed_a_reject_overwrites_no_newer_row() {
    let mut db = picky("");
    read_page(&mut db, json!([{"id": "a", "v": 1}, {"id": "b", "v": 1}, {"id": 7, "v": "old"}]), "");
    db.run("ALTER TABLE t ALTER id TYPE text, ALTER v TYPE text");
    read_page(&mut db, json!([{"id": "a", "v": 2}, {"id": 7, "v": 2}]), "");
    assert_eq!([retry(&mut db), db.run("SELECT id, v FROM t ORDER BY id")], ["3|1|2|0", "7|2\na|2\nb|1"]);
}

#[test]
fn a_retry_has_the_records_place_and_its_pages_variables() {
    let mut db = picky("");
    let rules = r#"{"place": "$ordinal", "shop": {"variable": "shop"}}"#;
    db.run(&format!(
        r#"SELECT intake.define_job('j', 't', NULL, '{rules}', '{{"on_bad_record": "reject", "followup": true}}')"#
    ));
    let run = start(&mut db);
    let mut token = claim(&mut db, run);
    for (shop, first) in [("x", 0), ("y", 1500)] {
        let records: serde_json::Value = (first..first + 1500).map(|id| json!({"id": id, "v": "bad"})).collect();
        token = apply(&mut db, &token, &records.to_string(), &format!(r#", variables => '{{"shop": "{shop}"}}'"#));
    }
    finish(&mut db, run);
    db.run("ALTER TABLE t ALTER v TYPE text");

    let mut other = db.connect();
    other.until("SELECT intake.acquire_permit()", "t");
    db.refuses("SELECT intake.retry_rejects('j')", "55P03", "await_permit");
    assert_eq!(
        other.run("SELECT retried, last_id FROM intake.retry_rejects('j', 5, 10); SELECT intake.release_permit()"),
        "10|15\nt"
    );
    assert_eq!(retry(&mut db), "2990|2990|0|0");
    assert_eq!(db.run("SELECT shop, count(*) FROM t WHERE place = id + 1 GROUP BY 1 ORDER BY 1"), "x|1500\ny|1500");
    assert_eq!(db.run("SELECT followup_owed, (SELECT holder FROM intake.permits) FROM intake.backlog"), "t|");
}

#[test]
fn a_clash_is_not_written_over_the_record_that_it_clashed_with() {
    let mut db = picky(r#", "on_key_clash": "reject""#);
    read_page(&mut db, json!([{"id": 1, "v": 1}, {"id": 1, "v": 2}]), "");
    assert_eq!([retry(&mut db), db.run("SELECT v FROM t")], ["1|0|0|1", "1"]);
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)");
    assert_eq!([retry(&mut db), db.run("SELECT v FROM t ORDER BY v")], ["1|1|0|0", "1\n2"]);
}

#[test]
fn a_pass_that_replaces_closes_what_it_no_longer_lists() {
    let mut db = picky(r#", "replace": true"#);
    read_page(&mut db, json!([{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]), "");
    read_page(&mut db, "null", "");
    assert_eq!(open(&mut db), "a b");
    read_page(&mut db, json!([{"id": 2, "v": "b"}]), "");
    assert_eq!(open(&mut db), "b");
}
