//! Things that may be normal for a source, but are more often a mistake in the job, such as a place that finds
//! nothing. The database keeps each warning that no page of a run has cleared.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::oversights;
use super::paging::Clues;
use super::reply::survey::{Leaf, Role, has_records};
use super::reply::{Records, Reply};
use crate::base::console::plain;
use crate::base::secrets::scrub;
use crate::config::job::Job;
use crate::config::reply::{List, Places, Style};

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

    pub fn of_page(&mut self, job: &Job, reply: &Reply, clues: &Clues, is_first: bool) {
        for (key, places, counts, noun, harm) in [
            ("reply.total", &job.reply.total, job.expects_total, "count", "a list that ends early would go unnoticed"),
            ("paging.has_more", &job.paging.has_more, true, "flag", "it has no say in where the list ends"),
            (
                "paging.next",
                &job.paging.next,
                job.paging.is_linked() && !clues.is_whole(),
                "next page",
                "only the first was read",
            ),
        ] {
            let Some(places) = places.as_ref().filter(|_| counts && clues.count > 0) else { continue };
            let is_lacking = reply.lacks(&places.0);
            // Later pages may well lack what the first has, and a run that resumes may see only those.
            if is_first || !is_lacking {
                self.weigh(key, is_lacking, || {
                    format!("there is no {noun} at {key} ({}), so {harm}", places.0.join(" or "))
                });
            }
        }
        let too_few =
            |total| format!("reply.total is {total} beside {} records, so it is not their count", clues.count);
        self.raise("reply.total too small", clues.total.filter(|total| (1..clues.count).contains(total)).map(too_few));
        let misread = |name| format!("the reply says that it is {name}, and looks like UTF-8; set reply.charset");
        self.raise("reply.charset", reply.unlikely_charset.map(misread));
        let moved = || "a 301 turned the POST into a GET with no body; write the new address in request.url".into();
        self.raise("request.url", reply.response.has_lost_body.then(moved));
    }

    /// Paging has ended at a page with records, and no total bears that out. `read` counts all that were read.
    pub fn of_last_page(&mut self, job: &Job, reply: &Reply, read: u64) {
        if job.paging.style == Some(Style::None) || oversights::is_one_item(job, reply) {
            return;
        }
        let leaves = oversights::envelope(job, reply);
        let is_ours = |places: &Option<Places>, leaf: &Leaf| places.iter().any(|places| places.0.contains(&leaf.place));
        let has_last_word =
            leaves.iter().any(|leaf| leaf.has_role(Role::HasMore) && is_ours(&job.paging.has_more, leaf));
        if has_last_word {
            return;
        }
        let is_next_link = |leaf: &Leaf| match leaf.name() {
            "rel" => leaf.source == "\"next\"",
            "link" | "links" => {
                reply.json().is_some_and(|json| json.find(&format!("{}/*/rel", leaf.place)).contains(&"\"next\""))
            }
            _ => false,
        };
        let count = |leaf: &Leaf| leaf.count().filter(|_| job.reply.total.is_none());
        let sign = |leaf: &Leaf| match leaf {
            _ if is_next_link(leaf) => Some("a next link"),
            _ if leaf.gives(Role::Next) => (!is_ours(&job.paging.next, leaf)).then_some("a cursor"),
            _ if leaf.gives(Role::HasMore) => Some("a flag for more"),
            _ => (leaf.has_role(Role::Total) && count(leaf)? > read).then_some("a greater total"),
        };
        let in_header = reply.total_in_header().filter(|(_, total)| *total > read && job.reply.total.is_none());
        let found = leaves.iter().find_map(|leaf| Some((sign(leaf)?, leaf.place.clone())));
        let found = found.or(in_header.map(|(place, _)| ("a greater total", place)));
        let advise = |(sign, place)| format!("the last page that was read has {sign} at {place}; see paging");
        self.raise("paging", found.map(advise));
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

    /// The checks that search the reply. They would find the same on every page, so only the first gets them.
    pub fn of_first_page(&mut self, job: &Job, reply: &Reply, clues: &Clues) {
        let Some(json) = reply.json().filter(|_| !job.reply.format().has_rows()) else { return };
        if job.reply.records.is_none() {
            let list = json.likely_records().filter(|place| json.find(place).into_iter().any(has_records));
            let advise = |place| {
                format!(
                    "the reply is read as one record; for the list in it, set reply.records = \"{place}\", or else \"\""
                )
            };
            self.raise("reply.records unset", list.map(advise));
        }
        let connection = job.list().places.iter().find_map(|place| Some(place.split_once("/edges/")?.0));
        if let Some(connection) =
            connection.filter(|_| job.paging.style != Some(Style::None) && !clues.is_whole_by_total())
        {
            let has_earlier = json.find(&format!("{connection}/pageInfo/hasPreviousPage")) == ["true"];
            let is_mute = job.paging.style.is_none() && json.find(&format!("{connection}/pageInfo")).is_empty();
            let earlier = has_earlier.then(|| "the first page has hasPreviousPage; ask with first, not last".into());
            let mute = is_mute.then(|| "the query asks for no pageInfo, so nothing says whether there is more".into());
            self.raise("pageInfo", earlier.or(mute));
        }
        // A rule's place is absent from most replies, so only one that is there under another name is worth a word.
        let places = job.reply.rules.iter().flat_map(|rule| rule.conditions()).filter_map(|rule| rule.at.as_ref());
        for place in places.filter(|places| reply.lacks(&places.0)).flat_map(|places| &places.0) {
            let meant = json.respelled(place, &|source| source != "null");
            self.raise(place, meant.map(|meant| format!("a rule finds nothing at {place}, and the reply has {meant}")));
        }
    }
}
