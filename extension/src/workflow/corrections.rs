//! The corrections that a page brings. Where it is written in parts they come first, and each counts as a record.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::jobs::run::Run;
use crate::pg::convert::Jsonb;
use crate::pg::error::{Error, Result};
use crate::pg::routine;
use crate::upsert::write::Part;

/// The arguments of `intake.apply_correction`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    case_key: Vec<Value>,
    correction: String,
    published_on: String,
    case_row: Option<Value>,
}

pub fn read(run: &Run, given: Option<String>) -> Result<Vec<Correction>> {
    let corrections: Option<Vec<_>> = serde_json::from_str(given.as_deref().unwrap_or("null")).map_err(|error| {
        Error::invalid(format!("corrections must be an array of objects: {error}"))
            .hint(r#"For example: [{"case_key": ["7"], "correction": "withdrawn", "published_on": "2026-03-01"}]"#)
    })?;
    match corrections.unwrap_or_default() {
        corrections if corrections.is_empty() || run.settings().corrects.is_some() => Ok(corrections),
        _ => Err(Error::untimely(format!("job \"{}\" corrects no job's cases", run.job.name))
            .hint("Give it the setting corrects.")),
    }
}

/// Applies those of the part. Gives the next one's position, if some are left.
pub fn apply(run: &Run, corrections: &[Correction], part: Part) -> Option<usize> {
    let started = Instant::now();
    for (done, correction) in corrections.iter().skip(part.from).enumerate() {
        if done > 0 && (part.most == Some(done) || part.time.is_some_and(|time| started.elapsed() > time)) {
            return Some(part.from + done);
        }
        routine::run("_apply_listed_correction", &[("job", &run.settings().corrects), ("given", &Jsonb(correction))]);
    }
    None
}
