//! One HTTP exchange, redirects included, within a time and a size.

pub mod codings;
mod links;
mod outgoing;
mod patience;
mod room;

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use futures_util::TryFutureExt;
use hyper_util::client::proxy::matcher::Matcher;
use native_tls::TlsConnector;
use reqwest::header::{self, AsHeaderName, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Proxy, StatusCode, redirect};
use tokio::time::Instant;
use url::Url;

pub use self::outgoing::Outgoing;
use self::room::LARGE;
pub use self::room::{Room, Turn};
use crate::base::secrets;
use crate::base::urls::check_proxy;
use crate::source::{Failure, Kind};

const MOST_REDIRECTS: usize = 10;

/// Reading the system's certificates takes a tenth of a second or more, so the clients share them.
static TLS: LazyLock<native_tls::Result<TlsConnector>> =
    LazyLock::new(|| TlsConnector::builder().request_alpns(&["h2", "http/1.1"]).build());

/// Reads the certificates while the caller waits for something else.
pub fn prepare_tls() {
    tokio::task::spawn_blocking(|| LazyLock::force(&TLS));
}

pub struct Response {
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The request was a POST, and a 301 made it a GET.
    pub has_lost_body: bool,
    /// Of a large reply.
    pub turn: Option<Turn>,
}

impl Response {
    fn new(request: &Outgoing, mut head: reqwest::Response, body: Vec<u8>) -> Self {
        let (url, headers) = (request.url.clone(), std::mem::take(head.headers_mut()));
        Self { url, status: head.status(), headers, body, has_lost_body: false, turn: None }
    }

    #[cfg(test)]
    pub fn ok(body: Vec<u8>) -> Self {
        let url = "http://127.0.0.1".parse().unwrap();
        Self { url, status: StatusCode::OK, headers: HeaderMap::new(), body, has_lost_body: false, turn: None }
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// A URL for a message, without its query or user.
pub fn describe(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub struct Http {
    own: Client,
    /// Cookies are kept by host, not by origin, so other origins get a client with none.
    foreign: std::cell::OnceCell<Client>,
    proxy: Option<String>,
}

/// `proxy`: `None` follows the environment, and an empty one goes direct.
fn client(proxy: Option<&str>, has_cookies: bool) -> anyhow::Result<Client> {
    let builder = Client::builder()
        .tls_backend_preconfigured(TLS.as_ref()?.clone())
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

impl Http {
    pub fn new(proxy: Option<String>) -> anyhow::Result<Self> {
        Ok(Self { own: client(proxy.as_deref(), true)?, foreign: Default::default(), proxy })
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
        request.headers.entry(header::ACCEPT_ENCODING).or_insert(HeaderValue::from_static(codings::ACCEPTED));
        let (mut has_lost_body, mut deadline) = (false, Instant::now() + request.timeout);
        for _ in 0..=MOST_REDIRECTS {
            let response = self.exchange(&request, max_size, &mut deadline).await?;
            let status = response.status.as_u16();
            let location = response.headers.get(header::LOCATION).filter(|_| matches!(status, 300..=303 | 307 | 308));
            let Some(location) = location else { return Ok(Response { has_lost_body, ..response }) };
            request.url = (request.url.join(&String::from_utf8_lossy(location.as_bytes())))
                .map_err(|error| Failure::new(Kind::Http, format!("a redirect has an invalid location: {error}")))?;
            // RFC 9110 lets a 301 or a 302 change only a POST, and sites rely on that to show a form's result.
            if status == 303 || status < 303 && request.method == Method::POST {
                has_lost_body |= status == 301 && request.body.is_some();
                (request.method, request.body) = (Method::GET, None);
                request.headers.remove(header::CONTENT_TYPE);
            }
        }
        Err(Failure::new(
            Kind::Http,
            format!("more than {MOST_REDIRECTS} redirects, last to {}", describe(&request.url)),
        ))
    }

    async fn begin(&self, request: &Outgoing) -> Result<reqwest::Response, Failure> {
        let place = describe(&request.url);
        if self.proxy.is_none() {
            check_proxy_variables(&request.url)?;
        }
        let (mut client, mut headers) = (&self.own, request.headers.clone());
        if request.url.origin() != request.origin {
            if secrets::holds_credential(request.url.as_str())
                || request.body.as_deref().is_some_and(secrets::holds_credential)
            {
                let reason = format!("refused to follow to {place}, since a credential would go to another origin");
                return Err(Failure::new(Kind::Request, reason));
            }
            let harmless = [
                header::ACCEPT,
                header::ACCEPT_ENCODING,
                header::ACCEPT_LANGUAGE,
                header::CONNECTION,
                header::CONTENT_TYPE,
                header::USER_AGENT,
            ];
            headers = harmless.into_iter().filter_map(|name| Some((name.clone(), headers.remove(name)?))).collect();
            client =
                self.foreign.get_or_init(|| self::client(self.proxy.as_deref(), false).expect("built once already"));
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
        let (mut response, mut turn) = (in_time(request, *deadline, self.begin(request)).await?, None);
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
            if let Some(room) = request.room.as_ref().filter(|_| length > LARGE && turn.is_none()) {
                turn = Some(room.enter(deadline).await);
            }
        }
        // Most often it was cut short on its way, so another attempt may help.
        let undecodable = |error| {
            Failure::new(
                Kind::Network,
                format!("{}: its Content-Encoding cannot be undone: {error}", describe(&request.url)),
            )
        };
        let room = request.room.as_ref().filter(|_| turn.is_none() && max_size > LARGE);
        let mut decoded =
            codings::decode(response.headers_mut(), &body, room.map_or(max_size, |_| LARGE)).map_err(undecodable)?;
        if let Some(room) = room.filter(|_| decoded.is_none()) {
            turn = Some(room.enter(deadline).await);
            decoded = codings::decode(response.headers_mut(), &body, max_size).map_err(undecodable)?;
        }
        if let Cow::Owned(decoded) = decoded.ok_or_else(too_large)? {
            body = decoded;
        }
        Ok(Response { turn, ..Response::new(request, response, body) })
    }
}
