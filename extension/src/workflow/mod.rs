//! What has to reach every subject.

mod released;
mod settings;
