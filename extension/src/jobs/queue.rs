//! The partitions that this session has found due, in order; see `sql/jobs/lots.sql`.

use std::cell::RefCell;
use std::collections::VecDeque;

use pgrx::pg_sys::INT8OID;

use crate::pg::Value;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::reserve;

sql_function!("intake_queue_first", queue_first);
sql_function!("intake_dequeue", dequeue);

/// How many runs' queues a session keeps. Dropping one is harmless, since its partitions are then searched for again.
const MOST_RUNS: usize = 8;

thread_local! {
    /// By run, the latest used first. Each has its next partition last.
    static QUEUES: RefCell<VecDeque<(i64, Vec<i64>)>> = RefCell::default();
}

fn with_queue<T>(run: i64, work: impl FnOnce(&mut Vec<i64>) -> T) -> T {
    QUEUES.with_borrow_mut(|queues| {
        let kept = queues.iter().position(|(known, _)| *known == run).and_then(|place| queues.remove(place));
        let (_, mut queue) = kept.unwrap_or_default();
        let result = work(&mut queue);
        if !queue.is_empty() {
            queues.truncate(MOST_RUNS - 1);
            queues.push_front((run, queue));
        }
        result
    })
}

fn queue_first(call: &Call) -> Answer<'_> {
    let partitions = call.required(1, "partitions")?;
    reserve::add(partitions.size() * 4);
    let partitions = partitions.as_i64s();
    with_queue(call.required(0, "run")?.as_i64(), |queue| queue.extend(partitions.into_iter().rev()));
    Ok(Some(Value::void()))
}

fn dequeue(call: &Call) -> Answer<'_> {
    let (run, most) = (call.required(0, "run")?.as_i64(), call.required(1, "at_most")?.as_i32() as usize);
    let taken = with_queue(run, |queue| queue.split_off(queue.len().saturating_sub(most)));
    Ok(Some(call.memory.array(INT8OID, taken.into_iter().rev().map(Value::from))))
}
