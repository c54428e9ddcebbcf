//! What the black-box tests, the benchmarks and the demo share: real servers, the real driver, and
//! simulated remote sites. `scripts/test` provides the environment that they expect.

pub mod cluster;
pub mod database;
pub mod driver;
pub mod examples;
pub mod http;
pub mod mutate;
pub mod sites;
pub mod wire;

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

/// A file of the recorded replies in `INTAKE_SAMPLES`, which are not part of the project.
pub fn sample(name: &str) -> Option<String> {
    let Some(directory) = std::env::var_os("INTAKE_SAMPLES") else {
        eprintln!("INTAKE_SAMPLES is not set; {name} is left out");
        return None;
    };
    Some(std::fs::read_to_string(std::path::Path::new(&directory).join(name)).expect(name))
}
