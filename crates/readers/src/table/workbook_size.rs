//! Refuses a workbook that would take too much time or memory, before it is opened.

use std::fs::File;
use std::io::{self, BufReader, Read};

use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use crate::files::unpack::Limits;

/// The memory of a cell, even an empty one, in the formats that are read whole.
pub const BYTES_A_CELL: u64 = 32;

pub enum Kind {
    Xlsx,
    Ods,
}

pub fn memory(limits: &Limits) -> u64 {
    (limits.max_size as u64).saturating_mul(4)
}

pub fn too_large(limits: &Limits) -> io::Error {
    let limit = bytesize::ByteSize(limits.max_size as u64);
    io::Error::other(format!("the workbook holds more than reply.max_size ({limit}) allows in memory"))
}

/// Unpacks each part as a trial, since what a zip says of its sizes may be false. Only the sheets of an `.xlsx` are
/// read as a stream.
pub fn check_zip(file: &File, limits: &Limits) -> io::Result<Kind> {
    let (mut archive, packed) = (ZipArchive::new(BufReader::new(file))?, file.metadata()?.len());
    let (mut unpacked, mut held) = (0, 0);
    for place in 0..archive.len() {
        let mut part = archive.by_index(place)?;
        let name = part.name()?.to_lowercase();
        let is_held = !name.contains("worksheets/") && !name.contains("media/") && !name.starts_with("pictures/");
        limits.check(packed, part.size())?;
        while let count @ 1.. = io::copy(&mut part.by_ref().take(1 << 20), &mut io::sink())? {
            (unpacked, held) = (unpacked + count, held + if is_held { count } else { 0 });
            limits.check(packed, unpacked)?;
            if held > limits.max_size as u64 {
                return Err(too_large(limits));
            }
        }
    }
    match archive.by_name("content.xml") {
        Ok(content) => check_repeats(content, limits).map(|()| Kind::Ods),
        Err(_) => Ok(Kind::Xlsx),
    }
}

/// In an `.ods`, a few bytes can repeat a cell millions of times.
fn check_repeats(content: impl Read, limits: &Limits) -> io::Result<()> {
    let repeats = |tag: &BytesStart, name: &str| -> u64 {
        let given = tag.try_get_attribute(name).ok().flatten().and_then(|it| it.value.parse::<u64>().ok());
        given.unwrap_or(1).min(1 << 20)
    };
    let is_filled = |tag: &BytesStart| {
        let mut names = tag.attributes().flatten().map(|attribute| attribute.key.into_inner());
        names.any(|name| name.starts_with("office:") || name == "table:formula")
    };
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(content)), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    let [mut rows, mut row_repeats, mut columns, mut copies, mut widest, mut cells, mut bytes] = [0u64; 7];
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(io::Error::other)? {
            Event::Start(tag) => match tag.name().into_inner() {
                "table:table" => (bytes, rows, widest, cells) = (bytes + cells * BYTES_A_CELL, 0, 0, 0),
                "table:table-row" => {
                    row_repeats = repeats(&tag, "table:number-rows-repeated");
                    (rows, columns) = (rows + row_repeats, 0);
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let count = repeats(&tag, "table:number-columns-repeated");
                    (columns, copies) = (columns + count, count * row_repeats);
                    if is_filled(&tag) {
                        widest = widest.max(columns);
                        cells = rows.saturating_mul(widest);
                        bytes = bytes.saturating_add(copies.saturating_sub(1).saturating_mul(tag.len() as u64));
                    }
                }
                "text:s" => bytes = bytes.saturating_add(copies.saturating_mul(repeats(&tag, "text:c"))),
                _ => {}
            },
            Event::Text(text) => bytes = bytes.saturating_add(copies.saturating_mul(text.len() as u64)),
            Event::End(tag) if tag.name().into_inner().ends_with("table-cell") => copies = 0,
            Event::Eof => return Ok(()),
            _ => {}
        }
        if bytes.saturating_add(cells.saturating_mul(BYTES_A_CELL)) > memory(limits) {
            return Err(too_large(limits));
        }
    }
}
