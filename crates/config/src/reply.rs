//! `[jobs.X.reply]`: how to read a reply.

use std::num::NonZero;

use json_scanner::path::{Path, is_path};
pub use readers::DEFAULT_MAX_SIZE;
use readers::charset::{self, Encoding};
use readers::files::unpack::Limits;
pub use readers::html::Fields;
use readers::names::Expected;
use readers::pick::Pick;
use readers::table::workbook::Sheet;
use readers::table::{Layout, Quotes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mistake::{At, Checked, Mistake};
use super::values::{Json, Several, Size, fill};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    #[serde(alias = "ndjson")]
    Jsonl,
    Csv,
    #[serde(alias = "xls", alias = "ods")]
    Xlsx,
    Xml,
    Html,
    /// JSON or XML, whichever comes.
    Auto,
    Singer,
    Airbyte,
}

impl Format {
    /// What the ending of a file's name says, packed or not.
    pub fn of_name(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        match name.trim_end_matches(".gz").trim_end_matches(".zip").rsplit_once('.')?.1 {
            "csv" | "tsv" => Some(Self::Csv),
            "xlsx" | "xls" | "ods" => Some(Self::Xlsx),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            _ => None,
        }
    }

    /// Whether it is a program's messages.
    pub fn is_protocol(self) -> bool {
        matches!(self, Self::Singer | Self::Airbyte)
    }

    /// Whether it is one record after another, with nothing around them.
    pub fn has_rows(self) -> bool {
        matches!(self, Self::Csv | Self::Xlsx | Self::Jsonl)
    }
}

/// JSON Pointers, JSONPaths, CSS selectors for HTML, or headers. The first that finds something counts.
pub type Places = Several<String>;

/// The name of the header that a place such as `header:X-Total-Count` is.
pub fn header_of(place: &str) -> Option<http::header::HeaderName> {
    // CSS has a `header:first-child` of its own.
    place.strip_prefix("header:").filter(|_| Pick::parse(place).is_err())?.trim().try_into().ok()
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub format: Option<Format>,
    pub charset: Option<String>,
    pub envelope: Option<Places>,
    pub records: Option<Places>,
    pub stream: Option<String>,
    pub fields: Option<Fields>,
    pub total: Option<Places>,
    pub rules: Vec<Rule>,
    pub max_size: Option<Size>,
    pub max_depth: Option<u16>,
    pub names: Option<Names>,
    pub delimiter: Option<String>,
    /// A line's number.
    pub header_row: Option<NonZero<u16>>,
    pub skip_last: Option<u8>,
    pub short_rows: Option<bool>,
    #[schemars(with = "Option<super::schema::Quotes>")]
    pub quotes: Option<Quotes>,
    #[schemars(with = "Option<super::schema::Sheet>")]
    pub sheet: Option<Sheet>,
    /// A pattern for a name in a zip.
    pub member: Option<String>,
    pub max_expansion: Option<NonZero<u32>>,
    #[schemars(with = "Option<Size>")]
    pub max_download: Option<bytesize::ByteSize>,
}

/// The names of the values in rows that are arrays.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Json")]
pub enum Names {
    FirstRow,
    At(String),
    Given(Vec<String>),
}

impl TryFrom<Json> for Names {
    type Error = &'static str;

    fn try_from(Json(given): Json) -> Result<Self, Self::Error> {
        match given.as_str() {
            Some("first") => Ok(Self::FirstRow),
            Some(place) if place.starts_with('/') => Ok(Self::At(place.into())),
            _ => serde_json::from_value(given)
                .map(Self::Given)
                .map_err(|_| r#"expected "first", a JSON Pointer such as "/columns", or an array of the names"#),
        }
    }
}

/// Where one table's records are.
#[derive(Clone, Copy)]
pub struct List<'a> {
    pub places: &'a [String],
    pub fields: Option<&'a Fields>,
    /// A column takes `$key`.
    pub wants_key: bool,
    pub names: Option<&'a Names>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Ok,
    Empty,
    Absent,
    Verify,
    Retry,
    Quota,
    Blocked,
    Login,
    Fail,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub status: Option<Several<u16>>,
    pub contains: Option<Several<String>>,
    /// Part of the path of the URL that answered.
    pub path: Option<Several<String>>,
    pub at: Option<Places>,
    pub is: Option<Several<Json>>,
    pub exists: Option<bool>,
    /// A further condition, which has no `then`.
    pub and: Option<Box<Rule>>,
    pub then: Option<Class>,
    pub note: Option<String>,
}

impl Rule {
    /// Its own, and those of `and`.
    pub fn conditions(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |rule| rule.and.as_deref())
    }

    fn validate(&self, reply: &Reply, is_outer: bool) -> Checked {
        if self.then.is_some() != is_outer {
            return Err("each rule needs one \"then\", outside any \"and\"".into());
        } else if self.at.is_some() != (self.is.is_some() || self.exists.is_some()) {
            return Err("in a rule, \"at\" goes with \"is\" or \"exists\"".into());
        } else if self.at.is_none() && self.status.is_none() && self.contains.is_none() {
            return Err("a rule needs \"status\", \"at\" or \"contains\"".into());
        }
        reply.validate_places(&self.at).at("at")?;
        self.and.as_ref().map_or(Ok(()), |further| further.validate(reply, false).at("and"))
    }
}

impl Reply {
    pub fn fill(&mut self, defaults: &Self) {
        fill!(self, defaults; format, charset, envelope, records, stream, fields, total, max_size, max_depth);
        fill!(self, defaults; names, delimiter, header_row, skip_last, short_rows, quotes, sheet);
        fill!(self, defaults; member, max_expansion, max_download);
        self.rules.extend(defaults.rules.iter().cloned());
    }

    pub fn list(&self) -> List<'_> {
        static WHOLE: [String; 1] = [String::new()];
        let places = self.records.as_ref().map_or(&WHOLE[..], |places| &places.0);
        List { places, fields: self.fields.as_ref(), wants_key: false, names: self.names.as_ref() }
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or_default()
    }

    pub fn max_size(&self) -> usize {
        self.max_size.map_or(DEFAULT_MAX_SIZE, |size| size.0)
    }

    pub fn charset(&self) -> Option<&'static Encoding> {
        self.charset.as_deref().and_then(charset::named)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            member: self.member.clone(),
            charset: self.charset(),
            is_workbook: self.format() == Format::Xlsx,
            // Deflate reaches about 1,030.
            max_expansion: self.max_expansion.map_or(300, |times| times.get().into()),
            max_size: self.max_size(),
            max_download: self.max_download.map_or(10 << 30, |size| size.0),
        }
    }

    pub fn layout(&self, expected: &Expected) -> Layout {
        Layout {
            delimiter: self.delimiter.as_ref().map(|delimiter| delimiter.as_bytes()[0]),
            quotes: self.quotes.unwrap_or_default(),
            sheet: self.sheet.clone(),
            header_row: self.header_row.map(|line| line.get().into()),
            given_names: if let Some(Names::Given(names)) = &self.names { Some(names.clone()) } else { None },
            skip_last: self.skip_last.map(usize::from),
            short_rows: self.short_rows == Some(true),
            expected: expected.clone(),
            max_size: self.max_size.map(|size| size.0),
        }
    }

    pub fn max_depth(&self) -> usize {
        self.max_depth.unwrap_or(128).into()
    }

    pub fn validate_places(&self, places: &Option<Places>) -> Checked {
        self.validate_in_body(places.iter().flat_map(|places| &places.0).filter(|place| header_of(place).is_none()))
    }

    pub fn validate_lists(&self, places: Option<&Places>) -> Checked {
        self.validate_in_body(places.iter().flat_map(|places| &places.0))
    }

    fn validate_in_body<'a>(&self, places: impl Iterator<Item = &'a String>) -> Checked {
        for place in places {
            if self.format() == Format::Html {
                Pick::parse(place)?;
            } else if is_path(place) {
                Path::of(place)?;
            } else if !place.is_empty() && !place.starts_with('/') || place.contains("[*]") {
                let advice = match place.contains("..") || place.contains("?(") {
                    true => "name each step, as in \"/data/items\"".into(),
                    false => format!("write \"{}\"", json_scanner::pointer::respell(place)),
                };
                return Err(format!("\"{place}\" is not a JSON Pointer; {advice}").into());
            }
        }
        Ok(())
    }

    pub fn validate_fields(&self, fields: &Option<Fields>) -> Checked {
        if fields.is_some() != (self.format() == Format::Html) {
            return Err("\"fields\" is needed for an html reply, and for no other".into());
        }
        fields.iter().flatten().try_for_each(|(name, selector)| Pick::parse(selector).map(drop).at(name))
    }

    fn validate_table(&self) -> Checked {
        let (format, tables) = (self.format(), [Format::Csv, Format::Xlsx]);
        for (key, is_given, formats) in [
            ("delimiter", self.delimiter.is_some(), &tables[..1]),
            ("quotes", self.quotes.is_some(), &tables[..1]),
            ("short_rows", self.short_rows.is_some(), &tables[..1]),
            ("sheet", self.sheet.is_some(), &tables[1..]),
            ("header_row", self.header_row.is_some(), &tables),
            ("skip_last", self.skip_last.is_some(), &tables),
        ] {
            if is_given && !formats.contains(&format) {
                let needed = serde_json::json!(formats[0]);
                return Err(Mistake::new(key, format!("reply.{key} needs reply.format = {needed}")));
            }
        }
        for (key, is_given) in [
            ("records", self.records.as_ref().is_some_and(|places| places.0 != [""])),
            ("envelope", self.envelope.is_some()),
            ("names", matches!(self.names, Some(Names::At(_)))),
        ] {
            if is_given && tables.contains(&format) {
                return Err(Mistake::new(key, format!("reply.{key} has no place in a CSV reply or a workbook")));
            }
        }
        if self
            .delimiter
            .as_ref()
            .is_some_and(|delimiter| delimiter.len() != 1 || delimiter.contains(['"', '\r', '\n']))
        {
            return Err(Mistake::new("delimiter", r#"reply.delimiter is one ASCII character, such as ";" or "\t""#));
        }
        let member = self.member.as_deref().map(glob::Pattern::new).transpose();
        member.map(drop).map_err(|error| Mistake::new("member", format!("reply.member is no pattern: {error}")))
    }

    pub fn validate(&self) -> Checked {
        if self.format() == Format::Html && (self.envelope.is_none() || self.records.is_none()) {
            return Err(
                "an html reply needs \"records\", and an \"envelope\" that tells the list from a login or error page"
                    .into(),
            );
        }
        if let Some(name) = self.charset.as_ref().filter(|name| charset::named(name).is_none()) {
            return Err(Mistake::new("charset", format!("unknown charset \"{name}\"")));
        }
        if self.max_depth() > 1000 {
            return Err(Mistake::new("max_depth", "reply.max_depth is at most 1000"));
        }
        self.validate_table()?;
        self.validate_fields(&self.fields).at("fields")?;
        self.validate_lists(self.envelope.as_ref()).at("envelope")?;
        self.validate_lists(self.records.as_ref()).at("records")?;
        self.validate_places(&self.total).at("total")?;
        self.rules.iter().enumerate().try_for_each(|(at, rule)| rule.validate(self, true).at(&format!("rules.{at}")))
    }
}
