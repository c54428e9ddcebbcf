//! Cuts CSV or JSON Lines into pages, on a thread of its own and a page ahead of the writing.

use std::io::{self, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::unpack::{Limits, Packed};
use crate::config::job::Job;
use crate::config::reply::Format;
use crate::source::reply::Records;
use crate::source::reply::csv::{Layout, Rows};
use crate::source::reply::json::{is_hollow, nests_deeper, too_deep};
use crate::source::reply::lines::Allowance;
use crate::source::reply::names::Expected;

/// Pages are kept small, since other runs wait for the permit while one is written.
const USUAL_RECORDS: u64 = 5000;
const USUAL_BYTES: usize = 2 << 20;

pub struct Cut {
    pub records: Records,
    /// Where each record of a CSV file begins.
    pub lines: Vec<u64>,
    pub is_last: bool,
}

pub type Cuts = mpsc::Receiver<Result<Cut, String>>;

struct Cutter {
    pages: mpsc::Sender<Result<Cut, String>>,
    json: Vec<u8>,
    count: u64,
    lines: Vec<u64>,
    /// The records that earlier runs have written, and that are still to be passed.
    to_skip: u64,
    has_records: bool,
    most_records: u64,
    most_bytes: usize,
}

/// `charset` is overruled by a byte-order mark.
pub fn start(job: &Job, expected: &Expected, packed: Packed, charset: &'static Encoding, to_skip: u64) -> Cuts {
    let (pages, cuts) = mpsc::channel(1);
    let layout = (job.reply.format() == Format::Csv).then(|| Layout::new(&job.reply, expected));
    let (limits, max_depth) = (Limits::of(&job.reply), job.reply.max_depth());
    let most_records = job.paging.size.map_or(USUAL_RECORDS, |size| size.get().into());
    let most_bytes = if job.paging.size.is_some() { limits.max_size } else { USUAL_BYTES.min(limits.max_size) };
    let mut cutter = Cutter {
        pages,
        json: Vec::new(),
        count: 0,
        lines: Vec::new(),
        to_skip,
        has_records: false,
        most_records,
        most_bytes,
    };
    std::thread::spawn(move || {
        let decoded_from = (charset != UTF_8).then(|| charset.name());
        let cut = packed.unpack(&limits, |bytes| {
            let mut decoder = DecodeReaderBytesBuilder::new();
            decoder.encoding(decoded_from.and(Some(charset))).bom_override(true).strip_bom(true).utf8_passthru(true);
            let text = decoder.build(bytes);
            let is_list = match &layout {
                Some(layout) => cutter.cut_rows(text, layout, decoded_from),
                None => cutter.cut_lines(text, limits.max_size, max_depth, decoded_from),
            };
            is_list.map_err(io::Error::other)
        });
        // Nobody listens if the run has stopped.
        let last = cut.map(|is_list| cutter.take_page(is_list, true)).map_err(|error| error.to_string());
        let _ = cutter.pages.blocking_send(last);
    });
    cuts
}

impl Cutter {
    fn take_page(&mut self, is_list: bool, is_last: bool) -> Cut {
        let text = String::from_utf8([b"[", &self.json[..], b"]"].concat()).expect("made of text");
        self.json.clear();
        let (count, lines) = (std::mem::take(&mut self.count), std::mem::take(&mut self.lines));
        Cut { records: Records { text, count, is_list, unfilled: Vec::new() }, lines, is_last }
    }

    /// A full page goes only once another record has come, so that the last one is known to be the last.
    fn add(&mut self, line: Option<u64>, write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>) -> Result<(), String> {
        self.has_records = true;
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return if self.pages.is_closed() { Err(String::new()) } else { Ok(()) };
        }
        if self.count >= self.most_records || self.json.len() >= self.most_bytes {
            let page = self.take_page(true, false);
            self.pages.blocking_send(Ok(page)).map_err(|_| String::new())?;
        }
        self.json.extend((self.count > 0).then_some(b','));
        self.count += 1;
        self.lines.extend(line);
        write(&mut self.json)
    }

    /// Says whether it was a list. A header alone is an empty one.
    fn cut_rows(
        &mut self,
        text: impl Read,
        layout: &Layout,
        decoded_from: Option<&'static str>,
    ) -> Result<bool, String> {
        let Some(mut rows) = Rows::open(text, layout, decoded_from)? else { return Ok(false) };
        while rows.advance()? {
            self.add(Some(rows.line()), |json| rows.write(json))?;
        }
        Ok(true)
    }

    /// JSON Lines has no way to say that a list is empty.
    fn cut_lines(
        &mut self,
        text: impl Read,
        longest: usize,
        max_depth: usize,
        decoded_from: Option<&str>,
    ) -> Result<bool, String> {
        let allowance = Allowance::new(longest);
        let text = BufReader::with_capacity(1 << 16, allowance.over(text));
        for value in serde_json::Deserializer::from_reader(text).into_iter::<Box<RawValue>>() {
            let value = value.map_err(|error| format!("it is not valid JSON Lines ({error})"))?;
            let record = value.get();
            allowance.renew();
            if nests_deeper(record, max_depth) {
                return Err(too_deep(max_depth));
            } else if let Some(charset) = decoded_from.filter(|_| record.contains('\u{FFFD}')) {
                return Err(format!("it is not valid {charset} (see reply.charset)"));
            } else if !(matches!(record, "null" | "\"\"") || record.starts_with('{') && is_hollow(record)) {
                self.add(None, |json| {
                    json.extend_from_slice(record.as_bytes());
                    Ok(())
                })?;
            }
        }
        Ok(self.has_records)
    }
}
