//! Why a proposal must not be carried out with nobody looking. A table that is made is never changed again.

use super::Proposal;
use super::columns::Column;
use crate::pg::error::nearest;
use crate::upsert::read::columns::Source;

/// PostgreSQL allows 1,600, and counts those that were dropped.
const MOST_COLUMNS_UNREVIEWED: usize = 1000;

impl Proposal<'_> {
    /// Under a wrong key, later records overwrite earlier ones.
    pub fn objection_to_key(&self, table: &str) -> Option<String> {
        if self.key.columns.is_empty() {
            return Some(format!("table {table} needs a key. {}", self.key.notes.join(" ")));
        }
        let key = serde_json::json!(self.key());
        self.key.is_guess.then(|| format!("the key of table {table} is a guess. If it is right, write key = {key}."))
    }

    /// `added` are the columns that it would make, beside `stored` others. One that only a key or a rule names may be
    /// a typo, which would leave the field that was meant with no rule.
    pub fn objection_to_columns(&self, table: &str, added: &[&str], stored: usize) -> Option<String> {
        let is_unfounded = |column: &&Column| {
            (column.rule.source.is_field() || column.rule.source == Source::Nothing) && !column.is_in_sample
        };
        let unfounded = self.columns.iter().filter(is_unfounded).find(|column| added.contains(&&*column.name));
        if let Some(Column { name, .. }) = unfounded {
            let found = self.columns.iter().filter(|column| column.is_in_sample).map(|column| &*column.name);
            let nearest =
                nearest(name, found).map_or(String::new(), |(other, _)| format!(", and the nearest is \"{other}\""));
            return Some(format!(
                "no record has a field for column \"{name}\" of table {table}{nearest}. Correct it, or make the column yourself."
            ));
        }
        let last = added.last().filter(|_| stored + added.len() > MOST_COLUMNS_UNREVIEWED)?;
        Some(format!(
            "table {table} would have over {MOST_COLUMNS_UNREVIEWED} columns, such as \"{last}\". If its fields are named \
             by data, keep them in one jsonb column, and set on_new_field = \"ignore\"."
        ))
    }
}
