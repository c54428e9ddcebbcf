//! Damaged input gives a result or a message, and never a panic.

#[path = "../../tests/src/mutate.rs"]
mod mutate;

use readers::shapes::Shapes;
use serde_json::json;

use self::mutate::{mutate, rounds};
use crate::config::template::{Place, Template};
use crate::config::{Config, reply as config};
use crate::source::http::Response;
use crate::source::reply::Reply;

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
        let (settings, mut accepted): (config::Reply, _) = (toml::from_str(settings).unwrap(), 0);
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

#[test]
fn a_template_renders_or_is_refused() {
    let variables = json!({"page": 1, "partition.a": "가/\"", "window.start": "2026-01-31T00:00:00+09:00"});
    let (mut random, mut rendered) = (fastrand::Rng::with_seed(32), 0);
    for _ in 0..rounds(10_000) {
        let source = mutate(
            &mut random,
            &[
                "http://h/{partition.a}?p={page}&d={window.start:%Y%m%d %-H}",
                r#"{"a": "{{page}} $${X} ${PATH}", "b": {page}}"#,
            ],
        );
        let Ok(template) = Template::try_from(source) else { continue };
        for place in [Place::Url, Place::Value, Place::JsonText] {
            rendered += usize::from(template.render(variables.as_object().unwrap(), place).is_ok());
        }
    }
    assert!(rendered > 3000);
}

#[test]
fn a_configuration_loads_or_is_refused_with_its_line() {
    let path = std::env::temp_dir().join(format!("pg-intake-fuzz-{}.toml", std::process::id()));
    let (mut random, seeds) = (
        fastrand::Rng::with_seed(33),
        [
            include_str!("../../examples/court-auction/intake.toml"),
            include_str!("../../examples/school-boards/intake.toml"),
        ],
    );
    for _ in 0..rounds(500) {
        std::fs::write(&path, mutate(&mut random, &seeds)).unwrap();
        if let Err(error) = Config::load(&path) {
            assert!(error.0.contains(", line "), "{error}");
        }
    }
    std::fs::remove_file(path).unwrap();
}
