//! Warnings about a place, a rule or a pattern that has found nothing. One page may lack a thing by chance, so a run
//! keeps a warning only until a page clears its subject.

use std::collections::BTreeMap;

use crate::upsert::convert::rows::{Cell, Empty};
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;

/// A subject and its warning, or `None` if the page clears the subject.
pub type Warning = (String, Option<String>);

/// The subject under which a job remembers that a table's list has been found.
pub fn list_place(output: &str) -> String {
    format!("list {output}").trim_end().into()
}

pub const MOST_SUBJECTS: usize = 1000;

/// A subject that nothing was said of is left out.
#[derive(Clone, Default)]
pub struct Warnings(pub BTreeMap<String, Option<String>>);

impl Warnings {
    pub fn of(page: &Page) -> Self {
        let ruled = page.target.columns.iter().enumerate().filter(|(_, column)| column.has_field_rule);
        let warnings = ruled.filter_map(|(index, column)| {
            let name = &column.attribute.name;
            let warning = (!finds_anything(page, index)?).then(|| column.source.found_nothing(name));
            Some((format!("columns.{name}"), warning))
        });
        Self(warnings.collect())
    }

    /// The fields of `skip_when` and `delete_when` that the records have, or have only under a similar name.
    pub fn of_conditions(page: &Page, ignored: &[String]) -> Self {
        let conditions = page.target.shaping.conditions();
        Self(conditions.flat_map(|condition| condition.warnings(page.inputs.records, ignored)).collect())
    }

    /// Of two about one subject, the one that clears it stands.
    pub fn add(&mut self, others: impl IntoIterator<Item = Warning>) {
        for (subject, warning) in others {
            let known = self.0.entry(subject).or_insert_with(|| warning.clone());
            known.take_if(|_| warning.is_none());
        }
    }

    /// What a run then has. `None` if they change nothing.
    pub fn added_to(self, mut known: Self) -> Option<Self> {
        let cut = |text: String, most| text.chars().take(most).collect::<String>();
        let given = self.0.into_iter().map(|(subject, warning)| (cut(subject, 200), warning.map(|it| cut(it, 1000))));
        let is_news = |(subject, warning): &Warning| match known.0.get(subject) {
            Some(known) => known.is_some() && warning.is_none(),
            None => known.0.len() < MOST_SUBJECTS,
        };
        let news = Vec::from_iter(given.filter(is_news));
        (!news.is_empty()).then(|| {
            known.0.extend(news);
            known
        })
    }

    pub fn messages(&self) -> Vec<&str> {
        self.0.values().flatten().map(String::as_str).collect()
    }
}

fn finds_anything(page: &Page, column: usize) -> Option<bool> {
    let Some(slot) = page.inputs.slot(column) else {
        return page.rows.whole().next().map(|_| false);
    };
    // Below a null every path is null, however it is spelled.
    let is_nested = matches!(&page.target.columns[column].source, Source::Field(_, path) if !path.is_empty());
    let (mut verdict, is_query) = (None, page.target.columns[column].source.query().is_some());
    for record in page.rows.whole() {
        match page.rows.cells(record)[slot] {
            Cell::Empty(Empty::Absent) => verdict = Some(false),
            Cell::Empty(Empty::Null) if is_query => verdict = Some(false),
            Cell::Empty(Empty::Null) if is_nested => {}
            Cell::Empty(Empty::Null) | Cell::Value(_) => return Some(true),
        }
    }
    verdict
}
