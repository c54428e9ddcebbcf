//! Deleting the rows of a scope that a complete read did not list.

use pgrx::pg_sys;

use super::changes::{self, Change};
use crate::base::error::{Error, Result, SqlState, excerpt};
use crate::pg::Value;
use crate::pg::spi::{Access, Spi};
use crate::upsert::page::Page;
use crate::upsert::read::columns::Source;
use crate::upsert::statements::{list, own_rows, quoted};
use crate::upsert::target::Target;

/// What one page listed, as JSON arrays of objects, which read back the same in any session.
pub struct Listing {
    /// `None` if some record's key could not be read.
    pub keys: Option<String>,
    pub scopes: String,
}

pub fn scope_columns(target: &Target, scope: &[String]) -> Result<Vec<usize>> {
    let columns = || 0..target.columns.len();
    let find = |name: &String| {
        columns().find(|&column| target.name(column) == name).ok_or_else(|| {
            Error::new(
                SqlState::UNDEFINED_COLUMN,
                format!("column \"{}\" in replace is not in table {}", excerpt(name), target.table.name),
            )
            .suggest(name, columns().map(|column| target.name(column)))
        })
    };
    scope.iter().map(find).collect()
}

pub fn listing(page: &Page, scope: &[String]) -> Result<Listing> {
    let Page { target, inputs, rows, .. } = page;
    let (scope, key) =
        (scope_columns(target, scope)?, target.key.parts.iter().map(|part| part.column).collect::<Vec<_>>());
    let slots = || page.slots().filter(|slot| key.contains(&inputs.fed[*slot]) || scope.contains(&inputs.fed[*slot]));
    let records = page.row_array(rows.keyed.iter().map(|&record| page.row(record, slots())));

    // A scope that does not come from the records holds even when there are none.
    let is_fixed = |&column: &usize| matches!(target.columns[column].source, Source::Constant(_) | Source::Variable(_));
    let mut scopes = records;
    if scope.iter().all(is_fixed) {
        let mut values = Vec::new();
        for &column in &scope {
            let described = &target.columns[column];
            let given = inputs.value(&inputs.gatherer(), column)?;
            values.push((described.attribute.index, given.map_or(Ok(None), |json| described.converter.convert(json))?));
        }
        scopes = page.row_array([target.table.shape.row(values.into_iter())].into_iter());
    }
    Ok(Listing {
        keys: (rows.keyed.len() == inputs.records.len()).then(|| to_json(page, records, &key)),
        scopes: to_json(page, scopes, &scope),
    })
}

impl Page<'_> {
    pub fn keys_as_json(&self, records: &[usize]) -> String {
        to_json(self, self.keys(records), &self.inputs.fed[self.key_slots()])
    }
}

fn to_json(page: &Page, rows: Value, columns: &[usize]) -> String {
    let names = list(columns.iter().map(|&column| format!("s.{}", quoted(page.target.name(column)))), ", ");
    let sql = format!(
        "SELECT pg_catalog.json_agg(picked.*) FROM (SELECT {names} FROM pg_catalog.unnest($1) s GROUP BY {}) picked",
        if columns.is_empty() { "()" } else { &names },
    );
    let mut json = None;
    page.spi
        .prepare(sql, &[page.target.table.shape.array_oid()], Access::Any)
        .query(&[Some(rows)], |row| json = row[0].map(|value| value.as_str(&row).to_owned()));
    json.unwrap_or_else(|| "[]".into())
}

/// `listed` holds the arguments of `intake._listed`.
pub fn delete_unlisted(
    spi: &Spi,
    target: &Target,
    scope: &[String],
    topic: Option<&str>,
    listed: [Option<Value>; 2],
) -> Result<usize> {
    let table = own_rows(target.table);
    let read = |what: &str| format!("intake._listed($2, $3) l, pg_catalog.json_populate_recordset($1, l.{what}) s");
    let same = |column: usize| {
        let name = quoted(target.name(column));
        match target.key.parts.iter().find(|part| part.column == column) {
            None => format!("t.{name} OPERATOR(pg_catalog.=) s.{name}"),
            Some(part) => part.is_same(&format!("t.{name}"), &format!("s.{name}")),
        }
    };
    let in_scope = list(scope_columns(target, scope)?.into_iter().map(same).chain(["true".into()]), " AND ");
    let sql = format!(
        "WITH gone AS MATERIALIZED (
            SELECT t.tableoid, t.ctid FROM {table} t
            WHERE EXISTS (SELECT FROM {} WHERE {in_scope}) AND NOT EXISTS (SELECT FROM {} WHERE {})
            FOR UPDATE OF t NOWAIT)
        DELETE FROM {table} t
        WHERE t.ctid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT ctid FROM gone))
          AND (t.tableoid, t.ctid) OPERATOR(pg_catalog.=) ANY (TABLE gone){}",
        read("scopes"),
        read("keys"),
        list(target.key.parts.iter().map(|part| same(part.column)), " AND "),
        changes::returning(target, topic, Change::Delete),
    );
    // Fields that are not listed come from this row, so a domain does not check them.
    let blank = target.table.shape.row(std::iter::empty());
    let statement = spi.prepare(sql, &[target.table.shape.oid(), pg_sys::TEXTOID, pg_sys::TEXTOID], Access::Any);
    Ok(statement.run(&[Some(blank), listed[0], listed[1]]))
}
