use std::io::Write;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;
use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use super::{bare, bare_job};
use crate::collector;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// `text` in EUC-KR, where its only word that is not ASCII is 낙찰.
fn euc_kr(text: &str) -> Vec<u8> {
    text.split("낙찰").map(str::as_bytes).collect::<Vec<_>>().join(&b"\xb3\xab\xc2\xfb"[..])
}

#[test]
fn every_ordinary_spelling_of_a_reply_gives_the_same_rows() {
    const JSON: &str =
        r#"{"r": {"i": [{"id": 1, "v": "낙찰 & co", "day": "2026-03-04"}, {"id": "2", "v": "", "day": ""}]}}"#;
    const XML: &str = "<r><i><id>1</id><v>낙찰 &amp; co</v><day>2026-03-04</day></i><i id='2'><v/><day></day></i></r>";
    const HTML: &str = "<table class=list><tr><th>no<tr data-id=1><td><a>낙찰\n &amp; co</a><td>2026.03.04<tr data-id=2><td><a></a><td></table>";
    let (json, xml, lines) =
        ("reply.records = '/r/i'", "reply = { format = 'xml', records = '/r/i' }", "reply.format = 'jsonl'");
    let html = "reply = { format = 'html', envelope = 'table.list', records = 'tr', fields = { id = '@data-id', v = 'a', day = 'td:nth-child(2)' } }";
    let utf16 = |text: &str| format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
    let with = |config, body: Vec<u8>, name, value| (config, body, Some((name, value)));
    let plain = |config, body: String| (config, body.into_bytes(), None);
    let variants = [
        plain(json, JSON.into()),
        plain(json, format!("\u{FEFF}\r\n{}\r\n", JSON.replace(", ", " ,\r\n\t"))),
        plain(
            json,
            JSON.replace("낙찰", "\\ub099\\ucc30")
                .replace("2026-03-04", "2026년 3월 4일")
                .replace("\"day\"", "\"DAY\""),
        ),
        plain(json, JSON.replace("2026-03-04", "20260304").replace("}]", "}, {}, null]")),
        with(json, gzip(JSON.as_bytes()), "Content-Encoding", "gzip"),
        with(json, euc_kr(JSON), "Content-Type", "application/json; Charset=\"EUC-KR\""),
        with(json, JSON.into(), "Content-Type", "application/json; charset=ISO-8859-1"),
        with(json, JSON.into(), "Content-Type", "application/json;charset=euc-kr"),
        with(json, euc_kr(JSON), "Content-Type", "application/json; charset=MS949;"),
        ("reply = { records = '/r/i', charset = 'CP949' }", euc_kr(JSON), None),
        (json, utf16(JSON), None),
        (
            "reply = { records = '/r/i', charset = 'euc-kr' }",
            euc_kr(JSON),
            Some(("Content-Type", "text/plain; charset=iso-8859-1")),
        ),
        plain(lines, "\u{FEFF}{\"id\":1,\"v\":\"낙찰 & co\",\"day\":\"2026/3/4\"}\r\n\r\n{\"id\":2,\"v\":\"\"}".into()),
        plain(xml, XML.into()),
        plain(
            xml,
            format!(
                "\u{FEFF}<?xml version=\"1.0\"?>\r\n<!-- note -->{}\r\n",
                XML.replace("><", ">\r\n  <").replace("</r>", "<i/></r>")
            ),
        ),
        plain(
            xml,
            XML.replace("낙찰 &amp; co", "<![CDATA[낙찰 & ]]>&#99;o")
                .replace("<r>", "<n:r xmlns:n='u'>")
                .replace("</r>", "</n:r>"),
        ),
        (xml, euc_kr(&format!("<?xml version='1.0' encoding='EUC-KR'?>{XML}")), None),
        (xml, utf16(&format!("<?xml version='1.0' encoding='UTF-16'?>{XML}")), None),
        plain(xml, format!("<?xml version='1.0' encoding='UTF-16'?>{XML}")),
        plain(xml, format!("<!-- <?xml encoding='euc-kr'?> <meta charset='euc-kr'> -->{XML}")),
        (xml, utf16(&format!("<?xml version='1.0'?>{XML}"))[2..].into(), None),
        with(
            xml,
            euc_kr(&format!("<?xml version='1.0' encoding='utf-8'?>{XML}")),
            "Content-Type",
            "text/xml; charset=euc-kr",
        ),
        plain(html, HTML.into()),
        plain(html, format!("<!-- <meta charset=euc-kr> --><script>'<meta charset=euc-kr>'</script>{HTML}")),
        plain(html, format!("<meta name=description content='charset=euc-kr'><meta charset=utf-16>{HTML}")),
        (
            html,
            euc_kr(&format!("<!-- {} --><meta charset=nonsense><META CHARSET=ms949>{HTML}", "-x".repeat(2000))),
            None,
        ),
        (
            html,
            euc_kr(&format!(
                "<!doctype html>\n<meta http-equiv=Content-Type content='text/html; charset=euc-kr'>{HTML}"
            )),
            None,
        ),
    ];
    let mut db = Database::new("CREATE TABLE t (id bigint PRIMARY KEY, v text, day date)");
    for (config, body, header) in variants {
        let shown = String::from_utf8_lossy(&body).into_owned();
        let site = Site::new(move |_| {
            header.iter().fold(Reply::new(200, body.clone()), |reply, (name, value)| reply.header(name, value))
        });
        Driver::new(&db, &bare_job(&site, config)).run(&["run"]).exits(0);
        assert_eq!(
            db.run("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone ORDER BY id"),
            "1|낙찰 & co|2026-03-04\n2||",
            "{shown}"
        );
    }
}

#[test]
fn a_reply_that_is_not_a_page_is_a_failure_and_the_checkpoint_stays() {
    let second = Arc::new(Mutex::new(Vec::new()));
    let body = second.clone();
    let site = Site::new(move |request| {
        if request.number("page") == 1 {
            items::page(request, 30)
        } else {
            Reply::new(200, body.lock().unwrap().clone())
        }
    });
    let (mut db, driver) = collector(&site, "settings.on_bad_record = 'reject'");
    for (body, words) in [
        (&br#"{"error":"quota"}"#[..], "nothing at /items"),
        (br#"{"header":{"code":"00"}}"#, "nothing at /items"),
        (b"", "not valid JSON"),
        (b"{\"id\": 11}\n{\"id\": 12}\n", "set reply.format = \"jsonl\""),
        (br#"{"items":[{"id":11}"#, "not valid JSON"),
        (br#"{"items":"denied"}"#, "neither a list nor an object"),
        (br#"{"items":[],"total":"many"}"#, "not a whole number"),
        (b"<html><body>Log in</body></html>", "markup, not JSON"),
        (b"{\"items\":[{\"id\":11,\"v\":\"\xb3\xab\"}]}", "reply.charset"),
    ] {
        *second.lock().unwrap() = body.to_vec();
        driver.run(&["run"]).exits(1).says(words);
        assert_eq!(
            db.run("SELECT state, checkpoint -> 'pages', (SELECT count(*) FROM t) FROM intake.partitions"),
            "failed|1|10"
        );
    }
    let error = Site::new(|_| Reply::json(r#"{"error":"quota"}"#));
    let paged = "request.query.p = '{page}'\npaging.style = 'page'\nsettings.on_bad_record = 'reject'";
    bare(&error, paged).1.run(&["run"]).exits(1).says("not a list");
    let html = "reply = { format = 'html', envelope = 'table.list', records = 'tr', fields.id = 'td' }";
    bare(&Site::new(|_| Reply::new(200, "<form>Log in</form>")), html)
        .1
        .run(&["run"])
        .exits(1)
        .says("lacks reply.envelope");
}

#[test]
fn the_first_rule_that_matches_decides() {
    let site = Site::new(|request| {
        Reply::new(request.number("status") as u16, r#"{"code": 7, "data": null, "items": [{"id": 1}]}"#)
    });
    let db = Database::new(items::TABLE);
    for (status, rules, code, words, requests) in [
        (200, "{ at = '/code', is = '7', then = 'empty' }, { status = 200, then = 'fail' }", 0, "0 fetched", 1),
        (200, "{ at = '/code', is = [6, 7], status = 500, then = 'empty' }", 0, "1 fetched", 1),
        (200, "{ at = '/data', exists = false, contains = 'code', then = 'retry', note = 'no data' }", 1, "no data", 4),
        (500, "{ status = 500, contains = 'items', then = 'ok' }", 0, "1 fetched", 1),
        (404, "{ status = [404, 410], then = 'absent' }", 0, "0 fetched", 1),
        (503, "{ contains = 'code', then = 'fail' }", 1, "HTTP 503", 1),
        (200, "{ contains = 'code', then = 'quota' }", 75, "quota", 1),
    ] {
        let config = format!("request.query.status = {status}\nreply.records = '/items'\nreply.rules = [{rules}]");
        Driver::new(&db, &bare_job(&site, &config)).run(&["run"]).exits(code).says(words);
        assert_eq!(site.take_requests().len(), requests, "{rules}");
    }
}

#[test]
fn hostile_replies_are_refused_under_a_memory_cap() {
    let bomb = {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        (0..300).for_each(|_| encoder.write_all(&[b' '; 1 << 20]).unwrap());
        encoder.finish().unwrap()
    };
    let site = Site::new(move |request| match &*request.query("kind").unwrap() {
        "endless" => Reply::streamed(|out| std::iter::repeat(()).try_for_each(|()| out.write_all(&[b' '; 1 << 16]))),
        "bomb" => Reply::new(200, bomb.clone()).header("Content-Encoding", "gzip"),
        "json" => Reply::json(format!(r#"[{{"id": 1, "v": {}{}}}]"#, "[".repeat(10_000), "]".repeat(10_000))),
        "entities" => Reply::new(200, r#"<!DOCTYPE r [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><r>&b;</r>"#),
        _ => Reply::new(200, format!("{}{}", "<div>".repeat(1_000_000), "</div>".repeat(1_000_000))),
    });
    let db = Database::new(items::TABLE);
    for (kind, reply, words) in [
        ("endless", "{}", "larger than reply.max_size (64.0 MiB)"),
        ("bomb", "{}", "larger than reply.max_size"),
        ("json", "{ max_size = '1 kB' }", "larger than reply.max_size"),
        ("json", "{}", "deeper than reply.max_depth (128)"),
        ("json", "{ format = 'jsonl' }", "deeper than reply.max_depth"),
        ("entities", "{ format = 'xml' }", "not valid XML"),
        ("markup", "{ format = 'xml' }", "deeper than reply.max_depth"),
        (
            "markup",
            "{ format = 'html', envelope = 'div', records = 'div', fields.id = 'a' }",
            "deeper than reply.max_depth",
        ),
    ] {
        let driver = Driver::new(&db, &bare_job(&site, &format!("request.query.kind = '{kind}'\nreply = {reply}")));
        // The allocator would reserve 64 MB of addresses for each thread, which are no memory.
        let driver = driver.env("MALLOC_ARENA_MAX", "1");
        driver.start_under(&["prlimit", "--as=256000000"], &["run"]).finish().exits(1).says(words);
        assert_eq!(site.take_requests().len(), 1, "{kind} as {reply}");
    }
}

#[test]
fn a_charset_that_cannot_fail_is_refused_for_text_that_looks_like_utf8() {
    let site = Site::new(|_| {
        Reply::new(200, "<r><id>1</id><v>낙찰</v></r>").header("Content-Type", "text/xml; charset=ISO-8859-1")
    });
    let (mut db, config) = (Database::new(items::TABLE), "reply.format = 'xml'\nreply.records = '/r'");
    super::run(&db, &site, config).exits(1).says("looks like UTF-8; set reply.charset");
    assert!(!super::run(&db, &site, &format!("{config}\nreply.charset = 'utf-8'")).exits(0).stdout.contains("warning"));
    assert_eq!(db.run("TABLE t"), "1|낙찰");
}

#[test]
fn every_content_coding_is_undone_whatever_its_case_and_number() {
    const LINES: &[u8] = b"{\"id\": 1}\n{\"id\": 2}\n";
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(LINES).unwrap();
    // Both formats can hold a block as it is, behind its length.
    let brotli = [&((LINES.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes()[..3], LINES, &[3]].concat();
    let zstd = [
        &[0x28, 0xB5, 0x2F, 0xFD, 0x20, LINES.len() as u8][..],
        &((LINES.len() as u32) << 3 | 1).to_le_bytes()[..3],
        LINES,
    ]
    .concat();
    let db = Database::new(items::TABLE);
    for (coding, body, code, words) in [
        ("GZIP", gzip(LINES), 0, "2 fetched"),
        ("x-gzip", [gzip(&LINES[..10]), gzip(&LINES[10..])].concat(), 0, "2 fetched"),
        ("deflate", zlib.finish().unwrap(), 0, "2 fetched"),
        ("br", brotli.clone(), 0, "2 fetched"),
        ("zstd", zstd.clone(), 0, "2 fetched"),
        ("br, identity, gzip", gzip(&brotli), 0, "2 fetched"),
        ("UTF-8", LINES.into(), 0, "2 fetched"),
        ("gzip", gzip(LINES)[..30].into(), 1, "cannot be undone"),
        ("br", brotli[..13].into(), 1, "cannot be undone"),
        ("zstd", zstd[..19].into(), 1, "cannot be undone"),
        ("compress", b"\x1f\x9d\x90".into(), 1, "Content-Encoding (compress) is not one of"),
    ] {
        let site = Site::new(move |_| Reply::new(200, body.clone()).header("Content-Encoding", coding));
        super::run(&db, &site, "reply.format = 'jsonl'").exits(code).says(words);
    }
}
