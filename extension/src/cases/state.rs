//! The states of a case.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Active,
    Suspected,
    Vanished,
    Withdrawn,
    Postponed,
    Retired,
    Sold,
}

impl State {
    pub fn is_hidden(self) -> bool {
        !matches!(self, Self::Active | Self::Suspected | Self::Sold)
    }

    pub fn is_corrected(self) -> bool {
        matches!(self, Self::Withdrawn | Self::Postponed)
    }
}
