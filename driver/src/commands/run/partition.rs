//! Writes a partition's pages, fetching the next while one is written.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Run;
use super::places::Place;
use super::turns::Taker;
use crate::database::{self, Action, Applied, Claim, Part, WholePage};
use crate::source::pages::{Page, Pages, Standing};
use crate::source::paging::Step;
use crate::source::{Failure, Halt, Kind};

/// The subject under which the database remembers that the job's list does not begin at page 0.
const PAGE_ZERO: &str = "page 0";

/// Why a page was not written.
pub enum Unwritten {
    /// The claim has been taken away.
    Stale,
    /// The server ended the statement, most likely for taking too long or doing too much.
    Cancelled(Failure),
    Halted(Halt),
}

impl<T: Into<Halt>> From<T> for Unwritten {
    fn from(halt: T) -> Self {
        Self::Halted(halt.into())
    }
}

impl Run<'_> {
    pub(super) async fn collect(&self, claim: &Rc<Claim>, place: &mut Place<'_>) -> Result<(), Unwritten> {
        if self.job.each_case.is_some() {
            place.leave();
            return self.collect_cases(claim).await;
        }
        let mut pages = Pages::start(self.job, &self.fetcher, claim.variables.clone());
        let resumed = pages.resume(claim.last_checkpoint.as_ref(), claim.edition.as_deref());
        match self.stop.unless(resumed).await.ok_or(Halt::Stopped)?? {
            Standing::Ready => {}
            Standing::Outdated => return Ok(self.main.start_over(&claim.token()).await?),
            Standing::Unchanged(edition) => {
                return Ok(self.main.complete_unchanged(&claim.token(), edition.as_deref()).await?);
            }
        }
        if !claim.deleting.get() {
            let fetching = pages.fetch_ahead();
            tokio::select! {
                read = self.read(claim, pages, place) => read?,
                never = fetching => match never {},
            }
        }
        while claim.deleting.get() {
            self.progress.note("deleting what was not listed");
            self.apply(claim, |token| async move { self.main.delete_batch(&token, &self.stop).await }).await?;
        }
        Ok(())
    }

    async fn read(&self, claim: &Rc<Claim>, mut pages: Pages<'_>, place: &mut Place<'_>) -> Result<(), Unwritten> {
        pages.gate = Some(self.gate.clone());
        let mut is_first = claim.last_checkpoint.is_none();
        let mut page = self.fetch(&mut pages).await?;
        loop {
            self.progress.show(&claim.partition, pages.progress());
            if page.step == Step::End
                && pages.may_have_missed_page_zero()
                && !page.is_page_zero
                && !self.has_found_page_zero().await?
            {
                match self.stop.unless(pages.page_zero()).await.ok_or(Halt::Stopped)?? {
                    Some(zero) => {
                        page.step = Step::More;
                        self.write(claim, std::mem::replace(&mut page, zero), None).await?;
                        is_first = false;
                    }
                    // An empty list shows nothing about where a full one begins.
                    None if pages.progress().0 > 0 => {
                        page.places.weigh(PAGE_ZERO, false, String::new);
                        self.has_found_page_zero.set(true);
                    }
                    None => {}
                }
            }
            if claim.has_ended() {
                return Ok(());
            }
            let step = page.step.clone();
            let is_whole = std::mem::take(&mut is_first) && matches!(step, Step::End | Step::AtTotal);
            if step == Step::More {
                // A failed fetch must not interrupt the write, so it is kept for afterwards.
                let next = async { Ok(self.fetch(&mut pages).await) };
                let ((), next) = tokio::try_join!(self.write(claim, page, None), next)?;
                // A second reading stops once it has seen all that it was looking for.
                if claim.has_ended() {
                    return Ok(());
                }
                page = next?;
                continue;
            }
            if is_whole {
                self.write_whole(WholePage { claim: claim.clone(), case: None, page }, place).await?;
            } else {
                self.write(claim, page, None).await?;
            }
            match step {
                Step::Broken(problem) if !claim.has_ended() => return Err(Failure::new(Kind::Paging, problem).into()),
                Step::AtTotal if !claim.has_ended() && !claim.deleting.get() => {
                    place.take_again().await;
                    page = self.fetch(&mut pages).await?;
                }
                _ => return Ok(()),
            }
        }
    }

    async fn has_found_page_zero(&self) -> Result<bool, Halt> {
        if !self.has_found_page_zero.get() {
            self.has_found_page_zero.set(self.main.has_found(&self.job.name, PAGE_ZERO).await?);
        }
        Ok(self.has_found_page_zero.get())
    }

    pub(super) async fn fetch(&self, pages: &mut Pages<'_>) -> Result<Page, Halt> {
        self.stop.unless(pages.next_or_end()).await.unwrap_or(Err(Halt::Stopped))
    }

    /// Writes a page, in parts if the database says so or cancels the whole.
    pub(super) async fn write(&self, claim: &Claim, page: Page, case: Option<&[String]>) -> Result<(), Unwritten> {
        self.correct(&page).await?;
        let (page, took, mut from, mut cancel) = (&page, &Cell::new(Duration::ZERO), 0, None);
        loop {
            let part = Part { from, size: self.part_size.get() };
            let call = |token: String| async move {
                let started = Instant::now();
                let result = self.main.apply_page(self.job, &token, page, part, case, &self.stop).await;
                took.set(started.elapsed());
                result
            };
            let tried = part.size.unwrap_or(u64::MAX).min(page.records.count);
            match self.apply(claim, call).await {
                Ok(next) => {
                    self.part_size.note_success(next.unwrap_or(page.records.count).saturating_sub(from), took.get());
                    let Some(next) = next else { return Ok(()) };
                    from = next;
                }
                Err(Unwritten::Cancelled(failure)) if tried > 1 => {
                    self.part_size.note_cancel(tried, took.get());
                    cancel = Some(failure);
                }
                Err(mut unwritten) => {
                    self.part_size.forget();
                    if let Unwritten::Halted(Halt::Failed(failure)) = &mut unwritten {
                        page.locate(failure, &self.job.request);
                    }
                    if let (Unwritten::Halted(Halt::Failed(failure)), Some(cancel), 0) = (&mut unwritten, cancel, from)
                    {
                        failure.detail = format!("{}; and then: {}", cancel.detail, failure.detail);
                    }
                    return Err(unwritten);
                }
            }
        }
    }

    /// Makes a call until it is applied, and takes the claim's next token. Gives the record to go on with, if it wrote
    /// only a part of a page.
    async fn apply<F: Future<Output = database::Result<Applied>>>(
        &self,
        claim: &Claim,
        call: impl Fn(String) -> F,
    ) -> Result<Option<u64>, Unwritten> {
        loop {
            let result = self.in_turn(Taker::Call, || call(claim.token())).await?;
            match result.verdict.action {
                Action::Stale => return Err(Unwritten::Stale),
                Action::Stop => self.stop.request(result.verdict.reason()),
                Action::Wait => self.expects_wait.set(true),
                _ => {}
            }
            if result.applied {
                claim.token.replace(result.token.unwrap_or_default());
                claim.deleting.set(result.deleting == Some(true));
                return Ok(result.next_record);
            }
        }
    }
}
