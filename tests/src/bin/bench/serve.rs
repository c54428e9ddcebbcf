//! `serve`: how soon a refresh is in its row, jobs side by side, and what staying up costs.

use std::time::{Duration, Instant, SystemTime};

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;
use intake_tests::driver::{Driver, Running};
use intake_tests::http::{Reply, Site};
use serde_json::json;

use crate::measure::require;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v text);";
const SESSIONS: &str = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pg-intake'";

/// Each answer is another.
fn source(delay: Duration) -> Site {
    Site::new(move |request| {
        std::thread::sleep(delay);
        Reply::json(json!([{"id": request.path()[1..], "v": format!("{:?}", SystemTime::now())}]))
    })
}

fn jobs(count: usize, site: &Site, keys: &str) -> String {
    String::from_iter(
        (0..count).map(|id| format!("[jobs.j{id}]\ntable = 't'\nrequest.url = '{}/{id}'\n{keys}\n", site.url)),
    )
}

fn await_runs(db: &mut Database, count: usize) {
    while db.number("SELECT count(*) FROM intake._run WHERE outcome = 'completed'") < count as i64 {
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn pids(db: &mut Database) -> Vec<u32> {
    db.run(SESSIONS).lines().map(|pid| pid.parse().unwrap()).collect()
}

fn processor_time(pids: &[u32]) -> Duration {
    let threads = pids.iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).unwrap());
    let counts = threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
    counts.map(|counts| Duration::from_nanos(counts.split(' ').next().unwrap().parse().unwrap())).sum()
}

/// Without what it shares.
fn megabytes(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let size = status.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next());
    size.map_or(0.0, |size| size.parse::<f64>().unwrap() * 1024.0 / 1e6)
}

/// The server notes each commit, so the times include neither our own polling nor a trigger.
fn freshness() -> bool {
    const CALLS: u32 = 3000;
    let (cluster, site) = (Cluster::start(), source(Duration::ZERO));
    cluster.configure("track_commit_timestamp = on");
    cluster.control(&["restart"]);
    let mut db = cluster.database(&format!(
        "{TABLE} CREATE TABLE ids (id int PRIMARY KEY); CREATE TABLE asked (id int); INSERT INTO ids SELECT generate_series(1, 100000)"
    ));
    let job = format!(
        "[jobs.t]\ntable = 't'\nrequest.url = '{}/{{partition}}'\npartitions = {{ from = 'ids', key = 'id' }}\nconcurrency = 8",
        site.url
    );
    let _serve = Driver::new(&db, &job).start(&["serve"]);
    await_runs(&mut db, 1);
    db.run("VACUUM ANALYZE");
    let began = Instant::now();
    for call in 0..CALLS {
        std::thread::sleep((began + Duration::from_millis(10) * call).saturating_duration_since(Instant::now()));
        // Each tenth is new in the relation.
        let id = if call % 10 == 0 { 200_000 + call } else { call * 7919 % 100_000 + 1 };
        db.run(&format!(
            "INSERT INTO ids VALUES ({id}) ON CONFLICT DO NOTHING; INSERT INTO asked VALUES ({id}); SELECT intake.refresh('t', '{id}')"
        ));
    }
    let delays = "SELECT extract(epoch FROM pg_xact_commit_timestamp(t.xmin) - pg_xact_commit_timestamp(a.xmin)) * 1000
        FROM asked a JOIN t USING (id)";
    db.until(&format!("SELECT count(*) FROM ({delays}) d(ms) WHERE ms > 0"), &CALLS.to_string());
    let [p50, p99] = [0.5, 0.99].map(|share| {
        db.number(&format!("SELECT percentile_disc({share}) WITHIN GROUP (ORDER BY ms)::int FROM ({delays}) d(ms)"))
    });
    let figures = format!("from a refresh to its row: p50 {p50} ms (under 100), p99 {p99} ms (under 1000)");
    require(&format!("{figures}, at 100 a second over 100,000 partitions"), p50 < 100 && p99 < 1000)
}

fn side_by_side() -> bool {
    let (cluster, site) = (Cluster::start(), source(Duration::from_secs(1)));
    let driver = Driver::new(&cluster.database(TABLE), &jobs(30, &site, ""));
    let began = Instant::now();
    driver.start(&["run", "--jobs", "8"]).wait().exits(0);
    let seconds = began.elapsed().as_secs_f64();
    require(&format!("30 jobs of one second, with --jobs 8, take {seconds:.1} s (under 6)"), seconds < 6.0)
}

/// Long enough for each job to be asked about again.
pub fn run_idle() -> bool {
    const WATCHED: Duration = Duration::from_secs(310);
    let (cluster, site) = (Cluster::start(), source(Duration::ZERO));
    let mut db = cluster.database(&format!("{TABLE} SELECT intake.define_sink('pager', '{{intake.alert}}')"));
    let serve = Driver::new(&db, &jobs(1000, &site, "")).start(&["serve"]);
    await_runs(&mut db, 1000);
    std::thread::sleep(Duration::from_secs(30));
    let sides = [vec![serve.pid()], pids(&mut db)];
    let before = sides.each_ref().map(|pids| processor_time(pids));
    std::thread::sleep(WATCHED);
    let [driver, server] =
        [0, 1].map(|side| (processor_time(&sides[side]) - before[side]).div_duration_f64(WATCHED) * 100.0);
    let figures = format!("the driver {driver:.2}% of a core, and the server {server:.2}% (each under 1)");
    require(&format!("1,000 idle jobs, with their alerts, take {figures}"), driver < 1.0 && server < 1.0)
}

fn memory() -> bool {
    let (cluster, site) = (Cluster::start(), source(Duration::ZERO));
    let mut db = cluster.database(TABLE);
    let serve = Driver::new(&db, &format!("serve.every = '1ms'\n{}", jobs(20, &site, ""))).start(&["serve"]);
    let sizes = |serve: &Running, db: &mut Database| {
        [megabytes(serve.pid()), pids(db).into_iter().map(megabytes).fold(0.0, f64::max)]
    };
    await_runs(&mut db, 1000);
    let early = sizes(&serve, &mut db);
    await_runs(&mut db, 10_000);
    let late = sizes(&serve, &mut db);
    for restart in 1..=20 {
        cluster.control(&["restart"]);
        db.reconnect();
        await_runs(&mut db, 10_000 + restart * 100);
    }
    let driver = [early[0], late[0], megabytes(serve.pid())];
    println!("after 1,000 runs, 10,000 runs and 20 restarts, the driver has {driver:.1?} MB");
    println!("after 1,000 and 10,000 runs, its largest backend has {:.1?} MB", [early[1], late[1]]);
    require("each grows by under a fifth", driver[1].max(driver[2]) < early[0] * 1.2 && late[1] < early[1] * 1.2)
}

pub fn run() -> bool {
    [freshness(), side_by_side(), memory()] == [true; 3]
}
