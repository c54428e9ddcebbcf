//! Which values of a configuration are secrets, and which of those are credentials.

use std::sync::LazyLock;

use envelope::loosely;
use regex::Regex;

use super::template::{Place, Template, environment};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Secrecy {
    /// It is kept out of messages, such as a host from the environment.
    Private,
    /// It may be a credential, as a `projectKey` may, so it also goes to no other origin.
    MaybeCredential,
    /// It is masked in records too.
    Credential,
}

pub struct Secret {
    pub label: String,
    pub value: String,
    pub secrecy: Secrecy,
}

fn has_letters_and_digits(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.contains(|c: char| c.is_ascii_alphabetic())
}

pub(super) fn looks_generated(value: &str) -> bool {
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= 20 && has_letters_and_digits(run) && !run.starts_with("0x"))
}

/// Whether it is the name of something that records may well refer to.
fn names_an_id(name: &str) -> bool {
    let (name, words) = (loosely(name), "id tenant account org organization project workspace team shop store user");
    words.split(' ').any(|word| name.ends_with(word)) && !name.ends_with("appid")
}

impl Secrecy {
    /// Keeping a value out of the file speaks for a credential, where the name alone leaves doubt.
    fn from_environment(name: &str, value: &str) -> Self {
        let name = loosely(name);
        let names_a_key = ["key", "appid", "licence", "license"].iter().any(|word| name.ends_with(word));
        let is_long_key = names_a_key && value.len() >= 20 && has_letters_and_digits(value);
        let is_credential = name == "key" || name.ends_with("token") || is_long_key;
        if is_credential { Self::Credential } else { Self::of(&name) }
    }

    /// Of a value in the parameter or the variable of that name.
    pub(super) fn of(name: &str) -> Self {
        static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(concat!(
                "(api|access|service|secret|auth|app|application|client|private|subscription|consumer|developer|master",
                "|admin|security|session)(key|token)$|(^|^x.+|bearer|refresh|user|bot|personal|srf|^id)token$",
                "|(secret|password|passwd|passphrase|pwd|jwt|authorization|credentials?|cookie)$",
                "|^x?(o?auth|pass|sig|signature)$"
            ))
            .unwrap()
        });
        let name = loosely(name);
        if CREDENTIAL.is_match(&name) {
            Self::Credential
        } else if ["key", "token", "pass", "auth", "signature"].iter().any(|word| name.ends_with(word)) {
            Self::MaybeCredential
        } else {
            Self::Private
        }
    }
}

impl Secret {
    pub fn of_variable(name: &str, value: String) -> Self {
        Self { label: format!("${{{name}}}"), secrecy: Secrecy::from_environment(name, &value), value }
    }

    /// A bare `key` is as often a record's as an account's, and only the second kind is long.
    fn in_parameter(name: &str, value: &str) -> Self {
        let is_long_key = loosely(name) == "key" && value.len() >= 16;
        let secrecy = if is_long_key { Secrecy::Credential } else { Secrecy::of(name) };
        Self { label: format!("<{name}>"), value: value.into(), secrecy }
    }

    pub fn register(&self) {
        secrets::register(&self.label, &self.value, self.secrecy >= Secrecy::MaybeCredential);
    }
}

/// Whether a parameter, as the file spells it, plainly holds one.
pub fn is_credential(name: &str, spelled: &str) -> bool {
    Secret::in_parameter(name, spelled).secrecy == Secrecy::Credential
        || loosely(name) == "key" && spelled.contains("${")
}

/// Whether a value under this name is best not shown, although no configuration has it. A cursor is no secret.
pub fn is_sensitive(name: &str) -> bool {
    let pages = ["page", "cursor", "continuation", "next", "sort"].iter().any(|word| loosely(name).contains(word));
    Secrecy::of(name) >= if pages { Secrecy::Credential } else { Secrecy::MaybeCredential }
}

/// The secrets in the template of a parameter. A variable that is not set has none.
pub fn find(parameter: &str, template: &Template) -> Vec<Secret> {
    static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"([\w-]+)["']?\s*[=:]\s*["']?$"#).unwrap());
    let mut found = Vec::new();
    for name in template.environment_names() {
        let mut secret = Secret::of_variable(name, environment(name).unwrap_or_default());
        let before = template.source.split(&secret.label).next().unwrap_or_default();
        let assigned = ASSIGNED.captures(before).map(|name| name[1].to_owned());
        for place in assigned.as_deref().into_iter().chain([parameter]) {
            secret.secrecy = secret.secrecy.max(Secrecy::from_environment(place, &secret.value));
        }
        // What stands in a path names a resource.
        let place = assigned.as_deref().unwrap_or(parameter);
        let is_sent = !["url", "file", "database", "scope"].contains(&place);
        if is_sent && looks_generated(&secret.value) && !names_an_id(name) && !names_an_id(place) {
            secret.secrecy = Secrecy::Credential;
        }
        found.push(secret);
    }
    let mut written = Vec::new();
    if let Some(value) = template.expand(Place::Value).ok().filter(|_| !template.source.contains("${")) {
        written.push(Secret::in_parameter(parameter, &value));
        let option = value.strip_prefix("--").and_then(|option| option.split_once('='));
        written.extend(option.map(|(name, value)| Secret::in_parameter(name, value)));
        // A server may quote a token without the "Bearer" before it.
        let token = value.split_once(' ').filter(|_| loosely(parameter).ends_with("authorization"));
        written.extend(token.map(|(_, token)| Secret::in_parameter(parameter, token)));
    }
    let spelled = template.expand(Place::Url).unwrap_or_else(|_| template.source.clone());
    if let Some(url) = url::Url::parse(&spelled).ok().filter(|_| parameter != "database") {
        written.extend(url.password().map(|password| Secret::in_parameter("password", password)));
        let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        written.extend(
            pairs.filter(|(_, value)| !value.contains('{')).map(|(key, value)| Secret::in_parameter(key, value)),
        );
    }
    found.extend(written.into_iter().filter(|secret| secret.secrecy > Secrecy::Private));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_only_ends_like_a_credential_is_none() {
        let credentials = "serviceKey api_key X-API-KEY apikey Ocp-Apim-Subscription-Key access_token PRIVATE-TOKEN \
                           client_secret Authorization Cookie password X-Auth X-Vault-Token token G2B_API_KEY";
        for name in credentials.split_whitespace() {
            assert_eq!(Secrecy::of(name), Secrecy::Credential, "{name}");
        }
        for name in "projectKey issue_key sortKey monkey bypass pageToken sellToken method_signature".split(' ') {
            assert_eq!(Secrecy::of(name), Secrecy::MaybeCredential, "{name}");
        }
        assert_eq!(["author", "keyword", "tokens"].map(Secrecy::of), [Secrecy::Private; 3]);
    }
}
