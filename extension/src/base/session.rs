//! What SQL asks of the session and the library.

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{Value, give_way, settings, watchdog};

sql_function!("intake_version", version);
sql_function!("intake_watch_connection", watch_connection);
sql_function!("intake_safe_wait", safe_wait);

fn version(call: &Call) -> Answer<'_> {
    call.answer(&env!("CARGO_PKG_VERSION"))
}

fn watch_connection(_: &Call) -> Answer<'_> {
    let limits = [
        (c"tcp_keepalives_idle", "15"),
        (c"tcp_keepalives_interval", "5"),
        (c"tcp_keepalives_count", "4"),
        (c"tcp_user_timeout", "35000"),
        (c"client_connection_check_interval", "1000"),
    ];
    limits.into_iter().for_each(|(name, value)| settings::set_for_good(name, value));
    give_way::note_collector();
    Ok(Some(Value::void()))
}

fn safe_wait(_: &Call) -> Answer<'_> {
    Ok(Some((watchdog::safe_wait().as_millis() as i64).into()))
}
