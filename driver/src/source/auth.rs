//! Adds a source's credentials to a request.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use serde_json::Value;
use tokio::sync::Mutex;

use super::http::{Outgoing, Response, describe};
use super::mask::Mask;
use crate::base::console::{excerpt, plain};
use crate::base::secrets;
use crate::base::urls::escape_url;
use crate::config::source::{ApiKey, Auth, Oauth2};
use crate::config::template::Place;
use crate::source::{Failure, Halt, Kind};

/// A source that revokes tokens faster than they can be used must not keep a request going for ever.
const MOST_SHARED_RENEWALS: u32 = 5;

pub struct Credentials<'a> {
    auth: Option<&'a Auth>,
    /// It learns those that are made here.
    pub mask: Mask,
    token: Mutex<Token>,
}

/// An OAuth2 token.
#[derive(Default)]
struct Token {
    /// With the time at which to replace it.
    current: Option<(String, Instant)>,
    serial: Serial,
}

/// Which of a run's tokens a request had.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Serial(u64);

/// Those that one request has waited for.
#[derive(Default)]
pub struct Renewals {
    own: u32,
    shared: u32,
}

impl<'a> Credentials<'a> {
    pub fn new(auth: Option<&'a Auth>, mask: Mask) -> Self {
        Self { auth, mask, token: Mutex::default() }
    }

    fn learn(&self, label: &str, value: &str) {
        secrets::register(label, value, true);
        self.mask.add(label, value);
    }

    fn basic(&self, user: &str, password: &str) -> String {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.learn("<basic credentials>", &encoded);
        format!("Basic {encoded}")
    }

    /// `ask` sends a request for a token. Gives the serial of the token that was added, if one was.
    pub async fn add(
        &self,
        request: &mut Outgoing,
        ask: impl AsyncFn(Outgoing) -> Result<Response, Halt>,
    ) -> Result<Option<Serial>, Halt> {
        match self.auth.filter(|_| request.url.origin() == request.origin) {
            Some(Auth::Oauth2(oauth)) => {
                let mut token = self.token.lock().await;
                if token.current.as_ref().is_none_or(|(_, stale_at)| Instant::now() >= *stale_at) {
                    let response = ask(self.token_request(oauth, request.timeout).map_err(Failure::from)?).await?;
                    *token = Token { current: Some(self.read_token(&response)?), serial: Serial(token.serial.0 + 1) };
                }
                let (value, _) = token.current.as_ref().expect("just set");
                request.set_header("Authorization", &format!("Bearer {value}")).map_err(Failure::from)?;
                Ok(Some(token.serial))
            }
            auth => Ok(self.add_fixed(auth, request).map(|()| None).map_err(Failure::from)?),
        }
    }

    fn add_fixed(&self, auth: Option<&Auth>, request: &mut Outgoing) -> Result<()> {
        let (header, value) = match auth {
            None | Some(Auth::Oauth2(_)) => return Ok(()),
            Some(Auth::Bearer(token)) => ("Authorization", format!("Bearer {}", token.expand(Place::Value)?)),
            Some(Auth::Basic { user, password }) => {
                ("Authorization", self.basic(&user.expand(Place::Value)?, &password.expand(Place::Value)?))
            }
            Some(Auth::ApiKey(ApiKey::Header { header, value })) => (&**header, value.expand(Place::Value)?),
            Some(Auth::ApiKey(ApiKey::Query { query, value })) => {
                // A next link may have it already.
                if !request.url.query_pairs().any(|(name, _)| name == *query) {
                    request.add_query(query, &value.expand(Place::Value)?);
                }
                return Ok(());
            }
        };
        request.set_header(header, &value)
    }

    /// After a 401, says whether to try again. If another request has replaced the token already, this one shares
    /// that: a second renewal might revoke the first.
    pub async fn renew(&self, refused: Serial, renewals: &mut Renewals) -> bool {
        let mut token = self.token.lock().await;
        let is_own = token.serial == refused && token.current.take().is_some();
        *(if is_own { &mut renewals.own } else { &mut renewals.shared }) += 1;
        renewals.own <= 1 && renewals.shared <= MOST_SHARED_RENEWALS
    }

    fn read_token(&self, response: &Response) -> Result<(String, Instant), Failure> {
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let token = body["access_token"].as_str().filter(|token| response.status.is_success() && !token.is_empty());
        let Some(token) = token else {
            // Only the error's own fields are quoted: the rest may be tokens.
            let error = excerpt(&format!("{} {}", plain(&body["error"]), plain(&body["error_description"])), 200);
            let kind = if response.status.is_server_error() { Kind::Network } else { Kind::Auth };
            let (place, status) = (describe(&response.url), response.status.as_u16());
            return Err(Failure::new(kind, format!("{place} gave no access token (HTTP {status}): {error}")));
        };
        self.learn("<access token>", token);
        // Some servers say 0 for a token that never expires.
        let seconds = plain(&body["expires_in"]).parse::<f64>().ok().filter(|seconds| *seconds > 0.0);
        Ok((token.to_owned(), Instant::now() + Duration::from_secs_f64(seconds.unwrap_or(3600.0).min(1e9) * 0.9)))
    }

    /// RFC 6749 allows each field once.
    fn token_request(&self, oauth: &Oauth2, timeout: Duration) -> Result<Outgoing> {
        let url = oauth.token_url.expand(Place::Url)?.parse().context("token_url is not a valid URL")?;
        let mut request = Outgoing::get(url, timeout);
        let (id, secret) = (oauth.client_id.expand(Place::Value)?, oauth.client_secret.expand(Place::Value)?);
        let mut fields = IndexMap::from([("grant_type", "client_credentials".to_owned())]);
        if oauth.credentials_in_form {
            fields.extend([("client_id", id), ("client_secret", secret)]);
        } else {
            request.set_header("Authorization", &self.basic(&escape_url(&id), &escape_url(&secret)))?;
        }
        let scope = oauth.scope.iter().map(|scope| ("scope", scope));
        for (name, value) in scope.chain(oauth.form.iter().map(|(name, value)| (&**name, value))) {
            fields.insert(name, value.expand(Place::Value)?);
        }
        request.set_form(fields.into_iter().collect());
        request.set_header("Accept", "application/json")?;
        Ok(request)
    }
}
