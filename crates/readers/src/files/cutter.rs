//! Cuts a file of rows into pages, on a thread of its own and a page ahead of the writing.

use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

use super::json_lines;
use super::unpack::{Limits, Packed, unpack_stream};
use crate::json::{is_hollow, nests_deeper, too_deep};
use crate::table::{Layout, Table, csv, workbook};
use crate::{Records, charset};

/// Pages are kept small, since other runs wait for the permit while one is written.
pub const USUAL_RECORDS: u64 = 5000;
pub const USUAL_BYTES: usize = 1 << 20;

pub enum Rows {
    JsonLines { max_depth: usize },
    Csv(Layout),
    Workbook(Layout),
}

pub struct Plan {
    pub rows: Rows,
    pub limits: Limits,
    /// The charset that the source says it is in.
    pub label: Option<&'static Encoding>,
    pub page_size: Option<u64>,
    /// The records that earlier runs have written.
    pub to_skip: u64,
}

pub struct Cut {
    pub records: Records,
    /// Where each record begins.
    pub lines: Vec<u64>,
    pub delimiter: Option<char>,
    pub is_last: bool,
}

pub type Cuts = mpsc::Receiver<Result<Cut, String>>;

struct Cutter {
    pages: mpsc::Sender<Result<Cut, String>>,
    json: Vec<u8>,
    lines: Vec<u64>,
    delimiter: Option<char>,
    to_skip: u64,
    /// A header alone is an empty list. JSON Lines has no way to say that.
    is_list: bool,
    most_records: u64,
    most_bytes: usize,
}

pub enum Input {
    File(Packed),
    /// It ends when its sender is dropped.
    Pipe(mpsc::Receiver<Vec<u8>>),
}

struct Pipe(mpsc::Receiver<Vec<u8>>, io::Cursor<Vec<u8>>);

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().len() as u64 {
            let Some(chunk) = self.0.blocking_recv() else { return Ok(0) };
            self.1 = io::Cursor::new(chunk);
        }
        self.1.read(buffer)
    }
}

pub fn start(input: Input, plan: Plan) -> Cuts {
    let ((pages, cuts), max_size) = (mpsc::channel(1), plan.limits.max_size);
    let mut cutter = Cutter {
        pages,
        json: Vec::new(),
        lines: Vec::new(),
        delimiter: None,
        to_skip: plan.to_skip,
        is_list: false,
        most_records: plan.page_size.unwrap_or(USUAL_RECORDS),
        most_bytes: if plan.page_size.is_some() { max_size } else { USUAL_BYTES.min(max_size) },
    };
    std::thread::spawn(move || {
        let named = charset::Named { given: plan.limits.charset, labelled: plan.label };
        let charset = match &input {
            // An error is met again by the reading.
            Input::File(packed) => {
                charset::of_data(named, || packed.unpack(&plan.limits, charset::is_utf8).unwrap_or(true))
            }
            // It cannot be looked through first.
            Input::Pipe(_) => named.given.unwrap_or(UTF_8),
        };
        let read = |bytes: &mut dyn Read| cutter.cut(bytes, &plan, charset).map_err(io::Error::other);
        let cut = match input {
            Input::File(packed) => packed.unpack(&plan.limits, read),
            Input::Pipe(chunks) => unpack_stream(Pipe(chunks, Default::default()), &plan.limits, read),
        };
        let last = cut.map(|()| cutter.take_page(true)).map_err(|error| error.to_string());
        // Nobody listens if the run has stopped.
        let _ = cutter.pages.blocking_send(last);
    });
    cuts
}

/// The text and its charset, which a byte-order mark decides if there is one. UTF-8 is passed on unchecked, and any
/// other gets U+FFFD for bad bytes.
fn decoded(mut bytes: impl Read, unmarked: &'static Encoding) -> Result<(impl Read, &'static Encoding), String> {
    let mut head = Vec::new();
    bytes.by_ref().take(3).read_to_end(&mut head).map_err(|error| error.to_string())?;
    let charset = Encoding::for_bom(&head).map_or(unmarked, |(marked, _)| marked);
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(Some(charset).filter(|&it| it != UTF_8)).strip_bom(true).utf8_passthru(true);
    Ok((decoder.build(io::Cursor::new(head).chain(bytes)), charset))
}

impl Cutter {
    fn cut(&mut self, bytes: &mut dyn Read, plan: &Plan, charset: &'static Encoding) -> Result<(), String> {
        match plan.rows {
            Rows::Csv(ref layout) => {
                let (text, charset) = decoded(bytes, charset)?;
                self.cut_table(csv::open(text, layout, charset)?)
            }
            Rows::Workbook(ref layout) => workbook::read(bytes, layout, &plan.limits, |table| self.cut_table(table)),
            Rows::JsonLines { max_depth } => {
                let (text, charset) = decoded(bytes, charset)?;
                json_lines::read(text, plan.limits.max_size, |record, line| {
                    if nests_deeper(record, max_depth) {
                        Err(format!("line {line}: {}", too_deep(max_depth)))
                    } else if charset != UTF_8 && record.contains('\u{FFFD}') {
                        Err(format!("line {line}: {}", charset::complaint(charset)))
                    } else if matches!(record, "null" | "\"\"") || record.starts_with('{') && is_hollow(record) {
                        Ok(())
                    } else {
                        self.add(line, |json| {
                            json.extend_from_slice(record.as_bytes());
                            Ok(())
                        })
                    }
                })
            }
        }
    }

    fn cut_table(&mut self, table: Option<Table>) -> Result<(), String> {
        let Some(mut table) = table else { return Ok(()) };
        (self.is_list, self.delimiter) = (true, table.delimiter);
        while table.advance()? {
            self.add(table.line(), |json| table.write(json))?;
        }
        Ok(())
    }

    fn take_page(&mut self, is_last: bool) -> Cut {
        let text = ["[", simdutf8::basic::from_utf8(&self.json).expect("made of text"), "]"].concat();
        self.json.clear();
        let lines = std::mem::take(&mut self.lines);
        let records = Records { text, count: lines.len() as u64, is_list: self.is_list, unfilled: Vec::new() };
        Cut { records, lines, delimiter: self.delimiter, is_last }
    }

    /// A full page goes only once another record has come, so that the last one is known to be the last.
    fn add(&mut self, line: u64, write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>) -> Result<(), String> {
        self.is_list = true;
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return if self.pages.is_closed() { Err(String::new()) } else { Ok(()) };
        }
        if self.lines.len() as u64 >= self.most_records || self.json.len() >= self.most_bytes {
            let page = self.take_page(false);
            self.pages.blocking_send(Ok(page)).map_err(|_| String::new())?;
        }
        self.json.extend((!self.lines.is_empty()).then_some(b','));
        self.lines.push(line);
        write(&mut self.json)
    }
}
