//! Gathers small pages, each all of its partition or case, and has them written in one transaction.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use replies::Page;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::sleep;

use super::Run;
use super::partition::Unwritten;
use super::places::Place;
use super::turns::Taker;
use crate::database::{self, ClaimedPage};
use crate::source::Halt;

/// A larger page is written by itself, since sharing a transaction would save little of its time.
const MOST_BYTES_IN_PAGE: usize = 32 << 10;
pub(super) const MOST_PAGES: usize = 250;
/// How long a page waits for others.
const LINGER: Duration = Duration::from_millis(100);
/// Once a page has waited this long to be written, nothing more is fetched: further pages might never be written, and
/// would have used up requests.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub(super) fn is_small(Page { records, also, corrections, edition, .. }: &Page) -> bool {
    let bytes: usize = also.iter().chain([records]).map(|list| list.text.len()).sum();
    bytes <= MOST_BYTES_IN_PAGE && corrections.is_empty() && edition.is_none()
}

enum Entry {
    /// The answer is `None` if the page was written in a batch, or else the page, for its sender to write by itself.
    Page(Box<ClaimedPage>, oneshot::Sender<Option<(Box<ClaimedPage>, Turn)>>),
    /// A failure is recorded in order with the pages, since the breaker counts failures in a row.
    Failure(oneshot::Sender<Turn>),
}

/// No further entry of the line is served until this is dropped.
type Turn = mpsc::Sender<Infallible>;

#[derive(Default)]
pub struct Batch {
    line: RefCell<VecDeque<Entry>>,
    has_grown: Notify,
    /// When each page came that is not yet written, by a serial number.
    unwritten: RefCell<BTreeMap<u64, Instant>>,
    serial: Cell<u64>,
}

impl Batch {
    fn push(&self, entry: Entry) {
        self.line.borrow_mut().push_back(entry);
        self.has_grown.notify_one();
    }

    fn leading_pages(&self) -> usize {
        self.line.borrow().iter().take_while(|entry| matches!(entry, Entry::Page(..))).count()
    }

    async fn until_ripe(&self) {
        while self.leading_pages() < MOST_PAGES && self.leading_pages() == self.line.borrow().len() {
            self.has_grown.notified().await;
        }
    }

    pub async fn wait_while_full(&self) {
        let is_full = |unwritten: &BTreeMap<_, Instant>| {
            unwritten.len() >= 2 * MOST_PAGES || unwritten.values().next().is_some_and(|at| at.elapsed() > LONGEST_WAIT)
        };
        while is_full(&self.unwritten.borrow()) {
            sleep(LOOK_EVERY).await;
        }
    }
}

impl Run<'_> {
    /// Writes the one page of a partition or a case. A small page waits for a batch, and frees `place` meanwhile.
    pub(super) async fn write_whole(&self, whole: ClaimedPage, place: &mut Place<'_>) -> Result<(), Unwritten> {
        if !is_small(&whole.page) {
            return self.write(&whole.claim, whole.page, whole.case.as_deref()).await;
        }
        let (batch, (answer, answered)) = (&self.batch, oneshot::channel());
        let serial = batch.serial.replace(batch.serial.get() + 1);
        batch.unwritten.borrow_mut().insert(serial, Instant::now());
        batch.push(Entry::Page(whole.into(), answer));
        place.leave();
        let result = match answered.await {
            Ok(None) => Ok(()),
            Ok(Some((alone, _turn))) => self.write(&alone.claim, alone.page, alone.case.as_deref()).await,
            Err(_) => Err(Halt::Stopped.into()),
        };
        batch.unwritten.borrow_mut().remove(&serial);
        result
    }

    /// Makes a call that records a failure, after the pages that came before it.
    pub(super) async fn after_earlier_pages<T>(&self, record: impl Future<Output = T>) -> T {
        let (answer, turn) = oneshot::channel();
        self.batch.push(Entry::Failure(answer));
        let _turn = turn.await;
        record.await
    }

    /// Serves the line for as long as it is polled.
    pub(super) async fn write_batches(&self) -> Result<Infallible> {
        let batch = &self.batch;
        loop {
            while batch.line.borrow().is_empty() {
                batch.has_grown.notified().await;
            }
            tokio::select! {
                () = batch.until_ripe() => {}
                () = self.places.until_all_are_free() => {}
                () = sleep(LINGER) => {}
            }
            let count = batch.leading_pages().clamp(1, MOST_PAGES);
            let entries: Vec<_> = batch.line.borrow_mut().drain(..count).collect();
            let (mut pages, mut answers, (turn, mut turns)) = (Vec::new(), Vec::new(), mpsc::channel(1));
            for entry in entries {
                match entry {
                    Entry::Page(page, answer) => {
                        pages.push(*page);
                        answers.push(answer);
                    }
                    Entry::Failure(answer) => drop(answer.send(turn.clone())),
                }
            }
            let mut applied = if pages.len() > 1 { self.write_together(&pages).await? } else { Vec::new() }.into_iter();
            for (page, answer) in pages.into_iter().zip(answers) {
                let is_applied = applied.next() == Some(true);
                if is_applied && page.case.is_none() {
                    page.claim.token.take();
                }
                let _ = answer.send((!is_applied).then(|| (page.into(), turn.clone())));
            }
            drop(turn);
            turns.recv().await;
        }
    }

    /// Says which of them it wrote. An error may be one page's fault, so each then gets a call of its own.
    pub(super) async fn write_together(&self, pages: &[ClaimedPage]) -> Result<Vec<bool>> {
        for claimed in pages {
            match self.fit_tables(&claimed.page).await {
                Ok(()) => {}
                Err(Halt::Fatal(error)) => return Err(error),
                Err(_) => return Ok(Vec::new()),
            }
        }
        let call = async || -> database::Result<_> {
            match self.main.apply_pages(self.job, self.id, pages).await {
                Err(error) if error.is_refusal() => self.main.end_turn(self.id).await.map(|()| None),
                result => result.map(Some),
            }
        };
        loop {
            let result = match self.in_turn(Taker::Call, &call).await {
                Ok(Some(result)) => result,
                Err(Halt::Fatal(error)) => return Err(error),
                _ => return Ok(Vec::new()),
            };
            self.heed(&result.verdict, result.applied.is_some());
            if let Some(applied) = result.applied {
                if pages[0].goes_on() && applied[0] {
                    pages[0].claim.token.replace(result.token.unwrap_or_default());
                }
                return Ok(applied);
            }
        }
    }
}
