//! What a page listed: the digests of its keys and, for a table that is replaced, its scopes.

use std::collections::HashMap;

use pgrx::pg_sys;

use super::digests::{self, Digester};
use super::replace::{Compared, Replace, Spelled};
use crate::base::error::Result;
use crate::pg::{self, Memory, Value};
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::statements::{list, quoted};

#[derive(Default)]
pub struct Listing {
    /// One for each record whose key could be read.
    digests: Vec<u8>,
    /// By their digests.
    scopes: HashMap<u64, Spelled>,
    shape: Option<String>,
}

impl Listing {
    /// Call it once the page is written.
    pub fn of(page: &Page, replace: Option<&Replace>) -> Result<Self> {
        let Some(replace) = replace else {
            return Ok(Self { digests: key_digests(page, false)?, ..Self::default() });
        };
        let compared = Compared::new(page.target, replace)?;
        let digests = key_digests(page, !has_one_spelling(page))?;
        Ok(Self { digests, scopes: scopes(page, &compared)?, shape: Some(compared.shape()) })
    }

    pub fn values<'m>(&self, memory: &'m Memory) -> [(&'static str, Option<Value<'m>>); 4] {
        let scopes = serde_json::to_string(&self.scopes.values().collect::<Vec<_>>()).expect("plain data");
        let scope_digests = self.scopes.keys().map(|&digest| (digest as i64).into());
        [
            ("digests", Some(memory.bytea(&self.digests))),
            ("scopes", Some(memory.text(&scopes))),
            ("scope_digests", Some(memory.array(pg_sys::INT8OID, scope_digests))),
            ("shape", self.shape.as_deref().map(|shape| memory.text(shape))),
        ]
    }
}

/// Whether keys that the index holds equal are always the same bytes, as 1.0 and 1.00 are not.
fn has_one_spelling(page: &Page) -> bool {
    let base = |column: usize| page.target.columns[column].attribute.base.oid();
    page.target.key.parts.iter().all(|part| part.comparison.is_none() || base(part.column) == pg_sys::UUIDOID)
}

/// `as_stored` takes each key as the row that the index finds for it has it. Deleting compares digests with those of
/// stored rows, and so follows the index's equality whatever that is.
fn key_digests(page: &Page, as_stored: bool) -> Result<Vec<u8>> {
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
    let mut digests = Vec::with_capacity(keyed.len() * digests::SIZE);
    for &record in keyed {
        pg::safe_point();
        let given = || digester.digest(page.rows.cells(record).iter().map(|cell| cell.value()));
        digests.extend(stored.get(record).copied().flatten().unwrap_or_else(given).to_le_bytes());
    }
    Ok(digests)
}

fn scopes(page: &Page, compared: &Compared) -> Result<HashMap<u64, Spelled>> {
    let (Page { target, inputs, rows, .. }, scope) = (page, &compared.scope);
    let mut scopes = HashMap::new();
    let mut add = |values: &[Option<Value>]| {
        scopes.entry(compared.scope_digest(values)).or_insert_with(|| compared.spell(scope, values));
    };
    // A scope that does not come from the records holds even when there are none.
    if scope.iter().all(|&column| matches!(target.columns[column].source, Source::Constant(_) | Source::Variable(_))) {
        let fixed = |&column: &usize| {
            inputs
                .value(&inputs.gatherer(), column)?
                .map_or(Ok(None), |json| target.columns[column].converter.convert(json))
        };
        add(&scope.iter().map(fixed).collect::<Result<Vec<_>>>()?);
    } else {
        let slots: Vec<_> = scope.iter().map(|column| inputs.fed.iter().position(|fed| fed == column)).collect();
        for &record in &rows.keyed {
            pg::safe_point();
            add(&slots.iter().map(|&slot| rows.cells(record)[slot?].value()).collect::<Vec<_>>());
        }
    }
    Ok(scopes)
}
