//! A JSON value to a value of a column's type. Bad input is an `Err`, or an error raised by the
//! type's own input function.

pub mod call;
mod date;
mod date_format;
pub mod date_text;
mod digest;
pub mod habits;
mod money;
pub mod number;
mod numbers;
pub mod repeats;
pub mod rows;
pub mod signs;
mod zone_names;

use std::borrow::Cow;
use std::cell::Cell;

use pgrx::pg_sys;

use self::call::Callee;
use self::date::{Dates, Precision};
use self::date_format::Format;
use self::habits::{Habit, Holds};
use self::numbers::Numbers;
use crate::pg::catch::catch;
use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result, SqlState, excerpt};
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
    Number(Box<Numbers<'m>>),
    /// These two have one for each of `Zones::each`.
    Date(Vec<Dates<'m>>),
    Time(Vec<Dates<'m>>),
    Array(Oid, Box<Converter<'m>>),
    Composite(Shape<'m>, Vec<Converter<'m>>),
    Other,
}

/// The zone of values that name none.
#[derive(Clone, Copy)]
pub struct Zones {
    pub own: Zone,
    /// The session's, where that is another and nobody has chosen. A value must then be the same in both.
    pub rival: Option<Zone>,
}

impl From<Zone> for Zones {
    fn from(own: Zone) -> Self {
        Self { own, rival: None }
    }
}

impl Zones {
    fn each(self) -> impl Iterator<Item = Zone> {
        std::iter::once(self.own).chain(self.rival)
    }
}

pub struct Converter<'m> {
    column: Type<'m>,
    kind: Kind<'m>,
    zones: Zones,
    /// For numbers and dates. Under `infer` it is `None` until the values have shown it.
    pub habit: Cell<Option<Habit>>,
    /// Two keys must not become one.
    pub is_key: bool,
    extract: Option<(Function<'m, 2>, Value<'m>)>,
    format: Option<Format>,
    null_if: Vec<String>,
    /// With what makes its argument.
    callee: Option<Box<(Callee<'m>, Converter<'m>)>>,
}

impl<'m> Converter<'m> {
    pub fn new(memory: &'m Memory, attribute: &Attribute, rule: &Rule, zones: Zones) -> Result<Self> {
        Self::of_type(memory, attribute.oid, attribute.modifier, zones).with_rule(&attribute.name, rule)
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
        rule.decimal_mark.inspect(|&mark| self.set_decimal_mark(mark));
        Ok(self)
    }

    fn set_decimal_mark(&self, mark: Habit) {
        match &self.kind {
            Kind::Number(_) => self.habit.set(Some(mark)),
            Kind::Array(_, element) => element.set_decimal_mark(mark),
            Kind::Composite(_, parts) => parts.iter().for_each(|part| part.set_decimal_mark(mark)),
            _ => {}
        }
    }

    /// What it holds, if its values could show how they are written.
    pub fn holds(&self) -> Option<Holds> {
        match &self.kind {
            _ if self.callee.is_some() || self.format.is_some() => None,
            Kind::Number(_) => Some(Numbers::holds(&self.column)),
            Kind::Date(_) => Some(Holds::Dates),
            _ => None,
        }
    }

    /// The text that a string would be read from. A JSON number has a point, whatever the habit.
    pub fn written<'j>(&self, json: Json<'j>) -> Option<Cow<'j, str>> {
        let text = Some(json).filter(|json| json.source().starts_with('"') && !json.is_any_of(&self.null_if))?.text();
        if self.extract.is_some() { self.extracted(&text).map(|part| part.to_owned().into()) } else { Some(text) }
    }

    fn extracted(&self, text: &str) -> Option<&'m str> {
        let ((substring, pattern), memory) = (self.extract.as_ref()?, self.column.memory);
        substring.call(pg_sys::DEFAULT_COLLATION_OID, [memory.text(text), *pattern]).map(|part| part.str_in(memory))
    }

    /// For a value that it has refused with no hint of its own.
    pub fn advice(&self, json: Json) -> Option<String> {
        let text = json.text();
        let is_word = !text.contains(|c: char| c.is_ascii_digit()) || text.starts_with('#');
        match self.kind {
            _ if !json.source().starts_with('"') || self.callee.is_some() => None,
            Kind::Number(_) | Kind::Date(_) | Kind::Time(_) | Kind::Boolean if is_word => {
                Some(format!("If it stands for no value, set null_if = [{}].", serde_json::json!(excerpt(text.trim()))))
            }
            Kind::Number(_) if self.extract.is_none() && number::plain(text.trim(), Habit::Point).is_none() => {
                Some(r"To take the number out of it, give the column's rule extract = '-?\d[\d.,]*'.".into())
            }
            _ => None,
        }
    }

    /// `extract` comes before the function, and `format` after it.
    pub fn calling(mut self, callee: Option<Callee<'m>>) -> Self {
        self.callee = callee.map(|callee| {
            let argument = Self::of_type(self.column.memory, callee.argument, -1, self.zones);
            self.habit.get().inspect(|&mark| argument.set_decimal_mark(mark));
            Box::new((callee, Self { extract: self.extract.take(), ..argument }))
        });
        self
    }

    pub fn of_type(memory: &'m Memory, oid: Oid, modifier: i32, zones: Zones) -> Self {
        pg::check_stack_depth();
        let column = Type::new(memory, oid, modifier);
        let dates = |precision| zones.each().map(|zone| Dates::new(memory, precision, zone)).collect();
        let kind = match column.base().oid() {
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Kind::Text(
                usize::try_from(column.modifier()).map_or(usize::MAX, |modifier| modifier - pg_sys::VARHDRSZ),
            ),
            pg_sys::JSONOID | pg_sys::JSONBOID => Kind::Json,
            pg_sys::BOOLOID => Kind::Boolean,
            pg_sys::INT2OID
            | pg_sys::INT4OID
            | pg_sys::INT8OID
            | pg_sys::NUMERICOID
            | pg_sys::FLOAT4OID
            | pg_sys::FLOAT8OID
            | pg_sys::MONEYOID => Kind::Number(Box::new(Numbers::new(&column))),
            pg_sys::DATEOID => Kind::Date(dates(Precision::Date)),
            pg_sys::TIMESTAMPOID => Kind::Date(dates(Precision::Timestamp)),
            pg_sys::TIMESTAMPTZOID => Kind::Date(dates(Precision::Instant)),
            pg_sys::TIMEOID => Kind::Time(dates(Precision::Timestamp)),
            _ if column.is_string() => Kind::Text(0),
            _ => match (column.element(), column.shape()) {
                (Some(element), _) => {
                    Kind::Array(element, Box::new(Self::of_type(memory, element, column.modifier(), zones)))
                }
                (_, Some(shape)) => {
                    let parts = shape
                        .attributes
                        .iter()
                        .map(|part| Self::of_type(memory, part.oid, part.modifier, zones))
                        .collect();
                    Kind::Composite(shape, parts)
                }
                _ => Kind::Other,
            },
        };
        let habit = matches!(kind, Kind::Number(_)).then_some(Habit::Point).into();
        Self {
            column,
            kind,
            zones,
            habit,
            is_key: false,
            extract: None,
            format: None,
            null_if: Vec::new(),
            callee: None,
        }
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
        self.zones.own.apply(|| value.spelled())
    }

    /// `None` is NULL.
    pub fn convert(&self, json: Json) -> Result<Option<Value<'m>>> {
        let (memory, is_string) = (self.column.memory, json.source().starts_with('"'));
        let value = match (&self.kind, &self.extract) {
            _ if json.is_null() || json.is_any_of(&self.null_if) => None,
            _ if let Some((callee, argument)) = self.callee.as_deref() => self.call(callee, argument.convert(json)?)?,
            (_, Some(_)) => match self.extracted(&json.text()) {
                Some(part) => self.read(part, is_string)?,
                None if json.text().trim().is_empty() => self.read("", is_string)?,
                None => return Err(Error::new(SqlState::INVALID_TEXT, "the extract pattern does not match")),
            },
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
            _ => self.read(&json.text(), is_string)?,
        };
        self.column.check_domain(value);
        Ok(value)
    }

    fn call(&self, callee: &Callee<'m>, argument: Option<Value<'m>>) -> Result<Option<Value<'m>>> {
        let result = argument.map_or(Ok(None), |argument| callee.apply(argument))?;
        match result {
            None => Ok(None),
            Some(result) if result.base() == self.column.base() && self.column.modifier() < 0 => Ok(Some(result)),
            Some(result) => self.read(&self.show(result), matches!(result.base(), BaseType::TEXT | BaseType::VARCHAR)),
        }
    }

    fn read(&self, text: &str, is_string: bool) -> Result<Option<Value<'m>>> {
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
        let (column, habit) = (&self.column, self.habit.get());
        match &self.kind {
            Kind::Boolean if let Ok(flag) = text.parse::<bool>() => Ok(Some(flag.into())),
            Kind::Number(numbers) => {
                numbers.read(column, text, if is_string { habit } else { Some(Habit::Point) }, self.is_key).map(Some)
            }
            Kind::Date(_) | Kind::Time(_) if self.is_key && has_digits_past(text, column.modifier()) => {
                Err(rounded_key())
            }
            Kind::Date(dates) => {
                // One that goes against its column is left as it is, and so is bad.
                let spelled = habit.and_then(|habit| Some((date_text::YearLast::read(text)?, habit)));
                let fitting = spelled.filter(|(date, habit)| date.habit().is_none_or(|own| own == *habit));
                let respelled = fitting.map(|(date, habit)| date.with_year_first(habit));
                let text = respelled.as_deref().unwrap_or(text);
                let Some(exact) = agreed(dates.iter().map(|it| it.read(column, text, self.format.as_ref())))? else {
                    return Ok(None);
                };
                let stored = dates[0].rounded(column, exact);
                if self.is_key && !stored.is_some_and(|stored| stored.is_identical(exact)) {
                    return Err(rounded_key());
                }
                Ok(stored)
            }
            Kind::Time(dates) => agreed(dates.iter().map(|it| it.time_of_day(column, text).map(Some))),
            // A range, a `timetz` or an array literal may hold times too.
            _ => agreed(self.zones.each().map(|zone| Ok(Some(zone.apply(|| column.read(text)))))),
        }
    }
}

/// Of a value's readings in each zone.
fn agreed<'m>(mut readings: impl Iterator<Item = Result<Option<Value<'m>>>>) -> Result<Option<Value<'m>>> {
    let own = readings.next().expect("there is a zone")?;
    match own.zip(readings.next()) {
        Some((own, rival)) if !matches!(rival, Ok(Some(rival)) if rival.is_identical(own)) => {
            Err(Error::new(SqlState::INVALID_DATETIME, "it depends on the zone, and the session's is not UTC")
                .hint(r#"Set time_zone to the source's, such as time_zone = "UTC"."#))
        }
        _ => Ok(own),
    }
}

fn rounded_key() -> Error {
    Error::new(SqlState::INVALID_TEXT, "its column would round it, so it could take another record's key")
        .hint("Give the key a type that keeps every digit, such as numeric or text.")
}

/// Whether a time has a finer fraction of a second than a column with that modifier keeps.
fn has_digits_past(text: &str, modifier: i32) -> bool {
    let fraction = text.split_once(':').and_then(|(_, time)| time.split_once('.')).map_or("", |it| it.1);
    year_first::digits(fraction).0.trim_end_matches('0').len() > usize::try_from(modifier).unwrap_or(6)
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
