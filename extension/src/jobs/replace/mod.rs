//! Replacing: a pass deletes the rows of its scopes that it did not list.

mod brake;
pub mod compared;
pub mod deleting;
pub mod setting;
mod unlisted;
pub mod weighing;
