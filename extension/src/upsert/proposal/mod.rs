//! `intake.suggest_table`: a table that stores sample records as they are, and says what each guess rests on.

mod changes;
mod columns;
mod fields;
mod inferred;
mod key;
mod kinds;
mod names;
mod objections;
mod sample;

use serde_json::value::RawValue;

use self::columns::Column;
use self::key::Key;
use self::kinds::Kind;
pub use self::sample::Sample;
use super::read::columns::{Rule, Source};
use super::read::json::Json;
use super::read::matching::position;
use super::read::segments::{self, POSITION_COLUMN, VALUE_COLUMN};
use super::settings::Settings;
use super::shaping::Shaping;
use crate::base::settings::Reader;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::clock::Zone;
use crate::pg::convert::JSON_GROWTH;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::{self, memory, reserve};

sql_function!("intake_propose_table", propose_table);

pub fn records(text: &str) -> Result<Vec<Json<'_>>> {
    reserve::add(text.len() * JSON_GROWTH);
    let records: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| {
        Error::new(SqlState::INVALID_TEXT, "records is not a valid JSON array").hint("Pass an array of objects.")
    })?;
    Ok(records.into_iter().map(Json::from).collect())
}

pub struct Proposal<'a> {
    columns: Vec<Column<'a>>,
    key: Key,
    /// What each column's guess rests on.
    notes: Vec<String>,
    link: Vec<&'a str>,
    zone: Zone,
    /// Further sets of columns that are unique.
    pub unique: Vec<Vec<String>>,
}

impl<'a> Proposal<'a> {
    pub fn new(sample: Sample<'a>) -> Result<Self> {
        let (records, variables) =
            (sample.records, sample.variables.and_then(|text| Json::well_formed(text).members()).unwrap_or_default());
        let mut rules = super::read::columns::parse(sample.columns)?;
        let has_plain_values = records.iter().any(|record| !record.source().starts_with(['{', 'n']));
        let is_named = |name: &str| sample.key.iter().flatten().any(|part| part == name);
        let needs_value = has_plain_values && rules.iter().all(|(_, rule)| rule.source != Source::Record);
        let is_needed = |name: &str| is_named(name) || name == VALUE_COLUMN && needs_value;
        let link = Vec::from_iter(sample.link.iter().map(|(name, _)| *name));
        segments::add_rules(&link, is_needed, &mut rules)?;
        let mut columns = columns::survey(&sample, rules, &variables)?;
        if sample.shaping.infers {
            let has_semicolons = segments::has_semicolons(&segments::variables(sample.variables));
            memory::scratch(|memory| inferred::choose_kinds(memory, &mut columns, has_semicolons, sample.zone))?;
        }
        let key = match sample.key {
            Some(names) => Key::given(names, &mut columns, records),
            None if let Some(digest) = columns.iter().position(|it| matches!(it.rule.source, Source::Digest(_))) => {
                Key { columns: (0..sample.link.len()).chain([digest]).collect(), notes: Vec::new(), is_guess: false }
            }
            None if sample.link.is_empty() => Key::propose(sample.table, &columns, records, &variables),
            None => Key::of_child(sample.table, &columns, records, sample.parents)
                .unwrap_or_else(|| by_position(&mut columns, sample.link.len())),
        };
        let mut notes = Vec::new();
        for column in &mut columns {
            column.is_ordered = sample.ordered == Some(&column.name);
            notes.push(match column.rule.source {
                Source::Parent(_) => "from the parent".into(),
                _ if column.copied_type.is_some() => "from the partition or the case, with its type".into(),
                _ => memory::scratch(|memory| column.settle(memory, sample.zone))?,
            });
        }
        let mut proposal = Self { columns, key, notes, link, zone: sample.zone, unique: Vec::new() };
        sample.shaping.soft_delete.iter().for_each(|name| proposal.add_own_column(name, "soft_delete"));
        sample.shaping.changed_at.iter().for_each(|name| proposal.add_own_column(name, "changed_at"));
        Ok(proposal)
    }

    fn add_own_column(&mut self, name: &str, setting: &str) {
        let at = position(self.columns.iter().map(|column| &*column.name), name).unwrap_or_else(|| {
            self.columns.push(Column::new(String::new()));
            self.notes.push(String::new());
            self.columns.len() - 1
        });
        let kind = if self.columns[at].kind == Kind::Boolean { Kind::Boolean } else { Kind::Timestamptz };
        self.columns[at] = Column::new(name.to_owned());
        (self.columns[at].kind, self.columns[at].is_asked_for, self.notes[at]) = (kind, true, setting.into());
    }

    /// Each column's name, its type and its place in the key.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &str, Option<usize>)> {
        self.columns.iter().enumerate().map(|(at, column)| {
            let kind = column.copied_type.as_deref().unwrap_or(column.kind.name());
            (&*column.name, kind, self.key.columns.iter().position(|&part| part == at))
        })
    }

    /// The name of the column that takes a field as it is.
    pub fn column_of(&self, field: &str) -> Option<String> {
        let by_rule = self.columns.iter().position(|it| it.rule.source == Source::Field(field.into(), Vec::new()));
        let column = by_rule.or_else(|| position(self.columns.iter().map(|column| &*column.name), field))?;
        Some(self.columns[column].name.clone())
    }

    pub fn key(&self) -> Vec<String> {
        self.key.columns.iter().map(|&column| self.columns[column].name.clone()).collect()
    }

    pub fn create_table(&self, table: &str) -> String {
        let names =
            |names: &[String]| names.iter().map(|name| pg::names::identifier(name)).collect::<Vec<_>>().join(", ");
        let key = Some(self.key()).filter(|key| !key.is_empty()).map(|key| format!("PRIMARY KEY ({})", names(&key)));
        let constraints: Vec<_> =
            key.into_iter().chain(self.unique.iter().map(|it| format!("UNIQUE ({})", names(it)))).collect();
        let define = |(at, (name, kind, _))| {
            let comma = if !constraints.is_empty() || at + 1 < self.columns.len() { "," } else { "" };
            format!("{} {kind}{comma}", pg::names::identifier(name))
        };
        let definitions: Vec<_> = self.columns().enumerate().map(define).collect();
        let width = definitions.iter().map(|line| line.chars().count()).max().unwrap_or(0).min(40);
        let mut lines: Vec<_> = definitions
            .iter()
            .zip(&self.notes)
            .map(|(line, note)| format!("{line:width$} {}", comment(note)))
            .collect();
        lines.extend(self.key.notes.iter().map(|note| comment(note)));
        lines.extend((!constraints.is_empty()).then(|| constraints.join(",\n    ")));
        let mut sql = format!("CREATE TABLE {table} (\n    {}\n);", lines.join("\n    "));
        if !self.link.is_empty() && !self.link.iter().any(|name| self.key().first().is_some_and(|first| first == name))
        {
            let link: Vec<_> = self.link.iter().map(|name| name.to_string()).collect();
            sql += &format!("\nCREATE INDEX ON {table} ({});", names(&link));
        }
        sql
    }
}

/// The key of a child whose records have no id: the link, which comes first, and the place in the list.
fn by_position(columns: &mut Vec<Column>, link: usize) -> Key {
    let position = columns.iter().position(|column| column.rule.source == Source::Ordinal).unwrap_or_else(|| {
        columns.insert(link, Column::new(POSITION_COLUMN.into()));
        columns[link].rule = Rule { source: Source::Ordinal, ..Rule::default() };
        link
    });
    let notes = vec!["No field looks like an id, so the key is the place in the parent's list.".into()];
    Key { columns: (0..link).chain([position]).collect(), notes, is_guess: false }
}

/// An SQL comment. Control characters become spaces, so that a newline in a source's text cannot end the comment.
pub fn comment(text: &str) -> String {
    format!("-- {}", text.replace(char::is_control, " "))
}

fn propose_table(call: &Call) -> Answer<'_> {
    let (name, columns, variables) = (call.get::<Vec<String>>("name"), call.json("columns"), call.json("variables"));
    let (records, reader) =
        (records(call.required_text("records")?)?, &mut Reader::new(call.json("settings").as_deref())?);
    let (zone, shaping) = (Settings::read(reader, false)?.zones.own, Shaping::read(reader)?);
    let sample = Sample::new(name.last().map_or("", String::as_str), &records, &shaping, zone);
    let (key, columns, variables) = (call.get("key"), columns.as_deref(), variables.as_deref());
    let proposal = Proposal::new(Sample { key, columns, variables, ..sample })?;
    let table: Vec<_> = name.iter().map(|part| pg::names::identifier(part)).collect();
    Ok(Some(call.memory.text(&proposal.create_table(&table.join(".")))))
}
