//! Code that depends on all of the other modules.

mod released;
mod settings;
mod validation;
