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
use crate::upsert::read::segments::{Earlier, Occurrences};
use crate::upsert::target::Target;

pub struct Digested {
    pub record: usize,
    /// A digest of its values alone.
    pub content: u64,
    /// A part of the digest that it was given.
    pub row: u64,
}

pub struct RowDigester<'t, 'm> {
    target: &'t Target<'m>,
    /// That of the column which takes the digest.
    pub slot: usize,
    /// The slots that go into it, in the order of their names.
    parts: Vec<(&'t str, usize, Spelling<'m>)>,
    /// The last number that each list has given to each content.
    numbers: HashMap<(usize, u64), u32>,
    bytes: Vec<u8>,
    pub digested: Vec<Digested>,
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
        let (numbers, bytes, digested) = Default::default();
        Some(Self { target, slot: inputs.slot(digest.column)?, parts, numbers, bytes, digested })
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
        let Earlier { list, listed, unsettled } = &segment.earlier;
        let numbered = |number: u32| {
            let bytes = [&content.to_le_bytes()[..], &number.to_le_bytes()].concat();
            uuid::Builder::from_custom_bytes(xxh3_128(&bytes).to_be_bytes()).into_uuid()
        };
        let is_taken = |digest: Uuid| {
            let is_own = |own: &Occurrences| own.borrow().contains_key(&digest.as_u64_pair().0);
            unsettled.as_ref().is_some_and(|own| !is_own(own) && is_stored(self.target, inputs.fed[self.slot], digest))
        };
        let after = |last: u32| (last + 1..u32::MAX).find(|&next| !is_taken(numbered(next))).unwrap_or(u32::MAX);
        let number = self.numbers.entry((*list, content as u64)).or_insert_with(|| {
            let count = listed.as_ref().and_then(|it| it.borrow().get(&(content as u64)).copied()).unwrap_or(0);
            if unsettled.is_some() { (0..count).fold(0, |last, _| after(last)) } else { count }
        });
        *number = after(*number);
        let digest = numbered(*number);
        self.digested.push(Digested { record, content: content as u64, row: digest.as_u64_pair().0 });
        digest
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
