//! What the black-box tests, the benchmarks and the demo share: real servers, the real driver, and
//! simulated remote sites. `scripts/test` provides the environment that they expect.

pub mod cluster;
pub mod database;
pub mod distance;
pub mod driver;
pub mod engines;
pub mod examples;
pub mod http;
pub mod mutate;
pub mod odd_settings;
pub mod servers;
pub mod services;
pub mod sites;
pub mod sql_source;
pub mod upgrade_script;
pub mod wire;

use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Polls until `ready` holds, and fails the test if it does not within a minute.
#[track_caller]
pub fn eventually(what: &str, mut ready: impl FnMut() -> bool) {
    let started = Instant::now();
    while !ready() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The recorded replies, which are not part of the project. A test of them is ignored unless `has_samples`.
pub fn samples() -> PathBuf {
    std::env::var_os("INTAKE_SAMPLES").expect("INTAKE_SAMPLES is not set").into()
}

pub fn sample(name: &str) -> String {
    std::fs::read_to_string(samples().join(name)).expect(name)
}
