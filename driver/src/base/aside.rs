//! A second thread, on which no page is parsed. It runs the heartbeat, the guard's probes and the cancelling of
//! statements, so that a page which takes seconds to parse delays none of them.

use std::sync::LazyLock;

use tokio_util::task::{AbortOnDropHandle, LocalPoolHandle};

static THREAD: LazyLock<LocalPoolHandle> = LazyLock::new(|| LocalPoolHandle::new(1));

/// The work begins at once, and ends if the result is dropped.
pub fn run<F>(work: impl FnOnce() -> F + Send + 'static) -> impl Future<Output = F::Output>
where
    F: Future<Output: Send> + 'static,
{
    let task = AbortOnDropHandle::new(THREAD.spawn_pinned(work));
    async { task.await.expect("it ends only by being dropped") }
}
