//! `pg-intake serve`: `run`, `check` and `relay`, each when it is due, for as long as the process lives.

mod agenda;
mod jobs;
mod listener;
mod loaded;
mod pulse;

use std::num::NonZero;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use config::BadConfig;
use futures_util::future::{join4, try_join};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use self::jobs::Jobs;
use self::loaded::Loaded;
use self::pulse::Pulse;
use super::{check, relay};
use crate::base::console::{Console, warn};
use crate::base::exit::Exit;
use crate::base::stop::{Stop, backoff};
use crate::database::Database;
use crate::source::auth::Session;

#[derive(clap::Args)]
pub struct Options {
    /// How many jobs run at once [default: serve.jobs, or 4]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<u8>>,
}

pub async fn command(path: &Path, options: &Options, console: Console) -> Result<Exit> {
    console.keep_log();
    let (mut hangups, signal, pulse) = (signal(SignalKind::hangup())?, Stop::default(), Pulse::default());
    let work = async {
        let mut next = Some(Loaded::read(path, None).await?);
        while let Some(loaded) = next {
            let stop = Stop::default();
            let read_again = async {
                loop {
                    hangups.recv().await;
                    match Loaded::read(path, Some(&loaded)).await {
                        Ok(next) => return next,
                        Err(error) => warn(&format!("error: {error:#}; the file stays in force as it was")),
                    }
                }
            };
            // A run must not go on with its old request under its job's new definition.
            let end = async {
                let next = signal.unless(read_again).await;
                stop.request(signal.reason().unwrap_or("the file was read again"));
                Ok(next)
            };
            let server = Server { loaded: &loaded, pulse: &pulse, stop: &stop, news: Notify::new(), console };
            next = try_join(server.serve(options), end).await?.1.filter(|_| signal.reason().is_none());
            Session::forget_all();
        }
        Ok(Exit::Completed)
    };
    signal.on_signal(work).await
}

/// Serves one reading of the file.
struct Server<'a> {
    loaded: &'a Loaded,
    pulse: &'a Pulse,
    stop: &'a Stop,
    /// Something has happened that may have begun or ended an alert.
    news: Notify,
    console: Console,
}

impl Server<'_> {
    async fn serve(&self, options: &Options) -> Result<()> {
        let Loaded { config, url, socket } = self.loaded;
        let _listening = socket.as_ref().map(|socket| listener::start(socket, url, self.pulse)).transpose()?;
        let (jobs, checks, sinks) = (config.jobs().count(), config.checks.len(), config.relay.len());
        let address = socket.as_ref().map(|socket| socket.local_addr()).transpose()?;
        let address = address.map_or(String::new(), |address| format!(", at http://{address}/"));
        warn(&format!("serving {jobs} job(s), {checks} check(s) and {sinks} sink(s){address}"));

        let jobs = Jobs::new(self, options.jobs.unwrap_or(config.serve.jobs()));
        let relay = async {
            if sinks > 0 {
                self.persist("relay", async || relay::deliver(config, &[], self.stop).await).await;
            }
        };
        let check = async {
            if checks > 0 {
                self.persist("checks", async || self.check().await).await;
            }
        };
        let announce = self.persist("alerts", async || self.stop.unless(self.announce()).await.unwrap_or(Ok(())));
        let work = async { Ok(join4(jobs.dispatch(), relay, check, announce).await) };
        try_join(self.watch(&jobs), work).await.map(drop)
    }

    /// Does `work` until it ends well, with a growing wait after each failure.
    async fn persist(&self, what: &str, work: impl AsyncFn() -> Result<()>) {
        let mut failures = 0;
        while self.stop.unless(self.pulse.connected()).await.is_some() {
            let began = Instant::now();
            let Err(error) = work().await else { return };
            warn(&format!("error: {what}: {error:#}"));
            failures = if began.elapsed() > Duration::from_mins(1) { 0 } else { failures + 1 };
            self.stop.sleep(backoff(Duration::from_millis(500), failures)).await;
        }
    }

    /// Keeps asking the database what is due. Only a way of connecting that has never worked, and cannot, is an error.
    async fn watch(&self, jobs: &Jobs<'_>) -> Result<()> {
        let (mut failures, mut said) = (0, String::new());
        while let Some(Err(error)) = self.stop.unless(jobs.watch()).await {
            if error.is::<BadConfig>() && !self.pulse.has_ever_beaten() {
                return Err(error);
            } else if self.pulse.disconnect() {
                (failures, said) = (0, String::new());
            }
            let problem = format!("warning: {error:#}; connecting again");
            if std::mem::replace(&mut said, problem) != said {
                warn(&said);
            }
            failures = (failures + 1).min(5);
            self.stop.sleep(backoff(Duration::from_millis(50), failures)).await;
        }
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        let (config, every) = (&self.loaded.config, self.loaded.config.serve.every());
        let round = async || {
            let plan = check::Plan::make(config, &[], self.stop).await?;
            let wait = plan.due_in(every).await?;
            if wait.is_zero() {
                let sites = plan.carry_out(config, self.stop).await?;
                self.console.show(&serde_json::json!({"sites": sites}), || format!("sites: {}", check::tally(&sites)));
                self.news.notify_one();
            }
            anyhow::Ok(wait)
        };
        while let Some(wait) = self.stop.unless(round()).await {
            self.stop.sleep(wait?).await;
        }
        Ok(())
    }

    /// The alerts of many jobs take a while to find, so the pauses grow with that.
    async fn announce(&self) -> Result<()> {
        let database = Database::connect(&self.loaded.config).await?;
        loop {
            let began = Instant::now();
            database.announce_alerts().await?;
            let took = began.elapsed();
            tokio::time::sleep((took * 20).min(Duration::from_mins(1))).await;
            let pause = (took * 400).clamp(Duration::from_secs(1), Duration::from_mins(10));
            let _ = tokio::time::timeout(pause, self.news.notified()).await;
        }
    }
}
