//! Which servers a client believes, and how it proves itself to them.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use native_tls::{Certificate, Identity, TlsConnector};

use crate::config::source::Source;
use crate::config::template::{Place, Template};

/// Reading the system's certificates takes a tenth of a second or more, so the clients share them.
static USUAL: LazyLock<native_tls::Result<TlsConnector>> = LazyLock::new(|| builder().build());

fn builder() -> native_tls::TlsConnectorBuilder {
    let mut builder = TlsConnector::builder();
    builder.request_alpns(&["h2", "http/1.1"]);
    builder
}

/// Reads the certificates while the caller waits for something else.
pub fn prepare_tls() {
    tokio::task::spawn_blocking(|| LazyLock::force(&USUAL));
}

#[derive(Default)]
pub struct Trust {
    /// Beside the system's.
    authorities: Vec<Certificate>,
    identity: Option<Identity>,
}

impl Trust {
    pub fn of(source: &Source, directory: &Path) -> Result<Self> {
        let read = |file: &Template| {
            let path = directory.join(file.expand(Place::Value)?);
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {} as PEM", path.display()))
        };
        let mut trust = Self::default();
        if let Some(file) = &source.ca {
            trust.authorities = Certificate::stack_from_pem(read(file)?.as_bytes()).context("invalid ca")?;
            ensure!(!trust.authorities.is_empty(), "ca has no certificate in PEM");
        }
        if let Some([certificate, key]) = source.client_certificate.as_ref().map(|given| given.files()) {
            let (certificate, key) = (read(certificate)?, read(key)?);
            let start = key.find("-----BEGIN PRIVATE KEY-----").context(
                "client_certificate needs a key in PKCS #8 with no password; convert it with openssl pkcs8 -topk8 -nocrypt",
            )?;
            let identity = Identity::from_pkcs8(certificate.as_bytes(), &key.as_bytes()[start..]);
            trust.identity = Some(identity.context("invalid client_certificate")?);
        }
        Ok(trust)
    }

    /// Only the source's own origin is shown the client's certificate.
    pub fn connector(&self, is_own: bool) -> Result<TlsConnector> {
        let identity = self.identity.as_ref().filter(|_| is_own);
        if self.authorities.is_empty() && identity.is_none() {
            return Ok(USUAL.as_ref()?.clone());
        }
        let mut builder = builder();
        for authority in &self.authorities {
            builder.add_root_certificate(authority.clone());
        }
        identity.map(|identity| builder.identity(identity.clone()));
        builder.build().context("invalid ca or client_certificate")
    }
}
