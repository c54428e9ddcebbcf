//! Has a job's large replies take turns, so that its memory is that of one, however many are asked for at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub const LARGE: usize = 8 << 20;

#[derive(Clone)]
pub struct Gate {
    turns: Arc<Semaphore>,
    /// Cancelled once a large reply has come.
    wanted: CancellationToken,
}

/// Keeps the other large replies waiting until it is dropped.
pub type Turn = OwnedSemaphorePermit;

impl Default for Gate {
    fn default() -> Self {
        Self { turns: Semaphore::new(1).into(), wanted: CancellationToken::new() }
    }
}

impl Gate {
    /// A gate that lets no large reply in, and a token that is cancelled when one tries to enter.
    pub fn closed() -> (Self, CancellationToken) {
        let wanted = CancellationToken::new();
        (Self { turns: Semaphore::new(0).into(), wanted: wanted.clone() }, wanted)
    }

    /// The wait is not the source's doing, so it moves the request's deadline.
    pub async fn enter(&self, deadline: &mut Instant) -> Turn {
        self.wanted.cancel();
        let started = Instant::now();
        let turn = self.turns.clone().acquire_owned().await.expect("it is never closed");
        *deadline += started.elapsed();
        turn
    }
}
