//! What pages have shown that speaks against their list. It is stored, so a new field needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The kinds of failure that the extension finds by itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Partial,
    Key,
    Held,
    Scope,
    Since,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Partial => "partial",
            Self::Key => "key",
            Self::Held => "held",
            Self::Scope => "scope",
            Self::Since => "since",
        }
    }
}

/// Why a pass fails. The detail names the cause, and the line that mends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    pub kind: Kind,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The first stands. The list is still read to its end, since its rows are good.
    pub objection: Option<Objection>,
    /// For each table whose keys have clashed here: the failure, while the round has too many such keys.
    pub clashes: BTreeMap<String, Option<String>>,
    /// The places that found nothing, each with what to say if the job never finds anything there.
    pub unfound: BTreeMap<String, String>,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn object(&mut self, kind: Kind, detail: Option<String>) {
        self.objection = self.objection.take().or(detail.map(|detail| Objection { kind, detail }));
    }

    pub fn add(&mut self, later: Self) {
        self.objection = self.objection.take().or(later.objection);
        self.clashes.extend(later.clashes);
        self.unfound.extend(later.unfound);
    }

    pub fn failure(&self) -> Option<Objection> {
        let clash =
            || self.clashes.values().flatten().next().map(|it| Objection { kind: Kind::Key, detail: it.clone() });
        self.objection.clone().or_else(clash)
    }
}
