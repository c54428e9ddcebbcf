//! The type `intake._table_id`.

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{Oid, Value, table};

sql_function!("intake_read_table_id", read);

fn read(call: &Call) -> Answer<'_> {
    let name = call.required("name")?.as_c_str().to_string_lossy();
    // A table that is gone is spelled as a number or a dash, and that number may be another table's here.
    let is_gone = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let table = if is_gone { None } else { table::find(&name) };
    Ok(Some(Value::oid_as(table.unwrap_or(Oid::INVALID), call.signature.result)))
}
