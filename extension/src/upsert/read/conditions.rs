//! `skip_when` and `delete_when`. A field that a record lacks has no value at all, so it never matches.

use serde_json::Value;

use super::columns::Place;
use super::json::Json;
use super::records::Records;
use crate::base::settings::Reader;
use crate::pg::error::Result;
use crate::upsert::convert::number;

pub struct Condition {
    pub setting: &'static str,
    tests: Vec<(Place, Wanted)>,
}

enum Wanted {
    OneOf(Vec<Value>),
    /// Whether the field has something other than null or an empty string.
    Exists(bool),
}

impl Wanted {
    fn read(given: &Value) -> Option<Self> {
        let values = match given {
            Value::Object(rule) if rule.len() == 1 => return rule.get("exists")?.as_bool().map(Self::Exists),
            Value::Array(values) => values.clone(),
            value => vec![value.clone()],
        };
        let is_plain = |value: &Value| !value.is_array() && !value.is_object();
        (!values.is_empty() && values.iter().all(is_plain)).then_some(Self::OneOf(values))
    }

    fn holds(&self, given: Json) -> bool {
        let text = given.text();
        let (text, is_null) = (text.trim(), given.is_null());
        // CSV and XML have only text, so a value is read as the kind that is wanted.
        let is = |wanted: &Value| match wanted {
            Value::Null => is_null,
            _ if is_null => false,
            Value::Bool(flag) => as_flag(text) == Some(*flag),
            Value::Number(wanted) => {
                let scaled = |text: &str| number::scaled(text, 6).filter(|(_, is_exact)| *is_exact);
                let wanted = wanted.to_string();
                text == wanted || scaled(text).is_some_and(|given| Some(given) == scaled(&wanted))
            }
            other => other.as_str().map(str::trim) == Some(text),
        };
        match self {
            Self::OneOf(values) => values.iter().any(is),
            Self::Exists(exists) => *exists != (is_null || text.is_empty()),
        }
    }
}

fn as_flag(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_any(["true", "t", "yes", "y", "on", "1"]);
    (is_true || is_any(["false", "f", "no", "n", "off", "0"])).then_some(is_true)
}

impl Condition {
    pub fn read(reader: &mut Reader, setting: &'static str) -> Result<Option<Self>> {
        const FORMS: &str =
            r#"fields with their values, such as {"status": ["void", "test"]} or {"deleted_at": {"exists": true}}"#;
        reader.take(setting, FORMS, |given| {
            let test = |(place, wanted): (&String, _)| {
                Some((Place::query(place).ok().map(|_| Place::parse(place))?, Wanted::read(wanted)?))
            };
            let tests: Vec<_> = given.as_object()?.iter().map(test).collect::<Option<_>>()?;
            (!tests.is_empty()).then_some(Self { setting, tests })
        })
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.tests.iter().map(|(place, _)| place)
    }

    /// Whether each record meets it.
    pub fn test(&self, records: &Records) -> Vec<bool> {
        let fields: Vec<_> = self.places().map(|place| place.fields_in(records)).collect();
        let meets = |record| {
            crate::pg::safe_point();
            self.tests.iter().zip(&fields).all(|((place, wanted), fields)| {
                place.find(records, fields, record).is_some_and(|value| wanted.holds(value))
            })
        };
        (0..records.len()).map(meets).collect()
    }

    /// A subject and a warning for each tested field: no warning if the records have the field, and one if they have a
    /// similar name instead. Other absent fields are left out, since many sources send a deletion flag only in deleted
    /// records.
    pub fn warnings(&self, records: &Records, ignored: &[String]) -> Vec<(String, Option<String>)> {
        let warning = |place: &Place| {
            let subject = format!("{}.{}", self.setting, place.field);
            if !place.fields_in(records).is_empty() || ignored.contains(&place.field) {
                return Some((subject, None));
            }
            let near = place.similar_field(records)?;
            let warning = format!(
                "{} found no field \"{}\"; the records have \"{near}\", so write that, or else paging.ignore = [\"{1}\"]",
                self.setting, place.field
            );
            Some((subject, Some(warning)))
        };
        self.places().filter_map(warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_read_as_the_kind_that_is_wanted() {
        for (wanted, matching, others) in [
            (json!(true), r#"[true, "TRUE", " y", 1]"#, r#"[false, "", null, "maybe", 2]"#),
            (json!(false), r#"[false, "No", 0]"#, r#"[true, "", null]"#),
            (json!([3, 1.5]), r#"[3, "3", 3.0, "1.50", 15e-1]"#, r#"[30, "x", null, 3.0000001]"#),
            (json!("void"), r#"["void", " void "]"#, r#"["Void", "avoid", null]"#),
            (json!("null"), r#"["null"]"#, "[null]"),
            (json!({"exists": true}), r#"["x", 0, false]"#, r#"[null, "", " "]"#),
            (json!({"exists": false}), r#"[null, ""]"#, "[0]"),
        ] {
            let holds = |values| {
                let values = Json::well_formed(values).elements().unwrap();
                values.into_iter().map(|value| Wanted::read(&wanted).unwrap().holds(value)).collect::<Vec<_>>()
            };
            assert!(!holds(matching).contains(&false) && !holds(others).contains(&true), "{wanted}");
        }
    }
}
