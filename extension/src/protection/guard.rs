//! The settings of a probe.

use std::time::Duration;

use crate::base::settings::{Reader, Resolved};
use crate::pg::error::Result;

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.optional_duration("limit", Duration::from_millis(1))?;
    reader.count_or("failures", 1..=1000, 2)?;
    reader.finish()
}
