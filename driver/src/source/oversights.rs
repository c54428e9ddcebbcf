//! Signs that the job would take a part of a list for the whole: the reply has what the job looks for, under another
//! name, or says that there is more and the job does not ask for it.

use std::sync::LazyLock;

use regex::Regex;
use reqwest::StatusCode;
use reqwest::header::CONTENT_RANGE;

use super::paging::{Clues, Pager};
use super::reply::Reply;
use super::reply::survey::{Leaf, Role, has_records, is_url};
use crate::base::names::are_alike;
use crate::config::job::Job;
use crate::config::reply::{Places, Style};

fn misnamed(key: &str, places: &[String], meant: &str) -> String {
    format!("{key} finds nothing at {}, and the reply has {meant}; write that", places.join(" or "))
}

/// The values beside the records. If the job names none and the reply is an envelope, all of them.
pub fn envelope<'a>(job: &Job, reply: &'a Reply) -> Vec<Leaf<'a>> {
    let Some(json) = reply.json() else { return Vec::new() };
    let is_envelope = job.reply.records.is_none() && json.likely_records().is_some();
    json.leaves(if is_envelope { &[] } else { job.list().places })
}

/// Whether the job asks for one item, whose `next` would be another item. XML cannot tell that from a list of one.
pub fn is_one_item(job: &Job, reply: &Reply) -> bool {
    let is_object = |place: &String| {
        !place.contains('*')
            && reply.json().is_some_and(|json| json.find(place).iter().any(|found| found.starts_with('{')))
    };
    !reply.is_markup() && job.reply.records.as_ref().is_some_and(|places| places.0.iter().any(is_object))
}

/// For the job's own list and each of `also`.
pub fn in_lists(job: &Job, reply: &Reply) -> Option<String> {
    let json = reply.json().filter(|_| !matches!(reply.total(), Ok(Some(0))))?;
    let also = job.also.iter().map(|also| (format!("also \"{}\"", also.name()), also.list()));
    let mut lists = std::iter::once(("reply.records".into(), job.list())).chain(also);
    lists.find_map(|(key, list)| {
        if !reply.lacks(list.places) {
            return None;
        }
        // At another depth. A list of `also` may share its name with the job's own.
        let moved = |place: &String| {
            let is_meant = |leaf: &Leaf| are_alike(leaf.name(), place.rsplit('/').next().unwrap_or_default());
            let leaves = envelope(job, reply).into_iter().filter(|_| key == "reply.records");
            leaves.filter(is_meant).find(|leaf| has_records(leaf.source)).map(|leaf| leaf.place)
        };
        let meant =
            list.places.iter().find_map(|place| json.respelled(place, &has_records).or_else(|| moved(place)))?;
        Some(misnamed(&key, list.places, &meant))
    })
}

/// If the reply has nothing at `places`, the place that was probably meant.
pub fn meant(job: &Job, reply: &Reply, places: &Option<Places>, role: Role) -> Option<String> {
    let (places, json) = (&places.as_ref().filter(|places| reply.lacks(&places.0))?.0, reply.json()?);
    let by_role = || envelope(job, reply).into_iter().find(|leaf| leaf.gives(role));
    let respelled = places.iter().find_map(|place| json.respelled(place, &|source| role.can_use(source)));
    respelled.or_else(|| Some(by_role().filter(|_| !places.iter().any(|place| place.contains("/-1")))?.place))
}

/// Later pages may well lack what the first has, so only that one is judged.
pub fn in_first_page(job: &Job, reply: &Reply, clues: &Clues) -> Option<String> {
    let places = [
        ("reply.total", &job.reply.total, Role::Total, job.expects_total),
        ("paging.has_more", &job.paging.has_more, Role::HasMore, true),
        ("paging.next", &job.paging.next, Role::Next, job.paging.is_linked() && !clues.is_whole()),
    ];
    let mut places = places.into_iter().filter(|(.., counts)| *counts);
    let oversight = places
        .find_map(|(key, places, role, _)| Some(misnamed(key, &places.as_ref()?.0, &meant(job, reply, places, role)?)));
    oversight.or_else(|| unfollowed(job, reply, clues))
}

fn unfollowed(job: &Job, reply: &Reply, clues: &Clues) -> Option<String> {
    const OR_NONE: &str = ", or to \"none\" for the first page alone";
    let is_ours = job.paging.style.is_none() || job.paging.style() == Style::Link && clues.next.is_none();
    if !is_ours || clues.is_whole() && job.paging.style.is_some() {
        return None;
    }
    let in_header = reply.response.next_link().map_or_else(|header| header.contains("next"), |link| link.is_some());
    if job.paging.style.is_some() && job.paging.next.as_ref().is_some_and(|places| !reply.lacks(&places.0)) {
        return None;
    } else if in_header && job.paging.style.is_some() {
        return Some("paging.next finds nothing, and the Link header names a next page; leave paging.next out".into());
    } else if in_header {
        return Some(format!("the Link header names a next page; set paging.style to \"link\"{OR_NONE}"));
    } else if clues.is_whole() || is_one_item(job, reply) {
        return None;
    }
    let leaves = envelope(job, reply);
    if let Some(Leaf { place, .. }) = leaves.iter().find(|leaf| leaf.has_role(Role::Next) && is_url(leaf.source)) {
        return Some(format!(
            "the reply names a next page at {place}; set paging.next to that, and paging.style to \"link\"{OR_NONE}"
        ));
    }
    let flagged = leaves.iter().find(|leaf| leaf.gives(Role::HasMore)).map(|leaf| &*leaf.place);
    let named = (clues.has_more == Some(true) || clues.next.is_some()).then_some("the place that paging names");
    let counted = reply.total_in_header().filter(|(_, total)| *total > clues.count && job.reply.total.is_none());
    let place =
        flagged.or(named).or(counted.as_ref().map(|(place, _)| &**place)).filter(|_| job.paging.style.is_none())?;
    Some(format!("the reply says at {place} that there is more; set paging.style to the way to it{OR_NONE}"))
}

/// For a 206 after which paging has ended.
pub fn in_partial_reply(job: &Job, reply: &Reply, pager: &Pager) -> Option<String> {
    static RANGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\d+)-(\d+)/(\d+)").unwrap());
    if reply.response.status != StatusCode::PARTIAL_CONTENT
        || job.paging.style == Some(Style::None)
        || pager.has_reached_total()
    {
        return None;
    }
    let header = reply.response.header(CONTENT_RANGE);
    let range = header.and_then(|range| RANGE.captures(range));
    let is_whole = match range.map(|range| range.extract().1.map(|number| number.parse::<u64>().unwrap_or(u64::MAX))) {
        Some([first, last, length]) => last.saturating_add(1) >= length && (first == 0 || job.paging.style.is_some()),
        None => job.paging.style.is_some() && pager.pages() > 1,
    };
    let range = header.map_or(String::new(), |range| format!(" ({range})"));
    (!is_whole).then(|| format!("the source answered HTTP 206, with a part of the list{range}; see paging.style"))
}
