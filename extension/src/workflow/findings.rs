//! What a page that has been written shows about its pass.

use envelope::Read;

use super::page::{End, Page, as_list};
use crate::jobs::claims::NO_CASE;
use crate::jobs::keys::round::{self, Relation};
use crate::jobs::keys::series;
use crate::jobs::ledger::Ledger;
use crate::jobs::listing::Listing;
use crate::jobs::output::OWN;
use crate::jobs::passes::findings::{Findings, Kind};
use crate::jobs::passes::readings::{self, List};
use crate::jobs::replace::brake::{Cause, Weight};
use crate::jobs::warnings::{MOST_SUBJECTS, Warnings, list_place};
use crate::jobs::writing::Written;
use crate::pg::row::sql_row;
use crate::pg::{names, routine};

/// The place that a job has found something at once its page 0 has brought no new key.
const PAGE_ZERO: &str = "page 0";

sql_row! {
    struct Named {
        id: i64,
        name: String,
    }
}

/// The job's own table comes first in `listings`.
pub fn of_lists(ledger: &Ledger, page: &Page, listings: &[(String, Listing)], own: &Written) -> readings::Page {
    let list = |(name, listing): &(String, Listing)| {
        let (has_no_list, shape) = (as_list(page.lists[name]).is_none(), listing.shape.clone());
        let (records, unreadable, inserted) = (listing.records, listing.unreadable(), listing.inserted);
        (name.clone(), List { records, unreadable, has_no_list, inserted, shape })
    };
    readings::Page {
        total: page.total.map(|total| total as u64),
        is_below_since: listings[0].1.is_below_since,
        opaque_mark: page.mark.clone(),
        replies: page.replies(),
        began: ledger.claims[page.claim].pass.bounds(page.source_time, ledger.now).map(|bounds| bounds.began),
        extent: listings[0].1.extent,
        habits: own.habits.clone(),
        lists: listings.iter().map(list).collect(),
    }
}

/// Pages that were written together share what their tables have found, and so are given again one by one if that
/// fails them.
pub fn against(ledger: &mut Ledger, page: &Page, listings: &[(String, Listing)], written: &[Written]) -> Findings {
    let (mut findings, mut places) = (Findings::default(), Warnings::default());
    let known = ledger.claims[page.claim].pass.progress.readings.as_ref().map(|it| &it.reading.findings.clashes);
    for Written { output, findings: of_table, clashes, places: of_records, .. } in written {
        findings.add(of_table.clone());
        findings.object(Kind::Key, clashes.within_file.clone());
        if clashes.is_concerned || known.is_some_and(|known| known.contains_key(&output.name)) {
            findings.clashes.insert(output.name.clone(), clashes.of_round.clone());
        }
        places.add(of_records.0.clone());
    }
    places.add(page.places.iter().cloned());
    let has_records = listings[0].1.records > 0;
    for (name, listing) in listings {
        let is_owed = if name == OWN { page.total != Some(0) } else { has_records };
        if listing.records > 0 {
            places.add([(list_place(name), None)]);
        } else if is_owed && as_list(page.lists[name]).is_none() {
            let whose = if name == OWN { String::new() } else { format!(" for \"{name}\"") };
            let said = format!("no reply has ever had a list{whose}; give '[]' where the source says that it has none");
            places.add([(list_place(name), Some(said))]);
        }
    }
    if page.is_page_zero {
        let objection = page_zero(ledger, &written[0]);
        places.add(objection.is_none().then(|| (PAGE_ZERO.into(), None)));
        findings.object(Kind::Partial, objection);
    } else if has_records && !listings[0].1.is_below_since && (page.end == End::Last || page.case_key.is_some()) {
        findings.object(Kind::Partial, sign_of_more(ledger, page, listings[0].1.records));
    }

    let cut = |text: String, most| text.chars().take(most).collect::<String>();
    for (place, said) in places.0.into_iter().take(MOST_SUBJECTS).map(|(place, said)| (cut(place, 200), said)) {
        match said {
            _ if ledger.run.job.found.contains(&place) => {}
            Some(said) => drop(findings.unfound.insert(place, cut(said, 1000))),
            None => drop(ledger.work.found.insert(place)),
        }
    }
    findings
}

fn sign_of_more(ledger: &Ledger, page: &Page, records: u64) -> Option<String> {
    let readings = ledger.claims[page.claim].pass.progress.readings.as_ref().filter(|_| page.case_key.is_none());
    let (before, envelope) = (readings.map(|it| &it.reading), page.envelope.as_deref()?);
    let read = Read {
        records: records + before.map_or(0, |it| it.records()),
        pages: page.replies() + before.map_or(0, |it| it.replies.max(it.pages)),
    };
    let mut totals =
        page.total.map(|it| it as u64).into_iter().chain(before.and_then(|it| it.totals).map(|it| it.smallest));
    if totals.any(|total| (1..=read.records).contains(&total)) {
        return None;
    }
    envelope::objection(&envelope::leaves(envelope, &[], envelope::members), read, &ledger.run.settings().ignored)
}

fn page_zero(ledger: &Ledger, own: &Written) -> Option<String> {
    let (round, had) = (round::of(ledger.run.id, OWN), own.had.values().next()?);
    let mut round = round.borrow_mut();
    round.catch_up(ledger.run.job.id, ledger.run.id, OWN);
    let is_new = |digest: &&u64| !round.others(**digest, had.origin).any(|(_, it)| it == Relation::SameList);
    let count = had.stored.iter().filter(is_new).count();
    let mend = "write paging.first = 0, or paging.first = 1 if they are no part of the list";
    (count > 0).then(|| format!("page 0 has {count} key(s) that no other page has; {mend}"))
}

/// Adds a child's lines to the run's weight, and gives the failure if they are held.
pub fn weigh_lines(ledger: &mut Ledger, page: &Page, written: &Written, has_holds: bool) -> Option<String> {
    let (weighed, name) = (written.weighed.as_ref()?, &written.output.name);
    let lister = ledger.lister(page.claim, page.case_key.as_deref().unwrap_or(NO_CASE));
    ledger.add_weight(name, weighed.ruling.weight);
    let Some(held) = &weighed.ruling.held else {
        if has_holds && written.removed.own > 0 {
            lister.lessen(name, weighed.own.going);
        }
        return None;
    };
    lister.hold(name, weighed.own, held, true);
    let (Weight { rows, going }, table) = (weighed.own, names::of_relation(written.output.target)?);
    let mend = match held.cause {
        Cause::Shared => "if each brings a part of the lines, give the child mirror = false; ",
        Cause::Itself | Cause::Run => "",
    };
    let release = ledger.run.job.release_advice();
    Some(format!("{going} of {rows} lines in {table} were not listed, and are held: {}; {mend}{release}", held.reason))
}

/// A file that changes rows has the later files of its series read again, so that those still win.
pub fn later_files(ledger: &Ledger, page: &Page, written: &[Written]) -> Vec<i64> {
    let name = &ledger.claims[page.claim].pass.name;
    let may_undo = |it: &Written| {
        let may_revive = it.counts.inserted > 0 && it.output.settings.shaping.delete_when.is_some();
        it.counts.updated + it.counts.deleted + it.removed.own as u64 > 0 || may_revive
    };
    if page.edition.is_none() || !written.iter().any(may_undo) || series::of(name).is_none() {
        return Vec::new();
    }
    let begun: Vec<Named> = routine::call("_begun_partitions", &[("job_id", &ledger.run.job.id)]);
    begun.into_iter().filter(|other| series::follows(&other.name, name)).map(|other| other.id).collect()
}
