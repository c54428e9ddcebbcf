//! A CSV file of 1 GB against dlt's file source, and the same load killed half way.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use intake_tests::cluster::Cluster;
use intake_tests::database::Database;
use intake_tests::driver::Driver;

use crate::measure::require;
use crate::notices;
use crate::peers::{dlt_url, run_dlt, run_driver};

const BYTES: usize = 1_000_000_000;

/// Gives the number of its rows.
fn write_file(path: &Path) -> i64 {
    let mut file = BufWriter::new(File::create(path).unwrap());
    file.write_all(notices::csv_header().as_bytes()).unwrap();
    let (mut bytes, mut rows) = (0, 0);
    while bytes < BYTES {
        let line = notices::csv_line(rows);
        file.write_all(line.as_bytes()).unwrap();
        (bytes, rows) = (bytes + line.len(), rows + 1);
    }
    file.into_inner().unwrap().sync_all().unwrap();
    rows as i64
}

/// Each load has a cluster to itself, so that none pays for the checkpoint or the vacuum of another.
fn with_database<T>(work: impl FnOnce(&mut Database) -> T) -> T {
    let cluster = Cluster::start();
    work(&mut cluster.database(&notices::create_table("t")))
}

fn timed(name: &str, work: impl FnOnce() -> f64) -> (Duration, f64) {
    let started = Instant::now();
    let peak = work();
    println!("{name:34}{:7.1} s{peak:6.0} MB resident", started.elapsed().as_secs_f64());
    (started.elapsed(), peak)
}

fn resumes(db: &mut Database, config: &str, rows: i64) -> bool {
    let driver = Driver::new(db, config);
    let killed = driver.start(&["run"]);
    while db.number("SELECT coalesce(sum(inserted), 0) FROM intake.runs") < rows / 2 {
        std::thread::sleep(Duration::from_millis(200));
    }
    killed.signal("KILL");
    killed.wait();
    db.until("SELECT outcome FROM intake.runs", "abandoned");
    let stored = db.number("SELECT count(*) FROM t");
    timed("pg-intake, after a kill half way", || run_driver(&driver, &["run"]));
    let sent = db.number("SELECT fetched FROM intake.runs ORDER BY id DESC LIMIT 1");
    require(
        &format!("it sends {sent} rows, and the kill left {} to send", rows - stored),
        sent == rows - stored && db.number("SELECT count(*) FROM t") == rows,
    )
}

pub fn run() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let rows = write_file(&folder.path().join("notices.csv"));
    let folder = folder.path().to_str().unwrap();
    let config = format!("[jobs.t]\ntable = 't'\nrequest.file = '{folder}/*.csv'\nreply.format = 'csv'");
    println!("{rows} rows in a file of 1 GB; one run each");
    let (time, peak) = with_database(|db| {
        let figures = timed("pg-intake", || run_driver(&Driver::new(db, &config), &["run"]));
        assert_eq!(db.number("SELECT count(*) FROM t"), rows);
        figures
    });
    let [usual, arrow] =
        [("rows", "dlt, read_csv"), ("arrow", "dlt, read_csv_duckdb with Arrow")].map(|(reader, name)| {
            with_database(|db| {
                let state = tempfile::tempdir().unwrap();
                let (peers_time, _) =
                    timed(name, || run_dlt("dlt_files.py", &[reader, folder, &dlt_url(db)], state.path()));
                assert_eq!(db.number("SELECT count(*) FROM peer.notices"), rows);
                peers_time.div_duration_f64(time)
            })
        });
    println!("{arrow:.1}x as fast as dlt with DuckDB's reader and Arrow");
    let verdicts = [
        require(&format!("the driver takes {peak:.0} MB (under 100)"), peak < 100.0),
        require(&format!("{usual:.1}x as fast as dlt's read_csv (at least 3x)"), usual >= 3.0),
        with_database(|db| resumes(db, &config, rows)),
    ];
    verdicts == [true; 3]
}
