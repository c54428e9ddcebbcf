//! Text that is stored or shown without its secrets, and can get them back.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::known::{SECRETS, Secret, escape_url};

/// A text with its secrets taken out, to be put back later. The gaps are kept apart from the text, so that a server
/// cannot get a secret filled in by sending its label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sealed(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    Text(String),
    Gap { secret: String, encoded: bool, check: Option<u16> },
}

impl Secret {
    /// A short digest that tells apart secrets with the same label. It is too short to give a secret away.
    fn check(&self) -> u16 {
        let digest = Sha256::digest(&self.value);
        u16::from_le_bytes([digest[0], digest[1]])
    }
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
            pieces.push(Piece::Gap {
                secret: secret.label.clone(),
                encoded: found.as_str() != secret.value,
                check: Some(secret.check()),
            });
            rest = &rest[found.end()..];
        }
        pieces.push(Piece::Text(rest.into()));
        Self(pieces)
    }

    /// As one word for a shell. A secret from the environment is read from there, and any other is left as its label.
    pub fn for_shell(&self) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let spell = |piece: &Piece| match piece {
            Piece::Text(text) if text.is_empty() && self.0.len() > 1 => String::new(),
            Piece::Gap { secret, .. } if secret.starts_with('$') => format!("\"{secret}\""),
            Piece::Text(text) | Piece::Gap { secret: text, .. } => quoted(text),
        };
        self.0.iter().map(spell).collect()
    }

    /// `None` if a secret is no longer known.
    pub fn open(&self) -> Option<String> {
        let secrets = SECRETS.read().unwrap();
        let spell = |piece: &Piece| match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Gap { secret, encoded, check } => {
                let named: Vec<_> = secrets.iter().filter(|known| known.label == *secret).collect();
                // If only one secret has the label, it is used even if its value has changed since the sealing.
                let value = &named.iter().find(|known| named.len() == 1 || Some(known.check()) == *check)?.value;
                Some(if *encoded { escape_url(&percent_decode_str(value).decode_utf8_lossy()) } else { value.clone() })
            }
        };
        self.0.iter().map(spell).collect()
    }
}

/// Begins a text that `seal` has had to change.
const SEALED: &str = "sealed:";

/// A value of the source's as it may be stored. Most have no secret, and stay as they are.
pub fn seal(text: &str) -> String {
    match Sealed::new(text) {
        Sealed(pieces) if pieces.len() == 1 && !text.starts_with(SEALED) && !text.contains('\0') => text.into(),
        sealed => format!("{SEALED}{}", serde_json::to_string(&sealed).expect("plain data")),
    }
}

/// `None` if a secret is no longer known.
pub fn unseal(stored: &str) -> Option<String> {
    stored
        .strip_prefix(SEALED)
        .map_or(Some(stored.into()), |sealed| serde_json::from_str::<Sealed>(sealed).ok()?.open())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::known::{register, scrub};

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
            assert_eq!([unseal(&seal(&link)), unseal(&seal(&seal(&link)))], [Some(link.clone()), Some(seal(&link))]);
            assert_eq!(serde_json::from_str::<Sealed>(&sealed).unwrap().open(), Some(link));
        }
    }
}
