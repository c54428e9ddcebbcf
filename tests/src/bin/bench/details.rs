//! One request for each item, against dlt's parallel transformer, and what an item costs the database.

use std::time::Duration;

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};

use crate::measure::{alternate, cost, median, require};
use crate::notices::{self, notice};
use crate::peers::{dlt_url, run_dlt, run_driver};

const ITEMS: usize = 5000;
const ROUNDS: usize = 5;
const WAYS: [&str; 2] = ["by partitions", "by each_case"];
const WORK: [&str; 2] = [
    "partitions = { from = 'items', key = 'id' }\nrequest.query.id = '{partition}'",
    "each_case.of = 'items'\nrequest.query.id = '{case.id}'\n[jobs.items]\ntable = 'items'\nrequest.url = 'http://127.0.0.1:1'
    cases = { case_key = 'id', status_column = 'status', due_column = 'due', labels = { active = 'open', vanished = 'gone' } }",
];
/// What makes the items known, which is done once in an item's life.
const LISTING: [&str; 2] = [
    "SELECT intake.define_job('t', 't'), intake.define_partitions_from('t', 'items', '{id}')",
    r#"SELECT intake.define_job('items', 'items');
    SELECT intake.track_cases('items', '{id}', 'status', 'due', '{"active": "open", "vanished": "gone"}')"#,
];

fn database(cluster: &Cluster) -> Database {
    cluster.database(&format!(
        "{} CREATE TABLE items AS SELECT id, 'open' AS status, date '2099-01-01' AS due FROM generate_series(1, {ITEMS}) id;
        ALTER TABLE items ADD PRIMARY KEY (id); ANALYZE items",
        notices::create_table("t")
    ))
}

/// The processor time of the server's sessions that have ended.
fn server_time(cluster: &Cluster, db: &mut Database) -> Duration {
    db.until("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg-intake'", "0");
    std::thread::sleep(Duration::from_millis(100));
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", cluster.postmaster_pid())).unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(13).take(2);
    Duration::from_millis(ticks.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
}

pub fn run() -> bool {
    let site = Site::new(|request| {
        std::thread::sleep(Duration::from_millis(10));
        Reply::json(notice(request.number("id"), 0))
    });
    let cluster = Cluster::create(std::path::Path::new(""), &[]);
    cluster.configure("autovacuum = off");
    let cluster = cluster.started();
    println!(
        "{ITEMS} requests of 10 ms, 16 at once, which take {:.2} s at least; medians of {ROUNDS}",
        ITEMS as f64 / 1600.0
    );
    let mut figures = [const { Vec::new() }; 2];
    let costs: [_; 3] = alternate(ROUNDS, |contender, _| {
        let (mut db, state) = (database(&cluster), tempfile::tempdir().unwrap());
        site.take_requests();
        if contender == 2 {
            let arguments = [&site.url, &ITEMS.to_string(), &dlt_url(&db)];
            let measured = cost(&mut db, |_| _ = run_dlt("dlt_details.py", &arguments.map(|it| &**it), state.path()));
            assert_eq!(db.number("SELECT count(*) FROM peer.notices"), ITEMS as i64);
            return measured;
        }
        let config =
            format!("[jobs.t]\ntable = 't'\nconcurrency = 16\nrequest.url = '{}'\n{}", site.url, WORK[contender]);
        let (driver, listing) = (Driver::new(&db, &config), cost(&mut db, |db| _ = db.run(LISTING[contender])));
        let before = server_time(&cluster, &mut db);
        let measured = cost(&mut db, |_| _ = run_driver(&driver, &["run", "t"]));
        let worked = server_time(&cluster, &mut db) - before;
        assert_eq!((db.number("SELECT count(*) FROM t"), site.take_requests().len()), (ITEMS as i64, ITEMS));
        db.run(&notices::create_table("twin"));
        let own = cost(&mut db, |db| _ = db.run("INSERT INTO twin TABLE t"));
        figures[contender].push([worked.as_micros() as i64, measured.wal_bytes - own.wal_bytes, listing.wal_bytes]);
        measured
    });
    println!("dlt: {:.2?}", costs[2].time);
    let verdicts = [0, 1].map(|way| {
        let [micros, wal, listing] = [0, 1, 2].map(|at| median(figures[way].iter().map(|it| it[at])) / ITEMS as i64);
        let (name, time, speedup) = (WAYS[way], costs[way].time, costs[2].time.div_duration_f64(costs[way].time));
        println!("{name}: making an item known takes {listing} bytes of WAL, once");
        require(&format!("{name}: {time:.2?}, {speedup:.2}x as fast as dlt (at least 2.5x)"), speedup >= 2.5)
            & require(&format!("{name}: {micros} µs of the server for each (at most 300)"), micros <= 300)
            & require(&format!("{name}: {wal} bytes of WAL beyond the row's own (at most 300)"), wal <= 300)
    });
    verdicts == [true; 2]
}
