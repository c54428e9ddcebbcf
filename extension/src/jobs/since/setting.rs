//! The setting `since`, and what a pass asks for under it.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use pgrx::pg_sys;
use serde_json::{Value, json};

use super::extent::Scale;
use super::mark::{Asked, Mark};
use crate::base::settings::Reader;
use crate::base::sql_text::{literal, quoted};
use crate::pg::clock::{Moment, Zone};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::memory;
use crate::pg::types::Type;
use crate::upsert::convert::Converter;
use crate::upsert::read::json::Json;
use crate::upsert::target::Target;

const LONGEST_LOOKBACK: Duration = Duration::from_hours(100 * 366 * 24);
const TIME_LOOKBACK: i64 = 300_000_000;

pub struct Since {
    pub column: String,
    start: Option<Start>,
    /// As a difference of points. The scale is `None` for a lookback of 0, which suits both times and numbers.
    lookback: Option<(i64, Option<Scale>)>,
    pub full_every: Option<Duration>,
    /// `{since}` reaches the source with no zone.
    pub is_wall_clock: bool,
    /// The source cannot filter, and lists its newest records first.
    pub is_newest_first: bool,
}

/// A mark that the source hands out, and that only it can read.
pub struct Opaque {
    next: Value,
    start: Option<String>,
    pub full_every: Option<Duration>,
    /// A pass may begin with records that the last one had.
    pub overlaps: bool,
}

impl Opaque {
    fn from_members(reader: &mut Reader) -> Result<Self> {
        let next = reader
            .take("next", "the place of the mark, or true", |given| Some(given.clone()).filter(|it| *it != false))?;
        let text = |given: &Value| given.as_str().map(String::from).or(given.as_number().map(ToString::to_string));
        let start = reader.take("start", "a string or a number", text)?;
        let full_every = reader.optional_duration("full_every", Duration::ZERO)?;
        let overlaps = reader.flag("overlaps", false)?;
        reader.require_no_other()?;
        Ok(Self { next: next.unwrap_or_default(), start, full_every, overlaps })
    }

    pub fn resolved(&self) -> Value {
        json!({"next": self.next, "start": self.start})
    }

    pub fn ask(&self, mark: Option<&String>) -> Asked {
        Asked {
            point: None,
            text: mark.or(self.start.as_ref()).cloned(),
            is_incremental: mark.is_some(),
            is_opaque: true,
        }
    }
}

/// What the setting has a job follow.
pub enum Following {
    Column(Since),
    Mark(Opaque),
}

enum Start {
    Time(String),
    Number(i64),
}

impl Following {
    pub fn read(settings: &mut Reader) -> Result<Option<Self>> {
        const FORMS: &str = r#"a column's name, or an object such as {"column": "updated_at", "start": "2024-01-01"}"#;
        let of_column = |given: &Value| Reader::within("since", given, Since::from_members).map(Self::Column);
        let read = |given: &Value| match given {
            Value::String(_) => Some(of_column(&json!({"column": given}))),
            Value::Object(_) if given["next"].is_null() => Some(of_column(given)),
            Value::Object(_) => Some(Reader::within("since", given, Opaque::from_members).map(Self::Mark)),
            _ => None,
        };
        settings.take("since", FORMS, read)?.transpose()
    }
}

impl Since {
    fn from_members(reader: &mut Reader) -> Result<Self> {
        let start = |given: &Value| match given {
            Value::String(text) => year_first::read(text.trim()).map(|date| Start::Time(date.to_string())),
            number => number.as_i64().map(Start::Number),
        };
        let lookback = |given: &Value| match given {
            Value::String(text) => {
                let duration = humantime::parse_duration(text).ok().filter(|it| *it <= LONGEST_LOOKBACK)?;
                Some((duration.as_micros() as i64, Some(Scale::Time)))
            }
            number => number.as_i64().filter(|it| *it >= 0).map(|it| (it, (it > 0).then_some(Scale::Number))),
        };
        let column = reader.text("column")?;
        let start =
            reader.take("start", r#"a date with the year first, such as "2024-01-01", or a whole number"#, start)?;
        let lookback = reader.take("lookback", r#"a duration such as "10min", or a whole number"#, lookback)?;
        let full_every = reader.optional_duration("full_every", Duration::ZERO)?;
        let is_wall_clock = reader.flag("wall_clock", false)?;
        let order =
            reader.parsed("order", r#""newest""#, |given| given.eq_ignore_ascii_case("newest").then_some(()))?;
        reader.require_no_other()?;
        let column = column.ok_or_else(|| {
            Error::invalid("column is missing").hint("Name the column that grows when a record is added or changed, or give next for a mark of the source's own.")
        })?;
        Ok(Self { column, start, lookback, full_every, is_wall_clock, is_newest_first: order.is_some() })
    }

    /// What a mark rests on.
    pub fn resolved(&self) -> Value {
        let start = self.start.as_ref().map(|start| match start {
            Start::Time(text) => json!(text),
            Start::Number(number) => json!(number),
        });
        json!({"column": self.column, "start": start})
    }

    /// The mark less the lookback, and no less than `start`. `zone` is that of values which name none: `{since}` must be
    /// in the same, or it would come back shifted.
    pub fn ask(&self, mark: Option<Mark>, zone: Zone) -> Asked {
        let is_time = mark.map_or(matches!(self.start, Some(Start::Time(_))), |mark| mark.is_time);
        let lookback = self.lookback.map_or(if is_time { TIME_LOOKBACK } else { 1 }, |(points, _)| points);
        let start = self.start.as_ref().map(|start| match start {
            Start::Number(number) => *number,
            Start::Time(text) => memory::scratch(|memory| {
                Moment::from_2000(zone.apply(|| Type::new(memory, pg_sys::TIMESTAMPTZOID, -1).read(text)).since_2000())
                    .0
            }),
        });
        let marked = mark.and_then(|mark| mark.point);
        let point = marked.map(|point| point.saturating_sub(lookback)).max(start);
        let point = point.map(|point| if is_time && self.is_wall_clock { before_repeat(point, zone) } else { point });
        let text =
            point.and_then(|point| if is_time { spell_time(Moment(point), zone) } else { Some(point.to_string()) });
        Asked { point, text, is_incremental: marked.is_some(), is_opaque: false }
    }

    /// Finds the column, and checks the other members against its type.
    pub fn scale(&self, target: &Target) -> Result<(usize, Scale)> {
        let (column, name) = (target.named_in("since", &self.column)?, &self.column);
        let mismatch = |message: String| Error::new(SqlState::DATATYPE_MISMATCH, message);
        let scale = match target.columns[column].attribute.base.oid() {
            pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => Scale::Time,
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID | pg_sys::NUMERICOID | pg_sys::FLOAT8OID => {
                Scale::Number
            }
            _ => {
                return Err(mismatch(format!("column \"{name}\" in since is neither a time nor a number"))
                    .hint("Give it a type such as timestamptz or bigint."));
            }
        };
        let described = &target.columns[column];
        if !described.source.is_field() || described.attribute.is_generated {
            return Err(Error::invalid(format!("column \"{name}\" in since does not come from the records"))
                .hint("Name a column that one of the source's fields feeds."));
        }
        let start =
            self.start.as_ref().map(|start| if matches!(start, Start::Time(_)) { Scale::Time } else { Scale::Number });
        for (member, given) in [("start", start), ("lookback", self.lookback.and_then(|(_, scale)| scale))] {
            let (kind, hint) = match scale {
                _ if given.is_none_or(|given| given == scale) => continue,
                Scale::Time => ("time", r#"Write such as start = "2024-01-01" and lookback = "10min"."#),
                Scale::Number => ("number", "Write such as start = 1000 and lookback = 10, with no quotes."),
            };
            return Err(mismatch(format!("column \"{name}\" in since is a {kind}, and its {member} is not")).hint(hint));
        }
        Ok((column, scale))
    }

    /// The condition that the row `t` is one that a pass from `start` must list. A source may leave out `start` itself.
    pub fn above_start(&self, target: &Target, zone: Zone) -> Result<Option<String>> {
        let column = target.columns[self.scale(target)?.0].attribute;
        let start = match &self.start {
            None => return Ok(None),
            Some(Start::Number(number)) => format!("'{number}'::pg_catalog.int8"),
            Some(Start::Time(text)) => {
                let (reader, text) =
                    (Converter::of_type(target.memory, column.base.oid(), -1, zone.into()), json!(text).to_string());
                let start =
                    reader.convert(Json::well_formed(&text))?.map(|start| Zone::fixed(0).apply(|| start.spelled()));
                format!("{}::{}", literal(&start.unwrap_or_default()), crate::pg::names::of_type(column.base.oid(), -1))
            }
        };
        Ok(Some(format!("t.{} OPERATOR(pg_catalog.>) {start}", quoted(&column.name))))
    }
}

/// The first of two moments that clocks show alike is moved to before both, since the source may take it for the second.
fn before_repeat(point: i64, zone: Zone) -> i64 {
    let set_back_within =
        |span: i64| i64::from(zone.offset_of(Moment(point)) - zone.offset_of(Moment(point + span))) * 1_000_000;
    point - set_back_within(set_back_within(3 * 3_600_000_000).max(0)).max(0)
}

/// As clocks in the zone show it, to the second, with their offset: 2026-01-01T00:00:00+09:00.
pub fn spell_time(moment: Moment, zone: Zone) -> Option<String> {
    let offset = Offset::from_seconds(zone.offset_of(moment) / 60 * 60).ok()?;
    Some(Timestamp::from_second(moment.0.div_euclid(1_000_000)).ok()?.display_with_offset(offset).to_string())
}
