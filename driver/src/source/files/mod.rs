//! A partition that is one file, from a URL or a folder.

pub mod folder;

use std::io::Read;

use config::job::Job;
use config::reply::Class;
use config::template::{Template, Variables};
use config::values::plain;
use readers::files::cutter::{self, Cut, Input, Plan};
use readers::files::spool::{self, Download};
use readers::files::unpack::Packed;
use replies::Response;
use replies::reply::{Reply, charset};
use replies::response::describe;
use replies::{Failure, Kind};
use reqwest::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::http::{Outgoing, url_digest};
use super::{Fetcher, Halt};

/// What tells one state of a file from another. It is stored, so a new field needs a default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Edition {
    /// A digest of what was asked for, and of how it is read.
    reading: String,
    digest: String,
    /// If one of these three is unchanged, the file need not be read to compare its digest.
    etag: Option<String>,
    modified: Option<String>,
    stamp: Option<String>,
    /// A digest of the URL that gave the first two, which say nothing of any other.
    address: Option<String>,
}

impl Edition {
    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Checkpoint {
    /// It changes with the edition's `reading` and `digest`.
    file: String,
    records: u64,
}

pub enum Opening<'a> {
    /// The contents are those last loaded. Has the edition to store, if its ETag, date or stamp may have changed.
    Unchanged(Option<Edition>),
    /// The checkpoint is that of another edition.
    Outdated,
    Open(Box<OpenFile<'a>>),
}

pub struct OpenFile<'a> {
    pub edition: Option<Edition>,
    pub contents: Contents<'a>,
}

pub enum Contents<'a> {
    /// One page, or a reply that is no file at all.
    Whole(Class, Box<Reply<'a>>),
    Stream(Box<Stream>),
}

pub struct Stream {
    cuts: cutter::Cuts,
    checkpoint: Checkpoint,
    place: String,
    /// A file in a folder, which somebody may still be writing, and its stamp.
    watched: Option<(std::fs::File, String)>,
    /// With no body.
    pub response: Response,
}

impl Stream {
    pub async fn next(&mut self) -> Result<(Cut, Value), Failure> {
        let cut = self.cuts.recv().await.unwrap_or_else(|| Err("it could not be read to its end".into()));
        if self.watched.as_ref().is_some_and(|(file, stamp)| folder::stamp(file).ok().as_ref() != Some(stamp)) {
            return Err(Failure::new(Kind::Paging, format!("{}: it changed while it was read", self.place)));
        }
        let cut = cut.map_err(|problem| Failure::new(Kind::Reply, format!("{}: {problem}", self.place)))?;
        self.checkpoint.records += cut.records.count;
        Ok((cut, serde_json::to_value(&self.checkpoint).expect("plain data")))
    }

    pub fn records(&self) -> u64 {
        self.checkpoint.records
    }
}

pub struct Opener<'a, 'b> {
    pub job: &'a Job,
    pub fetcher: &'a Fetcher<'a>,
    pub reading: String,
    /// The edition whose rows the table has, and the place that a pass has got to.
    pub stored: Option<&'b str>,
    pub checkpoint: Option<&'b Value>,
}

impl<'a> Opener<'a, '_> {
    fn stored(&self) -> Option<Edition> {
        serde_json::from_str::<Edition>(self.stored?).ok().filter(|stored| stored.reading == self.reading)
    }

    pub async fn open_url(&self, mut outgoing: Outgoing) -> Result<Opening<'a>, Halt> {
        let (job, stored) = (self.job, self.stored().filter(|_| outgoing.method == Method::GET));
        outgoing.spools = Some(job.reply.limits());
        outgoing.validators = stored.and_then(|stored| {
            let given = [(IF_NONE_MATCH, stored.etag), (IF_MODIFIED_SINCE, stored.modified)].into_iter();
            Some((given.filter_map(|(name, value)| Some((name, value?.parse().ok()?))).collect(), stored.address?))
        });
        let is_unchanged = |reply: &Reply| {
            let was_asked = outgoing.validators.as_ref().is_some_and(|(_, of)| *of == url_digest(&reply.response.url));
            was_asked && reply.response.status == StatusCode::NOT_MODIFIED
        };
        let classify = |reply: &Reply| if is_unchanged(reply) { Class::Ok } else { reply.class() };
        let (class, mut reply) = self.fetcher.fetch(&job.request, &outgoing, &job.reply, classify).await?;
        if is_unchanged(&reply) {
            return Ok(Opening::Unchanged(None));
        }
        let Some(download) = reply.response.download.take().filter(|_| class == Class::Ok) else {
            let whole = OpenFile { edition: None, contents: Contents::Whole(class, Box::new(reply)) };
            return Ok(if self.checkpoint.is_some() { Opening::Outdated } else { Opening::Open(Box::new(whole)) });
        };
        let header = |name| reply.response.header(name).filter(|value| value.len() <= 1000).map(String::from);
        // A Last-Modified of this very second is not kept: the file could change again and still have the same one.
        let modified =
            header(LAST_MODIFIED).filter(|modified| Some(modified) != header(reqwest::header::DATE).as_ref());
        let address = Some(url_digest(&reply.response.url));
        let edition = Edition { etag: header(ETAG), modified, address, ..self.edition(&download) };
        Ok(self.open(download.packed, edition, reply.response)?)
    }

    pub async fn open_path(&self, pattern: &Template, variables: &Variables) -> Result<Opening<'a>, Failure> {
        let path =
            folder::find(self.fetcher.directory, pattern, &variables.get("partition").map(plain).unwrap_or_default())?;
        let unreadable = |error| Failure::new(Kind::Request, format!("cannot read {}: {error}", path.display()));
        let file = std::fs::File::open(&path).map_err(unreadable)?;
        let stamp = Some(folder::stamp(&file).map_err(unreadable)?);
        if self.stored().is_some_and(|stored| stored.stamp == stamp) {
            return Ok(Opening::Unchanged(None));
        }
        let (copy, (answer, digest)) = (file.try_clone().map_err(unreadable)?, tokio::sync::oneshot::channel());
        std::thread::spawn(move || answer.send(spool::digest_of(&copy)));
        let digest = digest.await.expect("the thread always answers").map_err(unreadable)?;
        let download = Download { packed: Packed { file, codings: Vec::new() }, digest, size: 0 };
        let mut response = Response::ok(Vec::new());
        response.url = url::Url::from_file_path(&path).expect("it is absolute");
        let edition = Edition { stamp, ..self.edition(&download) };
        self.open(download.packed, edition, response)
    }

    fn edition(&self, download: &Download) -> Edition {
        Edition { reading: self.reading.clone(), digest: download.digest.clone(), ..Edition::default() }
    }

    fn open(&self, packed: Packed, edition: Edition, mut response: Response) -> Result<Opening<'a>, Failure> {
        let (config, place, file) =
            (&self.job.reply, describe(&response.url), format!("{}:{}", edition.reading, edition.digest));
        let resumed = self.checkpoint.map(|given| Checkpoint::deserialize(given).ok().filter(|it| it.file == file));
        if self.stored().is_some_and(|stored| stored.digest == edition.digest) {
            return Ok(Opening::Unchanged(Some(edition)));
        } else if matches!(resumed, Some(None)) {
            return Ok(Opening::Outdated);
        }
        let (limits, failure) = (config.limits(), |error| Failure::new(Kind::Reply, format!("{place}: {error}")));
        let contents = if self.job.is_streamed() {
            let checkpoint = resumed.flatten().unwrap_or(Checkpoint { file, records: 0 });
            let watched = edition
                .stamp
                .clone()
                .map(|stamp| Ok((packed.file.try_clone()?, stamp)))
                .transpose()
                .map_err(failure)?;
            let (label, to_skip) = (charset::in_header(&response), checkpoint.records);
            let cuts = cutter::start(
                Input::File(packed),
                Plan { label, to_skip, ..self.job.plan(&self.fetcher.shapes.expected) },
            );
            response.body = Vec::new();
            Contents::Stream(Stream { cuts, checkpoint, watched, response, place }.into())
        } else {
            response.body.clear();
            packed
                .unpack(&limits, |text| text.take(limits.max_size as u64 + 1).read_to_end(&mut response.body))
                .map_err(failure)?;
            if response.body.len() > limits.max_size {
                let limit = bytesize::ByteSize(limits.max_size as u64);
                return Err(failure(std::io::Error::other(format!("it is larger than reply.max_size ({limit})"))));
            }
            response.headers.remove(reqwest::header::CONTENT_ENCODING);
            let reply = Reply::new(config, &self.fetcher.shapes, response);
            if !matches!(reply.class(), Class::Ok | Class::Empty) {
                return Err(Failure::new(Kind::Reply, reply.describe()));
            }
            Contents::Whole(reply.class(), Box::new(reply))
        };
        Ok(Opening::Open(Box::new(OpenFile { edition: Some(edition), contents })))
    }
}
