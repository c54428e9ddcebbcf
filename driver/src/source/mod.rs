//! Speaks to a remote site: requests, credentials, replies and paging.

mod auth;
mod failure;
mod fetcher;
pub mod http;
pub mod ledger;
pub mod pages;
pub mod paging;
pub mod reply;

pub use self::failure::{Failure, Halt, Kind};
pub use self::fetcher::Fetcher;
