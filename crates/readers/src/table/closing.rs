//! Sums and notes under a table, which are no records.

use std::sync::LazyLock;

use regex::Regex;

use super::Layout;
use super::row::{Row, is_word};

fn is_sum(row: &Row) -> bool {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        let words = "totals?|sum|average|summe|gesamt(summe)?|insgesamt|totale|totaal|totalt|suma|summa|razem|итого|всего|\
            [합총소] ?계|[合総小]計|[合总]计";
        Regex::new(&format!(r"(?i)^(grand |sub-?)?({words})( (rows|records|count|amount|général))?\s*([:(].*)?$"))
            .unwrap()
    });
    let mut texts = row.texts();
    texts.next().is_some_and(|label| LABEL.is_match(&label)) && texts.all(|text| !is_word(&text))
}

/// A record may show any one of these signs.
fn is_note(row: &Row, header: &Row, layout: &Layout) -> bool {
    static NOTE: LazyLock<Regex> = LazyLock::new(|| {
        let starts = r"[#*©※]|\(?\d+ (rows?|records?|lines?|items?|results?)\b|\w+ ?:( |$)";
        let words = "notes?|source|generated|exported|printed|created|downloaded|copyright|end";
        Regex::new(&format!(r"(?i)^({starts}|({words})\b|(\S+ ){{4}})")).unwrap()
    });
    let signs = [
        row.follows_gap,
        !row.fits(header, layout.short_rows),
        row.width() == 1 && header.width() > 1,
        row.text(0).is_some_and(|text| NOTE.is_match(&text)),
    ];
    row.text(0).is_some_and(|text| text.contains(|c: char| !c.is_ascii_digit()))
        && signs.into_iter().filter(|&sign| sign).count() >= 2
}

pub fn refuse(last_rows: &[Row], header: &Row, layout: &Layout) -> Result<(), String> {
    let skipped = layout.skip_last.unwrap_or(0);
    let last_rows = &last_rows[..last_rows.len().saturating_sub(skipped)];
    let count = last_rows.iter().rev().take_while(|row| is_sum(row) || is_note(row, header, layout)).count();
    let Some(first) = last_rows.get(last_rows.len() - count).filter(|_| layout.skip_last != Some(0)) else {
        return Ok(());
    };
    let count = count + skipped;
    let text = secrets::excerpt(&Vec::from_iter(first.texts()).join(" "), 60);
    Err(format!(
        "line {}: \"{text}\" looks like a sum or a note; set reply.skip_last = {count}, or to 0 if it is a record",
        first.line
    ))
}
