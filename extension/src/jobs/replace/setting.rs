//! The setting `replace`. Every spelling of it is read into the same thing.

use serde_json::{Value, json};

use super::brake::Limit;
use crate::base::settings::{Reader, Resolved};
use crate::pg::error::{Error, Result};

pub struct Replace {
    /// The scope's columns. With none, the scope is the whole table.
    pub scope: Vec<String>,
    pub(super) at_most: Limit,
    /// `None` leaves it to the source's budget.
    pub(super) confirm: Option<Confirm>,
}

/// When the second reading is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Confirm {
    Now,
    NextPass,
}

impl Replace {
    /// `soft_delete` is the table's setting, which may be given here too.
    pub fn read(settings: &mut Reader, soft_delete: &mut Option<String>) -> Result<Option<Self>> {
        const FORMS: &str = r#"true for the whole table, or an object such as {"scope": ["shop"], "at_most": "20%"}"#;
        let as_object = |given: &Value| match given {
            Value::Bool(is_on) => Some(is_on.then(|| json!({}))),
            Value::Array(_) => Some(Some(json!({"scope": names(given)?}))),
            _ => given.is_object().then(|| Some(given.clone())),
        };
        let given = settings.take("replace", FORMS, as_object)?.flatten();
        given
            .map(|given| Reader::within("replace", &given, |reader| Self::from_members(reader, soft_delete)))
            .transpose()
    }

    fn from_members(reader: &mut Reader, soft_delete: &mut Option<String>) -> Result<Self> {
        let at_most = reader.take("at_most", Limit::FORMS, Limit::read)?;
        let confirm = reader.parsed("confirm", r#""now" or "next_pass""#, |given| match &*given.to_lowercase() {
            "now" => Some(Confirm::Now),
            other => (other == "next_pass").then_some(Confirm::NextPass),
        })?;
        let scope = reader.take("scope", "a column's name, or an array of them", names)?;
        if reader.text("soft_delete")?.is_some_and(|name| *soft_delete.get_or_insert_with(|| name.clone()) != name) {
            return Err(Error::invalid("soft_delete names one column in replace, and another in the settings")
                .hint("Give it once."));
        }
        Ok(Self { scope: scope.unwrap_or_default(), at_most: at_most.unwrap_or(Limit::HALF), confirm })
    }
}

fn names(given: &Value) -> Option<Vec<String>> {
    given.as_str().map(|name| vec![name.to_owned()]).or_else(|| serde_json::from_value(given.clone()).ok())
}

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    Replace::from_members(&mut reader, &mut None)?;
    reader.finish()
}
