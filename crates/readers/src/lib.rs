//! Reads replies and files as JSON records, with no network and no database.

pub mod charset;
pub mod codings;
pub mod files;
pub mod html;
pub mod json;
mod lines;
pub mod names;
pub mod pick;
mod records;
pub mod shapes;
pub mod survey;
pub mod table;
pub mod xml;

pub use self::json::Json;
pub use self::records::Records;

pub const DEFAULT_MAX_SIZE: usize = 64 << 20;
