//! Whether a pass may delete as many rows as it would.

/// A share of fewer rows is never held, since half of a small table may well go.
const FEWEST_HELD: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Percent(f64),
    Rows(u64),
}

impl Limit {
    pub const HALF: Self = Self::Percent(50.0);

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

#[derive(Clone, Copy, Debug)]
pub struct Deletion {
    pub in_scope: u64,
    pub unlisted: u64,
    /// How many rows an operator has agreed to.
    pub released: u64,
    pub is_weak: bool,
}

/// Why the rows are held, if they are. A release covers those that were held, and what goes beyond is weighed by itself.
pub fn holds(at_most: Limit, deletion: Deletion) -> Option<String> {
    let Deletion { in_scope, unlisted, released, is_weak } = deletion;
    let (beyond, others) = (unlisted.saturating_sub(released), in_scope.saturating_sub(released));
    match at_most {
        _ if is_weak && beyond > 0 => Some("a reply had no list, and nothing confirmed that".into()),
        Limit::Percent(percent) => (beyond >= FEWEST_HELD && beyond as f64 * 100.0 > others as f64 * percent)
            .then(|| format!("at_most is {percent}%")),
        Limit::Rows(most) => (beyond > most).then(|| format!("at_most is {most}")),
    }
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
            let in_scope = random.u64(1..1000);
            let deletion = Deletion { in_scope, unlisted: random.u64(..in_scope), released: 0, is_weak: random.bool() };
            let is_held = |deletion| holds(at_most, deletion).is_some();
            assert!(!is_held(deletion) || is_held(Deletion { unlisted: deletion.unlisted + 1, ..deletion }));
            assert!(!is_held(Deletion { released: deletion.unlisted, ..deletion }));
            match at_most {
                Limit::Rows(most) if deletion.unlisted > most => assert!(is_held(deletion)),
                _ if deletion.is_weak => assert_eq!(is_held(deletion), deletion.unlisted > 0),
                _ if deletion.unlisted < 100 => assert!(!is_held(deletion)),
                _ => {}
            }
        }
    }
}
