//! Jobs: their definitions, their passes, and what a page adds to an upsert.

mod batch_sizes;
mod changes;
pub mod children;
pub mod claims;
pub mod counts;
pub mod definition;
pub mod digests;
mod drift;
pub mod job;
pub mod ledger;
pub mod listing;
pub mod output;
pub mod passes;
mod preview;
pub mod queue;
pub mod rejects;
pub mod replace;
pub mod run;
mod schedule;
pub mod settings;
pub mod since;
mod suggestions;
pub mod turn;
pub mod validation;
pub mod warnings;
pub mod windows;
pub mod writing;
