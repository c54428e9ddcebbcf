//! A row that is deleted takes its children with it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::link::{Link, spell};
use super::rows::Linked;
use crate::base::sql_text::{list, quoted};
use crate::jobs::changes;
use crate::jobs::output::Output;
use crate::pg::error::Result;
use crate::pg::{self, Value};
use crate::upsert::read::json::Json;
use crate::upsert::write::places::Places;
use crate::upsert::write::removal::{Dependants, Removed, Remover};

pub struct Children(Vec<Rc<Output>>);

impl Children {
    pub fn of(parent: &Output) -> Self {
        Self(parent.children.clone())
    }
}

impl Dependants for Children {
    /// In reverse, since a later table may refer to an earlier one.
    fn remove(&self, parents: &Remover, places: &Places) -> Result<BTreeMap<String, usize>> {
        let mut all = Removed::default();
        for child in self.0.iter().rev() {
            let Some(source) = &child.source else { continue };
            let mut removed = remove(child, &Link::new(parents.target, &child.name, source)?, parents, places)?;
            removed.below.insert(child.name.clone(), removed.own);
            all.add(removed);
        }
        Ok(all.below)
    }
}

/// Removes the child's rows that belong to these parents.
fn remove(child: &Output, link: &Link, parents: &Remover, places: &Places) -> Result<Removed> {
    pg::check_stack_depth();
    let &Remover { watchdog, now, .. } = parents;
    let name = |&place: &usize| format!("t.{}", quoted(parents.target.name(link.columns[place])));
    let (table, names) = (parents.target.rows(), list(link.identity.iter().map(name), ", "));
    let mut identities: Vec<Vec<_>> = Vec::new();
    let note = |row: &[Option<Value>]| identities.push(row.iter().copied().map(spell).collect());
    places.query(&[], |holds| format!("SELECT {names} FROM {table} t WHERE {holds}"), note);

    child.request("[]").describe_within(parents.target.spi, watchdog, |target| {
        let (events, children) = (&changes::all(target, child.settings.emit_changes.as_deref()), Children::of(child));
        let remover = Remover { watchdog, target, events, dependants: Some(&children), now };
        let (linked, mut places) = (Linked::new(target, &link.identity)?, Places::new(target));
        let rows = linked.rows(identities.iter().map(|values| values.iter().map(|it| Json::from(&**it))))?;
        remover.lock(&linked.search(rows), &mut places);
        remover.remove(&places)
    })
}
