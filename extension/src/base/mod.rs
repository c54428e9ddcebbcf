//! What every subject uses.

pub mod access;
pub mod clock;
mod invoker;
mod session;
pub mod settings;
pub mod sql_text;
mod table_ids;
pub mod verdict;
mod visibility;
pub mod zones;
