//! The first pages of a job's first partition.

use std::cell::RefCell;

use anyhow::Result;
use config::Config;
use config::amendment::Amendment;
use config::job::Job;
use config::reply::Class;
use config::template::Variables;
use replies::Page;
use replies::paging::Step;
use replies::reply::Reply;
use replies::suggestions::{Guess, Suggestions};
use replies::{Failure, Kind};
use secrets::Mask;
use serde_json::Value;

use crate::base::exit::Deferred;
use crate::database::Database;
use crate::source::ledger::Ledger;
use crate::source::pages::Pages;
use crate::source::{Fetcher, Halt};

/// One page says too little of types and keys.
pub const PAGES_TO_PROPOSE: u16 = 3;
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
    fn bears_out(&self, guess: &Guess) -> bool {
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

pub struct Sampler<'a> {
    database: &'a Database,
    ledger: &'a dyn Ledger,
    /// The variables of the first few partitions.
    partitions: RefCell<Vec<Variables>>,
}

impl<'a> Sampler<'a> {
    pub async fn new(config: &Config, job: &Job, database: &'a Database, ledger: &'a dyn Ledger) -> Result<Self, Halt> {
        let partitions = database.first_partitions(config, job).await.map_err(Halt::Fatal)?;
        if partitions.is_empty() {
            return Err(Halt::Fatal(anyhow::anyhow!("the job has no partition yet")));
        }
        Ok(Self { database, ledger, partitions: partitions.into() })
    }

    /// Like `read`, in the first partition that has records.
    pub async fn find_records<T: Default>(
        &self,
        config: &Config,
        job: &Job,
        most_pages: u16,
        inspect: impl Fn(&Job, &Reply) -> T,
    ) -> Result<(Result<Sample, Failure>, T), Halt> {
        loop {
            let (sample, seen) = self.read(config, job, most_pages, &inspect).await?;
            if sample.as_ref().is_ok_and(|it| it.page.records.count == 0) && self.partitions.borrow().len() > 1 {
                self.partitions.borrow_mut().remove(0);
            } else {
                return Ok((sample, seen));
            }
        }
    }

    /// The first of the suggestions under which the source can be read.
    pub async fn try_out(
        &self,
        config: &Config,
        job: &Job,
        suggestions: &Suggestions,
        pages: u16,
    ) -> Result<Option<(Amendment, Sample)>, Halt> {
        for guess in suggestions.guesses() {
            let Ok(config) = config.amended(&job.name, &guess.amendment) else { continue };
            let job = config.job(&job.name).expect("just amended");
            let pages = if guess.must_turn_page { pages.max(2) } else { pages };
            match self.read(&config, job, pages, |_, _| ()).await {
                Ok((Ok(sample), ())) if sample.bears_out(&guess) => return Ok(Some((guess.amendment, sample))),
                Ok(_) | Err(Halt::Failed(_)) => {}
                Err(halt) => return Err(halt),
            }
        }
        Ok(None)
    }

    /// Adds the start of the next few files, since a key must hold for all of them. A file that fails is left for the run.
    pub async fn add_files(&self, config: &Config, job: &Job, sample: &mut Sample) -> Result<(), Halt> {
        let tells_files_apart = job.column_templates().any(|template| template.variables().next().is_some());
        if !job.reads_files() || !job.before.is_empty() || tells_files_apart {
            return Ok(());
        }
        let fetcher = Fetcher::new(config, job, self.ledger, self.database.shapes(job).await?).map_err(Halt::Fatal)?;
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
        let fetcher = Fetcher::new(config, job, self.ledger, self.database.shapes(job).await?).map_err(Halt::Fatal)?;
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

/// For a command that has no run in which to record it.
pub fn as_error(halt: Halt) -> anyhow::Error {
    match halt {
        Halt::Failed(failure) => anyhow::anyhow!(failure.detail),
        Halt::Fatal(error) => error,
        Halt::Stopped => Deferred("it was stopped".into()).into(),
        Halt::Refused(reason) => Deferred(reason).into(),
    }
}
