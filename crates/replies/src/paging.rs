//! Where the next page is, and when there is none.

use std::collections::HashSet;

use config::digests;
use config::job::Job;
use config::paging::{OnRepeat, Paging, Style};
use config::template::Variables;
use secrets::Sealed;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const USUAL_PAGE_SIZE: u64 = 10;

/// What a reply says about its place in the list.
#[derive(Debug, Default)]
pub struct Clues {
    pub count: u64,
    pub fingerprint: u64,
    pub total: Option<u64>,
    pub has_more: Option<bool>,
    /// A cursor, or an absolute URL.
    pub next: Option<Value>,
}

impl Clues {
    /// Whether a first page says of itself that it is the whole list.
    pub fn is_whole(&self) -> bool {
        self.has_more.map_or(self.is_whole_by_total(), |has_more| !has_more)
    }

    pub fn is_whole_by_total(&self) -> bool {
        self.total.is_some_and(|total| total > 0 && self.count >= total)
    }
}

/// The checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// A digest of the request. Page 7 of another request is another place.
    request: String,
    pages: u64,
    records: u64,
    total: Option<u64>,
    /// JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Sealed>,
    /// The last page's fingerprint.
    last: Option<String>,
    /// The last page's `has_more`.
    has_more: Option<bool>,
    /// Once the records have reached the total, a total that grows later is no sign of a list that was cut short.
    #[serde(default)]
    has_reached_total: bool,
    /// A page has had more records than the total, which then counts something else, such as pages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    disbelieves_total: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    More,
    /// The records have reached the total, and a further page could be asked for. The database says whether to.
    AtTotal,
    End,
    /// The source cannot be read to its end this way.
    Broken(String),
}

/// Changes with whatever changes the meaning of a page number or a cursor. Secrets count by name only.
pub fn request_digest(job: &Job) -> String {
    let mut request = job.request.clone();
    (request.headers, request.auth) = Default::default();
    let mut parts: Vec<_> =
        request.templates().iter().map(|(name, template)| format!("{name}={}", template.source)).collect();
    parts.sort();
    parts.extend(request.body.iter().flat_map(|body| body.constants()).map(Value::to_string));
    let paging = (job.paging.style() as u8, job.paging.size, &job.paging.first);
    digests::short(serde_json::to_vec(&(parts, paging)).expect("plain data"), 4)
}

pub struct Pager<'a> {
    paging: &'a Paging,
    /// The value of `paging.first`.
    pub first: Option<Value>,
    position: Position,
    next: Option<Value>,
    pages_seen: HashSet<u64>,
    nexts_seen: HashSet<String>,
    empty_in_a_row: u32,
}

impl<'a> Pager<'a> {
    pub fn start(paging: &'a Paging, request: &str) -> Self {
        let position = Position { request: request.into(), ..Position::default() };
        Self {
            paging,
            first: None,
            position,
            next: None,
            pages_seen: HashSet::new(),
            nexts_seen: HashSet::new(),
            empty_in_a_row: 0,
        }
    }

    /// `None` if the checkpoint is not one of this request's.
    pub fn resume(paging: &'a Paging, request: &str, checkpoint: &Value) -> Option<Self> {
        let position = Position::deserialize(checkpoint).ok().filter(|position| position.request == request)?;
        let next = position.next.as_ref().map_or(Some(None), |next| serde_json::from_str(&next.open()?).ok())?;
        let pages_seen = position.last.iter().filter_map(|last| u64::from_str_radix(last, 16).ok()).collect();
        Some(Self { position, next, pages_seen, ..Self::start(paging, request) })
    }

    pub fn checkpoint(&self) -> Value {
        serde_json::to_value(&self.position).expect("plain data")
    }

    /// The records read, and the total if the source gives one.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.position.records, self.position.total)
    }

    pub fn has_reached_total(&self) -> bool {
        self.position.has_reached_total
    }

    pub fn was_promised(&self) -> bool {
        self.position.has_more == Some(true)
    }

    /// The page's total, if it counts.
    pub fn believe(&mut self, clues: &Clues) -> Option<u64> {
        let before = (!self.is_first()).then_some(self.position.records);
        envelope::believed(clues.total, clues.count, before, &mut self.position.disbelieves_total)
    }

    pub fn pages(&self) -> u64 {
        self.position.pages
    }

    pub fn is_first(&self) -> bool {
        self.position.pages == 0
    }

    /// Whether the next page is asked for only in case repeated keys have pushed records past the total.
    pub fn is_past_total(&self) -> bool {
        let Position { pages, records, total, has_more, .. } = self.position;
        self.paging.is_numbered() && pages > 0 && has_more.is_none() && total.is_some_and(|total| records >= total)
    }

    /// Whether the list can have a page that many after the next, if each has `stride` records.
    pub fn may_have(&self, later: u64, stride: u64) -> bool {
        let Position { pages, records, total, .. } = self.position;
        pages + later < self.paging.max_pages() && total.is_none_or(|total| records + later * stride < total)
    }

    pub fn variables(&self) -> Variables {
        self.later_variables(0, 0)
    }

    /// Those of the page that many after the next, if each has `stride` records.
    pub fn later_variables(&self, later: u64, stride: u64) -> Variables {
        let (pages, records) = (self.position.pages + later, self.position.records + later * stride);
        let first = |style, default| {
            self.first.as_ref().and_then(Value::as_u64).filter(|_| self.paging.style() == style).unwrap_or(default)
        };
        let cursor = if self.is_first() { &self.first } else { &self.next }
            .clone()
            .filter(|_| self.paging.style() == Style::Cursor);
        let (offset, size) = (first(Style::Offset, 0) + records, self.paging.size.map(|size| size.get()));
        Variables::from_iter([
            ("page".into(), (first(Style::Page, 1) + pages).into()),
            ("offset".into(), offset.into()),
            ("offset_last".into(), size.map(|size| offset + u64::from(size) - 1).into()),
            ("size".into(), size.into()),
            ("cursor".into(), cursor.into()),
        ])
    }

    pub fn link(&self) -> Option<&str> {
        self.next.as_ref().filter(|_| self.paging.style() == Style::Link)?.as_str()
    }

    /// Whether these records came before. They are then not to be written or counted.
    pub fn is_repeat(&self, clues: &Clues) -> bool {
        clues.count > 0 && self.has_seen(clues.fingerprint)
    }

    pub fn has_seen(&self, fingerprint: u64) -> bool {
        self.pages_seen.contains(&fingerprint)
    }

    /// Whether a repeated page suggests that the source ignores the page number. It does not if the first page was
    /// short, or the source gives a total.
    pub fn repeats_a_full_first_page(&self, clues: &Clues) -> bool {
        let size = self.paging.size.map_or(USUAL_PAGE_SIZE, |size| size.get().into());
        let ends = matches!(self.paging.on_repeat.unwrap_or_default(), OnRepeat::End);
        ends && self.position.pages == 1 && self.position.total.is_none() && clues.count >= size
    }

    pub fn advance(&mut self, clues: Clues) -> Step {
        if self.is_repeat(&clues) {
            return if self.is_past_total() {
                Step::End
            } else {
                self.repeated("gave the same records again (see reply.total and paging.on_repeat)")
            };
        }
        self.pages_seen.insert(clues.fingerprint);
        self.empty_in_a_row = if clues.count == 0 { self.empty_in_a_row + 1 } else { 0 };
        let position = &mut self.position;
        position.pages += 1;
        position.records += clues.count;
        position.last = Some(format!("{:x}", clues.fingerprint));
        position.total = clues.total.or(position.total);
        position.has_more = clues.has_more;
        position.next = clues.next.as_ref().map(|next| Sealed::new(&next.to_string()));
        self.next = clues.next;

        let is_linked = self.paging.is_linked();
        let is_new = self.next.as_ref().is_some_and(|next| self.nexts_seen.insert(next.to_string()));
        let has_all = position.total.is_some_and(|total| position.records >= total);
        position.has_reached_total |= has_all;
        let can_move = match self.paging.style() {
            Style::None => false,
            Style::Page => true,
            Style::Offset => clues.count > 0,
            Style::Cursor | Style::Link => is_new,
        };
        let goes_on = match clues.has_more {
            Some(has_more) => has_more,
            None if !is_linked => can_move && clues.count > 0 && !has_all,
            None if clues.count == 0 => is_new && !has_all,
            None => self.next.is_some() && (is_new || !has_all),
        };
        let max_pages = self.paging.max_pages();
        let max_empty = self.paging.max_empty_pages.map_or(100, |pages| pages.get());
        let could_go_on = !is_linked && clues.has_more.is_none() && can_move && clues.count > 0;
        match goes_on {
            false if could_go_on && position.pages < max_pages => Step::AtTotal,
            false => Step::End,
            true if !can_move && self.next.is_some() => self.repeated("named a next page that it had named before"),
            true if !can_move => Step::Broken("the source says that it has more, and gives no way to it".into()),
            // Some sources name a next page for ever.
            true if self.empty_in_a_row >= max_empty => self.repeated(&format!(
                "sent {max_empty} empty pages in a row, each naming another (see paging.max_empty_pages and on_repeat)"
            )),
            true if position.pages >= max_pages => {
                Step::Broken(format!("the source has more than paging.max_pages ({max_pages})"))
            }
            true => Step::More,
        }
    }

    fn repeated(&self, how: &str) -> Step {
        match self.paging.on_repeat.unwrap_or_default() {
            OnRepeat::End => Step::End,
            OnRepeat::Fail => {
                Step::Broken(format!("after {} pages the source repeats itself: it {how}", self.position.pages))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A source with a silent cap, read with a restart from the checkpoint at random pages.
    #[test]
    fn ends_only_with_every_record_and_never_at_a_total_that_it_has_not_reached() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..3000 {
            let style = [Style::Page, Style::Offset, Style::Cursor][random.usize(..3)];
            let paging = Paging { style: Some(style), size: 10.try_into().ok(), ..Paging::default() };
            let (length, cap, tells_total) = (random.u64(..60), random.u64(1..=10), random.bool());
            let withheld = if tells_total && random.u8(..4) == 0 { random.u64(1..5) } else { 0 };
            let (mut pager, mut read) = (Pager::start(&paging, "r"), Vec::new());
            let step = loop {
                let variable = |name: &str| pager.variables()[name].as_u64().unwrap_or(0);
                let start = match style {
                    Style::Page => (variable("page") - 1) * cap,
                    Style::Offset => variable("offset"),
                    _ => variable("cursor"),
                };
                let records = start.min(length)..(start + cap).min(length);
                read.extend(records.clone());
                let next = (style == Style::Cursor && records.end < length).then(|| records.end.into());
                let total = tells_total.then_some(length + withheld);
                match pager.advance(Clues {
                    count: records.count() as u64,
                    fingerprint: start,
                    total,
                    has_more: None,
                    next,
                }) {
                    Step::More if random.bool() => pager = Pager::resume(&paging, "r", &pager.checkpoint()).unwrap(),
                    Step::More => {}
                    last => break last,
                }
            };
            assert_eq!(read, (0..length).collect::<Vec<_>>());
            assert!(step == Step::End || step == Step::AtTotal && withheld == 0, "{step:?}");
            assert_eq!(pager.has_reached_total(), tells_total && withheld == 0);
            assert!(Pager::resume(&paging, "another", &pager.checkpoint()).is_none());
        }
    }
}
