//! Decides whether the rows that a whole list lacks may go: counts them, looks for a rival, asks the brake, and wants a
//! second reading of those that the first may have missed.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::brake::{self, Deletion, Hold, Peaks, Ruling, Weight};
use super::candidates::{self, Candidates};
use super::deleting::{self, Amount};
use super::setting::Confirm;
use super::unlisted::{self, Counted};
use crate::jobs::claims::NO_CASE;
use crate::jobs::digests::{self, Digests};
use crate::jobs::ledger::Ledger;
use crate::jobs::listing::Listing;
use crate::jobs::output::Output;
use crate::jobs::passes::completion::{Completion, Replacement, Witness};
use crate::jobs::passes::findings::{Kind, Objection};
use crate::jobs::passes::step::Evidence;
use crate::pg::error::Result;
use crate::pg::{names, routine};

/// A list that was read to its end: a partition's, or one case's.
pub struct WholeList<'r> {
    claim: usize,
    case_key: &'r str,
    witness: Witness,
    tables: Vec<Table<'r>>,
}

struct Table<'r> {
    output: &'r Output,
    listing: Listing,
    has_no_list: bool,
    inserted: u64,
    /// Only if rows are unlisted.
    counted: Option<Rc<Counted>>,
}

/// A table that has unlisted rows.
struct Lack<'t> {
    table: &'t Table<'t>,
    counted: &'t Counted,
    own: Weight,
    peaks: Peaks,
    ruling: Ruling,
}

/// What has become of a case's list. A partition's pass is told instead.
pub enum Settlement {
    Done,
    Refused(Objection),
    AskAgain,
}

impl<'r> WholeList<'r> {
    /// `listed` gives all that the list's pages had for a table.
    pub fn new(
        ledger: &Ledger<'r>,
        (claim, case_key): (usize, &'r str),
        completion: &Completion,
        listed: impl Fn(&str) -> Listing,
    ) -> Self {
        let table = |output: &'r Output| {
            let &Replacement { ref name, ref shape, has_no_list, inserted } =
                completion.replacements.iter().find(|it| it.name == output.name)?;
            let listing = Listing { shape: Some(shape.clone()), ..listed(name) };
            Some(Table { output, listing, has_no_list, inserted, counted: None })
        };
        // In reverse, since a later table may refer to an earlier one.
        let tables = ledger.run.job.definition.roots().rev().filter_map(table).collect();
        Self { claim, case_key, witness: completion.witness, tables }
    }

    /// Of a pass that has been read whole, and not weighed yet.
    pub fn of_pass(ledger: &Ledger<'r>, claim: usize) -> Option<Self> {
        let (own, completion) = (&ledger.claims[claim], ledger.claims[claim].pass.to_weigh()?);
        Some(Self::new(ledger, (claim, NO_CASE), completion, |output| own.listed(output)))
    }

    /// Follows `count_unlisted`. It is all tables or none. Rows that fit one batch always go at once.
    pub fn settle(self, ledger: &mut Ledger, at_once: bool) -> Result<Settlement> {
        for Table { output, listing, .. } in &self.tables {
            ledger.note_scopes((self.claim, self.case_key), &output.name, listing, true);
        }
        let has_unlisted = self.tables.iter().any(|table| table.counted.is_some());
        let holds = if has_unlisted { ledger.lister(self.claim, self.case_key).holds() } else { Vec::new() };
        let lacking = Vec::from_iter(self.tables.iter().filter_map(|table| self.weigh(ledger, table, &holds)));
        match self.rival(ledger, &lacking).or_else(|| self.hold(ledger, &lacking)) {
            Some(objection) if self.case_key != NO_CASE => Ok(Settlement::Refused(objection)),
            Some(objection) => {
                ledger.step(self.claim, Evidence::Refused(objection));
                Ok(Settlement::Done)
            }
            None => self.confirm(ledger, lacking, at_once),
        }
    }

    fn weigh<'t>(&self, ledger: &Ledger, table: &'t Table, holds: &[Hold]) -> Option<Lack<'t>> {
        let (counted, name) = (table.counted.as_deref()?, &table.output.name);
        let going = counted.unlisted.len() as u64;
        let own = Weight { rows: counted.in_scope.saturating_sub(table.inserted).max(going), going };
        let hold = holds.iter().find(|hold| hold.output == *name);
        let is_released = hold.is_some_and(|hold| hold.is_released);
        let peaks =
            ledger.claims[self.claim].pass.peaks.get(name).filter(|_| !is_released).cloned().unwrap_or_default();
        let (falls, has_no_list) = (&peaks.falls(going, counted.in_scope - going, ledger.now), table.has_no_list);
        let deletion = Deletion { own, is_part: false, has_no_list, falls, run: ledger.weight(name), hold };
        Some(Lack {
            table,
            counted,
            own,
            peaks,
            ruling: brake::weigh(table.output.settings.replace.as_ref()?.at_most, deletion),
        })
    }

    fn rival(&self, ledger: &Ledger, lacking: &[Lack]) -> Option<Objection> {
        let rival = lacking.iter().find_map(|Lack { table, counted, .. }| {
            routine::call::<Option<String>>(
                "_scope_rival",
                &[
                    ("partition_id", &ledger.claims[self.claim].pass.id),
                    ("case_key", &self.case_key),
                    ("output", &table.output.name),
                    ("digests", &Vec::from_iter(&counted.scopes)),
                ],
            )
        })?;
        let advice = "so nothing was deleted; give replace a scope that tells them apart";
        Some(Objection { kind: Kind::Scope, detail: format!("{rival} lists rows of the same scope, {advice}") })
    }

    fn hold(&self, ledger: &mut Ledger, lacking: &[Lack]) -> Option<Objection> {
        let held = lacking.iter().filter_map(|Lack { table, own, ruling, .. }| {
            let (held, output) = (ruling.held.as_ref()?, table.output);
            ledger.lister(self.claim, self.case_key).hold(&output.name, *own, held, false);
            ledger.add_weight(&output.name, ruling.weight);
            let (Weight { rows, going }, table) = (own, names::of_relation(output.target)?);
            let release = ledger.run.job.release_advice();
            Some(format!("{going} of {rows} rows of {table} were not listed, and are held: {}; {release}", held.reason))
        });
        held.reduce(|first, _| first).map(|detail| Objection { kind: Kind::Held, detail })
    }

    /// Deletes the rows that need no further reading, and keeps the others as candidates.
    fn confirm(&self, ledger: &mut Ledger, lacking: Vec<Lack>, at_once: bool) -> Result<Settlement> {
        let (claim, partition) = (self.claim, ledger.claims[self.claim].pass.id);
        let is_sure = self.witness == Witness::OneReply && lacking.iter().all(|it| it.counted.all_before.is_some());
        let known = if is_sure || lacking.is_empty() { Vec::new() } else { candidates::of(partition, self.case_key) };
        let (mut doomed, mut left) = (Vec::new(), Vec::<Vec<u64>>::new());
        for Lack { table, counted, .. } in &lacking {
            let is_of_table =
                |it: &&Candidates| it.output == table.output.name && Some(&it.shape) == table.listing.shape.as_ref();
            let before = known.iter().find(is_of_table).map(Candidates::set).transpose()?.unwrap_or_default();
            let (twice, once): (Vec<u64>, _) = counted.unlisted.iter().partition(|it| is_sure || before.contains(it));
            doomed.push(digests::Set::from_iter(twice));
            left.push(once);
        }
        let count: u64 = left.iter().map(|digests| digests.len() as u64).sum();
        let is_second = self.witness == Witness::SecondReading || self.case_key != NO_CASE && !known.is_empty();
        let reads_again = count > 0 && !is_second && self.confirms_now(ledger);
        for (Lack { table, counted, .. }, left) in lacking.iter().zip(left).filter(|_| count > 0) {
            ledger.candidates.push(Candidates {
                partition_id: partition,
                case_key: self.case_key.into(),
                output: table.output.name.clone(),
                shape: table.listing.shape.clone().unwrap_or_default(),
                digests: Digests(if reads_again { counted.unlisted.clone() } else { left }),
            });
        }
        if reads_again {
            ledger.step(claim, Evidence::Suspected);
            return Ok(Settlement::AskAgain);
        }

        let mut peaks = BTreeMap::new();
        for (Lack { table, own, peaks: before, ruling, .. }, doomed) in lacking.iter().zip(&doomed) {
            let (name, going) = (&table.output.name, doomed.len() as u64);
            ledger.add_weight(name, Weight { going: ruling.weight.going.min(going), ..ruling.weight });
            // Rows that were released begin no new peak.
            if going > 0 && ruling.weight.rows < own.rows {
                peaks.insert(name.clone(), before.clone());
            } else if going > 0 {
                peaks.insert(name.clone(), before.clone().after(Weight { going, ..*own }, ledger.now));
            }
        }
        if !peaks.is_empty() || count == 0 {
            ledger.note_weighed(claim, self.case_key);
        }
        // This forgets all that the pass has stored, so the rows to delete come after it.
        ledger.step(claim, Evidence::Weighed { candidates: count, peaks });
        let (mut rows, mut one_batch) = (0, u64::MAX);
        for (Lack { table, .. }, doomed) in lacking.iter().zip(doomed).filter(|(_, doomed)| !doomed.is_empty()) {
            unlisted::keep(partition, table.output, &table.listing, &doomed)?;
            rows += doomed.len() as u64;
            one_batch = one_batch.min(ledger.run.job.table(table.output).batch_size.unwrap_or(1) as u64);
        }
        if rows == 0 {
            ledger.step(claim, Evidence::Deleted);
        } else if at_once || rows <= one_batch {
            deleting::delete_pending(ledger, claim, Amount::All)?;
        }
        Ok(Settlement::Done)
    }

    /// A source with a budget is spared the requests.
    fn confirms_now(&self, ledger: &Ledger) -> bool {
        let chosen = self.tables.iter().rev().find_map(|table| table.output.settings.replace.as_ref()?.confirm);
        let has_budget = || routine::call::<bool>("_has_budget", &[("source", &ledger.run.settings().source)]);
        chosen.map_or_else(|| !has_budget(), |chosen| chosen == Confirm::Now)
    }
}

/// Reads each table once for all of the lists. Rows whose list cannot be told count for every one.
pub fn count_unlisted(ledger: &mut Ledger, lists: &mut [WholeList]) -> Result<()> {
    // Only a list that comes alone deletes.
    let asked_at = lists.first().and_then(|list| candidates::horizon(ledger.claims[list.claim].pass.id));
    for output in ledger.run.job.definition.roots().rev() {
        let tables = lists.iter_mut().flat_map(|list| &mut list.tables);
        let mut tables: Vec<_> = tables.filter(|table| table.output.name == output.name).collect();
        if tables.is_empty() {
            continue;
        }
        let counted = unlisted::count(output, &Vec::from_iter(tables.iter().map(|it| &it.listing)), asked_at.clone())?;
        if counted.unlisted.is_empty() {
            let inserted: u64 = tables.iter().map(|table| table.inserted).sum();
            ledger.add_weight(&output.name, Weight { rows: counted.in_scope.saturating_sub(inserted), going: 0 });
            continue;
        }
        let has_some = |table: &Table| table.listing.scope_digests.iter().any(|scope| counted.scopes.contains(scope));
        if tables.iter().any(|table| has_some(table)) {
            tables.retain(|table| has_some(table));
        }
        let counted = Rc::new(counted);
        tables.into_iter().for_each(|table| table.counted = Some(counted.clone()));
    }
    Ok(())
}

/// The places of the lists that have something to weigh or to be wary of, such as a scope that another has too.
pub fn needing_a_look(lists: &[WholeList]) -> impl Iterator<Item = usize> {
    let mut listers = HashMap::<_, usize>::new();
    for table in lists.iter().filter(|_| lists.len() > 1).flat_map(|list| &list.tables) {
        table
            .listing
            .scope_digests
            .iter()
            .for_each(|scope| *listers.entry((&table.output.name, scope)).or_default() += 1);
    }
    let needs_one = move |table: &Table| {
        let is_shared = |scope| listers.get(&(&table.output.name, scope)) > Some(&1);
        table.has_no_list || table.counted.is_some() || table.listing.scope_digests.iter().any(is_shared)
    };
    (0..lists.len()).filter(move |&list| lists[list].tables.iter().any(&needs_one))
}
