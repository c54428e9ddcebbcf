//! The outbox: events, sets of their ids, and the settings of a sink.

mod events;

use std::time::Duration;

use pgrx::pg_sys;

use crate::base::settings::{Reader, Resolved};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::Result;
use crate::pg::types::Type;

sql_function!("intake_id_set", id_set);

/// The longest that Kafka allows.
const LONGEST_TOPIC: usize = 249;
pub const TOPIC: &str = "a topic of 1 to 249 bytes";

pub fn is_topic(topic: &str) -> bool {
    (1..=LONGEST_TOPIC).contains(&topic.len())
}

/// The text of the `int8multirange` that holds just these ids.
fn spell_ranges(mut ids: Vec<i64>) -> String {
    ids.sort_unstable();
    let runs = ids.chunk_by(|&left, &right| right <= left.saturating_add(1));
    format!("{{{}}}", runs.map(|run| format!("[{},{}]", run[0], run[run.len() - 1])).collect::<Vec<_>>().join(","))
}

/// `range_agg` would make a range of each id first, which costs more than reading the events.
fn id_set(call: &Call) -> Answer<'_> {
    let ids = call.get::<Option<Vec<Option<i64>>>>("ids").into_iter().flatten().flatten().collect();
    Ok(Some(Type::new(&call.memory, pg_sys::INT8MULTIRANGEOID, -1).read(&spell_ranges(ids))))
}

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.count_or("max_attempts", 1..=1_000_000, 12)?;
    reader.duration("backoff", Duration::from_millis(1), Duration::from_secs(1))?;
    reader.duration("backoff_max", Duration::from_millis(1), Duration::from_mins(5))?;
    reader.duration("lease", Duration::from_secs(1), Duration::from_secs(45))?;
    reader.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_hold_the_ids_and_no_two_touch() {
        let mut random = fastrand::Rng::with_seed(21);
        for _ in 0..1000 {
            let mut ids: Vec<_> = (0..random.usize(..30)).map(|_| random.i64(0..40)).collect();
            let bounds: Vec<[i64; 2]> =
                serde_json::from_str(&spell_ranges(ids.clone()).replace('{', "[").replace('}', "]")).unwrap();
            ids.sort();
            ids.dedup();
            assert_eq!(bounds.iter().flat_map(|&[first, last]| first..=last).collect::<Vec<_>>(), ids);
            assert!(bounds.windows(2).all(|pair| pair[0][1] + 1 < pair[1][0]));
        }
    }
}
