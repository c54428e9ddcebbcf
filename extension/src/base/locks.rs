//! `intake._lock_holders`.

use pgrx::pg_sys::{BOOLOID, INT4OID, INT8OID};

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::locks;

sql_function!("intake_lock_holders", lock_holders);

fn lock_holders(call: &Call) -> Answer<'_> {
    let is_pair = call.required(0, "is_pair")?.as_bool();
    let (bits, mask) = (call.required(1, "bits")?.as_i64(), call.required(2, "mask")?.as_i64());
    let (mut held, mut waiters) = (Vec::new(), Vec::new());
    locks::each(|lock| {
        waiters.extend(lock.is_awaited.then_some(lock.pid));
        let wanted = lock.advisory.filter(|it| lock.is_held && it.is_pair == is_pair && it.key & mask == bits);
        held.extend(wanted.map(|advisory| (lock.pid, advisory)));
    });
    let memory = &call.memory;
    Ok(Some(call.row(&[
        ("pids", Some(memory.array(INT4OID, held.iter().map(|(pid, _)| (*pid).into())))),
        ("keys", Some(memory.array(INT8OID, held.iter().map(|(_, lock)| lock.key.into())))),
        ("are_here", Some(memory.array(BOOLOID, held.iter().map(|(_, lock)| lock.is_in_this_database.into())))),
        ("waiters", Some(memory.array(INT4OID, waiters.into_iter().map(Into::into)))),
    ])))
}
