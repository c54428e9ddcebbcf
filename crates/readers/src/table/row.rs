//! The rows of a CSV file or of a sheet.

use std::borrow::Cow;

use csv::ByteRecord;

#[derive(Clone, Default)]
pub struct Row {
    pub cells: ByteRecord,
    /// Which cells of a sheet are numbers or booleans, spelled as in JSON.
    pub is_literal: Vec<bool>,
    pub line: u64,
    pub last_line: u64,
    /// It comes after an empty row, and the row before it did not.
    pub follows_gap: bool,
}

pub fn is_blank(cell: &[u8]) -> bool {
    // DOS ends a file with Ctrl-Z.
    matches!(cell.trim_ascii(), [] | [0x1a])
}

/// Whether it is neither a number nor a date.
pub fn is_word(text: &str) -> bool {
    !text.trim_start_matches(|c: char| !c.is_alphanumeric()).starts_with(|c: char| c.is_ascii_digit())
}

impl Row {
    pub fn text(&self, place: usize) -> Option<Cow<'_, str>> {
        self.cells.get(place).filter(|cell| !is_blank(cell)).map(|cell| String::from_utf8_lossy(cell.trim_ascii()))
    }

    /// Of the cells that are not empty.
    pub fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        (0..self.cells.len()).filter_map(|place| self.text(place))
    }

    /// Without the empty cells at its end.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1)
    }

    pub fn fits(&self, header: &Self, may_be_short: bool) -> bool {
        self.width() <= header.cells.len() && (may_be_short || self.cells.len() >= header.width())
    }
}

/// Fills the row with the next one. False at the end.
type Source<'r> = Box<dyn FnMut(&mut Row) -> Result<bool, String> + 'r>;

/// Those that have something in them.
pub struct Rows<'r> {
    source: Source<'r>,
    last_line: u64,
    gaps_in_a_row: usize,
}

impl<'r> Rows<'r> {
    pub fn new(source: impl FnMut(&mut Row) -> Result<bool, String> + 'r) -> Self {
        Self { source: Box::new(source), last_line: 0, gaps_in_a_row: 0 }
    }

    pub fn read(&mut self, row: &mut Row) -> Result<bool, String> {
        while (self.source)(row)? {
            if !row.cells.iter().all(is_blank) {
                self.gaps_in_a_row = if row.line > self.last_line + 1 { self.gaps_in_a_row + 1 } else { 0 };
                (row.follows_gap, self.last_line) = (self.gaps_in_a_row == 1, row.last_line);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
