//! Claims, sends and settles one sink's events. Sending goes on while the database is asked.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::Sink;
use super::lanes::Lanes;
use crate::base::console::warn;
use crate::base::stop::Stop;
use crate::database::{Action, Database, Event, Undeliverable, Undelivered};

/// How long deliveries gather before they are settled together.
const SETTLE_EVERY: Duration = Duration::from_millis(20);
/// Events are sent only this long after the last claim. After a longer gap, such as a freeze, another relay may have
/// taken over.
const TRUST_FOR: Duration = Duration::from_secs(1);

/// The most payload that one claim takes. None is made while twice as much is waiting here.
const CLAIM_BYTES: usize = 16 << 20;

pub struct Drain<'a> {
    sink: &'a Sink<'a>,
    stop: &'a Stop,
    lanes: Lanes,
    sending: FuturesUnordered<LocalBoxFuture<'a, (Result<(), Undelivered>, Event)>>,
    delivered: Vec<i64>,
    failed: Vec<(Event, Undelivered)>,
    confirmed_at: Instant,
    paused_until: Instant,
}

impl<'a> Drain<'a> {
    pub async fn run(
        sink: &'a Sink<'a>,
        token: &str,
        claims: &Database,
        settlements: &Database,
        stop: &'a Stop,
    ) -> Result<()> {
        let (lanes, sending, delivered, failed) = Default::default();
        let mut drain = Self {
            sink,
            stop,
            lanes,
            sending,
            delivered,
            failed,
            confirmed_at: Instant::now(),
            paused_until: Instant::now(),
        };
        let batch = sink.relay.batch();
        loop {
            drain.settle(settlements, token).await?;
            if stop.reason().is_some()
                && drain.sending.is_empty()
                && drain.delivered.is_empty()
                && drain.failed.is_empty()
            {
                return Ok(claims.release_sink(token).await?);
            }
            // Asking for none still tells the database that this relay lives.
            let may_claim = stop.reason().is_none()
                && drain.lanes.count() <= batch.max(sink.relay.concurrency())
                && drain.lanes.bytes() <= CLAIM_BYTES * 2;
            let events = drain
                .send_during(claims.claim_events(
                    sink.name.get_ref(),
                    if may_claim { batch } else { 0 },
                    CLAIM_BYTES,
                    token,
                ))
                .await?;
            let has_more = events.len() == batch;
            events.into_iter().for_each(|event| drain.lanes.add(event));
            drain.confirmed_at = Instant::now();
            if drain.lanes.count() == 0 || drain.paused_until > Instant::now() && drain.sending.is_empty() {
                drain.send_during(stop.sleep(sink.relay.poll())).await;
            } else if !has_more {
                drain.send_during(tokio::time::sleep(SETTLE_EVERY)).await;
            }
        }
    }

    /// Never overlaps a claim, which could otherwise bring in an event that must wait behind a failed one of its key.
    async fn settle(&mut self, settlements: &Database, token: &str) -> Result<()> {
        let (delivered, failed) = (std::mem::take(&mut self.delivered), std::mem::take(&mut self.failed));
        if delivered.is_empty() && failed.is_empty() {
            return Ok(());
        }
        let paused_until = self.paused_until;
        if failed.iter().any(|(_, why)| why.outcome == Undeliverable::Unavailable) {
            self.paused_until = paused_until.max(Instant::now() + TRUST_FOR);
        }
        let verdict = self.send_during(settlements.settle_events(token, &delivered, &failed)).await?;
        if verdict.action == Action::Stale {
            bail!("sink \"{}\" has been taken over", self.sink.name);
        } else if let Some((event, why)) = failed.first().filter(|_| paused_until <= Instant::now()) {
            warn(&format!(
                "warning: {}: {} event(s) failed, such as {}: {}",
                self.sink.name,
                failed.len(),
                event.id,
                why.error
            ));
        }
        self.paused_until = Instant::now() + verdict.wait();
        failed.iter().for_each(|(event, _)| self.lanes.given_back(event));
        Ok(())
    }

    fn may_send(&self) -> bool {
        self.sending.len() < self.sink.relay.concurrency()
            && self.stop.reason().is_none()
            && (self.paused_until..self.confirmed_at + TRUST_FOR).contains(&Instant::now())
            && self.failed.last().is_none_or(|(_, why)| why.outcome != Undeliverable::Unavailable)
    }

    async fn send_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (mut work, sink) = (std::pin::pin!(work), self.sink);
        loop {
            while self.may_send()
                && let Some(event) = self.lanes.take()
            {
                self.sending.push(async move { (sink.send(&event).await, event) }.boxed_local());
            }
            tokio::select! {
                biased;
                done = &mut work => return done,
                Some((result, event)) = self.sending.next() => match result {
                    Ok(()) => {
                        self.lanes.delivered(&event);
                        self.delivered.push(event.id);
                    }
                    Err(why) => self.failed.push((event, why)),
                },
            }
        }
    }
}
