//! Walks the members of JSON arrays and objects, and gives each value as its source text. serde_json's
//! `RawValue` would do the same, but reads each value twice.

pub mod path;
pub mod pointer;

use std::ops::Range;

use serde::de::IgnoredAny;

/// Its methods give `None` where the text is not JSON of the expected kind.
pub struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// Fails unless `read` takes all of the text.
    pub fn whole(text: &'a str, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let mut scanner = Self(text);
        read(&mut scanner).filter(|()| scanner.peek().is_none())
    }

    /// The first byte after any spacing.
    pub fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\r' | b'\n', ..] = self.0.as_bytes() {
            self.0 = &self.0[1..];
        }
        self.0.bytes().next()
    }

    /// Passes over `source` if it comes next.
    pub fn skip(&mut self, source: &str) -> Option<()> {
        self.peek()?;
        self.0.strip_prefix(source).map(|rest| self.0 = rest)
    }

    pub fn value(&mut self) -> Option<&'a str> {
        self.peek()?;
        let mut values = serde_json::Deserializer::from_str(self.0).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let value;
        (value, self.0) = self.0.split_at(values.byte_offset());
        Some(value)
    }

    /// A member's name, with its quotes.
    pub fn name(&mut self) -> Option<&'a str> {
        self.value().filter(|name| name.starts_with('"'))
    }

    /// `member` reads one element, or one name, colon and value.
    pub fn each(&mut self, [open, close]: [&str; 2], mut member: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.skip(open)?;
        if self.skip(close).is_some() {
            return Some(());
        }
        loop {
            member(self)?;
            if self.skip(",").is_none() {
                return self.skip(close);
            }
        }
    }
}

/// `None` unless the text is an array.
pub fn elements(text: &str) -> Option<Vec<&str>> {
    let mut elements = Vec::new();
    Scanner::whole(text, |json| json.each(["[", "]"], |json| json.value().map(|value| elements.push(value))))?;
    Some(elements)
}

/// Each name, with its quotes, and its value. `None` unless the text is an object.
pub fn members(text: &str) -> Option<Vec<(&str, &str)>> {
    let mut members = Vec::new();
    Scanner::whole(text, |json| {
        json.each(["{", "}"], |json| {
            let name = json.name()?;
            json.skip(":")?;
            json.value().map(|value| members.push((name, value)))
        })
    })?;
    Some(members)
}

/// Where in `text` a slice of it lies.
pub fn place(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// What is wrong with text that is not JSON.
pub fn fault(text: &str) -> Option<serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).err()
}
