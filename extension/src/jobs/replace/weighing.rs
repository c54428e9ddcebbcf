//! Decides whether the rows that a whole list lacks may go: counts them, looks for a rival, and asks the brake.

use std::collections::HashMap;
use std::rc::Rc;

use super::brake::{self, Deletion};
use super::deleting::{self, Amount};
use super::unlisted::{self, Counted};
use crate::jobs::ledger::{Ledger, NO_CASE};
use crate::jobs::listing::Listing;
use crate::jobs::output::Output;
use crate::jobs::passes::step::{Evidence, Failure};
use crate::jobs::passes::verdict::Replacement;
use crate::pg::error::Result;
use crate::pg::{names, routine};

/// A list that was read to its end: a partition's, or one case's.
pub struct WholeList<'r> {
    claim: usize,
    case_key: &'r str,
    tables: Vec<Table<'r>>,
}

struct Table<'r> {
    output: &'r Output,
    listing: Listing,
    is_weak: bool,
    /// Only if rows are unlisted.
    counted: Option<Rc<Counted>>,
}

impl<'r> WholeList<'r> {
    /// `listed` gives all that the list's pages had for a table.
    pub fn new(
        ledger: &Ledger<'r>,
        (claim, case_key): (usize, &'r str),
        replacements: &[Replacement],
        listed: impl Fn(&str) -> Listing,
    ) -> Self {
        let table = |output: &'r Output| {
            let Replacement { name, shape, is_weak } = replacements.iter().find(|it| it.name == output.name)?;
            let listing = Listing { shape: Some(shape.clone()), ..listed(name) };
            Some(Table { output, listing, is_weak: *is_weak, counted: None })
        };
        // In reverse, since a later table may refer to an earlier one.
        let tables = ledger.run.job.definition.roots().rev().filter_map(table).collect();
        Self { claim, case_key, tables }
    }

    /// Of a pass that has been read whole, and not weighed yet.
    pub fn of_pass(ledger: &Ledger<'r>, claim: usize) -> Option<Self> {
        let (own, completion) = (&ledger.claims[claim], ledger.claims[claim].pass.to_weigh()?);
        Some(Self::new(ledger, (claim, NO_CASE), &completion.replacements, |output| own.listed(output)))
    }

    /// It is all tables or none. Gives why not.
    fn refusal(&self, ledger: &Ledger) -> Option<Failure> {
        let (partition, case_key) = (ledger.claims[self.claim].pass.id, self.case_key);
        let counts = self.tables.iter().filter_map(|table| Some((table, table.counted.as_deref()?)));
        let rival = counts.clone().find_map(|(Table { output, .. }, counted)| {
            let digests = Vec::from_iter(&counted.scopes);
            routine::call::<Option<String>>(
                "_scope_rival",
                &[
                    ("partition_id", &partition),
                    ("case_key", &case_key),
                    ("output", &output.name),
                    ("digests", &digests),
                ],
            )
        });
        if let Some(rival) = rival {
            let advice = "so nothing was deleted; give replace a scope that tells them apart";
            return Some(Failure::of_pass("scope", format!("{rival} lists rows of the same scope, {advice}")));
        }
        let held = counts.filter_map(|(&Table { output, is_weak, .. }, &Counted { in_scope, unlisted, .. })| {
            let whose =
                [("partition_id", &partition as _), ("case_key", &case_key as _), ("output", &output.name as _)];
            let (released, at_most) = (routine::call("_released", &whose), output.settings.replace.as_ref()?.at_most);
            let reason = brake::holds(at_most, Deletion { in_scope, unlisted, released, is_weak })?;
            let numbers = [("unlisted", &unlisted as _), ("in_scope", &in_scope as _), ("reason", &reason as _)];
            routine::run("_hold_deletion", &[whose, numbers].concat());
            let table = names::of_relation(output.target)?;
            Some(format!("{unlisted} of {in_scope} rows of {table} were not listed, and are held: {reason}"))
        });
        held.reduce(|first, _| first).map(|detail| Failure::of_pass("held", detail))
    }

    /// Follows `count_unlisted`. Rows that fit one batch always go at once. A pass that is refused fails,
    /// and a case's refusal is given back.
    pub fn settle(self, ledger: &mut Ledger, at_once: bool) -> Result<Option<Failure>> {
        let (claim, refusal) = (self.claim, self.refusal(ledger));
        for Table { output, listing, .. } in &self.tables {
            ledger.note_scopes((claim, self.case_key), &output.name, listing, true);
        }
        match refusal {
            Some(failure) if self.case_key != NO_CASE => return Ok(Some(failure)),
            Some(failure) => ledger.step(claim, Evidence::Refused(failure)),
            None => {
                ledger.note_weighed(claim, self.case_key);
                ledger.step(claim, Evidence::Weighed);
                self.delete(ledger, at_once)?;
            }
        }
        Ok(None)
    }

    fn delete(self, ledger: &mut Ledger, at_once: bool) -> Result<()> {
        let (mut rows, mut one_batch) = (0, u64::MAX);
        for Table { output, listing, counted, .. } in &self.tables {
            let Some(counted) = counted else { continue };
            unlisted::keep(ledger.claims[self.claim].pass.id, output, listing)?;
            rows += counted.unlisted;
            one_batch = one_batch.min(ledger.run.job.table(output).batch_size.unwrap_or(1) as u64);
        }
        if rows == 0 {
            ledger.step(self.claim, Evidence::Deleted);
        } else if at_once || rows <= one_batch {
            deleting::delete_pending(ledger, self.claim, Amount::All)?;
        }
        Ok(())
    }
}

/// Reads each table once for all of the lists. Rows whose list cannot be told count for every one.
pub fn count_unlisted(ledger: &Ledger, lists: &mut [WholeList]) -> Result<()> {
    for output in ledger.run.job.definition.roots().rev() {
        let tables = lists.iter_mut().flat_map(|list| &mut list.tables);
        let mut tables: Vec<_> = tables.filter(|table| table.output.name == output.name).collect();
        if tables.is_empty() {
            continue;
        }
        let counted = unlisted::count(output, &Vec::from_iter(tables.iter().map(|table| &table.listing)))?;
        let has_some = |table: &Table| table.listing.scope_digests.iter().any(|scope| counted.scopes.contains(scope));
        if tables.iter().any(|table| has_some(table)) {
            tables.retain(|table| has_some(table));
        }
        let counted = (counted.unlisted > 0).then(|| Rc::new(counted));
        tables.into_iter().for_each(|table| table.counted = counted.clone());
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
        table.is_weak || table.counted.is_some() || table.listing.scope_digests.iter().any(is_shared)
    };
    (0..lists.len()).filter(move |&list| lists[list].tables.iter().any(&needs_one))
}
