//! A job's `columns`. The database applies them; the driver only fills in the templates.

use serde::Deserialize;
use serde_json::{Value, json};

use super::values::Json;
use crate::template::Template;

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Json")]
pub struct Columns {
    /// With each template turned into a variable that has the template's text for its name.
    pub rules: Option<Value>,
    pub templates: Vec<Template>,
}

impl TryFrom<Json> for Columns {
    type Error = String;

    fn try_from(Json(mut rules): Json) -> Result<Self, String> {
        let mut templates = Vec::new();
        for rule in rules.as_object_mut().ok_or("expected a table of column names")?.values_mut() {
            let Some(text) = rule.get("value").unwrap_or(rule).as_str() else { continue };
            let template = Template::try_from(text.to_owned())?;
            if template.environment_names().next().is_some() {
                return Err(
                    "a column cannot take a value from the environment, which never reaches the database".into()
                );
            } else if template.variables().next().is_none() {
                continue;
            }
            if rule.as_object_mut().and_then(|members| members.remove("value")).is_none() {
                *rule = json!({});
            }
            rule["variable"] = template.source.clone().into();
            templates.push(template);
        }
        Ok(Self { rules: Some(rules), templates })
    }
}

impl Columns {
    /// The field or the JSON Pointer that a column's rule names.
    pub fn place(&self, column: &str) -> Option<&str> {
        let rule = &self.rules.as_ref()?[column];
        rule.as_str().or(rule["from"].as_str())
    }

    pub fn takes_key(&self) -> bool {
        self.places().any(|place| place == "$key")
    }

    pub fn places(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().filter_map(Value::as_object).flatten().filter_map(|(column, _)| self.place(column))
    }
}
