//! A new database with the extension in it, and sessions that answer in psql's unaligned format.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use postgres::error::DbError;
use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::odd_settings::{self, IS_ON};

pub struct Session(pub Client, Manner, postgres::Config);

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Plain,
    /// See `odd_settings`.
    Odd,
}

impl Session {
    pub fn connect(url: &str) -> Self {
        let mut session = Self(Client::connect(url, NoTls).unwrap(), Manner::Plain, url.parse().unwrap());
        session.run("SET timezone = 'UTC'");
        if *IS_ON && session.run("SHOW standard_conforming_strings") == "off" {
            session.1 = Manner::Odd;
        }
        session
    }

    /// With the default settings even where the database has others, for a test that is about them.
    pub fn plain(url: &str) -> Self {
        let mut session = Self::connect(url);
        session.use_defaults();
        session
    }

    pub fn use_defaults(&mut self) {
        self.1 = Manner::Plain;
        for (name, _) in odd_settings::SETTINGS.iter().filter(|_| *IS_ON) {
            self.run(&format!(
                "SELECT set_config(name, boot_val, false) FROM pg_settings WHERE lower(name) = '{name}'"
            ));
        }
    }

    /// For a test of what happens at this level.
    pub fn use_read_committed(&mut self) {
        self.run("SET default_transaction_isolation = 'read committed'");
    }

    /// A query's text is parsed before any of it runs, so its strings mean what they say.
    fn in_odd_manner(&mut self, sql: &str) -> String {
        if odd_settings::uses_a_sink(sql) {
            let _ = self.0.batch_execute("SET default_transaction_isolation = 'read committed'");
        }
        if !sql.contains('\\') {
            return sql.into();
        }
        let _ = self.0.batch_execute("SET standard_conforming_strings = on");
        format!("SET standard_conforming_strings = off; {sql}")
    }

    /// The rows of all the statements: one a line, columns joined by `|`, NULL as nothing.
    pub fn attempt(&mut self, sql: &str) -> Result<String, Box<DbError>> {
        let is_odd = self.1 == Manner::Odd;
        let text = if is_odd { self.in_odd_manner(sql) } else { sql.into() };
        let column = |value: Option<&str>| {
            value.map_or(String::new(), if is_odd { odd_settings::as_iso } else { str::to_owned })
        };
        let messages = self
            .0
            .simple_query(&text)
            .map_err(|error| Box::new(error.as_db_error().unwrap_or_else(|| panic!("{sql}: {error:?}")).clone()))?;
        let line = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| column(row.get(at))).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        Ok(messages.iter().filter_map(line).collect::<Vec<_>>().join("\n"))
    }

    /// Whether a page is followed by a pause depends on how busy the other tests keep the server. So `run` and `error`
    /// give a page only once no permit is paused, and a test that is about pauses uses `attempt`.
    fn wait_out_pauses(&self, sql: &str) {
        if ["apply_page(", "delete_batch("].iter().any(|call| sql.contains(call)) {
            // The session itself may be within a transaction.
            let mut watcher = self.2.clone().user("postgres").connect(NoTls).unwrap();
            let paused = "SELECT FROM intake.permits WHERE paused_until IS NOT NULL";
            crate::eventually("no permit is paused", || watcher.execute(paused, &[]).unwrap() == 0);
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> String {
        self.wait_out_pauses(sql);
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
        self.wait_out_pauses(sql);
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
        // A copy costs less than CREATE EXTENSION, but that too must be tried under the odd settings.
        static TEMPLATE: OnceLock<String> = OnceLock::new();
        let template = (!*IS_ON).then(|| TEMPLATE.get_or_init(|| Self::on(&host, 5432, "").into_template()));
        Self::copy_of(template.map(String::as_str), &host, 5432, schema)
    }

    fn into_template(self) -> String {
        let mut admin =
            Session::connect(&format!("host={} port={} user=postgres dbname=postgres", self.host, self.port));
        admin.run(&format!("ALTER DATABASE {} ALLOW_CONNECTIONS false", self.name));
        self.name.clone()
    }

    pub fn on(host: &str, port: u16, schema: &str) -> Self {
        Self::copy_of(None, host, port, schema)
    }

    fn copy_of(template: Option<&str>, host: &str, port: u16, schema: &str) -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        let connect = |name: &str| Session::connect(&format!("host={host} port={port} user=postgres dbname={name}"));
        let mut admin = connect("postgres");
        admin.run(&format!("CREATE DATABASE {name} TEMPLATE {}", template.unwrap_or("template0")));
        for (setting, value) in odd_settings::SETTINGS.iter().filter(|_| *IS_ON) {
            admin.run(&format!("ALTER DATABASE {name} SET {setting} = {value}"));
        }
        let mut session = connect(&name);
        session.run(if *IS_ON { odd_settings::PUBLICATION } else { "" });
        session.run(if template.is_none() { "CREATE EXTENSION pg_intake" } else { "" });
        session.run(schema);
        Self { host: host.to_owned(), port, name, session }
    }

    /// Takes back the odd settings that `names` has, for every session.
    pub fn reset<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        for name in names {
            self.session.run(&format!("ALTER DATABASE {} RESET {name}", self.name));
        }
        self.reconnect();
    }

    /// For a test of races, which end in serialization failures at the other levels.
    pub fn read_committed(schema: &str) -> Self {
        let mut db = Self::new(schema);
        db.reset(["default_transaction_isolation"]);
        db
    }

    /// With no odd setting and no publication, for what is known not to work with them.
    pub fn ordinary(mut self) -> Self {
        self.run("DROP PUBLICATION IF EXISTS everything; DROP SCHEMA IF EXISTS odd CASCADE");
        self.reset(odd_settings::SETTINGS.map(|(name, _)| name));
        self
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

    /// Has events numbered from 1, for a test that names them. They are then no longer unique across a crash.
    pub fn use_small_event_ids(&mut self) {
        self.run("CREATE OR REPLACE FUNCTION intake._later_event_id(id bigint, least_id bigint) RETURNS bigint LANGUAGE sql RETURN id");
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
