//! What tracking adds to the writing of a page: it keeps the labels that a page must not overwrite, and names the
//! cases that it wrote. The stored row alone decides on a label, so a replay costs no look at the cases.

use serde::Deserialize;

use crate::base::error::Result;
use crate::jobs::pages::{self, Steps};
use crate::pg::Value;
use crate::pg::call::{Call, sql_function};
use crate::pg::table::Attribute;
use crate::upsert::Outcome;
use crate::upsert::convert::Converter;
use crate::upsert::convert::rows::Cell;
use crate::upsert::page::{Keeper, Page};
use crate::upsert::read::columns::Rule;
use crate::upsert::read::json::Json;

sql_function!("intake_write_tracked", write_tracked);

#[derive(Deserialize)]
struct Tracking {
    status_column: String,
    due_column: String,
    sold: Option<String>,
    hidden: Vec<String>,
    /// An SQL expression for the case key of row `t`.
    case_key: String,
}

/// The steps of a page, and what they found.
pub struct Tracked {
    tracking: Option<Tracking>,
    records: Vec<usize>,
    cases: Vec<String>,
}

impl Tracked {
    pub fn of(call: &Call) -> Self {
        let tracking = call.jsonb(8).and_then(|tracking| serde_json::from_str(&tracking).ok());
        Self { tracking, records: Vec::new(), cases: Vec::new() }
    }

    /// The positions of the records that were written, and their cases.
    pub fn values(&self) -> [(&'static str, Option<Value>); 2] {
        let positions = self.records.iter().map(|&record| (record as i32).into());
        [
            ("written", Some(Value::array(pgrx::pg_sys::INT4OID, positions))),
            ("written_cases", Some(Value::texts(&self.cases))),
        ]
    }
}

fn write_tracked(call: &Call) -> Result<Option<Value>> {
    let mut tracked = Tracked::of(call);
    let mut values = pages::write(call, &mut tracked)?;
    values.extend(tracked.values());
    Ok(Some(call.named_row(&values)))
}

impl Steps for Tracked {
    fn before(&mut self, page: &mut Page) -> Result<()> {
        let Some(tracking) = &self.tracking else { return Ok(()) };
        let Some(status) = page.slot_of(&tracking.status_column) else { return Ok(()) };
        let converter = Converter::new(page.attribute(status), &Rule::default(), page.settings.time_zone)?;
        let convert = |label: &String| converter.convert(Json::well_formed(&serde_json::json!(label).to_string()));
        page.keepers.push(Box::new(KeptLabels {
            status,
            due: page.slot_of(&tracking.due_column),
            sold: tracking.sold.as_ref().map_or(Ok(None), convert)?,
            hidden: tracking.hidden.iter().filter_map(|label| convert(label).transpose()).collect::<Result<_>>()?,
        }));
        Ok(())
    }

    fn after(&mut self, page: &Page, outcome: &Outcome) {
        if let Some(tracking) = &self.tracking {
            self.records = outcome.written().to_vec();
            self.cases = page.stored_texts(&self.records, &tracking.case_key);
        }
    }
}

struct KeptLabels {
    status: usize,
    due: Option<usize>,
    sold: Option<Value>,
    hidden: Vec<Value>,
}

impl Keeper for KeptLabels {
    fn slot(&self) -> usize {
        self.status
    }

    /// A hidden label gives way to a sale, or to a later due date.
    fn keeps(&self, cells: &[Cell], stored: &dyn Fn(usize) -> Option<Value>, attributes: &[&Attribute]) -> bool {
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
