//! Why there is no page.

use replies::Failure;

pub enum Halt {
    Failed(Failure),
    /// The source must be left alone for now.
    Refused(String),
    Stopped,
    Fatal(anyhow::Error),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
