//! Under `infer`, a column's habit is what its values show.

use super::habits::{Habit, Holds};
use super::{date_text, number};

/// What one column's values have shown.
pub struct Signs {
    holds: Holds,
    /// By the values that can be read in one way only, if they agree.
    pub shown: Option<Habit>,
    /// It was known before, or they do not agree.
    pub is_final: bool,
    /// Values such as `1.659`, and such as `1,659`.
    has_open_point: bool,
    has_open_comma: bool,
    /// That of the last number. Most have the same, and so show nothing new.
    outline: Vec<u8>,
}

/// What the rest of a file says of its decimal mark.
#[derive(Clone, Copy, Default)]
pub struct Company {
    pub doubts_points: bool,
    has_points: bool,
    has_commas: bool,
}

impl Company {
    pub fn of(doubts_points: bool, shown: impl Iterator<Item = Habit> + Clone) -> Self {
        let has = |mark| shown.clone().any(|habit| habit == mark);
        Self { doubts_points, has_points: has(Habit::Point), has_commas: has(Habit::Comma) }
    }

    pub fn vouches_for_points(self) -> bool {
        self.has_points && !self.has_commas && !self.doubts_points
    }
}

impl Signs {
    pub fn new(holds: Holds, shown: Option<Habit>) -> Self {
        Self {
            holds,
            shown,
            is_final: shown.is_some(),
            has_open_point: false,
            has_open_comma: false,
            outline: Vec::new(),
        }
    }

    pub fn see(&mut self, text: &str) {
        let Some(habit) = (!self.is_final).then(|| self.habit_of(text)).flatten() else { return };
        if self.shown.replace(habit).is_some_and(|earlier| earlier != habit) {
            (self.shown, self.is_final) = (None, true);
        }
    }

    fn habit_of(&mut self, text: &str) -> Option<Habit> {
        if self.holds == Holds::Dates {
            return date_text::YearLast::read(text)?.habit();
        } else if text.is_ascii() && !text.contains(['.', ',']) || outline(text).eq(self.outline.iter().copied()) {
            return None;
        }
        self.outline = outline(text).collect();
        match [Habit::Point, Habit::Comma].map(|mark| number::plain(text, mark)) {
            [Some(_), None] => return Some(Habit::Point),
            [None, Some(_)] => return Some(Habit::Comma),
            [Some(one), Some(other)] if one != other && text.contains([',', '，']) => self.has_open_comma = true,
            [Some(one), Some(other)] if one != other => self.has_open_point = true,
            _ => {}
        }
        None
    }

    /// `None` leaves a value that could mean two things a bad record.
    pub fn habit(&self, company: Company) -> Option<Habit> {
        let (is_open, is_whole) = (self.has_open_point || self.has_open_comma, self.holds == Holds::WholeNumbers);
        match company {
            _ if self.shown.is_some() || self.is_final || !is_open => self.shown,
            Company { has_commas: true, has_points: false, .. } if is_whole => Some(Habit::Comma),
            Company { has_commas: true, .. } | Company { doubts_points: true, .. } => None,
            _ => (is_whole || !self.has_open_comma).then_some(Habit::Point),
        }
    }
}

/// The text with 1 for each digit, but for a 0 that begins a run of them.
fn outline(text: &str) -> impl Iterator<Item = u8> {
    let before = std::iter::once(b' ').chain(text.bytes());
    text.bytes().zip(before).map(|(byte, before)| match byte {
        b'0' if !before.is_ascii_digit() => byte,
        b'0'..=b'9' => b'1',
        _ => byte,
    })
}
