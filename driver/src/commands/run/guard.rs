//! Probes the service, and passes on the database's verdict.

use std::time::Instant;

use futures_util::future::try_join_all;
use serde_json::json;

use super::Run;
use crate::config::reply;
use crate::config::template::Variables;
use crate::database::{Action, Error, Result};
use crate::source::http::{Http, Outgoing};
use crate::source::reply::charset;

pub struct Prober<'a> {
    run: &'a Run<'a>,
    /// With its own connections and cookies for each of the guard's probes.
    targets: Vec<(Http, Outgoing)>,
}

impl<'a> Prober<'a> {
    pub(super) fn new(run: &'a Run<'a>) -> anyhow::Result<Self> {
        let probes = run.config.guard.probes.iter();
        let targets = probes.map(|probe| Ok((Http::new(None)?, Outgoing::new(&probe.request(), &Variables::new())?)));
        Ok(Self { run, targets: targets.collect::<anyhow::Result<_>>()? })
    }

    pub async fn preflight(&self) -> Result<()> {
        try_join_all((0..self.targets.len()).map(|index| self.probe(index))).await.map(drop)
    }

    /// Each endpoint keeps its own time, so that a slow one does not delay the news of another.
    pub async fn watch(&self) -> Error {
        let repeat = async |index| -> Result<()> {
            loop {
                tokio::time::sleep(self.run.config.guard.every()).await;
                self.probe(index).await?;
            }
        };
        match try_join_all((0..self.targets.len()).map(&repeat)).await {
            Ok(_) => std::future::pending().await,
            Err(error) => error,
        }
    }

    async fn probe(&self, index: usize) -> Result<()> {
        let (guard, (http, request), anything) =
            (&self.run.config.guard, &self.targets[index], reply::Reply::default());
        let (probe, started) = (&guard.probes[index], Instant::now());
        let response = http.send(request.clone(), anything.max_size()).await;
        let latency = started.elapsed();
        // The body is not quoted: behind a login, it is the service's data.
        let problem = match response {
            Err(failure) => Some(failure.detail),
            Ok(response) if !response.status.is_success() => {
                Some(format!("it answered HTTP {}", response.status.as_u16()))
            }
            Ok(response) => probe
                .contains
                .as_ref()
                .filter(|text| !charset::decode(&anything, &response).text.contains(*text))
                .map(|text| format!("its reply lacks \"{text}\"")),
        };
        let settings =
            json!({"limit": humantime::format_duration(probe.limit()).to_string(), "failures": guard.failures});
        let verdict = self
            .run
            .side
            .record_probe(self.run.id, &guard.endpoint(index), latency, problem.as_deref(), &settings)
            .await?;
        if verdict.action == Action::Stop {
            self.run.stop.request(verdict.reason());
        }
        Ok(())
    }
}
