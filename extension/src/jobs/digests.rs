//! A key as eight bytes, so that a pass can remember millions.
//!
//! Two keys that share a digest count as one. That can keep a row that should go, and never the reverse.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};

use crate::pg::convert::{FromSql, ToSql};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::spelling::Spelling;
use crate::pg::value::BaseType;
use crate::pg::{Memory, Value, reserve};
use crate::upsert::target::Target;

/// Digests are stored, so what it makes of a value must never change.
pub struct Digester<'m> {
    spellings: Vec<Spelling<'m>>,
    bytes: Vec<u8>,
}

impl<'m> Digester<'m> {
    pub fn new(target: &Target<'m>, columns: &[usize]) -> Self {
        let spellings =
            columns.iter().map(|&column| Spelling::new(target.memory, target.columns[column].attribute.oid));
        Self { spellings: spellings.collect(), bytes: Vec::new() }
    }

    /// Takes a value for each of its columns.
    pub fn digest<'v>(&mut self, values: impl Iterator<Item = Option<Value<'v>>>) -> u64 {
        self.bytes.clear();
        for (spelling, value) in self.spellings.iter().zip(values) {
            let start = self.bytes.len();
            value.inspect(|&value| spelling.append_bytes(value, &mut self.bytes));
            // The length keeps ("ab", "c") apart from ("a", "bc"), and NULL from "".
            let length = value.map_or(u32::MAX, |_| (self.bytes.len() - start) as u32);
            self.bytes.extend(length.to_le_bytes());
        }
        xxhash_rust::xxh3::xxh3_64(&self.bytes)
    }
}

/// The digest of something that has no key, such as an unreadable record.
pub fn of_text(text: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
}

/// They are stored as one `bytea`.
#[derive(Clone, Default)]
pub struct Digests(pub Vec<u64>);

impl FromSql for Digests {
    const NULL: Option<Self> = Some(Self(Vec::new()));

    fn from_sql(value: Value, memory: &Memory) -> Self {
        reserve::add(value.size() * 2);
        Self(value.bytes_in(memory).as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect())
    }
}

impl ToSql for Digests {
    fn to_sql<'m>(&'m self, memory: &'m Memory, _: BaseType) -> Option<Value<'m>> {
        Some(memory.bytea(&Vec::from_iter(self.0.iter().flat_map(|digest| digest.to_le_bytes()))))
    }
}

/// A digest is a hash already.
#[derive(Default)]
pub struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("only digests are kept")
    }

    fn write_u64(&mut self, digest: u64) {
        self.0 = digest;
    }
}

pub type Set = HashSet<u64, BuildHasherDefault<Unhashed>>;

/// Gives how many the set then has.
pub fn add(set: &mut Set, digests: &Digests) -> Result<u64> {
    set.try_reserve(digests.0.len()).map_err(|_| {
        Error::new(SqlState::OUT_OF_MEMORY, "out of memory for the keys of a pass")
            .hint("Cut the job into more partitions.")
    })?;
    set.extend(&digests.0);
    Ok(set.len() as u64)
}
