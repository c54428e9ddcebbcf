//! The clauses by which a statement names the table, and matches its rows `t` with given ones `s`.

use super::key::{KeyPart, is_null};
use super::stamps::NOW;
use super::target::Target;
use crate::base::sql_text::{list, quoted};

impl Target<'_> {
    /// The table, for a FROM clause. The children of one that is merely inherited from are left out, since its unique
    /// index does not cover them.
    pub fn rows(&self) -> String {
        let is_whole = self.table.is_partitioned || self.spread.is_some();
        format!("{}{}", if is_whole { "" } else { "ONLY " }, self.table.name)
    }

    /// What an INSERT adds to its columns and to its values for `changed_at`.
    pub(super) fn stamp_insertion(&self) -> (String, String) {
        self.shaping
            .changed_at
            .as_ref()
            .map(|name| (format!(", {}", quoted(name)), format!(", {NOW}")))
            .unwrap_or_default()
    }

    /// What an UPDATE adds to its assignments for `changed_at`.
    pub(super) fn stamp_assignment(&self) -> String {
        self.shaping.changed_at.as_ref().map_or(String::new(), |name| format!(", {} = {NOW}", quoted(name)))
    }

    /// A true condition that names the table, so that a statement on its row type is planned again when that changes.
    pub fn follows_columns(&self) -> String {
        format!("'{}'::pg_catalog.regclass IS NOT NULL", self.table.oid.to_u32())
    }

    /// A FROM item `s` for the array of rows in `$1`. Column N is `s.cN`, each of `extras` comes from a further array
    /// (`$2` on), and `s.number` counts the rows from 1.
    pub fn source(&self, extras: &[&str]) -> String {
        let arrays = list((1..=extras.len() + 1).map(|number| format!("pg_catalog.unnest(${number})")), ", ");
        let columns = (0..self.columns.len()).map(|column| format!("c{column}"));
        let names = list(columns.chain(extras.iter().map(|&extra| extra.to_owned())), ", ");
        format!("ROWS FROM ({arrays}) WITH ORDINALITY AS s({names}, number)")
    }

    /// Searches the table once for each row of the source.
    pub(super) fn each_row(&self, extras: &[&str], stored: &str, condition: &str, locking: &str) -> String {
        format!(
            "SELECT s.number, found.* FROM {}, LATERAL (SELECT t.ctid, t.tableoid{stored} FROM {} t WHERE {condition} OFFSET 0{locking}) found",
            self.source(extras),
            self.rows(),
        )
    }

    pub(super) fn same_key_part(&self, part: &KeyPart) -> String {
        part.equality.equals(&format!("t.{}", quoted(self.name(part.column))), &format!("s.c{}", part.column))
    }

    /// The condition that the row `t` has the key of `s`, which is NULL in just the parts that `nulls` marks.
    pub fn same_key(&self, nulls: &[bool]) -> String {
        let condition = |(part, &is_absent): (&KeyPart, &bool)| {
            if is_absent { is_null(&format!("t.{}", quoted(self.name(part.column)))) } else { self.same_key_part(part) }
        };
        list(self.key.parts.iter().zip(nulls).map(condition), " AND ")
    }
}
