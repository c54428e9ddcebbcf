//! What keeps a job from hurting the service.

pub mod guard;
pub mod pace;
pub mod permit;
