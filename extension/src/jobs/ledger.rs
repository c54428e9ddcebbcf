//! All that one call does to a run and its claims. It is gathered in memory, and stored once.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::claims::{Claim, Reservation, Token};
use super::counts::Counts;
use super::keys::round::{self, Had};
use super::listing::Listing;
use super::output::OWN;
use super::passes::pass::{Holder, State};
use super::passes::step::{Beginning, Evidence, Failure, Occasion};
use super::queue;
use super::replace::brake::Weight;
use super::replace::candidates::Candidates;
use super::replace::holds::Lister;
use super::run::Run;
use super::warnings::Warnings;
use super::work::Work;
use super::writing::Written;
use crate::pg::clock::Moment;
use crate::pg::convert::Jsonb;
use crate::pg::error::Result;
use crate::pg::routine;
use crate::pg::row::sql_row;
use crate::upsert::write::removal::Removed;

sql_row! {
    #[derive(Clone)]
    struct StoredFailure {
        partition: String,
        kind: String,
        detail: Option<String>,
        url: Option<String>,
        request: Option<String>,
        status: Option<i32>,
        place: Option<String>,
    }
}

sql_row! {
    /// A partition or a case that has done all that it had to.
    #[derive(Clone)]
    struct Settled {
        partition_id: i64,
        case_key: Option<String>,
        /// Only once the partition is complete.
        partition: Option<String>,
        /// Its held rows have been weighed again.
        is_weighed: bool,
        /// The tables of which it has shown that the records that it did not list, since it began, are gone.
        replaced: Vec<String>,
        began: Option<Moment>,
    }
}

sql_row! {
    #[derive(Clone)]
    struct Scopes {
        partition_id: i64,
        case_key: String,
        output: String,
        digests: Vec<u64>,
        /// They are all that it has, so it gives up any other.
        is_whole: bool,
    }
}

#[derive(Clone)]
pub struct Ledger<'r> {
    pub run: &'r Run,
    pub now: Moment,
    pub claims: Vec<Claim>,
    pub work: Work,
    pub warnings: Warnings,
    pub candidates: Vec<Candidates>,
    /// The partitions to read again, once the claims are stored.
    pub outdated: Vec<i64>,
    why_start_over: Option<String>,
    had: Vec<(String, Vec<Had>)>,
    by_output: BTreeMap<String, Counts>,
    failures: Vec<StoredFailure>,
    settled: Vec<Settled>,
    scopes: Vec<Scopes>,
    coming_back: BTreeSet<i64>,
}

impl<'r> Ledger<'r> {
    pub fn new(run: &'r Run, claims: Vec<Claim>) -> Self {
        let work = Work { outages_in_a_row: run.outages_in_a_row, ..Work::default() };
        let (warnings, by_output, failures, settled, scopes, coming_back) = Default::default();
        let (candidates, outdated, why_start_over, had, now) =
            (Vec::new(), Vec::new(), None, Vec::new(), run.job.found_at);
        Self {
            run,
            now,
            claims,
            work,
            warnings,
            candidates,
            outdated,
            why_start_over,
            had,
            by_output,
            failures,
            settled,
            scopes,
            coming_back,
        }
    }

    /// Hands `work` a ledger with the one claim that the token is current for. `None` if it is stale.
    pub fn of_token<T>(token: Token, work: impl FnOnce(Ledger) -> Result<T>) -> Result<Option<T>> {
        let claims = Vec::from_iter(Claim::lock(token));
        let reserved = Reservation::holding(&[token], &claims).remove(&(token.partition, token.nonce));
        let holder = claims.first().and_then(|claim| claim.pass.holder).map(|holder| holder.run);
        let Some(run) = holder.or(reserved.map(|(run, _)| run)).and_then(Run::find) else { return Ok(None) };
        let mut ledger = Ledger::new(&run, claims);
        reserved.inspect(|&(_, at)| ledger.claim_reserved(0, token.nonce, at));
        work(ledger).map(Some)
    }

    pub fn claim(&mut self, claim: usize, afresh: bool) {
        let (holder, beginning) = (Holder { run: self.run.id, nonce: Uuid::new_v4() }, self.beginning(claim, self.now));
        self.step(claim, Evidence::Claimed { holder, beginning, afresh });
    }

    /// The pass began with the reservation, since its first page may have been fetched at any time from then. Unless
    /// another step follows, it stays a reservation.
    pub fn claim_reserved(&mut self, claim: usize, nonce: Uuid, at: Moment) {
        let (holder, beginning) = (Holder { run: self.run.id, nonce }, self.beginning(claim, at));
        self.step(claim, Evidence::Claimed { holder, beginning, afresh: false });
        self.claims[claim].has_stepped = false;
    }

    pub fn beginning(&self, claim: usize, at: Moment) -> Beginning {
        Beginning { at, asked: self.run.job.definition.ask(&self.claims[claim].pass, at, self.run.is_repair) }
    }

    pub fn step(&mut self, claim: usize, evidence: Evidence) {
        self.step_listing(claim, evidence, Vec::new());
    }

    pub fn step_listing(&mut self, claim: usize, evidence: Evidence, listings: Vec<(String, Listing)>) {
        let occasion = Occasion { rules: &self.run.job.definition.rules, now: self.now, tick_at: self.run.tick_at };
        let before = &self.claims[claim].pass;
        let (is_first_failure, had_failed) =
            (before.failures == 0, before.state == State::Failed || before.failed_runs > 0);
        let effects = self.claims[claim].step(evidence, listings, occasion);
        let pass = &self.claims[claim].pass;
        self.coming_back.extend(effects.comes_back.then_some(pass.id));
        if let Some((completion, is_weighed)) = effects.completion {
            self.work.completed += 1;
            self.work.unproven.add(completion.unfound.into_iter().map(|(place, said)| (place, Some(said))));
            self.work.reason =
                self.work.reason.take().or(completion.note.map(|note| format!("partition \"{}\" {note}", pass.name)));
            let replaced = completion.replacements.into_iter().filter(|it| !it.has_no_list).map(|it| it.name).collect();
            let (partition_id, partition, began) = (pass.id, Some(pass.name.clone()), pass.started_at);
            self.settled.push(Settled { partition_id, case_key: None, partition, is_weighed, replaced, began });
        }
        if let Some(Failure { kind, detail, status, url, request, place, .. }) = effects.failure {
            let is_outage = matches!(&*kind, "auth" | "network" | "timeout") || matches!(status, Some(401 | 500..=599));
            self.failures.push(StoredFailure {
                partition: pass.name.clone(),
                kind,
                detail,
                url,
                request,
                status,
                place,
            });
            self.work.failed += u64::from(is_first_failure && !(had_failed && self.run.has_failed_at(&pass.name)));
            // One that failed before may always fail, and must not stop the others.
            if !had_failed {
                self.count_outage(is_outage);
            }
        }
    }

    /// A breaker that has tripped stays so.
    pub fn count_outage(&mut self, is_outage: bool) {
        if !self.breaker_has_tripped() {
            self.work.outages_in_a_row = if is_outage { self.work.outages_in_a_row + 1 } else { 0 };
        }
    }

    pub fn breaker_has_tripped(&self) -> bool {
        self.work.outages_in_a_row >= self.run.settings().breaker
    }

    pub fn note_scopes(&mut self, (claim, case_key): (usize, &str), output: &str, listing: &Listing, is_whole: bool) {
        let pass = &self.claims[claim].pass;
        // A partition with no variables is its job's only one, so no other can share its scopes.
        if listing.shape.is_some() && pass.variables.0 != "{}" {
            let (case_key, output, digests) = (case_key.into(), output.into(), listing.scope_digests.clone());
            self.scopes.push(Scopes { partition_id: pass.id, case_key, output, digests, is_whole });
        }
    }

    pub fn note_weighed(&mut self, claim: usize, case_key: &str) {
        let (partition_id, case_key, replaced) = (self.claims[claim].pass.id, Some(case_key.into()), Vec::new());
        self.settled.push(Settled { partition_id, case_key, partition: None, is_weighed: true, replaced, began: None });
    }

    pub fn lister<'c>(&self, claim: usize, case_key: &'c str) -> Lister<'c> {
        Lister { run: self.run.id, partition: self.claims[claim].pass.id, case_key }
    }

    pub fn weight(&self, output: &str) -> Weight {
        self.work.weights.as_ref().unwrap_or(&self.run.weights).get(output).copied().unwrap_or_default()
    }

    pub fn add_weight(&mut self, output: &str, more: Weight) {
        if more != Weight::default() {
            let sum = self.weight(output).and(more);
            self.work.weights.get_or_insert_with(|| self.run.weights.clone()).insert(output.into(), sum);
        }
    }

    /// With this call's.
    pub fn found(&self) -> BTreeSet<String> {
        &self.run.job.found | &self.work.found
    }

    /// Gives the table's counts.
    pub fn count_removed(&mut self, output: &str, removed: &Removed) -> &mut Counts {
        for (name, count) in &removed.below {
            self.by_output.entry(name.clone()).or_default().deleted += *count as u64;
        }
        let own = self.by_output.entry(output.into()).or_default();
        own.deleted += removed.own as u64;
        own
    }

    /// `claim_of` gives the claim that a page belongs to.
    pub fn note_written(&mut self, written: Written, claim_of: impl Fn(usize) -> usize) {
        let (job, name) = (self.run.job.id, &written.output.name);
        self.count_removed(name, &written.removed).add(written.counts);
        // Those of any table but the job's own have the table's name in front.
        let named = |joint: &str, text: String| if name == OWN { text } else { format!("{name}{joint}{text}") };
        self.work.unknown_fields.extend(written.unknown_fields.into_iter().map(|field| named(".", field)));
        let warnings = written.warnings.0.into_iter();
        self.warnings.add(warnings.map(|(subject, warning)| (named(".", subject), warning.map(|it| named(": ", it)))));
        self.work.unproven.add(written.unproven);
        round::of(self.run.id, name).borrow_mut().add_values(written.values);
        self.had.push((name.clone(), written.had.into_values().collect()));
        let loss = written.testimony.store(job, written.output, self.now);
        // This page's own progress is not stored yet, and its rows lack nothing.
        let fills_a_column = written.has_regained_a_field
            && self.run.job.definition.may_start_over_unasked()
            && routine::call("_has_progress", &[("job_id", &job)]);
        let gain = fills_a_column.then(|| "a field of earlier records has got a column".into());
        self.why_start_over = self.why_start_over.take().or(loss).or(gain);
        written.rejects.store(job, name, |page| (self.run.id, &self.claims[claim_of(page)].pass.name));
        if let Some(fields) = written.fields {
            routine::run("_save_fields", &[("job_id", &job), ("output", name), ("fields", &Jsonb(fields))]);
        }
    }

    pub fn counts(&self) -> Counts {
        let mut all = Counts::default();
        self.by_output.values().for_each(|counts| all.add(*counts));
        all
    }

    /// Gives what was added to the run, and how many pages that then has.
    pub fn store(mut self) -> (Work, u64) {
        let (run, job) = (self.run.id, self.run.job.id);
        self.work.counts = self.counts();
        Claim::save_all(self.claims);
        if !self.scopes.is_empty() {
            routine::run("_note_scopes", &[("job_id", &job), ("listed", &self.scopes)]);
        }
        if !self.failures.is_empty() {
            routine::run("_note_failures", &[("job_id", &job), ("run", &run), ("failures", &self.failures)]);
        }
        if !self.settled.is_empty() {
            routine::run("_note_settled", &[("job_id", &job), ("settled", &self.settled)]);
        }
        if !self.candidates.is_empty() {
            routine::run("_keep_candidates", &[("candidates", &self.candidates)]);
        }
        self.had.iter().for_each(|(output, pages)| round::note(job, run, output, pages));
        if !self.outdated.is_empty() {
            routine::call::<i64>(
                "_reset_partitions",
                &[("job_id", &job), ("ids", &self.outdated), ("is_full", &false)],
            );
        }
        if let Some(why) = &self.why_start_over {
            routine::run("_forget_unless_kept", &[("job_id", &job), ("why", why)]);
        }
        for (output, counts) in self.by_output.iter().filter(|(output, _)| *output != OWN) {
            routine::run("_add_tally", &[("run", &run), ("output", output), ("counts", counts)]);
        }
        let (work, warnings) = (self.work, self.warnings);
        let is_news = work.has_worked || work.has_begun || work.reason.is_some() || !self.failures.is_empty();
        let pages = if is_news || work.completed + work.pending > 0 { work.store(run, warnings, self.now) } else { 0 };
        self.run.job.save_batch_sizes();
        queue::put_first(run, &Vec::from_iter(self.coming_back));
        (work, pages)
    }
}
