//! Deletes the children that their parents no longer list. It comes before the writing, so that a new line can take the
//! place of an old one under a unique constraint.

use super::rows::Linked;
use crate::base::sql_text::{list, quoted};
use crate::jobs::digests::{self, Digester};
use crate::jobs::listing::key_digests;
use crate::jobs::warnings::Warning;
use crate::pg::error::Result;
use crate::pg::names;
use crate::upsert::convert::rows::Fate;
use crate::upsert::page::Page;
use crate::upsert::read::json::Json;
use crate::upsert::search::{Match, Search};
use crate::upsert::write::places::Places;
use crate::upsert::write::removal::Removed;

pub fn remove_unlisted(page: &Page, identity: &[usize]) -> Result<Removed> {
    let Page { target, rows, watchdog, .. } = page;
    let (linked, key) = (Linked::new(target, identity)?, target.key.columns());
    // One set for the page, so that a line which moves between two of its parents is only updated.
    let listed: digests::Set = key_digests(page, true)?.into_iter().collect();
    // A record with no readable key could be any of its parent's rows, so nothing is deleted for that parent.
    let is_readable = |record| rows.fates[record] == Fate::Skip || rows.keyed.binary_search(&record).is_ok();
    let are_all_keyed = rows.keyed.len() == rows.fates.len();
    let whole = page.inputs.spans().filter(|(_, records)| are_all_keyed || records.clone().all(is_readable));
    let whole: Vec<_> = whole.map(|(segment, _)| segment).collect();

    let columns = [&key[..], &linked.columns].concat();
    let stored = list(columns.iter().map(|&column| format!(", t.{}", quoted(target.name(column)))), "");
    let (mut digester, mut unlisted) = (Digester::new(target, &key), Vec::new());
    for parents in whole.chunks(page.settings.batching.max) {
        let identities = parents.iter().map(|parent| identity.iter().map(|&place| Json::from(&*parent.link[place])));
        let parents = linked.rows(identities)?;
        let note = |Match { values, .. }: Match| {
            if !listed.contains(&digester.digest(values.iter().copied())) {
                let attributes = columns.iter().map(|&column| target.columns[column].attribute.index);
                unlisted.push(target.table.shape.row(target.memory, attributes.zip(values.iter().copied())));
            }
        };
        watchdog.watch(None, || {
            target.search(&linked.search(parents), &stored, "", note);
            Ok(())
        })?;
    }

    let same =
        target.key.parts.iter().map(|part| {
            part.is_same(&format!("t.{}", quoted(target.name(part.column))), &format!("s.c{}", part.column))
        });
    let condition = list(same.chain([linked.condition.clone()]), " AND ");
    let (remover, mut removed) = (page.remover(), Removed::default());
    for batch in unlisted.chunks(page.settings.batching.max) {
        removed.add(watchdog.watch(Some(page.settings.batching.timeout), || {
            let (rows, mut places) = (page.row_array(target.memory, batch.iter().copied()), Places::new(target));
            remover.lock(
                &Search { rows, columns: &columns, condition: &condition, index: target.key_index() },
                &mut places,
            );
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
