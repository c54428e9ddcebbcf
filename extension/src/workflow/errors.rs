//! Whether a call that has raised an error is worth making again.

use std::time::Duration;

use uuid::Uuid;

use super::parts;
use crate::base::access::Level;
use crate::base::verdict::Verdict;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::Error;

sql_function!("intake_judge_error", judge_error);

const LOCK_RETRIES: i32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(200);

fn judge_error(call: &Call) -> Answer<'_> {
    Level::Operator.admit(call, || {
        let (sqlstate, attempt) = (call.required_text("sqlstate")?, call.get::<Option<i32>>("attempt").unwrap_or(1));
        if sqlstate.len() != 5 || attempt < 1 {
            return Err(Error::invalid("an error needs its five-character sqlstate, and an attempt of 1 or more")
                .hint("For example: intake.judge_error('55P03', 1)"));
        }
        let verdict = match &*sqlstate.to_ascii_uppercase() {
            "55P03" | "40001" | "40P01" if attempt > LOCK_RETRIES => Verdict::Skip("a table stayed locked".into()),
            "55P03" | "40001" | "40P01" => {
                // So that collectors which gave way together do not return together.
                let jitter = 0.75 + f64::from(Uuid::new_v4().as_bytes()[0]) / 512.0;
                Verdict::Wait((FIRST_WAIT * (1 << (attempt - 1))).mul_f64(jitter), "giving way to other sessions")
            }
            // A cancel, or a limit such as TimescaleDB's on the rows that one transaction may decompress.
            "57014" | "53400" => match parts::shrink() {
                Ok(()) => Verdict::Wait(Duration::ZERO, "the next part will be smaller"),
                Err(reason) => Verdict::Skip(reason.unwrap_or_default()),
            },
            _ => Verdict::Skip(String::new()),
        };
        parts::forget_failure();
        verdict.answer(call, &[])
    })
}
