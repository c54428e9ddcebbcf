//! A second thread, on which no page is parsed. It serves the database's sockets, and runs the heartbeat, the guard's
//! probes and the cancelling of statements, so that a page which takes seconds to parse delays none of them.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

static WORKER: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can start"));

/// The work begins at once, and ends if the result is dropped.
pub fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let mut task = JoinSet::new();
    task.spawn_on(work, WORKER.handle());
    async move { task.join_next().await.and_then(Result::ok).expect("it ends only by being dropped") }
}
