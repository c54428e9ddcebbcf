//! Reads one partition of a job, page after page.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Failure, Fetcher, Halt, Kind};
use crate::config::job::Job;
use crate::config::reply::{Class, Format, Style};
use crate::config::template::{Template, Variables};
use crate::source::http::Outgoing;
use crate::source::paging::{Clues, Pager, Step};
use crate::source::reply::corrections::{self, Correction};
use crate::source::reply::{Records, Reply};

pub struct Page {
    pub class: Class,
    /// Of a reply that is not `ok`.
    pub description: String,
    pub corrections: Vec<Correction>,
    pub records: Records,
    /// For each of the job's `also`.
    pub also: Vec<Records>,
    /// The values of the columns' templates.
    pub variables: Variables,
    /// As this reply gave it.
    pub total: Option<u64>,
    pub checkpoint: Value,
    pub step: Step,
}

impl Page {
    /// All the pages of one case are written together, and those of an audit compared together.
    pub fn append(&mut self, mut next: Self, max_size: usize) -> Result<(), Failure> {
        if matches!(next.class, Class::Absent | Class::Verify) {
            return Err(Failure::new(Kind::Reply, next.description));
        }
        self.records.append(&next.records);
        self.also.iter_mut().zip(&next.also).for_each(|(list, more)| list.append(more));
        self.corrections.append(&mut next.corrections);
        self.step = next.step;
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
}

/// Changes with whatever changes the meaning of a page number or a cursor. Secrets count by name only.
fn digest(job: &Job) -> String {
    let mut request = job.request.clone();
    (request.headers, request.auth) = Default::default();
    let mut parts: Vec<_> =
        request.templates().iter().map(|(name, template)| format!("{name}={}", template.source)).collect();
    parts.sort();
    parts.extend(request.body.iter().flat_map(|body| body.constants()).map(Value::to_string));
    let paging = (job.paging.style() as u8, job.paging.size, job.paging.first);
    let digest = Sha256::digest(serde_json::to_vec(&(parts, paging)).expect("plain data"));
    digest[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl<'a> Pages<'a> {
    pub fn start(job: &'a Job, fetcher: &'a Fetcher<'a>, variables: Variables) -> Self {
        Self { job, fetcher, variables, pager: Pager::start(&job.paging, &digest(job)) }
    }

    /// False if the checkpoint belongs to another request.
    pub fn resume(&mut self, checkpoint: &Value) -> bool {
        Pager::resume(&self.job.paging, &digest(self.job), checkpoint).map(|pager| self.pager = pager).is_some()
    }

    pub async fn next(&mut self) -> Result<Page, Halt> {
        let job = self.job;
        let variables = self.variables();
        let mut outgoing = Outgoing::new(&job.request, &variables).map_err(Failure::from)?;
        if let Some(link) = self.pager.link() {
            outgoing.url = link
                .parse()
                .map_err(|error| Failure::new(Kind::Paging, format!("the next link is invalid: {error}")))?;
        }
        let (class, reply) = self
            .fetcher
            .fetch(&job.request, &outgoing, &job.reply, |reply| {
                if job.each_case.is_some() { reply.case_class() } else { reply.class() }
            })
            .await?;
        let (mut records, mut clues) = (Records::none(), Clues::default());
        match class {
            Class::Verify if job.each_case.is_none() => return Err(Failure::new(Kind::Reply, reply.describe()).into()),
            Class::Ok => {
                records = reply.records(job.paging.style() != Style::None)?;
                clues = self.clues(&reply, &records)?;
                // HTML has no other way to end a list whose selector has already found rows.
                records.is_list |= job.reply.format() == Format::Html && !self.pager.is_first();
            }
            // A bare 204 says nothing. A user's rule does.
            _ => records.is_list = reply.ruled_class().is_some(),
        }
        if !records.is_list {
            self.require_reason_for_silence(class, &reply, &clues)?;
            records.is_list = self.pager.is_past_total();
        }
        let has_lists = class == Class::Ok && !self.pager.is_repeat(&clues);
        if self.pager.is_repeat(&clues) {
            records = Records::none();
        }
        let mut also = Vec::new();
        for list in &job.also {
            let found = if has_lists { reply.list(&list.records.0, &list.fields)? } else { None };
            let missing = || reply.failure(&format!("it has nothing at {}", list.records.0.join(" or ")));
            also.push(found.or((records.count == 0).then(Records::no_list)).ok_or_else(missing)?);
        }
        let filled = self.column_values(&variables)?;
        let mut corrections = Vec::new();
        if let Some(config) = job.corrections.as_ref().filter(|_| class == Class::Ok) {
            let own = config.records.as_ref().map(|places| reply.list(&places.0, &job.reply.fields)).transpose()?;
            let own = own.map(|list| list.unwrap_or_else(Records::none));
            corrections = corrections::read(config, own.as_ref().unwrap_or(&records), &variables)
                .map_err(|error| Failure::new(Kind::Reply, format!("{error:#}")))?;
        }
        let description = if class == Class::Ok { String::new() } else { reply.describe() };
        let total = clues.total;
        let step = match self.pager.advance(clues) {
            Step::End if job.paging.style.is_none() && class == Class::Ok && reply.next_link().is_some() => Step::Broken(
                "the Link header names a next page; set paging.style to \"link\", or to \"none\" for the first page alone".into(),
            ),
            step => step,
        };
        Ok(Page {
            class,
            description,
            corrections,
            records,
            also,
            variables: filled,
            total,
            checkpoint: self.pager.checkpoint(),
            step,
        })
    }

    /// A reply with no list is a page only if it lacks nothing else that a page would have.
    fn require_reason_for_silence(&self, class: Class, reply: &Reply, clues: &Clues) -> Result<(), Failure> {
        let owes_total = self.job.expects_total && self.job.reply.envelope.is_none() && !self.pager.has_reached_total();
        if self.pager.was_promised() && clues.has_more.is_none() {
            Err(reply.failure("it has no list, after a page that said there was more"))
        } else if class == Class::Ok && owes_total && reply.value(&self.job.reply.total).is_none() {
            Err(reply.failure("it has neither a list nor its total"))
        } else {
            Ok(())
        }
    }

    /// Past the total a source owes us nothing, so a failure there is the end of its list. An outage ends the reading
    /// too, but gives no list, and the database judges that.
    pub async fn next_or_end(&mut self) -> Result<Page, Halt> {
        match self.next().await {
            Err(Halt::Failed(failure)) if self.pager.is_past_total() => Ok(Page {
                class: Class::Empty,
                description: String::new(),
                corrections: Vec::new(),
                records: if failure.is_outage() { Records::no_list() } else { Records::none() },
                also: self.job.also.iter().map(|_| Records::none()).collect(),
                variables: self.column_values(&self.variables())?,
                total: None,
                checkpoint: self.pager.checkpoint(),
                step: Step::End,
            }),
            result => result,
        }
    }

    fn variables(&self) -> Variables {
        self.variables.clone().into_iter().chain(self.pager.variables()).collect()
    }

    fn column_values(&self, variables: &Variables) -> Result<Variables, Failure> {
        let fill = |template: &Template| Ok((template.source.clone(), template.render_json(variables)?.into()));
        self.job.column_templates().map(fill).collect()
    }

    fn clues(&self, reply: &Reply, records: &Records) -> Result<Clues, Failure> {
        let paging = &self.job.paging;
        let has_more = match reply.value(&paging.has_more).map(|flag| flag.to_lowercase()).as_deref() {
            None => None,
            Some("true" | "1" | "y" | "yes") => Some(true),
            Some("false" | "0" | "n" | "no") => Some(false),
            Some(_) => return Err(reply.failure("paging.has_more is neither true nor false")),
        };
        let mut next = match paging.style() {
            Style::Link if paging.next.is_none() => reply.next_link().map(Value::from),
            Style::Link | Style::Cursor => reply.json_value(&paging.next).filter(|next| *next != "" && *next != false),
            _ => None,
        };
        if let Some(link) = next.as_mut().filter(|_| paging.style() == Style::Link) {
            let url = link.as_str().and_then(|link| reply.response.url.join(link).ok());
            *link = url.ok_or_else(|| reply.failure("its next link is not a URL"))?.as_str().into();
        }
        Ok(Clues { count: records.count, fingerprint: records.fingerprint(), total: reply.total()?, has_more, next })
    }
}
