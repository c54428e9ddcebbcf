//! One key, one record: which of the records that share a key wins, and when there should not have been two.

pub mod arbiter;
pub mod round;
pub mod series;
