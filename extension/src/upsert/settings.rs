//! The settings of an upsert.

use std::time::Duration;

use crate::base::settings::Reader;
use crate::base::zones::zone;
use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result};

const LARGEST_BATCH: usize = 1_000_000;
const SHORTEST: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
pub enum OnBadRecord {
    Fail,
    Reject,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnKeyClash {
    Fail,
    Last,
    Reject,
}

#[derive(Clone, Copy, Debug)]
pub struct Batching {
    pub start: usize,
    pub min: usize,
    pub max: usize,
    pub target: Duration,
    pub timeout: Duration,
    pub retries: usize,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub batching: Batching,
    pub lock_timeout: Duration,
    /// Wait for a row that another session has locked, instead of failing. Jobs do, since no caller would retry for
    /// them.
    pub waits_for_rows: bool,
    /// A stored row may be newer than the records, and so stays as it is.
    pub only_inserts: bool,
    pub gives_way: bool,
    pub on_bad_record: OnBadRecord,
    pub on_key_clash: OnKeyClash,
    pub time_zone: Zone,
    /// It is not just the session's.
    pub is_zone_given: bool,
}

impl Settings {
    pub fn read(reader: &mut Reader, usual_clash: OnKeyClash) -> Result<Self> {
        let mut clashes = [("fail", OnKeyClash::Fail), ("last", OnKeyClash::Last), ("reject", OnKeyClash::Reject)];
        clashes.sort_by_key(|(_, choice)| *choice != usual_clash);
        let given_zone = reader.text("time_zone")?.map(|name| zone(&name)).transpose()?;
        Ok(Self {
            batching: read_batching(reader)?,
            lock_timeout: reader.duration("lock_timeout", SHORTEST, Duration::from_millis(250))?,
            waits_for_rows: false,
            only_inserts: false,
            gives_way: reader.flag("give_way", true)?,
            on_bad_record: reader
                .choice("on_bad_record", &[("fail", OnBadRecord::Fail), ("reject", OnBadRecord::Reject)])?,
            on_key_clash: reader.choice("on_key_clash", &clashes)?,
            time_zone: given_zone.unwrap_or_else(Zone::of_session),
            is_zone_given: given_zone.is_some(),
        })
    }
}

/// The default of a size that is not given is adjusted to fit the sizes that are.
fn read_batching(reader: &mut Reader) -> Result<Batching> {
    let mut size = |key| reader.count(key, 1..=LARGEST_BATCH);
    let (start, min, max) = (size("batch_start")?, size("batch_min")?, size("batch_max")?);
    let given: Vec<usize> = [min, start, max].into_iter().flatten().collect();
    if !given.is_sorted() {
        return Err(Error::invalid("batch_min, batch_start and batch_max are out of order")
            .hint("Keep batch_min <= batch_start <= batch_max."));
    }
    let min = min.unwrap_or_else(|| given.iter().copied().fold(25, usize::min));
    let max = max.unwrap_or_else(|| given.iter().copied().fold(500, usize::max));
    Ok(Batching {
        start: start.unwrap_or(100).clamp(min, max),
        min,
        max,
        target: reader.duration("batch_target", SHORTEST, Duration::from_millis(250))?,
        timeout: reader.duration("batch_timeout", SHORTEST, Duration::from_secs(10))?,
        retries: reader.count("batch_retries", 0..=100)?.unwrap_or(3),
    })
}
