//! `intake.upsert`. Every test writes to a table named `t`.

mod arguments;
mod bad_records;
mod bare;
mod batches;
mod columns;
mod dates;
mod keys;
mod locks;
mod model;
mod odd_input;
mod privileges;
mod proposals;
mod races;
mod shaping;
mod spread;
mod tables;
mod unchanged;
mod values;

use std::thread::JoinHandle;

use intake_tests::database::{Database, Session, literal};
use serde_json::Value;

const PLAIN: &str = "CREATE TABLE t (id bigint PRIMARY KEY, v text);";
const REJECT: &str = r#"settings => '{"on_bad_record": "reject"}'"#;
const COUNTS: [&str; 7] = ["inserted", "updated", "unchanged", "duplicates", "rejected", "skipped", "deleted"];

/// A query for the result as JSON. `arguments` are those after the records, in SQL.
fn call(records: &str, arguments: &str) -> String {
    let comma = if arguments.is_empty() { "" } else { ", " };
    format!("SELECT to_jsonb(intake.upsert('t', {}{comma}{arguments}))", literal(records))
}

fn settings(members: &str) -> String {
    format!("settings => '{{{members}}}'")
}

/// Records with the ids from 1 to `count` and the JSON value that `v` gives for each.
fn page(count: usize, v: impl Fn(usize) -> String) -> String {
    let records: Vec<_> = (1..=count).map(|id| format!(r#"{{"id": {id}, "v": {}}}"#, v(id))).collect();
    format!("[{}]", records.join(","))
}

struct Outcome(Value);

impl Outcome {
    #[track_caller]
    fn parse(json: &str) -> Self {
        let outcome = Self(serde_json::from_str(json).unwrap());
        assert_eq!(outcome.count("received"), COUNTS.iter().map(|name| outcome.count(name)).sum::<usize>());
        assert_eq!(outcome.count("rejected"), outcome.0["rejects"].as_array().unwrap().len());
        outcome
    }

    fn count(&self, name: &str) -> usize {
        self.0[name].as_u64().unwrap() as usize
    }

    /// The counts that are not zero, as in "2 inserted, 1 rejected".
    fn summary(&self) -> String {
        let counted = COUNTS.iter().filter(|name| self.count(name) > 0);
        counted.map(|name| format!("{} {name}", self.count(name))).collect::<Vec<_>>().join(", ")
    }

    /// Each reject as "position column value sqlstate", with a dash for null.
    fn rejects(&self) -> Vec<String> {
        let line = |reject: &Value| {
            let [column, value, code] = ["column", "value", "sqlstate"].map(|key| reject[key].as_str().unwrap_or("-"));
            format!("{} {column} {value} {code}", reject["position"])
        };
        self.0["rejects"].as_array().unwrap().iter().map(line).collect()
    }
}

trait Upserts {
    fn upsert_with(&mut self, records: &str, arguments: &str) -> Outcome;
    fn upsert(&mut self, records: &str) -> String;
    /// The table in the order of its first column.
    fn rows(&mut self) -> String;
}

impl Upserts for Session {
    #[track_caller]
    fn upsert_with(&mut self, records: &str, arguments: &str) -> Outcome {
        Outcome::parse(&self.run(&call(records, arguments)))
    }

    #[track_caller]
    fn upsert(&mut self, records: &str) -> String {
        self.upsert_with(records, "").summary()
    }

    fn rows(&mut self) -> String {
        self.run("SELECT * FROM t ORDER BY 1")
    }
}

/// What a column of this type stores for each JSON value: its text, "NULL" or "bad". Whatever is
/// stored must also replay as unchanged.
#[track_caller]
fn assert_stores(db: &mut Database, column: &str, rule: &str, more_settings: &str, cases: &[(&str, &str)]) {
    db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v {column})"));
    let records = page(cases.len(), |id| cases[id - 1].0.to_owned());
    let arguments = format!(
        "columns => {}, {}",
        literal(&format!(r#"{{"v": {{{rule}}}}}"#)),
        settings(&format!(r#""on_bad_record": "reject"{more_settings}"#))
    );
    let inserted = db.upsert_with(&records, &arguments).count("inserted");
    for (index, (given, expected)) in cases.iter().enumerate() {
        let stored = format!("SELECT coalesce(v::text, 'NULL') FROM t WHERE id = {}", index + 1);
        assert_eq!(
            db.run(&format!("SET LOCAL datestyle = 'ISO'; SELECT coalesce(({stored}), 'bad')")),
            *expected,
            "{given} as {column}"
        );
    }
    assert_eq!(db.upsert_with(&records, &arguments).count("unchanged"), inserted, "a replay as {column}");
}

/// A statement that runs in a session of its own.
struct Background {
    pid: i64,
    thread: JoinHandle<Result<String, Box<postgres::error::DbError>>>,
}

impl Background {
    /// Returns once the statement is in a wait of this type.
    fn waiting(db: &mut Database, wait_type: &str, sql: String) -> Self {
        let mut session = db.connect();
        let pid = session.number("SELECT pg_backend_pid()");
        let thread = std::thread::spawn(move || session.attempt(&sql));
        db.until(&format!("SELECT wait_event_type FROM pg_stat_activity WHERE pid = {pid}"), wait_type);
        Self { pid, thread }
    }

    fn finish(self) -> Result<Outcome, Box<postgres::error::DbError>> {
        self.thread.join().unwrap().map(|json| Outcome::parse(&json))
    }
}
