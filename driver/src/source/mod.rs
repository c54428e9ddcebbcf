//! Speaks to a remote site: requests, credentials and the pages of a list.

mod ahead;
pub mod auth;
mod before;
mod fetcher;
pub mod files;
mod halt;
pub mod http;
pub mod ledger;
pub mod pages;
mod programs;
mod slots;

pub use self::fetcher::Fetcher;
pub use self::halt::Halt;
