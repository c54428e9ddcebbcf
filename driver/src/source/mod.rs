//! Speaks to a remote site: requests, credentials, replies and paging.

pub mod ahead;
mod auth;
pub mod doubts;
mod failure;
mod fetcher;
pub mod files;
pub mod graphql;
pub mod http;
pub mod ledger;
pub mod mask;
pub mod pages;
pub mod paging;
pub mod reply;
pub mod slips;
mod slots;

pub use self::failure::{Failure, Halt, Kind};
pub use self::fetcher::Fetcher;
