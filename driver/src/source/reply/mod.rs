//! A reply as text, as a document, and as a page of records.

pub mod corrections;
pub mod html;
mod json;
mod rules;
mod xml;

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use reqwest::header::{CONTENT_TYPE, LINK};
use serde_json::Value;

use self::json::Json;
use crate::base::secrets;
use crate::config::reply::{self as config, Fields, Format, Places};
use crate::source::http::Response;
use crate::source::{Failure, Kind};

enum Document {
    Json(Json),
    Html(scraper::Html),
}

pub struct Reply<'a> {
    config: &'a config::Reply,
    /// Without its body, which has become `text`.
    pub response: Response,
    pub text: String,
    /// The charset in which the body is not valid.
    misread_as: Option<&'static str>,
    document: OnceCell<Result<Document, String>>,
}

/// A JSON array.
pub struct Records {
    pub text: String,
    pub count: u64,
    /// False where the reply had nothing in place of a list, which is not the same as an empty one.
    pub is_list: bool,
}

impl Records {
    pub fn new<S: AsRef<str>>(records: &[S]) -> Self {
        let records: Vec<&str> = records.iter().map(AsRef::as_ref).collect();
        let text = secrets::scrub_records(["[", &records.join(","), "]"].concat());
        Self { text, count: records.len() as u64, is_list: true }
    }

    pub fn none() -> Self {
        Self::new::<&str>(&[])
    }

    pub fn no_list() -> Self {
        Self { is_list: false, ..Self::none() }
    }

    /// As the database takes it, which makes its own judgement of a reply with no list.
    pub fn as_seen(&self) -> &str {
        if self.is_list { &self.text } else { "null" }
    }

    pub fn append(&mut self, more: &Self) {
        self.is_list |= more.count > 0;
        if more.count > 0 {
            self.text.pop();
            self.text += if self.count > 0 { "," } else { "" };
            self.text += &more.text[1..];
            self.count += more.count;
        }
    }

    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.text.hash(&mut hasher);
        hasher.finish()
    }
}

fn is_empty_array(source: &str) -> bool {
    source.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(']'))
}

/// The charset that the configuration, the header or the markup itself declares.
fn charset(config: &config::Reply, response: &Response) -> &'static Encoding {
    static IN_MARKUP: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        regex::bytes::Regex::new(r#"(?is-u)^\s*(?:<.*?)??<(?:\?xml[^>]*encoding|meta[^>]*charset)\s*=\s*["']?([\w-]+)"#)
            .unwrap()
    });
    let media_type = response.header(CONTENT_TYPE).and_then(|value| value.parse::<mime::Mime>().ok());
    let in_header = media_type.as_ref().and_then(|media_type| media_type.get_param(mime::CHARSET));
    let in_markup = IN_MARKUP.captures(&response.body[..response.body.len().min(2048)]);
    let labels = [
        config.charset.as_deref().map(str::as_bytes),
        in_header.map(|name| name.as_str().as_bytes()),
        in_markup.as_ref().map(|found| &found[1]),
    ];
    labels.into_iter().flatten().find_map(Encoding::for_label).unwrap_or(UTF_8)
}

impl<'a> Reply<'a> {
    pub fn new(config: &'a config::Reply, mut response: Response) -> Self {
        let charset = charset(config, &response);
        let body = std::mem::take(&mut response.body);
        let (text, charset, is_damaged) = charset.decode(&body);
        Self {
            config,
            response,
            text: text.into(),
            misread_as: is_damaged.then(|| charset.name()),
            document: OnceCell::new(),
        }
    }

    fn is_markup(&self) -> bool {
        self.text.trim_start().starts_with('<')
    }

    /// Gateways report errors in XML when JSON was asked for, and the reverse, so rules can read either.
    fn document(&self) -> Result<&Document, &String> {
        let depth = self.config.max_depth();
        let parse = || match self.config.format() {
            Format::Html => html::parse(&self.text, depth).map(Document::Html),
            _ if self.is_markup() => Json::parse(&xml::to_json(&self.text, depth)?, usize::MAX).map(Document::Json),
            Format::Jsonl => Json::parse_lines(&self.text, depth).map(Document::Json),
            _ => Json::parse(&self.text, depth).map(Document::Json),
        };
        self.document.get_or_init(parse).as_ref()
    }

    /// The first of the places that holds anything but null.
    pub fn json_value(&self, places: &Option<Places>) -> Option<Value> {
        let document = self.document().ok()?;
        places.as_ref()?.0.iter().find_map(|place| match document {
            Document::Html(html) => html::value(html, place).map(Value::from),
            Document::Json(json) => {
                let source = *json.find(place).first().filter(|source| **source != "null")?;
                // A number that would not be spelled the same again stays text, with every digit.
                let is_exact = |value: &Value| !value.is_number() || value.to_string().as_str() == source;
                Some(serde_json::from_str(source).ok().filter(is_exact).unwrap_or_else(|| source.into()))
            }
        })
    }

    pub fn value(&self, places: &Option<Places>) -> Option<String> {
        self.json_value(places).map(|value| crate::base::console::plain(&value).trim().into())
    }

    pub fn next_link(&self) -> Option<String> {
        let headers = self.response.headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
        let links = headers.filter_map(|value| parse_link_header::parse(value).ok()).flatten();
        links
            .filter(|(relations, _)| {
                relations.iter().flat_map(|all| all.split(' ')).any(|one| one.eq_ignore_ascii_case("next"))
            })
            .map(|(_, link)| link.raw_uri)
            .next()
    }

    pub fn failure(&self, problem: &str) -> Failure {
        Failure::new(Kind::Reply, format!("the reply is not a page, as {problem}: {}", self.describe()))
    }

    pub fn total(&self) -> Result<Option<u64>, Failure> {
        let Some(text) = self.value(&self.config.total).filter(|text| !text.is_empty()) else { return Ok(None) };
        match text.replace(',', "").trim_end_matches(".0").parse::<i64>() {
            // Some sources say -1 for "not counted".
            Ok(total) => Ok(total.try_into().ok()),
            Err(_) => Err(self.failure("its total is not a whole number")),
        }
    }

    /// `None` if none of the places is there.
    pub fn list(&self, places: &[String], fields: &Option<Fields>) -> Result<Option<Records>, Failure> {
        let json = match (self.document().map_err(|problem| self.failure(problem))?, fields) {
            (Document::Json(json), _) => json,
            (Document::Html(html), fields) => {
                let lists =
                    places.iter().zip(fields.iter().cycle()).map(|(place, fields)| html::records(html, place, fields));
                let Some(records) = lists.into_iter().find(|records| !records.is_empty()) else {
                    return Ok(Some(Records::no_list()));
                };
                return Ok(Some(Records::new(&records.iter().map(Value::to_string).collect::<Vec<_>>())));
            }
        };
        let Some(found) = places.iter().map(|place| json.find(place)).find(|found| !found.is_empty()) else {
            // Where each element of a list may have a list of its own, none need have.
            let outer = |place: &String| Some(json.find(place.split_once("/*")?.0)).filter(|lists| !lists.is_empty());
            let are_empty = |lists: Vec<&str>| lists.iter().all(|list| is_empty_array(list));
            return Ok(places
                .iter()
                .find_map(outer)
                .map(|lists| Records { is_list: are_empty(lists), ..Records::none() }));
        };
        // JSON Lines has no way to say that a list is empty.
        let says_none = self.config.format() != Format::Jsonl && found.iter().any(|source| is_empty_array(source));
        let mut records = Vec::new();
        for source in found {
            match source.as_bytes() {
                b"null" | b"\"\"" => {}
                [b'[', ..] => records.extend(json.find_in(source, "/*")),
                [b'{', ..] => records.push(source),
                _ => return Err(self.failure("its records are neither a list nor an object")),
            }
        }
        records.retain(|record| {
            !matches!(*record, "null" | "\"\"") && !record.trim_matches(['{', '}', ' ', '\r', '\n', '\t']).is_empty()
        });
        Ok(Some(Records { is_list: says_none || !records.is_empty(), ..Records::new(&records) }))
    }

    /// Checks that this is what was asked for, and gives its records.
    pub fn records(&self, is_paged: bool) -> Result<Records, Failure> {
        let config::Reply { envelope, records, fields, .. } = self.config;
        let whole = [String::new()];
        let places = records.as_ref().map_or(&whole[..], |places| &places.0);
        match (self.config.format(), self.is_markup(), self.misread_as) {
            (_, _, Some(charset)) => {
                return Err(self.failure(&format!("it is not valid {charset} (see reply.charset)")));
            }
            (Format::Json | Format::Jsonl, true, _) => return Err(self.failure("it is markup, not JSON")),
            (Format::Xml, false, _) => return Err(self.failure("it is not XML")),
            (Format::Json, ..) if places == whole && self.document().is_ok() => {
                let start = self.text.trim_start();
                if !start.starts_with('[') && (is_paged || !start.starts_with('{')) {
                    return Err(self.failure("it is not a list (see reply.records)"));
                }
            }
            _ => {}
        }
        let list = self.list(places, fields)?;
        if envelope.is_some() && self.json_value(envelope).is_none() {
            return Err(self.failure("it lacks reply.envelope"));
        }
        // A list that is left out is empty only if something else proves that this is the list's reply.
        let is_proven = envelope.is_some() || self.total()?.is_some();
        list.or(is_proven.then(Records::no_list))
            .ok_or_else(|| self.failure(&format!("it has nothing at {}", places.join(" or "))))
    }
}
