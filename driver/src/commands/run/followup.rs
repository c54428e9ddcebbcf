//! A job's `after` statements.

use super::Run;
use crate::database::Result;

impl Run<'_> {
    /// Runs them if they are due. False if a stop came first.
    pub(super) async fn follow_up(&self) -> Result<bool> {
        let Some(statements) = &self.job.after else { return Ok(true) };
        if !self.main.followup_is_due(self.id).await? {
            return Ok(true);
        } else if !self.take_turn().await? {
            return Ok(false);
        } else if !self.main.start_followup(self.id).await? {
            return Ok(true);
        }
        self.progress.note("running the follow-up");
        let mut failure = None;
        for statement in &statements.0 {
            if self.stop.reason().is_some() {
                return Ok(false);
            }
            match self.main.run_followup(statement, &self.stop).await {
                Ok(()) => continue,
                Err(error) if error.is_cancel() && self.stop.reason().is_some() => return Ok(false),
                Err(error) if error.is_refusal() => failure = Some(error.to_string()),
                Err(error) => return Err(error),
            }
            break;
        }
        self.main.finish_followup(self.id, failure.as_deref()).await?;
        Ok(true)
    }
}
