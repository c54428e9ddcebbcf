//! The `columns` argument: rules that say where a column's value comes from.

use std::rc::Rc;

use json_scanner::path::{Path, is_path};
use json_scanner::pointer;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{Json, QUERY};
use super::matching::loosely;
use super::records::Records;
use crate::pg::error::{Error, Result, excerpt};
use crate::upsert::convert::habits::Habit;

const FORMS: &str = r#"Give a field name, a JSON Pointer or JSONPath, "$record", "$ordinal", "$digest", false, {"from": ..., "extract": ..., "format": ...} or {"value": ...}."#;

#[derive(Debug, Default, PartialEq)]
pub enum Source<'a> {
    /// The field that has the column's name.
    #[default]
    Namesake,
    /// A field, and the steps from it to the value.
    Field(String, Vec<String>),
    Record,
    Ordinal,
    /// A digest of the other columns, or of those that are named.
    Digest(Option<Vec<String>>),
    Constant(Json<'a>),
    /// A value that comes with each page.
    Variable(String),
    /// In a child table, one of the parent's values, by its position in `Segment::link`.
    Parent(usize),
    Nothing,
}

#[derive(Debug, Default)]
pub struct Rule<'a> {
    pub source: Source<'a>,
    pub extract: Option<String>,
    pub format: Option<String>,
    /// Overrides the `null_if` of the settings.
    pub null_if: Option<Vec<String>>,
    pub call: Option<String>,
    /// Overrides that of the settings.
    pub decimal_mark: Option<Habit>,
}

/// Where a value lies in a record, given as a field's name or a JSON Pointer. Conditions and child lists use it too.
#[derive(Clone)]
pub struct Place {
    pub field: String,
    pub path: Vec<String>,
}

impl Place {
    pub fn parse(text: &str) -> Self {
        if let Ok(Some(query)) = Self::query(text) {
            return Self { field: query.lead[0].clone(), path: vec![format!("{QUERY}{text}")] };
        }
        let mut path = if text.starts_with('/') { pointer::steps(text) } else { vec![text.to_owned()] };
        Self { field: path.remove(0), path }
    }

    /// `None` for a place that is no JSONPath.
    pub fn query(text: &str) -> Result<Option<Rc<Path>>> {
        let Some(query) = is_path(text).then(|| Path::of(text)).transpose().map_err(Error::invalid)? else {
            return Ok(None);
        };
        if query.lead.is_empty() || query.needs_the_whole {
            let message = format!("the JSONPath \"{}\" does not stay within one field of the record", excerpt(text));
            return Err(
                Error::invalid(message).hint("Begin with the field's name, as in $.phones[?@.kind=='home'].number.")
            );
        }
        Ok(Some(query))
    }

    /// The fields whose names loosely match `self.field`, with an exact match first.
    pub fn fields_in(&self, records: &Records) -> Vec<usize> {
        let name = loosely(&self.field);
        let mut fields: Vec<_> = (0..records.fields.len()).filter(|&at| loosely(&records.fields[at]) == name).collect();
        fields.sort_by_key(|&at| records.fields[at] != self.field);
        fields
    }

    /// The field that was probably meant, if the records lack this one.
    pub fn similar_field<'r>(&self, records: &'r Records) -> Option<&'r str> {
        const NEAR: f64 = 0.9;
        let is_near = |field: &&str| {
            strsim::jaro_winkler(&field.to_lowercase(), &self.field.to_lowercase()) > NEAR
                || self.field.strip_prefix(*field).is_some_and(|rest| rest.starts_with('.'))
        };
        records.fields.iter().map(|field| &**field).filter(|field| field.len() < 200).find(is_near)
    }

    pub fn find<'a>(&self, records: &Records<'a>, fields: &[usize], record: usize) -> Option<Json<'a>> {
        let members = records.members(record)?;
        let (_, value) = fields.iter().find_map(|&wanted| members.iter().rfind(|(field, _)| *field == wanted))?;
        value.descend(&self.path)
    }
}

/// Each rule with its column's name.
pub fn parse(columns: Option<&str>) -> Result<Vec<(String, Rule<'_>)>> {
    let not_an_object =
        || Error::invalid("columns must be a JSON object").hint(r#"For example: {"amount": "sucsfbidAmt"}"#);
    let mut json = serde_json::Deserializer::from_str(columns.unwrap_or("null"));
    let columns = Json::from(<&RawValue>::deserialize(&mut json).map_err(|_| not_an_object())?);
    if columns.is_null() {
        return Ok(Vec::new());
    }
    let rule = |(column, rule): (std::borrow::Cow<str>, _)| Ok((column.to_string(), parse_rule(&column, rule)?));
    columns.members().ok_or_else(not_an_object)?.into_iter().map(rule).collect()
}

fn parse_rule<'a>(column: &str, json: Json<'a>) -> Result<Rule<'a>> {
    let invalid =
        || Error::invalid(format!("invalid rule for column \"{column}\": {}", excerpt(json.source()))).hint(FORMS);
    let string = |value: Json| value.source().starts_with('"').then(|| value.text().into_owned()).ok_or_else(invalid);
    let Some(members) = json.members() else {
        let source =
            if matches!(json.source(), "null" | "false") { Source::Nothing } else { parse_source(&string(json)?)? };
        return Ok(Rule { source, ..Rule::default() });
    };
    let (mut rule, mut of) = (Rule::default(), None);
    for (key, value) in members {
        match &*key {
            "from" | "value" | "variable" if rule.source != Source::Namesake => return Err(invalid()),
            "from" => rule.source = parse_source(&string(value)?)?,
            "of" => {
                let names = serde_json::from_str::<Vec<_>>(value.source()).ok().filter(|names| !names.is_empty());
                of = Some(names.ok_or_else(invalid)?);
            }
            "value" => rule.source = Source::Constant(value),
            "variable" => rule.source = Source::Variable(string(value)?),
            "extract" => rule.extract = Some(string(value)?),
            "format" => rule.format = Some(string(value)?),
            "call" => rule.call = Some(string(value)?),
            "decimal_mark" => rule.decimal_mark = Some(Habit::of_mark(&string(value)?).ok_or_else(invalid)?),
            "null_if" => {
                let given = serde_json::from_str(value.source()).map_err(|_| invalid())?;
                rule.null_if = Some(spellings(&given).ok_or_else(invalid)?);
            }
            _ => {
                return Err(Error::invalid(format!(
                    "unknown key \"{}\" in the rule for column \"{column}\"",
                    excerpt(&key)
                ))
                .suggest(
                    &key,
                    ["from", "value", "variable", "extract", "format", "call", "null_if", "decimal_mark", "of"],
                ));
            }
        }
    }
    match &mut rule.source {
        Source::Digest(columns) => *columns = of,
        _ if of.is_some() => return Err(invalid()),
        _ => {}
    }
    Ok(rule)
}

fn parse_source(text: &str) -> Result<Source<'static>> {
    Place::query(text)?;
    Ok(match (text, Place::parse(text)) {
        ("$record" | "", _) => Source::Record,
        ("$ordinal", _) => Source::Ordinal,
        ("$digest", _) => Source::Digest(None),
        (_, Place { field, path }) => Source::Field(field, path),
    })
}

impl Source<'_> {
    pub fn is_field(&self) -> bool {
        matches!(self, Self::Namesake | Self::Field(..))
    }

    pub fn query(&self) -> Option<&str> {
        if let Self::Field(_, path) = self { path.first()?.strip_prefix(QUERY) } else { None }
    }

    /// As a rule would spell it.
    fn place(&self) -> Option<String> {
        match self {
            Self::Field(name, path) if path.is_empty() => Some(name.clone()),
            _ if let Some(query) = self.query() => Some(query.into()),
            Self::Field(name, path) => Some(pointer::through(std::iter::once(name).chain(path))),
            _ => None,
        }
    }

    /// Says that the rule for `column` has found nothing, and what may have been meant.
    pub fn found_nothing(&self, column: &str) -> String {
        let place = self.place().unwrap_or_else(|| column.to_owned());
        let advice = match &*place {
            "$key" => "; only a list that is read with ~* has one".into(),
            _ if place.contains("../") => {
                "; a rule sees only its own record, and a child gets more through parent".into()
            }
            _ if !place.starts_with(['/', '$']) && place.contains(['.', '/', '[']) => {
                format!("; for a nested value write \"{}\"", excerpt(&pointer::respell(&place)))
            }
            _ => String::new(),
        };
        format!("the rule for column \"{column}\" found nothing at \"{}\"{advice}", excerpt(&place))
    }
}

/// Reads a `null_if`, which is one plain value or an array of them.
pub fn spellings(given: &serde_json::Value) -> Option<Vec<String>> {
    let spell = |value: &serde_json::Value| match value {
        serde_json::Value::String(text) => Some(text.trim().to_owned()),
        serde_json::Value::Number(_) | serde_json::Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice).iter().map(spell).collect()
}
