//! Column rules that find nothing. One page may lack a field by chance, so a run keeps a doubt only until a page
//! clears it.

use std::collections::BTreeMap;

use crate::upsert::convert::rows::{Cell, Empty};
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;

/// A subject and its warning, or `None` if the page clears the subject.
pub type Doubt = (String, Option<String>);

/// A subject that the page says nothing of is left out.
pub struct Doubts(BTreeMap<String, Option<String>>);

impl Doubts {
    pub fn of(page: &Page) -> Self {
        let ruled = page.target.columns.iter().enumerate().filter(|(_, column)| column.has_field_rule);
        let doubts = ruled.filter_map(|(index, column)| {
            let name = &column.attribute.name;
            let warning = (!finds_anything(page, index)?).then(|| column.source.found_nothing(name));
            Some((format!("columns.{name}"), warning))
        });
        let conditions = page.target.shaping.conditions().flat_map(|condition| condition.doubts(page.inputs.records));
        Self(doubts.chain(conditions).collect())
    }

    pub fn add(&mut self, others: impl IntoIterator<Item = Doubt>) {
        self.0.extend(others);
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.0.values().flatten().map(String::as_str).collect()
    }

    pub fn to_json(&self) -> Option<serde_json::Value> {
        (!self.0.is_empty()).then(|| serde_json::json!(self.0))
    }
}

fn finds_anything(page: &Page, column: usize) -> Option<bool> {
    let Some(slot) = page.inputs.slot(column) else {
        return page.rows.whole().next().map(|_| false);
    };
    // Below a null every path is null, however it is spelled.
    let is_nested = matches!(&page.target.columns[column].source, Source::Field(_, path) if !path.is_empty());
    let mut verdict = None;
    for record in page.rows.whole() {
        match page.rows.cells(record)[slot] {
            Cell::Empty(Empty::Absent) => verdict = Some(false),
            Cell::Empty(Empty::Null) if is_nested => {}
            Cell::Empty(Empty::Null) | Cell::Value(_) => return Some(true),
        }
    }
    verdict
}
