//! Jobs: their definitions, and what a page adds to an upsert.

pub mod changes;
pub mod pages;
mod preview;
pub mod replace;
pub mod settings;
pub mod windows;

use self::settings::OutputSettings;
use crate::base::error::Result;
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};
use crate::upsert::Request;

sql_function!("intake_validate_output", validate_output);

pub fn validate_output(call: &Call) -> Result<Option<Value>> {
    let settings = OutputSettings::of(call)?;
    let scope = settings.replace.unwrap_or_default();
    Request::new(call, call.text(1).unwrap_or_default(), settings.upsert)?
        .describe(|_, _, target| replace::scope_columns(target, &scope))?;
    Ok(None)
}
