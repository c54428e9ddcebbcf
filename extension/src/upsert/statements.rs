//! The SQL that touches the user's table. Rows arrive as an array of the table's own row type, so
//! no value is ever spelled in SQL, and every name is qualified, so `search_path` changes nothing.

use pgrx::pg_sys;

use super::page::Page;
use super::search::Place;
use super::spread::Engine;
use crate::base::sql_text::{EQUALS, list, quoted};
use crate::pg::Oid;
use crate::pg::spi::{Access, Statement};

impl<'a> Page<'a> {
    fn column(&self, slot: usize) -> String {
        quoted(&self.attribute(slot).name)
    }

    /// The slot's column in `Target::source`. It goes by number, since its name could clash with `number` or an extra.
    fn given(&self, slot: usize) -> String {
        format!("s.c{}", self.inputs.fed[slot])
    }

    /// In a partitioned table the key narrows the search to one partition.
    fn same_place(&self) -> String {
        let mut conditions = vec![format!("t.ctid {EQUALS} s.address")];
        if self.target.table.is_partitioned {
            conditions.push(format!("t.tableoid {EQUALS} s.holder"));
            let parts = self.target.key.parts.iter().filter(|part| !part.may_be_null);
            conditions.extend(parts.map(|part| self.target.same_key_part(part)));
        }
        conditions.join(" AND ")
    }

    fn prepare(&self, sql: String, extras: &[Oid], access: Access) -> Statement<'a> {
        self.spi.prepare(sql, &[&[self.target.table.shape.array_oid()], extras].concat(), access)
    }

    /// Gives the number, address and holding table of the rows at the addresses in `$2`, and the expressions in `stored`,
    /// each after a comma. Not for a table with partitions.
    pub fn select_at(&self, stored: &str) -> Statement<'a> {
        let sql = self.target.each_row(&["address"], stored, &self.same_place(), "");
        self.prepare(sql, &[pg_sys::TIDARRAYOID], Access::ByAddress)
    }

    /// Like `select_at`, for the rows that it locked. `$2` and `$3` say where they are.
    pub fn lock(&self, locking: &str) -> Statement<'a> {
        let sql = self.target.each_row(&["address", "holder"], "", &self.same_place(), locking);
        self.prepare(sql, &Place::TYPES, Access::ByAddress)
    }

    /// `s.changed` holds a byte for each slot, which is 1 where the row's value changed. The other values
    /// are copied from the stored row, so that a TOASTed one stays where it is.
    pub fn update(&self, slots: &[usize], source: &str, condition: &str, returning: &str) -> String {
        let assignment = |&slot: &usize| {
            let (column, given) = (self.column(slot), self.given(slot));
            format!(
                "{column} = CASE WHEN pg_catalog.get_byte(s.changed, {slot}) {EQUALS} 1 THEN {given} ELSE t.{column} END"
            )
        };
        let assignments = list(slots.iter().map(assignment), ", ") + &self.target.stamp_assignment();
        format!("UPDATE {} t SET {assignments} FROM {source} WHERE {condition}{returning}", self.target.rows())
    }

    /// `$2` and `$3` say where the rows are, and `$4` what has changed.
    pub fn update_at(&self, slots: &[usize], returning: &str) -> Statement<'a> {
        let sql =
            self.update(slots, &self.target.source(&["address", "holder", "changed"]), &self.same_place(), returning);
        self.prepare(sql, &[&Place::TYPES[..], &[pg_sys::BYTEAARRAYOID]].concat(), Access::ByAddress)
    }

    /// Takes a parameter for each of the slots of each row.
    pub fn insert_values(&self, slots: &[usize], rows: usize, returning: &str) -> Statement<'a> {
        let (stamp, now) = self.target.stamp_insertion();
        let row = |row: usize| {
            format!("({}{now})", list((1..=slots.len()).map(|at| format!("${}", row * slots.len() + at)), ", "))
        };
        let sql = format!(
            "INSERT INTO {} AS t ({}{stamp}) VALUES {}{returning}",
            self.target.table.name,
            list(slots.iter().map(|&slot| self.column(slot)), ", "),
            list((0..rows).map(row), ", "),
        );
        let types: Vec<_> = slots.iter().map(|&slot| self.attribute(slot).base.oid()).collect();
        self.spi.prepare_once(&sql, &types.repeat(rows))
    }

    pub fn insert(&self, slots: &[usize], returning: &str) -> Statement<'a> {
        let (stamp, now) = self.target.stamp_insertion();
        let sql = format!(
            "INSERT INTO {} AS t ({}{stamp}) SELECT {}{now} FROM {}{returning}",
            self.target.table.name,
            list(slots.iter().map(|&slot| self.column(slot)), ", "),
            list(slots.iter().map(|&slot| self.given(slot)), ", "),
            self.target.source(&[]),
        );
        self.prepare(
            sql,
            &[],
            if self.target.engine() == Some(Engine::Citus) { Access::ByArguments } else { Access::Any },
        )
    }
}
