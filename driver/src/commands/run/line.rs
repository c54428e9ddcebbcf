//! Fetches a list's next pages while others are written. Small ones that have come meanwhile are written together.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use replies::Page;
use replies::paging::Step;
use tokio::sync::Notify;

use super::Run;
use super::batch::{MOST_PAGES, is_small};
use super::partition::Unwritten;
use crate::database::{Claim, ClaimedPage};
use crate::source::Halt;
use crate::source::pages::Pages;

const MOST_RECORDS: u64 = 1000;
/// Waiting pages may never be written, and have used up requests. So there is one at the most for this many written.
const WRITTEN_FOR_EACH_WAITING: usize = 16;

#[derive(Default)]
struct Line {
    waiting: RefCell<Vec<ClaimedPage>>,
    /// Since pages last had to be written one by one.
    written: Cell<usize>,
    is_closed: Cell<bool>,
    has_grown: Notify,
    has_shrunk: Notify,
}

impl Line {
    fn has_room(&self) -> bool {
        let waiting = self.waiting.borrow();
        waiting.last().is_none_or(|last| {
            is_small(&last.page)
                && waiting.len() < MOST_PAGES.min(self.written.get() / WRITTEN_FOR_EACH_WAITING)
                && waiting.iter().map(|it| it.page.records.count).sum::<u64>() < MOST_RECORDS
        })
    }

    /// The small pages at the front, or one large one. Empty at the end.
    async fn take(&self) -> Vec<ClaimedPage> {
        while self.waiting.borrow().is_empty() && !self.is_closed.get() {
            self.has_grown.notified().await;
        }
        let mut waiting = self.waiting.borrow_mut();
        let count = waiting.iter().take_while(|it| is_small(&it.page)).count().max(1).min(waiting.len());
        self.has_shrunk.notify_one();
        waiting.drain(..count).collect()
    }
}

impl Run<'_> {
    /// Writes pages for as long as each says that there is more, and gives the first that does not.
    pub(super) async fn write_while_more(
        &self,
        claim: &Rc<Claim>,
        first: Page,
        pages: &mut Pages<'_>,
    ) -> Result<Page, Unwritten> {
        let line = Line::default();
        let fetching = async {
            let mut fetched = Ok(first);
            let last = loop {
                match fetched {
                    Ok(page) if page.step == Step::More => {
                        line.waiting.borrow_mut().push(ClaimedPage { claim: claim.clone(), case: None, page })
                    }
                    last => break last,
                }
                line.has_grown.notify_one();
                self.progress.show(&claim.partition, pages.progress());
                while !line.has_room() {
                    line.has_shrunk.notified().await;
                }
                fetched = self.fetch(pages).await;
            };
            line.is_closed.set(true);
            line.has_grown.notify_one();
            // A failed fetch must not interrupt the writing, so it is kept for afterwards.
            Ok(last)
        };
        let (last, ()) = tokio::try_join!(fetching, self.write_line(claim, &line))?;
        Ok(last?)
    }

    async fn write_line(&self, claim: &Claim, line: &Line) -> Result<(), Unwritten> {
        loop {
            let taken = line.take().await;
            let together = match taken.len() {
                0 => return Ok(()),
                1 => 0,
                _ => self.write_together(&taken).await.map_err(Halt::Fatal)?.iter().filter(|&&it| it).count(),
            };
            let is_smooth = taken.len() == 1 || together == taken.len();
            line.written.set(if is_smooth { line.written.get() + taken.len() } else { 0 });
            for alone in taken.into_iter().skip(together).take_while(|_| !claim.has_ended()) {
                self.write(claim, alone.page, None).await?;
            }
            // A second reading stops once it has seen all that it was looking for.
            if claim.has_ended() {
                return Err(Unwritten::Stale);
            }
        }
    }
}
