//! Whole processes, ours and dlt's, each with its peak memory.

use std::path::Path;
use std::process::Command;

use intake_tests::database::Database;
use intake_tests::driver::{Driver, project_path};

const PEAK_MEMORY: [&str; 3] = ["/usr/bin/time", "-f", "%M"];

fn megabytes(stderr: &str) -> f64 {
    assert!(!stderr.contains("non-zero status"), "{stderr}");
    stderr.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// Gives the peak, in megabytes.
pub fn run_driver(driver: &Driver, arguments: &[&str]) -> f64 {
    megabytes(&driver.start_under(&PEAK_MEMORY, arguments).wait().exits(0).stderr)
}

/// dlt insists on a password.
pub fn dlt_url(db: &Database) -> String {
    format!("postgresql://postgres:unused@{}:{}/{}", db.host, db.port, db.name)
}

/// Runs a script of `tests/peers`. Gives the peak, in megabytes.
pub fn run_dlt(script: &str, arguments: &[&str], state: &Path) -> f64 {
    let python = std::env::var("INTAKE_PEER_PYTHON").expect("run the benchmarks with scripts/bench");
    let mut dlt = Command::new(PEAK_MEMORY[0]);
    dlt.args(&PEAK_MEMORY[1..]).arg(python).arg(project_path("tests/peers").join(script)).args(arguments);
    dlt.current_dir(state);
    dlt.env("RUNTIME__DLTHUB_TELEMETRY", "false").env("NO_PROXY", "127.0.0.1").env("DLT_DATA_DIR", state);
    megabytes(&String::from_utf8(dlt.output().unwrap().stderr).unwrap())
}
