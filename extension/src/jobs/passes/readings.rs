//! What the pages of a pass have shown. It is stored, so a new field needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::completion::Completion;
use super::findings::Findings;
use crate::jobs::output::OWN;
use crate::jobs::since::extent::Extent;
use crate::upsert::convert::habits::Habits;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    pub reading: Reading,
    /// How many readings the pass has ended.
    pub number: u8,
    /// The one just before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Earlier>,
    /// What a whole reading has concluded, if this one only looks for the rows that it lacked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirming: Option<Completion>,
    /// For a job with `since`: when the first page was asked for, as a point on the source's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began: Option<i64>,
    /// What the collector has kept for this reading.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Earlier {
    pub reading: Reading,
    /// That of its keys, if it sent as many records as its total.
    pub fingerprint: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    pub totals: Option<Totals>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disbelieves_total: bool,
    /// It ended where the job had asked for no more, so its total says nothing of its keys.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_off: bool,
    /// The latest that a page has brought.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opaque_mark: Option<String>,
    /// The records of the job's own table whose digests are kept, for replacing or to compare with a total.
    pub watched: u64,
    /// Its latest page had neither a list nor a total, so the list may go on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ends_in_silence: bool,
    /// The pages that had records.
    pub pages: u64,
    pub replies: u64,
    #[serde(skip_serializing_if = "Findings::is_empty")]
    pub findings: Findings,
    #[serde(rename = "levels", skip_serializing_if = "Option::is_none")]
    pub extent: Option<Extent>,
    #[serde(skip_serializing_if = "Habits::is_empty")]
    pub habits: Habits,
    /// By the output's name.
    pub lists: BTreeMap<String, List>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub first: u64,
    pub latest: u64,
    pub smallest: u64,
    /// The sum of all rises from one page to the next.
    pub risen: u64,
}

impl Totals {
    pub fn has_fallen(self) -> bool {
        self.latest < self.first + self.risen
    }
}

/// One output's records, of a page or of a reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct List {
    pub records: u64,
    /// Those whose key could not be read.
    pub unreadable: u64,
    /// A reply had nothing where the list should be.
    #[serde(rename = "is_weak")]
    pub has_no_list: bool,
    pub inserted: u64,
    /// For a table that is replaced, the columns that its listing is of. `None` once pages have disagreed on them.
    pub shape: Option<String>,
}

#[derive(Default)]
pub struct Page {
    pub total: Option<u64>,
    pub is_below_since: bool,
    pub opaque_mark: Option<String>,
    /// More than one if the collector has joined them.
    pub replies: u64,
    /// Only a job with `since` has these two.
    pub began: Option<i64>,
    pub extent: Option<Extent>,
    pub habits: Habits,
    pub lists: BTreeMap<String, List>,
}

impl Reading {
    pub fn records(&self) -> u64 {
        self.lists.get(OWN).map_or(0, |own| own.records)
    }

    pub fn has_reached_total(&self) -> bool {
        self.totals.is_some_and(|totals| self.records() >= totals.latest)
    }

    /// How many of its records have no digest. Each counts as a key of its own.
    pub fn unwatched(&self) -> u64 {
        self.records().saturating_sub(self.watched)
    }

    pub fn add(&mut self, page: Page) {
        let has_records = page.lists.get(OWN).is_some_and(|own| own.records > 0);
        let keyed = page.lists.get(OWN).map_or(0, |own| own.records.saturating_sub(own.unreadable));
        let is_replaced = page.lists.get(OWN).is_some_and(|own| own.shape.is_some());
        let (count, before) = (page.lists.get(OWN).map_or(0, |own| own.records), self.lists.get(OWN));
        let total = envelope::believed(page.total, count, before.map(|own| own.records), &mut self.disbelieves_total);
        self.ends_in_silence = page.total.is_none() && page.lists.get(OWN).is_some_and(|own| own.has_no_list);
        self.replies = self.replies.max(self.pages) + page.replies;
        self.pages += u64::from(has_records);
        (self.is_cut_off, self.opaque_mark) = (page.is_below_since, page.opaque_mark.or(self.opaque_mark.take()));
        self.extent = self.extent.into_iter().chain(page.extent).reduce(Extent::then);
        self.habits.extend(page.habits);
        for (name, given) in page.lists {
            // A page with no records of its own is not expected to have the other tables' lists.
            let has_no_list = given.has_no_list && (has_records || name == OWN);
            let list = self.lists.entry(name).or_insert(List { shape: given.shape.clone(), ..List::default() });
            list.records += given.records;
            list.unreadable += given.unreadable;
            list.inserted += given.inserted;
            list.has_no_list |= has_no_list;
            list.shape = list.shape.take().filter(|shape| given.shape.as_ref() == Some(shape));
        }
        if let Some(total) = total {
            let totals = self.totals.get_or_insert(Totals { first: total, latest: total, smallest: total, risen: 0 });
            totals.risen = totals.risen.saturating_add(total.saturating_sub(totals.latest));
            (totals.latest, totals.smallest) = (total, totals.smallest.min(total));
        }
        if is_replaced || self.totals.is_some() || page.began.is_some() {
            self.watched += keyed;
        }
    }
}

impl Readings {
    /// Those with which the pass goes on to read its list once more.
    pub fn next(self, fingerprint: Option<u64>, confirming: Option<Completion>) -> Self {
        let earlier = Some(Earlier { reading: self.reading, fingerprint });
        Self { number: self.number + 1, earlier, confirming, began: self.began, ..Self::default() }
    }
}
