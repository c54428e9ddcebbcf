//! The rows that one whole reading lacked, by the digests of their keys. They go if a second lacks them too.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::jobs::digests::{self, Digests};
use crate::pg::error::Result;
use crate::pg::routine;
use crate::pg::row::sql_row;
use crate::pg::transactions::Horizon;

/// Forgetting one is safe, and only costs a second reading.
const MOST_HORIZONS: usize = 10_000;

thread_local! {
    /// By partition: what had been committed before its list was asked for.
    static HORIZONS: RefCell<HashMap<i64, Rc<Horizon>>> = RefCell::default();
}

sql_row! {
    /// A row of `intake._candidate`.
    #[derive(Clone)]
    pub struct Candidates {
        pub partition_id: i64,
        pub case_key: String,
        pub output: String,
        pub shape: String,
        pub digests: Digests,
    }
}

pub fn of(partition: i64, case_key: &str) -> Vec<Candidates> {
    routine::call("_candidates", &[("partition_id", &partition), ("case_key", &case_key)])
}

impl Candidates {
    pub fn set(&self) -> Result<digests::Set> {
        let mut set = digests::Set::default();
        digests::add(&mut set, &self.digests).map(|_| set)
    }
}

/// These partitions are about to be asked for.
pub fn note_asking(partitions: impl Iterator<Item = i64>) {
    let horizon = Rc::new(Horizon::now());
    HORIZONS.with_borrow_mut(|horizons| {
        if horizons.len() > MOST_HORIZONS {
            horizons.clear();
        }
        horizons.extend(partitions.map(|partition| (partition, horizon.clone())));
    });
}

pub fn horizon(partition: i64) -> Option<Rc<Horizon>> {
    HORIZONS.with_borrow(|horizons| horizons.get(&partition).cloned())
}
