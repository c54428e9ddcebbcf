//! What became of the records and rows of one table, or of several.

use crate::pg::row::sql_row;

sql_row! {
    #[derive(Clone, Copy, Default)]
    pub struct Counts {
        pub inserted: u64,
        pub updated: u64,
        pub unchanged: u64,
        pub outdated: u64,
        pub duplicates: u64,
        pub rejected: u64,
        pub skipped: u64,
        /// Rows, for whatever reason.
        pub deleted: u64,
        /// The part of `deleted` that `delete_when` asked for.
        pub tombstones: u64,
        pub batches: u64,
        pub timeouts: u64,
    }
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.outdated += other.outdated;
        self.duplicates += other.duplicates;
        self.rejected += other.rejected;
        self.skipped += other.skipped;
        self.deleted += other.deleted;
        self.tombstones += other.tombstones;
        self.batches += other.batches;
        self.timeouts += other.timeouts;
    }

    pub fn received(self) -> u64 {
        let passed_over = self.outdated + self.duplicates + self.rejected + self.skipped;
        self.inserted + self.updated + self.unchanged + self.tombstones + passed_over
    }

    pub fn changed(self) -> u64 {
        self.inserted + self.updated + self.deleted
    }
}
