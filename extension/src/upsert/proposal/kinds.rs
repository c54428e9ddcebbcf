//! The type that keeps a value as it is, and a narrower one that may have been meant.

use pgrx::pg_sys;

use crate::pg::Oid;
use crate::upsert::convert::habits::Habit;
use crate::upsert::convert::number;
use crate::upsert::read::json::Json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Boolean,
    Bigint,
    Numeric,
    Date,
    Timestamptz,
    Jsonb,
    Uuid,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    pub safe: Kind,
    /// A tighter type, which could change how a value is spelled, as `bigint` drops the leading 0 of a postcode.
    pub narrow: Kind,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.described().0
    }

    pub fn oid(self) -> Oid {
        self.described().1
    }

    fn described(self) -> (&'static str, Oid) {
        match self {
            Self::Boolean => ("boolean", pg_sys::BOOLOID),
            Self::Bigint => ("bigint", pg_sys::INT8OID),
            Self::Numeric => ("numeric", pg_sys::NUMERICOID),
            Self::Date => ("date", pg_sys::DATEOID),
            Self::Timestamptz => ("timestamptz", pg_sys::TIMESTAMPTZOID),
            Self::Jsonb => ("jsonb", pg_sys::JSONBOID),
            Self::Uuid => ("uuid", pg_sys::UUIDOID),
            Self::Text => ("text", pg_sys::TEXTOID),
        }
    }

    /// What a JSON Schema says of a value. `None` if it leaves that open.
    pub fn declared(schema: &serde_json::Value) -> Option<Self> {
        if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            return choices.iter().filter_map(Self::declared).reduce(Self::join);
        }
        let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let kind = |name: &serde_json::Value| {
            Some(match (name.as_str()?, schema["format"].as_str().unwrap_or_default()) {
                ("boolean", _) => Self::Boolean,
                ("integer", _) => Self::Bigint,
                ("number", _) if schema["airbyte_type"] == "integer" => Self::Bigint,
                ("number", _) | ("string", "singer.decimal") => Self::Numeric,
                ("string", "date") => Self::Date,
                ("string", "date-time") => Self::Timestamptz,
                ("string", "uuid") => Self::Uuid,
                ("string", _) => Self::Text,
                ("object" | "array", _) => Self::Jsonb,
                _ => return None,
            })
        };
        types.iter().filter_map(kind).reduce(Self::join)
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Bigint | Self::Numeric, Self::Bigint | Self::Numeric) => Self::Numeric,
            (Self::Jsonb, _) | (_, Self::Jsonb) => Self::Jsonb,
            _ => Self::Text,
        }
    }

    fn of_number(text: &str) -> Self {
        if text.parse::<i64>().is_ok() { Self::Bigint } else { Self::Numeric }
    }
}

impl Guess {
    pub fn exactly(kind: Kind) -> Self {
        Self { safe: kind, narrow: kind }
    }

    /// `None` for a value that says nothing.
    pub fn of(value: Json) -> Option<Self> {
        Some(match value.source().as_bytes() {
            b"null" | b"\"\"" => return None,
            [b't' | b'f', ..] => Self::exactly(Kind::Boolean),
            [b'[' | b'{', ..] => Self::exactly(Kind::Jsonb),
            [b'"', ..] => Self::of_text(&value.text()),
            _ => Self::exactly(Kind::of_number(value.source())),
        })
    }

    fn of_text(text: &str) -> Self {
        let shape: String = text.chars().take(40).map(|c| if c.is_ascii_digit() { '9' } else { c }).collect();
        if shape == "9999-99-99" {
            return Self::exactly(Kind::Date);
        } else if is_iso_time(&shape) && !text.contains(":60") && &text[11..13] != "24" {
            return Self::exactly(Kind::Timestamptz);
        }
        let number = number::plain(text, Habit::Point).map(|it| it.text).filter(|_| is_decimal(&text.replace(',', "")));
        let narrow = match (year_first::read(text).filter(|date| (1900..2200).contains(&date.year)), number) {
            (Some(date), _) if date.time.is_empty() => Kind::Date,
            (Some(_), _) => Kind::Timestamptz,
            (None, Some(number)) => Kind::of_number(&number),
            (None, None) if matches!(text, "true" | "false") => Kind::Boolean,
            (None, None) => Kind::Text,
        };
        Self { safe: Kind::Text, narrow }
    }

    pub fn join(self, other: Self) -> Self {
        Self { safe: self.safe.join(other.safe), narrow: self.narrow.join(other.narrow) }
    }
}

fn is_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    unsigned.splitn(2, '.').all(|part| !part.is_empty() && year_first::digits(part).1.is_empty())
}

/// `shape` has a 9 for each digit. Seconds may have up to six decimals, which is all that PostgreSQL keeps.
fn is_iso_time(shape: &str) -> bool {
    let Some(rest) = ["9999-99-99 99:99", "9999-99-99T99:99"].iter().find_map(|start| shape.strip_prefix(start)) else {
        return false;
    };
    let (seconds, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    ":99.999999".starts_with(seconds)
        && matches!(zone.replace('-', "+").as_str(), "" | "Z" | "+99" | "+9999" | "+99:99")
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    #[test]
    fn only_a_json_number_is_a_number() {
        for (source, safe, narrow) in [
            (r#""90210""#, Text, Bigint),
            (r#""+821012345678""#, Text, Bigint),
            (r#""26,400,000""#, Text, Bigint),
            (r#""99.697""#, Text, Numeric),
            (r#""1,5""#, Text, Text),
            ("123", Bigint, Bigint),
            ("12345678901234567890", Numeric, Numeric),
            (r#""20260427""#, Text, Date),
            (r#""2026-04-27""#, Date, Date),
            (r#""2026-08-27 13:00:00""#, Timestamptz, Timestamptz),
            (r#""2026-08-27T13:00:00.1234567Z""#, Text, Timestamptz),
        ] {
            assert_eq!(Guess::of(Json::well_formed(source)), Some(Guess { safe, narrow }), "{source}");
        }
        assert_eq!(Guess::of(Json::well_formed(r#""""#)), None);
    }
}
