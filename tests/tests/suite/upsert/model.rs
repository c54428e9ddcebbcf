//! Holds `upsert` to a map, over random tables, pages and batch sizes.

use std::collections::BTreeMap;

use fastrand::Rng;
use intake_tests::engines::Engine;
use serde_json::{Map, json};

use super::*;

/// Values are small numbers, which each type spells in its own ways.
struct Kind {
    sql: &'static str,
    spellings: [&'static str; 2],
    stored: &'static str,
    unconvertible: &'static str,
}

const KINDS: [Kind; 6] = [
    Kind { sql: "int", spellings: ["#", r#""0#""#], stored: "#", unconvertible: "1.5" },
    Kind { sql: "numeric(6,1)", spellings: ["100#", r#""1,00#.04""#], stored: "100#.0", unconvertible: r#""1,5""# },
    Kind { sql: "varchar(2)", spellings: [r#""가#""#, r#""\uac00#""#], stored: "가#", unconvertible: r#""long""# },
    Kind { sql: "date", spellings: [r#""2026-03-0#""#, "2026030#"], stored: "2026-03-0#", unconvertible: "3" },
    Kind { sql: "int[]", spellings: ["[#]", r#""{#}""#], stored: "{#}", unconvertible: r#"["x"]"# },
    Kind { sql: "interval", spellings: ["\"#h\"", r#""PT#H""#], stored: "0#:00:00", unconvertible: r#""x""# },
];
const DEFAULT: u8 = 8;
const FORBIDDEN: u8 = 9;

fn spell(pattern: &str, value: u8) -> String {
    pattern.replace('#', &value.to_string())
}

struct Column {
    kind: &'static Kind,
    has_default: bool,
    is_required: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Absent,
    Null,
    Unconvertible,
    Value(u8),
}

type Row = Vec<Option<u8>>;

struct Model {
    columns: Vec<Column>,
    key_length: usize,
    rows: BTreeMap<Row, Row>,
}

impl Model {
    fn random(random: &mut Rng) -> Self {
        let key_length = random.usize(1..=3);
        let column = |_| Column {
            kind: &KINDS[random.usize(..KINDS.len())],
            has_default: random.u8(..3) == 0,
            is_required: random.u8(..5) == 0,
        };
        Self { columns: (0..key_length + 4).map(column).collect(), key_length, rows: BTreeMap::new() }
    }

    fn definition(&self, is_partitioned: bool) -> String {
        let column = |(at, Column { kind, has_default, is_required }): (usize, &Column)| {
            let default = if *has_default { format!("DEFAULT '{}'", spell(kind.stored, DEFAULT)) } else { "".into() };
            let required = if *is_required { "NOT NULL" } else { "" };
            format!("c_{at} {} {default} {required} CHECK (c_{at} <> '{}'),", kind.sql, spell(kind.stored, FORBIDDEN))
        };
        let columns: String = self.columns.iter().enumerate().map(column).collect();
        let key = (0..self.key_length).map(|at| format!("c_{at}")).collect::<Vec<_>>().join(", ");
        let partitions = "PARTITION BY HASH (c_0);
            CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)";
        let partitions = if is_partitioned { partitions } else { "" };
        format!("CREATE TABLE t (gone int, {columns} PRIMARY KEY ({key})) {partitions}; ALTER TABLE t DROP gone")
    }

    fn record(&self, random: &mut Rng, faults_in_100: u8) -> Vec<Field> {
        let field = |at: usize| match random.u8(..100) {
            roll if roll < faults_in_100 => {
                [Field::Absent, Field::Null, Field::Unconvertible, Field::Value(FORBIDDEN)][random.usize(..4)]
            }
            _ if at < self.key_length => Field::Value(random.u8(1..=7)),
            80.. if !self.columns[at].is_required => [Field::Absent, Field::Null][random.usize(..2)],
            roll => Field::Value(1 + u8::from(roll % 8 == 0)),
        };
        (0..self.columns.len()).map(field).collect()
    }

    fn json(&self, record: &[Field], random: &mut Rng) -> Value {
        let member = |(at, (field, column)): (usize, (&Field, &Column))| {
            let value = match *field {
                Field::Absent => return None,
                Field::Null => "null".into(),
                Field::Unconvertible => column.kind.unconvertible.into(),
                // A key is never rounded.
                Field::Value(value) => spell(column.kind.spellings[random.usize(..2)], value)
                    .replace(".04", if at < self.key_length { ".00" } else { ".04" }),
            };
            Some((format!("{}{at}", ["c_", "C"][random.usize(..2)]), value.parse().unwrap()))
        };
        record.iter().zip(&self.columns).enumerate().filter_map(member).collect::<Map<_, _>>().into()
    }

    fn key(&self, record: &[Field]) -> Option<Row> {
        let part = |field: &Field| if let Field::Value(value) = field { Some(Some(*value)) } else { None };
        record[..self.key_length].iter().map(part).collect()
    }

    /// Writes one record and names its count, unless it breaks a constraint.
    fn write(&mut self, key: Row, record: &[Field]) -> Option<&'static str> {
        let stored = self.rows.get(&key);
        let value = |(at, column): (usize, &Column)| {
            let value = match record[at] {
                Field::Value(value) => Some(value),
                Field::Absent => stored.map_or(column.has_default.then_some(DEFAULT), |row| row[at]),
                Field::Null | Field::Unconvertible => None,
            };
            (value != Some(FORBIDDEN) && (value.is_some() || !column.is_required)).then_some(value)
        };
        let row: Row = self.columns.iter().enumerate().map(value).collect::<Option<_>>()?;
        Some(match self.rows.insert(key, row.clone()) {
            None => "inserted",
            Some(before) if before == row => "unchanged",
            Some(_) => "updated",
        })
    }

    /// The count that each record falls under. Of a key's records, the last good one is written.
    fn upsert(&mut self, records: &[Vec<Field>]) -> Vec<&'static str> {
        let (mut fates, mut written) = (vec!["rejected"; records.len()], Vec::new());
        for (record, fate) in records.iter().zip(&mut fates).rev() {
            let Some(key) = self.key(record).filter(|_| !record.contains(&Field::Unconvertible)) else { continue };
            if written.contains(&key) {
                *fate = "duplicates";
            } else if let Some(count) = self.write(key.clone(), record) {
                *fate = count;
                written.push(key);
            }
        }
        fates
    }

    fn lines(&self) -> Vec<String> {
        let text = |(value, column): (&Option<u8>, &Column)| value.map_or("".into(), |v| spell(column.kind.stored, v));
        self.rows.values().map(|row| row.iter().zip(&self.columns).map(text).collect::<Vec<_>>().join("|")).collect()
    }
}

#[test]
fn upsert_agrees_with_the_model() {
    check(&mut Database::new("SET synchronous_commit = off"), 0..60, None);
}

pub fn check(db: &mut Database, seeds: std::ops::Range<u64>, engine: Option<Engine>) {
    for seed in seeds {
        let random = &mut Rng::with_seed(seed);
        let mut model = Model::random(random);
        if engine == Some(Engine::Timescale) {
            model.columns[0].kind = [&KINDS[0], &KINDS[3]][random.usize(..2)];
        }
        let is_partitioned = random.u8(..4) == 0 && engine.is_none();
        db.run(&format!("DROP TABLE IF EXISTS t CASCADE; {}", model.definition(is_partitioned)));
        engine.inspect(|engine| engine.spread(db, "t", "c_0"));
        let ordered = format!("TABLE t ORDER BY {}", ["1", "1, 2", "1, 2, 3"][model.key_length - 1]);
        for _ in 0..6 {
            let (faults, rejects) = ([0, 1, 10][random.usize(..3)], random.u8(..4) > 0);
            let records: Vec<_> = (0..random.usize(..250)).map(|_| model.record(random, faults)).collect();
            let text = Value::from_iter(records.iter().map(|record| model.json(record, random))).to_string();
            let options =
                json!({"batch_max": 1 << random.u8(..9), "on_bad_record": if rejects { "reject" } else { "fail" }});
            let before = model.rows.clone();
            let fates = model.upsert(&records);
            let answer = db.attempt(&call(&text, &format!("settings => '{options}'")));
            let bad: Vec<_> = (1..=fates.len()).filter(|position| fates[position - 1] == "rejected").collect();
            if rejects || bad.is_empty() {
                let outcome = Outcome::parse(&answer.unwrap());
                let expected = COUNTS.map(|count| fates.iter().filter(|fate| **fate == count).count());
                assert_eq!(COUNTS.map(|count| outcome.count(count)), expected, "seed {seed}");
                let positions =
                    outcome.0["rejects"].as_array().unwrap().iter().map(|reject| reject["position"].clone());
                assert_eq!(Value::from_iter(positions), json!(bad), "seed {seed}");
            } else {
                let error = answer.unwrap_err();
                // An engine may not say which constraint failed, and the message then names no column.
                let endings = if engine.is_some() { ",:" } else { "," };
                let begins = |words: String| error.message().starts_with(&words);
                let blames =
                    |at: &usize| endings.chars().any(|end| begins(format!("bad record at position {at}{end}")));
                assert!(bad.iter().any(blames), "seed {seed}: {error}");
                model.rows = before;
            }
            assert_eq!(db.run(&ordered).lines().collect::<Vec<_>>(), model.lines(), "seed {seed}");
        }
    }
}
