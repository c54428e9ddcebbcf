//! Reaches the server that psql would, with the same checks.

mod address;
mod opening;
mod session;
mod tls;

pub use self::address::Address;
pub use self::session::{Arguments, Error, Result, Session};
