//! Takes partitions and writes their pages, fetching the next while one is written.

use anyhow::Result;

use super::Run;
use super::turns::Taker;
use crate::database::{Action, Claim};
use crate::source::pages::{Page, Pages};
use crate::source::paging::Step;
use crate::source::{Failure, Halt, Kind};

/// Why a page was not written.
pub enum Unwritten {
    /// The claim has been taken away.
    Stale,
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
                Err(Unwritten::Halted(Halt::Failed(failure))) => {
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
        if claim.checkpoint.as_ref().is_some_and(|checkpoint| !pages.resume(checkpoint)) {
            return Ok(self.main.reopen(&self.job.name, Some(&claim.partition)).await?);
        }
        let mut page = self.fetch(&mut pages).await?;
        while page.step == Step::More {
            self.progress.show(&claim.partition, pages.pager.progress());
            // A failed fetch must not interrupt the write, so it is kept for afterwards.
            let next = async { Ok(self.fetch(&mut pages).await) };
            page = tokio::try_join!(self.write(&mut claim.token, &page, None), next)?.1?;
        }
        self.progress.show(&claim.partition, pages.pager.progress());
        self.write(&mut claim.token, &page, None).await?;
        match page.step {
            Step::Broken(problem) => Err(Failure::new(Kind::Paging, problem).into()),
            _ => Ok(()),
        }
    }

    pub(super) async fn fetch(&self, pages: &mut Pages<'_>) -> Result<Page, Halt> {
        self.stop.unless(pages.next()).await.unwrap_or(Err(Halt::Stopped))
    }

    /// Replaces the token, unless the page was the last.
    pub(super) async fn write(
        &self,
        token: &mut String,
        page: &Page,
        case: Option<&[String]>,
    ) -> Result<(), Unwritten> {
        self.correct(page).await?;
        loop {
            let apply = || self.main.apply_page(self.job, token, page, case, &self.stop);
            let result = self.in_turn(Taker::Call, apply).await?;
            match result.verdict.action {
                Action::Stale => return Err(Unwritten::Stale),
                Action::Stop => self.stop.request(result.verdict.reason()),
                Action::Wait => self.expects_wait.set(true),
                _ => {}
            }
            if result.applied {
                *token = result.token.unwrap_or_default();
                return Ok(());
            }
        }
    }
}
