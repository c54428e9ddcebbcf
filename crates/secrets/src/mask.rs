//! Takes a job's own credentials out of its records. Nothing else in a record is ever changed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::{Captures, NoExpand, Regex};
use serde_json::Value;

use crate::known::spellings;

/// Anything shorter would be found in records by chance.
const SHORTEST: usize = 8;
const MOST_TOKENS: usize = 8;

/// A record that has such a text is more likely to mean it than to echo a password.
fn could_be_words(value: &str) -> bool {
    let is_word = |word: &str| {
        let is_in_one_case = word.chars().skip(1).all(|c| !c.is_uppercase()) || !word.contains(char::is_lowercase);
        word.chars().all(char::is_alphabetic) && is_in_one_case
    };
    value.chars().count() < 20 && value.split(' ').all(is_word)
}

#[derive(Clone)]
struct Credential {
    label: String,
    value: String,
    spellings: Regex,
}

/// Longest first, so that one credential inside another does not break it up.
#[derive(Clone, Default)]
pub struct Mask(RefCell<Vec<Credential>>, RefCell<VecDeque<String>>);

impl Mask {
    pub fn add(&self, label: &str, value: &str) {
        let (mut known, value) = (self.0.borrow_mut(), value.trim());
        if value.len() >= SHORTEST && !could_be_words(value) && known.iter().all(|credential| credential.value != value)
        {
            known.push(Credential { label: label.into(), value: value.into(), spellings: spellings(value) });
            known.sort_by_key(|credential| std::cmp::Reverse(credential.value.len()));
        }
    }

    /// Like `add`, for a token that is replaced now and then. A reply could only echo one of the last few.
    pub fn add_token(&self, label: &str, value: &str) {
        let mut tokens = self.1.borrow_mut();
        if !tokens.iter().any(|known| known == value) {
            self.add(label, value);
            tokens.push_back(value.into());
            let spent = (tokens.len() > MOST_TOKENS).then(|| tokens.pop_front()).flatten();
            self.0.borrow_mut().retain(|credential| Some(&credential.value) != spent.as_ref());
        }
    }

    /// Gives the text without them, and how many it had.
    pub fn hide(&self, text: &str) -> (String, u64) {
        self.0.borrow().iter().fold((text.into(), 0), |(text, count), Credential { label, spellings, .. }| {
            (spellings.replace_all(&text, NoExpand(label)).into(), count + spellings.find_iter(&text).count() as u64)
        })
    }

    /// Changes only values, so the text stays JSON and each field keeps its name. Says how many it found.
    pub fn apply(&self, json: &mut String) -> u64 {
        static TOKEN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"(?<name>\s*:)?|[-\d][-+.\deE]*"#).unwrap());
        let is_in = |text: &str| self.0.borrow().iter().any(|credential| credential.spellings.is_match(text));
        if !is_in(json) {
            return 0;
        }
        let mut total = 0;
        let masked = TOKEN.replace_all(json, |token: &Captures| {
            let source = &token[0];
            if token.name("name").is_some() || !is_in(source) {
                return source.to_owned();
            }
            let (hidden, count) = self.hide(&serde_json::from_str(source).unwrap_or_else(|_| source.to_owned()));
            // Digits that are only a part of a number are there by chance.
            let is_whole = || self.0.borrow().iter().any(|credential| credential.value == source);
            if count == 0 || !source.starts_with('"') && !is_whole() {
                return source.to_owned();
            }
            total += count;
            Value::from(hidden).to_string()
        });
        *json = masked.into();
        total
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_values_that_hold_a_credential_change() {
        let mask = Mask::default();
        [("<k>", "n0t/\"public\""), ("<pin>", "12345678"), ("<short>", "abc")]
            .iter()
            .for_each(|(label, value)| mask.add(label, value));
        let record = |key: &str, pin: Value| json!([{"n0t/\"public\"": format!("{key} {key}"), "pin": pin, "n": 9123456780_u64, "v": "\n0t/\"public\" abc"}]);
        let mut text = record("n0t/\"public\"", json!(12345678)).to_string();
        assert_eq!(mask.apply(&mut text), 3);
        assert_eq!(text, record("<k>", json!("<pin>")).to_string());
    }
}
