//! Random transactions, claims and answers, held to the outbox's promises.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const SINKS: [(&str, &[&str]); 2] = [("s", &["x", "y"]), ("only_x", &["x"])];

#[test]
fn each_committed_event_reaches_each_of_its_sinks_once_and_in_its_keys_order() {
    let mut db = with_sink(r#"{"max_attempts": 2, "backoff": "1ms"}"#);
    db.run(r#"SELECT intake.define_sink('only_x', '{x}', '{"max_attempts": 2, "backoff": "1ms"}')"#);
    let mut random = fastrand::Rng::with_seed(23);
    // Each writer has keys of its own, as if it held their rows' locks.
    let mut writers: Vec<_> = (0..4).map(|_| (db.connect(), Vec::new())).collect();
    let (mut committed, mut received) = (BTreeSet::new(), [const { Vec::new() }; 2]);
    let mut consume = |db: &mut Database, random: &mut fastrand::Rng, sink: usize, is_reliable: bool| {
        let rows = db.run(&format!(
            "SELECT id, key, token FROM intake.claim_events('{}', {})",
            SINKS[sink].0,
            random.u8(1..9)
        ));
        let (mut delivered, mut failed, mut token) = (Vec::new(), BTreeMap::new(), "");
        for row in rows.lines().take(if is_reliable { 9 } else { random.usize(1..12) }) {
            let [id, key, given] = row.split('|').collect::<Vec<_>>()[..] else { unreachable!() };
            token = given;
            if !is_reliable && !failed.contains_key(key) && random.u8(..6) == 0 {
                let outcome = ["refused", "failed", "unavailable"][random.usize(..3)];
                failed.insert(key, format!(r#"{{"id": {id}, "outcome": "{outcome}"}}"#));
            } else if !failed.contains_key(key) {
                delivered.push(id);
                received[sink].push((key.to_owned(), id.parse::<i64>().unwrap()));
            }
        }
        if !token.is_empty() {
            settle(db, token, &delivered.join(","), &failed.into_values().collect::<Vec<_>>().join(","));
            db.run(&format!("SELECT intake.release_sink('{token}')"));
        }
    };
    for _ in 0..2500 {
        let (writer, sink) = (random.usize(..4), random.usize(..2));
        let (session, open) = &mut writers[writer];
        match random.u8(..20) {
            0..8 => {
                let (topic, key) = (["x", "y"][random.usize(..2)], format!("{writer}{}", random.u8(..3)));
                let begin = if open.is_empty() { "BEGIN;" } else { "" };
                open.push((
                    key.clone(),
                    session.number(&format!("{begin} SELECT intake.emit('{topic}', '{key}', NULL)")),
                    topic,
                ));
            }
            8..11 => {
                session.run("COMMIT");
                committed.extend(open.drain(..));
            }
            11 => {
                session.run("ROLLBACK");
                open.clear();
            }
            12 => drop(db.run(&format!("SELECT intake.replay_dead_letters('{}')", SINKS[sink].0))),
            _ => consume(&mut db, &mut random, sink, false),
        }
    }
    drop(writers);
    intake_tests::eventually("all is delivered", || {
        db.run("SELECT intake.replay_dead_letters(sink) FROM intake.outbox_status");
        db.advance_clock("1 minute");
        (0..2).for_each(|sink| consume(&mut db, &mut random, sink, true));
        db.run("SELECT count(*) FROM intake._event") == "0"
    });
    assert!(committed.len() > 500);
    for ((_, topics), mut received) in SINKS.into_iter().zip(received) {
        received.sort_by(|left, right| left.0.cmp(&right.0));
        let owed = committed.iter().filter(|event| topics.contains(&event.2)).map(|(key, id, _)| (key.clone(), *id));
        assert_eq!(received, owed.collect::<Vec<_>>());
    }
}
