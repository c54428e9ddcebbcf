//! A request with its templates filled in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use config::digests;
use config::literals::{HIDDEN, Literals};
use config::request::{self, Parameters, Request};
use config::template::{Place, Variables, environment};
use config::values::Tree;
use percent_encoding::percent_decode_str;
use readers::files::unpack::Limits;
use reqwest::Method;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONNECTION, CONTENT_TYPE, USER_AGENT};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrets::escape_url;
use url::{Origin, Url};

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
    /// It gets none of the job's `auth`.
    pub is_anonymous: bool,
    /// What it has from the environment, and whether its body has any of that.
    pub private_values: Vec<String>,
    pub has_private_body: bool,
    pub redirects_to_get: bool,
    /// The headers that ask whether a file has changed, and the `url_digest` of where that file was.
    pub validators: Option<(HeaderMap, String)>,
}

pub fn url_digest(url: &Url) -> String {
    digests::short(url.as_str(), 8)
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
            is_anonymous: false,
            private_values: Vec::new(),
            has_private_body: false,
            redirects_to_get: false,
            validators: None,
        }
    }

    pub fn new(request: &Request, variables: &Variables) -> Result<Self> {
        let template = request.url.as_ref().context("request.url is missing")?;
        let url = template.render(variables, Place::Url)?;
        let url =
            url.context("a variable in request.url has no value; in request.query, its parameter would be left out")?;
        let home = request
            .home
            .as_ref()
            .filter(|_| template.is_link())
            .map(|home| home.render(variables, Place::Url))
            .transpose()?;
        let home = home
            .map(|home| Url::parse(&home.unwrap_or_default()))
            .transpose()
            .context("the source's URL is not valid")?;
        let url = Url::options().base_url(home.as_ref()).parse(&url).context("request.url is not a valid URL")?;
        ensure!(["http", "https"].contains(&url.scheme()), "request.url must begin with http:// or https://");
        let mut outgoing = Self::get(url, request.timeout());
        home.iter().for_each(|home| outgoing.origin = home.origin());

        // A whole link has its parameters already, and may be signed with them.
        let is_whole = template.is_link() && template.is_one_variable();
        for (name, value) in if is_whole { Vec::new() } else { render(&request.query, variables)? } {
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
            let mut value = header_value(name, &value)?;
            value.set_sensitive(request.headers[name].0.iter().any(|it| it.0.environment_names().next().is_some()));
            headers.append(HeaderName::try_from(name)?, value);
        }
        outgoing.headers.extend(headers);
        let names = request.templates().into_iter().flat_map(|(_, template)| template.environment_names());
        outgoing.private_values = names.map(environment).collect::<Result<_>>()?;
        let fields = request.form.iter().flatten().flat_map(|(_, values)| values.0.iter().map(|value| &value.0));
        let leaves = request.body.iter().flat_map(|body| body.templates("")).map(|(_, template)| template);
        outgoing.has_private_body = fields.chain(leaves).any(|template| template.environment_names().next().is_some());
        outgoing.redirects_to_get = request.redirect_to_get == Some(true);
        Ok(outgoing)
    }

    /// Whether its URL or its body has something that is only for its own origin.
    pub fn has_secret(&self) -> bool {
        let own = self.origin.ascii_serialization();
        let is_in_url = |value: &String| {
            let is_public = value.trim().len() < secrets::SHORTEST || own.contains(value) || value.starts_with(&own);
            !is_public && secrets::spellings(value).is_match(self.url.as_str())
        };
        let is_private = |body: &String| self.is_for_token || self.has_private_body || secrets::holds_credential(body);
        secrets::holds_credential(self.url.as_str())
            || self.private_values.iter().any(is_in_url)
            || self.body.as_ref().is_some_and(is_private)
    }

    /// Those that may go to any origin, unless they are from the environment, and those with the `further` names.
    pub fn harmless_headers(&self, further: &[String]) -> HeaderMap {
        let usual = [ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONNECTION, CONTENT_TYPE, USER_AGENT];
        let kept = self.headers.iter().filter(|(name, value)| {
            usual.contains(name) && !value.is_sensitive() || further.iter().any(|own| *name == &**own)
        });
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// As it may be stored.
    pub fn without(mut self, literals: &Literals) -> Self {
        literals.hide_in(&mut self.url);
        for (_, value) in self.headers.iter_mut().filter(|(name, _)| literals.has_header(name.as_str())) {
            *value = HeaderValue::from_static(HIDDEN);
        }
        self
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
