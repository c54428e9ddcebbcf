//! What is evaluated for each row that is written: the events of `emit_changes`.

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

/// Evaluates an event's expression for each written row. Normally the expression goes into the RETURNING clause. A
/// statement on a spread table may run on another server, so it returns whole rows, and the expression is evaluated on
/// them locally afterwards.
pub struct Emitter<'a> {
    target: &'a Target<'a>,
    expression: Option<&'a str>,
    memory: &'a Memory,
    rows: Vec<Value<'a>>,
}

impl Emitter<'_> {
    /// Calls `write` with a RETURNING clause, which may be empty. `write` must append it to its statements, and pass
    /// each returned row to `note`.
    pub fn around<T>(target: &Target, expression: Option<&str>, write: impl FnOnce(&str, &mut Emitter) -> T) -> T {
        let returned = expression.map(|expression| if target.spread.is_some() { "t.*" } else { expression });
        let clause = returned.map_or(String::new(), |returned| format!(" RETURNING {returned}"));
        memory::scratch(|memory| {
            let expression = expression.filter(|_| target.spread.is_some());
            let mut emitter = Emitter { target, expression, memory, rows: Vec::new() };
            let result = target.limiting_waits(|| write(&clause, &mut emitter));
            emitter.finish();
            result
        })
    }

    pub fn note(&mut self, row: &[Option<Value>]) {
        if self.expression.is_some() {
            let shape = &self.target.table.shape;
            let attributes = shape.attributes.iter().map(|attribute| attribute.index);
            self.rows.push(shape.row(self.memory, attributes.zip(row.iter().copied())));
        }
    }

    fn finish(self) {
        let Some(expression) = self.expression.filter(|_| !self.rows.is_empty()) else { return };
        let (target, shape) = (self.target, &self.target.table.shape);
        let sql = format!("SELECT {expression} FROM pg_catalog.unnest($1) t WHERE {}", target.follows_columns());
        let rows = self.memory.array(shape.oid(), self.rows);
        target.spi.prepare(sql, &[shape.array_oid()], Access::Any).run(&[Some(rows)]);
    }
}
