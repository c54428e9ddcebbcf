//! What a job's tables and keys tell the readers of XML and of headings.

use config::columns::Columns;
use config::job::Job;
use json_scanner::path::{is_path, outer};
use readers::names::Expected;
use readers::shapes::{ANY, Shape, Shapes};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    /// Its type is JSON, an array or a composite.
    pub is_nested: bool,
    pub is_in_primary_key: bool,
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

/// `tables` has the columns of each of the job's outputs.
pub fn of(job: &Job, tables: &[Vec<Column>]) -> Shapes {
    let mut shapes = Shapes::default();
    shapes.is_open = tables.iter().any(Vec::is_empty);
    let also = job.also.iter().map(|also| (also.list(), &also.columns));
    for ((list, rules), columns) in std::iter::once((job.list(), &job.columns)).chain(also).zip(tables) {
        for place in list.places {
            let record = shapes.add(ANY, &outer(place), Shape::Record);
            add_columns(&mut shapes, &record, rules, columns);
        }
    }
    for child in &job.children {
        let record = shapes.add(ANY, &child.records, Shape::Record);
        add_columns(&mut shapes, &record, &child.columns, &[]);
    }
    shapes.expected = expected(job, tables.first().map_or(&[], Vec::as_slice));
    let conditions = job.reply.rules.iter().flat_map(|rule| rule.conditions());
    let values = [&job.reply.total, &job.paging.has_more, &job.mark].into_iter().chain(conditions.map(|rule| &rule.at));
    let objects = job.corrections.iter().map(|corrections| &corrections.records).chain([&job.reply.envelope]);
    let others = (values.map(|places| (places, Shape::Text)))
        .chain(objects.map(|places| (places, Shape::Object)))
        .chain([(&job.paging.next, Shape::Cursor)]);
    for (places, shape) in others {
        for place in places.iter().flat_map(|places| &places.0).filter(|place| !is_path(place)) {
            shapes.add(ANY, place, shape);
        }
    }
    shapes
}

fn add_columns(shapes: &mut Shapes, record: &str, rules: &Columns, columns: &[Column]) {
    for Column { name, is_nested, .. } in columns {
        shapes.add(record, rules.place(name).unwrap_or(name), if *is_nested { Shape::Object } else { Shape::Text });
    }
    for place in rules.places().filter(|_| columns.is_empty()) {
        shapes.add(record, place, Shape::Text);
    }
}
