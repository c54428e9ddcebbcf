//! Timing on a noisy machine: contenders take turns, and their medians are compared.

use std::time::{Duration, Instant};

use intake_tests::database::Session;

#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    pub wal_bytes: i64,
}

/// The WAL is the whole cluster's, so nothing else should be writing.
pub fn cost(session: &mut Session, work: impl FnOnce(&mut Session)) -> Cost {
    const WAL_POSITION: &str = "SELECT pg_current_wal_insert_lsn() - '0/0'";
    let wal_before = session.number(WAL_POSITION);
    let started = Instant::now();
    work(session);
    Cost { time: started.elapsed(), wal_bytes: session.number(WAL_POSITION) - wal_before }
}

pub fn median<T: Ord>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<T> = values.collect();
    values.sort();
    values.swap_remove(values.len() / 2)
}

/// Calls `turn(contender, round)` with another contender first in each round, and gives each
/// contender's median cost.
pub fn alternate<const N: usize>(rounds: usize, mut turn: impl FnMut(usize, usize) -> Cost) -> [Cost; N] {
    let mut costs = [const { Vec::new() }; N];
    for round in 0..rounds {
        for contender in (0..N).map(|place| (place + round) % N) {
            costs[contender].push(turn(contender, round));
        }
    }
    costs.map(|costs| Cost {
        time: median(costs.iter().map(|cost| cost.time)),
        wal_bytes: median(costs.iter().map(|cost| cost.wal_bytes)),
    })
}

/// Prints whether a requirement is met, and says so.
pub fn require(what: &str, is_met: bool) -> bool {
    println!("{} {what}", if is_met { "ok:    " } else { "MISSED:" });
    is_met
}
