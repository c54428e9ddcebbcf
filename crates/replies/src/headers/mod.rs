//! What a reply's headers say.

pub mod codings;
mod links;
mod retry_after;
