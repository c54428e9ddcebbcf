//! Quotes, titles, closing lines and character sets.

use intake_tests::http::Reply;

use super::{CSV, WHOLE, serving, table_of};
use crate::scene::Scene;
use crate::sources::files::zip;

const BY_TEXT: &str = "CREATE TABLE t (id text PRIMARY KEY, v int)";

#[test]
fn a_stray_quote_joins_no_rows() {
    let mut scene = serving(&table_of("text"), CSV, "id,v\n1,\"Big box\n2,\"Small box\n3,Lid");
    scene.run(1).says("line 2: a quote opens a value");
    scene.follow("reply.quotes").stores("1|\"Big box\n2|\"Small box\n3|Lid");
    let text = "id,v,note\n1,a,\"x\n2,b,y\n3,c,\"z\n4,d,w";
    serving(&table_of("text"), CSV, text).follow("reply.quotes").stores("1|a\n2|b\n3|c\n4|d");
    serving(&table_of("text"), CSV, "id, v\n1, \"b, c\"\n2, \"d\"\n3,\"e\r\nf\"").stores("1|b, c\n2|d\n3|e\nf");
}

#[test]
fn a_title_block_is_never_the_header() {
    let text = "Account,Main store\nPrinted,2026-03-04\n\nAccount,Balance\nRent,10";
    serving("CREATE TABLE t (account text PRIMARY KEY, balance int)", CSV, text).stores("Rent|10");
    serving("CREATE TABLE t (account text PRIMARY KEY)", CSV, text).follow("reply.header_row").stores("Rent");
}

#[test]
fn a_header_row_must_name_the_key() {
    let mut scene =
        serving(&table_of("text"), &format!("{CSV}reply.header_row = 1\nreplace = true"), "id,v\n1,a\n\x1a");
    scene.stores("1|a").set("Service unavailable".into()).run(1).says("no row that names the key");
    assert_eq!(scene.table(), "1|a");
}

#[test]
fn a_heading_feeds_the_column_that_has_its_name() {
    let schema = r#"CREATE TABLE t (id int PRIMARY KEY, close int, "close %" int)"#;
    serving(schema, CSV, "id,Close\n1,100").stores("1|100|");
    serving(schema, CSV, "id,Close %\n1,5").stores("1||5");
    let mut scene = serving("CREATE TABLE t (id text PRIMARY KEY, v text, w text)", CSV, "ID,v,v\n1,a,b");
    scene.run(1).says("reply.names");
    scene.add("reply.names = ['id', 'v', 'w']").stores("1|a|b");
}

#[test]
fn a_sum_or_a_note_is_no_record() {
    for end in ["3 rows exported", "Total,10", "Total,10\n\nPrinted by the store,"] {
        for paging in ["", "paging.size = 1", WHOLE] {
            let mut scene = serving(BY_TEXT, &format!("{CSV}{paging}"), format!("id,v\nrice,8\nsalt,2\n{end}\n"));
            scene.follow("reply.skip_last").stores("rice|8\nsalt|2");
        }
    }
    let two = "id,v\nrice,8\nTotal,8\nSource: the store,";
    serving(BY_TEXT, &format!("{CSV}reply.skip_last = 1"), two).run(1).says("reply.skip_last = 2");
    serving(BY_TEXT, &format!("{CSV}reply.skip_last = 0"), "id,v\nShell,8\nTotal,7").stores("Shell|8\nTotal|7");
    serving(BY_TEXT, "reply.skip_last = 1", "[]").run(2).says(r#"reply.skip_last needs reply.format = "csv""#);
}

#[test]
fn the_message_for_a_row_of_units_says_how_to_skip_it() {
    let mut scene = serving(&table_of("int"), CSV, "id,v\n,kg\n1,5");
    let said = scene.run(1).output();
    let advice = &said[said.find("skip_when = ").expect(&said)..];
    scene.add(&format!("settings.{}", &advice[..=advice.find("} }").unwrap() + 2])).stores("1|5");
}

#[test]
fn a_label_holds_for_a_file_whose_start_is_ascii() {
    let start = (1..20_000).fold("id,v\n".to_owned(), |text, id| text + &format!("{id},plain\n"));
    for last in [&b"0,caf\xe9"[..], "0,café".as_bytes()] {
        let answer = |_: &_, body: &mut Vec<u8>| {
            Reply::new(200, body.clone()).header("Content-Type", "text/csv; charset=windows-1252")
        };
        let mut scene = Scene::new(&table_of("text"), CSV, [start.as_bytes(), last].concat(), answer);
        scene.run(0);
        assert_eq!(scene.db.run("SELECT v FROM t WHERE id = 0"), "café");
    }
}

#[test]
fn the_names_in_a_zip_are_in_the_charset_of_its_text() {
    let mut archive = zip(&[("XXXXXX.csv", b"id,v\n1,a"), ("other.csv", b"id,v\n2,b")]);
    while let Some(at) = archive.windows(6).position(|name| name == b"XXXXXX") {
        archive[at..at + 6].copy_from_slice(&encoding_rs::EUC_KR.encode("정류소").0);
    }
    serving(&table_of("text"), "reply = { format = 'csv', charset = 'CP949', member = '정류소*.csv' }", archive)
        .stores("1|a");
}

#[test]
fn a_download_is_bounded() {
    let text = format!("id,v\n1,{}", "x".repeat(5000));
    let mut scene = serving(&table_of("text"), &format!("{CSV}reply.max_download = '4 KiB'"), text);
    scene.run(1).says("larger than reply.max_download (4.0 KiB)");
    scene.configure(&format!("{CSV}reply.max_download = '20 GiB'")).run(0);
    scene.configure(&format!("{CSV}reply.max_download = 'much'")).run(2).says("line 6");
}
