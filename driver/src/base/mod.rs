//! What every part of the driver uses.

pub mod aside;
pub mod console;
pub mod digests;
pub mod exit;
pub mod secrets;
pub mod stop;
pub mod urls;
