//! The tables that the upsert is measured on.

use serde_json::Value;

use crate::notices::{self, notice};

pub struct Shape {
    pub name: &'static str,
    pub columns: Vec<(String, &'static str)>,
    pub pages: usize,
    /// A record by its number and edition.
    pub record: fn(usize, usize) -> Value,
}

const WIDE: usize = 100;

fn own_columns() -> impl Iterator<Item = (String, &'static str)> {
    notices::COLUMNS.into_iter().map(|(name, kind)| (name.to_owned(), kind))
}

/// The further columns of the wide table, each with the one whose type and values it copies.
fn copies() -> impl Iterator<Item = (String, (&'static str, &'static str))> {
    (notices::COLUMNS.len()..WIDE)
        .map(|place| format!("extra_{place}"))
        .zip(notices::COLUMNS[3..].iter().copied().filter(|(name, _)| *name != "url").cycle())
}

fn wide(number: usize, edition: usize) -> Value {
    let (mut record, first) = (notice(number, edition), notice(number, 0));
    copies().for_each(|(name, (original, _))| record[name] = first[original].clone());
    record
}

/// About 10 kB that compress badly, and so are stored out of line.
fn large(number: usize, edition: usize) -> Value {
    let (mut record, mut random) = (notice(number, edition), fastrand::Rng::with_seed(number as u64));
    record["body"] =
        (0..4000).map(|at| if at % 4 == 3 { ' ' } else { random.char('가'..='힣') }).collect::<String>().into();
    record
}

pub fn all() -> [Shape; 3] {
    [
        Shape { name: "12 columns", columns: own_columns().collect(), pages: 100, record: notice },
        Shape {
            name: "100 columns",
            columns: own_columns().chain(copies().map(|(name, (_, kind))| (name, kind))).collect(),
            pages: 20,
            record: wide,
        },
        Shape {
            name: "12 columns and 10 kB of text",
            columns: own_columns().chain([("body".into(), "text")]).collect(),
            pages: 10,
            record: large,
        },
    ]
}

impl Shape {
    pub fn create_table(&self, name: &str) -> String {
        let columns: String = self.columns.iter().map(|(name, kind)| format!("{name} {kind}, ")).collect();
        format!("CREATE TABLE {name} ({columns}PRIMARY KEY ({}));", notices::KEY.join(", "))
    }

    /// The columns outside the key, each after `prefix`.
    fn others(&self, prefix: &str) -> String {
        self.columns[notices::KEY.len()..]
            .iter()
            .map(|(name, _)| format!("{prefix}{name}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn on_conflict(&self, table: &str) -> String {
        let (key, names, stored, given) =
            (notices::KEY.join(", "), self.others(""), self.others("stored."), self.others("excluded."));
        format!(
            "INSERT INTO {table} AS stored SELECT * FROM jsonb_populate_recordset(NULL::{table}, $1::text::jsonb)
             ON CONFLICT ({key}) DO UPDATE SET ({names}) = ({given}) WHERE ({stored}) IS DISTINCT FROM ({given})"
        )
    }

    pub fn merge(&self, table: &str, source: &str) -> String {
        let (names, stored, given) = (self.others(""), self.others("stored."), self.others("given."));
        let same_key = notices::KEY.map(|name| format!("stored.{name} = given.{name}")).join(" AND ");
        format!(
            "MERGE INTO {table} stored USING {source} given ON {same_key}
             WHEN MATCHED AND ({stored}) IS DISTINCT FROM ({given}) THEN UPDATE SET ({names}) = ({given})
             WHEN NOT MATCHED THEN INSERT VALUES (given.*)"
        )
    }

    /// In the text format of COPY. No generated value needs escaping.
    pub fn copy_text(&self, records: &[Value]) -> String {
        let cell = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let line = |record: &Value| {
            self.columns.iter().map(|(name, _)| cell(&record[name])).collect::<Vec<_>>().join("\t") + "\n"
        };
        records.iter().map(line).collect()
    }
}
