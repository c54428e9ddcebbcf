//! Fields that come and go.

use super::*;

fn drift(db: &mut Session) -> String {
    db.run("SELECT string_agg(kind || ' ' || name, ', ' ORDER BY kind, name) FROM intake.drift")
}

#[test]
fn drift_stays_until_it_is_settled() {
    let mut db = defined(r#"{"flatten": true, "delete_when": {"gone": true}}"#);
    read_page(&mut db, json!([{"id": 1, "v": "a", "unwanted": 1}]), "");
    read_page(&mut db, json!([{"id": 1, "v": null, "unwanted": 1}, {"id": 2, "gone": true}]), "");
    assert_eq!(drift(&mut db), "");
    read_page(&mut db, json!([{"id": 1, "value": "a", "geo": {"lat": 1}, "rare": 1}]), "");
    read_page(&mut db, "[]", "");
    assert_eq!(drift(&mut db), "missing v, new geo, new rare, new value");
    assert_eq!(alerts(&mut db).lines().filter(|line| line.starts_with("notice|")).count(), 2);

    db.run("ALTER TABLE t ADD geo_lat int");
    assert_eq!(db.run("SELECT intake.accept_drift('j', 'rare')"), "1");
    read_page(&mut db, json!([{"id": 1, "v": "a", "rare": 1}]), "");
    assert_eq!(drift(&mut db), "new value");
    // It has now been seen to lack v at times.
    read_page(&mut db, json!([{"id": 1}]), "");
    assert_eq!(db.run("SELECT intake.accept_drift('j')"), "1");
    read_page(&mut db, json!([{"id": 1}]), "");
    read_page(&mut db, json!([{"id": 1, "value": "a", "unwanted": 1}]), "");
    assert_eq!(alerts(&mut db), "");
}

#[test]
fn drift_can_be_ignored_or_fail_the_page_before_it_writes() {
    let mut db = defined(r#"{"on_new_field": "ignore", "on_missing_field": "ignore"}"#);
    read_page(&mut db, items::records([1]), "");
    read_page(&mut db, json!([{"id": 1, "w": 1}]), "");
    assert_eq!(drift(&mut db), "");

    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"on_new_field": "fail", "on_missing_field": "fail"}')"#);
    for (records, words, accepted) in [
        (r#"[{"id": 2, "v": "", "w": 1}]"#, "field \"w\" is new", ", 'w'"),
        (r#"[{"id": 3}]"#, "feeds column \"v\"", ""),
    ] {
        read_page(&mut db, items::records([1]), "");
        db.run("SELECT intake.accept_drift('j')");
        read_page(&mut db, items::records([1]), "");
        let run = start(&mut db);
        let token = claim(&mut db, run);
        db.until("SELECT intake.lift_pause()", "f");
        db.refuses(&format!("SELECT intake.apply_page('{token}', '{records}')"), "42703", words);
        db.run(&format!("SELECT intake.accept_drift('j'{accepted})"));
        apply(&mut db, &token, records, ", last => true");
        assert_eq!(finish(&mut db, run), "completed");
    }
}

#[test]
fn a_childs_drift_names_its_table() {
    let mut db = defined("{}");
    db.run(r#"CREATE TABLE c (p int, id int, PRIMARY KEY (p, id)); SELECT intake.define_child('j', 'c', 'c', 'c', '{"p": "id"}')"#);
    read_page(&mut db, json!([{"id": 1, "c": [{"id": 1}]}]), "");
    let records = json!([{"id": 1, "c": [{"id": 1, "n": 2}]}]);
    read_page(&mut db, &records, "");
    assert_eq!(db.run("SELECT target, name FROM intake.drift"), "c|n");
    let children = r#"[{"table": "c", "records": "c", "parent": {"p": "id"}}]"#;
    let sql = db.run(&format!(
        "SELECT string_agg(sql, '') FROM intake.suggest_tables('t', '{records}', children => '{children}')"
    ));
    assert_eq!(sql, "ALTER TABLE c ADD COLUMN n bigint; -- 2");
}
