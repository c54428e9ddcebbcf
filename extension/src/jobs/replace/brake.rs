//! Whether rows may be deleted, by `replace` or as lines that their parent no longer lists.

use serde::{Deserialize, Serialize};

use crate::pg::clock::Moment;
use crate::pg::convert::Jsonb;
use crate::pg::row::sql_row;

/// A share of fewer rows is never held, since half of a small table may well go.
const FEWEST_HELD: u64 = 100;
const DAY: i64 = 86_400_000_000;
const PEAKS_LAST: i64 = 7 * DAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Percent(f64),
    Rows(u64),
}

impl Limit {
    pub const HALF: Self = Self::Percent(50.0);
    pub const FORMS: &str = r#"a share such as "20%", or a whole number of rows"#;

    pub fn read(given: &serde_json::Value) -> Option<Self> {
        let Some(text) = given.as_str().map(str::trim) else { return given.as_u64().map(Self::Rows) };
        match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Rows),
        }
    }
}

/// The rows that were there, and those of them that are to go. It is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weight {
    pub rows: u64,
    pub going: u64,
}

impl Weight {
    pub fn and(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, going: self.going + other.going }
    }

    fn is_over(self, percent: f64) -> bool {
        self.going as f64 * 100.0 > self.rows as f64 * percent
    }
}

/// The sizes from which a list has shrunk of late: when, and what has gone of those rows since. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peaks(Vec<(i64, Weight)>);

impl Peaks {
    /// How far below each the list would be with `left` rows. What others have deleted does not count.
    pub fn falls(&self, going: u64, left: u64, now: Moment) -> Vec<Weight> {
        let fall = |(_, peak): &(_, Weight)| Weight {
            going: (peak.going + going).min(peak.rows.saturating_sub(left)),
            ..*peak
        };
        self.0.iter().filter(|(at, _)| now.0 - at < PEAKS_LAST).map(fall).collect()
    }

    /// One peak a day is enough.
    pub fn after(mut self, deleted: Weight, now: Moment) -> Self {
        self.0.retain(|(at, peak)| now.0 - at < PEAKS_LAST && peak.rows > deleted.rows);
        self.0.iter_mut().for_each(|(_, peak)| peak.going += deleted.going);
        self.0.extend(self.0.last().is_none_or(|(at, _)| now.0 - at > DAY).then_some((now.0, deleted)));
        self
    }
}

sql_row! {
    /// What is held of one list's rows in one table.
    pub struct Hold {
        pub output: String,
        pub unlisted: u64,
        pub in_scope: u64,
        pub is_released: bool,
        /// They are lines that another partition has listed.
        pub is_shared: bool,
        /// These two are of a hold for what a whole run would delete: whether it is this run, and what that came to.
        pub is_of_this_run: bool,
        pub run: Option<Jsonb<Weight>>,
    }
}

#[derive(Clone, Copy, Default)]
pub struct Deletion<'a> {
    pub own: Weight,
    /// It is a page of a child's lines, and so never stands by itself.
    pub is_part: bool,
    pub has_no_list: bool,
    pub falls: &'a [Weight],
    /// What the run has weighed for the table so far.
    pub run: Weight,
    pub hold: Option<&'a Hold>,
}

/// With what it adds to the run's weight.
#[derive(Debug, PartialEq)]
pub struct Ruling {
    pub held: Option<Held>,
    pub weight: Weight,
}

#[derive(Debug, PartialEq)]
pub struct Held {
    pub reason: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Itself,
    Run,
    /// Another partition has listed the lines.
    Shared,
}

/// A release covers the rows that were held, and what goes beyond is weighed by itself.
pub fn weigh(at_most: Limit, deletion: Deletion) -> Ruling {
    let Deletion { own, is_part, has_no_list, falls, run, hold } = deletion;
    let (released, standing) =
        (hold.filter(|it| it.is_released).map_or(0, |it| it.unlisted), hold.filter(|it| !it.is_released));
    // Rows that came while these were held are none that were there.
    let rows = standing.filter(|_| !is_part).map_or(own.rows, |hold| own.rows.min(hold.in_scope)).max(own.going);
    let mut weight = Weight { rows: rows - released.min(own.going), going: own.going.saturating_sub(released) };
    let held = |reason: String, cause| Some(Held { reason, cause });
    let held = match at_most {
        _ if weight.going == 0 => None,
        _ if has_no_list => held("a reply had no list, and nothing confirmed that".into(), Cause::Itself),
        Limit::Rows(most) if weight.going + if is_part { run.going } else { 0 } <= most => None,
        Limit::Rows(most) => held(format!("at_most is {most}"), Cause::Itself),
        Limit::Percent(percent) if weight.going >= FEWEST_HELD && !is_part => {
            match falls.iter().find(|fall| fall.is_over(percent) && released == 0) {
                _ if weight.is_over(percent) => held(format!("at_most is {percent}%"), Cause::Itself),
                Some(peak) => held(format!("at_most is {percent}% of the week's peak of {}", peak.rows), Cause::Itself),
                None => None,
            }
        }
        Limit::Percent(percent) if weight.is_over(percent) => {
            // A run's first lists tell little of all. So what it held is judged again by what the whole run came to.
            let is_held = match standing.and_then(|hold| Some((hold, hold.run.as_ref()?.0))) {
                Some((hold, whole)) if hold.is_of_this_run || whole.is_over(percent) => true,
                Some((hold, _)) if weight.going <= hold.unlisted => {
                    weight.going = 0;
                    false
                }
                _ => run.and(weight).going >= FEWEST_HELD && run.and(weight).is_over(percent),
            };
            held(format!("at_most is {percent}% of the rows that a run reads"), Cause::Run).filter(|_| is_held)
        }
        Limit::Percent(_) => None,
    };
    Ruling { held, weight }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_is_a_share_or_a_count() {
        let read = |given: serde_json::Value| Limit::read(&given);
        assert_eq!(
            [json!("12.5 %"), json!(0), json!("30")].map(read),
            [Limit::Percent(12.5), Limit::Rows(0), Limit::Rows(30)].map(Some)
        );
        assert_eq!([json!("101%"), json!(0.2), json!(-1), json!("NaN%"), json!("half")].map(read), [None; 5]);
    }

    #[test]
    fn deleting_more_is_never_easier_and_a_release_covers_what_was_held() {
        let mut random = fastrand::Rng::with_seed(41);
        for _ in 0..5000 {
            let at_most = [Limit::Percent(random.f64() * 100.0), Limit::Rows(random.u64(..300))][random.usize(..2)];
            let rows = random.u64(1..1000);
            let own = Weight { rows, going: random.u64(..rows) };
            let deletion = Deletion { own, is_part: random.bool(), has_no_list: random.bool(), ..Deletion::default() };
            let is_held = |deletion| weigh(at_most, deletion).held.is_some();
            assert!(
                !is_held(deletion) || is_held(Deletion { own: Weight { going: own.going + 1, ..own }, ..deletion })
            );
            let (output, unlisted, in_scope) = (String::new(), own.going, rows);
            let hold = Hold {
                output,
                unlisted,
                in_scope,
                is_released: true,
                is_shared: false,
                is_of_this_run: false,
                run: None,
            };
            assert!(!is_held(Deletion { hold: Some(&hold), ..deletion }));
            match at_most {
                Limit::Rows(most) if own.going > most => assert!(is_held(deletion)),
                _ if deletion.has_no_list => assert_eq!(is_held(deletion), own.going > 0),
                _ if own.going < 100 => assert!(!is_held(deletion)),
                _ => {}
            }
        }
    }

    #[test]
    fn however_a_run_is_cut_into_lists_it_deletes_under_100_rows_or_within_its_share() {
        let (mut random, mut holds) = (fastrand::Rng::with_seed(52), 0);
        for _ in 0..2000 {
            let (mut run, mut deleted, is_part) = (Weight::default(), 0, random.bool());
            for _ in 0..random.usize(1..40) {
                let rows = random.u64(1..60);
                let own = Weight { rows, going: [rows, rows, random.u64(..=rows)][random.usize(..3)] };
                let ruling = weigh(Limit::HALF, Deletion { own, is_part, run, ..Deletion::default() });
                run = run.and(ruling.weight);
                deleted += if ruling.held.is_none() { own.going } else { 0 };
                holds += usize::from(ruling.held.is_some());
                assert!(deleted < 100 + run.rows / 2);
            }
        }
        assert!(holds > 10_000, "{holds}");
    }

    #[test]
    fn no_run_of_deletions_within_a_week_takes_a_list_past_its_share_of_the_peak() {
        let mut random = fastrand::Rng::with_seed(53);
        for _ in 0..2000 {
            let (mut rows, mut peaks) = (10_000, Peaks::default());
            for hour in (0..160).step_by(random.usize(1..30)) {
                let (own, now) = (Weight { rows, going: random.u64(100..2000) }, Moment(hour * DAY / 24));
                let falls = &peaks.falls(own.going, rows - own.going, now);
                if weigh(Limit::HALF, Deletion { own, falls, ..Deletion::default() }).held.is_none() {
                    (rows, peaks) = (rows - own.going, peaks.after(own, now));
                }
            }
            assert!((5000..10_000).contains(&rows) && peaks.falls(5000, 0, Moment(14 * DAY)).is_empty());
        }
    }
}
