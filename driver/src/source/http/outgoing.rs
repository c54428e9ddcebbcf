//! A request with its templates filled in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use readers::files::unpack::Limits;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use url::{Origin, Url};

use crate::base::urls::escape_url;
use crate::config::request::{self, Parameters, Request};
use crate::config::template::{Place, Variables};
use crate::config::values::Tree;

#[derive(Clone)]
pub struct Outgoing {
    pub method: Method,
    pub url: Url,
    /// The origin that the configuration names. A link or redirect to any other gets no credentials.
    pub origin: Origin,
    pub headers: HeaderMap,
    pub body: Option<String>,
    pub timeout: Duration,
    /// Where a large reply waits its turn.
    pub gate: Option<super::Gate>,
    /// A reply of 200 goes to a temporary file, whatever its size.
    pub spools: Option<Limits>,
    /// Counted from 1.
    pub attempt: u32,
    pub is_for_token: bool,
}

fn render<'a>(parameters: &'a Parameters, variables: &Variables) -> Result<Vec<(&'a str, String)>> {
    let mut pairs = Vec::new();
    for (name, values) in parameters {
        for value in &values.0 {
            pairs.extend(value.0.render(variables, Place::Value)?.map(|value| (&**name, value)));
        }
    }
    Ok(pairs)
}

fn encode(name: &str, value: &str) -> String {
    format!("{}={}", escape_url(name), escape_url(value))
}

impl Outgoing {
    pub fn get(url: Url, timeout: Duration) -> Self {
        Self {
            method: Method::GET,
            origin: url.origin(),
            url,
            headers: HeaderMap::new(),
            body: None,
            timeout,
            gate: None,
            spools: None,
            attempt: 1,
            is_for_token: false,
        }
    }

    pub fn new(request: &Request, variables: &Variables) -> Result<Self> {
        let template = request.url.as_ref().context("request.url is missing")?;
        let url = template.render(variables, Place::Url)?;
        let url =
            url.context("a variable in request.url has no value; in request.query, its parameter would be left out")?;
        let url = Url::parse(&url).context("request.url is not a valid URL")?;
        ensure!(["http", "https"].contains(&url.scheme()), "request.url must begin with http:// or https://");
        let mut outgoing = Self::get(url, request.timeout.map_or(Duration::from_secs(60), |timeout| timeout.0));

        for (name, value) in render(&request.query, variables)? {
            let is_encoded = request.decode_first.iter().flatten().any(|listed| listed == name);
            outgoing.add_query(
                name,
                &if is_encoded { percent_decode_str(value.trim()).decode_utf8_lossy() } else { value.as_str().into() },
            );
        }
        match (&request.form, &request.body) {
            (Some(form), _) => outgoing.set_form(render(form, variables)?),
            (_, Some(Tree::Text(text))) => {
                let body = text.render(variables, Place::JsonText)?;
                outgoing.set_body("application/json", body.context("a variable in request.body has no value")?);
            }
            (_, Some(tree)) => {
                outgoing.set_body("application/json", tree.render(variables)?.unwrap_or_default().to_string())
            }
            (None, None) => {}
        }
        match request.method {
            Some(request::Method::Get) => outgoing.method = Method::GET,
            Some(request::Method::Post) => outgoing.method = Method::POST,
            None => {}
        }
        let mut headers = HeaderMap::new();
        for (name, value) in render(&request.headers, variables)? {
            headers.append(HeaderName::try_from(name)?, header_value(name, &value)?);
        }
        outgoing.headers.extend(headers);
        Ok(outgoing)
    }

    pub fn add_query(&mut self, name: &str, value: &str) {
        let before =
            self.url.query().filter(|query| !query.is_empty()).map_or(String::new(), |query| format!("{query}&"));
        self.url.set_query(Some(&(before + &encode(name, value))));
    }

    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        self.headers.insert(HeaderName::try_from(name)?, header_value(name, value)?);
        Ok(())
    }

    pub fn set_form(&mut self, fields: Vec<(&str, String)>) {
        let fields: Vec<_> = fields.iter().map(|(name, value)| encode(name, value)).collect();
        self.set_body("application/x-www-form-urlencoded", fields.join("&"));
    }

    pub fn set_body(&mut self, media_type: &'static str, body: String) {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        (self.method, self.body) = (Method::POST, Some(body));
    }
}

fn header_value(name: &str, value: &str) -> Result<HeaderValue> {
    HeaderValue::from_bytes(value.trim().as_bytes())
        .with_context(|| format!("header {name} would hold a control character"))
}
