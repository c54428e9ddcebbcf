//! Files of any size: kept on disk, unpacked within limits, and cut into pages.

pub mod cutter;
mod json_lines;
pub mod spool;
pub mod unpack;
