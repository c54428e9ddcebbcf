//! The values that must reach no output and no table, found however a server spells them back.

use std::borrow::Cow;
use std::sync::{LazyLock, RwLock};

use percent_encoding::percent_decode_str;
use regex::{NoExpand, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::base::urls::escape_url;

/// Anything shorter would be found in every message by chance.
const SHORTEST: usize = 4;
const SHORTEST_IN_RECORDS: usize = 8;

struct Secret {
    label: String,
    value: String,
    pattern: Regex,
    /// Unlike a host or an account name, it is never a legitimate part of a record.
    is_credential: bool,
}

/// Longest first, so that one secret inside another does not break it up.
static SECRETS: RwLock<Vec<Secret>> = RwLock::new(Vec::new());

pub fn names_a_credential(name: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i)(key|token|secret|password|passwd|pass|auth|authorization|credentials?|cookie|signature)$")
            .unwrap()
    });
    WORDS.is_match(name)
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

pub fn register(label: &str, value: &str, is_credential: bool) {
    let mut secrets = SECRETS.write().unwrap();
    if let Some(known) = secrets.iter_mut().find(|known| known.value == value) {
        known.is_credential |= is_credential;
    } else if value.trim().len() >= SHORTEST {
        let decoded = percent_decode_str(value.trim()).decode_utf8_lossy();
        let either = format!("{}|{}", pattern(value.trim()), pattern(&decoded));
        let pattern = RegexBuilder::new(&either).size_limit(usize::MAX).build().expect("every character is escaped");
        secrets.push(Secret { label: label.into(), value: value.into(), pattern, is_credential });
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }
}

fn replace(mut text: String, applies: impl Fn(&Secret) -> bool) -> String {
    for secret in SECRETS.read().unwrap().iter().filter(|secret| applies(secret)) {
        if let Cow::Owned(changed) = secret.pattern.replace_all(&text, NoExpand(&secret.label)) {
            text = changed;
        }
    }
    text
}

pub fn scrub(text: &str) -> String {
    replace(text.replace('\0', "\u{FFFD}"), |_| true)
}

pub fn scrub_records(records: String) -> String {
    replace(records, |secret| secret.is_credential && secret.value.len() >= SHORTEST_IN_RECORDS)
}

pub fn holds_credential(text: &str) -> bool {
    SECRETS.read().unwrap().iter().any(|secret| secret.is_credential && secret.pattern.is_match(text))
}

/// A text with its secrets taken out, to be put back later. No text of a server's can pass for a gap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sealed(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    Text(String),
    Gap { secret: String, encoded: bool },
}

impl Sealed {
    pub fn new(text: &str) -> Self {
        let (secrets, mut pieces, mut rest) = (SECRETS.read().unwrap(), Vec::new(), text);
        while let Some((found, secret)) = secrets
            .iter()
            .filter_map(|secret| Some((secret.pattern.find(rest)?, secret)))
            .min_by_key(|(found, _)| found.start())
        {
            pieces.push(Piece::Text(rest[..found.start()].into()));
            pieces.push(Piece::Gap { secret: secret.label.clone(), encoded: found.as_str() != secret.value });
            rest = &rest[found.end()..];
        }
        pieces.push(Piece::Text(rest.into()));
        Self(pieces)
    }

    /// `None` if a secret is no longer known.
    pub fn open(&self) -> Option<String> {
        let secrets = SECRETS.read().unwrap();
        let spell = |piece: &Piece| match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Gap { secret, encoded } => {
                let value = &secrets.iter().find(|known| known.label == *secret)?.value;
                Some(if *encoded { escape_url(&percent_decode_str(value).decode_utf8_lossy()) } else { value.clone() })
            }
        };
        self.0.iter().map(spell).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_any_spelling_and_a_sealed_link_opens_again() {
        let mut random = fastrand::Rng::with_seed(11);
        for round in 0..60 {
            let tail: String =
                (0..8).map(|_| random.choice("aZ9+/=&\"\\ 가$.".chars().collect::<Vec<_>>()).unwrap()).collect();
            let (label, value) = (format!("${{K{round}}}"), format!("Canary{round}x{tail}z"));
            register(&label, &value, true);
            let (json, encoded) = (serde_json::to_string(&value).unwrap().replace('/', "\\/"), escape_url(&value));
            let form: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
            for spelling in [&value, &json[1..json.len() - 1], &encoded, &escape_url(&encoded), &form] {
                assert_eq!(scrub(&format!("<{spelling}>")), format!("<{label}>"));
            }
            let link = format!("/next?key={encoded}&echo={label}");
            let sealed = serde_json::to_string(&Sealed::new(&link)).unwrap();
            assert!(!sealed.contains("Canary"));
            assert_eq!(serde_json::from_str::<Sealed>(&sealed).unwrap().open(), Some(link));
        }
    }
}
