//! The functions by which SQL switches between the owner's rights and the invoker's; see `sql/base/invoker.sql`.

use pgrx::pg_sys::TEXTARRAYOID;

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::catch::Ending;
use crate::pg::spi::{self, Access};
use crate::pg::{Value, give_way, roles, settings};

sql_function!("intake_caller", caller);
sql_function!("intake_invoker", invoker);
sql_function!("intake_as_owner", as_owner);
sql_function!("intake_query_as_invoker", query_as_invoker);
sql_function!("intake_execute_as_invoker", execute_as_invoker);

/// Every SQL step between two pages calls this, so it is a good place to offer the core to other processes.
fn caller(_: &Call) -> Answer<'_> {
    give_way::now_and_then();
    Ok(Some(Value::role(roles::session_role()?)))
}

fn invoker(_: &Call) -> Answer<'_> {
    Ok(Some(Value::role(roles::invoker()?)))
}

fn as_owner(call: &Call) -> Answer<'_> {
    give_way::now_and_then();
    Ok(call.forward_as_owner())
}

fn query_as_invoker(call: &Call) -> Answer<'_> {
    let (sql, mut texts) = (call.required_text(0, "query")?.to_owned(), Vec::new());
    let query = |spi: &spi::Spi| {
        let read = |row: &[Option<Value>]| texts.extend(row[0].into_iter().flat_map(Value::as_texts).flatten());
        Ok(settings::neutral(|| spi.prepare(sql, &[TEXTARRAYOID], Access::ByArguments).query(&[call.value(1)], read)))
    };
    roles::as_invoker(|_| settings::with(c"search_path", "pg_catalog, pg_temp", Ending::Undo, || spi::connect(query)))?;
    Ok(Some(call.memory.texts(&texts)))
}

fn execute_as_invoker(call: &Call) -> Answer<'_> {
    let (sql, arguments) = (call.required_text(0, "statement")?.to_owned(), [call.value(1), call.value(2)]);
    let execute = |spi: &spi::Spi| Ok(spi.prepare(sql, &[TEXTARRAYOID; 2], Access::ByArguments).run(&arguments));
    Ok(Some(roles::as_invoker(|_| spi::connect(execute))?.into()))
}
