//! One module for each subcommand, and the guard that two of them share.

pub mod audit;
pub mod check;
mod guard;
pub mod preview;
pub mod relay;
pub mod report;
pub mod run;
pub mod status;
pub mod validate;
