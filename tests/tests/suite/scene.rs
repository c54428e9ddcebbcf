//! A job whose source the test changes, and whose advice it follows.

use std::sync::{Arc, Mutex};

use intake_tests::database::Database;
use intake_tests::driver::{Driver, Finished};
use intake_tests::http::{Reply, Request, Site};
use serde_json::Value;

use crate::sources::bare_job;

/// The last line of TOML for that key that the driver has advised.
#[track_caller]
pub fn advice(finished: &Finished, key: &str) -> String {
    let output = finished.output();
    let (_, rest) = output.rsplit_once(&format!("{key} = ")).unwrap_or_else(|| panic!("no {key} in:\n{output}"));
    let value: Value =
        serde_json::Deserializer::from_str(rest.split(';').next().unwrap()).into_iter().next().unwrap().unwrap();
    format!("{key} = {value}\n")
}

/// A job `t`, and a source whose state the test can change.
pub struct Scene<S> {
    pub db: Database,
    pub driver: Driver,
    pub site: Site,
    pub state: Arc<Mutex<S>>,
    pub keys: String,
}

impl<S: Send + 'static> Scene<S> {
    pub fn new(
        schema: &str,
        keys: &str,
        state: S,
        answer: impl Fn(&Request, &mut S) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let (db, state) = (Database::new(schema), Arc::new(Mutex::new(state)));
        let shared = state.clone();
        let site = Site::new(move |request| answer(request, &mut shared.lock().unwrap()));
        let driver = Driver::new(&db, &bare_job(&site, keys));
        Self { db, driver, site, state, keys: keys.into() }
    }

    pub fn set(&mut self, state: S) -> &mut Self {
        *self.state.lock().unwrap() = state;
        self
    }

    pub fn configure(&mut self, keys: &str) -> &mut Self {
        self.keys = keys.into();
        self.driver.write("intake.toml", bare_job(&self.site, keys));
        self
    }

    /// Puts a line in front of the job's other keys.
    pub fn add(&mut self, line: &str) -> &mut Self {
        self.configure(&format!("{line}\n{}", self.keys))
    }

    #[track_caller]
    pub fn run(&self, code: i32) -> Finished {
        self.driver.run(&["run"]).exits(code)
    }

    pub fn rows(&mut self, table: &str) -> i64 {
        self.db.number(&format!("SELECT count(*) FROM {table}"))
    }

    /// Runs the statement that the failure has named.
    pub fn release(&mut self, failed: &Finished) -> &mut Self {
        let output = failed.output();
        let statement = &output[output.find("SELECT intake.release_deletions").expect(&output)..];
        self.db.run(&statement[..=statement.find(')').unwrap()]);
        self
    }
}

/// Its source gives every request the same JSON.
pub fn saying(schema: &str, keys: &str, body: Value) -> Scene<Value> {
    Scene::new(schema, keys, body, |_, body| Reply::json(body))
}
