//! What the end of a reading amounts to. It is whole only if nothing speaks against that.

use std::collections::BTreeSet;

use super::completion::{Completion, Replacement, Witness};
use super::findings::{Kind, Objection};
use super::readings::{Reading, Readings};
use crate::jobs::output::OWN;
use crate::jobs::since::mark::{self, Mark, Seen};

/// Fewer records than this may all be bad by chance.
const FEWEST_TO_FAIL: u64 = 10;

/// What the database knows beside the evidence of the pages.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// The distinct keys of this reading. A record with no known key counts as one.
    pub keys: u64,
    /// It is the same for the same keys.
    pub fingerprint: u64,
    /// The one that the pass before left for a later reading to agree with.
    pub last_fingerprint: Option<u64>,
    /// The keys of a second reading that the first lacked, and should have had.
    pub missed_keys: u64,
    pub is_one_reply: bool,
    /// The places at which the job has ever found something.
    pub found: BTreeSet<String>,
    /// The outputs that are replaced.
    pub replaced: Vec<String>,
    /// It is a window that had settled when the pass began.
    pub is_past: bool,
    /// Once complete, it is not read again in the ordinary way.
    pub is_read_once: bool,
    pub mark: Option<Mark>,
    /// It asked only for what had changed since the mark.
    pub is_incremental: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fail(Objection),
    /// In the same run, starting from these.
    ReadAgain(Box<Readings>),
    Complete(Completion),
}

pub fn judge(readings: Readings, ending: &Ending) -> Verdict {
    let (reading, earlier) = (&readings.reading, readings.earlier.as_ref());
    if let Some(objection) = reading.findings.failure().or_else(|| without_keys(reading)) {
        return Verdict::Fail(objection);
    }
    let has_no_list = reading.lists.get(OWN).is_some_and(|own| own.has_no_list && !reading.has_reached_total());
    let Some(replacements) = replacements(&readings, ending, has_no_list) else {
        return Verdict::ReadAgain(Box::default());
    };

    let totals = reading.totals.or(earlier.and_then(|earlier| earlier.reading.totals));
    let total = totals.filter(|_| !reading.is_cut_off).map_or(0, |it| it.smallest);
    let fingerprint = (reading.records() >= total && !reading.ends_in_silence).then_some(ending.fingerprint);
    let is_short = ending.keys < total;
    if is_short {
        let known = [earlier.and_then(|earlier| earlier.fingerprint), ending.last_fingerprint];
        let counts_its_repeats = fingerprint.is_some() && (ending.is_one_reply || known.contains(&fingerprint));
        match earlier {
            _ if counts_its_repeats => {}
            None => return Verdict::ReadAgain(readings.next(fingerprint, None).into()),
            Some(_) => return Verdict::Fail(shortfall(reading.records(), ending.keys, total)),
        }
    }
    if let Some(first) = &readings.confirming {
        return Verdict::Complete(Completion { replacements, witness: Witness::SecondReading, ..first.clone() });
    }

    let is_for_good = ending.is_past || ending.is_read_once;
    let moved = movement(&readings, ending.keys).filter(|_| !is_short && (is_for_good || readings.began.is_some()));
    if moved.is_some() && earlier.is_none() {
        return Verdict::ReadAgain(readings.next(fingerprint, None).into());
    }
    let mut completion = Completion {
        is_final: ending.is_past,
        is_whole: true,
        fingerprint: fingerprint.filter(|_| is_short),
        witness: if ending.is_one_reply { Witness::OneReply } else { Witness::ManyReplies },
        replacements,
        ..Completion::default()
    };
    // An error message that was taken for a record says no more than silence does.
    let has_no_key = reading.lists.get(OWN).is_some_and(|own| own.records > 0 && own.unreadable == own.records);
    let has_no_key = has_no_key && !reading.has_reached_total();
    completion.is_whole &= !has_no_key;
    completion.unfound = reading.findings.unfound.clone();
    completion.unfound.retain(|place, _| !ending.found.contains(place));
    if !completion.unfound.is_empty() {
        completion.put_off();
        // These delete nothing either, but their rows are to be shown as held.
        completion.replacements.retain(|replacement| replacement.has_no_list);
        return Verdict::Complete(completion);
    } else if let Some(moved) = moved.filter(|_| ending.missed_keys > 0) {
        completion.put_off();
        (completion.note, completion.unsteady) = (Some(format!("was unsteady: {moved}")), Some(moved));
        return Verdict::Complete(completion);
    } else if (has_no_list || has_no_key) && is_for_good && ending.last_fingerprint != Some(ending.fingerprint) {
        let when = if ending.is_past { "before it is final" } else { "in the next run" };
        let why = if has_no_list { "a reply had no list" } else { "no record had a readable key" };
        completion.put_off();
        completion.note = Some(format!("is read again {when}, because {why}"));
        completion.fingerprint = Some(ending.fingerprint);
    }
    if ending.replaced.iter().any(|name| has_unreadable(&readings, name)) {
        completion.note = Some("has a rejected record with no readable key, so nothing was deleted for it".into());
    }
    completion.opaque_mark = reading.opaque_mark.clone().filter(|_| !has_no_key && !has_no_list);
    if let Some(began) = readings.began {
        let (extent, pages, is_incremental) = (reading.extent, reading.pages, ending.is_incremental);
        completion.mark = mark::advance(ending.mark, Seen { extent, began, pages, has_no_list, is_incremental });
    }
    Verdict::Complete(completion)
}

fn both(readings: &Readings) -> impl Iterator<Item = &Reading> {
    readings.earlier.iter().map(|earlier| &earlier.reading).chain([&readings.reading])
}

/// A record with no readable key could be any of the stored rows.
fn has_unreadable(readings: &Readings, name: &str) -> bool {
    both(readings).filter_map(|reading| reading.lists.get(name)).any(|list| list.unreadable > 0)
}

/// A table for which no page gave a list is left out. `None` if the columns of one have changed under the pass.
fn replacements(readings: &Readings, ending: &Ending, has_no_list: bool) -> Option<Vec<Replacement>> {
    let mut replacements = Vec::new();
    for (name, list) in readings.reading.lists.iter().filter(|(name, _)| ending.replaced.contains(name)) {
        let lists = || both(readings).filter_map(|reading| reading.lists.get(name));
        let shape = list.shape.clone().filter(|_| lists().all(|other| other.shape == list.shape))?;
        let (has_no_list, inserted) =
            (has_no_list || name != OWN && list.has_no_list, lists().map(|it| it.inserted).sum());
        if !has_unreadable(readings, name) {
            replacements.push(Replacement { name: name.clone(), shape, has_no_list, inserted });
        }
    }
    Some(replacements)
}

fn without_keys(reading: &Reading) -> Option<Objection> {
    let (name, list) =
        reading.lists.iter().find(|(_, list)| list.records >= FEWEST_TO_FAIL && list.unreadable == list.records)?;
    let place = if name == OWN { String::new() } else { format!(" for \"{name}\"") };
    let detail = format!("none of its {} records{place} has a readable key; see intake.rejects", list.records);
    Some(Objection { kind: Kind::Key, detail })
}

pub fn shortfall(records: u64, keys: u64, total: u64) -> Objection {
    let (short, otherwise) = (
        format!("the source ended after {records} records, short of its own total of {total}"),
        "or leave out reply.total if it counts something else",
    );
    let detail = match records {
        0 => format!("{short}; correct reply.records, {otherwise}"),
        _ if records < total => format!("{short}; ask for less at a time, by windows or partitions, {otherwise}"),
        _ => format!(
            "its total is {total}, and it listed {keys} distinct keys; \
             have the request sort the list by a unique field, {otherwise}"
        ),
    };
    Objection { kind: Kind::Partial, detail }
}

/// How the list has moved under its pages, if a record may have slid onto one that was already read.
fn movement(readings: &Readings, keys: u64) -> Option<String> {
    let reading = &readings.reading;
    if let Some(totals) = reading.totals.filter(|totals| totals.has_fallen() && keys < totals.first + totals.risen) {
        let how = if totals.risen == 0 { "fell" } else { "rose and fell" };
        return Some(format!(
            "its total {how} from {} to {}, and it listed {keys} distinct keys",
            totals.first, totals.latest
        ));
    }
    // Under `since` a record that changes may go to a later page, where its key comes again.
    let old_keys = reading.extent.filter(|extent| extent.is_time).map(|extent| keys.saturating_sub(extent.late));
    let has_all = reading.totals.is_some_and(|totals| keys >= totals.latest || old_keys >= Some(totals.first));
    (readings.began.is_some() && reading.pages > 1 && keys < reading.records() && !has_all).then(|| {
        format!("its list moved between pages, and it listed {keys} distinct keys in {} records", reading.records())
    })
}
