//! A job with a partition for each of a million rows, of which one is new.

use intake_tests::cluster::Cluster;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use crate::growth::within_bound;
use crate::measure::{Cost, alternate, cost, require};

const COUNTS: [usize; 2] = [100_000, 1_000_000];

pub fn run() -> bool {
    let cluster = &Cluster::start();
    let site = Site::new(|request| Reply::json(items::records([request.number("part")])));
    let config = format!(
        "[jobs.t]\ntable = 't'\nconcurrency = 8\npartitions = {{ from = 'parts', key = 'id', version = 'version' }}\n\
         request.url = '{}/?part={{partition}}'",
        site.url
    );
    let mut first_loads = Vec::new();
    let mut jobs = COUNTS.map(|count| {
        let parts =
            format!("CREATE TABLE parts AS SELECT 100 + id AS id, 1 AS version FROM generate_series(1, {count}) id");
        let mut db = cluster.database(&format!("{} {parts}", items::TABLE));
        let driver = Driver::new(&db, &config);
        let mut running = driver.start(&["run"]);
        let wait = |_: &mut _| {
            while running.is_running() {
                std::thread::sleep(std::time::Duration::from_millis(100));
                site.take_requests();
            }
        };
        first_loads.push(cost(&mut db, wait).time / count as u32);
        running.wait().exits(0).says(&format!("{count} inserted"));
        db.run("VACUUM ANALYZE");
        (db, driver)
    });
    let costs: [_; 2] = alternate(3, |size, round| {
        let (db, driver) = &mut jobs[size];
        db.run(&format!("INSERT INTO parts VALUES ({round}, 1)"));
        let cost = cost(db, |_| drop(driver.start(&["run"]).wait().exits(0).says(" 1 fetched")));
        Cost { time: cost.time / COUNTS[size] as u32, ..cost }
    });

    // What the driver's session does in such a run. The shared buffers that it touches are not its own.
    let (db, _) = &mut jobs[1];
    let mut session = db.connect();
    let status = format!("/proc/{}/status", session.run("SELECT pg_backend_pid()"));
    let work =
        "SELECT intake.reopen('t', '101'); SELECT intake.define_partitions_from('t', 'parts', '{id}', 'version');
        SELECT intake.finish_run(run) FROM intake.start_run('t') run, intake.claim_partitions(run, 10)";
    let (worker, mut peak) = (std::thread::spawn(move || session.run(work)), 0.0);
    while !worker.is_finished() {
        let status = std::fs::read_to_string(&status).unwrap_or_default();
        let own =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse().ok());
        peak = f64::max(peak, own.unwrap_or(0.0) * 1024.0 / 1e6);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    worker.join().unwrap();
    let wal = costs[1].wal_bytes;
    within_bound("the first load of a partition among 100,000 and 1,000,000", [first_loads[0], first_loads[1]])
        & within_bound("a run with one of them new, for each partition", costs.map(|cost| cost.time))
        & require(
            &format!("it writes {wal} bytes of WAL (under 200,000, with whole pages after a checkpoint)"),
            wal < 200_000,
        )
        & require(&format!("the backend's own memory: {peak:.0} MB (under 200)"), peak < 200.0)
}
