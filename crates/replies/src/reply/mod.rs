//! A reply as text, as a document, and as a page of records.

pub mod charset;
pub mod corrections;
mod records;
mod rules;
pub mod shapes;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use config::reply::{Format, Places, header_of};
use readers::html::Html;
use readers::shapes::Shapes;
use readers::table::csv;
use readers::{Json, xml};
use serde_json::Value;
use url::Url;

use self::charset::Decoded;
use crate::Response;
use crate::{Failure, Kind};

enum Document {
    Json(Json),
    Html(Html),
}

pub struct Reply<'a> {
    config: &'a config::reply::Reply,
    shapes: &'a Shapes,
    /// Without its body, which has become `text`.
    pub response: Response,
    pub text: Rc<String>,
    damage: Option<String>,
    pub unlikely_charset: Option<&'static str>,
    /// Of CSV, once it has been read.
    pub delimiter: Cell<Option<char>>,
    document: OnceCell<Result<Document, String>>,
}

impl<'a> Reply<'a> {
    pub fn new(config: &'a config::reply::Reply, shapes: &'a Shapes, mut response: Response) -> Self {
        let Decoded { text, damage, unlikely } = charset::decode(config, &response);
        response.body = Vec::new();
        Self {
            config,
            shapes,
            response,
            text: text.into(),
            damage,
            unlikely_charset: unlikely,
            delimiter: Cell::new(None),
            document: OnceCell::new(),
        }
    }

    pub fn is_markup(&self) -> bool {
        self.text.trim_start().starts_with('<')
    }

    /// Gateways report errors in XML when JSON was asked for, and the reverse, so rules can read either.
    fn document(&self) -> Result<&Document, &String> {
        let depth = self.config.max_depth();
        let parse = || match self.config.format() {
            Format::Html => Html::parse(&self.text, depth, self.config.max_size()).map(Document::Html),
            Format::Csv if !self.is_markup() => {
                let (json, delimiter) = csv::to_json(&self.text, &self.config.layout(&self.shapes.expected))?;
                self.delimiter.set(delimiter);
                Json::parse(json, 2).map(Document::Json)
            }
            _ if self.is_markup() => {
                Json::parse(xml::to_json(&self.text, depth, self.shapes)?, usize::MAX).map(Document::Json)
            }
            Format::Jsonl => Json::parse_lines(&self.text, depth).map(Document::Json),
            _ => Json::parse(self.text.clone(), depth).map(Document::Json),
        };
        self.document.get_or_init(parse).as_ref()
    }

    /// `None` for HTML, and for what cannot be parsed.
    pub fn json(&self) -> Option<&Json> {
        if let Ok(Document::Json(json)) = self.document() { Some(json) } else { None }
    }

    /// The first of the places that holds anything but null.
    pub fn json_value(&self, places: &Option<Places>) -> Option<Value> {
        places.as_ref()?.0.iter().find_map(|place| self.value_at(place))
    }

    /// Whether `json_value` would find something, without building the value, which could be all of the reply.
    pub fn has_value(&self, places: &Option<Places>) -> bool {
        places.iter().flat_map(|places| &places.0).any(|place| match (header_of(place), self.document()) {
            (Some(name), _) => self.response.header(name).is_some(),
            (_, Ok(Document::Html(html))) => html.has(place),
            (_, Ok(Document::Json(json))) => json.find(place).first().is_some_and(|source| *source != "null"),
            (_, Err(_)) => false,
        })
    }

    pub fn value_at(&self, place: &str) -> Option<Value> {
        if let Some(name) = header_of(place) {
            return self.response.header(name).map(Value::from);
        }
        match self.document().ok()? {
            Document::Html(html) => html.value(place).map(Value::from),
            Document::Json(json) => {
                let source = *json.find(place).first().filter(|source| **source != "null")?;
                // A number that would not be spelled the same again stays text, with every digit.
                let is_exact = |value: &Value| !value.is_number() || value.to_string().as_str() == source;
                Some(serde_json::from_str(source).ok().filter(is_exact).unwrap_or_else(|| source.into()))
            }
        }
    }

    pub fn value(&self, places: &Option<Places>) -> Option<String> {
        self.json_value(places).map(|value| config::values::plain(&value).trim().into())
    }

    /// Whether none of the places is there at all. A null is there, and so is whatever lies below one.
    pub fn lacks(&self, places: &[String]) -> bool {
        places.iter().all(|place| match (header_of(place), self.document()) {
            (Some(name), _) => !self.response.headers.contains_key(name),
            (_, Ok(Document::Html(html))) => !html.has(place),
            (_, Ok(Document::Json(json))) => {
                let mut outers = place.match_indices('/').map(|(end, _)| json.find(&place[..end]));
                json.find(place).is_empty() && !outers.any(|found| found == ["null"])
            }
            (_, Err(_)) => true,
        })
    }

    /// The place and the value of a total that the usual header gives.
    pub fn total_in_header(&self) -> Option<(String, u64)> {
        let total = |name| Some((format!("header:{name}"), self.response.header(name)?.trim().parse().ok()?));
        ["X-Total-Count", "X-Total", "X-WP-Total"].into_iter().find_map(total)
    }

    /// The URL that a link in the document means.
    pub fn resolve(&self, link: &str) -> Option<Url> {
        let base = if let Ok(Document::Html(html)) = self.document() { html.value("base[href]@href") } else { None };
        let own = &self.response.url;
        base.and_then(|base| own.join(&base).ok()).as_ref().unwrap_or(own).join(link).ok()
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
}
