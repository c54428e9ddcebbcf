//! Child tables, each of which mirrors a list inside its parent's records.

pub mod cascade;
pub mod link;
pub mod lists;
pub mod mirror;
mod rows;
mod signs;
