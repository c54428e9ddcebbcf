//! The points that a page, or a reading, has listed.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Time,
    Number,
}

/// It is stored, so a new field needs a default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub is_time: bool,
    first: i64,
    last: i64,
    pub greatest: i64,
    rises: bool,
    falls: bool,
    /// The records whose time is after the pass began.
    pub late: u64,
}

impl Extent {
    pub fn one(point: i64, scale: Scale, began: i64) -> Self {
        let is_time = scale == Scale::Time;
        let late = (is_time && point > began).into();
        Self { is_time, first: point, last: point, greatest: point, rises: false, falls: false, late }
    }

    pub fn then(self, next: Self) -> Self {
        Self {
            last: next.last,
            greatest: self.greatest.max(next.greatest),
            rises: self.rises || next.rises || next.first > self.last,
            falls: self.falls || next.falls || next.first < self.last,
            late: self.late + next.late,
            ..self
        }
    }

    pub fn are_in_order(self) -> bool {
        !(self.rises && self.falls)
    }
}
