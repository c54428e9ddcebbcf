//! One HTTP exchange, redirects included, within a time and a size.

pub mod codings;
mod gate;
mod links;
mod outgoing;
mod retry_after;
pub mod trace;
mod trust;

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Context;
use futures_util::TryFutureExt;
use hyper_util::client::proxy::matcher::Matcher;
use native_tls::TlsConnector;
use readers::files::spool::{Download, Spool};
use readers::files::unpack::Limits;
use reqwest::header::{self, AsHeaderName, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Proxy, StatusCode, redirect};
use tokio::time::Instant;
use url::Url;

use self::gate::LARGE;
pub use self::gate::{Gate, Turn};
pub use self::outgoing::{Outgoing, is_harmless, url_digest};
pub use self::trust::{Trust, prepare_tls};
use crate::base::urls::check_proxy;
use crate::source::{Failure, Kind};

const MOST_REDIRECTS: usize = 10;
pub const POSTED_AGAIN: &str =
    "; a redirect had the POST sent again, so if it leads to a result write request.redirect_to_get = true";

pub struct Response {
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The request was a POST, and a 301 or 302 had it sent again.
    pub was_posted_again: bool,
    /// Held by a large reply, and keeps other large replies waiting.
    pub turn: Option<Turn>,
    /// The temporary file that has the body, if the request asked for one. `body` is then only its start.
    pub download: Option<Download>,
    /// From sending the request to the head of its reply.
    waited: Duration,
}

impl Response {
    fn new(request: &Outgoing, mut head: reqwest::Response, body: Vec<u8>) -> Self {
        let (url, headers) = (request.url.clone(), std::mem::take(head.headers_mut()));
        Self { url, status: head.status(), headers, ..Self::ok(body) }
    }

    pub fn ok(body: Vec<u8>) -> Self {
        let url = "http://127.0.0.1".parse().unwrap();
        let (headers, was_posted_again, turn, download, waited) = Default::default();
        Self { url, status: StatusCode::OK, headers, body, was_posted_again, turn, download, waited }
    }

    fn size(&self) -> u64 {
        self.download.as_ref().map_or(self.body.len() as u64, |download| download.size)
    }

    /// When the request was sent, on the source's clock.
    pub fn source_time(&self) -> Option<std::time::SystemTime> {
        let age =
            Duration::from_secs(self.header(header::AGE).and_then(|age| age.parse::<u32>().ok()).unwrap_or(0).into());
        httpdate::parse_http_date(self.header(header::DATE)?).ok()?.checked_sub(self.waited + age)
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// A URL for a message, without its query or user.
pub fn describe(url: &Url) -> String {
    if url.scheme() == "file" {
        return percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into();
    }
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub struct Http {
    own: Client,
    /// Cookies are kept by host, not by origin, so other origins get a client with none.
    foreign: std::sync::OnceLock<Client>,
    proxy: Option<String>,
    trust: Trust,
}

/// `proxy`: `None` follows the environment, and an empty one goes direct.
fn client(proxy: Option<&str>, tls: TlsConnector, has_cookies: bool) -> anyhow::Result<Client> {
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("pg-intake/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .cookie_store(has_cookies);
    let builder = match proxy {
        None => builder,
        Some("") => builder.no_proxy(),
        Some(url) => builder.proxy(Proxy::all(url).map_err(reqwest::Error::without_url).context("invalid proxy URL")?),
    };
    Ok(builder.build()?)
}

/// Refuses a request that the environment would send through a proxy which the client cannot use.
fn check_proxy_variables(url: &Url) -> Result<(), Failure> {
    let variable = |name: String| {
        let mut spellings = [name.to_uppercase(), name].into_iter();
        spellings.find_map(|name| Some((std::env::var(&name).ok().filter(|value| !value.is_empty())?, name)))
    };
    let Some((proxy, name)) = variable(format!("{}_proxy", url.scheme())).or_else(|| variable("all_proxy".into()))
    else {
        return Ok(());
    };
    let is_exempt = || {
        let matcher = Matcher::builder().all("http://proxy").no(variable("no_proxy".into()).unwrap_or_default().0);
        url.as_str().parse().is_ok_and(|url| matcher.build().intercept(&url).is_none())
    };
    match check_proxy(&proxy) {
        Err(problem) if !is_exempt() => Err(Failure::new(Kind::Request, format!("{name}: {problem}"))),
        _ => Ok(()),
    }
}

fn broken(request: &Outgoing, error: reqwest::Error) -> Failure {
    let kind = match error {
        _ if error.is_builder() => Kind::Request,
        _ if error.is_timeout() => Kind::Timeout,
        _ => Kind::Network,
    };
    Failure::new(kind, format!("{}: {:#}", describe(&request.url), anyhow::Error::from(error.without_url())))
}

async fn in_time<T>(
    request: &Outgoing,
    deadline: Instant,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout_at(deadline, exchange).await.unwrap_or_else(|_| {
        let (place, timeout) = (describe(&request.url), humantime::format_duration(request.timeout));
        Err(Failure::new(Kind::Timeout, format!("{place} did not answer within {timeout}")))
    })
}

/// A file may be of any size, so the timeout is for each wait.
async fn download(request: &Outgoing, mut response: reqwest::Response, limits: &Limits) -> Result<Response, Failure> {
    let failure = |error| Failure::new(Kind::Reply, format!("{}: {error}", describe(&request.url)));
    let mut spool =
        Spool::new(codings::named(response.headers()), response.content_length(), limits.clone()).map_err(failure)?;
    let mut next = async || {
        let chunk = response.chunk().map_err(|error| broken(request, error));
        in_time(request, Instant::now() + request.timeout, chunk).await
    };
    while let Some(chunk) = next().await? {
        spool.write(&chunk).map_err(failure)?;
    }
    let (download, start) = spool.finish().map_err(failure)?;
    Ok(Response { download: Some(download), ..Response::new(request, response, start) })
}

impl Http {
    pub fn new(proxy: Option<String>) -> anyhow::Result<Self> {
        Self::trusting(Trust::default(), proxy)
    }

    pub fn trusting(trust: Trust, proxy: Option<String>) -> anyhow::Result<Self> {
        Ok(Self {
            own: client(proxy.as_deref(), trust.connector(true)?, true)?,
            foreign: Default::default(),
            proxy,
            trust,
        })
    }

    /// Follows no redirect, which would drop the body. The status is the answer, so the reply's body is
    /// only as much of its start as arrives soon.
    pub async fn post(&self, request: &Outgoing) -> Result<Response, Failure> {
        let deadline = Instant::now() + request.timeout;
        let (mut response, mut body) = (in_time(request, deadline, self.begin(request)).await?, Vec::new());
        let read = async {
            while body.len() < 1 << 16
                && let Ok(Some(chunk)) = response.chunk().await
            {
                body.extend_from_slice(&chunk);
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), read).await;
        Ok(Response::new(request, response, body))
    }

    pub async fn send(&self, mut request: Outgoing, max_size: usize) -> Result<Response, Failure> {
        request.headers.entry(header::ACCEPT_ENCODING).or_insert(HeaderValue::from_static(readers::codings::ACCEPTED));
        let (mut was_posted_again, mut deadline) = (false, Instant::now() + request.timeout);
        for _ in 0..=MOST_REDIRECTS {
            let (started, response) = (Instant::now(), self.exchange(&request, max_size, &mut deadline).await);
            trace::exchange(&request, &response, started.elapsed());
            let response = response?;
            let status = response.status.as_u16();
            let location = response.headers.get(header::LOCATION).filter(|_| matches!(status, 300..=303 | 307 | 308));
            let Some(location) = location else { return Ok(Response { was_posted_again, ..response }) };
            request.url = (request.url.join(&String::from_utf8_lossy(location.as_bytes())))
                .map_err(|error| Failure::new(Kind::Http, format!("a redirect has an invalid location: {error}")))?;
            // A 301 or a 302 may mean a new address as well as a form's result, and a GET would lose the body's filter.
            let is_unclear = status < 303 && request.method == Method::POST;
            was_posted_again |= is_unclear && !request.redirects_to_get;
            if status == 303 || is_unclear && request.redirects_to_get {
                (request.method, request.body) = (Method::GET, None);
                request.headers.remove(header::CONTENT_TYPE);
            }
        }
        let (place, advice) = (describe(&request.url), if was_posted_again { POSTED_AGAIN } else { "" });
        Err(Failure::new(Kind::Http, format!("more than {MOST_REDIRECTS} redirects, last to {place}{advice}")))
    }

    async fn begin(&self, request: &Outgoing) -> Result<reqwest::Response, Failure> {
        let place = describe(&request.url);
        if self.proxy.is_none() {
            check_proxy_variables(&request.url)?;
        }
        let (mut client, mut headers) = (&self.own, request.headers.clone());
        if request.url.origin() != request.origin {
            if request.has_secret() {
                let mend = "write that address in request.url, or a value that is no secret in place of its ${NAME}";
                let reason = format!("refused to follow to {place}, since a secret would go to another origin; {mend}");
                return Err(Failure::new(Kind::Request, reason));
            }
            let harmless = request.headers.iter().filter(|(name, value)| is_harmless(name, value));
            headers = harmless.map(|(name, value)| (name.clone(), value.clone())).collect();
            let foreign = || self::client(self.proxy.as_deref(), self.trust.connector(false)?, false);
            client = self.foreign.get_or_init(|| foreign().expect("built once already"));
        }
        if let Some((validators, _)) = request.validators.as_ref().filter(|(_, of)| *of == url_digest(&request.url)) {
            headers.extend(validators.clone());
        }
        let mut builder = client.request(request.method.clone(), request.url.clone()).headers(headers);
        if let Some(body) = &request.body {
            builder = builder.body(body.clone());
        }
        builder.send().await.map_err(|error| broken(request, error))
    }

    async fn exchange(&self, request: &Outgoing, max_size: usize, deadline: &mut Instant) -> Result<Response, Failure> {
        let too_large = || {
            let (place, limit) = (describe(&request.url), bytesize::ByteSize(max_size as u64));
            Failure::new(Kind::Reply, format!("the reply of {place} is larger than reply.max_size ({limit})"))
        };
        let started = Instant::now();
        let (mut response, mut turn) = (in_time(request, *deadline, self.begin(request)).await?, None);
        let waited = started.elapsed();
        if let Some(limits) = request.spools.as_ref().filter(|_| response.status() == StatusCode::OK) {
            return Ok(Response { waited, ..download(request, response, limits).await? });
        }
        let mut body = Vec::with_capacity(response.content_length().map_or(0, |length| max_size.min(length as usize)));
        while let Some(chunk) =
            in_time(request, *deadline, response.chunk().map_err(|error| broken(request, error))).await?
        {
            let length = body.len() + chunk.len();
            if length > max_size {
                return Err(too_large());
            } else if length > body.capacity() {
                body.reserve_exact((length * 2).min(max_size) - body.len());
            }
            body.extend_from_slice(&chunk);
            if let Some(gate) = request.gate.as_ref().filter(|_| length > LARGE && turn.is_none()) {
                turn = Some(gate.enter(deadline).await);
            }
        }
        // Most often it was cut short on its way, so another attempt may help.
        let undecodable = |error| {
            Failure::new(
                Kind::Network,
                format!("{}: its Content-Encoding cannot be undone: {error}", describe(&request.url)),
            )
        };
        let gate = request.gate.as_ref().filter(|_| turn.is_none() && max_size > LARGE);
        let mut decoded =
            codings::decode(response.headers_mut(), &body, gate.map_or(max_size, |_| LARGE)).map_err(undecodable)?;
        if let Some(gate) = gate.filter(|_| decoded.is_none()) {
            turn = Some(gate.enter(deadline).await);
            decoded = codings::decode(response.headers_mut(), &body, max_size).map_err(undecodable)?;
        }
        if let Cow::Owned(decoded) = decoded.ok_or_else(too_large)? {
            body = decoded;
        }
        Ok(Response { turn, waited, ..Response::new(request, response, body) })
    }
}
