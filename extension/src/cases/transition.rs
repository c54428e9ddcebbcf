//! What evidence does to a case. Calling a live case dead costs more than the reverse.

use serde::{Deserialize, Serialize};

use super::labels::Labels;
use super::state::State;

/// Counted from 1970.
pub type Day = i32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    #[default]
    None,
    /// The case was twice found absent, but is not hidden yet, because implausibly many others are absent too.
    Held,
    Released,
}

/// What is stored of a case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    pub state: State,
    pub due: Option<Day>,
    pub suspected_at: Option<f64>,
    pub hold: Hold,
    pub announced_on: Option<Day>,
    pub corrected_on: Option<Day>,
    pub revived_on: Option<Day>,
    /// The state that a correction gives it once it is absent.
    pub pending: Option<State>,
    pub pending_since: Option<f64>,
    /// Corrections up to this day change nothing.
    pub outdated_through: Option<Day>,
    /// It is hidden, and a page has listed it since it was last absent.
    pub is_listed: bool,
    /// It is hidden only because each of its unsold rows was hidden by a correction to that row.
    pub is_by_row: bool,
}

/// The case's rows as they are now.
pub struct Rows {
    /// The distinct status labels, leaving out rows that were hidden by a correction to just that row.
    pub labels: Vec<Option<String>>,
    /// The latest due date of the rows.
    pub due: Option<Day>,
    /// The state of the row that was last hidden by itself.
    pub hidden_row: Option<State>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Correction {
    pub on: Day,
    pub withdraws: bool,
    pub postpones: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Evidence {
    /// Nothing but the rows.
    Rows,
    /// A page has one of its rows.
    Listed,
    /// A job's request about it was answered. That does not undo a correction which stands by itself.
    Answered,
    /// Somebody says that it is there.
    Present,
    Restored {
        /// The day of the newest correction to one of its rows.
        row_corrected_on: Option<Day>,
    },
    Absent {
        is_implausible: bool,
    },
    Correction(Correction),
    /// A correction to one row. It leaves the case unchanged, and the caller applies it if the decision has no note.
    RowCorrection(Correction),
    Overdue {
        before: Day,
    },
    Release,
}

/// Which cases a correction hides.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CorrectionsHide {
    Any,
    Absent,
}

#[derive(Deserialize)]
pub struct Rules {
    pub labels: Labels,
    pub corrections_hide: CorrectionsHide,
    /// When a case is first seen and is not yet due, corrections older than this many days are ignored.
    pub reach_in_days: Option<Day>,
    /// In seconds, like `now`.
    pub confirm_after: f64,
    pub now: f64,
    pub today: Day,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Label,
    Announced,
    Present,
    Restored,
    Absent,
    Correction,
    Overdue,
    Released,
}

/// Why evidence changed no state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Note {
    Sold,
    Unmatched,
    Outdated,
    Pending,
    Held,
    #[serde(rename = "too soon")]
    TooSoon,
}

#[derive(Debug, Serialize)]
pub struct Decision {
    pub previous: State,
    #[serde(flatten)]
    pub case: Case,
    pub differs: bool,
    pub cause: Cause,
    pub note: Option<Note>,
    /// The rows that have one of `old_labels` get `new_label`.
    pub new_label: Option<String>,
    pub old_labels: Vec<Option<String>>,
}

impl Case {
    fn first_seen(rows: &Rows, rules: &Rules) -> Self {
        // The source still offers the case, so an old correction must have been about an earlier due date.
        let reach = rules.reach_in_days.filter(|_| rows.due >= Some(rules.today));
        Self { outdated_through: reach.map(|days| rules.today - days - 1), ..Self::default() }
    }

    /// Whether an absence is why it is hidden, so that an answer brings it back.
    fn rests_on_absence(&self, rules: &Rules) -> bool {
        let needed_absence = self.state.is_corrected() && rules.corrections_hide == CorrectionsHide::Absent;
        !self.is_by_row && (self.state == State::Vanished || needed_absence)
    }

    fn follow_rows(&mut self, rows: &Rows, unsold: &[&Option<String>], rules: &Rules) -> Cause {
        let hidden_as = |label: &Option<String>| rules.labels.hidden_as(label.as_deref()?);
        let all_hidden_as = unsold.iter().map(|label| hidden_as(label)).reduce(|first, next| next.and(first)).flatten();
        let is_announced = self.due.is_some() && rows.due > self.due;
        self.due = self.due.max(rows.due);
        if unsold.is_empty() && rows.hidden_row.is_none() {
            self.state = State::Sold;
        } else if let Some(state) = all_hidden_as.filter(|_| !self.state.is_hidden()) {
            self.state = state;
        } else if is_announced {
            (self.state, self.announced_on, self.pending) = (State::Active, Some(rules.today), None);
            return Cause::Announced;
        } else if self.state == State::Sold || self.is_by_row && !unsold.is_empty() {
            // It has gained a row.
            self.state = State::Active;
        }
        Cause::Label
    }

    fn revive(&mut self, today: Day) {
        if self.state.is_corrected() {
            self.outdated_through = self.outdated_through.max(self.corrected_on);
        }
        (self.state, self.revived_on, self.pending) = (State::Active, Some(today), None);
    }

    fn meet_absence(&mut self, is_implausible: bool, rules: &Rules) -> Option<Note> {
        self.is_listed = false;
        let is_too_soon = self.suspected_at.is_none_or(|first| rules.now - first < rules.confirm_after);
        let is_held = is_implausible && self.hold != Hold::Released;
        match (self.state, self.pending) {
            (State::Active | State::Suspected, Some(corrected)) if !is_held => self.state = corrected,
            (State::Active, _) => (self.state, self.suspected_at) = (State::Suspected, Some(rules.now)),
            (State::Suspected, _) if is_too_soon => return Some(Note::TooSoon),
            (State::Suspected, _) if is_held => {
                self.hold = Hold::Held;
                return Some(Note::Held);
            }
            (State::Suspected, _) => self.state = State::Vanished,
            _ => {}
        }
        None
    }

    /// Why a correction says nothing, whether of the case or of a row.
    fn objection(&self, correction: Correction) -> Option<Note> {
        if !correction.withdraws && !correction.postpones {
            return Some(Note::Unmatched);
        }
        let on = Some(correction.on);
        (on < self.announced_on || on <= self.outdated_through).then_some(Note::Outdated)
    }

    fn meet_correction(&mut self, correction: Correction, rules: &Rules) -> Option<Note> {
        let is_superseded = Some(correction.on) < self.corrected_on;
        if let Some(note) = self.objection(correction).or(is_superseded.then_some(Note::Outdated)) {
            return Some(note);
        }
        let corrected = if correction.postpones { State::Postponed } else { State::Withdrawn };
        let is_absent = self.rests_on_absence(rules) || self.state == State::Suspected && self.hold != Hold::Held;
        self.corrected_on = Some(correction.on);
        if is_absent || rules.corrections_hide == CorrectionsHide::Any {
            (self.state, self.is_by_row) = (corrected, false);
            return None;
        }
        (self.pending, self.pending_since) = (Some(corrected), Some(rules.now));
        Some(Note::Pending)
    }

    fn has_no_news_since(&self, day: Day) -> bool {
        let news = [self.due, self.announced_on, self.corrected_on, self.revived_on];
        self.due.is_some() && news.into_iter().flatten().all(|news| news < day)
    }

    fn meet(&mut self, evidence: Evidence, rules: &Rules) -> Option<Note> {
        match (evidence, self.state) {
            (Evidence::Rows, _) => {}
            (Evidence::Listed, _) => self.is_listed = true,
            (_, State::Sold) => return Some(Note::Sold),
            (Evidence::Answered | Evidence::Present, State::Suspected) => self.state = State::Active,
            (Evidence::Answered, _) if self.rests_on_absence(rules) => self.revive(rules.today),
            (Evidence::Present, state) if state.is_hidden() => self.revive(rules.today),
            (Evidence::Restored { row_corrected_on }, _) => {
                let newest = Some(rules.today - 1).max(self.corrected_on).max(row_corrected_on);
                self.outdated_through = self.outdated_through.max(newest);
                self.revive(rules.today);
            }
            (Evidence::Absent { is_implausible }, _) => return self.meet_absence(is_implausible, rules),
            (Evidence::Release, State::Suspected) if self.hold == Hold::Held => {
                self.state = self.pending.unwrap_or(State::Vanished);
            }
            (Evidence::Release, State::Suspected) => self.hold = Hold::Released,
            (Evidence::Correction(correction), _) => return self.meet_correction(correction, rules),
            (Evidence::RowCorrection(correction), _) => return self.objection(correction),
            (Evidence::Overdue { before }, state) if state != State::Withdrawn && self.has_no_news_since(before) => {
                self.state = State::Retired;
            }
            (Evidence::Answered | Evidence::Present | Evidence::Release | Evidence::Overdue { .. }, _) => {}
        }
        None
    }

    /// Drops what its state has no use for.
    fn tidy(&mut self, rules: &Rules) {
        if self.state != State::Suspected {
            (self.suspected_at, self.hold) = (None, Hold::None);
        }
        self.is_by_row &= self.state.is_hidden();
        if self.state == State::Sold || self.state.is_corrected() && !self.is_by_row {
            self.pending = None;
        }
        self.pending_since = self.pending.and(self.pending_since);
        self.is_listed &= self.rests_on_absence(rules);
    }
}

impl Evidence {
    fn cause(self, state: State) -> Cause {
        match self {
            Self::Rows | Self::Listed => Cause::Label,
            Self::Answered | Self::Present => Cause::Present,
            Self::Restored { .. } => Cause::Restored,
            Self::Absent { .. } | Self::Release if state.is_corrected() => Cause::Correction,
            Self::Absent { .. } => Cause::Absent,
            Self::Release => Cause::Released,
            Self::Correction(_) | Self::RowCorrection(_) => Cause::Correction,
            Self::Overdue { .. } => Cause::Overdue,
        }
    }
}

pub fn transition(stored: Option<Case>, rows: &Rows, evidence: Evidence, rules: &Rules) -> Decision {
    let labels = &rules.labels;
    let is_sold = |label: &Option<String>| label.is_some() && *label == labels.sold;
    let undoes_sale =
        matches!(evidence, Evidence::Restored { .. }) && rows.labels.iter().all(is_sold) && rows.hidden_row.is_none();
    let unsold: Vec<_> = rows.labels.iter().filter(|label| undoes_sale || !is_sold(label)).collect();
    let mut case = stored.unwrap_or_else(|| Case::first_seen(rows, rules));
    let was_hidden = case.state.is_hidden();

    let mut cause = case.follow_rows(rows, &unsold, rules);
    case.tidy(rules);
    let by_rows = if undoes_sale { State::Sold } else { case.state };
    let note = case.meet(evidence, rules);
    if case.state != by_rows {
        cause = evidence.cause(case.state);
    }
    if let Some(state) = rows.hidden_row.filter(|_| unsold.is_empty() && !case.state.is_hidden()) {
        (case.state, case.is_by_row, cause) = (state, true, Cause::Correction);
    }
    case.tidy(rules);

    // A hidden case keeps all of its rows hidden, and one that comes back shows them again.
    let is_revived = was_hidden || by_rows.is_hidden() || undoes_sale;
    let is_hidden = |label: &Option<String>| label.as_deref().and_then(|label| labels.hidden_as(label)).is_some();
    let new_label = labels.of(case.state).or(is_revived.then_some(&labels.active));
    let is_stale = |label: &&Option<String>| match labels.of(case.state) {
        Some(hidden) => label.as_ref() != Some(hidden) && (case.state != by_rows || !is_hidden(label)),
        None => undoes_sale || is_revived && is_hidden(label),
    };
    let old_labels: Vec<_> = unsold.into_iter().filter(is_stale).cloned().collect();
    Decision {
        previous: stored.map_or(by_rows, |stored| stored.state),
        case,
        differs: stored != Some(case),
        cause,
        note,
        new_label: new_label.filter(|_| !old_labels.is_empty()).cloned(),
        old_labels,
    }
}

#[cfg(test)]
mod tests;
