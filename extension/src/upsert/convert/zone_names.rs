//! Abbreviations that stand for several zones, which PostgreSQL would read by a list of its own.

use std::borrow::Cow;

use crate::pg::clock::Zone;
use crate::pg::error::{Error, Result, SqlState};

/// Each with its hours from UTC in RFC 2822, if it is there.
const AMBIGUOUS: [(&str, Option<i32>); 14] = [
    ("ACT", None),
    ("ADT", None),
    ("AMT", None),
    ("AST", None),
    ("BST", None),
    ("CDT", Some(-5)),
    ("CST", Some(-6)),
    ("ECT", None),
    ("GST", None),
    ("IST", None),
    ("MST", Some(-7)),
    ("PST", Some(-8)),
    ("SST", None),
    ("WST", None),
];

/// The text with such an abbreviation spelled as its offset.
pub fn resolve(text: &str, zone: Zone) -> Result<Cow<'_, str>> {
    let known = |word: &str| AMBIGUOUS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    let words = text.split(|c: char| !c.is_ascii_alphabetic());
    let Some((word, &(name, in_mail))) = words.filter_map(|word| Some((word, known(word)?))).next() else {
        return Ok(text.into());
    };
    // As in "-0600 (CST)", where it is only a remark.
    if let Some(rest) = text.strip_suffix(&format!("({word})")).filter(|rest| ends_with_offset(rest.trim_end())) {
        return Ok(rest.trim_end().into());
    }
    let in_mail = in_mail.filter(|_| is_of_rfc_2822(text)).map(|hours| hours * 3600);
    let offset = zone.offset_named(name).or(in_mail).ok_or_else(|| {
        Error::new(SqlState::INVALID_DATETIME, format!("{name} stands for several zones"))
            .hint(r#"Set time_zone to the one that is meant, such as "America/Chicago" or "Asia/Shanghai" for CST."#)
    })?;
    let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
    Ok(text.replacen(word, &format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60), 1).into())
}

fn ends_with_offset(text: &str) -> bool {
    text.rsplit_once(['+', '-']).is_some_and(|(_, digits)| digits.len() == 4 && digits.parse::<u16>().is_ok())
}

/// As in "Wed, 04 Mar 2026 09:00:00 CST".
fn is_of_rfc_2822(text: &str) -> bool {
    let words = Vec::from_iter(text.split_once(',').map_or(text, |(_, rest)| rest).split_whitespace());
    matches!(words[..], [day, month, year, time, _]
        if day.parse::<u8>().is_ok() && month.len() == 3 && year.len() == 4 && time.contains(':'))
}
