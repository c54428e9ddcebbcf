//! The labels of a tracked table that a page must not overwrite. The stored row alone decides, so
//! a replay costs no look at the cases.

use serde::Deserialize;

use super::columns::Rule;
use super::convert::Converter;
use super::json::Json;
use super::page::Page;
use super::rows::Cell;
use crate::error::Result;
use crate::pg::Value;
use crate::pg::table::Attribute;

#[derive(Deserialize)]
pub struct Tracking {
    status_column: String,
    due_column: String,
    sold: Option<String>,
    hidden: Vec<String>,
    /// An SQL expression for the case key of row `t`.
    pub case_key: String,
}

pub struct Protection {
    pub status: usize,
    due: Option<usize>,
    sold: Option<Value>,
    hidden: Vec<Value>,
}

impl Page<'_> {
    pub fn protect(&self, tracking: &Tracking) -> Result<()> {
        let slot =
            |name: &str| self.slots().skip(self.target.key.parts.len()).find(|&slot| self.attribute(slot).name == name);
        let Some(status) = slot(&tracking.status_column) else { return Ok(()) };
        let converter = Converter::new(self.attribute(status), &Rule::default(), self.settings.time_zone)?;
        let convert = |label: &String| converter.convert(Json::well_formed(&serde_json::json!(label).to_string()));
        let _ = self.protection.set(Protection {
            status,
            due: slot(&tracking.due_column),
            sold: tracking.sold.as_ref().map_or(Ok(None), convert)?,
            hidden: tracking.hidden.iter().filter_map(|label| convert(label).transpose()).collect::<Result<_>>()?,
        });
        Ok(())
    }
}

impl Protection {
    /// Whether the stored label stays. A hidden one gives way to a sale, or to a later due date.
    pub fn keeps(&self, cells: &[Cell], stored: impl Fn(usize) -> Option<Value>, attributes: &[&Attribute]) -> bool {
        let is = |value: Option<Value>, label: Option<Value>| {
            value.zip(label).is_some_and(|(value, label)| attributes[self.status].layout.identical(value, label))
        };
        let is_later = |due: usize| {
            let is_date = attributes[due].layout.length == 4;
            let number = |value: Value| if is_date { value.as_i32().into() } else { value.as_i64() };
            cells[due].value().zip(stored(due)).is_some_and(|(given, stored)| number(given) > number(stored))
        };
        is(stored(self.status), self.sold)
            || self.hidden.iter().any(|&label| is(stored(self.status), Some(label)))
                && !is(cells[self.status].value(), self.sold)
                && !self.due.is_some_and(is_later)
    }
}
