//! Finds the stored rows that match given ones, in whichever way the table allows.

use super::spread::groups::{Given, Joining};
use super::target::Target;
use crate::pg::spi::{Access, Statement};
use crate::pg::value::Address;
use crate::pg::{Oid, Value};

/// Where a row lies: its `ctid` and `tableoid`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub address: Address,
    pub holder: Oid,
}

pub struct Search<'a> {
    /// An array of the table's rows, in which `columns` are set.
    pub rows: Value<'a>,
    pub columns: &'a [usize],
    /// The SQL condition that the stored row `t` matches `s`, one of `rows`.
    pub condition: &'a str,
    /// The index to search by. With none, the table is read once for all of the rows.
    pub index: Option<Oid>,
}

pub struct Match<'a> {
    /// Which of the given rows it matches, from 0.
    pub given: usize,
    /// `None` in a spread table.
    pub place: Option<Place>,
    pub values: &'a [Option<Value<'a>>],
}

impl<'a> Match<'a> {
    /// `row` begins with the given row's number, the address and the holding table.
    pub fn placed(row: &'a [Option<Value<'a>>]) -> Self {
        let [Some(number), Some(address), Some(holder), values @ ..] = row else {
            unreachable!("system columns are never null")
        };
        let place = Some(Place { address: address.as_address(), holder: holder.as_oid() });
        Self { given: number.as_i64() as usize - 1, place, values }
    }

    fn unplaced(row: &'a [Option<Value<'a>>]) -> Self {
        Self { given: row[0].expect("an ordinality").as_i64() as usize - 1, place: None, values: &row[1..] }
    }
}

impl Target<'_> {
    pub fn key_index(&self) -> Option<Oid> {
        self.key.index_serves_statements.then(|| self.key.index.oid())
    }

    /// Calls `each` for every match, with the values of `stored`: expressions on `t`, each with a comma in front.
    /// `locking` is a locking clause or empty, and is ignored where the table has no row locks.
    pub fn search(&self, search: &Search, stored: &str, locking: &str, mut each: impl FnMut(Match)) {
        let is_placed = self.spread.is_none();
        let mut find = || {
            self.each_statement(search, stored, locking, |statement, arguments| {
                statement
                    .query(arguments, |row| each(if is_placed { Match::placed(row) } else { Match::unplaced(row) }));
            })
        };
        if locking.is_empty() { find() } else { self.limiting_waits(find) }
    }

    /// Whether a match has been committed, seen by our snapshot or not.
    pub fn has_now(&self, search: &Search) -> bool {
        let mut count = 0;
        self.each_statement(search, "", "", |statement, arguments| count += statement.count_latest(arguments));
        count > 0
    }

    fn each_statement(
        &self,
        search: &Search,
        stored: &str,
        locking: &str,
        mut run: impl FnMut(&Statement, &[Option<Value>]),
    ) {
        let (&Search { rows, columns, condition, index }, table) = (search, self.rows());
        if let Some(spread) = self.spread {
            let sql = |Joining { source, narrowing, has_row_locks, .. }: &Joining| {
                let locking = if *has_row_locks { locking } else { "" };
                format!(
                    "SELECT s.number{stored} FROM {source} JOIN {table} t ON {condition} WHERE {narrowing}{locking}"
                )
            };
            let access = index.map_or(Access::ByArguments, |_| spread.access_by_index());
            return spread.each_group(self, Given { access, ..Given::keys(rows, columns) }, &[], sql, run);
        }
        let joined = || {
            let source = self.source(&[]);
            format!("SELECT s.number, t.ctid, t.tableoid{stored} FROM {source} JOIN {table} t ON {condition}{locking}")
        };
        let (sql, access) = match index {
            Some(index) => (self.each_row(&[], stored, condition, locking), Access::ByIndex(index)),
            None => (joined(), Access::ByArguments),
        };
        run(&self.spi.prepare(sql, &[self.table.shape.array_oid()], access), &[Some(rows)]);
    }

    /// Prepares a statement on the matching rows `t`, and passes it to `run` with its arguments. `sql` builds the text
    /// from the condition that selects those rows. `first` holds leading parameters, which only a spread table allows.
    pub fn with_matching(
        &self,
        search: &Search,
        first: &[(Oid, Option<Value>)],
        sql: impl FnOnce(&str) -> String,
        mut run: impl FnMut(&Statement, &[Option<Value>]),
    ) {
        let matches = |source: &str| format!("EXISTS (SELECT FROM {source} WHERE {})", search.condition);
        if let Some(spread) = self.spread {
            let sql = |joining: &Joining| sql(&format!("{} AND {}", matches(&joining.source), joining.narrowing));
            return spread.each_group(self, Given::keys(search.rows, search.columns), first, sql, run);
        }
        assert!(first.is_empty(), "the rows are $1");
        let sql = sql(&matches(&self.source(&[])));
        run(&self.spi.prepare(sql, &[self.table.shape.array_oid()], Access::ByArguments), &[Some(search.rows)]);
    }
}
