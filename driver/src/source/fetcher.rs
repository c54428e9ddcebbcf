//! Asks a source for one reply: within its limits, with its credentials, and again if that may help.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::StatusCode;
use tokio::sync::OnceCell;

use super::auth::Credentials;
use super::ledger::{Ledger, Permission, Refusal};
use super::{Failure, Halt, Kind};
use crate::base::secrets;
use crate::base::stop::backoff;
use crate::config::Config;
use crate::config::job::Job;
use crate::config::reply::{self, Class};
use crate::config::request::Request;
use crate::config::source::Source;
use crate::config::template::Place;
use crate::source::http::{Http, Outgoing};
use crate::source::reply::Reply;

pub struct Fetcher<'a> {
    /// `None` keeps no account, for a preview.
    ledger: Option<&'a dyn Ledger>,
    name: String,
    source: &'a Source,
    http: Http,
    credentials: Credentials<'a>,
    warmed_up: OnceCell<()>,
    refusal: std::cell::OnceCell<String>,
}

impl<'a> Fetcher<'a> {
    pub fn new(config: &'a Config, job: &'a Job, ledger: Option<&'a dyn Ledger>) -> Result<Self> {
        let source = config.source(job);
        let http = source.proxy.as_ref().map(|proxy| proxy.expand(Place::Url)).transpose().and_then(Http::new);
        Ok(Self {
            ledger,
            name: job.source_name(),
            source,
            http: http.map_err(|error| config.refused_source(job, &format!("{error:#}")))?,
            credentials: Credentials::new(job.request.auth.as_ref().or(source.auth.as_ref())),
            warmed_up: OnceCell::new(),
            refusal: Default::default(),
        })
    }

    /// Why the source takes no more requests in this run.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.get().map(String::as_str)
    }

    fn refuse(&self, reason: String) -> Halt {
        Halt::Refused(self.refusal.get_or_init(|| reason).clone())
    }

    async fn take_slot(&self, path: &str) -> Result<(), Halt> {
        loop {
            if let Some(reason) = self.refusal() {
                return Err(Halt::Refused(reason.into()));
            }
            let Some(ledger) = self.ledger else { return Ok(()) };
            match ledger.request_slot(&self.name, path).await.map_err(Halt::Fatal)? {
                Permission::Now => return Ok(()),
                Permission::After(wait) => tokio::time::sleep(wait).await,
                Permission::Denied(reason) => return Err(self.refuse(reason)),
            }
        }
    }

    async fn exchange(&self, mut outgoing: Outgoing, config: &'a reply::Reply) -> Result<Reply<'a>, Halt> {
        self.credentials.add(&self.http, &mut outgoing).await?;
        self.take_slot(&secrets::scrub(outgoing.url.path())).await?;
        Ok(Reply::new(config, self.http.send(outgoing, config.max_size()).await?))
    }

    /// Gets the cookies that a site hands out on its first page.
    async fn warm_up(&self, before: &Outgoing, config: &'a reply::Reply) -> Result<(), Halt> {
        let Some(url) = &self.source.warm_up else { return Ok(()) };
        let url = url.expand(Place::Url).and_then(|url| before.url.join(&url).context("warm_up is not a valid URL"));
        let mut outgoing =
            Outgoing { origin: before.origin.clone(), ..Outgoing::get(url.map_err(Failure::from)?, before.timeout) };
        outgoing.headers = before.headers.clone();
        outgoing.headers.remove(reqwest::header::CONTENT_TYPE);
        let reply = self.exchange(outgoing, config).await?;
        if let Some(class @ (Class::Quota | Class::Blocked)) = reply.ruled_class() {
            self.note_refusal(class, &reply).await?;
        }
        let kind = if reply.response.status.is_server_error() { Kind::Network } else { Kind::Http };
        reply.response.status.is_success().then_some(()).ok_or_else(|| Failure::new(kind, reply.describe()).into())
    }

    /// Returns how long to wait, if the source may be asked again in this run.
    async fn note_refusal(&self, class: Class, reply: &Reply<'_>) -> Result<Duration, Halt> {
        let (path, retry_after) = (secrets::scrub(reply.response.url.path()), reply.response.retry_after());
        let detail = secrets::scrub(&reply.describe());
        let Some(ledger) = self.ledger else { return Err(self.refuse(detail)) };
        let refusal = Refusal { class, path, retry_after, detail };
        match ledger.record_refusal(&self.name, refusal).await.map_err(Halt::Fatal)? {
            Permission::Now => Ok(Duration::ZERO),
            Permission::After(wait) => Ok(wait),
            Permission::Denied(reason) => Err(self.refuse(reason)),
        }
    }

    /// Gives a reply that is `ok`, `empty`, `absent` or to be verified, as `classify` sees it.
    pub async fn fetch(
        &self,
        request: &Request,
        outgoing: &Outgoing,
        config: &'a reply::Reply,
        classify: impl Fn(&Reply) -> Class,
    ) -> Result<(Class, Reply<'a>), Halt> {
        let (mut retries, mut has_renewed) = (0, false);
        loop {
            let attempt = async {
                self.warmed_up.get_or_try_init(|| self.warm_up(outgoing, config)).await?;
                self.exchange(outgoing.clone(), config).await
            };
            let mut wait = backoff(request.backoff.map_or(Duration::from_millis(500), |first| first.0), retries.into());
            let failure = match attempt.await {
                Ok(reply)
                    if reply.response.status == StatusCode::UNAUTHORIZED
                        && !has_renewed
                        && self.credentials.renew().await =>
                {
                    has_renewed = true;
                    continue;
                }
                Ok(reply) => {
                    let class = classify(&reply);
                    let kind = if reply.response.status.is_success() { Kind::Reply } else { Kind::Http };
                    let failure = || Failure::new(kind, reply.describe()).with_status(reply.response.status);
                    match class {
                        Class::Ok | Class::Empty | Class::Absent | Class::Verify => return Ok((class, reply)),
                        Class::Fail => return Err(failure().into()),
                        Class::Retry if reply.response.retry_after().is_none() => {}
                        Class::Retry | Class::Quota | Class::Blocked => {
                            wait = wait.max(self.note_refusal(class, &reply).await?)
                        }
                    }
                    failure()
                }
                Err(Halt::Failed(failure)) if matches!(failure.kind, Kind::Network | Kind::Timeout) => failure,
                Err(halt) => return Err(halt),
            };
            if retries >= request.retries.unwrap_or(3) {
                return Err(failure.into());
            }
            retries += 1;
            tokio::time::sleep(wait).await;
        }
    }
}
