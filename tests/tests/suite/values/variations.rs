//! One table, saved in the ways that people save one. Each gives the same rows, at once or after its own advice.

use encoding_rs::WINDOWS_1252;

use super::{CSV, serving};
use crate::scene::advice;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, name text, unit_price numeric, sold int, day date, is_new boolean,
    zip text, note text)";
const CELLS: [[&str; 8]; 4] = [
    ["id", "name", "unit_price", "sold", "day", "is_new", "zip", "note"],
    ["1", "Café \"Rex\"", "1234.5", "1200", "2026-03-04", "true", "01234", "a, b; c"],
    ["2", "Tea", "-3.75", "7", "2026-12-25", "false", "10115", "two\nlines"],
    ["3", "Rice", "0.25", "2500000", "2026-01-02", "true", "00501", ""],
];
const PRICE: usize = 2;
const SOLD: usize = 3;
const DAY: usize = 4;
const IS_NEW: usize = 5;

#[derive(Clone)]
struct Sheet {
    cells: Vec<Vec<String>>,
    delimiter: &'static str,
    quotes_all: bool,
}

impl Sheet {
    fn clean() -> Self {
        Self { cells: CELLS.map(|row| row.map(String::from).into()).into(), delimiter: ",", quotes_all: false }
    }

    fn by(self, delimiter: &'static str) -> Self {
        Self { delimiter, ..self }
    }

    fn with(mut self, column: usize, values: [&str; 3]) -> Self {
        self.cells[1..].iter_mut().zip(values).for_each(|(row, value)| row[column] = value.into());
        self
    }

    fn changed(mut self, change: impl FnOnce(&mut Vec<Vec<String>>)) -> Self {
        change(&mut self.cells);
        self
    }

    fn headed(self, spell: impl Fn(&str) -> String) -> Self {
        self.changed(|rows| rows[0].iter_mut().for_each(|heading| *heading = spell(heading)))
    }

    fn lines(&self) -> Vec<String> {
        let spell = |cell: &String| match self.quotes_all
            || cell.contains(['"', '\n', self.delimiter.chars().next().unwrap()])
        {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.clone(),
        };
        self.cells.iter().map(|row| Vec::from_iter(row.iter().map(spell)).join(self.delimiter)).collect()
    }

    fn text(&self) -> String {
        self.lines().join("\n") + "\n"
    }
}

fn layouts() -> Vec<String> {
    let (clean, text, lines) = (Sheet::clean, Sheet::clean().text(), Sheet::clean().lines());
    let mut all = Vec::from_iter([",", ";", "\t", "|", ", ", "; "].map(|delimiter| clean().by(delimiter).text()));
    all.extend([
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.trim_end().into(),
        format!("\u{feff}{text}"),
        Sheet { quotes_all: true, ..clean() }.text(),
        Sheet { quotes_all: true, ..clean().by(", ") }.text(),
        lines.join(",\n") + ",",
        format!("{}\n{},", lines[0], lines[1..].join(",\n")),
        lines.join("\n\n"),
        lines.join("\n,,,,,,,\n"),
        format!("\n\n{text}\n\n,,,,,,,\n"),
        format!("Stock of March\n{text}"),
        format!("Stock of March,,,,,,,\n,,,,,,,\n{text}"),
        format!("Report,Stock\nPrinted,2026-03-04\n\n{text}"),
        format!("# exported on 4 March, by the store\n{text}"),
        format!("sep=;\n{}", clean().by(";").text()),
        clean().changed(|rows| rows.insert(2, rows[0].clone())).text(),
        clean().changed(|rows| rows.iter_mut().for_each(|row| row.reverse())).text(),
        clean().changed(|rows| rows.iter_mut().for_each(|row| row.insert(0, String::new()))).text(),
        clean().changed(|rows| rows.iter_mut().flatten().for_each(|cell| *cell = format!("{cell:12}"))).text(),
        clean().headed(str::to_uppercase).text(),
        clean().headed(|name| name.replace('_', " ")).text(),
        clean().headed(|name| name.replace("_p", "P").replace("_n", "N")).text(),
    ]);
    all
}

fn spellings() -> Vec<String> {
    let german = Sheet::clean().by(";").with(PRICE, ["1.234,50", "-3,75", "0,25"]);
    let columns = [
        (PRICE, ["1234,5", "-3,75", "0,25"]),
        (PRICE, ["1,234.50", "-3.75", ".25"]),
        (PRICE, ["1\u{202f}234,5", "\u{2212}3,75", "0,25"]),
        (PRICE, ["1'234.50", "-3.75", "0.25"]),
        (PRICE, ["$1,234.50", "($3.75)", "$0.25"]),
        (PRICE, ["1.234,50 €", "-3,75 €", "0,25 €"]),
        (PRICE, ["1234.5", "3.75-", "0.25"]),
        (PRICE, ["１２３４.５", "-３.７５", "０.２５"]),
        (PRICE, [" 1234.5", "-3.75 ", " 0.25 "]),
        (SOLD, ["1,200", "7", "2,500,000"]),
        (SOLD, ["1,200", "7", "25,00,000"]),
        (SOLD, ["1200.0", "7.0", "2500000.0"]),
        (DAY, ["2026/03/04", "2026/12/25", "2026/01/02"]),
        (DAY, ["2026.3.4", "2026.12.25", "2026.1.2"]),
        (DAY, ["04.03.2026", "25.12.2026", "02.01.2026"]),
        (DAY, ["04/03/2026", "25/12/2026", "02/01/2026"]),
        (DAY, ["3/4/2026", "12/25/2026", "1/2/2026"]),
        (DAY, ["4 Mar 2026", "25 Dec 2026", "2 Jan 2026"]),
        (DAY, ["04-Mar-2026", "25-Dec-2026", "02-Jan-2026"]),
        (DAY, ["March 4, 2026", "December 25, 2026", "January 2, 2026"]),
        (DAY, ["2026년 3월 4일", "2026년 12월 25일", "2026년 1월 2일"]),
        (DAY, ["2026-03-04 00:00:00", "2026-12-25 00:00:00", "2026-01-02 00:00:00"]),
        (IS_NEW, ["TRUE", "FALSE", "TRUE"]),
        (IS_NEW, ["Yes", "No", "Yes"]),
    ];
    let each = columns.into_iter().map(|(column, values)| Sheet::clean().with(column, values));
    each.chain([german.clone(), german.with(SOLD, ["1.200", "7", "2.500.000"])]).map(|sheet| sheet.text()).collect()
}

/// Each with the key that its message must name, if it cannot be read as it is.
fn variations() -> Vec<(Vec<u8>, Option<&'static str>)> {
    let text = Sheet::clean().text();
    let utf16 = |spell: fn(u16) -> [u8; 2], text: &str| Vec::from_iter(text.encode_utf16().flat_map(spell));
    let marked = format!("\u{feff}{}", Sheet::clean().by("\t").text());
    let plain = layouts().into_iter().chain(spellings()).map(|text| (text.into_bytes(), None));
    Vec::from_iter(plain.chain([
        (utf16(u16::to_le_bytes, &marked), None),
        (utf16(u16::to_be_bytes, &marked), None),
        (utf16(u16::to_le_bytes, &text), Some("reply.charset")),
        (WINDOWS_1252.encode(&text).0.into(), Some("reply.charset")),
        (text.replace("\"\"Rex\"\"", "\\\"Rex\\\"").into(), Some("reply.quotes")),
        (text.replace("00501,", "00501").into(), Some("reply.short_rows")),
        (format!("{text}Total,,1231.00,2501207,,,,\n").into(), Some("reply.skip_last")),
        (format!("{text}\n3 rows exported\n").into(), Some("reply.skip_last")),
    ]))
}

fn load_each(has_table: bool) {
    let (all, mut scene) = (variations(), serving("", CSV, ""));
    let expected = Vec::from_iter(CELLS[1..].iter().map(|row| row.join("|"))).join("\n");
    assert!(all.iter().filter(|(_, key)| key.is_none()).count() * 10 >= all.len() * 9);
    for (bytes, key) in all {
        let shown = String::from_utf8_lossy(&bytes).into_owned();
        scene
            .set(bytes)
            .configure(CSV)
            .db
            .run(&format!("DROP TABLE IF EXISTS t; {}", if has_table { TABLE } else { "" }));
        let command: &[&str] = if has_table { &["run", "--full"] } else { &["preview", "--sql"] };
        if let Some(key) = key {
            let line = advice(&scene.driver.run(command).exits(1), key);
            scene.add(&line);
        }
        if !has_table {
            scene.db.run(&scene.driver.run(command).exits(0).stdout);
        }
        let finished = scene.driver.run(&["run", "--full"]);
        assert_eq!(finished.code, Some(0), "{shown}{}", finished.output());
        // Text would pass a cast, so the types are proved by what only they can do.
        let rows = scene.db.attempt(
            "SELECT id + 0, name, trim_scale(unit_price), trim_scale(sold), (day + interval '0')::date, (NOT NOT is_new)::text,
                zip, note FROM t ORDER BY id",
        );
        assert_eq!(rows.map_err(|error| error.message().to_owned()), Ok(expected.clone()), "{shown}");
    }
}

#[test]
fn each_gives_the_rows_in_a_typed_table() {
    load_each(true);
}

#[test]
fn each_gives_the_rows_in_the_table_that_is_proposed_for_it() {
    load_each(false);
}
