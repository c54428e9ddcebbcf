//! What the answers to a job that asks case by case do to their cases, and to the claim that asked.

use serde::Serialize;

use crate::base::access::Level;
use crate::base::verdict::Verdict;
use crate::jobs::claims::Token;
use crate::jobs::ledger::Ledger;
use crate::jobs::passes::pass::Phase;
use crate::jobs::passes::step::{Evidence, Failure};
use crate::jobs::turn;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::Label;
use crate::pg::error::Error;
use crate::pg::row::sql_row;
use crate::pg::{Value, routine};

sql_function!("intake_record_case", record_case);
sql_function!("intake_begin_asking", begin_asking);

sql_row! {
    pub struct AskedCase {
        /// The text of its array, in canonical spelling.
        pub key: String,
        pub name: String,
        is_hidden: bool,
        is_near_due: bool,
        is_held: bool,
        /// In this run.
        has_failed: bool,
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Done,
    Pending,
    Absent,
    Failed,
}

/// Takes the cases through a kind of evidence, and gives each as it then is.
pub fn advance(ledger: &Ledger, keys: Vec<Option<&str>>, evidence: &str) -> Vec<AskedCase> {
    routine::call("_advance_asked", &[("run", &ledger.run.id), ("keys", &keys), ("evidence", &evidence)])
}

/// `cases` has each with its claim.
pub fn note(ledger: &mut Ledger, cases: &[(usize, &AskedCase)], outcome: Outcome, detail: Option<String>) {
    let keys = Vec::from_iter(cases.iter().map(|(_, case)| &case.key));
    routine::run("_note_answers", &[("job_id", &ledger.run.job.id), ("keys", &keys), ("answer", &Label(outcome))]);
    for &(claim, case) in cases {
        if case.is_held {
            let group = &ledger.claims[claim].pass.name;
            let reason = format!(
                "implausibly many cases of \"{group}\" are absent, and none is hidden until intake.release_cases"
            );
            ledger.work.reason.get_or_insert(reason);
        }
        match outcome {
            Outcome::Pending => ledger.work.pending += 1,
            Outcome::Failed if !case.has_failed => {
                let detail =
                    format!("case {}{}", case.name, detail.as_ref().map_or(String::new(), |it| format!(": {it}")));
                let failure = Failure { kind: "case".into(), detail: Some(detail), ..Failure::default() };
                ledger.step(claim, Evidence::CaseFailed(failure));
            }
            Outcome::Done | Outcome::Absent if ledger.claims[claim].pass.failures_in_a_row > 0 => {
                ledger.step(claim, Evidence::CaseAnswered);
            }
            _ => {}
        }
    }
}

pub fn are_owed(ledger: &Ledger, claim: usize) -> bool {
    let ask =
        || routine::call("_owes_cases", &[("run", &ledger.run.id), ("partition_id", &ledger.claims[claim].pass.id)]);
    ledger.run.settings().each_case.is_some() && ask()
}

fn record_case(call: &Call) -> Answer<'_> {
    let record = |mut ledger: Ledger, (outcome, evidence)| {
        ledger.run.require_asking()?;
        // Only absence writes to the user's table, and so needs the permit.
        let turn = if outcome == Outcome::Absent { turn::take_for_transaction(ledger.run)? } else { Verdict::Continue };
        if turn != Verdict::Continue {
            return Ok(turn);
        }
        let case = advance(&ledger, vec![call.value("case_key").map(Value::spelled).as_deref()], evidence).remove(0);
        match outcome {
            Outcome::Pending if case.is_hidden => return Ok(Verdict::Verify("the case is hidden")),
            Outcome::Pending if !case.is_near_due => return Ok(Verdict::Verify("the case is not near its due date")),
            _ => note(&mut ledger, &[(0, &case)], outcome, call.get("detail")),
        }
        let (failures, breaker) = (ledger.claims[0].pass.failures_in_a_row, ledger.run.settings().breaker);
        ledger.store();
        Ok(if failures >= breaker {
            Verdict::Skip(format!("{failures} cases in a row failed"))
        } else {
            Verdict::Continue
        })
    };
    Level::Operator.admit(call, || {
        let token = Token::parse(call.text("token"))?;
        let meaning = match call.text("answer") {
            Some("error") => (Outcome::Pending, "rows"),
            Some("absent") => (Outcome::Absent, "absent"),
            Some("alive") => (Outcome::Failed, "answered"),
            Some("failed") => (Outcome::Failed, "rows"),
            other => {
                let shown = other.map_or("NULL".into(), |answer| format!("'{answer:.100}'"));
                return Err(
                    Error::invalid(format!("unknown answer {shown}")).hint("Give error, absent, alive or failed.")
                );
            }
        };
        Ledger::of_token(token, |ledger| record(ledger, meaning))?.unwrap_or(Verdict::Stale).answer(call, &[])
    })
}

/// Gives the claim's partition, or NULL if the token is stale.
fn begin_asking(call: &Call) -> Answer<'_> {
    let token = Token::parse(call.text("token"))?;
    Ledger::of_token(token, |mut ledger| {
        ledger.run.require_asking()?;
        if ledger.claims[0].pass.progress.phase != Phase::Asking {
            ledger.step(0, Evidence::CasesOwed { ends_claim: false });
        }
        ledger.store();
        Ok(token.partition.into())
    })
}
