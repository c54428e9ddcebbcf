//! Makes a page of a reply, and finds what the reply says about the next.

use config::job::Job;
use config::paging::Style;
use config::reply::List;
use config::reply::{Class, Format};
use config::template::{Template, Variables};
use envelope::{Read, flag};
use readers::Records;
use readers::files::cutter::Cut;
use readers::survey::is_url;
use secrets::excerpt;
use secrets::{Mask, seal};
use serde_json::{Value, json};

use crate::graphql::{self, Errors};
use crate::messages::Messages;
use crate::outline::{self, Outline};
use crate::paging::{Clues, Pager, Step, request_digest};
use crate::places::{self, Search};
use crate::reply::{Reply, corrections};
use crate::warnings::Warnings;
use crate::{Failure, Kind};
use crate::{Page, Response};

/// Reads the replies for one partition, or one case, in their order.
pub struct Reader<'a> {
    job: &'a Job,
    mask: &'a Mask,
    /// The variables that are the same for each page.
    pub partition: Variables,
    pub pager: Pager<'a>,
    /// The places of the lists from which a filter picks the records, and whether it has picked any.
    unfiltered: Vec<String>,
    has_matched: bool,
}

impl<'a> Reader<'a> {
    pub fn new(job: &'a Job, mask: &'a Mask, partition: Variables) -> Self {
        let unfiltered = job.list().places.iter().filter_map(|place| json_scanner::path::unfiltered(place)).collect();
        Self {
            job,
            mask,
            partition,
            unfiltered,
            has_matched: false,
            pager: Pager::start(&job.paging, &request_digest(job)),
        }
    }

    /// Goes to the first page, or to a checkpoint. False if that is not one of this job's.
    pub fn go_to(&mut self, checkpoint: Option<&Value>) -> Result<bool, Failure> {
        let resumed =
            checkpoint.map(|checkpoint| Pager::resume(&self.job.paging, &request_digest(self.job), checkpoint));
        let is_valid = !matches!(resumed, Some(None));
        resumed.flatten().into_iter().for_each(|pager| self.pager = pager);
        self.pager.first = self.job.paging.first_value(&self.partition)?;
        Ok(is_valid)
    }

    /// The URL of the next page, if a reply has given it: a next link or, for the first page, a mark that is one.
    pub fn link(&self) -> Option<&str> {
        let is_by_mark = self.pager.is_first() && self.job.mark.is_some() && !self.job.requests("since");
        self.pager.link().or_else(|| self.partition.get("since").filter(|_| is_by_mark)?.as_str())
    }

    /// Those of the next request.
    pub fn variables(&self) -> Variables {
        self.partition.clone().into_iter().chain(self.pager.variables()).collect()
    }

    fn column_values(&self) -> Result<Variables, Failure> {
        let variables = self.variables();
        let fill = |template: &Template| Ok((template.source.clone(), template.render_json(&variables)?.into()));
        self.job.column_templates().map(fill).collect()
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
            mark: None,
            schemas: Vec::new(),
            step: Step::End,
            warnings: Warnings::default(),
            places: Warnings::default(),
            outline: Outline::default(),
            // A program may have made any number of requests.
            replies: if self.job.request.command.is_some() { 2 } else { 1 },
            is_page_zero: false,
            masked: 0,
            source_time: None,
            edition: None,
            _turn: None,
        })
    }

    /// Whether the list may have begun a page earlier than the job did, with no total to show that.
    pub fn may_have_missed_page_zero(&self) -> bool {
        let (paging, (records, total)) = (&self.job.paging, self.pager.progress());
        let is_counted = total.is_some() || records == 0 && self.job.reply.total.is_some();
        paging.style() == Style::Page && paging.first.is_none() && !is_counted
    }

    /// A part of a file, which brings its records to `count`.
    pub fn read_cut(&self, cut: Cut, response: &Response, count: u64) -> Result<Page, Failure> {
        let Cut { mut records, lines, delimiter, is_last } = cut;
        let (masked, step) = (self.mask.apply(&mut records.text), if is_last { Step::End } else { Step::More });
        let (url, source_time) = (Some(response.url.clone()), response.source_time());
        let mut page = Page { records, lines, masked, step, url, source_time, ..self.empty_page(Class::Ok)? };
        if is_last && self.job.paging.style.is_none() {
            page.outline = Outline::of_response(self.job, response, count);
        }
        page.note_delimiter(delimiter);
        self.note_no_list(&mut page, None);
        Ok(page)
    }

    /// What a program has said since the last page.
    pub fn read_messages(&self, messages: &mut Messages, is_last: bool) -> Result<Page, Failure> {
        let mut page = self.empty_page(Class::Ok)?;
        (page.also, page.schemas) = messages.take_lists(is_last);
        page.masked = page.also.iter_mut().map(|list| self.mask.apply(&mut list.text)).sum();
        (page.records, page.step) = (page.also.remove(0), if is_last { Step::End } else { Step::More });
        // To replace, a program must list everything in one go. Records that it sent again would get further digests.
        let is_resumable = !self.job.has_digest()
            && self.job.has_since()
            && !(self.job.replaces() && self.partition.get("since").is_none_or(Value::is_null));
        if is_last {
            page.mark = messages.state().filter(|_| self.job.has_since()).map(|state| seal(&state));
            messages.warn(&mut page.warnings);
        } else if is_resumable {
            page.checkpoint = messages.state().map_or(Value::Null, |state| json!({"state": seal(&state)}));
        }
        Ok(page)
    }

    fn read_mark(&self, reply: &Reply, page: &mut Page) -> Result<(), Failure> {
        let Some(places) = &self.job.mark else { return Ok(()) };
        let mut mark = reply.value(&self.job.mark).filter(|mark| !mark.is_empty());
        if let Some(text) = mark.as_ref().filter(|_| !self.job.requests("since")) {
            let link = reply.resolve(text).filter(|_| is_url(&json!(text).to_string()));
            mark =
                Some(link.ok_or_else(|| reply.failure("its mark is no URL, and the request has no {since}"))?.into());
        }
        if mark.is_some() || page.step != Step::More && self.pager.progress().0 > 0 {
            Search { job: self.job, places: &mut page.places }.named(
                "since.next",
                &places.0.join(" or "),
                mark.is_some(),
            );
        }
        page.mark = mark.map(|mark| seal(&mark));
        Ok(())
    }

    /// The page before the first, which moves nothing on.
    pub fn read_page_zero(&self, class: Class, reply: &Reply) -> Result<Page, Failure> {
        let fresh = Self::new(self.job, self.mask, self.partition.clone());
        let mut page = Page { is_page_zero: true, checkpoint: self.pager.checkpoint(), ..fresh.empty_page(class)? };
        if class == Class::Ok {
            fresh.read_records(reply, &mut page)?;
        }
        Ok(Page { warnings: Warnings::default(), places: Warnings::default(), ..page })
    }

    /// If the failure is an outage, the page has no list rather than an empty one, and the database judges that.
    pub fn page_past_total(&self, failure: Failure) -> Result<Page, Failure> {
        Ok(Page {
            records: if failure.is_outage() { Records::no_list() } else { Records::none() },
            also: self.job.also.iter().map(|_| Records::none()).collect(),
            description: failure.detail,
            checkpoint: self.pager.checkpoint(),
            ..self.empty_page(Class::Empty)?
        })
    }

    /// Makes a page of a reply, and moves on to the next.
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
        Search { job, places: &mut page.places }.slashes(reply, &self.partition);
        let too_small =
            |total| format!("reply.total is {total} beside {} records, so it is not heeded", page.records.count);
        let believed = self.pager.believe(&clues);
        let disbelieved = clues.total.filter(|&total| self.pager.is_first() && total > 0 && believed.is_none());
        page.warnings.raise("reply.total too small", disbelieved.map(too_small));
        clues.total = believed;
        (page.total, page.source_time) = (clues.total, reply.response.source_time());
        // The job has been told that this is the end, or has asked to stop at a repeat.
        let is_settled = clues.has_more == Some(false) || clues.next.is_some() || job.paging.style == Some(Style::None);
        let cursor = self.pager.variables().get("cursor").map(config::values::plain);
        page.step = self.pager.advance(clues);
        self.has_matched |= page.records.count > 0;
        // A filter that passes over a whole list may be misspelt, so that is no empty list.
        if !self.unfiltered.is_empty() && !self.has_matched && page.step != Step::More && self.pager.progress().0 > 0 {
            page.records.is_list = false;
        }
        self.note_no_list(&mut page, Some(reply));
        if matches!(page.step, Step::End | Step::AtTotal) {
            problem = problem.or_else(|| outline::in_partial_reply(job, reply, &self.pager));
        }
        if page.step == Step::End && page.records.count > 0 && !is_settled && !self.pager.has_reached_total() {
            page.outline = Outline::of(job, reply, &self.pager, cursor.as_deref());
        }
        if class == Class::Ok {
            self.read_mark(reply, &mut page)?;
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
        page.masked = self.mask.apply(&mut page.records.text);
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
                page.warnings.of_repeat(self.partition.get("partition"), clues.count);
            }
            (page.records, page.masked) = (Records::none(), 0);
            return Ok(clues);
        }
        for (also, records) in job.also.iter().zip(&mut page.also) {
            let has_records = page.records.count > 0;
            let missing = || reply.failure(&format!("it has nothing at {}", also.records.0.join(" or ")));
            *records = reply.list(&also.list())?.or((!has_records).then(Records::no_list)).ok_or_else(missing)?;
            page.masked += self.mask.apply(&mut records.text);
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
            page.masked += self.mask.apply(&mut records.text);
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

    fn clues(&self, reply: &Reply, records: &Records) -> Result<Clues, Failure> {
        let unclear = || reply.failure("paging.has_more is neither true nor false");
        let has_more = reply
            .value(&self.job.paging.has_more)
            .map(|text| flag(&text).or(text.parse::<u64>().is_ok().then_some(true)).ok_or_else(unclear))
            .transpose()?;
        // The source's pages have the records that a filter leaves out too.
        let all =
            (!self.unfiltered.is_empty()).then(|| reply.list(&List { places: &self.unfiltered, ..self.job.list() }));
        let all = all.transpose()?.flatten().filter(|all| all.count > records.count);
        let records = all.as_ref().unwrap_or(records);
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
