//! A small HTTP server on loopback, which can also misbehave as real sites do.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use native_tls::TlsAcceptor;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub at: Instant,
}

fn find_pair(encoded: &str, name: &str) -> Option<String> {
    form_urlencoded::parse(encoded.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn query(&self, name: &str) -> Option<String> {
        find_pair(self.target.split_once('?')?.1, name)
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> usize {
        self.query(name).unwrap_or_else(|| panic!("no {name} in {}", self.target)).parse().unwrap()
    }

    pub fn form(&self, name: &str) -> Option<String> {
        find_pair(&self.body, name)
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

type Stream = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()>>;

enum Body {
    Whole(Vec<u8>),
    /// Written by hand, and ended by closing the connection.
    Streamed(Stream),
}

pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Body,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: Body::Whole(body.into()) }
    }

    pub fn json(body: impl ToString) -> Self {
        Self::new(200, body.to_string()).header("Content-Type", "application/json")
    }

    pub fn streamed(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static) -> Self {
        Self { status: 200, headers: Vec::new(), body: Body::Streamed(Box::new(write)) }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    closed: AtomicBool,
}

pub struct Site {
    /// With no trailing slash.
    pub url: String,
    pub port: u16,
    shared: Arc<Shared>,
}

impl Site {
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::serve(None, answer)
    }

    pub fn serve(tls: Option<TlsAcceptor>, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let shared = Arc::new(Shared { answer: Box::new(answer), requests: Mutex::default(), closed: false.into() });
        let site = Self { url, port, shared: shared.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.closed.load(Ordering::SeqCst)) {
                let (shared, tls) = (shared.clone(), tls.clone());
                let _ = stream.set_nodelay(true);
                std::thread::spawn(move || match tls {
                    Some(tls) => converse(tls.accept(stream).map_err(io::Error::other)?, &shared),
                    None => converse(stream, &shared),
                });
            }
        });
        site
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }

    /// One numeric parameter of each request since the last call.
    pub fn take_numbers(&self, name: &str) -> Vec<usize> {
        self.take_requests().iter().map(|request| request.number(name)).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let mut request = Request {
        method: parsed.method.unwrap().to_owned(),
        target: parsed.path.unwrap().to_owned(),
        headers: parsed
            .headers
            .iter()
            .map(|header| (header.name.to_owned(), String::from_utf8_lossy(header.value).into_owned()))
            .collect(),
        body: String::new(),
        at: Instant::now(),
    };
    let length = request.header("Content-Length").map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_string(&mut request.body)?;
    Ok(request)
}

fn converse(stream: impl Read + Write, shared: &Shared) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream)?;
        shared.requests.lock().unwrap().push(request.clone());
        let reply = (shared.answer)(&request);
        let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let (head, out) = (format!("HTTP/1.1 {} Simulated\r\n{headers}", reply.status), stream.get_mut());
        match reply.body {
            Body::Whole(body) => {
                out.write_all(&[format!("{head}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), &body].concat())?
            }
            Body::Streamed(write) => {
                write!(out, "{head}Connection: close\r\n\r\n")?;
                return write(out);
            }
        }
    }
}

/// A switch that a test flips while a site is serving.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn on() -> Self {
        Self(Arc::new(true.into()))
    }

    pub fn set(&self, on: bool) {
        self.0.store(on, Ordering::SeqCst);
    }

    pub fn is_on(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub fn wait_while_on(&self) {
        crate::eventually("the switch is off", || !self.is_on());
    }
}
