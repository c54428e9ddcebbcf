//! Tests that run inside a server, for the safe faces in `extension/src/pg`. `run.sql` calls them.

macro_rules! named {
    ($($test:ident),+ $(,)?) => { &[$((stringify!($test), $test)),+] };
}

mod catch;
mod spi;
mod values;
mod watchdog;

use pgrx::pg_sys;

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::Result;
use crate::pg::spi::{Access, connect};

sql_function!("intake_list_tests", list_tests);
sql_function!("intake_run_test", run_test);

type Test = (&'static str, fn());

fn all() -> Vec<Test> {
    [catch::TESTS, spi::TESTS, values::TESTS, watchdog::TESTS].concat()
}

fn list_tests(call: &Call) -> Answer<'_> {
    Ok(Some(call.memory.array(pg_sys::TEXTOID, all().iter().map(|(name, _)| call.memory.text(name)))))
}

fn run_test(call: &Call) -> Answer<'_> {
    let wanted = call.required_text("name")?;
    let (_, test) = all().into_iter().find(|(name, _)| *name == wanted).expect("it is among those listed");
    test();
    Ok(Some(call.memory.text(&format!("test {wanted} ... ok"))))
}

/// Runs a statement and counts its rows.
fn run(sql: &str) -> Result<usize> {
    connect(|spi| Ok(spi.prepare(sql.into(), &[], Access::Any).run(&[])))
}
