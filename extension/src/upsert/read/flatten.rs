//! `flatten`: the members of a nested object become fields, such as `address__city`, where a column could take them.

use std::collections::HashMap;

use super::json::Json;
use super::matching::loosely;
use super::records::{Origin, Records};
use crate::pg::error::{Error, Result};
use crate::pg::{self, reserve};

pub const JOINT: &str = "__";

/// A column that takes the field with its own name.
pub struct Namesake<'c> {
    pub name: &'c str,
    pub holds_objects: bool,
}

#[derive(Default)]
struct Opener<'a, 'c> {
    /// For each loosely spelled prefix, such as `address`, the columns whose names begin with it.
    below: HashMap<String, Vec<&'c str>>,
    /// The loose names of the columns that take a plain value.
    plain: Vec<String>,
    fields: Vec<Field<'a, 'c>>,
    members: Vec<(usize, Json<'a>)>,
}

#[derive(Default)]
struct Field<'a, 'c> {
    columns_below: Vec<&'c str>,
    is_plain: bool,
    nested: HashMap<std::borrow::Cow<'a, str>, usize>,
    cleared: Option<std::ops::Range<usize>>,
}

impl<'a, 'c> Opener<'a, 'c> {
    fn describe(&self, name: &str) -> Field<'a, 'c> {
        let name = loosely(name);
        let columns_below = self.below.get(&name).cloned().unwrap_or_default();
        Field { columns_below, is_plain: self.plain.contains(&name), ..Field::default() }
    }

    fn add_field(&mut self, records: &mut Records<'a>, name: String, origin: Origin) -> usize {
        reserve::check();
        self.fields.push(if origin == Origin::Nested { self.describe(&name) } else { Field::default() });
        records.fields.push(name.into());
        records.origins.push(origin);
        records.is_opened.push(false);
        self.fields.len() - 1
    }

    fn add(&mut self, records: &mut Records<'a>, field: usize, value: Json<'a>) -> Result<()> {
        self.members.try_reserve(1).map_err(|_| Error::out_of_memory())?;
        self.members.push((field, value));
        if self.fields[field].columns_below.is_empty() {
            return Ok(());
        }
        pg::check_stack_depth();
        if let Some(members) = value.members() {
            records.is_opened[field] = true;
            for (name, value) in members {
                let inner = self.fields[field].nested.get(&name).copied().unwrap_or_else(|| {
                    let inner =
                        self.add_field(records, format!("{}{JOINT}{name}", records.fields[field]), Origin::Nested);
                    // A name of only underscores adds nothing to the loose name, so it would match the same columns at
                    // any depth.
                    if loosely(&name).is_empty() {
                        self.fields[inner] = Field::default();
                    }
                    self.fields[field].nested.insert(name, inner);
                    inner
                });
                self.add(records, inner, value)?;
            }
        } else if value.is_null() && !self.fields[field].is_plain {
            // A null `status` says nothing about a column `status_note`, but a null `address` clears `address_city`.
            records.is_opened[field] = true;
            if self.fields[field].cleared.is_none() {
                let first = self.fields.len();
                for column in self.fields[field].columns_below.clone() {
                    self.add_field(records, column.to_owned(), Origin::Cleared);
                }
                self.fields[field].cleared = Some(first..self.fields.len());
            }
            for cleared in self.fields[field].cleared.clone().unwrap_or_default() {
                self.add(records, cleared, Json::NULL)?;
            }
        }
        Ok(())
    }
}

pub fn flatten<'a>(records: &mut Records<'a>, columns: &[Namesake]) -> Result<()> {
    let mut opener = Opener::default();
    for column in columns {
        let mut starts: Vec<_> = column.name.match_indices('_').map(|(end, _)| loosely(&column.name[..end])).collect();
        starts.dedup();
        for start in starts.into_iter().filter(|start| !start.is_empty() && *start != loosely(column.name)) {
            opener.below.entry(start).or_default().push(column.name);
        }
        opener.plain.extend((!column.holds_objects).then(|| loosely(column.name)));
    }
    opener.fields = records.fields.iter().map(|name| opener.describe(name)).collect();
    if opener.fields.iter().all(|field| field.columns_below.is_empty()) {
        return Ok(());
    }
    records.origins = vec![Origin::Record; records.fields.len()];
    records.is_opened = vec![false; records.fields.len()];
    let members = std::mem::take(&mut records.members);
    for record in 0..records.len() {
        pg::safe_point();
        let Some(span) = records.spans[record].clone() else { continue };
        let start = opener.members.len();
        members[span].iter().try_for_each(|&(field, value)| opener.add(records, field, value))?;
        records.spans[record] = Some(start..opener.members.len());
    }
    records.members = opener.members;
    Ok(())
}
