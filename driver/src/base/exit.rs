//! Exit statuses.

use std::fmt;
use std::process::ExitCode;

pub const HELP: &str = "Exit status: 0 completed, 1 failed or incomplete, 2 bad config or usage, 75 deferred or stopped (try again later).";

/// From best to worst, so that several jobs end with the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Completed,
    TryLater,
    Failed,
    BadConfig,
}

/// An error that trying again will not cure.
#[derive(Debug)]
pub struct BadConfig(pub String);

impl fmt::Display for BadConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadConfig {}

impl Exit {
    pub fn of_error(error: &anyhow::Error) -> Self {
        crate::base::console::warn(&format!("error: {error:#}"));
        if error.is::<BadConfig>() { Self::BadConfig } else { Self::Failed }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Completed => 0,
            Exit::Failed => 1,
            Exit::BadConfig => 2,
            Exit::TryLater => 75,
        })
    }
}
