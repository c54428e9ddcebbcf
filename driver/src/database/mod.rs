//! A connection. Every call that the driver makes to the database is in this module.

mod address;
mod audits;
mod cases;
mod checks;
mod definitions;
mod libpq;
mod outbox;
mod overview;
mod previews;
mod rejects;
mod runs;
mod sources;
mod validation;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::address::Address;
pub use self::audits::Auditable;
pub use self::cases::{Answer, OwedCase};
pub use self::checks::{Ping, PingResult, Target};
use self::libpq::{Arguments, Session};
pub use self::libpq::{Error, Result};
pub use self::outbox::{Event, Undeliverable, Undelivered};
pub use self::previews::Suggestion;
pub use self::rejects::Retried;
pub use self::runs::{Applied, Claim, Outcome, Part, WholePage};
pub use self::validation::{Finding, Severity};
use crate::base::aside;
use crate::base::exit::{BadConfig, Deferred};
use crate::base::stop::{Stop, backoff};
use crate::config::Config;

/// How often a call that gave way to the service is tried again.
pub const LOCK_RETRIES: u32 = 6;

fn is_bad_definition(sqlstate: &str) -> bool {
    ["0A", "22", "3F", "42", "54"].iter().any(|class| sqlstate.starts_with(class)) && sqlstate != "42501"
}

impl Error {
    fn sqlstate(&self) -> Option<&str> {
        if let Self::Refused { sqlstate, .. } = self { Some(sqlstate) } else { None }
    }

    fn is_one_of(&self, prefixes: &[&str]) -> bool {
        self.sqlstate().is_some_and(|sqlstate| prefixes.iter().any(|prefix| sqlstate.starts_with(prefix)))
    }

    /// The statement failed, and the connection lives.
    pub fn is_refusal(&self) -> bool {
        self.sqlstate().is_some()
    }

    /// If the database refused a name or a value, reports that as a mistake in the configuration, located by `place`.
    pub fn blame(self, place: impl FnOnce(&str) -> BadConfig) -> anyhow::Error {
        if self.sqlstate().is_some_and(is_bad_definition) { place(&self.to_string()).into() } else { self.into() }
    }

    /// A table must be changed before the job can run.
    pub fn is_unprepared(&self) -> bool {
        self.is_one_of(&["55000"])
    }

    /// It gave way to another session, and may do better later.
    pub fn is_contention(&self) -> bool {
        self.is_one_of(&["55P03", "40001", "40P01"])
    }

    /// Such as TimescaleDB's on the rows that one transaction may decompress.
    pub fn is_over_a_limit(&self) -> bool {
        self.is_one_of(&["53400"])
    }

    pub fn is_cancel(&self) -> bool {
        self.is_one_of(&["57014"])
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Continue,
    Wait,
    Stop,
    Stale,
    Verify,
    Skip,
}

#[derive(Deserialize)]
pub struct Verdict {
    pub action: Action,
    seconds: Option<f64>,
    reason: Option<String>,
}

impl Verdict {
    pub fn wait(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds.unwrap_or(0.0)).unwrap_or_default()
    }

    pub fn reason(&self) -> String {
        self.reason.clone().unwrap_or_default()
    }
}

/// A statement that gives a call's row as JSON, with its `wait` interval added as a number named `seconds`.
macro_rules! with_seconds {
    ($call:literal) => {
        concat!("SELECT to_jsonb(v) || jsonb_build_object('seconds', extract(epoch FROM v.wait)) FROM ", $call, " v")
    };
}
use with_seconds;

/// An enum as the database spells it.
fn word(name: impl serde::Serialize) -> String {
    crate::base::console::plain(&serde_json::json!(name))
}

/// Its clones share the session.
#[derive(Clone)]
pub struct Database {
    session: Arc<Session>,
    address: Arc<Address>,
    has_cancelled: Arc<AtomicBool>,
}

impl Database {
    fn address(config: &Config) -> anyhow::Result<Arc<Address>> {
        Ok(Address::parse(&config.database_url()?).map_err(|error| BadConfig(format!("{error:#}")))?.into())
    }

    async fn open(address: &Arc<Address>) -> anyhow::Result<Self> {
        Ok(Self { session: address.open().await?.into(), address: address.clone(), has_cancelled: Arc::default() })
    }

    pub async fn connect(config: &Config) -> anyhow::Result<Self> {
        let database = Self::open(&Self::address(config)?).await?;
        database.require_version().await?;
        Ok(database)
    }

    /// Two connections, each with a session to itself.
    pub async fn connect_pair(config: &Config) -> anyhow::Result<(Self, Self)> {
        let address = Self::address(config)?;
        let (one, other) = (Self::open(&address).await?, Self::open(&address).await?);
        one.require_version().await?;
        // A transaction pooler rotates its server processes, or gives both the same idle one, or
        // moves one connection to a new process while the other is in a transaction.
        let pid = "SELECT pg_backend_pid()";
        let first = one.text(pid).await?;
        let mut is_pooled = first != one.text(pid).await? || first == other.text(pid).await?;
        if !is_pooled {
            is_pooled = first == other.text(&format!("BEGIN; {pid}")).await? || first != one.text(pid).await?;
            other.text("COMMIT").await?;
        }
        if is_pooled {
            bail!(BadConfig(
                "the connection goes through a transaction pooler, where session locks cannot work. \
                 Connect directly, or to a pool in session mode."
                    .into()
            ));
        }
        // Each of our statements must see what was committed before it.
        for database in [&one, &other] {
            database.text("SET default_transaction_isolation = 'read committed'").await?;
            // Or a killed driver's statement would go on to its end.
            database.text("SET client_connection_check_interval = '1s'").await?;
            // The database slows collectors down for the service's sessions, and must not count ours among them.
            database
                .text("SELECT set_config('intake.driver_name', current_setting('application_name'), false)")
                .await?;
        }
        Ok((one, other))
    }

    async fn require_version(&self) -> anyhow::Result<()> {
        let installed = self.text("SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_intake'").await?;
        let installed = installed.context("the extension is not in this database. Run: CREATE EXTENSION pg_intake;")?;
        let ours = env!("CARGO_PKG_VERSION");
        if installed.split('.').take(2).ne(ours.split('.').take(2)) {
            bail!(
                "the extension is version {installed} and the driver is {ours}. \
                 Install the same version of both, then run: ALTER EXTENSION pg_intake UPDATE;"
            );
        }
        // A reader's level comes with an operator's. The use of the schema alone is what an older dump leaves.
        let stranger = "SELECT quote_literal(quote_ident(current_user)) WHERE CASE
            WHEN has_schema_privilege('intake', 'USAGE') THEN NOT has_table_privilege('intake._reader', 'REFERENCES')
            ELSE true END";
        if let Some(role) = self.text(stranger).await? {
            bail!("this role has no access to the extension. Run: SELECT intake.grant_access({role}, 'operator');")
        }
        Ok(())
    }

    async fn text(&self, sql: &str) -> Result<Option<String>> {
        self.session.text(sql).await
    }

    async fn call_once<T: DeserializeOwned>(&self, sql: &'static str, arguments: Arguments<'_>) -> Result<T> {
        let value: Value = self.session.query(sql, arguments).await?.value(0, 0).unwrap_or_default();
        Ok(serde_json::from_value(value).expect("the extension has the driver's version"))
    }

    /// The JSON value that `sql` gives; null if it gives anything else.
    async fn call<T: DeserializeOwned>(&self, sql: &'static str, arguments: Arguments<'_>) -> Result<T> {
        match self.call_once(sql, arguments).await {
            // A cancel that arrived late, and hit the wrong statement.
            Err(error) if error.is_cancel() && self.has_cancelled.load(SeqCst) => self.call_once(sql, arguments).await,
            result => result,
        }
    }

    /// For what comes before a run. If it gives way to a lock, it is tried again as a page would be, and then deferred.
    pub async fn giving_way<T>(&self, stop: &Stop, work: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
        for retries in 0.. {
            let error = match self.cancellable(stop, work()).await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            let is = |kind: fn(&Error) -> bool| error.downcast_ref().is_some_and(kind);
            if !(is(Error::is_contention) || is(Error::is_cancel) && stop.reason().is_some()) {
                return Err(error);
            } else if retries == LOCK_RETRIES {
                bail!(Deferred(format!("a table stayed locked: {error:#}")));
            } else if stop.unless(tokio::time::sleep(backoff(Duration::from_millis(200), retries))).await.is_none() {
                break;
            }
        }
        bail!(Deferred(stop.reason().unwrap_or_default().into()))
    }

    /// Waits for a statement of this connection, and has the server cancel it once a stop is requested.
    async fn cancellable<T>(&self, stop: &Stop, statement: impl Future<Output = T>) -> T {
        let (database, stop) = (self.clone(), stop.clone());
        let cancel = aside::run(async move || -> Infallible {
            stop.requested().await;
            loop {
                // The wait lets a page that is about to commit finish. The cancel is repeated, since one that arrives
                // before its statement is lost.
                tokio::time::sleep(Duration::from_millis(200)).await;
                database.has_cancelled.store(true, SeqCst);
                database.session.cancel().await;
            }
        });
        tokio::select! {
            result = statement => result,
            never = cancel => match never {},
        }
    }
}
