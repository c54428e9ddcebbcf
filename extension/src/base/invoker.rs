//! The functions by which SQL switches between the owner's rights and the invoker's; see `sql/base/invoker.sql`.

use pgrx::pg_sys::TEXTARRAYOID;

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::catch::Ending;
use crate::pg::convert::FromSql;
use crate::pg::spi::{self, Access};
use crate::pg::{Value, roles, settings};

sql_function!("intake_caller", caller);
sql_function!("intake_invoker", invoker);
sql_function!("intake_query_as_invoker", query_as_invoker);
sql_function!("intake_execute_as_invoker", execute_as_invoker);

fn caller(_: &Call) -> Answer<'_> {
    Ok(Some(Value::role(roles::session_role()?)))
}

fn invoker(_: &Call) -> Answer<'_> {
    Ok(Some(Value::role(roles::invoker()?)))
}

fn query_as_invoker(call: &Call) -> Answer<'_> {
    let (sql, mut texts) = (call.required_text("query")?.to_owned(), Vec::new());
    let query = |spi: &spi::Spi| {
        let read = |row: &[Option<Value>]| {
            texts.extend(row[0].iter().flat_map(|&array| Vec::<Option<String>>::from_sql(array, &spi.memory)).flatten())
        };
        Ok(settings::neutral(|| {
            spi.prepare(sql, &[TEXTARRAYOID], Access::ByArguments).query(&[call.value("argument")], read)
        }))
    };
    roles::as_invoker(|_| settings::with(c"search_path", "pg_catalog, pg_temp", Ending::Undo, || spi::connect(query)))?;
    Ok(Some(call.memory.texts(&texts)))
}

fn execute_as_invoker(call: &Call) -> Answer<'_> {
    let (sql, arguments) = (call.required_text("statement")?.to_owned(), [call.value("first"), call.value("second")]);
    let execute = |spi: &spi::Spi| Ok(spi.prepare(sql, &[TEXTARRAYOID; 2], Access::ByArguments).run(&arguments));
    Ok(Some(roles::as_invoker(|_| spi::connect(execute))?.into()))
}
