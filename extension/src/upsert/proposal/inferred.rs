//! Types for values that are all text, as a file's are: the one that each value spells, unless that would lose something.

use super::columns::Column;
use super::kinds::Kind;
use crate::pg::Memory;
use crate::pg::clock::Zone;
use crate::pg::error::Result;
use crate::upsert::convert::date_text::{self, YearLast};
use crate::upsert::convert::habits::{Habit, Holds};
use crate::upsert::convert::number;
use crate::upsert::convert::signs::{Company, Signs};

/// Sets `inferred`. A column whose values could be read in two ways gets its type all the same, and a run then says what
/// to set.
pub fn choose_kinds(memory: &Memory, columns: &mut [Column], has_semicolons: bool, zone: Zone) -> Result<()> {
    let mut surveyed = Vec::new();
    for column in columns.iter_mut().filter(|column| column.rule.source.is_field() && column.rule.call.is_none()) {
        let reader = column.converter(memory, Kind::Text, zone);
        let Some(reader) = reader.ok().filter(|_| column.rule.format.is_none()) else { continue };
        let values = column.values.values().filter(|value| !value.is_null());
        let (texts, others): (Vec<_>, Vec<_>) = values.partition(|value| value.source().starts_with('"'));
        let texts = texts.into_iter().filter_map(|&value| Some(reader.written(value)?.trim().to_owned()));
        let texts = Vec::from_iter(texts.filter(|text| !text.is_empty()));
        let all = Vec::from_iter(texts.iter().map(String::as_str).chain(others.iter().map(|value| value.source())));
        surveyed.extend(kind_of(&all).map(|kind| (column, kind, texts)));
    }
    let signs = |kind: Kind, texts: &[String], given: Option<Habit>| {
        let mut signs = match kind {
            Kind::Bigint => Signs::new(Holds::WholeNumbers, given),
            Kind::Numeric => Signs::new(Holds::Fractions, given),
            _ => Signs::new(Holds::Dates, None),
        };
        texts.iter().for_each(|text| signs.see(text));
        signs
    };
    let shown = Vec::from_iter(surveyed.iter().filter_map(|(_, kind, texts)| signs(*kind, texts, None).shown));
    let company = Company::of(has_semicolons, shown.into_iter());
    for (column, mut kind, texts) in surveyed {
        let mut habit = signs(kind, &texts, column.rule.decimal_mark).habit(company);
        if kind == Kind::Numeric && habit.is_none() && company.vouches_for_points() {
            habit = Some(Habit::Point);
        }
        let is_whole = |text: &String| {
            number::plain(text, habit.unwrap_or(Habit::Point)).is_some_and(|it| it.text.parse::<i64>().is_ok())
        };
        let is_settled = habit.is_some() || texts.iter().all(|text| !text.contains(['.', ',']));
        let has_only_whole = |column: &Column| {
            column.values.values().all(|it| {
                !it.source().starts_with(|c: char| c == '-' || c.is_ascii_digit()) || it.source().parse::<i64>().is_ok()
            })
        };
        if kind == Kind::Numeric && is_settled && texts.iter().all(is_whole) && has_only_whole(column) {
            kind = Kind::Bigint;
        }
        column.inferred = Some((kind, habit));
        let is_open =
            habit.is_none() && texts.iter().any(|text| YearLast::read(text).is_some() || kind == Kind::Numeric);
        if !is_open && column.fault_under(&column.converter(memory, kind, zone)?)?.is_some() {
            column.inferred = None;
        }
    }
    Ok(())
}

/// `Numeric` stands for any numbers.
fn kind_of(texts: &[&str]) -> Option<Kind> {
    let is_flag = |text: &&str| ["true", "false", "yes", "no"].iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_date = |text: &&str| date_text::unambiguous(text).is_some() || YearLast::read(text).is_some();
    match texts {
        [] => None,
        // NO is Norway too.
        _ if texts.iter().all(is_flag) && texts.iter().any(|text| *text != "NO") => Some(Kind::Boolean),
        _ if texts.iter().all(|text| is_quantity(text)) => Some(Kind::Numeric),
        _ if !texts.iter().all(is_date) => None,
        _ if texts
            .iter()
            .any(|text| text.contains(':') || year_first::read(text).is_some_and(|it| !it.time.is_empty())) =>
        {
            Some(Kind::Timestamptz)
        }
        _ => Some(Kind::Date),
    }
}

/// Not a code such as `01234`, `+4930`, `555 123 456` or `12E3`, whose spelling matters.
fn is_quantity(text: &str) -> bool {
    let digits = text.trim_start_matches('-').as_bytes();
    let is_code = text.starts_with('+')
        || matches!(digits, [b'0', b'0'..=b'9', ..])
        || text.contains([' ', 'e', 'E']) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b' ');
    !is_code && [Habit::Point, Habit::Comma].iter().any(|&mark| number::plain(text, mark).is_some())
}
