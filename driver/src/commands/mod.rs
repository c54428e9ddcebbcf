//! One module for each subcommand, and what several of them share.

pub mod audit;
pub mod check;
mod guard;
mod order;
mod preparation;
pub mod preview;
pub mod relay;
pub mod report;
pub mod retry;
pub mod run;
pub mod serve;
pub mod status;
pub mod validate;
