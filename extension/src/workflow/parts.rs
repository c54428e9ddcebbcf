//! How much of a page one call writes. What a cancelled call has shown is kept by the session, since the cancel rolls
//! back whatever a table could hold.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;

use super::page::Page;
use crate::jobs::output::OWN;
use crate::jobs::run::Run;
use crate::pg::error::{Error, Result, SqlState};
use crate::upsert::settings::OnKeyClash;
use crate::upsert::write::Part;

const SMALLER_PAGES: &str = "Ask the source for smaller pages, or allow a statement more time.";

#[derive(Clone, Copy)]
struct Limit {
    run: i64,
    records: usize,
    cancelled_after: Duration,
}

/// What could be done about a call that has failed.
#[derive(Clone, Copy)]
enum Remedy {
    Smaller(Limit),
    /// Why the page has to be written whole.
    None(&'static str),
}

thread_local! {
    static LIMIT: Cell<Option<Limit>> = const { Cell::new(None) };
    static REMEDY: Cell<Option<Remedy>> = const { Cell::new(None) };
}

fn obstacle(run: &Run, page: &Page) -> Result<Option<&'static str>> {
    Ok(match run.job.definition.output(OWN)?.settings.upsert.on_key_clash {
        _ if page.case_key.is_some() => Some("it is that of a case"),
        _ if page.lists.len() > 1 => Some("it also writes other tables"),
        OnKeyClash::Reject => Some("on_key_clash is \"reject\""),
        OnKeyClash::Fail | OnKeyClash::Last => None,
    })
}

fn indivisible(obstacle: &str) -> String {
    format!("the page cannot be written in parts, as {obstacle}")
}

/// A page that cannot be split is written whole, or refused if the caller asked for less than all of it.
pub fn choose(run: &Run, page: &Page, from: Option<i64>, size: Option<i64>) -> Result<Part> {
    REMEDY.set(None);
    if from.or(size).is_none() {
        return Ok(Part::default());
    }
    let Some(from) = from.filter(|&from| from >= 0 && size.is_none_or(|size| size > 0)) else {
        return Err(Error::invalid("a part needs a from_record of 0 or more, and a part_size of 1 or more")
            .hint("Begin with from_record => 0, and go on with the next_record that each part returns."));
    };
    match obstacle(run, page)? {
        None => {
            let learned = LIMIT.get().filter(|limit| limit.run == run.id).map(|limit| limit.records);
            let most = size.map(|size| size as usize).into_iter().chain(learned).min();
            Ok(Part { from: from as usize, most, time: run.settings().page_time, ..Part::default() })
        }
        Some(obstacle) if from == 0 && size.is_none() => {
            REMEDY.set(Some(Remedy::None(obstacle)));
            Ok(Part::default())
        }
        Some(obstacle) => Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, indivisible(obstacle)).hint(SMALLER_PAGES)),
    }
}

/// Watches the writing of a part. To drop it says that the call has failed.
pub struct Watch<'p> {
    run: i64,
    page: &'p Page<'p>,
    started: Instant,
}

impl<'p> Watch<'p> {
    pub fn begin(run: &Run, page: &'p Page) -> Self {
        Self { run: run.id, page, started: Instant::now() }
    }

    /// A slow spell passes, so a full part that was far from being cancelled lets the next one be larger.
    pub fn succeed(self, next_record: Option<usize>) {
        let (written, took) = (next_record.map_or(0, |next| next - self.page.part.from), self.started.elapsed());
        if let Some(limit) = LIMIT.get().filter(|it| written >= it.records && took * 4 < it.cancelled_after) {
            LIMIT.set(Some(Limit { records: limit.records * 2, ..limit }));
        }
        REMEDY.set(None);
        std::mem::forget(self);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Part { from, most, .. } = self.page.part;
        let count = serde_json::from_str::<Vec<IgnoredAny>>(self.page.lists[OWN]).map_or(0, |records| records.len());
        let tried = (count + self.page.corrections.len()).saturating_sub(from).min(most.unwrap_or(usize::MAX));
        let limit = Limit { run: self.run, records: tried.div_ceil(4), cancelled_after: self.started.elapsed() };
        REMEDY.set(REMEDY.get().or((tried > 1).then_some(Remedy::Smaller(limit))));
    }
}

/// After a cancel, makes the next part smaller. The error is why that is not possible, if there is more to say.
pub fn shrink() -> Result<(), Option<String>> {
    let remedy = REMEDY.take();
    LIMIT.set(if let Some(Remedy::Smaller(limit)) = remedy { Some(limit) } else { None });
    match remedy {
        Some(Remedy::Smaller(_)) => Ok(()),
        Some(Remedy::None(obstacle)) => Err(Some(format!("{}. {SMALLER_PAGES}", indivisible(obstacle)))),
        None => Err(None),
    }
}

pub fn forget_failure() {
    REMEDY.set(None);
}
