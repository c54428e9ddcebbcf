//! Which spellings of a date have one meaning. PostgreSQL would read the others too, by guessing
//! from `DateStyle`, so they are stopped here.

use std::borrow::Cow;

use year_first::digits;

use super::habits::Habit;
use crate::pg::clock::WallTime;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Respells a date so that PostgreSQL reads it one way only. `None` if it could mean two things.
pub fn unambiguous(text: &str) -> Option<Cow<'_, str>> {
    if has_posix_zone(text) {
        return None;
    }
    if let Some(date) = year_first::read(text) {
        return Some(Cow::Owned(date.to_string()));
    }
    let lower = text.to_ascii_lowercase();
    let names_month = lower.split(|c: char| !c.is_ascii_alphabetic()).any(is_month);
    // A smaller four-digit number could be a UTC offset, as in `-0500`.
    let is_year = |word: &str| word.len() == 4 && digits(word).1.is_empty() && word >= "1600";
    let has_full_year = lower.split([' ', ',', '.', '/', '-']).any(is_year);
    (names_month && has_full_year || matches!(&*lower, "infinity" | "-infinity")).then_some(Cow::Borrowed(text))
}

/// A date such as `25/03/2026` or `4.3.2026 09:30`.
pub struct YearLast<'t> {
    parts: [u8; 2],
    separator: char,
    year: &'t str,
    pub time: &'t str,
}

impl<'t> YearLast<'t> {
    pub fn read(text: &'t str) -> Option<Self> {
        let (first, rest) = digits(text);
        let separator = rest.chars().next().filter(|c| first.len() <= 2 && matches!(c, '.' | '/' | '-'))?;
        let (second, rest) = digits(rest[1..].trim_start());
        let (year, time) = digits(rest.strip_prefix(separator)?.trim_start());
        let parts = [first.parse().ok()?, second.parse().ok()?];
        (year.len() == 4 && second.len() <= 2).then_some(Self { parts, separator, year, time })
    }

    /// The one that it shows by itself. Nobody puts the month first between dots.
    pub fn habit(&self) -> Option<Habit> {
        match self.parts {
            [13..=31, 1..=12] => Some(Habit::DayFirst),
            [1..=12, 13..=31] => Some(Habit::MonthFirst),
            _ => (self.separator == '.').then_some(Habit::DayFirst),
        }
    }

    pub fn with_year_first(&self, habit: Habit) -> String {
        let [month, day] = if habit == Habit::DayFirst { [self.parts[1], self.parts[0]] } else { self.parts };
        format!("{}-{month:02}-{day:02}{}", self.year, self.time.trim_start_matches(','))
    }

    /// A `strftime` pattern that reads it.
    pub fn format(&self, habit: Habit) -> String {
        let [first, second] = if habit == Habit::DayFirst { ["%d", "%m"] } else { ["%m", "%d"] };
        let seconds = if self.time.matches(':').count() > 1 { ":%S" } else { "" };
        let time = match self.time.to_uppercase() {
            time if time.is_empty() => String::new(),
            time if time.ends_with('M') => format!(" %I:%M{seconds} %p"),
            _ => format!(" %H:%M{seconds}"),
        };
        format!("{first}{0}{second}{0}%Y{time}", self.separator)
    }
}

/// How to read a date that could mean two things.
pub fn advice(text: &str) -> String {
    let (whole, _) = text.split_once('.').unwrap_or((text, ""));
    let formats = match (YearLast::read(text), whole.parse::<u64>().map(|_| whole.len())) {
        (Some(date), _) => match date.habit() {
            Some(habit) => format!("format = \"{}\"", date.format(habit)),
            None => {
                [Habit::DayFirst, Habit::MonthFirst].map(|it| format!("format = \"{}\"", date.format(it))).join(" or ")
            }
        },
        (_, Ok(5)) => r#"format = "spreadsheet", which counts days from 1900"#.into(),
        (_, Ok(9 | 10)) => r#"format = "epoch""#.into(),
        (_, Ok(12 | 13)) => r#"format = "epoch_ms""#.into(),
        _ => r#"a format, such as format = "%d/%m/%y""#.into(),
    };
    format!("Give the column's rule {formats}.")
}

fn is_month(word: &str) -> bool {
    word.len() >= 3 && MONTHS.iter().any(|month| month.get(..word.len()).is_some_and(|m| m.eq_ignore_ascii_case(word)))
}

/// `UTC+9` and `KST+9` lie east of Greenwich to most people, and west to PostgreSQL.
fn has_posix_zone(text: &str) -> bool {
    text.match_indices(['+', '-']).any(|(at, _)| {
        let word = text[..at].rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let mut offset = text[at + 1..].bytes().take_while(|byte| matches!(byte, b'0'..=b':'));
        word.len() >= 3 && !is_month(word) && offset.any(|byte| matches!(byte, b'1'..=b'9'))
    })
}

/// Reads the commonest spelling, `YYYY-MM-DD[ HH:MM[:SS[.ffffff]][Z|±HH:MM]]`, with its offset in
/// seconds. Anything else, or out of range, is left to PostgreSQL.
pub fn plain(text: &str) -> Option<(WallTime, Option<i32>)> {
    let bytes = text.as_bytes();
    let number = |from: usize, to: usize, most: i32| {
        let digit = |sum, &byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + i32::from(byte - b'0'));
        bytes.get(from..to)?.iter().try_fold(0, digit).filter(|&number| number <= most)
    };
    let is = |at: usize, any: &[u8]| bytes.get(at).is_some_and(|byte| any.contains(byte));
    let mut time = WallTime {
        year: number(0, 4, 9999)?,
        month: number(5, 7, 12)?,
        day: number(8, 10, 31)?,
        ..WallTime::default()
    };
    if !(is(4, b"-")
        && is(7, b"-")
        && time.year > 0
        && time.month > 0
        && (1..=days_in_month(&time)).contains(&time.day))
    {
        return None;
    }
    if bytes.len() == 10 {
        return Some((time, None));
    }
    if !(is(10, b" T") && is(13, b":")) {
        return None;
    }
    (time.hour, time.minute) = (number(11, 13, 23)?, number(14, 16, 59)?);
    let mut at = 16;
    if is(at, b":") {
        (time.second, at) = (number(17, 19, 59)?, 19);
        if is(at, b".") {
            let length = Some(digits(&text[20..]).0.len()).filter(|length| (1..=6).contains(length))?;
            at = 20 + length;
            time.microsecond = number(20, at, 999_999)? * 10_i32.pow(6 - length as u32);
        }
    }
    let offset = match &bytes[at..] {
        [] => None,
        b"Z" => Some(0),
        [sign @ (b'+' | b'-'), _, _, b':', _, _] => {
            let seconds = number(at + 1, at + 3, 15)? * 3600 + number(at + 4, at + 6, 59)? * 60;
            Some(if *sign == b'-' { -seconds } else { seconds })
        }
        _ => return None,
    };
    Some((time, offset))
}

fn days_in_month(time: &WallTime) -> i32 {
    match time.month {
        2 => 28 + i32::from(time.year % 4 == 0 && (time.year % 100 != 0 || time.year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn year_first_spellings_agree() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let (y, m, d) = (random.i32(1300..=9999), random.i32(1..=12), random.i32(1..=28));
            let (hour, minute) = (random.i32(0..24), random.i32(0..60));
            let expected = WallTime { year: y, month: m, day: d, hour, minute, ..WallTime::default() };
            for spelling in [
                format!("{y}-{m:02}-{d:02} {hour:02}:{minute:02}:00.000"),
                format!("{y}/{m}/{d} {hour:02}:{minute:02}"),
                format!("{y}.{m:02}.{d:02}({hour:02}:{minute:02})"),
                format!("{y}. {m}. {d}. (토) {hour:02}:{minute:02}"),
                format!("{y}년 {m}월 {d}일 {hour:02}:{minute:02}"),
                format!("{y}{m:02}{d:02}{hour:02}{minute:02}"),
                format!("{y}{m:02}{d:02}{hour:02}{minute:02}00"),
            ] {
                assert_eq!(plain(&unambiguous(&spelling).unwrap()), Some((expected, None)), "{spelling}");
            }
        }
    }

    #[test]
    fn a_guess_is_refused() {
        for text in [
            "03/04/2026",
            "26-03-04",
            "260304",
            "03042026",
            "1777447035",
            "now",
            "today",
            "4 Mar 26",
            "4 Mar 26 10:00 +0900",
            "2026-03",
        ] {
            assert_eq!(unambiguous(text), None, "{text}");
        }
        assert!(unambiguous("Tue, 15 Nov 1994 08:12:31 GMT").is_some());
    }

    #[test]
    fn no_text_panics() {
        let mut random = fastrand::Rng::with_seed(5);
        let pieces =
            ["2026", "01", "1", "-", ".", ":", " ", "T", "년", "일", "+", "Z", "2026-01-02 03:04:05", "20260102"];
        let readable = (0..50_000).filter(|_| {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            plain(&text).is_some() | unambiguous(&text).is_some_and(|text| plain(&text).is_some())
        });
        assert!(readable.count() > 500);
    }
}
