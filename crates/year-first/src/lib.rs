//! Dates that begin with their year, which are the only ones in digits that have one meaning.

use std::fmt;

/// The parts as they were written. Whether the calendar has such a day is for the caller to find.
#[derive(Debug, PartialEq)]
pub struct Date {
    pub year: i16,
    pub month: i8,
    pub day: i8,
    /// Whatever follows the day, with a time such as `103000` spelled `10:30:00`.
    pub time: String,
}

const KOREAN_WEEKDAYS: [char; 7] = ['월', '화', '수', '목', '금', '토', '일'];

/// Splits the leading digits from the rest.
pub fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// Reads `2026-03-04`, `2026. 3. 4.`, `2026년 3월 4일`, `20260304` and their like, each with or without a time.
pub fn read(text: &str) -> Option<Date> {
    let (first, rest) = digits(text);
    if let 8 | 12 | 14 = first.len() {
        // `03042026` begins with its day or its month, which no year from 1300 on can be taken for.
        if first[4..6] > *"12" || first[..4] < *"1300" {
            return None;
        }
        let time: Vec<_> = (8..first.len()).step_by(2).map(|at| &first[at..at + 2]).collect();
        return date(&first[..4], &first[4..6], &first[6..8], &format!("{}{rest}", time.join(":")));
    }
    let (month, rest) = digits(past_separator(rest, ['년', '年'])?);
    let (day, rest) = digits(past_separator(rest, ['월', '月'])?);
    if first.len() != 4 || month.len() > 2 || day.len() > 2 {
        return None;
    }
    date(first, month, day, rest.strip_prefix(['.', '일', '日']).unwrap_or(rest))
}

fn past_separator(text: &str, units: [char; 2]) -> Option<&str> {
    let is_separator = |c: char| c.is_whitespace() || "-./_".contains(c) || units.contains(&c);
    text.starts_with(is_separator).then(|| text.trim_start_matches(is_separator))
}

fn date(year: &str, month: &str, day: &str, time: &str) -> Option<Date> {
    let time = time.replace(['(', ')'], " ").trim().trim_start_matches(KOREAN_WEEKDAYS).trim_start().to_owned();
    Some(Date { year: year.parse().ok()?, month: month.parse().ok()?, day: day.parse().ok()?, time })
}

/// As ISO 8601 has it, which no `DateStyle` reads another way.
impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04}-{:02}-{:02}", self.year, self.month, self.day)?;
        if self.time.is_empty() { Ok(()) } else { write!(f, " {}", self.time) }
    }
}
