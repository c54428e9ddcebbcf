//! `intake.emit`, and what a claim has to know about the events that it cannot see.

use super::{TOPIC, is_topic};
use crate::base::access::Level;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::Named;
use crate::pg::error::Error;
use crate::pg::own_table::{self, OwnTable, Purpose};
use crate::pg::sequence::{Gate, next_value};
use crate::pg::{Oid, Value, clock, locks, roles, routine};

sql_function!("intake_emit", emit);
sql_function!("intake_emit_change", emit_change);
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

/// See `sql/outbox/events.sql` for why an id is never less than the time at which the server started.
fn next_id() -> i64 {
    let Some(sequence) = own_table::find(c"_event_ids") else { return next_value(first_sequence()) };
    let (id, least) = (next_value(sequence), clock::server_start());
    if id >= least { id } else { routine::call("_later_event_id", &[("id", &id), ("least_id", &least)]) }
}

fn emit(call: &Call) -> Answer<'_> {
    store(call, &[])
}

fn emit_change(call: &Call) -> Answer<'_> {
    store(call, &[("target", &call.value("target")), ("writer", &roles::name(roles::viewer()))])
}

fn store<'c>(call: &'c Call, origin: &Named) -> Answer<'c> {
    Level::Emitter.require(call)?;
    if !is_topic(call.required_text("topic")?) {
        return Err(Error::invalid("invalid topic").hint(format!("Give {TOPIC}.")));
    }
    let store = |events: &OwnTable| {
        // The table is locked and the transaction has an id first, so whoever sees the sequence move can see who moved it.
        locks::take_transaction_id();
        gate().pass(|| {
            let (id, now) = (next_id(), Value::timestamptz(clock::now()));
            let [topic, key, payload] = ["topic", "key", "payload"].map(|name| call.value(name));
            let event: &Named =
                &[("id", &id), ("emitted_at", &now), ("topic", &topic), ("key", &key), ("payload", &payload)];
            events.insert(&[event, origin].concat());
            id
        })
    };
    Ok(Some(call.owner().act(|| own_table::open(c"_event", Purpose::Write, store)).into()))
}

fn ids_are_stored(_: &Call) -> Answer<'_> {
    Ok(Some(gate().is_clear().into()))
}

fn may_have_event(call: &Call) -> Answer<'_> {
    let ids = call.get("first")..call.get("past");
    Ok(Some(own_table::open(c"_event", Purpose::Read, |events| events.may_have(c"_event_pkey", ids)).into()))
}

fn payload_size(call: &Call) -> Answer<'_> {
    Ok(Some(call.value("payload").map_or(0, Value::size).into()))
}
