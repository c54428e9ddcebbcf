//! A key as eight bytes, so that a pass can remember millions.
//!
//! Two keys that share a digest count as one. That can keep a row that should go, and never the reverse.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};

use crate::base::error::{Error, Result, SqlState};
use crate::pg::Value;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::spelling::Spelling;
use crate::upsert::target::Target;

sql_function!("intake_count_keys", count_keys);

const SIZE: usize = size_of::<u64>();
const MOST_SETS_KEPT: usize = 16;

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

pub fn to_stored(digests: impl Iterator<Item = u64>) -> Vec<u8> {
    digests.flat_map(u64::to_le_bytes).collect()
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

pub fn add_stored(set: &mut Set, stored: &[u8]) -> Result<()> {
    set.try_reserve(stored.len() / SIZE).map_err(|_| {
        Error::new(SqlState::OUT_OF_MEMORY, "out of memory for the keys of a pass")
            .hint("Cut the job into more partitions.")
    })?;
    set.extend(stored.as_chunks::<SIZE>().0.iter().map(|&bytes| u64::from_le_bytes(bytes)));
    Ok(())
}

thread_local! {
    /// Sets of digests, each under the token for its pass's next page. A page that is rolled back never hands out that
    /// token, so its set is never used.
    static KEPT: RefCell<VecDeque<(String, Set)>> = RefCell::default();
}

/// See `intake._count_keys`.
fn count_keys(call: &Call) -> Answer<'_> {
    let take =
        |token: &str| KEPT.with_borrow_mut(|kept| kept.remove(kept.iter().position(|(known, _)| known == token)?));
    let Some(mut set) = call.text(1).map_or_else(|| Some(Set::default()), |token| Some(take(token)?.1)) else {
        return Ok(None);
    };
    add_stored(&mut set, call.bytes(0).unwrap_or_default())?;
    let count = set.len();
    if let Some(token) = call.text(2) {
        KEPT.with_borrow_mut(|kept| {
            kept.truncate(MOST_SETS_KEPT - 1);
            kept.push_front((token.to_owned(), set));
        });
    }
    Ok(Some(count.into()))
}
