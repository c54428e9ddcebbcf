//! The JSON Schema of the file. Most of it is derived from the types that read the file. This module adds the values
//! that have several forms, and the tables that the driver passes on to the database unread.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Config;
use super::cases::KeyPart;
use super::checks::Site;
use super::columns::Columns;
use super::job::{Partitions, Relation};
use super::reply::{Format, Names};
use super::request::Method;
use super::schema_comments;
use super::template::Template;
use super::values::{Json, Scalar, Several, Size, Span, Tree};

pub fn of_file() -> Value {
    // The types' own comments are for those who read the code, and their defaults only mean "not given".
    let uncomment = RecursiveTransform(|schema: &mut Schema| {
        schema.remove("description");
        schema.remove("default");
    });
    let generator = SchemaSettings::draft07().with_transform(uncomment).into_generator();
    let mut schema = generator.into_root_schema_for::<Config>().to_value();
    schema["title"] = "intake.toml".into();
    schema_comments::add(&mut schema);
    schema
}

fn kinds(names: &[&str]) -> Value {
    json!({"type": names})
}

fn text() -> Value {
    kinds(&["string"])
}

fn several(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item}]})
}

/// A table with just these keys. Each group has some names, and the schema that they share.
fn table(groups: &[(&str, Value)]) -> Value {
    let named =
        groups.iter().flat_map(|(names, schema)| names.split_whitespace().map(|name| (name.into(), schema.clone())));
    json!({"type": "object", "properties": Map::from_iter(named), "additionalProperties": false})
}

fn count() -> Value {
    json!({"type": "integer", "minimum": 0})
}

/// As the database reads one.
fn duration() -> Value {
    json!({"anyOf": [{"type": "string"}, {"const": 0}]})
}

fn null_if() -> Value {
    several(kinds(&["string", "number", "boolean"]))
}

fn decimal_mark() -> Value {
    json!({"enum": [".", ","]})
}

fn since() -> Value {
    let keys = [
        ("column", text()),
        ("next", several(text())),
        ("order", json!({"enum": ["newest"]})),
        ("start lookback", kinds(&["string", "integer"])),
        ("full_every", duration()),
        ("wall_clock overlaps", kinds(&["boolean"])),
    ];
    json!({"anyOf": [text(), table(&keys)]})
}

fn settings() -> Value {
    table(&[
        ("on_bad_record", json!({"enum": ["fail", "reject"]})),
        ("on_key_clash", json!({"enum": ["fail", "last", "reject"]})),
        ("on_absent", json!({"enum": ["clear", "keep"]})),
        ("decimal_mark", decimal_mark()),
        ("on_new_field on_missing_field", json!({"enum": ["notice", "ignore", "fail"]})),
        ("time_zone soft_delete changed_at history emit_changes permit schedule", text()),
        ("flatten infer give_way exclusive keep_progress", kinds(&["boolean"])),
        ("null_if", null_if()),
        ("skip_when delete_when", kinds(&["object"])),
        ("audit_scope audit_published", kinds(&["object", "string"])),
        ("since", since()),
        ("batch_start batch_min batch_max batch_retries breaker pending_days max_runs", count()),
        ("batch_target batch_timeout lock_timeout refresh_every follows_wait permit_wait lease slow_page", duration()),
        ("replica_lag pause_max page_time expect_every expect_changes_every audit_stale_after", duration()),
    ])
}

fn column_rule() -> Value {
    let keys = [
        ("from extract call format variable", text()),
        ("value", json!({})),
        ("of", json!({"type": "array", "items": text()})),
        ("null_if", null_if()),
        ("decimal_mark", decimal_mark()),
    ];
    json!({"anyOf": [text(), {"const": false}, table(&keys)]})
}

/// Gives each type the schema that its function makes.
macro_rules! schemas {
    ($($kind:ident => $schema:expr;)*) => {$(
        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let make: fn(&mut SchemaGenerator) -> Value = $schema;
                make(generator).try_into().expect("an object")
            }
        }
    )*};
}

// These stand for tables that only the database reads. A test holds their keys to the database's.
pub enum JobSettings {}
pub enum ChildSettings {}
pub enum Windows {}
pub enum Since {}
pub enum Replace {}
pub enum Labels {}
pub enum CaseSettings {}
pub enum SinkSettings {}

// These stand for types of another crate.
pub enum Quotes {}
pub enum Sheet {}

schemas! {
    JobSettings => |_| settings();
    ChildSettings => |_| {
        let mut settings = settings();
        settings["properties"]["at_most"] = kinds(&["string", "integer"]);
        settings
    };
    Windows => |_| table(&[("from until step", text()), ("lookback", duration()), ("order", json!({"enum": ["oldest", "newest"]}))]);
    Since => |_| since();
    Replace => |_| {
        let (at_most, confirm) = (kinds(&["string", "integer"]), json!({"enum": ["now", "next_pass"]}));
        let keys = [("scope", several(text())), ("at_most", at_most), ("soft_delete", text()), ("confirm", confirm)];
        json!({"anyOf": [kinds(&["boolean"]), {"type": "array", "items": text()}, table(&keys)]})
    };
    Labels => |_| table(&[("active suspected vanished withdrawn postponed retired sold", text())]);
    CaseSettings => |_| table(&[
        ("confirm_after retire_after corrections_reach", duration()),
        ("absent_minimum absent_percent", count()),
        ("group withdrawn_pattern postponed_pattern", text()),
        ("corrections_hide", json!({"enum": ["any", "absent"]})),
    ]);
    SinkSettings => |_| table(&[("max_attempts", count()), ("backoff backoff_max lease", duration())]);

    Json => |_| json!({});
    Tree => |_| json!({});
    Template => |_| text();
    Span => |_| text();
    Size => |_| kinds(&["string", "integer"]);
    Scalar => |_| kinds(&["string", "number", "boolean"]);
    Quotes => |_| json!({"enum": ["doubled", "backslash", "none"]});
    Sheet => |_| kinds(&["string", "integer"]);
    Names => |_| several(text());
    Method => |_| json!({"enum": ["GET", "POST", "get", "post"]});
    Format => |_| json!({"enum": ["json", "jsonl", "ndjson", "csv", "xlsx", "xls", "ods", "xml", "html", "auto", "singer", "airbyte"]});
    Columns => |_| json!({"type": "object", "additionalProperties": column_rule()});
    KeyPart => |_| json!({"anyOf": [text(), table(&[("from extract value", text())])]});
    Site => |_| json!({"anyOf": [text(), table(&[("url contains", text())])]});
    Partitions => |generator| json!({"anyOf": [kinds(&["array"]), generator.subschema_for::<Relation>()]});
}

impl<T: JsonSchema> JsonSchema for Several<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Several{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        several(generator.subschema_for::<T>().to_value()).try_into().expect("an object")
    }
}
