//! Finds the records of one call that share a key.

use std::cmp::Ordering;

use super::rows::Rows;
use crate::upsert::target::Target;

/// Each group of good records with one key, in the order received.
pub fn find(target: &Target, rows: &Rows) -> Vec<Vec<usize>> {
    let key = |record: usize| rows.cells(record)[..target.key.parts.len()].iter().map(|cell| cell.value()).enumerate();
    let hash = |record| key(record).fold(0, |hash: u64, (part, value)| hash.rotate_left(21) ^ target.hash(part, value));
    let by_key = |left, right| {
        let mut orders = key(left).zip(key(right)).map(|((part, left), (_, right))| target.order(part, left, right));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    // The order only has to put equal keys side by side. Sorting by hash first avoids most key comparisons.
    let order = |left: &(u64, usize), right: &(u64, usize)| left.0.cmp(&right.0).then_with(|| by_key(left.1, right.1));
    let mut sorted = Vec::from_iter(rows.good.iter().map(|&record| (hash(record), record)));
    sorted.sort_by(order);
    let groups = sorted.chunk_by(|left, right| order(left, right).is_eq()).filter(|group| group.len() > 1);
    groups.map(|group| group.iter().map(|&(_, record)| record).collect()).collect()
}
