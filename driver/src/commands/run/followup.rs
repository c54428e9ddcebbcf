//! A job's `after` statements.

use std::time::Duration;

use anyhow::{Result, bail};

use super::Run;
use crate::base::exit::Deferred;
use crate::base::stop::Stop;
use crate::database::Error;

const IN_THE_WAY: &str = "the follow-up kept waiting for a table's lock, with other sessions queued behind it";
/// How often the database is asked whether a statement is in others' way.
const ASK_EVERY: Duration = Duration::from_millis(100);

enum Ending {
    Done,
    Failed(String),
    Stopped,
}

impl Run<'_> {
    /// Runs them if they are due. False if a stop came first.
    pub(super) async fn follow_up(&self) -> Result<bool> {
        let Some(statements) = &self.job.after else { return Ok(true) };
        if !self.main.followup_is_due(self.id).await? {
            return Ok(true);
        } else if !self.await_turn(|| self.main.take_turn(self.id)).await? {
            return Ok(false);
        } else if !self.main.start_followup(self.id).await? {
            return Ok(true);
        }
        let mut failure = None;
        for statement in &statements.0 {
            match self.run_statement(statement).await? {
                Ending::Done => continue,
                Ending::Failed(error) => failure = Some(error),
                Ending::Stopped => return Ok(false),
            }
            break;
        }
        self.main.finish_followup(self.id, failure.as_deref()).await?;
        Ok(true)
    }

    /// Tries again whenever it has had to give way. It keeps the permit, so that no other run begins the same follow-up.
    async fn run_statement(&self, statement: &str) -> Result<Ending> {
        let attempt = async || {
            self.progress.note("running the follow-up");
            let cancel = Stop::default();
            let result = tokio::select! {
                result = self.main.run_followup(statement, &cancel) => result,
                never = self.cancel_when_in_the_way(&cancel) => never,
            };
            match result {
                Ok(()) => Ok(Ending::Done),
                Err(error) if error.is_cancel() && self.stop.reason().is_some() => Ok(Ending::Stopped),
                Err(error) if error.is_cancel() && cancel.reason().is_some() => {
                    bail!(Error::refusal("55P03", IN_THE_WAY))
                }
                Err(error) if error.is_refusal() => Ok(Ending::Failed(error.to_string())),
                Err(error) => bail!(error),
            }
        };
        match self.main.persisting(&self.stop, attempt).await {
            Err(error) if error.is::<Deferred>() => {
                self.stop.request(IN_THE_WAY);
                Ok(Ending::Stopped)
            }
            ending => ending,
        }
    }

    async fn cancel_when_in_the_way<Never>(&self, cancel: &Stop) -> Never {
        loop {
            tokio::time::sleep(ASK_EVERY).await;
            if self.side.followup_is_in_the_way(self.id).await.is_ok_and(|is| is) {
                cancel.request("it has to give way");
                return std::future::pending().await;
            }
        }
    }
}
