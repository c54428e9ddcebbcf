//! A job's changes go only to a sink whose owner can read the table.

use super::*;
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
        assert!(operator.run(ALERTS).starts_with("problem|s|its owner cannot read all of t"));
    }
    assert_eq!(deliver(&mut db, "own"), "4");
    db.run("SELECT intake.prune('-1 day')");
    assert_eq!(db.run("SELECT backlog FROM intake.outbox_status WHERE sink = 's'"), "4");
    db.run("ALTER TABLE t DISABLE ROW LEVEL SECURITY");
    assert_eq!([deliver(&mut operator, "s"), operator.run(ALERTS)], ["1 2 3 4", ""]);
    assert_eq!(db.number("SELECT count(*) FROM intake._event"), 0);
}

#[test]
fn a_change_that_was_refused_is_withheld_too_once_the_right_is_gone() {
    let mut db = defined(r#"{"emit_changes": "t"}"#);
    let (role, mut operator) = with_level(&mut db, "other", "operator");
    db.run(&format!("GRANT SELECT ON t TO {role}"));
    operator.run(r#"SELECT intake.define_sink('s', settings => '{"max_attempts": 1}')"#);
    read_page(&mut db, items::records([1]), "");
    operator.run("SELECT intake.settle_events(token, '{}', jsonb_build_array(jsonb_build_object('id', id))) FROM intake.claim_events('s')");
    db.run(&format!("REVOKE SELECT ON t FROM {role}"));
    assert_eq!(operator.run("SELECT key, payload FROM intake.dead_letters"), "(hidden)|");
    operator.run("SELECT intake.replay_dead_letters('s')");
    assert_eq!(deliver(&mut operator, "s"), "");
    db.run(&format!("GRANT SELECT ON t TO {role}"));
    assert_eq!([deliver(&mut operator, "s"), deliver(&mut operator, "s")], ["1", ""]);
}

#[test]
fn the_role_that_wrote_the_changes_gets_them_even_if_the_table_is_gone() {
    let mut db = Database::new(items::TABLE);
    let [(role, mut writer), (_, mut other)] = ["writer", "other"].map(|name| with_level(&mut db, name, "operator"));
    db.run(&format!("GRANT ALL ON t TO {role}"));
    writer.run(r#"SELECT intake.define_job('j', 't', settings => '{"emit_changes": "t"}'), intake.define_sink('own')"#);
    other.run("SELECT intake.define_sink('s')");
    read_page(&mut writer, items::records([1]), "");
    db.run("DROP TABLE t");
    assert_eq!([deliver(&mut writer, "own"), deliver(&mut other, "s")], ["1", ""]);
    assert!(other.run(ALERTS).contains("a table that is gone"));
}
