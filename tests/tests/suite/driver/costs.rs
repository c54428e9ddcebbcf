//! What a run asks of the database and of the machine, by count.

use std::process::Command;
use std::time::Duration;

use intake_tests::cluster::{Cluster, succeed};
use intake_tests::database::Database;
use intake_tests::distance::Distance;
use intake_tests::driver::Driver;
use intake_tests::http::Site;
use intake_tests::sites::items;

#[test]
fn a_page_takes_one_round_trip_at_most_whether_or_not_it_is_followed_by_a_pause() {
    let cluster = Cluster::start();
    let distance = Distance::to(cluster.port, Duration::from_millis(10));
    for pace in ["settings.pause_max = 0", "settings.slow_page = 0"] {
        let [few, many] = [5, 45].map(|pages| {
            let (db, site) = (cluster.database(items::TABLE), items::site(pages * 10));
            let url = format!("database.url = 'host=127.0.0.1 port={}'", distance.port);
            Driver::new(&db, &format!("{url}\n{}", items::job("t", &site, pace))).run(&["run"]).exits(0);
            distance.take_round_trips()
        });
        // An answer that comes in pieces can count twice, and later pages share a trip.
        assert!((16..=48).contains(&(many - few)) && few <= 5 + 20, "{pace}: {few} and {many}");
    }
}

#[test]
fn a_job_with_nothing_due_costs_a_few_statements_and_no_request() {
    let (cluster, site) = (Cluster::start(), items::site(3));
    let mut db = cluster.database(items::TABLE);
    let name = db.name.clone();
    db.run(&format!("ALTER DATABASE {name} SET log_statement = 'all'"));
    for rest in ["settings.refresh_every = '1 day'", "schedule = '0 0 1 1 *'"] {
        let [one, three] = [1, 3].map(|count| {
            let job = |number| items::job("t", &site, rest).replace("[jobs.t]", &format!("[jobs.j{number}]"));
            let driver = Driver::new(&db, &Vec::from_iter((0..count).map(job)).join("\n"));
            driver.run(&["run"]).exits(0);
            let (_, before) = (site.take_requests(), cluster.log().len());
            driver.run(&["run"]).exits(0).says("not due");
            assert!(site.requests().is_empty());
            cluster.log()[before..]
                .lines()
                .filter(|line| line.contains("LOG:  execute") || line.contains("LOG:  statement"))
                .count()
        });
        // Seven for each further job, and one to put several in order.
        assert!((2..=15).contains(&(three - one)) && one <= 20, "{rest}: {one} and {three}");
    }
}

#[test]
fn certificates_are_read_only_for_a_request_that_needs_tls() {
    let (db, site) = (Database::new(items::TABLE), items::site(3));
    let probe = format!("[[guard.probes]]\nurl = '{}/?page=1&size=1'\n", site.url);
    let driver = |site: &Site, scheme| {
        let job = items::job("t", site, "request.retries = 0").replace("http:", scheme);
        let driver = Driver::new(&db, &format!("{probe}{job}")).env("SSL_CERT_FILE", "trusted");
        // Opening a pipe waits for its writer, so whoever reads these certificates is seen to.
        succeed(Command::new("mkfifo").arg(driver.path("trusted")));
        driver
    };
    driver(&site, "http:").run(&["run"]).exits(0).says("3 inserted");
    driver(&site, "https:").run(&["status"]).exits(0);
    let secure = driver(&site, "https:");
    let _running = secure.start(&["run"]);
    succeed(Command::new("timeout").args(["60", "sh", "-c", ": >trusted"]).current_dir(secure.path("")));
}
