//! What the end of a pass amounts to. Nothing is concluded from silence, or from a list that moved while it was read.

use serde::{Deserialize, Serialize};

use super::readings::{Earlier, Reading, Readings};
use crate::jobs::output::OWN;
use crate::jobs::since::mark::{self, Mark, Seen};

/// Fewer records than this may all be bad by chance.
const FEWEST_TO_FAIL: u64 = 10;

/// What the database knows beside the evidence of the pages.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// The distinct keys of this reading. A record with no known key counts as one.
    pub keys: u64,
    /// Those of both readings together, if there was an earlier one.
    pub pooled_keys: u64,
    /// The outputs that are replaced.
    pub replaced: Vec<String>,
    /// It is a window that had settled when the pass began.
    pub is_past: bool,
    /// Once complete, it is not read again in the ordinary way.
    pub is_read_once: bool,
    /// The keys of the pass before, if that ended on weak evidence.
    pub weak_keys: Option<u64>,
    pub mark: Option<Mark>,
    /// It asked only for what had changed since the mark.
    pub is_partial: bool,
    /// The keys of a second reading that the first lacked, and that had not changed since it began.
    pub missed_keys: u64,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fail(String),
    /// In the same run, starting from these.
    ReadAgain(Readings),
    Complete(Completion),
}

/// It is stored while rows are deleted, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Completion {
    pub is_final: bool,
    /// It is to be read in the next run.
    pub is_due_again: bool,
    /// The numbers that did not agree.
    pub unsteady: Option<String>,
    pub weak_keys: Option<u64>,
    pub replacements: Vec<Replacement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<Mark>,
    /// It has seen all that the source has, so that a file of the same edition need not be read again.
    pub is_whole: bool,
    /// Why it did less than it might have, for the run's reason.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub name: String,
    pub shape: String,
    pub is_weak: bool,
}

pub fn judge(readings: Readings, ending: &Ending) -> Verdict {
    let Readings { reading, earlier, began } = &readings;
    if let Some(reason) = without_keys(reading) {
        return Verdict::Fail(reason);
    }
    // A table for which no page gave a list is not replaced, since nothing is known about it.
    let replaced: Vec<_> = ending.replaced.iter().filter(|name| reading.lists.contains_key(*name)).collect();
    let shape = |name: &str| {
        let own = reading.lists[name].shape.as_ref()?;
        earlier
            .iter()
            .filter_map(|earlier| earlier.reading.lists.get(name))
            .all(|list| list.shape.as_ref() == Some(own))
            .then_some(own)
    };
    if replaced.iter().any(|name| shape(name).is_none()) {
        return Verdict::ReadAgain(Readings::default());
    }

    // A second reading with no total cannot vouch for the first.
    let uncleared = earlier.as_ref().filter(|_| reading.totals.is_none());
    let (judged, keys) = uncleared.map_or((reading, ending.keys), |earlier| (&earlier.reading, earlier.keys));
    let unsteady = unsteadiness(judged, keys);
    let is_steady = unsteady.is_none();
    if let Some(unsteady) = unsteady.or_else(|| began.and(shifting(reading, ending.keys))) {
        let would_act = ending.is_past || ending.is_read_once || !replaced.is_empty() || began.is_some();
        match earlier {
            None if would_act => {
                let earlier = Some(Earlier { reading: readings.reading, keys: ending.keys });
                return Verdict::ReadAgain(Readings { earlier, began: readings.began, ..Readings::default() });
            }
            Some(earlier) if are_whole_together(earlier, reading, ending) => {}
            Some(_) if is_steady && has_missed_nothing(reading, ending) => {}
            _ => {
                let pooled = earlier.as_ref().map(|_| format!(", and two readings together {}", ending.pooled_keys));
                let unsteady = unsteady + &pooled.unwrap_or_default();
                let note = Some(format!("was unsteady: {unsteady}"));
                return Verdict::Complete(Completion {
                    is_due_again: would_act,
                    unsteady: Some(unsteady),
                    note,
                    ..Completion::default()
                });
            }
        }
    }

    let is_counted = reading.totals.is_some_and(|totals| reading.records() >= totals.latest);
    let own = reading.lists.get(OWN).filter(|_| !is_counted);
    let is_weak = own.is_some_and(|own| own.is_weak);
    // An error message that was taken for a record says no more than silence does.
    let has_no_key = own.is_some_and(|own| own.records > 0 && own.unreadable == own.records);
    let mut completion = Completion { is_final: ending.is_past, ..Completion::default() };
    if (is_weak || has_no_key) && (ending.is_past || ending.is_read_once) && ending.weak_keys != Some(ending.keys) {
        let when = if ending.is_past { "before it is final" } else { "in the next run" };
        let why = if is_weak { "a reply had no list" } else { "no record had a readable key" };
        let note = Some(format!("is read again {when}, because {why}"));
        completion = Completion { is_due_again: true, weak_keys: Some(ending.keys), note, ..Completion::default() };
    }
    completion.is_whole = !completion.is_due_again && !has_no_key;
    if let Some(began) = *began {
        let (extent, pages, is_partial) = (reading.extent, reading.pages, ending.is_partial);
        completion.mark = mark::advance(ending.mark, Seen { extent, began, pages, is_weak, is_partial });
    }
    for name in replaced {
        let readings = earlier.iter().map(|earlier| &earlier.reading).chain([reading]);
        // A record with no readable key could be any of the stored rows, so none may be deleted.
        if readings.filter_map(|reading| reading.lists.get(name)).any(|list| list.unreadable > 0) {
            completion.note = Some("has a rejected record with no readable key, so nothing was deleted for it".into());
            continue;
        }
        let is_weak = is_weak || name != OWN && reading.lists[name].is_weak;
        completion.replacements.extend(shape(name).map(|shape| Replacement {
            name: name.clone(),
            shape: shape.clone(),
            is_weak,
        }));
    }
    Verdict::Complete(completion)
}

fn without_keys(reading: &Reading) -> Option<String> {
    let (name, list) =
        reading.lists.iter().find(|(_, list)| list.records >= FEWEST_TO_FAIL && list.unreadable == list.records)?;
    let place = if name == OWN { String::new() } else { format!(" for \"{name}\"") };
    Some(format!("none of its {} records{place} has a readable key; see intake.rejects", list.records))
}

/// `None` if the reading is steady. With no total, nothing can show that it is not.
fn unsteadiness(reading: &Reading, keys: u64) -> Option<String> {
    let totals = reading.totals?;
    if totals.has_fallen() {
        let how = if totals.risen == 0 { "fell" } else { "rose and fell" };
        return Some(format!(
            "its total {how} from {} to {}, and it listed {keys} distinct keys",
            totals.first, totals.latest
        ));
    }
    (keys < totals.smallest).then(|| format!("its total is {}, and it listed {keys} distinct keys", totals.smallest))
}

/// A record that changes can move to a later page and pull another onto one that was already read, while an arrival
/// makes up the count. The record that was passed over would stay below the mark, and never be read. The sign of this
/// is a repeated key.
fn shifting(reading: &Reading, keys: u64) -> Option<String> {
    let repeats = reading.records().saturating_sub(keys);
    let old_keys = reading.extent.filter(|extent| extent.is_time).map(|extent| keys.saturating_sub(extent.late));
    let is_counted = reading.totals.is_some_and(|totals| keys >= totals.latest || old_keys >= Some(totals.first));
    (reading.pages > 1 && repeats > 0 && !is_counted).then(|| {
        format!("its list moved between pages, and it listed {keys} distinct keys in {} records", reading.records())
    })
}

/// For a second reading of a list that keeps moving.
fn has_missed_nothing(later: &Reading, ending: &Ending) -> bool {
    ending.missed_keys == 0 && later.totals.is_none_or(|totals| ending.pooled_keys >= totals.first)
}

/// For two readings that are each unsteady.
fn are_whole_together(earlier: &Earlier, later: &Reading, ending: &Ending) -> bool {
    let (Some(first), Some(second)) = (earlier.reading.totals, later.totals) else { return false };
    // The pool also has keys that have left since, so it must reach all that the source ever counted.
    let ever_counted = first.first + first.risen + second.first.saturating_sub(first.latest) + second.risen;
    // A list that ends short of its total has repeated nothing, and one that lacks more than before has moved.
    let counts_repeats = ending.pooled_keys <= earlier.keys
        && !(first.has_fallen() || second.has_fallen())
        && later.records() >= second.smallest
        && !later.ends_in_silence
        && second.smallest.saturating_sub(ending.keys) <= first.smallest.saturating_sub(earlier.keys);
    // A pool larger than `ever_counted` means that some records arrived as others left, which the total did not show.
    // Their keys could make up for one that was missed.
    let has_hidden_arrivals = second.has_fallen() && ending.pooled_keys > ever_counted;
    // The second reading is whole by itself. Its total may fall only because it counts the records still to come.
    let has_all_alone = ending.keys == second.first + second.risen && ending.pooled_keys == ending.keys;
    ending.pooled_keys >= ever_counted && !has_hidden_arrivals || counts_repeats || has_all_alone
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::readings::{List, Page};
    use super::*;

    const PAGE: usize = 5;

    /// Reads `source` by page numbers, and lets `change` at it between the pages. Gives the keys that were seen.
    fn read(pass: &mut Readings, source: &mut Vec<u32>, mut change: impl FnMut(&mut Vec<u32>)) -> BTreeSet<u32> {
        let mut seen = BTreeSet::new();
        for start in (0..).step_by(PAGE) {
            let keys: Vec<_> = source.iter().copied().skip(start).take(PAGE).collect();
            let list = List { records: keys.len() as u64, shape: Some("id".into()), ..List::default() };
            pass.reading.add(Page {
                total: Some(source.len() as u64),
                lists: [(OWN.into(), list)].into(),
                ..Page::default()
            });
            seen.extend(keys);
            if start + PAGE >= source.len() {
                break;
            }
            change(source);
        }
        seen
    }

    /// The keys that a pass acts on, if it does, and those of each reading.
    fn settle(
        source: &mut Vec<u32>,
        mut change: impl FnMut(&mut Vec<u32>),
    ) -> (Option<BTreeSet<u32>>, Vec<BTreeSet<u32>>) {
        let (mut pass, mut readings) = (Readings::default(), Vec::new());
        loop {
            readings.push(read(&mut pass, source, &mut change));
            let pool: BTreeSet<_> = readings.iter().flatten().copied().collect();
            let (keys, pooled_keys) = (readings.last().unwrap().len() as u64, pool.len() as u64);
            match judge(
                pass,
                &Ending { keys, pooled_keys, replaced: vec![OWN.into()], is_past: true, ..Ending::default() },
            ) {
                Verdict::ReadAgain(next) if readings.len() == 1 => pass = next,
                Verdict::Complete(done) => {
                    assert_eq!(
                        [!done.replacements.is_empty(), !done.is_due_again, done.unsteady.is_none()],
                        [done.is_final; 3]
                    );
                    return (done.is_final.then_some(pool), readings);
                }
                other => panic!("{other:?}"),
            }
        }
    }

    #[test]
    fn a_list_that_shrinks_or_is_shuffled_is_acted_on_only_when_all_of_it_was_seen() {
        let (mut random, mut acted, mut refused) = (fastrand::Rng::with_seed(42), 0, 0);
        for round in 0..4000 {
            let mut source: Vec<u32> = (0..random.u32(20..60)).collect();
            let (pool, readings) = settle(&mut source, |source| match (round % 2, random.u8(..4)) {
                (0, 0) => drop(source.remove(random.usize(..source.len()))),
                (1, 0) => random.shuffle(source),
                _ => {}
            });
            // Two readings that miss the very same keys look like a source that counts its repeats.
            let is_undetectable = round % 2 == 1 && readings.len() == 2 && readings[0] == readings[1];
            match pool {
                Some(pool) => {
                    assert!(is_undetectable || source.iter().all(|key| pool.contains(key)), "round {round}");
                    acted += usize::from(readings.len() == 2);
                }
                None => refused += 1,
            }
        }
        assert!(acted > 300 && refused > 300, "{acted} {refused}");
    }

    #[test]
    fn a_list_that_only_grows_is_read_once_and_one_that_counts_its_repeats_twice() {
        let mut random = fastrand::Rng::with_seed(43);
        for _ in 0..1000 {
            let mut source: Vec<u32> = (0..random.u32(1..60)).collect();
            let grow = |source: &mut Vec<u32>| source.insert(random.usize(..=source.len()), source.len() as u32);
            assert!(matches!(settle(&mut source, grow), (Some(_), readings) if readings.len() == 1));
            source.insert(random.usize(..source.len()), 0);
            assert!(matches!(settle(&mut source, |_| {}), (Some(_), readings) if readings.len() == 2));
        }
    }
}
