//! `"$digest"`: a key for records that have none. It is stored, so what it makes of a row must never change.

use std::collections::HashMap;

use pgrx::pg_sys;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::base::sql_text::{EQUALS, quoted};
use crate::pg::spelling::Spelling;
use crate::pg::spi::Access;
use crate::pg::{Value, names};
use crate::upsert::read::inputs::Inputs;
use crate::upsert::read::segments::Earlier;
use crate::upsert::target::Target;

pub struct RowDigester<'t, 'm> {
    target: &'t Target<'m>,
    /// That of the column which takes the digest.
    pub slot: usize,
    /// The slots that go into it, in the order of their names.
    parts: Vec<(&'t str, usize, Spelling<'m>)>,
    /// How often each page has had each content.
    seen: HashMap<(usize, u64), u32>,
    bytes: Vec<u8>,
    /// For each record that has a digest, its place and a digest of its values alone.
    pub contents: Vec<(usize, u64)>,
}

impl<'t, 'm> RowDigester<'t, 'm> {
    pub fn new(target: &'t Target<'m>, inputs: &Inputs) -> Option<Self> {
        let digest = target.digest.as_ref()?;
        let part = |&column: &usize| {
            let spelling = Spelling::new(target.memory, target.columns[column].attribute.oid);
            Some((target.name(column), inputs.slot(column)?, spelling))
        };
        let mut parts = Vec::from_iter(digest.of.iter().filter_map(part));
        parts.sort_by_key(|(name, ..)| *name);
        let (seen, bytes, contents) = Default::default();
        Some(Self { target, slot: inputs.slot(digest.column)?, parts, seen, bytes, contents })
    }

    /// Equal records are numbered through their list, so that each gets a digest of its own.
    pub fn digest<'v>(&mut self, inputs: &Inputs, record: usize, in_slot: impl Fn(usize) -> Option<Value<'v>>) -> Uuid {
        self.bytes.clear();
        for (name, slot, spelling) in &self.parts {
            let Some(value) = in_slot(*slot) else { continue };
            let start = self.bytes.len();
            self.bytes.extend(name.bytes().chain([0]));
            append(spelling, value, &mut self.bytes);
            self.bytes.extend(((self.bytes.len() - start) as u32).to_le_bytes());
        }
        let (content, segment) = (xxh3_128(&self.bytes), inputs.segment(record));
        let (list, earlier) = match &segment.earlier {
            Earlier::Nowhere => (segment.page, 0),
            Earlier::Listed(counts) => (segment.page, counts.borrow().get(&(content as u64)).copied().unwrap_or(0)),
            Earlier::Stored => (0, 0),
        };
        self.contents.push((record, content as u64));
        let count = self.seen.entry((list, content as u64)).or_insert(earlier);
        loop {
            *count += 1;
            let numbered = [&content.to_le_bytes()[..], &count.to_le_bytes()].concat();
            let digest = uuid::Builder::from_custom_bytes(xxh3_128(&numbered).to_be_bytes()).into_uuid();
            if !matches!(segment.earlier, Earlier::Stored) || !is_stored(self.target, inputs.fed[self.slot], digest) {
                return digest;
            }
        }
    }
}

fn is_stored(target: &Target, column: usize, digest: Uuid) -> bool {
    let (name, kind) = (quoted(target.name(column)), names::of_type(target.columns[column].attribute.oid, -1));
    let sql = format!("SELECT FROM {} t WHERE t.{name} {EQUALS} $1::{kind} LIMIT 1", target.rows());
    let statement = target.spi.prepare(sql, &[pg_sys::TEXTOID], Access::ByArguments);
    statement.query(&[Some(target.memory.text(&digest.to_string()))], |_| ()) > 0
}

/// A number counts by its value, so that 12.50 is 12.5 and a column may be widened.
fn append(spelling: &Spelling, value: Value, bytes: &mut Vec<u8>) {
    let number = match value.base().oid() {
        pg_sys::INT2OID => value.as_i16().to_string(),
        pg_sys::INT4OID => value.as_i32().to_string(),
        pg_sys::INT8OID => value.as_i64().to_string(),
        pg_sys::NUMERICOID => spelling.spell(value),
        _ => return spelling.append_bytes(value, bytes),
    };
    bytes.extend(
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { &number }.bytes(),
    );
}
