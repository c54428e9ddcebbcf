//! docs/configuration.md and the JSON Schema have every key, and no other.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

use super::manual::{blocks, pages};
use super::*;

type Keys = BTreeSet<String>;

/// Settings that the file gives by other keys. docs/jobs.md has them, for SQL.
const NOT_IN_SETTINGS: &str = "now paging_ignore question source replace follows followup each_case corrects since schedule audit_scope audit_published audit_stale_after";

/// Each table of the reference, with its keys. A table below another counts as a key of that one.
fn documented() -> BTreeMap<String, Keys> {
    let page = std::fs::read_to_string(project_path("docs/configuration.md")).unwrap();
    let (mut tables, mut table) = (BTreeMap::<String, Keys>::new(), String::new());
    for line in blocks(&page, "toml").flat_map(str::lines).filter(|line| !line.is_empty()) {
        if line.starts_with('[') {
            table = line.trim_matches(['[', ']']).replace("NAME", "x");
            let steps: Vec<_> = table.split('.').collect();
            (0..steps.len())
                .for_each(|at| _ = tables.entry(steps[..at].join(".")).or_default().insert(steps[at].into()));
        } else {
            assert!(line.contains(" # "), "no comment: {line}");
            tables.entry(table.clone()).or_default().insert(line.split([' ', '.']).next().unwrap().into());
        }
    }
    tables
}

#[test]
fn each_key_is_in_its_own_table_of_the_reference() {
    let (documented, api) = (documented(), std::fs::read_to_string(project_path("tests/public-api.txt")).unwrap());
    let sql_page = |name: &str| std::fs::read_to_string(project_path(&format!("docs/{name}.md"))).unwrap();
    for (subject, keys) in api.lines().filter_map(|line| line.split_once(": ")) {
        let mut keys: Keys = keys.split(", ").map(String::from).collect();
        let mut in_sql_page = |page: &str, only: &dyn Fn(&str) -> bool| {
            let page = sql_page(page);
            keys.retain(|key| !(only(key) && page.contains(&format!("`{key}`"))));
        };
        let table = match subject.split_once(' ') {
            Some(("config", heading)) => heading.trim_matches(['[', ']']),
            Some(("settings", "job")) => {
                in_sql_page("jobs", &|key| NOT_IN_SETTINGS.split(' ').any(|other| other == key));
                "jobs.x.settings"
            }
            Some(("settings", "replace")) => "jobs.x.replace",
            Some(("settings", "windows")) => "jobs.x.windows",
            Some(("settings", "cases")) => "jobs.x.cases.settings",
            Some(("settings", "sink")) => "relay.x.settings",
            Some(("settings", "also")) => {
                keys.remove("replace");
                assert!(keys.is_subset(&documented["jobs.x.settings"]));
                continue;
            }
            Some(("settings", function)) => {
                let pages = [("run", "jobs"), ("source", "sources"), ("probe", "protection"), ("check", "audits")];
                in_sql_page(BTreeMap::from(pages)[function], &|_| true);
                assert_eq!(keys, Keys::new(), "{subject}");
                continue;
            }
            _ => continue,
        };
        assert_eq!(documented.get(table), Some(&keys), "{subject}");
    }
}

/// What a JSON Schema validator finds wrong with each TOML text.
fn complaints(schema: &str, texts: &[String]) -> Vec<String> {
    let program = "import json, sys, tomllib, jsonschema
schema, texts = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
errors = [jsonschema.Draft7Validator(schema).iter_errors(tomllib.loads(text)) for text in texts]
print(json.dumps(['; '.join(error.message for error in found) for found in errors]))";
    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, format!("[{schema}, {}]", Value::from(texts))).unwrap();
    let python = std::env::var_os("INTAKE_TEST_PYTHON").expect("run the tests with scripts/test");
    serde_json::from_str(&succeed(Command::new(python).args(["-c", program]).arg(input.path()))).unwrap()
}

#[test]
fn the_schema_takes_the_manual_and_the_examples_and_finds_typos() {
    let schema = succeed(Command::new(project_path("target/release/pg-intake")).arg("schema"));
    let examples = std::fs::read_dir(project_path("examples")).unwrap();
    let mut sound: Vec<_> =
        examples.filter_map(|entry| std::fs::read_to_string(entry.unwrap().path().join("intake.toml")).ok()).collect();
    sound.extend(pages().iter().flat_map(|(_, page)| blocks(page, "toml").map(String::from)));
    for (text, complaint) in sound.iter().zip(complaints(&schema, &sound)) {
        assert_eq!(complaint, "", "{text}");
    }

    let typos = [
        "jobs.a.tabel = 't'",
        "jobs.a.settings.flaten = true",
        "jobs.a.settings.batch_max = '5'",
        "jobs.a.paging.style = 'pages'",
        "jobs.a.since.colum = 'id'",
        "jobs.a.columns.c.form = 'f'",
        "jobs.a.children = [{ table = 't' }]",
        "sources.s.auth.baerer = 't'",
        "sources.s.defaults.reply.record = '/r'",
    ]
    .map(String::from);
    for (text, complaint) in typos.iter().zip(complaints(&schema, &typos)) {
        assert_ne!(complaint, "", "{text}");
    }

    let schema: Value = serde_json::from_str(&schema).unwrap();
    for (definition, key) in [("Request", "timeout"), ("JobSettings", "flatten"), ("Rule", "then")] {
        assert!(schema["definitions"][definition]["properties"][key]["description"].is_string(), "{key}");
    }
    let api = std::fs::read_to_string(project_path("tests/public-api.txt")).unwrap();
    for (definition, subject) in
        [("JobSettings", "job"), ("Windows", "windows"), ("CaseSettings", "cases"), ("SinkSettings", "sink")]
    {
        let known = api.lines().find_map(|line| line.strip_prefix(&format!("settings {subject}: "))).unwrap();
        let keys = schema["definitions"][definition]["properties"].as_object().unwrap().keys();
        assert_eq!(keys.into_iter().find(|key| !known.split(", ").any(|known| known == *key)), None);
    }
}
