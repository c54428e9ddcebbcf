//! Takes partitions and writes their pages, fetching the next while one is written.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Run;
use super::turns::Taker;
use crate::database::{self, Action, Applied, Claim, Part};
use crate::source::pages::{Page, Pages, Standing};
use crate::source::paging::Step;
use crate::source::{Failure, Halt, Kind};

/// Why a page was not written.
pub enum Unwritten {
    /// The claim has been taken away.
    Stale,
    /// The server cancelled the statement, most likely for taking too long.
    Cancelled(Failure),
    Halted(Halt),
}

impl<T: Into<Halt>> From<T> for Unwritten {
    fn from(halt: T) -> Self {
        Self::Halted(halt.into())
    }
}

impl Run<'_> {
    /// Says whether it went on until no partition was due.
    pub(super) async fn collect_partitions(&self) -> Result<bool> {
        while self.stop.reason().is_none() && self.fetcher.refusal().is_none() {
            let Some(mut claim) = self.main.claim_partition(self.id).await? else {
                return Ok(self.stop.reason().is_none());
            };
            match self.collect(&mut claim).await {
                Ok(()) | Err(Unwritten::Stale) => {}
                Err(Unwritten::Halted(Halt::Failed(failure)) | Unwritten::Cancelled(failure)) => {
                    self.main.fail_partition(&claim.token, &failure).await?
                }
                Err(Unwritten::Halted(Halt::Refused(_) | Halt::Stopped)) => break,
                Err(Unwritten::Halted(Halt::Fatal(error))) => return Err(error),
            }
        }
        Ok(false)
    }

    async fn collect(&self, claim: &mut Claim) -> Result<(), Unwritten> {
        if self.job.each_case.is_some() {
            return self.collect_cases(claim).await;
        }
        let mut pages = Pages::start(self.job, &self.fetcher, claim.variables.clone());
        let resumed = pages.resume(claim.last_checkpoint.as_ref(), claim.edition.as_deref());
        match self.stop.unless(resumed).await.ok_or(Halt::Stopped)?? {
            Standing::Ready => {}
            Standing::Outdated => return Ok(self.main.reopen(&self.job.name, Some(&claim.partition)).await?),
            Standing::Unchanged(edition) => {
                return Ok(self.main.complete_unchanged(&claim.token, edition.as_deref()).await?);
            }
        }
        if !claim.deleting {
            self.read(claim, pages).await?;
        }
        while claim.deleting {
            self.progress.note("deleting what was not listed");
            self.apply(claim, |token| async move { self.main.delete_batch(&token, &self.stop).await }).await?;
        }
        Ok(())
    }

    async fn read(&self, claim: &mut Claim, mut pages: Pages<'_>) -> Result<(), Unwritten> {
        pages.room = Some(self.room.clone());
        let mut page = self.fetch(&mut pages).await?;
        loop {
            self.progress.show(&claim.partition, pages.progress());
            let step = page.step.clone();
            if step == Step::More {
                // A failed fetch must not interrupt the write, so it is kept for afterwards.
                let next = async { Ok(self.fetch(&mut pages).await) };
                page = tokio::try_join!(self.write(claim, page, None), next)?.1?;
                continue;
            }
            self.write(claim, page, None).await?;
            match step {
                Step::Broken(problem) => return Err(Failure::new(Kind::Paging, problem).into()),
                Step::AtTotal if !claim.token.is_empty() && !claim.deleting => page = self.fetch(&mut pages).await?,
                _ => return Ok(()),
            }
        }
    }

    pub(super) async fn fetch(&self, pages: &mut Pages<'_>) -> Result<Page, Halt> {
        self.stop.unless(pages.next_or_end()).await.unwrap_or(Err(Halt::Stopped))
    }

    /// Writes a page, in parts if the database says so or cancels the whole.
    pub(super) async fn write(&self, claim: &mut Claim, page: Page, case: Option<&[String]>) -> Result<(), Unwritten> {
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
                    if let (Unwritten::Halted(Halt::Failed(failure)), Some(cancel), 0) = (&mut unwritten, cancel, from)
                    {
                        failure.detail = format!("{}; and then: {}", cancel.detail, failure.detail);
                    }
                    return Err(unwritten);
                }
            }
        }
    }

    /// Makes a call until it is applied, and takes the claim's next token, which is empty if the claim has ended. Gives
    /// the record to go on with, if it wrote only a part of a page.
    async fn apply<F: Future<Output = database::Result<Applied>>>(
        &self,
        claim: &mut Claim,
        call: impl Fn(String) -> F,
    ) -> Result<Option<u64>, Unwritten> {
        loop {
            let result = self.in_turn(Taker::Call, || call(claim.token.clone())).await?;
            match result.verdict.action {
                Action::Stale => return Err(Unwritten::Stale),
                Action::Stop => self.stop.request(result.verdict.reason()),
                Action::Wait => self.expects_wait.set(true),
                _ => {}
            }
            if result.applied {
                (claim.token, claim.deleting) = (result.token.unwrap_or_default(), result.deleting == Some(true));
                return Ok(result.next_record);
            }
        }
    }
}
