//! Damaged input gives a result or a message, and never a panic.

#[path = "../../../tests/src/mutate.rs"]
mod mutate;

use readers::shapes::Shapes;

use self::mutate::{mutate, rounds};
use crate::Response;
use crate::reply::Reply;

#[test]
fn a_reply_gives_a_json_array_or_a_failure() {
    let formats = [
        (
            "records = '/a/items'\ntotal = '/a/total'",
            r#"{"a": {"total": "1,002", "items": [{"id": 1.50, "v": "\u00e9\"가"}, {"id": [[], {}]}, null]}}"#,
        ),
        ("records = '/*/b/*/c'", r#"[{"b": [{"c": [{"id": 1}]}, {"c": {"id": 2}}]}, {"b": null}]"#),
        ("format = 'jsonl'", "{\"id\": 1}\r\n\n{\"id\": \"x\"}\n"),
        ("format = 'csv'", "\u{feff}Title\r\nid;v\r\n1;\"a\"\"\n가\"\r\n;\r\n2;b\r\n"),
        ("records = '/rows'\nnames = '/names'", r#"{"names": ["id", "v"], "rows": [[1, "a"], [2, [null]]]}"#),
        (
            "format = 'xml'\nrecords = '/a/item'",
            r#"<?xml version="1.0" encoding="utf-8"?><a x:y="1"><item n="&lt;"><id>&#49;</id><v><![CDATA[가]]></v></item><item/></a>"#,
        ),
        (
            "format = 'html'\nenvelope = 'table'\nrecords = 'tr'\nfields.id = 'a@id'",
            "<meta charset=utf-8><table><tr><td><a id=1>가</a><tr><td><b><a id='2'></table>",
        ),
    ];
    let mut random = fastrand::Rng::with_seed(31);
    for (settings, seed) in formats {
        let (settings, mut accepted): (config::reply::Reply, _) = (toml::from_str(settings).unwrap(), 0);
        for _ in 0..rounds(4000) {
            let body = mutate(&mut random, &[seed]);
            let shapes = Shapes::default();
            let reply = Reply::new(&settings, &shapes, Response::ok(body.clone().into()));
            if let Some(json) = reply.json() {
                json.likely_records();
                json.respelled("/A/*/item", &|_| true);
            }
            if let Ok(records) = reply.records(&settings.list(), true) {
                let parsed: Vec<&serde_json::value::RawValue> = serde_json::from_str(&records.text).expect(&body);
                assert_eq!(parsed.len() as u64, records.count, "{body}");
                accepted += 1;
            }
        }
        assert!(accepted > 500, "{seed}");
    }
}
