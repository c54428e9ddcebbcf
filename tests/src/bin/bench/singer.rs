//! A tap's saved output, into MeltanoLabs' target-postgres and into us; and the memory that a long stream takes.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use intake_tests::cluster::{Cluster, succeed};
use intake_tests::database::Database;
use intake_tests::driver::{Driver, project_path};
use intake_tests::http::{Reply, Site};
use serde_json::{Value, json};

use crate::measure::{alternate, cost, require};
use crate::notices::{self, COLUMNS, KEY, notice};
use crate::peers::run_driver;

const PAGES: usize = 200;
const ROUNDS: usize = 3;

fn save_tap_output(directory: &Path) {
    let site = Site::new(|request| {
        let page = request.number("page");
        Reply::json(Value::from_iter(((page - 1) * 1000..PAGES.min(page) * 1000).map(|number| notice(number, 0))))
    });
    let declared = |kind| match kind {
        "integer" | "bigint" => json!({"type": "integer"}),
        "boolean" => json!({"type": "boolean"}),
        "date" => json!({"type": "string", "format": "date"}),
        "timestamptz" => json!({"type": "string", "format": "date-time"}),
        _ => json!({"type": "string"}),
    };
    let properties = Value::from_iter(COLUMNS.map(|(name, kind)| (name, declared(kind))));
    std::fs::write(
        directory.join("tap.json"),
        json!({"url": site.url, "key": KEY, "properties": properties}).to_string(),
    )
    .unwrap();
    let mut tap = Command::new(std::env::var("INTAKE_TEST_PYTHON").expect("run the benchmarks with scripts/bench"));
    tap.arg(project_path("tests/servers/tap_items.py")).args(["--config", "tap.json"]).env("NO_PROXY", "127.0.0.1");
    succeed(tap.current_dir(directory).stdout(File::create(directory.join("saved")).unwrap()));
}

/// At its best: by COPY, in large batches, and with nothing checked or added.
fn run_target(db: &Database, directory: &Path) {
    let settings = json!({
        "host": db.host, "port": db.port, "database": db.name, "user": "postgres", "password": "unused",
        "default_target_schema": "peer", "use_copy": true, "batch_size_rows": 50_000, "validate_records": false,
        "add_record_metadata": false, "activate_version": false,
    });
    std::fs::write(directory.join("target.json"), settings.to_string()).unwrap();
    let mut target = Command::new(std::env::var("INTAKE_TARGET_POSTGRES").unwrap());
    target.args(["--config", "target.json"]).current_dir(directory).stdout(Stdio::null());
    succeed(target.stdin(File::open(directory.join("saved")).unwrap()));
}

fn reading(db: &Database, files: &[&Path], format: &str) -> Driver {
    let command = json!([&[Path::new("cat")], files].concat());
    Driver::new(db, &format!("[jobs.t]\ntable = 't'\nrequest.command = {command}\nreply.format = '{format}'"))
}

pub fn run() -> bool {
    let (cluster, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
    let saved = directory.path().join("saved");
    save_tap_output(directory.path());
    let mut databases = [(); ROUNDS].map(|()| cluster.database(&notices::create_table("t")));
    println!("200,000 records; medians of {ROUNDS} alternated runs");
    let verdicts = ["new records", "replay"].map(|phase| {
        let [ours, peer] = alternate(ROUNDS, |contender, round| {
            let db = &mut databases[round];
            let (driver, mut watcher) = (reading(db, &[&saved], "singer"), db.connect());
            let measured = cost(&mut watcher, |_| {
                if contender == 0 { _ = run_driver(&driver, &["run"]) } else { run_target(db, directory.path()) }
            });
            assert_eq!(db.number(&format!("SELECT count(*) FROM {}", ["t", "peer.t"][contender])), 200_000);
            measured
        });
        for (name, cost) in [("pg-intake", ours), ("target-postgres", peer)] {
            println!("{phase:13}{name:16}{:7.2} s{:9.2} MB WAL", cost.time.as_secs_f64(), cost.wal_bytes as f64 / 1e6);
        }
        let speedup = peer.time.div_duration_f64(ours.time);
        require(&format!("{phase}: {speedup:.1}x as fast as target-postgres (at least 10x)"), speedup >= 10.0)
    });
    let copies = vec![&*saved; 1_000_000_000_u64.div_ceil(saved.metadata().unwrap().len()) as usize];
    let peak = run_driver(&reading(&databases[0], &copies, "singer"), &["run"]);
    require(&format!("a stream of 1 GB takes {peak:.0} MB (under 100)"), peak < 100.0) && verdicts == [true; 2]
}
