//! Writes one table's list, and says what that has shown.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::children::cascade::Children;
use super::children::lists::List;
use super::children::mirror::{self, Scales, Weighed};
use super::clearing::{self, Clearing, Weights};
use super::counts::Counts;
use super::drift::{Fields, Observation, Policy};
use super::job::Job;
use super::keys::arbiter::{Clashes, Memory, Referee, Standing};
use super::keys::round::Had;
use super::listing::{Listing, key_digests};
use super::output::{OWN, Output};
use super::passes::findings::{Findings, Kind};
use super::rejects::{Listed, Rejects};
use super::replace::brake::Hold;
use super::replace::compared::Compared;
use super::run::Run;
use super::since::points::Points;
use super::since::sighting::Sighting;
use super::warnings::{Warning, Warnings};
use super::witnesses::Testimony;
use super::{batch_sizes, changes};
use crate::pg::convert::{Named, TEXT_GROWTH};
use crate::pg::error::Result;
use crate::pg::roles::{self, Owner};
use crate::pg::{reserve, routine};
use crate::upsert::convert::habits::Habits;
use crate::upsert::page::Page;
use crate::upsert::read::inputs::Surroundings;
use crate::upsert::settings::{OnAbsent, OnBadRecord, OnKeyClash};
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

/// What a run adds to the records of its pages.
pub struct OfRun<'a> {
    pub run: &'a Run,
    /// One for each page.
    pub pages: Rc<[Standing]>,
    /// Those of the page's list, if it comes alone.
    pub holds: Vec<Hold>,
    /// What the list's earlier pages have shown, if it comes alone.
    pub habits: Habits,
}

#[derive(Clone, Copy)]
pub struct Manner<'a> {
    pub purpose: Purpose,
    pub part: Part,
    /// A retry has none, and so nothing is listed or weighed.
    pub of_run: Option<&'a OfRun<'a>>,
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
    pub(super) has_regained_a_field: bool,
    pub warnings: Warnings,
    pub rejects: Rejects,
    /// The places that have found something, or nothing.
    pub places: Warnings,
    /// Why the run is incomplete, although its passes may conclude.
    pub(super) unproven: Vec<Warning>,
    pub findings: Findings,
    pub clashes: Clashes,
    /// Only of a child that mirrors.
    pub weighed: Option<Weighed>,
    pub(super) testimony: Testimony,
    pub(super) values: Weights,
    pub habits: Habits,
    /// These two are by page. A child has no listings.
    pub listings: HashMap<usize, Listing>,
    pub had: BTreeMap<usize, Had>,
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
        fed_before: table.drift.fed(),
        habits: manner.of_run.filter(|_| output.name == OWN).map_or(&list.habits, |it| &it.habits).clone(),
        are_apart: matches!(purpose, Purpose::Retry { .. }),
        doubts_points: table.drift.has_had_commas(),
    };
    let mut batching = settings.upsert.batching;
    batching.target = part.time.map_or(batching.target, |time| batching.target.min(time));
    // Each part of a page lists all of it, so only the first looks at what is about the whole.
    let is_news = part.from == 0 && matches!(purpose, Purpose::OnePage | Purpose::Together);
    let closes_rejects = is_news && table.has_open_rejects || purpose == Purpose::BelowRetry;
    let mut convert = |size: &mut _, owner: Owner| {
        request.convert(&surroundings, |page, rejects| {
            page.events = changes::all(page.target, settings.emit_changes.as_deref());
            page.dependants = Some(Rc::new(Children::of(output)));
            let Observation { fields, has_regained_a_field } =
                if is_news { table.drift.observe(page, settings.on_drift)? } else { Observation::default() };
            let of_run = manner.of_run.map(|it| (it, Rc::new(Memory::new(job.id, it.run.id, &output.name, owner))));
            let testify = |_| Testimony::of(job, output, page.target, page.watchdog, owner, false);
            let mut testimony = manner.of_run.map(testify).transpose()?.unwrap_or_default();
            let referee = of_run.as_ref().map(|(of_run, memory)| referee(page, output, of_run, memory)).transpose()?;
            page.arbiter = referee.clone().map(|referee| referee as _);
            let (mut removed, weighed) = match settings.mirror.filter(|_| !list.identity.is_empty()) {
                None => Default::default(),
                Some(at_most) => {
                    let scales = of_run.as_ref().map(|(OfRun { run, pages, holds, .. }, memory)| {
                        let (run, hold) = (
                            run.weights.get(&output.name).copied().unwrap_or_default(),
                            holds.iter().find(|it| it.output == output.name),
                        );
                        Scales { at_most, run, hold, memory, pages }
                    });
                    mirror::remove_unlisted(page, list, scales)?
                }
            };
            hooks.before(page)?;
            let is_shared = || {
                let own: &Named = &[("job_id", &job.id), ("output", &output.name), ("target", &output.target)];
                !page.clearing_slots().is_empty() && owner.act(|| routine::call("_is_shared", own))
            };
            if page.settings.on_absent == OnAbsent::ClearUnlessShared && is_shared() {
                page.keep_absent();
            }
            let has_brake = page.settings.on_absent != OnAbsent::Keep && settings.on_drift.missing != Policy::Ignore;
            let begin = |memory: &Memory| Clearing::begin(page, &table.drift, &memory.round.borrow().values, is_news);
            let clearing = of_run.as_ref().filter(|_| has_brake).map(|(_, memory)| &**memory).map(begin);
            let outcome = upsert::write(page, rejects, Part { is_one_of_many: true, ..part }, size)?;
            hooks.after(page, &outcome);
            removed.add(Removed { own: 0, ..outcome.tally.removed.clone() });
            if let Some(OfRun { run, .. }) = manner.of_run {
                let news_since = (!outcome.tally.written.is_empty()).then_some(run.round_start);
                testimony.call_witnesses(job, output, page, &outcome.stored, news_since, owner)?;
            }
            let clashes = referee.map(|referee| referee.clashes(page)).unwrap_or_default();
            let mut written = describe(page, job, output, list, manner, outcome, closes_rejects.then_some(owner))?;
            if purpose == Purpose::Together && has_brake {
                written.odd_pages.extend(clearing::pages_without_a_field(page, &table.drift));
            }
            let (values, held) = clearing.unwrap_or_default().end();
            let objection = held.first().map(|column| clearing::objection(&job.name, &page.target.table.name, column));
            written.findings.object(Kind::Held, objection);
            let (fields, batch_size) = (table.drift.holding(fields, &held), size.get() as i32);
            Ok(Written {
                removed,
                fields,
                has_regained_a_field,
                batch_size,
                clashes,
                weighed,
                testimony,
                values,
                ..written
            })
        })
    };
    let written = reserve::during(|| {
        reserve::add(list.records.len() * TEXT_GROWTH);
        roles::as_invoker(|owner| {
            batch_sizes::learning(output.target, batching, table.batch_size, |size| convert(size, owner))
        })
    });
    written.map_err(|mut error| {
        // Its position is not among the job's own records.
        if output.name != OWN && error.message.starts_with("bad record") {
            error.message = format!("in \"{}\": {}", output.name, error.message);
        }
        error
    })
}

fn referee<'a>(page: &Page<'a>, output: &Output, of_run: &OfRun, memory: &Rc<Memory>) -> Result<Rc<Referee<'a>>> {
    let since = output.settings.since.as_ref().map(|it| Points::new(page, it).map(|points| (&*it.column, points)));
    // Under `since` a record comes again because it has changed, and so do its children.
    let counts_clashes = page.settings.on_key_clash == OnKeyClash::Fail && !of_run.run.job.definition.has_since();
    Referee::new(page, memory.clone(), of_run.pages.clone(), since.transpose()?, counts_clashes).map(Rc::new)
}

/// `keys` has a digest for each of `Rows::keyed`.
fn had_by_page(page: &Page, pages: &[Standing], keys: &[u64], outcome: &Outcome) -> BTreeMap<usize, Had> {
    let (keyed, mut all) = (&page.rows.keyed, BTreeMap::new());
    let digest = |&record: &usize| match keyed.get(record) {
        Some(&same) if same == record => keys[record],
        _ => keys[keyed.partition_point(|&it| it < record)],
    };
    for (records, is_written) in [(&outcome.stored, false), (&outcome.tally.written, true)] {
        let page_of = |record: usize| if pages.len() == 1 { 0 } else { page.inputs.segment(record).page };
        for alike in records.chunk_by(|&left, &right| page_of(left) == page_of(right)) {
            let place = page_of(alike[0]);
            let had = all.entry(place).or_insert_with(|| Had {
                origin: pages[place].origin,
                stored: Vec::new(),
                written: Vec::new(),
            });
            if is_written { &mut had.written } else { &mut had.stored }.extend(alike.iter().map(digest));
        }
    }
    all
}

/// `closer` is given if the list closes earlier rejects.
fn describe<'j>(
    page: &Page,
    job: &Job,
    output: &'j Output,
    list: &List,
    manner: Manner,
    mut outcome: Outcome,
    closer: Option<Owner>,
) -> Result<Written<'j>> {
    let (pages, ignored) = (manner.of_run.map_or(&[][..], |it| &it.pages), &job.definition.settings.ignored);
    let replace = output.settings.replace.as_ref().filter(|_| pages.iter().any(|standing| !standing.is_incremental));
    let compared = replace.map(|replace| Compared::new(page.target, &replace.scope)).transpose()?;
    let (keys, shape) = (key_digests(page, compared.is_some())?, compared.as_ref().map(Compared::shape));
    let (mut warnings, mut listings, mut children) = (Warnings::of(page), HashMap::new(), Vec::new());
    let (mut places, mut unproven, mut findings) =
        (Warnings::of_conditions(page, ignored), Vec::new(), Findings::default());
    findings.object(Kind::Key, outcome.clash.take());
    let had = if pages.is_empty() { BTreeMap::new() } else { had_by_page(page, pages, &keys, &outcome) };
    for (segment, records) in page.inputs.spans().filter(|_| !pages.is_empty() && output.source.is_none()) {
        let (standing, mut listing) = (pages[segment.page], Listing::of(page, &records, &keys));
        // The outcome does not say whose row was deleted, so after any deletion all pages count as changed.
        let written = had.get(&segment.page).map_or(0, |had| had.written.len());
        listing.has_changed_rows = written > 0 || outcome.tally.removed.own > 0;
        for digested in page.rows.digested.iter().filter(|it| records.contains(&it.record)) {
            listing.contents.0.push(digested.content);
            listing.unsettled.0.extend(segment.earlier.unsettled.is_some().then_some(digested.row));
        }
        listing.inserted = written.min(outcome.tally.inserted) as u64;
        if let Some(compared) = compared.as_ref().filter(|_| !standing.is_incremental) {
            listing.shape.clone_from(&shape);
            listing.add_scopes(page, segment, &records, compared)?;
        }
        if let Some((since, bounds)) = output.settings.since.as_ref().zip(standing.bounds) {
            let sighting = Sighting::of(page, page.rows.keyed_among(&records), since, bounds, ignored)?;
            (listing.extent, listing.old_digests.0) =
                (sighting.extent, sighting.old.iter().map(|&it| keys[it]).collect());
            listing.is_below_since = sighting.is_below_since;
            warnings.add(sighting.warnings);
            findings.object(Kind::Since, sighting.objection);
        }
        listings.insert(segment.page, listing);
    }
    for (child, source) in output.child_sources() {
        let (list, remarks) = List::of_child(page, child, source, &outcome.stored, ignored)?;
        // A list that the job has found before may be missing by chance, and no line goes for that.
        warnings.add(remarks.place.clone().filter(|(subject, _)| job.found.contains(subject)));
        places.add(remarks.place);
        unproven.extend(remarks.unproven);
        children.extend((!list.segments.is_empty()).then_some((child, list)));
    }
    let is_mirrored = output.settings.mirror.is_some() && !list.identity.is_empty();
    warnings.add(is_mirrored.then(|| mirror::warning(page, &list.identity)).transpose()?);

    let earlier = closer.map(|owner| {
        move |digests: &Vec<u64>| {
            let own: &Named = &[("job_id", &job.id), ("output", &output.name), ("digests", digests)];
            owner.act(|| routine::call("_open_rejects_with", own))
        }
    });
    let rejects = Listed { page, output, keys: &keys, identity: &list.identity }.rejects(&mut outcome, earlier);
    let odd_pages =
        if manner.purpose == Purpose::Together { odd_pages(page, &keys, &rejects) } else { BTreeSet::new() };
    let Outcome { tally, next: next_record, unknown_fields, .. } = outcome;
    let counts = Counts {
        inserted: tally.inserted as u64,
        updated: tally.updated as u64,
        unchanged: tally.unchanged as u64,
        outdated: tally.outdated.len() as u64,
        duplicates: outcome.duplicates as u64,
        rejected: rejects.new.len() as u64,
        skipped: outcome.skipped as u64,
        deleted: tally.removed.own as u64,
        tombstones: tally.removed.own as u64,
        batches: tally.batches as u64,
        timeouts: outcome.timeouts as u64,
    };
    let (removed, fields, has_regained_a_field, batch_size, clashes, weighed, testimony, values) = Default::default();
    Ok(Written {
        output,
        counts,
        removed,
        next_record,
        batch_size,
        changed: tally.written,
        unknown_fields,
        fields,
        has_regained_a_field,
        warnings,
        rejects,
        places,
        unproven,
        findings,
        clashes,
        weighed,
        testimony,
        values,
        habits: page.rows.habits.clone(),
        listings,
        had,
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
