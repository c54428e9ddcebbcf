//! Patterns of `to_timestamp`. That function takes a zero for "not given", makes up what a value lacks and ignores
//! what follows it, so each value is checked here first.

use year_first::digits;

use super::{NO_YEAR, bad_date};
use crate::base::zones;
use crate::pg::error::Result;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Year,
    ShortYear,
    MonthOrDay,
    Hour24,
    Hour12,
    Second,
    Minute,
    Fraction,
    Meridiem,
    Zone,
    Word,
    /// A field whose digits this module cannot count, so the rest of the value goes unchecked.
    Unknown,
    /// An `M` or a `D` by itself.
    Lone,
}

/// Each with its number of digits. A keyword comes before those that it begins with.
const KEYWORDS: [(&str, Field, usize); 35] = [
    ("IYYY", Field::Year, 4),
    ("IW", Field::MonthOrDay, 2),
    ("ID", Field::MonthOrDay, 1),
    ("YYYY", Field::Year, 4),
    ("YYY", Field::Unknown, 0),
    ("YY", Field::ShortYear, 2),
    ("MM", Field::MonthOrDay, 2),
    ("DDD", Field::MonthOrDay, 3),
    ("DD", Field::MonthOrDay, 2),
    ("HH24", Field::Hour24, 2),
    ("HH12", Field::Hour12, 2),
    ("HH", Field::Hour12, 2),
    ("MI", Field::Minute, 2),
    ("SSSS", Field::Unknown, 0),
    ("SS", Field::Second, 2),
    ("MS", Field::Fraction, 3),
    ("US", Field::Fraction, 6),
    ("FF3", Field::Fraction, 3),
    ("FF6", Field::Fraction, 6),
    ("AM", Field::Meridiem, 0),
    ("PM", Field::Meridiem, 0),
    ("A.M.", Field::Meridiem, 0),
    ("P.M.", Field::Meridiem, 0),
    ("TZH", Field::Zone, 0),
    ("TZM", Field::Zone, 0),
    ("TZ", Field::Zone, 0),
    ("OF", Field::Zone, 0),
    ("MONTH", Field::Word, 0),
    ("MON", Field::Word, 0),
    ("DAY", Field::Word, 0),
    ("DY", Field::Word, 0),
    ("TH", Field::Word, 0),
    ("FM", Field::Word, 0),
    ("FX", Field::Word, 0),
    ("TM", Field::Word, 0),
];

struct Part {
    field: Field,
    digits: usize,
    /// Another number follows with nothing between them, so this one ends with its digits.
    is_joined: bool,
}

pub struct Template {
    pub pattern: String,
    parts: Vec<Part>,
    /// How many words follow its last number.
    last_words: usize,
}

fn count_words(text: &str) -> usize {
    text.split_whitespace().filter(|word| word.contains(char::is_alphabetic)).count()
}

/// With what follows the last number.
fn parts(mut rest: &str) -> (Vec<Part>, &str) {
    let (mut parts, mut follows_number, mut tail) = (Vec::<Part>::new(), false, rest);
    while let Some(first) = rest.chars().next() {
        let keyword = KEYWORDS.iter().find(|(word, ..)| rest.starts_with(word));
        let length = match (keyword, first) {
            (Some((word, ..)), _) => word.len(),
            (None, '"') => rest[1..].find('"').map_or(rest.len(), |end| end + 2),
            (None, _) => first.len_utf8(),
        };
        let is_lone = "MD".contains(first).then_some((Field::Lone, 0));
        let is_unknown = "YIJWQCRF".contains(first) || rest[..length].contains(|c: char| c.is_ascii_digit());
        let part = keyword
            .map(|&(_, field, digits)| (field, digits))
            .or(is_lone)
            .or(is_unknown.then_some((Field::Unknown, 0)));
        let is_number = part.is_some_and(|(_, digits)| digits > 0);
        if let Some(last) = parts.last_mut().filter(|_| follows_number) {
            last.is_joined = is_number;
        }
        parts.extend(part.map(|(field, digits)| Part { field, digits, is_joined: false }));
        (follows_number, rest) = (is_number, &rest[length..]);
        tail = if is_number { rest } else { tail };
    }
    (parts, tail)
}

impl Template {
    pub fn new(pattern: &str) -> Result<Self, String> {
        // PostgreSQL would take the T of ISO 8601 and the next H for the suffix of "4th".
        let pattern = pattern.replace("DDTHH", "DD\"T\"HH").replace("ddTHH", "dd\"T\"HH").replace("ddThh", "dd\"T\"hh");
        let upper = pattern.to_ascii_uppercase();
        if !upper.contains("YY") && !upper.starts_with('J') {
            return Err(NO_YEAR.into());
        }
        let (parts, tail) = parts(&upper);
        let template = Self { parts, last_words: count_words(tail), pattern };
        // Patterns such as `M/d/yyyy` and `HH:mm` come from other languages, and PostgreSQL would misread them.
        let unquoted: String = upper.split('"').step_by(2).collect();
        if template.has(Field::Lone)
            && !(unquoted.contains("DD") && ["MM", "MON"].iter().any(|month| unquoted.contains(month)))
        {
            return Err("a month is MM and a day is DD, even where the value has one digit".into());
        } else if unquoted.matches("MM").count() > 1 + unquoted.matches("FMM").count() {
            return Err("MM is the month, and the minute is MI".into());
        }
        Ok(template)
    }

    fn has(&self, field: Field) -> bool {
        self.parts.iter().any(|part| part.field == field)
    }

    /// Refuses a value that would be misread. Gives the offset, in seconds, of a zone that it names and the pattern
    /// has no field for.
    pub fn inspect(&self, text: &str, needs_time: bool) -> Result<Option<i32>> {
        let lacks_meridiem = needs_time && !self.has(Field::Meridiem);
        // In a pattern with no colons, a hyphen may separate hours from minutes and need not begin an offset.
        let has_colons = self.pattern.contains(':');
        let mut rest = text;
        for part in self.parts.iter().filter(|part| part.field != Field::Word && part.field != Field::Meridiem) {
            if part.digits == 0 {
                return Ok(None);
            }
            let start = rest.trim_start_matches(|c: char| !c.is_ascii_digit());
            let (skipped, run) = (&rest[..rest.len() - start.len()], digits(start).0);
            let number = if part.is_joined { &run[..run.len().min(part.digits)] } else { run };
            match (part.field, number.parse::<u64>().ok()) {
                (Field::Year | Field::ShortYear, None) => return Err(bad_date(NO_YEAR)),
                (Field::Year, Some(..1000)) => return Err(bad_date("its year is zero, or has fewer than four digits")),
                (Field::MonthOrDay, Some(0)) => return Err(bad_date("its month or its day is zero")),
                (Field::Hour12, Some(12)) if lacks_meridiem => {
                    return Err(bad_date("HH would read the hour 12 as midnight").hint("Write HH24, or add AM."));
                }
                (Field::Second | Field::Minute | Field::Fraction, Some(_))
                    if needs_time && skipped.contains(['+', '-']) && has_colons =>
                {
                    return Err(bad_date("its zone stands where the format has seconds or their fraction"));
                }
                (_, Some(_)) => rest = &start[number.len()..],
                (Field::Fraction, None) => {}
                (_, None) => return Err(bad_date("it lacks a part of its format")),
            }
        }
        if lacks_meridiem && (rest.to_ascii_uppercase().replace('.', "").contains("PM") || text.contains("오후")) {
            return Err(bad_date("its format has no field for the afternoon").hint("Write HH12:MI AM."));
        }
        let has_time = self.has(Field::Hour24) || self.has(Field::Hour12);
        let before_zone =
            rest.trim_start_matches(|c: char| c.is_alphabetic() && !"ZUG".contains(c) || ". ".contains(c));
        // Without seconds, "10:00-12:00" is more likely a span of time.
        let is_zone = |offset: &i32| has_time && (*offset >= 0 || self.has(Field::Second) || text.contains('T'));
        let zone = offset(before_zone).filter(is_zone);
        let rest = if zone.is_some() { &rest[..rest.len() - before_zone.len()] } else { rest };
        let fits = count_words(rest) == self.last_words || zone.is_some() && count_words(rest) < self.last_words;
        if !fits || rest.contains(|c: char| c.is_ascii_digit()) {
            let hint = "Have the format say all of it, as SS.US does for a fraction, or take a part with extract.";
            return Err(bad_date("its end does not fit its format").hint(hint));
        }
        Ok(zone.filter(|_| needs_time))
    }
}

/// The UTC offset, in seconds, of `Z` or `+09:00`.
fn offset(zone: &str) -> Option<i32> {
    if matches!(zone, "Z" | "UTC" | "GMT") {
        return Some(0);
    }
    let zone = zone.replace(':', "");
    let (hours, minutes) = zone.split_at_checked(3).filter(|(_, minutes)| matches!(minutes.len(), 0 | 2))?;
    zones::offset(&format!("{hours}:0{minutes}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_values_with_a_zero_part_are_refused() {
        let mut random = fastrand::Rng::with_seed(42);
        for _ in 0..3000 {
            let (year, month, day) = ([0, 1999, 2026][random.usize(..3)], random.u8(..=12), random.u8(..=28));
            for (pattern, text) in [
                ("YYYY-MM-DD", format!("{year:04}-{month}-{day}")),
                ("yyyymmddhh24mi", format!("{year:04}{month:02}{day:02}0000")),
                ("Dy DDth/MM YYYY", format!("Mon {day}th/{month:02} {year:04}")),
                ("YYYY\"년\" MM\"월\" DD\"일\"", format!("{year:04}년 {month}월 {day}일")),
            ] {
                let is_read = Template::new(pattern).unwrap().inspect(&text, true).is_ok();
                assert_eq!(is_read, year > 0 && month > 0 && day > 0, "{text}");
            }
        }
    }
}
