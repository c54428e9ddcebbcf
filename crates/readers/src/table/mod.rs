//! A table as people save it, with titles, gaps and closing lines, to JSON objects.

mod closing;
pub mod csv;
mod header;
mod quotes;
mod row;
pub mod workbook;
mod workbook_size;

use std::collections::VecDeque;

use encoding_rs::{Encoding, UTF_8};
use envelope::loosely;

pub use self::quotes::Quotes;
use self::row::{Row, Rows, is_blank};
use crate::charset;
use crate::names::Expected;

const MOST_COLUMNS: usize = 10_000;
/// As far as closing lines are looked for.
const ROWS_AHEAD: usize = 20;
const LONGEST_CLOSING_LINE: usize = 64 << 10;

#[derive(Clone)]
pub struct Layout {
    pub delimiter: Option<u8>,
    pub quotes: Quotes,
    pub sheet: Option<workbook::Sheet>,
    pub header_row: Option<u64>,
    pub given_names: Option<Vec<String>>,
    pub skip_last: Option<usize>,
    /// A row may leave out the empty cells at its end.
    pub short_rows: bool,
    pub expected: Expected,
    pub max_size: Option<usize>,
}

pub struct Table<'r> {
    rows: Rows<'r>,
    layout: Layout,
    pub delimiter: Option<char>,
    /// Unless it is UTF-8, the decoder has put U+FFFD for bytes that are not of it.
    charset: &'static Encoding,
    header: Row,
    /// For each column, the `"name":` that begins its JSON member.
    members: Vec<String>,
    /// The header has spaces around its cells, so they are no part of a value either.
    is_padded: bool,
    /// The present record, and those that show whether it is among the last.
    ahead: VecDeque<Row>,
    has_read_all: bool,
}

impl<'r> Table<'r> {
    fn open(mut rows: Rows<'r>, header_line: u64, layout: Layout, charset: &'static Encoding) -> Result<Self, String> {
        let mut header = Row { line: header_line, ..Row::default() };
        if layout.given_names.is_none() || layout.header_row.is_some() {
            while rows.read(&mut header)? && header.line < header_line {}
        }
        let at_header = |problem: String| format!("line {header_line}: {problem}");
        let padded = header.cells.iter().filter(|cell| cell.trim_ascii() != *cell).count();
        let is_padded = padded > 0 && padded * 2 >= header.cells.len();
        if let Some(names) = &layout.given_names {
            header.cells = names.iter().collect();
        } else if header.cells.len() > MOST_COLUMNS {
            return Err(at_header(format!("it has over {MOST_COLUMNS} columns")));
        }
        let headings: Result<Vec<_>, _> = header.cells.iter().map(|cell| text_of(cell, charset)).collect();
        let members = headings.and_then(|headings| layout.expected.members(&headings)).map_err(at_header)?;
        let ahead = VecDeque::from([Row::default()]);
        Ok(Self { rows, layout, delimiter: None, charset, header, members, is_padded, ahead, has_read_all: false })
    }

    /// Where the present record begins.
    pub fn line(&self) -> u64 {
        self.ahead[0].line
    }

    /// A file whose names are given may have a header all the same.
    fn is_header(&self, row: &Row) -> bool {
        let is_alike =
            |&place: &usize| row.text(place).map(|it| loosely(&it)) == self.header.text(place).map(|it| loosely(&it));
        row.cells == self.header.cells
            || row.line == self.header.line
                && (0..self.members.len()).filter(is_alike).count() * 2 >= self.members.len()
    }

    /// Moves to the next record, past empty rows and repeats of the header. False at the end.
    pub fn advance(&mut self) -> Result<bool, String> {
        let (mut row, skipped) = (self.ahead.pop_front().unwrap_or_default(), self.layout.skip_last.unwrap_or(0));
        let may_close = |last: &Row| last.cells.as_slice().len() + last.cells.len() <= LONGEST_CLOSING_LINE;
        while !self.has_read_all
            && (self.ahead.len() <= skipped
                || self.ahead.len() < skipped + ROWS_AHEAD && self.ahead.back().is_some_and(may_close))
        {
            self.has_read_all = !self.rows.read(&mut row)?;
            if self.has_read_all {
                closing::refuse(self.ahead.make_contiguous(), &self.header, &self.layout)?;
            } else if !self.is_header(&row) {
                self.ahead.push_back(std::mem::take(&mut row));
            }
        }
        let Some(row) = self.ahead.front().filter(|_| self.ahead.len() > skipped) else { return Ok(false) };
        if row.fits(&self.header, self.layout.short_rows) {
            return Ok(true);
        }
        // Its values may stand under the wrong names.
        let (found, wanted) = (row.cells.len(), self.members.len());
        let advice = match found < wanted {
            true => "if rows leave out their last empty cells, set reply.short_rows = true",
            false => "a value may have a delimiter in it and no quotes, or a heading may be missing (see reply.names)",
        };
        Err(format!("line {}: it has {found} value(s), and the header has {wanted}; {advice}", row.line))
    }

    /// Appends the present record. An empty cell is null.
    pub fn write(&self, json: &mut Vec<u8>) -> Result<(), String> {
        let (row, start) = (&self.ahead[0], json.len());
        for (place, member) in self.members.iter().enumerate() {
            let cell = row.cells.get(place).unwrap_or_default();
            let cell = if self.is_padded { cell.trim_ascii() } else { cell };
            if cell.is_empty() && is_blank(&self.header.cells[place]) {
                continue;
            }
            json.push(b',');
            json.extend_from_slice(member.as_bytes());
            if row.is_literal.get(place) == Some(&true) {
                json.extend_from_slice(cell);
                continue;
            }
            let text = text_of(cell, self.charset).map_err(|problem| format!("line {}: {problem}", row.line))?;
            serde_json::to_writer(&mut *json, &Some(text).filter(|text| !text.is_empty())).expect("to memory");
        }
        json[start] = b'{';
        json.push(b'}');
        Ok(())
    }
}

fn text_of<'c>(cell: &'c [u8], charset: &'static Encoding) -> Result<&'c str, String> {
    let text = simdutf8::basic::from_utf8(cell).ok().filter(|text| charset == UTF_8 || !text.contains('\u{FFFD}'));
    text.ok_or_else(|| charset::complaint(charset))
}
