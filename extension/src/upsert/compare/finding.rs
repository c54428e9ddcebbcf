//! How a record compares with its stored row.

use std::collections::HashMap;

use crate::upsert::search::Place;

pub struct Change {
    pub record: usize,
    /// `None` in a spread table (see `upsert::spread`), whose rows have no usable address.
    pub place: Option<Place>,
    /// A byte for each slot (a column's position in `Inputs::fed`), 1 where the value differs.
    pub changed: Vec<u8>,
}

pub enum Finding {
    New,
    Same,
    Changed(Change),
}

/// Findings by record, made ahead of the record's batch. Each is removed when used, so a retry compares afresh.
pub type Foreseen = HashMap<usize, Finding>;
