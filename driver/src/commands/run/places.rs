//! The job's `concurrency`: a partition, or a case, has a place while it is fetched.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

const LATELY: Duration = Duration::from_millis(250);
const MOST_CLAIMS: usize = 500;

pub struct Places {
    free: Semaphore,
    count: usize,
    left_at: RefCell<VecDeque<Instant>>,
    was_left: Notify,
}

pub struct Place<'a> {
    places: &'a Places,
    permit: Option<SemaphorePermit<'a>>,
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self { free: Semaphore::new(count), count, left_at: RefCell::default(), was_left: Notify::new() }
    }

    pub async fn take(&self) -> Place<'_> {
        Place { places: self, permit: self.free.acquire().await.ok() }
    }

    pub async fn until_all_are_free(&self) {
        while self.free.available_permits() < self.count {
            self.was_left.notified().await;
        }
    }

    /// How many partitions the holder of a place should claim: one for each free place, and more only if as many were
    /// fetched lately. So a run does not hoard slow partitions that other runs could take.
    pub fn demand(&self) -> usize {
        self.forget_old();
        (1 + self.free.available_permits() + self.left_at.borrow().len().saturating_sub(self.count)).min(MOST_CLAIMS)
    }

    fn forget_old(&self) {
        let mut left_at = self.left_at.borrow_mut();
        while left_at.pop_front_if(|at| at.elapsed() > LATELY).is_some() {}
    }
}

impl Place<'_> {
    pub fn leave(&mut self) {
        if self.permit.take().is_some() {
            self.places.forget_old();
            self.places.left_at.borrow_mut().push_back(Instant::now());
            self.places.was_left.notify_one();
        }
    }

    pub async fn take_again(&mut self) {
        if self.permit.is_none() {
            self.permit = self.places.free.acquire().await.ok();
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
