//! The settings of a check.

use std::time::Duration;

use crate::base::settings::{Reader, Resolved};
use crate::pg::error::Result;

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.duration("round", Duration::from_millis(1), Duration::from_mins(5))?;
    // A daily check may come a little late.
    reader.duration("stale_after", Duration::from_millis(1), Duration::from_hours(25))?;
    reader.finish()
}
