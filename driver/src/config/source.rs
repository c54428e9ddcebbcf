//! `[sources.X]`: a remote site that jobs share.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::values::fill;
use crate::config::template::Template;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    rate: Option<String>,
    budget: Option<Budget>,
    blocked_for: Option<String>,
    longest_wait: Option<String>,
    pub proxy: Option<Template>,
    pub warm_up: Option<Template>,
    pub auth: Option<Auth>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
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
    pub scope: Option<String>,
    /// Further fields of the token request.
    #[serde(default)]
    pub form: IndexMap<String, String>,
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
                vec![("url", &oauth.token_url), ("user", &oauth.client_id), ("secret", &oauth.client_secret)]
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
        let urls = self.proxy.iter().chain(&self.warm_up).map(|url| ("url", url));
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
