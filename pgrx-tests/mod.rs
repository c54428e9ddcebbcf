//! Tests that run inside a server, for the safe faces in `extension/src/pg`.

mod catch;
mod spi;
mod values;
mod watchdog;

use crate::pg::error::Result;
use crate::pg::spi::{Access, connect};

/// Runs a statement and counts its rows.
fn run(sql: &str) -> Result<usize> {
    connect(|spi| Ok(spi.prepare(sql.into(), &[], Access::Any).run(&[])))
}
