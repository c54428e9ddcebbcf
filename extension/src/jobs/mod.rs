//! Jobs: their definitions, and what a page adds to an upsert.

mod batch_sizes;
pub mod changes;
mod children;
mod context;
mod digests;
mod doubts;
mod drift;
mod listing;
pub mod pages;
mod passes;
mod preview;
mod queue;
mod rejects;
pub mod replace;
mod schedule;
pub mod settings;
mod since;
mod suggestions;
mod validation;
pub mod windows;

pub use self::validation::validate_output;
