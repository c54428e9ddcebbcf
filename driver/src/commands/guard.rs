//! Probes the service, and passes on the database's verdict.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::base::stop::Stop;
use crate::config::guard::Guard;
use crate::config::reply;
use crate::config::template::Variables;
use crate::database::{Action, Database, Error, Result};
use crate::source::Failure;
use crate::source::http::{Http, Outgoing, Response};
use crate::source::reply::charset;

type Timed = (std::result::Result<Response, Failure>, Duration);

/// Asks one endpoint on a thread of its own, so that the time which the driver spends on a page is not the service's.
struct Stopwatch(mpsc::UnboundedSender<oneshot::Sender<Timed>>);

impl Stopwatch {
    fn start(http: Http, request: Outgoing) -> anyhow::Result<Self> {
        let (orders, mut waiting) = mpsc::unbounded_channel::<oneshot::Sender<Timed>>();
        let serve = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("the driver could start its own").block_on(async {
                while let Some(answer) = waiting.recv().await {
                    let started = Instant::now();
                    let response = http.send(request.clone(), reply::DEFAULT_MAX_SIZE).await;
                    let _ = answer.send((response, started.elapsed()));
                }
            })
        };
        std::thread::Builder::new().spawn(serve)?;
        Ok(Self(orders))
    }

    async fn time(&self) -> Timed {
        let (answer, timed) = oneshot::channel();
        let _ = self.0.send(answer);
        timed.await.expect("the thread lives as long as its orders")
    }
}

pub struct Prober<'a> {
    guard: &'a Guard,
    database: &'a Database,
    /// An audit has none.
    run: Option<i64>,
    stop: &'a Stop,
    /// With its own connections and cookies for each of the guard's probes.
    targets: Vec<Stopwatch>,
}

impl<'a> Prober<'a> {
    pub fn new(guard: &'a Guard, database: &'a Database, run: Option<i64>, stop: &'a Stop) -> anyhow::Result<Self> {
        let probes = guard.probes.iter();
        let targets =
            probes.map(|probe| Stopwatch::start(Http::new(None)?, Outgoing::new(&probe.request(), &Variables::new())?));
        Ok(Self { guard, database, run, stop, targets: targets.collect::<anyhow::Result<_>>()? })
    }

    pub async fn preflight(&self) -> Result<()> {
        try_join_all((0..self.targets.len()).map(|index| self.probe(index))).await.map(drop)
    }

    /// Each endpoint keeps its own time, so that a slow one does not delay the news of another.
    pub async fn watch(&self) -> Error {
        let repeat = async |index| -> Result<()> {
            loop {
                tokio::time::sleep(self.guard.every()).await;
                self.probe(index).await?;
            }
        };
        match try_join_all((0..self.targets.len()).map(&repeat)).await {
            Ok(_) => std::future::pending().await,
            Err(error) => error,
        }
    }

    async fn probe(&self, index: usize) -> Result<()> {
        let guard = self.guard;
        let (probe, (response, latency)) = (&guard.probes[index], self.targets[index].time().await);
        // The body is not quoted: behind a login, it is the service's data.
        let problem = match response {
            Err(failure) => Some(failure.detail),
            Ok(response) if !response.status.is_success() => {
                Some(format!("it answered HTTP {}", response.status.as_u16()))
            }
            Ok(response) => probe
                .contains
                .as_ref()
                .filter(|text| !charset::says(&response, text))
                .map(|text| format!("its reply lacks \"{text}\"")),
        };
        let settings =
            json!({"limit": humantime::format_duration(probe.limit()).to_string(), "failures": guard.failures});
        let verdict = self
            .database
            .record_probe(self.run, &guard.endpoint(index), latency, problem.as_deref(), &settings)
            .await?;
        if verdict.action == Action::Stop {
            self.stop.request(verdict.reason());
        }
        Ok(())
    }
}
