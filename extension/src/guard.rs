//! The settings of a probe.

use std::time::Duration;

use crate::error::Result;
use crate::settings::{Reader, Resolved};

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    reader.optional_duration("limit", Duration::from_millis(1))?;
    let failures = reader.count("failures", 1..=1000)?.unwrap_or(2);
    let mut resolved = reader.finish()?;
    resolved["failures"] = failures.into();
    Ok(resolved)
}
