//! What replacing, and watching for repeats, add to a replay; and what a large deletion does to a user.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use intake_tests::cluster::Cluster;
use intake_tests::database::{Database, Session};
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};

use crate::measure::{Cost, alternate, cost, require};

const MILLION: usize = 1_000_000;
const PAGE: usize = 1000;
const UUID_BYTES: usize = 16;

pub fn run() -> bool {
    let cluster = Cluster::create("".as_ref(), &[]);
    cluster.configure("log_temp_files = 0");
    let cluster = cluster.started();
    let shapes = [
        ("a primary key", "PRIMARY KEY", Some(PAGE)),
        ("a nullable key", "UNIQUE NULLS NOT DISTINCT", Some(PAGE)),
        ("one huge page", "PRIMARY KEY", None),
    ];
    shapes.map(|(name, index, page)| unchanged(&cluster, name, index, page)).iter().all(|is_met| *is_met)
        & repeats(&cluster)
        & deletion(&cluster)
}

fn records(numbers: std::ops::Range<usize>) -> String {
    let record = |number: usize| {
        format!(
            r#"{{"id":"{:032x}","name":"item {number}","price":{number}}}"#,
            fastrand::Rng::with_seed(number as u64).u128(..)
        )
    };
    format!("[{}]", numbers.map(record).collect::<Vec<_>>().join(","))
}

fn pages(rows: usize, page: usize) -> Vec<String> {
    (0..rows).step_by(page).map(|start| records(start..start + page)).collect()
}

/// Table `t` with these records, and the jobs `plain` and `replacing` that write it.
fn filled(cluster: &Cluster, index: &str, pages: &[String]) -> Database {
    let mut db = cluster.database(&format!(
        r#"CREATE TABLE t (id uuid {index}, name text, price bigint, views int);
        SELECT intake.define_job('plain', 't', '{{id}}', NULL, '{{"pause_max": 0}}');
        SELECT intake.define_job('replacing', 't', '{{id}}', NULL, '{{"pause_max": 0, "replace": true}}')"#
    ));
    pass(&mut db, "plain", pages, None);
    db.run("VACUUM ANALYZE t");
    db.run("CHECKPOINT");
    db
}

fn pass(session: &mut Session, job: &str, pages: &[String], total: Option<i64>) -> Cost {
    cost(session, |session| {
        let run = session.number(&format!("SELECT intake.start_run('{job}')"));
        let mut token = Some(session.run(&format!("SELECT token FROM intake.claim_partition({run})")));
        let apply = session.0.prepare("SELECT token FROM intake.apply_page($1, $2, '1', $3, total => $4)").unwrap();
        for (number, page) in (1..).zip(pages) {
            token = session.0.query_one(&apply, &[&token, page, &(number == pages.len()), &total]).unwrap().get(0);
        }
        assert_eq!(
            session.run(&format!("SELECT outcome, deleted, reason FROM intake.finish_run({run})")),
            "completed|0|"
        );
    })
}

fn largest_temporary_file(log: &str) -> usize {
    let size = |line: &str| line.split_once("temporary file")?.1.rsplit_once("size ")?.1.parse().ok();
    log.lines().filter_map(size).max().unwrap_or(0)
}

/// The peer is the same records through a job that neither replaces nor has a total.
fn unchanged(cluster: &Cluster, name: &str, index: &str, page: Option<usize>) -> bool {
    let mut is_met = true;
    let [small, large] = [MILLION / 10, MILLION].map(|rows| {
        let pages = pages(rows, page.unwrap_or(rows));
        let (mut db, logged) = (filled(cluster, index, &pages), cluster.log().len());
        let [plain, replacing] = alternate(5, |job, _| match job {
            0 => pass(&mut db, "plain", &pages, None),
            _ => pass(&mut db, "replacing", &pages, Some(rows as i64)),
        });
        let (ratio, spilled) =
            (replacing.time.div_duration_f64(plain.time), largest_temporary_file(&cluster.log()[logged..]));
        println!("{name}, {rows} keys: replay {:.2?}, with replace {:.2?}, {ratio:.2}x", plain.time, replacing.time);
        if rows == MILLION {
            is_met &=
                require(&format!("{name}: an unchanged pass takes {ratio:.2}x a replay (at most 1.5x)"), ratio <= 1.5);
        }
        is_met &=
            require(&format!("{name}: the largest temporary file has {spilled} bytes"), spilled <= rows * UUID_BYTES);
        replacing.time.as_secs_f64() / rows as f64
    });
    is_met
        & require(
            &format!("{name}: a key takes {:.2}x at ten times the size (at most 1.5x)", large / small),
            large / small <= 1.5,
        )
}

fn repeats(cluster: &Cluster) -> bool {
    const ROWS: usize = 100_000;
    let verdicts = [PAGE, 100].map(|page| {
        let pages = pages(ROWS, page);
        let mut db = filled(cluster, "PRIMARY KEY", &pages);
        let [unwatched, watched] = alternate(5, |job, _| pass(&mut db, "plain", &pages, (job == 1).then_some(ROWS as i64)));
        let (bytes, ratio) = ((watched.wal_bytes - unwatched.wal_bytes) as f64 / ROWS as f64, watched.time.div_duration_f64(unwatched.time));
        require(&format!("pages of {page}: watching for repeats takes {bytes:.1} bytes of WAL a record (at most 16), and {ratio:.2}x the time"), bytes <= 16.0)
    });
    verdicts == [true; 2]
}

/// The user updates rows all over the table, those that are being deleted too, while the driver runs.
fn deletion(cluster: &Cluster) -> bool {
    let mut db = filled(cluster, "PRIMARY KEY", &pages(MILLION, PAGE));
    let site = Site::new(|request| {
        let start = (request.number("page") - 1) * PAGE;
        Reply::json(format!(r#"{{"total": {}, "items": {}}}"#, MILLION / 2, records(start..start + PAGE)))
    });
    let config = format!(
        "[jobs.replacing]\ntable = 't'\nreplace = true\nrequest.url = '{}/?page={{page}}'\npaging.style = 'page'\nreply = {{ records = '/items', total = '/total' }}",
        site.url
    );
    let (driver, is_done, mut user) = (Driver::new(&db, &config), AtomicBool::new(false), db.connect());
    let started = Instant::now();
    let (longest, updates) = std::thread::scope(|scope| {
        let updating = scope.spawn(|| {
            let (mut random, mut longest, mut updates) = (fastrand::Rng::with_seed(45), Duration::ZERO, 0);
            while !is_done.load(SeqCst) {
                let (id, asked) = (fastrand::Rng::with_seed(random.u64(..MILLION as u64)).u128(..), Instant::now());
                user.run(&format!("UPDATE t SET views = 1 WHERE id = '{id:032x}'"));
                (longest, updates) = (longest.max(asked.elapsed()), updates + 1);
                std::thread::sleep(Duration::from_millis(2));
            }
            (longest, updates)
        });
        let finished = driver.start(&["run"]).wait();
        is_done.store(true, SeqCst);
        finished.exits(0).says("500000 deleted");
        updating.join().unwrap()
    });
    assert_eq!(db.number("SELECT count(*) FROM t"), MILLION as i64 / 2);
    println!(
        "reading 500,000 records and deleting 500,000 rows took {:.1?}, beside {updates} updates",
        started.elapsed()
    );
    require(
        &format!("the slowest of a user's updates took {longest:.0?} (at most 1 s)"),
        longest <= Duration::from_secs(1),
    )
}
