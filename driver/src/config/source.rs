//! `[sources.X]`: a remote site that jobs share.

use indexmap::IndexMap;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::values::{Json, fill};
use crate::config::template::Template;

/// The name under which a proxy's template is given to be prepared. No parameter can have it.
pub const PROXY: &str = "the proxy";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    #[serde(deserialize_with = "rate")]
    rate: Option<String>,
    budget: Option<Budget>,
    #[serde(deserialize_with = "duration")]
    blocked_for: Option<String>,
    #[serde(deserialize_with = "duration")]
    longest_wait: Option<String>,
    pub proxy: Option<Template>,
    pub warm_up: Option<Template>,
    pub auth: Option<Auth>,
}

/// The database reads the text. A bare number is the usual slip, and `advice` gets it.
fn with_unit<'de, D: Deserializer<'de>>(from: D, advice: fn(Value) -> String) -> Result<Option<String>, D::Error> {
    match Json::deserialize(from)?.0 {
        Value::String(text) => Ok(Some(text)),
        other => Err(D::Error::custom(advice(if other.is_u64() { other } else { 10.into() }))),
    }
}

fn rate<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    with_unit(from, |count| format!("a rate has requests and their period; write \"{count}/1s\" or \"{count}/1min\""))
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    with_unit(from, |count| format!("a duration has a unit; write \"{count}s\" or \"{count}min\""))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { requests = 1000 }")]
struct Budget {
    requests: u32,
    per: Option<String>,
    resets: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Auth {
    Bearer(Template),
    Basic { user: Template, password: Template },
    ApiKey(ApiKey),
    Oauth2(Box<Oauth2>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected \"value\", and \"header\" or \"query\" with its name")]
pub enum ApiKey {
    Header { header: String, value: Template },
    Query { query: String, value: Template },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oauth2 {
    pub token_url: Template,
    pub client_id: Template,
    pub client_secret: Template,
    pub scope: Option<Template>,
    /// Further fields of the token request, which take the place of ours.
    #[serde(default)]
    pub form: IndexMap<String, Template>,
    /// For servers that do not take the client's credentials as basic authentication.
    #[serde(default)]
    pub credentials_in_form: bool,
}

impl Auth {
    /// Each template, with a name that says whether it is a credential.
    pub fn templates(&self) -> Vec<(&str, &Template)> {
        match self {
            Self::Bearer(value) | Self::ApiKey(ApiKey::Header { value, .. } | ApiKey::Query { value, .. }) => {
                vec![("secret", value)]
            }
            Self::Basic { user, password } => vec![("user", user), ("secret", password)],
            Self::Oauth2(oauth) => {
                let own = [("url", &oauth.token_url), ("user", &oauth.client_id), ("secret", &oauth.client_secret)];
                let form = oauth.form.iter().map(|(name, value)| (&**name, value));
                own.into_iter().chain(oauth.scope.iter().map(|scope| ("scope", scope))).chain(form).collect()
            }
        }
    }
}

impl Source {
    pub fn fill(&mut self, defaults: &Self) {
        fill!(self, defaults; rate, budget, blocked_for, longest_wait, proxy, warm_up, auth);
    }

    pub fn has_rate(&self) -> bool {
        self.rate.is_some()
    }

    pub fn templates(&self) -> Vec<(&str, &Template)> {
        let urls = self.proxy.iter().map(|url| (PROXY, url)).chain(self.warm_up.iter().map(|url| ("url", url)));
        urls.chain(self.auth.iter().flat_map(Auth::templates)).collect()
    }

    /// The part that the database keeps.
    pub fn settings(&self) -> Value {
        let budget = self.budget.as_ref();
        json!({
            "rate": self.rate,
            "budget": budget.map(|budget| budget.requests),
            "budget_per": budget.map(|budget| &budget.per),
            "budget_resets": budget.map(|budget| &budget.resets),
            "blocked_for": self.blocked_for,
            "longest_wait": self.longest_wait,
        })
    }
}
