//! Splits a JSON array into records and their fields, in one pass and without copying a value.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::json::Json;
use crate::error::{Error, Result, SqlState};

const MOST_RECORDS: usize = 10_000_000;

#[derive(Default)]
pub struct Records<'a> {
    text: &'a str,
    /// Each distinct field name, in order of first appearance.
    pub fields: Vec<Cow<'a, str>>,
    members: Vec<(usize, Json<'a>)>,
    /// Each record's part of `members`; `None` where the element is not an object.
    spans: Vec<Option<Range<usize>>>,
    sources: OnceCell<Vec<Range<usize>>>,
}

impl<'a> Records<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let text = text.trim_start_matches('\u{FEFF}');
        let parse = |is_wary| {
            let mut parser = Parser { records: Self { text, ..Self::default() }, is_wary, ..Parser::default() };
            // Enough for most pages, which then need no copying. What is not used is never touched.
            parser.records.members.reserve(text.len().min(1 << 26) / 24);
            let mut json = serde_json::Deserializer::from_str(text);
            json.deserialize_seq(Array(&mut parser)).and_then(|()| json.end()).map(|()| parser.records)
        };
        let records = parse(false).or_else(|_| parse(true)).map_err(|error| {
            let detail = if error.is_data() {
                "The text holds another kind of JSON value.".into()
            } else {
                format!("The parser reports: {error}.")
            };
            Error::new(SqlState::INVALID_TEXT, "records is not a valid JSON array")
                .detail(detail)
                .hint(r#"Pass an array of objects, such as [{"id": 1}]."#)
        })?;
        if records.len() > MOST_RECORDS {
            return Err(Error::new(SqlState::PROGRAM_LIMIT, format!("more than {MOST_RECORDS} records in one call"))
                .hint("Pass fewer records at a time."));
        }
        Ok(records)
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The record's values, each with its index in `fields`.
    pub fn members(&self, record: usize) -> Option<&[(usize, Json<'a>)]> {
        self.spans[record].clone().map(|span| &self.members[span])
    }

    /// The whole record. Few calls need one, so they are found by a second pass.
    pub fn source(&self, record: usize) -> Json<'a> {
        let place = |source: &RawValue| {
            let start = source.get().as_ptr().addr() - self.text.as_ptr().addr();
            start..start + source.get().len()
        };
        let sources = || serde_json::from_str::<Vec<&RawValue>>(self.text).expect("parsed once already");
        Json::well_formed(
            &self.text[self.sources.get_or_init(|| sources().into_iter().map(place).collect())[record].clone()],
        )
    }
}

#[derive(Default)]
struct Parser<'a> {
    records: Records<'a>,
    by_name: HashMap<Cow<'a, str>, usize>,
    /// The field last seen at each position. Records mostly list theirs in the same order.
    expected: Vec<(Json<'a>, usize)>,
    /// Looks whether each element is an object before it reads it, which takes twice as long.
    is_wary: bool,
}

impl<'a> Parser<'a> {
    fn field(&mut self, position: usize, name: Json<'a>) -> usize {
        if let Some(&(_, field)) = self.expected.get(position).filter(|(expected, _)| *expected == name) {
            return field;
        }
        let field = *self.by_name.entry(name.text()).or_insert_with_key(|name| {
            self.records.fields.push(name.clone());
            self.records.fields.len() - 1
        });
        match self.expected.get_mut(position) {
            Some(expected) => *expected = (name, field),
            None => self.expected.push((name, field)),
        }
        field
    }
}

struct Array<'p, 'a>(&'p mut Parser<'a>);

impl<'a> Visitor<'a> for Array<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(span) = array.next_element_seed(Record(self.0))? {
            self.0.records.spans.push(span);
            if self.0.records.len() > MOST_RECORDS {
                return IgnoredAny.visit_seq(array).map(drop);
            }
        }
        Ok(())
    }
}

struct Record<'p, 'a>(&'p mut Parser<'a>);

impl<'a> DeserializeSeed<'a> for Record<'_, 'a> {
    type Value = Option<Range<usize>>;

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<Self::Value, D::Error> {
        if !self.0.is_wary {
            return json.deserialize_map(self);
        }
        let element = <&RawValue>::deserialize(json)?;
        if element.get().starts_with('{') { element.deserialize_map(self).map_err(de::Error::custom) } else { Ok(None) }
    }
}

impl<'a> Visitor<'a> for Record<'_, 'a> {
    type Value = Option<Range<usize>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let start = self.0.records.members.len();
        while let Some((name, value)) = object.next_entry::<&RawValue, &RawValue>()? {
            let field = self.0.field(self.0.records.members.len() - start, name.into());
            self.0.records.members.push((field, value.into()));
        }
        Ok(Some(start..self.0.records.members.len()))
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
            if random.bool() {
                text.remove(text.floor_char_boundary(random.usize(..text.len())));
            }
            let (ours, whole) = (Records::parse(&text), serde_json::from_str::<Vec<Value>>(&text));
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
