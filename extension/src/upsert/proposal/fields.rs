//! The fields of a sample, each with its values.

use std::collections::{BTreeMap, HashMap};

use crate::pg;
use crate::upsert::read::flatten::JOINT;
use crate::upsert::read::json::Json;

/// An object that lies deeper, or has more names than this, is more likely data than a record, and is kept whole.
const DEEPEST: usize = 4;
const MOST_NESTED: usize = 50;

/// By record, for those that have the field.
pub type Values<'a> = BTreeMap<usize, Json<'a>>;

pub struct Field<'a> {
    pub name: String,
    pub values: Values<'a>,
    pub is_nested: bool,
    /// Its members follow it as fields.
    pub is_opened: bool,
}

pub fn of<'a>(objects: impl Iterator<Item = (usize, Json<'a>)>) -> Vec<Field<'a>> {
    let (mut fields, mut places) = (Vec::new(), HashMap::new());
    for (record, object) in objects {
        pg::safe_point();
        for (name, value) in object.members().unwrap_or_default().into_iter().filter(|(name, _)| !name.is_empty()) {
            let place = *places.entry(name).or_insert_with_key(|name| {
                fields.push(Field {
                    name: name.to_string(),
                    values: Values::new(),
                    is_nested: false,
                    is_opened: false,
                });
                fields.len() - 1
            });
            fields[place].values.insert(record, value);
        }
    }
    fields
}

/// Opens each field that holds only objects, unless it `stays_whole`.
pub fn flattened<'a>(fields: Vec<Field<'a>>, stays_whole: &dyn Fn(&str) -> bool, depth: usize) -> Vec<Field<'a>> {
    let mut all = Vec::new();
    for field in fields {
        let is_object = |value: &Json| value.source().starts_with(['{', 'n']) || value.source() == "\"\"";
        let mut nested = Vec::new();
        if depth < DEEPEST && !stays_whole(&field.name) && field.values.values().all(is_object) {
            nested = of(field.values.iter().map(|(&record, &value)| (record, value)));
            nested.truncate(if nested.len() > MOST_NESTED { 0 } else { MOST_NESTED });
        }
        for inner in &mut nested {
            (inner.name, inner.is_nested) = (format!("{}{JOINT}{}", field.name, inner.name), true);
        }
        all.push(Field { is_opened: !nested.is_empty(), ..field });
        all.extend(flattened(nested, stays_whole, depth + 1));
    }
    all
}
