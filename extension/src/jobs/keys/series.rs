//! Files whose names differ only in a number or a date.

/// The name without its numbers, and those in the order in which they count. `None` if that order cannot be told.
fn split(name: &str) -> Option<(String, Vec<u64>)> {
    let runs = Vec::from_iter(name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()));
    let is_number = |run: &[u8]| run[0].is_ascii_digit();
    let mut numbers = Vec::from_iter((0..runs.len()).filter(|&at| is_number(runs[at])));
    for first in 0..numbers.len().saturating_sub(2) {
        let lengths = [0, 1, 2].map(|later| runs[numbers[first + later]].len());
        let has_year_before = numbers[..first].iter().any(|&at| runs[at].len() >= 4);
        if matches!(lengths, [1 | 2, 1 | 2, 4]) && !has_year_before {
            // With dots the day comes first. Otherwise it may as well be the month.
            (runs[numbers[first] + 1] == b".").then(|| numbers.swap(first, first + 2))?;
        }
    }
    let rest: Vec<u8> = runs.iter().flat_map(|&run| if is_number(run) { b"0" } else { run }).copied().collect();
    let numbers: Option<Vec<_>> = numbers.iter().map(|&at| str::from_utf8(runs[at]).ok()?.parse().ok()).collect();
    Some((String::from_utf8(rest).ok()?, numbers.filter(|numbers| !numbers.is_empty())?))
}

/// It is the same for all the names of a series.
pub fn of(name: &str) -> Option<String> {
    split(name).map(|(rest, _)| rest)
}

pub fn follows(later: &str, earlier: &str) -> bool {
    split(later).zip(split(earlier)).is_some_and(|(later, earlier)| later.0 == earlier.0 && later.1 > earlier.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_date_or_number_follows_in_any_spelling_that_is_not_ambiguous() {
        let mut random = fastrand::Rng::with_seed(54);
        for _ in 0..2000 {
            let dates = [(); 2].map(|()| (random.u16(2024..2027), random.u8(1..13), random.u8(1..29)));
            let follows_as = |spell: fn(u16, u8, u8) -> String| {
                let [one, other] = dates.map(|(year, month, day)| spell(year, month, day));
                follows(&one, &other)
            };
            let is_later = dates[0] > dates[1];
            assert_eq!(follows_as(|y, m, d| format!("in/가격-{y}-{m}-{d}.csv")), is_later);
            assert_eq!(follows_as(|y, m, d| format!("{y}/{m:02}/p{y}{m:02}{d:02}.csv")), is_later);
            assert_eq!(follows_as(|y, m, d| format!("Preise {d:02}.{m:02}.{y}.csv")), is_later);
            assert!(!follows_as(|y, m, d| format!("prices-{d:02}-{m:02}-{y}.csv")));
        }
        assert!(follows("part-10.csv", "part-9.csv") && !follows("south-2.csv", "north-1.csv"));
        assert_eq!(of("north.csv"), None);
    }
}
