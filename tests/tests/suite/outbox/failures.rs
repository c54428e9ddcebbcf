use super::*;

fn fail_all(db: &mut Database, outcome: &str) -> String {
    db.advance_clock("1 hour");
    let (token, ids) = claim(db, "'s'");
    let failures: Vec<_> =
        ids.split(',').map(|id| format!(r#"{{"id": {id}, "outcome": "{outcome}", "error": "no"}}"#)).collect();
    settle(db, &token, "", &failures.join(","))
}

#[test]
fn a_refused_event_holds_back_only_its_key_until_it_is_replayed_or_discarded() {
    for (remedy, expected) in
        [("replay_dead_letters('s')", ["1", "3,5"]), ("discard_dead_letters('s', '{1}')", ["3,5", ""])]
    {
        let mut db = with_sink(r#"{"max_attempts": 2, "backoff": "1 min"}"#);
        emit(&mut db, "abab");
        let (token, _) = claim(&mut db, "'s'");
        db.refuses(
            &format!(r#"SELECT intake.settle_events('{token}', NULL, '[{{"id": 3}}]')"#),
            "22023",
            "event 1 is unsettled",
        );
        assert_eq!(settle(&mut db, &token, "2,4", r#"{"id": 1, "error": "too odd"}"#), "continue");
        emit(&mut db, "ab");
        assert_eq!([(); 2].map(|()| deliver(&mut db, "s")), ["6", ""]);
        assert_eq!(fail_all(&mut db, "refused"), "continue");
        assert_eq!(
            db.run("SELECT id, key, payload, attempts, error, waiting FROM intake.dead_letters"),
            "1|a|{}|2|no|2"
        );
        assert_eq!(db.run("SELECT backlog, held, dead, down FROM intake.outbox_status"), "3|3|1|f");
        assert_eq!(
            crate::jobs::access::with_level(&mut db, "r", "reader")
                .1
                .run("SELECT id, payload FROM intake.dead_letters"),
            "1|"
        );
        Driver::new(&db, "").run(&["status", "--check"]).exits(1).says("1 dead letter");
        Driver::new(&db, "").run(&["report"]).exits(0).says("<h2>Outbox</h2>");
        assert!(db.run("SELECT intake.metrics()").contains("intake_outbox_dead_letters{sink=\"s\"} 1"));
        db.advance_clock("1 year");
        assert_eq!(deliver(&mut db, "s"), "");
        assert_eq!(db.run(&format!("SELECT intake.{remedy}")), "1");
        assert_eq!([(); 2].map(|()| deliver(&mut db, "s")), expected);
        assert_eq!(db.run("TABLE intake._event; TABLE intake._held_lane"), "");
    }
}

#[test]
fn a_sink_that_is_down_costs_no_attempts_and_is_left_alone_for_a_while() {
    for outcome in ["unavailable", "failed"] {
        let mut db = with_sink(r#"{"max_attempts": 1, "backoff": "20s"}"#);
        emit(&mut db, "abca");
        for _ in 0..5 {
            assert_eq!(fail_all(&mut db, outcome), "wait");
        }
        emit(&mut db, "d");
        assert_eq!(deliver(&mut db, "s"), "");
        assert_eq!(db.run("SELECT dead, down, last_error FROM intake.outbox_status"), "0|t|no");
        db.advance_clock("1 hour");
        assert_eq!([(); 2].map(|()| deliver(&mut db, "s")), ["1,2,3,5", "4"]);
        assert_eq!(db.run("SELECT backlog, down FROM intake.outbox_status"), "0|f");
    }
}

#[test]
fn a_servers_error_over_one_key_is_that_events_fault() {
    let mut db = with_sink(r#"{"max_attempts": 3}"#);
    emit(&mut db, "a");
    assert_eq!([(); 3].map(|()| fail_all(&mut db, "failed")), ["continue"; 3]);
    assert_eq!(db.run("SELECT attempts FROM intake.dead_letters"), "3");
}
