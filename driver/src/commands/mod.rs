//! One module for each subcommand, and what several of them share.

pub mod audit;
pub mod check;
mod guard;
pub mod init;
mod order;
mod own_ledger;
mod preparation;
pub mod preview;
pub mod relay;
pub mod report;
pub mod retry;
pub mod run;
mod sample;
pub mod serve;
pub mod status;
pub mod validate;
