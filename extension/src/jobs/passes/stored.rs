//! A pass as a row of `intake._partition`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pass::{Holder, Pass, Phase, Progress};
use super::readings::{List, Reading, Readings, Totals};
use crate::jobs::since::mark::Mark;
use crate::pg::convert::{JsonText, Jsonb, Label, ToSql};
use crate::pg::own_table::OwnTable;
use crate::pg::row::{FromRow, Row};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Reading,
    Rereading,
    Asking,
    Weighing,
    Deleting,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredMark {
    Point(Mark),
    Opaque { text: String },
}

fn json<T: serde::de::DeserializeOwned>(row: &Row, name: &str) -> Option<T> {
    row.get::<Option<Jsonb<T>>>(name).map(|json| json.0)
}

/// Of a pass that 0.1.0 began, only the counts are stored, and the total that its driver kept in the checkpoint.
fn of_first_release(row: &Row, checkpoint: Option<JsonText>) -> Progress {
    #[derive(Deserialize)]
    struct Checkpoint {
        #[serde(rename = "request")]
        _request: String,
        total: std::num::NonZeroU64,
    }
    let records: BTreeMap<String, u64> = json(row, "records_by_output").unwrap_or_default();
    if checkpoint.is_none() && records.is_empty() {
        return Progress::default();
    }
    let total =
        checkpoint.as_ref().and_then(|it| serde_json::from_str(&it.0).ok()).map(|it: Checkpoint| it.total.get());
    let reading = Reading {
        totals: total.map(|total| Totals { first: total, latest: total, smallest: total, risen: 0 }),
        lists: records.into_iter().map(|(name, records)| (name, List { records, ..List::default() })).collect(),
        ..Reading::default()
    };
    let (variables, readings) = (row.get("variables"), Some(Readings { reading, ..Readings::default() }));
    Progress { phase: Phase::Reading, variables, checkpoint, readings, ..Progress::default() }
}

fn progress(row: &Row) -> Progress {
    let Some(Label(stage)) = row.get("pass_stage") else { return of_first_release(row, row.get("checkpoint")) };
    let completion = || json(row, "pass_verdict").unwrap_or_default();
    Progress {
        phase: match stage {
            Stage::Reading => Phase::Reading,
            Stage::Rereading => Phase::Rereading,
            Stage::Asking => Phase::Asking,
            Stage::Weighing => Phase::Weighing(completion()),
            Stage::Deleting => Phase::Deleting(completion()),
        },
        variables: row.get("pass_variables"),
        asked: json(row, "pass_since"),
        checkpoint: row.get("checkpoint"),
        resumed_at: row.get("resumed_at"),
        readings: json(row, "pass_evidence"),
        edition: json(row, "pass_edition"),
    }
}

impl FromRow for Pass {
    fn from_row(row: &Row) -> Self {
        let (mark, opaque_mark) = match json(row, "mark").flatten() {
            Some(StoredMark::Point(mark)) => (Some(mark), None),
            Some(StoredMark::Opaque { text }) => (None, Some(text)),
            None => (None, None),
        };
        Self {
            id: row.get("id"),
            name: row.get("name"),
            variables: row.get("variables"),
            version: row.get("version"),
            final_after: row.get("final_after"),
            progress: progress(row),
            started_at: row.get("pass_started_at"),
            started_version: row.get("pass_version"),
            holder: row.get::<Option<_>>("claimed_by").map(|run| Holder { run, nonce: row.get("nonce") }),
            failures: row.get("failures"),
            failures_in_a_row: row.get("failures_in_a_row"),
            failed_runs: row.get("failed_runs"),
            state: row.get::<Label<_>>("state").0,
            is_final: row.get("is_final"),
            was_final: row.get("was_final") || row.get("is_final"),
            is_due_again: row.get("is_due_again"),
            settled_at: row.get("settled_at"),
            completed_at: row.get("completed_at"),
            rested_from: row.get("rested_from"),
            quiet_since: row.get("quiet_since"),
            unsteady: row.get("unsteady"),
            unsteady_runs: row.get("unsteady_runs"),
            fingerprint: row.get("weak_keys"),
            peaks: json(row, "peaks").unwrap_or_default(),
            mark,
            opaque_mark,
            full_pass_at: row.get("full_pass_at"),
            edition: json(row, "edition").flatten(),
        }
    }
}

impl Pass {
    pub fn store(&self, partitions: &OwnTable, locked: &Row) {
        let (stage, completion) = match &self.progress.phase {
            Phase::Resting => (None, None),
            Phase::Reading => (Some(Stage::Reading), None),
            Phase::Rereading => (Some(Stage::Rereading), None),
            Phase::Asking => (Some(Stage::Asking), None),
            Phase::Weighing(completion) => (Some(Stage::Weighing), Some(completion)),
            Phase::Deleting(completion) => (Some(Stage::Deleting), Some(completion)),
        };
        let opaque = self.opaque_mark.clone().map(|text| StoredMark::Opaque { text });
        let attributes: &[(&str, &dyn ToSql)] = &[
            ("pass_stage", &stage.map(Label)),
            ("pass_verdict", &completion.map(Jsonb)),
            ("pass_variables", &self.progress.variables),
            ("pass_since", &self.progress.asked.as_ref().map(Jsonb)),
            ("checkpoint", &self.progress.checkpoint),
            ("resumed_at", &self.progress.resumed_at),
            ("pass_evidence", &self.progress.readings.as_ref().map(Jsonb)),
            ("pass_edition", &self.progress.edition.as_ref().map(Jsonb)),
            ("pass_started_at", &self.started_at),
            ("pass_version", &self.started_version),
            ("claimed_by", &self.holder.map(|holder| holder.run)),
            ("nonce", &self.holder.map(|holder| holder.nonce)),
            ("failures", &self.failures),
            ("failures_in_a_row", &self.failures_in_a_row),
            ("failed_runs", &self.failed_runs),
            ("state", &Label(self.state)),
            ("is_final", &self.is_final),
            ("was_final", &self.was_final),
            ("is_due_again", &self.is_due_again),
            ("settled_at", &self.settled_at),
            ("completed_at", &self.completed_at),
            ("rested_from", &self.rested_from),
            ("quiet_since", &self.quiet_since),
            ("unsteady", &self.unsteady),
            ("unsteady_runs", &self.unsteady_runs),
            ("weak_keys", &self.fingerprint),
            ("peaks", &(!self.peaks.is_empty()).then_some(Jsonb(&self.peaks))),
            ("mark", &self.mark.map(StoredMark::Point).or(opaque).map(Jsonb)),
            ("full_pass_at", &self.full_pass_at),
            ("edition", &self.edition.as_ref().map(Jsonb)),
            ("records_by_output", &JsonText("{}".into())),
            // As `intake._next_revision`.
            ("revision", &(locked.get::<i32>("revision") % 1_000_000_000 + 1)),
        ];
        partitions.update(locked, attributes);
    }
}
