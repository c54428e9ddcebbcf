//! A Singer tap or an Airbyte source, cut into pages as it speaks.

use std::time::Duration;

use replies::messages::Messages;
use replies::{Failure, Kind, Page, Reader};
use tokio::time::{Instant, timeout_at};

use super::process::Program;

/// How long a record or a state waits for others to fill its page.
const LINGER: Duration = Duration::from_secs(1);

pub struct Streams<'a> {
    program: Program,
    messages: Messages<'a>,
    began_with_state: bool,
    unread: Vec<u8>,
    longest_line: usize,
    ending: Option<Result<(), Failure>>,
    pub count: u64,
}

impl<'a> Streams<'a> {
    pub fn new(program: Program, messages: Messages<'a>, longest_line: usize) -> Self {
        let began_with_state = messages.state().is_some();
        Self { program, messages, began_with_state, unread: Vec::new(), longest_line, ending: None, count: 0 }
    }

    pub async fn next(&mut self, reader: &Reader<'_>) -> Result<Page, Failure> {
        let (mut due, mut searched) = (None, 0);
        while self.ending.is_none() {
            if let Err(problem) = self.read_lines(searched) {
                self.ending = Some(Err(Failure::new(Kind::Reply, format!("{}: {problem}", self.program.name))));
                break;
            }
            due = due.or(self.messages.has_news().then(|| Instant::now() + LINGER));
            if self.messages.is_full() || due.is_some_and(|due| due <= Instant::now()) {
                break;
            }
            searched = self.unread.len();
            let read = self.program.read(&mut self.unread);
            match if let Some(due) = due { timeout_at(due, read).await } else { Ok(read.await) } {
                Ok(Ok(true)) => {}
                Ok(ended) => self.ending = Some(self.judge(ended.map(drop))),
                Err(_) => break,
            }
        }
        // What came before a failure is kept, and the failure comes next.
        if let Some(Err(failure)) = self.ending.take_if(|ending| ending.is_err() && !self.messages.has_news()) {
            return Err(failure);
        }
        let page = reader.read_messages(&mut self.messages, matches!(self.ending, Some(Ok(()))))?;
        self.count += page.records.count;
        Ok(page)
    }

    /// Until the page is full. The first `searched` bytes are known to have no line end.
    fn read_lines(&mut self, mut searched: usize) -> Result<(), String> {
        let mut start = 0;
        while let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]).filter(|_| !self.messages.is_full()) {
            self.messages.read(&self.unread[start..searched + end])?;
            (start, searched) = (searched + end + 1, searched + end + 1);
        }
        self.unread.drain(..start);
        if self.unread.len() > self.longest_line && !self.messages.is_full() {
            return Err("a line is longer than reply.max_size".into());
        }
        Ok(())
    }

    fn judge(&mut self, exit: Result<(), Failure>) -> Result<(), Failure> {
        let of_reply = |program: &Program, problem| Failure::new(Kind::Reply, format!("{}: {problem}", program.name));
        if exit.is_ok() {
            self.messages.read(&self.unread).map_err(|problem| of_reply(&self.program, problem))?;
        }
        if let Some(error) = &self.messages.error {
            return Err(self.program.failure(Kind::Program, &format!("reported an error: {error}")));
        }
        exit?;
        // With a state it may pass over a stream, so its state must not outlast this failure.
        let lack = self.messages.lack().filter(|_| !self.began_with_state);
        lack.map_or(Ok(()), |problem| Err(of_reply(&self.program, problem).starting_over()))
    }
}
