//! `[guard]`: the probes of the service.

use std::num::NonZero;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::request::{Parameters, Request};
use super::values::Span;
use crate::template::Template;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Guard {
    every: Option<Span>,
    pub failures: Option<NonZero<u8>>,
    pub probes: Vec<Probe>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub url: Template,
    name: Option<String>,
    limit: Option<Span>,
    pub contains: Option<String>,
    #[serde(default)]
    pub headers: Parameters,
}

impl Guard {
    pub fn every(&self) -> Duration {
        self.every.map_or(Duration::from_secs(10), |every| every.0)
    }

    /// The name that a probe's results are kept under. No two share one.
    pub fn endpoint(&self, index: usize) -> String {
        let name = |probe: &Probe| {
            probe.name.clone().unwrap_or_else(|| probe.url.source.split('?').next().unwrap_or_default().into())
        };
        let own = name(&self.probes[index]);
        match self.probes[..index].iter().filter(|earlier| name(earlier) == own).count() {
            0 => own,
            earlier => format!("{own} ({})", earlier + 1),
        }
    }
}

impl Probe {
    pub fn limit(&self) -> Duration {
        self.limit.map_or(Duration::from_secs(5), |limit| limit.0)
    }

    pub fn request(&self) -> Request {
        Request {
            url: Some(self.url.clone()),
            headers: self.headers.clone(),
            timeout: Some(Span(self.limit())),
            ..Request::default()
        }
    }
}
