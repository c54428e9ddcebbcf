//! What a collector is to do next.

use std::time::Duration;

use crate::pg::call::{Answer, Call};
use crate::pg::convert::Named;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Continue,
    Wait(Duration, &'static str),
    Stop(String),
    Stale,
    Verify(&'static str),
    Skip(String),
}

impl Verdict {
    /// A result that begins like `intake.verdict`, and goes on with `more`.
    pub fn answer<'c>(&self, call: &'c Call, more: &Named) -> Answer<'c> {
        let (action, wait, reason) = match self {
            Self::Continue => ("continue", None, None),
            Self::Wait(wait, reason) => ("wait", Some(*wait), Some(*reason)),
            Self::Stop(reason) => ("stop", None, Some(&**reason)),
            Self::Stale => ("stale", None, Some("the token is no longer current")),
            Self::Verify(reason) => ("verify", None, Some(*reason)),
            Self::Skip(reason) => ("skip", None, Some(&**reason).filter(|reason| !reason.is_empty())),
        };
        let own: &Named = &[("action", &action), ("wait", &wait), ("reason", &reason)];
        call.row(&[own, more].concat())
    }
}
