//! Judges each record that is about to change its row. A replay has none, and so pays nothing.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use super::round::{self, Origin, Relation, Round};
use crate::base::sql_text::quoted;
use crate::jobs::digests::Digester;
use crate::jobs::since::points::{Bounds, Points};
use crate::pg::Value;
use crate::pg::error::Result;
use crate::pg::roles::Owner;
use crate::upsert::compare::duplicates;
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::{Arbiter, Page};
use crate::upsert::read::columns::Source;

/// What a page's pass adds to its records.
#[derive(Clone, Copy)]
pub struct Standing {
    pub origin: Origin,
    /// It is a part of a file, in which no two records may clash.
    pub is_of_file: bool,
    pub is_incremental: bool,
    pub bounds: Option<Bounds>,
}

/// The keys that a run's round has had for one table.
pub struct Memory {
    pub round: Rc<RefCell<Round>>,
    job: i32,
    run: i64,
    output: String,
    owner: Owner,
    is_caught_up: Cell<bool>,
}

impl Memory {
    pub fn new(job: i32, run: i64, output: &str, owner: Owner) -> Self {
        Self { round: round::of(run, output), job, run, output: output.into(), owner, is_caught_up: false.into() }
    }

    /// The first other page that has had the key, in a relation that is wanted.
    pub fn find(
        &self,
        digest: u64,
        own: Origin,
        is_wanted: impl Fn(Origin, Relation) -> bool,
    ) -> Option<(Origin, Relation)> {
        let mut round = self.round.borrow_mut();
        if !self.is_caught_up.replace(true) {
            self.owner.act(|| round.catch_up(self.job, self.run, &self.output));
        }
        round.others(digest, own).find(|&(other, relation)| is_wanted(other, relation))
    }
}

pub struct Referee<'a> {
    memory: Rc<Memory>,
    pages: Rc<[Standing]>,
    digester: RefCell<Digester<'a>>,
    /// The column of `since`, as a slot.
    since: Option<(usize, Points<'a>)>,
    counts_clashes: bool,
    /// The records whose row has a greater value in that column.
    older: RefCell<HashSet<usize>>,
    clashes: RefCell<BTreeMap<usize, Clash>>,
}

struct Clash {
    digest: u64,
    columns: Vec<usize>,
    is_within_file: bool,
}

/// A page's clashes with other pages.
#[derive(Default)]
pub struct Clashes {
    /// Whether the page itself had one.
    pub is_concerned: bool,
    pub within_file: Option<String>,
    pub of_round: Option<String>,
}

impl<'a> Referee<'a> {
    pub fn new(
        page: &Page<'a>,
        memory: Rc<Memory>,
        pages: Rc<[Standing]>,
        since: Option<(&str, Points<'a>)>,
        counts_clashes: bool,
    ) -> Result<Self> {
        let digester = Digester::new(page.target, &page.inputs.fed[page.key_slots()]).into();
        let since = since.and_then(|(column, points)| Some((page.slot_of(column)?, points)));
        let referee = Self {
            memory,
            pages,
            digester,
            since,
            counts_clashes,
            older: Default::default(),
            clashes: Default::default(),
        };
        // A record that deletes is not compared with its row.
        if let Some(&(slot, _)) = referee.since.as_ref() {
            let tombstones =
                Vec::from_iter(page.rows.good.iter().copied().filter(|&it| page.rows.fates[it] == Fate::Delete));
            let column = format!(", t.{}", quoted(&page.attribute(slot).name));
            for batch in tombstones.chunks(page.settings.batching.max) {
                page.watchdog.watch(None, || {
                    page.read_stored(batch, &column, |row| referee.see(page, row.record, &|_| row.values[0]));
                    Ok(())
                })?;
            }
        }
        Ok(referee)
    }

    fn standing(&self, page: &Page, record: usize) -> Standing {
        self.pages[page.inputs.segment(record).page]
    }

    /// Follows the writing.
    pub fn clashes(&self, page: &Page) -> Clashes {
        let (clashes, mut round) = (self.clashes.borrow(), self.memory.round.borrow_mut());
        let describe = |(&record, clash): (&usize, &Clash)| duplicates::describe(page, record, &clash.columns);
        round.clashing.extend(clashes.values().map(|clash| clash.digest));
        if let Some(first) = clashes.iter().next() {
            round.example = describe(first);
        }
        let word = |(clashes, keys)| {
            format!("for {clashes} of {keys} keys, different pages have different records: {}", round.example)
        };
        Clashes {
            is_concerned: !clashes.is_empty(),
            within_file: clashes.iter().find(|(_, clash)| clash.is_within_file).map(describe),
            of_round: round.too_many_clashes(page.rows.keyed.len()).map(word),
        }
    }
}

impl Arbiter for Referee<'_> {
    fn sort(&self, page: &Page, repeats: &mut [usize]) {
        if let Some((slot, points)) = &self.since {
            repeats.sort_by_cached_key(|&record| points.rank(page.rows.cells(record)[*slot].value()?));
        }
    }

    fn see<'v>(&self, page: &Page, record: usize, stored: &dyn Fn(usize) -> Option<Value<'v>>) {
        let Some((slot, points)) = &self.since else { return };
        let [given, stored] = [page.rows.cells(record)[*slot].value(), stored(*slot)].map(|value| points.rank(value?));
        let is_credible = |point| {
            self.standing(page, record).bounds.is_some_and(|it| points.is_credible(point, it, given.map(|it| it.0)))
        };
        if given.zip(stored).is_some_and(|(given, stored)| given < stored && is_credible(stored.0)) {
            self.older.borrow_mut().insert(record);
        } else {
            self.older.borrow_mut().remove(&record);
        }
    }

    fn is_outdated(&self, page: &Page, record: usize, changed: &[u8]) -> bool {
        let Standing { origin, is_of_file, is_incremental, .. } = self.standing(page, record);
        let digest = self.digester.borrow_mut().digest(page.rows.cells(record).iter().map(|cell| cell.value()));
        let find = |wanted: &[Relation]| self.memory.find(digest, origin, |_, it| wanted.contains(&it)).map(|it| it.1);
        if self.since.is_some() {
            // A full pass is the truth about rows that came before it, even if the source has gone back.
            let is_of_round = || self.memory.find(digest, origin, |_, _| true).is_some();
            return self.older.borrow().contains(&record) && (is_incremental || is_of_round());
        } else if origin.window != 0 && find(&[Relation::Later]).is_some() {
            return true;
        }
        let is_of_record = |column: &usize| page.target.columns[*column].source != Source::Ordinal;
        let columns =
            page.inputs.fed.iter().zip(changed).filter(|(_, differs)| **differs == 1).map(|(column, _)| *column);
        if self.counts_clashes
            && let Some(relation) = find(&[Relation::SameList, Relation::Rival])
            && let columns @ [_, ..] = &Vec::from_iter(columns.filter(is_of_record))[..]
        {
            let is_within_file = is_of_file && relation == Relation::SameList;
            self.clashes.borrow_mut().insert(record, Clash { digest, columns: columns.into(), is_within_file });
        }
        false
    }
}
