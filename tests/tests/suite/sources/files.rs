//! CSV and JSON Lines, from URLs and from folders.

use std::io::{Cursor, Write};
use std::sync::{Arc, Mutex};

use intake_tests::database::Database;
use intake_tests::driver::{Driver, Finished};
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use super::{bare, bare_job, take_rows};
use crate::last_run;

const CSV: &str = "reply.format = 'csv'\n";
const CLEAN: &str = "id,v\n1,똠방 각하\n2,\"a, \"\"b\"\"\nc\"\n3,\n";
const ROWS: &str = "1|똠방 각하\n2|a, \"b\"\nc\n3|";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn folder(db: &Database, extra: &str) -> Driver {
    let driver = Driver::new(db, &format!("[jobs.t]\ntable = 't'\nrequest.file = 'in/*.csv*'\n{extra}"));
    driver.write("in/.partial.csv", "no table");
    driver
}

/// Runs a job on the bytes, once from a URL and once from a folder.
fn both_ways(db: &mut Database, bytes: &[u8], extra: &str, mut check: impl FnMut(&mut Database, Finished)) {
    let body = bytes.to_vec();
    let site = Site::new(move |_| Reply::new(200, body.clone()));
    let (by_url, by_path) = (Driver::new(db, &bare_job(&site, extra)), folder(db, extra));
    by_path.write("in/a.csv", bytes);
    [by_url, by_path].iter().for_each(|driver| check(db, driver.run(&["run", "--full"])));
}

#[track_caller]
fn gives_the_rows(db: &mut Database, bytes: &[u8], extra: &str) {
    both_ways(db, bytes, &format!("{CSV}{extra}"), |db, finished| {
        assert_eq!(
            (finished.code, take_rows(db)),
            (Some(0), ROWS.into()),
            "{}{}",
            String::from_utf8_lossy(bytes),
            finished.output()
        );
    });
}

#[track_caller]
fn is_refused(db: &mut Database, bytes: &[u8], extra: &str, words: &str) {
    both_ways(db, bytes, extra, |_, finished| drop(finished.exits(1).says(words)));
}

fn numbered(count: usize) -> String {
    (1..=count).fold("id,v\n".to_owned(), |text, id| text + &format!("{id},item {id}\n"))
}

#[test]
fn plain_gzipped_and_zipped_in_utf8_and_cp949() {
    let mut db = Database::new(items::TABLE);
    for (bytes, charset) in
        [(CLEAN.as_bytes().to_vec(), ""), (encoding_rs::EUC_KR.encode(CLEAN).0.into(), "reply.charset = 'cp949'")]
    {
        let zipped = zip(&[("__MACOSX/._a.csv", b"x"), ("../../a.csv", &bytes)]);
        [&bytes, &gzip(&bytes), &zipped].iter().for_each(|packed| gives_the_rows(&mut db, packed, charset));
    }
    let several = zip(&[("readme.txt", b"hello"), ("/tmp/Data.CSV", CLEAN.as_bytes())]);
    gives_the_rows(&mut db, &several, "reply.member = '*.csv'");
    is_refused(&mut db, &several, CSV, "finds 2; it has: readme.txt, /tmp/Data.CSV");
    assert!(!std::path::Path::new("/tmp/Data.CSV").exists());
    is_refused(&mut db, &zip(&[("[Content_Types].xml", b"")]), CSV, r#"set reply.format = "xlsx""#);
    is_refused(
        &mut db,
        &encoding_rs::EUC_KR.encode(CLEAN).0,
        CSV,
        "line 2: it is not valid UTF-8; name its character set",
    );
    is_refused(
        &mut db,
        b"id,v\n1,a\n2,\xff\xff\n",
        &format!("{CSV}reply.charset = 'cp949'"),
        "line 3: it is not valid EUC-KR",
    );
    let packed = gzip(numbered(5000).as_bytes());
    is_refused(&mut db, &packed[..packed.len() / 2], CSV, "incomplete");

    let coded =
        Site::new(|_| Reply::new(200, gzip(&zip(&[("a", CLEAN.as_bytes())]))).header("Content-Encoding", "gzip"));
    take_rows(&mut db);
    super::run(&db, &coded, CSV).exits(0);
    assert_eq!(take_rows(&mut db), ROWS);
    both_ways(
        &mut db,
        &zip(&[("a.xml", b"<a><i id='1'/></a>")]),
        "reply = { format = 'xml', records = '/a/i', member = 'a.xml' }",
        |db, _| {
            assert_eq!(take_rows(db), "1|");
        },
    );
}

#[test]
fn as_spreadsheets_save_it() {
    let mut db = Database::new(items::TABLE);
    let utf16: Vec<_> = format!(
        "\u{FEFF}{}",
        CLEAN.replace("id,", "id\t").replace("1,", "1\t").replace("2,", "2\t").replace("3,", "3\t")
    )
    .encode_utf16()
    .flat_map(u16::to_le_bytes)
    .collect();
    gives_the_rows(&mut db, &utf16, "");
    for text in [
        format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.trim_end().replace('\n', "\r").replace("id,v", " ID , V "),
        "sep=;\nOrders, by id;;\n;;\n\nV;Id;\n똠방 각하;1;\n;;\n\"a, \"\"b\"\"\nc\";2;\nV;Id;\n;3\n\n\n".into(),
    ] {
        gives_the_rows(&mut db, text.as_bytes(), "");
    }
    let renamed = CLEAN.replace("id,v", "주문 번호,Note (long)");
    gives_the_rows(&mut db, renamed.as_bytes(), "columns = { id = '주문 번호', v = 'note_long' }");
    gives_the_rows(&mut db, &CLEAN.as_bytes()[5..], "reply.names = ['id', 'v']");
    gives_the_rows(&mut db, format!("id\n{CLEAN}").as_bytes(), "reply.header_row = 2\nreply.delimiter = ','");
    for (text, words) in [
        (renamed.as_str(), "none of its first rows names the key (id); line 1 is \"주문 번호,Note (long)\""),
        ("id,v\n1,a\n2\n", "line 3: it has 1 value(s), and the header has 2"),
        ("id,v\n1,a\n2,\"b\n3,c\n", "line 3: a quote is never closed"),
        ("<!DOCTYPE html><p>Log in, id", "markup"),
    ] {
        is_refused(&mut db, text.as_bytes(), CSV, words);
    }
    assert_eq!(db.run("TABLE t"), "");
}

#[test]
fn a_bomb_and_an_endless_line_are_refused() {
    let mut db = Database::new(items::TABLE);
    let rows = [b"id,v\n", &b"1,a\n".repeat(10 << 20)[..]].concat();
    for packed in [gzip(&rows), zip(&[("a.csv", &rows)])] {
        is_refused(&mut db, &packed, CSV, "unpacks to over 300 times its size");
    }
    for filler in [b"a", b",", b"\n"] {
        is_refused(
            &mut db,
            &[b"id,v\n1,\"", &filler.repeat(9 << 20)[..]].concat(),
            CSV,
            "line 2: a record is longer than reply.max_size",
        );
    }
    for (chunk, words) in
        [(vec![b'a'; 1 << 16], "longer than reply.max_size"), (gzip(&vec![b'a'; 1 << 20]), "unpacks to over")]
    {
        let endless = Site::new(move |_| {
            let chunk = chunk.clone();
            Reply::streamed(move |out| {
                loop {
                    out.write_all(&chunk)?;
                }
            })
        });
        for format in [CSV, "reply.format = 'jsonl'"] {
            super::run(&db, &endless, format).exits(1).says(words);
        }
    }
}

#[test]
fn a_byte_order_mark_overrules_the_charset_in_every_format() {
    let mut db = Database::new(items::TABLE);
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let record = r#"{"id": 1, "v": "Müller"}"#;
    for (format, text) in [("csv", "id,v\n1,Müller\n"), ("jsonl", record), ("json", &format!("[{record}]"))] {
        let marked = format!("\u{FEFF}{text}");
        // A URL's JSON is unpacked only if its path says that it is packed.
        let packed = (format != "json").then(|| gzip(marked.as_bytes()));
        for bytes in [marked.clone().into_bytes(), utf16(&marked)].iter().chain(&packed) {
            for charset in ["windows-1252", "cp949", "utf-16be", "utf-8"] {
                both_ways(
                    &mut db,
                    bytes,
                    &format!("reply = {{ format = '{format}', charset = '{charset}' }}"),
                    |db, run| {
                        assert_eq!((run.code, &*take_rows(db)), (Some(0), "1|Müller"), "{charset}: {}", run.output());
                    },
                );
            }
        }
    }
    let half_a_pair = [utf16("\u{FEFF}id,v\n1,"), vec![0, 0xD8], utf16("a\n")].concat();
    is_refused(&mut db, &half_a_pair, CSV, "line 2: it is not valid UTF-16LE");
}

#[test]
fn utf8_stays_utf8_beside_files_of_a_single_byte_charset() {
    let mut db = Database::new(items::TABLE);
    let record = r#"{"id": 1, "v": "Müller €"}"#;
    for (format, text) in [("csv", "id,v\n1,Müller €\n"), ("jsonl", record), ("json", &format!("[{record}]"))] {
        for bytes in [text.as_bytes(), &encoding_rs::WINDOWS_1252.encode(text).0] {
            both_ways(&mut db, bytes, &format!("reply = {{ format = '{format}', charset = 'latin1' }}"), |db, run| {
                assert_eq!((run.code, &*take_rows(db)), (Some(0), "1|Müller €"), "{format}: {}", run.output());
            });
        }
    }
    // In UTF-8 these two bytes are "ó".
    both_ways(&mut db, b"id,v\n1,\xc3\xb3\n", &format!("{CSV}reply.charset = 'cp949'"), |db, _| {
        assert_eq!(take_rows(db), "1|처");
    });
}

#[test]
fn a_run_reports_each_bad_file_once_and_unchanged_ones_only_if_there_is_no_other() {
    let mut db = Database::new(items::TABLE);
    let driver = folder(&db, CSV);
    driver.write("in/day-1.csv", "id,v\n1,a\n");
    driver.write("in/other.csv", "id,v\n9,z\n");
    driver.run(&["run"]).exits(0);
    driver.run(&["run"]).exits(0).says("no file has changed");
    driver.write("in/day-1.csv", "id,v\n1,b\n");
    driver.run(&["run"]).exits(0);
    assert_eq!(last_run(&mut db, "updated, reason"), "1|");

    // The new file goes first, and again after the earlier one has changed a row.
    driver.write("in/day-1.csv", "id,v\n1,cc\n");
    driver.write("in/day-2.csv", b"id,v\n2,\xe9\n");
    driver.run(&["run"]).exits(1).says(r#"partition "in/day-2.csv" failed"#);
    assert_eq!(db.run("SELECT count(*) FROM intake.failures"), "2");
    assert_eq!(last_run(&mut db, "partitions_failed"), "1");
    driver.run(&["run"]).exits(1);
    assert_eq!(last_run(&mut db, "partitions_failed"), "1");
}

#[test]
fn a_file_that_has_not_changed_is_not_loaded_again_and_deletes_nothing() {
    let file = Arc::new(Mutex::new((numbered(3), "\"1\"")));
    let shared = file.clone();
    let site = Site::new(move |request| {
        let (text, tag) = shared.lock().unwrap().clone();
        if request.header("If-None-Match") == Some(tag) {
            Reply::new(304, "")
        } else {
            Reply::new(200, text).header("ETag", tag)
        }
    });
    let keys = format!("{CSV}replace = true\n");
    let (mut db, driver) = bare(&site, &keys);
    let run = |db: &mut Database, arguments: &[&str]| {
        driver.run(&[&["run"], arguments].concat()).exits(0);
        last_run(db, "fetched, deleted")
    };
    assert_eq!(run(&mut db, &[]), "3|0");
    db.run("INSERT INTO t VALUES (9)");
    assert_eq!(run(&mut db, &[]), "0|0");
    file.lock().unwrap().1 = "\"2\"";
    assert_eq!([run(&mut db, &[]), run(&mut db, &[])], ["0|0"; 2]);
    assert_eq!(site.requests().last().unwrap().header("If-None-Match"), Some("\"2\""));
    assert_eq!(run(&mut db, &["--full"]), "3|1");
    for change in ["ALTER TABLE t ADD w text", "TRUNCATE t"] {
        db.run(change);
        assert_eq!([run(&mut db, &[]), run(&mut db, &[])], ["3|0", "0|0"]);
    }
    db.run("DELETE FROM t WHERE id = 1");
    driver.run(&["audit", "t"]).exits(0).says("1 missing");
    assert_eq!(run(&mut db, &["--repair"]), "3|0");
    driver.write("intake.toml", bare_job(&site, &format!("{keys}columns.w = 'v'")));
    assert_eq!(run(&mut db, &[]), "3|0");
    *file.lock().unwrap() = (numbered(0), "\"3\"");
    assert_eq!(run(&mut db, &[]), "0|3");
}

#[test]
fn each_file_of_a_folder_is_a_partition() {
    let mut db = Database::new(items::TABLE);
    let driver = folder(&db, &format!("{CSV}columns.v = '{{partition}}'\nreplace.scope = 'v'"));
    driver.run(&["run"]).exits(1).says("request.file has never found anything at in/*.csv*");
    driver.write("in/a [1].csv", "id\n1\n2");
    driver.write("in/b.csv", "id,x\n3");
    driver.write("in/c.csv.gz", gzip(b"id\n4"));
    driver.run(&["run"]).exits(1).says("b.csv: line 2");
    assert_eq!(db.run("SELECT * FROM t ORDER BY id"), "1|in/a [1].csv\n2|in/a [1].csv\n4|in/c.csv.gz");
    driver.write("in/a [1].csv", "id\n2");
    driver.write("in/c.csv.gz", gzip(b"id\n4"));
    std::fs::remove_file(driver.path("in/b.csv")).unwrap();
    driver.run(&["run"]).exits(0);
    assert_eq!(last_run(&mut db, "fetched, deleted"), "1|1");

    // A partition that the database names is still no path.
    driver.write("secret.csv", "id\n66");
    db.run(
        "CREATE FUNCTION plant() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.variables = '{\"partition\": \"in/../secret.csv\"}'; RETURN NEW; END $$;
        CREATE TRIGGER plant BEFORE UPDATE ON intake._partition FOR EACH ROW WHEN (NEW.name = 'in/c.csv.gz') EXECUTE FUNCTION plant()",
    );
    driver.run(&["run", "--full"]).exits(1).says("is not a file that request.file matches");
    std::fs::remove_dir_all(driver.path("in")).unwrap();
    driver.run(&["run"]).exits(2).says("line 3: job \"t\": request.file: there is no folder");
}

#[test]
fn a_file_resumes_where_it_committed_unless_it_has_changed() {
    let lines = |count: usize| {
        items::records(1..=count).as_array().unwrap().iter().map(|record| format!("{record}\n")).collect()
    };
    for (format, text) in [(CSV, &numbered as &dyn Fn(usize) -> String), ("reply.format = 'jsonl'\n", &lines)] {
        let mut db = Database::new(&format!("{} ALTER TABLE t ADD CONSTRAINT low CHECK (id <> 250)", items::TABLE));
        let driver = folder(&db, &format!("{format}paging.size = 100\nreplace = true"));
        driver.write("in/a.csv", text(400));
        driver.run(&["run"]).exits(1).says("200 inserted").says(if format == CSV {
            "line 251: bad record"
        } else {
            "bad record"
        });
        driver.write("in/a.csv", text(500));
        driver.run(&["run"]).exits(1).says("200 unchanged");
        db.run("ALTER TABLE t DROP CONSTRAINT low; INSERT INTO t VALUES (999)");
        // Three pages are left, and then five show that row 999 is not just newer than the first two.
        driver.run(&["run"]).exits(0);
        assert_eq!(
            [last_run(&mut db, "pages, fetched, deleted"), db.run("SELECT count(*) FROM t")],
            ["8|800|1", "500"]
        );
    }
}

#[test]
fn a_file_that_is_written_while_it_is_read_replaces_nothing() {
    let mut db = Database::new(&format!(
        "{} INSERT INTO t VALUES (999); {}",
        items::TABLE,
        crate::before_insert("t", "PERFORM pg_sleep(0.2)")
    ));
    let driver = folder(&db, &format!("{CSV}paging.size = 10\nreplace = true"));
    driver.write("in/a.csv", numbered(100));
    let running = driver.start(&["run"]);
    db.until("SELECT count(*) > 1 FROM t", "t");
    driver.write("in/a.csv", numbered(20));
    running.finish().exits(1).says("it changed while it was read");
    assert_eq!(db.run("SELECT id FROM t WHERE id = 999"), "999");
}

#[test]
fn csv_may_come_in_pages_and_preview_proposes_its_job() {
    let site = Site::new(|request| {
        let from = request.query("from").map_or(0, |from| from.parse().unwrap());
        let rows = (from..5.min(from + 2)).fold("Id;Unit price\n".to_owned(), |text, id| text + &format!("{id};1,5\n"));
        Reply::new(200, rows).header("Content-Type", "text/csv")
    });
    let (_db, driver) = bare(&site, &format!("{CSV}paging.style = 'offset'\nrequest.query.from = '{{offset}}'"));
    driver.run(&["run"]).exits(0).says("5 inserted");
    driver
        .run(&["preview", &format!("{}/prices", site.url)])
        .exits(0)
        .says("reply.format = \"csv\"")
        .says("unit_price numeric");
    bare(&site, "").1.run(&["run"]).exits(1).says("it is CSV; set reply.format");
}
