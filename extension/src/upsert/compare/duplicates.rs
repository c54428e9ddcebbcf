//! Records of one call that share a key.

use std::collections::{HashMap, HashSet};

use crate::base::sql_text::list;
use crate::pg::error::{Error, Result, SqlState, excerpt};
use crate::upsert::bad_record::BadRecord;
use crate::upsert::convert::rows::{Cell, Fate};
use crate::upsert::page::Page;
use crate::upsert::settings::OnKeyClash;

#[derive(Default)]
pub struct Distinct {
    /// One record for each key, in the order received. Where repeats are merged, a deletion may come before it.
    pub records: Vec<usize>,
    /// Maps a record to the earlier one with the same key, which is written instead if the later one proves bad.
    pub overridden: HashMap<usize, usize>,
    /// The records that were set aside for differing from another with their key.
    pub clashing: Vec<usize>,
    /// Under `OnKeyClash::Fail`: what to say of one such record, which is still written.
    pub clash: Option<String>,
}

pub fn resolve(page: &Page, rejects: &mut Vec<BadRecord>) -> Result<Distinct> {
    let Page { target, rows, settings, .. } = page;
    let (mut distinct, mut clashes, mut left_out) = (Distinct::default(), Vec::new(), HashSet::new());
    for mut repeats in rows.repeats.iter().cloned() {
        // A tombstone (a record that deletes its key) is a later change to the row, so it does not count as a clash.
        let has_tombstone = repeats.iter().any(|&record| rows.fates[record] == Fate::Delete);
        let policy = if has_tombstone { OnKeyClash::Last } else { settings.on_key_clash };
        if policy == OnKeyClash::Fail && distinct.clash.is_none() {
            let clash = |&repeat: &usize| {
                let columns = Some(differences(page, repeats[0], repeat)).filter(|columns| !columns.is_empty());
                let list = || page.inputs.differing_list(repeats[0], repeat).map(String::from);
                Some(describe_by(page, repeat, &columns.map(|columns| names(page, &columns)).or_else(list)?))
            };
            distinct.clash = repeats[1..].iter().find_map(clash);
        } else if policy == OnKeyClash::Reject {
            let clash = |&repeat: &usize| Some((repeat, repeats[0], *differences(page, repeats[0], repeat).first()?));
            clashes.extend(repeats[1..].iter().filter_map(clash));
        }
        if policy == OnKeyClash::Reject {
            left_out.extend(repeats.split_off(1));
            continue;
        }
        // What is written after a deletion begins a new row, as it would in a later page.
        let deletion = repeats[..repeats.len() - 1].iter().rposition(|&record| rows.fates[record] == Fate::Delete);
        let is_revived = settings.merges_repeats && rows.fates[repeats[repeats.len() - 1]] == Fate::Write;
        page.arbiter.iter().for_each(|arbiter| arbiter.sort(page, &mut repeats));
        let (before, after) = repeats.split_at(deletion.filter(|_| is_revived).map_or(0, |deletion| deletion + 1));
        for of_one_row in [before, after] {
            left_out.extend(of_one_row.iter().rev().skip(1).copied());
            distinct.overridden.extend(of_one_row.windows(2).map(|pair| (pair[1], pair[0])));
        }
    }
    distinct.records = rows.good.iter().copied().filter(|record| !left_out.contains(record)).collect();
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
        BadRecord { record, column, value, cause }.set_aside(page.inputs, settings.on_bad_record, rejects)?;
    }
    Ok(distinct)
}

/// For a failure. `columns` are those in which the record differs from another with its key.
pub fn describe(page: &Page, record: usize, columns: &[usize]) -> String {
    describe_by(page, record, &names(page, columns))
}

fn names(page: &Page, columns: &[usize]) -> String {
    list(columns.iter().map(|&column| page.target.name(column).to_owned()), ", ")
}

fn describe_by(page: &Page, record: usize, differences: &str) -> String {
    format!(
        "records for {} share the key {} and differ in {}; give the table a key that tells them apart, or set \
         on_key_clash = \"last\"",
        page.target.table.name,
        page.inputs.quote_key(record),
        excerpt(differences)
    )
}

/// The columns in which two records differ.
fn differences(page: &Page, left: usize, right: usize) -> Vec<usize> {
    let cells = page.rows.cells(left).iter().zip(page.rows.cells(right));
    let differs = |&(&column, (left, right)): &(&usize, (&Cell, &Cell))| {
        let described = &page.target.columns[column];
        // A repeat always has another position, and that is no difference in the record.
        described.source != crate::upsert::read::columns::Source::Ordinal
            && (left.is_absent() != right.is_absent() || !left.keeps(right.value()))
    };
    page.inputs
        .fed
        .iter()
        .zip(cells)
        .skip(page.target.key.parts.len())
        .filter(differs)
        .map(|(&column, _)| column)
        .collect()
}
