//! A refresh token that the source replaces each time it is used. The latest is kept in the database, sealed under a
//! key that only the configuration can give.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use chacha20poly1305::aead::{Aead, Generate, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use config::auth::Auth;
use config::digests;
use config::template::{Place, Template};
use openssl::md::Md;
use openssl::pkey::Id;
use openssl::pkey_ctx::PkeyCtx;
use serde::{Deserialize, Serialize};

use super::Session;
use super::grants::{Access, Grant, Outcome, REFRESH_TOKEN};
use crate::source::Halt;
use crate::source::ledger::{Ledger, TakenToken};

const NONCE_SIZE: usize = 24;

/// What is sealed. It is stored, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Line {
    refresh_token: Option<String>,
    /// By what each is for.
    accesses: BTreeMap<String, Access>,
}

pub struct Keys {
    own: Key,
    /// The one that 0.2.0 sealed under, if that was another.
    former: Option<Key>,
}

struct Key {
    cipher: XChaCha20Poly1305,
    /// Names the key, and tells nothing of it.
    id: String,
}

impl Keys {
    /// `None` unless `auth` has a refresh token.
    pub fn of(auth: &Auth) -> Result<Option<Self>> {
        let Auth::Oauth2(oauth) = auth else { return Ok(None) };
        let Some(first) = &oauth.refresh_token else { return Ok(None) };
        let secrets = [first, &oauth.client_id].into_iter().chain(&oauth.client_secret);
        let secrets: Vec<_> = secrets.map(|secret: &Template| secret.expand(Place::Value)).collect::<Result<_>>()?;
        let former = (secrets.len() > 2).then(|| Key::from_secrets(&secrets));
        Ok(Some(Self { own: Key::from_secrets(&secrets[..2]), former }))
    }

    /// Takes the right to renew the line, and opens it.
    async fn take(&self, ledger: &dyn Ledger, source: &str) -> Result<(Box<dyn TakenToken>, Line)> {
        loop {
            let taken = ledger.take_token(source, &self.own.id).await?;
            let line = taken.sealed().and_then(|sealed| self.own.unseal(sealed));
            let Some(key) = self.former.as_ref().filter(|_| line.is_none()) else {
                return Ok((taken, line.unwrap_or_default()));
            };
            let former = ledger.take_token(source, &key.id).await?;
            let line = former.sealed().and_then(|sealed| key.unseal(sealed));
            if let Some(line) = &line {
                taken.store(&self.own.seal(line)).await?;
            }
            former.store(&[]).await?;
            if line.is_none() {
                return Ok((taken, Line::default()));
            }
        }
    }
}

impl Key {
    /// This derivation must never change, or the tokens that are already stored could not be decrypted.
    fn from_secrets(secrets: &[String]) -> Self {
        let material = serde_json::to_vec(&secrets.iter().map(|it| it.trim()).collect::<Vec<_>>()).expect("plain data");
        let derive = |purpose: &[u8], into: &mut [u8]| {
            let mut hkdf = PkeyCtx::new_id(Id::HKDF)?;
            hkdf.derive_init()?;
            hkdf.set_hkdf_md(Md::sha256())?;
            hkdf.set_hkdf_salt(b"pg_intake token")?;
            hkdf.set_hkdf_key(&material)?;
            hkdf.add_hkdf_info(purpose)?;
            hkdf.derive(Some(into))
        };
        let (mut key, mut id) = ([0; 32], [0; 16]);
        derive(b"key", &mut key).and(derive(b"id", &mut id)).expect("OpenSSL has HKDF");
        Self { cipher: XChaCha20Poly1305::new(&key.into()), id: digests::hex(&id) }
    }

    fn seal(&self, line: &Line) -> Vec<u8> {
        let (nonce, text) = (XNonce::generate(), serde_json::to_vec(line).expect("plain data"));
        [nonce.to_vec(), self.cipher.encrypt(&nonce, &text[..]).expect("it is short")].concat()
    }

    fn unseal(&self, sealed: &[u8]) -> Option<Line> {
        let (nonce, rest) = sealed.split_first_chunk::<NONCE_SIZE>()?;
        serde_json::from_slice(&self.cipher.decrypt(&(*nonce).into(), rest).ok()?).ok()
    }
}

/// Gives the access token that another driver has stored, unless it is stale or `refused`, or else a new one.
pub async fn renew(
    keys: Keys,
    mut grant: Grant,
    session: Rc<Session>,
    (ledger, source): (&dyn Ledger, &str),
    refused: Option<String>,
) -> Result<Outcome, Halt> {
    let ((taken, mut line), audience) = (keys.take(ledger, source).await.map_err(Halt::Fatal)?, grant.audience());
    line.accesses.retain(|_, access| SystemTime::now() < access.stale_at);
    if let Some(stored) = line.accesses.remove(&audience).filter(|stored| stored.token != refused) {
        stored.register();
        return Ok(Ok(Access { was_stored: true, ..stored }));
    } else if let Some(token) = line.refresh_token.clone() {
        secrets::register_token(REFRESH_TOKEN, &token);
        grant.use_refresh_token(token);
    }
    // Sending the request spends the old refresh token. So the exchange is a task of its own, which stores the new
    // token even if the caller is dropped.
    let exchange = tokio::task::spawn_local(async move {
        let outcome = grant.ask(&session.http).await?;
        if let Ok(access) = &outcome {
            let lost = "the source's new refresh token could not be stored, so the configuration needs a new one";
            line.refresh_token.clone_from(&access.refresh_token);
            line.accesses.insert(audience, access.clone());
            taken.store(&keys.own.seal(&line)).await.context(lost).map_err(Halt::Fatal)?;
        }
        Ok(outcome)
    });
    exchange.await.map_err(|error| Halt::Fatal(error.into()))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secrets_open_a_token_and_only_as_it_was_sealed() {
        let key = |secrets: [&str; 2]| Key::from_secrets(&secrets.map(String::from));
        let access = Line { refresh_token: Some("next".into()), ..Line::default() };
        let (own, other) = (key(["ab", "c"]), key(["a", "bc"]));
        let sealed = own.seal(&access);
        assert_eq!(key(["ab\n", "c"]).unseal(&sealed).unwrap().refresh_token, access.refresh_token);
        assert!(other.unseal(&sealed).is_none() && other.id != own.id && own.seal(&access) != sealed);
        for place in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[place] ^= 1;
            assert!(own.unseal(&damaged).is_none() && own.unseal(&sealed[..place]).is_none());
        }
    }
}
