//! Where the database is. libpq reads the connection string, the `PG*` variables and the files that they name. This
//! module adds the driver's defaults, and refuses settings that would not be honoured.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::{Uid, User};
use regex::Regex;

use super::libpq::{self, Parameters, Session, Setting};
use crate::base::exit::BadConfig;
use crate::base::{console, secrets};

/// Each holds unless the user sets it.
const DEFAULTS: [(&str, &str); 7] = [
    // The database slows collectors down for other sessions' sake, and tells the collectors' own by this name.
    ("fallback_application_name", "pg-intake"),
    ("connect_timeout", "15"),
    ("keepalives_idle", "15"),
    ("keepalives_interval", "5"),
    ("keepalives_count", "4"),
    // Keepalives do not cover data that was sent and never acknowledged.
    ("tcp_user_timeout", "35000"),
    // With none, OpenSSL would ask the terminal for an encrypted key's, and wait for ever.
    ("sslpassword", "none was given"),
];

/// A libpq that is too old to know one of these variables would ignore it in silence.
const NEWER_VARIABLES: [&str; 9] = [
    "PGGSSDELEGATION",
    "PGLOADBALANCEHOSTS",
    "PGMAXPROTOCOLVERSION",
    "PGMINPROTOCOLVERSION",
    "PGREQUIREAUTH",
    "PGSSLCERTMODE",
    "PGSSLCRLDIR",
    "PGSSLNEGOTIATION",
    "PGSSLSNI",
];

/// It knows every variable but those above.
const OLDEST_LIBPQ: i32 = 13;

const NOT_VALID: &str = "database.url is not a valid connection string";
const ESCAPING: &str = "In a URL's password, write @ as %40 and / as %2F.";

struct Settings(Vec<Setting>);

pub struct Address {
    parameters: Parameters,
    /// An @ or / in a URL's password was not escaped, so libpq takes a part of it for a host, port or database.
    has_stray_password: bool,
}

impl Settings {
    fn read(string: &str) -> Result<Self> {
        // libpq would take anything else for a database's name, and show it.
        ensure!(string.is_empty() || is_url(string) || string.contains('='), NOT_VALID);
        // Only these complaints of libpq's are shown, since the others may quote a password.
        let harmless = r#"^(invalid (connection option|URI query parameter:) "[a-zA-Z_]+"$|.*\bservice (file )?")"#;
        libpq::settings(string).map(Self).map_err(|error| match error.to_string() {
            _ if past_the_password(string).contains('@') => anyhow!("{NOT_VALID}. {ESCAPING}"),
            complaint if Regex::new(harmless).expect("a constant").is_match(&complaint) => {
                anyhow!("{NOT_VALID} for libpq {}: {complaint}", libpq::major_version())
            }
            _ => anyhow!(NOT_VALID),
        })
    }

    fn get(&self, keyword: &str) -> Option<&str> {
        self.0.iter().find(|setting| setting.keyword == keyword)?.value.as_deref()
    }

    /// Whether the user has set the keyword. `tcp_user_timeout` would also cut a longer wait of theirs short.
    fn overrules(&self, keyword: &str) -> bool {
        let waits_longer = || {
            let seconds = self.get("connect_timeout").and_then(|seconds| seconds.parse::<u32>().ok());
            let keepalives = ["keepalives_idle", "keepalives_interval", "keepalives_count"];
            seconds.is_some_and(|seconds| !(1..=35).contains(&seconds))
                || keepalives.iter().any(|it| self.get(it).is_some())
        };
        self.get(keyword).is_some() || keyword == "tcp_user_timeout" && waits_longer()
    }

    fn is_one_of(&self, keyword: &str, values: &[&str]) -> bool {
        self.get(keyword).is_some_and(|given| values.iter().any(|value| given.eq_ignore_ascii_case(value)))
    }

    fn refuse_what_cannot_hold(&self) -> Result<()> {
        let version = libpq::major_version();
        ensure!(version >= OLDEST_LIBPQ, "the driver needs libpq {OLDEST_LIBPQ} or later, and has {version}");
        let is_known = |name: &str| self.0.iter().any(|setting| setting.variable.as_deref() == Some(name));
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if let Some(name) = NEWER_VARIABLES.iter().find(|name| is_set(name) && !is_known(name)) {
            bail!("{name} needs a newer libpq than {version}. Install one, or unset it.");
        }
        let allows = |keyword, values: &[&str]| self.get(keyword).is_none() || self.is_one_of(keyword, values);
        if !allows("client_encoding", &["utf8", "utf-8", "unicode", "auto"]) {
            // The variable is set for a terminal's sake, and what is stored does not depend on it.
            let is_variable = std::env::var("PGCLIENTENCODING").ok().as_deref() == self.get("client_encoding");
            ensure!(is_variable, "client_encoding must be UTF8, which is all that the driver speaks");
            console::warn("warning: PGCLIENTENCODING does not apply to the driver, which speaks only UTF8");
        }
        ensure!(allows("replication", &["0", "false", "no", "off"]), "a replication connection cannot run jobs");
        Ok(())
    }

    /// If a certificate or revocation file is missing, libpq connects without it and says nothing.
    fn require_named_files(&self) -> Result<()> {
        if self.is_one_of("sslmode", &["disable"]) {
            return Ok(());
        }
        let needs_root = !self.is_one_of("sslmode", &["allow", "prefer"]) && self.get("sslrootcert") != Some("system");
        for keyword in ["sslcert", "sslcrl", "sslcrldir"].into_iter().chain(needs_root.then_some("sslrootcert")) {
            if let Some(path) = self.get(keyword) {
                std::fs::File::open(path).with_context(|| format!("cannot read {keyword} {path}"))?;
            }
        }
        Ok(())
    }

    /// The parameters that make libpq trust the system's certificate authorities: for `sslrootcert=system`, which libpq
    /// itself knows only from 16 on, and for `verify-full` with no root certificate.
    fn system_roots(&self) -> Result<Parameters> {
        let has_default_root = || libpq_home().is_some_and(|home| home.join(".postgresql/root.crt").exists());
        match (self.get("sslrootcert"), self.get("sslmode")) {
            (Some("system"), Some("prefer" | "verify-full")) => {}
            (Some("system"), _) => bail!("sslrootcert=system needs sslmode=verify-full"),
            (None, Some("verify-full")) if !has_default_root() => {}
            _ => return Ok(Vec::new()),
        }
        let bundle = || openssl_probe::probe().cert_file.as_deref().and_then(Path::to_str).map(str::to_owned);
        // Under its own "system", libpq reads no list of revoked certificates.
        let revokes = self.get("sslcrl").or(self.get("sslcrldir")).is_some();
        let root = if libpq::major_version() >= 16 && !revokes { Some("system".into()) } else { bundle() };
        let root = root.context("the system has no file of certificates; name one in sslrootcert")?;
        Ok(vec![("sslrootcert", root), ("sslmode", "verify-full".into())])
    }

    fn register_secrets(&self) {
        for keyword in ["password", "sslpassword", "oauth_client_secret"] {
            // A password that is also the user's or database's name, such as "postgres", is not hidden, since messages
            // need that name.
            let is_own = |secret: &&str| ![self.get("user"), self.get("dbname")].contains(&Some(secret));
            if let Some(secret) = self.get(keyword).filter(is_own) {
                secrets::register("<database password>", secret, false);
            }
        }
    }
}

/// Before 15, libpq takes no notice of `HOME`.
fn libpq_home() -> Option<PathBuf> {
    if libpq::major_version() >= 15 { std::env::home_dir() } else { Some(User::from_uid(Uid::effective()).ok()??.dir) }
}

fn is_url(string: &str) -> bool {
    ["postgres://", "postgresql://"].iter().any(|scheme| string.starts_with(scheme))
}

/// What libpq takes for a URL's host and all after it, if it has a password.
fn past_the_password(string: &str) -> &str {
    let place = string.split_once("://").filter(|_| is_url(string)).map_or("", |(_, place)| place);
    place.split_once(['@', '/']).map_or("", |(_, rest)| rest)
}

impl Address {
    pub fn parse(string: &str) -> Result<Self> {
        let (string, mut parameters) = (string.trim(), Parameters::new());
        let settings = Settings::read(string)?;
        settings.register_secrets();
        settings.refuse_what_cannot_hold()?;
        settings.require_named_files()?;
        parameters.extend([("dbname", string.into()), ("client_encoding", "UTF8".into())]);
        let unset = DEFAULTS.into_iter().filter(|(keyword, _)| !settings.overrules(keyword));
        parameters.extend(unset.map(|(keyword, value)| (keyword, value.into())));
        parameters.extend(settings.system_roots()?);
        // A user's name may have an @ in the query, and no other part of a URL has one after the password's own.
        let has_stray_password = past_the_password(string).split('?').next().is_some_and(|place| place.contains('@'));
        Ok(Self { parameters, has_stray_password })
    }

    pub async fn open(&self) -> Result<Session> {
        const FAILED: &str = "cannot connect to the database (see [database] url, or the PG* variables)";
        Session::open(self.parameters.clone()).await.map_err(|error| match error.to_string() {
            _ if self.has_stray_password => anyhow!("{FAILED}. {ESCAPING}"),
            // libpq judges a value only when it comes to use it.
            complaint if complaint.starts_with("invalid ") => BadConfig(format!("{NOT_VALID}: {complaint}")).into(),
            complaint => anyhow!("{FAILED}: {complaint}"),
        })
    }
}
