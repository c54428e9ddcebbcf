//! What tracking adds to the writing of a page: it keeps the labels that a page must not overwrite, and names the
//! cases that it wrote and the hidden ones that it lists. The stored row alone decides on all of that, so a replay of
//! live rows costs no look at the cases.

use std::collections::HashSet;
use std::rc::Rc;

use crate::jobs::children::lists::List;
use crate::jobs::job::Job;
use crate::jobs::output::Output;
use crate::jobs::writing::{self, Hooks, Manner, Written};
use crate::pg::error::Result;
use crate::pg::row::sql_row;
use crate::pg::{Value, routine};
use crate::upsert::Outcome;
use crate::upsert::convert::Converter;
use crate::upsert::convert::rows::Cell;
use crate::upsert::page::{Keeper, Lookout, Page};
use crate::upsert::read::columns::Rule;
use crate::upsert::read::json::Json;
use crate::upsert::write::Part;

sql_row! {
    struct Tracking {
        job: String,
        /// An SQL expression for the case key of row `t`.
        case_key: String,
        status_column: String,
        due_column: String,
        sold: Option<String>,
        hidden: Vec<String>,
    }
}

/// What tracking does before and after a page is written, and the cases that it found.
struct Tracked<'a> {
    tracking: &'a Tracking,
    written: Vec<String>,
    hidden: Vec<String>,
}

/// Writes a table's list, whether or not its cases are tracked.
pub fn write<'j>(job: &Job, output: &'j Output, list: &List, manner: Manner) -> Result<Written<'j>> {
    let look_up = || routine::call::<Option<_>>("_tracking_for", &[("target", &output.target)]);
    let Some(tracking) = &job.may_be_tracked.then(look_up).flatten() else {
        return writing::write(job, output, list, manner, &mut ());
    };
    let [mut tracked, mut again] = [(); 2].map(|()| Tracked { tracking, written: Vec::new(), hidden: Vec::new() });
    let mut written = writing::write(job, output, list, manner, &mut tracked)?;
    // The first write kept the hidden labels. If it brought a case back, all parts so far are written again, so that the
    // case's rows get the labels that the page has for them.
    if !tracked.written.is_empty()
        && routine::call("_page_revives", &[("job", &tracking.job), ("keys", &tracked.written)])
    {
        let part = Part { most: written.next_record, ..Part::default() };
        let second = writing::write(job, output, list, Manner { part, ..manner }, &mut again)?;
        // A record that was written twice counts once.
        let first: HashSet<_> = written.changed.iter().collect();
        let more = second.changed.iter().filter(|record| !first.contains(record)).count() as u64;
        let more = more.min(second.counts.updated).min(written.counts.unchanged);
        (written.counts.updated, written.counts.unchanged) =
            (written.counts.updated + more, written.counts.unchanged - more);
    }
    if !tracked.hidden.is_empty() {
        routine::run("_note_listed", &[("job", &tracking.job), ("keys", &tracked.hidden)]);
    }
    Ok(written)
}

impl Hooks for Tracked<'_> {
    fn before(&mut self, page: &mut Page) -> Result<()> {
        let tracking = self.tracking;
        let Some(column) = page.target.column(&tracking.status_column) else { return Ok(()) };
        let attribute = page.target.columns[column].attribute;
        let converter = Converter::new(page.target.memory, attribute, &Rule::default(), page.settings.zones)?;
        let convert = |label: &String| converter.convert(Json::well_formed(&serde_json::json!(label).to_string()));
        let hidden: Vec<_> =
            tracking.hidden.iter().filter_map(|label| convert(label).transpose()).collect::<Result<_>>()?;
        page.lookout = Some(Lookout { attribute, values: hidden.clone(), found: Default::default() });
        if let Some(status) = page.slot_of(&tracking.status_column) {
            let sold = tracking.sold.as_ref().map_or(Ok(None), convert)?;
            page.blanks[status] = None;
            page.keepers.push(Rc::new(KeptLabels { status, due: page.slot_of(&tracking.due_column), sold, hidden }));
        }
        Ok(())
    }

    fn after(&mut self, page: &Page, outcome: &Outcome) {
        let tracking = self.tracking;
        self.written = page.stored_texts(&outcome.tally.written, &tracking.case_key);

        let Some(lookout) = &page.lookout else { return };
        let status = page.slot_of(&tracking.status_column);
        // A record that itself says that its case is gone is no sign of life.
        let agrees = |record| status.is_some_and(|slot| lookout.wants(page.rows.cells(record)[slot].value()));
        let listed: Vec<_> = lookout.found.take().into_iter().filter(|&record| !agrees(record)).collect();
        self.hidden = page.stored_texts(&listed, &tracking.case_key);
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
    fn keeps<'v>(&self, _: usize, cells: &[Cell], stored: &dyn Fn(usize) -> Option<Value<'v>>) -> bool {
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
