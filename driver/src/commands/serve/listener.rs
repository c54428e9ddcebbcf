//! `/metrics`, `/healthz` and the report. It runs on the worker thread, so it answers while the loop is stalled.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::pulse::Pulse;
use crate::base::console::warn;
use crate::base::worker;
use crate::commands::report;
use crate::database::Database;

const TO_ASK: Duration = Duration::from_secs(2);
const TO_ANSWER: Duration = Duration::from_secs(10);
const IN_ALL: Duration = Duration::from_secs(30);
const MOST_CLIENTS: usize = 128;
const PLAIN: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy)]
enum Page {
    Metrics,
    Report,
}

#[derive(Default)]
struct Reader {
    database: Option<Database>,
    /// For each page, its text and until when it is given again. So no client can keep the database busy.
    made: [Option<(Option<String>, Instant)>; 2],
}

struct Site {
    url: String,
    pulse: Pulse,
    reader: Mutex<Reader>,
}

/// It listens until the result is dropped.
pub fn start(socket: &std::net::TcpListener, url: &str, pulse: &Pulse) -> Result<impl Sized + use<>> {
    let (socket, site) =
        (socket.try_clone()?, Site { url: url.into(), pulse: pulse.clone(), reader: Mutex::default() });
    socket.set_nonblocking(true)?;
    Ok(worker::run(async move {
        match TcpListener::from_std(socket) {
            Ok(socket) => accept(socket, site.into()).await,
            Err(error) => warn(&format!("error: cannot listen: {error}")),
        }
    }))
}

async fn accept(socket: TcpListener, site: Arc<Site>) {
    let mut clients = JoinSet::new();
    loop {
        while clients.try_join_next().is_some() {}
        if clients.len() >= MOST_CLIENTS {
            clients.join_next().await;
        }
        let Ok((stream, _)) = socket.accept().await else {
            // Such as for want of a file descriptor.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = site.clone();
        let service = service_fn(move |request| site.clone().answer(request));
        let mut server = http1::Builder::new();
        server.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(TO_ASK).max_buf_size(1 << 16);
        clients.spawn(timeout(IN_ALL, server.serve_connection(TokioIo::new(stream), service)));
    }
}

impl Site {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let read = async |page, kind| match timeout(TO_ANSWER, tokio::spawn(self.clone().read(page))).await {
            Ok(Ok(Some(text))) => (StatusCode::OK, kind, text),
            _ => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, "the database gave no answer\n".into()),
        };
        let (status, kind, body) = match request.uri().path() {
            _ if request.method() != Method::GET => (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "only GET\n".into()),
            "/healthz" => match self.pulse.trouble() {
                None => (StatusCode::OK, PLAIN, "ok\n".into()),
                Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, format!("{trouble}\n")),
            },
            "/metrics" => read(Page::Metrics, "text/plain; version=0.0.4; charset=utf-8").await,
            "/" => read(Page::Report, "text/html; charset=utf-8").await,
            _ => (StatusCode::NOT_FOUND, PLAIN, "try /, /metrics or /healthz\n".into()),
        };
        let head = Response::builder().status(status).header(CONTENT_TYPE, kind).header(ALLOW, "GET");
        Ok(head.header(CACHE_CONTROL, "no-store").header(X_CONTENT_TYPE_OPTIONS, "nosniff").body(body).expect("fixed"))
    }

    /// It is a task of its own, since a client that hangs up must not leave a statement behind it.
    async fn read(self: Arc<Self>, page: Page) -> Option<String> {
        let mut reader = timeout(TO_ANSWER, self.reader.lock()).await.ok()?;
        if reader.made[page as usize].as_ref().is_none_or(|(_, until)| *until <= Instant::now()) {
            let began = Instant::now();
            let made =
                timeout(IN_ALL, self.make(page, &mut reader.database)).await.unwrap_or_else(|late| Err(late.into()));
            let text = made.inspect_err(|error| warn(&format!("warning: the listener: {error:#}"))).ok();
            reader.made[page as usize] = Some((text, Instant::now() + began.elapsed() * 4));
        }
        reader.made[page as usize].clone()?.0
    }

    async fn make(&self, page: Page, kept: &mut Option<Database>) -> Result<String> {
        let database = match kept.take().filter(Database::is_open) {
            Some(database) => database,
            None => Database::connect_as_reader(&self.url, TO_ANSWER).await?,
        };
        let text = match page {
            Page::Metrics => database.metrics().await?,
            Page::Report => report::page(&database.report().await?).into_string(),
        };
        *kept = Some(database);
        Ok(text)
    }
}
