//! Splits a JSON array into records and their fields, in one pass and without copying a value.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::TryReserveError;
use std::ops::Range;

use foldhash::HashMap;
use json_scanner::{self as scanner, Scanner};

use super::json::Json;
use crate::pg::error::{Error, Result, SqlState};

const USUAL_FIELDS: usize = 24;
const MOST_RECORDS: usize = 10_000_000;

/// Where a field comes from. Of two that match one column, the earlier kind wins.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Origin {
    Record,
    Nested,
    /// A made-up null field, which clears a column such as `address_city` when `address` is null.
    Cleared,
}

#[derive(Default)]
pub struct Records<'a> {
    text: &'a str,
    /// Each distinct field name, in order of first appearance.
    pub fields: Vec<Cow<'a, str>>,
    /// For each field, where it comes from and whether its members have become fields. Empty unless flattened.
    pub(super) origins: Vec<Origin>,
    pub(super) is_opened: Vec<bool>,
    pub(super) members: Vec<(usize, Json<'a>)>,
    /// Each record's part of `members`; `None` where the element is not an object.
    pub(super) spans: Vec<Option<Range<usize>>>,
    sources: OnceCell<Vec<Range<usize>>>,
    /// The length of the longest value that is an array or an object.
    pub longest_nested: usize,
}

impl<'a> Records<'a> {
    /// Calls `between` before each record.
    pub fn parse(text: &'a str, between: impl Fn()) -> Result<Self> {
        let text = text.trim_start_matches('\u{FEFF}');
        let mut parser = Parser { records: Self { text, ..Self::default() }, ..Parser::default() };
        parser.by_name.reserve(USUAL_FIELDS);
        // Enough for most pages, which then need no copying. What is not used is never touched.
        parser.records.members.try_reserve(text.len().min(1 << 26) / 24).map_err(|_| Error::out_of_memory())?;
        let mut record = |json: &mut Scanner<'a>| {
            between();
            parser.record(json)
        };
        if Scanner::whole(text, |json| json.each(["[", "]"], &mut record)).is_some() {
            return Ok(parser.records);
        }
        if parser.is_out_of_memory {
            return Err(Error::out_of_memory());
        } else if parser.records.len() > MOST_RECORDS {
            return Err(Error::new(SqlState::PROGRAM_LIMIT, format!("more than {MOST_RECORDS} records in one call"))
                .hint("Pass fewer records at a time."));
        }
        let detail = match scanner::fault(text) {
            Some(error) => format!("The parser reports: {error}."),
            None => "The text holds another kind of JSON value.".into(),
        };
        Err(Error::new(SqlState::INVALID_TEXT, "records is not a valid JSON array")
            .detail(detail)
            .hint(r#"Pass an array of objects, such as [{"id": 1}]."#))
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The record's values, each with its index in `fields`.
    pub fn members(&self, record: usize) -> Option<&[(usize, Json<'a>)]> {
        self.spans[record].clone().map(|span| &self.members[span])
    }

    pub fn origin(&self, field: usize) -> Origin {
        self.origins.get(field).copied().unwrap_or(Origin::Record)
    }

    pub fn is_opened(&self, field: usize) -> bool {
        self.is_opened.get(field) == Some(&true)
    }

    /// The whole record. Few calls need one, so they are found by a second pass.
    pub fn source(&self, record: usize) -> Json<'a> {
        let places = self.sources.get_or_init(|| {
            let sources = scanner::elements(self.text).expect("parsed once already");
            sources.into_iter().map(|source| scanner::place(self.text, source)).collect()
        });
        Json::well_formed(&self.text[places[record].clone()])
    }
}

#[derive(Default)]
struct Parser<'a> {
    records: Records<'a>,
    by_name: HashMap<Cow<'a, str>, usize>,
    /// The field last seen at each position. Records mostly list theirs in the same order.
    expected: Vec<(&'a str, usize)>,
    is_out_of_memory: bool,
}

impl<'a> Parser<'a> {
    fn record(&mut self, json: &mut Scanner<'a>) -> Option<()> {
        let start = self.records.members.len();
        let span = if json.peek()? == b'{' {
            json.each(["{", "}"], |json| {
                let field = self.field(self.records.members.len() - start, json)?;
                json.skip(":")?;
                let value = json.value()?;
                if value.starts_with(['[', '{']) {
                    self.records.longest_nested = self.records.longest_nested.max(value.len());
                }
                self.grow(|parser| parser.records.members.try_reserve(1))?;
                self.records.members.push((field, Json::well_formed(value)));
                Some(())
            })?;
            Some(start..self.records.members.len())
        } else {
            json.value().map(|_| None)?
        };
        self.grow(|parser| parser.records.spans.try_reserve(1))?;
        self.records.spans.push(span);
        (self.records.len() <= MOST_RECORDS).then_some(())
    }

    fn grow(&mut self, reserve: impl FnOnce(&mut Self) -> Result<(), TryReserveError>) -> Option<()> {
        self.is_out_of_memory = reserve(self).is_err();
        (!self.is_out_of_memory).then_some(())
    }

    fn field(&mut self, position: usize, json: &mut Scanner<'a>) -> Option<usize> {
        if let Some(&(_, field)) = self.expected.get(position).filter(|(name, _)| json.skip(name).is_some()) {
            return Some(field);
        }
        let name = json.name()?;
        self.grow(|parser| {
            parser.by_name.try_reserve(1).and(parser.records.fields.try_reserve(1)).and(parser.expected.try_reserve(1))
        })?;
        let field = *self.by_name.entry(Json::well_formed(name).text()).or_insert_with_key(|name| {
            self.records.fields.push(name.clone());
            self.records.fields.len() - 1
        });
        match self.expected.get_mut(position) {
            Some(expected) => *expected = (name, field),
            None => self.expected.push((name, field)),
        }
        Some(field)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;

    #[test]
    fn agrees_with_a_whole_parse_on_random_and_damaged_pages() {
        let mut random = fastrand::Rng::with_seed(2);
        let values = [json!(null), json!(7), json!("가\"\\"), json!([1, {"a": 2}]), json!({"b": []})];
        for _ in 0..3000 {
            let mut record = |_| -> Value {
                let member =
                    |_| (["a", "b", "낙찰", "\"q"][random.usize(..4)].to_owned(), values[random.usize(..5)].clone());
                let members: Map<_, _> = (0..3).map(member).collect();
                if random.u8(..8) == 0 { values[random.usize(..4)].clone() } else { members.into() }
            };
            let mut text = serde_json::to_string_pretty(&(0..4).map(&mut record).collect::<Vec<_>>()).unwrap();
            let at = text.floor_char_boundary(random.usize(..text.len()));
            match random.u8(..3) {
                0 => drop(text.remove(at)),
                1 => text.insert(at, random.choice(",:[]{}\"1 \u{c}".chars().collect::<Vec<_>>()).unwrap()),
                _ => {}
            }
            let (ours, whole) = (Records::parse(&text, || {}), serde_json::from_str::<Vec<Value>>(&text));
            assert_eq!(ours.is_ok(), whole.is_ok(), "{text}");
            let (Ok(ours), Ok(whole)) = (ours, whole) else { continue };
            assert_eq!(ours.len(), whole.len());
            for (index, expected) in whole.iter().enumerate() {
                let parse = |json: Json| serde_json::from_str::<Value>(json.source()).unwrap();
                let member = |&(field, value): &(usize, Json)| (ours.fields[field].to_string(), parse(value));
                let members = ours.members(index).map(|members| members.iter().map(member).collect::<Map<_, _>>());
                assert_eq!(members.as_ref(), expected.as_object());
                assert_eq!(&parse(ours.source(index)), expected);
            }
        }
    }
}
