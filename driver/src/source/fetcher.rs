//! Asks a source for one reply: within its limits, with its credentials, and again if that may help.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use config::Config;
use config::job::Job;
use config::literals::Literals;
use config::reply::{self, Class};
use config::request::Request;
use config::source::Source;
use config::template::Place;
use readers::shapes::Shapes;
use replies::Response;
use replies::reply::Reply;
use replies::response::describe;
use replies::{Failure, Kind};
use secrets::Mask;
use tokio::sync::OnceCell;

use super::Halt;
use super::auth::{Asker, Credentials, Renewals, Serial, Session};
use super::ledger::{Ledger, Permission, Refusal};
use super::slots::Slots;
use crate::base::stop::backoff;
use crate::source::http::{Http, Outgoing, Trust};

pub struct Fetcher<'a> {
    ledger: &'a dyn Ledger,
    name: String,
    source: &'a Source,
    credentials: Credentials<'a>,
    /// The requests of `verify` and `before` that have an `auth` of their own.
    of_others: Vec<(&'a Request, Credentials<'a>)>,
    pub shapes: Shapes,
    /// Where the paths of the configuration begin.
    pub directory: &'a Path,
    slots: Slots,
    warmed_up: OnceCell<()>,
    refusal: std::cell::OnceCell<String>,
}

impl<'a> Fetcher<'a> {
    pub fn new(config: &'a Config, job: &'a Job, ledger: &'a dyn Ledger, shapes: Shapes) -> Result<Self> {
        Self::keeping_session(config, job, ledger, shapes, false)
    }

    /// Runs that come many times a second must not each connect anew, and ask for a token.
    pub fn keeping_session(
        config: &'a Config,
        job: &'a Job,
        ledger: &'a dyn Ledger,
        shapes: Shapes,
        keeps: bool,
    ) -> Result<Self> {
        let (source, keeper) = (config.source(job), keeps.then_some(&*job.name));
        let credentials = |auth| {
            let (session, mask) =
                (Session::of(&job.source_name(), keeper, auth, || Self::client(config, job))?, Mask::default());
            config.credentials(job).iter().for_each(|secret| mask.add(&secret.label, &secret.value));
            anyhow::Ok(Credentials::new(auth, mask, session))
        };
        let others = job.all_requests().filter(|other| other.auth.is_some() && !std::ptr::eq(*other, &job.request));
        Ok(Self {
            ledger,
            name: job.source_name(),
            source,
            credentials: credentials(job.request.auth.as_ref().or(source.auth.as_ref()))?,
            of_others: others.map(|other| Ok((other, credentials(other.auth.as_ref())?))).collect::<Result<_>>()?,
            directory: config.directory(),
            shapes,
            slots: Slots::default(),
            warmed_up: OnceCell::new(),
            refusal: Default::default(),
        })
    }

    fn client(config: &Config, job: &Job) -> Result<Http> {
        let source = config.source(job);
        let proxy = source.proxy.as_ref().map(|proxy| proxy.expand(Place::Url)).transpose();
        let http = proxy.and_then(|proxy| Http::trusting(Trust::of(source, config.directory())?, proxy));
        Ok(http.map_err(|error| config.refused_source(job, &format!("{error:#}")))?)
    }

    /// Adds the request, as it was sent, to a failure.
    pub fn blame(&self, halt: Halt, request: &Request, outgoing: &Outgoing) -> Halt {
        let Halt::Failed(failure) = halt else { return halt };
        let literals = Literals::of(request);
        let place = Some(literals.link(&outgoing.url));
        Halt::Failed(Failure {
            detail: literals.hide_in_text(&failure.detail),
            link: place.clone().filter(|_| outgoing.method == reqwest::Method::GET),
            place,
            request: Some(self.credentials_for(request).as_sent(outgoing).without(&literals).as_command()),
            ..failure
        })
    }

    fn credentials_for(&self, request: &Request) -> &Credentials<'a> {
        let own = self.of_others.iter().find(|(other, _)| std::ptr::eq(*other, request));
        own.map_or(&self.credentials, |(_, credentials)| credentials)
    }

    pub fn mask(&self) -> &Mask {
        &self.credentials.mask
    }

    /// Why the source takes no more requests in this run.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.get().map(String::as_str)
    }

    fn require_no_refusal(&self) -> Result<(), Halt> {
        self.refusal().map_or(Ok(()), |reason| Err(Halt::Refused(reason.into())))
    }

    fn refuse(&self, reason: String) -> Halt {
        Halt::Refused(self.refusal.get_or_init(|| reason).clone())
    }

    pub(super) async fn take_slot(&self, path: &str) -> Result<(), Halt> {
        self.require_no_refusal()?;
        match self.slots.take(self.ledger, &self.name, path).await.map_err(Halt::Fatal)? {
            Some(reason) => Err(self.refuse(reason)),
            None => self.require_no_refusal(),
        }
    }

    async fn exchange<'r>(
        &'r self,
        request: &Request,
        mut outgoing: Outgoing,
        config: &'r reply::Reply,
    ) -> Result<(Reply<'r>, Option<Serial>), Halt> {
        let (ask, credentials) = (Resender { fetcher: self, request }, self.credentials_for(request));
        // Credentials are added before the wait for a slot, so that no slot is spent without a token, and again after
        // it, since the token may have been replaced meanwhile.
        credentials.add(&mut outgoing, &ask).await?;
        self.take_slot(&secrets::scrub(outgoing.url.path())).await?;
        let serial = credentials.add(&mut outgoing, &ask).await?;
        Ok((
            Reply::new(config, &self.shapes, credentials.session.http.send(outgoing, config.max_size()).await?),
            serial,
        ))
    }

    /// Gets the cookies that a site hands out on its first page.
    async fn warm_up<'r>(&'r self, request: &Request, before: &Outgoing, config: &'r reply::Reply) -> Result<(), Halt> {
        let Some(url) = &self.source.warm_up else { return Ok(()) };
        let url = url.expand(Place::Url).and_then(|url| before.url.join(&url).context("warm_up is not a valid URL"));
        let mut outgoing =
            Outgoing { origin: before.origin.clone(), ..Outgoing::get(url.map_err(Failure::from)?, before.timeout) };
        (outgoing.headers, outgoing.is_anonymous) = (before.headers.clone(), before.is_anonymous);
        outgoing.headers.remove(reqwest::header::CONTENT_TYPE);
        let (reply, _) = self.exchange(request, outgoing, config).await?;
        let (class, is_success) = (reply.class(), reply.response.status.is_success());
        if matches!(class, Class::Quota | Class::Blocked) || class == Class::Retry && !is_success {
            self.note_refusal(class, &reply.response, &reply.describe()).await?;
        }
        let kind = if class == Class::Retry { Kind::Network } else { Kind::Http };
        is_success.then_some(()).ok_or_else(|| Failure::new(kind, reply.describe()).into())
    }

    /// Returns how long to wait, if the source may be asked again in this run.
    async fn note_refusal(&self, class: Class, response: &Response, detail: &str) -> Result<Duration, Halt> {
        let (path, retry_after) = (secrets::scrub(response.url.path()), response.asked_wait());
        if class == Class::Retry && retry_after.is_none() {
            return Ok(Duration::ZERO);
        }
        let refusal = Refusal { class, path, retry_after, detail: secrets::scrub(detail) };
        self.slots.forget();
        let permission = self.ledger.record_refusal(&self.name, refusal).await.map_err(Halt::Fatal)?;
        // Another request may have been granted slots while the refusal was being recorded.
        self.slots.forget();
        match permission {
            Permission::Now(_) => Ok(Duration::ZERO),
            Permission::After(wait) => Ok(wait),
            Permission::Denied(reason) => Err(self.refuse(reason)),
        }
    }

    /// Gives a reply that is `ok`, `empty`, `absent` or to be verified, as `classify` sees it.
    pub async fn fetch<'r>(
        &'r self,
        request: &Request,
        outgoing: &Outgoing,
        config: &'r reply::Reply,
        classify: impl Fn(&Reply) -> Class,
    ) -> Result<(Class, Reply<'r>), Halt> {
        let (mut retries, mut attempts, mut renewals) = (0, 0, Renewals::default());
        let credentials = self.credentials_for(request);
        loop {
            attempts += 1;
            let attempt = async {
                self.warmed_up.get_or_try_init(|| self.warm_up(request, outgoing, config)).await?;
                self.exchange(request, Outgoing { attempt: attempts, ..outgoing.clone() }, config).await
            };
            let mut wait = backoff(request.backoff(), retries.into());
            let failure = match attempt.await {
                Ok((reply, Some(serial)))
                    if (credentials.is_refused(&reply.response) || reply.ruled_class() == Some(Class::Login))
                        && credentials.renew(serial, &mut renewals).await =>
                {
                    continue;
                }
                Ok((reply, _)) => {
                    let class = classify(&reply);
                    let kind = if reply.response.status.is_success() { Kind::Reply } else { Kind::Http };
                    let failure = || Failure::new(kind, reply.describe()).with_status(reply.response.status);
                    match class {
                        Class::Ok | Class::Empty | Class::Absent | Class::Verify => return Ok((class, reply)),
                        Class::Fail => return Err(failure().into()),
                        Class::Login => return Err(Failure { kind: Kind::Auth, ..failure() }.into()),
                        Class::Retry if reply.response.status == 202 && outgoing.method == reqwest::Method::POST => {
                            let advice =
                                "to send it again would order the work again, so wait for its result with before";
                            return Err(Failure::new(kind, format!("{}; {advice}", reply.describe())).into());
                        }
                        Class::Retry | Class::Quota | Class::Blocked => {
                            wait = wait.max(self.note_refusal(class, &reply.response, &reply.describe()).await?)
                        }
                    }
                    failure()
                }
                Err(Halt::Failed(failure)) if matches!(failure.kind, Kind::Network | Kind::Timeout) => failure,
                Err(halt) => return Err(halt),
            };
            if retries >= request.retries() {
                return Err(failure.into());
            }
            retries += 1;
            tokio::time::sleep(wait).await;
        }
    }
}

struct Resender<'a> {
    fetcher: &'a Fetcher<'a>,
    request: &'a Request,
}

impl Asker for Resender<'_> {
    fn ledger(&self) -> (&dyn Ledger, &str) {
        (self.fetcher.ledger, &self.fetcher.name)
    }

    /// Every request of the job waits for this one, so the token's server is asked by one at a time.
    async fn is_worth_asking_again(&self, response: &Response, retries: u16) -> Result<bool, Halt> {
        let status = response.status.as_u16();
        if status != 429 && !(matches!(status, 403 | 503) && response.asked_wait().is_some()) {
            return Ok(false);
        }
        let detail = format!("{} gave no access token (HTTP {status})", describe(&response.url));
        let wait = self.fetcher.note_refusal(Class::Retry, response, &detail).await?;
        if retries >= self.request.retries() {
            return Err(self.fetcher.refuse(secrets::scrub(&detail)));
        }
        tokio::time::sleep(wait.max(backoff(self.request.backoff(), retries.into()))).await;
        Ok(true)
    }

    fn may_ask(&self) -> Result<(), Halt> {
        self.fetcher.require_no_refusal()
    }
}
