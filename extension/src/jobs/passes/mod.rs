//! A pass is one read of a partition from its first page to its last, over however many runs. `step` is its state
//! machine, and touches no table.

pub mod completion;
pub mod findings;
#[cfg(test)]
mod model;
pub mod pass;
pub mod readings;
pub mod step;
mod stored;
pub mod verdict;
