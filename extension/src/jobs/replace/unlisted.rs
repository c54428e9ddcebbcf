//! Finds the rows of some scopes that were not listed. It locks no row.

use std::collections::HashSet;
use std::rc::Rc;

use super::compared::{Compared, Spelled};
use crate::jobs::digests::{self, Digester};
use crate::jobs::listing::Listing;
use crate::jobs::output::Output;
use crate::pg::error::Result;
use crate::pg::roles::{self, Owner};
use crate::pg::transactions::Horizon;
use crate::pg::{Value, routine};
use crate::upsert::spread::Engine;

/// The most rows in one row of `intake._pending_deletion`, and so in one batch.
const ROWS_KEPT_TOGETHER: usize = 1000;

/// What becomes of the unlisted rows, each of which is its key and then its scope.
trait Finder {
    /// `xmin` is there if the table has one that means something here.
    fn unlisted(&mut self, compared: &Compared, digest: u64, row: &[Option<Value>], xmin: Option<u32>);

    /// Called now and then, when a statement may be run.
    fn pause(&mut self, _: Owner, _is_last: bool) {}
}

/// Gives how many rows the scopes have. Finds nothing if the columns are no longer those that were listed.
fn scan(output: &Output, listings: &[&Listing], finder: &mut impl Finder) -> Result<u64> {
    let (settings, mut listed, mut in_scope) = (&output.settings, digests::Set::default(), 0);
    let Some(replace) = &settings.replace else { return Ok(0) };
    listings.iter().try_for_each(|listing| digests::add(&mut listed, &listing.digests).map(drop))?;
    let scopes: HashSet<&Spelled> = listings.iter().flat_map(|listing| &listing.scopes).collect();
    roles::as_invoker(|owner| {
        output.request("[]").describe(|_, watchdog, target| {
            let compared = Compared::new(target, &replace.scope)?;
            if listings[0].shape != Some(compared.shape()) {
                return Ok(0);
            }
            let mut digester = Digester::new(target, &compared.key);
            let start = settings.since.as_ref().map(|since| since.above_start(target, settings.upsert.zones.own));
            let above_start = start.transpose()?.flatten().unwrap_or("true".into());
            let (columns, table) = (compared.select_list(&compared.key_and_scope()), target.rows());
            let has_xmin = matches!(target.engine(), None | Some(Engine::Inheritance)) && target.table.may_be_read();
            let xmin = if has_xmin { "t.xmin" } else { "NULL::pg_catalog.xid" };
            let sql =
                |matches: &str| format!("SELECT {xmin}, {columns} FROM {table} t WHERE {matches} AND {above_start}");
            watchdog.watch(None, || {
                for alike in compared.read(&compared.scope, scopes.into_iter()) {
                    target.with_matching(&alike.search(&compared.scope, None), &[], sql, |statement, arguments| {
                        let see = |finder: &mut _, row: &[Option<Value>]| {
                            in_scope += 1;
                            let digest = digester.digest(row[1..].iter().copied());
                            if !listed.contains(&digest) {
                                Finder::unlisted(finder, &compared, digest, &row[1..], row[0].map(Value::as_xid));
                            }
                        };
                        statement.stream(arguments, finder, see, |finder| finder.pause(owner, false));
                    });
                }
                finder.pause(owner, true);
                Ok(in_scope)
            })
        })
    })
}

#[derive(Default)]
pub struct Counted {
    pub in_scope: u64,
    /// The digests of the unlisted rows.
    pub unlisted: Vec<u64>,
    /// The scopes that have them.
    pub scopes: digests::Set,
    /// `None` once one of them may have been written after this.
    pub all_before: Option<Rc<Horizon>>,
}

impl Finder for Counted {
    fn unlisted(&mut self, compared: &Compared, digest: u64, row: &[Option<Value>], xmin: Option<u32>) {
        self.unlisted.push(digest);
        self.scopes.insert(compared.scope_digest(&row[compared.key.len()..]));
        self.all_before.take_if(|horizon| xmin.is_none_or(|xmin| horizon.precedes(xmin)));
    }
}

pub fn count(output: &Output, listings: &[&Listing], asked_at: Option<Rc<Horizon>>) -> Result<Counted> {
    let mut counted = Counted { all_before: asked_at, ..Counted::default() };
    counted.in_scope = scan(output, listings, &mut counted)?;
    Ok(counted)
}

struct Keeper<'a> {
    partition: i64,
    output: &'a str,
    shape: Option<&'a str>,
    doomed: &'a digests::Set,
    rows: Vec<String>,
}

impl Finder for Keeper<'_> {
    fn unlisted(&mut self, compared: &Compared, digest: u64, row: &[Option<Value>], _: Option<u32>) {
        if self.doomed.contains(&digest) {
            self.rows.push(serde_json::to_string(&compared.spell(&compared.key_and_scope(), row)).expect("plain data"));
        }
    }

    fn pause(&mut self, owner: Owner, is_last: bool) {
        while self.rows.len() >= if is_last { 1 } else { ROWS_KEPT_TOGETHER } {
            let rows: Vec<_> = self.rows.drain(..self.rows.len().min(ROWS_KEPT_TOGETHER)).collect();
            let Self { partition, output, shape, .. } = &*self;
            owner.act(|| {
                routine::run(
                    "_keep_unlisted",
                    &[("partition_id", partition), ("output", output), ("shape", shape), ("rows", &rows)],
                )
            });
        }
    }
}

/// Stores those of the unlisted rows that are doomed as the partition's pending deletions.
pub fn keep(partition: i64, output: &Output, listing: &Listing, doomed: &digests::Set) -> Result<()> {
    let mut keeper =
        Keeper { partition, output: &output.name, shape: listing.shape.as_deref(), doomed, rows: Vec::new() };
    scan(output, &[listing], &mut keeper).map(drop)
}
