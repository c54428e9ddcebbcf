//! `sslmode` and the files that go with it. Nothing is loaded until a server has agreed to TLS.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use conninfo::Settings;
use futures_util::future::BoxFuture;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509Ref;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::{TlsConnector, TlsStream};
use tokio_postgres::Socket;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};

/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const OTHER_ADDRESS: i32 = 64;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("prefer", Mode::Prefer),
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1", SslVersion::TLS1),
];

/// Who must vouch for the server.
enum Authorities {
    Nobody,
    System,
    File(PathBuf),
}

pub struct Tls {
    mode: Mode,
    authorities: Authorities,
    revoked_file: Option<PathBuf>,
    revoked_directory: Option<String>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    pass_phrase: String,
    oldest: SslVersion,
    newest: Option<SslVersion>,
    names_the_host: bool,
    connector: OnceLock<Result<SslConnector, String>>,
}

impl Tls {
    pub fn of(settings: &Settings, negotiation: SslNegotiation) -> Result<Self> {
        let is_system = settings.get("sslrootcert") == Some("system");
        let mode = match settings.get("sslmode") {
            None if is_system => Mode::VerifyFull,
            _ => settings.choice("sslmode", &MODES)?,
        };
        ensure!(!is_system || mode == Mode::VerifyFull, "sslrootcert=system needs sslmode=verify-full");
        let is_direct = negotiation == SslNegotiation::Direct;
        ensure!(!is_direct || mode >= Mode::Require, "sslnegotiation=direct needs sslmode=require or more");
        // If one of these is missing, libpq connects without it and says nothing.
        let needs_root = mode >= Mode::Require && !is_system;
        for keyword in ["sslcert", "sslcrl", "sslcrldir"].into_iter().chain(needs_root.then_some("sslrootcert")) {
            if let Some(path) = settings.get(keyword).filter(|_| mode != Mode::Disable) {
                std::fs::File::open(path).with_context(|| format!("cannot read {keyword} {path}"))?;
            }
        }
        let file = |keyword, usual: &str| {
            let path = settings.get(keyword).map(PathBuf::from);
            path.or_else(|| conninfo::home(&format!(".postgresql/{usual}")))
        };
        let authorities = match file("sslrootcert", "root.crt").filter(|path| path.exists() && !is_system) {
            Some(path) => Authorities::File(path),
            None if mode == Mode::VerifyFull => Authorities::System,
            None => Authorities::Nobody,
        };
        let has_authority = mode != Mode::VerifyCa || matches!(authorities, Authorities::File(_));
        ensure!(has_authority, "sslmode=verify-ca needs a root certificate; name one in sslrootcert");
        let shows_certificate = settings.choice("sslcertmode", &[("allow", true), ("disable", false)])?;
        let revoked_directory = settings.get("sslcrldir").map(String::from);
        let has_usual_list = revoked_directory.is_none() && matches!(authorities, Authorities::File(_));
        let newest = "ssl_max_protocol_version";
        Ok(Self {
            mode,
            authorities,
            revoked_file: file("sslcrl", "root.crl")
                .filter(|path| settings.get("sslcrl").is_some() || has_usual_list && path.exists()),
            revoked_directory,
            certificate: file("sslcert", "postgresql.crt").filter(|path| shows_certificate && path.exists()),
            key: file("sslkey", "postgresql.key"),
            pass_phrase: settings.get("sslpassword").unwrap_or_default().into(),
            oldest: settings.choice("ssl_min_protocol_version", &VERSIONS)?,
            newest: settings.get(newest).map(|_| settings.choice(newest, &VERSIONS)).transpose()?,
            names_the_host: settings.get("sslsni").is_none_or(|flag| flag.starts_with('1')),
            connector: OnceLock::new(),
        })
    }

    /// The ways to connect, each tried if the server turns down the one before.
    pub fn attempts(&self) -> &'static [SslMode] {
        match self.mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        }
    }

    fn build(&self) -> Result<SslConnector> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(self.oldest))?;
        builder.set_max_proto_version(self.newest)?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        match &self.authorities {
            Authorities::Nobody => builder.set_verify(SslVerifyMode::NONE),
            // A driver with its own copy of OpenSSL may run where the certificates are kept elsewhere.
            Authorities::System => {
                openssl_probe::probe().cert_file.into_iter().try_for_each(|it| builder.set_ca_file(it))?
            }
            Authorities::File(path) => {
                builder.set_cert_store(X509StoreBuilder::new()?.build());
                builder.set_ca_file(path).with_context(|| format!("cannot read sslrootcert {}", path.display()))?;
            }
        }
        let store = builder.cert_store_mut();
        if let Some(path) = &self.revoked_file {
            let list = store.add_lookup(X509Lookup::file())?.load_crl_file(path, SslFiletype::PEM);
            list.with_context(|| format!("cannot read sslcrl {}", path.display()))?;
        }
        if let Some(directory) = &self.revoked_directory {
            store.add_lookup(X509Lookup::hash_dir())?.add_dir(directory, SslFiletype::PEM)?;
        }
        if self.revoked_file.is_some() || self.revoked_directory.is_some() {
            store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }
        if let Some(path) = &self.certificate {
            let key = self.key.as_deref().context("sslcert needs sslkey")?;
            builder
                .set_certificate_chain_file(path)
                .with_context(|| format!("cannot read sslcert {}", path.display()))?;
            self.add_key(&mut builder, key).with_context(|| format!("cannot use sslkey {}", key.display()))?;
        }
        Ok(builder.build())
    }

    fn add_key(&self, builder: &mut SslConnectorBuilder, path: &Path) -> Result<()> {
        let (about, bytes) = (path.metadata()?, std::fs::read(path)?);
        let forbidden = if about.uid() == 0 { 0o037 } else { 0o077 };
        ensure!(about.mode() & forbidden == 0, "others may read it. Run: chmod 600");
        let key = PKey::private_key_from_pem_passphrase(&bytes, self.pass_phrase.as_bytes());
        let key = key.or_else(|_| PKey::private_key_from_der(&bytes));
        builder.set_private_key(&*key.ok().context("it is no key, or sslpassword is not its pass phrase")?)?;
        Ok(builder.check_private_key()?)
    }

    fn connector_for(&self, host: &str) -> Result<TlsConnector> {
        let shared = self.connector.get_or_init(|| self.build().map_err(|error| format!("{error:#}")));
        let mut session = shared.as_ref().map_err(|error| anyhow!("{error}"))?.configure()?;
        session.set_use_server_name_indication(self.names_the_host);
        session.set_verify_hostname(self.mode == Mode::VerifyFull);
        if self.mode == Mode::VerifyFull && host.parse::<IpAddr>().is_ok() {
            let host = host.to_owned();
            session.set_verify_callback(SslVerifyMode::PEER, move |is_good, chain| {
                is_good
                    || chain.error().as_raw() == OTHER_ADDRESS
                        && chain.current_cert().is_some_and(|own| has_address_as_name(own, &host))
            });
        }
        Ok(TlsConnector::new(session, host))
    }
}

/// libpq accepts a certificate that has an IP address where a host's name belongs, and many are made so.
fn has_address_as_name(certificate: &X509Ref, address: &str) -> bool {
    let names = Vec::from_iter(certificate.subject_alt_names().into_iter().flatten());
    let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    names.iter().any(|name| name.dnsname() == Some(address))
        || names.iter().all(|name| name.ipaddress().is_none())
            && common_name.is_some_and(|name| name.data().as_slice() == address.as_bytes())
}

/// The TLS of one connection, if it comes to that.
#[derive(Clone)]
pub struct Handshake {
    tls: Arc<Tls>,
    host: String,
    /// Set once it has been tried.
    outcome: Arc<OnceLock<Result<(), String>>>,
}

impl Handshake {
    pub fn new(tls: &Arc<Tls>, host: &str) -> Self {
        Self { tls: tls.clone(), host: host.into(), outcome: Arc::default() }
    }

    /// `None` if the server has not agreed to TLS.
    pub fn outcome(&self) -> Option<&Result<(), String>> {
        self.outcome.get()
    }
}

impl MakeTlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type TlsConnect = Self;
    type Error = anyhow::Error;

    fn make_tls_connect(&mut self, _: &str) -> Result<Self> {
        Ok(self.clone())
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = TlsStream<Socket>;
    type Error = Box<dyn std::error::Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Self::Stream, Self::Error>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move {
            let connected = async { self.tls.connector_for(&self.host)?.connect(socket).await }.await;
            self.outcome.get_or_init(|| connected.as_ref().map(drop).map_err(ToString::to_string));
            connected
        })
    }
}
