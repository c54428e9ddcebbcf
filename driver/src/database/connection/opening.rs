//! Tries the hosts in turn, as libpq does.

use std::error::Error as _;
use std::net::IpAddr;

use anyhow::{Result, anyhow};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;

use super::address::{Address, Condition, ESCAPING, Host};
use super::session::Session;
use super::tls::Handshake;

/// Why a server was not reached.
enum Miss {
    /// Another host may do.
    Unavailable(String),
    /// It has turned us down, or we it.
    Refused(String),
}

impl Address {
    pub async fn open(&self) -> Result<Session> {
        const FAILED: &str = "cannot connect to the database (see [database] url, or the PG* variables)";
        let mut complaints = Vec::new();
        match self.find_server(&mut complaints).await {
            Some(session) => Ok(session),
            None if self.has_stray_password => Err(anyhow!("{FAILED}. {ESCAPING}")),
            None => Err(anyhow!("{FAILED}: {}", complaints.join("; "))),
        }
    }

    async fn find_server(&self, complaints: &mut Vec<String>) -> Option<Session> {
        let mut hosts = Vec::from_iter(&self.hosts);
        if self.shuffles_hosts {
            fastrand::shuffle(&mut hosts);
        }
        let attempts = Vec::from_iter(self.conditions.iter().flat_map(|it| hosts.iter().map(move |host| (it, *host))));
        for (condition, host) in attempts {
            let mut complain = |reason| complaints.push(format!("{}, port {}: {reason}", host.name, host.port));
            for ip in self.addresses_of(host).await.map_err(|error| complain(error.to_string())).unwrap_or_default() {
                match tokio::time::timeout(self.timeout, self.try_server(host, ip, *condition)).await {
                    Ok(Ok(session)) => return Some(session),
                    Ok(Err(Miss::Unavailable(reason))) => complain(reason),
                    Ok(Err(Miss::Refused(reason))) => {
                        complain(reason);
                        return None;
                    }
                    Err(_) => complain("it did not answer within connect_timeout".into()),
                }
            }
        }
        None
    }

    /// `None` stands for a Unix socket.
    async fn addresses_of(&self, host: &Host) -> std::io::Result<Vec<Option<IpAddr>>> {
        if host.ip.is_some() || host.name.starts_with('/') {
            return Ok(vec![host.ip]);
        }
        let mut addresses = Vec::from_iter(tokio::net::lookup_host((&*host.name, 0)).await?.map(|it| Some(it.ip())));
        if self.shuffles_hosts {
            fastrand::shuffle(&mut addresses);
        }
        Ok(addresses)
    }

    async fn try_server(&self, host: &Host, ip: Option<IpAddr>, condition: Option<Condition>) -> Result<Session, Miss> {
        let session = self.log_in(host, ip).await?;
        let Some(Condition { sql, answer, otherwise }) = condition else { return Ok(session) };
        match session.text(sql).await {
            Ok(given) if given.as_deref() == Some(answer) => Ok(session),
            Ok(_) => Err(Miss::Unavailable(otherwise.into())),
            Err(error) => Err(Miss::Unavailable(error.to_string())),
        }
    }

    async fn log_in(&self, host: &Host, ip: Option<IpAddr>) -> Result<Session, Miss> {
        let (mut config, mut reasons) = (self.common.clone(), Vec::new());
        config.host(&host.name).port(host.port);
        ip.map(|ip| config.hostaddr(ip));
        host.password.as_ref().map(|password| config.password(password));
        for &mode in if ip.is_some() { self.tls.attempts() } else { &[SslMode::Disable] } {
            let handshake = Handshake::new(&self.tls, &host.name);
            let error = match config.ssl_mode(mode).connect(handshake.clone()).await {
                Ok((client, connection)) => return Ok(Session::new(client, connection, handshake)),
                Err(error) => error,
            };
            let is_unreachable = error.is_closed() || error.source().is_some_and(|it| it.is::<std::io::Error>());
            let reason = match (error.as_db_error(), handshake.outcome()) {
                (Some(refusal), _) => refusal.message().into(),
                (_, Some(Err(failure))) => format!("SSL: {failure}"),
                _ if is_unreachable => error.source().map_or(error.to_string(), ToString::to_string),
                (_, None) if mode == SslMode::Require => "it does not support SSL".into(),
                _ => describe_failed_login(&error, host),
            };
            if is_unreachable && handshake.outcome().is_none() || error.code() == Some(&SqlState::CANNOT_CONNECT_NOW) {
                return Err(Miss::Unavailable(reason));
            }
            reasons.push(reason);
            if mode == SslMode::Prefer && handshake.outcome().is_none() {
                break;
            }
        }
        reasons.dedup();
        Err(Miss::Refused(reasons.join("; ")))
    }
}

/// For a login that the server has not refused, and that we could not go on with.
fn describe_failed_login(error: &tokio_postgres::Error, host: &Host) -> String {
    let causes = anyhow::Chain::new(error).map(ToString::to_string);
    let means = if host.password.is_some() { "a password" } else { "no password" };
    format!("{} (the driver has {means}, and cannot use GSSAPI or OAuth)", Vec::from_iter(causes).join(": "))
}
