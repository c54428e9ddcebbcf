//! What every part of the driver uses.

pub mod aside;
pub mod charsets;
pub mod console;
pub mod exit;
pub mod names;
pub mod secrets;
pub mod stop;
pub mod urls;
