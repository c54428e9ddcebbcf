//! The state of a source that all of its fetchers share: request slots, refusals and the refresh token. The database
//! keeps it, but a preview has a stand-in.

use std::time::Duration;

use anyhow::Result;
use config::reply::Class;
use futures_util::future::LocalBoxFuture;

/// Requests that may begin: how many, how far apart at least, and within what time.
pub struct Grant {
    pub slots: u32,
    pub spacing: Duration,
    pub lasts: Duration,
}

impl Grant {
    pub const ONE: Self = Self { slots: 1, spacing: Duration::ZERO, lasts: Duration::ZERO };
}

/// How many slots are wanted. `waiting` requests are ready now, and `expected` were begun in the last tenth of a
/// second, which is the estimate for the next.
#[derive(Clone, Copy)]
pub struct Demand {
    pub waiting: usize,
    pub expected: usize,
}

pub enum Permission {
    Now(Grant),
    After(Duration),
    /// Not in this run, and why.
    Denied(String),
}

/// A reply in which the source asked us to wait.
pub struct Refusal {
    pub class: Class,
    pub path: String,
    pub retry_after: Option<Duration>,
    pub detail: String,
}

pub trait Ledger {
    fn request_slots<'a>(
        &'a self,
        source: &'a str,
        path: &'a str,
        demand: Demand,
    ) -> LocalBoxFuture<'a, Result<Permission>>;

    fn record_refusal<'a>(&'a self, source: &'a str, refusal: Refusal) -> LocalBoxFuture<'a, Result<Permission>>;

    /// Waits until nobody else is renewing that token.
    fn take_token<'a>(&'a self, source: &'a str, key_id: &'a str) -> LocalBoxFuture<'a, Result<Box<dyn TakenToken>>>;
}

/// The right to renew a token. It ends when this is dropped, and borrows nothing, so it can outlast a request.
pub trait TakenToken {
    fn sealed(&self) -> Option<&[u8]>;

    fn store<'a>(&'a self, sealed: &'a [u8]) -> LocalBoxFuture<'a, Result<()>>;
}
