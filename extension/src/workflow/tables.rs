//! Writes pages to a job's tables. However many they are, each table gets one list.

use std::rc::Rc;

use super::page::{Page, as_list};
use crate::cases;
use crate::jobs::children::lists::List;
use crate::jobs::job::Job;
use crate::jobs::ledger::Ledger;
use crate::jobs::output::Output;
use crate::jobs::writing::{Manner, Purpose, Standing, Written};
use crate::pg::error::Result;
use crate::pg::spi::{self, Access};
use crate::pg::{self, roles};
use crate::upsert::read::segments::{self, Segment};
use crate::upsert::write::Part;

/// Has a deferred constraint blame its record, and run with the caller's rights.
pub fn check_constraints_at_once() -> Result<()> {
    let set = |spi: &spi::Spi| Ok(spi.prepare("SET CONSTRAINTS ALL IMMEDIATE".into(), &[], Access::Any).run(&[]));
    roles::as_invoker(|_| spi::connect(set)).map(drop)
}

/// Writes a table and then, depth first, those of the children that its records have lists for.
pub fn write_tree<'j>(
    job: &Job,
    output: &'j Output,
    list: &List,
    manner: Manner,
    into: &mut Vec<Written<'j>>,
) -> Result<()> {
    pg::check_stack_depth();
    let mut written = cases::pages::write(job, output, list, manner)?;
    let children = std::mem::take(&mut written.children);
    into.push(written);
    let purpose = if let Purpose::Retry { .. } = manner.purpose { Purpose::BelowRetry } else { manner.purpose };
    let below = Manner { purpose, part: Part::default(), pages: &[] };
    children.iter().try_for_each(|(child, list)| write_tree(job, child, list, below, into))
}

/// The job's own table comes first. A page whose records are no JSON array is an error if it is alone, and otherwise odd.
pub fn write<'r>(ledger: &Ledger<'r>, pages: &[&Page], purpose: Purpose) -> Result<Vec<Written<'r>>> {
    let pass_of = |page: &Page| &ledger.claims[page.claim].pass;
    let standing = |page: &&Page| Standing {
        is_partial: pass_of(page).is_partial(),
        bounds: pass_of(page).bounds(page.source_time),
    };
    let variables = |page: &&Page| {
        let own = pass_of(page).progress.variables.as_ref().unwrap_or(&pass_of(page).variables);
        let mut variables = segments::variables(Some(&own.0));
        variables.append(&mut segments::variables(page.variables.as_deref()));
        Rc::new(variables)
    };
    let (standings, variables) =
        (Vec::from_iter(pages.iter().map(standing)), Vec::from_iter(pages.iter().map(variables)));
    let (job, manner, mut written) =
        (&ledger.run.job, Manner { purpose, part: pages[0].part, pages: &standings }, Vec::new());
    for output in job.definition.roots() {
        let (mut list, mut unreadable) = (List::default(), Vec::new());
        for (place, page) in pages.iter().enumerate() {
            let Some(records) = page.lists.get(&output.name).map(|given| as_list(given).unwrap_or("[]")) else {
                continue;
            };
            let before = if page.case_key.is_some() { 0 } else { pass_of(page).records(&output.name) as usize };
            let segment = Segment { before, page: place, variables: variables[place].clone(), ..Segment::default() };
            if purpose == Purpose::OnePage {
                (list.records, list.segments) = (records.into(), vec![segment]);
            } else if list.push(records, segment.clone()).is_none() {
                unreadable.push(place);
                list.push("[]", segment);
            }
        }
        if !list.segments.is_empty() {
            let root = written.len();
            write_tree(job, output, &list, manner, &mut written)?;
            written[root].odd_pages.extend(unreadable);
        }
    }
    Ok(written)
}
