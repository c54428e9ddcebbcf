//! The SQL that makes an existing table fit a sample. Only adding a column is safe to run without review, so other
//! changes are given as SQL comments.

use super::{Proposal, comment};
use crate::pg::error::{Result, nearest};
use crate::pg::table::Table;
use crate::pg::{self, memory};
use crate::upsert::convert::Converter;
use crate::upsert::read::columns::Source;
use crate::upsert::read::matching::{loosely, position};
use crate::upsert::read::segments::{POSITION_COLUMN, VALUE_COLUMN};

impl Proposal<'_> {
    /// `name` is the table's, as it is to be shown. `has_rule` says whether the user has one for a column. Also
    /// gives the columns that it adds.
    pub fn alter_table(
        &self,
        name: &str,
        table: &Table,
        has_rule: impl Fn(&str) -> bool,
        wants_new_fields: bool,
    ) -> Result<(String, Vec<&str>)> {
        let (attributes, quoted) = (&table.shape.attributes, pg::names::identifier);
        let (mut lines, mut is_fed, mut added) = (Vec::new(), vec![false; attributes.len()], Vec::new());
        for ((column, (_, kind, _)), note) in self.columns.iter().zip(self.columns()).zip(&self.notes) {
            let Some(at) = position(attributes.iter().map(|attribute| &*attribute.name), &column.name) else {
                // A field that is always null or `{}` needs no column if the table has flattened ones for it, as
                // `address_city` is for `address`.
                let is_above = |other: &str| {
                    other.match_indices('_').any(|(end, _)| loosely(&other[..end]) == loosely(&column.name))
                };
                let is_empty = column.values.values().all(|value| value.is_null() || value.source() == "{}");
                let is_opened = column.rule.source == Source::Namesake
                    && is_empty
                    && attributes.iter().any(|it| is_above(&it.name));
                let is_wanted = column.is_asked_for || wants_new_fields && !column.is_spare;
                if is_wanted && !is_opened && (column.name != POSITION_COLUMN || has_rule(POSITION_COLUMN)) {
                    lines.push(format!(
                        "ALTER TABLE {name} ADD COLUMN {} {kind}; {}",
                        quoted(&column.name),
                        comment(note)
                    ));
                    added.push(column);
                }
                continue;
            };
            is_fed[at] = true;
            if column.rule.call.is_none()
                && let Some(fault) = memory::scratch(|memory| {
                    column.fault_under(&column.with_habit(Converter::new(
                        memory,
                        &attributes[at],
                        &column.rule,
                        self.zone.into(),
                    )?))
                })?
            {
                let own = quoted(&attributes[at].name);
                lines.push(comment(&format!("In column {own}, {fault}. To take such values:")));
                let value = if kind == "jsonb" { format!("to_jsonb({own})") } else { format!("{own}::{kind}") };
                lines.push(comment(&format!("ALTER TABLE {name} ALTER COLUMN {own} TYPE {kind} USING {value};")));
            }
        }
        let unfed = attributes.iter().zip(is_fed).filter(|(attribute, is_fed)| {
            let is_own = [POSITION_COLUMN, VALUE_COLUMN].contains(&&*attribute.name);
            !(*is_fed || is_own || attribute.has_default || has_rule(&attribute.name))
        });
        let fed = Vec::from_iter(added.iter().filter(|column| !column.values.is_empty()).map(|column| &*column.name));
        for (old, _) in unfed.take(if fed.is_empty() { 0 } else { 8 }) {
            let new = nearest(&old.name, fed.iter().copied()).map_or(String::new(), |(new, _)| quoted(new));
            let old = quoted(&old.name);
            lines.push(comment(&format!(
                "No record feeds column {old}. If its field was renamed, do this in place of adding:"
            )));
            lines.push(comment(&format!("ALTER TABLE {name} RENAME COLUMN {old} TO {new};")));
        }
        Ok((lines.join("\n"), added.iter().map(|column| &*column.name).collect()))
    }
}
