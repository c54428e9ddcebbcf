use std::process::{Child, Stdio};

use intake_tests::cluster::{Cluster, free_port};
use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::eventually;
use intake_tests::sites::items;

use crate::driver::collecting::stalling;
use crate::{before_insert, collector, last_run};

#[test]
fn a_holder_killed_in_a_long_statement_frees_the_permit() {
    let site = items::site(10);
    let (mut db, driver) = collector(&site, "settings = { exclusive = true, batch_timeout = '1h' }");
    db.run(&before_insert("t", "PERFORM pg_sleep(3600)"));
    let running = driver.start(&["run"]);
    db.until(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        "1",
    );
    running.signal("KILL");
    db.run("CALL intake.await_permit(timeout => '50s')");
    db.until("SELECT outcome FROM intake.runs", "abandoned");
}

#[test]
fn a_frozen_holder_loses_its_permit_and_its_claim_and_writes_nothing_when_it_thaws() {
    let (site, stall) = stalling();
    let (mut db, driver) = collector(&site, "settings = { exclusive = true, lease = '3s' }");
    let frozen = driver.start(&["run"]);
    db.until("SELECT count(*) FROM t", "20");
    db.until("SELECT outcome, clock_timestamp() > started_at + '4s' FROM intake.runs", "running|t");
    frozen.signal("STOP");
    stall.set(false);
    driver.run(&["run"]).exits(0).says("30 inserted");
    frozen.signal("CONT");
    frozen.finish().exits(1).says("connection");
    assert_eq!(db.run("SELECT outcome, fetched FROM intake.runs ORDER BY id"), "abandoned|20\ncompleted|30");
}

#[test]
fn by_default_silence_and_a_vanished_host_end_a_session_within_a_minute() {
    let (site, cluster) = (items::site(10), Cluster::start());
    let mut db = cluster.database(items::TABLE);
    let after = "after = \"CREATE TABLE seen AS SELECT name, setting::int FROM pg_settings WHERE name ~ '^tcp_|idle_.*timeout'\"";
    Driver::new(&db, &items::job("t", &site, after)).run(&["run"]).exits(0);
    let mut setting = |name: &str| db.number(&format!("SELECT setting FROM seen WHERE name = '{name}'"));
    assert!((1..55).contains(
        &(setting("tcp_keepalives_idle") + setting("tcp_keepalives_interval") * setting("tcp_keepalives_count"))
    ));
    for name in ["idle_session_timeout", "idle_in_transaction_session_timeout", "tcp_user_timeout"] {
        assert!((1..55_000).contains(&setting(name)), "{name}");
    }
}

#[test]
fn a_restart_of_the_database_loses_nothing() {
    let cluster = Cluster::start();
    for mode in ["fast", "immediate"] {
        let (site, stall) = stalling();
        let mut db = cluster.database(items::TABLE);
        let driver = Driver::new(&db, &items::job("t", &site, ""));
        let running = driver.start(&["run"]);
        db.until("SELECT count(*) FROM t", "20");
        cluster.control(&["restart", "-m", mode]);
        stall.set(false);
        running.finish().exits(1).says("connection");
        db.reconnect();
        assert_eq!(last_run(&mut db, "outcome, inserted"), "abandoned|20");
        site.take_requests();
        driver.run(&["run"]).exits(0);
        assert_eq!((site.take_numbers("page"), db.number("SELECT count(*) FROM t")), (vec![3, 4, 5], 50));
    }
}

struct Pooler(Child, u16);

impl Pooler {
    fn start(cluster: &Cluster, db: &Database, settings: &str) -> Self {
        let port = free_port();
        let config = format!(
            "[databases]\n{} = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
            db.name, db.port
        );
        cluster.write("pgbouncer.ini", config.as_bytes());
        let pooler =
            Self(cluster.command("pgbouncer").arg("pgbouncer.ini").stderr(Stdio::null()).spawn().unwrap(), port);
        eventually("PgBouncer listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        pooler
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_session_pooler_works_and_a_transaction_pooler_is_refused() {
    let (site, cluster) = (items::site(30), Cluster::start());
    let mut db = cluster.database(items::TABLE);
    let through = |pooler: &Pooler, db: &Database| {
        Driver::new(db, &items::job("t", &site, "")).env("PGPORT", &pooler.1.to_string())
    };
    for settings in ["", "default_pool_size = 1", "min_pool_size = 5\nserver_round_robin = 1"] {
        let pooler = Pooler::start(&cluster, &db, &format!("pool_mode = transaction\n{settings}"));
        for command in ["run", "validate", "run"] {
            through(&pooler, &db).run(&[command]).exits(2).says("transaction pooler").says("session mode");
        }
        through(&pooler, &db).run(&["status"]).exits(0);
        assert_eq!(
            db.run("SELECT count(*), (SELECT count(*) FROM intake.jobs) FROM pg_locks WHERE locktype = 'advisory'"),
            "0|0"
        );
    }
    assert!(site.requests().is_empty());
    let pooler = Pooler::start(&cluster, &db, "pool_mode = session");
    through(&pooler, &db).run(&["run"]).exits(0).says("30 inserted");
    through(&pooler, &db).run(&["run"]).exits(0).says("30 unchanged");
    assert_eq!(db.run("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), "0");
}
