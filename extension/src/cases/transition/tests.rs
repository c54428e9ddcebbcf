//! The promises about cases, over random evidence.

use fastrand::Rng;

use super::*;

/// One case, its rows and the clock.
struct World {
    case: Option<Case>,
    rows: Rows,
    rules: Rules,
}

impl World {
    fn new(corrections_hide: CorrectionsHide) -> Self {
        let labels = r#"{"active": "a", "vanished": "gone", "postponed": "later", "sold": "sold"}"#;
        let labels = Labels::read(Some(labels)).unwrap();
        let rules = Rules { labels, corrections_hide, reach_in_days: Some(3), confirm_after: 10.0, now: 0.0, today: 0 };
        let rows = Rows { labels: vec![Some("a".into()), Some("other".into()), None], due: Some(5), hidden_row: None };
        Self { case: None, rows, rules }
    }

    fn apply(&mut self, evidence: Evidence) -> Decision {
        let decision = transition(self.case, &self.rows, evidence, &self.rules);
        for label in self.rows.labels.iter_mut().filter(|label| decision.old_labels.contains(label)) {
            label.clone_from(&decision.new_label);
        }
        self.case = Some(decision.case);
        decision
    }

    /// Moves the clock, and may change the rows.
    fn next_evidence(&mut self, random: &mut Rng) -> Evidence {
        self.rules.now += f64::from(random.u8(..8));
        self.rules.today += random.i32(0..2);
        let on = self.rules.today - random.i32(0..6);
        let correction = Correction { on, withdraws: random.bool(), postpones: random.bool() };
        match random.u8(..26) {
            0 => {
                self.rows.labels[random.usize(..3)] = Some("sold".into());
                Evidence::Rows
            }
            1 | 2 => {
                self.rows.due = Some(random.i32(0..30));
                Evidence::Rows
            }
            3 => Evidence::Present,
            4..=6 => Evidence::Answered,
            7 | 8 => Evidence::Listed,
            9..=11 => Evidence::Correction(correction),
            12 => Evidence::RowCorrection(correction),
            13 => Evidence::Overdue { before: self.rules.today - 5 },
            14 => Evidence::Release,
            15 => Evidence::Restored { row_corrected_on: None },
            _ => Evidence::Absent { is_implausible: random.bool() },
        }
    }

    fn sold_rows(&self) -> Vec<bool> {
        self.rows.labels.iter().map(|label| label.as_deref() == Some("sold")).collect()
    }

    /// What the evidence would do, one piece after the other.
    fn imagine(&self, pieces: &[Evidence]) -> Case {
        let rows = Rows { labels: self.rows.labels.clone(), ..self.rows };
        let mut copy = Self { case: self.case, rows, rules: Rules { labels: self.rules.labels.clone(), ..self.rules } };
        pieces.iter().map(|&evidence| copy.apply(evidence).case).reduce(|_, later| later).unwrap()
    }
}

/// Calls `check` after each piece, with all the evidence so far and its times.
fn histories(hide: CorrectionsHide, mut check: impl FnMut(&World, &[(f64, Evidence)], &Decision)) {
    let mut random = Rng::with_seed(16);
    for _ in 0..2000 {
        let (mut world, mut history) = (World::new(hide), Vec::new());
        for _ in 0..40 {
            let evidence = world.next_evidence(&mut random);
            let sold_before = world.sold_rows();
            history.push((world.rules.now, evidence));
            let decision = world.apply(evidence);
            // Only restoring a case that is wholly sold undoes a sale.
            let undoes_sale = matches!(evidence, Evidence::Restored { .. }) && sold_before == [true; 3];
            assert_eq!(world.sold_rows(), if undoes_sale { vec![false; 3] } else { sold_before });
            check(&world, &history, &decision);
        }
    }
}

const BOTH: [CorrectionsHide; 2] = [CorrectionsHide::Any, CorrectionsHide::Absent];

/// The times of the absences since the case last showed itself.
fn absences(history: &[(f64, Evidence)]) -> Vec<f64> {
    let is_sign_of_life =
        |evidence| matches!(evidence, Evidence::Answered | Evidence::Present | Evidence::Restored { .. });
    let since = history.iter().rev().take_while(|(_, evidence)| !is_sign_of_life(*evidence));
    since.filter(|(_, evidence)| matches!(evidence, Evidence::Absent { .. })).map(|(time, _)| *time).collect()
}

#[test]
fn the_labels_follow_the_state_and_evidence_bears_repeating() {
    for hide in BOTH {
        histories(hide, |world, history, decision| {
            let (state, labels, evidence) = (decision.case.state, &world.rules.labels, history.last().unwrap().1);
            assert_eq!(state == State::Sold, world.sold_rows() == [true; 3]);
            for label in world.rows.labels.iter().filter(|label| label.as_deref() != Some("sold")) {
                assert_eq!(label.as_ref().filter(|label| labels.hidden_as(label).is_some()), labels.of(state));
            }
            if !matches!(evidence, Evidence::Absent { .. }) {
                let repeated = transition(world.case, &world.rows, evidence, &world.rules);
                assert!(!repeated.differs && repeated.new_label.is_none(), "{evidence:?}: {decision:?}, {repeated:?}");
            }
        });
    }
}

#[test]
fn a_case_vanishes_only_by_two_absences_apart() {
    for hide in BOTH {
        let mut vanishings = 0;
        histories(hide, |_, history, decision| {
            if decision.case.state == State::Vanished && decision.previous != State::Vanished {
                let times = absences(history);
                assert!(times[0] - times[times.len() - 1] >= 10.0, "{history:?}");
                vanishings += 1;
            }
        });
        assert!(vanishings > 1000);
    }
}

#[test]
fn under_absent_no_case_is_hidden_without_an_absence_or_its_retirement() {
    let hidings_without = |hide| {
        let (mut corrected, mut without) = (0, 0);
        histories(hide, |_, history, decision| {
            let state = decision.case.state;
            if state.is_hidden() && !decision.previous.is_hidden() && state != State::Retired {
                corrected += usize::from(state != State::Vanished);
                without += usize::from(absences(history).is_empty());
            }
        });
        assert!(corrected > 1000);
        without
    };
    assert_eq!(hidings_without(CorrectionsHide::Absent), 0);
    assert!(hidings_without(CorrectionsHide::Any) > 0);
}

#[test]
fn a_vanished_case_that_is_listed_and_answers_comes_back() {
    for hide in BOTH {
        let mut returns = 0;
        histories(hide, |world, _, decision| {
            let state = decision.case.state;
            if state == State::Vanished || hide == CorrectionsHide::Absent && state.is_corrected() {
                assert!(world.imagine(&[Evidence::Listed]).is_listed);
                let answered = world.imagine(&[Evidence::Listed, Evidence::Answered]);
                assert_eq!((answered.state, answered.is_listed), (State::Active, false));
                returns += 1;
            }
        });
        assert!(returns > 1000);
    }
}

#[test]
fn a_restored_case_is_not_hidden_again_by_old_evidence() {
    for hide in BOTH {
        let mut restorings = 0;
        histories(hide, |world, history, decision| {
            if decision.cause != Cause::Restored {
                return;
            }
            let is_known = |on| on < world.rules.today || Some(on) <= decision.case.corrected_on;
            // An absence that comes now is new evidence, but the earlier ones no longer count beside it.
            let old = history.iter().map(|(_, evidence)| *evidence).filter(|evidence| match evidence {
                Evidence::Correction(correction) => is_known(correction.on),
                other => matches!(other, Evidence::Overdue { .. } | Evidence::Release | Evidence::Rows),
            });
            let pieces: Vec<_> = old.chain([Evidence::Absent { is_implausible: false }]).collect();
            assert_eq!(world.imagine(&pieces).state, State::Suspected, "{history:?}");
            restorings += 1;
        });
        assert!(restorings > 1000);
    }
}
