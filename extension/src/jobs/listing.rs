//! What a page listed for one table: the digests of its keys and, if the table is replaced, its scopes.

use std::collections::HashMap;
use std::ops::Range;

use super::digests::{self, Digester, Digests};
use super::replace::compared::{Compared, Spelled};
use super::since::extent::Extent;
use crate::base::sql_text::{list, quoted};
use crate::pg::error::Result;
use crate::pg::{self, Value};
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::read::segments::Segment;

#[derive(Clone, Default)]
pub struct Listing {
    pub records: u64,
    /// One for each record whose key could be read. A skipped record counts as listed, even with no key.
    pub digests: Digests,
    /// The names and types of the key's and the scope's columns. Only a table that is replaced has it, and scopes.
    pub shape: Option<String>,
    pub scopes: Vec<Spelled>,
    pub scope_digests: Vec<u64>,
    /// Only under `since`. In a second reading, `old_digests` are of the records that the first should have had too.
    pub extent: Option<Extent>,
    pub old_digests: Digests,
    /// Under `"$digest"`: those of the records' values, by which equal ones are numbered.
    pub contents: Digests,
    /// Those of their rows, if the list goes on from what is stored.
    pub unsettled: Digests,
    /// Under `since.order`: the list has nothing newer from here on.
    pub is_below_since: bool,
    pub has_changed_rows: bool,
    pub inserted: u64,
}

impl Listing {
    /// `keys` has a digest for each of `Rows::keyed`.
    pub fn of(page: &Page, records: &Range<usize>, keys: &[u64]) -> Self {
        let is_keyless =
            |&record: &usize| page.rows.fates[record] == Fate::Skip && page.rows.keyed.binary_search(&record).is_err();
        let keyless =
            records.clone().filter(is_keyless).map(|it| digests::of_text(page.inputs.records.source(it).source()));
        let digests = Digests(keys[page.rows.keyed_among(records)].iter().copied().chain(keyless).collect());
        Self { records: records.len() as u64, digests, ..Self::default() }
    }

    pub fn add_scopes(
        &mut self,
        page: &Page,
        segment: &Segment,
        records: &Range<usize>,
        compared: &Compared,
    ) -> Result<()> {
        let (Page { target, inputs, rows, .. }, scope, mut scopes) = (page, &compared.scope, HashMap::new());
        let mut add = |values: &[Option<Value>]| {
            scopes.entry(compared.scope_digest(values)).or_insert_with(|| compared.spell(scope, values));
        };
        // A scope that does not come from the records holds even when there are none.
        if scope
            .iter()
            .all(|&column| matches!(target.columns[column].source, Source::Constant(_) | Source::Variable(_)))
        {
            let fixed = |&column: &usize| {
                inputs
                    .fixed_value(segment, column)
                    .map_or(Ok(None), |json| target.columns[column].converter.convert(json))
            };
            add(&scope.iter().map(fixed).collect::<Result<Vec<_>>>()?);
        } else {
            let slots: Vec<_> = scope.iter().map(|&column| inputs.slot(column)).collect();
            for &record in rows.keyed[rows.keyed_among(records)].iter().filter(|&&it| rows.fates[it] == Fate::Write) {
                pg::safe_point();
                add(&slots.iter().map(|&slot| rows.cells(record)[slot?].value()).collect::<Vec<_>>());
            }
        }
        (self.scope_digests, self.scopes) = scopes.into_iter().unzip();
        Ok(())
    }

    /// The records whose key could not be read.
    pub fn unreadable(&self) -> u64 {
        self.records - self.digests.0.len() as u64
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
