//! A session finds all that is due for a run at once, and keeps the ids in order. They are only candidates: each is looked
//! at again when it is claimed.

use std::cell::RefCell;
use std::collections::VecDeque;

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

pub fn put_first(run: i64, partitions: &[i64]) {
    with_queue(run, |queue| queue.extend(partitions.iter().rev()));
}

pub fn take(run: i64, most: usize) -> Vec<i64> {
    with_queue(run, |queue| queue.drain(queue.len().saturating_sub(most)..).rev().collect())
}
