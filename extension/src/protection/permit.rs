//! The part of waiting for a permit that SQL cannot do.

use crate::base::error::{Error, Result, SqlState};
use crate::pg::call::{Call, sql_function};
use crate::pg::{Value, sleep};

sql_function!("intake_commit_and_sleep", commit_and_sleep);

fn commit_and_sleep(call: &Call) -> Result<Option<Value>> {
    if !sleep::commit_and_sleep(call, call.required(0, "milliseconds")?.as_i32()) {
        return Err(Error::new(
            SqlState::ACTIVE_TRANSACTION,
            "intake.await_permit cannot wait inside a transaction block",
        )
        .hint("Call it on its own before BEGIN, so that it holds no snapshot."));
    }
    // A procedure's result is ignored, but must not be NULL.
    Ok(Some(true.into()))
}
