//! The keys that a job lacks or has wrong, from what its first reply holds. Each guess is tried before it is shown.

mod marks;
mod paging;
mod relay;

use config::amendment::Amendment;
use config::job::Job;
use config::preset::Preset;
use config::reply::List;
use config::values::plain;
use envelope::loosely;
use envelope::{Leaf, Role};
use readers::Json;
use readers::survey::has_records;

use self::paging::Evidence;
use crate::places;
use crate::reply::Reply;

pub struct Guess {
    pub amendment: Amendment,
    /// It is about paging, which only a second page can bear out.
    pub must_turn_page: bool,
    /// The fingerprint that its first page must have, since a wrong first number would skip a page.
    pub first: Option<u64>,
}

#[derive(Default)]
pub struct Suggestions {
    reply: Amendment,
    /// Best first.
    paging: Vec<Guess>,
}

impl Suggestions {
    pub fn guesses(&self) -> impl Iterator<Item = Guess> {
        let paged =
            self.paging.iter().map(|guess| Guess { amendment: self.reply.clone().and(&guess.amendment), ..*guess });
        let unpaged = Guess { amendment: self.reply.clone(), must_turn_page: false, first: None };
        paged.chain((!self.reply.is_empty()).then_some(unpaged))
    }

    pub fn of(job: &Job, reply: &Reply) -> Self {
        if let Some(preset) = reply.json().and_then(|json| preset(job, json)) {
            return Self { reply: preset, paging: Vec::new() };
        }
        let mut keys = Amendment::default();
        if let Some(format) = reply.labelled_format().filter(|_| job.reply.format.is_none()) {
            return Self { reply: keys.with("reply.format", plain(&serde_json::json!(format))), paging: Vec::new() };
        } else if let Some(format) = reply.other_format() {
            keys = keys.with("reply.format", plain(&serde_json::json!(format)));
        }
        let json = reply.json().filter(|_| !job.reply.format().has_rows());
        let records = json.and_then(|json| records(job, reply, json));
        let places = records.clone().map_or(job.list().places.to_vec(), |place| vec![place]);
        if let Some(place) = records {
            keys = keys.with("reply.records", &*place);
            if place.ends_with("/~*")
                && job.columns.rules.is_none()
                && json.is_some_and(|json| json.find(&format!("{place}/id")).is_empty())
            {
                keys = keys.with("columns.id", "$key");
            }
        }
        let page = reply.list(&List { places: &places, ..job.list() }).ok().flatten();
        let mut evidence = Evidence {
            leaves: json.map(|json| json.leaves(&places)).unwrap_or_default(),
            places: &places,
            count: page.as_ref().map_or(0, |page| page.count),
            fingerprint: page.map(|page| page.fingerprint()),
            total: None,
        };
        let total = total(job, reply, &evidence);
        let count_at = |place: &String| plain(&reply.value_at(place)?).trim().parse().ok();
        evidence.total = total.as_ref().and_then(count_at).or(reply.total().ok().flatten());
        if let Some(place) = total {
            // A list would be held to a total that it never reaches.
            let is_estimate = ["estimat", "approx"].iter().any(|word| loosely(&place).contains(word));
            keys = if is_estimate { keys.with("paging.ignore", vec![place]) } else { keys.with("reply.total", place) };
        }
        keys = keys.and(&marks::guess(job, &evidence).unwrap_or_default());
        Self { paging: paging::guesses(job, reply, &evidence), reply: keys }
    }
}

fn preset(job: &Job, json: &Json) -> Option<Amendment> {
    let is_bare = job.preset.is_none() && job.reply.records.is_none() && job.paging.style.is_none();
    let fits = |places: &[String]| !places.is_empty() && places.iter().all(|place| !json.find(place).is_empty());
    let (name, preset) = Preset::built_in().find(|(_, preset)| is_bare && fits(&preset.recognised_by))?;
    // The job's own values of the preset's parameters would keep it from turning the page.
    let names: Vec<_> = preset.request.query.keys().map(String::as_str).collect();
    let mut keys = Amendment::default().with("preset", name).and(&paging::without_parameters(job, &names));
    for (name, values) in preset.request.query.iter().filter(|(name, _)| job.request.query.contains_key(*name)) {
        keys = keys.with(&format!("request.query.{name}"), &*values.0.first()?.0.source);
    }
    Some(keys)
}

fn records(job: &Job, reply: &Reply, json: &Json) -> Option<String> {
    let Some(given) = &job.reply.records else {
        // One request for each item brings one record, whatever lists are in it.
        return json.likely_records().filter(|_| job.each_case.is_none());
    };
    let respelled = || given.0.iter().find_map(|place| json.respelled(place, &has_records));
    let other = || {
        json.likely_records()
            .filter(|place| job.preset.is_none() && job.also.iter().all(|also| !also.records.0.contains(place)))
    };
    reply.lacks(&given.0).then(|| respelled().or_else(other))?
}

fn total(job: &Job, reply: &Reply, evidence: &Evidence) -> Option<String> {
    if job.reply.total.as_ref().is_some_and(|given| !job.expects_total || !reply.lacks(&given.0)) {
        return None;
    }
    let counts = |leaf: &Leaf| leaf.count().filter(|&total| total >= evidence.count);
    let has_next = evidence.gives(Role::Next);
    // A count may be that of the page, and `items` may be anything.
    let is_count = |leaf: &&Leaf| {
        let name = loosely(leaf.name());
        let counts_records =
            ["rows", "records", "items", "results"].iter().any(|word| name.trim_end_matches("count").ends_with(word));
        counts(leaf).is_some_and(|total| match total > evidence.count {
            true => name == "count" || counts_records,
            false => name == "count" && !has_next,
        })
    };
    let named = evidence.leaves.iter().find(|leaf| leaf.has_role(Role::Total) && counts(leaf).is_some());
    let found = named.or_else(|| evidence.leaves.iter().find(is_count)).map(|leaf| leaf.place.clone());
    places::meant(job, reply, &job.reply.total, Role::Total)
        .or(found)
        .or(reply.total_in_header().map(|(place, _)| place))
}
