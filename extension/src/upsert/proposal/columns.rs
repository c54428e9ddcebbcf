//! The columns that the fields and the rules call for, each with its values.

use std::borrow::Cow;
use std::collections::HashSet;

use super::fields::{self, Field, Values};
use super::kinds::{Guess, Kind};
use super::names::column_names;
use super::sample::Sample;
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result};
use crate::pg::{self, Memory};
use crate::upsert::bad_record::is_conversion_error;
use crate::upsert::convert::Converter;
use crate::upsert::convert::habits::Habit;
use crate::upsert::read::columns::{Rule, Source};
use crate::upsert::read::flatten::JOINT;
use crate::upsert::read::json::Json;
use crate::upsert::read::matching::{flattened, loosely, position, truncated};

const MOST_COLUMNS: usize = 1600;

pub type Variables<'a> = [(Cow<'a, str>, Json<'a>)];

pub struct Column<'a> {
    pub name: String,
    pub kind: Kind,
    pub rule: Rule<'a>,
    pub values: Values<'a>,
    /// A rule already takes a part of this column's field, so the column is optional.
    pub is_spare: bool,
    /// The column must be a time or a number, so it takes `Guess::narrow` even if that changes how values are spelled.
    pub is_ordered: bool,
    /// Under `infer`: the type that its values spell, and how they are written.
    pub inferred: Option<(Kind, Option<Habit>)>,
    /// The records or their schema have its field, or there are none to go by.
    pub is_in_sample: bool,
    /// A key, a rule or a setting names it.
    pub is_asked_for: bool,
    /// The type of the other table's column that its values are copied from.
    pub copied_type: Option<String>,
    declared: Option<Kind>,
    /// The column's field, if their names do not match and a rule must connect them.
    unmatched: Option<String>,
}

fn sampled_fields<'a>(sample: &Sample<'a>, rules: &[(String, Rule)]) -> Result<Vec<Field<'a>>> {
    let mut fields = fields::of(sample.records.iter().copied().enumerate());
    let is_child = !sample.link.is_empty();
    if fields.is_empty() && !sample.records.is_empty() && !is_child {
        return Err(Error::invalid("no record is a JSON object with fields")
            .hint("Rows that are arrays need names for their columns; the driver takes them from reply.names."));
    }
    if sample.shaping.flatten {
        let whole = rules.iter().filter_map(|(name, rule)| match &rule.source {
            Source::Field(field, path) => Some(flattened(field, path)),
            Source::Namesake | Source::Nothing => Some(loosely(name)),
            _ => None,
        });
        let whole: HashSet<_> =
            whole.chain(sample.kept_whole.iter().chain(&sample.left_out).map(|it| loosely(it))).collect();
        fields = fields::flattened(fields, &|name| whole.contains(&loosely(name)), 0);
    }
    if fields.len() > MOST_COLUMNS || fields.is_empty() && !is_child && sample.declared.is_none() {
        return Err(Error::invalid(format!("the records have {} fields", fields.len()))
            .hint(format!("A table needs from 1 to {MOST_COLUMNS}.")));
    }
    Ok(fields)
}

fn copied_type(sample: &Sample, rule: &Rule) -> Option<String> {
    match rule {
        Rule { source: Source::Parent(place), .. } => Some(sample.link[*place].1.clone()),
        Rule { source: Source::Variable(name), extract: None, format: None, call: None, .. } => {
            sample.variable_types.get(name).cloned()
        }
        _ => None,
    }
}

/// A rule that takes a whole field stands in that field's place, and any other is added.
pub fn survey<'a>(
    sample: &Sample<'a>,
    rules: Vec<(String, Rule<'a>)>,
    variables: &Variables<'a>,
) -> Result<Vec<Column<'a>>> {
    let (records, fields) = (sample.records, sampled_fields(sample, &rules)?);
    let field = |name: &str| position(fields.iter().map(|field| &*field.name), name);
    let (mut columns, mut used) = (Vec::new(), HashSet::new());
    let mut taken: HashSet<_> = sample.left_out.iter().filter_map(|name| field(name)).collect();
    for (name, rule) in rules {
        let each = |value: Option<Json<'a>>| (0..records.len()).filter_map(|record| Some((record, value?))).collect();
        let (place, values) = match &rule.source {
            Source::Namesake => (field(&name), field(&name).map(|at| fields[at].values.clone()).unwrap_or_default()),
            Source::Field(outer, path) => {
                used.extend(field(outer));
                let outers = field(outer).into_iter().flat_map(|at| &fields[at].values);
                let values = outers.filter_map(|(&record, value)| Some((record, value.descend(path)?)));
                let nested = field(&flattened(outer, path)).filter(|&at| fields[at].is_nested);
                (field(outer).filter(|_| path.is_empty()).or(nested), values.collect())
            }
            Source::Record => (None, records.iter().copied().enumerate().collect()),
            Source::Constant(value) => (None, each(Some(*value))),
            Source::Variable(wanted) => (None, each(variables.iter().find(|(name, _)| name == wanted).map(|it| it.1))),
            Source::Ordinal | Source::Digest(_) | Source::Parent(_) | Source::Nothing => (None, Values::new()),
        };
        taken.extend(place.into_iter().chain(field(&name)));
        // A child's link comes first.
        let place = (!matches!(rule.source, Source::Parent(_))).then(|| place.or(field(&name)).unwrap_or(usize::MAX));
        let copied_type = copied_type(sample, &rule);
        let is_in_sample =
            records.is_empty() || !values.is_empty() || rule.source == Source::Nothing && field(&name).is_some();
        columns
            .push((place, Column { rule, values, copied_type, is_in_sample, is_asked_for: true, ..Column::new(name) }));
    }
    let names = column_names(&fields.iter().map(|field| &*field.name).collect::<Vec<_>>());
    let has_twin = |name: &str| fields.iter().filter(|field| loosely(&field.name) == loosely(name)).count() > 1;
    for (place, (field, name)) in fields.iter().zip(names).enumerate() {
        if !taken.contains(&place) && !field.is_opened {
            let unmatched = name.is_none().then(|| field.name.clone());
            let mut name = name.unwrap_or_else(|| format!("unnamed_field_{}", place + 1));
            if field.is_nested && truncated(&field.name) == field.name && !has_twin(&field.name) {
                name = name.replace(JOINT, "_");
            }
            let (values, is_spare) = (field.values.clone(), used.contains(&place));
            columns.push((Some(place), Column { values, unmatched, is_spare, ..Column::new(name) }));
        }
    }
    for (name, schema) in sample.declared.into_iter().flatten() {
        let is_its_column = |column: &Column| match &column.rule.source {
            Source::Namesake => loosely(&column.name) == loosely(name),
            Source::Field(field, path) => path.is_empty() && field == name,
            _ => false,
        };
        let is_unseen = field(name).is_none() && !sample.left_out.contains(name) && columns.len() < MOST_COLUMNS;
        if let Some((_, column)) = columns.iter_mut().find(|(_, column)| is_its_column(column)) {
            (column.declared, column.is_in_sample) = (Kind::declared(schema), true);
        } else if let Some(Some(name)) = column_names(&[name]).pop().filter(|_| is_unseen) {
            columns.push((Some(usize::MAX), Column { declared: Kind::declared(schema), ..Column::new(name) }));
        }
    }
    for (_, Column { rule, values, .. }) in &mut columns {
        rule.decimal_mark = rule.decimal_mark.or(sample.shaping.decimal_mark);
        let null_if = rule.null_if.get_or_insert_with(|| sample.shaping.null_if.clone());
        values.values_mut().filter(|value| value.is_any_of(null_if)).for_each(|value| *value = Json::NULL);
    }
    columns.sort_by_key(|(place, _)| *place);
    Ok(columns.into_iter().map(|(_, column)| column).collect())
}

impl Column<'_> {
    pub fn new(name: String) -> Self {
        let (rule, values) = (Rule::default(), Values::new());
        Self {
            name,
            kind: Kind::Text,
            rule,
            values,
            is_spare: false,
            is_ordered: false,
            inferred: None,
            is_in_sample: true,
            is_asked_for: false,
            copied_type: None,
            declared: None,
            unmatched: None,
        }
    }

    fn guess(&self) -> Option<Guess> {
        match &self.rule {
            Rule { source: Source::Ordinal, .. } => Some(Guess::exactly(Kind::Bigint)),
            Rule { source: Source::Digest(_), .. } => Some(Guess::exactly(Kind::Uuid)),
            Rule { format: Some(format), .. } => {
                let has_fraction = || self.values.values().any(|value| value.source().contains(['.', ',']));
                let has_time = format == "spreadsheet" && has_fraction()
                    || ["epoch", "hh", "ss", "%h", "%i", "%k", "%l", "%t", "%r", "%s"]
                        .iter()
                        .any(|word| format.to_ascii_lowercase().contains(word));
                Some(Guess::exactly(if has_time { Kind::Timestamptz } else { Kind::Date }))
            }
            _ if let Some((kind, _)) = self.inferred => Some(Guess::exactly(kind)),
            Rule { extract: Some(_), .. } => None,
            _ if let Some(kind) = self.declared => Some(Guess::exactly(kind)),
            _ => (self.values.values().filter_map(|&value| Guess::of(value)).reduce(Guess::join))
                .map(|guess| if self.is_ordered { Guess::exactly(guess.narrow) } else { guess }),
        }
    }

    /// Why a column of this kind could not take all of the values.
    fn fault(&self, memory: &Memory, kind: Kind, zone: Zone) -> Result<Option<String>> {
        self.fault_under(&self.converter(memory, kind, zone)?)
    }

    pub fn converter<'m>(&self, memory: &'m Memory, kind: Kind, zone: Zone) -> Result<Converter<'m>> {
        Ok(self.with_habit(Converter::of_type(memory, kind.oid(), -1, zone.into()).with_rule(&self.name, &self.rule)?))
    }

    pub fn with_habit<'m>(&self, converter: Converter<'m>) -> Converter<'m> {
        self.inferred.inspect(|(_, habit)| converter.habit.set(*habit));
        converter
    }

    pub fn fault_under(&self, converter: &Converter) -> Result<Option<String>> {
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
                let hint = cause.fields.hint.as_ref().map_or(String::new(), |hint| format!(". {hint}"));
                Ok(Some(format!("{} would be a bad record: {}{hint}", start(current.source()), cause.message)))
            }
            converted => converted.map(|()| None),
        }
    }

    /// Chooses the type by converting every value, and says what the choice rests on.
    pub fn settle(&mut self, memory: &Memory, zone: Zone) -> Result<String> {
        // A proposal runs none of the user's code.
        if let Some(function) = &self.rule.call {
            return Ok(format!("what {function} gives, so the type is a guess"));
        }
        let guess = self.guess().unwrap_or(Guess::exactly(Kind::Text));
        let fault = self.fault(memory, guess.safe, zone)?;
        let is_ruled = self.rule.format.is_some() || self.rule.extract.is_some() || self.inferred.is_some();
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
                Source::Nothing => "its rule gives it no value".into(),
                Source::Digest(_) => "a digest of the other columns".into(),
                _ if self.declared.is_some() => "as the source declares it".into(),
                Source::Namesake | Source::Field(..) if self.values.is_empty() => {
                    self.rule.source.found_nothing(&self.name)
                }
                _ => "no value was seen, so the type is a guess".into(),
            });
        };
        let converter = self.converter(memory, self.kind, zone)?;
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
