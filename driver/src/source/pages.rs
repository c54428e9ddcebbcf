//! Fetches one partition of a job, page after page.

use std::convert::Infallible;

use config::digests;
use config::job::Job;
use config::reply::Class;
use config::request::Request;
use config::template::Variables;
use replies::paging::{Pager, Step, request_digest};
use replies::{Failure, Kind, Page, Reader, Reply, places};
use serde_json::{Value, json};

use super::ahead::{Ahead, Fetched};
use super::files::{Contents, OpenFile, Opener, Opening};
use super::http::{Gate, Outgoing};
use super::programs::{Flow, Launcher};
use super::{Fetcher, Halt, before};

pub struct Pages<'a> {
    job: &'a Job,
    fetcher: &'a Fetcher<'a>,
    pub reader: Reader<'a>,
    /// If this is set, a large page must be dropped before the next can come.
    pub gate: Option<Gate>,
    ahead: Option<Ahead<'a>>,
    file: Option<Box<OpenFile<'a>>>,
    flow: Option<Flow<'a>>,
    has_begun: bool,
}

/// Where a claim stands with its partition.
pub enum Standing {
    Ready,
    /// The file is as it was last loaded. Has the edition to store, if its ETag, date or stamp may have changed.
    Unchanged(Option<String>),
    /// The checkpoint belongs to another request, or another edition.
    Outdated,
}

async fn send<'a>(job: &'a Job, fetcher: &'a Fetcher<'a>, outgoing: Outgoing) -> Fetched<'a> {
    let classify = |reply: &Reply| if job.each_case.is_some() { reply.case_class() } else { reply.class() };
    fetcher.fetch(&job.request, &outgoing, &job.reply, classify).await
}

impl<'a> Pages<'a> {
    pub fn start(job: &'a Job, fetcher: &'a Fetcher<'a>, variables: Variables) -> Self {
        let reader = Reader::new(job, fetcher.mask(), variables);
        Self { job, fetcher, reader, gate: None, ahead: None, file: None, flow: None, has_begun: false }
    }

    /// Has later pages fetched while the result is polled, if the job asks for that.
    pub fn fetch_ahead(&mut self) -> impl Future<Output = Infallible> + use<'a> {
        let (ahead, fetching) = Ahead::new(self.job.paging.ahead.map_or(1, |count| count.get().into()));
        self.ahead = Some(ahead);
        fetching
    }

    /// Opens the values that the database has kept for the pass, and gets those that are missing. `store` is to keep them.
    /// False if a token was among them, which only the process that got it can know.
    pub async fn prepare(&mut self, store: impl AsyncFn(Value) -> Result<(), Halt>) -> Result<bool, Halt> {
        let variables = &mut self.reader.partition;
        for (name, value) in variables.iter_mut().filter(|(name, _)| *name == "since" || name.starts_with("before.")) {
            match value.as_str().map(secrets::unseal) {
                None => {}
                Some(Some(text)) => *value = text.into(),
                Some(None) if name != "since" => return Ok(false),
                Some(None) => {
                    let lost = "{since} holds a secret that is no longer known; run with --full";
                    return Err(Failure::new(Kind::Request, lost).into());
                }
            }
        }
        before::take_steps(self.job, self.fetcher, variables, store).await.map(|()| true)
    }

    /// For a reading that nothing is kept of.
    async fn begin(&mut self) -> Result<(), Halt> {
        if !self.has_begun {
            self.prepare(async |_| Ok(())).await?;
            self.resume(None, None).await?;
        }
        Ok(())
    }

    fn launcher(&self) -> Launcher<'a> {
        Launcher { job: self.job, fetcher: self.fetcher, variables: self.reader.variables() }
    }

    /// Goes to the checkpoint. A program is started for that, and a file is opened and compared with the `stored` edition.
    pub async fn resume(&mut self, checkpoint: Option<&Value>, stored: Option<&str>) -> Result<Standing, Halt> {
        let job = self.job;
        self.has_begun = true;
        if job.flows() {
            let state = match checkpoint.map(|checkpoint| secrets::unseal(checkpoint["state"].as_str()?)) {
                Some(None) => return Ok(Standing::Outdated),
                resumed => resumed.flatten().or_else(|| Some(self.reader.partition.get("since")?.as_str()?.into())),
            };
            self.flow = Some(self.launcher().flow(state.as_deref()).await?);
            return Ok(Standing::Ready);
        } else if !job.reads_files() {
            return Ok(if self.reader.go_to(checkpoint)? { Standing::Ready } else { Standing::Outdated });
        }
        let reading =
            digests::short(format!("{} {} {:?}", request_digest(job), json!(self.reader.partition), job.reply), 8);
        let opener = Opener { job, fetcher: self.fetcher, reading, stored, checkpoint };
        let opening = match &job.request.file {
            Some(pattern) => opener.open_path(pattern, &self.reader.partition).await?,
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
            failure
                .detail
                .extend(places::escaped_slash(self.job, &self.reader.partition).map(|advice| format!("; {advice}")));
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
            _ => self.flow.as_ref().map_or(self.reader.pager.progress(), |flow| (flow.records(), None)),
        }
    }

    pub async fn next(&mut self) -> Result<Page, Halt> {
        self.begin().await?;
        if let Some(flow) = &mut self.flow {
            return Ok(flow.next(&self.reader).await?);
        }
        let edition = self.file.as_ref().and_then(|file| Some(file.edition.as_ref()?.to_text()));
        let page = async {
            if let Some(Contents::Stream(stream)) = self.file.as_mut().map(|file| &mut file.contents) {
                let (cut, checkpoint) = stream.next().await?;
                return Ok(Page { checkpoint, ..self.reader.read_cut(cut, &stream.response, stream.records())? });
            }
            let (class, mut reply) = self.fetch().await?.expect("it is no stream");
            let page = Page { _turn: reply.response.turn.take(), ..self.reader.read(class, &reply)? };
            if let Some(ahead) = &mut self.ahead {
                ahead.note(if page.step == Step::More { page.records.count } else { 0 }, reply.text.len());
            }
            Ok(page)
        };
        page.await.map(|page| Page { edition, ..page }).map_err(|halt| self.blame(halt))
    }

    /// `None` for a file or an output that is streamed in pages, which only `next` can give.
    pub async fn fetch(&mut self) -> Result<Option<(Class, Reply<'a>)>, Halt> {
        self.begin().await?;
        match self.file.take_if(|file| matches!(file.contents, Contents::Whole(..))).map(|file| file.contents) {
            Some(Contents::Whole(class, reply)) => Ok(Some((class, *reply))),
            _ if self.file.is_some() || self.flow.is_some() => Ok(None),
            _ if self.job.request.command.is_some() => self.launcher().whole().await.map(Some),
            _ => match self.fetched_ahead().await {
                Some(fetched) => fetched.map(Some),
                None => send(self.job, self.fetcher, self.outgoing()?).await.map(Some),
            },
        }
    }

    async fn fetched_ahead(&mut self) -> Option<Fetched<'a>> {
        let (job, fetcher, ahead) = (self.job, self.fetcher, self.ahead.as_mut()?);
        while let Some((later, stride)) =
            ahead.wanted().filter(|&(later, stride)| self.reader.pager.may_have(later, stride))
        {
            let variables =
                self.reader.partition.clone().into_iter().chain(self.reader.pager.later_variables(later, stride));
            let Ok(outgoing) = Outgoing::new(&job.request, &variables.collect()) else { break };
            ahead.ask(|gate| send(job, fetcher, Outgoing { gate: Some(gate), ..outgoing }));
        }
        ahead.next().await
    }

    pub fn outgoing(&self) -> Result<Outgoing, Failure> {
        let mut outgoing = Outgoing::new(&self.job.request, &self.reader.variables())?;
        outgoing.gate = self.gate.clone();
        if let Some(link) = self.reader.link() {
            outgoing.url = link
                .parse()
                .map_err(|error| Failure::new(Kind::Paging, format!("the next link is invalid: {error}")))?;
        }
        Ok(outgoing)
    }

    /// Asks once for the page before the first. `None` if it is an error, is empty, or is another page over again.
    pub async fn page_zero(&self) -> Result<Option<Page>, Halt> {
        let (job, request) = (self.job, Request { retries: Some(0), ..self.job.request.clone() });
        let ask = async |number: u64| {
            let mut variables = self.reader.partition.clone();
            variables
                .extend(Pager::start(&job.paging, "").variables().into_iter().chain([("page".into(), number.into())]));
            let (class, reply) = if request.command.is_some() {
                Launcher { variables, ..self.launcher() }.whole().await?
            } else {
                let outgoing = Outgoing::new(&request, &variables).map_err(Failure::from)?;
                self.fetcher.fetch(&request, &outgoing, &job.reply, |reply| reply.class()).await?
            };
            Ok(self.reader.read_page_zero(class, &reply)?)
        };
        let is_new = |page: &Page| page.records.count > 0 && !self.reader.pager.has_seen(page.records.fingerprint());
        let zero = match ask(0).await {
            Err(Halt::Failed(_)) => None,
            zero => Some(zero?).filter(is_new),
        };
        // Many sources give their first page for it, which may have changed since the pass began.
        let Some(zero) = zero else { return Ok(None) };
        Ok((ask(1).await?.records.text != zero.records.text).then_some(zero))
    }

    /// Like `next`, but a failure past the total counts as the end of the list.
    pub async fn next_or_end(&mut self) -> Result<Page, Halt> {
        match self.next().await {
            Err(Halt::Failed(failure)) if self.reader.pager.is_past_total() => {
                Ok(self.reader.page_past_total(failure)?)
            }
            result => result,
        }
    }
}
