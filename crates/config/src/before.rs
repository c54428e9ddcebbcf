//! `[[jobs.X.before]]`: the requests that come before a job's own, such as those that order an export and wait for it.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::job::Job;
use super::mistake::{At, Checked, Mistake};
use super::reply::{Places, Reply};
use super::request::Request;
use super::secrecy;
use super::source::Source;
use super::template::Template;
use super::values::Span;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub request: Request,
    #[serde(default)]
    pub reply: Reply,
    #[serde(default)]
    pub keep: IndexMap<String, Places>,
    wait: Option<Span>,
}

impl Step {
    pub fn wait(&self) -> Duration {
        self.wait.map_or(Duration::from_mins(10), |wait| wait.0)
    }

    fn validate(&self, earlier: &[Step]) -> Checked {
        if self.request.url.is_none() {
            return Err(Mistake::new("request", "a step of before needs request.url"));
        }
        self.request.validate().at("request")?;
        self.reply.validate().at("reply")?;
        for (name, places) in &self.keep {
            self.reply.validate_places(&Some(places.clone())).at(name).at("keep")?;
        }
        require_kept(self.request.templates().iter().flat_map(|(_, template)| template.variables()), earlier)
    }
}

impl Job {
    /// Gives the steps their source's manners, and each URL that comes from a reply the origin that it is trusted in.
    pub(super) fn settle_requests(&mut self, source: &Source) {
        for Step { request, .. } in &mut self.before {
            request
                .fill(&Request { query: source.defaults.request.query.clone(), ..source.defaults.request.manners() });
            request.fill(&Request { headers: IndexMap::new(), ..self.request.manners() });
            source.url.iter().for_each(|base| request.go_under(base));
        }
        let start =
            self.since.as_ref().and_then(|since| Template::try_from(since.0["start"].as_str()?.to_owned()).ok());
        let of_steps = self.before.iter().filter_map(|step| step.request.url.clone());
        let mut homes = source.url.clone().into_iter().chain(of_steps).chain(start);
        let home = homes.find(|url| url.is_absolute() && !url.is_link());
        for request in self.before.iter_mut().map(|step| &mut step.request).chain([&mut self.request]) {
            request.home.clone_from(&home);
        }
    }

    /// Whether a request sends this kept value as a credential.
    pub fn logs_in_with(&self, kept: &str) -> bool {
        let has_it = |template: &Template| template.variables().any(|name| name.strip_prefix("before.") == Some(kept));
        let templates = self.request_templates();
        templates.iter().any(|(parameter, template)| has_it(template) && secrecy::is_credential(parameter, ""))
    }

    pub(super) fn validate_before(&self) -> Checked {
        if !self.before.is_empty() && (self.each_case.is_some() || self.request.file.is_some()) {
            return Err(Mistake::new("before", "a job with each_case or request.file takes no before"));
        }
        for (index, step) in self.before.iter().enumerate() {
            step.validate(&self.before[..index]).at(&format!("before.{index}"))?;
        }
        require_kept(self.variables(), &self.before)
    }
}

fn require_kept<'a>(variables: impl Iterator<Item = &'a str>, steps: &[Step]) -> Checked {
    let mut wanted = variables.filter_map(|name| name.strip_prefix("before."));
    match wanted.find(|name| steps.iter().all(|step| !step.keep.contains_key(*name))) {
        Some(name) => Err(format!("{{before.{name}}} needs an earlier step of before with keep.{name}").into()),
        None => Ok(()),
    }
}
