//! What every part of the driver uses.

pub mod console;
pub mod exit;
pub mod stop;
pub mod worker;
