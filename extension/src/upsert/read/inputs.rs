//! Finds each column's JSON value in a record.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::columns::Source;
use super::json::Json;
use super::matching::{self, Feed, Seeker};
use super::records::Records;
use crate::base::error::{Error, Result, SqlState};
use crate::upsert::target::Target;

/// What a page adds to its records.
#[derive(Default)]
pub struct Surroundings<'a> {
    pub variables: Vec<(Cow<'a, str>, Json<'a>)>,
    /// The records of earlier pages, which `$ordinal` counts too.
    pub records_before: usize,
    /// No other column is looked for or converted.
    pub keys_only: bool,
}

impl<'a> Surroundings<'a> {
    /// `variables` is the text of a `jsonb` argument.
    pub fn new(variables: Option<&'a str>, records_before: usize) -> Self {
        let variables = variables.and_then(|text| Json::well_formed(text).members()).unwrap_or_default();
        Self { variables, records_before, keys_only: false }
    }
}

#[derive(Clone, Copy)]
struct Found<'a> {
    value: Json<'a>,
    field: usize,
    is_exact: bool,
    /// Another field that matches just as well and holds something else.
    rival: Option<usize>,
}

pub struct Inputs<'a> {
    target: &'a Target<'a>,
    pub records: &'a Records<'a>,
    feeds: Vec<Vec<Feed>>,
    constants: Vec<Option<Json<'a>>>,
    ordinals: Vec<Box<RawValue>>,
    /// The columns that some record may give a value, key columns first.
    pub fed: Vec<usize>,
}

/// The fields of one record, by column.
pub struct Gathered<'a> {
    record: usize,
    found: Vec<Option<Found<'a>>>,
    /// Fields that lost their column to one with the exact name, in any record so far.
    displaced: Vec<bool>,
}

impl<'a> Inputs<'a> {
    pub fn new(target: &'a Target<'a>, records: &'a Records<'a>, surroundings: &Surroundings<'a>) -> Result<Self> {
        let (mut seekers, mut constants) = (Vec::new(), vec![None; target.columns.len()]);
        for (column, described) in target.columns.iter().enumerate() {
            match &described.source {
                Source::Namesake => seekers.push(Seeker { column, name: target.name(column), by_rule: false }),
                Source::Field(name, _) => seekers.push(Seeker { column, name, by_rule: true }),
                _ if surroundings.keys_only && !target.key.has(column) => {}
                Source::Constant(value) => constants[column] = Some(*value),
                Source::Variable(name) => {
                    let (_, value) =
                        surroundings.variables.iter().find(|(given, _)| given == name).ok_or_else(|| {
                            Error::invalid(format!("column \"{}\" needs the variable \"{name}\"", target.name(column)))
                                .hint("Pass it in the variables argument of intake.apply_page.")
                        })?;
                    constants[column] = Some(*value);
                }
                Source::Record | Source::Ordinal | Source::Nothing => {}
            }
        }
        let feeds = matching::feeds(&records.fields, &seekers)?;
        let mut has_field = vec![false; target.columns.len()];
        feeds.iter().flatten().for_each(|feed| has_field[feed.column] = true);
        let is_fed = |&column: &usize| match target.columns[column].source {
            Source::Namesake | Source::Field(..) => has_field[column] && !target.columns[column].attribute.is_generated,
            Source::Nothing => false,
            _ => true,
        };
        let others = (0..target.columns.len())
            .filter(|&column| !(target.key.has(column) || surroundings.keys_only))
            .filter(is_fed);
        let fed = target.key.parts.iter().map(|part| part.column).chain(others).collect();
        let counted =
            if target.columns.iter().any(|column| column.source == Source::Ordinal) { records.len() } else { 0 };
        let ordinal =
            |record| serde_json::value::to_raw_value(&(surroundings.records_before + record)).expect("a number");
        Ok(Self { target, records, feeds, constants, ordinals: (1..=counted).map(ordinal).collect(), fed })
    }

    /// A column's place in `fed`.
    pub fn slot(&self, column: usize) -> Option<usize> {
        self.fed.iter().position(|&fed| fed == column)
    }

    pub fn gatherer(&self) -> Gathered<'a> {
        Gathered { record: 0, found: vec![None; self.target.columns.len()], displaced: vec![false; self.feeds.len()] }
    }

    pub fn gather(&self, record: usize, into: &mut Gathered<'a>) -> Result<()> {
        let members = self
            .records
            .members(record)
            .ok_or_else(|| Error::new(SqlState::INVALID_TEXT, "it is not a JSON object"))?;
        into.record = record;
        into.found.fill(None);
        for &(field, value) in members {
            for &Feed { column, is_exact } in &self.feeds[field] {
                let slot = &mut into.found[column];
                let mut rival = None;
                match *slot {
                    Some(earlier) if earlier.is_exact && !is_exact => {
                        into.displaced[field] = true;
                        continue;
                    }
                    Some(earlier) if is_exact => into.displaced[earlier.field] |= !earlier.is_exact,
                    Some(earlier) if earlier.field != field && earlier.value != value => rival = Some(earlier.field),
                    Some(earlier) => rival = earlier.rival,
                    None => {}
                }
                *slot = Some(Found { value, field, is_exact, rival });
            }
        }
        Ok(())
    }

    /// `None` if the record leaves the column out.
    pub fn value(&self, gathered: &Gathered<'a>, column: usize) -> Result<Option<Json<'_>>> {
        let found = gathered.found[column];
        if let Some(Found { field, rival: Some(rival), .. }) = found {
            let names = &self.records.fields;
            return Err(Error::new(
                SqlState::AMBIGUOUS_COLUMN,
                format!("fields \"{}\" and \"{}\" both match it, and differ", names[rival], names[field]),
            )
            .hint("Name the right field in the columns argument."));
        }
        Ok(match &self.target.columns[column].source {
            Source::Namesake => found.map(|found| found.value),
            Source::Field(_, path) => found.and_then(|found| found.value.descend(path)),
            Source::Record => Some(self.records.source(gathered.record)),
            Source::Ordinal => Some(Json::from(&*self.ordinals[gathered.record])),
            Source::Constant(_) | Source::Variable(_) | Source::Nothing => self.constants[column],
        })
    }

    /// The record's value for a column, as JSON text for a message.
    pub fn quote(&self, record: usize, column: usize) -> Option<String> {
        let mut gathered = self.gatherer();
        self.gather(record, &mut gathered).ok()?;
        Some(self.value(&gathered, column).ok()??.storable().into_owned())
    }

    /// The field that feeds a column, where several could the one with its exact name.
    pub fn field_of(&self, column: usize) -> Option<&str> {
        let feeding = |is_exact| self.feeds.iter().position(|feeds| feeds.contains(&Feed { column, is_exact }));
        feeding(true).or_else(|| feeding(false)).map(|field| &*self.records.fields[field])
    }

    /// The fields that fed no column, once every record has been gathered.
    pub fn unknown_fields(&self, gathered: &Gathered) -> Vec<String> {
        let is_ignored = |name: &str| {
            let ignores = |column: &&crate::upsert::target::Column| column.source == Source::Nothing;
            self.target
                .columns
                .iter()
                .filter(ignores)
                .any(|column| matching::loosely(&column.attribute.name) == matching::loosely(name))
        };
        let fields = self.records.fields.iter().enumerate();
        let unknown = fields
            .filter(|(field, name)| self.feeds[*field].is_empty() && !is_ignored(name) || gathered.displaced[*field]);
        unknown.map(|(_, name)| name.to_string()).collect()
    }
}
