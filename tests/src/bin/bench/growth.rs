//! What ten times as much does to the time for each row, and what many pages do to a backend.

use std::time::Duration;

use intake_tests::cluster::Cluster;
use intake_tests::database::{Database, Session};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use serde_json::Value;

use crate::measure::{Cost, alternate, cost, median, require};
use crate::notices::{self, notice};

pub fn within_bound(what: &str, [small, large]: [Duration; 2]) -> bool {
    let ratio = large.div_duration_f64(small);
    require(&format!("{what}: {small:.2?} and {large:.2?}, {ratio:.2}x (at most 1.5x)"), ratio <= 1.5)
}

fn records(numbers: impl Iterator<Item = usize>) -> String {
    Value::from_iter(numbers.map(|number| notice(number, 0))).to_string()
}

fn upsert(session: &mut Session, table: &str, records: &str, count: &str) -> (Cost, i64) {
    let (sql, mut counted) = (format!("SELECT {count} FROM intake.upsert('{table}', $1::text)"), 0);
    (cost(session, |session| counted = session.0.query_one(&sql, &[&records]).unwrap().get(0)), counted)
}

pub fn run() -> bool {
    let cluster = Cluster::start();
    table_size(&cluster) & call_size(&cluster) & partitions(&cluster) & history(&cluster) & long_session(&cluster)
}

/// The pages land all over the tables, between the rows that are there.
fn table_size(cluster: &Cluster) -> bool {
    const TABLES: [(&str, usize); 2] = [("small", 1_000_000), ("large", 10_000_000)];
    let mut db = cluster
        .database(&(notices::create_table("model") + &TABLES.map(|(name, _)| notices::create_table(name)).concat()));
    upsert(&mut db, "model", &records(0..1000), "inserted");
    for (name, rows) in TABLES {
        db.run(&format!(
            "INSERT INTO {name} SELECT 'R26BK' || lpad(n::text, 5, '0') || right(notice_no, 3), 9, title, agency, method, url, budget, rate, is_urgent,
                opens_on, posted_at, closes_at FROM generate_series(0, {rows} / 1000 - 1) n, LATERAL (TABLE model ORDER BY n, notice_no) m"
        ));
    }
    db.run("VACUUM ANALYZE");
    db.run("CHECKPOINT");
    let verdicts = [("new rows", "inserted"), ("a replay", "unchanged")].map(|(phase, count)| {
        let costs: [_; 2] = alternate(100, |table, page| {
            let (name, first) = (TABLES[table].0, TABLES[table].1 / 100 * page);
            Some(upsert(&mut db, name, &records(first..first + 1000), count))
                .filter(|(_, counted)| *counted == 1000)
                .unwrap()
                .0
        });
        within_bound(&format!("a page of {phase} in 1 and in 10 million rows"), costs.map(|cost| cost.time))
    });
    db.run("DROP TABLE small, large");
    verdicts == [true; 2]
}

fn call_size(cluster: &Cluster) -> bool {
    const SIZES: [usize; 2] = [10_000, 100_000];
    let mut db = cluster.database(&notices::create_table("t"));
    let verdicts = [("new", "inserted"), ("replayed", "unchanged")].map(|(phase, count)| {
        let costs: [_; 2] = alternate(11, |size, round| {
            let first = (round * 2 + size) * SIZES[1];
            let (cost, counted) = upsert(&mut db, "t", &records(first..first + SIZES[size]), count);
            assert_eq!(counted as usize, SIZES[size]);
            Cost { time: cost.time / SIZES[size] as u32, ..cost }
        });
        within_bound(&format!("a {phase} record in calls of 10,000 and of 100,000"), costs.map(|cost| cost.time))
    });
    verdicts == [true; 2]
}

/// A job whose partitions have ten records each.
fn partitioned(cluster: &Cluster, site: &Site, partitions: usize) -> (Database, Driver) {
    let db = cluster
        .database(&format!("{} CREATE VIEW parts AS SELECT generate_series(1, {partitions}) AS id", items::TABLE));
    let config = format!(
        "[jobs.t]\ntable = 't'\npartitions = {{ from = 'parts', key = 'id' }}\nrequest.url = '{}/?part={{partition}}'",
        site.url
    );
    let driver = Driver::new(&db, &config);
    (db, driver)
}

fn parts_site() -> Site {
    Site::new(|request| Reply::json(items::records((0..10).map(|at| request.number("part") * 10 + at))))
}

fn partitions(cluster: &Cluster) -> bool {
    const COUNTS: [usize; 2] = [1000, 10_000];
    let (site, mut peak) = (parts_site(), 0.0);
    let mut jobs = COUNTS.map(|count| partitioned(cluster, &site, count));
    let costs: [_; 2] = alternate(3, |size, _| {
        let (db, driver) = &mut jobs[size];
        let cost = cost(db, |_| {
            let finished = driver
                .start_under(&["/usr/bin/time", "-f", "%M"], &["run"])
                .wait()
                .exits(0)
                .says(&format!("{} pages", COUNTS[size]));
            peak = f64::max(peak, finished.stderr.trim().parse::<f64>().unwrap() * 1024.0 / 1e6);
        });
        Cost { time: cost.time / COUNTS[size] as u32, ..cost }
    });
    within_bound("a partition among 1,000 and among 10,000", costs.map(|cost| cost.time))
        & require(&format!("the driver meanwhile: {peak:.1} MB resident (under 50 MB)"), peak < 50.0)
}

fn history(cluster: &Cluster) -> bool {
    let site = parts_site();
    let mut jobs = [20_000, 200_000].map(|rows| {
        let (mut db, driver) = partitioned(cluster, &site, 100);
        driver.run(&["run"]).exits(0);
        db.run(&format!(
            "INSERT INTO intake._run (job_id, pid, outcome, is_repair, has_begun, followup, started_at, seen_at, finished_at)
                SELECT 1, 0, 'completed', false, true, 'none', now(), now(), now() FROM generate_series(1, {rows});
             INSERT INTO intake._failure (job_id, partition, run_id, kind, failed_at, resolved_at) SELECT 1, id % 100 + 1, id, 'http', now(), now() FROM intake._run;
             INSERT INTO intake._reject SELECT id, '', '1', 1, 'id', 'x', '22P02', 'bad', '{{}}', now() FROM intake._run;
             ANALYZE"
        ));
        (db, driver)
    });
    let costs: [_; 2] = alternate(9, |size, _| {
        let (db, driver) = &mut jobs[size];
        cost(db, |_| drop(driver.start(&["run"]).wait().exits(0)))
    });
    within_bound("a run after 20,000 and after 200,000 runs, failures and rejects", costs.map(|cost| cost.time))
}

/// The table is empty, and known to be, when the session makes its plans.
fn long_session(cluster: &Cluster) -> bool {
    const PAGES: usize = 10_000;
    let mut db =
        cluster.database(&(notices::create_table("t") + "ALTER TABLE t SET (autovacuum_enabled = off); ANALYZE t"));
    db.run(r#"SELECT intake.define_job('j', 't', settings => '{"pause_max": 0}')"#);
    let (status, mut token) = (
        format!("/proc/{}/status", db.run("SELECT pg_backend_pid()")),
        db.run("SELECT token FROM intake.claim_partition(intake.start_run('j'))"),
    );
    let private_kilobytes = || {
        let status = std::fs::read_to_string(&status).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<f64>().ok())
            .unwrap()
    };
    let (apply, mut times, mut memory) =
        (db.0.prepare("SELECT token FROM intake.apply_page($1, $2)").unwrap(), Vec::new(), Vec::new());
    for page in 0..PAGES {
        // Half of each page is new, a quarter changed and a quarter as it was.
        let records =
            Value::from_iter((page * 100..page * 100 + 200).map(|number| notice(number, page * (number % 2))))
                .to_string();
        times.push(cost(&mut db, |db| token = db.0.query_one(&apply, &[&token, &records]).unwrap().get(0)).time);
        memory.push(private_kilobytes());
    }
    let [early, late] = [500..1000, PAGES - 500..PAGES];
    let [before, after] =
        [&early, &late].map(|pages| memory[pages.clone()].iter().copied().fold(0.0, f64::max) * 1024.0 / 1e6);
    within_bound(
        "a page at the 1,000th and the 10,000th of a session",
        [early, late].map(|pages| median(times[pages].iter().copied())),
    ) & require(
        &format!("the backend's own memory there: {before:.1} and {after:.1} MB (flat, within 1 MB)"),
        after <= before + 1.0,
    )
}
