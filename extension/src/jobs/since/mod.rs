//! The setting `since`: a pass asks only for what has changed since a partition's mark.
//!
//! The column is a time or a number. Either is handled as a point: microseconds since 1970, or the number rounded down.

pub mod extent;
pub mod mark;
pub mod points;
pub mod setting;
pub mod sighting;
