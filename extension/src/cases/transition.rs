//! What evidence does to a case. Calling a live case dead costs more than the reverse.

use serde::{Deserialize, Serialize};

use super::labels::Labels;

/// Counted from 1970.
pub type Day = i32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Active,
    Suspected,
    Vanished,
    Withdrawn,
    Postponed,
    Retired,
    Sold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    #[default]
    None,
    /// It has its two confirmations, but too many others have turned absent with it.
    Held,
    Released,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub state: State,
    pub due: Option<Day>,
    pub suspected_at: Option<f64>,
    pub hold: Hold,
    pub announced_on: Option<Day>,
    pub corrected_on: Option<Day>,
    pub revived_on: Option<Day>,
}

/// The case's rows as they are now: their distinct labels, and their latest due date.
pub struct Rows {
    pub labels: Vec<Option<String>>,
    pub due: Option<Day>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Evidence {
    /// Nothing but the rows.
    Rows,
    Present,
    Absent {
        is_implausible: bool,
    },
    Correction {
        on: Day,
        withdraws: bool,
        postpones: bool,
    },
    Overdue {
        before: Day,
    },
    Release,
}

#[derive(Deserialize)]
pub struct Rules {
    pub labels: Labels,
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
    Absent,
    Correction,
    Overdue,
    Released,
}

/// Why evidence changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Note {
    Sold,
    Unmatched,
    Outdated,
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

pub fn transition(stored: Option<Case>, rows: &Rows, evidence: Evidence, rules: &Rules) -> Decision {
    let labels = &rules.labels;
    let unsold: Vec<_> = rows.labels.iter().filter(|label| label.is_none() || **label != labels.sold).collect();
    let hidden_as = |label: &Option<String>| labels.hidden_as(label.as_deref()?);
    let mut case = stored.unwrap_or_default();
    let was_hidden = labels.of(case.state).is_some();

    // First what the rows say.
    let mut cause = Cause::Label;
    let is_announced = case.due.is_some() && rows.due > case.due;
    case.due = case.due.max(rows.due);
    if unsold.is_empty() {
        case.state = State::Sold;
    } else if is_announced && was_hidden {
        (case.state, case.announced_on, cause) = (State::Active, Some(rules.today), Cause::Announced);
    } else if !was_hidden && unsold.iter().all(|label| hidden_as(label).is_some()) {
        case.state = hidden_as(unsold[0]).expect("all are hidden");
    } else if is_announced {
        (case.state, case.announced_on, cause) = (State::Active, Some(rules.today), Cause::Announced);
    } else if case.state == State::Sold {
        // It has gained a row.
        case.state = State::Active;
    }
    let by_rows = case.state;

    let mut note = None;
    match (evidence, case.state) {
        (Evidence::Rows, _) => {}
        (_, State::Sold) => note = Some(Note::Sold),
        (Evidence::Present, State::Suspected) => case.state = State::Active,
        (Evidence::Present, State::Vanished) => (case.state, case.revived_on) = (State::Active, Some(rules.today)),
        (Evidence::Absent { .. }, State::Active) => {
            (case.state, case.suspected_at, case.hold) = (State::Suspected, Some(rules.now), Hold::None);
        }
        (Evidence::Absent { .. }, State::Suspected)
            if case.suspected_at.is_none_or(|first| rules.now - first < rules.confirm_after) =>
        {
            note = Some(Note::TooSoon);
        }
        (Evidence::Absent { is_implausible: true }, State::Suspected) if case.hold != Hold::Released => {
            (case.hold, note) = (Hold::Held, Some(Note::Held));
        }
        (Evidence::Absent { .. }, State::Suspected) => case.state = State::Vanished,
        (Evidence::Release, State::Suspected) if case.hold == Hold::Held => case.state = State::Vanished,
        (Evidence::Release, State::Suspected) => case.hold = Hold::Released,
        (Evidence::Correction { withdraws: false, postpones: false, .. }, _) => note = Some(Note::Unmatched),
        (Evidence::Correction { on, .. }, _) if Some(on) < case.corrected_on.max(case.announced_on) => {
            note = Some(Note::Outdated)
        }
        (Evidence::Correction { on, postpones, .. }, _) => {
            (case.state, case.corrected_on) = (if postpones { State::Postponed } else { State::Withdrawn }, Some(on));
        }
        (Evidence::Overdue { before }, state) if state != State::Withdrawn && case.due.is_some() => {
            if [case.due, case.announced_on, case.corrected_on, case.revived_on]
                .into_iter()
                .flatten()
                .all(|day| day < before)
            {
                case.state = State::Retired;
            }
        }
        (Evidence::Present | Evidence::Absent { .. } | Evidence::Release | Evidence::Overdue { .. }, _) => {}
    }
    if case.state != State::Suspected {
        (case.suspected_at, case.hold) = (None, Hold::None);
    }
    if case.state != by_rows {
        cause = match evidence {
            Evidence::Rows => cause,
            Evidence::Present => Cause::Present,
            Evidence::Absent { .. } => Cause::Absent,
            Evidence::Correction { .. } => Cause::Correction,
            Evidence::Overdue { .. } => Cause::Overdue,
            Evidence::Release => Cause::Released,
        };
    }

    // A hidden case keeps all of its rows hidden, and one that comes back shows them again.
    let is_revived = was_hidden || labels.of(by_rows).is_some();
    let new_label = labels.of(case.state).or(is_revived.then_some(&labels.active));
    let is_stale = |label: &&Option<String>| match labels.of(case.state) {
        Some(hidden) => label.as_ref() != Some(hidden) && (case.state != by_rows || hidden_as(label).is_none()),
        None => is_revived && hidden_as(label).is_some(),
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
mod tests {
    use super::*;

    fn apply(case: &mut Option<Case>, rows: &mut Rows, evidence: Evidence, rules: &Rules) -> Decision {
        let decision = transition(*case, rows, evidence, rules);
        for label in rows.labels.iter_mut().filter(|label| decision.old_labels.contains(label)) {
            label.clone_from(&decision.new_label);
        }
        *case = Some(decision.case);
        decision
    }

    #[test]
    fn random_evidence_keeps_the_promises() {
        let mut random = fastrand::Rng::with_seed(16);
        let labels =
            Labels::read(Some(r#"{"active": "a", "vanished": "gone", "postponed": "later", "sold": "sold"}"#)).unwrap();
        let mut vanishings = 0;
        for _ in 0..2000 {
            let mut rules = Rules { labels: labels.clone(), confirm_after: 10.0, now: 0.0, today: 0 };
            let mut rows = Rows { labels: vec![Some("a".into()), Some("other".into()), None], due: Some(5) };
            let (mut case, mut absences) = (None, Vec::new());
            for _ in 0..40 {
                rules.now += f64::from(random.u8(..8));
                rules.today += random.i32(0..2);
                let evidence = match random.u8(..16) {
                    0 => {
                        rows.labels[random.usize(..3)] = Some("sold".into());
                        Evidence::Rows
                    }
                    1 | 2 => {
                        rows.due = Some(random.i32(0..30));
                        Evidence::Rows
                    }
                    3 | 4 => Evidence::Present,
                    5 => Evidence::Correction {
                        on: random.i32(0..20),
                        withdraws: random.bool(),
                        postpones: random.bool(),
                    },
                    6 => Evidence::Overdue { before: rules.today - 5 },
                    7 => Evidence::Release,
                    _ => Evidence::Absent { is_implausible: random.bool() },
                };
                let sold =
                    |rows: &Rows| rows.labels.iter().map(|label| label.as_deref() == Some("sold")).collect::<Vec<_>>();
                let sold_before = sold(&rows);
                let decision = apply(&mut case, &mut rows, evidence, &rules);
                let state = decision.case.state;
                assert_eq!(sold(&rows), sold_before);
                assert_eq!(state == State::Sold, sold_before == [true; 3]);
                for label in rows.labels.iter().filter(|label| label.as_deref() != Some("sold")) {
                    assert_eq!(label.as_ref().filter(|label| labels.hidden_as(label).is_some()), labels.of(state));
                }

                absences.extend(matches!(evidence, Evidence::Absent { .. }).then_some(rules.now));
                if state == State::Vanished && decision.previous != State::Vanished {
                    assert!(absences.len() >= 2 && absences[absences.len() - 1] - absences[0] >= 10.0);
                    vanishings += 1;
                } else if state != State::Suspected {
                    absences.clear();
                }
                if !matches!(evidence, Evidence::Absent { .. }) {
                    let repeated = apply(&mut case, &mut rows, evidence, &rules);
                    assert!(
                        !repeated.differs && repeated.new_label.is_none(),
                        "{evidence:?}: {decision:?} then {repeated:?}"
                    );
                }
            }
        }
        assert!(vanishings > 1000);
    }
}
