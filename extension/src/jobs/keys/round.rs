//! Which pages of a round have had each key.
//!
//! A run's session remembers every key that it has stored, which costs a replay no write. Other runs learn of the keys
//! whose rows it changed, through `intake._written`. Nothing is sorted or read back until a row is about to change.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use crate::jobs::clearing::Weights;
use crate::jobs::digests::{self, Digests};
use crate::pg::routine;
use crate::pg::row::sql_row;

/// How many runs a session remembers at once.
const MOST_RUNS: usize = 4;
/// Fewer keys than this may clash by chance, as pinned posts and records that change between two pages do.
const FEWEST_CLASHES: usize = 10;

type ByOutput = HashMap<String, Rc<RefCell<Round>>>;

thread_local! {
    static RUNS: RefCell<VecDeque<(i64, ByOutput)>> = RefCell::default();
}

/// A page. It is stored as its words.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Origin {
    pub round: i64,
    pub partition: i64,
    /// Each reading of a partition has another, and so has each page of a reading.
    pub reading: i64,
    pub page: i64,
    /// It is greater for a later window, and 0 for none.
    pub window: i64,
    /// The digest of a file's series, or 0.
    pub series: i64,
}

/// What another page with the same key is to this one.
#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    SameList,
    /// Of another partition, with nothing to say which is the newer.
    Rival,
    /// An earlier window, or a file of the series.
    Earlier,
    Later,
}

impl Origin {
    fn words(self) -> [u64; 6] {
        [self.round, self.partition, self.reading, self.page, self.window, self.series].map(|word| word as u64)
    }

    fn from_words(words: [u64; 6]) -> Self {
        let [round, partition, reading, page, window, series] = words.map(|word| word as i64);
        Self { round, partition, reading, page, window, series }
    }

    fn relation_to(self, own: Self) -> Option<Relation> {
        match self {
            _ if self.partition == own.partition => {
                (self.reading == own.reading && self.page != own.page).then_some(Relation::SameList)
            }
            _ if self.window > own.window => Some(Relation::Later),
            _ if self.round != own.round => None,
            _ if self.window < own.window || self.series != 0 && self.series == own.series => Some(Relation::Earlier),
            _ => Some(Relation::Rival),
        }
    }
}

/// The keys that one page has had for one table.
#[derive(Clone)]
pub struct Had {
    pub origin: Origin,
    pub stored: Vec<u64>,
    pub written: Vec<u64>,
}

sql_row! {
    struct Elsewhere {
        last_id: Option<i64>,
        words: Digests,
    }
}

/// A digest's halves, and its page's place in `Round::origins`. That takes twelve bytes, where a map would take thirty.
type Entry = [u32; 3];

#[derive(Default)]
pub struct Round {
    origins: Vec<Origin>,
    unsorted: Vec<Entry>,
    /// Each is sorted, and over twice as long as the next.
    sorted: Vec<Vec<Entry>>,
    last_id: i64,
    pub clashing: digests::Set,
    /// What to say of one of those.
    pub example: String,
    /// For the brake on clearing.
    pub values: Weights,
}

pub fn of(run: i64, output: &str) -> Rc<RefCell<Round>> {
    RUNS.with_borrow_mut(|runs| {
        let kept = runs.iter().position(|(known, _)| *known == run).and_then(|place| runs.remove(place));
        runs.truncate(MOST_RUNS - 1);
        runs.push_front(kept.unwrap_or((run, HashMap::new())));
        runs[0].1.entry(output.into()).or_default().clone()
    })
}

pub fn forget(run: i64) {
    RUNS.with_borrow_mut(|runs| runs.retain(|(known, _)| *known != run));
}

pub fn note(job: i32, run: i64, output: &str, pages: &[Had]) {
    let (round, mut words) = (of(run, output), Vec::new());
    for Had { origin, stored, written } in pages {
        round.borrow_mut().add(*origin, stored);
        if !written.is_empty() {
            words.extend(origin.words().iter().chain(&[written.len() as u64]).chain(written));
        }
    }
    if !words.is_empty() {
        routine::run(
            "_note_written",
            &[("job_id", &job), ("run", &run), ("output", &output), ("words", &Digests(words))],
        );
    }
}

impl Round {
    pub fn add_values(&mut self, page: Weights) {
        for (column, more) in page {
            let known = self.values.entry(column).or_default();
            *known = known.and(more);
        }
    }

    fn add(&mut self, origin: Origin, digests: &[u64]) {
        let page = self.origins.len() as u32;
        self.origins.push(origin);
        self.unsorted.extend(digests.iter().map(|&digest| [(digest >> 32) as u32, digest as u32, page]));
    }

    /// Adds what the job's other runs have written since this was last called.
    pub fn catch_up(&mut self, job: i32, run: i64, output: &str) {
        let Elsewhere { last_id, words } = routine::call(
            "_written_elsewhere",
            &[("job_id", &job), ("run", &run), ("output", &output), ("after_id", &self.last_id)],
        );
        let mut words = &words.0[..];
        while let Some((&origin, [count, rest @ ..])) = words.split_first_chunk() {
            let digests;
            (digests, words) = rest.split_at(rest.len().min(*count as usize));
            self.add(Origin::from_words(origin), digests);
        }
        self.last_id = last_id.unwrap_or(self.last_id);
    }

    fn sort(&mut self) {
        let mut newest = std::mem::take(&mut self.unsorted);
        newest.sort_unstable();
        while let Some(mut longer) = self.sorted.pop_if(|last| last.len() <= newest.len() * 2) {
            longer.append(&mut newest);
            longer.sort();
            newest = longer;
        }
        self.sorted.push(newest);
    }

    /// The other pages that have had the key, and are of concern to this one.
    pub fn others(&mut self, digest: u64, own: Origin) -> impl Iterator<Item = (Origin, Relation)> {
        if !self.unsorted.is_empty() {
            self.sort();
        }
        let (halves, origins) = ([(digest >> 32) as u32, digest as u32], &self.origins);
        let entries = self.sorted.iter().flat_map(move |entries| {
            entries[entries.partition_point(|it| it[..2] < halves[..])..].iter().take_while(move |it| it[..2] == halves)
        });
        entries.map(|entry| origins[entry[2] as usize]).filter_map(move |other| Some((other, other.relation_to(own)?)))
    }

    /// How many keys have clashed, and of how many, if that is too many for chance.
    pub fn too_many_clashes(&self, on_this_page: usize) -> Option<(usize, usize)> {
        let entries = self.sorted.iter().chain([&self.unsorted]).map(Vec::len).sum::<usize>() + on_this_page;
        let (clashes, keys) = (self.clashing.len(), entries.saturating_sub(self.clashing.len()));
        (clashes >= FEWEST_CLASHES && clashes * 100 > keys).then_some((clashes, keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_that_had_a_key_is_found_whenever_it_is_asked_for() {
        let (mut random, mut round, mut pages) = (fastrand::Rng::with_seed(55), Round::default(), Vec::new());
        let spread = |key: u64| key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        for page in 1..300 {
            pages.push(Vec::from_iter((0..random.usize(..40)).map(|_| spread(random.u64(..2000)))));
            round.add(Origin { page, ..Origin::default() }, pages.last().unwrap());
            for wanted in (0..random.usize(..3)).map(|_| spread(random.u64(..2000))) {
                let mut found = Vec::from_iter(round.others(wanted, Origin::default()).map(|(other, _)| other.page));
                found.sort();
                let had = (1..)
                    .zip(&pages)
                    .flat_map(|(page, keys)| keys.iter().filter(|it| **it == wanted).map(move |_| page));
                assert_eq!(found, Vec::from_iter(had));
            }
        }
        assert!(round.sorted.len() < 15);
    }
}
