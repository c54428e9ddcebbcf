//! Finds each column's JSON value in a record.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use serde_json::value::RawValue;

use super::columns::{Place, Source};
use super::json::Json;
use super::matching::{self, Feed, Seeker};
use super::records::{Origin, Records};
use super::segments::{self, Segment};
use crate::base::sql_text::list;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::upsert::convert::habits::Habits;
use crate::upsert::convert::signs::{Company, Signs};
use crate::upsert::target::{Column, Target};

/// What pages add to their records.
#[derive(Default)]
pub struct Surroundings<'a> {
    /// They cover all of the records, in order.
    pub segments: Vec<Segment>,
    /// Only the key's columns are looked for and converted.
    pub keys_only: bool,
    /// A column that is converted even in a record that is not to be written.
    pub watched_column: Option<&'a str>,
    /// Places that are read for something other than a column, so that their fields are not unknown.
    pub taken: Vec<Place>,
    /// The columns that earlier records have fed.
    pub fed_before: Option<&'a BTreeSet<String>>,
    /// Under `infer`: what earlier pages of the list have shown.
    pub habits: Habits,
    /// The records are torn from their lists, and so show nothing of each other's habits.
    pub are_apart: bool,
    /// The source has had decimal commas before.
    pub doubts_points: bool,
}

impl Surroundings<'_> {
    pub fn has_fed(&self, column: &str) -> bool {
        self.fed_before.is_some_and(|columns| columns.contains(column))
    }

    /// For a list that stands by itself. `variables` is the text of a `jsonb` argument.
    pub fn new(variables: Option<&str>) -> Self {
        let segment = Segment { variables: segments::variables(variables).into(), ..Segment::default() };
        Self { segments: vec![segment], ..Self::default() }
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
    ordinals: Vec<Box<RawValue>>,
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

impl<'a> Inputs<'a> {
    pub fn new(target: &'a Target<'a>, records: &'a Records<'a>, surroundings: &'a Surroundings<'a>) -> Result<Self> {
        let (mut seekers, keys_only) = (Vec::new(), surroundings.keys_only && target.digest.is_none());
        for (column, described) in target.columns.iter().enumerate() {
            match &described.source {
                Source::Namesake => seekers.push(Seeker { column, name: target.name(column), by_rule: false }),
                Source::Field(name, _) => seekers.push(Seeker { column, name, by_rule: true }),
                _ if keys_only && !target.key.has(column) => {}
                Source::Variable(name)
                    if surroundings.segments.iter().any(|it| !it.variables.contains_key(&**name)) =>
                {
                    let message = format!("column \"{}\" needs the variable \"{name}\"", target.name(column));
                    return Err(Error::invalid(message).hint("Pass it in the variables argument of intake.apply_page."));
                }
                _ => {}
            }
        }
        let feeds = matching::feeds(&records.fields, &seekers)?;
        let mut has_field = vec![false; target.columns.len()];
        feeds.iter().flatten().for_each(|feed| has_field[feed.column] = true);
        let is_fed = |&column: &usize| match target.columns[column].source {
            _ if target.columns[column].attribute.is_generated => false,
            Source::Namesake | Source::Field(..) => has_field[column] || surroundings.has_fed(target.name(column)),
            Source::Nothing => false,
            _ => true,
        };
        let others = (0..target.columns.len()).filter(|&column| !(target.key.has(column) || keys_only)).filter(is_fed);
        let fed = target.key.parts.iter().map(|part| part.column).chain(others).collect();
        let mut inputs = Self { target, records, feeds, ordinals: Vec::new(), surroundings, fed };
        if target.columns.iter().any(|column| column.source == Source::Ordinal) {
            let ordinals = inputs.spans().flat_map(|(segment, span)| segment.before + 1..=segment.before + span.len());
            inputs.ordinals =
                ordinals.map(|ordinal| serde_json::value::to_raw_value(&ordinal).expect("a number")).collect();
        }
        Ok(inputs)
    }

    /// Has each column that infers take the habit that its values show, and gives those that are then known.
    pub fn settle_habits(&self) -> Habits {
        let (columns, Surroundings { habits, are_apart, doubts_points, .. }) =
            (&self.target.columns, self.surroundings);
        let shown = |column: usize| habits.get(self.target.name(column)).copied();
        let mut signs = Vec::from_iter((0..columns.len()).map(|at| Some(Signs::new(columns[at].infers?, shown(at)))));
        let has_open = !are_apart && signs.iter().flatten().any(|signs| !signs.is_final);
        for &(field, value) in (0..if has_open { self.records.len() } else { 0 })
            .filter_map(|record| self.records.members(record))
            .flatten()
        {
            for &Feed { column, .. } in &self.feeds[field] {
                let Some(signs) = signs[column].as_mut().filter(|signs| !signs.is_final) else { continue };
                let value = if let Source::Field(_, path) = &columns[column].source {
                    value.descend(path)
                } else {
                    Some(value)
                };
                value.and_then(|value| columns[column].converter.written(value)).inspect(|text| signs.see(text.trim()));
            }
        }
        let has_semicolons = self.surroundings.segments.iter().any(|it| segments::has_semicolons(&it.variables));
        let company = Company::of(*doubts_points || has_semicolons, signs.iter().flatten().filter_map(|it| it.shown));
        let settle = |(column, signs): (&Column, &Option<Signs>)| {
            column.converter.habit.set(signs.as_ref()?.habit(company));
            Some((column.attribute.name.clone(), column.converter.habit.get()?))
        };
        columns.iter().zip(&signs).filter_map(settle).collect()
    }

    /// Such as `(shop, id)=("north", 7)`.
    pub fn quote_key(&self, record: usize) -> String {
        let key = &self.fed[..self.target.key.parts.len()];
        let values = list(key.iter().map(|&column| self.quote(record, column).unwrap_or("null".into())), ", ");
        format!(
            "({})=({})",
            list(key.iter().map(|&column| self.target.name(column).to_owned()), ", "),
            excerpt(&values)
        )
    }

    pub fn has_fed(&self, column: usize) -> bool {
        self.surroundings.has_fed(self.target.name(column))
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
        if self.surroundings.are_apart {
            let superseded = self.segment(record).superseded.iter().filter_map(|name| self.target.column(name));
            superseded.for_each(|column| into.found[column] = None);
        }
        Ok(())
    }

    pub fn is_superseded(&self, record: usize, part: &str) -> bool {
        self.surroundings.are_apart && self.segment(record).superseded.contains(part)
    }

    /// The columns outside the key that a record has a field for.
    pub fn given_columns(&self, record: usize) -> impl Iterator<Item = &str> {
        let mut gathered = self.gatherer();
        let is_object = self.gather(record, &mut gathered).is_ok();
        let is_given = move |&&column: &&usize| {
            is_object && gathered.found[column].is_some() && !matches!(self.value(&gathered, column), Ok(None))
        };
        self.fed[self.target.key.parts.len()..].iter().filter(is_given).map(|&column| self.target.name(column))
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
            Source::Parent(place) => Some(Json::from(&*self.segment(gathered.record).link[*place])),
            Source::Constant(_) | Source::Variable(_) | Source::Digest(_) | Source::Nothing => {
                self.fixed_value(self.segment(gathered.record), column)
            }
        })
    }

    /// The value of a column that takes a constant or a variable.
    pub fn fixed_value<'s>(&'s self, segment: &'s Segment, column: usize) -> Option<Json<'s>> {
        match &self.target.columns[column].source {
            Source::Constant(value) => Some(*value),
            Source::Variable(name) => segment.variables.get(&**name).map(|value| Json::from(&**value)),
            _ => None,
        }
    }

    pub fn segment(&self, record: usize) -> &'a Segment {
        let segments = &self.surroundings.segments;
        &segments[segments.partition_point(|segment| segment.first <= record) - 1]
    }

    /// Each segment with its records.
    pub fn spans(&self) -> impl Iterator<Item = (&'a Segment, Range<usize>)> + use<'a> {
        let segments = &self.surroundings.segments;
        let ends = segments.iter().skip(1).map(|next| next.first).chain([self.records.len()]);
        segments.iter().zip(ends).map(|(segment, end)| (segment, segment.first..end))
    }

    /// The first field that is read for a child, and is not the same in both records.
    pub fn differing_list(&self, left: usize, right: usize) -> Option<&str> {
        let differs = |place: &&Place| {
            let fields = place.fields_in(self.records);
            let [left, right] = [left, right].map(|record| Some(place.find(self.records, &fields, record)?.source()));
            left.zip(right).is_some_and(|(left, right)| left != right)
        };
        self.surroundings.taken.iter().find(differs).map(|place| &*place.field)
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
        let spoken_for = LazyCell::new(|| self.spoken_for());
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
