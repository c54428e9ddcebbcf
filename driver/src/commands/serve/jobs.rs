//! Asks the database which jobs are due, and runs them.

use std::cell::{Cell, OnceCell, RefCell};
use std::convert::Infallible;
use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use config::job::Job;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout};

use super::Server;
use super::agenda::{Agenda, Errand};
use crate::base::exit::Exit;
use crate::commands::order;
use crate::commands::preparation::Ready;
use crate::commands::run::attempt::{Attempt, Occasion};
use crate::database::{Database, Pairs};

/// Not every refresh notifies.
const POLL: Duration = Duration::from_millis(250);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

pub struct Jobs<'a> {
    server: &'a Server<'a>,
    all: Vec<&'a Job>,
    is_defined: Vec<Cell<bool>>,
    has_collected: Vec<Cell<bool>>,
    most: usize,
    agenda: OnceCell<RefCell<Agenda>>,
    pairs: Pairs,
    has_looked: Notify,
    has_ended: Notify,
}

impl<'a> Jobs<'a> {
    pub fn new(server: &'a Server<'a>, most: NonZero<u8>) -> Self {
        let all = Vec::from_iter(server.loaded.config.jobs().filter(|job| !job.is_only_audited()));
        let (flags, most) = (vec![Cell::new(false); all.len()], most.get().into());
        let (agenda, pairs, has_looked, has_ended) = Default::default();
        Self {
            server,
            all,
            is_defined: flags.clone(),
            has_collected: flags,
            most,
            agenda,
            pairs,
            has_looked,
            has_ended,
        }
    }

    /// Goes on until its connection fails.
    pub async fn watch(&self) -> Result<Infallible> {
        let config = &self.server.loaded.config;
        let connect = async {
            let (database, _) = Database::connect_pair(config).await?;
            database.listen_for_refreshes().await?;
            if self.agenda.get().is_none() {
                let awaited = order::awaited(&self.all, &database).await;
                // It has passed over any error, and that may have been a lost connection.
                database.due_refreshes().await?;
                self.agenda
                    .get_or_init(|| Agenda::new(awaited, self.most, config.serve.every(), Instant::now()).into());
            }
            anyhow::Ok(database)
        };
        let database = timeout(GIVE_UP_AFTER, connect).await.context("the database does not answer")??;
        let agenda = self.agenda.get().expect("it is made above");
        self.pairs.close_idle();
        agenda.borrow_mut().forgive();
        loop {
            timeout(GIVE_UP_AFTER, self.look(&database, agenda)).await.context("the database does not answer")??;
            self.server.pulse.beat();
            self.has_looked.notify_one();
            let next = agenda.borrow().next_look().into_iter().fold(Instant::now() + POLL, Instant::min);
            tokio::select! {
                () = sleep_until(next.into()) => {}
                () = database.notified() => {}
                () = self.has_ended.notified() => {}
            }
        }
    }

    async fn look(&self, database: &Database, agenda: &RefCell<Agenda>) -> Result<()> {
        let jobs = agenda.borrow().to_look_at(Instant::now());
        if !jobs.is_empty() {
            let names = Vec::from_iter(jobs.iter().map(|&job| &*self.all[job].name));
            let waits = database.due_jobs(&names, self.server.loaded.config.serve.every()).await?;
            agenda.borrow_mut().note_waits(&jobs, &waits, Instant::now());
        }
        let due = database.due_refreshes().await?;
        agenda.borrow_mut().note_refreshes(|job| due.contains(&self.all[job].name));
        Ok(())
    }

    /// Goes on until the stop has ended every run.
    pub async fn dispatch(&self) {
        let (mut going_on, stop) = (FuturesUnordered::new(), self.server.stop);
        while stop.reason().is_none() {
            tokio::select! {
                () = self.has_looked.notified() => {
                    let Some(agenda) = self.agenda.get() else { continue };
                    while let Some((job, errand)) = agenda.borrow_mut().start(Instant::now()) {
                        going_on.push(async move {
                            let has_erred = self.attempt(job, errand).await.is_err();
                            agenda.borrow_mut().end(job, errand, has_erred, Instant::now());
                        });
                    }
                }
                Some(()) = going_on.next() => self.has_ended.notify_one(),
                _ = stop.requested() => {}
            }
        }
        going_on.count().await;
    }

    async fn attempt(&self, place: usize, errand: Errand) -> Result<Exit, Exit> {
        let (Server { loaded, stop, console, news, .. }, job) = (self.server, self.all[place]);
        let (config, is_refresh) = (&loaded.config, errand == Errand::Refresh);
        // A failure before the file was read may have been mended by it.
        let at_once = !is_refresh && !self.has_collected[place].replace(true);
        let occasion = Occasion::Served { every: config.serve.every(), is_refresh, at_once };
        let attempt = Attempt { config, occasion, pairs: &self.pairs, signal: stop, console: *console };
        let exit = async {
            if !is_refresh || !self.is_defined[place].get() {
                let pair = attempt.connect(job).await?;
                let mut ready = Ready::in_environment(config, vec![job]);
                ready.define(config, &pair.main, stop).await;
                ready.record_failures(&pair.main).await;
                self.pairs.put_back(pair);
                self.is_defined[place].set(!ready.jobs.is_empty());
                ready.jobs.first().ok_or(ready.exit)?;
            }
            attempt.run(job).await
        };
        let exit = exit.await;
        if !is_refresh || exit != Ok(Exit::Completed) {
            news.notify_one();
        }
        exit
    }
}
