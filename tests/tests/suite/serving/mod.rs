//! `pg-intake serve`, `intake.refresh` and the events of alerts.

mod alerts;
mod due;
mod listener;
mod order;
mod process;
mod refreshes;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use intake_tests::database::Database;
use intake_tests::driver::{Driver, Running};
use intake_tests::eventually;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;
use serde_json::{Value, json};

use crate::jobs::access::with_level;

const SESSIONS: &str = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg-intake'";

/// Answers `/…/ID` with that item. Its value is "a" until the test changes it, and "fail" or "hang" do just that.
struct Shop {
    site: Site,
    values: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Shop {
    fn new() -> Self {
        let values = Arc::<Mutex<BTreeMap<String, String>>>::default();
        let shared = values.clone();
        let site = Site::new(move |request| {
            let id = request.path().rsplit('/').next().unwrap();
            let value = || shared.lock().unwrap().get(id).cloned().unwrap_or("a".into());
            let first = value();
            eventually("it no longer hangs", || value() != "hang");
            match &*first {
                "fail" => Reply::new(500, "a private matter"),
                _ => Reply::json(json!([{"id": id, "v": first}])),
            }
        });
        Self { site, values }
    }

    fn set(&self, id: impl ToString, value: &str) {
        self.values.lock().unwrap().insert(id.to_string(), value.into());
    }

    fn asked(&self, id: impl ToString) -> usize {
        let end = format!("/{}", id.to_string());
        self.site.requests().iter().filter(|request| request.path().ends_with(&end)).count()
    }

    /// `path` ends in the item's id.
    fn job(&self, name: &str, table: &str, path: &str, keys: &str) -> String {
        format!(
            "[jobs.{name}]\ntable = '{table}'\nrequest = {{ url = '{}/{path}', retries = 0 }}\n{keys}\n",
            self.site.url
        )
    }
}

fn await_log(serve: &Running, words: &str) {
    eventually(&format!("the log has \"{words}\""), || serve.output().contains(words));
}

fn end(serve: Running) -> intake_tests::driver::Finished {
    serve.signal("TERM");
    serve.finish().exits(0)
}

fn await_runs(db: &mut Database, count: usize) {
    db.until(&format!("SELECT count(*) >= {count} FROM intake.runs WHERE outcome = 'completed' AND NOT refresh"), "t");
}
