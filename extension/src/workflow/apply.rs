//! The path of every page: take the turn, write the tables, step the passes, store.
//!
//! Pages that come together go the same way, in a subtransaction. Any that turns out to need a look of its own is odd:
//! the rest are then tried again without it, and the collector gives it again by itself. Of pages that follow
//! each other in one list, only those before it are tried again.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use uuid::Uuid;

use super::page::{End, Page};
use super::{corrections, ending, findings, tables};
use crate::base::clock;
use crate::base::verdict::Verdict;
use crate::cases::answers::{self, AskedCase, Outcome};
use crate::jobs::claims::NO_CASE;
use crate::jobs::ledger::Ledger;
use crate::jobs::passes::findings::{Findings, Kind};
use crate::jobs::passes::pass::{Edition, State};
use crate::jobs::passes::step::{Evidence, Wrote};
use crate::jobs::replace::brake::Hold;
use crate::jobs::replace::weighing::{self, Settlement, WholeList};
use crate::jobs::turn;
use crate::jobs::work::{Timing, Work};
use crate::jobs::writing::{Purpose, Written};
use crate::pg;
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::clock::Moment;
use crate::pg::error::{Error, Result};
use crate::protection::pace::{self, Cost};

/// Writing can show some pages to be odd, and stepping their passes others.
const MOST_TRIES: usize = 3;

/// What work under the permit leaves for the answer.
#[derive(Default)]
pub struct Done {
    /// The places of the pages that were applied.
    pub applied: Vec<usize>,
    pub next_record: Option<usize>,
    batch_size: i32,
    /// These are of the first claim.
    pub token: Option<String>,
    pub is_deleting: bool,
    pub work: Work,
}

/// Does `work` under the permit, stores it, and sets the pace. There is no `Done` if the turn was refused.
pub fn in_turn(
    mut ledger: Ledger,
    work: impl FnOnce(&mut Ledger) -> Result<Option<Done>>,
) -> Result<(Verdict, Option<Done>)> {
    let (run, turn) = (ledger.run, turn::take_for_transaction(ledger.run)?);
    if turn != Verdict::Continue {
        return Ok((turn, None));
    }
    let (began, started) = (Moment::from_2000(pg::clock::now()), Instant::now());
    tables::check_constraints_at_once()?;
    let Some(done) = work(&mut ledger)? else { return Ok((turn, Some(Done::default()))) };
    ledger.work.has_worked = true;
    ledger.count_outage(false);
    let first = &ledger.claims[0];
    let (token, is_deleting, partition) = (first.token(), first.pass.is_deleting(), first.pass.name.clone());
    let (applied_at, (work, number)) = (ledger.now, ledger.store());
    let cost = Cost { began, took: started.elapsed(), timeouts: work.counts.timeouts };
    let (pause, verdict) = pace::set(run.id, &run.settings().permit, run.settings().pace, cost);
    if work.pages > 0 {
        work.log(
            run.id,
            number,
            Timing { partition: &partition, batch_size: done.batch_size, took: cost.took, pause, applied_at },
        );
    }
    Ok((verdict, Some(Done { token, is_deleting, work, ..done })))
}

pub fn apply(ledger: Ledger, pages: &[Page], purpose: Purpose) -> Result<(Verdict, Option<Done>)> {
    in_turn(ledger, |ledger| {
        let mut applied = Vec::from_iter(0..pages.len());
        for _ in 0..MOST_TRIES {
            let chosen = Vec::from_iter(applied.iter().map(|&place| &pages[place]));
            let mut attempt = Attempt { ledger: ledger.clone(), pages: &chosen, purpose, odd: BTreeSet::new() };
            let result = match purpose {
                _ if chosen.is_empty() => break,
                Purpose::Together => subtransaction(Ending::Keep, || attempt.run()),
                _ => attempt.run(),
            };
            if purpose != Purpose::Together || attempt.odd.is_empty() {
                *ledger = attempt.ledger;
                return Ok(Some(Done { applied, ..result? }));
            }
            if pages[0].goes_on() {
                applied.truncate(attempt.odd.first().copied().unwrap_or_default());
            }
            applied = (0..).zip(applied).filter(|(place, _)| !attempt.odd.contains(place)).map(|it| it.1).collect();
        }
        Ok(None)
    })
}

struct Attempt<'r, 'p> {
    ledger: Ledger<'r>,
    pages: &'p [&'p Page<'p>],
    purpose: Purpose,
    /// Places in `pages`.
    odd: BTreeSet<usize>,
}

impl<'r> Attempt<'r, '_> {
    fn run(&mut self) -> Result<Done> {
        let Page { corrections, part, .. } = self.pages[0];
        if let Some(next) = corrections::apply(self.ledger.run, corrections, *part) {
            return Ok(Done { next_record: Some(next), ..Done::default() });
        }
        for page in self.pages {
            if self.ledger.claims[page.claim].pass.is_deleting() {
                self.ledger.step(page.claim, Evidence::BegunAgain(self.ledger.beginning(page.claim, self.ledger.now)));
            }
        }
        let holds = self.holds();
        let has_holds = !holds.is_empty();
        let mut written = tables::write(&self.ledger, self.pages, self.purpose, holds)?;
        self.ledger.now = clock::now()?;
        self.odd.extend(written.iter().flat_map(|written| &written.odd_pages));
        let ends_list = |place: &usize| written[0].listings.get(place).is_some_and(|it| it.is_below_since);
        self.odd.extend((0..self.pages.len()).filter(|place| self.pages[*place].goes_on() && ends_list(place)));
        let mut of_lines = Findings::default();
        for written in &written {
            let lacking = written.weighed.iter().filter(|it| it.ruling.held.is_some()).flat_map(|it| &it.pages);
            self.odd.extend(lacking);
            of_lines.object(Kind::Held, findings::weigh_lines(&mut self.ledger, self.pages[0], written, has_holds));
        }
        if self.purpose == Purpose::Together && !self.odd.is_empty() {
            return Err(Error::untimely("some pages are to be left out"));
        }
        self.ledger.outdated = findings::later_files(&self.ledger, self.pages[0], &written);
        let next_record = written[0].next_record.map(|next| next + corrections.len());
        let done = Done { next_record, batch_size: written[0].batch_size, ..Done::default() };
        let keys = Vec::from_iter(self.pages.iter().filter_map(|page| page.case_key.as_deref().map(Some)));
        let cases = if keys.is_empty() { Vec::new() } else { answers::advance(&self.ledger, keys, "answered") };
        // Finding the unlisted rows reads the whole scope, and the page's own locks must not wait for that.
        let has_locks = written.iter().any(|it| it.counts.updated + it.counts.deleted + it.removed.own as u64 > 0);

        let (mut lists, mut failures, is_all_written) = (Vec::new(), HashMap::new(), done.next_record.is_none());
        for place in 0..self.pages.len() {
            match self.step_page(place, &mut written, cases.get(place), is_all_written, of_lines.clone())? {
                Ok(list) if self.pages[place].deletes_later && has_locks && cases.is_empty() => drop(list),
                Ok(list) => lists.extend(list.map(|list| (place, list))),
                Err(reason) => drop(failures.insert(place, reason)),
            }
        }
        let (places, mut lists): (Vec<_>, Vec<_>) = lists.into_iter().unzip();
        weighing::count_unlisted(&mut self.ledger, &mut lists)?;
        self.odd.extend(weighing::needing_a_look(&lists).map(|list| places[list]).chain(failures.keys().copied()));
        if self.purpose == Purpose::Together && !self.odd.is_empty() {
            return Err(Error::untimely("some pages are to be left out"));
        }

        for written in written {
            self.ledger.note_written(written, |page| self.pages[page].claim);
        }
        let mut asked_again = BTreeSet::new();
        for (place, list) in places.into_iter().zip(lists) {
            let at_once = !self.pages[place].deletes_later || !cases.is_empty();
            match list.settle(&mut self.ledger, at_once)? {
                Settlement::Done => {}
                Settlement::Refused(objection) => drop(failures.insert(place, objection.detail)),
                Settlement::AskAgain => drop(asked_again.insert(place)),
            }
        }
        self.note_answers(&cases, failures, &asked_again)?;
        Ok(done)
    }

    /// What is held of the lines of a page that comes alone. A list that has holds has failed.
    fn holds(&mut self) -> Vec<Hold> {
        let has_children = self.ledger.run.job.definition.roots().any(|output| !output.children.is_empty());
        let holds_of = |page: &Page| match self.ledger.claims[page.claim].pass.failed_runs {
            1.. if has_children => self.ledger.lister(page.claim, page.case_key.as_deref().unwrap_or(NO_CASE)).holds(),
            _ => Vec::new(),
        };
        if self.purpose != Purpose::Together {
            return holds_of(self.pages[0]);
        }
        self.odd.extend((0..self.pages.len()).filter(|&place| !holds_of(self.pages[place]).is_empty()));
        Vec::new()
    }

    /// Moves a page's pass on. Gives the list that is then to be weighed, or why a case has failed.
    fn step_page<'c>(
        &mut self,
        place: usize,
        written: &mut [Written],
        case: Option<&'c AskedCase>,
        is_all_written: bool,
        mut against: Findings,
    ) -> Result<Result<Option<WholeList<'c>>, String>>
    where
        'r: 'c,
    {
        let (ledger, page) = (&mut self.ledger, self.pages[place]);
        let listing = |written: &mut Written| Some((written.output.name.clone(), written.listings.remove(&place)?));
        let listings: Vec<_> = written.iter_mut().filter_map(listing).collect();
        let (lister, own) = ((page.claim, case.map_or(NO_CASE, |case| &case.key)), &listings[0].1);
        // With each page, since another partition may end while this one is still being read.
        listings.iter().for_each(|(output, listing)| ledger.note_scopes(lister, output, listing, false));
        let holder =
            ledger.claims[page.claim].pass.holder.filter(|_| self.purpose == Purpose::Together && !page.goes_on());
        against.add(findings::against(ledger, page, &listings, written));
        let mut wrote = Box::new(Wrote {
            // The cases of a group share a token, and applying one's page twice does no harm.
            nonce: holder.map_or_else(Uuid::new_v4, |holder| holder.nonce),
            has_changed_rows: own.has_changed_rows,
            edition: page.edition.clone().map(|edition| Edition { edition, definition: ledger.run.job.digest() }),
            checkpoint: page.checkpoint.clone().filter(|_| is_all_written),
            findings: against,
            page: is_all_written.then(|| findings::of_lists(ledger, page, &listings, &written[0])),
        });
        if is_all_written {
            ledger.work.pages += u64::from(listings.iter().any(|(_, listing)| listing.records > 0));
            ledger.work.masked += page.masked as u64;
        }

        if let Some((case, shown)) = case.and_then(|case| Some((case, wrote.page.take()?))) {
            let against = std::mem::take(&mut wrote.findings);
            ledger.step(page.claim, Evidence::Wrote(wrote));
            return Ok(ending::judge_case(ledger, shown, against, own)?.map(|completion| {
                if let Some(note) = &completion.note {
                    self.odd.insert(place);
                    ledger.work.reason.get_or_insert(format!("case {} {note}", case.name));
                }
                let listed =
                    |name: &str| listings.iter().find(|it| it.0 == name).map(|it| it.1.clone()).unwrap_or_default();
                (!completion.replacements.is_empty()).then(|| WholeList::new(ledger, lister, &completion, listed))
            }));
        }
        let (is_empty, is_last) = (own.records == 0, page.end == End::Last || own.is_below_since);
        ledger.step_listing(page.claim, Evidence::Wrote(wrote), listings);
        let claim = &ledger.claims[page.claim];
        let has_objection = || claim.pass.progress.readings.iter().any(|it| it.reading.findings.failure().is_some());
        let may_stop = claim.pass.is_confirming() && claim.pass.failures == 0 && !has_objection();
        let has_reached_total = claim.pass.progress.readings.as_ref().is_some_and(|it| it.reading.has_reached_total());
        // After a failure nothing is counted, and the claim is only to end.
        let is_at_total =
            !is_last && page.end == End::AtTotal && (has_reached_total || is_empty || claim.pass.failures > 0);
        if is_all_written && (is_last || is_at_total) {
            ending::end_reading(ledger, page.claim, is_at_total)?;
        } else if is_all_written && may_stop && place + 1 == self.pages.len() && claim.has_cleared_all() {
            ledger.step(page.claim, Evidence::Cleared);
        }
        let pass = &ledger.claims[page.claim].pass;
        let is_plain = pass.state == State::Complete && pass.unsteady.is_none() && !pass.is_due_again;
        if !page.goes_on() && !pass.to_weigh().map_or(is_plain, |completion| completion.note.is_none()) {
            self.odd.insert(place);
        }
        Ok(Ok(WholeList::of_pass(ledger, page.claim)))
    }

    fn note_answers(
        &mut self,
        cases: &[AskedCase],
        mut failures: HashMap<usize, String>,
        asked_again: &BTreeSet<usize>,
    ) -> Result<()> {
        let mut done = Vec::new();
        for (place, (page, case)) in self.pages.iter().zip(cases).enumerate() {
            match failures.remove(&place) {
                None if asked_again.contains(&place) => {}
                None => done.push((page.claim, case)),
                detail => answers::note(&mut self.ledger, &[(page.claim, case)], Outcome::Failed, detail),
            }
        }
        if !done.is_empty() {
            answers::note(&mut self.ledger, &done, Outcome::Done, None);
        }
        let mut last = self.pages.iter().filter(|page| page.case_key.is_some() && page.end == End::Last);
        last.try_for_each(|page| ending::end_without_page(&mut self.ledger, page.claim))
    }
}
