//! The requests that bring a token or a session, and what their replies say.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use config::auth::{Auth, Oauth2};
use config::reply::header_of;
use config::template::Place;
use config::values::plain;
use indexmap::IndexMap;
use replies::Response;
use replies::response::describe;
use replies::{Failure, Kind};
use reqwest::header::{ACCEPT, HeaderValue};
use secrets::escape_url;
use secrets::excerpt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::TOKEN;
use crate::source::http::{Http, Outgoing};

pub const REFRESH_TOKEN: &str = "<refresh token>";
const LARGEST_REPLY: usize = 1 << 20;
/// A login does not say how long it lasts, so it is used until it is refused.
const FOR_EVER: f64 = 1e9;

/// A token or a login. It is stored in the database, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    /// `None` where the cookies are the session.
    pub token: Option<String>,
    pub stale_at: SystemTime,
    #[serde(skip)]
    pub refresh_token: Option<String>,
    #[serde(skip)]
    pub was_stored: bool,
}

impl Access {
    pub fn register(&self) {
        self.token.iter().for_each(|token| secrets::register_token(TOKEN, token));
        self.refresh_token.iter().for_each(|token| secrets::register_token(REFRESH_TOKEN, token));
    }
}

/// A reply with no token.
pub struct Denial {
    pub response: Response,
    pub failure: Failure,
}

pub type Outcome = Result<Access, Box<Denial>>;

pub struct Grant {
    request: Outgoing,
    /// The form fields of an OAuth2 request. A name may occur only once (RFC 6749).
    fields: IndexMap<String, String>,
    /// Where the reply has the token.
    place: Option<String>,
}

impl Grant {
    /// `basic` makes the header of a user and a password.
    pub fn new(auth: &Auth, timeout: Duration, basic: impl Fn(&str, &str) -> String) -> Result<Self> {
        let mut grant = match auth {
            Auth::Oauth2(oauth) => Self::of_oauth2(oauth, timeout, basic)?,
            Auth::Login(login) => {
                let request = Outgoing::new(&login.request(), &Default::default()).context("auth.login")?;
                Self { request: Outgoing { timeout, ..request }, fields: IndexMap::new(), place: login.token.clone() }
            }
            _ => bail!("these credentials have no token"),
        };
        grant.request.is_for_token = true;
        if grant.place.is_some() {
            grant.request.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(grant)
    }

    fn of_oauth2(oauth: &Oauth2, timeout: Duration, basic: impl Fn(&str, &str) -> String) -> Result<Self> {
        let url = oauth.token_url.expand(Place::Url)?.parse().context("token_url is not a valid URL")?;
        let (mut request, id) = (Outgoing::get(url, timeout), oauth.client_id.expand(Place::Value)?);
        let kind = if oauth.refresh_token.is_some() { "refresh_token" } else { "client_credentials" };
        let mut fields = IndexMap::from([("grant_type".to_owned(), kind.to_owned())]);
        match oauth.client_secret.as_ref().map(|secret| secret.expand(Place::Value)).transpose()? {
            Some(secret) if !oauth.credentials_in_form => {
                request.set_header("Authorization", &basic(&escape_url(&id), &escape_url(&secret)))?;
            }
            secret => {
                fields.insert("client_id".into(), id);
                fields.extend(secret.map(|secret| ("client_secret".into(), secret)));
            }
        }
        let own = [("refresh_token", &oauth.refresh_token), ("scope", &oauth.scope)];
        let own = own.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        for (name, value) in own.chain(oauth.form.iter().map(|(name, value)| (&**name, value))) {
            fields.insert(name.into(), value.expand(Place::Value)?);
        }
        Ok(Self { request, fields, place: Some("/access_token".into()) })
    }

    /// What its access token is for.
    pub fn audience(&self) -> String {
        let fields =
            self.fields.iter().filter(|(name, _)| !["refresh_token", "client_secret"].contains(&name.as_str()));
        json!([self.request.url.as_str(), BTreeMap::from_iter(fields)]).to_string()
    }

    pub fn use_refresh_token(&mut self, token: String) {
        self.fields.insert("refresh_token".into(), token);
    }

    pub async fn ask(mut self, http: &Http) -> Result<Outcome, Failure> {
        let is_oauth2 = !self.fields.is_empty();
        if is_oauth2 {
            self.request.set_form(self.fields.iter().map(|(name, value)| (&**name, value.clone())).collect());
        }
        let (asked_at, response) = (SystemTime::now(), http.send(self.request.clone(), LARGEST_REPLY).await?);
        let body: Value =
            serde_json::from_slice(response.body.trim_ascii().strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&response.body))
                .unwrap_or_default();
        let text_at = |place: &str| match header_of(place) {
            Some(name) => response.header(name).map(|value| value.trim_start_matches("Bearer ")),
            None => body.pointer(place)?.as_str(),
        };
        let found = |place: &str| text_at(place).filter(|token| !token.is_empty()).map(String::from);
        let token = self.place.as_deref().and_then(found);
        if !response.status.is_success() || token.is_none() != self.place.is_none() {
            return Ok(Err(Box::new(Denial { failure: self.explain(&response, &body), response })));
        }
        // Some servers say 0 for a token that never expires.
        let seconds = plain(&body["expires_in"]).parse::<f64>().ok().filter(|seconds| *seconds > 0.0);
        let seconds = if is_oauth2 { seconds.unwrap_or(3600.0).min(FOR_EVER) } else { FOR_EVER };
        let refresh_token = found("/refresh_token").or(self.fields.get("refresh_token").cloned());
        let stale_at = asked_at + Duration::from_secs_f64(seconds * 0.9);
        let access = Access { token, stale_at, refresh_token, was_stored: false };
        access.register();
        Ok(Ok(access))
    }

    /// Only the error's own fields are quoted: the rest may be tokens.
    fn explain(&self, response: &Response, body: &Value) -> Failure {
        let words =
            ["error", "error_description", "detail", "message", "non_field_errors"].map(|name| plain(&body[name]));
        // A bare string is the reason for a refusal, but with a success it may be the token.
        let reason = body.as_str().filter(|_| !response.status.is_success());
        let mut error = excerpt(reason.unwrap_or(&words.join(" ")), 200);
        if let Some(members) = body.as_object().filter(|_| response.status.is_success() && error.is_empty()) {
            let names = excerpt(&members.keys().cloned().collect::<Vec<_>>().join(", "), 200);
            error =
                format!("there is none at {}, and the reply has: {names}", self.place.as_deref().unwrap_or_default());
        } else if body["error"] == "invalid_grant" && self.fields.contains_key("refresh_token") {
            error += "; put a new refresh_token in the configuration";
        }
        let kind = if response.status.is_server_error() { Kind::Network } else { Kind::Auth };
        let (place, status) = (describe(&response.url), response.status.as_u16());
        let wanted = if self.place.is_some() { "access token" } else { "session" };
        Failure::new(kind, format!("{place} gave no {wanted} (HTTP {status}): {error}"))
    }
}
