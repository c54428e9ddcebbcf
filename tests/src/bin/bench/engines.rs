//! Replays into a hypertable and into Citus, and several drivers on one job there.

use std::time::{Duration, Instant};

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::engines::Engine;
use intake_tests::http::{Reply, Site};
use serde_json::Value;

use crate::measure::{alternate, cost, require};
use crate::notices::{self, notice};
use crate::shapes;

const ROWS: usize = 50_000;
const PAGE: usize = 1000;
const TABLES: [&str; 2] = ["ours", "conflicting"];

fn ignored(engine: Engine) -> bool {
    println!("ignored: {engine:?} is not installed");
    true
}

pub fn run_timescale() -> bool {
    if !cfg!(has_timescale) {
        return ignored(Engine::Timescale);
    }
    let mut installation = Engine::Timescale.install();
    let with_time = |sql: String| sql.replace("(notice_no, revision)", "(notice_no, revision, posted_at)");
    for table in TABLES {
        let definition = with_time(notices::create_table(table));
        installation.db.run(&format!("{definition} SELECT create_hypertable('{table}', by_range('posted_at'))"));
    }
    replays(&mut installation.db, &with_time(shapes::all()[0].on_conflict("conflicting")))
}

pub fn run_citus() -> bool {
    if !cfg!(has_citus) {
        return ignored(Engine::Citus);
    }
    let mut installation = Engine::Citus.install();
    for table in TABLES {
        let definition = notices::create_table(table);
        installation.db.run(&format!("{definition} SELECT create_distributed_table('{table}', 'notice_no')"));
    }
    replays(&mut installation.db, &shapes::all()[0].on_conflict("conflicting")) & drivers(&mut installation.db)
}

fn replays(db: &mut Database, on_conflict: &str) -> bool {
    let mut sessions = [db.connect(), db.connect()];
    // Or the peer would open a connection for each shard with every page.
    sessions[1].run("SET citus.max_cached_conns_per_worker = 32");
    let sql = ["SELECT FROM intake.upsert('ours', $1::text)", on_conflict];
    let statements = [0, 1].map(|contender| sessions[contender].0.prepare(sql[contender]).unwrap());
    let mut race = |what: &str, numbers: &[usize], edition: usize| {
        let page = |numbers: &[usize]| Value::from_iter(numbers.iter().map(|&at| notice(at, edition))).to_string();
        let pages: Vec<_> = numbers.chunks(PAGE).map(page).collect();
        let [ours, theirs] = alternate(pages.len(), |contender, round| {
            cost(&mut sessions[contender], |db| _ = db.0.execute(&statements[contender], &[&pages[round]]).unwrap())
        })
        .map(|cost| cost.time);
        let speedup = theirs.div_duration_f64(ours);
        let what = format!("{what}: {ours:.1?}, {speedup:.2}x as fast as ON CONFLICT's {theirs:.1?} (at least 1x)");
        require(&what, speedup >= 1.0)
    };
    let mut in_order = Vec::from_iter(0..ROWS);
    in_order.sort_by_cached_key(|&at| notice(at, 0)["posted_at"].to_string());
    let mut shuffled = in_order.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);

    let is_new_fast = race("new", &in_order, 0);
    db.run("VACUUM ANALYZE ours, conflicting");
    let versions = "SELECT sum(hashtext(notice_no || xmin::text || xmax::text || ctid::text)) FROM ours";
    let before = db.run(versions);
    let are_replays_fast = race("a replay", &in_order, 0) & race("a shuffled replay", &shuffled, 0);
    let is_untouched = require("no row version changed", db.run(versions) == before);
    is_new_fast & are_replays_fast & is_untouched & race("all changed", &in_order[..ROWS / 5], 1)
}

fn drivers(db: &mut Database) -> bool {
    const PARTITIONS: usize = 40;
    let site = Site::new(|request| {
        std::thread::sleep(Duration::from_millis(500));
        let first = request.number("part") * PAGE;
        Reply::json(Value::from_iter((first..first + PAGE).map(|at| notice(at, 0))))
    });
    let parts = Value::from_iter((0..PARTITIONS).map(|part| part.to_string()));
    let job =
        format!("[jobs.ours]\ntable = 'ours'\nrequest.url = '{}/?part={{partition}}'\npartitions = {parts}", site.url);
    let verdicts = [1, 4].map(|count| {
        db.run("TRUNCATE ours");
        let (driver, started) = (Driver::new(db, &job), Instant::now());
        let running: Vec<_> = (0..count).map(|_| driver.start(&["run"])).collect();
        running.into_iter().for_each(|running| _ = running.wait().exits(0));
        let (took, requests) = (started.elapsed(), site.take_requests().len());
        let rows = db.number("SELECT count(*) FROM ours") as usize;
        let shares = db.run(&format!("SELECT pages FROM intake.runs ORDER BY id DESC LIMIT {count}"));
        let line = format!("{count} driver(s): {took:.1?}, {requests} requests, {rows} rows, pages: {shares}");
        let is_shared = shares.lines().all(|pages| pages != "0");
        require(&line.replace('\n', " "), (requests, rows) == (PARTITIONS, PARTITIONS * PAGE) && is_shared)
    });
    verdicts == [true; 2]
}
