//! What a whole reading allows its pass to conclude. It is stored, so a new field needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::jobs::since::mark::Mark;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Completion {
    pub is_final: bool,
    /// It is to be read in the next run.
    pub is_due_again: bool,
    /// How its list moved, if that left it unsure of having seen every record.
    pub unsteady: Option<String>,
    /// That of its keys, where a later reading has to agree with them.
    #[serde(rename = "weak_keys")]
    pub fingerprint: Option<u64>,
    pub replacements: Vec<Replacement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<Mark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opaque_mark: Option<String>,
    /// It has seen all that the source has, so that a file of the same edition need not be read again.
    pub is_whole: bool,
    /// Why it did less than it might have, for the run's reason.
    pub note: Option<String>,
    pub witness: Witness,
    /// It leaves rows that the next pass has to miss too before they go.
    pub has_candidates: bool,
    /// The places that the job has never found anything at, each with what to say of it.
    pub unfound: BTreeMap<String, String>,
}

/// How good a witness the reading is for the rows that it lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Witness {
    /// A record may have slid from one to another.
    #[default]
    ManyReplies,
    OneReply,
    SecondReading,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub name: String,
    pub shape: String,
    #[serde(rename = "is_weak")]
    pub has_no_list: bool,
    /// The rows that the pass has added itself.
    #[serde(default)]
    pub inserted: u64,
}

impl Completion {
    /// It keeps its rows, and concludes nothing until it has been read again.
    pub fn put_off(&mut self) {
        (self.is_due_again, self.is_final, self.is_whole) = (true, false, false);
    }
}
