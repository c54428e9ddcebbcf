//! `[sources.X]`: a remote site that jobs share.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::auth::Auth;
use super::job::Settings;
use super::mistake::{At, Checked, Mistake};
use super::paging::Paging;
use super::reply::Reply;
use super::request::Request;
use super::values::{Json, fill};
use crate::template::Template;

/// The name under which a proxy's template is given to be prepared. No parameter can have it.
pub const PROXY: &str = "the proxy";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// The base of its jobs' URLs.
    pub url: Option<Template>,
    pub defaults: Defaults,
    pub ca: Option<Template>,
    pub client_certificate: Option<ClientCertificate>,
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

/// The database reads the text. A bare number is the usual mistake, and `advice` gets it.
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { requests = 1000 }")]
struct Budget {
    requests: u32,
    per: Option<String>,
    resets: Option<String>,
}

/// What a source's jobs have unless they say otherwise.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    pub request: Request,
    pub reply: Reply,
    pub paging: Paging,
    #[schemars(with = "super::schema::JobSettings")]
    pub settings: Settings,
}

/// PEM files: one with both, or one for each.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a file, or { certificate = ..., key = ... }")]
pub enum ClientCertificate {
    Together(Template),
    Apart { certificate: Template, key: Template },
}

impl ClientCertificate {
    /// That of the certificate, and that of its key.
    pub fn files(&self) -> [&Template; 2] {
        match self {
            Self::Together(file) => [file, file],
            Self::Apart { certificate, key } => [certificate, key],
        }
    }
}

impl Source {
    pub fn fill(&mut self, defaults: &Self) {
        fill!(self, defaults; rate, budget, blocked_for, longest_wait, proxy, warm_up, auth);
    }

    /// Checks it, and puts its URL before those of its own that are not whole.
    pub fn settle(&mut self) -> Checked {
        if let Some(base) = &self.url {
            if !base.is_absolute() || base.source.contains(['?', '#']) {
                let problem = "url must begin with http:// or https://; its parameters go in defaults.request.query";
                return Err(Mistake::new("url", problem));
            }
            self.auth.iter_mut().for_each(|auth| auth.go_under(base));
        }
        self.auth.iter().try_for_each(Auth::validate).at("auth")
    }

    pub fn has_certificates(&self) -> bool {
        self.ca.is_some() || self.client_certificate.is_some()
    }

    pub fn has_rate(&self) -> bool {
        self.rate.is_some()
    }

    pub fn templates(&self) -> Vec<(&str, &Template)> {
        let urls = self.proxy.iter().map(|url| (PROXY, url)).chain(self.warm_up.iter().map(|url| ("url", url)));
        let files = self.ca.iter().chain(self.client_certificate.iter().flat_map(ClientCertificate::files));
        urls.chain(files.map(|file| ("file", file))).chain(self.auth.iter().flat_map(Auth::templates)).collect()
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
