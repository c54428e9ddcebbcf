//! What is evaluated for each row that is written: the events of `emit_changes`, and its `history`.

use super::history::Effect;
use super::target::Target;
use crate::pg::spi::Access;
use crate::pg::{Memory, Value, memory};

/// An expression on the written row `t` for each kind of change, if any.
#[derive(Default)]
pub struct Events {
    pub insert: Option<String>,
    pub update: Option<String>,
    pub delete: Option<String>,
}

/// Evaluates an event's expression for each written row, and keeps its version. Normally the expression goes into the
/// RETURNING clause. A statement on a spread table may run on another server, and a history needs the rows, so there it
/// returns whole rows, and the expression is evaluated on them afterwards.
pub struct Emitter<'a> {
    target: &'a Target<'a>,
    memory: &'a Memory,
    /// `None` if they are not returned.
    rows: Option<Vec<Value<'a>>>,
}

impl Emitter<'_> {
    /// Calls `write` with a RETURNING clause, which may be empty. `write` must append it to its statements, and pass
    /// each returned row to `note`.
    pub fn around<T>(
        target: &Target,
        expression: Option<&str>,
        effect: Effect,
        write: impl FnOnce(&str, &mut Emitter) -> T,
    ) -> T {
        let needs_rows = target.keeps_history() || expression.is_some() && target.spread.is_some();
        let returned = if needs_rows { Some("t.*") } else { expression };
        let clause = returned.map_or(String::new(), |returned| format!(" RETURNING {returned}"));
        memory::scratch(|memory| {
            let mut emitter = Emitter { target, memory, rows: needs_rows.then(Vec::new) };
            let result = target.limiting_waits(|| write(&clause, &mut emitter));
            if let Some(rows) = emitter.rows.filter(|rows| !rows.is_empty()) {
                let rows = memory.array(target.table.shape.oid(), rows);
                if let Some(expression) = expression {
                    let sql =
                        format!("SELECT {expression} FROM pg_catalog.unnest($1) t WHERE {}", target.follows_columns());
                    target.spi.prepare(sql, &[target.table.shape.array_oid()], Access::Any).run(&[Some(rows)]);
                }
                target.note_versions(rows, effect);
            }
            result
        })
    }

    pub fn note(&mut self, row: &[Option<Value>]) {
        if let Some(rows) = &mut self.rows {
            rows.push(self.target.whole_row(self.memory, row));
        }
    }
}
