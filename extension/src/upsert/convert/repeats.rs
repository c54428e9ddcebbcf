//! Finds the records of one call that share a key.

use std::cmp::Ordering;

use super::rows::Rows;
use crate::pg::Value;
use crate::upsert::target::Target;

/// Keys that the index holds equal tie.
pub fn key_order(target: &Target, rows: &Rows, left: usize, right: usize) -> Ordering {
    order_against(target, rows, left, |part| rows.cells(right)[part].value())
}

/// Likewise, against the key whose parts `other` gives.
pub fn order_against<'v>(
    target: &Target,
    rows: &Rows,
    record: usize,
    other: impl Fn(usize) -> Option<Value<'v>>,
) -> Ordering {
    let mut orders =
        (0..target.key.parts.len()).map(|part| target.order(part, rows.cells(record)[part].value(), other(part)));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Each group of good records with one key, in the order received.
pub fn find(target: &Target, rows: &Rows) -> Vec<Vec<usize>> {
    let hash = |record: usize| {
        let parts = rows.cells(record)[..target.key.parts.len()].iter().enumerate();
        parts.fold(0, |hash: u64, (part, cell)| hash.rotate_left(21) ^ target.hash(part, cell.value()))
    };
    // The order only has to put equal keys side by side. Sorting by hash first avoids most key comparisons.
    let order = |left: &(u64, usize), right: &(u64, usize)| {
        left.0.cmp(&right.0).then_with(|| key_order(target, rows, left.1, right.1))
    };
    let mut sorted = Vec::from_iter(rows.good.iter().map(|&record| (hash(record), record)));
    sorted.sort_by(order);
    let groups = sorted.chunk_by(|left, right| order(left, right).is_eq()).filter(|group| group.len() > 1);
    groups.map(|group| group.iter().map(|&(_, record)| record).collect()).collect()
}
