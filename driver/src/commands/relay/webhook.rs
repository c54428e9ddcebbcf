//! Sends an event by POST, signed as Standard Webhooks says.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use config::template::{Place, Template, Variables};
use config::{Config, relay};
use openssl::base64;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use secrets::excerpt;

use crate::database::{Event, Undeliverable, Undelivered};
use crate::source::http::{Http, Outgoing};

pub struct Webhook {
    http: Http,
    request: Outgoing,
    signers: Vec<PKey<Private>>,
    id_prefix: Option<String>,
}

fn signer(secret: &Template) -> Result<PKey<Private>> {
    let secret = secret.expand(Place::Value)?;
    let encoded = secret.trim().trim_start_matches("whsec_");
    secrets::register("<webhook secret>", encoded, true);
    let key = base64::decode_block(encoded).ok().filter(|key| !key.is_empty());
    let key = key.context(
        "webhook.secret must be base64, with or without whsec_ before it. Make one with: openssl rand -base64 32",
    )?;
    Ok(PKey::hmac(&key)?)
}

impl Webhook {
    pub fn new(config: &Config, webhook: &relay::Webhook, timeout: Duration) -> Result<Self> {
        let request = webhook.request(timeout);
        config.prepare(
            request.templates().into_iter().chain(webhook.secret.0.iter().map(|secret| ("secret", secret))).collect(),
        )?;
        request.validate().map_err(|problem| anyhow!(problem.to_string().replace("request.", "webhook.")))?;
        ensure!(!webhook.secret.0.is_empty(), "webhook.secret is empty");
        let id_prefix = webhook.id_prefix.as_deref().unwrap_or_default();
        // The signed text is `id.timestamp.body`, so the id must not have a point in it.
        let is_plain = id_prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        ensure!(is_plain && id_prefix.len() <= 100, "webhook.id_prefix takes up to 100 letters, digits, _ and -");
        let id_prefix = webhook.id_prefix.clone();
        let signers = webhook.secret.0.iter().map(signer).collect::<Result<_>>()?;
        Ok(Self { http: Http::new(None)?, request: Outgoing::new(&request, &Variables::new())?, signers, id_prefix })
    }

    fn signed(&self, event: &Event, body: String) -> Outgoing {
        let (mut request, now) = (self.request.clone(), jiff::Timestamp::now().as_second());
        // Copies of a database hand out the same ids, but not in the same microsecond.
        let time = || format!("{:x}_", event.emitted_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros());
        let id = format!("{}{}", self.id_prefix.clone().unwrap_or_else(time), event.id);
        let sign = |key: &PKey<Private>| {
            let mut signer = Signer::new(MessageDigest::sha256(), key).expect("OpenSSL has HMAC");
            let signature = signer
                .update(format!("{id}.{now}.").as_bytes())
                .and_then(|()| signer.sign_oneshot_to_vec(body.as_bytes()));
            format!("v1,{}", base64::encode_block(&signature.expect("any bytes can be signed")))
        };
        let signatures = self.signers.iter().map(sign).collect::<Vec<_>>().join(" ");
        request.headers.insert("webhook-id", id.try_into().expect("plain characters"));
        request.headers.insert("webhook-timestamp", now.into());
        request.headers.insert("webhook-signature", signatures.try_into().expect("base64"));
        request.set_body(super::MEDIA_TYPE, body);
        request
    }

    pub async fn send(&self, event: &Event, body: String) -> Result<(), Undelivered> {
        let response = self.http.post(&self.signed(event, body)).await;
        let response = response.map_err(|failure| Undelivered {
            outcome: Undeliverable::Unavailable,
            error: failure.detail,
            retry_after: None,
        })?;
        let status = response.status.as_u16();
        let outcome = match status {
            200..=299 => return Ok(()),
            // These speak of the address, the credentials or the load, and would meet any event.
            300..=399 | 401 | 404 | 405 | 407 | 408 | 410 | 425 | 429 | 502..=504 => Undeliverable::Unavailable,
            403 | 500.. => Undeliverable::Failed,
            _ => Undeliverable::Refused,
        };
        let error =
            format!("HTTP {status} {}", excerpt(&String::from_utf8_lossy(&response.body), 300)).trim_end().into();
        Err(Undelivered { outcome, error, retry_after: response.asked_wait() })
    }
}
