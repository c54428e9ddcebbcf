//! What every subject uses.

pub mod error;
pub mod settings;
pub mod zones;

use self::error::Result;
use crate::pg::Value;
use crate::pg::call::{Call, outer_role, sql_function};

sql_function!("intake_caller", caller);
sql_function!("intake_version", version);

fn caller(_: &Call) -> Result<Option<Value>> {
    Ok(Some(outer_role().into()))
}

fn version(_: &Call) -> Result<Option<Value>> {
    Ok(Some(Value::text(env!("CARGO_PKG_VERSION"))))
}
