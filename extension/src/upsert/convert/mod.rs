//! A JSON value to a value of a column's type. Bad input is an `Err`, or an error raised by the
//! type's own input function.

pub mod call;
mod date;
mod date_format;
mod date_text;
mod money;
pub mod number;
pub mod rows;

use std::borrow::Cow;

use pgrx::pg_sys;

use self::call::Callee;
use self::date::{Dates, Precision};
use self::date_format::Format;
use self::money::Money;
use crate::pg::catch::catch;
use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::function::Function;
use crate::pg::shape::{Attribute, Shape};
use crate::pg::types::Type;
use crate::pg::value::BaseType;
use crate::pg::{self, Memory, Oid, Value};
use crate::upsert::read::columns::Rule;
use crate::upsert::read::json::Json;
use crate::upsert::read::matching::loosely;

const MOST_DIMENSIONS: usize = 6;

enum Kind<'m> {
    /// Text of up to this many bytes needs no check.
    Text(usize),
    Json,
    Boolean,
    Number,
    Money(Box<Money<'m>>),
    Date(Box<Dates<'m>>),
    Array(Oid, Box<Converter<'m>>),
    Composite(Shape<'m>, Vec<Converter<'m>>),
    Other,
}

pub struct Converter<'m> {
    column: Type<'m>,
    kind: Kind<'m>,
    zone: Zone,
    extract: Option<(Function<'m, 2>, Value<'m>)>,
    format: Option<Format>,
    null_if: Vec<String>,
    /// With what makes its argument.
    callee: Option<Box<(Callee<'m>, Converter<'m>)>>,
}

impl<'m> Converter<'m> {
    pub fn new(memory: &'m Memory, attribute: &Attribute, rule: &Rule, zone: Zone) -> Result<Self> {
        Self::of_type(memory, attribute.oid, attribute.modifier, zone).with_rule(&attribute.name, rule)
    }

    pub fn with_rule(mut self, column: &str, rule: &Rule) -> Result<Self> {
        if let Some(pattern) = &rule.extract {
            let memory = self.column.memory;
            let substring = Function::new(memory, pg_sys::F_SUBSTRING_TEXT_TEXT, [BaseType::TEXT; 2]);
            let pattern = memory.text(pattern);
            // A bad pattern is the caller's mistake, so it must fail before any record is blamed.
            catch(|| Ok(substring.call(pg_sys::DEFAULT_COLLATION_OID, [memory.text(""), pattern]))).map_err(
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
        self.null_if = rule.null_if.clone().unwrap_or_default();
        Ok(self)
    }

    /// `extract` comes before the function, and `format` after it.
    pub fn calling(mut self, callee: Option<Callee<'m>>) -> Self {
        self.callee = callee.map(|callee| {
            let argument = Self::of_type(self.column.memory, callee.argument, -1, self.zone);
            Box::new((callee, Self { extract: self.extract.take(), ..argument }))
        });
        self
    }

    pub fn of_type(memory: &'m Memory, oid: Oid, modifier: i32, zone: Zone) -> Self {
        pg::check_stack_depth();
        let column = Type::new(memory, oid, modifier);
        let date = |precision| Kind::Date(Box::new(Dates::new(memory, precision, zone)));
        let kind = match column.base().oid() {
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Kind::Text(
                usize::try_from(column.modifier()).map_or(usize::MAX, |modifier| modifier - pg_sys::VARHDRSZ),
            ),
            pg_sys::JSONOID | pg_sys::JSONBOID => Kind::Json,
            pg_sys::BOOLOID => Kind::Boolean,
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => Kind::Number,
            pg_sys::NUMERICOID | pg_sys::FLOAT4OID | pg_sys::FLOAT8OID => Kind::Number,
            pg_sys::MONEYOID => Kind::Money(Box::new(Money::new(memory))),
            pg_sys::DATEOID => date(Precision::Date),
            pg_sys::TIMESTAMPOID => date(Precision::Timestamp),
            pg_sys::TIMESTAMPTZOID => date(Precision::Instant),
            _ if column.is_string() => Kind::Text(0),
            _ => match (column.element(), column.shape()) {
                (Some(element), _) => {
                    Kind::Array(element, Box::new(Self::of_type(memory, element, column.modifier(), zone)))
                }
                (_, Some(shape)) => {
                    let parts = shape
                        .attributes
                        .iter()
                        .map(|part| Self::of_type(memory, part.oid, part.modifier, zone))
                        .collect();
                    Kind::Composite(shape, parts)
                }
                _ => Kind::Other,
            },
        };
        Self { column, kind, zone, extract: None, format: None, null_if: Vec::new(), callee: None }
    }

    pub fn is_domain(&self) -> bool {
        self.column.is_domain()
    }

    pub fn has_parts(&self) -> bool {
        matches!(self.kind, Kind::Array(..) | Kind::Composite(..))
    }

    pub fn holds_objects(&self) -> bool {
        matches!(self.kind, Kind::Json | Kind::Composite(..))
    }

    /// A converted value as psql would show it, in the zone that it was read in.
    pub fn show(&self, value: Value) -> String {
        self.zone.apply(|| value.spelled())
    }

    /// `None` is NULL.
    pub fn convert(&self, json: Json) -> Result<Option<Value<'m>>> {
        let memory = self.column.memory;
        let value = match (&self.kind, &self.extract) {
            _ if json.is_null() || json.is_any_of(&self.null_if) => None,
            _ if let Some((callee, argument)) = self.callee.as_deref() => self.call(callee, argument.convert(json)?)?,
            (_, Some((substring, pattern))) => {
                let text = json.text();
                match substring.call(pg_sys::DEFAULT_COLLATION_OID, [memory.text(&text), *pattern]) {
                    Some(part) => self.read(part.str_in(memory))?,
                    None if text.trim().is_empty() => self.read("")?,
                    None => return Err(Error::new(SqlState::INVALID_TEXT, "the extract pattern does not match")),
                }
            }
            (Kind::Json, _) => (json.source() != "\"\"").then(|| self.column.read(&json.storable())),
            (Kind::Array(oid, element), _) if let Some(elements) = json.elements() => {
                Some(array(*oid, element, elements)?)
            }
            (Kind::Composite(shape, parts), _) if let Some(members) = json.members() => {
                pg::check_stack_depth();
                let mut values = Vec::new();
                for (attribute, part) in shape.attributes.iter().zip(parts) {
                    let exact = members.iter().rfind(|(name, _)| *name == attribute.name);
                    let member =
                        exact.or_else(|| members.iter().rfind(|(name, _)| loosely(name) == loosely(&attribute.name)));
                    values.push((attribute.index, part.convert(member.map_or(Json::NULL, |member| member.1))?));
                }
                Some(shape.row(memory, values.into_iter()))
            }
            _ => self.read(&json.text())?,
        };
        self.column.check_domain(value);
        Ok(value)
    }

    fn call(&self, callee: &Callee<'m>, argument: Option<Value<'m>>) -> Result<Option<Value<'m>>> {
        let result = argument.map_or(Ok(None), |argument| callee.apply(argument))?;
        match result {
            None => Ok(None),
            Some(result) if result.base() == self.column.base() && self.column.modifier() < 0 => Ok(Some(result)),
            Some(result) => self.read(&self.show(result)),
        }
    }

    fn read(&self, text: &str) -> Result<Option<Value<'m>>> {
        if let Kind::Text(unchecked) = self.kind {
            return Ok(Some(match self.column.base() {
                BaseType::TEXT => self.column.memory.text(text),
                BaseType::VARCHAR if text.len() < unchecked => self.column.memory.varchar(text),
                _ => self.column.read(text),
            }));
        }
        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }
        Ok(Some(match &self.kind {
            Kind::Date(dates) => return dates.read(&self.column, text, self.format.as_ref()),
            Kind::Boolean if let Ok(flag) = text.parse::<bool>() => flag.into(),
            Kind::Money(money) => money.read(&self.column, &ungrouped(text)?)?,
            Kind::Number => {
                let text = ungrouped(text)?;
                let fitting = || match self.column.base() {
                    BaseType::INT2 => i16::try_from(number::whole(&text)?).ok().map(Value::from),
                    BaseType::INT4 => i32::try_from(number::whole(&text)?).ok().map(Value::from),
                    BaseType::INT8 => number::whole(&text).map(Value::from),
                    _ => None,
                };
                fitting().unwrap_or_else(|| self.column.read(&text))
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

fn array<'m>(oid: Oid, element: &Converter<'m>, mut elements: Vec<Json>) -> Result<Value<'m>> {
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
    Ok(element.column.memory.matrix(oid, &lengths, &values))
}
