//! What a job wants of each XML element. `<v lang="ko"/>` is an empty text to one column, and an object to another, and
//! the document cannot tell which.

use std::collections::HashSet;

use json_scanner::pointer;
use serde::Deserialize;

use crate::base::names::loosely;
use crate::config::columns::Columns;
use crate::config::job::Job;
use crate::config::reply::Places;

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    /// Its type is JSON, an array or a composite.
    pub is_nested: bool,
}

/// By the elements' names, loosely.
#[derive(Default)]
pub struct Shapes {
    texts: HashSet<String>,
    objects: HashSet<String>,
    /// Names as they were given with a prefix, such as `media:title`.
    prefixed: HashSet<String>,
    /// A table is yet to be proposed.
    is_open: bool,
}

impl Shapes {
    /// `tables` has the columns of each of the job's outputs.
    pub fn of(job: &Job, tables: &[Vec<Column>]) -> Self {
        let mut shapes = Self { is_open: tables.iter().any(Vec::is_empty), ..Self::default() };
        let rules = std::iter::once(&job.columns).chain(job.also.iter().map(|also| &also.columns));
        rules.zip(tables).for_each(|(rules, columns)| shapes.add_columns(rules, columns));
        let corrections = job.corrections.iter().flat_map(|corrections| &corrections.records);
        for lists in job.reply.records.iter().chain(job.also.iter().map(|also| &also.records)).chain(corrections) {
            shapes.add_each(lists, true);
        }
        for values in [&job.reply.total, &job.paging.has_more, &job.paging.next].into_iter().flatten() {
            shapes.add_each(values, false);
        }
        for rule in job.reply.rules.iter().flat_map(|rule| rule.conditions()) {
            rule.at.iter().for_each(|values| shapes.add_each(values, false));
        }
        // A cursor is its element's text, even if another place reads that element's attributes.
        for cursor in job.paging.next.iter().flat_map(|places| &places.0) {
            shapes.objects.remove(&loosely(cursor.rsplit('/').next().unwrap_or_default()));
        }
        shapes
    }

    fn add_columns(&mut self, rules: &Columns, columns: &[Column]) {
        for column in columns {
            self.add(rules.place(&column.name).unwrap_or(&column.name), column.is_nested);
        }
        if columns.is_empty() {
            rules.places().for_each(|place| self.add(place, false));
        }
    }

    fn add_each(&mut self, places: &Places, is_nested: bool) {
        places.0.iter().for_each(|place| self.add(place, is_nested));
    }

    fn add(&mut self, place: &str, is_nested: bool) {
        let mut steps = if place.starts_with('/') { pointer::steps(place) } else { vec![place.into()] };
        self.prefixed.extend(steps.iter().filter(|step| step.contains(':')).map(|step| step.to_lowercase()));
        self.texts.extend(steps.pop_if(|_| !is_nested).as_deref().map(loosely));
        self.objects.extend(steps.iter().map(|step| loosely(step)));
    }

    /// For an element that has attributes and nothing else.
    pub fn wants_text(&self, name: &str) -> bool {
        let name = loosely(name);
        self.texts.contains(&name) && !self.objects.contains(&name)
    }

    /// For an element that has both words and elements.
    pub fn wants_whole_text(&self, name: &str) -> bool {
        self.wants_text(name) || self.is_open && !self.objects.contains(&loosely(name))
    }

    pub fn wants_prefix(&self, qualified: &str) -> bool {
        !self.prefixed.is_empty() && self.prefixed.contains(&qualified.to_lowercase())
    }
}
