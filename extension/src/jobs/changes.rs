//! `emit_changes`: the statement that writes a row emits its event, so both see the same triggers and the same rollback.

use crate::upsert::statements::{list, quoted};
use crate::upsert::target::Target;

#[derive(Clone, Copy)]
pub enum Change {
    Insert,
    Update,
    Delete,
}

/// Reads the same whatever `standard_conforming_strings` is.
fn literal(text: &str) -> String {
    format!("E'{}'::pg_catalog.text", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The RETURNING clause of a statement that calls its table `t`; nothing if there is no topic.
pub fn returning(target: &Target, topic: Option<&str>, change: Change) -> String {
    let Some(topic) = topic else { return String::new() };
    let part = |column: usize| {
        format!("pg_catalog.to_jsonb(t.{}) OPERATOR(pg_catalog.#>>) '{{}}'", quoted(target.name(column)))
    };
    let change = match change {
        Change::Insert => "insert",
        Change::Update => "update",
        Change::Delete => "delete",
    };
    format!(
        " RETURNING intake.emit({}, pg_catalog.concat_ws('/', {}),
            pg_catalog.jsonb_build_object('table', {}, 'change', '{change}', 'row', pg_catalog.to_jsonb(t.*)))",
        literal(topic),
        list(target.key.parts.iter().map(|key| part(key.column)), ", "),
        literal(&target.table.name),
    )
}
