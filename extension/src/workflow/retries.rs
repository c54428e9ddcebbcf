//! Writes open rejects again, under the job's present definition.

use std::time::{Duration, Instant};

use super::tables;
use crate::base::access::Level;
use crate::jobs::children::lists::List;
use crate::jobs::job::Job;
use crate::jobs::output::Output;
use crate::jobs::rejects::StoredReject;
use crate::jobs::writing::{Manner, Purpose};
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::row::sql_row;
use crate::pg::{self, reserve, roles, routine};
use crate::protection::permit::{Kind, Permit};
use crate::upsert::read::segments::Earlier;
use crate::upsert::read::segments::Segment;
use crate::upsert::write::Part;

sql_function!("intake_retry_rejects", retry_rejects);

const AT_ONCE: usize = 1000;
/// Long enough for a page or the pause after it. The caller's snapshot is held meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

sql_row! {
    /// Open rejects, in the order of their ids.
    struct Open {
        ids: Vec<i64>,
        /// The tables that they belong to, in the order of writing.
        outputs: Vec<String>,
    }
}

sql_row! {
    struct OfOutput {
        /// Those that were still open. A child's whose parent has gone are closed, and not given.
        count: u64,
        rejects: Vec<StoredReject>,
        /// The last run that has written.
        last_writer: Option<i64>,
    }
}

#[derive(Default)]
struct Tally {
    retried: u64,
    written: u64,
    rejected: u64,
}

fn retry_rejects(call: &Call) -> Answer<'_> {
    Level::Operator.admit(call, || {
        let job: Job = routine::call("_own_job", &[("job", &call.text("job"))]);
        let at_most = call.get::<Option<i32>>("at_most").map_or(i64::MAX, i64::from);
        if at_most < 1 {
            return Err(Error::invalid("at_most must be at least 1").hint("Give NULL for all."));
        }
        // Retrying can add rejects for child records. Stopping at this id leaves those for the next call.
        let newest: Option<i64> = routine::call("_newest_reject", &[("job_id", &job.id)]);
        let (mut tally, mut last_id) = (Tally::default(), None);
        if newest.is_some() {
            routine::run("_check_job", &[("job", &job.name)]);
            await_turn(&job)?;
            tables::check_constraints_at_once()?;
        }
        loop {
            let (after, most) =
                (last_id.or(call.get("after_id")), (at_most - tally.retried as i64).min(AT_ONCE as i64));
            let Open { ids, outputs } = routine::call(
                "_open_rejects",
                &[("job_id", &job.id), ("after_id", &after), ("newest", &newest), ("most", &most)],
            );
            let Some(&last) = ids.last() else { break };
            last_id = Some(last);
            for name in outputs {
                reserve::during(|| retry_output(&job, job.definition.output(&name)?, &ids, &mut tally))?;
            }
        }
        let Tally { retried, written, rejected } = tally;
        let outdated = retried - written - rejected;
        call.row(&[
            ("retried", &retried),
            ("written", &written),
            ("outdated", &outdated),
            ("rejected", &rejected),
            ("last_id", &last_id),
        ])
    })
}

/// Without the permit, a page could bring a newer record in the middle of this.
fn await_turn(job: &Job) -> Result<()> {
    let began = Instant::now();
    loop {
        let mut permit = Permit::named(&job.definition.settings.permit)?;
        if permit.ask(Kind::Turn).waited.is_none() {
            permit.hold_for_transaction();
            permit.release(Kind::Turn);
            return Ok(());
        } else if began.elapsed() > LONGEST_WAIT {
            permit.leave_line();
            return Err(Error::new(SqlState::LOCK_NOT_AVAILABLE, permit.describe_holder())
                .hint("Try again later, or wait with CALL intake.await_permit first."));
        }
        std::thread::sleep(Duration::from_millis(20));
        pg::safe_point();
    }
}

fn retry_output(job: &Job, output: &Output, ids: &Vec<i64>, tally: &mut Tally) -> Result<()> {
    let OfOutput { count, rejects, last_writer } =
        routine::call("_rejects_to_retry", &[("job_id", &job.id), ("output", &output.name), ("ids", ids)]);
    let describe = |_| output.request("[]").describe(|_, _, target| Ok(target.shape_of(&target.key.columns())));
    let (key_shape, mut groups) = (Some(roles::as_invoker(describe)?), Vec::<(bool, Vec<StoredReject>)>::new());
    let merges = output.settings.upsert.merges_repeats && output.source.is_none();
    tally.retried += count;
    for reject in rejects {
        let is_current = reject.circumstances.0.key_shape == key_shape;
        // A reject with no digest of the current key is not closed by a newer record. So if a later run has written, it
        // may only insert, and never overwrite a row.
        let only_inserts = output.source.is_none() && !is_current && Some(reject.run_id) < last_writer;
        let has_same_habits = |other: &StoredReject| other.circumstances.0.habits == reject.circumstances.0.habits;
        // Merged with an earlier change to its row, a good one would fail with that.
        let would_merge = |other: &StoredReject| merges && other.digest == reject.digest;
        let fits = |alike: &[StoredReject]| has_same_habits(&alike[0]) && !alike.iter().any(would_merge);
        match groups.iter_mut().find(|group| group.0 == only_inserts && fits(&group.1)) {
            _ if is_current && reject.circumstances.0.is_clash => tally.rejected += 1,
            Some((_, alike)) => alike.push(reject),
            None => groups.push((only_inserts, vec![reject])),
        }
    }
    groups.into_iter().try_for_each(|(only_inserts, alike)| write(job, output, &alike, only_inserts, tally))
}

/// Each reject is a page of its own. Those that are not rejected again are closed.
fn write(job: &Job, output: &Output, rejects: &[StoredReject], only_inserts: bool, tally: &mut Tally) -> Result<()> {
    let (mut list, mut written) =
        (List { habits: rejects[0].circumstances.0.habits.clone(), ..List::default() }, Vec::new());
    for (page, StoredReject { record, position, circumstances, .. }) in rejects.iter().enumerate() {
        let link = circumstances.0.parent.iter().flat_map(|parent| parent.link.clone()).collect();
        let variables = circumstances.0.variables.clone().into();
        // The list that it came in is gone, so it is one more than the table has.
        let earlier = Earlier { unsettled: Some(Default::default()), ..Earlier::default() };
        let superseded = circumstances.0.superseded.clone();
        let segment = Segment { first: 0, before: position - 1, earlier, page, variables, link, superseded };
        list.push(&format!("[{record}]"), segment);
    }
    let manner = Manner { purpose: Purpose::Retry { only_inserts }, part: Part::default(), of_run: None };
    tables::write_tree(job, output, &list, manner, &mut written)?;
    if written.iter().any(|it| it.counts.changed() > 0 || it.removed.own > 0) {
        routine::run("_note_outside_change", &[("job_id", &job.id)]);
    }
    let own = written.remove(0);
    tally.rejected += own.counts.rejected;
    tally.written += own.counts.changed() + own.counts.skipped + if only_inserts { 0 } else { own.counts.unchanged };
    let tried = Vec::from_iter(rejects.iter().map(|reject| reject.id));
    let again = Vec::from_iter(own.rejects.new.into_iter().map(|(page, it)| StoredReject { id: tried[page], ..it }));
    routine::run("_note_retried", &[("job_id", &job.id), ("tried", &tried), ("again", &again)]);
    for below in written {
        below.rejects.store(job.id, &below.output.name, |page| (rejects[page].run_id, &rejects[page].partition));
    }
    Ok(())
}
