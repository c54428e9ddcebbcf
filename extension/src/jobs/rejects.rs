//! What a job keeps with a rejected record, so that it can be tried again and can tell when it is out of date.
//!
//! A reject has a digest, and closes when a page lists that digest again. The digest is of the record's key or, with no
//! readable key, of its text. A child record takes the digest of its parent, whose list is always sent whole.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::digests;
use crate::pg::convert::Jsonb;
use crate::pg::routine;
use crate::pg::row::sql_row;
use crate::upsert::Outcome;
use crate::upsert::bad_record::Reject;
use crate::upsert::convert::habits::Habits;
use crate::upsert::page::Page;
use crate::upsert::read::segments::{Segment, Variables};

/// What it takes to write a record again. It is stored, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Circumstances {
    /// The names and types of the key's columns, if the key could be read.
    pub key_shape: Option<String>,
    pub is_clash: bool,
    pub variables: Variables,
    #[serde(skip_serializing_if = "Habits::is_empty")]
    pub habits: Habits,
    #[serde(rename = "family", skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
}

#[derive(Serialize, Deserialize)]
pub struct Parent {
    pub link: Vec<Box<RawValue>>,
}

sql_row! {
    /// A row of `intake._reject`.
    pub struct StoredReject {
        pub id: Option<i64>,
        pub run_id: i64,
        pub partition: String,
        /// In its partition's list, or its parent's. Counted from 1.
        pub position: usize,
        pub column_name: Option<String>,
        pub value: Option<String>,
        pub sqlstate: String,
        pub reason: String,
        pub record: String,
        pub is_open: bool,
        pub digest: u64,
        pub circumstances: Jsonb<Circumstances>,
    }
}

/// The rejects of one table's list, and what the list does to earlier ones.
#[derive(Default)]
pub struct Rejects {
    /// Each with the page that it came from. They have no run or partition yet.
    pub new: Vec<(usize, StoredReject)>,
    /// Open rejects that have one of these digests are closed.
    pub relisted: Vec<u64>,
}

impl Rejects {
    /// `origin` gives a page's run and partition.
    pub fn store<'p>(self, job: i32, output: &str, origin: impl Fn(usize) -> (i64, &'p str)) {
        let place =
            |(page, reject)| StoredReject { run_id: origin(page).0, partition: origin(page).1.into(), ..reject };
        let (rejects, relisted) = (Vec::from_iter(self.new.into_iter().map(place)), self.relisted);
        if !(rejects.is_empty() && relisted.is_empty()) {
            let lists = [("relisted", &relisted as _), ("rejects", &rejects as _)];
            routine::run("_note_rejects", &[[("job_id", &job as _), ("output", &output as _)], lists].concat());
        }
    }
}

pub struct Listed<'a> {
    pub page: &'a Page<'a>,
    /// One for each of `Rows::keyed`.
    pub keys: &'a [u64],
    /// See `List::identity`.
    pub identity: &'a [usize],
}

impl Listed<'_> {
    fn key(&self, record: usize) -> Option<u64> {
        self.page.rows.keyed.binary_search(&record).ok().map(|place| self.keys[place])
    }

    fn digest(&self, record: usize) -> u64 {
        self.key(record).unwrap_or_else(|| digests::of_text(self.page.inputs.records.source(record).source()))
    }

    fn parent_digest(&self, segment: &Segment) -> u64 {
        digests::of_text(&Vec::from_iter(self.identity.iter().map(|&place| segment.link[place].get())).join(","))
    }

    pub fn digests(&self) -> Vec<u64> {
        match self.identity {
            [] => (0..self.page.inputs.records.len()).map(|record| self.digest(record)).collect(),
            _ => self.page.inputs.spans().map(|(segment, _)| self.parent_digest(segment)).collect(),
        }
    }

    pub fn rejects(&self, outcome: &mut Outcome) -> Vec<(usize, StoredReject)> {
        if outcome.rejects.is_empty() {
            return Vec::new();
        }
        let Page { target, inputs, rows, .. } = self.page;
        let last_with_key: HashMap<_, _> = self.keys.iter().copied().zip(rows.keyed.iter().copied()).collect();
        let shape = target.shape_of(&target.key.columns());
        let stored = |Reject { position, column, value, sqlstate, reason, record: text }| {
            let (record, segment) = (position - 1, inputs.segment(position - 1));
            let (key, is_clash) = (self.key(record), outcome.clashing.binary_search(&record).is_ok());
            let parent = (!segment.link.is_empty()).then(|| Parent { link: segment.link.clone() });
            let (key_shape, variables) = (key.map(|_| shape.clone()), Variables::clone(&segment.variables));
            let reject = StoredReject {
                id: None,
                run_id: 0,
                partition: String::new(),
                position: segment.before + position - segment.first,
                column_name: column,
                value,
                sqlstate,
                reason,
                record: text,
                is_open: is_clash || key.is_none_or(|key| last_with_key[&key] == record),
                digest: if self.identity.is_empty() { self.digest(record) } else { self.parent_digest(segment) },
                circumstances: Jsonb(Circumstances {
                    key_shape,
                    is_clash,
                    variables,
                    habits: rows.habits.clone(),
                    parent,
                }),
            };
            (segment.page, reject)
        };
        std::mem::take(&mut outcome.rejects).into_iter().map(stored).collect()
    }
}
