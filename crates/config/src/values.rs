//! The kinds of value that the configuration is made of.

use std::time::Duration;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::template::{Template, Variables};

/// A string without its quotes, and nothing for null.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Such as "250ms" or "3 days".
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let duration = toml::Value::deserialize(from)?.as_str().and_then(|text| humantime::parse_duration(text).ok());
        duration
            .filter(|duration| (Duration::from_millis(1)..=Duration::from_hours(24 * 366)).contains(duration))
            .map(Self)
            .ok_or_else(|| Error::custom(r#"expected a duration from "1ms" to "1 year", with its unit and in quotes"#))
    }
}

/// Such as "64 MiB", or a number of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub usize);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let size = crate::values::plain(&Json::deserialize(from)?.0).parse::<bytesize::ByteSize>().ok();
        size.filter(|size| *size <= bytesize::ByteSize::mib(1000))
            .map(|size| Self(size.0 as usize))
            .ok_or_else(|| Error::custom(r#"expected a size such as "64 MiB", of at most 1000 MiB"#))
    }
}

/// One value, or an array of them.
#[derive(Clone, Debug)]
pub struct Several<T>(pub Vec<T>);

impl<T> Default for Several<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let items = match Json::deserialize(from)?.0 {
            Value::Array(items) => items,
            one => vec![one],
        };
        items.into_iter().map(serde_json::from_value).collect::<Result<_, _>>().map(Self).map_err(Error::custom)
    }
}

/// A value that is passed on as JSON. A TOML date becomes a string.
#[derive(Clone, Debug, Default)]
pub struct Json(pub Value);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        fn convert(value: toml::Value) -> Value {
            match value {
                toml::Value::String(text) => text.into(),
                toml::Value::Integer(number) => number.into(),
                toml::Value::Float(number) => number.into(),
                toml::Value::Boolean(flag) => flag.into(),
                toml::Value::Datetime(time) => time.to_string().into(),
                toml::Value::Array(items) => items.into_iter().map(convert).collect(),
                toml::Value::Table(members) => members.into_iter().map(|(key, item)| (key, convert(item))).collect(),
            }
        }
        toml::Value::deserialize(from).map(convert).map(Self)
    }
}

/// A string, number, boolean or date, read as a template.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Json")]
pub struct Scalar(pub Template);

impl TryFrom<Json> for Scalar {
    type Error = String;

    fn try_from(Json(value): Json) -> Result<Self, String> {
        if value.is_array() || value.is_object() {
            return Err("expected a string, a number or a boolean".into());
        }
        crate::values::plain(&value).try_into().map(Self)
    }
}

/// JSON whose strings are templates.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Json")]
pub enum Tree {
    Text(Template),
    Array(Vec<Tree>),
    Object(Vec<(String, Tree)>),
    Other(Value),
}

impl TryFrom<Json> for Tree {
    type Error = String;

    fn try_from(Json(value): Json) -> Result<Self, String> {
        let tree = |value| Self::try_from(Json(value));
        Ok(match value {
            Value::String(text) => Self::Text(text.try_into()?),
            Value::Array(items) => Self::Array(items.into_iter().map(tree).collect::<Result<_, _>>()?),
            Value::Object(members) => Self::Object(
                members.into_iter().map(|(key, item)| Ok((key, tree(item)?))).collect::<Result<_, String>>()?,
            ),
            other => Self::Other(other),
        })
    }
}

impl Tree {
    /// Each template, with the name of the member that holds it.
    pub fn templates<'a>(&'a self, name: &'a str) -> Vec<(&'a str, &'a Template)> {
        match self {
            Self::Text(template) => vec![(name, template)],
            Self::Array(items) => items.iter().flat_map(|item| item.templates(name)).collect(),
            Self::Object(members) => members.iter().flat_map(|(name, item)| item.templates(name)).collect(),
            Self::Other(_) => Vec::new(),
        }
    }

    /// Those of its members, at any depth.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Array(items) => items.iter().flat_map(Self::names).collect(),
            Self::Object(members) => {
                members.iter().flat_map(|(name, item)| [vec![&**name], item.names()].concat()).collect()
            }
            Self::Text(_) | Self::Other(_) => Vec::new(),
        }
    }

    /// The numbers and booleans.
    pub fn constants(&self) -> Vec<&Value> {
        match self {
            Self::Text(_) => Vec::new(),
            Self::Array(items) => items.iter().flat_map(Self::constants).collect(),
            Self::Object(members) => members.iter().flat_map(|(_, item)| item.constants()).collect(),
            Self::Other(value) => vec![value],
        }
    }

    /// Whatever has no value yet is left out.
    pub fn render(&self, variables: &Variables) -> anyhow::Result<Option<Value>> {
        match self {
            Self::Text(template) => template.render_json(variables),
            Self::Array(items) => {
                items.iter().filter_map(|item| item.render(variables).transpose()).collect::<Result<_, _>>().map(Some)
            }
            Self::Object(members) => members
                .iter()
                .filter_map(|(key, item)| item.render(variables).transpose().map(|item| Ok((key.clone(), item?))))
                .collect::<Result<_, _>>()
                .map(Some),
            Self::Other(value) => Ok(Some(value.clone())),
        }
    }
}

/// Gives each of the named fields that has no value the one in `$defaults`.
macro_rules! fill {
    ($given:expr, $defaults:expr; $($field:ident),+) => {$(
        if $given.$field.is_none() {
            $given.$field.clone_from(&$defaults.$field);
        }
    )+};
}
pub(super) use fill;
