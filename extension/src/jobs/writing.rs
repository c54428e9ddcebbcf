//! Writes one table's list, and says what that has shown.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::children::cascade::Children;
use super::children::lists::List;
use super::children::mirror;
use super::counts::Counts;
use super::drift::Fields;
use super::job::Job;
use super::listing::{Listing, key_digests};
use super::output::Output;
use super::rejects::{Listed, Rejects};
use super::replace::compared::Compared;
use super::since::sighting::{Bounds, Sighting};
use super::warnings::Warnings;
use super::{batch_sizes, changes};
use crate::pg::convert::TEXT_GROWTH;
use crate::pg::error::Result;
use crate::pg::{reserve, roles};
use crate::upsert::page::Page;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::settings::{OnBadRecord, OnKeyClash};
use crate::upsert::write::Part;
use crate::upsert::write::removal::Removed;
use crate::upsert::{self, Outcome};

/// Hooks around the writing, for modules such as `cases` that this one may not depend on.
pub trait Hooks {
    fn before(&mut self, _page: &mut Page) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, _page: &Page, _outcome: &Outcome) {}
}

impl Hooks for () {}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    OnePage,
    /// No bad record is an error, since it is only its own page that must be left out.
    Together,
    /// With `only_inserts`, a stored row may be newer than the records.
    Retry {
        only_inserts: bool,
    },
    /// What is inside records that are tried again.
    BelowRetry,
}

/// What a page's pass adds to its records.
#[derive(Clone, Copy)]
pub struct Standing {
    pub is_partial: bool,
    pub bounds: Option<Bounds>,
}

#[derive(Clone, Copy)]
pub struct Manner<'a> {
    pub purpose: Purpose,
    pub part: Part,
    /// One for each page. With none, nothing is listed.
    pub pages: &'a [Standing],
}

pub struct Written<'j> {
    pub output: &'j Output,
    pub counts: Counts,
    /// The rows that went for another reason than a tombstone of their own.
    pub removed: Removed,
    /// Where the next part begins, if records are left.
    pub next_record: Option<usize>,
    pub batch_size: i32,
    /// The positions of the records that changed a row.
    pub changed: Vec<usize>,
    pub unknown_fields: Vec<String>,
    /// Only if the list has changed them.
    pub(super) fields: Option<Fields>,
    pub warnings: Warnings,
    pub rejects: Rejects,
    /// By page.
    pub listings: HashMap<usize, Listing>,
    /// The pages that have a bad record, or a key that another record has too.
    pub odd_pages: BTreeSet<usize>,
    pub children: Vec<(&'j Output, List<'static>)>,
}

pub fn write<'j>(
    job: &Job,
    output: &'j Output,
    list: &List,
    manner: Manner,
    hooks: &mut impl Hooks,
) -> Result<Written<'j>> {
    let (settings, table, Manner { purpose, part, .. }) = (&output.settings, job.table(output), manner);
    let mut request = output.request(&list.records);
    match purpose {
        Purpose::OnePage | Purpose::BelowRetry => {}
        Purpose::Together => request.settings.on_bad_record = OnBadRecord::Reject,
        Purpose::Retry { only_inserts } => {
            let own = &mut request.settings;
            (own.on_bad_record, own.on_key_clash, own.only_inserts) =
                (OnBadRecord::Reject, OnKeyClash::Last, only_inserts);
        }
    }
    let surroundings = Surroundings {
        segments: list.segments.clone(),
        watched_column: settings.since.as_ref().map(|since| &*since.column),
        taken: output.child_sources().map(|(_, source)| source.place()).collect(),
        keys_only: false,
    };
    let mut batching = settings.upsert.batching;
    batching.target = part.time.map_or(batching.target, |time| batching.target.min(time));
    // Each part of a page lists all of it, so only the first looks at what is about the whole.
    let is_news = part.from == 0 && matches!(purpose, Purpose::OnePage | Purpose::Together);
    let closes_rejects = is_news && table.has_open_rejects || purpose == Purpose::BelowRetry;
    let convert = |size: &mut _| {
        request.convert(&surroundings, |page, rejects| {
            page.events = changes::all(page.target, settings.emit_changes.as_deref());
            page.dependants = Some(Rc::new(Children::of(output)));
            let fields = if is_news { table.drift.observe(page, settings.on_drift)? } else { None };
            let is_mirrored = !list.identity.is_empty();
            let mut removed =
                if is_mirrored { mirror::remove_unlisted(page, &list.identity)? } else { Removed::default() };
            hooks.before(page)?;
            let outcome = upsert::write(page, rejects, part, size)?;
            hooks.after(page, &outcome);
            removed.add(Removed { own: 0, ..outcome.tally.removed.clone() });
            let written = describe(page, output, list, manner, outcome, closes_rejects)?;
            Ok(Written { removed, fields, batch_size: size.get() as i32, ..written })
        })
    };
    reserve::during(|| {
        reserve::add(list.records.len() * TEXT_GROWTH);
        roles::as_invoker(|_| batch_sizes::learning(output.target, batching, table.batch_size, convert))
    })
}

fn describe<'j>(
    page: &Page,
    output: &'j Output,
    list: &List,
    manner: Manner,
    mut outcome: Outcome,
    closes_rejects: bool,
) -> Result<Written<'j>> {
    let replace = output.settings.replace.as_ref().filter(|_| manner.pages.iter().any(|standing| !standing.is_partial));
    let compared = replace.map(|replace| Compared::new(page.target, replace)).transpose()?;
    let (keys, shape) = (key_digests(page, compared.is_some())?, compared.as_ref().map(Compared::shape));
    let (mut warnings, mut listings, mut children) = (Warnings::of(page), HashMap::new(), Vec::new());
    let changed_pages: BTreeSet<_> = outcome.tally.written.iter().map(|&it| page.inputs.segment(it).page).collect();
    for (segment, records) in page.inputs.spans().filter(|_| !manner.pages.is_empty()) {
        let (standing, mut listing) = (manner.pages[segment.page], Listing::of(page, &records, &keys));
        // The outcome does not say whose row was deleted, so after any deletion all pages count as changed.
        listing.has_changed_rows = changed_pages.contains(&segment.page) || outcome.tally.removed.own > 0;
        if let Some(compared) = compared.as_ref().filter(|_| !standing.is_partial) {
            listing.shape.clone_from(&shape);
            listing.add_scopes(page, segment, &records, compared)?;
        }
        if let Some((since, bounds)) = output.settings.since.as_ref().zip(standing.bounds) {
            let sighting = Sighting::of(page, page.rows.keyed_among(&records), since, bounds)?;
            (listing.extent, listing.old_digests.0) =
                (sighting.extent, sighting.old.iter().map(|&it| keys[it]).collect());
            warnings.add(sighting.warnings);
        }
        listings.insert(segment.page, listing);
    }
    for (child, source) in output.child_sources() {
        let (list, warning) = List::of_child(page, &child.name, source, &outcome.stored)?;
        warnings.add(warning);
        children.extend((!list.segments.is_empty()).then_some((child, list)));
    }
    warnings.add((!list.identity.is_empty()).then(|| mirror::warning(page, &list.identity)).transpose()?);

    let listed = Listed { page, keys: &keys, identity: &list.identity };
    let rejects = Rejects {
        new: listed.rejects(&mut outcome),
        relisted: if closes_rejects { listed.digests() } else { Vec::new() },
    };
    let odd_pages =
        if manner.purpose == Purpose::Together { odd_pages(page, &keys, &rejects) } else { BTreeSet::new() };
    let Outcome { tally, next: next_record, unknown_fields, .. } = outcome;
    let counts = Counts {
        inserted: tally.inserted as u64,
        updated: tally.updated as u64,
        unchanged: tally.unchanged as u64,
        duplicates: outcome.duplicates as u64,
        rejected: rejects.new.len() as u64,
        skipped: outcome.skipped as u64,
        deleted: tally.removed.own as u64,
        tombstones: tally.removed.own as u64,
        batches: tally.batches as u64,
        timeouts: outcome.timeouts as u64,
    };
    let (removed, fields, batch_size, changed) = (Removed::default(), None, 0, tally.written);
    Ok(Written {
        output,
        counts,
        removed,
        next_record,
        batch_size,
        changed,
        unknown_fields,
        fields,
        warnings,
        rejects,
        listings,
        odd_pages,
        children,
    })
}

fn odd_pages(page: &Page, keys: &[u64], rejects: &Rejects) -> BTreeSet<usize> {
    let mut counts = HashMap::<u64, usize>::new();
    keys.iter().for_each(|&key| *counts.entry(key).or_default() += 1);
    let repeated = page.rows.keyed.iter().zip(keys).filter(|(_, key)| counts[key] > 1);
    repeated
        .map(|(&record, _)| page.inputs.segment(record).page)
        .chain(rejects.new.iter().map(|(page, _)| *page))
        .collect()
}
