//! Cuts a child table's page out of its parent's.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;

use super::{Child, Link, spell};
use crate::base::error::Result;
use crate::jobs::doubts::Doubt;
use crate::pg::call::TEXT_GROWTH;
use crate::pg::{self, reserve};
use crate::upsert::page::Page;
use crate::upsert::read::json::Json;
use crate::upsert::statements::{list, quoted};

pub struct Lists {
    /// A JSON array.
    pub records: String,
    /// `Families`, as JSON. Empty if no parent has a list.
    pub families: String,
    pub doubt: Option<Doubt>,
}

/// The JSON array that a value stands for, or `None` where the source says nothing. XML cannot tell a list of one from
/// its element, and CSV and SQLite keep a list as text.
pub fn as_array(value: Json<'_>) -> Option<Cow<'_, str>> {
    let text = value.text();
    match value.source().as_bytes()[0] {
        b'[' => Some(text),
        b'n' => None,
        b'{' if text[1..].trim_start().starts_with('}') => None,
        b'"' if text.trim().is_empty() => None,
        b'"' if text.starts_with('[') && text.ends_with(']') && json_scanner::fault(&text).is_none() => Some(text),
        _ => Some(format!("[{}]", value.source()).into()),
    }
}

/// For each parent record, the values that its children take from it, as JSON. A parent with no stored row, or with
/// NULL in an identifying column, is left out and can have no children.
fn links(page: &Page, link: &Link, records: &[usize]) -> Result<HashMap<usize, String>> {
    let (target, mut links) = (page.target, HashMap::new());
    let mut note = |record: usize, values: &[Option<pg::Value>]| {
        if link.identity.iter().all(|&place| values[place].is_some()) {
            links.insert(record, list(values.iter().copied().map(spell), ","));
        }
    };
    let slot = |&column: &usize| page.key_slots().find(|&slot| page.inputs.fed[slot] == column);
    match link.columns.iter().map(slot).collect::<Option<Vec<_>>>() {
        Some(slots) if target.key.has_one_spelling(target.table) => {
            for &record in records {
                note(record, &slots.iter().map(|&slot| page.rows.cells(record)[slot].value()).collect::<Vec<_>>());
            }
        }
        // A default, a trigger or an earlier record may have given the value.
        _ => {
            let stored = list(link.columns.iter().map(|&column| format!(", t.{}", quoted(target.name(column)))), "");
            for batch in records.chunks(page.settings.batching.max) {
                page.watchdog.watch(None, || {
                    page.read_stored(batch, &stored, |row| note(row.record, row.values));
                    Ok(())
                })?;
            }
        }
    }
    Ok(links)
}

impl Lists {
    /// `parents` are the records that were stored.
    pub fn of(page: &Page, child: &Child, parents: &[usize]) -> Result<Self> {
        let (link, place, records) = (child.link(page.target)?, child.place(), page.inputs.records);
        let fields = place.fields_in(records);
        let found: Vec<_> =
            parents.iter().filter_map(|&parent| Some((parent, place.find(records, &fields, parent)?))).collect();
        let bytes: usize = found.iter().map(|(_, value)| value.source().len() + 200).sum();
        reserve::add(bytes * TEXT_GROWTH * 2);
        let links = links(page, &link, &found.iter().map(|(parent, _)| *parent).collect::<Vec<_>>())?;
        let (mut elements, mut families, mut has_orphans) = (String::from("["), String::new(), false);
        for &(parent, value) in &found {
            pg::safe_point();
            let Some(array) = as_array(value) else { continue };
            let mut count = 0;
            let skip_one = |json: &mut json_scanner::Scanner| json.value().map(|_| count += 1);
            json_scanner::Scanner::whole(&array, |json| json.each(["[", "]"], skip_one));
            let Some(values) = links.get(&parent) else {
                has_orphans |= count > 0;
                continue;
            };
            let comma = if families.is_empty() { "" } else { "," };
            write!(families, r#"{comma}{{"link":[{values}],"count":{count}}}"#).expect("a string");
            if count > 0 {
                elements.push_str(if elements.len() > 1 { "," } else { "" });
                elements.push_str(&array[1..array.len() - 1]);
            }
        }
        if !families.is_empty() {
            families = format!(r#"{{"identity":{:?},"families":[{families}]}}"#, link.identity);
        }
        let subject = format!("children.{}", child.name);
        let doubt = if has_orphans {
            let warning = format!("child \"{}\" has records whose parent has no row, or NULL in parent", child.name);
            Some((subject + ".parent", Some(warning)))
        } else {
            let warning = format!("child \"{}\" found no list at \"{}\"", child.name, child.records);
            (!parents.is_empty()).then(|| (subject, found.is_empty().then_some(warning)))
        };
        Ok(Self { records: elements + "]", families, doubt })
    }
}
