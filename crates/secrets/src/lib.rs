//! Keeps credentials out of messages, checkpoints and records.

mod excerpts;
mod known;
mod mask;
mod sealed;

pub use self::excerpts::{excerpt, shorten};
pub use self::known::{SHORTEST, escape_url, holds_credential, register, register_token, scrub, spellings};
pub use self::mask::Mask;
pub use self::sealed::{Sealed, seal, unseal};
