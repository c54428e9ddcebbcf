//! Hourly syncs, and children.

use std::time::Duration;

use super::{ORDERS, SINCE, collected, counts};
use crate::last_run;

const TOUCH: &str = "UPDATE shop_order SET updated_at = datetime('now'), version = version + 1 WHERE id";

#[test]
fn a_sync_by_time_and_one_by_id_fetch_only_what_changed() {
    let events = "[jobs.events]\nsource = 'shop'\ntable = 'events'\nsince = { column = 'id', lookback = 0 }\n\
                  request = { url = 'events/', query.after = '{since}' }";
    let (shop, mut db, driver) = collected(&format!("{ORDERS}{SINCE}since = 'updated_at'\n{events}"));
    shop.sql(&format!("{TOUCH} IN (3, 4); INSERT INTO shop_entry (kind, name) VALUES ('events', 'new')"));
    driver.run(&["run"]).exits(0).says("orders: 0 inserted, 2 updated, 1 unchanged");
    assert_eq!(last_run(&mut db, "job, fetched, inserted"), "events|1|1");
    assert_eq!(
        db.run("SELECT mark FROM intake.partitions WHERE job = 'events'"),
        shop.sql("SELECT max(id) FROM shop_entry")
    );
    driver.run(&["run"]).exits(0).says("orders: 0 inserted, 0 updated, 2 unchanged");
    assert_eq!(last_run(&mut db, "fetched, warnings"), "0|{}");
}

#[test]
fn orders_that_change_during_every_pass_all_arrive() {
    let mut random = fastrand::Rng::with_seed(20);
    for (ordering, skew) in [("updated_at", -7200), ("-updated_at", 7200), ("version", 0)] {
        let keys = format!(
            "{SINCE}request.query.ordering = '{ordering}'\nsince = {{ column = 'updated_at', lookback = '2s' }}"
        );
        let (shop, mut db, driver) = collected(&format!("{ORDERS}{keys}"));
        for (knob, value) in [("skew", skew), ("tick", 60), ("churn", 1)] {
            shop.turn(knob, value);
        }
        for _ in 0..5 {
            let now = "datetime('now', (SELECT value FROM shop_knob WHERE name = 'skew') || ' seconds')";
            shop.sql(&format!(
                "UPDATE shop_order SET updated_at = {now}, version = version + 1 WHERE id % 7 <> {}",
                random.u8(..7)
            ));
            let running = driver.start(&["run"]);
            if random.u8(..3) == 0 {
                std::thread::sleep(Duration::from_millis(random.u64(100..500)));
            } else {
                running.finish();
            }
            db.until("SELECT count(*) FROM intake.runs WHERE outcome = 'running'", "0");
        }
        shop.turn("churn", 0);
        // The first may only end a pass that was killed.
        driver.run(&["run"]).exits(0);
        driver.run(&["run"]).exits(0);
        assert_eq!(
            db.run("SELECT id, version FROM orders ORDER BY id"),
            shop.sql("SELECT id, version FROM shop_order ORDER BY id")
        );
        assert_eq!(
            db.run("SELECT mark::timestamptz > now() - interval '3 hours', unsteady FROM intake.partitions"),
            "t|"
        );
    }
}

#[test]
fn lines_and_their_taxes_mirror_the_orders_and_a_replay_writes_nothing() {
    let (shop, mut db, driver) = collected(ORDERS);
    db.run("ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders; ALTER TABLE taxes ADD FOREIGN KEY (line_id) REFERENCES lines");
    shop.sql(
        "DELETE FROM shop_tax WHERE line_id <= 3 OR line_id = 10; DELETE FROM shop_line WHERE id <= 3;
              INSERT INTO shop_tax (line_id, rate) VALUES (20, 0.5); UPDATE shop_line SET count = 9 WHERE id = 30",
    );
    driver.run(&["run"]).exits(0).says("lines: 0 inserted, 1 updated, 46 unchanged, 3 deleted");
    let by_table = "SELECT target, inserted, deleted FROM intake.run_tables WHERE run = 2 ORDER BY target::text";
    assert_eq!(
        (&*db.run(by_table), &*counts(&mut db, "orders lines taxes")),
        ("lines|0|3\norders|0|0\ntaxes|1|4", "25|47|47")
    );
    assert_eq!(
        db.run("SELECT id, order_id, count FROM lines ORDER BY id"),
        shop.sql("SELECT id, order_id, count FROM shop_line ORDER BY id")
    );

    let versions = ["orders", "lines", "taxes"]
        .map(|table| format!("SELECT ctid, xmin, xmax FROM {table} ORDER BY ctid"))
        .join(";");
    let before = db.run(&versions);
    driver.run(&["run"]).exits(0);
    assert_eq!((db.run(&versions), last_run(&mut db, "inserted + updated + deleted")), (before, "0".into()));
}
