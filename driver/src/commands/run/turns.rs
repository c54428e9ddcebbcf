//! Waits for the permit, and makes calls under it.

use std::cell::Cell;

use futures_util::future::join;
use replies::{Failure, Kind, Page};
use tokio::time::Instant;

use super::Run;
use crate::base::exit::Deferred;
use crate::database::{self, Action, Verdict};
use crate::source::Halt;

/// When the next call that writes may be made.
#[derive(Default)]
pub struct Turns {
    /// The partitions are fetched side by side, and share one turn at the permit.
    pub writing: tokio::sync::Mutex<()>,
    rests_until: Cell<Option<Instant>>,
    /// Others have wanted the permit lately, so it is asked for first, to avoid sending a page in vain.
    is_contested: Cell<bool>,
}

/// Who takes the permit when it is free.
#[derive(Clone, Copy, PartialEq)]
pub enum Taker {
    Driver,
    /// The call takes the permit itself, which saves a round trip. If it has to wait, it writes nothing and says so.
    Call,
}

impl Run<'_> {
    /// Asks until it is the run's turn. False if the run is to stop instead.
    pub(super) async fn await_turn(&self, ask: impl AsyncFn() -> database::Result<Verdict>) -> database::Result<bool> {
        self.turns.is_contested.set(false);
        while self.stop.reason().is_none() {
            let verdict = ask().await?;
            match verdict.action {
                Action::Continue => return Ok(true),
                Action::Wait => {
                    self.turns.is_contested.set(true);
                    self.progress.note(&verdict.reason());
                    self.stop.sleep(verdict.wait()).await;
                }
                _ => self.stop.request(verdict.reason()),
            }
        }
        Ok(false)
    }

    /// Follows the answer to a call that took the permit itself, or had to wait for it.
    pub(super) fn heed(&self, verdict: &Verdict, had_turn: bool) {
        match verdict.action {
            Action::Stop => self.stop.request(verdict.reason()),
            Action::Wait if had_turn => {
                self.progress.note(&verdict.reason());
                self.turns.rests_until.set(Some(Instant::now() + verdict.wait()));
            }
            Action::Wait => self.turns.is_contested.set(true),
            _ => {}
        }
    }

    /// Makes a call that writes the user's tables: under the permit, and again if the database advises that.
    pub(super) async fn in_turn<T>(
        &self,
        taker: Taker,
        call: impl AsyncFn() -> database::Result<T>,
    ) -> Result<T, Halt> {
        let _writing = self.turns.writing.lock().await;
        if let Some(until) = self.turns.rests_until.take().filter(|_| !self.turns.is_contested.get()) {
            self.stop.unless(tokio::time::sleep_until(until)).await;
        }
        let attempt = async || {
            let (result, ended) = if taker == Taker::Driver || self.turns.is_contested.get() {
                anyhow::ensure!(self.await_turn(|| self.main.take_turn(self.id)).await?, Deferred(String::new()));
                join(call(), self.main.end_turn(self.id)).await
            } else {
                match call().await {
                    Ok(answer) => (Ok(answer), Ok(())),
                    failed => (failed, self.main.end_turn(self.id).await),
                }
            };
            Ok(ended.and(result)?)
        };
        self.persisting(attempt).await
    }

    /// With `--create`, adds the columns that the page needs.
    pub(super) async fn fit_tables(&self, page: &Page) -> Result<(), Halt> {
        let Some(creator) = &self.creator else { return Ok(()) };
        self.persisting(async || Ok(creator.fit(page).await?)).await
    }

    async fn persisting<T>(&self, attempt: impl AsyncFn() -> anyhow::Result<T>) -> Result<T, Halt> {
        self.main.persisting(&self.stop, attempt).await.map_err(|error| {
            if error.is::<Deferred>() && self.stop.reason().is_some() {
                Halt::Stopped
            } else if error.is::<Deferred>() || error.downcast_ref().is_some_and(database::Error::is_refusal) {
                Failure::new(Kind::Write, error.to_string()).into()
            } else {
                Halt::Fatal(error)
            }
        })
    }
}
