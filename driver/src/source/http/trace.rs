//! What `-v` shows of each exchange, and a request as a command that repeats it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use config::secrecy::is_sensitive;
use regex::{Captures, Regex};
use replies::Failure;
use replies::Response;
use reqwest::Method;
use reqwest::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use secrets::excerpt;
use secrets::{Sealed, holds_credential};

use super::Outgoing;
use crate::base::console::warn;

const LONGEST_BODY: usize = 500;

static VERBOSITY: AtomicU8 = AtomicU8::new(0);

pub fn set_verbosity(count: u8) {
    VERBOSITY.store(count, Relaxed);
}

/// Hides the values whose names suggest a secret. Registered credentials stay, and are replaced by their labels later.
fn masked(text: &str) -> String {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?<head>(?:^|[?&])(?<parameter>[\w.-]+)=|"(?<member>[\w.-]+)"\s*:\s*")(?<value>[^&"\s<>]+)"#)
            .unwrap()
    });
    let mask = |found: &Captures| {
        let name = found.name("parameter").or(found.name("member")).map_or("", |name| name.as_str());
        let is_hidden = is_sensitive(name) && !holds_credential(&found["value"]);
        format!("{}{}", &found["head"], if is_hidden { "***" } else { &found["value"] })
    };
    ASSIGNMENT.replace_all(text, mask).into()
}

fn header_lines(headers: &HeaderMap) -> impl Iterator<Item = String> {
    headers.iter().map(|(name, value)| {
        let value = String::from_utf8_lossy(value.as_bytes());
        // A cookie may hold several values, of which only one is known.
        let is_hidden = is_sensitive(name.as_str()) && (!holds_credential(&value) || name.as_str().ends_with("cookie"));
        format!("{name}: {}", if is_hidden { "***".into() } else { masked(&value) })
    })
}

fn only_names(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    for (_, value) in headers.iter_mut().filter(|(name, _)| !name.as_str().starts_with("content-")) {
        *value = HeaderValue::from_static("***");
    }
    headers
}

impl Outgoing {
    pub fn as_command(&self) -> String {
        let word = |text: &str| Sealed::new(text).for_shell();
        let mut words = vec!["curl -gL --compressed".to_owned(), word(&masked(self.url.as_str()))];
        if (self.method == Method::POST) != self.body.is_some() {
            words.push(format!("-X {}", self.method));
        }
        let mut headers = self.headers.clone();
        headers.remove(ACCEPT_ENCODING);
        words.extend(header_lines(&headers).map(|line| format!("-H {}", word(&line))));
        let body = self.body.as_ref().map(|body| if self.is_for_token { "'***'".into() } else { word(&masked(body)) });
        words.extend(body.map(|body| format!("--data-raw {body}")));
        words.join(" ")
    }
}

pub fn exchange(request: &Outgoing, result: &Result<Response, Failure>, took: Duration) {
    let verbosity = VERBOSITY.load(Relaxed);
    if verbosity == 0 {
        return;
    }
    let ending = match result {
        Ok(response) => format!("{}, {}", response.status.as_u16(), bytesize::ByteSize(response.size())),
        Err(failure) => failure.detail.clone(),
    };
    let (url, milliseconds) = (masked(request.url.as_str()), took.as_millis());
    let mut lines =
        vec![format!("{} {url} -> {ending}, {milliseconds} ms, attempt {}", request.method, request.attempt)];
    if verbosity > 1 {
        let mut show = |arrow: &str, headers: &HeaderMap, body: &[u8]| {
            // What is sent for a token, and what comes back, may have secrets under any name.
            let headers = if request.is_for_token { &only_names(headers) } else { headers };
            lines.extend(header_lines(headers).map(|line| format!("  {arrow} {line}")));
            if !body.is_empty() && !request.is_for_token {
                let start = masked(&String::from_utf8_lossy(&body[..body.len().min(1 << 16)]));
                lines.push(format!("  {arrow} {}", excerpt(&start, LONGEST_BODY)));
            }
        };
        show(">", &request.headers, request.body.as_deref().unwrap_or_default().as_bytes());
        result.iter().for_each(|response| show("<", &response.headers, &response.body));
    }
    if result.as_ref().map_or(true, |response| response.status.as_u16() >= 400) {
        lines.push(format!("  to repeat it: {}", request.as_command()));
    }
    warn(&lines.join("\n"));
}
