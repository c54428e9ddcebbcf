//! The records of a page, as they go to the database.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::json::array;

/// A JSON array.
pub struct Records {
    pub text: String,
    pub count: u64,
    /// False where the reply had nothing in place of a list, which is not the same as an empty one.
    pub is_list: bool,
    /// The HTML fields that no record has.
    pub unfilled: Vec<String>,
}

impl Records {
    pub fn new<S: AsRef<str>>(records: &[S]) -> Self {
        Self { text: array(records), count: records.len() as u64, is_list: true, unfilled: Vec::new() }
    }

    pub fn none() -> Self {
        Self::new::<&str>(&[])
    }

    pub fn no_list() -> Self {
        Self { is_list: false, ..Self::none() }
    }

    /// As the database takes it, which makes its own judgement of a reply with no list.
    pub fn as_seen(&self) -> &str {
        if self.is_list { &self.text } else { "null" }
    }

    pub fn append(&mut self, more: &Self) {
        self.is_list |= more.count > 0;
        if more.count > 0 {
            self.text.pop();
            self.text += if self.count > 0 { "," } else { "" };
            self.text += &more.text[1..];
            self.count += more.count;
        }
    }

    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.text.hash(&mut hasher);
        hasher.finish()
    }
}
