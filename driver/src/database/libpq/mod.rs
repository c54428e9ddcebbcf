//! A session by way of libpq, which psql uses too, so that the same settings reach the same server with the same checks.
//! libpq blocks, so each session has a thread. That runs its statements in the order in which they were asked for.

mod raw;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, mpsc};

use bytes::BytesMut;
use postgres_types::{FromSql, IsNull, ToSql, Type};
use tokio::sync::oneshot;

use self::raw::{Canceller, Connection};
pub use self::raw::{Parameters, Rows, Setting, major_version};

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

pub type Arguments<'a> = &'a [&'a (dyn ToSql + Sync)];

pub fn settings(string: &str) -> Result<Vec<Setting>> {
    Connection::settings(string)
}

struct Statement {
    name: String,
    types: Vec<Type>,
}

type Request = Box<dyn FnOnce(&mut Connection) + Send>;

/// It ends once it is dropped and its last statement is over.
pub struct Session {
    requests: mpsc::Sender<Request>,
    canceller: Arc<Canceller>,
    statements: Mutex<HashMap<&'static str, Arc<Statement>>>,
}

impl Session {
    pub async fn open(parameters: Parameters) -> Result<Self> {
        let ((tell, opened), (requests, queue)) = (oneshot::channel(), mpsc::channel::<Request>());
        std::thread::spawn(move || match Connection::open(&parameters) {
            Ok(mut connection) => {
                let _ = tell.send(Ok(connection.canceller()));
                queue.into_iter().for_each(|request| request(&mut connection));
            }
            Err(error) => drop(tell.send(Err(error))),
        });
        let canceller = opened.await.unwrap_or(Err(Error::Lost(None)))?.into();
        Ok(Self { requests, canceller, statements: Mutex::default() })
    }

    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (tell, answer) = oneshot::channel();
        let _ = self.requests.send(Box::new(|connection| drop(tell.send(work(connection)))));
        answer.await.unwrap_or(Err(Error::Lost(None)))
    }

    /// The first value that the last statement in `sql` gives. Nothing is prepared, so it works behind any pooler.
    pub async fn text(&self, sql: &str) -> Result<Option<String>> {
        let sql = sql.to_owned();
        let rows = self.ask(move |connection| connection.run(&sql)).await?;
        Ok(rows.bytes(0, 0).map(|bytes| String::from_utf8_lossy(bytes).into()))
    }

    /// Runs `sql`, and ends any transaction that it leaves open or aborted, before another statement can come between.
    pub async fn run_and_end(&self, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        self.ask(move |connection| {
            let result = connection.run(&sql);
            // This fails in an aborted transaction, and a late cancel may hit it too.
            let ended = connection.run("BEGIN; COMMIT");
            if ended.is_err() {
                connection.run("ROLLBACK")?;
            }
            result.and(ended).map(drop)
        })
        .await
    }

    /// Has the server parse one statement, and runs nothing.
    pub async fn parse(&self, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        self.ask(move |connection| connection.prepare("", &sql).map(drop)).await
    }

    async fn prepared(&self, sql: &'static str) -> Result<Arc<Statement>> {
        let statements = || self.statements.lock().expect("nothing panics with it");
        if let Some(statement) = statements().get(sql) {
            return Ok(statement.clone());
        }
        let prepare = move |connection: &mut Connection| {
            // A pooler may hand us a server process that still has another client's statements.
            let name = format!("s{:x}", fastrand::u64(..));
            let types = connection.prepare(&name, sql)?.into_iter().map(Type::from_oid).collect::<Option<_>>();
            Ok(Arc::new(Statement { name, types: types.expect("the driver passes only built-in types") }))
        };
        let statement = self.ask(prepare).await?;
        statements().insert(sql, statement.clone());
        Ok(statement)
    }

    pub async fn query(&self, sql: &'static str, arguments: Arguments<'_>) -> Result<Rows> {
        let statement = self.prepared(sql).await?;
        let encode = |(argument, kind): (&&(dyn ToSql + Sync), &Type)| {
            let mut bytes = BytesMut::new();
            let is_null =
                argument.to_sql_checked(kind, &mut bytes).map_err(|error| Error::Client(error.to_string()))?;
            Ok(matches!(is_null, IsNull::No).then_some(bytes))
        };
        let encoded: Vec<_> = arguments.iter().zip(&statement.types).map(encode).collect::<Result<_>>()?;
        self.ask(move |connection| connection.run_prepared(&statement.name, &encoded)).await
    }

    pub async fn cancel(&self) {
        let ((tell, done), canceller) = (oneshot::channel(), self.canceller.clone());
        std::thread::spawn(move || {
            canceller.cancel();
            let _ = tell.send(());
        });
        let _ = done.await;
    }
}

impl Rows {
    /// A cell of the rows that `query` gave. `None` if it cannot be read as a `T`.
    pub fn value<'a, T: FromSql<'a>>(&'a self, row: usize, column: usize) -> Option<T> {
        let kind = Type::from_oid(self.type_of(column)).filter(T::accepts)?;
        T::from_sql_nullable(&kind, self.bytes(row, column)).ok()
    }

    pub fn get<'a, T: FromSql<'a>>(&'a self, row: usize, column: usize) -> T {
        self.value(row, column).expect("the extension has the driver's version")
    }
}
