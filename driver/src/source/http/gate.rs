//! Has a job's large replies take turns, so that its memory is that of one, however many are asked for at once.

use std::sync::Arc;

use replies::response::Turn;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

pub const LARGE: usize = 8 << 20;

#[derive(Clone)]
pub struct Gate {
    turns: Arc<Semaphore>,
    /// Told when a large reply has come.
    wanted: Arc<Notify>,
}

impl Default for Gate {
    fn default() -> Self {
        Self { turns: Semaphore::new(1).into(), wanted: Arc::default() }
    }
}

impl Gate {
    /// A gate that lets no large reply in, and what is told when one tries to enter.
    pub fn closed() -> (Self, Arc<Notify>) {
        let wanted = Arc::new(Notify::new());
        (Self { turns: Semaphore::new(0).into(), wanted: wanted.clone() }, wanted)
    }

    /// The wait is not the source's doing, so it moves the request's deadline.
    pub async fn enter(&self, deadline: &mut Instant) -> Turn {
        self.wanted.notify_one();
        let started = Instant::now();
        let turn = self.turns.clone().acquire_owned().await.expect("it is never closed");
        *deadline += started.elapsed();
        turn
    }
}
