//! Waits for the permit, and makes calls under it.

use std::time::Duration;

use super::Run;
use super::partition::Unwritten;
use crate::base::stop::backoff;
use crate::database::{self, Action, LOCK_RETRIES};
use crate::source::{Failure, Halt, Kind};

/// Who takes the permit when it is free.
#[derive(Clone, Copy, PartialEq)]
pub enum Taker {
    Driver,
    /// The call takes the permit itself, which saves two round trips. If it has to wait, it writes nothing and says so.
    Call,
}

impl Run<'_> {
    /// False if the run is to stop instead.
    pub(super) async fn take_turn(&self) -> database::Result<bool> {
        self.expects_wait.set(false);
        while self.stop.reason().is_none() {
            let verdict = self.main.take_turn(self.id).await?;
            match verdict.action {
                Action::Continue => return Ok(true),
                Action::Wait => {
                    self.expects_wait.set(true);
                    self.progress.note(&verdict.reason());
                    self.stop.sleep(verdict.wait()).await;
                }
                _ => self.stop.request(verdict.reason()),
            }
        }
        Ok(false)
    }

    /// Makes a call that writes the user's tables: under the permit, and again if it had to give way.
    pub(super) async fn in_turn<T, F: Future<Output = database::Result<T>>>(
        &self,
        taker: Taker,
        call: impl Fn() -> F,
    ) -> Result<T, Unwritten> {
        let _writing = self.writing.lock().await;
        let mut retries = 0;
        while self.stop.reason().is_none() {
            let asks_first = taker == Taker::Driver || self.expects_wait.get();
            if asks_first && !self.take_turn().await? {
                break;
            }
            let result = call().await;
            if asks_first || result.is_err() {
                self.main.end_turn(self.id).await?;
            }
            match result {
                Ok(answer) => return Ok(answer),
                Err(error) if error.is_cancel() && self.stop.reason().is_some() => {}
                Err(error) if error.is_contention() && retries < LOCK_RETRIES => {
                    self.progress.note("giving way to other sessions");
                    self.stop.sleep(backoff(Duration::from_millis(200), retries)).await;
                    retries += 1;
                }
                Err(error) if error.is_cancel() || error.is_over_a_limit() => {
                    return Err(Unwritten::Cancelled(Failure::new(Kind::Write, error.to_string())));
                }
                Err(error) if error.is_refusal() => return Err(Failure::new(Kind::Write, error.to_string()).into()),
                Err(error) => return Err(error.into()),
            }
        }
        Err(Halt::Stopped.into())
    }
}
