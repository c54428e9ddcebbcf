//! `emit_changes`: the event of a row that is written.

use pgrx::pg_sys;

use crate::base::sql_text::{list, literal, quoted};
use crate::upsert::events::Events;
use crate::upsert::target::Target;

#[derive(Clone, Copy)]
enum Change {
    Insert,
    Update,
    Delete,
}

/// Whether `to_jsonb` takes any value of the type, and no setting but the time zone changes what it gives.
fn has_one_json(oid: pg_sys::Oid) -> bool {
    use pg_sys::*;
    let numbers = [BOOLOID, INT2OID, INT4OID, INT8OID, NUMERICOID];
    let texts = [TEXTOID, VARCHAROID, BPCHAROID, UUIDOID, JSONBOID, TEXTARRAYOID];
    numbers.contains(&oid) || texts.contains(&oid) || [DATEOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(&oid)
}

/// The expression that emits it for the row `t`.
fn emitting(target: &Target, topic: &str, change: Change) -> String {
    let is_plain = |column: usize| has_one_json(target.columns[column].attribute.base.oid());
    let to_json = |is_plain: bool| if is_plain { "pg_catalog.to_jsonb" } else { "intake._as_json" };
    let part = |column: usize| {
        format!("{}(t.{}) OPERATOR(pg_catalog.#>>) '{{}}'", to_json(is_plain(column)), quoted(target.name(column)))
    };
    let change = match change {
        Change::Insert => "insert",
        Change::Update => "update",
        Change::Delete => "delete",
    };
    format!(
        "intake._emit_change({}::pg_catalog.regclass::intake._table_id, {}::pg_catalog.text, pg_catalog.concat_ws('/', {}),
            pg_catalog.jsonb_build_object('table', {}::pg_catalog.text, 'change', '{change}', 'row', {}(t.*)))",
        target.table.oid.to_u32(),
        literal(topic),
        list(target.key.parts.iter().map(|key| part(key.column)), ", "),
        literal(&target.table.name),
        to_json((0..target.columns.len()).all(is_plain)),
    )
}

pub fn all(target: &Target, topic: Option<&str>) -> Events {
    let [insert, update, delete] =
        [Change::Insert, Change::Update, Change::Delete].map(|change| Some(emitting(target, topic?, change)));
    Events { insert, update, delete }
}
