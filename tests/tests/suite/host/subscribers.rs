//! A service with no extension, which subscribes to a collector's tables: examples/managed-service.

use intake_tests::driver::project_path;
use intake_tests::examples;
use intake_tests::http::Site;

use super::*;

struct Pair {
    collector: Database,
    service: Database,
    _servers: [Cluster; 2],
}

impl Pair {
    fn start() -> Self {
        let own = Cluster::create(std::path::Path::new(""), &[]);
        own.configure("wal_level = logical");
        let servers = [own.started(), Cluster::start()];
        let [collector, service] = servers.each_ref().map(|server| Database::existing(server.port, "postgres"));
        for (db, file) in [(&collector, "collector.sql"), (&service, "service.sql")] {
            let mut psql = std::process::Command::new("psql");
            psql.args([
                "-Xq",
                "-v",
                "ON_ERROR_STOP=1",
                "-v",
                &format!("collector={}", collector.url()),
                "-d",
                &db.url(),
            ]);
            succeed(psql.arg("-f").arg(project_path("examples/managed-service").join(file)));
        }
        let mut pair = Self { collector, service, _servers: servers };
        pair.service.until("SELECT srsubstate FROM pg_subscription_rel", "r");
        pair
    }

    fn driver(&self, site: &Site) -> Driver {
        Driver::new(&self.collector, &examples::config("managed-service", site))
    }

    /// Has the service run `body` for each row that it is sent.
    fn on_each_row(&mut self, body: &str) {
        self.service.run(&format!(
            "CREATE FUNCTION sent() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
             CREATE TRIGGER sent AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION sent();
             ALTER TABLE items ENABLE REPLICA TRIGGER sent"
        ));
    }

    fn catch_up(&mut self) {
        let end = self.collector.run("SELECT pg_current_wal_flush_lsn()");
        self.collector.until(&format!("SELECT replay_lsn >= '{end}' FROM pg_stat_replication"), "t");
        assert_eq!(self.service.run("TABLE items ORDER BY id"), self.collector.run("TABLE items ORDER BY id"));
    }
}

#[test]
fn only_changed_rows_cross() {
    let (mut pair, (site, ids)) = (Pair::start(), items::shifting(1..=250, |_, _| None));
    pair.service.run("CREATE TABLE changes (change text)");
    pair.on_each_row("INSERT INTO public.changes VALUES (TG_OP)");
    let driver = pair.driver(&site);
    let crossed = |pair: &mut Pair| {
        pair.catch_up();
        pair.service
            .run("WITH c AS (DELETE FROM changes RETURNING *) SELECT change, count(*) FROM c GROUP BY 1 ORDER BY 1")
    };
    driver.run(&["run"]).exits(0);
    assert_eq!(crossed(&mut pair), "INSERT|250");
    driver.run(&["run"]).exits(0).says("250 unchanged");
    assert_eq!(crossed(&mut pair), "");

    pair.collector.run("UPDATE items SET v = 'stale' WHERE id > 247");
    crossed(&mut pair);
    ids.lock().unwrap().splice(..2, [251]);
    driver.run(&["run"]).exits(0);
    assert_eq!(crossed(&mut pair), "DELETE|2\nINSERT|1\nUPDATE|3");

    // A column is added at the subscriber first.
    [&mut pair.service, &mut pair.collector].into_iter().for_each(|db| _ = db.run("ALTER TABLE items ADD w int"));
    ids.lock().unwrap().push(252);
    driver.run(&["run"]).exits(0);
    assert_eq!(crossed(&mut pair), "INSERT|1");
    assert_eq!(pair.service.run("SELECT count(*) FROM pg_namespace WHERE nspname = 'intake'"), "0");
}

#[test]
fn the_pace_follows_a_slow_subscriber() {
    let slowly = |_: &_, _: &mut _| {
        std::thread::sleep(std::time::Duration::from_millis(150));
        None
    };
    let (mut pair, (site, _)) = (Pair::start(), items::shifting(1..=3000, slowly));
    pair.on_each_row("PERFORM pg_sleep(0.005)");
    let _run = pair.driver(&site).start(&["run"]);
    pair.collector.until("SELECT count(*) > 0 FROM intake.pages WHERE pause_reason LIKE '%replica%'", "t");
}

#[test]
fn status_warns_of_the_slot_of_a_subscriber_that_is_away() {
    let (mut pair, site) = (Pair::start(), items::site(250));
    let driver = pair.driver(&site);
    let alert = "SELECT severity, name FROM intake.alerts WHERE subject = 'slot'";
    assert_eq!(pair.collector.run(alert), "");
    let leave = |pair: &mut Pair| {
        pair.service.run("ALTER SUBSCRIPTION collected DISABLE");
        pair.collector.until(alert, "notice|collected");
    };
    leave(&mut pair);
    driver.run(&["run"]).exits(0);
    driver.run(&["status", "--check"]).exits(0).says("nothing reads it").says("max_slot_wal_keep_size");
    pair.service.run("ALTER SUBSCRIPTION collected ENABLE");
    pair.catch_up();
    assert_eq!(pair.collector.run(alert), "");

    leave(&mut pair);
    pair.collector.run("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'");
    pair.collector.run("SELECT pg_reload_conf()");
    eventually("the slot is given up", || {
        pair.collector
            .run("INSERT INTO items VALUES (0); DELETE FROM items WHERE id = 0; SELECT pg_switch_wal(); CHECKPOINT");
        pair.collector.run("SELECT wal_status FROM pg_replication_slots") == "lost"
    });
    driver.run(&["status", "--check"]).exits(1).says("must be made anew");
}
