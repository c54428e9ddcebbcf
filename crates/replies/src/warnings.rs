//! Remarks by subject. Of the pages of a run, one that clears a subject outweighs any that raise it.

use config::job::Job;
use config::values::plain;
use indexmap::IndexMap;
use readers::survey::has_records;
use secrets::scrub;
use serde::Serialize;
use serde_json::Value;

use super::paging::Clues;
use super::reply::Reply;

const REPEAT: &str = "paging.on_repeat";

/// By subject: the warning, or `None` if the subject is cleared.
#[derive(Clone, Default, Serialize)]
pub struct Warnings(IndexMap<String, Option<String>>);

impl Warnings {
    pub fn weigh(&mut self, subject: &str, holds: bool, warning: impl FnOnce() -> String) {
        self.0.insert(subject.into(), holds.then(|| scrub(&warning())));
    }

    pub fn raise(&mut self, subject: &str, warning: Option<String>) {
        self.0.extend(warning.map(|warning| (subject.into(), Some(scrub(&warning)))));
    }

    pub fn merge(&mut self, later: Self) {
        for (subject, warning) in later.0 {
            let is_cleared = warning.is_none();
            self.0.entry(subject).or_insert(warning).take_if(|_| is_cleared);
        }
    }

    pub fn raised(&self) -> impl Iterator<Item = &String> {
        self.0.values().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What costs no record, and is still more often a mistake in the job than not.
    pub fn of_page(&mut self, job: &Job, reply: &Reply, clues: &Clues, is_first: bool) {
        if let Some(places) =
            job.paging.has_more.as_ref().filter(|it| clues.count > 0 && (is_first || !reply.lacks(&it.0)))
        {
            let warning = || {
                format!(
                    "there is no flag at paging.has_more ({}), so it has no say in where the list ends",
                    places.0.join(" or ")
                )
            };
            self.weigh("paging.has_more", reply.lacks(&places.0), warning);
        }
        if let Some(json) =
            reply.json().filter(|_| is_first && job.reply.records.is_none() && !job.reply.format().has_rows())
        {
            let list = json.likely_records().filter(|place| json.find(place).into_iter().any(has_records));
            let advise = |place| {
                format!(
                    "the reply is read as one record; for the list in it, set reply.records = \"{place}\"; if it is one, set it to \"\""
                )
            };
            self.raise("reply.records unset", list.map(advise));
        }
    }

    pub fn of_repeat(&mut self, partition: Option<&Value>, count: u64) {
        let partition = partition.map_or("default".into(), plain);
        let warning = format!(
            "page 2 of \"{partition}\" repeats the {count} records of page 1, so the source may ignore the page number"
        );
        self.raise(REPEAT, Some(warning));
    }

    pub fn repeat(&self) -> Option<&str> {
        self.0.get(REPEAT)?.as_deref()
    }
}
