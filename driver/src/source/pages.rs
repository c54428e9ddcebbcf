//! Reads one partition of a job, page after page.

use std::convert::Infallible;
use std::time::SystemTime;

use envelope::{Read, flag};
use readers::Records;
use readers::files::cutter::Cut;
use serde_json::{Value, json};
use url::Url;

use super::ahead::{Ahead, Fetched};
use super::files::{Contents, OpenFile, Opener, Opening};
use super::graphql::{self, Errors};
use super::outline::{self, Outline};
use super::places::{self, Search};
use super::warnings::Warnings;
use super::{Failure, Fetcher, Halt, Kind};
use crate::base::console::excerpt;
use crate::base::digests;
use crate::base::secrets::scrub;
use crate::config::job::Job;
use crate::config::literals::Literals;
use crate::config::reply::{Class, Format, List, Style};
use crate::config::request::Request;
use crate::config::template::{Template, Variables};
use crate::source::http::{Gate, Outgoing, Turn, describe};
use crate::source::paging::{Clues, Pager, Step};
use crate::source::reply::Reply;
use crate::source::reply::corrections::{self, Correction};

pub struct Page {
    pub class: Class,
    /// Of a reply that is not `ok`.
    pub description: String,
    pub corrections: Vec<Correction>,
    pub records: Records,
    /// The file or the request that they came from.
    url: Option<Url>,
    /// Where each of them begins in a file.
    lines: Vec<u64>,
    /// For each of the job's `also`.
    pub also: Vec<Records>,
    /// The values of the columns' templates.
    pub variables: Variables,
    /// As this reply gave it.
    pub total: Option<u64>,
    pub checkpoint: Value,
    pub step: Step,
    pub warnings: Warnings,
    pub places: Warnings,
    /// Only of a last page that nothing else proves to be the last.
    pub outline: Outline,
    /// How many replies it is made of.
    pub replies: i32,
    pub is_page_zero: bool,
    /// How many credentials were taken out of its records.
    pub masked: u64,
    /// When it was asked for, on the source's clock.
    pub source_time: Option<SystemTime>,
    /// Of the file that it is a part of.
    pub edition: Option<String>,
    /// Last, so that the next large reply comes only once this page is freed.
    _turn: Option<Turn>,
}

impl Page {
    /// Adds to the database's complaint about a bad record where to find that.
    pub fn locate(&self, failure: &mut Failure, request: &Request) {
        let (Some(url), Some((before, rest))) = (&self.url, failure.detail.split_once("bad record at position "))
        else {
            return;
        };
        // A child's records have positions of their own, and its name comes first.
        let position =
            rest.split([',', ':']).next().and_then(|it| it.parse::<usize>().ok()).filter(|_| before.is_empty());
        if let Some(line) = position.and_then(|position| self.lines.get(position.checked_sub(1)?)) {
            failure.detail.insert_str(0, &format!("line {line}: "));
        }
        let place = if url.scheme() == "file" { scrub(&describe(url)) } else { Literals::of(request).link(url) };
        failure.place = Some(place);
    }

    /// The database takes it as a sign of how numbers are written.
    fn note_delimiter(&mut self, delimiter: Option<char>) {
        self.variables.extend(delimiter.map(|delimiter| ("delimiter".into(), delimiter.to_string().into())));
    }

    /// All the pages of one case are written together, and those of an audit compared together.
    pub fn append(&mut self, mut next: Self, max_size: usize) -> Result<(), Failure> {
        if matches!(next.class, Class::Absent | Class::Verify) {
            return Err(Failure::new(Kind::Reply, next.description));
        }
        self.records.append(&next.records);
        self.also.iter_mut().zip(&next.also).for_each(|(list, more)| list.append(more));
        self.corrections.append(&mut next.corrections);
        self.warnings.merge(next.warnings);
        self.places.merge(next.places);
        self.masked += next.masked;
        self.replies += next.replies;
        (self.step, self.outline) = (next.step, next.outline);
        let size = self.records.text.len() + self.also.iter().map(|list| list.text.len()).sum::<usize>();
        (size <= max_size)
            .then_some(())
            .ok_or_else(|| Failure::new(Kind::Reply, "the pages together are larger than reply.max_size"))
    }
}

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

    /// Makes a page of what `fetch` gave, and moves on to the next.
    pub fn read(&mut self, class: Class, reply: &Reply) -> Result<Page, Failure> {
        let mut page = self.empty_page(class)?;
        let (job, mut clues, mut problem) = (self.job, Clues::default(), None);
        match class {
            Class::Verify if job.each_case.is_none() => return Err(Failure::new(Kind::Reply, reply.describe())),
            Class::Ok => {
                problem = places::misnamed_list(job, reply);
                // That is why the lists were not found, so it is reported in place of their failure.
                let explain = |failure| problem.as_ref().map_or(failure, |problem| Failure::new(Kind::Reply, problem));
                clues = self.read_records(reply, &mut page).map_err(explain)?;
                problem = problem.or_else(|| self.misreading(reply, &clues));
            }
            _ => {
                page.description = reply.describe();
                // A bare 204 is no proof that the list is empty, but a rule that matches is.
                page.records.is_list = reply.ruled_class().is_some();
                self.weigh_silence(&mut page, reply, &clues)?;
            }
        }
        Search { job, places: &mut page.places }.slashes(reply, &self.variables);
        let too_small =
            |total| format!("reply.total is {total} beside {} records, so it is not heeded", page.records.count);
        page.warnings.raise("reply.total too small", self.pager.vet_total(&mut clues).map(too_small));
        (page.total, page.source_time) = (clues.total, reply.response.source_time());
        self.note_no_list(&mut page, Some(reply));
        // The job has been told that this is the end, or has asked to stop at a repeat.
        let is_settled = clues.has_more == Some(false) || clues.next.is_some() || job.paging.style == Some(Style::None);
        let cursor = self.pager.variables().get("cursor").map(crate::base::console::plain);
        page.step = self.pager.advance(clues);
        if matches!(page.step, Step::End | Step::AtTotal) {
            problem = problem.or_else(|| outline::in_partial_reply(job, reply, &self.pager));
        }
        if page.step == Step::End && page.records.count > 0 && !is_settled && !self.pager.has_reached_total() {
            page.outline = Outline::of(job, reply, &self.pager, cursor.as_deref());
        }
        page.step = problem.map_or(page.step, Step::Broken);
        page.checkpoint = self.pager.checkpoint();
        Ok(page)
    }

    /// Why paging as the job says would read only a part of the list.
    fn misreading(&self, reply: &Reply, clues: &Clues) -> Option<String> {
        let (job, read) = (self.job, Read { records: clues.count, pages: 1 });
        let has_earlier = |connection: &str| {
            let flag = format!("{connection}/pageInfo/hasPreviousPage");
            let is_followed = job.paging.has_more.iter().any(|places| places.0.contains(&flag));
            !is_followed
                && reply.value_at(&flag) == Some(true.into())
                && outline::sizes(job).iter().any(|it| it.0 == "last")
        };
        let mut connections =
            job.list().places.iter().filter_map(|it| it.split_once("/edges/").or(it.split_once("/nodes")));
        if job.paging.style.is_none() && clues.next.is_some() && !clues.is_whole() {
            Some(
                r#"paging.next names a next page; set paging.style to the way to it, or to "none" for one page"#.into(),
            )
        } else if self.pager.is_first()
            && job.paging.style != Some(Style::None)
            && connections.any(|it| has_earlier(it.0))
        {
            Some("the first page has hasPreviousPage; ask with first, not last".into())
        } else if self.pager.is_repeat(clues) && self.pager.repeats_a_full_first_page(clues) {
            let objection = Outline::of(job, reply, &self.pager, None).objection(job, read)?;
            Some(format!("page 2 repeats page 1, so the source may ignore the page number, and {objection}"))
        } else {
            outline::cut_list(job, reply)
        }
    }

    fn note_no_list(&self, page: &mut Page, reply: Option<&Reply>) {
        if !page.records.is_list && page.total != Some(0) {
            Search { job: self.job, places: &mut page.places }.no_list(None, &self.job.list(), reply);
        }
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

    /// Fills the page from a reply that is `ok`.
    fn read_records(&self, reply: &Reply, page: &mut Page) -> Result<Clues, Failure> {
        let (job, is_first) = (self.job, self.pager.is_first());
        match graphql::errors(job, reply) {
            Some(Errors::Fatal(error)) if reply.ruled_class().is_none() => {
                return Err(Failure::new(Kind::Reply, error));
            }
            Some(Errors::Fatal(error) | Errors::Elsewhere(error)) => page.warnings.raise("errors", Some(error)),
            None => {}
        }
        if let Some(name) = reply.unlikely_charset {
            return Err(reply.failure(&format!("it says that it is {name}, and looks like UTF-8; set reply.charset")));
        }
        page.records = reply.records(&job.list(), job.paging.style() != Style::None)?;
        page.masked = self.fetcher.mask().apply(&mut page.records.text);
        page.url = Some(reply.response.url.clone());
        page.note_delimiter(reply.delimiter.get());
        let clues = self.clues(reply, &page.records)?;
        page.warnings.of_page(job, reply, &clues, is_first);
        let mut search = Search { job, places: &mut page.places };
        search.fields("reply", &job.list(), &page.records);
        search.paging(reply, &clues, is_first);
        if is_first {
            search.rules(reply);
        }
        // HTML cannot spell an empty list, so a later page with no rows counts as one.
        page.records.is_list |= job.reply.format() == Format::Html && !is_first;
        self.weigh_silence(page, reply, &clues)?;
        if self.pager.is_repeat(&clues) {
            if self.pager.repeats_a_full_first_page(&clues) {
                page.warnings.of_repeat(self.variables.get("partition"), clues.count);
            }
            (page.records, page.masked) = (Records::none(), 0);
            return Ok(clues);
        }
        for (also, records) in job.also.iter().zip(&mut page.also) {
            let has_records = page.records.count > 0;
            let missing = || reply.failure(&format!("it has nothing at {}", also.records.0.join(" or ")));
            *records = reply.list(&also.list())?.or((!has_records).then(Records::no_list)).ok_or_else(missing)?;
            page.masked += self.fetcher.mask().apply(&mut records.text);
            let mut search = Search { job, places: &mut page.places };
            search.fields(&format!("also.{}", also.name()), &also.list(), records);
            if has_records && !records.is_list {
                search.no_list(Some(also.name()), &also.list(), Some(reply));
            }
        }
        self.read_corrections(reply, page)?;
        Ok(clues)
    }

    fn read_corrections(&self, reply: &Reply, page: &mut Page) -> Result<(), Failure> {
        let Some(config) = &self.job.corrections else { return Ok(()) };
        let mut own = None;
        if let Some(places) = &config.records {
            let list = List { places: &places.0, ..self.job.reply.list() };
            let records = own.insert(reply.list(&list)?.unwrap_or_else(Records::no_list));
            page.masked += self.fetcher.mask().apply(&mut records.text);
            let warning = || format!("the page has no records at corrections.records ({})", places.0.join(" or "));
            page.warnings.weigh("corrections.records", !records.is_list && reply.lacks(&places.0), warning);
        }
        let mut records: Vec<Value> = serde_json::from_str(&own.as_ref().unwrap_or(&page.records).text)
            .map_err(|error| Failure::new(Kind::Reply, error.to_string()))?;
        // HTML has no null: what a correction does not speak of has no element.
        for record in records.iter_mut().filter_map(Value::as_object_mut) {
            self.job.reply.fields.iter().flatten().for_each(|(name, _)| _ = record.entry(name).or_insert(Value::Null));
        }
        for (field, is_found) in corrections::fields_found(config, &records) {
            Search { job: self.job, places: &mut page.places }.named("corrections", &field, is_found);
        }
        page.corrections = corrections::read(config, &records, &self.variables())
            .map_err(|error| Failure::new(Kind::Reply, format!("{error:#}")))?;
        Ok(())
    }

    /// A reply with no list is a page only if it lacks nothing else that a page would have.
    fn weigh_silence(&self, page: &mut Page, reply: &Reply, clues: &Clues) -> Result<(), Failure> {
        let owes_total = self.job.expects_total && self.job.reply.envelope.is_none() && !self.pager.has_reached_total();
        if page.records.is_list {
            return Ok(());
        } else if self.pager.was_promised() && clues.has_more.is_none() {
            return Err(reply.failure("it has no list, after a page that said there was more"));
        } else if page.class == Class::Ok && owes_total && reply.value(&self.job.reply.total).is_none() {
            return Err(reply.failure("it has neither a list nor its total"));
        }
        page.records.is_list = self.pager.is_past_total();
        Ok(())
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

    fn clues(&self, reply: &Reply, records: &Records) -> Result<Clues, Failure> {
        let unclear = || reply.failure("paging.has_more is neither true nor false");
        let has_more =
            reply.value(&self.job.paging.has_more).map(|text| flag(&text).ok_or_else(unclear)).transpose()?;
        let (count, fingerprint) = (records.count, records.fingerprint());
        Ok(Clues { count, fingerprint, total: reply.total()?, has_more, next: self.next_place(reply)? })
    }

    /// A cursor, or an absolute URL.
    fn next_place(&self, reply: &Reply) -> Result<Option<Value>, Failure> {
        let paging = &self.job.paging;
        let says_none = |next: &Value| [json!(""), json!(false), json!([]), json!({})].contains(next);
        let in_body = || reply.json_value(&paging.next).filter(|next| !says_none(next));
        let url = match paging.style {
            Some(Style::Link) if paging.next.is_none() => {
                let unreadable = |header: String| {
                    reply.failure(&format!("its Link header cannot be read ({})", excerpt(&header, 200)))
                };
                reply.response.next_link().map_err(unreadable)?.map(|link| reply.response.url.join(&link).ok())
            }
            Some(Style::Link) => in_body().map(|link| reply.resolve(link.as_str()?)),
            Some(Style::Cursor) | None => return Ok(in_body()),
            Some(Style::None | Style::Page | Style::Offset) => None,
        };
        url.map(|url| Ok(url.ok_or_else(|| reply.failure("its next link is not a URL"))?.as_str().into())).transpose()
    }
}
