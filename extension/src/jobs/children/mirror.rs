//! Deletes the children that their parents no longer list. It comes before the writing, so that a new line can take the
//! place of an old one under a unique constraint.

use std::collections::BTreeSet;

use super::lists::List;
use super::rows::Linked;
use crate::base::sql_text::{list, quoted};
use crate::jobs::digests::{self, Digester};
use crate::jobs::keys::arbiter::{Memory, Standing};
use crate::jobs::keys::round::Origin;
use crate::jobs::listing::key_digests;
use crate::jobs::replace::brake::{self, Cause, Deletion, Held, Hold, Limit, Ruling, Weight};
use crate::jobs::warnings::Warning;
use crate::pg::error::Result;
use crate::pg::{Value, names};
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::read::json::Json;
use crate::upsert::search::{Match, Search};
use crate::upsert::write::places::Places;
use crate::upsert::write::removal::Removed;

/// What a run's page is weighed with.
pub struct Scales<'a> {
    pub at_most: Limit,
    pub run: Weight,
    pub hold: Option<&'a Hold>,
    pub memory: &'a Memory,
    pub pages: &'a [Standing],
}

pub struct Weighed {
    pub own: Weight,
    pub ruling: Ruling,
    /// The pages that lack lines.
    pub pages: BTreeSet<usize>,
}

struct Unlisted<'m> {
    row: Value<'m>,
    digest: u64,
    /// Its place among the whole lists.
    parent: usize,
}

/// With no scales, as in a retry, nothing is held.
pub fn remove_unlisted(page: &Page, lines: &List, scales: Option<Scales>) -> Result<(Removed, Option<Weighed>)> {
    let Page { target, rows, watchdog, .. } = page;
    let (identity, key) = (&lines.identity, target.key.columns());
    let linked = Linked::new(target, identity)?;
    // One set for the page, so that a line which moves between two of its parents is only updated.
    let listed: digests::Set = key_digests(page, true)?.into_iter().collect();
    // A record with no readable key could be any of its parent's rows, so nothing is deleted for that parent.
    let is_readable = |record| rows.fates[record] == Fate::Skip || rows.keyed.binary_search(&record).is_ok();
    let are_all_keyed = rows.keyed.len() == rows.fates.len();
    let whole = page.inputs.spans().enumerate().filter(|(place, _)| !lines.partial.contains(place)).map(|it| it.1);
    let whole = Vec::from_iter(whole.filter(|(_, records)| are_all_keyed || records.clone().all(is_readable)));

    let columns = [&key[..], &linked.columns].concat();
    let stored = list(columns.iter().map(|&column| format!(", t.{}", quoted(target.name(column)))), "");
    let (mut digester, mut unlisted) = (Digester::new(target, &key), Vec::new());
    // For each parent: the lines that it has stored, and how many of them it has neither listed nor replaced.
    let mut weights = vec![Weight::default(); whole.len()];
    for (first, parents) in (0..).step_by(page.settings.batching.max).zip(whole.chunks(page.settings.batching.max)) {
        let identities =
            parents.iter().map(|(parent, _)| identity.iter().map(|&place| Json::from(&*parent.link[place])));
        let parents = linked.rows(identities)?;
        let note = |Match { given, values, .. }: Match| {
            let (parent, digest) = (first + given, digester.digest(values.iter().copied()));
            weights[parent].rows += 1;
            if !listed.contains(&digest) {
                let attributes = columns.iter().map(|&column| target.columns[column].attribute.index);
                let row = target.table.shape.row(target.memory, attributes.zip(values.iter().copied()));
                unlisted.push(Unlisted { row, digest, parent });
                weights[parent].going += 1;
            }
        };
        watchdog.watch(None, || {
            target.search(&linked.search(parents), &stored, "", note);
            Ok(())
        })?;
    }
    for (weight, (_, records)) in weights.iter_mut().zip(&whole) {
        weight.going = weight.going.min(weight.rows.saturating_sub(records.len() as u64));
    }

    let page_of = |line: &Unlisted| whole[line.parent].0.page;
    let weighed = scales.map(|scales| {
        let (own, pages) =
            (weights.iter().copied().fold(Weight::default(), Weight::and), unlisted.iter().map(page_of).collect());
        let deletion = Deletion { own, is_part: true, run: scales.run, hold: scales.hold, ..Deletion::default() };
        let mut weighed = Weighed { own, ruling: brake::weigh(scales.at_most, deletion), pages };
        if unlisted.iter().any(|line| scales.is_shared(line.digest, page_of(line))) {
            weighed.own.going = std::mem::take(&mut unlisted).len() as u64;
            weighed.ruling.held =
                Some(Held { reason: "another partition has listed them".into(), cause: Cause::Shared });
        } else if weighed.ruling.held.is_some() {
            unlisted.retain(|line| weights[line.parent].going == 0);
        }
        weighed
    });
    Ok((remove(page, &linked, &columns, &unlisted)?, weighed))
}

impl Scales<'_> {
    /// Such a hold stands, since the other partition may not be read again.
    fn is_shared(&self, digest: u64, page: usize) -> bool {
        let own = self.pages[page].origin;
        // A later file of a series has the whole of each record.
        let is_another = |other: Origin, _| {
            other.partition != own.partition
                && other.round == own.round
                && (own.series == 0 || other.series != own.series)
        };
        match self.hold {
            Some(hold) if hold.is_shared => !hold.is_released,
            _ => self.memory.find(digest, own, is_another).is_some(),
        }
    }
}

fn remove(page: &Page, linked: &Linked, columns: &[usize], unlisted: &[Unlisted]) -> Result<Removed> {
    let Page { target, watchdog, .. } = page;
    let same =
        target.key.parts.iter().map(|part| {
            part.is_same(&format!("t.{}", quoted(target.name(part.column))), &format!("s.c{}", part.column))
        });
    let condition = list(same.chain([linked.condition.clone()]), " AND ");
    let (remover, mut removed) = (page.remover(), Removed::default());
    for batch in unlisted.chunks(page.settings.batching.max) {
        removed.add(watchdog.watch(Some(page.settings.batching.timeout), || {
            let (rows, mut places) =
                (page.row_array(target.memory, batch.iter().map(|line| line.row)), Places::new(target));
            remover.lock(&Search { rows, columns, condition: &condition, index: target.key_index() }, &mut places);
            remover.remove(&places)
        })?);
    }
    Ok(removed)
}

/// With no index, each page reads the whole table.
pub fn warning(page: &Page, identity: &[usize]) -> Result<Warning> {
    let linked = Linked::new(page.target, identity)?;
    let columns = list(linked.columns.iter().map(|&column| names::identifier(page.target.name(column))), ", ");
    let warning =
        format!("no index finds a parent's rows; run: CREATE INDEX ON {} ({columns});", page.target.table.name);
    Ok(("index".into(), linked.index.is_none().then_some(warning)))
}
