use intake_tests::cluster::{Cluster, succeed};
use intake_tests::database::Session;
use intake_tests::driver::Driver;
use intake_tests::eventually;
use intake_tests::sites::items;

use super::assert_drivers_hold_nothing;
use crate::before_insert;
use crate::jobs::access::with_level;
use crate::jobs::{apply, claim, finish, start};

/// Applies one page, and gives the reason of the pause after it.
fn pause_reason(session: &mut Session) -> String {
    let run = start(session);
    let token = claim(session, run);
    apply(session, &token, &items::records([fastrand::usize(..1 << 40)]).to_string(), ", last => true");
    finish(session, run);
    session.run(&format!(
        "SELECT pause_reason FROM intake.pages WHERE run = {run} AND (pause > '0') = (pause_reason IS NOT NULL)"
    ))
}

#[test]
fn only_strain_brings_a_pause_and_an_unreadable_signal_is_not_idleness() {
    let cluster = Cluster::start();
    let mut db = cluster.database(items::TABLE);
    let (role, mut collector) = with_level(&mut db, "collector", "operator");
    db.run(&format!("GRANT ALL ON t TO {role}"));
    collector.run(r#"SELECT intake.define_job('j', 't', settings => '{"slow_page": "never"}')"#);
    assert_eq!(pause_reason(&mut collector), "this role cannot see other sessions");
    db.run(&format!("GRANT pg_read_all_stats TO {role}"));
    eventually("an idle database means no pause", || pause_reason(&mut collector).is_empty());

    let mut service = db.connect();
    db.run("SELECT pg_advisory_lock(1)");
    let busy = std::thread::spawn(move || service.run("SELECT pg_advisory_xact_lock(1)"));
    db.until("SELECT count(*) FROM pg_locks WHERE NOT granted", "1");
    assert_eq!(pause_reason(&mut collector), "other sessions are busy");
    db.run("SELECT pg_advisory_unlock(1)");
    busy.join().unwrap();

    let mut service = db.connect();
    collector.run("BEGIN; LOCK t");
    let blocked = std::thread::spawn(move || service.run("SELECT count(*) FROM t"));
    db.until("SELECT count(*) FROM pg_locks WHERE NOT granted", "1");
    assert_eq!(pause_reason(&mut collector), "the page blocked other sessions");
    collector.run("COMMIT");
    blocked.join().unwrap();

    let run = start(&mut collector);
    collector.run(&format!(
        "SELECT intake.record_probe({run}, 'detail', l) FROM unnest('{{100ms,110ms,90ms,400ms}}'::interval[]) l"
    ));
    let token = claim(&mut collector, run);
    apply(&mut collector, &token, r#"[{"id": 1}]"#, "");
    assert_eq!(
        db.run(&format!("SELECT pause_reason, pause > took * 4 FROM intake.pages WHERE run = {run}")),
        "the service is slower than usual|t"
    );
}

#[test]
fn a_lagging_replica_brings_a_pause_and_can_read_the_views() {
    let cluster = Cluster::start();
    let mut db = cluster.database(&format!(
        r#"{} SELECT intake.define_job('j', 't', settings => '{{"replica_lag": "100ms", "slow_page": "never", "pause_max": "200ms"}}')"#,
        items::TABLE
    ));
    succeed(cluster.command("pg_basebackup").args(["-D", "replica", "-R", "-N", "-c", "fast", "-d", &db.url()]));
    let port = intake_tests::cluster::free_port();
    let control = |arguments: &[&str]| {
        succeed(cluster.command("pg_ctl").args(["-D", "replica", "-l", "replica.log", "-w"]).args(arguments))
    };
    control(&["start", "-o", &format!("-p {port} -c recovery_min_apply_delay=500ms")]);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        eventually("the lag is noticed", || pause_reason(&mut db) == "a replica lags");
        start(&mut db);
        let mut replica =
            Session::connect(&format!("{} port={port}", db.url().replace(&format!("port={}", cluster.port), "")));
        replica.until("SELECT last_outcome FROM intake.backlog", "running");
    }));
    control(&["stop", "-m", "immediate"]);
    outcome.unwrap();
}

#[test]
fn a_pause_belongs_to_the_permit_and_holds_nothing() {
    let site = items::site(20);
    let mut db = intake_tests::database::Database::new(&format!(
        "{} CREATE TABLE u (LIKE t INCLUDING ALL); {}",
        items::TABLE,
        before_insert("t", "PERFORM pg_sleep(0.05)")
    ));
    let driver =
        Driver::new(&db, &(items::job("t", &site, "settings.slow_page = '10ms'") + &items::job("u", &site, "")));
    // A clock that stands still keeps the pause open.
    let now = db.run("SELECT now()");
    db.run(&format!(
        "CREATE OR REPLACE FUNCTION intake._now() RETURNS timestamptz LANGUAGE sql RETURN timestamptz '{now}'"
    ));
    let slow = driver.start(&["run", "t"]);
    db.until("SELECT paused_until IS NOT NULL, holder FROM intake.permits", "t|");
    let other = driver.start(&["run", "u"]);
    db.until("SELECT waiters FROM intake.permits", "2");
    assert_drivers_hold_nothing(&mut db);
    assert_eq!(
        db.run("SELECT intake.acquire_permit(), intake.release_permit(), (SELECT count(*) FROM t), count(*) FROM u"),
        "f|f|10|0"
    );
    db.set_clock("clock_timestamp()");
    slow.finish().exits(0);
    other.finish().exits(0);
}
