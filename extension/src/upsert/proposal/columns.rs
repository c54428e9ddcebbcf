//! The columns that the fields and the rules call for, each with its values.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::kinds::{Guess, Kind};
use super::names::column_names;
use crate::base::error::{Error, Result};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::clock::Zone;
use crate::pg::{self, Memory};
use crate::upsert::bad_record::is_conversion_error;
use crate::upsert::convert::Converter;
use crate::upsert::read::columns::{Rule, Source};
use crate::upsert::read::json::Json;
use crate::upsert::read::matching::position;

const MOST_COLUMNS: usize = 1600;

pub type Variables<'a> = [(Cow<'a, str>, Json<'a>)];
/// By record, for those that have the field.
type Values<'a> = BTreeMap<usize, Json<'a>>;

pub struct Column<'a> {
    pub name: String,
    pub kind: Kind,
    pub rule: Rule<'a>,
    pub values: Values<'a>,
    /// The field that cannot find it by name.
    unmatched: Option<String>,
}

fn fields<'a>(records: &[Json<'a>]) -> Result<Vec<(Cow<'a, str>, Values<'a>)>> {
    let (mut fields, mut places) = (Vec::new(), HashMap::new());
    for (record, object) in records.iter().enumerate() {
        pg::safe_point();
        for (field, value) in object.members().unwrap_or_default().into_iter().filter(|(field, _)| !field.is_empty()) {
            let place = *places.entry(field).or_insert_with_key(|field: &Cow<'a, str>| {
                fields.push((field.clone(), Values::new()));
                fields.len() - 1
            });
            fields[place].1.insert(record, value);
        }
    }
    if fields.is_empty() && !records.is_empty() {
        return Err(Error::invalid("no record is a JSON object with fields")
            .hint("Rows that are arrays have no names for their columns; ask the source for objects."));
    } else if !(1..=MOST_COLUMNS).contains(&fields.len()) {
        return Err(Error::invalid(format!("the records have {} fields", fields.len()))
            .hint(format!("A table needs from 1 to {MOST_COLUMNS}.")));
    }
    Ok(fields)
}

/// A rule that takes a whole field stands in that field's place, and any other is added.
pub fn survey<'a>(
    records: &[Json<'a>],
    rules: Vec<(String, Rule<'a>)>,
    variables: &Variables<'a>,
) -> Result<Vec<Column<'a>>> {
    let fields = fields(records)?;
    let field = |name: &str| position(fields.iter().map(|(field, _)| &**field), name);
    let (mut columns, mut taken) = (Vec::new(), HashSet::new());
    for (name, rule) in rules {
        let each = |value: Option<Json<'a>>| (0..records.len()).filter_map(|record| Some((record, value?))).collect();
        let (place, values) = match &rule.source {
            Source::Namesake => (field(&name), field(&name).map(|at| fields[at].1.clone()).unwrap_or_default()),
            Source::Field(outer, path) => {
                let outers = field(outer).into_iter().flat_map(|at| &fields[at].1);
                let values = outers.filter_map(|(&record, value)| Some((record, value.descend(path)?)));
                (field(outer).filter(|_| path.is_empty()), values.collect())
            }
            Source::Record => (None, records.iter().copied().enumerate().collect()),
            Source::Constant(value) => (None, each(Some(*value))),
            Source::Variable(wanted) => (None, each(variables.iter().find(|(name, _)| name == wanted).map(|it| it.1))),
            Source::Ordinal | Source::Nothing => (None, Values::new()),
        };
        taken.extend(place.into_iter().chain(field(&name)));
        if rule.source != Source::Nothing {
            columns.push((place.or(field(&name)).unwrap_or(usize::MAX), Column { rule, values, ..Column::new(name) }));
        }
    }
    let names = column_names(&fields.iter().map(|(field, _)| &**field).collect::<Vec<_>>());
    for (place, ((field, values), name)) in fields.into_iter().zip(names).enumerate() {
        if !taken.contains(&place) {
            let unmatched = name.is_none().then(|| field.into_owned());
            let name = name.unwrap_or_else(|| format!("unnamed_field_{}", place + 1));
            columns.push((place, Column { values, unmatched, ..Column::new(name) }));
        }
    }
    columns.sort_by_key(|(place, _)| *place);
    Ok(columns.into_iter().map(|(_, column)| column).collect())
}

impl Column<'_> {
    pub fn new(name: String) -> Self {
        Self { name, kind: Kind::Text, rule: Rule::default(), values: Values::new(), unmatched: None }
    }

    fn guess(&self) -> Option<Guess> {
        match &self.rule {
            Rule { source: Source::Ordinal, .. } => Some(Guess::exactly(Kind::Bigint)),
            Rule { format: Some(format), .. } => {
                let has_time = ["epoch", "hh", "ss", "%h", "%i", "%k", "%l", "%t", "%r", "%s"]
                    .iter()
                    .any(|word| format.to_ascii_lowercase().contains(word));
                Some(Guess::exactly(if has_time { Kind::Timestamptz } else { Kind::Date }))
            }
            Rule { extract: Some(_), .. } => None,
            _ => self.values.values().filter_map(|&value| Guess::of(value)).reduce(Guess::join),
        }
    }

    /// Why a column of this kind could not take all of the values.
    fn fault(&self, memory: &Memory, kind: Kind, zone: Zone) -> Result<Option<String>> {
        let converter = Converter::of_type(memory, kind.oid(), -1, zone).with_rule(&self.name, &self.rule)?;
        let mut current = Json::NULL;
        let converted = subtransaction(Ending::Keep, || {
            self.values.values().try_for_each(|&value| {
                pg::safe_point();
                current = value;
                converter.convert(value).map(drop)
            })
        });
        match converted {
            Err(cause) if is_conversion_error(&cause) => {
                Ok(Some(format!("{} would be a bad record: {}", start(current.source()), cause.message)))
            }
            converted => converted.map(|()| None),
        }
    }

    /// Chooses the type by converting every value, and says what the choice rests on.
    pub fn settle(&mut self, memory: &Memory, zone: Zone) -> Result<String> {
        let guess = self.guess().unwrap_or(Guess::exactly(Kind::Text));
        let fault = self.fault(memory, guess.safe, zone)?;
        let is_ruled = self.rule.format.is_some() || self.rule.extract.is_some();
        self.kind = if fault.is_none() || is_ruled { guess.safe } else { Kind::Text };
        let mut notes = vec![match fault.filter(|_| is_ruled) {
            Some(fault) => fault,
            None => self.example(memory, zone)?,
        }];
        if guess.narrow != guess.safe && self.kind == Kind::Text && self.fault(memory, guess.narrow, zone)?.is_none() {
            notes.push(match guess.narrow {
                Kind::Bigint | Kind::Numeric => format!("or {}, which drops a leading 0 or +", guess.narrow.name()),
                narrow => format!("or {}", narrow.name()),
            });
        }
        if let Some(field) = &self.unmatched {
            notes.push(format!("it needs the rule columns.{} = {}", self.name, serde_json::json!(field)));
        }
        Ok(notes.join("; "))
    }

    /// A value as it came and, if that differs, as it would be stored.
    fn example(&self, memory: &Memory, zone: Zone) -> Result<String> {
        let Some(&value) = self.values.values().find(|&&value| Guess::of(value).is_some()) else {
            return Ok(match self.rule.source {
                Source::Ordinal => "the record's position".into(),
                Source::Namesake | Source::Field(..) if self.values.is_empty() => {
                    self.rule.source.found_nothing(&self.name)
                }
                _ => "no value was seen, so the type is a guess".into(),
            });
        };
        let converter = Converter::of_type(memory, self.kind.oid(), -1, zone).with_rule(&self.name, &self.rule)?;
        let stored = converter.convert(value)?.map_or("NULL".into(), |stored| converter.show(stored));
        Ok(if stored == value.text() || matches!(self.kind, Kind::Jsonb | Kind::Boolean) {
            start(value.source())
        } else {
            format!("{} is stored as {}", start(value.source()), start(&stored))
        })
    }
}

fn start(text: &str) -> String {
    let end = text.char_indices().nth(40).map_or(text.len(), |(end, _)| end);
    let words: Vec<_> = text[..end].split_whitespace().collect();
    words.join(" ") + if end < text.len() { "..." } else { "" }
}
