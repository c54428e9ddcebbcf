//! The settings of a probe, and what the probes of a run have found.

use std::collections::HashSet;
use std::time::Duration;

use crate::base::settings::{Reader, Resolved};
use crate::pg::error::Result;
use crate::pg::own_table::{self, Purpose};
use crate::pg::row::Row;

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.optional_duration("limit", Duration::from_millis(1))?;
    reader.count_or("failures", 1..=1000, 2)?;
    reader.finish()
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub latency: Duration,
    pub baseline: Option<Duration>,
    pub is_bad: bool,
}

/// The newest of each endpoint, among the run's last twenty.
pub fn latest_probes(run: i64) -> Vec<Probe> {
    own_table::open(c"_probe", Purpose::Read, |table| {
        let (mut rows, mut endpoints) = (table.rows(c"_probe_pkey", &[&run], 20), HashSet::<String>::new());
        rows.retain(|row| endpoints.insert(row.get("endpoint")));
        let is_bad = |row: &Row| row.get::<i32>("bad_in_a_row") > 0;
        rows.iter()
            .map(|row| Probe { latency: row.get("latency"), baseline: row.get("baseline"), is_bad: is_bad(row) })
            .collect()
    })
}

/// The first that a probe has given.
pub fn stop_reason(run: i64) -> Option<String> {
    own_table::open(c"_probe", Purpose::Read, |table| {
        table.rows(c"_probe_run_id_number_idx", &[&run], usize::MAX).pop()?.get("stop_reason")
    })
}
