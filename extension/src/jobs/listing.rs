//! What a page listed: the digests of its keys and, for a table that is replaced, its scopes.

use std::collections::{BTreeSet, HashMap};

use pgrx::pg_sys;

use super::digests::{self, Digester};
use super::replace::{Compared, Replace, Spelled};
use crate::base::error::Result;
use crate::pg::{self, Memory, Value};
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::statements::{list, quoted};

#[derive(Default)]
pub struct Listing {
    /// One for each of `Rows::keyed`.
    pub keys: Vec<u64>,
    /// A skipped record counts as listed, even with no key.
    keyless: Vec<u64>,
    /// By their digests.
    scopes: HashMap<u64, Spelled>,
    /// Pairs of a scope's digest and the position of a page that has the scope, for pages that are written as one list.
    scopes_by_page: BTreeSet<(u64, usize)>,
    shape: Option<String>,
}

impl Listing {
    /// Call it once the page is written.
    pub fn of(page: &Page, replace: Option<&Replace>) -> Result<Self> {
        let keyless = page.rows.skipped().filter(|record| page.rows.keyed.binary_search(record).is_err());
        let keyless = keyless.map(|record| digests::of_text(page.inputs.records.source(record).source())).collect();
        let Some(replace) = replace else {
            return Ok(Self { keys: key_digests(page, false)?, keyless, ..Self::default() });
        };
        let compared = Compared::new(page.target, replace)?;
        let keys = key_digests(page, true)?;
        let mut listing = Self { keys, keyless, shape: Some(compared.shape()), ..Self::default() };
        listing.add_scopes(page, &compared)?;
        Ok(listing)
    }

    fn add_scopes(&mut self, page: &Page, compared: &Compared) -> Result<()> {
        let (Page { target, inputs, rows, .. }, scope) = (page, &compared.scope);
        // A scope that does not come from the records holds even when there are none.
        let is_fixed = scope
            .iter()
            .all(|&column| matches!(target.columns[column].source, Source::Constant(_) | Source::Variable(_)));
        let slots: Vec<_> = scope.iter().map(|&column| inputs.slot(column)).collect();
        for (place, (family, records)) in inputs.spans().into_iter().enumerate() {
            let mut add = |values: &[Option<Value>]| {
                let digest = compared.scope_digest(values);
                self.scopes.entry(digest).or_insert_with(|| compared.spell(scope, values));
                self.scopes_by_page.insert((digest, place));
            };
            if is_fixed {
                let fixed = |&column: &usize| {
                    let json = inputs.fixed_value(family, column)?;
                    json.map_or(Ok(None), |json| target.columns[column].converter.convert(json))
                };
                add(&scope.iter().map(fixed).collect::<Result<Vec<_>>>()?);
                continue;
            }
            let [first, end] = [records.start, records.end].map(|bound| rows.keyed.partition_point(|&it| it < bound));
            for &record in rows.keyed[first..end].iter().filter(|&&record| rows.fates[record] == Fate::Write) {
                pg::safe_point();
                add(&slots.iter().map(|&slot| rows.cells(record)[slot?].value()).collect::<Vec<_>>());
            }
        }
        Ok(())
    }

    /// The records whose key another one has too.
    pub fn repeated(&self, page: &Page) -> Vec<usize> {
        let mut counts = HashMap::<u64, usize>::new();
        self.keys.iter().for_each(|&key| *counts.entry(key).or_default() += 1);
        page.rows.keyed.iter().zip(&self.keys).filter(|(_, key)| counts[key] > 1).map(|(&record, _)| record).collect()
    }

    pub fn values<'m>(&self, memory: &'m Memory) -> [(&'static str, Option<Value<'m>>); 5] {
        let scopes = serde_json::to_string(&self.scopes.values().collect::<Vec<_>>()).expect("plain data");
        let scope_digests = self.scopes_by_page.iter().map(|&(digest, _)| (digest as i64).into());
        let scope_pages = self.scopes_by_page.iter().map(|&(_, place)| (place as i32 + 1).into());
        [
            ("digests", Some(memory.bytea(&digests::to_stored(self.keys.iter().chain(&self.keyless).copied())))),
            ("scopes", Some(memory.text(&scopes))),
            ("scope_digests", Some(memory.array(pg_sys::INT8OID, scope_digests))),
            ("scope_pages", Some(memory.array(pg_sys::INT4OID, scope_pages))),
            ("shape", self.shape.as_deref().map(|shape| memory.text(shape))),
        ]
    }
}

/// With `as_stored`, each digest is of the stored row's key and not the record's. Equal keys can differ in their bytes,
/// as in `citext`, and deleting compares these digests with those of stored rows.
pub fn key_digests(page: &Page, as_stored: bool) -> Result<Vec<u64>> {
    let as_stored = as_stored && !page.target.key.has_one_spelling(page.target.table);
    let (keyed, columns) = (&page.rows.keyed, &page.inputs.fed[page.key_slots()]);
    let mut digester = Digester::new(page.target, columns);
    let mut stored = vec![None; if as_stored { page.inputs.records.len() } else { 0 }];
    if as_stored {
        let key = list(columns.iter().map(|&column| format!(", t.{}", quoted(page.target.name(column)))), "");
        for records in keyed.chunks(page.settings.batching.max) {
            page.watchdog.watch(None, || {
                page.read_stored(records, &key, |row| {
                    stored[row.record] = Some(digester.digest(row.values.iter().copied()))
                });
                Ok(())
            })?;
        }
    }
    let mut digests = Vec::with_capacity(keyed.len());
    for &record in keyed {
        pg::safe_point();
        let given = || digester.digest(page.rows.cells(record).iter().map(|cell| cell.value()));
        digests.push(stored.get(record).copied().flatten().unwrap_or_else(given));
    }
    Ok(digests)
}
