//! One request for each case, corrections, and retirement.

use std::cell::OnceCell;
use std::rc::Rc;

use config::reply::Class;
use config::template::Variables;
use futures_util::{StreamExt, stream};
use replies::Page;
use replies::paging::Step;
use replies::{Failure, Kind};

use super::Run;
use super::partition::Unwritten;
use super::places::Place;
use super::turns::Taker;
use crate::database::{Action, Answer, Claim, ClaimedPage, OwedCase, Verdict};
use crate::source::Halt;
use crate::source::http::Outgoing;
use crate::source::pages::Pages;

impl Run<'_> {
    pub(super) async fn collect_cases(&self, claim: &Rc<Claim>) -> Result<(), Unwritten> {
        // Once it is set, no further case is begun. Those that have been are seen through.
        let ending = OnceCell::new();
        while ending.get().is_none() {
            let cases = self.main.owed_cases(&claim.token()).await?;
            if cases.is_empty() {
                break;
            }
            let placed = stream::iter(cases.iter().enumerate()).then(async |case| (case, self.next_place().await));
            let begun = placed.take_while(|_| std::future::ready(ending.get().is_none()));
            let (ending, count) = (&ending, cases.len() as u64);
            let settle = |((done, case), mut place)| async move {
                self.progress.show(&claim.partition, (done as u64, Some(count)));
                match self.settle_case(claim, case, &mut place).await {
                    Ok(action) if action != Action::Skip => {}
                    other => drop(ending.set(other)),
                }
            };
            begun.for_each_concurrent(None, settle).await;
        }
        ending.into_inner().transpose()?;
        Ok(self.main.complete_partition(&claim.token()).await?)
    }

    async fn settle_case(
        &self,
        claim: &Rc<Claim>,
        case: &OwedCase,
        place: &mut Place<'_>,
    ) -> Result<Action, Unwritten> {
        match self.ask(claim, case, place).await {
            Err(Unwritten::Halted(Halt::Failed(failure))) => {
                self.answer(claim, case, Answer::Failed, &failure.detail).await
            }
            action => action,
        }
    }

    async fn ask(&self, claim: &Rc<Claim>, case: &OwedCase, place: &mut Place<'_>) -> Result<Action, Unwritten> {
        let variables: Variables = claim.variables.clone().into_iter().chain(case.variables.clone()).collect();
        if let Some(name) =
            self.job.variables().find(|name| name.starts_with("case.") && !variables.contains_key(*name))
        {
            let problem = format!("{{{name}}} is not a column of the case key, the group or the due date");
            return Err(Halt::Fatal(self.config.refused(self.job, &problem).into()).into());
        }
        let mut pages = Pages::start(self.job, &self.fetcher, variables.clone());
        let mut page = self.fetch(&mut pages).await?;
        match page.class {
            Class::Absent => return self.answer(claim, case, Answer::Absent, "").await,
            Class::Verify => {
                return match self.answer(claim, case, Answer::Error, &page.description).await? {
                    Action::Verify => {
                        self.answer(claim, case, self.verify(&page, &variables).await?, &page.description).await
                    }
                    action => Ok(action),
                };
            }
            _ => {}
        }
        while page.step == Step::More {
            page.append(self.fetch(&mut pages).await?, self.job.reply.max_size())?;
        }
        if let Step::Broken(problem) = &page.step {
            return Err(Failure::new(Kind::Paging, problem).into());
        }
        self.write_whole(ClaimedPage { claim: claim.clone(), case: Some(case.case_key.clone()), page }, place).await?;
        Ok(Action::Continue)
    }

    /// Asks the second endpoint whether the case exists.
    async fn verify(&self, failed: &Page, variables: &Variables) -> Result<Answer, Halt> {
        let Some(verify) = &self.job.verify else { return Ok(Answer::Failed) };
        let mut outgoing = Outgoing::new(&verify.request, variables).map_err(Failure::from)?;
        if outgoing.origin != Pages::start(self.job, &self.fetcher, variables.clone()).outgoing()?.origin {
            outgoing.headers = outgoing.harmless_headers(&verify.own_headers);
            outgoing.is_anonymous = verify.request.auth.is_none();
        }
        let fetched = self.fetcher.fetch(&verify.request, &outgoing, &verify.reply, |reply| reply.case_class());
        let (class, reply) = self.stop.unless(fetched).await.ok_or(Halt::Stopped)??;
        match class {
            Class::Absent => Ok(Answer::Absent),
            Class::Ok if reply.records(&verify.reply.list(), false)?.count > 0 => Ok(Answer::Alive),
            _ => Err(Failure::new(
                Kind::Reply,
                format!("{}; and to verify it, {}", failed.description, reply.describe()),
            )
            .into()),
        }
    }

    async fn answer(&self, claim: &Claim, case: &OwedCase, answer: Answer, detail: &str) -> Result<Action, Unwritten> {
        let record = async || self.main.record_case(&claim.token(), &case.case_key, answer, detail).await;
        // Waits until no page is being written, since writing one changes the claim's token.
        let between_pages = async || {
            let _writing = self.turns.writing.lock().await;
            record().await
        };
        loop {
            let verdict: Verdict = match answer {
                Answer::Absent => self.in_turn(Taker::Driver, &record).await?,
                Answer::Error => between_pages().await?,
                Answer::Alive | Answer::Failed => self.after_earlier_pages(between_pages()).await?,
            };
            match verdict.action {
                Action::Wait => {}
                Action::Stale => return Err(Unwritten::Stale),
                Action::Stop => self.stop.request(verdict.reason()),
                action => return Ok(action),
            }
        }
    }

    /// False if a stop came first.
    pub(super) async fn retire(&self) -> anyhow::Result<bool> {
        if self.job.cases.is_none() {
            return Ok(true);
        }
        match self.in_turn(Taker::Driver, || self.main.retire_overdue(&self.job.name)).await {
            Err(Halt::Failed(failure)) => anyhow::bail!("could not retire overdue cases: {}", failure.detail),
            Err(Halt::Fatal(error)) => Err(error),
            result => Ok(result.is_ok()),
        }
    }
}
