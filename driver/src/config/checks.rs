//! `[checks.X]`: sites to ping, and the routes to them.

use std::num::NonZero;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::source::PROXY;
use super::values::Span;
use crate::config::template::Template;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Checks {
    pub sites: IndexMap<String, Template>,
    /// A relation with the columns `name` and `url`.
    pub from: Option<String>,
    /// Each route's proxy; an empty one goes direct.
    pub routes: IndexMap<String, Template>,
    deadline: Option<Span>,
    timeout: Option<Span>,
    concurrency: Option<NonZero<u16>>,
    round: Option<String>,
    stale_after: Option<String>,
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
        self.sites.values().map(|url| ("url", url)).chain(self.routes.values().map(|url| (PROXY, url))).collect()
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.sites.is_empty() && self.from.is_none() {
            return Err("it needs \"sites\", or \"from\" with a view of name and url".into());
        }
        let is_url =
            |url: &str| ["http://", "https://", "$"].iter().any(|start| url.trim().to_lowercase().starts_with(start));
        match self.sites.iter().find(|(_, url)| !is_url(&url.source)) {
            Some((name, _)) => Err(format!("the URL of site \"{name}\" must begin with http:// or https://")),
            None => Ok(()),
        }
    }
}
