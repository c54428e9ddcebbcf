//! The settings of an upsert.

use std::time::Duration;

use super::convert::Zones;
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

/// What becomes of a stored value whose field a record lacks.
#[derive(Clone, Copy, PartialEq)]
pub enum OnAbsent {
    Keep,
    Clear,
    /// Another job may bring the value.
    ClearUnlessShared,
}

#[derive(Clone, Copy, Debug)]
pub struct Batching {
    pub start: usize,
    pub min: usize,
    pub max: usize,
    pub has_usual_sizes: bool,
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
    /// Records of one key are changes, of which each may have only some fields.
    pub merges_repeats: bool,
    pub gives_way: bool,
    pub on_bad_record: OnBadRecord,
    pub on_key_clash: OnKeyClash,
    pub on_absent: OnAbsent,
    pub zones: Zones,
    pub is_zone_given: bool,
}

impl Settings {
    /// The defaults are those of `intake.upsert`, or with `mirrors` those of a table that mirrors its source.
    pub fn read(reader: &mut Reader, mirrors: bool) -> Result<Self> {
        let (usual_clash, usual_absent) =
            if mirrors { (OnKeyClash::Fail, OnAbsent::ClearUnlessShared) } else { (OnKeyClash::Last, OnAbsent::Keep) };
        let on_absent = reader.parsed("on_absent", r#""clear" or "keep""#, |given| match &*given.to_lowercase() {
            "clear" => Some(OnAbsent::Clear),
            other => (other == "keep").then_some(OnAbsent::Keep),
        })?;
        let mut clashes = [("fail", OnKeyClash::Fail), ("last", OnKeyClash::Last), ("reject", OnKeyClash::Reject)];
        clashes.sort_by_key(|(_, choice)| *choice != usual_clash);
        let given_zone = reader.text("time_zone")?.map(|name| zone(&name)).transpose()?;
        Ok(Self {
            batching: read_batching(reader)?,
            lock_timeout: reader.duration("lock_timeout", SHORTEST, Duration::from_millis(250))?,
            waits_for_rows: false,
            only_inserts: false,
            merges_repeats: false,
            gives_way: reader.flag("give_way", true)?,
            on_bad_record: reader
                .choice("on_bad_record", &[("fail", OnBadRecord::Fail), ("reject", OnBadRecord::Reject)])?,
            on_key_clash: reader.choice("on_key_clash", &clashes)?,
            on_absent: on_absent.unwrap_or(usual_absent),
            zones: given_zone.unwrap_or_else(Zone::of_session).into(),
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
        has_usual_sizes: given.is_empty(),
        target: reader.duration("batch_target", SHORTEST, Duration::from_millis(250))?,
        timeout: reader.duration("batch_timeout", SHORTEST, Duration::from_secs(10))?,
        retries: reader.count("batch_retries", 0..=100)?.unwrap_or(3),
    })
}
