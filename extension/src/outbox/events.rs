//! `intake.emit`, and what a claim has to know about the events that it cannot see.

use pgrx::pg_sys;

use super::{TOPIC, is_topic};
use crate::base::access::Level;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::catch::Ending;
use crate::pg::error::{Error, Result};
use crate::pg::own_table::{self, Gate, OwnTable};
use crate::pg::spi::{self, Access};
use crate::pg::{Oid, Value, clock, settings};

sql_function!("intake_emit", emit);
sql_function!("intake_ids_are_stored", ids_are_stored);
sql_function!("intake_may_have_event", may_have_event);
sql_function!("intake_payload_size", payload_size);

/// The sequence of 0.1.0, which every schema has.
fn first_sequence() -> Oid {
    own_table::find(c"_event_id_seq").unwrap_or_default()
}

/// A lock that an emitter holds from taking an id until its row is written.
fn gate() -> Gate {
    Gate(first_sequence())
}

/// Runs a statement as the table's owner, and gives its `bigint`.
fn run(events: &OwnTable, sql: &str, arguments: &[(Oid, Option<Value>)]) -> Result<i64> {
    let (types, values): (Vec<_>, Vec<_>) = arguments.iter().copied().unzip();
    let mut result = 0;
    let read = |row: &[Option<Value>]| result = row[0].map_or(0, Value::as_i64);
    let query = || spi::connect(|spi| Ok(spi.prepare(sql.into(), &types, Access::Any).query(&values, read)));
    events.owner().act(|| settings::with(c"search_path", "pg_catalog, pg_temp", Ending::Undo, query))?;
    Ok(result)
}

/// See `sql/outbox/events.sql` for why an id is never less than the time at which the server started.
fn next_id(events: &OwnTable) -> Result<i64> {
    let Some(sequence) = own_table::find(c"_event_ids") else { return Ok(own_table::next_value(first_sequence())) };
    let (id, least) = (own_table::next_value(sequence), clock::server_start());
    if id >= least {
        return Ok(id);
    }
    run(events, "SELECT intake._later_event_id($1, $2)", &[id, least].map(|id| (pg_sys::INT8OID, Some(id.into()))))
}

fn emit(call: &Call) -> Answer<'_> {
    Level::Emitter.require(call)?;
    if !is_topic(call.required_text("topic")?) {
        return Err(Error::invalid("invalid topic").hint(format!("Give {TOPIC}.")));
    }
    let store = |events: &OwnTable| {
        let id = next_id(events)?;
        let row = [
            (pg_sys::INT8OID, Some(id.into())),
            (pg_sys::TIMESTAMPTZOID, Some(Value::timestamptz(clock::now()))),
            (pg_sys::TEXTOID, call.value("topic")),
            (pg_sys::TEXTOID, call.value("key")),
            (pg_sys::JSONBOID, call.value("payload")),
        ];
        // While pg_repack copies the table, it learns of new rows by a trigger.
        if !events.insert(&call.memory, &row.map(|(_, value)| value)) {
            run(events, "INSERT INTO intake._event VALUES ($1, $2, $3, $4, $5)", &row)?;
        }
        Ok(Some(id.into()))
    };
    // The table is locked and the transaction has an id first, so whoever sees the sequence move can see who moved it.
    own_table::open(c"_event", |events| gate().pass(|| store(events)))
}

fn ids_are_stored(_: &Call) -> Answer<'_> {
    Ok(Some(gate().is_clear().into()))
}

fn may_have_event(call: &Call) -> Answer<'_> {
    let ids = call.required("first")?.as_i64()..call.required("past")?.as_i64();
    Ok(Some(own_table::open(c"_event", |events| events.may_have(ids)).into()))
}

fn payload_size(call: &Call) -> Answer<'_> {
    Ok(Some(call.value("payload").map_or(0, Value::size).into()))
}
