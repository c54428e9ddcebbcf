//! How often the earlier pages of a pass have had each record, so that `"$digest"` can number equal ones. The pass stores
//! that among its listings, and the session keeps count so that a page reads only what is new.
//!
//! A feed goes on from what is stored, but for the rows that are unsettled: those that it has brought since its mark last
//! moved, and brings again if a pass starts over.

use std::cell::RefCell;
use std::collections::HashMap;

use super::digests::Digests;
use super::output::Output;
use super::passes::pass::Pass;
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::routine;
use crate::pg::row::sql_row;
use crate::upsert::read::segments::{Earlier, Occurrences};

const MOST_KEPT: usize = 256;

sql_row! {
    struct Listed {
        /// The listing that was last counted is still there.
        goes_on: bool,
        last_id: i64,
        digests: Digests,
    }
}

/// A partition, an output, and whether the reading is a second one.
type Reading = (i64, String, bool);

thread_local! {
    /// With the last listing that was counted.
    static COUNTED: RefCell<HashMap<Reading, (i64, Occurrences)>> = RefCell::default();
}

/// The name under which an output's contents are listed. No output's own name has a line break.
pub fn listed_as(output: &str) -> String {
    format!("{output}\n$digest")
}

/// Likewise. `_forget_listings` spares these.
pub fn unsettled_as(output: &str) -> String {
    format!("{output}\n$unsettled")
}

/// With `is_feed`, a pass from a mark has no record that an earlier whole one had.
pub fn earlier(pass: &Pass, output: &Output, before: usize, is_feed: bool) -> Result<Earlier> {
    if !output.columns.as_ref().is_some_and(|rules| rules.contains("\"$digest\"")) {
        return Ok(Earlier::default());
    } else if is_feed && output.settings.shaping.delete_when.is_some() {
        return Err(Error::invalid("under since.next, a deletion cannot say which \"$digest\" it means")
            .hint("Give the table the key by which the source names what it deletes, or leave out delete_when."));
    }
    let listed = (before > 0).then(|| counted((pass.id, listed_as(&output.name), pass.is_second_reading())));
    let unsettled = (is_feed && pass.is_incremental()).then(|| counted((pass.id, unsettled_as(&output.name), false)));
    Ok(Earlier { list: 0, listed: listed.transpose()?, unsettled: unsettled.transpose()? })
}

fn counted(key: Reading) -> Result<Occurrences> {
    let (after, counts) = COUNTED.with_borrow_mut(|counted| counted.remove(&key)).unwrap_or_default();
    let Listed { goes_on, last_id, digests } = routine::call(
        "_listed_after",
        &[("partition_id", &key.0), ("output", &key.1), ("is_rereading", &key.2), ("after", &after)],
    );
    let counts = if goes_on { counts } else { Occurrences::default() };
    counts.borrow_mut().try_reserve(digests.0.len()).map_err(|_| {
        Error::new(SqlState::OUT_OF_MEMORY, "out of memory for the digests of a pass")
            .hint("Cut the job into more partitions.")
    })?;
    digests.0.into_iter().for_each(|content| *counts.borrow_mut().entry(content).or_default() += 1);
    COUNTED.with_borrow_mut(|counted| {
        if counted.len() >= MOST_KEPT {
            counted.clear();
        }
        counted.insert(key, (last_id, counts.clone()));
    });
    Ok(counts)
}

/// Frees what is kept for a partition whose listings are gone.
pub fn forget(partition: i64) {
    COUNTED.with_borrow_mut(|counted| counted.retain(|key, _| key.0 != partition));
}
