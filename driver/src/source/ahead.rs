//! `paging.ahead`: the requests for later pages, made in the hope that each page is as long as the first.

use std::collections::VecDeque;
use std::convert::Infallible;

use config::reply::Class;
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use replies::reply::Reply;
use tokio::sync::{mpsc, oneshot};

use super::Halt;
use super::http::Gate;

/// What the replies that wait for their turn may take together, if they are like the last.
const MOST_BYTES: usize = 32 << 20;

pub type Fetched<'a> = Result<(Class, Reply<'a>), Halt>;

pub struct Ahead<'a> {
    requests: mpsc::UnboundedSender<LocalBoxFuture<'a, ()>>,
    /// For the next page, and those after it. Dropping one gives up its request.
    replies: VecDeque<oneshot::Receiver<Fetched<'a>>>,
    most: usize,
    stride: Option<u64>,
    /// How many pages may now be asked for at once.
    width: usize,
}

impl<'a> Ahead<'a> {
    /// The future makes the requests. It must be polled all the while: a request that is not polled may hold a lock,
    /// such as the one for request slots, and block the others.
    pub fn new(most: usize) -> (Self, impl Future<Output = Infallible>) {
        let (requests, mut received) = mpsc::unbounded_channel::<LocalBoxFuture<()>>();
        let fetching = stream::poll_fn(move |context| received.poll_recv(context)).for_each_concurrent(None, |it| it);
        let ahead = Self { requests, replies: VecDeque::new(), most, stride: None, width: 0 };
        (ahead, fetching.then(|()| std::future::pending()))
    }

    /// Takes note of a page that has been read. If its record count is not that of the first, the later pages were
    /// asked for at the wrong positions, and are dropped.
    pub fn note(&mut self, records: u64, bytes: usize) {
        let is_usual = records > 0 && records == *self.stride.get_or_insert(records);
        self.width = if is_usual { self.most.min(MOST_BYTES / bytes.max(1)) } else { 0 };
        if !is_usual {
            self.replies.clear();
        }
    }

    /// The page to ask for now, as its distance from the next page, and the number of records assumed for each page.
    pub fn wanted(&self) -> Option<(u64, u64)> {
        Some((self.replies.len() as u64, self.stride?)).filter(|_| self.width > 1 && self.replies.len() < self.width)
    }

    /// A reply that proves large is given up, to be fetched again in order. If it took the turn for large replies, an
    /// earlier page could wait for that turn for ever.
    pub fn ask<F: Future<Output = Fetched<'a>> + 'a>(&mut self, fetch: impl FnOnce(Gate) -> F) {
        let ((mut answer, reply), (gate, is_large)) = (oneshot::channel(), Gate::closed());
        let fetch = fetch(gate);
        let request = async move {
            tokio::select! {
                biased;
                () = answer.closed() => {}
                () = is_large.notified() => {}
                fetched = fetch => drop(answer.send(fetched)),
            }
        };
        let _ = self.requests.send(request.boxed_local());
        self.replies.push_back(reply);
    }

    /// `None` if the next page is still to be asked for.
    pub async fn next(&mut self) -> Option<Fetched<'a>> {
        self.replies.pop_front()?.await.ok()
    }
}
