//! Adds a source's credentials to a request.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokio::sync::Mutex;

use super::http::{Http, Outgoing, describe};
use crate::base::console::{excerpt, plain};
use crate::base::secrets;
use crate::base::urls::escape_url;
use crate::config::source::{ApiKey, Auth, Oauth2};
use crate::config::template::Place;
use crate::source::{Failure, Kind};

pub struct Credentials<'a> {
    auth: Option<&'a Auth>,
    /// An OAuth2 token, and when to replace it.
    token: Mutex<Option<(String, Instant)>>,
}

fn basic(user: &str, password: &str) -> String {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    secrets::register("<basic credentials>", &encoded, true);
    format!("Basic {encoded}")
}

impl<'a> Credentials<'a> {
    pub fn new(auth: Option<&'a Auth>) -> Self {
        Self { auth, token: Mutex::default() }
    }

    pub async fn add(&self, http: &Http, request: &mut Outgoing) -> Result<(), Failure> {
        let Some(auth) = self.auth.filter(|_| request.url.origin() == request.origin) else { return Ok(()) };
        let (header, value) = match auth {
            Auth::Bearer(token) => ("Authorization", format!("Bearer {}", token.expand(Place::Value)?)),
            Auth::Basic { user, password } => {
                ("Authorization", basic(&user.expand(Place::Value)?, &password.expand(Place::Value)?))
            }
            Auth::Oauth2(oauth) => {
                ("Authorization", format!("Bearer {}", self.token(http, oauth, request.timeout).await?))
            }
            Auth::ApiKey(ApiKey::Header { header, value }) => (&**header, value.expand(Place::Value)?),
            Auth::ApiKey(ApiKey::Query { query, value }) => {
                // A next link may have it already.
                if !request.url.query_pairs().any(|(name, _)| name == *query) {
                    request.add_query(query, &value.expand(Place::Value)?);
                }
                return Ok(());
            }
        };
        Ok(request.set_header(header, &value)?)
    }

    /// After a 401. Says whether a new attempt would have other credentials.
    pub async fn renew(&self) -> bool {
        *self.token.lock().await = None;
        matches!(self.auth, Some(Auth::Oauth2(_)))
    }

    async fn token(&self, http: &Http, oauth: &Oauth2, timeout: Duration) -> Result<String, Failure> {
        let mut kept = self.token.lock().await;
        if let Some((token, _)) = kept.as_ref().filter(|(_, stale_at)| Instant::now() < *stale_at) {
            return Ok(token.clone());
        }
        let response = http.send(token_request(oauth, timeout)?, 1 << 20).await?;
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let Some(token) = body["access_token"].as_str().filter(|_| response.status.is_success()) else {
            // Only the error's own fields are quoted: the rest may be tokens.
            let error = excerpt(&format!("{} {}", plain(&body["error"]), plain(&body["error_description"])), 200);
            let kind = if response.status.is_server_error() { Kind::Network } else { Kind::Auth };
            let (place, status) = (describe(&response.url), response.status.as_u16());
            return Err(Failure::new(kind, format!("{place} gave no access token (HTTP {status}): {error}")));
        };
        secrets::register("<access token>", token, true);
        let lifetime = Duration::from_secs(plain(&body["expires_in"]).parse::<u32>().unwrap_or(3600).into());
        *kept = Some((token.to_owned(), Instant::now() + lifetime.mul_f64(0.9)));
        Ok(token.to_owned())
    }
}

fn token_request(oauth: &Oauth2, timeout: Duration) -> Result<Outgoing> {
    let url = oauth.token_url.expand(Place::Url)?.parse().context("token_url is not a valid URL")?;
    let mut request = Outgoing::get(url, timeout);
    let (id, secret) = (oauth.client_id.expand(Place::Value)?, oauth.client_secret.expand(Place::Value)?);
    let mut fields = vec![("grant_type", "client_credentials".to_owned())];
    fields.extend(oauth.scope.clone().map(|scope| ("scope", scope)));
    fields.extend(oauth.form.iter().map(|(name, value)| (&**name, value.clone())));
    if oauth.credentials_in_form {
        fields.extend([("client_id", id), ("client_secret", secret)]);
    } else {
        request.set_header("Authorization", &basic(&escape_url(&id), &escape_url(&secret)))?;
    }
    request.set_form(fields);
    request.set_header("Accept", "application/json")?;
    Ok(request)
}
