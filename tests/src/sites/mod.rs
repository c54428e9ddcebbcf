//! Imitations of remote sites, quirks included, with generated data.

pub mod court;
pub mod github;
pub mod items;
pub mod portal;
pub mod receiver;
pub mod school;
pub mod stories;
