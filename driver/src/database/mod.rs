//! A connection. Every call that the driver makes to the database is in this module.

mod audits;
mod cases;
mod checks;
mod connection;
mod definitions;
mod outbox;
mod overview;
mod pairs;
mod previews;
mod rejects;
mod runs;
mod serving;
mod sources;
mod validation;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, bail};
use config::BadConfig;
use config::Config;
use futures_util::future::{join, try_join};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

pub use self::audits::Auditable;
pub use self::cases::{Answer, OwedCase};
pub use self::checks::{Ping, PingResult, Target};
use self::connection::{Address, Arguments, Session};
pub use self::connection::{Error, Result};
pub use self::outbox::{Event, Undeliverable, Undelivered};
pub use self::pairs::{Pair, Pairs};
pub use self::previews::Suggestion;
pub use self::rejects::Retried;
pub use self::runs::{Applied, Claim, ClaimedPage, Outcome};
pub use self::validation::{Finding, Severity};
use crate::base::exit::Deferred;
use crate::base::stop::Stop;
use crate::base::worker;

fn is_bad_definition(sqlstate: &str) -> bool {
    ["0A", "22", "3F", "42", "54"].iter().any(|class| sqlstate.starts_with(class)) && sqlstate != "42501"
}

impl Error {
    pub fn refusal(sqlstate: &str, message: &str) -> Self {
        Self::Refused { sqlstate: sqlstate.into(), message: message.into(), hint: None, routine: None }
    }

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

    fn is_missing_table(&self) -> bool {
        self.is_one_of(&["42P01"])
    }

    /// What it was to create is there.
    pub fn is_duplicate(&self) -> bool {
        self.is_one_of(&["42P07", "42701", "42710", "23505"])
    }

    /// A value was not what it had to be.
    pub fn is_bad_data(&self) -> bool {
        self.is_one_of(&["22"])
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
    ($call:literal $(, $rest:literal)?) => {
        concat!("SELECT to_jsonb(v) || jsonb_build_object('seconds', extract(epoch FROM v.wait)) FROM ", $call, " v " $(, $rest)?)
    };
}
use with_seconds;

/// An enum as the database spells it.
fn word(name: impl serde::Serialize) -> String {
    config::values::plain(&serde_json::json!(name))
}

/// Its clones share the session.
#[derive(Clone)]
pub struct Database {
    session: Arc<Session>,
    address: Arc<Address>,
    has_cancelled: Arc<AtomicBool>,
    /// Held while a statement of the user's may have left a transaction open.
    lent: Arc<Mutex<()>>,
}

impl Database {
    async fn open(address: &Arc<Address>) -> anyhow::Result<Self> {
        let server = address.clone();
        let session = Arc::new(worker::run(async move { server.open().await }).await?);
        let database = Self { session, address: address.clone(), has_cancelled: Arc::default(), lent: Arc::default() };
        for (setting, variable) in [("timezone", "PGTZ"), ("datestyle", "PGDATESTYLE"), ("geqo", "PGGEQO")] {
            if let Some(value) = conninfo::variable(variable).filter(|value| !value.eq_ignore_ascii_case("default")) {
                let set = database.call::<()>("SELECT FROM set_config($1, $2, false)", &[&setting, &value]).await;
                set.context(variable)?;
            }
        }
        Ok(database)
    }

    pub async fn connect(config: &Config) -> anyhow::Result<Self> {
        let database = Self::open(&Address::parse(&config.database_url()?)?.into()).await?;
        database.require_extension().await?;
        Ok(database)
    }

    /// Two connections, each with a session to itself.
    pub async fn connect_pair(config: &Config) -> anyhow::Result<(Self, Self)> {
        let address = Address::parse(&config.database_url()?)?.into();
        let (one, other) = try_join(Self::open(&address), Self::open(&address)).await?;
        // A transaction pooler rotates its server processes, or gives both the same idle one, or moves one connection
        // to a new process while the other is in a transaction.
        let pid = "SELECT pg_backend_pid()";
        let (extension, first) = join(one.require_extension(), one.text(pid)).await;
        let first = extension.and(Ok(first?))?;
        if first != one.text(pid).await?
            || first == other.text(&format!("BEGIN; {pid}")).await?
            || first != one.text(pid).await?
        {
            other.text("COMMIT").await?;
            bail!(BadConfig(
                "the connection goes through a transaction pooler, where session locks cannot work. \
                 Connect directly, or to a pool in session mode."
                    .into()
            ));
        }
        try_join(one.settle_in(), async { join(other.text("COMMIT"), other.settle_in()).await.1 }).await?;
        Ok((one, other))
    }

    pub fn is_open(&self) -> bool {
        self.session.is_open()
    }

    async fn settle_in(&self) -> Result<()> {
        let settings = [
            // A pooler may have left another client's.
            "DEALLOCATE ALL",
            // Each of our statements must see what was committed before it.
            "SET default_transaction_isolation = 'read committed'",
            // Or a killed driver's statement would go on to its end.
            "SET client_connection_check_interval = '1s'",
            // The database slows collectors down for the service's sessions, and must not count ours among them.
            "SELECT set_config('intake.driver_name', current_setting('application_name'), false)",
        ];
        self.text(&settings.join("; ")).await.map(|_| self.session.keep_statements())
    }

    async fn require_extension(&self) -> anyhow::Result<()> {
        let version = "SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_intake'";
        // A reader's level comes with an operator's. The use of the schema alone is what an older dump leaves.
        let stranger = "SELECT quote_literal(quote_ident(current_user)) WHERE CASE
            WHEN has_schema_privilege('intake', 'USAGE') THEN NOT has_table_privilege('intake._reader', 'REFERENCES')
            ELSE true END";
        let (installed, stranger) = join(self.text(version), self.text(stranger)).await;
        let installed =
            installed?.context("the extension is not in this database. Run: CREATE EXTENSION pg_intake;")?;
        let ours = env!("CARGO_PKG_VERSION");
        if installed.split('.').take(2).ne(ours.split('.').take(2)) {
            bail!(
                "the extension is version {installed} and the driver is {ours}. \
                 Install the same version of both, then run: ALTER EXTENSION pg_intake UPDATE;"
            );
        } else if let Some(role) = stranger? {
            bail!("this role has no access to the extension. Run: SELECT intake.grant_access({role}, 'operator');")
        }
        Ok(())
    }

    async fn text(&self, sql: &str) -> Result<Option<String>> {
        self.session.text(sql).await
    }

    async fn call_once<T: DeserializeOwned>(&self, sql: &'static str, arguments: Arguments<'_>) -> Result<T> {
        let value: Value = {
            let rows = self.session.query(sql, arguments).await?;
            rows.first().and_then(|row| row.try_get(0).ok()).unwrap_or_default()
        };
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

    /// Does `work` on this connection, and again for as long as the database advises that. It ends as `Deferred` if a
    /// stop is requested, or if it has given way to a lock too often.
    pub async fn persisting<T>(&self, stop: &Stop, work: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut attempt = 0_i32;
        while stop.reason().is_none() {
            let failure = match self.cancellable(stop, work()).await {
                Ok(done) => return Ok(done),
                Err(failure) => failure,
            };
            let Some((error, sqlstate)) = failure.downcast_ref::<Error>().and_then(|it| Some((it, it.sqlstate()?)))
            else {
                return Err(failure);
            };
            if error.is_cancel() && stop.reason().is_some() {
                break;
            }
            attempt += 1;
            let verdict: Verdict =
                self.call(with_seconds!("intake.judge_error($1, $2)"), &[&sqlstate, &attempt]).await?;
            match verdict.reason {
                _ if verdict.action == Action::Wait => stop.sleep(verdict.wait()).await,
                Some(reason) if error.is_contention() => bail!(Deferred(format!("{reason}: {failure:#}"))),
                Some(reason) => {
                    let whole = format!("{failure:#}; and {reason}");
                    return Err(Error::refusal(sqlstate, &whole).into());
                }
                None => return Err(failure),
            }
        }
        bail!(Deferred(stop.reason().unwrap_or_default().into()))
    }

    /// Waits for statements of this connection, and has the server cancel them once a stop is requested.
    async fn cancellable<T>(&self, stop: &Stop, statements: impl Future<Output = T>) -> T {
        let (database, stop) = (self.clone(), stop.clone());
        let cancel = worker::run::<Infallible>(async move {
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
            result = statements => result,
            never = cancel => match never {},
        }
    }
}
