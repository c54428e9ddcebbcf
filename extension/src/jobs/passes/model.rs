//! `step` between a model of a source and one of a table, under any order of changes, pages, failures, kills and
//! drivers. The job replaces its rows, and its partition is a past window, which is not read again once it is final.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::completion::Witness;
use super::pass::{Holder, Pass, Phase};
use super::readings::{List, Page};
use super::step::{Beginning, Evidence, Failure, Keys, Occasion, Rules, Wrote, step};
use crate::jobs::output::OWN;
use crate::pg::clock::Moment;
use crate::pg::convert::JsonText;

const PAGE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    ByCursor,
    /// Its total shows whether a record may have been passed over.
    GrowingByOffset,
    ShrinkingByOffset,
    /// One record that comes can hide one that goes, so only a second reading can find what the first has missed.
    ChurningByOffset,
    /// The same holds for any record that goes, where there is no total.
    UncountedByOffset,
}

const SOURCES: [Source; 5] = [
    Source::ByCursor,
    Source::GrowingByOffset,
    Source::ShrinkingByOffset,
    Source::ChurningByOffset,
    Source::UncountedByOffset,
];

#[derive(Clone)]
struct Driver {
    token: Holder,
    place: usize,
}

#[derive(Default)]
struct World {
    records: BTreeSet<usize>,
    /// Those that the source has had all along.
    lasting: BTreeSet<usize>,
    rows: BTreeSet<usize>,
    pass: Pass,
    /// The keys of a first reading and of a second.
    listed: [BTreeSet<usize>; 2],
    candidates: BTreeSet<usize>,
    doomed: Vec<usize>,
    /// Two readings by offset prove nothing if the list moves under both, so it rests while one is being checked.
    is_being_checked: bool,
    /// Nothing can show that a new record was passed over while another made up the count, or with no count.
    skips_unseen: bool,
    cleared: usize,
    deleted: usize,
    clock: i64,
}

impl World {
    /// Gives whether a page counts for its reading.
    fn step(&mut self, evidence: Evidence) -> bool {
        self.clock += 1;
        let rules = &Rules { replaced: vec![OWN.into()], ..Rules::default() };
        let (pass, effects) =
            step(self.pass.clone(), evidence, Occasion { rules, now: Moment(self.clock), tick_at: None });
        self.pass = pass;
        if effects.forgets_listings {
            (self.listed, self.doomed) = Default::default();
        }
        if effects.completion.is_some_and(|(_, is_weighed)| is_weighed) {
            self.candidates.clear();
        }
        self.is_being_checked = !self.candidates.is_empty() || self.pass.is_second_reading();
        assert!(
            self.skips_unseen || !self.pass.is_final || self.lasting.is_subset(&self.rows),
            "a record is skipped for good"
        );
        effects.keeps_listing
    }

    fn claim(&mut self) -> Driver {
        let token = Holder { run: self.clock, nonce: Uuid::from_u128(self.clock as u128) };
        let beginning = Beginning { at: Moment(self.clock), asked: None };
        self.step(Evidence::Claimed { holder: token, beginning, afresh: false });
        Driver { token, place: self.pass.progress.checkpoint.as_ref().map_or(0, |place| place.0.parse().unwrap()) }
    }

    /// A page's keys, the place after it, and whether it is the last.
    fn reply(&self, source: Source, place: usize) -> (Vec<usize>, usize, bool) {
        let skipped = if source == Source::ByCursor { self.records.range(..place).count() } else { place };
        let keys = Vec::from_iter(self.records.iter().copied().skip(skipped).take(PAGE));
        let next = keys.last().filter(|_| source == Source::ByCursor).map_or(place + PAGE, |last| last + 1);
        (keys, next, skipped + PAGE >= self.records.len())
    }

    fn read_page(&mut self, source: Source, driver: &mut Driver) {
        let (keys, next, is_last) = self.reply(source, driver.place);
        let list = List { records: keys.len() as u64, shape: Some("id".into()), ..List::default() };
        let has_total = !matches!(source, Source::ByCursor | Source::UncountedByOffset);
        let total = has_total.then_some(self.records.len() as u64);
        (driver.token.nonce, driver.place) = (Uuid::from_u128(self.clock as u128), next);
        self.rows.extend(&keys);
        let reading = usize::from(self.pass.is_second_reading());
        if self.step(Evidence::Wrote(Box::new(Wrote {
            nonce: driver.token.nonce,
            has_changed_rows: true,
            edition: None,
            checkpoint: Some(JsonText(next.to_string())),
            findings: Default::default(),
            page: Some(Page { total, replies: 1, lists: [(OWN.into(), list)].into(), ..Page::default() }),
        }))) {
            self.listed[reading].extend(keys);
        }
        let listed = &self.listed[reading];
        if !is_last && self.pass.is_confirming() && self.pass.failures == 0 && self.candidates.is_subset(listed) {
            self.cleared += 1;
            self.step(Evidence::Cleared);
        } else if is_last {
            let (distinct, sum) = (listed.len() as u64, listed.iter().map(|&key| (key as u64).pow(2)).sum());
            let keys =
                Keys { distinct, sum, missed: (&self.listed[1] - &self.listed[0]).len() as u64, has_grown: false };
            self.step(Evidence::Ended { keys, at_total: false, found: BTreeSet::new() });
        }
    }

    /// As `weighing` does it.
    fn weigh(&mut self, witness: Witness) {
        let unlisted = &self.rows - &self.pool();
        let doomed = if witness == Witness::OneReply { unlisted.clone() } else { &unlisted & &self.candidates };
        if doomed.len() < unlisted.len() && witness != Witness::SecondReading {
            self.candidates = unlisted;
            self.step(Evidence::Suspected);
        } else {
            self.candidates = &unlisted - &doomed;
            self.step(Evidence::Weighed { candidates: self.candidates.len() as u64, peaks: Default::default() });
            self.doomed = Vec::from_iter(doomed);
        }
    }

    fn pool(&self) -> BTreeSet<usize> {
        &self.listed[0] | &self.listed[1]
    }

    fn work(&mut self, source: Source, driver: &mut Driver) {
        match &self.pass.progress.phase {
            Phase::Weighing(completion) => self.weigh(completion.witness),
            Phase::Deleting(_) => match self.doomed.pop() {
                Some(key) => {
                    assert!(!self.records.contains(&key), "a live row is deleted");
                    self.deleted += usize::from(self.rows.remove(&key));
                }
                None => drop(self.step(Evidence::Deleted)),
            },
            _ => self.read_page(source, driver),
        }
    }

    fn suffer(&mut self, source: Source, drivers: &mut Vec<Driver>, random: &mut fastrand::Rng) {
        let holder = drivers.iter_mut().find(|driver| self.pass.holder == Some(driver.token));
        match (random.u8(..20), holder) {
            (0..=3, _) if source != Source::ByCursor && self.is_being_checked => {}
            (0 | 1, _) if source != Source::ShrinkingByOffset => {
                // Each key is new, since one that returns just before its deletion is beyond any proof.
                self.records.insert(random.usize(..100) * 10_000 + self.clock as usize);
                self.clock += 1;
            }
            (2 | 3, _) if source != Source::GrowingByOffset => {
                let gone = random.choice(&self.records).copied();
                [&mut self.records, &mut self.lasting]
                    .into_iter()
                    .for_each(|keys| keys.retain(|&key| Some(key) != gone));
            }
            // Its run is killed and reaped. The driver may live on, with its token.
            (4, _) => self.pass.holder = None,
            (5, Some(driver)) => {
                let status = Some(if random.bool() { 404 } else { 503 });
                self.step(Evidence::Failed(Failure { status, restart: random.u8(..4) == 0, ..Failure::default() }));
                // It goes on as if it had the page.
                driver.place = self.reply(source, driver.place).1;
            }
            (_, Some(driver)) => self.work(source, driver),
            (_, None) => {
                assert_eq!(self.pass.holder, None, "a claim has outlived its token");
                drivers.push(self.claim());
            }
        }
    }
}

#[test]
fn no_live_row_is_deleted_and_no_record_is_skipped_for_good() {
    let (mut deleted, mut cleared) = (0, 0);
    for seed in 0..5000 {
        let (mut random, mut drivers) = (fastrand::Rng::with_seed(seed), Vec::new());
        let source = SOURCES[seed as usize % SOURCES.len()];
        let records = BTreeSet::from_iter((0..random.usize(1..30)).map(|_| random.usize(..100) * 10_000));
        let rows = records.iter().copied().chain([9_999, 19_999]).filter(|_| random.bool()).collect();
        let pass = Pass { final_after: Some(Moment(0)), ..Pass::default() };
        let mut world = World { lasting: records.clone(), records, rows, pass, clock: 1, ..World::default() };
        world.skips_unseen = matches!(source, Source::ChurningByOffset | Source::UncountedByOffset);
        for _ in 0..100 {
            world.suffer(source, &mut drivers, &mut random);
            // As `--full` does, so that it goes on deleting.
            world.pass.was_final = false;
        }
        (deleted, cleared) = (deleted + world.deleted, cleared + world.cleared);

        // Left in peace, it ends the pass that it is in, with that pass's further readings, and then makes a whole one.
        for _ in 0..6 {
            world.pass.was_final = false;
            let mut driver = world.claim();
            while world.pass.holder.is_some() {
                world.work(source, &mut driver);
            }
        }
        assert_eq!((&world.rows, world.pass.is_final), (&world.records, true), "seed {seed}");
    }
    assert!(deleted > 2000 && cleared > 20, "{deleted} {cleared}");
}
