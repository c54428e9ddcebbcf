//! One sheet of an `.xlsx`, `.xls` or `.ods` file, with its numbers, booleans and dates as such.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::num::NonZero;

use calamine::{
    Data, DataRef, ExcelDateTime, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, XlsError, XlsOptions, Xlsx,
};
use encoding_rs::UTF_8;
use serde::Deserialize;

use super::header::{self, Header};
use super::row::{Row, Rows};
use super::workbook_size::{self as size, Kind};
use super::{Layout, MOST_COLUMNS, Table};
use crate::files::unpack::{COMPOUND_FILE, Limits};

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a sheet's name, or its number from 1")]
pub enum Sheet {
    Number(NonZero<usize>),
    /// A pattern.
    Name(String),
}

type Workbook = Sheets<BufReader<File>>;

/// Those that are not empty, row by row, each with its row and column from 0.
type Cells<'w> = Box<dyn Iterator<Item = Result<((u32, u32), Data), String>> + 'w>;

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("the workbook cannot be read: {error}")
}

fn open(bytes: &mut dyn Read, limits: &Limits) -> Result<Workbook, String> {
    let mut file = BufReader::new(limits.keep(bytes).map_err(|error| error.to_string())?);
    let start = file.fill_buf().map_err(unreadable)?;
    if start.starts_with(COMPOUND_FILE) {
        if file.get_ref().metadata().map_err(unreadable)?.len() > limits.max_size as u64 {
            return Err(size::too_large(limits).to_string());
        }
        let mut options = XlsOptions::default();
        options.max_cells = (size::memory(limits) / size::BYTES_A_CELL) as usize;
        return Xls::new_with_options(file, options).map(Sheets::Xls).map_err(|error| match error {
            XlsError::CellLimitExceeded { .. } => size::too_large(limits).to_string(),
            other => format!("{}; it may have a password", unreadable(other)),
        });
    } else if !start.starts_with(b"PK") {
        let start = secrets::excerpt(&String::from_utf8_lossy(start), 100);
        return Err(format!("it is not a workbook (see reply.format), and begins \"{start}\""));
    }
    let kind = size::check_zip(file.get_ref(), limits).map_err(unreadable)?;
    file.rewind().map_err(unreadable)?;
    match kind {
        Kind::Xlsx => {
            Xlsx::new(file).map(Sheets::Xlsx).map_err(|error| format!("{} (see reply.member)", unreadable(error)))
        }
        Kind::Ods => Ods::new(file).map(Sheets::Ods).map_err(unreadable),
    }
}

fn cells<'w>(workbook: &'w mut Workbook, sheet: &str) -> Result<Cells<'w>, String> {
    let all: Cells = if let Sheets::Xlsx(workbook) = workbook {
        let mut reader = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
        let read = std::iter::from_fn(move || reader.next_cell_with_formula().transpose()).fuse();
        Box::new(read.map(|cell| match cell.map_err(unreadable)? {
            // Libraries save formulas uncalculated, and that is no NULL.
            cell if cell.formula.is_some() && cell.value == DataRef::Empty => Ok((cell.pos, "#UNCALCULATED!".into())),
            cell => Ok((cell.pos, cell.value.into())),
        }))
    } else {
        let range = workbook.worksheet_range(sheet).map_err(unreadable)?;
        let ((top, left), (height, width)) = (range.start().unwrap_or_default(), range.get_size());
        let places = (0..height).flat_map(move |row| (0..width).map(move |column| (row, column)));
        Box::new(places.map(move |at| Ok(((top + at.0 as u32, left + at.1 as u32), range[at].clone()))))
    };
    Ok(Box::new(all.filter(|cell| !matches!(cell, Ok((_, Data::Empty))))))
}

/// The one that is named, or else the only one that is shown and has anything in it. `None` if none has.
fn choose(workbook: &mut Workbook, wanted: Option<&Sheet>) -> Result<Option<String>, String> {
    let (sheets, mut found) = (workbook.sheets_metadata().to_vec(), Vec::new());
    let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
    for (number, sheet) in (1..).zip(&sheets) {
        let is_wanted = match wanted {
            Some(Sheet::Number(wanted)) => wanted.get() == number,
            Some(Sheet::Name(name)) => glob::Pattern::new(name).is_ok_and(|it| it.matches_with(&sheet.name, options)),
            None if sheet.typ != SheetType::WorkSheet || sheet.visible != SheetVisible::Visible => false,
            None => cells(workbook, &sheet.name)?.next().is_some(),
        };
        found.extend(is_wanted.then(|| sheet.name.clone()));
    }
    if found.len() == 1 || found.is_empty() && wanted.is_none() {
        return Ok(found.pop());
    }
    let all = secrets::excerpt(&Vec::from_iter(sheets.iter().map(|sheet| &*sheet.name)).join(", "), 300);
    Err(format!("reply.sheet must choose one sheet of the workbook, and finds {}; it has: {all}", found.len()))
}

fn spell_time(time: &ExcelDateTime) -> String {
    let days = time.as_f64();
    if time.is_duration() || days < 1.0 {
        let (sign, all) = (if days < 0.0 { "-" } else { "" }, (days.abs() * 86_400_000.0).round() as u64);
        return format!("{sign}{}", spell_clock(all / 3_600_000, all / 60_000 % 60, all / 1000 % 60, all % 1000));
    }
    let (year, month, day, hour, minute, second, millisecond) = time.to_ymd_hms_milli();
    match spell_clock(hour.into(), minute.into(), second.into(), millisecond.into()) {
        clock if clock == "00:00:00" => format!("{year:04}-{month:02}-{day:02}"),
        clock => format!("{year:04}-{month:02}-{day:02} {clock}"),
    }
}

fn spell_clock(hour: u64, minute: u64, second: u64, millisecond: u64) -> String {
    format!("{hour:02}:{minute:02}:{second:02}.{millisecond:03}").trim_end_matches(".000").into()
}

/// Gives its text, and whether that is JSON as it stands.
fn spell(value: Data) -> (String, bool) {
    match value {
        // A spreadsheet shows 15 digits, and those beyond are the noise of its arithmetic.
        Data::Float(number) if number.is_finite() && number.fract() != 0.0 => {
            (format!("{number:.14e}").parse::<f64>().unwrap_or(number).to_string(), true)
        }
        Data::Float(number) => (number.to_string(), number.is_finite()),
        Data::Int(_) | Data::Bool(_) => (value.to_string(), true),
        // Spreadsheets disagree on days before 1900.
        Data::DateTime(time) if time.is_datetime() && time.as_f64() < 0.0 => (time.as_f64().to_string(), true),
        Data::DateTime(time) => (spell_time(&time), false),
        // An `.ods` has a time of day as `PT09H30M00S`.
        Data::DurationIso(text) if text.starts_with("PT") && text.contains('H') && text.ends_with('S') => {
            (text[2..text.len() - 1].replace(['H', 'M'], ":"), false)
        }
        Data::String(text) => (text.replace("\r\n", "\n"), false),
        other => (other.to_string(), false),
    }
}

fn rows(cells: Cells<'_>) -> Rows<'_> {
    let mut cells = cells.peekable();
    Rows::new(move |row: &mut Row| {
        row.cells.clear();
        row.is_literal.clear();
        let Some(number) = cells.peek().map(|cell| cell.as_ref().map_or(0, |((number, _), _)| *number)) else {
            return Ok(false);
        };
        (row.line, row.last_line) = (u64::from(number) + 1, u64::from(number) + 1);
        while let Some(cell) = cells.next_if(|cell| !matches!(cell, Ok(((other, _), _)) if *other != number)) {
            let ((_, column), value) = cell?;
            let (column, (text, is_literal)) = (column as usize, spell(value));
            if column >= MOST_COLUMNS || column < row.cells.len() {
                return Err(format!("line {}: it has over {MOST_COLUMNS} columns, or has them out of order", row.line));
            }
            (row.cells.len()..column).for_each(|_| row.cells.push_field(b""));
            row.cells.push_field(text.as_bytes());
            row.is_literal.resize(column, false);
            row.is_literal.push(is_literal);
        }
        Ok(true)
    })
}

/// Hands the table to `take`, or `None` if the sheet has nothing in it.
pub fn read(
    bytes: &mut dyn Read,
    layout: &Layout,
    limits: &Limits,
    take: impl FnOnce(Option<Table>) -> Result<(), String>,
) -> Result<(), String> {
    let (mut workbook, layout) = (open(bytes, limits)?, Layout { short_rows: true, ..layout.clone() });
    let Some(sheet) = choose(&mut workbook, layout.sheet.as_ref())? else { return take(None) };
    let (first_rows, read) = header::first_rows(&mut rows(cells(&mut workbook, &sheet)?), &layout);
    let Some(first) = read.map(|_| first_rows.first())? else { return take(None) };
    let text = Vec::from_iter(first.texts()).join(", ");
    let line = header::line_of(Header::find(&first_rows, &layout), (first.line, &text), &layout)?;
    take(Some(Table::open(rows(cells(&mut workbook, &sheet)?), line, layout, UTF_8)?))
}
