//! Jobs: their definitions, and what a page adds to an upsert.

mod batch_sizes;
pub mod changes;
mod digests;
mod doubts;
mod listing;
pub mod pages;
mod passes;
mod preview;
pub mod replace;
pub mod settings;
mod validation;
pub mod windows;

pub use self::validation::validate_output;
