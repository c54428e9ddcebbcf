//! One HTTP exchange, redirects included, within a time and a size.

mod clients;
mod gate;
mod outgoing;
pub mod trace;
mod trust;

use std::borrow::Cow;
use std::time::Duration;

use futures_util::TryFutureExt;
use jiff::SignedDuration;
use readers::files::spool::Spool;
use readers::files::unpack::Limits;
use replies::headers::codings;
use replies::response::{POSTED_AGAIN, Response, describe};
use replies::{Failure, Kind};
use reqwest::header::{self, HeaderValue};
use reqwest::{Method, StatusCode};
use tokio::time::Instant;

use self::clients::Clients;
pub use self::gate::Gate;
use self::gate::LARGE;
pub use self::outgoing::{Outgoing, url_digest};
pub use self::trust::Trust;

const MOST_REDIRECTS: usize = 10;

fn answered(request: &Outgoing, mut head: reqwest::Response, body: Vec<u8>) -> Response {
    let (url, headers) = (request.url.clone(), std::mem::take(head.headers_mut()));
    Response { url, status: head.status(), headers, ..Response::ok(body) }
}

pub struct Http(Clients);

fn broken(request: &Outgoing, error: reqwest::Error) -> Failure {
    let kind = match error {
        _ if error.is_builder() => Kind::Request,
        _ if error.is_timeout() => Kind::Timeout,
        _ => Kind::Network,
    };
    let error = anyhow::Error::from(error.without_url());
    let advice = if trust::is_disbelief(&error) { trust::ADVICE } else { "" };
    Failure::new(kind, format!("{}: {error:#}{advice}", describe(&request.url)))
}

async fn in_time<T>(
    request: &Outgoing,
    deadline: Instant,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout_at(deadline, exchange).await.unwrap_or_else(|_| {
        let (place, timeout) = (describe(&request.url), SignedDuration::try_from(request.timeout).unwrap_or_default());
        Err(Failure::new(Kind::Timeout, format!("{place} did not answer within {timeout:#}")))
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
    Ok(Response { download: Some(download), ..answered(request, response, start) })
}

impl Http {
    pub fn new(proxy: Option<String>) -> anyhow::Result<Self> {
        Self::trusting(Trust::default(), proxy)
    }

    pub fn trusting(trust: Trust, proxy: Option<String>) -> anyhow::Result<Self> {
        Clients::new(trust, proxy).map(Self)
    }

    /// Loads the certificates that the request needs, so that the time for that is not taken for the server's.
    pub async fn prepare(&self, request: &Outgoing) {
        let _ = self.0.for_request(request).await;
    }

    /// Follows no redirect, which would drop the body. The status is the answer, so the reply's body is
    /// only as much of its start as arrives soon.
    pub async fn post(&self, request: &Outgoing) -> Result<Response, Failure> {
        self.prepare(request).await;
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
        Ok(answered(request, response, body))
    }

    pub async fn send(&self, mut request: Outgoing, max_size: usize) -> Result<Response, Failure> {
        request.headers.entry(header::ACCEPT_ENCODING).or_insert(HeaderValue::from_static(readers::codings::ACCEPTED));
        self.prepare(&request).await;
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
        let mut headers = request.headers.clone();
        if request.url.origin() != request.origin {
            if request.has_secret() {
                let mend = "write that address in request.url, or a value that is no secret in place of its ${NAME}";
                let reason = format!("refused to follow to {place}, since a secret would go to another origin; {mend}");
                return Err(Failure::new(Kind::Request, reason));
            }
            headers = request.harmless_headers(&[]);
        }
        if let Some((validators, _)) = request.validators.as_ref().filter(|(_, of)| *of == url_digest(&request.url)) {
            headers.extend(validators.clone());
        }
        let client = self.0.for_request(request).await?;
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
        Ok(Response { turn, waited, ..answered(request, response, body) })
    }
}
