//! CSV as spreadsheets save it, to JSON objects.

use std::io::{self, Cursor, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::lines::{Allowance, UnixLines};
use super::names::Expected;
use crate::base::console::excerpt;
use crate::base::names::loosely;
use crate::config::reply::{self as config, Names};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// As far as the header is looked for.
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_ROWS: usize = 100;
/// Each empty cell takes eight bytes to keep track of, so an endless line costs many times its length.
const USUAL_LONGEST_ROW: usize = 8 << 20;
const MOST_COLUMNS: usize = 10_000;
/// Appended to the text as a last row. If it turns up inside a cell, a quote was never closed.
const END: &str = "\u{1}end of text\u{1}";

#[derive(Clone)]
pub struct Layout {
    delimiter: Option<u8>,
    header_row: Option<u64>,
    given_names: Option<Vec<String>>,
    expected: Expected,
    longest_row: usize,
}

/// Where the table begins.
struct Header {
    delimiter: u8,
    line: u64,
}

fn reader<R: Read>(delimiter: u8, text: R) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(1 << 16)
        .from_reader(text)
}

/// The line at which the row just read begins. The position that the reader gives a row is that of any empty lines
/// before it.
fn line_of<R: Read>(reader: &Reader<R>, row: &ByteRecord) -> u64 {
    reader.position().line().saturating_sub(1 + memchr::memchr_iter(b'\n', row.as_slice()).count() as u64).max(1)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

impl Layout {
    pub fn new(config: &config::Reply, expected: &Expected) -> Self {
        Self {
            delimiter: config.delimiter.as_ref().map(|delimiter| delimiter.as_bytes()[0]),
            header_row: config.header_row.map(|line| line.get().into()),
            given_names: if let Some(Names::Given(names)) = &config.names { Some(names.clone()) } else { None },
            expected: expected.clone(),
            longest_row: config.max_size.map_or(USUAL_LONGEST_ROW, |size| size.0),
        }
    }

    /// The first row that names the key or, with no key to go by, fills most of the table's width.
    fn find_header(&self, head: &[u8]) -> Result<Header, String> {
        let key: Vec<_> = self.expected.key.iter().map(|name| loosely(name)).collect();
        let goes_by_key = !key.is_empty() && self.given_names.is_none() && self.header_row.is_none();
        let candidate = |delimiter: u8| {
            let (mut reader, mut rows, mut row) = (reader(delimiter, head), Vec::new(), ByteRecord::new());
            let wanted = HEAD_ROWS + self.header_row.unwrap_or(0) as usize;
            while rows.len() < wanted && reader.read_byte_record(&mut row).ok()? && &row[0] != END.as_bytes() {
                rows.extend((!row.iter().all(is_blank)).then(|| (line_of(&reader, &row), row.clone())));
            }
            let filled = |row: &ByteRecord| row.iter().filter(|cell| !is_blank(cell)).count();
            let widest = rows.iter().map(|(_, row)| filled(row)).max()?;
            let is_header = |(line, row): &(u64, ByteRecord)| match self.header_row {
                Some(wanted) => *line == wanted,
                None if self.given_names.is_some() => true,
                None if goes_by_key => {
                    key.iter().all(|name| row.iter().any(|cell| loosely(&String::from_utf8_lossy(cell)) == *name))
                }
                None => filled(row) * 2 > widest && (widest == 1 || filled(row) > 1),
            };
            let place = rows.iter().position(is_header)?;
            let (line, row) = &rows[place];
            let agreeing = rows[place..].iter().filter(|(_, other)| other.len() == row.len()).count();
            let is_table = row.len() > 1 && agreeing * 2 > rows.len() - place;
            Some(((is_table, std::cmp::Reverse(*line), agreeing, row.len()), Header { delimiter, line: *line }))
        };
        let delimiters = self.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]);
        let best = delimiters.into_iter().rev().filter_map(candidate).max_by_key(|(rank, _)| *rank);
        best.map(|(_, header)| header).ok_or_else(|| {
            let text = String::from_utf8_lossy(head);
            let (line, first) = (1..).zip(text.lines()).find(|(_, line)| !line.trim().is_empty()).unwrap_or_default();
            let advice = match str::from_utf8(&head[..head.len().min(1000)]) {
                Err(error) if error.error_len().is_some() => "it is not UTF-8, so set reply.charset",
                _ => "see reply.delimiter, reply.header_row and columns",
            };
            match self.header_row {
                Some(line) => format!("no row begins at line {line} (see reply.header_row)"),
                None => {
                    let (key, first) = (self.expected.key.join(", "), excerpt(first, 200));
                    format!("none of its first rows names the key ({key}); line {line} is \"{first}\"; {advice}")
                }
            }
        })
    }
}

pub struct Rows<'r> {
    reader: Reader<Box<dyn Read + 'r>>,
    allowance: Allowance,
    row: ByteRecord,
    header: ByteRecord,
    /// For each column, the `"name":` that begins its JSON member.
    members: Vec<String>,
    /// The header has a space after each delimiter, so one there is no part of a value.
    is_spaced: bool,
    /// The line at which the last row ended.
    line: u64,
    /// The decoder has put U+FFFD for bytes that are not of this charset.
    decoded_from: Option<&'static str>,
}

impl<'r> Rows<'r> {
    /// `None` if the text has nothing in it.
    pub fn open(
        text: impl Read + 'r,
        layout: &Layout,
        decoded_from: Option<&'static str>,
    ) -> Result<Option<Self>, String> {
        let (mut text, mut head) = (UnixLines::new(text).chain(Cursor::new(format!("\n{END}\n"))), Vec::new());
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| error.to_string())?;
        if head.trim_ascii() == END.as_bytes() {
            return Ok(None);
        } else if head.trim_ascii_start().starts_with(b"<")
            && head.trim_ascii_start().get(1).is_some_and(|next| b"!?hH".contains(next))
        {
            return Err("it is markup, not CSV".into());
        }
        let Header { delimiter, line } = layout.find_header(&head)?;
        let allowance = Allowance::new(layout.longest_row);
        let reader = reader(delimiter, Box::new(allowance.over(Cursor::new(head).chain(text))) as Box<dyn Read>);
        let (row, header, members) = Default::default();
        let mut rows = Self { reader, allowance, row, header, members, is_spaced: false, line: 0, decoded_from };
        if layout.given_names.is_none() || layout.header_row.is_some() {
            while rows.read_row()? && line_of(&rows.reader, &rows.row) < line {}
            rows.header = rows.row.clone();
            rows.is_spaced = rows.header.len() > 1 && rows.header.iter().skip(1).all(|cell| cell.starts_with(b" "));
        }
        let headings = match &layout.given_names {
            Some(names) => names.clone(),
            None if rows.header.len() > MOST_COLUMNS => {
                return Err(rows.at_row(&format!("it has over {MOST_COLUMNS} columns")));
            }
            None => rows.header.iter().map(|cell| rows.text_of(cell).map(String::from)).collect::<Result<_, _>>()?,
        };
        rows.members = layout.expected.members(&headings).map_err(|problem| rows.at_row(&problem))?;
        if layout.given_names.is_some() {
            rows.header = ByteRecord::from(headings);
        }
        Ok(Some(rows))
    }

    /// Where the present row begins.
    pub fn line(&self) -> u64 {
        line_of(&self.reader, &self.row)
    }

    fn at_row(&self, problem: &str) -> String {
        format!("line {}: {problem}", self.line())
    }

    fn text_of<'c>(&self, cell: &'c [u8]) -> Result<&'c str, String> {
        let text = str::from_utf8(cell).ok().filter(|text| self.decoded_from.is_none() || !text.contains('\u{FFFD}'));
        text.ok_or_else(|| {
            self.at_row(&format!("it is not valid {} (see reply.charset)", self.decoded_from.unwrap_or("UTF-8")))
        })
    }

    /// False at the end.
    fn read_row(&mut self) -> Result<bool, String> {
        let next_line = self.line + 1;
        let has_row = self.reader.read_byte_record(&mut self.row).map_err(|error| match error.kind() {
            csv::ErrorKind::Io(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                format!("line {next_line}: {error}, or has a quote that is never closed")
            }
            csv::ErrorKind::Io(error) => format!("after line {}: {error}", self.line),
            _ => error.to_string(),
        })?;
        self.allowance.renew();
        self.line = self.reader.position().line() - 1;
        if self.row.as_slice().strip_suffix(b"\n").is_some_and(|text| text.ends_with(END.as_bytes())) {
            let line = self.line + 1 - memchr::memchr_iter(b'\n', self.row.as_slice()).count() as u64;
            return Err(format!("line {line}: a quote is never closed"));
        }
        Ok(has_row && self.row.as_slice() != END.as_bytes())
    }

    /// Moves to the next record, past empty rows and repeats of the header. False at the end.
    pub fn advance(&mut self) -> Result<bool, String> {
        while self.read_row()? {
            if self.row.iter().all(is_blank) || self.row == self.header {
                continue;
            }
            let (found, wanted) = (self.row.len(), self.members.len());
            // In a row with too few values or too many, they may stand under the wrong names.
            let is_short = self.header.iter().skip(found).any(|heading| !is_blank(heading));
            if is_short || !self.row.iter().skip(wanted).all(is_blank) {
                return Err(self.at_row(&format!("it has {found} value(s), and the header has {wanted}")));
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Appends the present record. An empty cell is null.
    pub fn write(&self, json: &mut Vec<u8>) -> Result<(), String> {
        let start = json.len();
        for ((member, cell), heading) in self.members.iter().zip(&self.row).zip(&self.header) {
            let cell = cell.strip_prefix(b" ").filter(|_| self.is_spaced).unwrap_or(cell);
            if cell.is_empty() && is_blank(heading) {
                continue;
            }
            json.push(b',');
            json.extend_from_slice(member.as_bytes());
            serde_json::to_writer(&mut *json, &Some(self.text_of(cell)?).filter(|text| !text.is_empty()))
                .expect("to memory");
        }
        json[start] = b'{';
        json.push(b'}');
        Ok(())
    }
}

/// A whole text as a JSON array, or `null` if it has nothing in it.
pub fn to_json(text: &str, layout: &Layout) -> Result<String, String> {
    let Some(mut rows) = Rows::open(text.as_bytes(), layout, None)? else { return Ok("null".into()) };
    let mut json = vec![b'['];
    while rows.advance()? {
        json.extend((json.len() > 1).then_some(b','));
        rows.write(&mut json)?;
        // Each row repeats the header's names.
        if json.len() > (text.len() * 20).max(config::DEFAULT_MAX_SIZE) {
            return Err(rows.at_row("its rows are far larger with their names than reply.max_size"));
        }
    }
    Ok(String::from_utf8(json).expect("made of text") + "]")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str, key: &[&str]) -> Result<Value, String> {
        let expected = Expected { key: key.iter().map(|&name| name.into()).collect(), names: Vec::new() };
        Ok(serde_json::from_str(&to_json(text, &Layout::new(&config::Reply::default(), &expected))?).unwrap())
    }

    #[test]
    fn any_table_comes_back_however_it_is_saved() {
        let mut random = fastrand::Rng::with_seed(19);
        let alphabet: Vec<char> = "ab ,;\t|\"\n가".chars().collect();
        for _ in 0..3000 {
            let (delimiter, end) = (char::from(DELIMITERS[random.usize(..4)]), ["\n", "\r\n", "\r"][random.usize(..3)]);
            let gap = ["", "", end, &format!("{delimiter}{delimiter}{end}")][random.usize(..4)].to_owned();
            let title =
                ["", "Orders", &format!("\"Orders, 2026\"{delimiter}{delimiter}")][random.usize(..3)].to_owned();
            let (mut text, mut records) =
                (format!("{title}{end}{gap}Id{delimiter} Unit price {delimiter}note"), Vec::new());
            for id in 1..random.usize(1..6) {
                let note: String = (0..random.usize(..6)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
                let quoted = note.replace('"', "\"\"").replace('\n', end);
                text += &format!("{end}{gap}{id}{delimiter}1.5{delimiter}\"{quoted}\"");
                records.push(
                    json!({"Id": id.to_string(), "Unit_price": "1.5", "note": Some(note).filter(|it| !it.is_empty())}),
                );
            }
            text += ["", end][random.usize(..2)];
            assert_eq!(read(&text, &["id"]), Ok(records.clone().into()), "{text:?}");
            assert!(records.is_empty() || read(&text, &[]) == Ok(records.into()), "{text:?}");
        }
    }

    #[test]
    fn a_space_after_each_delimiter_is_no_part_of_a_value() {
        assert_eq!(read("id, v, w\n1, a, \n", &["id"]), Ok(json!([{"id": "1", "v": "a", "w": null}])));
        assert_eq!(read("id,v\n1, a\n", &["id"]), Ok(json!([{"id": "1", "v": " a"}])));
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        for (text, problem) in [
            ("id,v\r\n1,a\r\n\r\n2\r\n", "line 4: it has 1 value(s), and the header has 2"),
            ("id,v\n1,\"a\nb\"\n2,b,c", "line 4: it has 3 value(s), and the header has 2"),
            ("id,v\n1,a\n2,\"b\n3,c\n", "line 3: a quote is never closed"),
            ("\nid,v,v\n", "line 2: two columns are named \"v\" (see reply.names)"),
        ] {
            assert_eq!(read(text, &["id"]), Err(problem.into()));
        }
    }
}
