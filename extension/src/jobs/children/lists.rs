//! Cuts a child table's page out of its parent's.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use serde_json::value::RawValue;

use super::link::{Link, spell};
use super::signs::Beside;
use crate::base::sql_text::{list, quoted};
use crate::jobs::output::{ChildSource, Output};
use crate::jobs::warnings::{Warning, list_place};
use crate::pg::convert::TEXT_GROWTH;
use crate::pg::error::Result;
use crate::pg::{self, reserve};
use crate::upsert::convert::habits::Habits;
use crate::upsert::page::Page;
use crate::upsert::read::json::Json;
use crate::upsert::read::segments::Segment;

/// The records for one table, of one or more pages.
#[derive(Default)]
pub struct List<'a> {
    /// Of rejects: those of the pages that they came in.
    pub habits: Habits,
    /// A JSON array.
    pub records: Cow<'a, str>,
    pub segments: Vec<Segment>,
    /// For a child whose lists are whole: the places in a segment's link that tell one parent from another.
    pub identity: Vec<usize>,
    /// The segments whose parent has more lines than it lists.
    pub partial: BTreeSet<usize>,
    /// How many records `push` has added.
    pub length: usize,
}

#[derive(Default)]
pub struct Remarks {
    /// Whether any parent had the list.
    pub place: Option<Warning>,
    /// Why lines are missing.
    pub unproven: Option<Warning>,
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
fn links(page: &Page, link: &Link, records: &[usize]) -> Result<HashMap<usize, Vec<Box<RawValue>>>> {
    let (target, mut links) = (page.target, HashMap::new());
    let mut note = |record: usize, values: &[Option<pg::Value>]| {
        if link.identity.iter().all(|&place| values[place].is_some()) {
            links.insert(record, values.iter().copied().map(spell).collect());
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

impl List<'_> {
    /// Appends the records of a JSON array as one segment. `None` if it is no array.
    pub fn push(&mut self, array: &str, segment: Segment) -> Option<()> {
        let (array, mut count) = (array.trim_ascii(), 0);
        let skip_one = |json: &mut json_scanner::Scanner| json.value().map(|_| count += 1);
        json_scanner::Scanner::whole(array, |json| json.each(["[", "]"], skip_one))?;
        self.segments.push(Segment { first: self.length, ..segment });
        let records = self.records.to_mut();
        if self.length == 0 {
            array.clone_into(records);
        } else if count > 0 {
            records.pop();
            records.extend([",", &array[1..]]);
        }
        self.length += count;
        Some(())
    }

    /// The lists inside `parents`, which are the records that were stored. It has no segment if none of them has one.
    pub fn of_child(
        page: &Page,
        output: &Output,
        source: &ChildSource,
        parents: &[usize],
        ignored: &[String],
    ) -> Result<(Self, Remarks)> {
        let (child, mut remarks) = (&output.name, Remarks::default());
        let (link, place, records) = (Link::new(page.target, child, source)?, source.place(), page.inputs.records);
        let fields = place.fields_in(records);
        let subject = list_place(child);
        let find = |&parent: &usize| {
            let givers = page.rows.with_merged(parent).filter(|&it| !page.inputs.is_superseded(it, &subject));
            let lists = givers.filter_map(|giver| Some((parent, giver, place.find(records, &fields, giver)?)));
            lists.reduce(|later, earlier| if as_array(later.2).is_some() { later } else { earlier })
        };
        let found = Vec::from_iter(parents.iter().filter_map(find));
        let bytes: usize = found.iter().map(|(.., value)| value.source().len() + 200).sum();
        reserve::add(bytes * TEXT_GROWTH * 2);
        let mut links = links(page, &link, &found.iter().map(|(parent, ..)| *parent).collect::<Vec<_>>())?;
        let (mut list, mut has_orphans) = (Self { identity: link.identity, ..Self::default() }, false);
        let mut beside = output.settings.mirror.map(|_| Beside::new(&place, records, ignored));
        for &(parent, giver, value) in &found {
            pg::safe_point();
            let Some(array) = as_array(value) else { continue };
            let Segment { page, variables, .. } = page.inputs.segment(parent);
            match links.remove(&parent) {
                Some(link) => {
                    let (segment, before) = (list.segments.len(), list.length);
                    list.push(
                        &array,
                        Segment { page: *page, variables: variables.clone(), link, ..Segment::default() },
                    );
                    if let Some((sign, place)) = beside.as_mut().and_then(|it| it.sign(giver, list.length - before)) {
                        list.partial.insert(segment);
                        let advice =
                            "read them in a job of their own, or give the child mirror = false to take what comes";
                        let said = format!(
                            "child \"{child}\" lacks lines, as a parent has {sign}; {advice}, or write paging.ignore = [\"{place}\"]"
                        );
                        remarks.unproven.get_or_insert((format!("lines {child}"), Some(said)));
                    }
                }
                None => has_orphans |= !array[1..].trim_start().starts_with(']'),
            }
        }
        let (records, is_heeded) = (&source.records, !ignored.contains(&source.records));
        let or_ignore = format!("if that is right, write paging.ignore = [\"{records}\"]");
        if has_orphans && is_heeded {
            let said = format!("child \"{child}\" has records whose parent has no row, or NULL in parent; {or_ignore}");
            remarks.unproven = Some((format!("parent {child}"), Some(said)));
        }
        let said = || {
            let similar = place.similar_field(page.inputs.records).filter(|_| fields.is_empty());
            let mend = similar.map_or("correct it".into(), |it| format!("the records have \"{it}\", so write that"));
            format!("child \"{child}\" found no list at \"{records}\"; {mend}, or {or_ignore}")
        };
        remarks.place = (!parents.is_empty() && is_heeded).then(|| (subject, found.is_empty().then(said)));
        Ok((list, remarks))
    }
}
