//! A JSON value to a value of a column's type. Bad input is an `Err`, or an error raised by the
//! type's own input function.

mod date;
mod date_format;
mod date_text;
mod money;
pub mod number;
pub mod rows;

use std::borrow::Cow;

use pgrx::pg_sys;

use self::date::{Dates, Precision};
use self::date_format::Format;
use self::money::Money;
use crate::base::error::{Error, Result, SqlState};
use crate::pg::catch::catch;
use crate::pg::clock::Zone;
use crate::pg::table::{Attribute, Shape};
use crate::pg::types::{Function, Type};
use crate::pg::{Oid, Value};
use crate::upsert::read::columns::Rule;
use crate::upsert::read::json::Json;
use crate::upsert::read::matching::loosely;

const MOST_DIMENSIONS: usize = 6;

enum Kind {
    /// Text of up to this many bytes needs no check.
    Text(usize),
    Json,
    Boolean,
    Integer {
        bits: u32,
    },
    Number,
    Money(Box<Money>),
    Date(Box<Dates>),
    Array(Oid, Box<Converter>),
    Composite(Shape, Vec<Converter>),
    Other,
}

pub struct Converter {
    column: Type,
    kind: Kind,
    zone: Zone,
    extract: Option<(Function, Value)>,
    format: Option<Format>,
}

impl Converter {
    pub fn new(attribute: &Attribute, rule: &Rule, zone: Zone) -> Result<Self> {
        Self::of_type(attribute.oid, attribute.modifier, zone).with_rule(&attribute.name, rule)
    }

    pub fn with_rule(mut self, column: &str, rule: &Rule) -> Result<Self> {
        if let Some(pattern) = &rule.extract {
            let (substring, pattern) = (Function::new(pg_sys::F_SUBSTRING_TEXT_TEXT), Value::text(pattern));
            // A bad pattern is the caller's mistake, so it must fail before any record is blamed.
            catch(|| Ok(substring.call(pg_sys::DEFAULT_COLLATION_OID, [Value::text(""), pattern]))).map_err(
                |error| {
                    Error::new(error.code, format!("extract pattern of column \"{column}\": {}", error.message))
                        .hint("Give a POSIX regular expression, with each backslash doubled for JSON.")
                },
            )?;
            self.extract = Some((substring, pattern));
        }
        if rule.format.is_some() && !matches!(self.kind, Kind::Date(_)) {
            return Err(Error::invalid(format!("column \"{column}\" takes no format"))
                .hint("A format is for date and timestamp columns; use extract to take part of a value."));
        }
        self.format = rule.format.as_deref().map(|format| Format::new(column, format)).transpose()?;
        Ok(self)
    }

    pub fn of_type(oid: Oid, modifier: i32, zone: Zone) -> Self {
        let column = Type::new(oid, modifier);
        let date = |precision| Kind::Date(Box::new(Dates::new(precision, zone)));
        let kind = match column.base {
            pg_sys::TEXTOID | pg_sys::VARCHAROID => {
                Kind::Text(usize::try_from(column.modifier).map_or(usize::MAX, |modifier| modifier - pg_sys::VARHDRSZ))
            }
            pg_sys::JSONOID | pg_sys::JSONBOID => Kind::Json,
            pg_sys::BOOLOID => Kind::Boolean,
            pg_sys::INT2OID => Kind::Integer { bits: 16 },
            pg_sys::INT4OID => Kind::Integer { bits: 32 },
            pg_sys::INT8OID => Kind::Integer { bits: 64 },
            pg_sys::NUMERICOID | pg_sys::FLOAT4OID | pg_sys::FLOAT8OID => Kind::Number,
            pg_sys::MONEYOID => Kind::Money(Box::new(Money::new())),
            pg_sys::DATEOID => date(Precision::Date),
            pg_sys::TIMESTAMPOID => date(Precision::Timestamp),
            pg_sys::TIMESTAMPTZOID => date(Precision::Instant),
            _ if column.is_string() => Kind::Text(0),
            _ => match (column.element(), column.shape()) {
                (Some(element), _) => Kind::Array(element, Box::new(Self::of_type(element, column.modifier, zone))),
                (_, Some(shape)) => {
                    let parts =
                        shape.attributes.iter().map(|part| Self::of_type(part.oid, part.modifier, zone)).collect();
                    Kind::Composite(shape, parts)
                }
                _ => Kind::Other,
            },
        };
        Self { column, kind, zone, extract: None, format: None }
    }

    pub fn is_domain(&self) -> bool {
        self.column.is_domain()
    }

    /// A converted value as psql would show it, in the zone that it was read in.
    pub fn show(&self, value: Value) -> String {
        self.zone.apply(|| value.spelled(self.column.base))
    }

    /// `None` is NULL.
    pub fn convert(&self, json: Json) -> Result<Option<Value>> {
        let value = match (&self.kind, &self.extract) {
            _ if json.is_null() => None,
            (_, Some((substring, pattern))) => {
                let text = json.text();
                match substring.call(pg_sys::DEFAULT_COLLATION_OID, [Value::text(&text), *pattern]) {
                    Some(part) => self.read(part.as_str(self))?,
                    None if text.trim().is_empty() => self.read("")?,
                    None => return Err(Error::new(SqlState::INVALID_TEXT, "the extract pattern does not match")),
                }
            }
            (Kind::Json, _) => (json.source() != "\"\"").then(|| self.column.read(&json.storable())),
            (Kind::Array(oid, element), _) if let Some(elements) = json.elements() => {
                Some(array(*oid, element, elements)?)
            }
            (Kind::Composite(shape, parts), _) if let Some(members) = json.members() => {
                let mut values = Vec::new();
                for (attribute, part) in shape.attributes.iter().zip(parts) {
                    let exact = members.iter().rfind(|(name, _)| *name == attribute.name);
                    let member =
                        exact.or_else(|| members.iter().rfind(|(name, _)| loosely(name) == loosely(&attribute.name)));
                    values.push((attribute.index, part.convert(member.map_or(Json::NULL, |member| member.1))?));
                }
                Some(shape.row(values.into_iter()))
            }
            _ => self.read(&json.text())?,
        };
        self.column.check_domain(value);
        Ok(value)
    }

    fn read(&self, text: &str) -> Result<Option<Value>> {
        if let Kind::Text(unchecked) = self.kind {
            return Ok(Some(if text.len() < unchecked { Value::text(text) } else { self.column.read(text) }));
        }
        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }
        Ok(Some(match &self.kind {
            Kind::Date(dates) => return dates.read(&self.column, text, self.format.as_ref()),
            Kind::Boolean if let Ok(flag) = text.parse::<bool>() => flag.into(),
            Kind::Money(money) => money.read(&self.column, &ungrouped(text)?)?,
            Kind::Integer { .. } | Kind::Number => {
                let text = ungrouped(text)?;
                let fitting = match self.kind {
                    Kind::Integer { bits } => {
                        number::whole(&text).filter(|whole| matches!(whole >> (bits - 1), 0 | -1))
                    }
                    _ => None,
                };
                fitting.map_or_else(|| self.column.read(&text), Value::from)
            }
            // A range, a `timetz` or an array literal may hold times too.
            _ => self.zone.apply(|| self.column.read(text)),
        }))
    }
}

fn ungrouped(text: &str) -> Result<Cow<'_, str>> {
    number::without_separators(text).ok_or_else(|| {
        Error::new(SqlState::INVALID_TEXT, "its comma is not a thousands separator")
            .hint("A decimal comma is never guessed; store the value in a text column.")
    })
}

fn array(oid: Oid, element: &Converter, mut elements: Vec<Json>) -> Result<Value> {
    let mut lengths = vec![elements.len()];
    let nests = !matches!(element.kind, Kind::Json | Kind::Array(..));
    while let Some(first) = elements.first().filter(|_| nests).and_then(|first| first.elements()) {
        let rows = elements
            .iter()
            .map(|row| row.elements().filter(|row| row.len() == first.len()))
            .collect::<Option<Vec<_>>>();
        let rows = rows.filter(|_| lengths.len() < MOST_DIMENSIONS).ok_or_else(|| {
            Error::new(
                SqlState::INVALID_TEXT,
                format!("nested arrays must have equal lengths and at most {MOST_DIMENSIONS} levels"),
            )
        })?;
        lengths.push(first.len());
        elements = rows.concat();
    }
    let values = elements.into_iter().map(|json| element.convert(json)).collect::<Result<Vec<_>>>()?;
    Ok(Value::matrix(oid, &lengths, &values))
}
