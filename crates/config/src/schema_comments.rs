//! Gives each key of the JSON Schema its comment in the manual's reference, which an editor then shows.

use serde_json::Value;

const REFERENCE: &str = include_str!("../../../docs/configuration.md");

/// The JSON Pointers of the schema at `pointer`, and of all that it refers to, may be, or is an array of.
fn forms(schema: &Value, pointer: String) -> Vec<String> {
    let Some(found) = schema.pointer(&pointer) else { return Vec::new() };
    let referred = found["$ref"].as_str().map(|to| to.trim_start_matches('#').to_owned());
    let count = |word: &str| found[word].as_array().map_or(0, Vec::len);
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|word| (0..count(word)).map(move |at| (word, at)));
    let inner = choices.map(|(word, at)| format!("{pointer}/{word}/{at}")).chain([format!("{pointer}/items")]);
    referred.into_iter().chain(inner).flat_map(|inner| forms(schema, inner)).chain([pointer.clone()]).collect()
}

/// The JSON Pointers of the schemas of a key such as `jobs.NAME.table`, in which capitals stand for any name.
fn places(schema: &Value, key: &str) -> Vec<String> {
    key.split('.').fold(vec![String::new()], |tables, name| {
        let is_any = name.chars().all(|letter| letter.is_ascii_uppercase());
        let step = if is_any { "additionalProperties".into() } else { format!("properties/{name}") };
        tables.into_iter().flat_map(|table| forms(schema, table)).map(|form| format!("{form}/{step}")).collect()
    })
}

pub fn add(schema: &mut Value) {
    let mut section = "";
    for line in REFERENCE.split("```toml").skip(1).flat_map(|block| block.lines().take_while(|line| *line != "```")) {
        let Some((setting, comment)) = line.split_once(" # ") else {
            section = line.trim_matches(['[', ']']);
            continue;
        };
        let name = setting.split([' ', '.']).next().unwrap_or_default();
        for place in places(schema, &format!("{section}.{name}")) {
            if let Some(key) = schema.pointer_mut(&place).and_then(Value::as_object_mut) {
                key.insert("description".into(), format!("`{}`: {comment}", setting.trim_end()).into());
            }
        }
    }
}
