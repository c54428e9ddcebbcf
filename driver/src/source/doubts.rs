//! What a source may well do, and is more often a slip in the job: a place that finds nothing. The database warns of
//! each doubt that no page of a run has cleared.

use indexmap::IndexMap;
use serde::Serialize;

use super::graphql::{self, Errors};
use super::paging::Clues;
use super::reply::survey::{Role, has_records};
use super::reply::{Records, Reply};
use super::slips;
use crate::base::secrets::scrub;
use crate::config::job::Job;
use crate::config::reply::{Format, List, Style};

/// By subject: the warning, or `None` if the subject is cleared.
#[derive(Default, Serialize)]
pub struct Doubts(IndexMap<String, Option<String>>);

impl Doubts {
    pub fn weigh(&mut self, subject: &str, holds: bool, warning: impl FnOnce() -> String) {
        self.0.insert(subject.into(), holds.then(|| scrub(&warning())));
    }

    fn raise(&mut self, subject: &str, warning: Option<String>) {
        self.0.extend(warning.map(|warning| (subject.into(), Some(scrub(&warning)))));
    }

    pub fn merge(&mut self, later: Self) {
        for (subject, warning) in later.0 {
            let is_cleared = warning.is_none();
            self.0.entry(subject).or_insert(warning).take_if(|_| is_cleared);
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.0.values().flatten()
    }

    /// `is_owed`: the reply gives reason to expect the list.
    pub fn of_list(&mut self, key: &str, list: &List, reply: &Reply, records: &Records, is_owed: bool) {
        if records.count > 0 {
            self.weigh(key, false, String::new);
            for (name, selector) in list.fields.into_iter().flatten() {
                let warning = || format!("the field {name} of {key} found nothing at \"{selector}\"");
                self.weigh(&format!("{key}.{name}"), records.unfilled.contains(name), warning);
            }
        } else if records.is_list || reply.json().is_some() && !reply.lacks(list.places) {
            self.weigh(key, false, String::new);
        } else if is_owed {
            let nearby = reply.json().and_then(|json| list.places.iter().find_map(|place| json.neighbour(place)));
            let nearby = nearby.map_or(String::new(), |place| format!("; it has a list at {place}"));
            self.raise(key, Some(format!("the page has no records at {key} ({}){nearby}", list.places.join(" or "))));
        }
    }

    pub fn of_page(&mut self, job: &Job, reply: &Reply, clues: &Clues) {
        let is_linked = matches!(job.paging.style(), Style::Cursor | Style::Link);
        for (key, places, counts, noun, harm) in [
            ("reply.total", &job.reply.total, job.expects_total, "count", "a list that ends early would go unnoticed"),
            ("paging.has_more", &job.paging.has_more, true, "flag", "it has no say in where the list ends"),
            ("paging.next", &job.paging.next, is_linked && !clues.is_whole(), "next page", "only the first was read"),
        ] {
            let Some(places) = places.as_ref().filter(|_| counts && clues.count > 0) else { continue };
            self.weigh(key, reply.lacks(&places.0), || {
                format!("there is no {noun} at {key} ({}), so {harm}", places.0.join(" or "))
            });
        }
        if let Some(Errors::Elsewhere(error)) = graphql::errors(job, reply).filter(|_| reply.ruled_class().is_none()) {
            self.raise("errors", Some(error));
        }
        let misread = |name| format!("the reply says that it is {name}, and looks like UTF-8; set reply.charset");
        self.raise("reply.charset", reply.unlikely_charset.map(misread));
        let moved = || "a 301 turned the POST into a GET with no body; write the new address in request.url".into();
        self.raise("request.url", reply.response.has_lost_body.then(moved));
    }

    /// What is the same on every page, and takes a search.
    pub fn of_first_page(&mut self, job: &Job, reply: &Reply, clues: &Clues) {
        let Some(json) = reply.json().filter(|_| job.reply.format() != Format::Jsonl) else { return };
        if job.reply.records.is_none() {
            let list = json.likely_records().filter(|place| json.find(place).into_iter().any(has_records));
            let advise = |place| {
                format!(
                    "the reply is read as one record; for the list in it, set reply.records = \"{place}\", or else \"\""
                )
            };
            self.raise("reply.records unset", list.map(advise));
        }
        if job.paging.style.is_none() && !clues.is_whole() {
            let mut leaves = slips::envelope(job, reply).into_iter();
            let cursor = leaves.find(|leaf| leaf.has_role(Role::Next) && Role::Next.can_use(leaf.source));
            let advise = |place| format!("the reply has a cursor at {place}, and paging.style is not set");
            self.raise("paging.style", cursor.map(|leaf| advise(leaf.place)));
        }
        // A rule's place is absent from most replies, so only one that is there under another name is worth a word.
        let places = job.reply.rules.iter().flat_map(|rule| rule.conditions()).filter_map(|rule| rule.at.as_ref());
        for place in places.filter(|places| reply.lacks(&places.0)).flat_map(|places| &places.0) {
            let meant = json.respelled(place, &|source| source != "null");
            self.raise(place, meant.map(|meant| format!("a rule finds nothing at {place}, and the reply has {meant}")));
        }
    }
}
