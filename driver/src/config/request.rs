//! `[jobs.X.request]`: what to ask for.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;

use super::mistake::{Checked, Mistake};
use super::source::Auth;
use super::values::{Scalar, Several, Span, Tree, fill};
use crate::config::template::Template;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[serde(alias = "get")]
    Get,
    #[serde(alias = "post")]
    Post,
}

/// An array repeats the parameter, and an empty one removes a preset's.
pub type Parameters = IndexMap<String, Several<Scalar>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub url: Option<Template>,
    pub method: Option<Method>,
    pub query: Parameters,
    pub headers: Parameters,
    pub body: Option<Tree>,
    pub form: Option<Parameters>,
    /// Query parameters whose values may be percent-encoded already.
    pub decode_first: Option<Vec<String>>,
    pub auth: Option<Auth>,
    pub timeout: Option<Span>,
    pub retries: Option<u16>,
    pub backoff: Option<Span>,
}

impl Request {
    pub fn fill(&mut self, defaults: &Self) {
        fill!(self, defaults; url, method, decode_first, auth, timeout, retries, backoff);
        if self.body.is_none() && self.form.is_none() {
            fill!(self, defaults; body, form);
        }
        for (given, defaults) in [(&mut self.query, &defaults.query), (&mut self.headers, &defaults.headers)] {
            for (name, value) in defaults {
                if !given.keys().any(|given| given.eq_ignore_ascii_case(name)) {
                    given.insert(name.clone(), value.clone());
                }
            }
        }
    }

    pub fn retries(&self) -> u16 {
        self.retries.unwrap_or(3)
    }

    pub fn backoff(&self) -> Duration {
        self.backoff.map_or(Duration::from_millis(500), |first| first.0)
    }

    /// How to ask, without what is asked.
    pub fn manners(&self) -> Self {
        Self {
            headers: self.headers.clone(),
            timeout: self.timeout,
            retries: self.retries,
            backoff: self.backoff,
            ..Self::default()
        }
    }

    /// Each template, with the name of the parameter that it fills.
    pub fn templates(&self) -> Vec<(&str, &Template)> {
        let parameters = self.query.iter().chain(&self.headers).chain(self.form.iter().flatten());
        let mut templates: Vec<_> =
            parameters.flat_map(|(name, values)| values.0.iter().map(move |value| (&**name, &value.0))).collect();
        templates.extend(self.url.iter().map(|url| ("url", url)));
        templates.extend(self.body.iter().flat_map(|body| body.templates("body")));
        templates.extend(self.auth.iter().flat_map(Auth::templates));
        templates
    }

    pub fn validate(&self) -> Checked {
        let url = self.url.as_ref().ok_or("request.url is missing")?;
        let start = url.source.trim_start().to_lowercase();
        if !["http://", "https://", "$", "{"].iter().any(|prefix| start.starts_with(prefix)) {
            return Err(Mistake::new("url", "request.url must begin with http:// or https://"));
        }
        if self.body.is_some() && self.form.is_some() {
            return Err(Mistake::new("form", "a request has a body or a form, not both"));
        }
        match self.headers.keys().find(|name| reqwest::header::HeaderName::try_from(*name).is_err()) {
            Some(name) => {
                Err(Mistake::new(&format!("headers.{name}"), format!("\"{name}\" is not a valid header name")))
            }
            None => Ok(()),
        }
    }
}
