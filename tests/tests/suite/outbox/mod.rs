//! The outbox: from SQL alone, and through the relay.

mod changes;
mod claims;
mod failures;
mod ids;
mod kafka;
mod model;
mod relay;

use intake_tests::database::{Database, Session};
use intake_tests::driver::Driver;
use intake_tests::sites::receiver::{self, Receiver};

/// With events that are numbered from 1.
fn numbered(schema: &str) -> Database {
    let mut db = Database::new("");
    db.use_small_event_ids();
    db.run(schema);
    db
}

/// With sink `s`, which takes every topic.
fn with_sink(settings: &str) -> Database {
    numbered(&format!("SELECT intake.define_sink('s', settings => '{settings}')"))
}

/// Emits an event for each of the keys, which are one letter each.
fn emit(session: &mut Session, keys: &str) {
    session.run(&format!("SELECT intake.emit('t', k, '{{}}') FROM regexp_split_to_table('{keys}', '') k"));
}

/// The token, and the ids with commas between.
fn claim(session: &mut Session, arguments: &str) -> (String, String) {
    let row =
        session.run(&format!("SELECT min(token), string_agg(id::text, ',') FROM intake.claim_events({arguments})"));
    row.split_once('|').map(|(token, ids)| (token.into(), ids.into())).unwrap()
}

fn settle(session: &mut Session, token: &str, ids: &str, failures: &str) -> String {
    session.run(&format!("SELECT action FROM intake.settle_events('{token}', '{{{ids}}}', '[{failures}]')"))
}

/// Delivers what the sink can claim, and gives the ids.
fn deliver(session: &mut Session, sink: &str) -> String {
    let (token, ids) = claim(session, &format!("'{sink}'"));
    if !ids.is_empty() {
        assert_eq!(settle(session, &token, &ids, ""), "continue");
    }
    ids
}
