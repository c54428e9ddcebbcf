//! Runs the named benchmarks, or all of them, and fails if one misses what is required of it.
//! `scripts/bench` provides the environment.

mod audit;
mod calls;
mod children;
mod clients;
mod dead_cases;
mod details;
mod distant;
mod dlt;
mod engines;
mod features;
mod files;
mod growth;
mod measure;
mod memory;
mod neighbours;
mod notices;
mod outbox;
mod pages;
mod peers;
mod relations;
mod replace;
mod scripts;
mod serve;
mod service;
mod shapes;
mod shuffled;
mod singer;
mod slow;
mod tracking;
mod upsert;

use std::process::ExitCode;

/// A name, and a function that prints its figures and says whether they are good enough.
type Benchmark = (&'static str, fn() -> bool);

const BENCHMARKS: &[Benchmark] = &[
    ("upsert", upsert::run),
    ("calls", calls::run),
    ("shuffled", shuffled::run),
    ("timescale", engines::run_timescale),
    ("citus", engines::run_citus),
    ("replace", replace::run),
    ("pages", pages::run),
    ("small-pages", scripts::run_small_pages),
    ("many-jobs", scripts::run_many_jobs),
    ("csv", scripts::run_csv),
    ("dlt", dlt::run),
    ("slow", slow::run),
    ("distant", distant::run),
    ("details", details::run),
    ("files", files::run),
    ("singer", singer::run),
    ("serve", serve::run),
    ("idle", serve::run_idle),
    ("children", children::run),
    ("features", features::run),
    ("growth", growth::run),
    ("relations", relations::run),
    ("neighbours", neighbours::run),
    ("memory", memory::run),
    ("service", service::run),
    ("pgbench", service::run_pgbench),
    ("dead-cases", dead_cases::run),
    ("tracking", tracking::run),
    ("audit", audit::run),
    ("outbox", outbox::run),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark \"{unknown}\"; choose from: {}", names.join(", "));
        return ExitCode::from(2);
    }
    let mut status = ExitCode::SUCCESS;
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n== {name}");
            if !run() {
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}
