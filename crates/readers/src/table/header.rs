//! Where a table begins, among the first rows of its file.

use std::cmp::Reverse;
use std::collections::HashSet;

use envelope::loosely;

use super::Layout;
use super::row::{Row, Rows, is_word};

/// As far as the header is looked for.
const HEAD_ROWS: usize = 100;
const LONGEST_TITLE_BLOCK: usize = 20;

pub struct Header {
    line: u64,
    /// The line of another row that could as well be the header.
    rival: Option<u64>,
    /// How well the text reads so, to choose among delimiters.
    pub rank: (usize, bool, Reverse<usize>, usize, Reverse<u64>),
}

/// The first rows, and the problem that ended them early.
pub fn first_rows(rows: &mut Rows, layout: &Layout) -> (Vec<Row>, Result<bool, String>) {
    let (mut first, mut row) = (Vec::new(), Row::default());
    loop {
        let read = rows.read(&mut row);
        first.extend((read == Ok(true)).then(|| row.clone()));
        if read != Ok(true) || first.len() >= HEAD_ROWS && layout.header_row.is_none_or(|line| row.line >= line) {
            return (first, read);
        }
    }
}

fn is_all_words(row: &Row) -> bool {
    row.texts().all(|text| is_word(&text))
}

/// Whether the rows of `above` only introduce a table that `row` heads.
fn ends_title_block(above: &[Row], row: &Row, below: &[Row]) -> bool {
    let is_number = |text: &str| text.trim_start_matches('-').bytes().all(|byte| b"0123456789.,".contains(&byte));
    let heads_figures = |place: usize| {
        let mut figures = below.iter().take(10).filter_map(|other| other.text(place)).peekable();
        let are_numbers = figures.peek().map(|text| is_number(text));
        let is_alike = |text: &str| !is_word(text) && Some(is_number(text)) == are_numbers;
        are_numbers.is_some()
            && figures.all(|text| !is_word(&text))
            && !above.iter().filter_map(|other| other.text(place)).any(|text| is_alike(&text))
    };
    let is_wider = above.iter().all(|other| other.width() < row.width());
    let is_set_off = row.follows_gap && above.len() > 1 || !above.iter().all(is_all_words);
    is_all_words(row)
        && row.texts().count() + 1 >= row.width().max(3)
        && (is_wider && row.follows_gap || (is_wider || is_set_off) && (0..row.width()).any(heads_figures))
}

/// With no name to go by: the first row that fills most of the table's width, unless it begins a block of titles.
fn likely(rows: &[Row]) -> Option<usize> {
    let widest = rows.iter().map(|row| row.texts().count()).max()?;
    let first = rows.iter().position(|row| row.texts().count() * 2 > widest)?;
    let mut later = first + 1..rows.len().min(first + LONGEST_TITLE_BLOCK);
    later.find(|&place| ends_title_block(&rows[first..place], &rows[place], &rows[place + 1..])).or(Some(first))
}

impl Header {
    /// Of the rows that name the key, the one that names the most columns.
    pub fn find(rows: &[Row], layout: &Layout) -> Option<Self> {
        let key = HashSet::from_iter(layout.expected.key.iter().map(|name| loosely(name)));
        let names = &key | &HashSet::<_>::from_iter(layout.expected.names.iter().map(|name| loosely(name)));
        let count_names = |row: &Row| {
            let headings = HashSet::from_iter(row.texts().map(|text| loosely(&text)));
            if key.is_subset(&headings) { names.intersection(&headings).count() } else { 0 }
        };
        let counts = Vec::from_iter(rows.iter().map(count_names));
        let (most, mut rival) = (counts.iter().copied().max()?, None);
        let place = match layout.header_row {
            Some(line) => {
                let names_key = |&place: &usize| counts[place] > 0 || key.is_empty() || layout.given_names.is_some();
                rows.iter().position(|row| row.line == line).filter(names_key)?
            }
            None if layout.given_names.is_some() => 0,
            None if most > 0 => {
                let mut best = (0..rows.len()).filter(|&place| counts[place] == most);
                let place = best.next()?;
                rival = best.map(|other| &rows[other]).find(|it| it.cells != rows[place].cells && is_all_words(it));
                place
            }
            None => likely(rows).filter(|_| key.is_empty())?,
        };
        let (header, table) = (&rows[place], &rows[place..]);
        let misfits = table.iter().filter(|row| !row.fits(header, layout.short_rows)).count();
        let is_table = header.width() > 1 && misfits * 2 <= table.len();
        // Under a wrong delimiter, records pass for titles.
        let rank = (counts[place], is_table, Reverse(misfits * 2 + place), header.width(), Reverse(header.line));
        Some(Self { line: header.line, rival: rival.map(|row| row.line), rank })
    }
}

/// `first` is the first line with anything in it, and its text.
pub fn line_of(found: Option<Header>, first: (u64, &str), layout: &Layout) -> Result<u64, String> {
    match (found, layout.header_row) {
        (Some(Header { line, rival: None, .. }), _) => Ok(line),
        (Some(Header { line, rival: Some(rival), .. }), _) => Err(format!(
            "lines {line} and {rival} could both be the header; name one, as in reply.header_row = {rival}"
        )),
        (None, Some(line)) => Err(format!("no row that names the key begins at line {line} (see reply.header_row)")),
        (None, None) => {
            let (key, line, text) = (layout.expected.key.join(", "), first.0, secrets::excerpt(first.1, 200));
            let advice = "see columns, reply.delimiter, and for a file with no header reply.names";
            Err(format!("none of its first rows names the key ({key}); line {line} is \"{text}\"; {advice}"))
        }
    }
}
