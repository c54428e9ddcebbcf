//! How a run holds its job's permit: for a page or a follow-up, or with `exclusive` for all of its life.

use std::time::Duration;

use super::run::Run;
use crate::base::access::Level;
use crate::base::verdict::Verdict;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::Result;
use crate::pg::routine;
use crate::protection::permit::{Asked, Kind, Permit};

sql_function!("intake_take_turn", take_turn);

fn take_turn(call: &Call) -> Answer<'_> {
    Level::Operator.admit(call, || {
        let run = Run::require(call.get("run"));
        take(&run, &mut Permit::named(&run.settings().permit)?).answer(call, &[])
    })
}

fn take(run: &Run, permit: &mut Permit) -> Verdict {
    let before_it_begins = || {
        let blocked = || routine::call("_block_reason", &[("source", &run.settings().source)]);
        if run.has_begun { None } else { run.deferral.clone().or_else(blocked) }
    };
    let verdict = run.stop_reason.clone().or_else(before_it_begins).map_or_else(|| ask(run, permit), Verdict::Stop);
    if matches!(verdict, Verdict::Stop(_)) {
        permit.leave_line();
        permit.release(Kind::Turn);
    }
    verdict
}

fn ask(run: &Run, permit: &mut Permit) -> Verdict {
    let Asked { waited, ahead, pause } = permit.ask(Kind::Turn);
    // Asking costs the database too, so each waiter sleeps through a part of the turns before its own. They vary, and
    // one that overslept would leave the permit idle.
    let turns = |cycle: Duration, more: f64| cycle.mul_f64(ahead as f64 * 0.4 + more);
    // A rest after the run's own page is no wait for somebody else.
    let is_own_pause = pause.rest.is_some() && pause.paused_by == Some(run.id);
    match (waited, pause.rest) {
        (Some(waited), _) if waited >= run.settings().permit_wait && !is_own_pause => {
            Verdict::Stop(permit.describe_holder())
        }
        (_, Some(rest)) => {
            let wait = rest + turns(pause.cycle.unwrap_or_default(), 0.0);
            Verdict::Wait(wait.min(Duration::from_secs(1)), "the permit is paused")
        }
        (Some(waited), None) => {
            let wait = turns(pause.cycle.unwrap_or(Duration::from_millis(10)), 0.15).max(waited / 10);
            Verdict::Wait(wait.min(Duration::from_millis(250)), "the permit is taken")
        }
        (None, None) => Verdict::Continue,
    }
}

/// Takes the turn for the rest of the transaction.
pub fn take_for_transaction(run: &Run) -> Result<Verdict> {
    let mut permit = Permit::named(&run.settings().permit)?;
    let verdict = take(run, &mut permit);
    if verdict == Verdict::Continue {
        permit.hold_for_transaction();
        if !run.settings().exclusive {
            permit.release(Kind::Turn);
        }
    }
    Ok(verdict)
}
