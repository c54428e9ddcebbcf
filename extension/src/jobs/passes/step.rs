//! The one place where a pass moves on: `step(pass, evidence) -> (pass, effects)`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use uuid::Uuid;

use super::completion::Completion;
use super::findings::{Findings, Objection};
use super::pass::{Edition, Holder, Pass, Phase, Progress, State};
use super::readings::{Page, Readings};
use super::verdict::{self, Ending, Verdict};
use crate::jobs::output::OWN;
use crate::jobs::replace::brake::Peaks;
use crate::jobs::since::mark::Asked;
use crate::pg::clock::Moment;
use crate::pg::convert::JsonText;

/// A partition that rests this long is not read again in the ordinary way.
const FOR_EVER: Duration = Duration::from_hours(100 * 360 * 24);

/// What a job's definition says about its passes.
#[derive(Default)]
pub struct Rules {
    /// The names of the outputs that are replaced.
    pub replaced: Vec<String>,
    pub refresh_every: Option<Duration>,
    pub asks_by_case: bool,
}

#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub rules: &'a Rules,
    pub now: Moment,
    /// When the run's collector was started.
    pub tick_at: Option<Moment>,
}

pub enum Evidence {
    /// A run resumes the pass, or begins one. `afresh` forgets even that the partition was complete.
    Claimed {
        holder: Holder,
        beginning: Beginning,
        afresh: bool,
    },
    /// Its holder reads from the first page, where it could have deleted.
    BegunAgain(Beginning),
    /// Its checkpoint is of another request, or another edition.
    StartedOver,
    /// Its collector has values that later requests need.
    Kept(BTreeMap<String, serde_json::Value>),
    Wrote(Box<Wrote>),
    /// The last page has come or, with `at_total`, one that is the last unless keys have repeated.
    Ended {
        keys: Keys,
        at_total: bool,
        /// The places at which the job has ever found something.
        found: BTreeSet<String>,
    },
    Unchanged(Edition),
    Failed(Failure),
    /// It lacks rows, which a second reading is to look for at once.
    Suspected,
    /// That reading has listed them all.
    Cleared,
    /// Rows may go, may not, or have gone. The first and last say nothing of a pass that asks by case.
    Weighed {
        /// How many are left for the next pass to look for.
        candidates: u64,
        peaks: BTreeMap<String, Peaks>,
    },
    Refused(Objection),
    Deleted,
    /// Cases are owed a request. With `ends_claim` another claim is to ask them.
    CasesOwed {
        ends_claim: bool,
    },
    CaseAnswered,
    CaseFailed(Failure),
    /// A crawler with no runs has read it, or failed to.
    Reported {
        has_failed: bool,
    },
}

pub struct Beginning {
    pub at: Moment,
    pub asked: Option<Asked>,
}

pub struct Wrote {
    pub nonce: Uuid,
    pub has_changed_rows: bool,
    pub edition: Option<Edition>,
    pub checkpoint: Option<JsonText>,
    pub findings: Findings,
    /// `None` for a case's page, and for all but the last part of a page, which so counts once if it is read again.
    pub page: Option<Page>,
}

/// Counts of the digests that the pass has kept.
#[derive(Clone, Copy, Default)]
pub struct Keys {
    pub distinct: u64,
    /// The latest page brought a new one.
    pub has_grown: bool,
    /// The sum of their digests.
    pub sum: u64,
    /// Those of a second reading that the first lacked. Under `since`, only the ones that have not changed since it began.
    pub missed: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub kind: String,
    pub detail: Option<String>,
    /// Resuming would only fail again.
    pub restart: bool,
    pub status: Option<i32>,
    pub url: Option<String>,
    pub request: Option<String>,
    pub place: Option<String>,
}

impl From<Objection> for Failure {
    fn from(Objection { kind, detail }: Objection) -> Self {
        Self { kind: kind.name().into(), detail: Some(detail), restart: true, ..Self::default() }
    }
}

/// What has to follow a step, outside the partition's own row.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    /// What the pages have listed goes, and so do the rows that were yet to be deleted.
    pub forgets_listings: bool,
    pub keeps_listing: bool,
    /// The same run is to claim it again.
    pub comes_back: bool,
    pub failure: Option<Failure>,
    /// With whether the pass has shown which rows are to go, so that none stays held or suspected.
    pub completion: Option<(Completion, bool)>,
}

pub fn step(pass: Pass, evidence: Evidence, occasion: Occasion) -> (Pass, Effects) {
    let mut step = Step { pass, effects: Effects::default(), occasion };
    match evidence {
        Evidence::Claimed { holder, beginning, afresh } => step.claim(holder, beginning, afresh),
        Evidence::BegunAgain(beginning) => step.begin(beginning),
        Evidence::StartedOver => step.start_over(),
        Evidence::Kept(values) => {
            step.pass.progress.readings.get_or_insert_default().kept.extend(values);
            step.pass.state = if step.pass.failures == 0 { State::Open } else { step.pass.state };
        }
        Evidence::Wrote(wrote) => step.take_page(*wrote),
        Evidence::Ended { .. } | Evidence::CasesOwed { ends_claim: true } if step.pass.failures > 0 => step.release(),
        Evidence::Ended { keys, at_total, found } => step.end_reading(keys, at_total, found),
        Evidence::Unchanged(edition) => {
            step.pass.progress.edition = Some(Some(edition));
            step.complete(Completion { is_whole: true, is_final: true, ..Completion::default() });
        }
        Evidence::Failed(failure) if step.has_lost_its_mark(&failure) => {
            step.pass.opaque_mark = None;
            step.start_over();
        }
        Evidence::Failed(failure) if step.has_lost_its_place(&failure) => step.start_over(),
        Evidence::Failed(failure) => step.fail(failure),
        Evidence::Suspected => step.confirm(),
        Evidence::Cleared => {
            if let Some(first) = step.pass.progress.readings.take().and_then(|readings| readings.confirming) {
                step.complete(first);
            }
        }
        Evidence::Weighed { candidates, peaks } => step.begin_deleting(candidates, peaks),
        Evidence::Refused(objection) => step.refuse(objection),
        Evidence::Deleted => {
            if let Phase::Deleting(completion) = step.pass.progress.phase.clone() {
                step.complete(completion);
            }
        }
        Evidence::CasesOwed { ends_claim } => step.keep_asking(ends_claim),
        Evidence::CaseAnswered => step.pass.failures_in_a_row = 0,
        Evidence::CaseFailed(failure) => {
            step.fail(failure);
            step.pass.failures_in_a_row += 1;
        }
        Evidence::Reported { has_failed } => step.take_report(has_failed),
    }
    (step.pass, step.effects)
}

struct Step<'a> {
    pass: Pass,
    effects: Effects,
    occasion: Occasion<'a>,
}

impl Step<'_> {
    fn forget(&mut self) -> Progress {
        self.effects.forgets_listings = true;
        std::mem::take(&mut self.pass.progress)
    }

    fn release(&mut self) {
        self.pass.holder = None;
    }

    fn come_back(&mut self) {
        self.effects.comes_back = true;
        self.release();
    }

    fn start_over(&mut self) {
        self.forget();
        self.pass.state = State::New;
        self.come_back();
    }

    fn begin(&mut self, Beginning { at, asked }: Beginning) {
        self.forget();
        let variables = Some(self.pass.variables.clone());
        self.pass.progress = Progress { phase: Phase::Reading, variables, asked, ..Progress::default() };
        (self.pass.started_at, self.pass.started_version) = (Some(at), self.pass.version.clone());
    }

    fn claim(&mut self, holder: Holder, beginning: Beginning, afresh: bool) {
        let Progress { phase, variables, checkpoint, .. } = &self.pass.progress;
        let awaits_first_page = self.pass.has_kept() && self.pass.records(OWN) == 0;
        let has_no_place =
            checkpoint.is_none() && !awaits_first_page && matches!(phase, Phase::Resting | Phase::Reading);
        if afresh || has_no_place || variables.as_ref() != Some(&self.pass.variables) {
            self.begin(beginning);
        }
        let pass = &mut self.pass;
        if afresh {
            (pass.state, pass.is_final, pass.edition) = (State::New, false, None);
        }
        if (pass.progress.checkpoint.is_some() || pass.has_kept()) && !pass.is_deleting() {
            pass.progress.resumed_at.get_or_insert(self.occasion.now);
        }
        (pass.holder, pass.failures, pass.failures_in_a_row) = (Some(holder), 0, 0);
    }

    fn take_page(&mut self, wrote: Wrote) {
        let pass = &mut self.pass;
        pass.holder = pass.holder.map(|holder| Holder { nonce: wrote.nonce, ..holder });
        pass.quiet_since = pass.quiet_since.filter(|_| !wrote.has_changed_rows).or(Some(self.occasion.now));
        // The rows are no longer just those of the edition that was last read whole.
        pass.edition = None;
        // After a failure nothing moves, so that the next run reads what was missed.
        if pass.failures > 0 {
            return;
        }
        let progress = &mut pass.progress;
        if let Some(edition) = wrote.edition {
            let is_the_same = progress.edition.as_ref().is_none_or(|known| known.as_ref() == Some(&edition));
            progress.edition = Some(is_the_same.then_some(edition));
        }
        (pass.state, progress.resumed_at) = (State::Open, None);
        progress.checkpoint = wrote.checkpoint.or(progress.checkpoint.take());
        if !wrote.findings.is_empty() {
            progress.readings.get_or_insert_default().reading.findings.add(wrote.findings);
        }
        if let Some(page) = wrote.page {
            let readings = progress.readings.get_or_insert_default();
            readings.began = readings.began.or(page.began);
            readings.reading.add(page);
            self.effects.keeps_listing = true;
            if progress.phase == Phase::Rereading {
                progress.phase = Phase::Reading;
            }
        }
    }

    fn end_reading(&mut self, counted: Keys, at_total: bool, found: BTreeSet<String>) {
        let (pass, rules) = (&self.pass, self.occasion.rules);
        let (readings, records) = (pass.progress.readings.clone().unwrap_or_default(), pass.records(OWN));
        let keys = if pass.watches_repeats() { counted.distinct + readings.reading.unwatched() } else { records };
        // Repeats push records past the total, so there the list goes on until a page brings nothing new.
        if at_total && keys < records && counted.has_grown {
            return;
        }
        let is_one_file = matches!(pass.progress.edition, Some(Some(_)));
        let ending = Ending {
            keys,
            fingerprint: counted.sum.wrapping_add(keys),
            last_fingerprint: pass.fingerprint,
            missed_keys: counted.missed,
            is_one_reply: is_one_file || readings.reading.replies <= 1,
            found,
            replaced: if pass.may_delete() { rules.replaced.clone() } else { Vec::new() },
            is_past: self.began_after_it_settled(),
            is_read_once: rules.refresh_every.map_or(pass.version.is_some(), |every| every >= FOR_EVER),
            mark: pass.mark,
            is_incremental: pass.is_incremental(),
        };
        match verdict::judge(readings, &ending) {
            Verdict::Fail(objection) => self.refuse(objection),
            Verdict::ReadAgain(readings) if readings.earlier.is_none() => self.start_over(),
            Verdict::ReadAgain(readings) => self.read_again(*readings),
            Verdict::Complete(completion) if completion.replacements.is_empty() => self.complete(completion),
            Verdict::Complete(completion) => self.pass.progress.phase = Phase::Weighing(completion),
        }
    }

    fn read_again(&mut self, readings: Readings) {
        let progress = &mut self.pass.progress;
        (progress.phase, progress.readings, progress.checkpoint) = (Phase::Rereading, Some(readings), None);
        self.pass.state = State::Open;
        self.come_back();
    }

    fn confirm(&mut self) {
        if let Some((first, readings)) = self.pass.to_weigh().cloned().zip(self.pass.progress.readings.clone()) {
            self.effects.forgets_listings = true;
            self.read_again(readings.next(first.fingerprint, Some(first)));
        }
    }

    fn begin_deleting(&mut self, candidates: u64, peaks: BTreeMap<String, Peaks>) {
        let Some(mut completion) = self.pass.to_weigh().cloned() else { return };
        if candidates > 0 {
            completion.put_off();
            completion.has_candidates = true;
            completion.note = Some(format!("lacks {candidates} row(s), which go if its next pass lacks them too"));
            self.pass.full_pass_at = None;
        }
        self.pass.peaks.extend(peaks);
        (self.pass.progress.phase, self.effects.forgets_listings) = (Phase::Deleting(completion), true);
    }

    fn refuse(&mut self, objection: Objection) {
        self.fail(objection.into());
        self.release();
    }

    /// Pages that were read before a window had settled may be out of date.
    fn began_after_it_settled(&self) -> bool {
        self.pass.started_at.zip(self.pass.final_after).is_some_and(|(began, settled)| began >= settled)
    }

    fn complete(&mut self, completion: Completion) {
        let (is_past, is_incremental, progress) =
            (self.began_after_it_settled(), self.pass.is_incremental(), self.forget());
        let (pass, Occasion { rules, now, tick_at }) = (&mut self.pass, self.occasion);
        let is_current = pass.version == pass.started_version;
        pass.mark = completion.mark.or(pass.mark);
        pass.opaque_mark = completion.opaque_mark.clone().or(pass.opaque_mark.take());
        if completion.is_whole && progress.asked.is_some() && !is_incremental {
            pass.full_pass_at = pass.started_at;
        }
        pass.edition = progress.edition.flatten().filter(|_| completion.is_whole && is_current);
        pass.state = if is_current { State::Complete } else { State::New };
        // Its lookback may have grown while rows were being deleted.
        pass.is_final = is_current && completion.is_final && is_past;
        pass.was_final |= pass.is_final;
        // Going back for a few cases must not put off the next whole pass.
        pass.settled_at = if rules.asks_by_case { pass.started_at } else { Some(now) };
        pass.rested_from = pass.settled_at.into_iter().chain(tick_at).min();
        (pass.completed_at, pass.failed_runs, pass.holder) = (Some(now), 0, None);
        (pass.is_due_again, pass.fingerprint) = (completion.is_due_again, completion.fingerprint);
        pass.unsteady.clone_from(&completion.unsteady);
        pass.unsteady_runs = if pass.unsteady.is_some() { pass.unsteady_runs + 1 } else { 0 };
        let is_weighed = !is_incremental && !completion.has_candidates && completion.unfound.is_empty();
        self.effects.completion = Some((completion, is_weighed));
    }

    /// Whether the first request from a checkpoint shows that the place is gone: a page past the end of a list that has
    /// shrunk, or a cursor that has expired. A source that says so in a way of its own is believed after a day.
    fn has_lost_its_place(&self, failure: &Failure) -> bool {
        self.pass.progress.resumed_at.filter(|_| self.pass.failures == 0).is_some_and(|resumed_at| {
            let may_mean_it = failure.kind == "reply" || failure.status == Some(500);
            matches!(failure.status, Some(400 | 404 | 410 | 416 | 422))
                || self.refuses_what_is_kept(failure)
                || may_mean_it && self.occasion.now - resumed_at > Duration::from_hours(24)
        })
    }

    /// The source no longer has the changes since the mark, and only a full pass can catch up.
    fn has_lost_its_mark(&self, failure: &Failure) -> bool {
        failure.status == Some(410)
            && self.pass.progress.asked.as_ref().is_some_and(|it| it.is_opaque && it.is_incremental)
    }

    /// Such as an export that has expired. Being asked to wait is no word on that.
    fn refuses_what_is_kept(&self, failure: &Failure) -> bool {
        let is_refusal = matches!(failure.status, Some(status @ 400..=499) if ![408, 425, 429].contains(&status));
        self.pass.has_kept() && (is_refusal || failure.kind == "reply")
    }

    /// The claim stays, and can no longer complete.
    fn fail(&mut self, failure: Failure) {
        // A deletion that cannot be done must not keep the source from being read.
        if failure.restart || self.pass.is_deleting() || self.refuses_what_is_kept(&failure) {
            self.forget();
        }
        let pass = &mut self.pass;
        (pass.state, pass.settled_at) = (State::Failed, Some(self.occasion.now));
        pass.failed_runs += i32::from(pass.failures == 0);
        pass.failures += 1;
        self.effects.failure = Some(failure);
    }

    /// Such a pass has no checkpoint, and still goes on in the next run.
    fn keep_asking(&mut self, ends_claim: bool) {
        let pass = &mut self.pass;
        (pass.progress.phase, pass.progress.variables) = (Phase::Asking, Some(pass.variables.clone()));
        if pass.failures == 0 {
            pass.state = State::Open;
        }
        if ends_claim {
            self.come_back();
        }
    }

    fn take_report(&mut self, has_failed: bool) {
        if has_failed {
            self.pass.is_final = false;
            return self.fail(Failure::default());
        }
        self.forget();
        let (pass, now) = (&mut self.pass, Some(self.occasion.now));
        (pass.state, pass.failures, pass.failed_runs) = (State::Complete, 0, 0);
        (pass.settled_at, pass.completed_at, pass.rested_from) = (now, now, now);
    }
}
