//! `request.command`: a program whose output is the reply.

mod process;
mod rows;
mod streams;

use std::io::Read;

use config::job::Job;
use config::reply::{Class, Format};
use config::template::{Template, Variables};
use readers::files::unpack::unpack_stream;
use replies::catalog::Catalog;
use replies::messages::Messages;
use replies::{Failure, Kind, Page, Reader, Reply, Response};

use self::process::Program;
use self::rows::Rows;
use self::streams::Streams;
use super::{Fetcher, Halt};

/// An output that is cut into pages as it comes.
pub enum Flow<'a> {
    Rows(Box<Rows>),
    Streams(Box<Streams<'a>>),
}

pub struct Launcher<'a> {
    pub job: &'a Job,
    pub fetcher: &'a Fetcher<'a>,
    pub variables: Variables,
}

fn response_of(program: &Program, body: Vec<u8>) -> Response {
    let url = format!("program:{}", secrets::escape_url(&program.name)).parse().expect("it is escaped");
    Response { url, ..Response::ok(body) }
}

impl<'a> Launcher<'a> {
    fn command(&self) -> &'a [Template] {
        self.job.request.command.as_deref().unwrap_or_default()
    }

    /// Each start counts as a request to the job's source.
    async fn start(&self, command: &[Template], files: &[(&str, String)]) -> Result<Program, Halt> {
        self.fetcher.take_slot("").await?;
        let (variables, timeout) = (self.variables.clone(), self.job.request.timeout());
        Ok(Program::start(command, variables, files, self.fetcher.directory, timeout).map_err(Failure::from)?)
    }

    pub async fn whole(&self) -> Result<(Class, Reply<'a>), Halt> {
        let (config, mut program, mut output) = (&self.job.reply, self.start(self.command(), &[]).await?, Vec::new());
        program.read_all(&mut output, config.max_size()).await?;
        let (mut body, most) = (Vec::new(), config.max_size() as u64);
        let unpacked =
            unpack_stream(&output[..], &config.limits(), |text| match text.take(most + 1).read_to_end(&mut body)? {
                size if size as u64 > most => Err(std::io::Error::other("it is larger than reply.max_size")),
                _ => Ok(()),
            });
        unpacked.map_err(|error| Failure::new(Kind::Reply, format!("{}: {error}", program.name)))?;
        let reply = Reply::new(config, &self.fetcher.shapes, response_of(&program, body));
        match if self.job.each_case.is_some() { reply.case_class() } else { reply.class() } {
            class @ (Class::Ok | Class::Empty | Class::Absent | Class::Verify) => Ok((class, reply)),
            _ => Err(Failure::new(Kind::Reply, reply.describe()).into()),
        }
    }

    /// `state` is that of a protocol.
    pub async fn flow(&self, state: Option<&str>) -> Result<Flow<'a>, Halt> {
        let (job, format) = (self.job, self.job.reply.format());
        if !format.is_protocol() {
            let program = self.start(self.command(), &[]).await?;
            let response = response_of(&program, Vec::new());
            return Ok(Flow::Rows(Rows::new(program, job.plan(&self.fetcher.shapes.expected), response).into()));
        }
        let no_state = if format == Format::Airbyte { "[]" } else { "{}" };
        let (mut files, mut schemas) = (vec![("state_file", state.unwrap_or(no_state).to_owned())], Vec::new());
        if format == Format::Airbyte {
            let catalog = self.discover().await?;
            files.push(("catalog_file", catalog.configured.to_string()));
            schemas = catalog.schemas;
        }
        let program = self.start(self.command(), &files).await?;
        Ok(Flow::Streams(Streams::new(program, Messages::new(job, state, schemas), job.reply.max_size()).into()))
    }

    /// Runs the command with `discover` for `read`, and without the options that name our files.
    async fn discover(&self) -> Result<Catalog, Halt> {
        let mut command = Vec::<Template>::new();
        for argument in self.command() {
            if argument.variables().any(|name| ["state_file", "catalog_file"].contains(&name)) {
                command.pop_if(|_| argument.begins_with_variable());
            } else {
                command.push(if argument.source == "read" {
                    "discover".to_owned().try_into().expect("plain text")
                } else {
                    argument.clone()
                });
            }
        }
        let (mut program, mut said) = (self.start(&command, &[]).await?, Vec::new());
        let exit = program.read_all(&mut said, self.job.reply.max_size()).await;
        match (Catalog::of(self.job, &String::from_utf8_lossy(&said)), exit) {
            (Ok(catalog), Ok(())) => Ok(catalog),
            (Err(problem), Ok(())) => Err(Failure::new(Kind::Reply, format!("{}: {problem}", program.name)).into()),
            (catalog, Err(failure)) => Err(Failure {
                detail: catalog.err().into_iter().fold(failure.detail, |exit, problem| format!("{problem}; {exit}")),
                ..failure
            }
            .into()),
        }
    }
}

impl Flow<'_> {
    pub async fn next(&mut self, reader: &Reader<'_>) -> Result<Page, Failure> {
        match self {
            Self::Rows(rows) => rows.next(reader).await,
            Self::Streams(streams) => streams.next(reader).await,
        }
    }

    pub fn records(&self) -> u64 {
        match self {
            Self::Rows(rows) => rows.count,
            Self::Streams(streams) => streams.count,
        }
    }
}
