//! Replacing: a pass deletes the rows of its scopes that it did not list.

mod brake;
mod compared;
mod deleting;
mod unlisted;

use serde_json::{Value, json};

use self::brake::Limit;
pub use self::compared::{Compared, Spelled, scope_columns};
use crate::base::error::Result;
use crate::base::settings::{Reader, Resolved};

pub struct Replace {
    /// The scope's columns. With none, the scope is the whole table.
    pub scope: Vec<String>,
    at_most: Limit,
    pub soft_delete: Option<String>,
}

impl Replace {
    pub fn read(settings: &mut Reader) -> Result<Option<Self>> {
        const FORMS: &str = r#"true for the whole table, or an object such as {"scope": ["shop"], "at_most": "20%"}"#;
        let read = |given: &Value| match given {
            Value::Bool(false) => Some(Ok(None)),
            Value::Bool(true) | Value::Object(_) => {
                Some(Reader::within("replace", given, Self::from_members).map(Some))
            }
            Value::Array(_) => Some(Reader::within("replace", &json!({"scope": given}), Self::from_members).map(Some)),
            _ => None,
        };
        settings.take("replace", FORMS, read)?.unwrap_or(Ok(None))
    }

    fn from_members(reader: &mut Reader) -> Result<Self> {
        let at_most = reader.take("at_most", r#"a share such as "20%", or a whole number of rows"#, Limit::read)?;
        Ok(Self {
            scope: reader.take("scope", "a column's name, or an array of them", names)?.unwrap_or_default(),
            at_most: at_most.unwrap_or(Limit::HALF),
            soft_delete: reader.text("soft_delete")?,
        })
    }
}

fn names(given: &Value) -> Option<Vec<String>> {
    given.as_str().map(|name| vec![name.to_owned()]).or_else(|| serde_json::from_value(given.clone()).ok())
}

pub fn resolve(mut reader: Reader) -> Result<Resolved> {
    Replace::from_members(&mut reader)?;
    reader.finish()
}
