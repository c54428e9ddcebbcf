//! `[checks.X]`: sites to ping, and the routes to them.

use std::num::NonZero;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::PROXY;
use super::values::{Json, Span};
use crate::template::Template;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Checks {
    pub sites: IndexMap<String, Site>,
    /// A relation with the columns `name`, `url` and perhaps `contains`.
    pub from: Option<String>,
    /// For the sites that have none of their own.
    pub contains: Option<String>,
    /// Each route's proxy; an empty one goes direct.
    pub routes: IndexMap<String, Template>,
    deadline: Option<Span>,
    timeout: Option<Span>,
    concurrency: Option<NonZero<u16>>,
    round: Option<String>,
    stale_after: Option<String>,
}

/// A URL, or a table with one.
#[derive(Deserialize)]
#[serde(try_from = "Json")]
pub struct Site {
    pub url: Template,
    /// What the real page has, and a block page lacks.
    pub contains: Option<String>,
}

impl TryFrom<Json> for Site {
    type Error = String;

    fn try_from(Json(site): Json) -> Result<Self, String> {
        let size = site.as_object().map_or(0, |members| members.len());
        match (site.as_str().or(site["url"].as_str()), site["contains"].as_str(), size) {
            (Some(url), contains @ None, 0 | 1) | (Some(url), contains @ Some(_), 2) => {
                Ok(Self { url: url.to_owned().try_into()?, contains: contains.map(String::from) })
            }
            _ => Err("expected a URL, or { url = ..., contains = ... }".into()),
        }
    }
}

impl Checks {
    pub fn deadline(&self) -> Duration {
        self.deadline.map_or(Duration::from_mins(5), |deadline| deadline.0)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(30), |timeout| timeout.0)
    }

    /// The default stays well inside the usual limit of 1,024 open files.
    pub fn concurrency(&self) -> usize {
        self.concurrency.map_or(200, |count| count.get().into())
    }

    /// The part that the database keeps.
    pub fn settings(&self) -> Value {
        json!({"round": self.round, "stale_after": self.stale_after})
    }

    pub fn templates(&self) -> Vec<(&str, &Template)> {
        self.sites.values().map(|site| ("url", &site.url)).chain(self.routes.values().map(|url| (PROXY, url))).collect()
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.sites.is_empty() && self.from.is_none() {
            return Err("it needs \"sites\", or \"from\" with a view of name and url".into());
        }
        let is_url =
            |url: &str| ["http://", "https://", "$"].iter().any(|start| url.trim().to_lowercase().starts_with(start));
        match self.sites.iter().find(|(_, site)| !is_url(&site.url.source)) {
            Some((name, _)) => Err(format!("the URL of site \"{name}\" must begin with http:// or https://")),
            None => Ok(()),
        }
    }
}
