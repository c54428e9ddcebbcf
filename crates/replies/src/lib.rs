//! Reads a reply as a page of a job's list: its records, where the next page is, and what speaks against it.

pub mod catalog;
mod failure;
#[cfg(test)]
mod fuzz;
mod graphql;
pub mod headers;
pub mod messages;
mod outline;
mod page;
pub mod paging;
pub mod places;
mod reading;
pub mod reply;
pub mod response;
pub mod suggestions;
pub mod warnings;

pub use self::failure::{Failure, Kind};
pub use self::page::Page;
pub use self::reading::Reader;
pub use self::reply::Reply;
pub use self::response::Response;
