//! How many records one statement may write, once the server has cancelled a page. The driver keeps this, since the
//! cancel rolls back anything that the database could have noted.

use std::cell::Cell;
use std::time::Duration;

#[derive(Default)]
pub struct PartSize {
    records: Cell<Option<u64>>,
    cancelled_after: Cell<Duration>,
}

impl PartSize {
    pub fn get(&self) -> Option<u64> {
        self.records.get()
    }

    pub fn note_cancel(&self, tried: u64, took: Duration) {
        self.records.set(Some(tried.div_ceil(4)));
        self.cancelled_after.set(took);
    }

    /// A slow spell passes, so a part that was far from being cancelled lets the next one be larger.
    pub fn note_success(&self, written: u64, took: Duration) {
        if self.get().is_some_and(|records| written >= records) && took * 4 < self.cancelled_after.get() {
            self.records.set(self.get().map(|records| records * 2));
        }
    }

    pub fn forget(&self) {
        self.records.set(None);
    }
}
