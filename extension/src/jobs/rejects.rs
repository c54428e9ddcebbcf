//! What a job keeps with a rejected record, so that it can be tried again and can tell when it is out of date.
//!
//! A reject has a digest, and closes when a page lists that digest again. The digest is of the record's key or, with no
//! readable key, of its text. A child record takes the digest of its parent, whose list is always sent whole.
//! Where records may be partial, a reject closes only once later ones have given all that it gives.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::children::lists::as_array;
use super::digests;
use super::output::Output;
use super::warnings::list_place;
use crate::pg::convert::Jsonb;
use crate::pg::routine;
use crate::pg::row::sql_row;
use crate::upsert::Outcome;
use crate::upsert::bad_record::Reject;
use crate::upsert::convert::habits::Habits;
use crate::upsert::convert::rows::Fate;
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
    /// Of a partial record: the columns and lists that no later one has given, and those that one has.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub owed: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub superseded: BTreeSet<String>,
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
    relisted: Vec<u64>,
    /// Earlier ones whose key has come again, and not with all that they give.
    amended: Vec<StoredReject>,
}

impl Rejects {
    /// `origin` gives a page's run and partition.
    pub fn store<'p>(self, job: i32, output: &str, origin: impl Fn(usize) -> (i64, &'p str)) {
        let place =
            |(page, reject)| StoredReject { run_id: origin(page).0, partition: origin(page).1.into(), ..reject };
        let (rejects, relisted) = (Vec::from_iter(self.new.into_iter().map(place)), self.relisted);
        if !self.amended.is_empty() {
            routine::run("_amend_rejects", &[("job_id", &job), ("amended", &self.amended)]);
        }
        if !(rejects.is_empty() && relisted.is_empty()) {
            let lists = [("relisted", &relisted as _), ("rejects", &rejects as _)];
            routine::run("_note_rejects", &[[("job_id", &job as _), ("output", &output as _)], lists].concat());
        }
    }
}

pub struct Listed<'a> {
    pub page: &'a Page<'a>,
    pub output: &'a Output,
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

    fn digests(&self) -> Vec<u64> {
        match self.identity {
            [] => (0..self.page.inputs.records.len()).map(|record| self.digest(record)).collect(),
            _ => self.page.inputs.spans().map(|(segment, _)| self.parent_digest(segment)).collect(),
        }
    }

    fn has_partial_records(&self) -> bool {
        self.page.settings.merges_repeats && self.identity.is_empty()
    }

    /// The columns and lists that a record gives, if it may be partial.
    fn parts(&self, record: usize) -> BTreeSet<String> {
        if !self.has_partial_records() || self.page.rows.fates[record] == Fate::Delete {
            return BTreeSet::new();
        }
        let (inputs, records) = (self.page.inputs, self.page.inputs.records);
        let lists = self.output.child_sources().filter_map(|(child, source)| {
            let place = source.place();
            as_array(place.find(records, &place.fields_in(records), record)?).map(|_| list_place(&child.name))
        });
        inputs.given_columns(record).map(String::from).chain(lists).collect()
    }

    /// Whether a reject still has something to write, after these later records of its key.
    fn outlives(&self, reject: &mut Circumstances, later: &[usize]) -> bool {
        later.iter().all(|&record| {
            let parts = self.parts(record);
            reject.superseded.extend(reject.owed.extract_if(.., |part| parts.contains(part)));
            !reject.owed.is_empty() && self.page.rows.fates[record] != Fate::Delete
        })
    }

    fn records_by_key(&self) -> HashMap<u64, Vec<usize>> {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        self.keys.iter().zip(&self.page.rows.keyed).for_each(|(&key, &it)| by_key.entry(key).or_default().push(it));
        by_key
    }

    /// `earlier` is given if the list is to close earlier rejects, and finds the open ones with some digests.
    pub fn rejects(&self, outcome: &mut Outcome, earlier: Option<impl Fn(&Vec<u64>) -> Vec<StoredReject>>) -> Rejects {
        let mut rejects = Rejects { new: self.new_rejects(outcome), ..Rejects::default() };
        let Some(earlier) = earlier else { return rejects };
        rejects.relisted = self.digests();
        let mut amended = if self.has_partial_records() { earlier(&rejects.relisted) } else { Vec::new() };
        if !amended.is_empty() {
            let by_key = self.records_by_key();
            for StoredReject { is_open, digest, circumstances, .. } in &mut amended {
                *is_open = by_key.get(digest).is_some_and(|later| self.outlives(&mut circumstances.0, later));
            }
            let staying = BTreeSet::from_iter(amended.iter().filter(|it| it.is_open).map(|it| it.digest));
            amended.retain(|reject| staying.contains(&reject.digest));
            rejects.relisted.retain(|digest| !staying.contains(digest));
            rejects.amended = amended;
        }
        rejects
    }

    fn new_rejects(&self, outcome: &mut Outcome) -> Vec<(usize, StoredReject)> {
        if outcome.rejects.is_empty() {
            return Vec::new();
        }
        let (Page { target, inputs, rows, .. }, by_key) = (self.page, self.records_by_key());
        let shape = target.shape_of(&target.key.columns());
        let stored = |Reject { position, column, value, sqlstate, reason, record: text }| {
            let (record, segment) = (position - 1, inputs.segment(position - 1));
            let (key, is_clash) = (self.key(record), outcome.clashing.binary_search(&record).is_ok());
            let parent = (!segment.link.is_empty()).then(|| Parent { link: segment.link.clone() });
            let (key_shape, variables) = (key.map(|_| shape.clone()), Variables::clone(&segment.variables));
            let (habits, owed, superseded) = (rows.habits.clone(), self.parts(record), BTreeSet::new());
            let mut circumstances = Circumstances { key_shape, is_clash, variables, habits, parent, owed, superseded };
            let of_key = key.map_or(&[][..], |key| &by_key[&key]);
            let later = &of_key[of_key.partition_point(|&it| it <= record)..];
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
                is_open: is_clash || self.outlives(&mut circumstances, later),
                digest: if self.identity.is_empty() { self.digest(record) } else { self.parent_digest(segment) },
                circumstances: Jsonb(circumstances),
            };
            (segment.page, reject)
        };
        std::mem::take(&mut outcome.rejects).into_iter().map(stored).collect()
    }
}
