//! Takes the partitions that are due, and collects as many at once as the job allows.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use futures_util::{TryStreamExt, stream};

use super::Run;
use super::partition::Unwritten;
use super::places::Place;
use crate::database::Claim;
use crate::source::Halt;

#[derive(Default)]
pub struct Claims {
    /// Those that have not been begun.
    waiting: RefCell<VecDeque<Claim>>,
    /// When this many are left, more are claimed, so that no place stands empty meanwhile.
    low_water: Cell<usize>,
    is_cut_short: Cell<bool>,
    breaker_has_tripped: Cell<bool>,
}

impl Run<'_> {
    /// Says whether it went on until no partition was due.
    pub(super) async fn collect_partitions(&self) -> Result<bool> {
        // With `each_case`, a partition is a group of cases and only the cases hold places, so the groups need a limit
        // of their own.
        let most_groups = self.job.each_case.as_ref().map(|_| self.config.concurrency(self.job));
        let collect = async {
            // A partition that ends may be due again after the others have all been claimed, so claiming is repeated
            // until it finds nothing.
            let has_claimed = Cell::new(true);
            while has_claimed.replace(false) {
                let claims = stream::try_unfold((), async |()| anyhow::Ok(self.next_claim().await?.zip(Some(()))));
                let claims = claims.inspect_ok(|_| has_claimed.set(true));
                claims.try_for_each_concurrent(most_groups, |(claim, place)| self.settle(claim, place)).await?;
            }
            Ok(self.stop.reason().is_none() && !self.claims.is_cut_short.get())
        };
        tokio::select! {
            is_done = collect => is_done,
            Err(error) = self.write_batches() => Err(error),
        }
    }

    pub(super) async fn next_place(&self) -> Place<'_> {
        self.batch.wait_while_full().await;
        self.places.take().await
    }

    async fn next_claim(&self) -> Result<Option<(Claim, Place<'_>)>> {
        let (place, claims) = (self.next_place().await, &self.claims);
        if self.stop.reason().is_some() || claims.is_cut_short.get() || claims.breaker_has_tripped.get() {
            return Ok(None);
        } else if claims.waiting.borrow().is_empty() {
            self.claim_more().await?;
        }
        Ok(claims.waiting.borrow_mut().pop_front().map(|claim| (claim, place)))
    }

    async fn claim_more(&self) -> Result<()> {
        let demand = if self.job.each_case.is_some() { 1 } else { self.places.demand() };
        let claimed = self.main.claim_partitions(self.id, demand).await?;
        let beyond_places = claimed.len().saturating_sub(self.config.concurrency(self.job));
        self.claims.low_water.set(beyond_places / 2);
        self.claims.waiting.borrow_mut().extend(claimed);
        Ok(())
    }

    async fn settle(&self, claim: Claim, mut place: Place<'_>) -> Result<()> {
        let (claim, claims) = (Rc::new(claim), &self.claims);
        if claims.waiting.borrow().len() < claims.low_water.get() {
            claims.low_water.set(0);
            self.claim_more().await?;
        }
        match self.collect(&claim, &mut place).await {
            Ok(()) | Err(Unwritten::Stale) => {}
            Err(Unwritten::Halted(Halt::Failed(failure))) => {
                if self.after_earlier_pages(self.main.fail_partition(self.id, &claim.token(), &failure)).await? {
                    claims.breaker_has_tripped.set(true);
                }
            }
            Err(Unwritten::Halted(Halt::Refused(_) | Halt::Stopped)) => claims.is_cut_short.set(true),
            Err(Unwritten::Halted(Halt::Fatal(error))) => return Err(error),
        }
        Ok(())
    }
}
