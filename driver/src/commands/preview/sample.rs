//! The first pages of a job's first partition.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::Result;
use config::Config;
use config::job::Job;
use config::reply::Class;
use config::template::Variables;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use replies::Page;
use replies::paging::Step;
use replies::reply::Reply;
use replies::suggestions::Guess;
use replies::{Failure, Kind};
use secrets::Mask;
use serde_json::Value;
use tokio::time::Instant;

use crate::database::Database;
use crate::source::ledger::{Demand, Grant, Ledger, Permission, Refusal, TakenToken};
use crate::source::pages::Pages;
use crate::source::{Fetcher, Halt};

const FURTHER_FILES: usize = 3;

pub struct Sample {
    /// The first page, with the records of the later ones appended.
    pub page: Page,
    pub pages: u16,
    /// The first page's fingerprint.
    pub first: u64,
    pub total: Option<u64>,
    /// Those of the columns, and those of the partition that the request uses.
    pub variables: Variables,
    pub mask: Mask,
    /// Why a later page was not read.
    pub failure: Option<String>,
    /// Why the last page may not be the last.
    objection: Option<String>,
}

impl Sample {
    pub fn bears_out(&self, guess: &Guess) -> bool {
        (!guess.must_turn_page || self.is_sound()) && guess.first.is_none_or(|first| first == self.first)
    }

    fn is_sound(&self) -> bool {
        self.failure.is_none() && self.objection.is_none() && !matches!(self.page.step, Step::Broken(_))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let broken = if let Step::Broken(problem) = &self.page.step { Some(problem) } else { None };
        let failure =
            self.failure.iter().map(|failure| format!("page {} could not be read: {failure}", self.pages + 1));
        let masked =
            (self.page.masked > 0).then(|| format!("{} credential(s) are masked in the records", self.page.masked));
        let remarks = self.objection.iter().chain(self.page.places.raised()).chain(self.page.warnings.raised());
        broken.into_iter().chain(remarks).cloned().chain(failure).chain(masked)
    }
}

/// Keeps to the source's rate by itself, since asking the database for request slots would write to it.
pub struct Sampler<'a> {
    database: &'a Database,
    /// The variables of the first few partitions.
    partitions: RefCell<Vec<Variables>>,
    spacing: Duration,
    next_request_at: Cell<Instant>,
}

impl Ledger for Sampler<'_> {
    fn request_slots<'a>(&'a self, _: &'a str, _: &'a str, _: Demand) -> LocalBoxFuture<'a, Result<Permission>> {
        async {
            tokio::time::sleep_until(self.next_request_at.get()).await;
            self.next_request_at.set(Instant::now() + self.spacing);
            Ok(Permission::Now(Grant::ONE))
        }
        .boxed_local()
    }

    fn record_refusal<'a>(&'a self, _: &'a str, refusal: Refusal) -> LocalBoxFuture<'a, Result<Permission>> {
        async { Ok(Permission::Denied(refusal.detail)) }.boxed_local()
    }

    /// A new refresh token is the one thing that a preview writes, since getting it spends the old one.
    fn take_token<'a>(&'a self, source: &'a str, key_id: &'a str) -> LocalBoxFuture<'a, Result<Box<dyn TakenToken>>> {
        self.database.take_token(source, key_id)
    }
}

impl<'a> Sampler<'a> {
    pub async fn new(config: &Config, job: &Job, database: &'a Database, partitions: Vec<Variables>) -> Result<Self> {
        let spacing = database.spacing(config.source(job)).await;
        let spacing = spacing.map_err(|error| error.blame(|message| config.refused_source(job, message)))?;
        Ok(Self { database, partitions: partitions.into(), spacing, next_request_at: Instant::now().into() })
    }

    /// Leaves a partition that has no records for the next. False if there is none.
    pub fn pass_over_partition(&mut self) -> bool {
        let partitions = self.partitions.get_mut();
        partitions.drain(..usize::from(partitions.len() > 1)).count() > 0
    }

    /// Adds the start of the next few files, since a key must hold for all of them. A file that fails is left for the run.
    pub async fn add_files(&self, config: &Config, job: &Job, sample: &mut Sample) -> Result<(), Halt> {
        let tells_files_apart = job.column_templates().any(|template| template.variables().next().is_some());
        if !job.reads_files() || !job.before.is_empty() || tells_files_apart {
            return Ok(());
        }
        let fetcher = Fetcher::new(config, job, self, self.database.shapes(job).await?).map_err(Halt::Fatal)?;
        let partitions = self.partitions.borrow().clone();
        for partition in partitions.iter().skip(1).take(FURTHER_FILES) {
            if let Ok(page) = Pages::start(job, &fetcher, partition.clone()).next().await {
                sample.page.records.append(&page.records);
                sample.pages += 1;
            }
        }
        Ok(())
    }

    /// `inspect` sees the first reply, even one that the job cannot make a page of.
    pub async fn read<T: Default>(
        &self,
        config: &Config,
        job: &Job,
        most_pages: u16,
        inspect: impl FnOnce(&Job, &Reply) -> T,
    ) -> Result<(Result<Sample, Failure>, T), Halt> {
        let fetcher = Fetcher::new(config, job, self, self.database.shapes(job).await?).map_err(Halt::Fatal)?;
        let mut pages = Pages::start(job, &fetcher, self.partitions.borrow()[0].clone());
        // Each suggestion is tried on the same export.
        let keep = async |kept: Value| {
            let kept =
                kept.as_object().into_iter().flatten().map(|(name, value)| (format!("before.{name}"), value.clone()));
            self.partitions.borrow_mut()[0].extend(kept);
            Ok(())
        };
        pages.prepare(keep).await?;
        pages.resume(None, None).await?;
        let (page, seen) = match pages.fetch().await? {
            Some((Class::Verify, reply)) => return Err(Failure::new(Kind::Reply, reply.describe()).into()),
            Some((class, reply)) => {
                let seen = if class == Class::Ok { inspect(job, &reply) } else { T::default() };
                (pages.reader.read(class, &reply), seen)
            }
            None => (Ok(pages.next().await?), T::default()),
        };
        let mut page = match page {
            Ok(page) => page,
            Err(failure) => return Ok((Err(failure), seen)),
        };
        let (first, mut count, mut failure) = (page.records.fingerprint(), 1, None);
        // A program comes to its streams one after another.
        let awaits_stream = |page: &Page| job.reply.format().is_protocol() && page.lists().any(|list| list.count == 0);
        while page.step == Step::More && (count < most_pages || awaits_stream(&page)) && failure.is_none() {
            let next = pages
                .next()
                .await
                .map(|next| if count < most_pages { next } else { next.with_only_what_lacks_in(&page) });
            match next.and_then(|next| Ok(page.append(next, usize::MAX)?)) {
                Ok(()) => count = count.saturating_add(1),
                Err(Halt::Failed(Failure { detail, .. }) | Halt::Refused(detail)) => failure = Some(detail),
                Err(halt) => return Err(halt),
            }
        }
        let used =
            pages.reader.partition.clone().into_iter().filter(|(name, _)| job.variables().any(|used| used == name));
        let (variables, total) = (used.chain(page.variables.clone()).collect(), pages.reader.pager.progress().1);
        let objection = page.objection(job, count.into());
        Ok((
            Ok(Sample {
                objection,
                page,
                pages: count,
                first,
                total,
                variables,
                mask: fetcher.mask().clone(),
                failure,
            }),
            seen,
        ))
    }
}
