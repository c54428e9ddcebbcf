//! The batch size that this session has learned for each table, until a transaction stores it.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{Oid, Value};
use crate::upsert::settings::Batching;
use crate::upsert::write::batch_size::BatchSize;

sql_function!("intake_take_batch_size", take_batch_size);

thread_local! {
    static LEARNED: RefCell<HashMap<Oid, i32>> = RefCell::default();
}

/// Keeps what `work` learns, even if it fails. `stored` is the size that the job has.
pub fn learning<T>(table: Oid, limits: Batching, stored: Option<i32>, work: impl FnOnce(&mut BatchSize) -> T) -> T {
    let learned = LEARNED.with_borrow(|learned| learned.get(&table).copied()).or(stored);
    let mut size = BatchSize::new(limits, learned.map(|size| size as usize));
    let result = work(&mut size);
    LEARNED.with_borrow_mut(|learned| learned.insert(table, size.get() as i32));
    result
}

/// Whether a size has been learned that is still to be stored.
pub fn has_news(table: Oid, stored: Option<i32>) -> bool {
    LEARNED.with_borrow_mut(|learned| {
        learned.retain(|&known, size| (known, Some(*size)) != (table, stored));
        learned.contains_key(&table)
    })
}

fn take_batch_size(call: &Call) -> Answer<'_> {
    let table = call.get("target");
    Ok(LEARNED.with_borrow_mut(|learned| learned.remove(&table)).map(Value::from))
}
