//! The clients of a service that reads the database.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use intake_tests::cluster::succeed;
use intake_tests::database::{Database, Session};

pub const SLICE: Duration = Duration::from_secs(2);
const CONNECTIONS: usize = 10;

const SCHEMA: &str = "CREATE TABLE listings AS
    SELECT n AS id, n % 2000 AS agency, md5(n::text) AS title, (n::bigint * 7919) % 100000 AS amount FROM generate_series(1, 200000) n;
    CREATE INDEX ON listings (agency);";
/// A detail page: an agency's totals and its largest listings.
const QUERY: &str =
    "SELECT title, amount, sum(amount) OVER () FROM listings WHERE agency = $1 ORDER BY amount DESC LIMIT 20";

pub trait Clients {
    fn new(db: &mut Database) -> Self;

    /// Requests a second, with every connection asking as fast as it can.
    fn capacity(&mut self) -> f64;

    /// Requests arrive at random, whether or not earlier ones are done. Gives their times from arrival, in order.
    fn serve(&mut self, per_second: f64, seed: u64) -> Vec<Duration>;
}

fn create_listings(db: &mut Database) {
    db.run(SCHEMA);
    db.run("VACUUM ANALYZE listings");
}

/// An application's pool, with one queue before it.
pub struct Pool(Vec<Session>);

impl Clients for Pool {
    fn new(db: &mut Database) -> Self {
        create_listings(db);
        Self((0..CONNECTIONS).map(|_| db.connect()).collect())
    }

    fn serve(&mut self, per_second: f64, seed: u64) -> Vec<Duration> {
        let (arrivals, queue) = mpsc::channel::<Instant>();
        let (queue, latencies) = (Mutex::new(queue), Mutex::new(Vec::new()));
        thread::scope(|scope| {
            for session in &mut self.0 {
                scope.spawn(|| {
                    let (query, next) = (session.0.prepare(QUERY).unwrap(), || queue.lock().unwrap().recv());
                    while let Ok(arrived) = next() {
                        assert_eq!(session.0.query(&query, &[&fastrand::i32(0..2000)]).unwrap().len(), 20);
                        latencies.lock().unwrap().push(arrived.elapsed());
                    }
                });
            }
            let (mut random, start, mut offset) =
                (fastrand::Rng::with_seed(seed), Instant::now() + Duration::from_millis(50), Duration::ZERO);
            while offset < SLICE {
                thread::sleep((start + offset).saturating_duration_since(Instant::now()));
                arrivals.send(start + offset).unwrap();
                offset += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / per_second);
            }
            drop(arrivals);
        });
        let mut latencies = latencies.into_inner().unwrap();
        latencies.sort();
        latencies
    }

    fn capacity(&mut self) -> f64 {
        let (started, served) = (Instant::now(), AtomicUsize::new(0));
        thread::scope(|scope| {
            for session in &mut self.0 {
                scope.spawn(|| {
                    let query = session.0.prepare(QUERY).unwrap();
                    while started.elapsed() < SLICE / 2 {
                        session.0.query(&query, &[&fastrand::i32(0..2000)]).unwrap();
                        served.fetch_add(1, SeqCst);
                    }
                });
            }
        });
        served.into_inner() as f64 / started.elapsed().as_secs_f64()
    }
}

pub struct Pgbench {
    url: String,
    directory: tempfile::TempDir,
}

impl Pgbench {
    fn run(&self, arguments: &str) -> String {
        let mut pgbench = Command::new("pgbench");
        pgbench.args(format!("-n -M prepared -f query.sql -c {CONNECTIONS} {arguments}").split(' ')).arg(&self.url);
        succeed(pgbench.current_dir(&self.directory))
    }
}

impl Clients for Pgbench {
    fn new(db: &mut Database) -> Self {
        create_listings(db);
        let (directory, query) = (tempfile::tempdir().unwrap(), QUERY.replace("$1", ":agency"));
        std::fs::write(directory.path().join("query.sql"), format!("\\set agency random(0, 1999)\n{query}")).unwrap();
        Self { url: db.url(), directory }
    }

    fn capacity(&mut self) -> f64 {
        let report = self.run("-T 1");
        report.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    fn serve(&mut self, per_second: f64, seed: u64) -> Vec<Duration> {
        self.run(&format!("-T {} -R {per_second} --random-seed={seed} -l", SLICE.as_secs()));
        let mut files = std::fs::read_dir(&self.directory).unwrap().map(|entry| entry.unwrap().path());
        let log = files.find(|path| !path.ends_with("query.sql")).unwrap();
        let text = std::fs::read_to_string(&log).unwrap();
        std::fs::remove_file(log).unwrap();
        // New sessions have their caches to fill.
        let lines = text.lines().skip((per_second / 5.0) as usize);
        let mut latencies: Vec<_> =
            lines.map(|line| Duration::from_micros(line.split(' ').nth(2).unwrap().parse().unwrap())).collect();
        latencies.sort();
        latencies
    }
}
