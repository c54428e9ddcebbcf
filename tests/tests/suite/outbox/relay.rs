use std::collections::BTreeSet;

use intake_tests::cluster::Cluster;
use intake_tests::eventually;
use intake_tests::http::{Reply, Switch};
use serde_json::json;

use super::*;

const BACKLOG: &str = "SELECT backlog FROM intake.outbox_status WHERE sink = 's'";

fn emit_many(db: &mut Session, events: usize, keys: usize) {
    db.run(&format!("SELECT intake.emit('t', (n % {keys})::text, to_jsonb(n)) FROM generate_series(1, {events}) n"));
}

#[test]
fn an_event_arrives_as_a_signed_cloud_event_with_every_digit() {
    let (mut db, sink) = (numbered(""), Receiver::accepting());
    db.run(r#"SELECT intake.emit('order.paid', '주문 "7"', '{"amount": 12345678901234567890.10}'), intake.emit('order.paid', NULL, NULL)"#);
    let relay = Driver::new(&db, &sink.relay("s", "concurrency = 1")).start(&["relay"]);
    db.until(BACKLOG, "0");
    relay.signal("TERM");
    assert!(!relay.finish().exits(0).output().contains(&receiver::SECRET[6..]));
    let [keyed, bare] = &sink.site.requests()[..] else { panic!() };
    assert!(
        keyed.body.contains("12345678901234567890.10")
            && keyed.header("content-type").unwrap().starts_with("application/cloudevents+json")
    );
    let mut event = keyed.json();
    assert!(
        event["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().is_ok() && event["data"].take().is_object()
    );
    assert_eq!(
        event,
        json!({"specversion": "1.0", "id": "1", "source": "urn:pg-intake", "type": "order.paid", "subject": "주문 \"7\"", "partitionkey": "주문 \"7\"",
            "datacontenttype": "application/json", "time": null, "data": null})
    );
    assert_eq!((sink.ids(), bare.json().get("subject")), (vec![1, 2], None));
}

#[test]
fn keys_go_in_parallel_and_in_order_over_two_connections_with_no_transaction() {
    let (mut db, stalls) = (numbered(""), Switch::on());
    let (sink, other) = (Receiver::stalling(&stalls), Receiver::accepting());
    emit_many(&mut db, 3000, 20);
    let relay = Driver::new(&db, &(sink.relay("s", "") + &other.relay("other", ""))).start(&["relay"]);
    eventually("twenty keys are being sent", || sink.site.requests().len() == 20);
    db.until(
        "SELECT count(*), count(xact_start), count(backend_xmin) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg-intake'",
        "2|0|0",
    );
    db.until("SELECT backlog FROM intake.outbox_status ORDER BY sink", "0\n3000");
    stalls.set(false);
    db.until("SELECT count(*) FROM intake._event", "0");
    for mut ids in [sink.ids(), other.ids()] {
        ids.sort_by_key(|id| id % 20);
        assert!(ids.len() == 3000 && ids.is_sorted_by(|left, right| (left % 20, left) < (right % 20, right)));
    }
    relay.signal("INT");
    relay.finish().exits(0);
}

#[test]
fn a_standby_takes_over_from_a_killed_or_frozen_relay_and_repeats_only_what_was_in_flight() {
    for signal in ["KILL", "STOP"] {
        let (mut db, stalls) = (numbered(""), Switch::default());
        let sink = Receiver::stalling(&stalls);
        let driver = Driver::new(&db, &sink.relay("s", "concurrency = 8\nsettings.lease = '3s'"));
        let first = driver.start(&["relay"]);
        emit_many(&mut db, 100, 50);
        db.until(BACKLOG, "0");
        let _standby = driver.start(&["relay"]);
        db.until("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '%intake.acquire' || '_sink(%'", "1");
        stalls.set(true);
        emit_many(&mut db, 100, 50);
        eventually("eight are being sent", || sink.site.requests().len() == 108);
        first.signal(signal);
        stalls.set(false);
        db.until(BACKLOG, "0");
        assert_eq!((sink.ids().len(), BTreeSet::from_iter(sink.ids()).len()), (208, 200));
    }
}

#[test]
fn a_clean_stop_finishes_its_sends_and_nothing_is_repeated() {
    let (mut db, stalls) = (numbered(""), Switch::on());
    let sink = Receiver::stalling(&stalls);
    emit_many(&mut db, 900, 900);
    let driver = Driver::new(&db, &sink.relay("s", ""));
    let relay = driver.start(&["relay"]);
    eventually("it sends", || sink.site.requests().len() == 64);
    relay.signal("TERM");
    stalls.set(false);
    relay.finish().exits(0);
    assert_eq!(
        db.run("SELECT delivered, in_flight, relay FROM intake.outbox_status"),
        format!("{}|0|", sink.ids().len())
    );
    let _again = driver.start(&["relay"]);
    db.until(BACKLOG, "0");
    assert_eq!(sink.ids().len(), 900);
}

#[test]
fn a_refusal_holds_back_its_key_and_an_outage_or_a_redirect_costs_nothing() {
    let (mut db, is_down) = (numbered(""), Switch::on());
    let down = is_down.clone();
    let sink = Receiver::new(move |request| match request.json()["id"].as_str().unwrap() {
        "2" if down.is_on() => Reply::new(302, "").header("Location", "/elsewhere"),
        _ if down.is_on() => Reply::new(503, ""),
        "1" => Reply::new(422, format!("no, {}", receiver::SECRET)),
        "3" => Reply::new(200, "this is not gzip").header("Content-Encoding", "gzip"),
        _ => Reply::new(204, ""),
    });
    emit_many(&mut db, 30, 3);
    let _relay =
        Driver::new(&db, &sink.relay("s", "settings = { max_attempts = 2, backoff = '5ms' }")).start(&["relay"]);
    eventually("it has tried often", || sink.site.requests().len() > 12);
    assert_eq!(db.run("SELECT backlog, dead, down FROM intake.outbox_status"), "30|0|t");
    is_down.set(false);
    db.until("SELECT backlog, dead FROM intake.outbox_status", "10|1");
    assert_eq!(db.run("SELECT id, attempts, error, waiting FROM intake.dead_letters"), "1|2|HTTP 422 no, <secret>|9");
    assert!(sink.ids().iter().all(|&id| id == 1 || id % 3 != 1));
    db.run("SELECT intake.discard_dead_letters('s', '{1}')");
    db.until("SELECT backlog, delivered FROM intake.outbox_status", "0|29");
}

#[test]
fn it_connects_again_after_the_database_has_crashed() {
    let (cluster, sink) = (Cluster::start(), Receiver::accepting());
    let mut db = cluster.database("");
    let _relay = Driver::new(&db, &sink.relay("s", "")).start(&["relay"]);
    db.until(BACKLOG, "0");
    emit_many(&mut db, 2000, 100);
    cluster.control(&["restart", "-m", "immediate"]);
    db.reconnect();
    emit_many(&mut db, 10, 100);
    db.until(BACKLOG, "0");
    assert_eq!(BTreeSet::from_iter(sink.ids()).len(), 2010);
}

#[test]
fn a_bad_configuration_is_named() {
    let db = numbered("");
    for (config, words) in [
        ("", "no [relay.NAME]"),
        ("relay.s.topics = ['t']", "either \"webhook\" or \"kafka\""),
        ("relay.s.webhook = { url = 'http://127.0.0.1:1', secret = 'not base64!' }", "must be base64"),
        ("relay.s.webhook = { url = '127.0.0.1', secret = 'AAAA' }", "webhook.url must begin"),
        ("relay.s.webhook = { url = 'http://127.0.0.1:1', secret = '${UNSET}' }", "UNSET is not set"),
        (
            "relay.s = { settings.backof = '1s', webhook = { url = 'http://127.0.0.1:1', secret = 'AAAA' } }",
            "\"backoff\"",
        ),
    ] {
        Driver::new(&db, config).run(&["relay"]).exits(2).says(words);
    }
}

#[test]
fn a_relay_that_freezes_while_a_large_claim_is_sent_to_it_is_replaced_after_its_lease() {
    let (mut db, sink) = (numbered(""), Receiver::accepting());
    let driver = Driver::new(&db, &sink.relay("s", "settings.lease = '3s'"));
    let frozen = driver.start(&["relay"]);
    db.until("SELECT relay IS NOT NULL FROM intake.outbox_status", "t");
    let state = |event: &str| {
        format!("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = '{event}'")
    };
    // The claim has been sent, and waits for this lock, when the relay freezes.
    let mut holder = db.connect();
    holder.run("BEGIN; LOCK intake._event; SELECT intake.emit('t', n::text, to_jsonb(repeat('x', 1000000))) FROM generate_series(1, 10) n");
    db.until(&state("relation"), "1");
    frozen.signal("STOP");
    holder.run("COMMIT");
    db.until(&state("ClientWrite"), "1");
    let name = db.name.clone();
    db.run(&format!("ALTER DATABASE {name} SET statement_timeout = '1500ms'"));
    let _standby = driver.start(&["relay"]);
    db.until(BACKLOG, "0");
    assert_eq!(sink.ids().len(), 10);
}

#[test]
fn copies_of_a_database_send_different_ids_and_a_repeat_keeps_its_own() {
    let sink = Receiver::accepting();
    let mut original = Database::new("SELECT intake.emit('before', NULL, '1')");
    let mut admin = Session::connect(&original.url().replace(&original.name, "postgres"));
    for copy in ["a", "b"] {
        *original = Session::connect(&original.url().replace(&original.name, "postgres"));
        admin.run(&format!("CREATE DATABASE {0}_{copy} TEMPLATE {0}", original.name));
        let name = format!("{}_{copy}", original.name);
        let mut db = Session::connect(&original.url().replace(&original.name, &name));
        db.run("SELECT intake.emit('after', NULL, '1')");
        let config = sink.relay("s", "concurrency = 1");
        let _relay = Driver::new(&original, &config).env("PGDATABASE", &name).start(&["relay"]);
        db.until(BACKLOG, "0");
    }
    let (ids, requests) = (sink.ids(), sink.site.requests());
    let sent = Vec::from_iter(requests.iter().map(|request| request.header("webhook-id")));
    assert!(ids[1] == ids[3] && sent[1] != sent[3] && sent[0] == sent[2], "{sent:?}");
}

#[test]
fn a_sink_whose_relay_starts_later_loses_nothing_and_belongs_to_that_relays_role() {
    let (mut db, [first, later]) = (numbered(""), [(); 2].map(|()| Receiver::accepting()));
    let roles = ["a", "b"].map(|name| (name, crate::jobs::access::with_level(&mut db, name, "operator").0));
    let config = first.relay("a", "") + &later.relay("b", "");
    for delivered in ["3", "6"] {
        emit_many(&mut db, 3, 3);
        for (name, role) in &roles {
            let _relay = Driver::new(&db, &config).env("PGUSER", role).start(&["relay", name]);
            db.until(&format!("SELECT delivered FROM intake.outbox_status WHERE sink = '{name}'"), delivered);
        }
    }
    assert_eq!(later.ids().len(), 6);
    Driver::new(&db, &config).env("PGUSER", &roles[0].1).run(&["relay", "b"]).exits(1).says("belongs to role");
}

#[test]
fn a_prefix_tells_the_ids_of_two_databases_apart() {
    let sink = Receiver::accepting();
    let config = |prefix: &str| sink.relay("s", "").replace("secret =", &format!("id_prefix = '{prefix}', secret ="));
    for prefix in ["eu_", "us-"] {
        let mut db = numbered("SELECT intake.emit('t', NULL, '1')");
        let _relay = Driver::new(&db, &config(prefix)).start(&["relay"]);
        db.until(BACKLOG, "0");
        Driver::new(&db, &config("a.b")).run(&["relay"]).exits(2).says("webhook.id_prefix");
    }
    let requests = sink.site.requests();
    assert_eq!(Vec::from_iter(requests.iter().filter_map(|request| request.header("webhook-id"))), ["eu_1", "us-1"]);
}

#[test]
fn a_receiver_that_refuses_everything_is_an_alert_about_the_secret_and_one_bad_event_is_not() {
    let is_wrong = Switch::on();
    let sink = Receiver::new({
        let is_wrong = is_wrong.clone();
        move |request| Reply::new(if is_wrong.is_on() || request.json()["data"] == 1 { 400 } else { 200 }, "no")
    });
    let mut db = numbered("");
    emit_many(&mut db, 5, 5);
    let _relay = Driver::new(&db, &sink.relay("s", "settings.max_attempts = 1")).start(&["relay"]);
    let alert = "SELECT severity, message FROM intake.alerts";
    let refused =
        r#"nothing is accepted: 5 key(s) were refused, such as with "HTTP 400 no"; check the secret and the address"#;
    db.until(alert, &format!("problem|5 dead letter(s) hold back their keys; {refused}"));
    is_wrong.set(false);
    db.run("SELECT intake.replay_dead_letters('s')");
    db.until(alert, "problem|1 dead letter(s) hold back their keys");
}
