//! Hands a run the partitions that are due.

use serde_json::value::to_raw_value;
use uuid::Uuid;

use crate::jobs::claims::{Claim, Reservation};
use crate::jobs::ledger::Ledger;
use crate::jobs::passes::pass::State;
use crate::jobs::queue;
use crate::jobs::replace::candidates;
use crate::jobs::run::Run;
use crate::jobs::since::setting::spell_time;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::clock::Moment;
use crate::pg::convert::{JsonText, Jsonb};
use crate::pg::routine;
use crate::pg::row::sql_row;
use crate::upsert::read::segments::{self, Variables};

sql_function!("intake_claim", claim);

sql_row! {
    /// `intake.claim`.
    struct Claimed {
        partition: String,
        token: Option<String>,
        checkpoint: Option<JsonText>,
        variables: Jsonb<Variables>,
        deleting: bool,
        last_checkpoint: Option<JsonText>,
        edition: Option<String>,
    }
}

sql_row! {
    struct Lossy {
        id: i64,
        audited_at: Moment,
    }
}

fn claim(call: &Call) -> Answer<'_> {
    let run = Run::require(call.get("run"));
    let mut ledger = Ledger::new(&run, Vec::new());
    if run.deferral.is_none() && run.stop_reason.is_none() && !ledger.breaker_has_tripped() {
        if run.is_repair {
            claim_for_repair(&mut ledger)
        } else {
            claim_due(&mut ledger, call.get::<i32>("at_most") as usize)
        }
    }
    // A pass that resumes was asked for earlier.
    let asking =
        ledger.claims.iter().filter(|claim| claim.pass.is_at_its_start() || run.settings().each_case.is_some());
    candidates::note_asking(asking.map(|claim| claim.pass.id));
    let claimed = Vec::from_iter(ledger.claims.iter().map(|claim| describe(&run, claim)));
    ledger.work.has_begun = !run.has_begun && !claimed.is_empty();
    ledger.store();
    call.answer(&claimed)
}

fn describe(run: &Run, claim: &Claim) -> Claimed {
    let (pass, deleting) = (&claim.pass, claim.pass.is_deleting());
    let mut variables = segments::variables(Some(&pass.variables.0));
    variables
        .extend(pass.progress.asked.iter().map(|asked| ("since".into(), to_raw_value(&asked.text).expect("text"))));
    let kept = pass.progress.readings.iter().flat_map(|readings| &readings.kept);
    variables.extend(kept.map(|(name, value)| (format!("before.{name}"), to_raw_value(value).expect("JSON"))));
    if let Some((began, own)) =
        pass.started_at.filter(|_| run.settings().gives_now).zip(run.job.definition.roots().next())
    {
        variables.insert("now".into(), to_raw_value(&spell_time(began, own.settings.upsert.zones.own)).expect("text"));
    }
    Claimed {
        partition: pass.name.clone(),
        token: claim.token(),
        checkpoint: pass.progress.checkpoint.clone().filter(|_| !deleting),
        variables: Jsonb(variables),
        deleting,
        last_checkpoint: pass.progress.checkpoint.clone(),
        edition: pass.edition.clone().filter(|it| it.definition == run.job.digest()).map(|it| it.edition),
    }
}

fn claim_for_repair(ledger: &mut Ledger) {
    let Some(Lossy { id, audited_at }) = routine::call("_lock_lossy", &[("run", &ledger.run.id)]) else { return };
    ledger.claims = Claim::lock_free([id].into());
    let pass = &ledger.claims[0].pass;
    // What is lost may lie on a page that was read before the audit.
    let is_older = pass.state == State::Complete || pass.started_at.is_some_and(|began| began < audited_at);
    ledger.claim(0, is_older || pass.is_incremental() || pass.edition.is_some());
}

fn claim_due(ledger: &mut Ledger, at_most: usize) {
    let (run, mut has_looked) = (ledger.run, false);
    while ledger.claims.is_empty() {
        let candidates = queue::take(run.id, at_most);
        if !candidates.is_empty() {
            take(ledger, candidates);
        } else if std::mem::replace(&mut has_looked, true) {
            return;
        } else {
            if run.settings().each_case.is_some() {
                routine::run("_open_trial_case", &[("run", &run.id)]);
            }
            queue::put_first(run.id, &routine::call::<Vec<_>>("_look_for_due", &[("run", &run.id)]));
        }
    }
}

/// Of several, those whose first request needs only their variables are reserved. The others are locked and claimed.
fn take(ledger: &mut Ledger, candidates: Vec<i64>) {
    let run = ledger.run;
    let still_due = |ids: &Vec<i64>, locks: bool| -> Vec<Claim> {
        routine::call("_still_due", &[("run", &run.id), ("candidates", ids), ("locks", &locks)])
    };
    let (mut reserved, mut others) = (Vec::new(), candidates);
    if others.len() > 1 && run.settings().each_case.is_none() {
        let is_plain = |claim: &Claim| claim.pass.is_at_its_start() && claim.pass.edition.is_none();
        let (plain, rest): (_, Vec<_>) = still_due(&others, false).into_iter().partition(is_plain);
        (reserved, others) = (plain, rest.iter().map(|claim| claim.pass.id).collect());
    }
    ledger.claims = if others.is_empty() { Vec::new() } else { still_due(&others, true) };
    (0..ledger.claims.len()).for_each(|claim| ledger.claim(claim, false));
    if reserved.is_empty() {
        return;
    }
    let (partitions, revisions) = reserved.iter().map(|claim| (claim.pass.id, claim.revision)).unzip();
    let (nonce, reserved_at) = (Uuid::new_v4(), ledger.now);
    let reservation = Reservation { nonce, job_id: run.job.id, run_id: run.id, reserved_at, partitions, revisions };
    routine::run("_reserve", &[("reservation", &reservation)]);
    for claim in reserved {
        ledger.claims.push(claim);
        ledger.claim_reserved(ledger.claims.len() - 1, nonce, reserved_at);
    }
}
