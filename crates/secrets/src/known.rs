//! The values that must reach no output and no table, found however a server spells them back.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Mutex, RwLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{NoExpand, Regex, RegexBuilder};

/// Anything shorter would be found in every message by chance.
pub const SHORTEST: usize = 4;
const MOST_TOKENS: usize = 64;

pub(crate) struct Secret {
    pub label: String,
    pub value: String,
    pub pattern: Regex,
    /// Unlike a host or an account name, it must go to no other origin.
    is_credential: bool,
}

/// Longest first, so that one secret inside another does not break it up.
pub(crate) static SECRETS: RwLock<Vec<Secret>> = RwLock::new(Vec::new());

pub fn escape_url(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Matches the text as it is, percent-encoded once or twice, or escaped for JSON or markup.
fn pattern(text: &str) -> String {
    let spellings = |c: char| {
        let literal = regex::escape(&c.to_string());
        if c.is_ascii_alphanumeric() {
            return literal;
        }
        let encoded: String = c.to_string().bytes().map(|byte| format!("%(?:25)?{byte:02x}")).collect();
        let other = match c {
            '+' | ' ' => r"|[+ ]|%20",
            '&' => "|&amp;",
            '<' | '>' | '"' | '\'' => "|&[a-z]+;",
            _ => "",
        };
        format!(r"(?:(?i:{encoded}|\\u{0:04x}|&#x0*{0:x};|&#0*{0};){other}|\\?{literal})", c as u32)
    };
    text.chars().map(spellings).collect()
}

/// Matches the value however a server spells it back.
pub fn spellings(value: &str) -> Regex {
    let decoded = percent_decode_str(value.trim()).decode_utf8_lossy();
    let either = format!("{}|{}", pattern(value.trim()), pattern(&decoded));
    RegexBuilder::new(&either).size_limit(usize::MAX).build().expect("every character is escaped")
}

pub fn register(label: &str, value: &str, is_credential: bool) {
    let mut secrets = SECRETS.write().unwrap();
    if let Some(known) = secrets.iter_mut().find(|known| known.value == value) {
        known.is_credential |= is_credential;
    } else if value.trim().len() >= SHORTEST {
        secrets.push(Secret { label: label.into(), value: value.into(), pattern: spellings(value), is_credential });
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }
}

/// Like `register`, for a token that is replaced now and then. Only the latest are kept, since the others are spent.
pub fn register_token(label: &str, value: &str) {
    static TOKENS: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
    let mut tokens = TOKENS.lock().unwrap();
    if !SECRETS.read().unwrap().iter().any(|known| known.value == value) {
        tokens.push_back(value.into());
    }
    register(label, value, true);
    let spent = (tokens.len() > MOST_TOKENS).then(|| tokens.pop_front()).flatten();
    SECRETS.write().unwrap().retain(|known| Some(&known.value) != spent.as_ref());
}

pub fn scrub(text: &str) -> String {
    let mut text = text.replace('\0', "\u{FFFD}");
    for secret in SECRETS.read().unwrap().iter() {
        if let Cow::Owned(changed) = secret.pattern.replace_all(&text, NoExpand(&secret.label)) {
            text = changed;
        }
    }
    text
}

pub fn holds_credential(text: &str) -> bool {
    SECRETS.read().unwrap().iter().any(|secret| secret.is_credential && secret.pattern.is_match(text))
}
