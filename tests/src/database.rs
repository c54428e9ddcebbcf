//! A new database with the extension in it, and sessions that answer in psql's unaligned format.

use std::ops::{Deref, DerefMut};

use postgres::error::DbError;
use postgres::{Client, NoTls, SimpleQueryMessage};

pub struct Session(pub Client);

impl Session {
    pub fn connect(url: &str) -> Self {
        let mut session = Self(Client::connect(url, NoTls).unwrap());
        session.run("SET timezone = 'UTC'");
        session
    }

    /// The rows of all the statements: one a line, columns joined by `|`, NULL as nothing.
    pub fn attempt(&mut self, sql: &str) -> Result<String, Box<DbError>> {
        let messages = self
            .0
            .simple_query(sql)
            .map_err(|error| Box::new(error.as_db_error().unwrap_or_else(|| panic!("{sql}: {error:?}")).clone()))?;
        let line = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or("")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        Ok(messages.iter().filter_map(line).collect::<Vec<_>>().join("\n"))
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> String {
        match self.attempt(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql:.2000}\n{error}\n{}", error.where_().unwrap_or("")),
        }
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        self.run(sql).parse().unwrap()
    }

    #[track_caller]
    pub fn error(&mut self, sql: &str) -> DbError {
        *self.attempt(sql).expect_err(sql)
    }

    /// Asserts that `sql` fails with this SQLSTATE, and that its message, detail or hint has `words`.
    #[track_caller]
    pub fn refuses(&mut self, sql: &str, code: &str, words: &str) {
        let error = self.error(sql);
        assert!(
            error.code().code() == code && error.to_string().contains(words),
            "{sql}\n{} {error}",
            error.code().code()
        );
    }

    /// Waits until `sql` gives `expected`.
    #[track_caller]
    pub fn until(&mut self, sql: &str, expected: &str) {
        crate::eventually(&format!("{sql} gives {expected}"), || self.run(sql) == expected);
    }
}

/// `text` as an SQL string.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Dereferences to a superuser's session.
pub struct Database {
    pub host: String,
    pub port: u16,
    pub name: String,
    session: Session,
}

impl Database {
    /// In the cluster that the tests share.
    pub fn new(schema: &str) -> Self {
        let host = std::env::var("INTAKE_TEST_SOCKET").expect("run the tests with scripts/test");
        Self::on(&host, 5432, schema)
    }

    pub fn on(host: &str, port: u16, schema: &str) -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        let connect = |name: &str| Session::connect(&format!("host={host} port={port} user=postgres dbname={name}"));
        connect("postgres").run(&format!("CREATE DATABASE {name}"));
        let mut session = connect(&name);
        session.run("CREATE EXTENSION pg_intake");
        session.run(schema);
        Self { host: host.to_owned(), port, name, session }
    }

    /// One that is there already.
    pub fn existing(port: u16, name: &str) -> Self {
        let session = Session::connect(&format!("host=127.0.0.1 port={port} user=postgres dbname={name}"));
        Self { host: "127.0.0.1".into(), port, name: name.into(), session }
    }

    pub fn url_as(&self, role: &str) -> String {
        format!("host={} port={} user={role} dbname={}", self.host, self.port, self.name)
    }

    pub fn url(&self) -> String {
        self.url_as("postgres")
    }

    pub fn connect(&self) -> Session {
        Session::connect(&self.url())
    }

    pub fn reconnect(&mut self) {
        self.session = self.connect();
    }

    /// Creates a role that can log in, with a name that no other test uses.
    pub fn role(&mut self, name: &str) -> String {
        let role = format!("{name}_{}", self.name);
        self.run(&format!("CREATE ROLE {role} LOGIN"));
        role
    }

    /// Moves the extension's clock to `time`, from where it keeps running.
    pub fn set_clock(&mut self, time: &str) {
        let shift = self.run(&format!("SELECT extract(epoch FROM {time} - clock_timestamp())"));
        self.run(&format!(
            "CREATE OR REPLACE FUNCTION intake._now() RETURNS timestamptz LANGUAGE sql RETURN clock_timestamp() + interval '{shift} seconds'"
        ));
    }

    pub fn advance_clock(&mut self, interval: &str) {
        self.set_clock(&format!("intake._now() + interval '{interval}'"));
    }
}

impl Deref for Database {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for Database {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}
