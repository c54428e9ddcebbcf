use super::*;
use crate::jobs::access::with_level;

fn claims_without_writing(session: &mut Session) -> bool {
    session.run("BEGIN; SELECT intake.claim_events('s'); SELECT pg_current_xact_id_if_assigned() IS NULL; COMMIT")
        == "t"
}

#[test]
fn a_late_commit_is_delivered_a_rollback_is_not_and_neither_delays_the_others() {
    let mut db = with_sink("{}");
    let (mut late, mut undone) = (db.connect(), db.connect());
    for session in [&mut late, &mut undone] {
        session.run("BEGIN");
        emit(session, "a");
    }
    emit(&mut db, "bc");
    assert_eq!(deliver(&mut db, "s"), "3,4");
    undone.run("ROLLBACK");
    emit(&mut db, "d");
    assert_eq!([(); 3].map(|()| deliver(&mut db, "s")), ["5", "", ""]);
    late.run("COMMIT");
    assert_eq!([(); 2].map(|()| deliver(&mut db, "s")), ["1", ""]);
    assert_eq!(db.run("SELECT backlog, delivered FROM intake.outbox_status"), "0|4");
    // Nothing is left of the events or of the gap.
    assert_eq!(db.run("SELECT lower(pending), (SELECT count(*) FROM intake._event) FROM intake._cursor"), "6|0");
    assert!(claims_without_writing(&mut db));
}

/// A copy's tables have the same OIDs.
#[test]
fn an_open_emitter_in_a_copy_of_the_database_is_not_waited_for() {
    let mut db = with_sink("{}");
    let copy = format!("{}_copy", db.name);
    *db = Session::connect(&db.url().replace(&db.name, "postgres"));
    let create = format!("CREATE DATABASE {copy} TEMPLATE {}", db.name);
    db.run(&create);
    db.reconnect();
    let mut stranger = Session::connect(&db.url().replace(&db.name, &copy));
    stranger.run("BEGIN");
    emit(&mut stranger, "a");
    db.run("BEGIN");
    emit(&mut db, "a");
    db.run("ROLLBACK");
    emit(&mut db, "b");
    assert_eq!(deliver(&mut db, "s"), "2");
    assert_eq!(db.run("SELECT lower(pending) FROM intake._cursor"), "3");
    stranger.run("COMMIT");
    assert!(claims_without_writing(&mut db));
}

#[test]
fn a_claim_lapses_with_its_lease_and_its_token_is_then_fenced_off() {
    let mut db = with_sink(r#"{"lease": "1 min"}"#);
    emit(&mut db, "abc");
    let (old, ids) = claim(&mut db, "'s', 2");
    assert_eq!((&*ids, claim(&mut db.connect(), "'s'").1), ("1,2", String::new()));
    assert_eq!(db.run("SELECT intake.acquire_sink('s')"), "");
    assert_eq!(settle(&mut db.connect(), &old, "1,3", ""), "continue");
    db.advance_clock("2 minutes");
    let (new, ids) = claim(&mut db, "'s'");
    assert_eq!(ids, "2,3");
    assert_eq!(settle(&mut db, &old, "2", r#"{"id": 3}"#), "stale");
    db.refuses(&format!("SELECT intake.claim_events('s', 1, '{old}')"), "55000", "not current");
    assert_eq!(db.run("SELECT backlog, in_flight, held FROM intake.outbox_status"), "2|2|0");
    assert_eq!(db.run(&format!("SELECT intake.release_sink('{new}')")), "t");
    assert_eq!(deliver(&mut db, "s"), "2,3");
}

#[test]
fn each_sink_gets_its_topics_and_an_event_stays_until_all_have_it() {
    let mut db = numbered(
        "SELECT intake.emit(t, 'k', NULL) FROM unnest('{order.paid,order_paid,user,order.sent,other}'::text[]) t",
    );
    db.run("SELECT intake.define_sink('orders', '{order.*}'), intake.define_sink('mixed', '{order_paid,order.sent}')");
    assert_eq!(db.run("SELECT sink, backlog, topics FROM intake.outbox_status WHERE sink IS NULL"), "|2|{other,user}");
    let stored = "SELECT string_agg(id::text, ',' ORDER BY id) FROM intake._event";
    assert_eq!((deliver(&mut db, "orders"), db.run(stored)), ("1,4".into(), "2,3,4,5".into()));
    assert_eq!((deliver(&mut db, "mixed"), db.run(stored)), ("2,4".into(), "3,5".into()));
    db.run("SELECT intake.define_sink('mixed', '{user}'); SELECT intake.emit('user', NULL, NULL)");
    db.advance_clock("100 days");
    assert_eq!(db.run("SELECT deleted FROM intake.prune() WHERE history LIKE 'events%'"), "1");
    assert_eq!((deliver(&mut db, "mixed"), db.run(stored)), ("3,6".into(), String::new()));
}

#[test]
fn an_emitter_only_emits_and_bad_arguments_are_named() {
    let mut db = with_sink("{}");
    let ((_, mut emitter), (_, mut operator), (_, mut reader)) =
        (with_level(&mut db, "e", "emitter"), with_level(&mut db, "o", "operator"), with_level(&mut db, "r", "reader"));
    emitter.run("SELECT intake.emit('t', repeat('키', 100000), to_jsonb(array(SELECT md5(n::text) FROM generate_series(1, 9999) n)))");
    emitter.refuses("SELECT intake.claim_events('s')", "42501", "permission denied");
    emitter.refuses("TABLE intake.outbox_status", "42501", "permission denied");
    reader.refuses("SELECT intake.emit('t', 'k', '1')", "42501", "permission denied");
    for call in
        ["claim_events('s')", "define_sink('s')", "drop_sink('s')", "acquire_sink('s')", "replay_dead_letters('s')"]
    {
        operator.refuses(&format!("SELECT intake.{call}"), "42501", "belongs to role");
    }
    assert_eq!(db.run("SELECT length(key), jsonb_array_length(payload) FROM intake.claim_events('s')"), "100000|9999");
    for (call, code, words) in [
        ("SELECT intake.emit('', 'k', '1')", "22023", "topic"),
        ("SELECT intake.emit(NULL, 'k', '1')", "22004", "topic"),
        ("SET TRANSACTION READ ONLY; SELECT intake.emit('t', 'k', '1')", "25006", "read-only"),
        ("SELECT intake.claim_events('x')", "42704", "sink \"x\""),
        ("SELECT intake.settle_events('x', '{}')", "22023", "not a token"),
        ("SELECT intake.define_sink('s', '{}')", "22023", "topic"),
        (r#"SELECT intake.define_sink('s', NULL, '{"max_attempt": 1}')"#, "22023", "max_attempts"),
        ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT intake.claim_events('s')", "25000", "read committed"),
    ] {
        db.refuses(call, code, words);
    }
}

#[test]
fn a_claim_takes_what_fits_in_max_bytes_and_at_least_one_event() {
    let mut db = with_sink("{}");
    db.run("SELECT intake.emit('t', 'k', to_jsonb(repeat('x', n * 10000))) FROM unnest('{1,1,1,9,1}'::int[]) n");
    for expected in ["1,2", "3", "4", "5"] {
        let (token, ids) = claim(&mut db, "'s', max_bytes => 25000");
        assert_eq!([ids.as_str(), &settle(&mut db, &token, &ids, "")], [expected, "continue"]);
    }
}
