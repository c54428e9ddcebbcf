//! What a job keeps with a rejected record, so that it can be tried again and can tell when it is out of date.
//!
//! A reject has a digest, and closes when a page lists that digest again. The digest is of the record's key or, with no
//! readable key, of its text. A child record takes the digest of its parent, whose list is always sent whole.

use std::collections::HashMap;

use serde_json::json;

use super::digests;
use crate::upsert::Outcome;
use crate::upsert::page::Page;
use crate::upsert::read::families::{Families, Family};

pub struct Listed<'a> {
    pub page: &'a Page<'a>,
    /// One for each of `Rows::keyed`.
    pub keys: &'a [u64],
    /// Only of a child table.
    pub families: Option<&'a Families<'a>>,
}

fn family_digest(families: &Families, family: &Family) -> u64 {
    digests::of_text(&families.identity.iter().map(|&place| family.link[place].get()).collect::<Vec<_>>().join(","))
}

impl Listed<'_> {
    fn key(&self, record: usize) -> Option<u64> {
        self.page.rows.keyed.binary_search(&record).ok().map(|place| self.keys[place])
    }

    fn digest(&self, record: usize) -> u64 {
        self.key(record).unwrap_or_else(|| digests::of_text(self.page.inputs.records.source(record).source()))
    }

    /// The digests that the page lists. Open rejects that have one of them are closed.
    pub fn digests(&self) -> Vec<u64> {
        match self.families {
            Some(families) => families.families.iter().map(|family| family_digest(families, family)).collect(),
            None => (0..self.page.inputs.records.len()).map(|record| self.digest(record)).collect(),
        }
    }

    /// The names and types of the key's columns. Digests made under different shapes cannot be compared.
    pub fn key_shape(&self) -> String {
        self.page.target.shape_of(&self.page.target.key.columns())
    }

    pub fn annotate(&self, outcome: &mut Outcome) {
        if outcome.rejects.is_empty() {
            return;
        }
        let last_with_key: HashMap<_, _> =
            self.keys.iter().copied().zip(self.page.rows.keyed.iter().copied()).collect();
        let (spans, shape) = (Vec::from_iter(self.families.into_iter().flat_map(Families::spans)), self.key_shape());
        for reject in &mut outcome.rejects {
            let record = reject["position"].as_u64().unwrap_or(1) as usize - 1;
            let (key, is_clash) = (self.key(record), outcome.clashing.binary_search(&record).is_ok());
            reject["is_open"] = (is_clash || key.is_none_or(|key| last_with_key[&key] == record)).into();
            reject["circumstances"] = json!({"key_shape": key.map(|_| &shape), "is_clash": is_clash});
            let family = spans.get(spans.partition_point(|(_, records)| records.end <= record));
            let digest = match self.families.zip(family) {
                Some((families, (family, records))) => {
                    let before = family.before + record - records.start;
                    reject["circumstances"]["family"] = json!({"link": family.link, "count": 1, "before": before});
                    family_digest(families, family)
                }
                None => self.digest(record),
            };
            reject["digest"] = (digest as i64).into();
        }
    }
}
