//! The label that the user's table stores for each state.

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::base::settings::Reader;
use crate::pg::error::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Labels {
    pub active: String,
    pub vanished: String,
    pub withdrawn: String,
    pub postponed: String,
    pub retired: String,
    pub sold: Option<String>,
}

impl Labels {
    /// A hidden state with no label of its own has that of `vanished`.
    pub fn read(given: Option<&str>) -> Result<Self> {
        let invalid = |problem: &str| {
            Error::invalid(format!("labels {problem}"))
                .hint(r#"For example: {"active": "open", "vanished": "gone", "sold": "sold"}"#)
        };
        let mut reader = Reader::new(given).map_err(|_| invalid("must be a JSON object"))?;
        let [active, suspected, vanished, withdrawn, postponed, retired, sold] =
            ["active", "suspected", "vanished", "withdrawn", "postponed", "retired", "sold"]
                .map(|state| reader.text(state));
        reader.finish().map_err(|error| Error { message: error.message.replace("setting", "state"), ..error })?;
        let (active, vanished) =
            active?.zip(vanished?).ok_or_else(|| invalid("must name at least active and vanished"))?;
        if suspected?.is_some_and(|label| label != active) {
            return Err(invalid("cannot give suspected its own, since a suspected case keeps its label"));
        }
        let or_vanished = |label: Option<String>| label.unwrap_or_else(|| vanished.clone());
        let (withdrawn, postponed, retired) = (or_vanished(withdrawn?), or_vanished(postponed?), or_vanished(retired?));
        let labels = Self { active, vanished, withdrawn, postponed, retired, sold: sold? };
        if labels.sold.as_ref().is_some_and(|sold| *sold == labels.active || labels.hidden_as(sold).is_some()) {
            return Err(invalid("cannot share the sold label, which is final"));
        }
        Ok(labels)
    }

    fn hidden(&self) -> [(State, &String); 4] {
        [
            (State::Vanished, &self.vanished),
            (State::Withdrawn, &self.withdrawn),
            (State::Postponed, &self.postponed),
            (State::Retired, &self.retired),
        ]
    }

    /// `None` for a state that writes no label.
    pub fn of(&self, state: State) -> Option<&String> {
        self.hidden().into_iter().find(|(hidden, _)| *hidden == state).map(|(_, label)| label)
    }

    /// A state that shares the active label hides nothing.
    pub fn hidden_as(&self, label: &str) -> Option<State> {
        self.hidden().into_iter().find(|(_, hidden)| *hidden == label && label != self.active).map(|(state, _)| state)
    }

    pub fn hidden_labels(&self) -> Vec<&String> {
        self.hidden().into_iter().map(|(_, label)| label).filter(|label| **label != self.active).collect()
    }
}
