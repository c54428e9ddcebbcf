//! Which servers to try, and as whom. Adds the driver's defaults to the user's settings, and refuses those that would
//! not be honoured.

use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use config::BadConfig;
use conninfo::{Settings, past_the_password};
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::tls::Tls;
use crate::base::console;

pub const ESCAPING: &str = "In a URL's password, write @ as %40 and / as %2F.";

/// What cannot be honoured: a keyword, the values that ask for nothing, and what to do instead.
const REFUSED: [(&str, &[&str], &str); 10] = [
    ("gssencmode", &["disable", "prefer"], "it has no GSSAPI, so encrypt with sslmode"),
    ("require_auth", &[], "channel_binding=require insists on SCRAM"),
    ("requirepeer", &[], "keep the socket in a directory that only the server can write"),
    ("sslcertmode", &["allow", "disable"], "have the server insist on a certificate, in pg_hba.conf"),
    ("min_protocol_version", &["3.0"], "it speaks version 3.0"),
    ("replication", &["0", "false", "no", "off"], "a replication connection cannot run jobs"),
    ("oauth_issuer", &[], "log in with a password or a certificate"),
    ("scram_client_key", &[], "log in with a password or a certificate"),
    ("scram_server_key", &[], "log in with a password or a certificate"),
    ("sslkeylogfile", &[], "it writes no session keys"),
];

/// `target_session_attrs`: the conditions on a server, each tried on all hosts before the next.
const TARGETS: [(&str, &[Option<Condition>]); 6] = [
    ("any", &[None]),
    ("read-write", &[Some(Condition { sql: READ_ONLY, answer: "off", otherwise: "its sessions are read-only" })]),
    ("read-only", &[Some(Condition { sql: READ_ONLY, answer: "on", otherwise: "its sessions are not read-only" })]),
    ("primary", &[Some(Condition { sql: IN_RECOVERY, answer: "f", otherwise: "it is in hot standby mode" })]),
    ("standby", &[STANDBY]),
    ("prefer-standby", &[STANDBY, None]),
];
const STANDBY: Option<Condition> =
    Some(Condition { sql: IN_RECOVERY, answer: "t", otherwise: "it is not in hot standby mode" });
const READ_ONLY: &str = "SHOW transaction_read_only";
const IN_RECOVERY: &str = "SELECT pg_catalog.pg_is_in_recovery()";

#[derive(Clone, Copy)]
pub struct Condition {
    pub sql: &'static str,
    pub answer: &'static str,
    pub otherwise: &'static str,
}

pub struct Host {
    /// That of a machine, or the directory of a socket.
    pub name: String,
    pub ip: Option<IpAddr>,
    pub port: u16,
    pub password: Option<String>,
}

pub struct Address {
    pub hosts: Vec<Host>,
    /// What is the same for each host.
    pub common: tokio_postgres::Config,
    pub tls: Arc<Tls>,
    pub conditions: &'static [Option<Condition>],
    pub shuffles_hosts: bool,
    /// For each address of each host.
    pub timeout: Duration,
    /// An @ or / in a URL's password was not escaped, so a part of it is taken for a host, port or database.
    pub has_stray_password: bool,
}

impl Address {
    pub fn parse(string: &str) -> Result<Self, BadConfig> {
        let past_password = past_the_password(string.trim());
        // A user's name may have an @ in the query, and no other part of a URL has one after the password's own.
        let has_stray_password = past_password.split('?').next().is_some_and(|place| place.contains('@'));
        let address = Settings::resolve(string.trim()).and_then(|settings| Self::of(&settings, has_stray_password));
        address.map_err(|error| match past_password.contains('@') {
            true => BadConfig(format!("database.url is not a valid connection string. {ESCAPING}")),
            false => BadConfig(format!("in database.url or the PG* variables: {error:#}")),
        })
    }

    fn of(settings: &Settings, has_stray_password: bool) -> Result<Self> {
        refuse_what_cannot_hold(settings)?;
        let own_name = || whoami::username().context("this account has no name, so give a user");
        let user = settings.get("user").map_or_else(own_name, |user| Ok(user.into()))?;
        let (dbname, mut common) = (settings.get("dbname").unwrap_or(&user), tokio_postgres::Config::new());
        // The database slows collectors down for other sessions' sake, and tells the collectors' own by this name.
        let name = settings.get("application_name").or(settings.get("fallback_application_name"));
        common.user(&user).dbname(dbname).application_name(name.unwrap_or("pg-intake"));
        settings.get("options").map(|options| common.options(options));
        let bindings = [
            ("prefer", ChannelBinding::Prefer),
            ("disable", ChannelBinding::Disable),
            ("require", ChannelBinding::Require),
        ];
        let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        common.channel_binding(settings.choice("channel_binding", &bindings)?);
        common.ssl_negotiation(settings.choice("sslnegotiation", &negotiations)?);
        let timeout = match settings.number::<i32>("connect_timeout")?.unwrap_or(15) {
            ..=0 => Duration::MAX,
            seconds => Duration::from_secs(seconds as u64),
        };
        notice_a_lost_server(settings, timeout, &mut common)?;

        let hosts = hosts(settings, dbname, &user)?;
        // A password that is also the user's or database's name, such as "postgres", is not hidden, since messages need
        // that name.
        let passwords = hosts.iter().filter_map(|host| host.password.as_deref()).chain(settings.get("sslpassword"));
        for password in passwords.filter(|password| ![&*user, dbname].contains(password)) {
            secrets::register("<database password>", password, false);
        }
        Ok(Self {
            hosts,
            tls: Tls::of(settings, common.get_ssl_negotiation())?.into(),
            common,
            conditions: settings.choice("target_session_attrs", &TARGETS)?,
            shuffles_hosts: settings.choice("load_balance_hosts", &[("disable", false), ("random", true)])?,
            timeout,
            has_stray_password,
        })
    }
}

fn refuse_what_cannot_hold(settings: &Settings) -> Result<()> {
    let allows = |keyword, values: &[&str]| {
        settings.get(keyword).is_none_or(|given| values.iter().any(|value| given.eq_ignore_ascii_case(value)))
    };
    for (keyword, harmless, advice) in REFUSED {
        ensure!(allows(keyword, harmless), "the driver cannot honour {}; {advice}", settings.name(keyword));
    }
    if !allows("client_encoding", &["utf8", "utf-8", "unicode", "auto"]) {
        // The variable is set for a terminal's sake, and what is stored does not depend on it.
        let is_variable = settings.name("client_encoding") == "PGCLIENTENCODING";
        ensure!(is_variable, "client_encoding must be UTF8, which is all that the driver speaks");
        console::warn("warning: PGCLIENTENCODING does not apply to the driver, which speaks only UTF8");
    }
    Ok(())
}

fn notice_a_lost_server(settings: &Settings, timeout: Duration, config: &mut tokio_postgres::Config) -> Result<()> {
    const SILENCE: Duration = Duration::from_secs(35);
    let [idle, interval, count] =
        ["keepalives_idle", "keepalives_interval", "keepalives_count"].map(|keyword| settings.number::<u32>(keyword));
    let (idle, interval, count) = (idle?, interval?, count?);
    // Zero asks for the system's default, which is Linux's here.
    let or = |given: Option<u32>, ours, systems| given.map_or(ours, |given| if given == 0 { systems } else { given });
    config.keepalives(settings.number::<i32>("keepalives")? != Some(0));
    config.keepalives_idle(Duration::from_secs(or(idle, 15, 7200).into()));
    config.keepalives_interval(Duration::from_secs(or(interval, 5, 75).into()));
    config.keepalives_retries(or(count, 4, 9));
    // Keepalives do not cover data that was sent and never acknowledged. This does, but cuts any longer wait short.
    let waits_longer = timeout > SILENCE || idle.or(interval).or(count).is_some();
    let given = settings.number("tcp_user_timeout")?.map(Duration::from_millis);
    given.or((!waits_longer).then_some(SILENCE)).map(|limit| config.tcp_user_timeout(limit));
    Ok(())
}

fn hosts(settings: &Settings, dbname: &str, user: &str) -> Result<Vec<Host>> {
    let [names, ips, ports] = ["host", "hostaddr", "port"]
        .map(|keyword| Vec::from_iter(settings.get(keyword).into_iter().flat_map(|list| list.split(','))));
    let count = names.len().max(ips.len()).max(1);
    ensure!([names.len(), ips.len()].iter().all(|it| [0, count].contains(it)), "each host needs one hostaddr");
    ensure!(ports.len() <= 1 || ports.len() == count, "\"port\" must have one number, or one for each host");
    // Where distributions have the socket, and where PostgreSQL itself does. Anybody could put one in the second.
    let sockets = Some("/var/run/postgresql").filter(|usual| Path::new(usual).is_dir()).unwrap_or("/tmp");
    let passwords = if settings.get("password").is_some() { String::new() } else { password_file(settings) };
    let host = |place: usize| {
        let [name, ip, port] = [names.get(place), ips.get(place), ports.get(place).or(ports.first())]
            .map(|item| item.map(|item| item.trim()).filter(|item| !item.is_empty()));
        let name = name.or(ip).unwrap_or(sockets);
        ensure!(!name.starts_with('@'), "the driver cannot honour a host in the abstract namespace; name a directory");
        let port = port.unwrap_or("5432");
        let listed = || {
            let name = if name == sockets { "localhost" } else { name };
            conninfo::passwords::find(&passwords, [name, port, dbname, user])
        };
        Ok(Host {
            name: name.into(),
            ip: ip.map(str::parse).transpose().context("\"hostaddr\" is no IP address")?,
            port: port.parse().map_err(|_| anyhow!("\"{}\" is no port's number", settings.name("port")))?,
            password: settings.get("password").map(String::from).or_else(listed).filter(|it| !it.is_empty()),
        })
    };
    (0..count).map(host).collect()
}

/// Its text, which is empty if there is none.
fn password_file(settings: &Settings) -> String {
    let Some(path) = settings.get("passfile").map(PathBuf::from).or_else(|| conninfo::home(".pgpass")) else {
        return String::new();
    };
    if path.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o077 != 0) {
        console::warn(&format!("warning: {} is not used, since others may read it. Run: chmod 600", path.display()));
        return String::new();
    }
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}
