//! Hands out the request slots that the database has granted, first come first served.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::ledger::{Demand, Grant, Ledger, Permission};

/// Requests begun within this time are the estimate of demand, since a grant of slots lasts about as long.
const LATELY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Granted {
    left: u32,
    spacing: Duration,
    next_at: Instant,
    ends_at: Instant,
}

#[derive(Default)]
pub struct Slots {
    line: Mutex<()>,
    waiting: Cell<usize>,
    granted: Cell<Option<Granted>>,
    taken_at: RefCell<VecDeque<Instant>>,
}

struct Waiter<'a>(&'a Cell<usize>);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}

impl Slots {
    /// Waits for a slot. Gives the reason if the source allows no more requests in this run.
    pub async fn take(&self, ledger: &dyn Ledger, source: &str, path: &str) -> Result<Option<String>> {
        self.waiting.update(|count| count + 1);
        let (_waiter, _first) = (Waiter(&self.waiting), self.line.lock().await);
        while !self.take_granted().await {
            self.taken_at.borrow_mut().retain(|taken| taken.elapsed() < LATELY);
            let demand = Demand { waiting: self.waiting.get(), expected: self.taken_at.borrow().len() };
            match ledger.request_slots(source, path, demand).await? {
                Permission::Now(Grant { slots, spacing, lasts }) => {
                    let now = Instant::now();
                    self.granted.set(Some(Granted {
                        left: slots - 1,
                        spacing,
                        next_at: now + spacing,
                        ends_at: now + lasts,
                    }));
                    break;
                }
                Permission::After(wait) => sleep(wait).await,
                Permission::Denied(reason) => return Ok(Some(reason)),
            }
        }
        self.taken_at.borrow_mut().push_back(Instant::now());
        Ok(None)
    }

    async fn take_granted(&self) -> bool {
        let Some(Granted { left, spacing, next_at, ends_at }) = self.granted.get() else { return false };
        let at = next_at.max(Instant::now());
        if left == 0 || at > ends_at {
            return false;
        }
        self.granted.set(Some(Granted { left: left - 1, spacing, next_at: at + spacing, ends_at }));
        // Even a time that has passed would be waited for until the timer's next tick.
        if at == next_at {
            sleep_until(at).await;
        }
        self.granted.get().is_some()
    }

    /// Drops the slots that are left, for when the source has asked us to wait since they were granted.
    pub fn forget(&self) {
        self.granted.set(None);
    }
}
