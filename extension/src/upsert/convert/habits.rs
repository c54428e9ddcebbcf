//! How a column's values are written, where a spelling alone could mean two things.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// It is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Habit {
    /// These two are decimal marks.
    Point,
    Comma,
    DayFirst,
    MonthFirst,
}

/// By column.
pub type Habits = BTreeMap<String, Habit>;

impl Habit {
    pub const MARKS: &str = r#""." or ",""#;

    pub fn of_mark(mark: &str) -> Option<Self> {
        [(".", Self::Point), (",", Self::Comma)].into_iter().find(|it| it.0 == mark).map(|it| it.1)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    WholeNumbers,
    Fractions,
    Dates,
}
