//! A job's changes go only to a sink whose owner can read the table.

use super::*;
use crate::host::before_each_row;
use crate::jobs::{defined, read_page};

/// Delivers what the sink can claim, and gives the keys.
fn deliver(session: &mut Session, sink: &str) -> String {
    let claimed = session
        .run(&format!("SELECT min(token), array_agg(id), string_agg(key, ' ') FROM intake.claim_events('{sink}')"));
    let [token, ids, keys] = claimed.split('|').collect::<Vec<_>>()[..] else { panic!("{claimed}") };
    if !ids.is_empty() {
        session.run(&format!("SELECT intake.settle_events('{token}', '{ids}')"));
    }
    keys.into()
}

const ALERTS: &str = "SELECT severity, name, message FROM intake.alerts WHERE subject = 'sink'";

#[test]
fn changes_stay_owed_until_the_owner_may_read_every_row_and_column_and_other_events_go_on() {
    let mut db = defined(r#"{"emit_changes": "t"}"#);
    let (role, mut operator) = with_level(&mut db, "other", "operator");
    operator.run("SELECT intake.define_sink('s')");
    db.run("SELECT intake.define_sink('own')");
    read_page(&mut db, items::records(1..4), "");
    db.run("SELECT intake.emit('t', 'app', '{}')");
    assert_eq!([deliver(&mut operator, "s"), deliver(&mut db, "own")], ["app", "1 2 3 app"]);
    read_page(&mut db, items::records(4..5), "");
    for grant in
        ["GRANT SELECT (id) ON t TO {role}", "GRANT SELECT (v) ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY"]
    {
        db.run(&grant.replace("{role}", &role));
        assert_eq!(deliver(&mut operator, "s"), "");
        assert!(operator.run(ALERTS).starts_with("problem|s|the changes of t are withheld"));
    }
    assert_eq!(deliver(&mut db, "own"), "4");
    db.run("SELECT intake.prune('-1 day')");
    assert_eq!(db.run("SELECT backlog FROM intake.outbox_status WHERE sink = 's'"), "4");
    db.run("ALTER TABLE t DISABLE ROW LEVEL SECURITY");
    assert_eq!([deliver(&mut operator, "s"), operator.run(ALERTS)], ["1 2 3 4", ""]);
    assert_eq!(db.number("SELECT count(*) FROM intake._event"), 0);
}

#[test]
fn changes_that_wait_when_the_right_goes_keep_their_order_and_none_comes_twice() {
    let mut db = defined(r#"{"emit_changes": "t"}"#);
    let (role, mut operator) = with_level(&mut db, "other", "operator");
    db.run(&format!("GRANT SELECT ON t TO {role}; SELECT intake.define_sink('idle')"));
    operator.run(r#"SELECT intake.define_sink('s', settings => '{"max_attempts": 1}')"#);
    read_page(&mut db, json!([{"id": 1, "v": "a"}]), "");
    operator.run(
        "SELECT intake.settle_events(token, '{}', jsonb_build_array(jsonb_build_object('id', id))) FROM intake.claim_events('s')",
    );
    read_page(&mut db, json!([{"id": 1, "v": "b"}, {"id": 2}]), "");
    assert_eq!(deliver(&mut operator, "s"), "2");
    db.run(&format!("REVOKE SELECT ON t FROM {role}"));
    assert_eq!(operator.run("SELECT key, payload FROM intake.dead_letters"), "(hidden)|");
    operator.run("SELECT intake.replay_dead_letters('s')");
    assert!(operator.run(ALERTS).contains("are withheld"));
    read_page(&mut db, json!([{"id": 1, "v": "c"}]), "");
    assert_eq!(
        [deliver(&mut operator, "s"), db.run("SELECT backlog FROM intake.outbox_status WHERE sink = 's'")],
        ["", "3"]
    );
    db.run(&format!("GRANT SELECT ON t TO {role}"));
    let values = "SELECT string_agg(payload #>> '{row,v}', ''), count(intake.settle_events(token, ARRAY[id])) FROM intake.claim_events('s')";
    assert_eq!([(); 3].map(|()| operator.run(values)), ["a|1", "bc|2", "|0"]);
}

#[test]
fn a_sink_that_gives_up_the_topic_is_owed_nothing_however_much_was_withheld() {
    let mut db = defined(r#"{"emit_changes": "t", "pause_max": 0}"#);
    let (_, mut operator) = with_level(&mut db, "other", "operator");
    operator.run("SELECT intake.define_sink('s', '{t,u}')");
    // Each change has a gap after it.
    db.run(&before_each_row("t", "PERFORM intake.emit('elsewhere', NULL, '1')"));
    read_page(&mut db, items::records(0..1500), "");
    let backlog = "SELECT backlog FROM intake.outbox_status WHERE sink = 's'";
    assert_eq!([deliver(&mut operator, "s"), db.run(backlog)], ["", "1500"]);
    operator.run("SELECT intake.define_sink('s', '{u}')");
    assert_eq!([deliver(&mut operator, "s"), db.run(backlog)], ["", "0"]);
    assert!(!operator.run(ALERTS).contains("withheld"));
}

#[test]
fn the_changes_of_a_table_that_is_gone_go_to_their_writer_and_to_readers_of_its_successor() {
    let mut db = Database::new(items::TABLE);
    let [(role, mut writer), (_, mut other)] = ["writer", "other"].map(|name| with_level(&mut db, name, "operator"));
    db.run(&format!("GRANT ALL ON t TO {role}"));
    writer.run(r#"SELECT intake.define_job('j', 't', settings => '{"emit_changes": "t"}'), intake.define_sink('own')"#);
    other.run("SELECT intake.define_sink('s')");
    read_page(&mut writer, items::records([1]), "");
    db.run("DROP TABLE t");
    assert_eq!([deliver(&mut writer, "own"), deliver(&mut other, "s")], ["1", ""]);
    assert!(other.run(ALERTS).contains("a table that is gone"));
    db.run(&format!("{} GRANT ALL ON t TO PUBLIC", items::TABLE));
    assert_eq!(deliver(&mut other, "s"), "");
    writer.run("SELECT intake.define_job('j', 't')");
    assert_eq!([deliver(&mut other, "s"), other.run(ALERTS)], ["1", ""]);
}
