//! The history of rows whose label changes with their case.

use crate::jobs::output::Output;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::roles;
use crate::pg::spelling::Spelling;
use crate::upsert::history::Effect;

sql_function!("intake_note_relabelled", note_relabelled);

fn note_relabelled(call: &Call) -> Answer<'_> {
    let (output, spelled) = (Output::of(call)?, ["before", "after"].map(|name| call.get::<Vec<String>>(name)));
    roles::as_invoker(|_| {
        output.request("[]").describe(|_, _, target| {
            let (row_type, memory) = (target.table.shape.oid(), target.memory);
            let spelling = Spelling::new(memory, row_type);
            let [before, after] = spelled.map(|rows| memory.array(row_type, rows.iter().map(|row| spelling.read(row))));
            target.add_first_versions(before);
            target.note_versions(after, Effect::Writes);
            Ok(None)
        })
    })
}
