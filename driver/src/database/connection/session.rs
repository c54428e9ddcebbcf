//! A connection's statements. Each is sent when it is first polled and costs one round trip, so those that are polled
//! together share theirs. The server runs them in that order, each in a transaction of its own.

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use futures_util::future::join;
use postgres_openssl::TlsStream;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Connection, Row, SimpleQueryMessage, Socket, Statement};

use super::tls::Handshake;

#[derive(Debug)]
pub enum Error {
    /// The statement failed, and the connection lives.
    Refused {
        sqlstate: String,
        message: String,
        hint: Option<String>,
        routine: Option<String>,
    },
    /// With the server's last words, if any.
    Lost(Option<String>),
    Client(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused { message, hint: Some(hint), .. } => write!(f, "{message}. {hint}"),
            Self::Refused { message, .. } | Self::Client(message) => f.write_str(message),
            Self::Lost(None) => f.write_str("the connection to the database was lost"),
            Self::Lost(Some(words)) => write!(f, "the connection to the database was lost: {words}"),
        }
    }
}

impl std::error::Error for Error {}

/// A value's type, which the server would otherwise have to be asked for.
pub trait Typed {
    const TYPE: Type;
}

macro_rules! typed {
    ($($name:ident: $($rust:ty),+;)+) => { $($(impl Typed for $rust { const TYPE: Type = Type::$name; })+)+ };
}

typed! {
    BOOL: bool;
    INT4: i32;
    INT8: i64;
    INT8_ARRAY: [i64];
    FLOAT8: f64;
    BYTEA: [u8];
    TEXT: str, String;
    TEXT_ARRAY: [&str], [String];
    JSONB: Value;
    TIMESTAMPTZ: SystemTime;
}

impl<T: Typed + ?Sized> Typed for &T {
    const TYPE: Type = T::TYPE;
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
}

impl<T> Typed for Vec<T>
where
    [T]: Typed,
{
    const TYPE: Type = <[T]>::TYPE;
}

pub trait Argument: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

impl<T: Typed + ToSql + Sync> Argument for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

pub type Arguments<'a> = &'a [&'a dyn Argument];

/// It ends once it is dropped and its last statement is over.
pub struct Session {
    client: Client,
    handshake: Handshake,
    last_words: Arc<OnceLock<String>>,
    notification: Arc<Notify>,
    /// Only a session that is known to have a server process to itself prepares any.
    statements: OnceLock<Mutex<HashMap<&'static str, Statement>>>,
}

impl Session {
    pub(super) fn new(
        client: Client,
        mut connection: Connection<Socket, TlsStream<Socket>>,
        handshake: Handshake,
    ) -> Self {
        let last_words = Arc::<OnceLock<_>>::default();
        let notification = Arc::<Notify>::default();
        let (heard, notifier) = (last_words.clone(), notification.clone());
        tokio::spawn(async move {
            // Borrowed, so that it closes, and fails the statements, only once its last words are kept.
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                match message {
                    Ok(AsyncMessage::Notification(_)) => notifier.notify_one(),
                    Ok(_) => {}
                    Err(error) => return drop(error.as_db_error().map(|words| heard.set(words.message().into()))),
                }
            }
        });
        Self { client, handshake, last_words, notification, statements: OnceLock::new() }
    }

    pub fn is_open(&self) -> bool {
        !self.client.is_closed()
    }

    /// Ends at once if one has come since the last call.
    pub async fn notified(&self) {
        self.notification.notified().await;
    }

    pub fn keep_statements(&self) {
        self.statements.get_or_init(Mutex::default);
    }

    fn explain(&self, error: tokio_postgres::Error) -> Error {
        let is_fatal = |error: &DbError| matches!(error.parsed_severity(), Some(Severity::Fatal | Severity::Panic));
        match error.as_db_error() {
            Some(fatal) if is_fatal(fatal) => {
                Error::Lost(Some(self.last_words.get_or_init(|| fatal.message().into()).clone()))
            }
            Some(refusal) => Error::Refused {
                sqlstate: refusal.code().code().into(),
                message: refusal.message().into(),
                hint: refusal.hint().map(String::from),
                routine: refusal.routine().map(String::from),
            },
            None if error.is_closed() => Error::Lost(self.last_words.get().cloned()),
            None => Error::Client(format!("{:#}", anyhow::Error::from(error))),
        }
    }

    /// Runs any number of statements, and gives the first value of the last row.
    pub async fn text(&self, sql: &str) -> Result<Option<String>> {
        let messages = self.client.simple_query(sql).await.map_err(|error| self.explain(error))?;
        let row =
            messages.iter().rev().find_map(|it| if let SimpleQueryMessage::Row(row) = it { Some(row) } else { None });
        Ok(row.and_then(|row| row.try_get(0).ok()?).map(String::from))
    }

    /// Like `text`, and keeps no row.
    pub async fn run(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(|error| self.explain(error))
    }

    /// Has the server parse one statement, and runs nothing.
    pub async fn parse(&self, sql: &str) -> Result<()> {
        self.client.prepare(sql).await.map(drop).map_err(|error| self.explain(error))
    }

    pub async fn query(&self, sql: &'static str, arguments: Arguments<'_>) -> Result<Vec<Row>> {
        let typed = Vec::from_iter(arguments.iter().map(|argument| argument.typed()));
        let (values, types): (Vec<_>, Vec<_>) = typed.iter().cloned().unzip();
        let statements = || self.statements.get().map(|known| known.lock().expect("nothing panics with it"));
        let rows = match statements().map(|known| known.get(sql).cloned()) {
            None => self.client.query_typed(sql, &typed).await,
            Some(Some(statement)) => self.client.query(&statement, &values).await,
            Some(None) => {
                let (rows, prepared) =
                    join(self.client.query_typed(sql, &typed), self.client.prepare_typed(sql, &types)).await;
                statements().zip(prepared.ok()).map(|(mut known, statement)| known.insert(sql, statement));
                rows
            }
        };
        rows.map_err(|error| self.explain(error))
    }

    /// Asks the server to cancel whatever the connection runs. That may fail, or come too late.
    pub async fn cancel(&self) {
        let _ = self.client.cancel_token().cancel_query(self.handshake.clone()).await;
    }
}
