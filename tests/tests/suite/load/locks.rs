//! A driver that meets a lock before its run has begun.

use super::*;

const DRIVERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg-intake'";
const FROM_SHOPS: &str = "partitions = { from = 'shops', key = 'id' }\nrequest.query.shop = '{partition}'";

fn with_shops(keys: &str) -> Scene<serde_json::Value> {
    saying(&format!("{} CREATE TABLE shops AS SELECT 'a'::text AS id", items::TABLE), keys, items::records([1]))
}

fn locking(db: &Database, table: &str) -> Session {
    let mut session = db.connect();
    session.run(&format!("BEGIN; LOCK {table}"));
    session
}

#[test]
fn a_lock_that_passes_delays_the_run_and_one_that_stays_defers_every_driver() {
    std::thread::scope(|threads| {
        for table in ["t", "shops"] {
            threads.spawn(move || {
                let mut scene = with_shops(FROM_SHOPS);
                let (lock, running) = (locking(&scene.db, table), scene.driver.start(&["run"]));
                for count in ["1", "0", "1"] {
                    scene.db.until(WAITING, count);
                }
                drop(lock);
                running.finish().exits(0).says("1 inserted");

                let _lock = locking(&scene.db, table);
                for running in [(); 3].map(|()| scene.driver.start(&["run"])) {
                    running.wait().exits(75).says("job \"t\"").says("stayed locked");
                }
                assert_eq!(scene.db.run("SELECT last_outcome, deferred_in_a_row FROM intake.backlog"), "deferred|3");
            });
        }
    });
}

#[test]
fn a_driver_that_waits_to_begin_ends_on_a_signal_and_so_does_its_backend() {
    let mut scene = with_shops(&format!("{FROM_SHOPS}\nsettings.lock_timeout = '1h'"));
    let _lock = locking(&scene.db, "shops");
    for (signal, code) in [("TERM", Some(75)), ("KILL", None)] {
        let running = scene.driver.start(&["run"]);
        scene.db.until(WAITING, "1");
        running.signal(signal);
        assert_eq!(running.finish().code, code);
        scene.db.until(DRIVERS, "0");
    }
}

#[test]
fn a_key_that_is_too_long_for_a_partition_is_reported_and_the_others_are_read() {
    let mut scene = with_shops(FROM_SHOPS);
    scene.db.run("INSERT INTO shops VALUES (repeat('k', 1001)), (repeat('z', 1000))");
    scene.run(1).says("its key is over 1000 bytes: \"kkk");
    assert_eq!(last_run(&mut scene.db, "outcome, partitions_completed"), "incomplete|2");
    scene.db.run("DELETE FROM shops WHERE id LIKE 'k%'");
    scene.run(0);
}
