//! Fetches one partition of a job, page after page.

mod page;
mod reading;

use std::convert::Infallible;

use readers::Records;
use readers::files::cutter::Cut;
use serde_json::{Value, json};

pub use self::page::Page;
use super::ahead::{Ahead, Fetched};
use super::files::{Contents, OpenFile, Opener, Opening};
use super::outline::Outline;
use super::warnings::Warnings;
use super::{Failure, Fetcher, Halt, Kind, places};
use crate::base::digests;
use crate::config::job::Job;
use crate::config::reply::{Class, Style};
use crate::config::request::Request;
use crate::config::template::{Template, Variables};
use crate::source::http::{Gate, Outgoing};
use crate::source::paging::{Pager, Step};
use crate::source::reply::Reply;

pub struct Pages<'a> {
    job: &'a Job,
    fetcher: &'a Fetcher<'a>,
    variables: Variables,
    pub pager: Pager<'a>,
    /// If this is set, a large page must be dropped before the next can come.
    pub gate: Option<Gate>,
    ahead: Option<Ahead<'a>>,
    file: Option<Box<OpenFile<'a>>>,
}

/// Where a claim stands with its partition.
pub enum Standing {
    Ready,
    /// The file is as it was last loaded. Has the edition to store, if its ETag, date or stamp may have changed.
    Unchanged(Option<String>),
    /// The checkpoint belongs to another request, or another edition.
    Outdated,
}

/// Changes with whatever changes the meaning of a page number or a cursor. Secrets count by name only.
fn digest(job: &Job) -> String {
    let mut request = job.request.clone();
    (request.headers, request.auth) = Default::default();
    let mut parts: Vec<_> =
        request.templates().iter().map(|(name, template)| format!("{name}={}", template.source)).collect();
    parts.sort();
    parts.extend(request.body.iter().flat_map(|body| body.constants()).map(Value::to_string));
    let paging = (job.paging.style() as u8, job.paging.size, &job.paging.first);
    digests::short(serde_json::to_vec(&(parts, paging)).expect("plain data"), 4)
}

async fn send<'a>(job: &'a Job, fetcher: &'a Fetcher<'a>, outgoing: Outgoing) -> Fetched<'a> {
    let classify = |reply: &Reply| if job.each_case.is_some() { reply.case_class() } else { reply.class() };
    fetcher.fetch(&job.request, &outgoing, &job.reply, classify).await
}

impl<'a> Pages<'a> {
    pub fn start(job: &'a Job, fetcher: &'a Fetcher<'a>, variables: Variables) -> Self {
        Self {
            job,
            fetcher,
            variables,
            pager: Pager::start(&job.paging, &digest(job)),
            gate: None,
            ahead: None,
            file: None,
        }
    }

    /// Has later pages fetched while the result is polled, if the job asks for that.
    pub fn fetch_ahead(&mut self) -> impl Future<Output = Infallible> + use<'a> {
        let (ahead, fetching) = Ahead::new(self.job.paging.ahead.map_or(1, |count| count.get().into()));
        self.ahead = Some(ahead);
        fetching
    }

    /// Goes to the checkpoint. A file is opened for that, and compared with the `stored` edition.
    pub async fn resume(&mut self, checkpoint: Option<&Value>, stored: Option<&str>) -> Result<Standing, Halt> {
        let job = self.job;
        if !job.reads_files() {
            let Some(checkpoint) = checkpoint else { return Ok(Standing::Ready) };
            let pager = Pager::resume(&job.paging, &digest(job), checkpoint);
            return Ok(pager.map(|pager| self.pager = pager).map_or(Standing::Outdated, |()| Standing::Ready));
        }
        let reading = digests::short(format!("{} {} {:?}", digest(job), json!(self.variables), job.reply), 8);
        let opener = Opener { job, fetcher: self.fetcher, reading, stored, checkpoint };
        let opening = match &job.request.file {
            Some(pattern) => opener.open_path(pattern, &self.variables).await?,
            None => opener.open_url(self.outgoing()?).await.map_err(|halt| self.blame(halt))?,
        };
        Ok(match opening {
            Opening::Unchanged(edition) => Standing::Unchanged(edition.map(|edition| edition.to_text())),
            Opening::Outdated => Standing::Outdated,
            Opening::Open(file) => {
                self.file = Some(file);
                Standing::Ready
            }
        })
    }

    /// Adds the request for the present page to a failure.
    fn blame(&self, mut halt: Halt) -> Halt {
        if let Halt::Failed(failure @ Failure { status: Some(404), .. }) = &mut halt {
            failure.detail.extend(places::escaped_slash(self.job, &self.variables).map(|advice| format!("; {advice}")));
        }
        match self.outgoing() {
            Ok(outgoing) => self.fetcher.blame(halt, &self.job.request, &outgoing),
            Err(_) => halt,
        }
    }

    /// The records read, and the total if the source gives one.
    pub fn progress(&self) -> (u64, Option<u64>) {
        match self.file.as_ref().map(|file| &file.contents) {
            Some(Contents::Stream(stream)) => (stream.records(), None),
            _ => self.pager.progress(),
        }
    }

    pub async fn next(&mut self) -> Result<Page, Halt> {
        if self.job.reads_files() && self.file.is_none() {
            self.resume(None, None).await?;
        }
        let edition = self.file.as_ref().and_then(|file| Some(file.edition.as_ref()?.to_text()));
        let page = async {
            if let Some(Contents::Stream(stream)) = self.file.as_mut().map(|file| &mut file.contents) {
                let (Cut { mut records, lines, delimiter, is_last }, checkpoint) = stream.next().await?;
                let (masked, source_time) =
                    (self.fetcher.mask().apply(&mut records.text), stream.response.source_time());
                let (step, is_judged) =
                    (if is_last { Step::End } else { Step::More }, is_last && self.job.paging.style.is_none());
                let outline = is_judged.then(|| Outline::of_response(self.job, &stream.response, stream.records()));
                let url = Some(stream.response.url.clone());
                let empty = Page { url, outline: outline.unwrap_or_default(), ..self.empty_page(Class::Ok)? };
                let mut page = Page { records, lines, masked, step, checkpoint, source_time, ..empty };
                page.note_delimiter(delimiter);
                self.note_no_list(&mut page, None);
                return Ok(page);
            }
            let (class, mut reply) = self.fetch().await?.expect("it is no stream");
            let page = Page { _turn: reply.response.turn.take(), ..self.read(class, &reply)? };
            if let Some(ahead) = &mut self.ahead {
                ahead.note(if page.step == Step::More { page.records.count } else { 0 }, reply.text.len());
            }
            Ok(page)
        };
        page.await.map(|page| Page { edition, ..page }).map_err(|halt| self.blame(halt))
    }

    /// `None` for a file that is streamed in pages, which only `next` can give.
    pub async fn fetch(&mut self) -> Result<Option<(Class, Reply<'a>)>, Halt> {
        if self.job.reads_files() && self.file.is_none() {
            self.resume(None, None).await?;
        }
        match self.file.take_if(|file| matches!(file.contents, Contents::Whole(..))).map(|file| file.contents) {
            Some(Contents::Whole(class, reply)) => Ok(Some((class, *reply))),
            _ if self.file.is_some() => Ok(None),
            _ => match self.fetched_ahead().await {
                Some(fetched) => fetched.map(Some),
                None => send(self.job, self.fetcher, self.outgoing()?).await.map(Some),
            },
        }
    }

    async fn fetched_ahead(&mut self) -> Option<Fetched<'a>> {
        let (job, fetcher, ahead) = (self.job, self.fetcher, self.ahead.as_mut()?);
        while let Some((later, stride)) = ahead.wanted().filter(|&(later, stride)| self.pager.may_have(later, stride)) {
            let variables = self.variables.clone().into_iter().chain(self.pager.later_variables(later, stride));
            let Ok(outgoing) = Outgoing::new(&job.request, &variables.collect()) else { break };
            ahead.ask(|gate| send(job, fetcher, Outgoing { gate: Some(gate), ..outgoing }));
        }
        ahead.next().await
    }

    pub fn outgoing(&self) -> Result<Outgoing, Failure> {
        let mut outgoing = Outgoing::new(&self.job.request, &self.variables())?;
        outgoing.gate = self.gate.clone();
        if let Some(link) = self.pager.link() {
            outgoing.url = link
                .parse()
                .map_err(|error| Failure::new(Kind::Paging, format!("the next link is invalid: {error}")))?;
        }
        Ok(outgoing)
    }

    /// Whether the list may have begun a page earlier than the job did, with no total to show that.
    pub fn may_have_missed_page_zero(&self) -> bool {
        let (paging, (records, total)) = (&self.job.paging, self.pager.progress());
        let is_counted = total.is_some() || records == 0 && self.job.reply.total.is_some();
        paging.style() == Style::Page && paging.first.is_none() && !is_counted
    }

    /// Asks once for the page before the first. `None` if it is an error, is empty, or is another page over again.
    pub async fn page_zero(&self) -> Result<Option<Page>, Halt> {
        let (job, request) = (self.job, Request { retries: Some(0), ..self.job.request.clone() });
        let ask = async |number: u64| {
            let mut variables = self.variables.clone();
            variables
                .extend(Pager::start(&job.paging, "").variables().into_iter().chain([("page".into(), number.into())]));
            let outgoing = Outgoing::new(&request, &variables).map_err(Failure::from)?;
            let (class, reply) = self.fetcher.fetch(&request, &outgoing, &job.reply, |reply| reply.class()).await?;
            let pages = Pages::start(job, self.fetcher, self.variables.clone());
            let mut page = Page { is_page_zero: true, checkpoint: self.pager.checkpoint(), ..pages.empty_page(class)? };
            if class == Class::Ok {
                pages.read_records(&reply, &mut page)?;
            }
            let (warnings, places) = Default::default();
            Ok(Page { warnings, places, ..page })
        };
        let is_new = |page: &Page| page.records.count > 0 && !self.pager.has_seen(page.records.fingerprint());
        let zero = match ask(0).await {
            Err(Halt::Failed(_)) => None,
            zero => Some(zero?).filter(is_new),
        };
        // Many sources give their first page for it, which may have changed since the pass began.
        let Some(zero) = zero else { return Ok(None) };
        Ok((ask(1).await?.records.text != zero.records.text).then_some(zero))
    }

    fn empty_page(&self, class: Class) -> Result<Page, Failure> {
        Ok(Page {
            class,
            description: String::new(),
            corrections: Vec::new(),
            records: Records::none(),
            url: None,
            lines: Vec::new(),
            also: self.job.also.iter().map(|_| Records::no_list()).collect(),
            variables: self.column_values()?,
            total: None,
            checkpoint: Value::Null,
            step: Step::End,
            warnings: Warnings::default(),
            places: Warnings::default(),
            outline: Outline::default(),
            replies: 1,
            is_page_zero: false,
            masked: 0,
            source_time: None,
            edition: None,
            _turn: None,
        })
    }

    /// Like `next`, but a failure past the total counts as the end of the list. If the failure is an outage, the page
    /// has no list rather than an empty one, and the database judges that.
    pub async fn next_or_end(&mut self) -> Result<Page, Halt> {
        match self.next().await {
            Err(Halt::Failed(failure)) if self.pager.is_past_total() => Ok(Page {
                records: if failure.is_outage() { Records::no_list() } else { Records::none() },
                also: self.job.also.iter().map(|_| Records::none()).collect(),
                description: failure.detail,
                checkpoint: self.pager.checkpoint(),
                ..self.empty_page(Class::Empty)?
            }),
            result => result,
        }
    }

    fn variables(&self) -> Variables {
        self.variables.clone().into_iter().chain(self.pager.variables()).collect()
    }

    fn column_values(&self) -> Result<Variables, Failure> {
        let variables = self.variables();
        let fill = |template: &Template| Ok((template.source.clone(), template.render_json(&variables)?.into()));
        self.job.column_templates().map(fill).collect()
    }
}
