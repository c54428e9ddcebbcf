//! `[jobs.X.request]`: what to ask for.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::auth::Auth;
use super::mistake::{At, Checked, Mistake};
use super::programs;
use super::values::{Scalar, Several, Span, Tree, fill};
use crate::template::Template;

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

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub url: Option<Template>,
    /// A pattern, in place of a URL.
    pub file: Option<Template>,
    /// A program and its arguments, in place of a URL.
    #[serde(deserialize_with = "programs::read")]
    pub command: Option<Vec<Template>>,
    /// Where `url` comes from a reply: a URL with the origin that gets the credentials.
    #[serde(skip)]
    pub home: Option<Template>,
    pub method: Option<Method>,
    pub query: Parameters,
    pub headers: Parameters,
    pub body: Option<Tree>,
    pub form: Option<Parameters>,
    /// Query parameters whose values may be percent-encoded already.
    pub decode_first: Option<Vec<String>>,
    /// A 301 or 302 leads to the result of a POST, and not to its new address.
    pub redirect_to_get: Option<bool>,
    pub auth: Option<Auth>,
    pub timeout: Option<Span>,
    pub retries: Option<u16>,
    pub backoff: Option<Span>,
}

impl Request {
    pub fn fill(&mut self, defaults: &Self) {
        if self.url.is_none() && self.file.is_none() && self.command.is_none() {
            fill!(self, defaults; url, file, command);
        }
        fill!(self, defaults; method, decode_first, redirect_to_get, auth, timeout, retries, backoff);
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

    /// Puts a source's URL before those that are not whole.
    pub fn go_under(&mut self, base: &Template) {
        if self.file.is_none() && self.command.is_none() {
            self.url = Some(self.url.as_ref().map_or(base.clone(), |url| url.under(base)));
        }
        self.auth.iter_mut().for_each(|auth| auth.go_under(base));
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(60), |timeout| timeout.0)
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
        templates.extend(self.file.iter().map(|file| ("file", file)));
        let command = self.command.as_deref().unwrap_or_default();
        templates.extend(command.iter().enumerate().map(|(at, argument)| {
            let option = command[..at].last().and_then(|before| before.source.strip_prefix("--"));
            (
                option.filter(|name| !name.contains('=') && !argument.source.starts_with('-')).unwrap_or("argument"),
                argument,
            )
        }));
        templates.extend(self.body.iter().flat_map(|body| body.templates("body")));
        templates.extend(self.auth.iter().flat_map(Auth::templates));
        templates
    }

    pub fn validate(&self) -> Checked {
        if let Some(command) = &self.command {
            let is_alone = self.url.is_none() && self.file.is_none();
            return if is_alone {
                programs::validate(command).at("command")
            } else {
                Err("a request has a url, a file or a command, and only one".into())
            };
        }
        let names = self.query.keys().chain(self.headers.keys()).chain(self.form.iter().flat_map(|form| form.keys()));
        let has_braces = |name: &&str| {
            Template::try_from((*name).to_owned())
                .is_ok_and(|it| it.variables().chain(it.environment_names()).next().is_some())
        };
        if let Some(name) = names.map(String::as_str).chain(self.body.iter().flat_map(Tree::names)).find(has_braces) {
            return Err(format!("the name \"{name}\" would be sent as it stands, since only values are templates; put it in url, or give body as text").into());
        }
        match (&self.url, &self.file) {
            (Some(url), None) if url.is_link() && self.home.is_none() => {
                return Err(Mistake::new(
                    "url",
                    "request.url comes from a reply, so its source needs a url, or since a start that is one",
                ));
            }
            (None, None) => return Err("request.url is missing".into()),
            (Some(_), Some(_)) => return Err(Mistake::new("file", "a request has a url or a file, not both")),
            (Some(url), _) if !url.is_absolute() => {
                let problem = "request.url must begin with http:// or https://, unless the job's source has a url";
                return Err(Mistake::new("url", problem));
            }
            (_, Some(file)) if file.variables().next().is_some() || file.source.contains("://") => {
                return Err(Mistake::new("file", "request.file is a path with * or ?, and takes no URL or {variable}"));
            }
            _ => {}
        }
        self.auth.iter().try_for_each(Auth::validate).at("auth")?;
        if self.body.is_some() && self.form.is_some() {
            return Err(Mistake::new("form", "a request has a body or a form, not both"));
        }
        match self.headers.keys().find(|name| http::header::HeaderName::try_from(*name).is_err()) {
            Some(name) => {
                Err(Mistake::new(&format!("headers.{name}"), format!("\"{name}\" is not a valid header name")))
            }
            None => Ok(()),
        }
    }
}
