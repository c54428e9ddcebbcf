//! What one reply, or one part of a file, gives the database.

use std::time::SystemTime;

use config::job::Job;
use config::literals::Literals;
use config::reply::Class;
use config::request::Request;
use config::template::Variables;
use envelope::Read;
use readers::Records;
use secrets::scrub;
use serde_json::Value;
use url::Url;

use crate::outline::Outline;
use crate::paging::Step;
use crate::reply::corrections::Correction;
use crate::response::{Turn, describe};
use crate::warnings::Warnings;
use crate::{Failure, Kind};

pub struct Page {
    pub class: Class,
    /// Of a reply that is not `ok`.
    pub description: String,
    pub corrections: Vec<Correction>,
    pub records: Records,
    /// The file or the request that they came from.
    pub url: Option<Url>,
    /// Where each of them begins in a file.
    pub lines: Vec<u64>,
    /// For each of the job's `also`.
    pub also: Vec<Records>,
    /// The values of the columns' templates.
    pub variables: Variables,
    /// Of several replies, the greatest.
    pub total: Option<u64>,
    /// Null where the pass cannot be resumed.
    pub checkpoint: Value,
    /// An opaque one, sealed.
    pub mark: Option<String>,
    /// What a program has newly declared of the records of each table.
    pub schemas: Vec<Value>,
    pub step: Step,
    pub warnings: Warnings,
    pub places: Warnings,
    /// Only of a last page that nothing else proves to be the last.
    pub outline: Outline,
    /// How many replies it is made of.
    pub replies: i32,
    pub is_page_zero: bool,
    /// How many credentials were taken out of its records.
    pub masked: u64,
    /// When it was asked for, on the source's clock.
    pub source_time: Option<SystemTime>,
    /// Of the file that it is a part of.
    pub edition: Option<String>,
    /// Last, so that the next large reply comes only once this page is freed.
    pub _turn: Option<Turn>,
}

impl Page {
    /// Adds to the database's complaint about a bad record where to find that.
    pub fn locate(&self, failure: &mut Failure, request: &Request) {
        let (Some(url), Some((before, rest))) = (&self.url, failure.detail.split_once("bad record at position "))
        else {
            return;
        };
        // A child's records have positions of their own, and its name comes first.
        let position =
            rest.split([',', ':']).next().and_then(|it| it.parse::<usize>().ok()).filter(|_| before.is_empty());
        if let Some(line) = position.and_then(|position| self.lines.get(position.checked_sub(1)?)) {
            failure.detail.insert_str(0, &format!("line {line}: "));
        }
        let place =
            if !url.scheme().starts_with("http") { scrub(&describe(url)) } else { Literals::of(request).link(url) };
        failure.place = Some(place);
    }

    /// What the database would hold against a list that is these `replies` alone.
    pub fn objection(&self, job: &Job, replies: u64) -> Option<String> {
        let records = self.records.count;
        let total = self.total.filter(|&total| self.step == Step::End && records < total);
        let short =
            total.map(|total| format!("the source ended after {records} records, short of its own total of {total}"));
        short.or_else(|| self.outline.objection(job, Read { records, pages: replies }))
    }

    /// That of the job's own table, and then those of `also`.
    pub fn lists(&self) -> impl Iterator<Item = &Records> {
        std::iter::once(&self.records).chain(&self.also)
    }

    /// Without the lists of which `earlier` has records.
    pub fn with_only_what_lacks_in(mut self, earlier: &Self) -> Self {
        let lists = std::iter::once(&mut self.records).chain(&mut self.also).zip(earlier.lists());
        lists.filter(|(_, had)| had.count > 0).for_each(|(list, _)| *list = Records::none());
        self
    }

    /// The database takes it as a sign of how numbers are written.
    pub(super) fn note_delimiter(&mut self, delimiter: Option<char>) {
        self.variables.extend(delimiter.map(|delimiter| ("delimiter".into(), delimiter.to_string().into())));
    }

    /// All the pages of one case are written together, and those of an audit compared together.
    pub fn append(&mut self, mut next: Self, max_size: usize) -> Result<(), Failure> {
        if matches!(next.class, Class::Absent | Class::Verify) {
            return Err(Failure::new(Kind::Reply, next.description));
        }
        self.records.append(&next.records);
        self.also.iter_mut().zip(&next.also).for_each(|(list, more)| list.append(more));
        self.corrections.append(&mut next.corrections);
        self.warnings.merge(next.warnings);
        self.places.merge(next.places);
        self.schemas
            .iter_mut()
            .zip(next.schemas)
            .filter(|(_, later)| !later.is_null())
            .for_each(|(own, later)| *own = later);
        self.total = self.total.max(next.total);
        self.masked += next.masked;
        self.replies += next.replies;
        (self.step, self.outline) = (next.step, next.outline);
        let size = self.records.text.len() + self.also.iter().map(|list| list.text.len()).sum::<usize>();
        (size <= max_size)
            .then_some(())
            .ok_or_else(|| Failure::new(Kind::Reply, "the pages together are larger than reply.max_size"))
    }
}
