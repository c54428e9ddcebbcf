//! Has a job's large replies take turns, so that its memory is that of one, however many are asked for at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

pub const LARGE: usize = 8 << 20;

#[derive(Clone)]
pub struct Room(Arc<Semaphore>);

/// Keeps the other large replies waiting until it is dropped.
pub type Turn = OwnedSemaphorePermit;

impl Default for Room {
    fn default() -> Self {
        Self(Semaphore::new(1).into())
    }
}

impl Room {
    /// The wait is not the source's doing, so it moves the request's deadline.
    pub async fn enter(&self, deadline: &mut Instant) -> Turn {
        let started = Instant::now();
        let turn = self.0.clone().acquire_owned().await.expect("it is never closed");
        *deadline += started.elapsed();
        turn
    }
}
