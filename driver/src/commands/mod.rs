//! One module for each subcommand.

pub mod audit;
pub mod check;
pub mod preview;
pub mod relay;
pub mod report;
pub mod run;
pub mod status;
pub mod validate;
