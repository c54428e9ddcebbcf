//! Digests as text. They are stored, so their spelling must not change.

use sha2::{Digest, Sha256};

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The first `length` bytes of its SHA-256.
pub fn short(data: impl AsRef<[u8]>, length: usize) -> String {
    hex(&Sha256::digest(data)[..length])
}
