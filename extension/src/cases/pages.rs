//! What tracking adds to the writing of a page: it keeps the labels that a page must not overwrite, and names the
//! cases that it wrote and the hidden ones that it lists. The stored row alone decides on all of that, so a replay of
//! live rows costs no look at the cases.

use serde::Deserialize;

use crate::base::error::Result;
use crate::jobs::pages::{self, Portion, Steps};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::{Memory, Value, roles};
use crate::upsert::Outcome;
use crate::upsert::convert::Converter;
use crate::upsert::convert::rows::Cell;
use crate::upsert::page::{Keeper, Lookout, Page};
use crate::upsert::read::columns::Rule;
use crate::upsert::read::json::Json;
use crate::upsert::statements::{list, quoted};

sql_function!("intake_write_tracked", write_tracked);

#[derive(Deserialize)]
pub struct Tracking {
    status_column: String,
    due_column: String,
    sold: Option<String>,
    hidden: Vec<String>,
}

/// What tracking does before and after a page is written, and what it found.
pub struct Tracked {
    /// With an SQL expression for the case key of row `t`.
    tracking: Option<(Tracking, String)>,
    records: Vec<usize>,
    cases: Vec<String>,
    hidden_cases: Vec<String>,
}

impl Tracked {
    pub fn new(tracking: Option<(Tracking, String)>) -> Self {
        Self { tracking, records: Vec::new(), cases: Vec::new(), hidden_cases: Vec::new() }
    }

    /// The positions of the records that were written, their cases, and those of the hidden rows.
    pub fn values<'m>(&self, memory: &'m Memory) -> [(&'static str, Option<Value<'m>>); 3] {
        let positions = self.records.iter().map(|&record| (record as i32).into());
        [
            ("written", Some(memory.array(pgrx::pg_sys::INT4OID, positions))),
            ("written_cases", Some(memory.texts(&self.cases))),
            ("hidden_cases", Some(memory.texts(&self.hidden_cases))),
        ]
    }
}

fn write_tracked(call: &Call) -> Answer<'_> {
    let names = call.required(9, "case_key")?.as_texts().into_iter().flatten();
    let parts = names.map(|name| format!("pg_catalog.to_jsonb(t.{}) OPERATOR(pg_catalog.#>>) '{{}}'", quoted(&name)));
    let mut tracked = Tracked::new(Some((call.parsed(8)?, format!("ARRAY[{}]", list(parts, ", ")))));
    let mut values = roles::as_invoker(|_| pages::write(call, Portion::of(call, 10)?, &mut tracked))?;
    values.extend(tracked.values(&call.memory));
    Ok(Some(call.row(&values)))
}

impl Steps for Tracked {
    fn before(&mut self, page: &mut Page) -> Result<()> {
        let Some((tracking, _)) = &self.tracking else { return Ok(()) };
        let Some(column) = page.target.column(&tracking.status_column) else { return Ok(()) };
        let attribute = page.target.columns[column].attribute;
        let converter = Converter::new(page.target.memory, attribute, &Rule::default(), page.settings.time_zone)?;
        let convert = |label: &String| converter.convert(Json::well_formed(&serde_json::json!(label).to_string()));
        let hidden: Vec<_> =
            tracking.hidden.iter().filter_map(|label| convert(label).transpose()).collect::<Result<_>>()?;
        page.lookout = Some(Lookout { attribute, values: hidden.clone(), found: Default::default() });
        if let Some(status) = page.slot_of(&tracking.status_column) {
            let sold = tracking.sold.as_ref().map_or(Ok(None), convert)?;
            page.keepers.push(Box::new(KeptLabels { status, due: page.slot_of(&tracking.due_column), sold, hidden }));
        }
        Ok(())
    }

    fn after(&mut self, page: &Page, outcome: &Outcome) {
        let Some((tracking, case_key)) = &self.tracking else { return };
        self.records = outcome.written().to_vec();
        self.cases = page.stored_texts(&self.records, case_key);

        let Some(lookout) = &page.lookout else { return };
        let status = page.slot_of(&tracking.status_column);
        // A record that itself says that its case is gone is no sign of life.
        let agrees = |record| status.is_some_and(|slot| lookout.wants(page.rows.cells(record)[slot].value()));
        let listed: Vec<_> = lookout.found.take().into_iter().filter(|&record| !agrees(record)).collect();
        self.hidden_cases = page.stored_texts(&listed, case_key);
    }
}

struct KeptLabels<'m> {
    status: usize,
    due: Option<usize>,
    sold: Option<Value<'m>>,
    hidden: Vec<Value<'m>>,
}

impl Keeper for KeptLabels<'_> {
    fn slot(&self) -> usize {
        self.status
    }

    /// A hidden label gives way to a sale, or to a later due date.
    fn keeps<'v>(&self, cells: &[Cell], stored: &dyn Fn(usize) -> Option<Value<'v>>) -> bool {
        let is = |value: Option<Value>, label: Option<Value>| {
            value.zip(label).is_some_and(|(value, label)| value.is_identical(label))
        };
        let is_later = |due: usize| {
            cells[due].value().zip(stored(due)).is_some_and(|(given, stored)| given.since_2000() > stored.since_2000())
        };
        is(stored(self.status), self.sold)
            || self.hidden.iter().any(|&label| is(stored(self.status), Some(label)))
                && !is(cells[self.status].value(), self.sold)
                && !self.due.is_some_and(is_later)
    }
}
