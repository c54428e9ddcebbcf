//! Speaks to a remote site: requests, credentials, replies and paging.

pub mod ahead;
mod auth;
mod failure;
mod fetcher;
pub mod files;
pub mod graphql;
pub mod http;
pub mod ledger;
pub mod mask;
pub mod outline;
pub mod pages;
pub mod paging;
pub mod places;
pub mod reply;
mod slots;
pub mod warnings;

pub use self::failure::{Failure, Halt, Kind};
pub use self::fetcher::Fetcher;
