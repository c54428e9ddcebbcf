//! Whether a table has lost the rows that a job's progress rests on.
//!
//! `TRUNCATE` gives a table new files, but so do `VACUUM FULL` and a restore. So the job keeps the keys of a few rows that
//! it has stored, and looks for those whenever the files have changed.

use serde::{Deserialize, Serialize};

use super::job::Job;
use super::output::Output;
use super::replace::compared::{Compared, Spelled};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::catch::{Ending, subtransaction};
use crate::pg::clock::Moment;
use crate::pg::convert::Jsonb;
use crate::pg::error::Result;
use crate::pg::roles::{self, Owner};
use crate::pg::watchdog::Watchdog;
use crate::pg::{names, routine, table};
use crate::upsert::bad_record::is_conversion_error;
use crate::upsert::page::Page;
use crate::upsert::target::Target;

sql_function!("intake_find_loss", find_loss);

const MOST_WITNESSES: usize = 16;

/// It is stored.
#[derive(Default, Serialize, Deserialize)]
struct Witnesses {
    shape: String,
    keys: Vec<Spelled>,
}

/// What a call has learned about a table. Mostly nothing.
#[derive(Default)]
pub struct Testimony {
    new_storage: Option<i64>,
    is_lost: bool,
    witnesses: Option<Witnesses>,
}

fn stored(job: i32, output: &Output, shape: String, owner: Owner) -> Witnesses {
    let read =
        || routine::call::<Option<Jsonb<Witnesses>>>("_witnesses", &[("job_id", &job), ("output", &output.name)]);
    owner.act(read).map(|it| it.0).filter(|it| it.shape == shape).unwrap_or(Witnesses { shape, keys: Vec::new() })
}

/// Half of the witnesses may have gone in the ordinary way. With none, only an empty table shows a loss.
fn is_lost(job: i32, output: &Output, target: &Target, owner: Owner) -> Result<bool> {
    let compared = Compared::new(target, &[])?;
    let (keys, mut found) = (stored(job, output, compared.shape(), owner).keys, 0);
    let count = || {
        for alike in compared.read(&compared.key, keys.iter()) {
            target.search(&alike.search(&compared.key, target.key_index()), "", "", |_| found += 1);
        }
        Ok(())
    };
    match subtransaction(Ending::Keep, count) {
        Ok(()) if !keys.is_empty() => Ok(found * 2 < keys.len()),
        Err(error) if !is_conversion_error(&error) => Err(error),
        _ => Ok(target.spi.prepare_once(&format!("SELECT FROM {} LIMIT 1", target.rows()), &[]).run(&[]) == 0),
    }
}

impl Testimony {
    /// Comes before any writing, which would hide the loss.
    pub fn of(
        job: &Job,
        output: &Output,
        target: &Target,
        watchdog: &Watchdog,
        owner: Owner,
        must_look: bool,
    ) -> Result<Self> {
        let (known, storage) = (job.table(output).storage, table::storage(output.target));
        let looks = known.is_some_and(|known| known != storage || must_look);
        let is_lost = looks && watchdog.watch(None, || is_lost(job.id, output, target, owner))?;
        Ok(Self { new_storage: (known != Some(storage)).then_some(storage), is_lost, witnesses: None })
    }

    /// Takes some of the records that a page has `stored`. A round that changes rows does so once.
    pub fn call_witnesses(
        &mut self,
        job: &Job,
        output: &Output,
        page: &Page,
        stored_records: &[usize],
        news_since: Option<Moment>,
        owner: Owner,
    ) -> Result<()> {
        let has_enough = job.table(output).witnessed_at.is_some_and(|at| news_since.is_none_or(|since| at >= since));
        if stored_records.is_empty() || has_enough && !self.is_lost {
            return Ok(());
        }
        let compared = Compared::new(page.target, &[])?;
        let Witnesses { shape, keys: earlier } = stored(job.id, output, compared.shape(), owner);
        let key = |&record: &usize| {
            compared.spell(&compared.key, &Vec::from_iter(page.key_slots().map(|slot| page.key_part(record, slot))))
        };
        let mut keys =
            Vec::from_iter(stored_records.iter().step_by(stored_records.len().div_ceil(MOST_WITNESSES)).map(key));
        let room = if self.is_lost { 0 } else { MOST_WITNESSES - keys.len() };
        keys.extend(Vec::from_iter(earlier.into_iter().filter(|key| !keys.contains(key)).take(room)));
        self.witnesses = Some(Witnesses { shape, keys });
        Ok(())
    }

    /// Says so if the table has lost its rows.
    pub fn store(self, job: i32, output: &Output, now: Moment) -> Option<String> {
        let has_news = self.new_storage.is_some() || self.is_lost || self.witnesses.is_some();
        let is_noted = has_news
            && routine::call(
                "_note_testimony",
                &[
                    ("job_id", &job),
                    ("output", &output.name),
                    ("storage", &self.new_storage),
                    ("is_lost", &self.is_lost),
                    ("witnesses", &self.witnesses.map(Jsonb)),
                    ("moment", &now),
                ],
            );
        let table = (is_noted && self.is_lost).then(|| names::of_relation(output.target))??;
        Some(format!("table {table} had lost its rows"))
    }
}

/// See `intake._find_loss`.
fn find_loss(call: &Call) -> Answer<'_> {
    let (job, has_crashed): (Job, bool) = (call.get("job"), call.get("has_crashed"));
    let (mut outputs, mut lost) = (Vec::from_iter(job.definition.roots()), None);
    while let Some(output) = outputs.pop() {
        outputs.extend(output.children.iter().map(|child| &**child));
        let (known, storage) = (job.table(output).storage, table::storage(output.target));
        // A table is left unopened where it can be, so that a run need not wait for its lock to begin.
        let testimony = if known.is_some_and(|known| known != storage || has_crashed)
            && names::of_relation(output.target).is_some()
        {
            let look = |owner| {
                output
                    .request("[]")
                    .describe(|_, watchdog, target| Testimony::of(&job, output, target, watchdog, owner, true))
            };
            roles::as_invoker(look)?
        } else {
            Testimony { new_storage: known.is_none().then_some(storage), ..Testimony::default() }
        };
        lost = lost.or(testimony.store(job.id, output, job.found_at));
    }
    call.answer(&lost)
}
