//! Cases: telling a vanished record from a failed request.

mod corrections;
mod crawl;
mod pages;
mod returns;
mod rows;
mod status_check;
mod transitions;
mod wordings;

use intake_tests::database::{Database, Session};

use crate::jobs::{apply, claim, finish, start};

const LABELS: &str = r#"{"active": "진행", "vanished": "소멸", "withdrawn": "취하", "postponed": "변경", "retired": "소멸", "sold": "매각"}"#;

fn track(settings: &str) -> String {
    format!(
        "SELECT intake.define_job('j', 'lots'); SELECT intake.track_cases('j', '{{court,no}}', 'status', 'due', '{LABELS}', '{settings}');"
    )
}

/// On the first of March, case 1 has two lots and case 2 one, all due on the tenth.
fn tracked(settings: &str) -> Database {
    let mut db = Database::new(&format!(
        "CREATE TABLE lots (court text DEFAULT 'c', no int, lot int, due date, status text DEFAULT '진행', note text, PRIMARY KEY (court, no, lot));
         INSERT INTO lots VALUES ('c', 1, 1, '2026-03-10', '진행'), ('c', 1, 2, '2026-03-10', '유찰'), ('c', 2, 1, '2026-03-10', '진행'); {}",
        track(settings)
    ));
    db.set_clock("timestamptz '2026-03-01 09:00'");
    db
}

/// The case's state, then the label of each lot.
fn case(session: &mut Session, no: usize) -> String {
    session.run(&format!(
        "SELECT (SELECT state FROM intake.cases WHERE case_key = '{{c,{no}}}') || ' ' || string_agg(status, ' ' ORDER BY lot) FROM lots WHERE (court, no) = ('c', {no})"
    ))
}

fn observe(session: &mut Session, no: usize, evidence: &str) -> String {
    session
        .run(&format!("SELECT concat_ws(' ', state, note) FROM intake.observe_case('j', '{{c,{no}}}', '{evidence}')"))
}

fn correct(session: &mut Session, no: usize, text: &str, day: &str) -> String {
    session.run(&format!(
        "SELECT concat_ws(' ', state, note) FROM intake.apply_correction('j', '{{c,{no}}}', '{text}', '2026-{day}')"
    ))
}

fn vanish(db: &mut Database, no: usize) {
    observe(db, no, "absent");
    db.advance_clock("4 hours");
    assert_eq!(observe(db, no, "absent"), "vanished");
}

/// A whole run of one page of (case, lot, due day, label). Gives its inserted, updated and unchanged.
fn page(session: &mut Session, lots: &[(usize, usize, &str, &str)]) -> String {
    let lot = |&(no, lot, due, status): &(usize, usize, &str, &str)| serde_json::json!({"court": "c", "no": no, "lot": lot, "due": format!("2026-{due}"), "status": status});
    let run = start(session);
    let token = claim(session, run);
    apply(session, &token, &lots.iter().map(lot).collect::<serde_json::Value>().to_string(), ", last => true");
    assert_eq!(finish(session, run), "completed");
    session.run(&format!("SELECT inserted, updated, unchanged FROM intake.runs WHERE id = {run}"))
}
