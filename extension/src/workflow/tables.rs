//! Writes pages to a job's tables. However many they are, each table gets one list.

use std::rc::Rc;

use super::page::{MOST_PAGES, Page, as_list};
use crate::cases;
use crate::jobs::children::lists::List;
use crate::jobs::job::Job;
use crate::jobs::keys::arbiter::Standing;
use crate::jobs::keys::round::Origin;
use crate::jobs::keys::series;
use crate::jobs::ledger::Ledger;
use crate::jobs::output::{OWN, Output};
use crate::jobs::replace::brake::Hold;
use crate::jobs::writing::{Manner, OfRun, Purpose, Written};
use crate::jobs::{digests, occurrences};
use crate::pg::error::Result;
use crate::pg::spi::{self, Access};
use crate::pg::{self, roles};
use crate::upsert::read::segments::{self, Earlier, Segment};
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
    let below = Manner { purpose, part: Part::default(), ..manner };
    children.iter().try_for_each(|(child, list)| write_tree(job, child, list, below, into))
}

/// `behind` is how many pages of its list come before it in the same call.
fn standing(ledger: &Ledger, page: &Page, behind: usize) -> Standing {
    let (pass, round) = (&ledger.claims[page.claim].pass, ledger.run.round_start.0);
    let number = pass.progress.readings.as_ref().map_or(0, |readings| readings.number);
    let series = page.edition.as_ref().and_then(|_| series::of(&pass.name));
    let (reading, place) = match &page.case_key {
        Some(case) => (round, digests::of_text(case)),
        None => (
            pass.started_at.map_or(0, |at| at.0) + i64::from(number),
            pass.records(OWN) * MOST_PAGES as u64 + behind as u64,
        ),
    };
    let origin = Origin {
        round,
        partition: pass.id,
        reading,
        page: place as i64,
        window: pass.final_after.map_or(0, |at| at.0),
        series: series.map_or(0, |series| digests::of_text(&series) as i64),
    };
    let (is_of_file, is_incremental) = (page.edition.is_some(), pass.is_incremental());
    Standing { origin, is_of_file, is_incremental, bounds: pass.bounds(page.source_time, ledger.now) }
}

/// The job's own table comes first. A page whose records are no JSON array is an error if it is alone, and otherwise odd.
pub fn write<'r>(ledger: &Ledger<'r>, pages: &[&Page], purpose: Purpose, holds: Vec<Hold>) -> Result<Vec<Written<'r>>> {
    let pass_of = |page: &Page| &ledger.claims[page.claim].pass;
    let variables = |page: &&Page| {
        let own = pass_of(page).progress.variables.as_ref().unwrap_or(&pass_of(page).variables);
        let mut variables = segments::variables(Some(&own.0));
        variables.append(&mut segments::variables(page.variables.as_deref()));
        Rc::new(variables)
    };
    let variables = Vec::from_iter(pages.iter().map(variables));
    let habits = pass_of(pages[0]).progress.readings.as_ref().map(|it| it.reading.habits.clone()).unwrap_or_default();
    // The place of the first of the pages of its list.
    let first_of = |place: usize| if pages[place].goes_on() { 0 } else { place };
    let standings = pages.iter().enumerate().map(|(at, page)| standing(ledger, page, at - first_of(at))).collect();
    let of_run = OfRun { run: ledger.run, pages: standings, holds, habits };
    let part = Part { from: pages[0].part.from.saturating_sub(pages[0].corrections.len()), ..pages[0].part };
    let (job, manner, mut written) = (&ledger.run.job, Manner { purpose, part, of_run: Some(&of_run) }, Vec::new());
    for output in job.definition.roots() {
        let (mut list, mut unreadable) = (List::default(), Vec::new());
        for (place, page) in pages.iter().enumerate() {
            let Some(records) = page.lists.get(&output.name).map(|given| as_list(given).unwrap_or("[]")) else {
                continue;
            };
            let stored = if page.case_key.is_some() { 0 } else { pass_of(page).records(&output.name) as usize };
            let before = stored + if page.goes_on() { list.length } else { 0 };
            let earlier = occurrences::earlier(pass_of(page), output, stored, job.definition.has_exclusive_mark())?;
            let earlier = Earlier { list: first_of(place), ..earlier };
            let variables = variables[place].clone();
            let segment = Segment { before, earlier, page: place, variables, ..Segment::default() };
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
            // What a later page shows of the source's habits must not change how an earlier one is read.
            let has_news = root == 0 && pages[0].goes_on() && written[root].habits != of_run.habits;
            written[root].odd_pages.extend((has_news && purpose == Purpose::Together).then_some(0));
        }
    }
    Ok(written)
}
