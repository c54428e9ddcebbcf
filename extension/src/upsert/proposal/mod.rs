//! `intake.suggest_table`: a table that stores sample records as they are, and says what each guess rests on.

mod columns;
mod key;
mod kinds;
mod names;

use serde_json::value::RawValue;

use self::columns::Column;
use self::key::Key;
use super::read::inputs::Surroundings;
use super::read::json::Json;
use super::settings::Settings;
use crate::base::error::{Error, Result, SqlState};
use crate::base::settings::Reader;
use crate::pg::call::{Answer, Call, JSON_GROWTH, sql_function};
use crate::pg::clock::Zone;
use crate::pg::{self, memory, reserve};

sql_function!("intake_propose_table", propose_table);

/// What there is to go by.
pub struct Sample<'a> {
    /// The table's own name, without its schema.
    pub table: &'a str,
    pub records: &'a str,
    pub key: Option<Vec<String>>,
    pub columns: Option<&'a str>,
    pub variables: Option<&'a str>,
    pub zone: Zone,
}

pub struct Proposal<'a> {
    columns: Vec<Column<'a>>,
    key: Key,
    /// What each column's guess rests on.
    notes: Vec<String>,
}

impl<'a> Proposal<'a> {
    pub fn new(sample: Sample<'a>) -> Result<Self> {
        reserve::add(sample.records.len() * JSON_GROWTH);
        let records: Vec<&RawValue> = serde_json::from_str(sample.records).map_err(|_| {
            Error::new(SqlState::INVALID_TEXT, "records is not a valid JSON array").hint("Pass an array of objects.")
        })?;
        let records: Vec<_> = records.into_iter().map(Json::from).collect();
        let variables = Surroundings::new(sample.variables, 0).variables;
        let mut columns = columns::survey(&records, super::read::columns::parse(sample.columns)?, &variables)?;
        let key = match sample.key {
            Some(names) => Key::given(names, &mut columns, &records),
            None => Key::propose(sample.table, &columns, &records, &variables),
        };
        let notes = columns
            .iter_mut()
            .map(|column| memory::scratch(|memory| column.settle(memory, sample.zone)))
            .collect::<Result<_>>()?;
        Ok(Self { columns, key, notes })
    }

    /// Each column's name, its type and its place in the key.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &str, Option<usize>)> {
        let place = |column| self.key.columns.iter().position(|&part| part == column);
        self.columns.iter().enumerate().map(move |(at, column)| (&*column.name, column.kind.name(), place(at)))
    }

    fn to_sql(&self, table: &str) -> String {
        let name = |column: usize| pg::names::identifier(&self.columns[column].name);
        let has_key = !self.key.columns.is_empty();
        let define = |(at, column): (usize, &Column)| {
            let comma = if has_key || at + 1 < self.columns.len() { "," } else { "" };
            format!("{} {}{comma}", name(at), column.kind.name())
        };
        let definitions: Vec<_> = self.columns.iter().enumerate().map(define).collect();
        let width = definitions.iter().map(|line| line.chars().count()).max().unwrap_or(0).min(40);
        let mut lines: Vec<_> = definitions
            .iter()
            .zip(&self.notes)
            .map(|(line, note)| format!("{line:width$} {}", comment(note)))
            .collect();
        lines.extend(self.key.notes.iter().map(|note| comment(note)));
        if has_key {
            let names: Vec<_> = self.key.columns.iter().map(|&column| name(column)).collect();
            lines.push(format!("PRIMARY KEY ({})", names.join(", ")));
        }
        format!("CREATE TABLE {table} (\n    {}\n);", lines.join("\n    "))
    }
}

/// A source's words must not end it.
fn comment(text: &str) -> String {
    format!("-- {}", text.replace(char::is_control, " "))
}

fn propose_table(call: &Call) -> Answer<'_> {
    call.required(0, "name")?;
    let (name, columns, variables): (Vec<String>, _, _) = (call.parsed(0)?, call.json(3), call.json(5));
    let proposal = Proposal::new(Sample {
        table: name.last().map_or("", String::as_str),
        records: call.required_text(1, "records")?,
        key: call.parsed(2)?,
        columns: columns.as_deref(),
        variables: variables.as_deref(),
        zone: Settings::read(&mut Reader::new(call.json(4).as_deref())?)?.time_zone,
    })?;
    let table: Vec<_> = name.iter().map(|part| pg::names::identifier(part)).collect();
    Ok(Some(call.memory.text(&proposal.to_sql(&table.join(".")))))
}
