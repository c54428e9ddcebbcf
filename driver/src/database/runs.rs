//! The calls of a run.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use config::job::{Also, Job};
use config::template::Variables;
use futures_util::future::{join, try_join};
use readers::Records;
use replies::Failure;
use replies::Page;
use replies::paging::Step;
use replies::warnings::Warnings;
use secrets::scrub;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Arguments, Database, Result, Verdict, with_seconds, word};
use crate::base::stop::Stop;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Completed,
    Incomplete,
    Deferred,
    Stopped,
    Failed,
}

#[derive(Deserialize)]
pub struct Claim {
    pub partition: String,
    /// It changes with each page, and is empty once the claim has ended.
    pub token: RefCell<String>,
    pub last_checkpoint: Option<Value>,
    pub variables: Variables,
    pub deleting: Cell<bool>,
    pub edition: Option<String>,
}

impl Claim {
    pub fn token(&self) -> String {
        self.token.borrow().clone()
    }

    pub fn has_ended(&self) -> bool {
        self.token.borrow().is_empty()
    }
}

/// A page that may be written together with others.
pub struct ClaimedPage {
    pub claim: Rc<Claim>,
    pub case: Option<Vec<String>>,
    pub page: Page,
}

impl ClaimedPage {
    /// Otherwise it is all of its partition, or of its case.
    pub fn goes_on(&self) -> bool {
        self.case.is_none() && self.page.step == Step::More
    }
}

#[derive(Deserialize)]
pub struct AppliedTogether {
    #[serde(flatten)]
    pub verdict: Verdict,
    /// Whether each page was written. `None` if the call had to wait or stop before it tried any.
    pub applied: Option<Vec<bool>>,
    /// For the next page of a list that goes on.
    pub token: Option<String>,
}

#[derive(Deserialize)]
pub struct Applied {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub applied: bool,
    pub token: Option<String>,
    pub deleting: Option<bool>,
    pub next_record: Option<i64>,
}

impl Database {
    /// Gives its id, and the time until its heartbeat is due. `None` if the settings ask for one that is not due.
    pub async fn start_run(&self, job: &str, settings: &Value) -> Result<Option<(i64, Duration)>> {
        let sql = "SELECT jsonb_build_array(run, extract(epoch FROM intake.heartbeat(run)))
                   FROM intake.start_run($1, $2) run WHERE run IS NOT NULL";
        let started: Option<(i64, f64)> = self.call(sql, &[&job, settings]).await?;
        Ok(started.map(|(run, seconds)| (run, Duration::from_secs_f64(seconds))))
    }

    pub async fn record_failed_start(&self, job: &str, reason: &str, is_deferred: bool) -> Result<()> {
        self.call(
            "SELECT NULL::jsonb FROM intake.record_failed_start($1, $2, $3)",
            &[&job, &scrub(reason), &is_deferred],
        )
        .await
    }

    pub async fn has_found(&self, job: &str, place: &str) -> Result<bool> {
        self.call("SELECT to_jsonb($2 = ANY (found)) FROM intake.jobs WHERE job = $1", &[&job, &place]).await
    }

    pub async fn keep_values(&self, token: &str, kept: &Value) -> Result<()> {
        self.call("SELECT FROM intake.keep_values($1, $2)", &[&token, kept]).await
    }

    pub async fn start_over(&self, token: &str) -> Result<()> {
        self.call("SELECT NULL::jsonb FROM intake.start_over($1)", &[&token]).await
    }

    pub async fn heartbeat(&self, run: i64) -> Result<Duration> {
        let _outside_any_transaction = self.lent.lock().await;
        self.call("SELECT to_jsonb(extract(epoch FROM intake.heartbeat($1)))", &[&run])
            .await
            .map(Duration::from_secs_f64)
    }

    pub async fn take_turn(&self, run: i64) -> Result<Verdict> {
        self.call(with_seconds!("intake.take_turn($1)"), &[&run]).await
    }

    /// Like `take_turn`, and gives back at once a turn that it gets.
    pub async fn try_turn(&self, run: i64) -> Result<Verdict> {
        let sql = with_seconds!(
            "intake.take_turn($1)",
            "WHERE CASE WHEN action = 'continue' THEN intake.end_turn($1) IS NOT NULL ELSE true END"
        );
        self.call(sql, &[&run]).await
    }

    pub async fn end_turn(&self, run: i64) -> Result<()> {
        self.call("SELECT intake.end_turn($1)", &[&run]).await
    }

    pub async fn claim_partitions(&self, run: i64, most: usize) -> Result<Vec<Claim>> {
        self.call("SELECT to_json(ARRAY(SELECT c FROM intake.claim_partitions($1, $2) c))", &[&run, &(most as i32)])
            .await
    }

    pub async fn apply_pages(&self, job: &Job, run: i64, pages: &[ClaimedPage]) -> Result<AppliedTogether> {
        let records: Vec<_> = pages.iter().map(|whole| whole.page.records.as_seen()).collect();
        let describe = |claimed @ ClaimedPage { claim, case, page }: &ClaimedPage| {
            json!({
                "last": !claimed.goes_on(), "checkpoint": claimed.goes_on().then_some(&page.checkpoint),
                "token": claim.token(), "case_key": case, "variables": page.variables, "total": page.total,
                "envelope": (!page.outline.is_empty()).then_some(&page.outline), "replies": page.replies,
                "places": (!page.places.is_empty()).then_some(&page.places),
                "mark": page.mark, "masked": page.masked, "also": (!page.also.is_empty()).then(|| further_lists(job, page)),
                "source_time": page.source_time.and_then(|time| jiff::Timestamp::try_from(time).ok()),
            })
        };
        let mut warnings = Warnings::default();
        pages.iter().for_each(|whole| warnings.merge(whole.page.warnings.clone()));
        let arguments: Arguments = &[&run, &records, &Value::from_iter(pages.iter().map(describe)), &json!(warnings)];
        self.call_once(with_seconds!("intake.apply_pages($1, $2, $3, $4)"), arguments).await
    }

    pub async fn apply_page(
        &self,
        job: &Job,
        token: &str,
        page: &Page,
        from: i64,
        case: Option<&[String]>,
    ) -> Result<Applied> {
        let also = further_lists(job, page);
        let [last, at_total] = [Step::End, Step::AtTotal].map(|step| page.step == step && case.is_none());
        let (checkpoint, variables) =
            (Some(&page.checkpoint).filter(|it| case.is_none() && !it.is_null()), json!(page.variables));
        let (records, total) = (page.records.as_seen(), page.total.map(|total| total as i64));
        let (warnings, masked) = (json!(page.warnings), page.masked as i64);
        let sql = with_seconds!(
            "intake.apply_page($1, $2, $3, $4, $5, $6, $7, $8, $9, delete_later => true, doubts => $10, masked => $11, \
                from_record => $12, corrections => $13, source_time => $14, edition => $15, envelope => $16, \
                places => $17, replies => $18, page_zero => $19, mark => $20)"
        );
        let arguments: Arguments = &[
            &token,
            &records,
            &checkpoint,
            &last,
            &variables,
            &also,
            &case,
            &total,
            &at_total,
            &warnings,
            &masked,
            &from,
            &(!page.corrections.is_empty()).then(|| json!(page.corrections)),
            &page.source_time,
            &page.edition,
            &(!page.outline.is_empty()).then(|| json!(page.outline)),
            &(!page.places.is_empty()).then(|| json!(page.places)),
            &page.replies,
            &page.is_page_zero,
            &page.mark,
        ];
        self.call_once(sql, arguments).await
    }

    pub async fn delete_batch(&self, token: &str) -> Result<Applied> {
        self.call_once(with_seconds!("intake.delete_batch($1)"), &[&token]).await
    }

    pub async fn complete_partition(&self, token: &str) -> Result<()> {
        self.call("SELECT intake.complete_partition($1)", &[&token]).await
    }

    pub async fn complete_unchanged(&self, token: &str, edition: Option<&str>) -> Result<()> {
        self.call("SELECT intake.complete_unchanged($1, $2)", &[&token, &edition]).await
    }

    /// Says whether that has tripped the run's breaker.
    pub async fn fail_partition(&self, run: i64, token: &str, failure: &Failure) -> Result<bool> {
        let sql = "SELECT intake.complete_partition($1)
                   WHERE intake.record_failure($1, $2, $3, $4, $5, $6, $7, $8)";
        let Failure { kind, detail, status, link, request, place, starts_over } = failure;
        let arguments: Arguments =
            &[&token, &word(kind), detail, starts_over, &status.map(i32::from), link, request, place];
        let breaker: Arguments = &[&run];
        let tripped = self.call("SELECT to_jsonb(intake.breaker_has_tripped($1))", breaker);
        let (recorded, tripped) = join(self.call::<()>(sql, arguments), tripped).await;
        recorded.and(tripped)
    }

    pub async fn followup_is_due(&self, run: i64) -> Result<bool> {
        self.call("SELECT to_jsonb(intake.followup_is_due($1))", &[&run]).await
    }

    pub async fn start_followup(&self, run: i64) -> Result<bool> {
        self.call("SELECT to_jsonb(intake.start_followup($1))", &[&run]).await
    }

    pub async fn followup_is_in_the_way(&self, run: i64) -> Result<bool> {
        self.call("SELECT to_jsonb(intake.followup_is_in_the_way($1))", &[&run]).await
    }

    /// The user's own statement, outside any transaction so that it may commit or vacuum.
    pub async fn run_followup(&self, statement: &str, stop: &Stop) -> Result<()> {
        let _lent = self.lent.lock().await;
        let result = self.cancellable(stop, self.session.run(statement)).await;
        // This fails in a transaction that it has left aborted, and a late cancel may hit it too.
        let ended = self.session.run("BEGIN; COMMIT").await;
        if ended.is_err() {
            self.session.run("ROLLBACK").await?;
        }
        result.and(ended)
    }

    pub async fn finish_followup(&self, run: i64, error: Option<&str>) -> Result<()> {
        self.call("SELECT intake.finish_followup($1, $2)", &[&run, &error.map(scrub)]).await
    }

    /// Gives the run's row of `intake.runs`, with those of `intake.run_tables` if the job has children.
    pub async fn finish_run(&self, job: &Job, run: i64, ending: Option<(Outcome, &str)>) -> Result<Value> {
        let (outcome, reason) = ending.map(|(outcome, reason)| (word(outcome), scrub(reason))).unzip();
        let arguments: Arguments = &[&run, &outcome, &reason];
        let row = self.call::<Value>("SELECT to_json(r) FROM intake.finish_run($1, $2, $3) r", arguments);
        let tables = async {
            let sql =
                "SELECT to_json(ARRAY(SELECT t FROM intake.run_tables t WHERE run = $1 ORDER BY name NULLS FIRST))";
            if job.children.is_empty() { Ok(json!([])) } else { self.call(sql, &[&run]).await }
        };
        let (mut row, tables) = try_join(row, tables).await?;
        row["tables"] = tables;
        Ok(row)
    }

    pub async fn record_probe(
        &self,
        run: Option<i64>,
        endpoint: &str,
        latency: Duration,
        problem: Option<&str>,
        settings: &Value,
    ) -> Result<Verdict> {
        let (endpoint, seconds, problem) = (scrub(endpoint), latency.as_secs_f64(), problem.map(scrub));
        let Some(run) = run else {
            let sql = with_seconds!("intake.judge_probe($1, make_interval(secs => $2), $3, $4)");
            return self.call(sql, &[&endpoint, &seconds, &problem, settings]).await;
        };
        let sql = with_seconds!("intake.record_probe($1, $2, make_interval(secs => $3), $4, $5)");
        self.call(sql, &[&run, &endpoint, &seconds, &problem, settings]).await
    }
}

/// The argument `also`: a JSON object, which has each list as the source spelled it.
fn further_lists(job: &Job, page: &Page) -> String {
    let spell = |(also, list): (&Also, &Records)| format!("{}:{}", json!(also.name()), list.as_seen());
    format!("{{{}}}", job.also.iter().zip(&page.also).map(spell).collect::<Vec<_>>().join(","))
}
