//! Removes the rows of the records that `delete_when` picks.

use super::places::Places;
use super::removal::{Removed, Remover};
use crate::pg::clock;
use crate::pg::error::Result;
use crate::upsert::page::Page;

impl Page<'_> {
    pub fn remover(&self) -> Remover<'_> {
        let Self { watchdog, target, events, dependants, .. } = self;
        Remover { watchdog, target, events, dependants: dependants.as_deref(), now: clock::now() }
    }

    /// Removes the rows that these records have the keys of.
    pub fn remove_rows(&self, tombstones: &[usize]) -> Result<Removed> {
        let (remover, mut places) = (self.remover(), Places::new(self.target));
        self.each_search(tombstones, &self.target.is_present(), |search, _| remover.lock(search, &mut places));
        remover.remove(&places)
    }
}
