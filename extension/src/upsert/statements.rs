//! The SQL that touches the user's table. Rows arrive as an array of the table's own row type, so
//! no value is ever spelled in SQL, and every name is qualified, so `search_path` changes nothing.

use pgrx::pg_sys;

use super::key::is_null;
use super::page::Page;
use super::target::Target;
use crate::pg::Oid;
use crate::pg::spi::{Access, Statement};
use crate::pg::table::Table;

pub const EQUALS: &str = "OPERATOR(pg_catalog.=)";

pub fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Reads the same whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The clause that locks the row `t`.
pub fn locking(strength: &str, waits: bool) -> String {
    format!(" FOR {strength} OF t{}", if waits { "" } else { " NOWAIT" })
}

/// A unique index does not cover the children of a table that is merely inherited from.
pub fn own_rows(table: &Table) -> String {
    format!("{}{}", if table.is_partitioned { "" } else { "ONLY " }, table.name)
}

impl Target<'_> {
    /// The rows in `$1`, beside the `extras` in further arrays and their number. Column N is `s.cN`.
    pub fn source(&self, extras: &[&str]) -> String {
        let arrays = list((1..=extras.len() + 1).map(|number| format!("pg_catalog.unnest(${number})")), ", ");
        let columns = (0..self.columns.len()).map(|column| format!("c{column}"));
        let names = list(columns.chain(extras.iter().map(|&extra| extra.to_owned())), ", ");
        format!("ROWS FROM ({arrays}) WITH ORDINALITY AS s({names}, number)")
    }

    /// Searches the table once for each row of the source.
    fn each_row(&self, extras: &[&str], stored: &str, condition: &str, locking: &str) -> String {
        format!(
            "SELECT s.number, found.* FROM {}, LATERAL (SELECT t.ctid, t.tableoid{stored} FROM {} t WHERE {condition} OFFSET 0{locking}) found",
            self.source(extras),
            own_rows(self.table),
        )
    }

    /// Like `each_row`, by the key's index. Where that cannot serve, the table is read once for all of the rows.
    pub fn by_key(&self, stored: &str, condition: &str, locking: &str) -> (String, Access) {
        self.by_index(self.key.index_serves_statements.then(|| self.key.index.oid()), stored, condition, locking)
    }

    pub fn by_index(&self, index: Option<Oid>, stored: &str, condition: &str, locking: &str) -> (String, Access) {
        if let Some(index) = index {
            return (self.each_row(&[], stored, condition, locking), Access::ByIndex(index));
        }
        let (source, table) = (self.source(&[]), own_rows(self.table));
        let sql =
            format!("SELECT s.number, t.ctid, t.tableoid{stored} FROM {source} JOIN {table} t ON {condition}{locking}");
        (sql, Access::ByArguments)
    }
}

impl<'a> Page<'a> {
    fn column(&self, slot: usize) -> String {
        quoted(&self.attribute(slot).name)
    }

    /// The slot's column in `source`. Its own name could clash with those added there.
    fn given(&self, slot: usize) -> String {
        format!("s.c{}", self.inputs.fed[slot])
    }

    fn same_key_part(&self, slot: usize) -> String {
        self.target.key.parts[slot].equality.equals(&format!("t.{}", self.column(slot)), &self.given(slot))
    }

    /// The condition that the row `t` has the key of `s`, which is NULL in just the parts that `nulls` marks.
    pub fn same_key(&self, nulls: &[bool]) -> String {
        let condition = |slot: usize| {
            if nulls[slot] { is_null(&format!("t.{}", self.column(slot))) } else { self.same_key_part(slot) }
        };
        list(self.key_slots().map(condition), " AND ")
    }

    /// In a partitioned table the key narrows the search to one partition.
    fn same_place(&self) -> String {
        let mut conditions = vec![format!("t.ctid {EQUALS} s.address")];
        if self.target.table.is_partitioned {
            conditions.push(format!("t.tableoid {EQUALS} s.holder"));
            conditions.extend(
                self.key_slots()
                    .filter(|&slot| !self.target.key.parts[slot].may_be_null)
                    .map(|slot| self.same_key_part(slot)),
            );
        }
        conditions.join(" AND ")
    }

    fn prepare(&self, sql: String, extras: &[Oid], access: Access) -> Statement<'a> {
        self.spi.prepare(sql, &[&[self.target.table.shape.array_oid()], extras].concat(), access)
    }

    /// Gives each stored row's number, address and holding table, and the expressions in `stored`, each after a comma.
    /// All of the keys must be NULL in just the parts that `nulls` marks.
    pub fn select(&self, nulls: &[bool], stored: &str) -> Statement<'a> {
        let (rows, access) = self.target.by_key(stored, &self.same_key(nulls), "");
        self.prepare(rows, &[], access)
    }

    /// Like `select`, for the rows at the addresses in `$2`, in a table without partitions.
    pub fn select_at(&self, stored: &str) -> Statement<'a> {
        let sql = self.target.each_row(&["address"], stored, &self.same_place(), "");
        self.prepare(sql, &[pg_sys::TIDARRAYOID], Access::ByAddress)
    }

    /// Like `select`, for the rows that it locked. `$2` and `$3` say where they are.
    pub fn lock(&self, locking: &str) -> Statement<'a> {
        let sql = self.target.each_row(&["address", "holder"], "", &self.same_place(), locking);
        self.prepare(sql, &[pg_sys::TIDARRAYOID, pg_sys::OIDARRAYOID], Access::ByAddress)
    }

    /// `$4` holds a byte for each slot, which is 1 where the row's value changed. The other values
    /// are copied from the stored row, so that a TOASTed one stays where it is.
    pub fn update(&self, slots: &[usize]) -> Statement<'a> {
        let assignment = |&slot: &usize| {
            let (column, given) = (self.column(slot), self.given(slot));
            format!(
                "{column} = CASE WHEN pg_catalog.get_byte(s.changed, {slot}) {EQUALS} 1 THEN {given} ELSE t.{column} END"
            )
        };
        let sql = format!(
            "UPDATE {} t SET {} FROM {} WHERE {}{}",
            own_rows(self.target.table),
            list(slots.iter().map(assignment), ", "),
            self.target.source(&["address", "holder", "changed"]),
            self.same_place(),
            self.returning.update,
        );
        self.prepare(sql, &[pg_sys::TIDARRAYOID, pg_sys::OIDARRAYOID, pg_sys::BYTEAARRAYOID], Access::ByAddress)
    }

    pub fn insert(&self, slots: &[usize]) -> Statement<'a> {
        let sql = format!(
            "INSERT INTO {} AS t ({}) SELECT {} FROM {}{}",
            self.target.table.name,
            list(slots.iter().map(|&slot| self.column(slot)), ", "),
            list(slots.iter().map(|&slot| self.given(slot)), ", "),
            self.target.source(&[]),
            self.returning.insert,
        );
        self.prepare(sql, &[], Access::Any)
    }
}
