//! Records of one call that share a key.

use std::collections::HashMap;

use crate::pg::error::{Error, Result, SqlState};
use crate::upsert::bad_record::BadRecord;
use crate::upsert::convert::rows::{Cell, Fate};
use crate::upsert::page::Page;
use crate::upsert::settings::OnKeyClash;

pub struct Distinct {
    /// One record for each key, in the order received.
    pub records: Vec<usize>,
    /// Maps a record to the earlier one with the same key, which is written instead if the later one proves bad.
    pub overridden: HashMap<usize, usize>,
    /// The records that were set aside for differing from another with their key.
    pub clashing: Vec<usize>,
}

pub fn resolve(page: &Page, rejects: &mut Vec<BadRecord>) -> Result<Distinct> {
    let Page { target, rows, settings, .. } = page;
    let hash = |record: usize| {
        let parts = rows.cells(record)[page.key_slots()].iter().enumerate();
        parts.fold(0, |hash: u64, (part, cell)| hash.rotate_left(21) ^ target.hash(part, cell.value()))
    };
    // The order only has to put equal keys side by side. Sorting by hash first avoids most key comparisons.
    let mut sorted: Vec<_> = rows.good.iter().map(|&record| (hash(record), record)).collect();
    let order =
        |left: &(u64, usize), right: &(u64, usize)| left.0.cmp(&right.0).then_with(|| page.key_order(left.1, right.1));
    sorted.sort_by(order);

    let mut distinct =
        Distinct { records: Vec::with_capacity(sorted.len()), overridden: HashMap::new(), clashing: Vec::new() };
    let mut clashes = Vec::new();
    for repeats in sorted.chunk_by(|left, right| order(left, right).is_eq()) {
        if let [(_, only)] = repeats {
            distinct.records.push(*only);
            continue;
        }
        let repeats: Vec<_> = repeats.iter().map(|&(_, record)| record).collect();
        // A tombstone (a record that deletes its key) is a later change to the row, so it does not count as a clash.
        let has_tombstone = || repeats.iter().any(|&record| rows.fates[record] == Fate::Delete);
        if settings.on_key_clash == OnKeyClash::Reject && !has_tombstone() {
            distinct.records.push(repeats[0]);
            clashes.extend(
                repeats[1..]
                    .iter()
                    .filter_map(|&repeat| Some((repeat, repeats[0], difference(page, repeats[0], repeat)?))),
            );
        } else {
            distinct.records.extend(repeats.last());
            distinct.overridden.extend(repeats.windows(2).map(|pair| (pair[1], pair[0])));
        }
    }
    distinct.records.sort_unstable();
    clashes.sort_unstable();
    for (record, first, column) in clashes {
        crate::pg::safe_point();
        distinct.clashing.push(record);
        let cause = Error::new(
            SqlState::UNIQUE_VIOLATION,
            format!("it has the key of the record at position {} but differs from it", first + 1),
        )
        .hint("The key may be too weak to tell the source's records apart.");
        let (value, column) = (page.inputs.quote(record, column), Some(target.name(column).to_owned()));
        BadRecord { record, column, value, cause }.set_aside(settings.on_bad_record, rejects)?;
    }
    Ok(distinct)
}

/// The first column in which two records differ.
fn difference(page: &Page, left: usize, right: usize) -> Option<usize> {
    let cells = page.rows.cells(left).iter().zip(page.rows.cells(right));
    let differs = |&(&column, (left, right)): &(&usize, (&Cell, &Cell))| {
        let described = &page.target.columns[column];
        // A repeat always has another position, and that is no difference in the record.
        described.source != crate::upsert::read::columns::Source::Ordinal
            && (left.is_absent() != right.is_absent() || !left.keeps(right.value()))
    };
    page.inputs.fed.iter().zip(cells).skip(page.target.key.parts.len()).find(differs).map(|(&column, _)| column)
}
