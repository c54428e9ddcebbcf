//! The part of waiting for a permit that SQL cannot do.

use crate::base::error::{Error, SqlState};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{Value, sleep};

sql_function!("intake_commit_and_sleep", commit_and_sleep);

/// In milliseconds.
const LONGEST_SLEEP: i32 = 1000;

fn commit_and_sleep(call: &Call) -> Answer<'_> {
    if !sleep::commit_and_sleep(call, call.required(0, "milliseconds")?.as_i32().min(LONGEST_SLEEP)) {
        return Err(Error::new(
            SqlState::ACTIVE_TRANSACTION,
            "intake.await_permit cannot wait inside a transaction block",
        )
        .hint("Call it on its own before BEGIN, so that it holds no snapshot."));
    }
    // A procedure's result is ignored, but must not be NULL.
    Ok(Some(Value::void()))
}
