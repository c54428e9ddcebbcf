//! Reads a partition, and writes its pages.

use std::rc::Rc;

use anyhow::Result;
use replies::Page;
use replies::paging::Step;
use replies::{Failure, Kind};

use super::Run;
use super::places::Place;
use super::turns::Taker;
use crate::database::{self, Action, Applied, Claim, ClaimedPage};
use crate::source::Halt;
use crate::source::pages::{Pages, Standing};

/// The subject under which the database remembers that the job's list does not begin at page 0.
const PAGE_ZERO: &str = "page 0";

/// Why a page was not written.
pub enum Unwritten {
    /// The claim has ended, or has been taken away.
    Stale,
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
        let resumed = async {
            // A program would be started, or an export ordered, only to be left unread.
            if claim.deleting.get() && (self.job.flows() || !self.job.before.is_empty()) {
                return Ok(Standing::Ready);
            }
            if !pages.prepare(async |kept| Ok(self.main.keep_values(&claim.token(), &kept).await?)).await? {
                return Ok(Standing::Outdated);
            }
            pages.resume(claim.last_checkpoint.as_ref(), claim.edition.as_deref()).await
        };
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
            self.apply(claim, async || self.main.delete_batch(&claim.token()).await).await?;
        }
        Ok(())
    }

    async fn read(&self, claim: &Rc<Claim>, mut pages: Pages<'_>, place: &mut Place<'_>) -> Result<(), Unwritten> {
        pages.gate = Some(self.gate.clone());
        let mut is_first = claim.last_checkpoint.is_none();
        let mut page = self.fetch(&mut pages).await?;
        loop {
            if page.step == Step::More {
                (page, is_first) = (self.write_while_more(claim, page, &mut pages).await?, false);
            }
            self.progress.show(&claim.partition, pages.progress());
            if page.step == Step::End
                && pages.reader.may_have_missed_page_zero()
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
            if is_whole {
                self.write_whole(ClaimedPage { claim: claim.clone(), case: None, page }, place).await?;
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

    /// Writes a page, in parts if the database says so.
    pub(super) async fn write(&self, claim: &Claim, page: Page, case: Option<&[String]>) -> Result<(), Unwritten> {
        self.fit_tables(&page).await?;
        let mut next = Some(0);
        while let Some(from) = next {
            let mut applied = self
                .apply(claim, async || self.main.apply_page(self.job, &claim.token(), &page, from, case).await)
                .await;
            if let Err(Unwritten::Halted(Halt::Failed(failure))) = &mut applied {
                page.locate(failure, &self.job.request);
            }
            next = applied?;
        }
        Ok(())
    }

    /// Makes a call until it is applied, and takes the claim's next token. Gives the record to go on with, if it wrote
    /// only a part of a page.
    async fn apply(
        &self,
        claim: &Claim,
        call: impl AsyncFn() -> database::Result<Applied>,
    ) -> Result<Option<i64>, Unwritten> {
        loop {
            let result = self.in_turn(Taker::Call, &call).await?;
            self.heed(&result.verdict, result.applied);
            if result.verdict.action == Action::Stale {
                return Err(Unwritten::Stale);
            } else if result.applied {
                claim.token.replace(result.token.unwrap_or_default());
                claim.deleting.set(result.deleting == Some(true));
                return Ok(result.next_record);
            }
        }
    }
}
