//! What a last page has around its records, for the database to judge. It has no cursor's value, which may be a secret.

use std::sync::LazyLock;

use config::job::Job;
use config::paging::Style;
use config::template::Variables;
use envelope::{Leaf, Read, Role, scalar};
use http::StatusCode;
use http::header::CONTENT_RANGE;
use regex::Regex;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::paging::Pager;
use super::reply::Reply;
use crate::Response;

/// Past this many, the database would take them for data.
const MOST_VALUES: usize = 90;

/// By place.
#[derive(Default, Serialize)]
pub struct Outline(Map<String, Value>);

/// The values beside the records. If the job names none and the reply is an envelope, all of them.
pub fn leaves<'a>(job: &Job, reply: &'a Reply) -> Vec<Leaf<'a>> {
    let Some(json) = reply.json() else { return Vec::new() };
    let is_envelope = job.reply.records.is_none() && json.likely_records().is_some();
    let further = job.also.iter().map(|also| &also.records).chain(job.corrections.iter().flat_map(|it| &it.records));
    let places = Vec::from_iter(job.list().places.iter().chain(further.flat_map(|places| &places.0)).cloned());
    json.leaves(if is_envelope { &[] } else { &places })
}

/// Whether the job asks for one item, whose `next` would be another item. XML cannot tell that from a list of one.
fn is_one_item(job: &Job, reply: &Reply) -> bool {
    let is_object = |place: &String| {
        !place.contains('*')
            && reply.json().is_some_and(|json| json.find(place).iter().any(|found| found.starts_with('{')))
    };
    !reply.is_markup() && job.reply.records.as_ref().is_some_and(|places| places.0.iter().any(is_object))
}

/// The sizes of a page that the job's request names, each with its name.
pub fn sizes(job: &Job) -> Vec<(String, u64)> {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:(?<field>(\w+\s*:\s*)?\w+)\s*\([^()]*?)?(?<name>[\w\[\]-]+)\\?"?(\s*[:=]\s*\\?"?|\s+)(?<size>\d+\b|\$\w+)"#).unwrap()
    });
    let templates = job.request.templates().into_iter().map(|(name, template)| format!("{name}={}", template.source));
    let body = job.request.body.iter().filter_map(|body| Some(body.render(&Variables::new()).ok()??.to_string()));
    let text = Vec::from_iter(templates.chain(body)).join("\n");
    // In GraphQL, an argument is about the field that it follows, and may name a variable.
    let is_of_records =
        |field: &str| field.split(':').any(|name| job.list().places.iter().any(|it| it.contains(name.trim())));
    let of_variable =
        |name: &str| NAMED.captures_iter(&text).filter(|it| it["name"] == *name).find_map(|it| it["size"].parse().ok());
    let named = NAMED.captures_iter(&text).filter(|it| Role::is_size(&it["name"]));
    let named = named.filter(|it| it.name("field").is_none_or(|field| is_of_records(field.as_str())));
    let named = named.filter_map(|it| {
        let size = it["size"].strip_prefix('$').map_or_else(|| it["size"].parse().ok(), of_variable)?;
        Some((it["name"].to_owned(), size))
    });
    named
        .chain(job.paging.size.filter(|_| text.contains("{size}")).map(|size| ("size".into(), size.get().into())))
        .collect()
}

impl Outline {
    /// All that a file has. `count` is the number of its records.
    pub fn of_response(job: &Job, response: &Response, count: u64) -> Self {
        let mut outline = Self::default();
        for (name, value) in response
            .headers
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("x-") || name.as_str().contains("pagina"))
        {
            let source = json!(value.to_str().unwrap_or_default()).to_string();
            outline.add(&Leaf { place: format!("header:{name}"), source: &source });
        }
        if response.next_link().map_or_else(|header| header.contains("next"), |link| link.is_some()) {
            outline.0.insert("header:Link".into(), "next".into());
        }
        let full =
            job.paging.style.is_none().then(|| sizes(job)).into_iter().flatten().filter(|(_, size)| *size == count);
        outline.0.extend(full.map(|(name, size)| (format!("request:{name}"), size.into())));
        outline
    }

    pub fn of(job: &Job, reply: &Reply, pager: &Pager, asked_with: Option<&str>) -> Self {
        if job.reply.records.is_none() && reply.text.trim_start().starts_with('{') && leaves(job, reply).is_empty()
            || is_one_item(job, reply)
        {
            return Self::default();
        }
        let mut outline = Self::of_response(job, &reply.response, pager.progress().0);
        let is_echo = |leaf: &Leaf| {
            let was_sent =
                |text: String| asked_with == Some(&text) || reply.response.url.query_pairs().any(|it| it.1 == text);
            leaf.has_role(Role::Next)
                && !leaf.place.to_lowercase().contains("next")
                && scalar(leaf.source).is_some_and(was_sent)
        };
        leaves(job, reply).iter().filter(|leaf| !is_echo(leaf)).for_each(|leaf| outline.add(leaf));
        // On a page about one thing, such a link leads to another thing.
        if reply.json().is_none()
            && pager.progress().0 > 1
            && reply.value_at("[rel~=next][href]@href").is_some_and(|it| it != "" && it != "#")
        {
            outline.0.insert("html:rel".into(), "next".into());
        }
        outline
    }

    fn add(&mut self, leaf: &Leaf) {
        let value = match leaf.role().filter(|_| self.0.len() < MOST_VALUES) {
            Some(Role::Next) => Role::Next.can_use(leaf.source).then(|| "next".into()),
            Some(Role::Total | Role::Count | Role::Pages | Role::Size) => leaf.count().map(Value::from),
            Some(_) => envelope::flag(leaf.source).map(Value::from),
            None => None,
        };
        self.0.extend(value.map(|value| (leaf.place.clone(), value)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the database would say of it.
    pub fn objection(&self, job: &Job, read: Read) -> Option<String> {
        let text = json!(self).to_string();
        envelope::objection(&envelope::leaves(&text, &[], envelope::members), read, job.paging.ignored())
    }
}

/// A place such as `/orders/*/lines/data` takes many lists, each of which may say that it has more.
pub fn cut_list(job: &Job, reply: &Reply) -> Option<String> {
    let json = reply.json()?;
    job.list().places.iter().chain(job.also.iter().flat_map(|also| &also.records.0)).find_map(|place| {
        let list = place.trim_end_matches("/*/node");
        let (wrapper, name) =
            list.rsplit_once('/').filter(|(wrapper, _)| wrapper.contains('*') && !wrapper.ends_with('*'))?;
        json.find(wrapper).into_iter().find_map(|wrapper_text| {
            let mut leaves = envelope::leaves(wrapper_text, &[&format!("/{name}")], envelope::members);
            leaves.iter_mut().for_each(|leaf| leaf.place.insert_str(0, wrapper));
            // A total there may as well be a sum of money.
            let sign = envelope::signs(&leaves, Read { records: u64::MAX, pages: u64::MAX }, job.paging.ignored())
                .into_iter()
                .next()?;
            let advice = "read such lists in a job of their own, or to take what comes write";
            Some(format!("a list at {place} has {sign}; {advice} paging.ignore = [\"{}\"]", sign.leaf.place))
        })
    })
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
