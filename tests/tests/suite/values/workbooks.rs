//! `.xlsx`, `.ods` and `.xls`.

use intake_tests::driver::project_path;

use super::{CSV, serving, table_of};
use crate::sources::files::zip;

const XLSX: &str = "reply.format = 'xlsx'\n";
const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, name text, price numeric, day date, at timestamp, opens time, is_new boolean)";
const ROWS: &str = "1|Café|1.659|2026-03-04|2026-03-04 12:00:00|09:30:00|t\n2|007|0.3||||f";

/// A row of cells from column B. `1:46085` has style 1, which is a date's; 2 is a timestamp's, and 3 a time's.
fn row(number: usize, cells: &str) -> String {
    let spell = |(column, cell): (char, &str)| {
        let inner = match (cell.split_once(':'), cell) {
            (_, "") => return String::new(),
            (Some((style @ ("1" | "2" | "3"), value)), _) => format!(r#"s="{style}"><v>{value}</v>"#),
            (_, "true" | "false") => format!(r#"t="b"><v>{}</v>"#, u8::from(cell == "true")),
            (_, "=") => "><f>1+1</f><v/>".into(),
            (_, "#DIV/0!") => format!(r#"t="e"><f>1/0</f><v>{cell}</v>"#),
            _ if cell.parse::<f64>().is_ok() => format!("><v>{cell}</v>"),
            _ => format!(r#"t="inlineStr"><is><t>{}</t></is>"#, cell.trim_start_matches('\'')),
        };
        format!(r#"<c r="{column}{number}" {inner}</c>"#)
    };
    format!(r#"<row r="{number}">{}</row>"#, String::from_iter(('B'..).zip(cells.split('|')).map(spell)))
}

fn xlsx(sheets: &[(&str, &[&str])]) -> Vec<u8> {
    let (mut names, mut links, mut parts) = (String::new(), String::new(), Vec::new());
    for (id, (name, rows)) in (1..).zip(sheets) {
        names += &format!(r#"<sheet name="{name}" sheetId="{id}" r:id="s{id}"/>"#);
        links += &format!(r#"<Relationship Id="s{id}" Type="{RELATIONS}/worksheet" Target="worksheets/{id}.xml"/>"#);
        let rows = String::from_iter((1..).zip(*rows).map(|(number, cells)| row(number, cells)));
        parts
            .push((format!("xl/worksheets/{id}.xml"), format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")));
    }
    let styles = String::from_iter([0, 14, 22, 21].map(|format| format!(r#"<xf numFmtId="{format}"/>"#)));
    let main = format!(r#"<Relationship Id="m" Type="{RELATIONS}/officeDocument" Target="xl/workbook.xml"/>"#);
    parts.extend(
        [
            ("[Content_Types].xml", "<Types/>".into()),
            ("_rels/.rels", format!("<Relationships>{main}</Relationships>")),
            ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{RELATIONS}"><sheets>{names}</sheets></workbook>"#)),
            ("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>")),
            ("xl/styles.xml", format!("<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>")),
        ]
        .map(|(name, text)| (name.to_owned(), text)),
    );
    zip(&Vec::from_iter(parts.iter().map(|(name, text)| (&**name, text.as_bytes()))))
}

const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

fn ods(rows: &str) -> Vec<u8> {
    let table = format!(r#"<table:table table:name="Stock">{rows}</table:table>"#);
    let content = format!(
        "<office:document-content><office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>\
         </office:document-content>"
    );
    zip(&[
        ("mimetype", b"application/vnd.oasis.opendocument.spreadsheet"),
        ("META-INF/manifest.xml", b"<manifest:manifest/>"),
        ("content.xml", content.as_bytes()),
    ])
}

/// Each cell is a text, or a type and a value.
fn ods_row(cells: &str) -> String {
    let spell = |cell: &str| match cell.split_once('=') {
        _ if cell.is_empty() => "<table:table-cell/>".into(),
        Some(("float", value)) => format!(r#"<table:table-cell office:value-type="float" office:value="{value}"/>"#),
        Some((kind, value)) => {
            format!(r#"<table:table-cell office:value-type="{kind}" office:{kind}-value="{value}"/>"#)
        }
        None => format!(r#"<table:table-cell office:value-type="string"><text:p>{cell}</text:p></table:table-cell>"#),
    };
    format!("<table:table-row>{}</table:table-row>", String::from_iter(cells.split('|').map(spell)))
}

const STOCK: [&str; 6] = [
    "Stock of March",
    "",
    "ID|Name|Price|Day|At|Opens|Is new",
    "1|Café|1.659|1:46085|2:46085.5|3:0.39583333333333331|true",
    "",
    "2|'007|0.30000000000000004||||false",
];

#[test]
fn each_kind_is_read_with_its_dates() {
    let open = [
        "Stock of March",
        STOCK[2],
        "float=1|Café|float=1.659|date=2026-03-04|date=2026-03-04T12:00:00|time=PT09H30M00S|boolean=true",
        "float=2|007|float=0.3||||boolean=false",
    ];
    let rest = r#"<table:table-row table:number-rows-repeated="1048000"><table:table-cell table:number-columns-repeated="1024"/></table:table-row>"#;
    let old = std::fs::read(project_path("tests/fixtures/stock.xls")).unwrap();
    for bytes in [xlsx(&[("Empty", &[]), ("Stock", &STOCK)]), ods(&(open.map(ods_row).concat() + rest)), old] {
        let mut scene = serving(TABLE, CSV, bytes.clone());
        scene.run(1).says(r#"set reply.format = "xlsx""#);
        scene.configure(XLSX).stores(ROWS);
        let zipped = zip(&[("readme.txt", b"hello"), ("stock.xlsx", &bytes)]);
        serving(TABLE, &format!("{XLSX}reply.member = '*.xlsx'\nsettings.decimal_mark = ','"), zipped).stores(ROWS);
    }
}

#[test]
fn preview_proposes_the_format_and_the_types() {
    let mut scene = serving("", XLSX, xlsx(&[("Stock", &STOCK)]));
    let proposed = scene.driver.run(&["preview", &format!("{}/stock.xlsx", scene.site.url)]).exits(0);
    scene.db.run(&proposed.says(r#"reply.format = "xlsx""#).stdout);
    let types = "SELECT string_agg(format_type(atttypid, NULL), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = 'stock'::regclass AND attname IN ('id', 'name', 'price', 'day', 'is_new')";
    assert_eq!(scene.db.run(types), "bigint, text, numeric, date, boolean");
}

#[test]
fn one_sheet_must_be_chosen_and_the_rules_of_csv_hold() {
    let sheets: [(&str, &[&str]); 2] = [("Notes", &["About"]), ("March 2026", &["id|v", "1|#DIV/0!", "2", "Total|0"])];
    let mut scene = serving(&table_of("int"), XLSX, xlsx(&sheets));
    scene.run(1).says("reply.sheet must choose one sheet of the workbook, and finds 2; it has: Notes, March 2026");
    scene.configure(&format!("{XLSX}reply.sheet = 'April*'")).run(1).says("finds 0");
    for sheet in ["'march*'", "2"] {
        scene.configure(&format!("{XLSX}reply.sheet = {sheet}")).follow("reply.skip_last");
        scene.run(1).says("line 2: bad record");
        scene.follow("null_if").stores("1|\n2|");
    }
    scene.configure(XLSX).set(xlsx(&[("Stock", &["id|v", "1|="])])).run(1).says("#UNCALCULATED!");
    scene.set(b"<html>Please log in".into()).run(1).says("it is not a workbook");
    scene.set(xlsx(&sheets)[..300].into()).run(1).says("the workbook cannot be read");
    scene.configure(&format!("{CSV}reply.sheet = 1")).run(2).says(r#"needs reply.format = "xlsx""#);
    scene.configure(&format!("{XLSX}reply.total = 'header:N'")).run(2).says("a workbook is one file");
}

#[test]
fn a_workbook_past_the_limits_is_refused_before_it_is_read() {
    let long = format!("1|{}", "x".repeat(20 << 20));
    let mut scene = serving(&table_of("text"), XLSX, xlsx(&[("Stock", &["id|v", &long])]));
    scene.run(1).says("reply.max_expansion");
    let repeated = ods_row("x")
        .replace("<table:table-row", r#"<table:table-row table:number-rows-repeated="9000""#)
        .replace("<table:table-cell", r#"<table:table-cell table:number-columns-repeated="9000""#);
    scene.set(ods(&repeated)).run(1).says("reply.max_size");
    scene.set(xlsx(&[("Stock", &STOCK)])).add("reply.max_size = 300").run(1).says("reply.max_size");
    assert_eq!(scene.table(), "");
}
