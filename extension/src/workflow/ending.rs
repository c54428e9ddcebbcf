//! The end of a reading: a partition's, or that of one case, whose page is a pass by itself.

use crate::cases::answers;
use crate::jobs::digests;
use crate::jobs::ledger::Ledger;
use crate::jobs::listing::Listing;
use crate::jobs::passes::completion::Completion;
use crate::jobs::passes::findings::Findings;
use crate::jobs::passes::readings::{self, Readings};
use crate::jobs::passes::step::Evidence;
use crate::jobs::passes::verdict::{self, Ending, Verdict};
use crate::pg::error::{Error, Result};

pub fn end_reading(ledger: &mut Ledger, claim: usize, at_total: bool) -> Result<()> {
    let evidence = match answers::are_owed(ledger, claim) {
        true => Evidence::CasesOwed { ends_claim: true },
        false => Evidence::Ended { keys: ledger.claims[claim].count_keys(at_total)?, at_total, found: ledger.found() },
    };
    ledger.step(claim, evidence);
    Ok(())
}

/// Ends a reading with no page, and so without the permit that deleting needs.
pub fn end_without_page(ledger: &mut Ledger, claim: usize) -> Result<()> {
    let (pass, replaced) = (&ledger.claims[claim].pass, &ledger.run.job.definition.rules.replaced);
    let mut listed = pass.progress.readings.iter().flat_map(|readings| readings.reading.lists.keys());
    if pass.failures == 0 && pass.may_delete() && listed.any(|name| replaced.contains(name)) {
        let hint = match pass.is_deleting() {
            true => "Call intake.delete_batch until it is done.",
            false => "End it with intake.apply_page(token, '[]', last => true), which deletes them under the permit.",
        };
        return Err(Error::untimely(format!("partition \"{}\" has rows to replace", pass.name)).hint(hint));
    }
    end_reading(ledger, claim, false)
}

/// A case's page is all of its list. The error is why it has failed.
pub fn judge_case(
    ledger: &mut Ledger,
    page: readings::Page,
    against: Findings,
    own: &Listing,
) -> Result<Result<Completion, String>> {
    let (total, is_one_reply, mut readings) = (page.total.unwrap_or_default(), page.replies == 1, Readings::default());
    readings.reading.add(page);
    readings.reading.findings = against;
    let keys = digests::add(&mut digests::Set::default(), &own.digests)? + own.unreadable();
    let (replaced, found) = (ledger.run.job.definition.rules.replaced.clone(), ledger.found());
    Ok(match verdict::judge(readings, &Ending { keys, is_one_reply, found, replaced, ..Ending::default() }) {
        Verdict::Fail(objection) => Err(objection.detail),
        Verdict::Complete(completion) => {
            ledger
                .work
                .unproven
                .add(completion.unfound.iter().map(|(place, said)| (place.clone(), Some(said.clone()))));
            Ok(completion)
        }
        Verdict::ReadAgain(_) if own.records < total => Err(verdict::shortfall(own.records, keys, total).detail),
        Verdict::ReadAgain(_) => {
            let note = format!("listed fewer distinct keys than its total of {total}, so nothing was deleted for it");
            Ok(Completion { note: Some(note), ..Completion::default() })
        }
    })
}
