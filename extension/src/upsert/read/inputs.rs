//! Finds each column's JSON value in a record.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use serde_json::value::RawValue;

use super::columns::{Place, Source};
use super::families::{Families, Family};
use super::flatten::Origin;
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
    /// Only the key's columns are looked for and converted.
    pub keys_only: bool,
    /// A column that is converted even in a record that is not to be written.
    pub watched_column: Option<&'a str>,
    pub families: Option<Families<'a>>,
    /// Places that are read for something other than a column, so that their fields are not unknown.
    pub taken: Vec<Place>,
}

impl<'a> Surroundings<'a> {
    /// `variables` is the text of a `jsonb` argument.
    pub fn new(variables: Option<&'a str>, records_before: usize) -> Self {
        let variables = variables.and_then(|text| Json::well_formed(text).members()).unwrap_or_default();
        Self { variables, records_before, ..Self::default() }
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
    /// Each record's family. Empty if the page has no families.
    families: Vec<&'a Family<'a>>,
    surroundings: &'a Surroundings<'a>,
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

fn lacks_variable(target: &Target, column: usize, name: &str) -> Error {
    Error::invalid(format!("column \"{}\" needs the variable \"{name}\"", target.name(column)))
        .hint("Pass it in the variables argument of intake.apply_page.")
}

impl<'a> Inputs<'a> {
    pub fn new(target: &'a Target<'a>, records: &'a Records<'a>, surroundings: &'a Surroundings<'a>) -> Result<Self> {
        let (mut seekers, mut constants) = (Vec::new(), vec![None; target.columns.len()]);
        for (column, described) in target.columns.iter().enumerate() {
            match &described.source {
                Source::Namesake => seekers.push(Seeker { column, name: target.name(column), by_rule: false }),
                Source::Field(name, _) => seekers.push(Seeker { column, name, by_rule: true }),
                _ if surroundings.keys_only && !target.key.has(column) => {}
                Source::Constant(value) => constants[column] = Some(*value),
                Source::Variable(name) => {
                    let given = surroundings.variables.iter().find(|(given, _)| given == name);
                    constants[column] = Some(given.ok_or_else(|| lacks_variable(target, column, name))?.1);
                }
                Source::Record | Source::Ordinal | Source::Parent(_) | Source::Nothing => {}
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
        let given = surroundings.families.iter().flat_map(|given| &given.families);
        let families: Vec<_> = given.clone().flat_map(|family| std::iter::repeat_n(family, family.count)).collect();
        let mut ordinals = Vec::new();
        if target.columns.iter().any(|column| column.source == Source::Ordinal) {
            let page = surroundings.families.is_none().then_some((surroundings.records_before, records.len()));
            let runs = page.into_iter().chain(given.map(|family| (family.before, family.count)));
            let spell = |ordinal| serde_json::value::to_raw_value(&ordinal).expect("a number");
            ordinals.extend(runs.flat_map(|(before, count)| before + 1..=before + count).map(spell));
        }
        Ok(Self { target, records, feeds, constants, ordinals, families, surroundings, fed })
    }

    /// A column's place in `fed`.
    pub fn slot(&self, column: usize) -> Option<usize> {
        self.fed.iter().position(|&fed| fed == column)
    }

    pub fn gatherer(&self) -> Gathered<'a> {
        Gathered { record: 0, found: vec![None; self.target.columns.len()], displaced: vec![false; self.feeds.len()] }
    }

    pub fn gather(&self, record: usize, into: &mut Gathered<'a>) -> Result<()> {
        let members = (self.records.members(record))
            .or_else(|| self.target.takes_plain_values.then_some(&[]))
            .ok_or_else(|| Error::new(SqlState::INVALID_TEXT, "it is not a JSON object"))?;
        into.record = record;
        into.found.fill(None);
        for &(field, value) in members {
            for &Feed { column, is_exact } in &self.feeds[field] {
                let slot = &mut into.found[column];
                let mut rival = None;
                match *slot {
                    Some(earlier) if self.records.origin(earlier.field) < self.records.origin(field) => continue,
                    Some(earlier) if self.records.origin(earlier.field) > self.records.origin(field) => {}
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
            Source::Parent(place) => self.families.get(gathered.record).map(|family| family.link[*place].into()),
            Source::Constant(_) | Source::Variable(_) | Source::Nothing => {
                self.fixed_value(self.families.get(gathered.record).copied(), column)?
            }
        })
    }

    /// The value of a column that takes a constant or a variable.
    pub fn fixed_value(&self, family: Option<&Family<'a>>, column: usize) -> Result<Option<Json<'a>>> {
        match (&self.target.columns[column].source, family.and_then(|family| family.variables.as_ref())) {
            (Source::Variable(name), Some(own)) => {
                Ok(Some((*own.get(name).ok_or_else(|| lacks_variable(self.target, column, name))?).into()))
            }
            _ => Ok(self.constants[column]),
        }
    }

    /// Each family with its records, or else all of the records with none.
    pub fn spans(&self) -> Vec<(Option<&'a Family<'a>>, Range<usize>)> {
        match &self.surroundings.families {
            Some(families) => families.spans().map(|(family, records)| (Some(family), records)).collect(),
            None => vec![(None, 0..self.records.len())],
        }
    }

    /// The record's value for a column, as JSON text for a message.
    pub fn quote(&self, record: usize, column: usize) -> Option<String> {
        let mut gathered = self.gatherer();
        self.gather(record, &mut gathered).ok()?;
        Some(self.value(&gathered, column).ok()??.storable().into_owned())
    }

    /// The field that feeds a column. If several could, the one whose name matches exactly.
    pub fn field_of(&self, column: usize) -> Option<&str> {
        let feeding = |is_exact| self.feeds.iter().position(|feeds| feeds.contains(&Feed { column, is_exact }));
        feeding(true).or_else(|| feeding(false)).map(|field| &*self.records.fields[field])
    }

    /// Whether a column's value is nested in an object, so that it is null whenever that object is.
    pub fn is_nested(&self, column: usize) -> bool {
        let feeds_it = |field: usize| self.feeds[field].iter().any(|feed| feed.column == column);
        matches!(&self.target.columns[column].source, Source::Field(_, path) if !path.is_empty())
            || (0..self.feeds.len()).any(|field| self.records.origin(field) != Origin::Record && feeds_it(field))
    }

    /// The loose names of the fields that have a use although they feed no column.
    pub fn spoken_for(&self) -> HashSet<String> {
        let columns = self.target.columns.iter();
        let unfed = columns.filter(|column| matches!(column.source, Source::Nothing | Source::Parent(_)));
        let places = self.surroundings.taken.iter().chain(self.target.shaping.places());
        let ruled = self.target.columns.iter().filter_map(|column| match &column.source {
            Source::Field(field, path) if !path.is_empty() => Some(matching::flattened(field, path)),
            _ => None,
        });
        (unfed.map(|column| matching::loosely(&column.attribute.name)))
            .chain(
                places.flat_map(|place| {
                    [matching::loosely(&place.field), matching::flattened(&place.field, &place.path)]
                }),
            )
            .chain(ruled)
            .collect()
    }

    /// The fields that fed no column, once every record has been gathered.
    pub fn unknown_fields(&self, gathered: &Gathered) -> Vec<String> {
        let spoken_for = self.spoken_for();
        let is_unknown = |&(field, name): &(usize, &Cow<str>)| {
            let has_use = || self.records.is_opened(field) || spoken_for.contains(&matching::loosely(name));
            self.records.origin(field) != Origin::Cleared
                && (self.feeds[field].is_empty() && !has_use() || gathered.displaced[field])
        };
        self.records.fields.iter().enumerate().filter(is_unknown).map(|(_, name)| name.to_string()).collect()
    }

    /// The slot of the column that is converted in every record.
    pub fn watched_slot(&self) -> Option<usize> {
        self.slot(self.target.column(self.surroundings.watched_column?)?)
    }
}
