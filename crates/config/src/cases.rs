//! A job's `cases`, `each_case`, `verify` and `corrections`.

use indexmap::IndexMap;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::reply::{Places, Reply};
use super::request::Request;
use super::values::{Json, Several};
use crate::template::Template;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    pub case_key: Several<String>,
    pub status_column: String,
    pub due_column: String,
    #[schemars(with = "super::schema::Labels")]
    pub labels: Json,
    #[serde(default)]
    #[schemars(with = "super::schema::CaseSettings")]
    pub settings: Json,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EachCase {
    pub of: String,
    pub group: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// In lower case. Its other headers are the job's.
    #[serde(skip)]
    pub own_headers: Vec<String>,
    pub request: Request,
    pub reply: Reply,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Corrections {
    pub of: String,
    /// If they are not the job's own records.
    pub records: Option<Places>,
    /// In the order of the case key.
    pub case: IndexMap<String, KeyPart>,
    /// The columns that tell a case's rows apart.
    #[serde(default)]
    pub row: IndexMap<String, KeyPart>,
    /// The first of these fields that has a value.
    pub text: Several<String>,
    pub date: String,
}

/// Where a correction has one column of its cases' key, or of its rows.
#[derive(Deserialize)]
#[serde(try_from = "Json")]
pub enum KeyPart {
    /// Each match of the pattern is a case, or a row.
    Field(String, Option<Regex>),
    Value(Template),
}

impl TryFrom<Json> for KeyPart {
    type Error = String;

    fn try_from(Json(rule): Json) -> Result<Self, String> {
        let (text, size) = (|name: &str| rule[name].as_str(), rule.as_object().map_or(0, |members| members.len()));
        match (rule.as_str().or(text("from")), text("extract"), text("value"), size) {
            (Some(field), None, None, 0 | 1) => Ok(Self::Field(field.into(), None)),
            (Some(field), Some(pattern), None, 2) => {
                Ok(Self::Field(field.into(), Some(Regex::new(pattern).map_err(|error| error.to_string())?)))
            }
            (None, None, Some(value), 1) if !value.contains("${") => value.to_owned().try_into().map(Self::Value),
            _ => Err("expected a field, { from = ..., extract = ... } or { value = ... }".into()),
        }
    }
}

impl Corrections {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let parts = self.case.values().chain(self.row.values());
        parts.filter_map(|part| if let KeyPart::Value(template) = part { Some(template) } else { None })
    }
}
