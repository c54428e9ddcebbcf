//! `intake._validate_output`, which tries what every subject asks of a job's table.

use crate::pg::call::{Answer, Call, sql_function};
use crate::{audits, jobs};

sql_function!("intake_validate_output", validate_output);

fn validate_output(call: &Call) -> Answer<'_> {
    let settings = call.json("settings");
    jobs::validation::validate_output(call, |target| audits::try_published(target, settings.as_deref()))
}
