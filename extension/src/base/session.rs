//! What SQL asks of the session and the library.

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::locks::{Key, Mode};
use crate::pg::{Value, holder, watchdog};

sql_function!("intake_version", version);
sql_function!("intake_watch_connection", watch_connection);
sql_function!("intake_safe_wait", safe_wait);

fn version(call: &Call) -> Answer<'_> {
    call.answer(&env!("CARGO_PKG_VERSION"))
}

fn watch_connection(call: &Call) -> Answer<'_> {
    holder::watch(Key::Pair(call.get("class"), call.get("key")), Mode::Exclusive);
    Ok(Some(Value::void()))
}

fn safe_wait(_: &Call) -> Answer<'_> {
    Ok(Some((watchdog::safe_wait().as_millis() as i64).into()))
}
