//! Replacing: a pass deletes the rows of its scopes that it did not list.

pub mod brake;
pub mod candidates;
pub mod compared;
pub mod deleting;
pub mod holds;
pub mod setting;
mod unlisted;
pub mod weighing;
