//! The calls that keep a source's account.

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{Action, Arguments, Database, Error, Verdict, with_seconds, word};
use crate::source::Halt;
use crate::source::ledger::{Ledger, Permission, Refusal};

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Fatal(error.into())
    }
}

impl Database {
    async fn permission(&self, sql: &'static str, arguments: Arguments<'_>) -> Result<Permission> {
        let verdict: Verdict = self.call(sql, arguments).await?;
        Ok(match verdict.action {
            Action::Continue => Permission::Now,
            Action::Wait => Permission::After(verdict.wait()),
            _ => Permission::Denied(verdict.reason()),
        })
    }
}

impl Ledger for Database {
    fn request_slot<'a>(&'a self, source: &'a str, path: &'a str) -> LocalBoxFuture<'a, Result<Permission>> {
        async move { self.permission(with_seconds!("intake.request_slot($1, $2)"), &[&source, &path]).await }
            .boxed_local()
    }

    fn record_refusal<'a>(&'a self, source: &'a str, refusal: Refusal) -> LocalBoxFuture<'a, Result<Permission>> {
        let sql = with_seconds!("intake.record_refusal($1, $2, $3, make_interval(secs => $4), $5)");
        let (class, seconds) = (word(refusal.class), refusal.retry_after.map(|wait| wait.as_secs_f64()));
        async move { self.permission(sql, &[&source, &class, &refusal.path, &seconds, &refusal.detail]).await }
            .boxed_local()
    }
}
