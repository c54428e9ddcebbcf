//! One JSON value, kept as its source text so that numbers keep every digit.

use std::borrow::Cow;

use json_scanner as scanner;
use serde_json::value::RawValue;

const REPLACEMENT: char = '\u{FFFD}';

/// Begins a step that is a whole JSONPath. No name from a rule can have it.
pub const QUERY: char = '\0';

/// The text of a value that is known to be well-formed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Json<'a>(&'a str);

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(raw: &'a RawValue) -> Self {
        Self(raw.get())
    }
}

impl<'a> Json<'a> {
    pub const NULL: Self = Self("null");

    pub fn well_formed(source: &'a str) -> Self {
        Self(source)
    }

    pub fn source(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_any_of(self, spellings: &[String]) -> bool {
        !spellings.is_empty() && {
            let text = self.text();
            spellings.iter().any(|spelling| spelling == text.trim())
        }
    }

    /// A string's contents, or any other value's source.
    pub fn text(self) -> Cow<'a, str> {
        if !self.0.starts_with('"') {
            return Cow::Borrowed(self.0);
        }
        let contents = &self.0[1..self.0.len() - 1];
        if memchr::memchr(b'\\', contents.as_bytes()).is_none() {
            return Cow::Borrowed(contents);
        }
        let text =
            serde_json::from_str::<String>(self.0).ok().filter(|text| memchr::memchr(0, text.as_bytes()).is_none());
        Cow::Owned(text.unwrap_or_else(|| serde_json::from_str(&self.storable()).expect("it has no lone surrogate")))
    }

    /// The source, with U+FFFD for the escapes that PostgreSQL cannot store.
    pub fn storable(self) -> Cow<'a, str> {
        if !self.0.contains("\\u") {
            return Cow::Borrowed(self.0);
        }
        let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
        let (mut storable, mut rest) = (String::with_capacity(self.0.len()), self.0);
        while let Some(start) = rest.find('\\') {
            storable.push_str(&rest[..start]);
            rest = &rest[start..];
            let (length, is_storable) = match unit(rest) {
                Some(0xD800..=0xDBFF) if matches!(unit(&rest[6..]), Some(0xDC00..=0xDFFF)) => (12, true),
                Some(0 | 0xD800..=0xDFFF) => (6, false),
                Some(_) => (6, true),
                None => (2, true),
            };
            if is_storable {
                storable.push_str(&rest[..length]);
            } else {
                storable.push(REPLACEMENT);
            }
            rest = &rest[length..];
        }
        Cow::Owned(storable + rest)
    }

    pub fn elements(self) -> Option<Vec<Self>> {
        Some(scanner::elements(self.0)?.into_iter().map(Self).collect())
    }

    pub fn members(self) -> Option<Vec<(Cow<'a, str>, Self)>> {
        Some(scanner::members(self.0)?.into_iter().map(|(name, value)| (Self(name).text(), Self(value))).collect())
    }

    /// Follows the steps of a JSON Pointer. Below a null everything is null, not absent: the source
    /// has cleared it. In an array, -1 is the last element.
    pub fn descend(self, path: &[String]) -> Option<Self> {
        if let [query] = path
            && let Some(query) = query.strip_prefix(QUERY)
        {
            let query = json_scanner::path::Path::of(query).ok()?;
            let root = self.descend(&query.lead[1..])?;
            // A filter that finds nothing in a list that is there speaks of an empty value, and not of a missing field.
            return query.locate(root.0).first().map_or(Some(Self::NULL), |steps| root.descend(steps));
        }
        path.iter().try_fold(self, |value, step| match value.0.as_bytes()[0] {
            b'n' => Some(value),
            b'[' => {
                let (elements, place) = (value.elements()?, step.parse::<isize>().ok()?);
                let from_end = || elements.len().checked_add_signed(place);
                elements.get(usize::try_from(place).ok().or_else(from_end)?).copied()
            }
            _ => Some(value.members()?.into_iter().rfind(|(name, _)| name == step)?.1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_escaped_string_reads_as_its_utf16_with_replacements() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = [0, 0x22, 0x5C, 0x30, 0x75, 0xAC00, 0xD83D, 0xDE00, 0xDBFF, 0x0A];
        for _ in 0..5000 {
            let units: Vec<u16> = (0..random.usize(..8)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let spell = |&unit: &u16| match unit {
                0x5C if random.bool() => "\\\\".to_owned(),
                0x30 | 0x75 | 0xAC00 if random.bool() => String::from_utf16_lossy(&[unit]),
                _ => format!("\\u{unit:04x}"),
            };
            let source = format!("\"{}\"", units.iter().map(spell).collect::<String>());
            let raw: &RawValue = serde_json::from_str(&source).unwrap();
            assert_eq!(Json::from(raw).text(), String::from_utf16_lossy(&units).replace('\0', "\u{FFFD}"), "{source}");
        }
    }

    #[test]
    fn a_pointer_tells_absent_from_null() {
        let value = Json(r#"{"a": {"b": [1, 2.50]}, "gone": null}"#);
        let at = |path: &str| value.descend(&path.split('/').map(String::from).collect::<Vec<_>>()).map(Json::source);
        assert_eq!(at("a/b/1"), Some("2.50"));
        assert_eq!(["a/b/2", "a/b/-1", "a/b/-3"].map(at), [None, Some("2.50"), None]);
        assert_eq!(at("a/c"), None);
        assert_eq!(at("gone/b"), Some("null"));
    }
}
