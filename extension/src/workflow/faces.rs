//! The SQL functions by which a collector moves a pass on. Each reads its arguments, and words the answer.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::apply::{self, Done};
use super::page::{self, End, MOST_PAGES, Page};
use super::{corrections, ending, parts};
use crate::base::access::Level;
use crate::base::clock;
use crate::base::verdict::Verdict;
use crate::jobs::claims::{Claim, Reservation, Token};
use crate::jobs::keys::round;
use crate::jobs::ledger::Ledger;
use crate::jobs::passes::pass::{Edition, Holder, Phase, State};
use crate::jobs::passes::step::{Evidence, Failure, Occasion, Rules};
use crate::jobs::replace::deleting::{self, Amount};
use crate::jobs::replace::weighing::{self, WholeList};
use crate::jobs::run::Run;
use crate::jobs::warnings::Warning;
use crate::jobs::writing::Purpose;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::clock::Moment;
use crate::pg::convert::{JsonText, Jsonb, TEXT_GROWTH};
use crate::pg::error::{Error, Result};
use crate::pg::types::Type;
use crate::pg::{Value, reserve, routine};

sql_function!("intake_apply_page", apply_page);
sql_function!("intake_apply_pages", apply_pages);
sql_function!("intake_delete_batch", delete_batch);
sql_function!("intake_complete_partition", complete_partition);
sql_function!("intake_complete_unchanged", complete_unchanged);
sql_function!("intake_record_failure", record_failure);
sql_function!("intake_keep_values", keep_values);
sql_function!("intake_start_over", start_over);
sql_function!("intake_note_outside", note_outside);
sql_function!("intake_forget_run", forget_run);

/// Hands `work` the claim of the argument `token`, as the ledger's first. `None` if the token is stale.
fn with_claim<T>(call: &Call, work: impl FnOnce(Ledger) -> Result<T>) -> Result<Option<T>> {
    Level::Operator.admit(call, || Ledger::of_token(Token::parse(call.text("token"))?, work))
}

/// Reads `doubts` or `places`.
fn by_subject(argument: &str, given: Option<serde_json::Value>) -> Result<Vec<Warning>> {
    let serde_json::Value::Object(members) = given.unwrap_or(serde_json::json!({})) else {
        return Err(Error::invalid(format!("{argument} must be a JSON object"))
            .hint(r#"For example: {"total": "the reply has no total", "title": null}"#));
    };
    let text = |it: serde_json::Value| it.as_str().map(String::from).or((!it.is_null()).then(|| it.to_string()));
    Ok(members.into_iter().map(|(subject, warning)| (subject, text(warning))).collect())
}

fn argument_by_subject(call: &Call, name: &str) -> Result<Vec<Warning>> {
    by_subject(name, call.get::<Option<Jsonb<_>>>(name).map(|given| given.0))
}

fn page_result(call: &Call, result: Option<(Verdict, Option<Done>)>) -> Answer<'_> {
    let (verdict, done) = result.unwrap_or((Verdict::Stale, None));
    let Some(Done { token, is_deleting, next_record, work, .. }) = done else {
        return verdict.answer(call, &[("applied", &false)]);
    };
    verdict.answer(
        call,
        &[
            ("applied", &true),
            ("token", &token),
            ("received", &work.counts.received()),
            ("inserted", &work.counts.inserted),
            ("updated", &work.counts.updated),
            ("unchanged", &work.counts.unchanged),
            ("duplicates", &work.counts.duplicates),
            ("rejected", &work.counts.rejected),
            ("deleted", &work.counts.deleted),
            ("batches", &work.counts.batches),
            ("timeouts", &work.counts.timeouts),
            ("unknown_fields", &work.unknown_fields),
            ("deleting", &is_deleting),
            ("next_record", &next_record),
            ("skipped", &work.counts.skipped),
            ("outdated", &work.counts.outdated),
        ],
    )
}

fn apply_page(call: &Call) -> Answer<'_> {
    let is = |name| call.get::<Option<bool>>(name) == Some(true);
    let result = with_claim(call, |mut ledger| {
        let mut page = Page {
            case_key: call.value("case_key").map(Value::spelled),
            lists: page::lists(call.required("records")?.str_in(&call.memory), call.text("also"))?,
            corrections: corrections::read(ledger.run, call.json("corrections"))?,
            variables: call.json("variables"),
            total: call.get("total"),
            envelope: call.json("envelope"),
            places: argument_by_subject(call, "places")?,
            replies: call.get("replies"),
            is_page_zero: is("page_zero"),
            source_time: call.get("source_time"),
            masked: call.get::<Option<_>>("masked").unwrap_or(0),
            checkpoint: call.get("checkpoint"),
            end: if is("last") {
                End::Last
            } else if is("at_total") {
                End::AtTotal
            } else {
                End::NotYet
            },
            edition: call.get("edition"),
            mark: call.get("mark"),
            deletes_later: is("delete_later"),
            ..Page::default()
        };
        page.validate(ledger.run)?;
        let (from, size) = (call.get::<Option<_>>("from_record"), call.get("part_size"));
        page.part = parts::choose(ledger.run, &page, from, size)?;
        ledger.warnings.add(argument_by_subject(call, "doubts")?);
        let watch = from.map(|_| parts::Watch::begin(ledger.run, &page));
        let (verdict, done) = apply::apply(ledger, std::slice::from_ref(&page), Purpose::OnePage)?;
        watch.into_iter().for_each(|watch| watch.succeed(done.as_ref().and_then(|done| done.next_record)));
        Ok((verdict, done))
    })?;
    page_result(call, result)
}

/// A member of the argument `pages`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Described {
    token: String,
    variables: Option<Box<RawValue>>,
    total: Option<i64>,
    envelope: Option<Box<RawValue>>,
    places: Option<serde_json::Value>,
    replies: Option<i32>,
    case_key: Option<Vec<serde_json::Value>>,
    masked: Option<i64>,
    also: Option<String>,
    mark: Option<String>,
    source_time: Option<String>,
    last: Option<bool>,
    checkpoint: Option<Box<RawValue>>,
}

impl Described {
    fn page<'a>(&'a self, call: &Call, claim: usize, records: &'a str) -> Result<Page<'a>> {
        let part = |part: &serde_json::Value| part.as_str().map_or_else(|| part.to_string(), String::from);
        let time = |text: &String| Type::new(&call.memory, pgrx::pg_sys::TIMESTAMPTZOID, -1).read(text).since_2000();
        Ok(Page {
            claim,
            case_key: self
                .case_key
                .as_ref()
                .map(|key| call.memory.texts(&Vec::from_iter(key.iter().map(part))).spelled()),
            lists: page::lists(records, self.also.as_deref())?,
            variables: self.variables.as_ref().map(|variables| variables.get().into()),
            total: self.total,
            envelope: self.envelope.as_ref().map(|envelope| envelope.get().into()),
            places: by_subject("places", self.places.clone())?,
            replies: self.replies,
            source_time: self.source_time.as_ref().map(time).map(Moment::from_2000),
            mark: self.mark.clone(),
            masked: self.masked.unwrap_or(0),
            end: if self.case_key.is_some() || self.last == Some(false) { End::NotYet } else { End::Last },
            checkpoint: self.checkpoint.as_ref().map(|checkpoint| JsonText(checkpoint.get().into())),
            ..Page::default()
        })
    }
}

fn apply_pages(call: &Call) -> Answer<'_> {
    Level::Operator.admit(call, || {
        let (run, records) = (Run::require(call.get("run")), call.value("records").map(|it| it.elements(&call.memory)));
        reserve::add(call.value("records").map_or(0, Value::size) * TEXT_GROWTH);
        let described = serde_json::from_str::<Vec<Described>>(&call.json("pages").unwrap_or_default()).ok();
        let fit = |(records, described): &(Vec<_>, Vec<_>)| records.len() == described.len() && (1..=MOST_PAGES).contains(&records.len());
        let (records, described) = records.zip(described).filter(fit).ok_or_else(|| {
            Error::invalid("pages must have an object for each of 1 to 1000 records").hint(
                r#"Give each its "token", and optionally "variables", "total", "envelope", "places", "replies", "also", "mark", "source_time", "case_key", "masked", "last" and "checkpoint"."#,
            )
        })?;
        let goes_on = |page: &Described| page.last == Some(false) && page.case_key.is_none();
        let is_one_list = described.iter().any(goes_on);
        if is_one_list && !described.iter().all(|page| goes_on(page) && page.token == described[0].token) {
            return Err(Error::invalid(r#"beside a page with "last": false, each must have that, and the same token"#)
                .hint("Give a list's last page to intake.apply_page."));
        }
        let tokens = described.iter().map(|page| Token::parse(Some(&page.token))).collect::<Result<Vec<_>>>()?;
        let (mut ledger, claims) = current_claims(&run, &tokens);
        ledger.warnings.add(argument_by_subject(call, "doubts")?);

        let (mut pages, mut repeats) = (Vec::new(), HashMap::<_, usize>::new());
        for (place, described) in described.iter().enumerate() {
            let Some((claim, records)) = claims[place].zip(records[place]) else { continue };
            let Ok(page) = described.page(call, claim, records.str_in(&call.memory)) else { continue };
            let pass = &ledger.claims[claim].pass;
            let may_be_read = pass.failures == 0 && run.settings().each_case.is_none();
            let fits = match page.case_key {
                Some(_) => pass.progress.phase == Phase::Asking,
                None if is_one_list => {
                    may_be_read && place == pages.len() && !pass.is_deleting() && run.settings().page_time.is_none()
                }
                None => may_be_read && pass.is_at_its_start(),
            };
            if fits && page.validate(&run).is_ok() {
                *repeats.entry((claim, page.case_key.clone())).or_default() += 1;
                pages.push((place, page));
            }
        }
        pages.retain(|(_, page)| is_one_list || repeats[&(page.claim, page.case_key.clone())] == 1);
        let (places, pages): (Vec<_>, Vec<_>) = pages.into_iter().unzip();
        let (verdict, done) = apply::apply(ledger, &pages, Purpose::Together)?;
        let applied = done.as_ref().map(|done| {
            let mut applied = vec![false; tokens.len()];
            done.applied.iter().for_each(|&page| applied[places[page]] = true);
            applied
        });
        let Done { work, token, applied: written, .. } = done.unwrap_or_default();
        let (counts, unmoved) = (work.counts, Some(described[0].token.clone()).filter(|_| claims[0].is_some()));
        let token = if written.is_empty() { unmoved } else { token }.filter(|_| is_one_list);
        verdict.answer(
            call,
            &[
                ("applied", &applied),
                ("received", &counts.received()),
                ("inserted", &counts.inserted),
                ("updated", &counts.updated),
                ("unchanged", &counts.unchanged),
                ("skipped", &counts.skipped),
                ("deleted", &counts.deleted),
                ("token", &token),
            ],
        )
    })
}

/// A ledger of the tokens' partitions, and for each token that is current for this run its place in that.
fn current_claims<'r>(run: &'r Run, tokens: &[Token]) -> (Ledger<'r>, Vec<Option<usize>>) {
    let claims = Claim::lock_free(tokens.iter().map(|token| token.partition).collect());
    let places: HashMap<_, _> = claims.iter().enumerate().map(|(place, claim)| (claim.pass.id, place)).collect();
    let (mut reserved, mut ledger) = (Reservation::holding(tokens, &claims), Ledger::new(run, claims));
    let current = |token: &Token| {
        let place = *places.get(&token.partition)?;
        if let Some((_, at)) = reserved.remove(&(token.partition, token.nonce)).filter(|it| it.0 == run.id) {
            ledger.claim_reserved(place, token.nonce, at);
        }
        (ledger.claims[place].pass.holder == Some(Holder { run: run.id, nonce: token.nonce })).then_some(place)
    };
    let places = tokens.iter().map(current).collect();
    (ledger, places)
}

fn delete_batch(call: &Call) -> Answer<'_> {
    let result = with_claim(call, |ledger| {
        let pass = &ledger.claims[0].pass;
        if !pass.is_deleting() {
            return Err(Error::untimely(format!("partition \"{}\" has nothing to delete", pass.name))
                .hint("Call intake.delete_batch only while a claim or a page says deleting."));
        }
        apply::in_turn(ledger, |ledger| {
            let mut lists = Vec::from_iter(WholeList::of_pass(ledger, 0));
            weighing::count_unlisted(ledger, &mut lists)?;
            match lists.pop() {
                Some(list) => drop(list.settle(ledger, false)?),
                None => deleting::delete_pending(ledger, 0, Amount::OneBatch)?,
            }
            Ok(Some(Done::default()))
        })
    })?;
    page_result(call, result)
}

fn complete_partition(call: &Call) -> Answer<'_> {
    let result = with_claim(call, |mut ledger| {
        ending::end_without_page(&mut ledger, 0)?;
        let has_failed = ledger.claims[0].pass.state == State::Failed;
        Ok(match ledger.store().0.completed {
            0 if has_failed => "failed",
            0 => "open",
            _ => "complete",
        })
    })?;
    call.answer(&result.unwrap_or("stale"))
}

fn complete_unchanged(call: &Call) -> Answer<'_> {
    let result = with_claim(call, |mut ledger| {
        let (pass, definition) = (&ledger.claims[0].pass, ledger.run.job.digest());
        let Some(stored) = pass.edition.clone().filter(|stored| stored.definition == definition && pass.failures == 0)
        else {
            return Err(Error::untimely(format!(
                "partition \"{}\" has no edition that it could be unchanged from",
                pass.name
            ))
            .hint("Read it, unless the claim has an edition and the source has that very one."));
        };
        let edition = call.get::<Option<_>>("edition").unwrap_or(stored.edition);
        page::require_short_edition(Some(&edition))?;
        ledger.step(0, Evidence::Unchanged(Edition { edition, definition }));
        ledger.store();
        Ok("complete")
    })?;
    call.answer(&result.unwrap_or("stale"))
}

fn record_failure(call: &Call) -> Answer<'_> {
    let result = with_claim(call, |mut ledger| {
        routine::run("_require_name", &[("argument", &"kind"), ("given", &call.text("kind"))]);
        let (kind, detail): (String, _) = (call.get("kind"), call.get("detail"));
        // Resuming would fail at the same place again.
        let restart = kind == "paging" || call.get::<Option<bool>>("restart") == Some(true);
        let (status, url, request, place) =
            (call.get("status"), call.get("url"), call.get("request"), call.get("place"));
        ledger.step(0, Evidence::Failed(Failure { kind, detail, restart, status, url, request, place }));
        ledger.store();
        Ok(())
    })?;
    Ok(Some(result.is_some().into()))
}

fn keep_values(call: &Call) -> Answer<'_> {
    let result = with_claim(call, |mut ledger| {
        let given =
            call.json("kept").filter(|given| given.len() <= 1 << 20).and_then(|it| serde_json::from_str(&it).ok());
        let values = given.filter(|_| ledger.run.settings().each_case.is_none()).ok_or_else(|| {
            Error::invalid("kept must be a JSON object of at most 1 MiB, for a job that does not ask case by case")
                .hint(r#"For example: {"id": "export-7"}"#)
        })?;
        ledger.step(0, Evidence::Kept(values));
        ledger.store();
        Ok(())
    })?;
    Ok(Some(result.is_some().into()))
}

fn start_over(call: &Call) -> Answer<'_> {
    let result = with_claim(call, |mut ledger| {
        ledger.step(0, Evidence::StartedOver);
        ledger.store();
        Ok(())
    })?;
    Ok(Some(result.is_some().into()))
}

fn forget_run(call: &Call) -> Answer<'_> {
    round::forget(call.get("run"));
    Ok(None)
}

/// See `intake._note_outside`.
fn note_outside(call: &Call) -> Answer<'_> {
    let evidence = match call.get("has_failed") {
        Some(has_failed) => Evidence::Reported { has_failed },
        None => Evidence::CasesOwed { ends_claim: false },
    };
    let mut claims = Claim::lock_free([call.get("partition_id")].into());
    claims[0].step(evidence, Vec::new(), Occasion { rules: &Rules::default(), now: clock::now()?, tick_at: None });
    Claim::save_all(claims);
    Ok(None)
}
