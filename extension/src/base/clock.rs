//! The time that rules go by.

use crate::pg::clock::Moment;
use crate::pg::error::Result;
use crate::pg::spi::{self, Access};

/// A kept statement, since a direct call would plan the function's body each time.
pub fn now() -> Result<Moment> {
    let mut now = Moment::default();
    spi::connect(|spi| {
        let statement = spi.prepare("SELECT intake._now()".into(), &[], Access::Any);
        Ok(statement.query(&[], |row| now = Moment::from_2000(row[0].map_or(0, |now| now.since_2000()))))
    })?;
    Ok(now)
}
