//! A job concludes only on proof. Each failure's advice is followed.

mod cases;
mod churn;
mod deleting;
mod ends;
mod healthy;
mod keys;
mod progress;

use std::sync::{Arc, Mutex};

use intake_tests::database::Database;
use intake_tests::driver::{Driver, Finished};
use intake_tests::http::{Reply, Request, Site};
use intake_tests::sites::items::{self, records};
use serde_json::{Value, json};

use crate::last_run;
use crate::sources::bare_job;

const NUMBERED: &str = "request.query.page = '{page}'\npaging.style = 'page'\n";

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
struct Scene<S> {
    db: Database,
    driver: Driver,
    site: Site,
    state: Arc<Mutex<S>>,
    keys: String,
}

impl<S: Send + 'static> Scene<S> {
    fn new(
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

    fn set(&mut self, state: S) -> &mut Self {
        *self.state.lock().unwrap() = state;
        self
    }

    fn configure(&mut self, keys: &str) -> &mut Self {
        self.keys = keys.into();
        self.driver.write("intake.toml", bare_job(&self.site, keys));
        self
    }

    /// Puts a line in front of the job's other keys.
    fn add(&mut self, line: &str) -> &mut Self {
        self.configure(&format!("{line}\n{}", self.keys))
    }

    #[track_caller]
    fn run(&self, code: i32) -> Finished {
        self.driver.run(&["run"]).exits(code)
    }

    fn rows(&mut self, table: &str) -> i64 {
        self.db.number(&format!("SELECT count(*) FROM {table}"))
    }

    /// Runs the statement that the failure has named.
    fn release(&mut self, failed: &Finished) -> &mut Self {
        let output = failed.output();
        let statement = &output[output.find("SELECT intake.release_deletions").expect(&output)..];
        self.db.run(&statement[..=statement.find(')').unwrap()]);
        self
    }
}

/// Its source gives every request the same JSON.
fn saying(schema: &str, keys: &str, body: Value) -> Scene<Value> {
    Scene::new(schema, keys, body, |_, body| Reply::json(body))
}

/// Table `t` with the ids from 0.
fn filled(rows: usize) -> String {
    format!("{} INSERT INTO t SELECT n, 'item ' || n FROM generate_series(0, {rows} - 1) n;", items::TABLE)
}

/// The ten of the request's page. Like many sources, it takes page 0 for page 1.
fn page_of<T: Clone>(all: &[T], request: &Request) -> Vec<T> {
    all.iter().skip(request.number("page").saturating_sub(1) * 10).take(10).cloned().collect()
}
