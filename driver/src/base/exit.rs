//! Exit statuses.

use std::fmt;
use std::process::ExitCode;

use config::BadConfig;

pub const HELP: &str = "Exit status: 0 completed, 1 failed or incomplete, 2 bad config or usage, 75 deferred or stopped (try again later).";

/// From best to worst, so that several jobs end with the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Completed,
    TryLater,
    Failed,
    BadConfig,
}

/// Work could not begin, and may later.
#[derive(Debug)]
pub struct Deferred(pub String);

impl fmt::Display for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Deferred {}

impl Exit {
    pub fn of_error(error: &anyhow::Error) -> Self {
        let (word, exit) = match error {
            _ if error.is::<Deferred>() => ("deferred", Self::TryLater),
            _ if error.is::<BadConfig>() => ("error", Self::BadConfig),
            _ => ("error", Self::Failed),
        };
        crate::base::console::warn(&format!("{word}: {error:#}"));
        exit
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
