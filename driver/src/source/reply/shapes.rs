//! What a job wants of each XML element. `<v lang="ko"/>` is an empty text to one column, and an object to another, and
//! the document cannot tell which.

use std::collections::{HashMap, HashSet};

use json_scanner::pointer;
use serde::Deserialize;
use serde_json::Value;

use super::names::Expected;
use crate::base::names::loosely;
use crate::config::columns::Columns;
use crate::config::job::Job;

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    /// Its type is JSON, an array or a composite.
    pub is_nested: bool,
    pub is_in_primary_key: bool,
}

/// Where a job wants two shapes of one element, the variant that is declared later wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Text,
    Object,
    Record,
    /// Text, even if another place reads its attributes.
    Cursor,
}

/// In place of a parent's name, matches any parent.
const ANY: &str = "";

#[derive(Default)]
pub struct Shapes {
    /// By the element's name and then its parent's, both loosely.
    wanted: HashMap<String, HashMap<String, Shape>>,
    /// Names as they were given with a prefix, such as `media:title`.
    prefixed: HashSet<String>,
    /// One of the job's tables does not exist yet, so there are no columns to go by.
    pub is_open: bool,
    /// For formats of rows, such as CSV, which have headings in place of elements.
    pub expected: Expected,
}

fn expected(job: &Job, columns: &[Column]) -> Expected {
    let primary = columns.iter().filter(|column| column.is_in_primary_key).map(|column| column.name.clone());
    let key = job.key.as_ref().map_or_else(|| primary.collect(), |key| key.0.clone());
    let field = |column: &String| {
        let rule = job.columns.rules.as_ref().map_or(&Value::Null, |rules| &rules[column]);
        let is_given = rule.get("value").or(rule.get("variable")).is_some();
        let place = job.columns.place(column).unwrap_or(column);
        (!is_given && !place.starts_with('$') && !place.is_empty()).then(|| place.trim_start_matches('/').to_owned())
    };
    let conditions =
        ["skip_when", "delete_when"].into_iter().filter_map(|setting| job.settings.get(setting)?.0.as_object());
    let names = (job.columns.places().chain(columns.iter().map(|column| &*column.name)))
        .chain(conditions.flat_map(|fields| fields.keys()).map(String::as_str))
        .chain(job.children.iter().map(|child| &*child.records));
    let names = names.filter(|name| !name.starts_with('$')).map(|name| name.trim_start_matches('/').to_owned());
    Expected { key: key.iter().filter_map(field).collect(), names: names.collect() }
}

impl Shapes {
    /// `tables` has the columns of each of the job's outputs.
    pub fn of(job: &Job, tables: &[Vec<Column>]) -> Self {
        let mut shapes = Self { is_open: tables.iter().any(Vec::is_empty), ..Self::default() };
        let also = job.also.iter().map(|also| (also.list(), &also.columns));
        for ((list, rules), columns) in std::iter::once((job.list(), &job.columns)).chain(also).zip(tables) {
            for place in list.places {
                let record = shapes.add(ANY, place, Shape::Record);
                shapes.add_columns(&record, rules, columns);
            }
        }
        shapes.add_children(job);
        shapes.expected = expected(job, tables.first().map_or(&[], Vec::as_slice));
        let conditions = job.reply.rules.iter().flat_map(|rule| rule.conditions());
        let values = [&job.reply.total, &job.paging.has_more].into_iter().chain(conditions.map(|rule| &rule.at));
        let objects = job.corrections.iter().map(|corrections| &corrections.records).chain([&job.reply.envelope]);
        let others = (values.map(|places| (places, Shape::Text)))
            .chain(objects.map(|places| (places, Shape::Object)))
            .chain([(&job.paging.next, Shape::Cursor)]);
        for (places, shape) in others {
            for place in places.iter().flat_map(|places| &places.0) {
                shapes.add(ANY, place, shape);
            }
        }
        shapes
    }

    fn add_children(&mut self, job: &Job) {
        for child in &job.children {
            let record = self.add(ANY, &child.records, Shape::Record);
            self.add_columns(&record, &child.columns, &[]);
        }
    }

    fn add_columns(&mut self, record: &str, rules: &Columns, columns: &[Column]) {
        for Column { name, is_nested, .. } in columns {
            self.add(record, rules.place(name).unwrap_or(name), if *is_nested { Shape::Object } else { Shape::Text });
        }
        for place in rules.places().filter(|_| columns.is_empty()) {
            self.add(record, place, Shape::Text);
        }
    }

    /// `place` is a field or a pointer within `outer`. Gives the name of the element that it ends at.
    fn add(&mut self, outer: &str, place: &str, shape: Shape) -> String {
        let mut steps = if place.starts_with('/') { pointer::steps(place) } else { vec![place.into()] };
        steps.retain(|step| step != "*" && step.parse::<i64>().is_err());
        self.prefixed.extend(steps.iter().filter(|step| step.contains(':')).map(|step| step.to_lowercase()));
        let mut parent = outer.to_owned();
        for (at, name) in steps.iter().map(|step| loosely(step)).enumerate() {
            let shape = if at + 1 == steps.len() { shape } else { Shape::Object };
            let known = self.wanted.entry(name.clone()).or_default().entry(parent).or_insert(shape);
            (*known, parent) = (shape.max(*known), name);
        }
        parent
    }

    pub fn wanted(&self, parent: &str, name: &str) -> Option<Shape> {
        let parents = self.wanted.get(&loosely(name))?;
        parents.get(&loosely(parent)).max(parents.get(ANY)).copied()
    }

    pub fn wants_prefix(&self, qualified: &str) -> bool {
        !self.prefixed.is_empty() && self.prefixed.contains(&qualified.to_lowercase())
    }
}
