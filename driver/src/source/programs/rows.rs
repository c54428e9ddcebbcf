//! A program's CSV, JSON Lines or workbook, cut into pages as it comes.

use readers::files::cutter::{self, Cuts, Input, Plan};
use replies::paging::Step;
use replies::{Failure, Kind, Page, Reader, Response};
use tokio::sync::mpsc;

use super::process::Program;

pub struct Rows {
    program: Program,
    /// `None` once the program has ended.
    pipe: Option<mpsc::Sender<Vec<u8>>>,
    /// What has come after the last line end. It may be half a line, if the program then fails.
    tail: Vec<u8>,
    longest_tail: usize,
    cuts: Cuts,
    failure: Option<Failure>,
    pub count: u64,
    response: Response,
}

impl Rows {
    pub fn new(program: Program, plan: Plan, response: Response) -> Self {
        let ((pipe, chunks), longest_tail) = (mpsc::channel(4), plan.limits.max_size);
        let cuts = cutter::start(Input::Pipe(chunks), plan);
        Self { program, pipe: Some(pipe), tail: Vec::new(), longest_tail, cuts, failure: None, count: 0, response }
    }

    pub async fn next(&mut self, reader: &Reader<'_>) -> Result<Page, Failure> {
        let cut = loop {
            let pipe = self.pipe.clone();
            let piece = async {
                let room = pipe?.reserve_owned().await.ok()?;
                let before = self.tail.len();
                Some((room, before, self.program.read(&mut self.tail).await))
            };
            tokio::select! {
                biased;
                cut = self.cuts.recv() => break cut,
                Some((room, before, goes_on)) = piece => {
                    let end = match &goes_on {
                        Ok(true) if self.tail.len() <= self.longest_tail => {
                            self.tail[before..].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| before + end + 1)
                        }
                        Ok(_) => self.tail.len(),
                        Err(_) => 0,
                    };
                    if end > 0 {
                        let rest = self.tail.split_off(end);
                        room.send(std::mem::replace(&mut self.tail, rest));
                    }
                    self.pipe.take_if(|_| !matches!(goes_on, Ok(true)));
                    self.failure = goes_on.err();
                }
            }
        };
        let Some(Ok(cut)) = cut else {
            let problem = cut.and_then(Result::err).unwrap_or("it could not be read to its end".into());
            return Err(self
                .failure
                .take()
                .unwrap_or_else(|| Failure::new(Kind::Reply, format!("{}: {problem}", self.program.name))));
        };
        self.count += cut.records.count;
        let page = reader.read_cut(cut, &self.response, self.count)?;
        // The lines before a failure are kept, and the failure comes next.
        Ok(if self.failure.is_some() { Page { step: Step::More, ..page } } else { page })
    }
}
