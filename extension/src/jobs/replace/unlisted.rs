//! Finds the rows of a pass's scopes that it did not list. It locks no row.

use std::collections::HashSet;

use pgrx::pg_sys;

use super::{Compared, Spelled};
use crate::base::error::Result;
use crate::jobs::digests::{self, Digester};
use crate::jobs::settings::OutputSettings;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::roles::{self, Owner};
use crate::pg::spi::{Access, Spi};
use crate::pg::{Value, memory};

sql_function!("intake_count_unlisted", count_unlisted);
sql_function!("intake_collect_unlisted", collect_unlisted);

/// The most rows in one row of `intake._pending_deletion`, and so in one batch.
const ROWS_KEPT_TOGETHER: usize = 1000;

/// What becomes of the unlisted rows, each of which is its key and then its scope.
trait Finder {
    fn unlisted(&mut self, compared: &Compared, row: &[Option<Value>]);

    /// Called now and then, when a statement may be run.
    fn pause(&mut self, _spi: &Spi, _is_last: bool) {}
}

/// Gives how many rows the scopes have. Finds nothing if the columns are no longer those that were listed.
fn scan(call: &Call, finder: &mut impl Finder) -> Result<usize> {
    let settings = OutputSettings::of(call)?;
    let Some(replace) = &settings.replace else { return Ok(0) };
    let (mut listed, mut in_scope) = (digests::Set::default(), 0);
    digests::add_stored(&mut listed, call.bytes(6).unwrap_or_default())?;
    let pages: Vec<Vec<Spelled>> = call.parsed::<Option<_>>(1)?.unwrap_or_default();
    let scopes: HashSet<Spelled> = pages.into_iter().flatten().collect();
    settings.request(call, "[]")?.describe(|spi, watchdog, target| {
        let compared = Compared::new(target, replace)?;
        if call.text(5) != Some(&compared.shape()) {
            return Ok(0);
        }
        let mut digester = Digester::new(target, &compared.key);
        let start = settings.since.as_ref().map(|since| since.above_start(target, settings.upsert.time_zone));
        let above_start = start.transpose()?.flatten().unwrap_or("true".into());
        watchdog.watch(None, || {
            for alike in compared.read(&compared.scope, scopes.into_iter()) {
                let (columns, table) = (compared.select_list(&compared.key_and_scope()), target.rows());
                let sql = |matches: &str| format!("SELECT {columns} FROM {table} t WHERE {matches} AND {above_start}");
                target.with_matching(&alike.search(&compared.scope, None), &[], sql, |statement, arguments| {
                    statement.stream(
                        arguments,
                        finder,
                        |finder, row| {
                            in_scope += 1;
                            if !listed.contains(&digester.digest(row.iter().copied())) {
                                finder.unlisted(&compared, row);
                            }
                        },
                        |finder| finder.pause(spi, false),
                    )
                });
            }
            finder.pause(spi, true);
            Ok(in_scope)
        })
    })
}

#[derive(Default)]
struct Counter {
    rows: usize,
    scopes: digests::Set,
}

impl Finder for Counter {
    fn unlisted(&mut self, compared: &Compared, row: &[Option<Value>]) {
        self.rows += 1;
        self.scopes.insert(compared.scope_digest(&row[compared.key.len()..]));
    }
}

fn count_unlisted(call: &Call) -> Answer<'_> {
    let mut counter = Counter::default();
    let in_scope = roles::as_invoker(|_| scan(call, &mut counter))?;
    let scopes = call.memory.array(pg_sys::INT8OID, counter.scopes.iter().map(|&digest| (digest as i64).into()));
    let values = [("in_scope", in_scope.into()), ("unlisted", counter.rows.into()), ("scope_digests", scopes)];
    Ok(Some(call.row(&values.map(|(name, value)| (name, Some(value))))))
}

struct Collector<'a> {
    owner: Owner,
    /// The token, the output's name and the shape.
    place: [Option<Value<'a>>; 3],
    rows: Vec<String>,
}

impl Finder for Collector<'_> {
    fn unlisted(&mut self, compared: &Compared, row: &[Option<Value>]) {
        self.rows.push(serde_json::to_string(&compared.spell(&compared.key_and_scope(), row)).expect("plain data"));
    }

    fn pause(&mut self, spi: &Spi, is_last: bool) {
        while self.rows.len() >= if is_last { 1 } else { ROWS_KEPT_TOGETHER } {
            let rows: Vec<_> = self.rows.drain(..self.rows.len().min(ROWS_KEPT_TOGETHER)).collect();
            let types = [pg_sys::TEXTOID, pg_sys::TEXTOID, pg_sys::TEXTOID, pg_sys::TEXTARRAYOID];
            let keep = || spi.prepare("SELECT intake._keep_unlisted($1, $2, $3, $4)".into(), &types, Access::Any);
            let [token, output, shape] = self.place;
            memory::scratch(|memory| self.owner.act(|| keep().run(&[token, output, shape, Some(memory.texts(&rows))])));
        }
    }
}

fn collect_unlisted(call: &Call) -> Answer<'_> {
    let place = [7, 8, 5].map(|position| call.value(position));
    roles::as_invoker(|owner| scan(call, &mut Collector { owner, place, rows: Vec::new() })).map(|_| None)
}
