//! A pass is one read of a partition from its first page to its last. `evidence` is what its pages have shown, and
//! `verdict` what that amounts to at its end.

mod evidence;
mod verdict;

use serde_json::json;

use self::evidence::{Page, Pass};
use crate::pg::call::{Answer, Call, sql_function};

sql_function!("intake_add_evidence", add_evidence);
sql_function!("intake_judge_pass", judge_pass);

fn add_evidence(call: &Call) -> Answer<'_> {
    let (mut pass, page): (Pass, Page) = (call.parsed(0)?, call.parsed(1)?);
    pass.began = pass.began.or(page.began);
    pass.reading.add(page);
    Ok(Some(call.memory.jsonb(&json!(pass))))
}

fn judge_pass(call: &Call) -> Answer<'_> {
    Ok(Some(call.memory.jsonb(&json!(verdict::judge(call.parsed(0)?, &call.parsed(1)?)))))
}
