//! Jobs: their definitions, and what a page adds to an upsert.

mod batch_sizes;
pub mod changes;
mod digests;
mod doubts;
mod listing;
pub mod pages;
mod passes;
mod preview;
pub mod replace;
pub mod settings;
pub mod windows;

use self::replace::Compared;
use self::settings::OutputSettings;
use crate::base::error::Result;
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};

sql_function!("intake_validate_output", validate_output);

pub fn validate_output(call: &Call) -> Result<Option<Value>> {
    let settings = OutputSettings::of(call)?;
    settings.request(call, call.text(1).unwrap_or_default())?.describe(|_, _, target| {
        settings.replace.as_ref().map(|replace| Compared::new(target, replace)).transpose().map(drop)
    })?;
    Ok(None)
}
