//! Guesses at how a list is paged.

use config::amendment::Amendment;
use config::job::Job;
use config::paging::Style;
use config::values::Tree;
use envelope::loosely;
use envelope::{Leaf, Role};
use readers::survey::is_url;
use serde_json::{Map, Value};

use super::Guess;
use super::{marks, relay};
use crate::places;
use crate::reply::Reply;

const PAGE_NAMES: [&str; 5] = ["page", "pageno", "pagenum", "pagenumber", "pageindex"];
const OFFSET_NAMES: [&str; 5] = ["offset", "skip", "start", "startat", "startindex"];

/// What the first reply shows, read with the suggested places.
pub struct Evidence<'a> {
    pub leaves: Vec<Leaf<'a>>,
    /// Where the records are.
    pub places: &'a [String],
    pub count: u64,
    pub fingerprint: Option<u64>,
    pub total: Option<u64>,
}

impl Evidence<'_> {
    pub fn gives(&self, role: Role) -> bool {
        self.leaves.iter().any(|leaf| leaf.gives(role))
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &Leaf<'_>> {
        self.leaves.iter().filter(move |leaf| leaf.has_role(role))
    }
}

fn guess(amendment: Amendment) -> Guess {
    Guess { amendment, must_turn_page: true, first: None }
}

fn url_parts(job: &Job) -> (&str, Vec<&str>) {
    let source = job.request.url.as_ref().map_or("", |url| &url.source);
    source.split_once('?').map_or((source, Vec::new()), |(base, query)| (base, query.split('&').collect()))
}

/// The parameters in the job's URL, decoded.
pub fn url_parameters(job: &Job) -> Vec<(String, String)> {
    url::form_urlencoded::parse(url_parts(job).1.join("&").as_bytes()).into_owned().collect()
}

/// Takes parameters out of the job's URL, so that they can be given anew.
pub fn without_parameters(job: &Job, names: &[&str]) -> Amendment {
    let (base, pairs) = url_parts(job);
    let is_named = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| names.contains(&&*name));
    let kept: Vec<_> = pairs.iter().copied().filter(|pair| !is_named(pair)).collect();
    match kept.len() {
        length if length == pairs.len() => Amendment::default(),
        0 => Amendment::default().with("request.url", base),
        _ => Amendment::default().with("request.url", format!("{base}?{}", kept.join("&"))),
    }
}

/// It goes into the body, if the job gives that as a table.
pub fn parameter(job: &Job, name: &str, variable: &str) -> Amendment {
    if matches!(&job.request.body, Some(Tree::Object(members)) if members.iter().all(|(name, _)| name != "query")) {
        return Amendment::default().with(&format!("request.body.{name}"), variable);
    }
    without_parameters(job, &[name]).with(&format!("request.query.{name}"), variable)
}

/// Best first. There are none if the job's own paging finds all that it names.
pub fn guesses(job: &Job, reply: &Reply, evidence: &Evidence) -> Vec<Guess> {
    let has_header = matches!(reply.response.next_link(), Ok(Some(_)));
    match job.paging.style {
        None if has_header => vec![guess(Amendment::default().with("paging.style", "link"))],
        None => {
            let relay = relay::guess(job, evidence).map(guess).into_iter();
            relay
                .chain(marks::by_sequence(job, evidence).map(guess))
                .chain(by_relation(evidence).map(guess))
                .chain(by_link(evidence).map(guess))
                .chain(by_cursor(job, evidence))
                .chain(by_number(job, evidence))
                .collect()
        }
        Some(Style::Link) if job.paging.next.is_none() && !has_header => by_link(evidence)
            .filter(|_| evidence.with_role(Role::Next).any(|leaf| is_url(leaf.source)))
            .map(guess)
            .into_iter()
            .collect(),
        Some(_) => {
            let places = [
                ("paging.next", &job.paging.next, Role::Next),
                ("paging.has_more", &job.paging.has_more, Role::HasMore),
            ];
            let meant = places
                .into_iter()
                .filter_map(|(key, given, role)| Some((key, places::meant(job, reply, given, role)?)));
            let keys = meant.fold(Amendment::default(), |keys, (key, place)| keys.with(key, place));
            (!keys.is_empty()).then(|| guess(keys)).into_iter().collect()
        }
    }
}

/// An array of links, each with its relation, as OGC and FHIR have.
fn by_relation(evidence: &Evidence) -> Option<Amendment> {
    let leaf = evidence.with_role(Role::Next).find(|leaf| leaf.source.starts_with('['))?;
    let links: Vec<Map<String, Value>> = serde_json::from_str(leaf.source).ok()?;
    let (link, relation) = links.iter().find_map(|link| Some((link, link.iter().find(|(_, it)| *it == "next")?.0)))?;
    let target = link.iter().find(|(_, it)| is_url(&it.to_string()))?.0;
    let step = |name: &String| {
        if name.chars().all(|it| it.is_alphanumeric() || it == '_') {
            format!(".{name}")
        } else {
            format!("[{}]", Value::from(&**name))
        }
    };
    let list = String::from_iter(json_scanner::pointer::steps(&leaf.place).iter().map(step));
    let next = format!("${list}[?@{}=='next']{}", step(relation), step(target));
    Some(Amendment::default().with("paging.style", "link").with("paging.next", next))
}

fn by_link(evidence: &Evidence) -> Option<Amendment> {
    // A null `next` counts as a link, since a list that fits one page today will grow.
    let is_link_to_come = |leaf: &&Leaf| {
        leaf.source == "null" && !["cursor", "token", "page"].iter().any(|word| loosely(leaf.name()).ends_with(word))
    };
    let next = evidence.with_role(Role::Next).find(|leaf| is_url(leaf.source));
    let next = next.or_else(|| evidence.with_role(Role::Next).find(is_link_to_come)).map(|leaf| &*leaf.place);
    let odata = evidence.leaves.iter().any(|leaf| leaf.place == "/@odata.context").then_some("/@odata.nextLink");
    Some(Amendment::default().with("paging.style", "link").with("paging.next", next.or(odata)?))
}

fn with_flag(keys: Amendment, evidence: &Evidence) -> Amendment {
    evidence.with_role(Role::HasMore).take(1).fold(keys, |keys, flag| keys.with("paging.has_more", &*flag.place))
}

fn by_cursor(job: &Job, evidence: &Evidence) -> Vec<Guess> {
    let next = evidence.leaves.iter().find(|leaf| leaf.gives(Role::Next) && !is_url(leaf.source));
    let says_more = evidence.gives(Role::HasMore);
    let (place, mut names) = match next {
        Some(leaf) => {
            // `nextPageToken` goes back as `pageToken`.
            let rest = leaf.name().trim_start_matches(['n', 'N']).strip_prefix("ext").unwrap_or(leaf.name());
            let rest = rest.trim_start_matches(['_', '-']);
            let own = rest.chars().take(1).flat_map(char::to_lowercase).chain(rest.chars().skip(1)).collect();
            (leaf.place.clone(), vec![own, "cursor".to_owned(), "after".into(), leaf.name().into()])
        }
        None if says_more => (format!("{}/-1/id", evidence.places[0]), vec!["starting_after".into()]),
        None => return Vec::new(),
    };
    names.retain(|name| !name.is_empty());
    let names: indexmap::IndexSet<_> = names.into_iter().collect();
    let by =
        |name: &String| parameter(job, name, "{cursor}").with("paging.style", "cursor").with("paging.next", &*place);
    names.iter().map(|name| guess(with_flag(by(name), evidence))).collect()
}

fn by_number(job: &Job, evidence: &Evidence) -> Vec<Guess> {
    let asked = url_parameters(job).into_iter().map(|(name, _)| name).chain(job.request.query.keys().cloned());
    let echoed = evidence.leaves.iter().map(|leaf| leaf.name().to_owned());
    let is_one_of = |names: &[&str], name: &str| names.contains(&&*loosely(name));
    let is_number = |name: &String| is_one_of(&PAGE_NAMES, name) || is_one_of(&OFFSET_NAMES, name);
    let says_more = evidence.total.is_some_and(|total| total > evidence.count) || evidence.gives(Role::HasMore);
    let names = match asked.chain(echoed).find(is_number) {
        Some(name) => vec![name],
        None if says_more => vec!["page".into(), "offset".into()],
        None => Vec::new(),
    };
    let mut guesses = Vec::new();
    for name in names {
        let (style, mut firsts) =
            if is_one_of(&PAGE_NAMES, &name) { ("page", [None, Some(0)]) } else { ("offset", [None, Some(1)]) };
        let keys = with_flag(parameter(job, &name, &format!("{{{style}}}")).with("paging.style", style), evidence);
        // A URL from the middle of a list cannot show where that begins, so the lowest number that works is taken.
        let is_later = |(given, value): &(String, String)| *given == name && !["0", "1"].contains(&&**value);
        let fingerprint = evidence.fingerprint.filter(|_| !url_parameters(job).iter().any(is_later));
        if fingerprint.is_none() && style == "page" {
            firsts.reverse();
        }
        for first in firsts {
            let keys = first.into_iter().fold(keys.clone(), |keys, first| keys.with("paging.first", first));
            guesses.push(Guess { first: fingerprint, ..guess(keys) });
        }
    }
    guesses
}
