//! A reply as it came.

use std::time::Duration;

use http::StatusCode;
use http::header::{self, AsHeaderName, HeaderMap};
use readers::files::spool::Download;
use url::Url;

/// Keeps the other large replies waiting until it is dropped.
pub type Turn = tokio::sync::OwnedSemaphorePermit;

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
    pub waited: Duration,
}

impl Response {
    pub fn ok(body: Vec<u8>) -> Self {
        let url = "http://127.0.0.1".parse().unwrap();
        let (headers, was_posted_again, turn, download, waited) = Default::default();
        Self { url, status: StatusCode::OK, headers, body, was_posted_again, turn, download, waited }
    }

    pub fn size(&self) -> u64 {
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
    if !url.scheme().starts_with("http") {
        return percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into();
    }
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
