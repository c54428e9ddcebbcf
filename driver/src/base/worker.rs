//! The runtime's one worker thread, on which no page is parsed. It serves the sockets, and runs the heartbeat, the
//! guard's probes and the cancelling of statements, so that a page which takes seconds to parse delays none of them.

use tokio::task::JoinSet;

/// The work begins at once, and ends if the result is dropped.
pub fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let mut task = JoinSet::from_iter([work]);
    async move { task.join_next().await.and_then(Result::ok).expect("it ends only by being dropped") }
}
