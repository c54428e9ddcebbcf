//! Probes the service, and passes on the database's verdict.

use std::sync::Arc;
use std::time::{Duration, Instant};

use config::guard::Guard;
use config::reply;
use config::template::Variables;
use futures_util::future::try_join_all;
use replies::reply::charset;
use serde_json::{Value, json};

use crate::base::stop::Stop;
use crate::base::worker;
use crate::database::{Action, Database, Error, Result};
use crate::source::http::{Http, Outgoing};

/// One of the guard's probes, with its own connections and cookies.
struct Endpoint {
    name: String,
    http: Http,
    request: Outgoing,
    contains: Option<String>,
    settings: Value,
}

/// Probes run on the worker thread, so that the time which the driver spends on a page does not count as latency.
#[derive(Clone)]
pub struct Prober {
    endpoints: Arc<[Endpoint]>,
    every: Duration,
    database: Database,
    /// An audit has none.
    run: Option<i64>,
    stop: Stop,
}

impl Prober {
    pub fn new(guard: &Guard, database: &Database, run: Option<i64>, stop: &Stop) -> anyhow::Result<Self> {
        let endpoints = guard.probes.iter().enumerate().map(|(index, probe)| {
            let limit = format!("{}ms", probe.limit().as_millis());
            anyhow::Ok(Endpoint {
                name: guard.endpoint(index),
                http: Http::new(None)?,
                request: Outgoing::new(&probe.request(), &Variables::new())?,
                contains: probe.contains.clone(),
                settings: json!({"limit": limit, "failures": guard.failures}),
            })
        });
        let endpoints = endpoints.collect::<anyhow::Result<_>>()?;
        Ok(Self { endpoints, every: guard.every(), database: database.clone(), run, stop: stop.clone() })
    }

    pub async fn preflight(&self) -> Result<()> {
        let own = self.clone();
        worker::run(async move { try_join_all(own.endpoints.iter().map(|it| own.probe(it))).await.map(drop) }).await
    }

    /// Each endpoint keeps its own time, so that a slow one does not delay the news of another.
    pub fn watch(&self) -> impl Future<Output = Error> + use<> {
        let own = self.clone();
        worker::run(async move {
            match try_join_all(own.endpoints.iter().map(|it| own.repeat(it))).await {
                Ok(_) => std::future::pending().await,
                Err(error) => error,
            }
        })
    }

    async fn repeat(&self, endpoint: &Endpoint) -> Result<()> {
        loop {
            tokio::time::sleep(self.every).await;
            self.probe(endpoint).await?;
        }
    }

    async fn probe(&self, endpoint: &Endpoint) -> Result<()> {
        endpoint.http.prepare(&endpoint.request).await;
        let started = Instant::now();
        let response = endpoint.http.send(endpoint.request.clone(), reply::DEFAULT_MAX_SIZE).await;
        let latency = started.elapsed();
        // The body is not quoted: behind a login, it is the service's data.
        let problem = match response {
            Err(failure) => Some(failure.detail),
            Ok(response) if !response.status.is_success() => {
                Some(format!("it answered HTTP {}", response.status.as_u16()))
            }
            Ok(response) => endpoint
                .contains
                .as_ref()
                .filter(|text| !charset::says(&response, text))
                .map(|text| format!("its reply lacks \"{text}\"")),
        };
        let verdict = self
            .database
            .record_probe(self.run, &endpoint.name, latency, problem.as_deref(), &endpoint.settings)
            .await?;
        if verdict.action == Action::Stop {
            self.stop.request(verdict.reason());
        }
        Ok(())
    }
}
