//! `emit_changes`.

use super::*;
use crate::jobs::{self, apply, defined, start};

const EVENTS: &str =
    "SELECT key, payload ->> 'change', payload #>> '{row,v}' FROM intake._event ORDER BY id; DELETE FROM intake._event";

#[test]
fn a_page_emits_for_the_rows_that_it_wrote_as_they_were_stored() {
    let mut db = defined(r#"{"emit_changes": "it's \\ news", "on_bad_record": "reject", "replace": []}"#);
    db.run("ALTER TABLE t ADD CHECK (v <> 'bad'); INSERT INTO t VALUES (9, 'old');
        CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.v = 'skip' THEN RETURN NULL; ELSIF NEW.v = 'fail' THEN PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(9); END IF;
            NEW.v := replace(NEW.v, 'raw', 'edited'); RETURN NEW; END $$;
        CREATE TRIGGER edit BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION edit()");
    let run = start(&mut db);
    let mut token = jobs::claim(&mut db, run);
    token = apply(
        &mut db,
        &token,
        r#"[{"id": 1, "v": "a"}, {"id": 2, "v": "raw"}, {"id": 3, "v": "bad"}, {"id": 4, "v": "skip"}]"#,
        "",
    );
    assert_eq!(db.run("SELECT DISTINCT topic, payload ->> 'table' FROM intake._event"), r"it's \ news|public.t");
    assert_eq!(db.run(EVENTS), "1|insert|a\n2|insert|edited");
    token = apply(&mut db, &token, r#"[{"id": 1, "v": "a"}, {"id": 2, "v": "skip"}]"#, "");
    intake_tests::eventually("the page fails", || {
        db.attempt(&format!(
            r#"SELECT intake.apply_page('{token}', '[{{"id": 1, "v": "x"}}, {{"id": 5, "v": "fail"}}]')"#
        ))
        .is_err()
    });
    assert_eq!(db.run(EVENTS), "");
    apply(&mut db, &token, r#"[{"id": 1, "v": "b"}]"#, ", last => true");
    let token = jobs::claim(&mut db, run);
    apply(&mut db, &token, r#"[{"id": 1, "v": "b"}, {"id": 2, "v": "skip"}]"#, ", last => true");
    assert_eq!(db.run(EVENTS), "1|update|b\n9|delete|old");
}

#[test]
fn a_transition_emits_one_event_however_many_rows_the_case_has() {
    let mut db = Database::new(
        r#"CREATE TABLE lots (court text, no text, lot int, status text, due date, PRIMARY KEY (court, no, lot));
        INSERT INTO lots SELECT 'c', 'n', generate_series(1, 3), 'open', '2099-01-01';
        SELECT intake.define_job('j', 'lots', settings => '{"emit_changes": "lots"}');
        SELECT intake.track_cases('j', '{court,no}', 'status', 'due', '{"active": "open", "vanished": "gone"}', '{"confirm_after": 0}');
        SELECT intake.observe_case('j', '{c,n}', 'absent') FROM generate_series(1, 3)"#,
    );
    assert_eq!(
        db.run("SELECT topic, key, payload ->> 'change', payload ->> 'from_state', payload ->> 'to_state' FROM intake._event ORDER BY id"),
        "lots|c/n|transition|active|suspected\nlots|c/n|transition|suspected|vanished"
    );
}

#[test]
fn an_event_has_the_row_as_it_was_before_the_after_triggers() {
    let mut db = defined(r#"{"emit_changes": "t"}"#);
    db.run("CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE t SET v = 'later'; RETURN NULL; END $$;
        CREATE TRIGGER edit AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION edit()");
    jobs::read_page(&mut db, r#"[{"id": 1, "v": "a"}]"#, "");
    assert_eq!([db.run(EVENTS), db.run("SELECT v FROM t")], ["1|insert|a", "later"]);
}

#[test]
#[cfg_attr(not(has_debian_extensions), ignore = "needs PostGIS")]
fn a_value_that_has_no_json_is_given_as_its_text() {
    let mut db = Database::new(
        r#"CREATE EXTENSION postgis; CREATE TABLE t (id int PRIMARY KEY, v geometry, n numeric);
        SELECT intake.define_job('j', 't', settings => '{"emit_changes": "t", "replace": []}')"#,
    );
    jobs::read_page(
        &mut db,
        r#"[{"id": 1, "v": "POINT(1 2)"}, {"id": 2, "v": "CIRCULARSTRING(0 0,1 1,2 0)", "n": 1.50}]"#,
        "",
    );
    jobs::read_page(&mut db, r#"[{"id": 1, "v": "POINT(1 2)"}]"#, "");
    let events = "SELECT payload ->> 'change', payload #> '{row,n}', coalesce(payload #>> '{row,v,type}', ST_AsText((payload #>> '{row,v}')::geometry))
        FROM intake._event ORDER BY id";
    assert_eq!(
        db.run(events),
        "insert|null|Point\ninsert|1.50|CIRCULARSTRING(0 0,1 1,2 0)\ndelete|1.50|CIRCULARSTRING(0 0,1 1,2 0)"
    );
}
