//! CSV, with whichever delimiter makes a table of it.

use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};

use super::header::{self, Header};
use super::quotes::{Checked, Quotes};
use super::row::{Row, Rows};
use super::{Layout, Table};
use crate::lines::UnixLines;
use crate::{DEFAULT_MAX_SIZE, charset};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// As far as the header is looked for.
const HEAD_BYTES: u64 = 256 << 10;
/// Each empty cell takes eight bytes to keep track of, so an endless line costs many times its length.
const USUAL_LONGEST_ROW: usize = 8 << 20;

fn rows<'r>(text: impl BufRead + 'r, delimiter: u8, layout: &Layout) -> Rows<'r> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .quoting(layout.quotes != Quotes::None)
        .escape((layout.quotes == Quotes::Backslash).then_some(b'\\'))
        .has_headers(false)
        .flexible(true)
        .from_reader(Checked::new(text, delimiter, layout.quotes, layout.max_size.unwrap_or(USUAL_LONGEST_ROW)));
    Rows::new(move |row: &mut Row| {
        let has_row = reader.read_byte_record(&mut row.cells).map_err(|error| error.to_string())?;
        // The position that the reader gives a row is that of any empty lines before it.
        row.last_line = reader.position().line() - 1;
        row.line = row.last_line.saturating_sub(memchr::memchr_iter(b'\n', row.cells.as_slice()).count() as u64);
        Ok(has_row)
    })
}

/// Gives the delimiter, and the header's line.
fn find_header(head: &[u8], layout: &Layout) -> Result<(u8, u64), String> {
    let (mut found, mut problem) = (Vec::new(), None);
    for delimiter in layout.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
        let (first, read) = header::first_rows(&mut rows(head, delimiter, layout), layout);
        found.extend(Header::find(&first, layout).map(|header| (delimiter, header)));
        problem = problem.or(read.err().filter(|_| first.is_empty()));
    }
    let (delimiter, best) = found.into_iter().rev().max_by_key(|(_, header)| header.rank).unzip();
    let text = String::from_utf8_lossy(head);
    let first = (1..).zip(text.lines()).find(|(_, line)| !line.trim().is_empty()).unwrap_or_default();
    if first.1.contains('\0') {
        return Err(
            r#"it has zero bytes; if it is text, name its character set, as in reply.charset = "UTF-16LE""#.into()
        );
    } else if best.is_none() && first.1.contains('\u{FFFD}') {
        return Err(charset::complaint(UTF_8));
    } else if let Some(problem) = problem.filter(|_| best.is_none() && layout.expected.key.is_empty()) {
        return Err(problem);
    }
    header::line_of(best, first, layout).map(|line| (delimiter.expect("it has a header"), line))
}

/// `None` if the text has nothing in it. `charset` is the one that it has been decoded from.
pub fn open<'r>(
    text: impl Read + 'r,
    layout: &Layout,
    charset: &'static Encoding,
) -> Result<Option<Table<'r>>, String> {
    let (mut text, mut head) = (UnixLines::new(text), Vec::new());
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| error.to_string())?;
    match head.trim_ascii_start() {
        [] if (head.len() as u64) < HEAD_BYTES => return Ok(None),
        [b'<', b'!' | b'?' | b'h' | b'H', ..] => return Err("it is markup, not CSV".into()),
        _ => {}
    }
    let (delimiter, line) = find_header(&head, layout)?;
    let rows = rows(BufReader::with_capacity(1 << 16, Cursor::new(head).chain(text)), delimiter, layout);
    Ok(Some(Table { delimiter: Some(delimiter.into()), ..Table::open(rows, line, layout.clone(), charset)? }))
}

/// A whole text as a JSON array, or `null` if it has nothing in it, and its delimiter.
pub fn to_json(text: &str, layout: &Layout) -> Result<(String, Option<char>), String> {
    let Some(mut table) = open(text.as_bytes(), layout, UTF_8)? else { return Ok(("null".into(), None)) };
    let mut json = vec![b'['];
    while table.advance()? {
        json.extend((json.len() > 1).then_some(b','));
        table.write(&mut json)?;
        // Each row repeats the header's names.
        if json.len() > (text.len() * 20).max(DEFAULT_MAX_SIZE) {
            return Err(format!("line {}: its rows are far larger with their names than reply.max_size", table.line()));
        }
    }
    Ok((String::from_utf8(json).expect("made of text") + "]", table.delimiter))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn layout(key: &[&str]) -> Layout {
        let expected = crate::names::Expected { key: key.iter().map(|&name| name.into()).collect(), names: Vec::new() };
        let (delimiter, quotes, sheet, header_row, given_names, skip_last, short_rows, max_size) = Default::default();
        Layout { delimiter, quotes, sheet, header_row, given_names, skip_last, short_rows, expected, max_size }
    }

    fn read_as(text: &str, layout: &Layout) -> Result<Value, String> {
        Ok(serde_json::from_str(&to_json(text, layout)?.0).unwrap())
    }

    fn read(text: &str, key: &[&str]) -> Result<Value, String> {
        read_as(text, &layout(key))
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
                let (space, tail) = (["", " "][random.usize(..2)], delimiter.to_string().repeat(random.usize(..2)));
                text += &format!("{end}{gap}{id}{delimiter}1.5{delimiter}{space}\"{quoted}\"{space}{tail}");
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
    fn a_stray_quote_never_joins_rows_unless_it_makes_a_proper_value() {
        let mut random = fastrand::Rng::with_seed(30);
        for _ in 0..3000 {
            let values =
                Vec::from_iter((0..4).map(|_| ["a", "\"b", "5\" c", " \"d", "\"e\" f", "\"g\""][random.usize(..6)]));
            let text = values.iter().fold("id,v".to_owned(), |text, value| format!("{text}\n1,{value}"));
            match read(&text, &["id"]) {
                Ok(rows) => assert_eq!(rows.as_array().unwrap().len(), 4, "{text}"),
                Err(problem) => assert!(problem.ends_with(r#"reply.quotes = "none""#), "{problem}"),
            }
            let as_text = read_as(&text, &Layout { quotes: Quotes::None, ..layout(&["id"]) });
            assert_eq!(as_text, Ok(values.iter().map(|value| json!({"id": "1", "v": value})).collect()));
        }
    }

    #[test]
    fn a_title_block_is_not_the_header_and_a_record_is_not_either() {
        for (text, names) in [
            ("Report,Stock,\nPrinted,2026-03-04,\n,,\nid,name,qty\n1,tea,5", "id name qty"),
            ("Report,Stock\nBy,Office\n\nid,name,kind\na,tea,leaf", "id name kind"),
            ("Account,Main store\nPrinted,2026-03-04\n\nAccount,Balance\nRent,10", "Account Balance"),
            ("Printed,2026-03-04\nid,qty\n1,5", "id qty"),
            ("Stock, March\nid;price\n1;1,5\n2;2,5", "id price"),
            ("sep=;\nid;v\n1;a", "id v"),
            ("id,name,qty\n1,tea,5,\n2,rice,8,", "id name qty"),
            ("country,2020,2021\nChile,none,none\nPeru,1,2", "country 2020 2021"),
            ("id,v\na,1\n\nb,n/a\nc,2", "id v"),
            ("id,v\n\nnr,kg\n1,5", "id v"),
            ("id,name,\na,tea,x\nb,rice,y", "id name column_3"),
            (",name,qty\n0,tea,5", "column_1 name qty"),
        ] {
            let records = read(text, &[]).unwrap();
            assert_eq!(Vec::from_iter(records[0].as_object().unwrap().keys().cloned()).join(" "), names, "{text}");
        }
    }

    #[test]
    fn closing_lines_are_counted_and_a_last_record_is_not_among_them() {
        let table = "id,v\nrice,8\nsalt,2\n";
        for end in
            ["Total,10", "3 rows exported", "\nGrand total:,10\nSource: the store,", "END", "\n합계,10", "# done,"]
        {
            let (text, count) = (format!("{table}{end}"), end.trim().lines().count());
            assert!(read(&text, &["id"]).unwrap_err().contains(&format!("reply.skip_last = {count},")), "{end}");
            assert_eq!(read_as(&text, &Layout { skip_last: Some(count), ..layout(&["id"]) }), read(table, &["id"]));
        }
        for end in ["brown rice,", "Total Recall,3", "\ntea,1", "source,4", "Total,a firm", "\n7,"] {
            assert_eq!(read(&format!("{table}{end}"), &["id"]).unwrap().as_array().unwrap().len(), 3, "{end}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        for (text, problem) in [
            ("id,v\r\n1,a\r\n\r\n2\r\n", "line 4: it has 1 value(s), and the header has 2"),
            ("id,v\n1,\"a\nb\"\n2,b,c", "line 4: it has 3 value(s), and the header has 2"),
            ("id,v\n1,a\n2,\"b\n3,c\n", "line 3: a quote is never closed"),
            ("id,v\n1,\"a \\\"b\\\" c\"", "line 2: a quote has a backslash before it"),
            ("\nid,v,v\n", "line 2: two columns are named \"v\" (see reply.names)"),
            ("Id,Main store\n\nId,Balance\n1,2", "lines 1 and 3 could both be the header"),
        ] {
            assert!(read(text, &["id"]).unwrap_err().starts_with(problem), "{text}");
        }
    }
}
