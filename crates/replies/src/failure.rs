//! Why a request brought no page.

use http::StatusCode;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Request,
    Auth,
    Network,
    Timeout,
    Http,
    Reply,
    Paging,
    Program,
    Write,
}

#[derive(Debug)]
pub struct Failure {
    pub kind: Kind,
    pub detail: String,
    /// Of the reply, if there was one.
    pub status: Option<u16>,
    /// The page that failed, if a browser could ask for it. It has no secrets.
    pub link: Option<String>,
    /// A command that repeats the request. It has no secrets.
    pub request: Option<String>,
    /// The URL or the file that was being read. It has no secrets.
    pub place: Option<String>,
    /// Nothing that the pass has kept is of use any more.
    pub starts_over: bool,
}

impl Failure {
    pub fn new(kind: Kind, detail: impl AsRef<str>) -> Self {
        Self {
            kind,
            detail: secrets::scrub(detail.as_ref()),
            status: None,
            link: None,
            request: None,
            place: None,
            starts_over: false,
        }
    }

    pub fn starting_over(self) -> Self {
        Self { starts_over: true, ..self }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status: Some(status.as_u16()), ..self }
    }

    /// Whether any other page would have failed too. Many sources answer 500 for a page that is not there.
    pub fn is_outage(&self) -> bool {
        matches!(self.kind, Kind::Auth | Kind::Network | Kind::Timeout)
            || matches!(self.status, Some(401 | 403 | 408 | 429 | 502..))
    }
}

/// A request that could not be made.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Kind::Request, format!("{error:#}"))
    }
}
