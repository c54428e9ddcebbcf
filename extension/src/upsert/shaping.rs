//! The settings that change a record or decide its fate, and those that note when its row changes.

use super::convert::habits::Habit;
use super::read::columns::{Place, spellings};
use super::read::conditions::Condition;
use crate::base::settings::Reader;
use crate::pg::error::Result;

#[derive(Default)]
pub struct Shaping {
    pub flatten: bool,
    pub null_if: Vec<String>,
    pub decimal_mark: Option<Habit>,
    /// The values are written for people, and show their own decimal mark, order of day and month, and type.
    pub infers: bool,
    pub skip_when: Option<Condition>,
    pub delete_when: Option<Condition>,
    pub soft_delete: Option<String>,
    pub changed_at: Option<String>,
    pub history: Option<String>,
}

impl Shaping {
    pub fn read(reader: &mut Reader) -> Result<Self> {
        Ok(Self {
            flatten: reader.flag("flatten", false)?,
            null_if: reader
                .take("null_if", r#"the values that mean NULL, such as ["n/a", -1]"#, spellings)?
                .unwrap_or_default(),
            decimal_mark: reader.parsed("decimal_mark", Habit::MARKS, Habit::of_mark)?,
            infers: reader.flag("infer", false)?,
            skip_when: Condition::read(reader, "skip_when")?,
            delete_when: Condition::read(reader, "delete_when")?,
            soft_delete: reader.text("soft_delete")?,
            changed_at: reader.text("changed_at")?,
            history: reader.text("history")?,
        })
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.skip_when.iter().chain(&self.delete_when)
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.conditions().flat_map(Condition::places)
    }
}
