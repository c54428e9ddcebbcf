//! What a reply means: by the first rule that matches, or else by its status.

use config::reply::{Class, Rule};
use config::values::plain;
use secrets::excerpt;

use super::Reply;
use crate::response::POSTED_AGAIN;

impl Reply<'_> {
    fn matches(&self, rule: &Rule) -> bool {
        let value_fits = || {
            let has_value = self.has_value(&rule.at);
            let is_one_of = |values: &[config::values::Json]| {
                self.value(&rule.at).is_some_and(|value| values.iter().any(|wanted| plain(&wanted.0) == value))
            };
            (has_value || self.document().is_ok())
                && rule.exists.is_none_or(|exists| exists == has_value)
                && rule.is.as_ref().is_none_or(|values| is_one_of(&values.0))
        };
        rule.status.as_ref().is_none_or(|statuses| statuses.0.contains(&self.response.status.as_u16()))
            && rule.contains.as_ref().is_none_or(|texts| texts.0.iter().any(|text| self.text.contains(text)))
            && rule.path.as_ref().is_none_or(|parts| parts.0.iter().any(|part| self.response.url.path().contains(part)))
            && (rule.at.is_none() || value_fits())
            && rule.and.as_ref().is_none_or(|further| self.matches(further))
    }

    fn rule(&self) -> Option<&Rule> {
        self.config.rules.iter().find(|rule| self.matches(rule))
    }

    /// `None` if no rule speaks.
    pub fn ruled_class(&self) -> Option<Class> {
        self.rule()?.then
    }

    pub fn class(&self) -> Class {
        self.ruled_class().unwrap_or(match self.response.status.as_u16() {
            // The source has taken the request, and has no answer yet.
            202 if !self.lists_records() => Class::Retry,
            204 | 205 => Class::Empty,
            200..=299 => Class::Ok,
            403 if self.response.asked_wait().is_some() => Class::Retry,
            408 | 425 | 429 | 500..=599 => Class::Retry,
            _ => Class::Fail,
        })
    }

    /// For a request about one case. Whatever the rules say, a server's error or a malformed reply never means absence.
    pub fn case_class(&self) -> Class {
        let status = self.response.status;
        match self.ruled_class() {
            None if status == 500 => Class::Verify,
            Some(Class::Absent) if status.is_server_error() => Class::Verify,
            Some(Class::Absent) if status.is_success() && status != 204 && self.document().is_err() => Class::Fail,
            _ => self.class(),
        }
    }

    /// For a message about a reply that is not a page.
    pub fn describe(&self) -> String {
        let note = self.rule().and_then(|rule| rule.note.as_ref()).map_or(String::new(), |note| format!("{note}: "));
        let (place, status) = (crate::response::describe(&self.response.url), self.response.status.as_u16());
        let advice = if self.response.was_posted_again && status >= 400 { POSTED_AGAIN } else { "" };
        let verb =
            if self.response.url.scheme() == "program" { "wrote".into() } else { format!("answered HTTP {status}") };
        format!("{note}{place} {verb} {}", excerpt(&self.text, 300)).trim_end().to_owned() + advice
    }
}
