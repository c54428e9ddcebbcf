//! A request to stop, with its reason.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;

#[derive(Clone, Default)]
pub struct Stop(Arc<SetOnce<String>>);

impl Stop {
    /// The first reason stands.
    pub fn request(&self, reason: impl Into<String>) {
        let _ = self.0.set(reason.into());
    }

    pub fn reason(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    pub async fn requested(&self) -> &str {
        self.0.wait().await
    }

    /// `None` if the stop comes first.
    pub async fn unless<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.requested() => None,
            done = work => Some(done),
        }
    }

    pub async fn sleep(&self, duration: Duration) {
        self.unless(tokio::time::sleep(duration)).await;
    }

    /// Runs `work`, which SIGINT or SIGTERM asks to stop. A second signal gives it up.
    pub async fn on_signal<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (mut work, mut first_at) = (std::pin::pin!(work), None);
        loop {
            let name = tokio::select! {
                done = &mut work => return done,
                _ = interrupt.recv() => "SIGINT",
                _ = terminate.recv() => "SIGTERM",
            };
            // The `timeout` command signals the process and then its group, so two signals close together count as one.
            let is_echo = first_at.get_or_insert_with(Instant::now).elapsed() < Duration::from_millis(200);
            anyhow::ensure!(is_echo, "gave up on a second signal");
            self.request(format!("the driver received {name}"));
        }
    }
}

/// Doubles with each attempt up to half a minute, with jitter so that hosts do not return together.
pub fn backoff(first: Duration, attempt: u32) -> Duration {
    first
        .saturating_mul(1 << attempt.min(16))
        .min(first.max(Duration::from_secs(30)))
        .mul_f64(0.75 + fastrand::f64() / 2.0)
}
