//! A partition's state: what its last pass concluded, who holds it, and how far the present pass has got.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::completion::Completion;
use super::readings::Readings;
use crate::jobs::replace::brake::Peaks;
use crate::jobs::since::mark::{Asked, Mark};
use crate::jobs::since::points::Bounds;
use crate::pg::clock::Moment;
use crate::pg::convert::JsonText;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    #[default]
    New,
    Failed,
    Complete,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    /// Between two passes.
    #[default]
    Resting,
    /// It can be resumed only from a checkpoint. The later phases always can.
    Reading,
    /// A second reading is owed, and has had no page.
    Rereading,
    /// It asks case by case.
    Asking,
    /// It has been read whole, and what it did not list is still to be found and weighed.
    Weighing(Completion),
    Deleting(Completion),
}

/// The collector's name for a file's contents, with `Job::digest`. One that was read whole need not be read again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    pub edition: String,
    pub definition: i64,
}

/// A run's hold on the partition. The nonce changes with each page, so that an old token changes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holder {
    pub run: i64,
    pub nonce: Uuid,
}

/// All that is forgotten when a pass ends or starts over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub phase: Phase,
    /// Those that it began with. Its checkpoint is valid for no others.
    pub variables: Option<JsonText>,
    pub asked: Option<Asked>,
    pub checkpoint: Option<JsonText>,
    /// When it was first claimed at the present checkpoint, with no page since.
    pub resumed_at: Option<Moment>,
    pub readings: Option<Readings>,
    /// The inner one is `None` if its pages are of several editions.
    pub edition: Option<Option<Edition>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    // The partition's definition, which a step leaves alone.
    pub id: i64,
    pub name: String,
    pub variables: JsonText,
    pub version: Option<String>,
    pub final_after: Option<Moment>,

    pub progress: Progress,
    pub started_at: Option<Moment>,
    pub started_version: Option<String>,

    pub holder: Option<Holder>,
    /// Those of the latest claim.
    pub failures: i32,
    pub failures_in_a_row: i32,
    /// The claims that have failed since it was last complete.
    pub failed_runs: i32,

    pub state: State,
    pub is_final: bool,
    /// Sources forget their past, so such a window is deleted from only once it is reopened.
    pub was_final: bool,
    pub is_due_again: bool,
    /// When it last became failed or complete.
    pub settled_at: Option<Moment>,
    pub completed_at: Option<Moment>,
    /// When the run was started that last completed it.
    pub rested_from: Option<Moment>,
    /// Since when its pages have changed no row.
    pub quiet_since: Option<Moment>,
    pub unsteady: Option<String>,
    pub unsteady_runs: i32,
    /// See `Completion`.
    pub fingerprint: Option<u64>,
    /// By output.
    pub peaks: BTreeMap<String, Peaks>,
    pub mark: Option<Mark>,
    pub opaque_mark: Option<String>,
    pub full_pass_at: Option<Moment>,
    pub edition: Option<Edition>,
}

impl Pass {
    /// Whether no page of a pass has been applied.
    pub fn is_at_its_start(&self) -> bool {
        let Progress { phase, checkpoint, readings, .. } = &self.progress;
        checkpoint.is_none() && readings.is_none() && matches!(phase, Phase::Resting | Phase::Reading)
    }

    pub fn is_deleting(&self) -> bool {
        matches!(self.progress.phase, Phase::Weighing(_) | Phase::Deleting(_))
    }

    pub fn to_weigh(&self) -> Option<&Completion> {
        if let Phase::Weighing(completion) = &self.progress.phase { Some(completion) } else { None }
    }

    /// Whether it lists only what has changed, and so replaces nothing.
    pub fn is_incremental(&self) -> bool {
        self.progress.asked.as_ref().is_some_and(|asked| asked.is_incremental)
    }

    pub fn is_second_reading(&self) -> bool {
        self.progress.readings.as_ref().is_some_and(|readings| readings.earlier.is_some())
    }

    /// Whether it reads only to look for the rows that a whole reading lacked.
    pub fn is_confirming(&self) -> bool {
        self.progress.readings.as_ref().is_some_and(|readings| readings.confirming.is_some())
    }

    pub fn may_delete(&self) -> bool {
        !self.is_incremental() && !self.was_final
    }

    fn follows_a_column(&self) -> bool {
        self.progress.asked.as_ref().is_some_and(|asked| !asked.is_opaque)
    }

    /// Whether its collector has kept values that it would not get a second time, such as an export's id.
    pub fn has_kept(&self) -> bool {
        self.progress.readings.as_ref().is_some_and(|readings| !readings.kept.is_empty())
    }

    /// Whether a key that comes twice would say something about the list.
    pub fn watches_repeats(&self) -> bool {
        self.follows_a_column() || self.progress.readings.as_ref().is_some_and(|it| it.reading.totals.is_some())
    }

    /// How many records the reading has had for a table.
    pub fn records(&self, output: &str) -> u64 {
        self.progress.readings.as_ref().and_then(|it| it.reading.lists.get(output)).map_or(0, |list| list.records)
    }

    /// A timer's ticks are not exactly a period apart, so one that comes a little early counts, as in `_less_slack`.
    pub fn needs_full_pass(&self, every: Option<Duration>, now: Moment) -> bool {
        let less_slack = |every: Duration| every - (every / 10).min(Duration::from_mins(5));
        self.full_pass_at.is_none_or(|last| every.is_some_and(|every| last + less_slack(every) <= now))
    }

    /// For a job with `since`. The first page fixes when the pass began.
    pub fn bounds(&self, source_time: Option<Moment>, now: Moment) -> Option<Bounds> {
        let (asked, readings, started_at) = (
            self.progress.asked.as_ref().filter(|asked| !asked.is_opaque)?,
            self.progress.readings.as_ref(),
            self.started_at?,
        );
        let began = readings.and_then(|it| it.began).unwrap_or(source_time.unwrap_or(started_at).0);
        Some(Bounds {
            since: asked.point,
            began,
            now: began + (now.0 - started_at.0),
            earlier_greatest: readings.and_then(|it| Some(it.earlier.as_ref()?.reading.extent?.greatest)),
        })
    }
}
