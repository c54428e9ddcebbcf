//! Holds quotes to RFC 4180. The `csv` crate takes any, so that a stray one would join rows.

use std::io::{self, BufRead, Read};

use serde::Deserialize;

use crate::lines::too_long;

/// How a quote is written inside a quoted value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quotes {
    #[default]
    Doubled,
    Backslash,
    /// No value is quoted, and a quote is text.
    None,
}

const OR_TEXT: &str = r#"if quotes are text here, set reply.quotes = "none""#;

/// Passes on one row at a time, with its line end, and without the spaces around its quoted values.
pub struct Checked<R> {
    lines: R,
    delimiter: u8,
    quotes: Quotes,
    longest_row: usize,
    line_number: u64,
    line: Vec<u8>,
    row: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Checked<R> {
    pub fn new(lines: R, delimiter: u8, quotes: Quotes, longest_row: usize) -> Self {
        Self { lines, delimiter, quotes, longest_row, line_number: 0, line: Vec::new(), row: io::Cursor::default() }
    }

    /// False at the end.
    fn read_line(&mut self) -> Result<bool, String> {
        let room = self.longest_row.saturating_sub(self.row.get_ref().len());
        self.line.clear();
        let read = self.lines.by_ref().take(room as u64 + 1).read_until(b'\n', &mut self.line);
        let count = read.map_err(|error| format!("after line {}: {error}", self.line_number))?;
        self.line_number += 1;
        if count > room {
            let line = self.line_number - memchr::memchr_iter(b'\n', self.row.get_ref()).count() as u64;
            let too_long = too_long(self.longest_row);
            return Err(format!("line {line}: {too_long}, or has a quote that is never closed"));
        }
        self.line.extend((self.line.last() != Some(&b'\n')).then_some(b'\n'));
        Ok(count > 0)
    }

    fn read_row(&mut self) -> Result<(), String> {
        self.row.get_mut().clear();
        self.row.set_position(0);
        if !self.read_line()? {
            return Ok(());
        }
        // All before `at` is in the row, and a value begins there.
        let mut at = 0;
        while let Some(quote) = memchr::memchr(b'"', &self.line[at..]).filter(|_| self.quotes != Quotes::None) {
            let (before, delimiter) = (&self.line[at..at + quote], self.delimiter);
            let value_start = memchr::memrchr(delimiter, before).map_or(0, |end| end + 1);
            let end = if self.spaces_at(at + value_start) == quote - value_start {
                self.row.get_mut().extend_from_slice(&before[..value_start]);
                at = self.pass_quoted(at + quote)?;
                at + 1
            } else {
                // Inside a value, as in `5" disk`, it is text.
                memchr::memchr(delimiter, &self.line[at + quote..]).map_or(self.line.len(), |end| at + quote + end + 1)
            };
            self.row.get_mut().extend_from_slice(&self.line[at..end]);
            at = end;
        }
        self.row.get_mut().extend_from_slice(&self.line[at..]);
        Ok(())
    }

    fn spaces_at(&self, at: usize) -> usize {
        self.line[at..].iter().take_while(|&&byte| byte != self.delimiter && matches!(byte, b' ' | b'\t')).count()
    }

    /// Adds the value whose quote is at `start`. Gives the place of what ends it, in the line that has been reached.
    fn pass_quoted(&mut self, mut start: usize) -> Result<usize, String> {
        let (opened, escape) = (self.line_number, if self.quotes == Quotes::Backslash { b'\\' } else { b'"' });
        let mut at = start + 1;
        loop {
            match memchr::memchr2(b'"', escape, &self.line[at..]).map(|found| at + found) {
                Some(found) if self.line[found] == b'\\' || self.line[found + 1] == b'"' => at = found + 2,
                Some(found) => {
                    self.row.get_mut().extend_from_slice(&self.line[start..=found]);
                    let end = found + 1 + self.spaces_at(found + 1);
                    return match self.line[..found].last() {
                        _ if [self.delimiter, b'\n'].contains(&self.line[end]) => Ok(end),
                        Some(b'\\') => Err(format!(
                            r#"line {opened}: a quote has a backslash before it; set reply.quotes = "backslash""#
                        )),
                        _ => Err(format!("line {opened}: a quote opens a value and does not close it; {OR_TEXT}")),
                    };
                }
                None => {
                    self.row.get_mut().extend_from_slice(&self.line[start..]);
                    if !self.read_line()? {
                        return Err(format!("line {opened}: a quote is never closed; {OR_TEXT}"));
                    }
                    (start, at) = (0, 0);
                }
            }
        }
    }
}

impl<R: BufRead> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row.position() == self.row.get_ref().len() as u64 {
            self.read_row().map_err(io::Error::other)?;
        }
        self.row.read(buffer)
    }
}
