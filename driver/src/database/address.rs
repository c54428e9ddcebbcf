//! Where the database is and how to secure the way, as libpq would read it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use native_tls::{Certificate, Identity, TlsConnector};
use percent_encoding::percent_decode_str;
use regex::Regex;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::tls::Tls;
use crate::base::secrets;

pub struct Address {
    pub config: Config,
    pub tls: Tls,
    pub places: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Takes out the TLS parameters, most of which tokio-postgres refuses.
fn split_tls(url: &str) -> (String, HashMap<String, String>) {
    let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
    let pattern = if is_url {
        r"\b(ssl(?:mode|rootcert|cert|key))=([^&]*)&?"
    } else {
        r"\b(ssl(?:mode|rootcert|cert|key))\s*=\s*('[^']*'|\S*)"
    };
    let (pattern, start) = (Regex::new(pattern).unwrap(), if is_url { url.find('?').unwrap_or(url.len()) } else { 0 });
    let value = |text: &str| {
        if is_url { percent_decode_str(text).decode_utf8_lossy().into() } else { text.trim_matches('\'').to_owned() }
    };
    let found = pattern.captures_iter(&url[start..]).map(|pair| (pair[1].to_owned(), value(&pair[2]))).collect();
    (
        format!(
            "{}{}",
            &url[..start],
            pattern.replace_all(&url[start..], "").trim_end_matches(if is_url { &['?', '&'][..] } else { &[] })
        ),
        found,
    )
}

/// tokio-postgres gives 5432 to a URL's host that has no port, where libpq takes the query's or PGPORT.
fn with_ports(url: &str, default: Option<String>) -> String {
    let parts = Regex::new(r"^(postgres(?:ql)?://(?:[^@/]*@)?)([^/?]+)(.*)$").unwrap();
    let (Some(parts), in_query) = (parts.captures(url), Regex::new(r"\bport=(\d+)&?").unwrap()) else {
        return url.into();
    };
    let Some(port) = in_query.captures(&parts[3]).map(|found| found[1].to_owned()).or(default) else {
        return url.into();
    };
    let has_port = |host: &str| host.rsplit(']').next().is_some_and(|end| end.contains(':'));
    let hosts: Vec<_> =
        parts[2].split(',').map(|host| if has_port(host) { host.into() } else { format!("{host}:{port}") }).collect();
    format!("{}{}{}", &parts[1], hosts.join(","), in_query.replace(&parts[3], "").trim_end_matches(['?', '&']))
}

fn secure(config: &mut Config, given: &HashMap<String, String>) -> Result<Tls> {
    let parameter = |name: &str| given.get(name).cloned().or_else(|| variable(&format!("PG{}", name.to_uppercase())));
    let read = |path: &str| std::fs::read(path).with_context(|| format!("cannot read {path}"));
    let root = parameter("sslrootcert");
    let mode =
        parameter("sslmode").unwrap_or(if root.as_deref() == Some("system") { "verify-full" } else { "prefer" }.into());
    config.ssl_mode(match &*mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
    });
    ensure!(root.as_deref() != Some("system") || mode == "verify-full", "sslrootcert=system needs sslmode=verify-full");
    ensure!(parameter("sslcert").is_some() == parameter("sslkey").is_some(), "sslcert and sslkey go together");
    // The server offers no TLS on a local socket, and libpq asks for none.
    if config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_))) {
        config.ssl_mode(SslMode::Disable);
    }
    let mut builder = TlsConnector::builder();
    let verifies = mode.starts_with("verify") || mode == "require" && root.is_some();
    builder.danger_accept_invalid_certs(!verifies).danger_accept_invalid_hostnames(mode != "verify-full");
    if let Some(path) = root.filter(|path| verifies && path != "system") {
        builder.disable_built_in_roots(true);
        for certificate in Certificate::stack_from_pem(&read(&path)?).context("invalid sslrootcert")? {
            builder.add_root_certificate(certificate);
        }
    }
    if let Some((certificate, key)) = parameter("sslcert").zip(parameter("sslkey")) {
        builder
            .identity(Identity::from_pkcs8(&read(&certificate)?, &read(&key)?).context("invalid sslcert or sslkey")?);
    }
    let tls = Tls::new(builder);
    // A key that does not fit its certificate is an error in the configuration, not of the connection.
    if parameter("sslcert").is_some() {
        tls.build()?;
    }
    Ok(tls)
}

/// Each host or socket directory with its port, for a message.
fn places(config: &Config) -> String {
    let named = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(directory) => directory.display().to_string(),
    });
    let addresses = config.get_hostaddrs();
    let hosts = addresses.iter().map(ToString::to_string).chain(named.skip(addresses.len()));
    let ports = config.get_ports().iter().cycle().chain(std::iter::repeat(&5432));
    hosts.zip(ports).map(|(host, port)| format!("{host} port {port}")).collect::<Vec<_>>().join(" or ")
}

impl Address {
    /// Whatever `url` leaves out comes from the PG* variables.
    pub fn parse(url: &str) -> Result<Self> {
        let (url, tls) = split_tls(url.trim());
        // The parser's message may quote part of a password.
        let mut config: Config = with_ports(&url, variable("PGPORT"))
            .parse()
            .ok()
            .context("database.url is not a valid connection string")?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            for host in variable("PGHOST").unwrap_or("/var/run/postgresql,/tmp".into()).split(',') {
                config.host(host);
            }
        }
        for port in
            variable("PGPORT").filter(|_| config.get_ports().is_empty()).iter().flat_map(|ports| ports.split(','))
        {
            config.port(port.parse().context("PGPORT is not a port")?);
        }
        type Setter = fn(&mut Config, String) -> &mut Config;
        let fallbacks: [(bool, &str, Setter); 4] = [
            (config.get_user().is_none(), "PGUSER", Config::user),
            (config.get_password().is_none(), "PGPASSWORD", Config::password),
            (config.get_dbname().is_none(), "PGDATABASE", Config::dbname),
            (config.get_options().is_none(), "PGOPTIONS", Config::options),
        ];
        for (is_missing, name, set) in fallbacks {
            variable(name).filter(|_| is_missing).map(|value| set(&mut config, value));
        }
        // A password such as "postgres" is an ordinary word, which no message can do without.
        let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
        if ![config.get_user(), config.get_dbname()].contains(&Some(&password)) {
            secrets::register("<database password>", &password, false);
        }
        if config.get_connect_timeout().is_none() {
            let seconds =
                variable("PGCONNECT_TIMEOUT").and_then(|seconds| seconds.parse().ok()).filter(|&seconds| seconds > 0);
            config.connect_timeout(Duration::from_secs(seconds.unwrap_or(15)));
        }
        // The pace knows the collectors' own sessions by this name.
        config.application_name("pg-intake");
        config
            .keepalives_idle(Duration::from_secs(15))
            .keepalives_interval(Duration::from_secs(5))
            .keepalives_retries(4)
            // Keepalives do not cover data that was sent and never acknowledged.
            .tcp_user_timeout(Duration::from_secs(35));
        let tls = secure(&mut config, &tls)?;
        // After an unescaped @, the rest of a password is read as the host.
        let places = if url.matches('@').count() > 1 { "a URL with more than one @".into() } else { places(&config) };
        Ok(Self { config, tls, places })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_places_name_each_host_and_no_part_of_a_password() {
        let places = |url| Address::parse(url).unwrap().places;
        assert_eq!(places("postgres://u:secret@a:6,b:7/db"), "a port 6 or b port 7");
        assert!(!places("postgres://u:top@secret@a:6/db").contains("secret"));
    }

    #[test]
    fn a_host_with_no_port_takes_the_querys_or_the_default() {
        for (url, expected) in [
            ("postgres://u:p@a,b:7,[::1]/db", "postgres://u:p@a:6,b:7,[::1]:6/db"),
            ("postgresql://a/db?port=8&user=u", "postgresql://a:8/db?user=u"),
            ("postgres:///db?port=8", "postgres:///db?port=8"),
            ("host=a", "host=a"),
        ] {
            assert_eq!(with_ports(url, Some("6".into())), expected);
        }
    }
}
