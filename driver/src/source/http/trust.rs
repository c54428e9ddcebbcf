//! Which servers a client believes, and how it proves itself to them.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use config::source::Source;
use config::template::{Place, Template};
use native_tls::{Certificate, Identity, TlsConnector};
use openssl::error::ErrorStack;

pub const ADVICE: &str = "; to trust a private authority, name its file in a source's ca, or in SSL_CERT_FILE";
/// OpenSSL's `SSL_R_CERTIFICATE_VERIFY_FAILED`.
const NOT_VERIFIED: i32 = 134;

/// Reading the system's certificates takes a tenth of a second or more, so the clients share them.
static USUAL: LazyLock<native_tls::Result<TlsConnector>> = LazyLock::new(|| builder().build());

fn builder() -> native_tls::TlsConnectorBuilder {
    let mut builder = TlsConnector::builder();
    builder.request_alpns(&["h2", "http/1.1"]);
    builder
}

/// Whether the request failed because the server's certificate was not believed.
pub fn is_disbelief(error: &anyhow::Error) -> bool {
    let stacks = error.chain().filter_map(|cause| cause.downcast_ref::<ErrorStack>());
    stacks.flat_map(ErrorStack::errors).any(|cause| cause.reason_code() == NOT_VERIFIED)
}

/// For a client that needs no TLS. It must be given some, and OpenSSL's cannot be made without reading the system's
/// certificates. This one believes no server.
#[expect(deprecated, reason = "for its ciphers, which are never used")]
pub fn nobody() -> Result<rustls::ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth())
}

#[derive(Clone, Default)]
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
