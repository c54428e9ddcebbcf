//! The driver against the scripts that a PostgreSQL user would write.

use std::fs::OpenOptions;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use intake_tests::cluster::{Cluster, succeed};
use intake_tests::database::Database;
use intake_tests::driver::{Driver, project_path};
use intake_tests::http::{Reply, Site};
use serde_json::Value;

use crate::measure::{Cost, alternate, cost, require};
use crate::notices::{self, notice};
use crate::shapes;

const ROUNDS: usize = 5;
const SMALL_PAGE: usize = 25;

fn site(pages: usize) -> Site {
    let page = |page: usize| Value::from_iter((0..SMALL_PAGE).map(|at| notice(page * SMALL_PAGE + at, 0))).to_string();
    let pages = Vec::from_iter((0..pages).map(page));
    Site::new(move |request| Reply::json(pages.get(request.number("page") - 1).map_or("[]", String::as_str)))
}

/// Its time is without Python's own start.
fn python_loop(db: &Database, urls: &[String]) -> Cost {
    let mut python = Command::new(std::env::var("INTAKE_PEER_PYTHON").expect("run the benchmarks with scripts/bench"));
    let statement = shapes::all()[0].on_conflict("{table}").replace("$1", "%s");
    python.arg(project_path("tests/peers/page_loop.py")).args([&db.url(), &statement]).args(urls);
    Cost { time: Duration::from_secs_f64(succeed(&mut python).trim().parse().unwrap()), wal_bytes: 0 }
}

/// Each contender has a database for each round, which it keeps through the phases. A phase is a name, the speed-up that
/// it requires, and the rows that the table `t0` then has. `before` readies it.
fn race(
    schema: &str,
    config: &str,
    phases: &[(&str, f64, usize)],
    mut before: impl FnMut(usize),
    peer: impl Fn(&mut Database) -> Cost,
) -> bool {
    let cluster = Cluster::start();
    let mut databases = [(); ROUNDS].map(|()| [(); 2].map(|()| cluster.database(schema)));
    let verdicts = phases.iter().enumerate().map(|(phase, &(name, required, rows))| {
        before(phase);
        let [ours, theirs] = alternate(ROUNDS, |contender, round| {
            let db = &mut databases[round][contender];
            // So that nobody pays for what another has left to do.
            db.run("VACUUM ANALYZE");
            db.run("CHECKPOINT");
            let driver = Driver::new(db, config);
            let measured =
                if contender == 0 { cost(db, |_| _ = driver.start(&["run"]).wait().exits(0)) } else { peer(db) };
            assert_eq!(db.number("SELECT count(*) FROM t0"), rows as i64);
            measured
        })
        .map(|cost| cost.time);
        let speedup = theirs.div_duration_f64(ours);
        require(
            &format!("{name}: {ours:.2?} against {theirs:.2?}, {speedup:.2}x (at least {required}x)"),
            speedup >= required,
        )
    });
    verdicts.filter(|is_met| !is_met).count() == 0
}

pub fn run_small_pages() -> bool {
    const PAGES: usize = 2000;
    println!("{PAGES} pages of {SMALL_PAGE} records against a Python loop; medians of {ROUNDS} alternated runs");
    let (site, rows) = (site(PAGES), PAGES * SMALL_PAGE);
    let (config, urls) = (notices::job("t0", &site, PAGES), [format!("{}/?page=", site.url)]);
    let phases = [("new", 1.5, rows), ("replay", 1.5, rows)];
    race(&notices::create_table("t0"), &config, &phases, |_| (), |db| python_loop(db, &urls))
}

pub fn run_many_jobs() -> bool {
    const JOBS: usize = 100;
    println!("{JOBS} jobs of one page of {SMALL_PAGE} against a Python loop; medians of {ROUNDS} alternated runs");
    let site = site(JOBS);
    let urls = Vec::from_iter((1..=JOBS).map(|page| format!("{}/?page={page}", site.url)));
    let job = |(number, url)| format!("[jobs.t{number}]\ntable = 't{number}'\nrequest.url = '{url}'\n");
    let config = String::from_iter(urls.iter().enumerate().map(job));
    let schema = String::from_iter((0..JOBS).map(|number| notices::create_table(&format!("t{number}"))));
    let phases = [("their first run", 0.3, SMALL_PAGE), ("replay", 0.3, SMALL_PAGE)];
    race(&schema, &config, &phases, |_| (), |db| python_loop(db, &urls))
}

pub fn run_csv() -> bool {
    const ROWS: usize = 500_000;
    println!("a CSV file of {ROWS} rows against psql's \\copy and a MERGE; medians of {ROUNDS} alternated runs");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notices.csv");
    let extend = |phase: usize| {
        let mut file = OpenOptions::new().create(true).append(true).open(&path).unwrap();
        let text =
            [notices::csv_header() + &String::from_iter((0..ROWS).map(notices::csv_line)), notices::csv_line(ROWS)];
        file.write_all(text[phase].as_bytes()).and_then(|()| file.sync_all()).unwrap();
    };
    let psql = |db: &mut Database| {
        let copy = format!("\\copy staging FROM '{}' (FORMAT csv, HEADER)", path.display());
        let steps = ["CREATE TEMPORARY TABLE staging (LIKE t0)", &copy, &shapes::all()[0].merge("t0", "staging")];
        let mut psql = Command::new("psql");
        psql.args(["-X1", "-v", "ON_ERROR_STOP=1", &db.url()]).args(steps.iter().flat_map(|step| ["-c", step]));
        cost(db, |_| _ = succeed(&mut psql))
    };
    let config = format!("[jobs.t0]\ntable = 't0'\nrequest.file = '{}'\nreply.format = 'csv'", path.display());
    let phases = [("new", 1.2, ROWS), ("again, with one row more", 2.0, ROWS + 1)];
    race(&notices::create_table("t0"), &config, &phases, extend, psql)
}
